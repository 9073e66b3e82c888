"""Generated clusters for the dashboard to show, and a server on loopback to show them."""

import os
import random
import socket
import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

import spareplan
from spareplan.control.inventory.report import InventoryReport, PartStock, Shortage, SpareNodes
from spareplan.control.remediation.history import ActionRecord, IncidentTimeline
from spareplan.control.remediation.state import BreakerState, PolledSourceState, ServeState
from spareplan.engines.scheduler import ClusterObservation
from spareplan.fleet.snapshot import Job, JobState, Node, NodeState, Snapshot
from spareplan.health.decisions.incidents import Incident, IncidentStatus
from spareplan.health.findings import Action, Finding, Subject, SubjectKind
from spareplan.health.rules.loading import load_rules
from spareplan.journal.events import WatchSpan, node_down, node_up
from spareplan.journal.writer import Journal
from spareplan.spec.loading import load_cluster
from spareplan.system.units import DAY
from spareplan.web.access import AccessPolicy, Token
from spareplan.web.server import running

TOKEN = "a-token-for-tests-only"
BEARER = {"authorization": f"Bearer {TOKEN}"}
RULES = load_rules(None)


def cluster_file(folder, racks=3, more=""):
    """One job of 16-node slices on most racks, and a service."""
    file = folder / "spareplan.yaml"
    file.write_text(
        f"version: 1\nname: aurora\npreset: nvl72\ncluster: {{racks: {racks}}}\nworkloads:\n"
        f"  - {{name: pretrain, kind: training, nodes: {16 * training_racks(racks)}, slice: 16,\n"
        "     checkpoint: {size: 1TB, interval: 15min}}\n"
        f"  - {{name: chat, kind: inference, nodes: {max(2, racks // 2)}}}\n{more}"
    )
    return file


