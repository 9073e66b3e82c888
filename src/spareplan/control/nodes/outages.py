"""Every node's outages, from the journal and from the cluster file's fault logs, with none counted twice."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from spareplan.control.nodes.lookup import events_naming, short_name
from spareplan.fleet.outages import Outages
from spareplan.formats.labels import names_cause
from spareplan.health.drain_reasons import parse_drain_reason
from spareplan.health.findings import SubjectKind
from spareplan.history.journals import outages_between
from spareplan.journal.database import JournalDatabase, is_journal
from spareplan.journal.events import DRILL_CAUSE, NodeEvent, NodeEventKind
from spareplan.journal.paging import EventFilter
from spareplan.spec.cluster import Cluster

_ANY_TARGET = 0.99
_UNDATED = (
    "The fault log has no dates, so it is taken to have ended before the journal began. "
    "To date it, give `since` under `history` in the cluster file."
)


class OutageBlame(StrEnum):
    """Why a node was out of service. Only the first counts against it."""

    NODE = "node"
    FACILITY = "facility"
    """It was drained for a fault of its rack, cooling or power."""
    DRILL = "drill"
    EXCLUDED = "excluded"
    """Its cause is one that the user leaves out, such as maintenance."""


@dataclass(frozen=True)
class NodeOutage:
    """One span for which a node was out of service. Times are seconds since 1970."""

    node: str
    start_s: float
    end_s: float
    """Infinite while the journal has no return, and the log's end if a fault log has none."""
    cause: str
    blame: OutageBlame = OutageBlame.NODE
    fleet: int | None = None
    """How many nodes were observed at the time. None if only runs kept the journal."""
    logged: bool = False
    """Whether it comes from a fault log."""
    dated: bool = True
    """False if its times only keep the order and the spacing of a log that has no dates."""
    end_known: bool = True


@dataclass(frozen=True)
class OutageRecord:
    """All the outages on record, in order of start."""

    outages: tuple[NodeOutage, ...]
    since_s: float | None
    """When the record begins. None if there is none."""
    until_s: float
    fleet: int | None
    """The most nodes that were observed."""
    notes: tuple[str, ...]


def read_fault_logs(cluster: Cluster | None) -> list[Outages]:
    """The outages of the cluster file's `history`, as the plan reads them. A large log takes seconds."""
    if cluster is None or not any(pool.reliability.history for pool in cluster.pools):
        return []
    from spareplan.planning.inputs.history import read_histories

    histories = read_histories(cluster, _ANY_TARGET).values()
    return list({id(each.whole): each.whole for each in histories}.values())


def logs_beside(cluster: Cluster | None, journal: JournalDatabase) -> list[Outages]:
    """The fault logs, unless they are this very journal, which they would repeat with its dates moved."""
    paths = [it.path for pool in (cluster.pools if cluster else ()) if (it := pool.reliability.history)]
    is_own = journal.path.exists() and all(is_journal(it) and it.samefile(journal.path) for it in paths)
    return [] if is_own else read_fault_logs(cluster)


def logged_nodes(logs: Sequence[Outages], known: Collection[str]) -> set[str]:
    """The nodes of these logs, by their names among the known ones where they have one."""
    return {name for log in logs for name in _as_known(log.node_names, known)}


def read_outages(
    cluster: Cluster | None, journal: JournalDatabase, now: float, exclude: Sequence[str] = ()
) -> OutageRecord:
    """`exclude` names causes that are no fault of a node, beside those that the cluster file names."""
    events = journal.read(NodeEvent) if journal.path.exists() else []
    known = {each.node for each in events}.union(*(pool.hosts for pool in cluster.pools) if cluster else ())
    logged = [(log, _as_known(log.node_names, known)) for log in logs_beside(cluster, journal)]
    return _record(events, logged, journal, now, [*exclude, *excluded_causes(cluster)])


def outages_of_node(
    cluster: Cluster | None,
    journal: JournalDatabase,
    logs: Sequence[Outages],
    node: str,
    known: Collection[str],
    now: float,
) -> OutageRecord:
    """As `read_outages`, but it reads no other node's events. `known` has the names of all nodes."""
    events = [it for it in events_naming(journal, NodeEvent, node) if it.node == node]
    logged = [(log, [it if it == node else "" for it in _as_known(log.node_names, known)]) for log in logs]
    return _record(events, logged, journal, now, excluded_causes(cluster))


def outages_since(cluster: Cluster | None, journal: JournalDatabase, since: float) -> list[NodeOutage]:
    """The journal's outages that had not ended by this time. No event of an earlier one is read."""
    if not journal.path.exists():
        return []
    events = journal.read(NodeEvent, since=since)
    first = {each.node: each for each in reversed(events)}
    earlier = [it for it in journal.latest_of_each_node() if it.node not in first]
    for node in (each.node for each in first.values() if each.kind is NodeEventKind.UP):
        last = journal.search(EventFilter(NodeEvent.kinds(), node=node, until=since), 1)
        earlier += map(NodeEvent.from_row, last)
    exclude = excluded_causes(cluster)
    return [
        _blamed(NodeOutage(each.node, each.start_s, each.end_s, each.cause), exclude)
        for each in outages_between([*earlier, *events])
    ]


