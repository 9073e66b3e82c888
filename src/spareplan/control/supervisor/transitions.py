"""What the workers should do next, given the nodes that the run holds. Nothing here does any I/O.

No rank runs twice: a rank leaves a sound node only after that node's agent has reported it stopped, and
leaves a failed node with a fence. The program is blamed for a crash only after every node has answered
since, so a crash that a dead peer caused is never counted, however late the engine notices the death.

The rules stand in order of urgency, and the first that applies makes one change. Apply it, decide again,
and the rest follow: a supervisor may die between any two.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from spareplan.control.supervisor import failures, membership, pair_tests, preflight, probation, stops
from spareplan.control.supervisor.agents import exclude_failed_launches
from spareplan.control.supervisor.renewal import cannot_start_steps
from spareplan.control.supervisor.roster_edits import (
    RENDEZVOUS_PORTS,
    Transition,
    ask_again,
    lose_ranks,
    name_ranks,
    with_halted,
    without_blame,
)
from spareplan.control.supervisor.state import RunState
from spareplan.engines.runs.history import Cause, Interruption
from spareplan.engines.runs.roster import Ending, RankAssignment
from spareplan.engines.runs.spec import OnSwap
from spareplan.formats import hostlist
from spareplan.journal.events import RunEventKind
from spareplan.placement.place import JobPlacement, place
from spareplan.placement.swap import NodeSwap, SliceMove
from spareplan.system.errors import InputError, UnreachableError
from spareplan.system.words import count

ROLL_CALL_S = 60.0
_FIRST_PREPARE_PATIENCE_S, _PREPARE_PATIENCE_S = 5.0, 1800.0
NO_AGENTS = Ending(
    UnreachableError.exit_status,
    "No node agent started on any node. Check that the nodes share the run's folder and this Python.",
)


def assign(run: RunState, node: str, *, after_fence: bool = False) -> RankAssignment:
    address = run.seen.addresses.get(node, node)
    return RankAssignment(node, run.seen.rack(node), address, run.held[node], after_fence=after_fence)


def next_transitions(run: RunState) -> Iterator[Transition]:
    """Every change that is due, each with the roster as it then stands."""
    while run.roster.ending is None and (change := _next(run)):
        roster = replace(change.roster, serial=run.roster.serial + 1, changed_at=run.seen.at)
        roster = membership.with_stop_serial(run.roster, roster)
        yield replace(change, roster=roster)
        run = replace(run, roster=roster)


def _next(run: RunState) -> Transition | None:
    rules = _RULES if run.posts else (stops.follow_deadline, probation.readmit, _place)
    for rule in (stops.end, _expel, *((stops.close,) if run.roster.closing else rules)):
        if change := rule(run):
            return change
    return None


def _place(run: RunState) -> Transition | None:
    if not run.held:
        return None
    usable = run.rooms(run.best_first(node for node in run.held if node not in run.excluded))
    placed = place(replace(run.spec.job, spares_to_forgo=run.spec.spares), usable)
    if run.must_vacate or not isinstance(placed, JobPlacement):
        return ask_again(run, "The run cannot use the nodes that it was given, so it asks again.")
    posts = tuple(assign(run, node) for piece in placed.slices for node in piece.workers)
    racks = hostlist.compress(sorted({piece.rack for piece in placed.slices}))
    spares = sum(len(piece.spares) for piece in placed.slices)
    return Transition(
        RunEventKind.PLACE,
        f"Placed {run.spec.slices:,} × {count(run.spec.slice, 'node')} in {racks}, "
        f"with {count(spares, 'spare')}.",
        replace(run.roster, posts=posts),
    )


def _expel(run: RunState) -> Transition | None:
    """Members leave and lose their ranks in one roster, so that having obeyed it proves a worker stopped."""
    if (change := membership.urgent_change(run)) is None:
        return None
    run = replace(run, roster=replace(run.roster, membership=change.membership))
    if not run.posts or (loss := _lose(run)) is None:
        return Transition(change.kind, change.reason, run.roster, change.nodes)
    if change.kind is not RunEventKind.SILENT or loss.interruption is None:
        return loss
    reason = f"{change.reason} {loss.reason}"
    return replace(loss, reason=reason, interruption=replace(loss.interruption, evidence=reason))


def _keep_membership(run: RunState) -> Transition | None:
    if (change := membership.upkeep(run)) is None:
        return None
    roster = replace(run.roster, membership=change.membership)
    return Transition(change.kind, change.reason, roster, change.nodes)


def _lose(run: RunState) -> Transition | None:
    if not run.held:
        change = ask_again(run, "The run has lost all its nodes, so it asks again.")
        node = run.posts[0].node if len(run.posts) == 1 else None
        return replace(change, interruption=Interruption(Cause.NODE_LOST, node, change.reason))
    finished = {rank for rank, report in run.exits.items() if not report.status}
    ranks = [rank for rank in run.assigned_ranks if run.has_failed(run.posts[rank]) and rank not in finished]
    return lose_ranks(run, ranks, fence=True) if ranks else None


def _replace_lost(run: RunState) -> Transition | None:
    posts = list(run.posts)
    for step in run.replacements:
        if isinstance(step, NodeSwap) and step.spare not in run.assigned_nodes:
            if run.awaits_preflight(step.spare):
                continue
            posts[step.rank] = assign(run, step.spare, after_fence=posts[step.rank].after_fence)
            nodes = (run.posts[step.rank].node, step.spare)
            back = f"{step.spare} is back, and takes rank {step.rank} again."
            reason = back if nodes[0] == step.spare else step.reason
            return Transition(RunEventKind.SWAP, reason, replace(run.roster, posts=tuple(posts)), nodes)
        if isinstance(step, SliceMove) and run.assigned_nodes.isdisjoint(step.to.workers):
            if any(map(run.awaits_preflight, step.to.workers)):
                continue
            ranks = run.ranks_of(step.slice)
            sound = [rank for rank in ranks if not posts[rank].lost]
            if any(posts[rank].running for rank in sound):
                reason = f"Stopping slice {step.slice}, which must move."
                return Transition(RunEventKind.HALT, reason, without_blame(with_halted(run, sound)))
            if run.answered(sound):
                for rank, node in zip(ranks, step.to.workers, strict=True):
                    posts[rank] = assign(run, node, after_fence=posts[rank].after_fence)
                return Transition(
                    RunEventKind.MOVE, step.reason, replace(run.roster, posts=tuple(posts)), step.to.workers
                )
    return None


def _start(run: RunState) -> Transition | None:
    is_blocked = run.roster.crash or stops.is_leaving(run) or cannot_start_steps(run)
    if is_blocked or run.roster.node_tests.pairs or run.seen.at < run.roster.retry_at:
        return None
    moving = {
        rank for step in run.replacements if isinstance(step, SliceMove) for rank in run.ranks_of(step.slice)
    }
    ranks = set(run.assigned_ranks).difference(run.running, moving, run.replaceable, run.unfenced)
    everyone = len(ranks) == len(run.posts)
    if not ranks or (run.spec.on_swap is OnSwap.RESTART and not everyone):
        return None
    if run.spec.preflight and not (ranks := _proven(run, ranks)):
        return None
    # A script's new tasks must not reach a node whose agent is still stopping the old ones.
    if run.spec.batch and ((change := _in_slurms_order(run)) or not run.answered(ranks)):
        return change
    keeper = run.keeper
    if run.spec.checkpoints and not (
        keeper and keeper.prepared == run.roster.prepare != 0 and not keeper.error
    ):
        return _prepare(run)
    newest = keeper.newest if keeper else None
    generation = run.roster.generation + 1
    posts = tuple(
        # The fence has had its time once a worker has started behind it.
        replace(
            post, running=True, generation=generation, after_fence=post.after_fence and not run.report(rank)
        )
        if rank in ranks
        else post
        for rank, post in enumerate(run.posts)
    )
    roster = replace(
        run.roster,
        posts=posts,
        generation=generation,
        saving=None,
        prepare=0,
        checkpoint=newest.path if newest else "",
        longest_gap_s=max(run.roster.longest_gap_s, run.longest_gap_s),
    )
    if everyone or not roster.port:
        port = RENDEZVOUS_PORTS[(zlib.crc32(run.spec.id.encode()) + generation) % len(RENDEZVOUS_PORTS)]
        roster = replace(roster, port=port, started_at=run.seen.at)
    source = f", from {PurePath(roster.checkpoint).name or 'the beginning'}" if run.spec.checkpoints else ""
    reason = f"Starting {name_ranks(sorted(ranks))} as generation {generation}{source}."
    return Transition(RunEventKind.START, reason, roster)


def _proven(run: RunState, ranks: set[int]) -> set[int]:
    """Those of the ranks that the tests of their nodes allow to start."""
    proven = {rank for rank in ranks if run.is_proven(run.posts[rank].node)}
    must_start_together = run.spec.on_swap is OnSwap.RESTART or not run.running
    return set() if must_start_together and proven != ranks else proven


def _in_slurms_order(run: RunState) -> Transition | None:
    """srun numbers its tasks in the allocation's order, and a script takes the first node for the head."""
    order = {node: index for index, node in enumerate(run.held)}
    slices = [
        sorted((run.posts[rank] for rank in run.ranks_of(index)), key=lambda post: order[post.node])
        for index in range(run.spec.slices)
    ]
    ordered = [post for piece in sorted(slices, key=lambda piece: order[piece[0].node]) for post in piece]
    if [post.node for post in ordered] == [post.node for post in run.posts]:
        return None
    # The script starts every node's tasks, so it is the one to wait for any fence.
    after_fence = any(post.after_fence for post in ordered)
    posts = tuple(replace(post, generation=0, after_fence=after_fence) for post in ordered)
    return Transition(None, "Putting the nodes in order.", replace(run.roster, posts=posts))


