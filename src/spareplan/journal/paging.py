"""One page of the journal's events, newest first, at a cost that does not grow with the journal.

A page is read along one index: that of the node, else of the job, else of each kind, else of time. Any other
filter is tested on the events that lie along it, and on no more than `MOST_EXAMINED` for one page. A page may
therefore be short, or empty, and still have an older one.
"""

from __future__ import annotations

import math
import sqlite3
from dataclasses import dataclass
from typing import Self

from spareplan.journal.events import EventRow
from spareplan.journal.index import LinkRole
from spareplan.system.errors import InputError, quoted

MOST_EXAMINED = 50_000


@dataclass(frozen=True)
class EventFilter:
    """Which events are wanted. They must match all that is given. Names and text match in any ASCII case."""

    kinds: tuple[str, ...] = ()
    node: str = ""
    """The whole name of a node that the event is about, or that it touches."""
    job: str = ""
    """The same for a job or a run."""
    since: float = 0.0
    until: float = math.inf
    """Events of this very time are left out."""
    text: str = ""
    """A part of the event's text or subject."""


@dataclass(frozen=True, order=True)
class EventPosition:
    """A place in the order of events. It stays valid while events are added, and its `str` fits a URL."""

    at: float
    id: str = ""

    def __str__(self) -> str:
        return f"{self.at!r}_{self.id}"

    @classmethod
    def parse(cls, text: str) -> Self:
        at, separator, id_ = text.partition("_")
        try:
            if separator and math.isfinite(float(at)):
                return cls(float(at), id_)
        except ValueError:
            pass
        raise InputError(f"{quoted(text)} is no place in the journal", hint="Begin again at the first page.")


@dataclass(frozen=True)
class EventPage:
    """Some events, newest first, and where the next page begins."""

    events: tuple[EventRow, ...] = ()
    older: EventPosition | None = None
    """The `before` of the next page, or None on the last. Its `at` is how far back the search has come."""


@dataclass(frozen=True)
class _IndexRange:
    """The entries of an index that lead to candidates. `k` is the index's table, and `e` the event."""

    table: str
    condition: str
    values: tuple[object, ...] = ()

    @property
    def with_events(self) -> tuple[str, str, str]:
        """The FROM clause, the event's name in it, and the column of `k` that holds its id."""
        if self.table == "events":
            return "events k", "k", "k.id"
        return f"{self.table} k CROSS JOIN events e ON e.id = k.event", "e", "k.event"


def select_page(
    connection: sqlite3.Connection, wanted: EventFilter, before: EventPosition | None, limit: int
) -> tuple[list[sqlite3.Row], EventPosition | None]:
    """The rows of a page, and where the next one begins."""
    ranges = _ranges(wanted)
    tests, test_values = _other_filters(wanted, ranges[0].with_events[1])
    end = min(before or EventPosition(math.inf), EventPosition(wanted.until))
    reach = _reach(connection, ranges, wanted.since, end) if tests else None
    rows: list[sqlite3.Row] = []
    for each in ranges:
        tables, event, id_ = each.with_events
        rows += connection.execute(
            f"SELECT {event}.* FROM {tables} WHERE {each.condition} AND k.at BETWEEN ? AND ? "
            f"AND (k.at < ? OR {id_} < ?) {tests} ORDER BY k.at DESC, {id_} DESC LIMIT ?",
            (*each.values, reach or wanted.since, end.at, end.at, end.id, *test_values, limit + 1),
        ).fetchall()
    rows.sort(key=lambda row: (row["at"], row["id"]), reverse=True)
    if len(rows) > limit:
        return rows[:limit], EventPosition(rows[limit - 1]["at"], rows[limit - 1]["id"])
    return rows, EventPosition(reach) if reach else None


def _ranges(wanted: EventFilter) -> list[_IndexRange]:
    if wanted.node or wanted.job:
        link = (LinkRole.NODE, wanted.node) if wanted.node else (LinkRole.JOB, wanted.job)
        return [_IndexRange("event_links", "k.role = ? AND k.name = ?", link)]
    kinds = dict.fromkeys(wanted.kinds)
    return [_IndexRange("events", "k.kind = ?", (kind,)) for kind in kinds] or [_IndexRange("events", "true")]


def _other_filters(wanted: EventFilter, event: str) -> tuple[str, list[object]]:
    """The filters that the index does not apply, as SQL and its values."""
    tests, values = "", list[object]()
    if wanted.kinds and (wanted.node or wanted.job):
        tests += f"AND e.kind IN ({', '.join('?' * len(wanted.kinds))}) "
        values += wanted.kinds
    if wanted.node and wanted.job:
        tests += (
            "AND EXISTS (SELECT 1 FROM event_links "
            "WHERE role = ? AND name = ? AND at = k.at AND event = k.event) "
        )
        values += LinkRole.JOB, wanted.job
    if wanted.text:
        tests += f"AND (instr(lower({event}.text), lower(?)) OR instr(lower({event}.subject), lower(?))) "
        values += wanted.text, wanted.text
    return tests, values


def _reach(
    connection: sqlite3.Connection, ranges: list[_IndexRange], since: float, end: EventPosition
) -> float | None:
    """The oldest time that this page may examine, or None if it can examine all that is left."""
    times = [
        row[0]
        for each in ranges
        for row in connection.execute(
            f"SELECT k.at FROM {each.table} k WHERE {each.condition} AND k.at > ? AND k.at < ? "
            "ORDER BY k.at DESC LIMIT 1 OFFSET ?",
            (*each.values, since, end.at, MOST_EXAMINED // len(ranges)),
        )
    ]
    return max(times, default=None)
