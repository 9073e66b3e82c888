"""Restoring the newest good checkpoint from the nearest store that has it."""

from __future__ import annotations

import dataclasses
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from spareplan.checkpoints.catalog.damage import DamageMark, write_mark
from spareplan.checkpoints.catalog.emptiness import NEW_RUN_HINT, WrongAddressError, sign_of_mistake
from spareplan.checkpoints.catalog.epochs import FencedError
from spareplan.checkpoints.catalog.lineages import lineage_key, newest_first
from spareplan.checkpoints.catalog.manifests import Manifest, ManifestFile
from spareplan.checkpoints.catalog.reading import CopyStatus, is_committed, lasting_orphans
from spareplan.checkpoints.catalog.survey import epochs_of_run, still_answers, survey
from spareplan.checkpoints.restoring.selection import Choices, NothingToRestoreError, Selection, StoredCopy
from spareplan.checkpoints.restoring.target import MovedAside, RestoreTarget, opened
from spareplan.checkpoints.scanning.cache import ScanCache
from spareplan.checkpoints.stores import DamagedError, RefusedError, clean_up, open_store
from spareplan.checkpoints.transfer import TransferOptions, TransferProgress, download_files
from spareplan.system.errors import InputError, SpareplanError, UnreachableError, quoted
from spareplan.system.record import NewerRecordError

_log = logging.getLogger(__name__)
_ANY = Selection()
_MOST_LOOKS = 3


@dataclass(frozen=True)
class Restored:
    """The result of `ckpt restore`: which checkpoint came from which store, and what was passed over."""

    name: str
    path: Path
    step: int | None
    run: str
    saved_at: datetime
    store: str
    id: str
    size_bytes: int
    duration_s: float
    fell_back: bool
    """A newer checkpoint is recorded, and no copy of it could be restored."""
    unreachable: tuple[str, ...]
    """Stores that did not answer. They may hold something newer."""
    warnings: tuple[str, ...]
    companions: tuple[str, ...] = ()
    """What was restored beside it, such as `optim-100.pt`."""
    moved_aside: tuple[MovedAside, ...] = ()
    holder: str | None = None
    """The site that holds the stores, if one has taken them over."""


def restore(
    stores: Sequence[str],
    to: Path,
    selection: Selection = _ANY,
    *,
    replace: bool = False,
    node_rank: int | None = None,
    site: str = "",
    for_training: bool = True,
    state_dir: Path | None = None,
    on_progress: Callable[[str, str, TransferProgress], None] | None = None,
) -> Restored:
    """The checkpoint lands at `to / name`. With `node_rank`, only that node's files and those that all need.

    Raises `NothingToRestoreError`, `WrongAddressError`, `UnreachableError`, or `DamagedError` if no copy that
    there is restores. With a `site`, raises `FencedError` if another holds the stores. With none, it
    warns of their holder, unless the checkpoint is not restored `for_training`.
    """
    selection = dataclasses.replace(selection, folder=selection.folder or Path(os.path.realpath(to)))
    attempt = partial(
        _Attempt, stores, selection, site, node_rank, state_dir, on_progress, for_training=for_training
    )
    for _ in range(_MOST_LOOKS - 1):
        with suppress(_PrunedError):
            return attempt().restore(to, replace=replace, look_again=True)
    return attempt().restore(to, replace=replace, look_again=False)


def newest(stores: Sequence[str], selection: Selection = _ANY) -> Manifest:
    """What `restore` would try first. Nothing is downloaded."""
    attempt = _Attempt(stores, selection, "", None, None, None)
    for manifest in attempt.choices.in_order:
        for copy in attempt.choices.copies_of(manifest):
            if copy.is_intact:
                return copy.manifest
    raise attempt.failure()


class _PrunedError(SpareplanError):
    """The copy went while it was read, so the store has a newer one by now."""


