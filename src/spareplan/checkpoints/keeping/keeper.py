"""`Keeper`: it judges a run's saves as they arrive, and puts the folder in order before each start.

Its promises:

- It moves a save only while every worker has stopped, and deletes none in the trainer's folder.
- It lets a generation start from scratch only if no save that could be resumed from may exist.
- A keeper that starts anew, on any node, takes up where the last one stopped.
"""

from __future__ import annotations

import os
import posixpath
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from spareplan.checkpoints import names
from spareplan.checkpoints.catalog.manifests import Manifest
from spareplan.checkpoints.keeping import own_saves
from spareplan.checkpoints.keeping.fallback import FallbackSave, HeldSave
from spareplan.checkpoints.keeping.own_saves import OwnSaves, saved_at, subfolder_of
from spareplan.checkpoints.keeping.workspace import KeeperState, Workspace
from spareplan.checkpoints.layouts.base import Pointer
from spareplan.checkpoints.restoring.local_saves import pointers_of, refuse_if_being_written
from spareplan.checkpoints.scanning.cache import ScanCache
from spareplan.checkpoints.scanning.records import SaveRecord
from spareplan.checkpoints.scanning.results import Checkpoint, Scan, ScanRules
from spareplan.checkpoints.scanning.scan import scan
from spareplan.checkpoints.syncing.settings import Tier
from spareplan.checkpoints.verdict import CheckpointStatus
from spareplan.system import words
from spareplan.system.errors import InputError, SpareplanError, UnreachableError
from spareplan.system.files import sync_folder, write_atomically

if TYPE_CHECKING:
    from spareplan.checkpoints.keeping.stored import StoredSaves

_WRITING_S = 2.0
"""A save that is not good and has changed within this time is taken to be under way."""
_MOST_EVENTS = 4


@dataclass(frozen=True)
class KeeperSettings:
    """The options of a run that its keeper acts on."""

    run: str
    """The run's id."""
    checkpoints: str
    name: str = ""
    store: str | None = None
    keep: int | None = None
    allow_nan: tuple[str, ...] = ()


@dataclass(frozen=True)
class SaveSummary:
    """One checkpoint that the trainer saved, as the keeper reports it."""

    name: str
    path: str
    step: int | None
    saved_at: float
    reason: str = ""


@dataclass(frozen=True)
class FolderStatus:
    """What the supervisor is told. `KeeperStatus`, in which it arrives, describes the fields."""

    newest: SaveSummary | None = None
    writing: bool = False
    non_finite: SaveSummary | None = None
    bad: SaveSummary | None = None
    notes: tuple[str, ...] = ()


