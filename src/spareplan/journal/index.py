"""The journal's index: tables that are derived from its events, so that no reader has to read them all.

Each table is defined once, as a query over the events. A trigger applies that query to every new event. The
index is therefore right whoever writes, even a release that does not know it, and the journal keeps its
version. A journal without the index gets it at its next write. Until then, as when it is read-only, a reader
has the same queries as temporary views, which are slower and give the same results.

The queries read the stored form of events, which never changes. To change one, rename `_TRIGGER`, and have
`build` drop the old trigger and its tables.
"""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass
from enum import IntEnum

_TRIGGER = "index_event_1"


class LinkRole(IntEnum):
    """What a name in `event_links` stands for."""

    NODE = 1
    JOB = 2
    INCIDENT = 3
    """The id of one that a person acknowledged, silenced, closed or repaired."""
    RESPONSE = 4
    """The id of the incident that a response was for."""


@dataclass(frozen=True)
class _DerivedTable:
    """A table whose rows follow from the events."""

    name: str
    columns: str
    """As they are declared, in the order of the queries' results."""
    key: str
    queries: tuple[str, ...]
    """Each gives rows for the events `e`, and ends with a WHERE clause."""
    on_conflict: str = "DO NOTHING"
    merged: str = "SELECT DISTINCT * FROM found"
    """What `on_conflict` makes of all the rows that were `found`."""

    @property
    def names(self) -> str:
        return ", ".join(column.split()[0] for column in self.columns.split(","))

    def inserts(self, condition: str) -> list[str]:
        conflict = f"ON CONFLICT ({self.key}) {self.on_conflict}"
        return [f"INSERT INTO {self.name} {query} AND {condition} {conflict}" for query in self.queries]


# Python writes NaN and Infinity, which SQLite refuses. A damaged event must fail its reader, not a writer.
_FINITE = "replace(replace(replace(e.details, ': NaN', ': 0'), ': Infinity', ': 0'), ': -Infinity', ': 0')"
_DETAILS = f"CASE WHEN json_valid(e.details) THEN e.details WHEN json_valid({_FINITE}) THEN {_FINITE} END"
"""The details of the event `e` as JSON that SQLite can read, or NULL."""


def _detail(path: str) -> str:
    return f"json_extract({_DETAILS}, '$.{path}')"


def _latest_by(name: str, columns: str, key: str, query: str, order: str) -> _DerivedTable:
    """A table that keeps, for each key, the row that is greatest by the columns of `order`."""
    names = _DerivedTable(name, columns, key, ()).names
    new_values, new_order = (
        ", ".join(f"excluded.{column}" for column in listed.split(", ")) for listed in (names, order)
    )
    place = f"row_number() OVER (PARTITION BY {key} ORDER BY {order.replace(',', ' DESC,')} DESC)"
    return _DerivedTable(
        name,
        columns,
        key,
        (query,),
        f"DO UPDATE SET ({names}) = ({new_values}) WHERE ({new_order}) > ({order})",
        f"SELECT {names} FROM (SELECT *, {place} AS place FROM found) WHERE place = 1",
    )


_OF_A_NODE = (
    "e.kind IN ('node-down', 'node-up', 'preflight', 'pair-test', 'health-probe', "
    "'manual-drain', 'manual-return', 'manual-evict', 'repair')"
)
_OF_A_JOB = (
    f"NOT {_OF_A_NODE} AND e.kind NOT IN ('response', 'paused', 'resumed', 'breaker-reset') "
    "AND e.kind NOT GLOB 'incident*' AND e.kind NOT GLOB 'part-*' AND e.kind NOT GLOB 'runbook-*'"
)
_OF_AN_INCIDENT = (
    "e.kind IN ('response', 'repair', 'incident-acknowledged', 'incident-silenced', 'incident-closed')"
)
_ITS_INCIDENT = f"CASE e.kind WHEN 'response' THEN e.subject ELSE {_detail('incident')} END"


def _link(role: LinkRole | str, name: str, where: str, joined: str = "") -> str:
    return f"SELECT {role}, {name}, e.at, e.id FROM events e{joined} WHERE {where} AND {name} > ''"


def _links_to_details(role: LinkRole, where: str, *paths: str) -> str:
    """Links to the names at two or more paths, of which each may hold one name, or a list."""
    found = f"json_extract({_DETAILS}, {', '.join(repr(f'$.{path}') for path in paths)})"
    return _link(role, "named.atom", where, f", json_tree({found}) named")


def _link_to_subject_of_incident(role: LinkRole, prefix: str) -> str:
    """An incident's id begins with the kind and the name of its subject, as in node/r1n01/1700000000."""
    rest = f"substr({_ITS_INCIDENT}, {len(prefix) + 1})"
    name = f"substr({rest}, 1, instr({rest}, '/') - 1)"
    return _link(role, name, f"{_OF_AN_INCIDENT} AND {_ITS_INCIDENT} GLOB '{prefix}*'")


