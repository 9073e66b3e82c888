"""The result of `nodes show`: all that is on record of one node, by kind and as one timeline."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from itertools import groupby
from typing import TypeVar

from spareplan.control.nodes.interruptions import NodeInterruption, StandIn, interruptions_around
from spareplan.control.nodes.lookup import cluster_nodes, events_naming, no_such_node, resolve_node
from spareplan.control.nodes.outages import (
    NodeOutage,
    OutageBlame,
    logged_nodes,
    logs_beside,
    outages_of_node,
)
from spareplan.control.nodes.repairs import tickets_of
from spareplan.control.remediation.history import ResponseEvent
from spareplan.fleet.outages import Outages
from spareplan.fleet.snapshot import NodeState, Snapshot
from spareplan.formats import hostlist
from spareplan.health.decisions.incidents import Incident, IncidentEvent, read_incidents
from spareplan.health.drain_reasons import parse_drain_reason
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import (
    JournalEvent,
    NodeTestEvent,
    NodeTestOutcome,
    PartEvent,
    PartEventKind,
    RepairEvent,
    RunEvent,
    RunEventKind,
    with_author,
)
from spareplan.placement.probation import PROBATION_S, Probation
from spareplan.spec.cluster import Cluster
from spareplan.system import words
from spareplan.system.units import HOUR

E = TypeVar("E", bound=JournalEvent)

_VERDICTS_OF_RUNS = (RunEventKind.EXCLUDE, RunEventKind.SLOW)
_NOT_ITS_FAULT = {
    OutageBlame.FACILITY: " The fault was of its rack, cooling or power.",
    OutageBlame.DRILL: " It was a drill.",
    OutageBlame.EXCLUDED: " The cluster file excludes this cause.",
}


@dataclass(frozen=True)
class NodeRecords:
    """What is on record of one node, by kind. Each kind is in order of time."""

    name: str
    state: NodeState | None
    """None if the scheduler was not seen, or does not know the node."""
    reason: str
    """The scheduler's reason for that state."""
    outages: tuple[NodeOutage, ...]
    incidents: tuple[Incident, ...]
    """Its own, and those of equipment that touched it."""
    responses: tuple[ResponseEvent, ...]
    repairs: tuple[RepairEvent, ...]
    parts: tuple[PartEvent, ...]
    """Those from `kit use`, which no repair describes."""
    tests: tuple[NodeTestEvent, ...]
    verdicts: tuple[RunEvent, ...]
    """Of runs that kept it out or found it slow. Their text may quote a user's output."""
    interruptions: tuple[NodeInterruption, ...]
    unverified: tuple[NodeInterruption, ...]
    stand_ins: tuple[StandIn, ...]
    """Both for it and by it."""
    notes: tuple[str, ...]


class NodeEntryKind(StrEnum):
    """What an entry in a node's timeline is about."""

    OUTAGE = "outage"
    RETURN = "return"
    INCIDENT = "incident"
    ACTION = "action"
    REPAIR = "repair"
    TEST = "test"
    RUN = "run"
    INTERRUPTION = "interruption"
    STAND_IN = "stand-in"
    UNVERIFIED = "unverified"


@dataclass(frozen=True)
class NodeEntry:
    """One line of a node's timeline."""

    at: datetime | None
    """None if it comes from a fault log that has no dates."""
    kind: NodeEntryKind
    text: str
    incident: str | None = None
    run: str | None = None


@dataclass(frozen=True)
class StandInView:
    """Nodes that took over the work of another."""

    at: datetime
    run: str
    replaced: str
    by: tuple[str, ...]


@dataclass(frozen=True)
class NodeHistory:
    """One node's totals and its timeline, oldest first."""

    name: str
    state: NodeState | None
    reason: str
    probation_until: datetime | None
    """Set while runs that share this journal take it last, after a repair or a failed test."""
    outages: int
    downtime_s: float
    """In those outages, which are its own."""
    interruptions: int
    unverified_interruptions: int
    tickets: tuple[str, ...]
    stand_ins: tuple[StandInView, ...]
    entries: tuple[NodeEntry, ...]
    notes: tuple[str, ...]


