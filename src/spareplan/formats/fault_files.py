"""A fault log's file, read into one row for each fault.

A row is a whole outage, or an event that is paired with another.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spareplan.formats import sacctmgr, ticket_states, times, zones
from spareplan.formats.cells import BLANKS, checked_decimal, is_total
from spareplan.formats.conditions import UnmetCondition, parse_conditions, unmet
from spareplan.formats.dates import checked_order
from spareplan.formats.headers import TableSchema, extra_role
from spareplan.formats.labels import Labels, labels_of
from spareplan.formats.log_options import LogOptions
from spareplan.formats.node_names import TRAY_HEADERS, VAGUE_HEADERS, one_row_per_node
from spareplan.formats.row_filter import RowFilter
from spareplan.formats.state_listings import refuse_state_listing
from spareplan.formats.tables import InputTable, read_table
from spareplan.system.errors import InputError, quoted, suggest
from spareplan.system.limits import MAX_NAME_LENGTH
from spareplan.system.units import TIME_UNITS

UNKNOWN_CAUSE = "unknown"
ROLES = ("node", "start", "end", "duration", "cause", "time", "event", "status")
COLUMN_HINT = "Name its header with --column {role}=HEADER (`columns` in the cluster file)."
_NAMES = {
    "node": "node nodename hostname host nodeid hostid server servername machine machinename computer "
    "affectedhost affectednode affectedserver configurationitem cmdbci knoten nodeno nodenumber "
    + " ".join((*VAGUE_HEADERS, *TRAY_HEADERS)),
    "tray": " ".join(TRAY_HEADERS),
    "rack": "rack rackno racknr racknumber rackid rackname cabinet chassis enclosure system",
    "start": "start starttime timestart startedat started startat startdatetime starttimestamp failedat "
    "failed failuretime failtime faulttime faultstart outagestart failurestart downtimestart downat down "
    "downsince downfrom timedown wentdown begin begintime began from since openedat opened detectedat "
    "detected occurredat createdat created beginn von downtime+uptime",
    "end": "end endtime timeend endedat ended endat enddatetime endtimestamp repairedat repaired restoredat "
    "restored recoveredat recovered resolvedat resolved fixedat fixed faultend outageend failureend "
    "downtimeend upat up uptime timeup backup backupat backat back backinservice returnedat returned "
    "returnedtoservice finish finished finishedat stop stoptime to until closedat closed clearedat ende bis",
    "start_date": "startdate datestart failuredate faildate datefailed failedon downdate datedown "
    "dateopened outagedate date",
    "end_date": "enddate dateend repairdate daterepaired repairedon restoredate dateup dateclosed "
    "dateresolved resolveddate",
    "duration": "duration downtime repairtime outageduration timetorepair ttr length elapsed hoursdown "
    "daysdown dauer",
    "time": "eventtime timestamp time datetime ts at when",
    "event": "eventtype event action transition state status",
    "status": "status state ticketstatus ticketstate issuestatus incidentstate zustand",
    "resolution": "resolution resolutioncode closecode closurecode statereason statusreason",
    "subcategory": "subcategory subcat component+category components+category",
    "cause": "cause rootcause class faultclass reason failurecause failurereason faulttype failuretype "
    "category component components fault failure type problem issue error ursache grund",
    "level": "level faultlevel",
    "description": "desc description shortdescription details message summary",
    "cluster": "cluster",
}
_SCHEMA = TableSchema(
    names=_NAMES,
    required=(
        *(
            ("node", start, end)
            for start in ("start", "start_date")
            for end in ("end", "end_date", "duration")
        ),
        *(("node", "time", other) for other in ("event", "end", "duration")),
        ("node", "start_date", "event"),
    ),
    hint=COLUMN_HINT,
    free_text="cause",
    repetitive=(
        *("node", "tray", "rack", "cluster"),
        *("event", "status", "resolution", "cause", "subcategory", "level", "description"),
    ),
    check_text=refuse_state_listing,
)
_DETAIL_ROLES = ("subcategory", "level", "description")
_CLOCK_ALONE = re.compile(r"\d{1,2}:\d\d")
_STARTS = {"start", "started", "begin", "open", "opened", "raised", "firing"}
_ENDS = {"end", "ended", "stop", "close", "closed", "clear", "cleared", "resolved", "fixed"}
_DOWNS = {"down", "offline", "fail", "failed", "failure", "fault", "drain", "drained", "notready"}
_UPS = {"up", "online", "ok", "ready", "resume", "resumed", "repair", "repaired", "recovered", "restored"}
_UNKNOWN, _START, _END, _UP = range(4)


@dataclass(frozen=True, eq=False)
class Faults:
    """A fault log's rows, as columns. A row is a fault if it `starts` one and the filter has kept it."""

    node: Labels
    cause: Labels
    details: tuple[Labels, ...]
    """The subcategory, the level and the description, where the file has them."""
    start_s: NDArray[np.float64]
    end_s: NDArray[np.float64]
    starts: NDArray[np.bool_]
    lines: Sequence[int]
    row_filter: RowFilter
    dated: bool
    style: times.TimeStyle
    notes: tuple[str, ...]
    unmet: tuple[UnmetCondition, ...] = ()
    """The rows that --where leaves out. The filter still has them, since they show that the log was kept."""


