"""A journal's SQLite file.

Rows are only added and a watch only grows, so merging journals in any order gives one result.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from spareplan.journal import index
from spareplan.journal.events import EventRow, JournalEvent, NodeEvent, WatchSpan
from spareplan.journal.paging import EventFilter, EventPage, EventPosition, select_page
from spareplan.system.errors import InputError

E = TypeVar("E", bound=JournalEvent)

VERSION = 1
_APPLICATION = int.from_bytes(b"SPJL")
_SQLITE = b"SQLite format 3\0"
_LOCK_WAIT_S = 10.0
_LATEST_S = 1e11
_PAGE = 20_000
_TABLES = (
    "CREATE TABLE events (id TEXT PRIMARY KEY, at REAL NOT NULL, kind TEXT NOT NULL, "
    "subject TEXT NOT NULL, text TEXT NOT NULL, details TEXT NOT NULL)",
    "CREATE INDEX events_by_kind ON events (kind, at)",
    "CREATE TABLE watches (id TEXT PRIMARY KEY, first_at REAL NOT NULL, last_at REAL NOT NULL, "
    "nodes INTEGER NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)
_ADD_EVENT = "INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?)"
_GROW_WATCH = (
    "INSERT INTO watches VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
    "SET last_at = max(last_at, excluded.last_at), nodes = max(nodes, excluded.nodes)"
)


class JournalError(InputError):
    """A journal cannot be read or written."""


def is_journal(path: Path) -> bool:
    """Whether it is an SQLite file. A pipe is never read, since its bytes would be lost."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(_SQLITE)) == _SQLITE
    except (OSError, ValueError):
        return False