class _Attempt:
    """One look at the stores, and a try at each checkpoint that it shows."""

    def __init__(
        self,
        stores: Sequence[str],
        selection: Selection,
        site: str,
        node_rank: int | None,
        state_dir: Path | None,
        on_progress: Callable[[str, str, TransferProgress], None] | None,
        *,
        for_training: bool = True,
    ) -> None:
        self._began, self._for_training = time.monotonic(), for_training
        self._selection, self._node_rank, self._state_dir = selection, node_rank, state_dir
        self._site, self._on_progress = site, on_progress
        self._surveyed = survey(stores)
        self._epochs = epochs_of_run(self._surveyed, selection.run)
        if site:
            self._epochs.require(site)
        self._outages = {one.store.address: one.error for one in self._surveyed if one.error}
        self._unreadable = [
            (one.store.address, copy)
            for one in self._surveyed
            for copy in one.catalog.copies
            if not copy.manifest
        ]
        self._dead = set(self._outages)
        self._warnings: list[str] = []
        self._look_again = False
        self.choices = Choices(self._surveyed, selection)
        if self.choices.in_order:
            for error in self._outages.values():
                self._warn(f"UNREACHABLE, and it may hold a newer checkpoint: {error}")
        if self._epochs.doubt:
            self._warn(f"no site may write to these stores: {self._epochs.doubt}")
        for address, copy in self._unreadable:
            self._warn(f"{address}: {copy.id} is passed over, and may be newer: {copy.reason}")

    def restore(self, to: Path, *, replace: bool, look_again: bool) -> Restored:
        if not self.choices.in_order:
            raise self.failure()
        self._look_again = look_again
        first, real = self.choices.in_order[0].source, os.path.realpath(to)
        if first.is_checkpoint and first.folder == real and not os.path.ismount(real):
            to = Path(
                real
            ).parent  # The trainer's folder is itself the checkpoint, and must not land inside itself.
        with opened(to, ScanCache.of(to, self._state_dir).read_only(), replace=replace) as target:
            for manifest in self.choices.in_order:
                if fetched := self._fetch_any(manifest, target):
                    others = self._fetch_others(manifest, target)
                    return self._restored(fetched, others, target)
                # Marked damage is known to every node. New damage is not, and the nodes must not part ways.
                if self._node_rank is not None and any(
                    it.is_intact for it in self.choices.copies_of(manifest)
                ):
                    break
            raise self.failure()

    def failure(self) -> SpareplanError:
        if self._outages:
            first, *others = self._outages.values()
            for other in others:
                first.add_note(str(other))
            return first
        for address, copy in self._unreadable:
            if copy.status is CopyStatus.NEWER_FORMAT:
                return NewerRecordError(f"{copy.id} cannot be restored: {copy.reason}", path=address)
        if self._node_rank is not None and self.choices.in_order:
            hint = "Restore again on every node, so that all fall back to the same checkpoint."
            return DamagedError("this node's share could not be restored", hint=hint)
        if self.choices.in_order or self._unreadable:
            hint = "Another tier may repair them: see `spareplan ckpt verify --repair-from`."
            return DamagedError("there are copies, but all are damaged", hint=hint)
        return self._why_nothing()

    def _why_nothing(self) -> SpareplanError:
        """The error that explains why no checkpoint could be chosen.

        Superseded and partial copies are still work, so only a person may decide to start afresh beside them.
        """
        selection, place = self._selection, ", ".join(one.store.address for one in self._surveyed)
        held = newest_first(
            copy.manifest for one in self._surveyed for copy in one.catalog.copies if copy.manifest
        )
        own = [manifest for manifest in held if selection.run in (None, manifest.run)]
        if partial_ones := [] if selection.new_run else self.choices.passed_over:
            return DamagedError(
                f"there are only partial saves. The newest is {partial_ones[0].name}: "
                f"{self.choices.why_partial(partial_ones[0])}",
                path=place,
                hint=(
                    f"To restore it all the same, add --name {partial_ones[0].name}. To start "
                    "afresh, add --new-run."
                ),
            )
        left = [
            one
            for one in own
            if selection.names(one) and selection.is_in_time(one) and self._epochs.superseding(one)
        ]
        if selection.epoch is None and left:
            return FencedError(
                f"there are only superseded copies, the newest of which is {left[0].name}",
                path=place,
                hint=f"To restore it all the same, add --epoch {left[0].epoch}.",
            )
        if named := [one for one in own if selection.names(one)]:
            if selection.new_run:
                return NothingToRestoreError("no checkpoint meets the conditions", path=place)
            step = "" if named[-1].step is None else f" of step {named[-1].step:,},"
            return InputError(
                f"no checkpoint meets the conditions. The oldest is {named[-1].name},{step} saved at "
                f"{named[-1].saved_at:%Y-%m-%d %H:%M:%S %Z}",
                path=place,
                hint="See what there is with `spareplan ckpt list`. To start afresh, add --new-run.",
            )
        if own and not selection.new_run:
            asked = (
                f"from {selection.source}" if selection.source else f"named {quoted(selection.name or '')}"
            )
            there = dict.fromkeys(
                f"{one.name} from {one.source}" if selection.source else one.name for one in own
            )
            return WrongAddressError(
                f"there is no checkpoint {asked}, and the newest are {', '.join(list(there)[:10])}",
                path=place,
                hint=f"Check the name. {NEW_RUN_HINT}",
            )
        mistake = sign_of_mistake(
            self._surveyed,
            selection.run,
            folder=selection.folder,
            state_dir=self._state_dir,
            new_run=selection.new_run,
        )
        return mistake or NothingToRestoreError("there is no checkpoint to restore", path=place)

    def _fetch_any(
        self, manifest: Manifest, target: RestoreTarget, *, to_resume: bool = True
    ) -> StoredCopy | None:
        """Restore the checkpoint from the nearest store whose copy is sound, and return that copy."""
        copies = self.choices.copies_of(manifest)
        return next((copy for copy in copies if self._fetch(copy, target, to_resume=to_resume)), None)

    def _fetch(self, copy: StoredCopy, target: RestoreTarget, *, to_resume: bool) -> bool:
        manifest, address, selection = copy.manifest, copy.store.address, self._selection
        if address in self._dead:
            return False
        if copy.copy.status is CopyStatus.UNREADABLE:
            self._outages[address] = RefusedError(
                f"{manifest.name} cannot be read: {copy.copy.reason}", path=address
            )
        if not copy.is_intact:
            self._warn(f"{address}: {manifest.name} is {copy.copy.status}: {copy.copy.reason}")
            return False
        skips_newer = selection.before_step is not None or selection.before_time is not None
        placement = target.plan(manifest, self._files(manifest), skips_newer=skips_newer, to_resume=to_resume)
        stage, files = target.stage(placement)
        options = TransferOptions(
            on_progress=self._on_progress and partial(self._on_progress, address, manifest.name)
        )
        try:
            if files:
                download_files(files, copy.store, stage, options)
        except (UnreachableError, DamagedError) as error:
            if error.path != address:
                raise
            self._give_up(copy, error)
            return False
        clean_up(open_store(stage), "", idle_s=0)
        target.receive(placement, stage)
        return True

    def _fetch_others(self, chosen: Manifest, target: RestoreTarget) -> list[Manifest]:
        restored = []
        for other in self.choices.companions_of(chosen):
            if self._fetch_any(other, target):
                restored.append(other)
            else:
                self._warn(f"{other.name} goes with {chosen.name}, and could not be restored")
        if fuller := self.choices.fuller_save([chosen, *restored]):
            self._warn(f"{chosen.name} may be part of a save: an earlier one has {', '.join(fuller[:5])}")
        for other in (*self.choices.alternatives_to(chosen), *self.choices.export_after(chosen)):
            # What has its name in the folder and is good may well be newer, and stays.
            with suppress(InputError):
                if other not in restored and self._fetch_any(other, target):
                    restored.append(other)
        return [*restored, *self._fetch_best(chosen, target)]

    def _fetch_best(self, chosen: Manifest, target: RestoreTarget) -> list[Manifest]:
        """Restore the earlier save that the chosen one records as the best, which its trainer will load."""
        if chosen.best_name is None:
            return []
        best = self.choices.best_of(chosen)
        try:
            if best and self._fetch_any(best, target, to_resume=False):
                return [best]
        except InputError as error:
            self._warn(
                f"{chosen.best_name}, which {chosen.name} records as the best, is not restored: {error}"
            )
            return []
        if not (target.folder / chosen.best_name).exists():
            self._warn(f"{chosen.name} records {chosen.best_name} as the best, and no store could give that")
        return []

    def _give_up(self, copy: StoredCopy, error: UnreachableError | DamagedError) -> None:
        manifest, address = copy.manifest, copy.store.address
        if isinstance(error, UnreachableError):
            self._outages[address] = error
            if not still_answers(copy.store):
                self._dead.add(address)
            self._warn(f"UNREACHABLE while {manifest.name} was read: {error}")
            return
        problem = error.problem.replace(f"{manifest.prefix}/", "")
        try:
            if is_committed(copy.store, manifest.id):
                write_mark(copy.store, manifest.id, DamageMark(problem))
            elif self._look_again:
                raise _PrunedError(problem)
        except UnreachableError as outage:
            self._outages[address] = outage
            self._dead.add(address)
        self._warn(f"{address}: {manifest.name} is damaged: {problem}")

    def _files(self, manifest: Manifest) -> list[ManifestFile]:
        if self._node_rank is None:
            return list(manifest.files)
        files = [file for file in manifest.files if file.node_rank in (None, self._node_rank)]
        if not files:
            raise InputError(f"{manifest.name} has no files for node {self._node_rank}", path="--node-rank")
        return files

    def _restored(self, copy: StoredCopy, others: Sequence[Manifest], target: RestoreTarget) -> Restored:
        manifest, first = copy.manifest, self.choices.in_order[0]
        for warning in (*self._cautions(manifest, others), *target.warnings):
            self._warn(warning)
        return Restored(
            name=manifest.name,
            path=target.folder / manifest.name,
            step=manifest.step,
            run=manifest.run,
            saved_at=manifest.saved_at,
            store=copy.store.address,
            id=manifest.id,
            size_bytes=sum(file.size for file in self._files(manifest)),
            duration_s=time.monotonic() - self._began,
            fell_back=manifest.content != first.content,
            unreachable=tuple(self._outages),
            warnings=tuple(self._warnings),
            companions=tuple(dict.fromkeys(entry for one in (manifest, *others) for entry in one.entries))[
                1:
            ],
            moved_aside=tuple(target.moved_aside),
            holder=self._epochs.current.site if self._epochs.current else None,
        )

    def _cautions(self, manifest: Manifest, others: Sequence[Manifest]) -> Iterator[str]:
        """What the user should know of the checkpoint that was restored."""
        choices, first = self.choices, self.choices.in_order[0]
        if manifest.content != first.content:
            other_lineage = "" if lineage_key(manifest) == lineage_key(first) else ", of another lineage"
            yield f"fell back from {first.name} to {manifest.name}{other_lineage}"
        if reason := choices.why_partial(manifest):
            yield f"{manifest.name} is a partial save: {reason}"
        elif newer := next((one for one in choices.passed_over if one.rank > manifest.rank), None):
            yield (
                f"{newer.name} is newer, but partial: {choices.why_partial(newer)}. To restore "
                f"it, add --name {newer.name}"
            )
        if self._selection.name is None and (runs := list(choices.other_runs([manifest, *others]))):
            yield f"{manifest.name} was chosen, but other runs may be here: {', '.join(runs[:5])}"
        for path, leads_to in manifest.links.items():
            yield f"{manifest.relative(path)} is a link to {leads_to}, which was not copied"
        for one in self._surveyed:
            if orphans := lasting_orphans(one.store, one.catalog):
                yield f"{one.store.address}: {orphans[-1]} has no manifest, and may be newer"
        if self._epochs.current and self._for_training and not self._site:
            yield (
                f"site {quoted(self._epochs.current.site)} holds these stores, so only a job "
                "there can sync its saves"
            )

    def _warn(self, warning: str) -> None:
        if warning not in self._warnings:
            _log.warning("%s", warning)
            self._warnings.append(warning)