def read_faults(path: Path, options: LogOptions, fleet: int) -> Faults:
    """The faults in the log of a fleet of this many nodes."""
    style, conditions = _given_style(options), parse_conditions(options.where)
    schema = replace(_schema(options), extra=tuple(condition.header for condition in conditions))
    table, origins, notes = one_row_per_node(
        read_table(path, schema, sheet=options.sheet), chosen="node" in schema.chosen, fleet=fleet
    )
    unwanted = unmet(conditions, lambda header: labels_of(table.cells[extra_role(header)]))
    node = labels_of(table.column("node"))
    cause = labels_of(_causes(table, chosen="cause" in schema.chosen), UNKNOWN_CAUSE)
    details = tuple(labels_of(table.cells[role]) for role in _DETAIL_ROLES if role in table.cells)
    row_filter = RowFilter(len(table), origins)
    from_slurm, length_role = sacctmgr.is_event_report(table), _length_role(table, options)
    if from_slurm:
        notes += sacctmgr.filter_events(table, node, cause, row_filter, [each.rows for each in unwanted])
    elif length_role:
        ticket_states.drop_void_tickets(table, row_filter)
    _filter_rows(table, node, row_filter)
    read, start_s, end_s = _read_spans(table, _with_headers(style, table), length_role)
    row_filter.drop(np.isinf(start_s), "no start", faulty=True)
    row_filter.drop(np.isnan(start_s), "start is not a time", faulty=True)
    starts = np.ones(len(table), dtype=np.bool_)
    if end_s is None:
        starts, end_s = _pair_events(
            node, labels_of(table.cells["event"]), start_s, (cause, *details), row_filter
        )
    row_filter.drop(np.isnan(end_s), "end is not a time", faulty=True)
    row_filter.drop(end_s < start_s, "ends before it starts", faulty=True)
    if not from_slurm and length_role:
        end_s, on_ends = ticket_states.end_closed_tickets(table, start_s, end_s, row_filter)
        notes += on_ends
    _refuse_mostly_faulty(table, row_filter)
    return Faults(
        node,
        cause,
        details,
        start_s,
        end_s,
        starts,
        table.lines,
        row_filter,
        read.dated,
        read.style,
        (*notes, *read.notes),
        unwanted,
    )


def _causes(table: InputTable, *, chosen: bool) -> list[str]:
    """A ticket's category is often just "Hardware", so the subcategory that names the part is added to it."""
    role = next((role for role in ("cause", "subcategory") if role in table.cells), "description")
    if chosen or role != "cause" or table.headers[role].name != "category":
        return table.column(role)
    pairs = zip(table.cells[role], table.column("subcategory"), strict=True)
    return [
        broad if fine.lower() in BLANKS else f"{broad.rstrip('.')}: {fine}".lstrip(": ")
        for broad, fine in pairs
    ]


