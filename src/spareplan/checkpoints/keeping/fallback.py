"""A second name for a run's newest good save, so that the trainer cannot destroy the only one.

A trainer that keeps its last few saves deletes the good ones as it writes saves full of NaN, and one that
writes over `last.pt` tears its only save if it dies meanwhile. Numbered saves are held by hard links, which
take no space until the trainer deletes them. A file that will be written over has to be copied.
"""

from __future__ import annotations

import os
import posixpath
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

from spareplan.checkpoints import names
from spareplan.checkpoints.catalog.manifests import digest
from spareplan.checkpoints.keeping.own_saves import saved_at
from spareplan.checkpoints.scanning.cache import ScanCache
from spareplan.checkpoints.scanning.results import Checkpoint, CheckpointFile
from spareplan.checkpoints.stores import StoreFullError
from spareplan.checkpoints.tree import FileIdentity
from spareplan.system.files import sync_folder
from spareplan.system.record import RecordFormat

_ROOM_IN_SAVES = 3
"""A copy must leave the trainer room for its next two saves."""


@dataclass(frozen=True)
class HeldSave:
    """A good save that the keeper holds, in case the trainer deletes it."""

    name: str
    step: int | None
    saved_at: float
    entries: tuple[str, ...]
    content: str
    """A hash of its files' paths and hashes."""
    files_in: str
    """The name of the folder that has its files."""


_HELD = RecordFormat(HeldSave, hint="Delete it.")


class FallbackSave:
    """At most one save, in the keeper's workspace. It exists once its record does."""

    def __init__(self, folder: Path, workspace: Path, cache: ScanCache) -> None:
        self._folder, self._home, self._cache = folder, workspace / "fallback", cache
        self._record = self._home / "held.json"
        self.held = _HELD.read(self._record) if self._record.exists() else None

    def holds(self, save: Checkpoint) -> bool:
        return self.held is not None and self.held.content == _content(save)

    def hold(self, save: Checkpoint) -> None:
        """Replace the held save by this one, unless the trainer changes or deletes it meanwhile."""
        files = self._home / str(time.time_ns())
        try:
            for file in save.files:
                self._take(save, file, self._place(files, save, file.path))
            for path, target in save.links.items():
                self._place(files, save, path).symlink_to(target)
            if all(_is_same(file.identity, FileIdentity.of(file.source.stat())) for file in save.files):
                held = HeldSave(
                    save.name, save.step, saved_at(save), save.entries, _content(save), files.name
                )
                _HELD.write(self._record, held)
                self.held = held
        except FileNotFoundError:
            pass
        finally:
            self._delete_unrecorded()

    def put_back(self) -> None:
        """Move the held save into the trainer's folder. Nothing may have the names of its entries."""
        assert self.held
        # The entry that names it goes last. Should this be cut short, the rest follows at the next try.
        for entry in reversed(self.missing_entries()):
            (self._folder / entry).parent.mkdir(parents=True, exist_ok=True)
            (self._home / self.held.files_in / entry).rename(self._folder / entry)
        sync_folder((self._folder / self.held.name).parent)
        self.drop()

    def shares_files_with(self, save: Checkpoint) -> bool:
        """Whether the held files are this save's own, so that damage to them has reached both."""
        if self.held is None or self.held.name != save.name:
            return False
        files = self._home / self.held.files_in
        held = {path.stat().st_ino for path in files.rglob("*") if path.is_file() and not path.is_symlink()}
        return held == {file.source.stat().st_ino for file in save.files}

    def missing_entries(self) -> list[str]:
        """The entries that `put_back` would move."""
        held = self.held
        return [it for it in held.entries if os.path.lexists(self._home / held.files_in / it)] if held else []

    def drop(self) -> None:
        self._record.unlink(missing_ok=True)
        self.held = None
        self._delete_unrecorded()

    def _place(self, files: Path, save: Checkpoint, path: str) -> Path:
        place = files / os.path.relpath(save.folder / path, self._folder)
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def _take(self, save: Checkpoint, file: CheckpointFile, place: Path) -> None:
        is_shared = any(
            (save.folder / file.path).resolve().is_relative_to(self._folder / it) for it in save.shared
        )
        if names.number(posixpath.basename(save.name)) is not None and not is_shared:
            place.hardlink_to(file.source)
            return
        if shutil.disk_usage(place.parent).free < _ROOM_IN_SAVES * file.size:
            raise StoreFullError("the disk has too little room for a copy")
        shutil.copy2(file.source, place)
        with place.open("rb") as copy:
            os.fsync(copy.fileno())

    def _delete_unrecorded(self) -> None:
        for path in self._home.glob("[0-9]*"):
            if not (self.held and path.name == self.held.files_in):
                shutil.rmtree(path, ignore_errors=True)

    def excuse_new_ctimes(self, saves: list[Checkpoint]) -> None:
        """Making or deleting a link changes a file's ctime, after which a scan would read all of it again."""
        with self._cache.updating() as history:
            for save in saves:
                if record := history.records.get(save.name):
                    reports = dict(record.reports)
                    for file in save.files:
                        now = FileIdentity.of(file.source.stat()) if file.source.exists() else None
                        if now and file.path in reports and _is_same(reports[file.path].identity, now):
                            reports[file.path] = replace(reports[file.path], identity=now)
                    history.records[save.name] = replace(record, reports=reports)


def _is_same(before: FileIdentity, now: FileIdentity) -> bool:
    return replace(before, ctime_ns=now.ctime_ns) == now


def _content(save: Checkpoint) -> str:
    return digest([save.name, *(f"{file.path} {file.blake3}" for file in save.files)])