def _prepare(run: RunState) -> Transition | None:
    """Have the keeper find the save to start from, once no worker is left that could be writing one."""
    roster = run.roster
    if not roster.prepare and run.answered(run.assigned_ranks):
        roster = replace(roster, prepare=roster.serial + 1, prepare_at=run.seen.at)
        return Transition(None, "Finding the newest good save.", roster)
    # At the first start an error is likely a mistake. Later it is more likely an outage, which may pass.
    patience_s = _PREPARE_PATIENCE_S if roster.generation else _FIRST_PREPARE_PATIENCE_S
    if roster.prepare and run.keeper and run.keeper.error and run.seen.at >= roster.prepare_at + patience_s:
        ending = Ending(InputError.exit_status, f"The run cannot start: {run.keeper.error}")
        return Transition(RunEventKind.END, ending.reason, replace(roster, ending=ending))
    return None


def _request_activity(run: RunState) -> Transition | None:
    if run.activity_request <= run.roster.activity_request:
        return None
    return Transition(
        None, "Asking for the workers' stacks.", replace(run.roster, activity_request=run.activity_request)
    )


def _roll_call(run: RunState) -> Transition | None:
    """An agent that has died says nothing, and is found only by its not answering. A pod ends with it."""
    if not run.seen.launches_agents or abs(run.seen.at - run.roster.changed_at) < ROLL_CALL_S:
        return None
    return Transition(None, "Calling the roll.", run.roster)


_RULES = (
    stops.follow_deadline,
    exclude_failed_launches,
    failures.note_progress,
    _lose,
    stops.evict,
    probation.readmit,
    preflight.next_step,
    pair_tests.next_step,
    stops.leave_nodes,
    _replace_lost,
    failures.roll_back,
    failures.halt_for_hang,
    stops.stop_after_save,
    failures.halt_for_stopped_agent,
    failures.halt_for_crash,
    failures.judge_failure,
    _start,
    _request_activity,
    _keep_membership,
    _roll_call,
)
"""In order of precedence, for a run that has been placed."""