_SUBJECT_KIND, _SUBJECT_NAME = _detail("incident.subject.kind"), _detail("incident.subject.name")
_TABLES = (
    _DerivedTable(
        "event_links",
        "role INTEGER, name TEXT COLLATE NOCASE, at REAL, event TEXT",
        "role, name, at, event",
        (
            _link(LinkRole.NODE, "e.subject", _OF_A_NODE),
            _links_to_details(LinkRole.NODE, "true", "node", "nodes", "peers", "incident.nodes"),
            _link_to_subject_of_incident(LinkRole.NODE, "node/"),
            _link(LinkRole.JOB, "e.subject", _OF_A_JOB),
            _links_to_details(
                LinkRole.JOB,
                "e.kind != 'incident' AND e.kind NOT GLOB 'runbook-*'",
                *("run", "for_job", "victims", "saver.job"),
            ),
            _link_to_subject_of_incident(LinkRole.JOB, "job/"),
            _link(
                f"CASE {_SUBJECT_KIND} WHEN 'node' THEN {LinkRole.NODE} ELSE {LinkRole.JOB} END",
                _SUBJECT_NAME,
                f"e.kind = 'incident' AND {_SUBJECT_KIND} IN ('node', 'job')",
            ),
            _link(LinkRole.INCIDENT, _ITS_INCIDENT, f"{_OF_AN_INCIDENT} AND e.kind != 'response'"),
            _link(LinkRole.RESPONSE, "e.subject", "e.kind = 'response'"),
        ),
        merged="SELECT DISTINCT role, name COLLATE NOCASE AS name, at, event FROM found",
    ),
    # An event that is too damaged to name its incident counts as an open one, so that a reader reports it.
    _latest_by(
        "latest_incidents",
        "id TEXT, revision INTEGER, closed INTEGER, at REAL, event TEXT",
        "id",
        f"SELECT coalesce({_SUBJECT_KIND} || coalesce('/' || nullif({_SUBJECT_NAME}, ''), '') "
        f"|| coalesce('/' || nullif({_detail('incident.topic')}, ''), '') "
        f"|| '/' || {_detail('incident.opened_at')}, e.id), coalesce({_detail('incident.revision')}, 0), "
        f"coalesce({_detail('incident.status')} IN ('returned', 'cleared'), 0), e.at, e.id "
        "FROM events e WHERE e.kind = 'incident'",
        "revision",
    ),
    _latest_by(
        "latest_returns",
        "subject_kind TEXT, name TEXT, at REAL, rule TEXT, began_at REAL",
        "subject_kind, name",
        f"SELECT {_SUBJECT_KIND}, {_SUBJECT_NAME}, e.at, {_detail('incident.rule')}, "
        f"{_detail('incident.began_at')} FROM events e WHERE e.kind = 'incident' "
        f"AND {_detail('incident.status')} = 'returned' AND {_SUBJECT_KIND} || {_SUBJECT_NAME} NOT NULL",
        "at",
    ),
    _latest_by(
        "latest_node_events",
        "node TEXT, kind TEXT, at REAL, event TEXT",
        "node",
        "SELECT e.subject, e.kind, e.at, e.id FROM events e WHERE e.kind IN ('node-down', 'node-up')",
        "at, kind",
    ),
    _DerivedTable(
        "event_counts",
        "kind TEXT, events INTEGER",
        "kind",
        ("SELECT e.kind, 1 FROM events e WHERE true",),
        "DO UPDATE SET events = events + 1",
        "SELECT kind, count(*) AS events FROM found GROUP BY kind",
    ),
)
_INDEXES = (
    "CREATE INDEX events_by_time ON events (at)",
    "CREATE INDEX watches_by_end ON watches (last_at)",
    "CREATE INDEX incidents_by_state ON latest_incidents (closed, at)",
    "CREATE INDEX nodes_by_state ON latest_node_events (kind)",
)


def is_built(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (_TRIGGER,)).fetchall())


def build(connection: sqlite3.Connection) -> None:
    """Index the events so far, and have every later one indexed. Call it in a transaction."""
    for table in _TABLES:
        connection.execute(
            f"CREATE TABLE {table.name} ({table.columns}, PRIMARY KEY ({table.key})) WITHOUT ROWID"
        )
        for statement in table.inserts("true"):
            connection.execute(statement)
    for statement in _INDEXES:
        connection.execute(statement)
    body = "".join(f"{each};\n" for table in _TABLES for each in table.inserts("e.rowid = NEW.rowid"))
    connection.execute(f"CREATE TRIGGER {_TRIGGER} AFTER INSERT ON events BEGIN\n{body}END")


def add_views(connection: sqlite3.Connection) -> None:
    """Give this connection views in the place of the tables. The file is not changed."""
    for table in _TABLES:
        found = f"WITH found ({table.names}) AS ({' UNION ALL '.join(table.queries)})"
        connection.execute(f"CREATE TEMP VIEW {table.name} AS {found} {table.merged}")