class Keeper:
    """Its methods raise `SpareplanError` or `OSError`, and may then be called again."""

    def __init__(self, settings: KeeperSettings, on_copied: Callable[[], None] = lambda: None) -> None:
        self._settings, self._on_copied = settings, on_copied
        self._folder = Path(os.path.realpath(settings.checkpoints))
        if self._folder.exists() and not self._folder.is_dir():
            raise InputError("this is a file", path=self._folder, hint="Give --checkpoints a folder.")
        self.workspace = Workspace(self._folder)
        self.workspace.claim(settings.run)
        self._state = self.workspace.read_state()
        self._cache = ScanCache.of(self._folder, self.workspace.path)
        self._fallback = FallbackSave(self._folder, self.workspace.path, self._cache)
        self._scan, self._own = Scan(()), OwnSaves()
        self._events: list[str] = []
        self._not_held: tuple[Checkpoint | None, str] = None, ""
        self._stored: StoredSaves | None = None
        self._open_store()

    def watch(self) -> None:
        """One look at the folder while the workers may be running."""
        self._look()
        newest = self._own.newest
        if newest and self._has_started:
            subfolders = {subfolder_of(one.name) for one in self._own.saves}
            self._remember(own=tuple(sorted(subfolders)), from_scratch=False)
            self._hold(newest)

    def prepare(self, stopped_at: float) -> None:
        """Leave the newest good save as the one that any trainer would choose.

        All workers had stopped at `stopped_at`.
        """
        self._look()
        if unreadable := [it for it in self._scan.unreadable if subfolder_of(it) not in self._state.foreign]:
            raise UnreachableError(f"{unreadable[0]} cannot be read, and may be the newest save")
        if not self._has_started:
            self._take_over()
            stopped_at = 0.0  # Another job may have been writing.
        self._put_back_fallback(stopped_at)
        self._restore_from_store(stopped_at)
        if self._own.newest is None:
            self._refuse_to_discard_work()
        self._move_aside(self._own.later, stopped_at)
        self._forget_what_is_undone()
        if newest := self._own.newest:
            self._point_to(newest)
        self._remember(run=self._settings.run, from_scratch=newest is None)

    def finish(self) -> None:
        """The run is over: leave its last good save in the folder, and in the store."""
        self._look()
        if self._own.later:
            self._put_back_fallback(time.time())
        if self._stored and self._scan.checkpoints:
            self._stored.finish()
        self._fallback.drop()
        self._fallback.excuse_new_ctimes([self._own.newest] if self._own.newest else [])

    def stop(self) -> None:
        if self._stored:
            self._stored.stop()
        self.workspace.release(self._settings.run)

    def status(self, *, workers_stopped: bool) -> FolderStatus:
        later, held = self._own.later, self._newer_fallback()
        under_way = [] if workers_stopped else [one for one in later if self._is_under_way(one)]
        ended = [one for one in later if one not in under_way] if self._has_started else []
        non_finite = next((one for one in ended if self._is_non_finite(one)), None)
        return FolderStatus(
            newest=self._summary(held or self._own.newest),
            writing=bool(under_way),
            non_finite=self._summary(non_finite),
            bad=self._summary(ended[-1] if ended else None),
            notes=(*self._events, *self._conditions(ended)),
        )

    @property
    def _has_started(self) -> bool:
        return self._state.run == self._settings.run

    @property
    def _rules(self) -> ScanRules:
        allowed = (*self._settings.allow_nan, *self._state.allow_nan)
        return ScanRules(
            quiet_s=0.0 if self._state.is_no_trainer else None, allow_nan=allowed, named_run=True
        )

    def _open_store(self) -> None:
        settings = self._settings
        if self._stored:
            self._stored.stop()
        if settings.store:
            from spareplan.checkpoints.keeping.stored import StoredSaves

            tier = Tier(settings.store, settings.keep)
            self._stored = StoredSaves(
                self._folder, tier, settings.name, self._rules, self.workspace.path, self._on_copied
            )

    def _look(self) -> None:
        if not self._folder.exists():
            self._scan = Scan(())
        elif self._stored:
            self._scan = self._stored.scan()
        else:
            self._scan = scan(self._folder, rules=self._rules, cache=self._cache)
        self._own = OwnSaves.among(self._scan.checkpoints, self._state.foreign)
        if self._allow_what_was_never_finite() or self._rule_out_the_trainer():
            self._open_store()
            self._look()

    def _allow_what_was_never_finite(self) -> bool:
        """Returns whether the rules have changed."""
        first = next(filter(self._is_non_finite, self._own.saves), None)
        if first is None or self._own.newest or self._fallback.held:
            return False
        if self._stored and (copies := self._stored.own_copies()):
            patterns = tuple(it for it in copies[0].rules.allow_nan if it != "*")
        elif self._state.from_scratch or not self._has_started:
            patterns = own_saves.non_finite_by_design(self._cache.load().records[first.name].reports)
        else:
            return False
        if set(patterns) <= set(self._state.allow_nan):
            return False
        self._remember(allow_nan=patterns)
        self._note(f"{', '.join(patterns[:3])} was not finite in the first save, so it is not checked.")
        return True

    def _rule_out_the_trainer(self) -> bool:
        """A lone `checkpoint-N` with only a model passes for a torn save of the Trainer. A series does not.

        Returns whether the rules have changed.
        """
        if self._state.is_no_trainer or not self._own.saves or self._own.newest or self._fallback.held:
            return False
        last = self._own.saves[-1]
        if last.layout != "hf-trainer" or any(it.path == "training_args.bin" for it in last.files):
            return False
        if len(self._steps_never_good()) > 1:
            self._remember(is_no_trainer=True)
        return self._state.is_no_trainer

    def _steps_never_good(self) -> set[int | None]:
        """With those of the saves that the trainer has deleted since."""
        records = self._cache.load().records.values()
        own = (it for it in records if subfolder_of(it.name) not in self._state.foreign)
        return {it.step for it in own if not it.was_sound}

    def _take_over(self) -> None:
        """Settle what is this run's, in a folder that an earlier run may have used."""
        try:
            foreign = own_saves.foreign_subfolders(self._scan.checkpoints, self._state.own)
        except InputError as error:
            raise error.at(self._folder) from None
        self._remember(foreign=tuple(sorted(foreign)), from_scratch=False)
        if not self._scan.checkpoints and (self._state.allow_nan or self._state.is_no_trainer):
            self._remember(allow_nan=(), is_no_trainer=False)
            self._open_store()
        self._own = OwnSaves.among(self._scan.checkpoints, foreign)
        # Saves that the user has deleted between two runs must not come back.
        if self._own.newest or not self._own.saves:
            self._fallback.drop()

    def _hold(self, newest: Checkpoint) -> None:
        held = self._fallback.held
        if newest.name == "." or self._fallback.holds(newest) or self._newer_fallback():
            return
        if newest == self._not_held[0]:
            return
        try:
            self._fallback.hold(newest)
            self._not_held = None, ""
        except (OSError, SpareplanError) as error:
            self._not_held = newest, getattr(error, "strerror", None) or str(error)
        self._fallback.excuse_new_ctimes(
            [one for one in self._own.saves if one is newest or (held and one.name == held.name)]
        )
        self._look()

    def _newer_fallback(self) -> HeldSave | None:
        """The held save, if the folder no longer has it or a later good one."""
        held, newest = self._fallback.held, self._own.newest
        if held is None or newest is None:
            return held
        is_later = held.step > newest.step if held.step and newest.step else True
        return (
            held
            if held.saved_at > saved_at(newest) and is_later and not self._fallback.holds(newest)
            else None
        )

    def _put_back_fallback(self, stopped_at: float) -> None:
        if not (held := self._newer_fallback()):
            return
        corrupt = (one for one in self._own.later if one.status is CheckpointStatus.CORRUPT)
        if any(map(self._fallback.shares_files_with, corrupt)):
            self._fallback.drop()
            return
        entries = self._fallback.missing_entries()
        self._move_entries([it for it in entries if os.path.lexists(self._folder / it)], stopped_at)
        self._fallback.put_back()
        self._note(f"{held.name} was put back: the trainer had deleted it or written over it.")
        self._look()

    def _restore_from_store(self, stopped_at: float) -> None:
        newest = self._own.newest
        if self._stored is None or (newest is None and self._has_started and self._state.from_scratch):
            return
        copies = self._stored.own_copies()
        own = [it for it in copies if subfolder_of(it.name) not in self._state.foreign]
        if newest:
            own = [it for it in own if it.saved_at.timestamp() > saved_at(newest) and it.step is not None]
            if not own or (own[0].step or 0) <= (newest.step or 0):
                return
        if own:
            self._refuse_own_twin(own[0])
            self._move_aside(self._own.later, stopped_at)
        try:
            restored = self._stored.restore(own[0].name if own and own[0] is not copies[0] else None)
        except SpareplanError as error:
            if newest is None:
                raise
            self._note(f"The store's newer {own[0].name} could not be restored: {error}")
            return
        if restored:
            self._note(f"{restored.name} was restored from the store.")
            self._look()
            if self._own.newest is None:
                raise InputError(f"{restored.name} came from the store, but cannot be resumed from")
        elif newest is None:
            self._note("The store holds no save of this run, so it starts from scratch.")

    def _refuse_own_twin(self, stored: Manifest) -> None:
        """A copy that was made under other rules, as with --allow-nan, would come back as bad as it is."""
        for one in self._own.later:
            if one.name == stored.name and {it.path: it.blake3 for it in one.files} == stored.hashes:
                raise InputError(
                    f"the store's newest save, {one.name}, is {one.status}: {one.reason}",
                    hint="If a NaN in it is by design, add --allow-nan.",
                )

    def _forget_what_is_undone(self) -> None:
        """The next generation writes these saves again, and other bytes than were recorded are no damage."""
        newest, present = self._own.newest, {one.name for one in self._scan.checkpoints}

        def stands(record: SaveRecord) -> bool:
            return newest is not None and (record.step or 0) <= (newest.step or 0)

        with self._cache.updating() as history:
            history.records = {
                name: it for name, it in history.records.items() if name in present or stands(it)
            }
            history.overwritten = list(filter(stands, history.overwritten))

    def _refuse_to_discard_work(self) -> None:
        """One torn save, or a run that has diverged, leaves nothing to lose. Anything else may be sound."""
        doubtful = [one for one in self._own.later if not self._is_non_finite(one)]
        with_steps = {one.step for one in doubtful} | (self._steps_never_good() if doubtful else set())
        if len(with_steps) > 1 or any(own_saves.cannot_be_judged(it) or it.name == "." for it in doubtful):
            raise InputError(
                f"it holds {words.count(len(doubtful), 'save')} and none is good. "
                f"{doubtful[-1].name} is {doubtful[-1].status}: {doubtful[-1].reason}",
                path=self._folder,
                hint="Move them away to start from scratch, or leave out --checkpoints.",
            )

    def _move_aside(self, saves: Collection[Checkpoint], stopped_at: float) -> None:
        """With the pointers, if no save is left for them to name."""
        saves, newest = [one for one in saves if one.name != "."], self._own.newest
        entries = [it for one in saves for it in one.entries if not (newest and it in newest.entries)]
        if newest is None:
            pointers = (self._entry_of(one, it) for one in saves for it in pointers_of(one))
            entries = [*pointers, *entries]
        if not (present := [it for it in dict.fromkeys(entries) if os.path.lexists(self._folder / it)]):
            return
        aside = self._move_entries(present, stopped_at)
        last = max(saves, key=saved_at)
        others = f", with {words.count(len(saves) - 1, 'other')}," if len(saves) > 1 else ""
        self._note(f"{last.name}{others} was moved to {aside}. It is {last.status}: {last.reason}.")
        if newest:
            self._point_to(newest)  # Now, since no later scan can tell what a dangling pointer was.
        self._look()

    def _move_entries(self, entries: Collection[str], stopped_at: float) -> Path:
        files = (
            it for one in self._own.saves if not set(entries).isdisjoint(one.entries) for it in one.files
        )
        if any(file.identity.ctime_ns / 1e9 > stopped_at for file in files):
            refuse_if_being_written(self._folder, entries)
        aside = self.workspace.new_aside_folder()
        for entry in entries:
            aside.mkdir(mode=0o700, parents=True, exist_ok=True)
            (aside / entry).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / entry).rename(aside / entry)
            sync_folder((self._folder / entry).parent)
        return aside

    @staticmethod
    def _entry_of(save: Checkpoint, pointer: Pointer) -> str:
        return posixpath.join(posixpath.dirname(save.name), pointer.name)

    def _point_to(self, save: Checkpoint) -> None:
        for pointer in pointers_of(save):
            self._write_pointer(save, pointer)

    def _write_pointer(self, save: Checkpoint, pointer: Pointer) -> None:
        path = self._folder / self._entry_of(save, pointer)
        if save.name == "." or path in (self._folder / it for one in self._own.saves for it in one.entries):
            return
        if pointer.link is not None:
            if not (path.is_symlink() and path.readlink().name == pointer.link):
                draft = self.workspace.path / "pointer"
                draft.unlink(missing_ok=True)
                draft.symlink_to(pointer.link)
                draft.replace(path)
            return
        content = (
            (save.folder / pointer.copy_of).read_bytes() if pointer.copy_of else (pointer.text or "").encode()
        )
        if not (path.is_file() and path.read_bytes().strip() == content.strip()):
            write_atomically(path, content)

    def _is_non_finite(self, save: Checkpoint) -> bool:
        if save.status is not CheckpointStatus.SUSPECT or not (
            record := self._cache.load().records.get(save.name)
        ):
            return False
        found = (name for report in record.reports.values() for name in report.nonfinite)
        return any(not any(fnmatchcase(name, it) for it in self._rules.allow_nan) for name in found)

    def _is_under_way(self, save: Checkpoint) -> bool:
        changed_at = max((file.identity.ctime_ns for file in save.files), default=0) / 1e9
        return not self._is_non_finite(save) and time.time() - changed_at < _WRITING_S

    def _summary(self, save: Checkpoint | HeldSave | None) -> SaveSummary | None:
        if save is None:
            return None
        path = os.path.normpath(Path(self._settings.checkpoints, save.name))
        if isinstance(save, HeldSave):
            return SaveSummary(save.name, path, save.step, save.saved_at)
        reason = "" if save.status is CheckpointStatus.GOOD else save.reason
        return SaveSummary(save.name, path, save.step, saved_at(save), reason)

    def _conditions(self, bad: Collection[Checkpoint]) -> list[str]:
        """What the user should know for as long as it holds."""
        notes = []
        if self._stored and self._stored.problem:
            notes.append(f"Saves are not reaching the store: {self._stored.problem}")
        if self._not_held[1] and not self._stored:
            notes.append(f"Nothing keeps the trainer from deleting its last good save: {self._not_held[1]}.")
        if self._own.newest is None and any(map(own_saves.cannot_be_judged, bad)):
            notes.append("The saves' format cannot be checked, so the run cannot restart from them.")
        if not self._scan.checkpoints and sum(names.number(it) is not None for it in self._scan.left_out) > 1:
            notes.append(
                "None of the numbered files in --checkpoints is recognised as a save, so they are neither "
                "checked nor copied. Save each into a folder such as step-100/."
            )
        return notes

    def _note(self, event: str) -> None:
        self._events = [*(it for it in self._events if it != event), event][-_MOST_EVENTS:]

    def _remember(self, **changes: object) -> None:
        state: KeeperState = replace(self._state, **changes)  # type: ignore[arg-type]
        if state != self._state:
            self.workspace.write_state(state)
            self._state = state