@dataclass(frozen=True)
class JournalDatabase:
    """Reads and writes one journal, opening it for each call. Any failure raises JournalError."""

    path: Path

    def add(self, events: Iterable[JournalEvent] = (), watches: Iterable[WatchSpan] = ()) -> int:
        """Store all or none, and return how many of the events were new."""
        return self.add_rows([each.row() for each in events], watches)

    def add_rows(self, events: Iterable[EventRow], watches: Iterable[WatchSpan]) -> int:
        rows = [
            (each.id, each.at, *map(_storable, (each.kind, each.subject, each.text)), _json(each))
            for each in events
        ]
        with self._explained("written"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._connect("rwc") as connection:
                connection.execute("BEGIN IMMEDIATE")
                if not self._has_tables(connection):
                    for statement in _TABLES:
                        connection.execute(statement)
                if not index.is_built(connection):
                    index.build(connection)
                added = connection.executemany(_ADD_EVENT, rows).rowcount
                connection.executemany(_GROW_WATCH, [(w.id, w.first_at, w.last_at, w.nodes) for w in watches])
                connection.execute("COMMIT")
        return max(added, 0)

    def merge(self, others: Sequence[JournalDatabase]) -> int:
        events = [each for other in others for each in other.events()]
        return self.add_rows(events, [watch for other in others for watch in other.watches()])

    def events(
        self, kinds: Sequence[str] = (), *, since: float = 0.0, last: int = -1, containing: str = ""
    ) -> list[EventRow]:
        """The rows in order of time. `last` keeps only so many of the newest.

        `containing` keeps those with this text in their subject or details, in any ASCII case.
        """
        of_kind = f"AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        texts = (_storable(containing), json.dumps(containing)[1:-1]) if containing else ()
        with_text = (
            "AND (instr(lower(subject), lower(?)) OR instr(lower(details), lower(?)))" if texts else ""
        )
        table = "events INDEXED BY events_by_kind" if kinds else "events"
        query = f"SELECT * FROM {table} WHERE at >= ? {of_kind} {with_text} ORDER BY at DESC, id DESC LIMIT ?"
        with self._explained("read"):
            return [_event(row) for row in reversed(self._select(query, since, *kinds, *texts, last))]

    def page(self, wanted: EventFilter, before: EventPosition | None = None, limit: int = 100) -> EventPage:
        """Up to `limit` of the wanted events, newest first. A page's `older` is the next one's `before`."""
        node, job, text, *kinds = map(_storable, (wanted.node, wanted.job, wanted.text, *wanted.kinds))
        wanted = replace(wanted, kinds=tuple(kinds), node=node, job=job, text=text)
        with self._explained("read"), self._reading() as connection:
            rows, older = select_page(connection, wanted, before, limit) if connection else ([], None)
            return EventPage(tuple(map(_event, rows)), older)

    def search(self, wanted: EventFilter, most: int | None = None) -> list[EventRow]:
        """The wanted events, newest first. It reads page by page, so that no writer waits long."""
        found: list[EventRow] = []
        before = None
        while most is None or len(found) < most:
            page = self.page(wanted, before, _PAGE if most is None else min(_PAGE, most - len(found)))
            found += page.events
            if (before := page.older) is None:
                break
        return found

    def counts(self) -> dict[str, int]:
        """How many events there are of each kind that it holds."""
        with self._explained("read"):
            return {row[0]: int(row[1]) for row in self._select("SELECT * FROM event_counts ORDER BY kind")}

    def read(self, family: type[E], *kinds: str, since: float = 0.0, containing: str = "") -> list[E]:
        """The typed events of one family, or of some of its kinds, in order of time."""
        rows = self.events(kinds or family.kinds(), since=since, containing=containing)
        with self._explained("read"):
            return [_typed(family, row) for row in rows]

    def watches(self) -> list[WatchSpan]:
        with self._explained("read"):
            rows = self._select("SELECT * FROM watches ORDER BY first_at, id")
            return [WatchSpan(id_, _time(first), _time(last), int(nodes)) for id_, first, last, nodes in rows]

    def latest_of_each_node(self) -> list[NodeEvent]:
        """Each node's last `node_down` or `node_up`."""
        query = "SELECT *, max(at) FROM events WHERE kind IN (?, ?) GROUP BY subject"
        with self._explained("read"):
            return [_typed(NodeEvent, _event(row)) for row in self._select(query, *NodeEvent.kinds())]

    def _select(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self._reading() as connection:
            return connection.execute(query, values).fetchall() if connection else []

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection | None]:
        """A transaction in which the index can be read, or None if nothing was ever written."""
        # Not read-only: a reader may have to roll back what a killed writer left half done.
        with self._connect("rw") as connection:
            connection.execute("BEGIN")
            has_tables = self._has_tables(connection)
            if has_tables and not index.is_built(connection):
                index.add_views(connection)
            yield connection if has_tables else None

    def _connect(self, mode: str) -> closing[sqlite3.Connection]:
        # SQLite's default rollback mode, since WAL needs memory that two hosts cannot share.
        address = f"{self.path.absolute().as_uri()}?mode={mode}"
        connection = sqlite3.connect(address, uri=True, timeout=_LOCK_WAIT_S, isolation_level=None)
        connection.row_factory = sqlite3.Row
        return closing(connection)

    def _has_tables(self, connection: sqlite3.Connection) -> bool:
        if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            return False
        if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
            raise JournalError("this database is not a journal", path=self.path, hint="Check the path.")
        if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
            problem = f"the journal is of version {version}, and this Spareplan reads version {VERSION}"
            raise JournalError(problem, path=self.path, hint="Upgrade Spareplan.")
        return True

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise JournalError(
                f"the journal cannot be {verb}: {getattr(error, 'strerror', None) or error}",
                path=self.path,
                hint="Check the path, its rights and free space. A journal belongs on a local disk.",
            ) from error


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _json(event: EventRow) -> str:
    return json.dumps(dict(event.details), default=str)


def _event(row: sqlite3.Row) -> EventRow:
    id_, at, kind, subject, text, details = row[:6]
    if not all(isinstance(each, str) for each in (id_, kind, subject, text)):
        raise TypeError("an event is damaged")
    return EventRow(id_, _time(at), kind, subject, text, dict(json.loads(details)))


def _typed(family: type[E], row: EventRow) -> E:
    try:
        return family.from_row(row)
    except ValueError as error:
        raise ValueError(f"an event of the kind {row.kind} is damaged") from error


def _time(at: float) -> float:
    """Check a row's time. SQLite has no checksums, so a flipped bit can put a row outside the calendar."""
    if not 0 <= at < _LATEST_S:
        raise ValueError(f"a row has the time {at:g}")
    return float(at)