def _given_style(options: LogOptions) -> times.TimeStyle:
    return times.TimeStyle(
        order=checked_order(options.date_order),
        zone=zones.parse_zone(options.timezone) if options.timezone else None,
        unit_s=times.parse_time_unit(options.time_unit) if options.time_unit else None,
        decimal=checked_decimal(options.decimal),
    )


def _schema(options: LogOptions) -> TableSchema:
    chosen = {role.strip().lower(): header for role, header in options.columns.items()}
    for role in chosen:
        if role not in ROLES:
            problem = f"{quoted(role)} is not a role for --column (`columns` in the cluster file)"
            raise InputError(problem, hint=suggest(role, ROLES))
    required = (*_SCHEMA.required, ("node", "start", "event")) if "event" in chosen else _SCHEMA.required
    return replace(_SCHEMA, chosen=chosen, required=required)


def _start_role(table: InputTable) -> str:
    return next(role for role in ("start", "time", "start_date") if role in table.cells)


def _with_headers(style: times.TimeStyle, table: InputTable) -> times.TimeStyle:
    """Take the unit from "Start (h)" or the zone from "Start (CET)", unless the user gave one."""
    header = table.headers[_start_role(table)]
    zone = style.zone or (None if header.unit_s else zones.find_zone(header.unit))
    return replace(style, unit_s=style.unit_s or header.unit_s, zone=zone)


def _filter_rows(table: InputTable, node: Labels, row_filter: RowFilter) -> None:
    overlong = np.zeros(len(table), dtype=np.bool_)
    overlong[list(table.overlong)] = True
    row_filter.drop(
        node.among([name.startswith("#") and not name[1:].isdigit() for name in node.names]), "comment"
    )
    row_filter.drop(node.among([is_total(name) for name in node.names]), "total")
    row_filter.drop(overlong, "more cells than the header", faulty=True)
    row_filter.drop(node.blank(), "no node", faulty=True)
    row_filter.drop(
        node.among([len(name) > MAX_NAME_LENGTH for name in node.names]), "node name too long", faulty=True
    )


def _moments(table: InputTable, role: str, date_role: str) -> list[str]:
    """A column of times, joined to its dates where those have a column of their own."""
    cells, days = table.cells.get(role), table.cells.get(date_role)
    if cells is None or days is None or role == date_role:
        return table.column(date_role) if cells is None else cells
    return [
        f"{day} {cell}".strip() if not cell or _CLOCK_ALONE.match(cell) else cell
        for day, cell in zip(days, cells, strict=True)
    ]


def _length_role(table: InputTable, options: LogOptions) -> str | None:
    """Whether "end" or "duration" says how long a row's fault lasted. None for a list of events."""
    chosen = {role.strip().lower() for role in options.columns}
    if table.cells.keys() & {"end", "end_date"} and ("end" in chosen or not chosen & {"duration", "event"}):
        return "end"
    return "duration" if "duration" in table.cells and "event" not in chosen else None


def _read_spans(
    table: InputTable, style: times.TimeStyle, length_role: str | None
) -> tuple[times.Times, NDArray[np.float64], NDArray[np.float64] | None]:
    """The starts, and the ends unless the table is a list of events."""
    starts, mark = _moments(table, _start_role(table), "start_date"), table.source.decimal
    if length_role == "end":
        read = times.read_times(starts + _moments(table, "end", "end_date"), style, table.lines, mark)
        return read, read.seconds[: len(table)], read.seconds[len(table) :]
    read = times.read_times(starts, style, table.lines, mark)
    if length_role is None:
        return read, read.seconds, None
    header = table.headers["duration"]
    unit_s = header.unit_s or TIME_UNITS.get(header.name.removesuffix("down"), read.style.unit_s)
    lengths = times.read_durations(
        table.cells["duration"],
        replace(read.style, unit_s=unit_s, decimal=style.decimal),
        table.lines,
        read.style.decimal,
    )
    return read, read.seconds, read.seconds + lengths


