"""The journal's background writer, so that a file that is locked, full or hung never delays a swap."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

from spareplan.journal.database import ForeignJournalError, JournalDatabase
from spareplan.journal.events import EventRow, JournalEvent, WatchSpan
from spareplan.journal.ownership import file_of_this_host
from spareplan.system.errors import InputError
from spareplan.system.watchdog import start_daemon
from spareplan.system.words import count

_MOST_WAITING = 100_000
_RETRY_S = 2.0
_FLUSH_S = 15.0


class Journal:
    """A journal that is open for recording. It writes on a thread, and retries what it could not write."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self.database = JournalDatabase(path)
        self._warn = warn
        self._waiting: dict[str, EventRow | WatchSpan] = {}
        self._failing = False
        self._is_diverted = False
        self._closed = False
        self._changed = threading.Condition()
        self._thread = start_daemon("journal", self._write_until_closed)

    def prepare_to_read_back(self, say: Callable[[str], None]) -> None:
        """Refuse a journal that another host owns, and index one that an earlier release wrote."""
        try:
            self.database.claim()
            self._index_earlier_events(say)
        except ForeignJournalError:
            raise
        except InputError:
            pass  # The first write reports it.

    def _index_earlier_events(self, say: Callable[[str], None]) -> None:
        path = self.database.path
        if not (path.exists() and self.database.lacks_index()):
            return
        if self.database.has_room_for_index():
            say(f"Indexing {path}, which an earlier release wrote. That is done once.")
            self.database.add()
        else:
            say(f"{path} is slow to read until it is indexed, which needs free space of as much again.")

    def record(self, *entries: JournalEvent | WatchSpan) -> None:
        """Queue these for writing. It returns at once, and never raises."""
        stored = [each if isinstance(each, WatchSpan) else each.row() for each in entries]
        with self._changed:
            for entry in stored:
                if isinstance(entry, WatchSpan) or entry.id not in self._waiting:
                    self._waiting[entry.id] = entry
            while len(self._waiting) > _MOST_WAITING:
                del self._waiting[next(iter(self._waiting))]
            self._changed.notify_all()

    def flush(self) -> bool:
        """Whether all that was recorded is on disk. It does not wait for a journal that is known to fail."""
        with self._changed:
            self._changed.wait_for(lambda: self._failing or not self._waiting, _FLUSH_S)
            return not self._waiting

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join(_FLUSH_S)
        if lost := sum(isinstance(entry, EventRow) for entry in list(self._waiting.values())):
            self._warn(f"{count(lost, 'event')} could not be written to {self.database.path}.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write_until_closed(self) -> None:
        last = False
        while not last:
            with self._changed:
                if self._failing:
                    self._changed.wait_for(lambda: self._closed, _RETRY_S)
                self._changed.wait_for(lambda: self._waiting or self._closed)
                batch, last = list(self._waiting.values()), self._closed
            if batch:
                self._write(batch)

    def _write(self, batch: list[EventRow | WatchSpan]) -> None:
        failing = False
        try:
            self._add(
                [entry for entry in batch if isinstance(entry, EventRow)],
                [entry for entry in batch if isinstance(entry, WatchSpan)],
            )
        except InputError as error:
            if not self._failing:
                self._warn(f"{error} Work goes on, and the journal is tried again.")
            failing, batch = True, []
        with self._changed:
            self._failing = failing
            for entry in batch:
                if self._waiting.get(entry.id) is entry:
                    del self._waiting[entry.id]
            self._changed.notify_all()

    def _add(self, events: list[EventRow], watches: list[WatchSpan]) -> None:
        """Write to this host's own file where another host owns the journal, so that nothing is lost."""
        try:
            self.database.add_rows(events, watches)
        except ForeignJournalError as error:
            own = file_of_this_host(self.database.path)
            if not self._is_diverted:
                self._is_diverted = True
                self._warn(f"Events go to {own} until `spareplan journal merge` adds them: {error.problem}.")
            JournalDatabase(own).add_rows(events, watches)