def read_node(
    cluster: Cluster | None,
    journal: JournalDatabase,
    snapshot: Snapshot | None,
    name: str,
    now: float,
    logs: Sequence[Outages] | None = None,
) -> NodeRecords:
    """Gather one node's records, at a cost that grows only with them. `logs` spares reading `logs_beside`.

    Raises UnknownNodeError if the cluster has no such node and none is on record.
    """
    logs = logs_beside(cluster, journal) if logs is None else logs
    known = cluster_nodes(cluster, snapshot)
    if name not in known:
        known |= _recorded_nodes(journal, name)
        known |= logged_nodes(logs, known)
    node = resolve_node(name, known) or name
    record = outages_of_node(cluster, journal, logs, node, known, now)
    of_runs = interruptions_around(journal, node, record.outages)

    def events(family: type[E], *kinds: str) -> list[E]:
        return events_naming(journal, family, node, *kinds)

    revisions = events(IncidentEvent)
    touching = {each.incident.id for each in revisions if node in each.incident.all_nodes}
    incidents = [each for each in read_incidents(revisions).values() if each.id in touching]
    seen = next((each for each in snapshot.nodes if each.name == node), None) if snapshot else None
    drained = parse_drain_reason(seen.reason) if seen else None
    records = NodeRecords(
        name=node,
        state=seen.state if seen else None,
        reason=drained.text if drained else seen.reason if seen else "",
        outages=record.outages,
        incidents=tuple(sorted(incidents, key=lambda each: each.opened_at)),
        responses=tuple(it for it in events(ResponseEvent) if it.incident in touching),
        repairs=tuple(it for it in events(RepairEvent) if it.subject == node),
        parts=tuple(
            each
            for each in events(PartEvent, PartEventKind.USED)
            if each.node.casefold() == node.casefold() and each.incident is None
        ),
        tests=tuple(it for it in events(NodeTestEvent) if it.node == node),
        verdicts=tuple(it for it in events(RunEvent, *_VERDICTS_OF_RUNS) if node in it.nodes),
        interruptions=tuple(each for each in of_runs.verified if each.node == node),
        unverified=tuple(each for each in of_runs.unverified if each.node == node),
        stand_ins=tuple(each for each in of_runs.stand_ins if node in (each.replaced, *each.by)),
        notes=(*record.notes, *of_runs.notes),
    )
    if node not in known and not any(_entries(records)):
        raise no_such_node(name, known)
    return records


def _recorded_nodes(journal: JournalDatabase, name: str) -> set[str]:
    """Those that have had an outage, and those that runs name as this one is named, in any case."""
    if not journal.path.exists():
        return set()
    of_runs = interruptions_around(journal, name, ())
    return {each.node for each in journal.latest_of_each_node()}.union(
        (each.node for each in (*of_runs.verified, *of_runs.unverified)),
        (node for each in of_runs.stand_ins for node in (each.replaced, *each.by)),
    )


def node_history(records: NodeRecords, now: float) -> NodeHistory:
    own = [each for each in records.outages if each.blame is OutageBlame.NODE]
    return NodeHistory(
        name=records.name,
        state=records.state,
        reason=records.reason,
        probation_until=_probation_until(records, now),
        outages=len(own),
        downtime_s=sum(max(0.0, min(each.end_s, now) - each.start_s) for each in own),
        interruptions=len(records.interruptions),
        unverified_interruptions=len(records.unverified),
        tickets=tickets_of(records.repairs),
        stand_ins=tuple(StandInView(moment(it.at), it.run, it.replaced, it.by) for it in records.stand_ins),
        entries=tuple(entry for _, entry in sorted(_entries(records), key=lambda pair: pair[0])),
        notes=records.notes,
    )


def _probation_until(records: NodeRecords, now: float) -> datetime | None:
    repaired = {it.node: it.end_s for it in records.outages if not it.logged and it.end_s < math.inf}
    failed = {it.node: it.at for it in records.tests if it.outcome is NodeTestOutcome.FAILED}
    since = Probation(repaired, failed).since(records.name, now)
    return None if since is None else moment(since + PROBATION_S)


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(int(at), UTC)


