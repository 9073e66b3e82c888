"""Reading a fault log into the outages of one window. A node's overlapping faults are one outage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spareplan.fleet.outages import Outages
from spareplan.formats.conditions import parse_conditions, unmet
from spareplan.formats.fault_files import Faults, read_faults
from spareplan.formats.labels import Labels, folded, names_cause
from spareplan.formats.log_options import LogOptions
from spareplan.history.corrections import CAMPAIGN_NODES, campaign_rows, end_forgotten_faults, stray_dates
from spareplan.history.journals import read_journal
from spareplan.history.log import FaultLog, LogWindow, SkippedRows, settle_window, silence_note
from spareplan.history.node_sets import HostGroup, NodeSet
from spareplan.journal.database import is_journal
from spareplan.system import words
from spareplan.system.errors import InputError, quoted, suggest
from spareplan.system.limits import MAX_NODES

OTHER_POOL = "node in another pool"
_CAMPAIGN = f"planned work on {CAMPAIGN_NODES} or more nodes at once"
_DEFAULTS = LogOptions()


@dataclass(frozen=True)
class _WholeLog:
    """A file's faults once the options have chosen among them, and the window of all its rows."""

    faults: Faults
    window: LogWindow
    notes: tuple[str, ...]
    has_lines: bool


def read_log(path: Path, nodes: int, options: LogOptions = _DEFAULTS) -> FaultLog:
    """The outages of a fleet of `nodes`, from a table, Slurm's events, a list of events or a journal."""
    with _errors_placed(path):
        return _log_of(_read(path, nodes, options), nodes)


def read_groups(
    path: Path, groups: Sequence[HostGroup], options: LogOptions = _DEFAULTS
) -> tuple[FaultLog | None, ...]:
    """Each group's outages while it was in service, or None if that was never in the log's window."""
    with _errors_placed(path):
        whole = _read(path, sum(group.nodes for group in groups), options)
        members = [_rows_of(whole.faults, NodeSet(group.hosts)) for group in groups]
        claimed = np.any(members, axis=0)
        hosts = NodeSet([host for group in groups for host in group.hosts])
        _refuse_foreign_names(whole.faults, hosts, "the hosts of any pool")
        whole.faults.row_filter.drop(whole.faults.starts & ~claimed, "node in no pool")
        return tuple(_log_of_group(whole, group, rows) for group, rows in zip(groups, members, strict=True))


