"""A generated past for the pages to show: runs with their folders and events, and weeks of outages."""

import random
import time
from dataclasses import replace

from spareplan.control.supervisor.account import generation_events
from spareplan.engines import open_backend
from spareplan.engines.runs.detail import Steps
from spareplan.engines.runs.folder import RunFolder
from spareplan.engines.runs.history import Cause, Generation, Interruption, RunHistory
from spareplan.engines.runs.roster import Ending, RankAssignment, Roster
from spareplan.engines.runs.spec import RunSpec
from spareplan.journal.events import RunEvent, WatchSpan, node_down, node_up
from spareplan.system.units import DAY, HOUR, MINUTE
from spareplan.web.control_routes import EngineControls
from tests.web.scenes import snapshot

STEP_S, SAVE_EVERY = 4.0, 450
STOPS = (
    (2.2 * HOUR, 40, Cause.NODE_LOST, "r001n05", "Lost r001n05, which is down: Xid 79."),
    (1.9 * HOUR, 10 * MINUTE, Cause.HANG, None, "The run has made no progress for 10 min and is hung. "
     "Rank 11 on r001n12 differs from the others."),
    (2.7 * HOUR, 15, Cause.CRASH, None, "Rank 3 ended with status 1: ValueError: a batch has no tokens."),
    (3.1 * HOUR, 20, None, None, ""),
)  # fmt: skip
"""For each generation: how long it trained, how long its stop took to notice, and what interrupted it."""
WAITING = """rank {rank} (pid {pid}), innermost call first:
  File "torch/distributed/distributed_c10d.py", line 2810, in all_reduce
  File "train.py", line 212, in train_step
  File "train.py", line 301, in <module>
"""
LOADING = """rank {rank} (pid {pid}), innermost call first:
  File "data/shards.py", line 88, in read_shard
  File "data/loader.py", line 41, in next_batch
  File "train.py", line 298, in <module>
"""


def engine_controls(folder):
    """Those of the local engine, with the runs in the folder `runs`."""
    backend = open_backend("local", folder / "state", None, warn=print)
    return EngineControls(backend.remediator, backend.catalog(folder / "runs"))


def run_history(began_at, stops=STOPS):
    generations, interruptions, at, saved = [], [], began_at, 0
    for number, (trained_s, noticed_s, cause, node, evidence) in enumerate(stops, 1):
        waited_s = 6 * MINUTE * (number == 2)
        started_at, steps = at + waited_s, int(trained_s / STEP_S)
        first_at = started_at + 3 * MINUTE
        made = Steps(saved + 1, first_at, saved + steps, first_at + (steps - 1) * STEP_S, 1, True, STEP_S)
        checkpoint, saved = f"/out/step-{saved}" * bool(saved), made.last // SAVE_EVERY * SAVE_EVERY
        saved_at, at = made.last_at - (made.last - saved) * STEP_S, made.last_at + noticed_s
        made = replace(made, saving_s=steps // SAVE_EVERY * 12.0)
        generations.append(Generation(number, started_at, waited_s, checkpoint, at, made, saved_at))
        interruptions += [Interruption(cause, node, evidence, at, number)] if cause else []
    ended = {"written_at": at, "ended_at": at}
    return RunHistory(began_at - 900, began_at, None, 0.0, tuple(generations), tuple(interruptions), **ended)


def a_finished_run(runs_dir, journal, run="run-3fa9c1", name="pretrain-70b", ago_s=12 * HOUR, stops=STOPS):
    """16 workers that lost a node, hung and crashed. With a journal, that has its events too."""
    spec, folder = RunSpec(run, "local", ("train",), "/", 1, 16, 2, 0, name), RunFolder(runs_dir / run)
    history = run_history(time.time() - ago_s, stops)
    nodes = [f"r001n{17 if rank == 5 else rank:02}" for rank in range(1, 17)]
    posts = tuple(RankAssignment(node, "r001", "1", "") for node in nodes)
    folder.create(spec, {})
    folder.publish(Roster(posts=posts, generation=len(stops), ending=Ending(0, "Every worker has finished.")))
    folder.write_history(history)

    def event(kind, at, text, *nodes, **more):
        return RunEvent(kind=kind, run=run, at=at, key=at, text=text, nodes=nodes, **more)

    where = {"folder": str(folder.path)}
    events = [
        event("place", history.allocated_at - 1, "Placed 1 × 16 nodes in r001, with 2 spares.", **where)
    ]
    events += [
        event("start", it.started_at, f"Starting generation {it.number}.") for it in history.generations
    ]
    events += [event("end", history.ended_at, "Every worker has finished.", **where)]
    for stop in history.interruptions:
        if stop.cause is Cause.HANG:
            stacks = {
                it: (LOADING if it == 11 else WAITING).format(rank=it, pid=700 + it) for it in range(16)
            }
            folder.keep_stacks(stop.generation, stacks)
            events += [event("hang", stop.at, stop.evidence)]
        elif stop.node:
            events += [event("lose", stop.at, stop.evidence, stop.node)]
            events += [event("swap", stop.at + 1, "Rank 4 moves to r001n17.", stop.node, "r001n17")]
            events += [node_down(stop.node, "Xid 79", stop.at), node_up(stop.node, stop.at + 5 * HOUR)]
    if journal:
        journal.add([*events, *generation_events(history, spec, 0)])
    return folder


def weeks_of_work(folder, journal, racks):
    """Nine weeks of outages and runs, with ten days in them for which nothing was watched."""
    now, dice, nodes = time.time(), random.Random(3), snapshot(racks).nodes
    events, watches = [], []
    for first, last in ((63, 40), (29, 0)):
        watches.append(WatchSpan(f"watch-{first}", now - first * DAY, now - last * DAY, len(nodes)))
        for node in dice.sample(nodes, len(nodes) // 6):
            at = now - dice.uniform(last + 4, first) * DAY
            events += [node_down(node.name, "GPU", at), node_up(node.name, at + dice.uniform(0.2, 4) * DAY)]
        for days in range(first - 1, last + 3, -4):
            stops = [(it[0] * dice.uniform(1, 8), *it[1:]) for it in STOPS[dice.randrange(3) :]]
            a_finished_run(folder / "runs", journal, f"run-{days:06x}", f"ablation-{days}", days * DAY, stops)
    journal.add(events, watches)