def _refuse_mostly_faulty(table: InputTable, row_filter: RowFilter) -> None:
    """A fit on what is left of such a file would describe the reader, not the fleet."""
    faulty = [each for each in row_filter.left_out if each.faulty]
    count, sound = sum(each.rows for each in faulty), row_filter.rows_kept
    if count <= sound:
        return
    worst = max(faulty, key=lambda each: each.rows)
    row = ", ".join(cells[worst.first_row] for cells in table.cells.values())
    raise InputError(
        f"{count:,} of {count + sound:,} rows cannot be used, most often for this reason: {worst.reason}, "
        f"as in {quoted(row, 120)}",
        line=table.lines[worst.first_row],
        hint="Write times like 2025-03-14 09:30, or check --column ROLE=HEADER and --date-order "
        "(`columns` and `date_order` in the cluster file).",
    )


def _kind(event: str) -> int:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", event).lower()
    words = set(re.findall("[a-z]+", re.sub(r"not[\s_-]+", "not", spaced)))
    words |= {word.removeprefix("fault").removeprefix("node") for word in words}
    for known, kind in ((_ENDS, _END), (_UPS, _UP), (_STARTS | _DOWNS, _START)):
        if words & known:
            return kind
    return _UNKNOWN


def _pair_events(
    node: Labels, event: Labels, time_s: NDArray[np.float64], labels: Sequence[Labels], row_filter: RowFilter
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Which rows start a fault, and when each of those ends; infinity if it never does.

    `labels` describe the fault, the cause first. An end closes its node's oldest open fault with the same
    labels, else with the same cause, else the oldest of all. "Up" is a state, so it closes them all.
    """
    kind = np.array([_kind(name) for name in event.names], dtype=np.int8)[event.code]
    row_filter.drop(kind == _UNKNOWN, "event is neither a start nor an end", faulty=True)
    kinds, nodes, times = kind.tolist(), node.code.tolist(), time_s.tolist()
    causes = labels[0].code.tolist()
    descriptions = np.unique(np.stack([each.code for each in labels]), axis=1, return_inverse=True)[1]
    identities = descriptions.ravel().tolist()
    end_s = np.full(len(time_s), np.inf)
    unpaired = np.zeros(len(time_s), dtype=np.bool_)
    open_on: defaultdict[int, list[int]] = defaultdict(list)
    early_ends: defaultdict[tuple[int, float], list[int]] = defaultdict(list)
    for row in _in_order(time_s, row_filter.kept):
        faults = open_on[nodes[row]]
        if kinds[row] == _START:
            # A fault of no length may have its end listed first.
            if ends := early_ends.get((nodes[row], times[row])):
                end_s[row], unpaired[ends.pop()] = times[row], False
            else:
                faults.append(row)
        elif not faults:
            unpaired[row] = True
            early_ends[nodes[row], times[row]].append(row)
        elif kinds[row] == _UP:
            end_s[faults] = times[row]
            faults.clear()
        else:
            end_s[faults.pop(_closed_by(row, faults, (identities, causes)))] = times[row]
    row_filter.drop(unpaired, "end with no start", faulty=True)
    return kind == _START, end_s


def _in_order(time_s: NDArray[np.float64], kept: NDArray[np.bool_]) -> list[int]:
    """Rows by time. Ties keep the file's order, backwards if the file has its newest first."""
    rows = np.flatnonzero(kept)
    steps = np.diff(time_s[rows])
    if (steps < 0).sum() > (steps > 0).sum():
        rows = rows[::-1]
    return list(rows[np.argsort(time_s[rows], kind="stable")].tolist())


def _closed_by(end: int, faults: list[int], likenesses: Sequence[list[int]]) -> int:
    for likeness in likenesses:
        for place, start in enumerate(faults[:100]):
            if likeness[start] == likeness[end]:
                return place
    return 0
