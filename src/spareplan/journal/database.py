"""A journal's SQLite file.

Rows are only added and a watch only grows, so merging journals in any order gives one result.
"""

from __future__ import annotations

import heapq
import json
import math
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

from spareplan.journal import index, ownership
from spareplan.journal.events import EventRow, JournalEvent, NodeEvent, WatchSpan
from spareplan.journal.index import LinkRole
from spareplan.journal.paging import EventFilter, EventPage, EventPosition, select_page
from spareplan.system.errors import InputError

E = TypeVar("E", bound=JournalEvent)

VERSION = 1
_APPLICATION = int.from_bytes(b"SPJL")
_SQLITE = b"SQLite format 3\0"
_LOCK_WAIT_S = 10.0
_LATEST_S = 1e11
_BATCH = 2000
_LIST = "(SELECT value FROM json_each(?))"
"""Takes the result of `_listed`, since a statement may have as few as 999 parameters."""
_NODES = "SELECT e.* FROM latest_node_events k CROSS JOIN events e ON e.id = k.event WHERE"
_INCIDENTS = "SELECT e.* FROM latest_incidents k CROSS JOIN events e ON e.id = k.event WHERE"
_TABLES = (
    "CREATE TABLE events (id TEXT PRIMARY KEY, at REAL NOT NULL, kind TEXT NOT NULL, "
    "subject TEXT NOT NULL, text TEXT NOT NULL, details TEXT NOT NULL)",
    "CREATE INDEX events_by_kind ON events (kind, at)",
    "CREATE TABLE watches (id TEXT PRIMARY KEY, first_at REAL NOT NULL, last_at REAL NOT NULL, "
    "nodes INTEGER NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)
_ROWS_A_STATEMENT = 150
_GROW_WATCH = (
    "INSERT INTO watches VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
    "SET last_at = max(last_at, excluded.last_at), nodes = max(nodes, excluded.nodes)"
)


class JournalError(InputError):
    """A journal cannot be read or written."""


class ForeignJournalError(JournalError):
    """Only another host may write this journal."""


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

    def add_rows(self, events: Sequence[EventRow], watches: Iterable[WatchSpan]) -> int:
        rows = [
            (each.id, each.at, *map(_storable, (each.kind, each.subject, each.text)), _json(each))
            for each in events
        ]
        with self._explained("written"):
            self.claim()
            with self._connect("rwc") as connection:
                connection.execute("BEGIN IMMEDIATE")
                if not self._has_tables(connection):
                    for statement in _TABLES:
                        connection.execute(statement)
                if not index.is_built(connection) and self.has_room_for_index():
                    index.build(connection)
                added = _insert(connection, rows)
                connection.executemany(_GROW_WATCH, [(w.id, w.first_at, w.last_at, w.nodes) for w in watches])
                connection.execute("COMMIT")
        return added

    def claim(self) -> None:
        """Make its folder. Raises ForeignJournalError if only another host may write it."""
        with self._explained("written"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if owner := ownership.claim(self.path):
                link = ownership.owner_link(self.path)
                raise ForeignJournalError(
                    f"only {owner} may write the journal, since its file system has no locks between hosts",
                    path=self.path,
                    hint=f"Run this on {owner}. If nothing there writes it any more, delete {link}.",
                )

    def lacks_index(self) -> bool:
        """Whether an earlier release wrote all of it, so that the next write has to index it first."""
        with self._explained("read"), self._reading() as connection:
            return connection is not None and not index.is_built(connection)

    def has_room_for_index(self) -> bool:
        """Whether its disk has as much space again. If not, events are written, and indexed once it has."""
        with self._explained("read"):
            return shutil.disk_usage(self.path).free >= self.path.stat().st_size

    def unstored(self, events: Sequence[EventRow]) -> list[EventRow]:
        """Those of the events that `add_rows` would find new."""
        query = f"SELECT id FROM events WHERE id IN {_LIST}"
        with self._explained("read"):
            stored = {row[0] for row in self._select(query, _listed(each.id for each in events))}
        return [each for each in events if each.id not in stored]

    def merge(self, others: Sequence[JournalDatabase]) -> int:
        """Add the others' rows, in batches so that no writer waits long. Returns how many events were new."""
        events = [each for other in others for each in other.events()]
        watches = [watch for other in others for watch in other.watches()]
        added = sum(self.add_rows(events[at : at + _BATCH], ()) for at in range(0, len(events), _BATCH))
        return added + self.add_rows((), watches)

    def events(self, kinds: Sequence[str] = (), *, since: float = 0.0, last: int = -1) -> list[EventRow]:
        """The rows in order of time. `last` keeps only so many of the newest."""
        of_kind = f"INDEXED BY events_by_kind WHERE kind IN ({', '.join('?' * len(kinds))})"
        query = f"SELECT * FROM events {of_kind if kinds else 'WHERE true'} AND at >= ?"
        with self._explained("read"):
            rows = self._select(f"{query} ORDER BY at DESC, id DESC LIMIT ?", *kinds, since, last)
            return [_event(row) for row in reversed(rows)]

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
            page = self.page(wanted, before, _BATCH if most is None else min(_BATCH, most - len(found)))
            found += page.events
            if (before := page.older) is None:
                break
        return found

    def counts(self) -> dict[str, int]:
        """How many events there are of each kind that it holds."""
        with self._explained("read"):
            return {row[0]: int(row[1]) for row in self._select("SELECT * FROM event_counts ORDER BY kind")}

    def read(self, family: type[E], *kinds: str, since: float = 0.0) -> list[E]:
        """The typed events of one family, or of some of its kinds, in order of time."""
        return list(self.scan(family, *kinds, since=since))

    def scan(self, family: type[E], *kinds: str, since: float = 0.0) -> Iterator[E]:
        """The same as `read`, with only one batch of each kind in memory at a time."""
        streams = [self._rows_of_kind(kind, since) for kind in dict.fromkeys(kinds or family.kinds())]
        with self._explained("read"):
            for row in heapq.merge(*streams, key=itemgetter("at", "id")):
                yield _typed(family, _event(row))

    def about(
        self, family: type[E], role: LinkRole, names: Iterable[str], *kinds: str, since: float = 0.0
    ) -> list[E]:
        """The same as `read`, of the events that name any of these in this role, in any ASCII case."""
        query = (
            "SELECT DISTINCT e.* FROM event_links k CROSS JOIN events e ON e.id = k.event WHERE k.role = ? "
            f"AND k.name IN {_LIST} AND k.at >= ? AND e.kind IN {_LIST} ORDER BY e.at, e.id"
        )
        return self._select_typed(
            family, query, role, _listed(names), since, _listed(kinds or family.kinds())
        )

    def recent_incidents(self, family: type[E], closed_since: float = math.inf) -> list[E]:
        """The latest revision of each incident that is open or that closed from then on, in order of time."""
        query = f"{_INCIDENTS} k.closed = 0 UNION ALL {_INCIDENTS} k.closed = 1 AND k.at >= ?"
        return sorted(self._select_typed(family, query, closed_since), key=lambda each: each.at)

    def incident(self, family: type[E], id_: str) -> E | None:
        """The latest revision of the incident with this id."""
        return next(iter(self._select_typed(family, f"{_INCIDENTS} k.id IN {_LIST}", _listed([id_]))), None)

    def latest_returns(self) -> list[tuple[str, str, float, str, float | None]]:
        """Each subject's kind and name, and of its last repaired incident the end, the rule and the start."""
        query = "SELECT subject_kind, CAST(name AS BLOB), at, rule, began_at FROM latest_returns"
        with self._explained("read"):
            return [
                (kind, name.decode(errors="surrogatepass"), _time(at), rule, began_at and float(began_at))
                for kind, name, at, rule, began_at in self._select(query)
            ]

    def latest_of_each_node(self) -> list[NodeEvent]:
        """Each node's last `node_down` or `node_up`."""
        return self._select_typed(NodeEvent, f"{_NODES} true")

    def latest_of_nodes_down(self, and_of: Iterable[str] = ()) -> list[NodeEvent]:
        """The same, but only of the nodes that are down and of these."""
        query = f"{_NODES} k.kind = 'node-down' UNION {_NODES} k.node IN {_LIST}"
        return self._select_typed(NodeEvent, query, _listed(and_of))

    def watches(self) -> list[WatchSpan]:
        with self._explained("read"):
            rows = self._select("SELECT * FROM watches ORDER BY first_at, id")
            return [WatchSpan(id_, _time(first), _time(last), int(nodes)) for id_, first, last, nodes in rows]

    def watched_until(self) -> float:
        """When a controller last saw every node, or 0."""
        with self._explained("read"):
            return max(
                (_time(row[0] or 0) for row in self._select("SELECT max(last_at) FROM watches")), default=0
            )

    def _rows_of_kind(self, kind: str, since: float) -> Iterator[sqlite3.Row]:
        query = (
            "SELECT * FROM events INDEXED BY events_by_kind "
            "WHERE kind = ?1 AND at >= ?2 AND (at > ?2 OR id > ?3) ORDER BY at, id LIMIT ?4"
        )
        after = since, ""
        while len(rows := self._select(query, kind, *after, _BATCH)) == _BATCH:
            yield from rows
            after = rows[-1]["at"], rows[-1]["id"]
        yield from rows

    def _select_typed(self, family: type[E], query: str, *values: object) -> list[E]:
        with self._explained("read"):
            return [_typed(family, _event(row)) for row in self._select(query, *values)]

    def _select(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self._reading() as connection:
            return connection.execute(query, values).fetchall() if connection else []

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection | None]:
        """A transaction in which the index can be read, or None if nothing was ever written."""
        # Not read-only: a reader may have to roll back what a killed writer left half done. Without shared
        # locks, though, it cannot tell that from what another host is still writing.
        with self._connect("ro" if ownership.belongs_to_another_host(self.path) else "rw") as connection:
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


def _insert(connection: sqlite3.Connection, rows: Sequence[tuple[object, ...]]) -> int:
    """Add the rows that are new, many in each statement.

    After every statement the thread waits its turn at Python's lock, which in a busy `serve` takes 5 ms, and
    the journal is locked meanwhile.
    """
    added = 0
    for first in range(0, len(rows), _ROWS_A_STATEMENT):
        some = rows[first : first + _ROWS_A_STATEMENT]
        statement = f"INSERT OR IGNORE INTO events VALUES {', '.join(['(?, ?, ?, ?, ?, ?)'] * len(some))}"
        added += connection.execute(statement, [value for row in some for value in row]).rowcount
    return added


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _listed(names: Iterable[str]) -> str:
    """A name that is not Unicode has one form in a subject and another in details."""
    return json.dumps(list({form for name in names for form in (name, _storable(name))}))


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
