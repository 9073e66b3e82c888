"""Journals as the first release wrote them, and a count of the work that reading one takes."""

import json
import sqlite3
from contextlib import closing, contextmanager

from spareplan.journal.database import JournalDatabase

_FIRST_RELEASE = f"""
CREATE TABLE IF NOT EXISTS events (id TEXT PRIMARY KEY, at REAL NOT NULL, kind TEXT NOT NULL,
    subject TEXT NOT NULL, text TEXT NOT NULL, details TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS events_by_kind ON events (kind, at);
CREATE TABLE IF NOT EXISTS watches (id TEXT PRIMARY KEY, first_at REAL NOT NULL, last_at REAL NOT NULL,
    nodes INTEGER NOT NULL);
PRAGMA application_id = {int.from_bytes(b"SPJL")};
PRAGMA user_version = 1;
"""


def stored(event):
    row = event.row()
    return row.id, row.at, row.kind, row.subject, row.text, json.dumps(row.details, default=str)


def write_as_the_first_release(path, rows):
    """With its statements, which know nothing of the index."""
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(_FIRST_RELEASE)
        connection.executemany("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)
    return JournalDatabase(path)


def in_every_state(folder, rows):
    """The same rows with no index, with one built afterwards, and with one that followed an old writer."""
    rows = list(rows)
    plain, upgraded = (write_as_the_first_release(folder / name, rows) for name in ("plain", "upgraded"))
    upgraded.add()
    JournalDatabase(folder / "followed").add()
    return plain, upgraded, write_as_the_first_release(folder / "followed", rows[::-1])


@contextmanager
def counted_steps(monkeypatch):
    """Yields a list that gains an item for every 10 instructions that SQLite runs."""
    steps, connect = [], sqlite3.connect

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(None), 10)
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", counting)
        yield steps