def _entries(records: NodeRecords) -> Iterator[tuple[float, NodeEntry]]:
    """Each entry, after its exact time."""

    def entry(at: float, kind: NodeEntryKind, text: str, **links: str | None) -> tuple[float, NodeEntry]:
        return at, NodeEntry(moment(at), kind, text, **links)

    for outage in records.outages:
        yield from _outage_entries(outage)
    for it in records.incidents:
        about = "" if str(it.subject) == records.name else f"{it.subject}: "
        yield entry(it.opened_at, NodeEntryKind.INCIDENT, f"{about}{it.reason}", incident=it.id)
        state = "The incident is closed." if it.closed else "The incident is still open."
        text = f"{about}{state} {it.note}".strip()
        yield entry(max(it.changed_at, it.opened_at), NodeEntryKind.INCIDENT, text, incident=it.id)
    for step in records.responses:
        text = f"Advised, and not done: {step.text}" if step.outcome == "advised" else step.text
        yield entry(step.at, NodeEntryKind.ACTION, text, incident=step.incident, run=step.run)
    repairs: list[RepairEvent | PartEvent] = [*records.repairs, *records.parts]
    for work in repairs:
        yield entry(
            work.at, NodeEntryKind.REPAIR, with_author(work.text, work.by), incident=work.incident or None
        )
    for test, repeats in _without_repeated_passes(records):
        text = f"{test.kind.replace('-', ' ')}, {test.outcome}: {test.text}"
        text += f" It had passed {words.count(repeats, 'time')} in a row before." if repeats else ""
        yield entry(test.at, NodeEntryKind.TEST, text, run=test.run)
    for verdict in records.verdicts:
        yield entry(verdict.at, NodeEntryKind.RUN, f"{verdict.run}: {verdict.text}", run=verdict.run)
    for stop in (*records.interruptions, *records.unverified):
        kind = NodeEntryKind.UNVERIFIED if stop.reported_by else NodeEntryKind.INTERRUPTION
        yield entry(stop.at, kind, _interruption_text(stop), run=stop.run)
    for swap in records.stand_ins:
        text = f"{hostlist.compress(swap.by)} stood in for {swap.replaced} in {swap.run}."
        yield entry(swap.at, NodeEntryKind.STAND_IN, text, run=swap.run)


def _without_repeated_passes(records: NodeRecords) -> Iterator[tuple[NodeTestEvent, int]]:
    """A spare is tested again and again. Of the passes between two failures or outages, the last stands."""
    starts = [each.start_s for each in records.outages]
    for (_, outcome, _), group in groupby(
        records.tests, lambda it: (it.kind, it.outcome, bisect(starts, it.at))
    ):
        alike = list(group)
        if outcome is NodeTestOutcome.PASSED:
            yield alike[-1], len(alike) - 1
        else:
            yield from ((each, 0) for each in alike)


def _outage_entries(outage: NodeOutage) -> Iterator[tuple[float, NodeEntry]]:
    cause = f": {outage.cause.rstrip('.')}" if outage.cause else ""
    text = f"Out of service{cause}.{_NOT_ITS_FAULT.get(outage.blame, '')}"
    start = moment(outage.start_s) if outage.dated else None
    yield outage.start_s, NodeEntry(start, NodeEntryKind.OUTAGE, text)
    if outage.end_known and outage.end_s < math.inf:
        text = f"Back in service after {words.duration(outage.end_s - outage.start_s)}."
        end = moment(outage.end_s) if outage.dated else None
        yield outage.end_s, NodeEntry(end, NodeEntryKind.RETURN, text)


def _interruption_text(stop: NodeInterruption) -> str:
    if stop.lost_s is None or stop.lost_node_s is None:
        cost = "What that cost was not measured."
    else:
        node_hours = words.number(stop.lost_node_s / HOUR)
        cost = f"The run lost {words.duration(stop.lost_s)}, or {node_hours} node-hours."
    text = f"interrupted {stop.run} ({stop.cause.replace('-', ' ')}). {cost}"
    return f"A report from {stop.reported_by} says that it {text}" if stop.reported_by else f"It {text}"
