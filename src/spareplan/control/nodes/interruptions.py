"""What nodes did to runs: the interruptions that they caused, and which nodes stood in for them."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spareplan.control.nodes.outages import NodeOutage, OutageBlame
from spareplan.control.nodes.run_reports import ReceivedReport, read_reports
from spareplan.engines.runs.history import Cause
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import GenerationEvent, RunEvent, RunEventKind
from spareplan.journal.index import LinkRole
from spareplan.journal.paging import EventFilter
from spareplan.system.errors import InputError
from spareplan.system.units import MINUTE

_BEFORE_THE_OUTAGE_S = 10 * MINUTE
"""A run may stop this long before the outage that it stopped for is on record."""
_ACTIONS = (RunEventKind.START, RunEventKind.LOSE, RunEventKind.SWAP, RunEventKind.MOVE)


@dataclass(frozen=True)
class NodeInterruption:
    """One stop of a run for which a node is to blame."""

    node: str
    run: str
    at: float
    cause: str
    workers: int | None = None
    lost_s: float | None = None
    """By each of the run's workers. None if it was not measured."""
    generation: int | None = None
    reported_by: str | None = None
    """Set if it is only a run's unverified report: the user that it claims, and the address it came from."""

    @property
    def lost_node_s(self) -> float | None:
        return None if self.lost_s is None or self.workers is None else self.lost_s * self.workers


@dataclass(frozen=True)
class StandIn:
    """Nodes that took over the work of another: one spare, or a whole slice in another rack."""

    at: float
    run: str
    replaced: str
    by: tuple[str, ...]


@dataclass(frozen=True)
class InterruptionRecord:
    """The interruptions and stand-ins on record, each in order of time."""

    verified: tuple[NodeInterruption, ...]
    unverified: tuple[NodeInterruption, ...]
    stand_ins: tuple[StandIn, ...]
    notes: tuple[str, ...]


def read_interruptions(journal: JournalDatabase, outages: Sequence[NodeOutage]) -> InterruptionRecord:
    """Those during an outage that was no fault of the node, such as a drill, are left out."""
    exists = journal.path.exists()
    actions = journal.read(RunEvent, *_ACTIONS) if exists else []
    return _record(actions, journal.read(GenerationEvent) if exists else [], outages, *_reports(journal))


def interruptions_around(
    journal: JournalDatabase, node: str, outages: Sequence[NodeOutage]
) -> InterruptionRecord:
    """As `read_interruptions`, but it reads only the runs whose events or reports name this node."""
    reports, notes = _reports(journal)
    reports = [each for each in reports if each.report.node.casefold() == node.casefold()]
    if not journal.path.exists():
        return _record([], [], outages, reports, notes)
    naming = EventFilter((*_ACTIONS[1:], *GenerationEvent.kinds()), node=node)
    runs = {row.subject for row in journal.search(naming)} | {each.report.run for each in reports}
    actions = journal.about(RunEvent, LinkRole.JOB, runs, *_ACTIONS)
    return _record(actions, journal.about(GenerationEvent, LinkRole.JOB, runs), outages, reports, notes)


def _reports(journal: JournalDatabase) -> tuple[list[ReceivedReport], tuple[str, ...]]:
    """The reports of users' runs, or none and a note that says why."""
    try:
        return read_reports(journal.path), ()
    except InputError as error:
        return [], (f"The reports of users' runs are left out: {error}",)


def _record(
    actions: Sequence[RunEvent],
    generations: Sequence[GenerationEvent],
    outages: Sequence[NodeOutage],
    reports: Sequence[ReceivedReport],
    notes: tuple[str, ...],
) -> InterruptionRecord:
    verified = [
        NodeInterruption(it.node, it.run, it.at, it.cause, it.workers, it.lost_s, it.generation)
        for it in generations
        if it.node and it.cause
    ]
    verified += _unmeasured(actions, generations)
    unverified = list(_reported(reports, generations))
    excused = defaultdict(list)
    for outage in (each for each in outages if each.blame is not OutageBlame.NODE):
        excused[outage.node].append((outage.start_s - _BEFORE_THE_OUTAGE_S, outage.end_s))

    def own(interruptions: list[NodeInterruption]) -> tuple[NodeInterruption, ...]:
        kept = (it for it in interruptions if not any(a <= it.at <= b for a, b in excused[it.node]))
        return tuple(sorted(kept, key=lambda each: each.at))

    return InterruptionRecord(own(verified), own(unverified), tuple(_stand_ins(actions)), notes)


def read_stand_ins(journal: JournalDatabase, since: float) -> list[StandIn]:
    """Those from this time on, in order of time. Only a move needs its run's losses and starts."""
    if not journal.path.exists():
        return []
    actions = journal.read(RunEvent, RunEventKind.SWAP, RunEventKind.MOVE, since=since)
    moved = {each.run for each in actions if each.kind is RunEventKind.MOVE}
    of_moved = journal.about(RunEvent, LinkRole.JOB, moved, *_ACTIONS, since=since)
    actions = [it for it in actions if it.run not in moved] + [it for it in of_moved if it.run in moved]
    return sorted(_stand_ins(actions), key=lambda each: each.at)


def _unmeasured(
    actions: Sequence[RunEvent], generations: Sequence[GenerationEvent]
) -> Iterator[NodeInterruption]:
    """The first loss of a node in each generation that has no figures.

    Figures are journalled only once a later generation trains, and the first release kept none.
    """
    starts = defaultdict(list)
    for each in actions:
        if each.kind is RunEventKind.START:
            starts[each.run].append(each.at)
    counted = {(each.run, bisect_right(starts[each.run], each.at)) for each in generations}
    for each in actions:
        if each.kind is RunEventKind.LOSE and each.nodes:
            generation = (each.run, bisect_right(starts[each.run], each.at))
            # A node that is lost before the run's first start has interrupted nothing.
            if generation[1] and generation not in counted:
                counted.add(generation)
                cause = Cause.NODE_LOST if each.text.startswith("Lost") else Cause.DRAIN
                yield NodeInterruption(each.nodes[0], each.run, each.at, cause)


def _reported(
    reports: Sequence[ReceivedReport], generations: Sequence[GenerationEvent]
) -> Iterator[NodeInterruption]:
    """The reports of runs that do not write to this journal themselves."""
    journalled = {(each.run, each.generation) for each in generations}
    for received in reports:
        if ((it := received.report).run, it.generation) not in journalled:
            by = f"{it.user} at {received.sender}"
            yield NodeInterruption(it.node, it.run, it.at, it.cause, it.workers, it.lost_s, it.generation, by)


def _stand_ins(actions: Sequence[RunEvent]) -> Iterator[StandIn]:
    """A move names only the slice's new nodes, so it stands in for the lost nodes that no spare replaced."""
    lost: dict[str, list[str]] = defaultdict(list)
    for each in actions:
        if each.kind is RunEventKind.LOSE:
            lost[each.run] += each.nodes
        elif each.kind is RunEventKind.START:
            lost.pop(each.run, None)
        elif each.kind is RunEventKind.MOVE:
            yield from (StandIn(each.at, each.run, node, each.nodes) for node in lost.pop(each.run, ()))
        elif len(each.nodes) == 2:
            old, new = each.nodes
            lost[each.run] = [node for node in lost[each.run] if node != old]
            if old != new:
                yield StandIn(each.at, each.run, old, (new,))