def training_racks(racks):
    return max(1, racks * 7 // 8)


def snapshot(racks, out=()):
    """`out` gives the state and reason of nodes by name."""
    out, rack_names = dict(out), [f"r{rack:03}" for rack in range(1, racks + 1)]
    names = {rack: [f"{rack}n{node:02}" for node in range(1, 19)] for rack in rack_names}
    held, spares = [], []
    for rack in rack_names[: training_racks(racks)]:
        up = [name for name in names[rack] if name not in out]
        held, spares = held + up, spares + up[16:]
    rest = [name for rack in rack_names[training_racks(racks) :] for name in names[rack] if name not in out]
    shape = {"slices": training_racks(racks), "slice": 16, "spares": 2, "spare_nodes": tuple(spares)}
    jobs = (
        Job("7", JobState.RUNNING, tuple(held), name="pretrain", preemptible=True, unsaved_s=420, **shape),
        Job("8", JobState.RUNNING, tuple(rest[: len(rest) * 2 // 3]), name="chat"),
        Job("9", JobState.PENDING, slices=racks, slice=18, name="ablation"),
    )
    return Snapshot(tuple(Node(it, rack, *out.get(it, ())) for rack in names for it in names[rack]), jobs)


def timeline(name, rule="pump-failed", *, kind=SubjectKind.NODE, action=Action.RESET, steps=(), **fields):
    at = int(fields.pop("at", time.time() - 300))
    fields = {"reason": f"{name} has a fault.", "runbook": "Reset the GPU.", "changed_at": at} | fields
    incident = Incident(Subject(kind, name), at, rule, action, **fields)
    return IncidentTimeline(
        incident, tuple(ActionRecord(at + 2 * n, *step, incident.id) for n, step in enumerate(steps))
    )


def show(live, seen, **known):
    live.publish(seen=ClusterObservation(time.time(), seen), decided_at=time.time(), **known)


def show_a_bad_day(live, racks):
    """Some nodes down, a GPU fault in repair, and a cooling fault that has drained the last rack."""
    names = [node.name for node in snapshot(racks).nodes]
    cooled, now = tuple(names[-18:]), time.time()
    down = random.Random(1).sample(names[36:-18], max(0, len(names) // 60 - 1))
    out = dict.fromkeys(down, (NodeState.DOWN, "Not responding"))
    out |= dict.fromkeys(cooled, (NodeState.DRAINING, "Supply pressure is low"))
    out |= {"r001n05": (NodeState.DOWN, "Xid 79"), "r002n11": (NodeState.UNKNOWN, "")}
    steps = [("checkpoint", "done", "Job 8 was asked to save."), ("drain", "done", "18 nodes were drained.")]
    timelines = (
        timeline(
            "cdu16", kind=SubjectKind.CDU, action=Action.EVACUATE, status=IncidentStatus.OUT,
            nodes=cooled, steps=steps,
            reason="Supply pressure is 180 kPa, under the limit of 300.",
            runbook="Check the pumps, and look for a leak.",
        ),
        timeline(
            "r001n05", action=Action.REBOOT, status=IncidentStatus.WAITING, at=now - 9000,
            reason="Xid 79: GPU 2 has fallen off the bus.", steps=[("test", "failed", "It ended with 1.")],
        ),
        timeline("r002n03", status=IncidentStatus.HELD, reason="GPU 0 has a row remap pending.", at=now - 40),
        timeline("r001n09", status=IncidentStatus.RETURNED,
                 reason="Xid 119: the GSP timed out.", at=now - 2 * DAY),
    )  # fmt: skip
    parts = tuple(
        PartStock(part.name, "", 3 if number == 1 else 14 + number, 12, 4, part.lead_time_s)
        for number, part in enumerate(live.cluster.parts if live.cluster else ())
    )
    short = tuple(Shortage(it.name, "forecast", f"Only 3 of {it.name} are left.") for it in parts[1:2])
    show(
        live,
        snapshot(racks, out),
        acting=True,
        timelines=timelines,
        findings=tuple(Finding(Subject(SubjectKind.NODE, it), "fine", Action.NONE, "", "") for it in names),
        breaker=BreakerState(1, len(names) // 10, 18, len(names) // 2),
        supplies=InventoryReport(parts, SpareNodes(racks * 3, racks * 2, racks // 4), short),
        sources=(PolledSourceState("prometheus", now, 30),),
        counts={("drain", "done"): 2},
    )


def a_month_of_outages(journal, racks):
    """Two a rack, of three days each, and none that began in the last four days."""
    now, dice, nodes = time.time(), random.Random(2), snapshot(racks).nodes
    starts = {node.name: now - dice.uniform(4, 29) * DAY for node in dice.sample(nodes, 2 * racks)}
    events = [
        it for name, at in starts.items() for it in (node_down(name, "GPU", at), node_up(name, at + 3 * DAY))
    ]
    journal.add(events, [WatchSpan("watch", now - 30 * DAY, now, len(nodes))])


@contextmanager
def controller(folder, file=None):
    with Journal(folder / "journal.sqlite", print) as journal:
        yield ServeState(load_cluster(file) if file else None, "slurm", journal, RULES)


@dataclass(frozen=True)
class Served:
    live: ServeState
    url: str
    client: httpx.Client


@contextmanager
def served(live, token=TOKEN, *, exposed=False, controls=None):
    """Always on loopback. `exposed` gives it the rules of a server that other machines can reach."""
    access = AccessPolicy(Token(token.encode()) if token else None, exposed)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        running(live, listener, access, 10, controls=controls),
    ):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
            yield Served(live, url, client)


def saved(folder, stores, *ages_s):
    """Checkpoints of these ages, oldest first, each copied to the stores."""
    for number, age_s in enumerate(ages_s, 1):
        checkpoint = folder / "run" / f"step-{100 * number}"
        checkpoint.mkdir(parents=True)
        for file in (checkpoint / "weights.bin", checkpoint / "DONE"):
            file.write_text(f"generated {number}")
            os.utime(file, (time.time() - age_s,) * 2)
    for store in stores:
        (folder / store).mkdir()
    spareplan.sync_checkpoints(folder / "run", [folder / store for store in stores], marker="DONE")