@contextmanager
def _errors_placed(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise error.at(path, error.line) from None


def _read(path: Path, nodes: int, options: LogOptions) -> _WholeLog:
    if not 1 <= nodes <= MAX_NODES:
        problem = f"a fleet cannot have {nodes:,} nodes"
        raise InputError(problem, hint=f"Give --nodes from 1 to {MAX_NODES:,}.")
    from_journal = is_journal(path)
    faults, watched = (
        _from_journal(path, nodes, options) if from_journal else (read_faults(path, options, nodes), None)
    )
    # Faults that the options leave out still show that the log was being kept.
    times_s = np.concatenate((faults.start_s[faults.row_filter.kept], faults.end_s[faults.row_filter.kept]))
    events_s = np.round(times_s[np.isfinite(times_s)], 3)
    stray = stray_dates(events_s) & (faults.dated and not from_journal)
    window = watched or settle_window(events_s[~stray], faults.dated, faults.style, options)
    _choose_rows(faults, options.only_nodes)
    if (listed := NodeSet(options.only_nodes).size) and nodes > listed:
        raise InputError(
            f"--only-nodes lists {words.count(listed, 'node')}, but the fleet is given as {nodes:,}",
            hint="Count only those in --nodes (`nodes` under `history` in the cluster file).",
        )
    notes = [*faults.notes, *_exclude(faults, options.exclude)]
    if not options.count_planned:
        faults.row_filter.drop(campaign_rows(faults, window), _CAMPAIGN)
    end_s, on_ends = end_forgotten_faults(faults, window.closes_s)
    notes += filter(None, (on_ends, _stray_note(events_s[stray], window), silence_note(events_s, window)))
    return _WholeLog(replace(faults, end_s=end_s), window, tuple(notes), has_lines=not from_journal)


def _stray_note(strays_s: NDArray[np.float64], window: LogWindow) -> str | None:
    outside = strays_s[(strays_s < window.opens_s) | (strays_s > window.closes_s)]
    if not len(outside):
        return None
    return (
        f"The window leaves out {words.count(len(outside), 'time')} far from all the others, such as "
        f"{datetime.fromtimestamp(outside[0], UTC):%Y-%m-%d}. "
        "Look for a mistyped date, or set --since and --until."
    )


def _from_journal(path: Path, nodes: int, options: LogOptions) -> tuple[Faults, LogWindow | None]:
    faults, watched = read_journal(path, nodes, options)
    columns = {"node": faults.node, "cause": faults.cause}

    def column(header: str) -> Labels:
        if header.lower() not in columns:
            raise InputError(f"a journal has no column named {quoted(header)}", hint=suggest(header, columns))
        return columns[header.lower()]

    return replace(faults, unmet=unmet(parse_conditions(options.where), column)), watched


def _choose_rows(faults: Faults, only_nodes: Sequence[str]) -> None:
    """A choice that matches no row is refused, since a slip in it would read as a fleet that never fails."""
    for each in faults.unmet:
        if len(each.rows) and each.rows.all():
            raise InputError(
                f"no row meets {quoted(each.condition)}",
                hint=f"That column holds: {words.some([quoted(value) for value in each.values], 8)}.",
            )
        faults.row_filter.drop(faults.starts & each.rows, f"not {quoted(each.condition)}")
    if only_nodes:
        hosts = NodeSet(only_nodes)
        _refuse_foreign_names(faults, hosts, "--only-nodes (`only_nodes` in the cluster file)")
        faults.row_filter.drop(faults.starts & ~_rows_of(faults, hosts), "node not among those chosen")


def _rows_of(faults: Faults, hosts: NodeSet) -> NDArray[np.bool_]:
    return faults.node.among([name in hosts for name in faults.node.names])


def _refuse_foreign_names(faults: Faults, hosts: NodeSet, choice: str) -> None:
    """Raise if no node in the log is named like the chosen hosts.

    The hosts may never have failed, but then the log should name others in the same way.
    """
    if faults.row_filter.kept.any() and not hosts.resembles_any(faults.node.names):
        raise InputError(
            f"no node in the log is named like {choice}",
            hint=f"The log names {words.some([name for name in faults.node.names if name])}.",
        )


def _log_of_group(whole: _WholeLog, group: HostGroup, rows: NDArray[np.bool_]) -> FaultLog | None:
    window = whole.window.during(group.since, group.until)
    if window is None:
        return None
    faults = replace(whole.faults, row_filter=whole.faults.row_filter.copy())
    faults.row_filter.drop(faults.starts & ~rows, OTHER_POOL)
    unseen = () if rows.any() else (f"No row names a host of {quoted(group.name)}. Check its hosts.",)
    return _log_of(replace(whole, faults=faults, window=window, notes=(*whole.notes, *unseen)), group.nodes)


def _log_of(whole: _WholeLog, nodes: int) -> FaultLog:
    faults, window, row_filter = whole.faults, whole.window, whole.faults.row_filter
    # To the millisecond, so that a start plus a duration touches the next start.
    start_s, end_s = np.round(faults.start_s, 3), np.round(faults.end_s, 3)
    before = (start_s < window.opens_s) & (end_s <= window.opens_s)
    rows = np.flatnonzero(row_filter.kept & faults.starts & (start_s <= window.closes_s))
    first, merged_end_s = merge_faults(faults.node.code[rows], start_s[rows], end_s[rows])
    first = rows[first]
    inside = (start_s[first] >= window.opens_s) | (merged_end_s > window.opens_s)
    row_filter.drop(faults.starts & (before | (start_s > window.closes_s)), "outside the window")
    outages = _outages(faults, first[inside], merged_end_s[inside], nodes, window)
    _refuse_too_many_nodes(outages)
    began = row_filter.kept & faults.starts & (start_s >= window.opens_s)
    return FaultLog(
        outages=outages,
        rows=row_filter.rows_in_file,
        faults_by_cause=_count(faults.cause, began),
        skipped=tuple(
            SkippedRows(each.reason, each.rows, faults.lines[each.first_row] if whole.has_lines else None)
            for each in row_filter.left_out
        ),
        notes=whole.notes,
        time_unit_s=None if faults.dated else faults.style.unit_s,
    )


def _exclude(faults: Faults, patterns: Sequence[str]) -> list[str]:
    """Drop the faults that each pattern matches, and return a note on each that matches none."""
    notes = []
    sound = faults.row_filter.kept & faults.starts
    for pattern in patterns:
        if not folded(pattern):
            raise InputError("--exclude (`exclude` in the cluster file) is empty", hint="Name a cause.")
        matched = np.zeros_like(sound)
        for labels in (faults.cause, *faults.details):
            matched |= labels.among([names_cause(pattern, name) for name in labels.names])
        if not (matched & sound).any():
            notes.append(f"No cause matches {quoted(pattern)}, so excluding it left nothing out.")
        faults.row_filter.drop(matched & sound, f"excluded by {quoted(pattern)}")
    return notes


def _outages(
    faults: Faults, first: NDArray[np.intp], end_s: NDArray[np.float64], nodes: int, window: LogWindow
) -> Outages:
    node, cause = _only(faults.node, first), _only(faults.cause, first)
    return Outages(
        node=node.code,
        start_s=np.round(np.round(faults.start_s[first], 3) - window.opens_s, 3),
        end_s=np.where(end_s > window.closes_s, np.inf, np.round(end_s - window.opens_s, 3)),
        cause=cause.code,
        node_names=node.names,
        cause_names=cause.names,
        nodes=nodes,
        window_s=float(np.round(window.closes_s - window.opens_s, 3)),
        opened_at=window.opened_at,
        offset_s=0.0 if window.opened_at else window.opens_s,
    )


def _only(labels: Labels, rows: NDArray[np.intp]) -> Labels:
    used, code = np.unique(labels.code[rows], return_inverse=True)
    return Labels(code.astype(np.int32), tuple(labels.names[index] for index in used.tolist()))


def _count(cause: Labels, rows: NDArray[np.bool_]) -> dict[str, int]:
    counts = np.bincount(cause.code[rows], minlength=len(cause.names)).tolist()
    pairs = sorted(zip(cause.names, counts, strict=True), key=lambda pair: (-pair[1], pair[0].casefold()))
    return {name: count for name, count in pairs if count}


def _refuse_too_many_nodes(outages: Outages) -> None:
    if len(outages.node_names) > outages.nodes:
        raise InputError(
            f"the log names {len(outages.node_names):,} nodes, but the fleet has {outages.nodes:,}",
            hint="Give the size of the fleet that the log covers with --nodes "
            "(`nodes` under `history` in the cluster file).",
        )


def merge_faults(
    node: NDArray[np.int32], start_s: NDArray[np.float64], end_s: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Join each node's overlapping or touching faults.

    Returns each outage's first fault and its end, in order of start. Of faults that start together, the
    longest counts as the first.
    """
    if not len(node):
        return np.empty(0, np.intp), np.empty(0)
    order = np.lexsort((-end_s, start_s, node))
    # Ranks are exact, and lifting each node's above the last node's lets one running maximum serve all.
    moments, ranks = np.unique(np.concatenate((start_s[order], end_s[order])), return_inverse=True)
    starts, ends = ranks.reshape(2, -1) + node[order].astype(np.int64) * len(moments)
    reach = np.maximum.accumulate(ends)
    opens = np.flatnonzero(np.concatenate(([True], starts[1:] > reach[:-1])))
    first, merged_end_s = order[opens], np.maximum.reduceat(end_s[order], opens)
    by_start = np.argsort(start_s[first], kind="stable")
    return first[by_start], merged_end_s[by_start]