def excluded_causes(cluster: Cluster | None) -> list[str]:
    """The patterns that the cluster file leaves out of its fault logs."""
    specs = (it for pool in (cluster.pools if cluster else ()) if (it := pool.reliability.history))
    return [pattern for spec in specs for pattern in spec.options.exclude]


def _record(
    events: Sequence[NodeEvent],
    logged: Sequence[tuple[Outages, Sequence[str]]],
    journal: JournalDatabase,
    now: float,
    exclude: Sequence[str],
) -> OutageRecord:
    """Each log comes with a name for each of its nodes, which is empty for one that is to be left out."""
    watches = journal.watches() if journal.path.exists() else []
    starts, outages = [watch.first_at for watch in watches], []
    for each in outages_between(events):
        fleet = watches[max(0, bisect_right(starts, each.start_s) - 1)].nodes if watches else None
        outages.append(NodeOutage(each.node, each.start_s, each.end_s, each.cause, fleet=fleet))
    spans = [(watch.first_at, watch.last_at) for watch in watches]
    spans += [(each.start_s, each.end_s if each.end_s < math.inf else now) for each in outages]
    began_s = min((first for first, _ in spans), default=now)

    logs, notes = [log for log, _ in logged], []
    if spans and any(log.opened_at is None for log in logs):
        notes.append(_UNDATED)
    for log, names in logged:
        opened_s = log.opened_at.timestamp() if log.opened_at else began_s - log.window_s
        outages += _logged(log, opened_s, names)
        spans.append((opened_s, opened_s + log.window_s))
    sizes = [*(watch.nodes for watch in watches), sum(log.nodes for log in logs)]
    return OutageRecord(
        outages=_merged(_blamed(each, exclude) for each in outages),
        since_s=min((first for first, _ in spans), default=None),
        until_s=max((last for _, last in spans), default=now),
        fleet=max(sizes) or None,
        notes=tuple(notes),
    )


def _logged(log: Outages, opened_s: float, names: Sequence[str]) -> Iterator[NodeOutage]:
    wanted = np.array([bool(name) for name in names], dtype=np.bool_)[log.node]
    columns = (column[wanted].tolist() for column in (log.node, log.start_s, log.end_s, log.cause))
    for node, start_s, end_s, cause in zip(*columns, strict=True):
        yield NodeOutage(
            names[node],
            opened_s + start_s,
            opened_s + min(end_s, log.window_s),
            log.cause_names[cause],
            fleet=log.nodes,
            logged=True,
            dated=log.opened_at is not None,
            end_known=end_s < math.inf,
        )


def _as_known(logged: Sequence[str], known: Collection[str]) -> list[str]:
    """The scheduler's name for each of a log's nodes, where the two differ only in case or domain."""
    in_log, in_cluster = Counter(map(short_name, logged)), Counter(map(short_name, known))
    plain = {short_name(name): name for name in known if in_cluster[short_name(name)] == 1}
    return [plain.get(short_name(name), name) if in_log[short_name(name)] == 1 else name for name in logged]


def _blamed(outage: NodeOutage, exclude: Sequence[str]) -> NodeOutage:
    """Say whose fault it was, and cut Spareplan's own drain reason down to its sentence."""
    if outage.cause.startswith(DRILL_CAUSE):
        return replace(outage, blame=OutageBlame.DRILL)
    if reason := parse_drain_reason(outage.cause):
        is_own = reason.subject.kind is SubjectKind.NODE
        outage = replace(
            outage, cause=reason.text, blame=OutageBlame.NODE if is_own else OutageBlame.FACILITY
        )
    if any(names_cause(pattern, outage.cause) for pattern in exclude):
        return replace(outage, blame=OutageBlame.EXCLUDED)
    return outage


def _merged(outages: Iterable[NodeOutage]) -> tuple[NodeOutage, ...]:
    """Join a logged outage with those of the journal that it overlaps. The earliest gives the cause."""
    merged: list[NodeOutage] = []
    latest: dict[str, int] = {}
    for each in sorted(outages, key=lambda outage: outage.start_s):
        before = merged[latest[each.node]] if each.node in latest else None
        if before and (before.logged or each.logged) and each.start_s <= before.end_s:
            longer = max(before, each, key=lambda outage: outage.end_s)
            merged[latest[each.node]] = replace(
                before, end_s=longer.end_s, end_known=longer.end_known, logged=longer.logged
            )
        else:
            latest[each.node] = len(merged)
            merged.append(each)
    return tuple(merged)
