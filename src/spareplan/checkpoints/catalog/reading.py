"""Reading what a store holds.

A copy is *intact* if its manifest is sound, it bears no mark of damage, and every file is there at its
recorded size. It is *good* if it is also a whole save, and no take-over has superseded it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from spareplan.checkpoints.catalog import layout, manifests, records, uploads
from spareplan.checkpoints.catalog.damage import DamageMark, read_mark
from spareplan.checkpoints.catalog.epoch_records import EpochReader
from spareplan.checkpoints.catalog.epochs import Epochs, run_tag
from spareplan.checkpoints.catalog.lineages import recency
from spareplan.checkpoints.catalog.manifests import Manifest, ManifestFile
from spareplan.checkpoints.catalog.partial import partial_copies
from spareplan.checkpoints.stores.errors import DamagedError, MissingKeyError, RefusedError
from spareplan.checkpoints.stores.protocol import ObjectInfo, Space, Store
from spareplan.system.record import NewerRecordError


class CopyStatus(StrEnum):
    """Whether a copy in a store can be restored, or why not."""

    GOOD = "good"
    DAMAGED = "damaged"
    NEWER_FORMAT = "newer-format"
    UNREADABLE = "unreadable"
    """Its files are closed to this user, as their source was."""
    PARTIAL = "partial"
    """Intact, but not a whole save. Only `Catalog.status_of` gives this status and the next."""
    SUPERSEDED = "superseded"
    """Left behind by a take-over, whatever the state of its files."""


@dataclass(frozen=True)
class Copy:
    """One copy of a checkpoint in a store, with its status."""

    id: str
    status: CopyStatus
    reason: str = ""
    manifest: Manifest | None = None
    """None if it cannot be read. Such a copy is never deleted, since nobody knows what it is."""
    mark: DamageMark | None = None
    missing: tuple[ManifestFile, ...] = ()
    """Files that are absent, or of another size."""

    def is_of(self, run: str | None) -> bool:
        """Whether the copy may belong to this run, where None stands for any run.

        A copy whose manifest cannot be read may belong to any.
        """
        return self.manifest is None or run in (None, self.manifest.run)


@dataclass(frozen=True)
class Catalog:
    """What one store held when it was read: its copies, data and epochs."""

    copies: tuple[Copy, ...] = ()
    """Newest first, and those without a readable manifest last."""
    data: Mapping[str, tuple[ObjectInfo, ...]] = field(default_factory=dict)
    """The objects under each id, committed or not."""
    space: Space | None = None
    epochs: Epochs = field(default_factory=Epochs)
    started: Mapping[str, str | None] = field(default_factory=dict)
    """The run of each id whose files are being written or deleted. None if the record cannot be read."""

    @cached_property
    def standing(self) -> tuple[Copy, ...]:
        """All but the superseded copies, which are never restored, counted, forwarded or deleted."""
        return tuple(it for it in self.copies if not (it.manifest and self.epochs.superseding(it.manifest)))

    @cached_property
    def manifests(self) -> list[Manifest]:
        return [copy.manifest for copy in self.standing if copy.manifest]

    @cached_property
    def partial(self) -> Mapping[str, str]:
        """Why each partial copy is so, by its id."""
        return partial_copies(self.manifests)

    @cached_property
    def intact(self) -> list[Manifest]:
        return [copy.manifest for copy in self.standing if copy.manifest and copy.status is CopyStatus.GOOD]

    @cached_property
    def good(self) -> list[Manifest]:
        return [manifest for manifest in self.intact if manifest.id not in self.partial]

    @property
    def damaged(self) -> list[Manifest]:
        return [one.manifest for one in self.standing if one.manifest and one.status is CopyStatus.DAMAGED]

    @property
    def orphans(self) -> list[str]:
        """The ids whose files have no manifest, and no record that they are being written or deleted."""
        return sorted(self.data.keys() - {copy.id for copy in self.copies} - self.started.keys())

    def status_of(self, copy: Copy) -> CopyStatus:
        if copy.manifest and self.epochs.superseding(copy.manifest):
            return CopyStatus.SUPERSEDED
        return (
            CopyStatus.PARTIAL if copy.status is CopyStatus.GOOD and copy.id in self.partial else copy.status
        )

    def under(self, epochs: Epochs) -> Catalog:
        """This catalog, judged by these epochs. A fence in one store counts in all that are used with it."""
        return self if epochs == self.epochs else replace(self, epochs=epochs)

    def changed(self, added: Iterable[Manifest] = (), removed: Collection[str] = ()) -> Catalog:
        """This catalog after copies have been committed, or committed again, and others deleted."""
        copies = {copy.id: copy for copy in self.copies if copy.id not in removed}
        copies |= {manifest.id: Copy(manifest.id, CopyStatus.GOOD, "", manifest) for manifest in added}
        data = {copy_id: entries for copy_id, entries in self.data.items() if copy_id not in removed}
        return replace(self, copies=_in_order(list(copies.values())), data=data)


class CatalogReader:
    """Reads a store's catalog. It keeps the manifests, so a later reading costs only the listings."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.epochs = EpochReader(store)
        self._read: dict[ObjectInfo, Copy] = {}

    def read(self, *, look_at_files: bool = True) -> Catalog:
        """List the store's copies, their damage and its epochs.

        Manifests are listed before data, the reverse of how they are written, so none is seen early. Epochs
        come last: if there is no new one, all that was listed is from before any take-over. Without
        `look_at_files` a missing file goes unnoticed, so nothing may be deleted on that evidence.
        """
        self.store.check()
        copies = self._committed()
        marked = {
            layout.id_of_record(layout.DAMAGE, entry.key) for entry in self.store.entries(layout.DAMAGE)
        }
        copies = [self._with_mark(copy) if copy.id in marked else copy for copy in copies]
        data = self._data() if look_at_files else {}
        if look_at_files:
            copies = [_with_files(copy, data.get(copy.id, ())) for copy in copies]
            # Files also go missing when another agent prunes the copy, which is no damage.
            copies = [
                self._unless_closed(copy) if copy.missing else copy
                for copy in copies
                if not copy.missing or is_committed(self.store, copy.id)
            ]
        started = uploads.read_started(self.store) if look_at_files else {}
        recorded = self.epochs.read()
        told_of = {(one.epoch, run_tag(one.run)) for copy in copies if (one := copy.manifest) and one.epoch}
        epochs = Epochs.of(recorded.known, recorded.unknown | told_of)
        return Catalog(_in_order(copies), data, self.store.space(), epochs, started)

    def _committed(self) -> list[Copy]:
        read: dict[ObjectInfo, Copy] = {}
        for entry in self.store.entries(layout.MANIFESTS):
            copy_id = layout.id_of_record(layout.MANIFESTS, entry.key)
            if copy_id and (copy := self._read.get(entry) or self._copy(copy_id, entry.key)):
                read[entry] = copy
        self._read = read
        return list(read.values())

    def _copy(self, copy_id: str, key: str) -> Copy | None:
        try:
            manifest = manifests.decode(self.store.read(key, records.LARGEST_BYTES), copy_id)
        except MissingKeyError:
            return None
        except NewerRecordError as error:
            return Copy(copy_id, CopyStatus.NEWER_FORMAT, f"{error.problem}: upgrade to read it")
        except DamagedError as error:
            return Copy(copy_id, CopyStatus.DAMAGED, f"its manifest is damaged: {error.problem}")
        return Copy(copy_id, CopyStatus.GOOD, manifest=manifest)

    def _with_mark(self, copy: Copy) -> Copy:
        mark = read_mark(self.store, copy.id) if copy.manifest else None
        return replace(copy, status=CopyStatus.DAMAGED, reason=mark.problem, mark=mark) if mark else copy

    def _unless_closed(self, copy: Copy) -> Copy:
        try:
            self.store.stat(copy.manifest.stored(copy.missing[0]).key if copy.manifest else copy.id)
        except RefusedError:
            return replace(copy, status=CopyStatus.UNREADABLE, reason="its files are closed to this user")
        except DamagedError:
            pass
        return copy

    def _data(self) -> dict[str, tuple[ObjectInfo, ...]]:
        by_id: defaultdict[str, list[ObjectInfo]] = defaultdict(list)
        for entry in self.store.entries(layout.COPIES):
            by_id[entry.key.split("/")[1]].append(entry)
        return {copy_id: tuple(entries) for copy_id, entries in by_id.items() if layout.agent_of(copy_id)}


def is_committed(store: Store, copy_id: str) -> bool:
    return store.stat(layout.record_key(layout.MANIFESTS, copy_id)) is not None


def lasting_orphans(store: Store, catalog: Catalog) -> list[str]:
    """The catalog's orphans, less those that another agent was committing or pruning between its listings."""
    return [
        copy_id
        for copy_id in catalog.orphans
        if uploads.started_at(store, copy_id) is None
        and not is_committed(store, copy_id)
        and any(True for _ in store.entries(layout.data_prefix(copy_id)))
    ]


def _in_order(copies: list[Copy]) -> tuple[Copy, ...]:
    copies.sort(key=lambda copy: (recency(copy.manifest) if copy.manifest else (), copy.id), reverse=True)
    return tuple(copies)


def _with_files(copy: Copy, entries: tuple[ObjectInfo, ...]) -> Copy:
    manifest = copy.manifest
    if manifest is None:
        return copy
    sizes = {entry.key: entry.size for entry in entries}
    missing = tuple(
        file for file in manifest.files if sizes.get(manifest.stored(file).key) != file.stored_size
    )
    if not missing:
        return copy
    size = sizes.get(manifest.stored(missing[0]).key)
    problem = "is missing" if size is None else f"has {size:,} bytes instead of {missing[0].stored_size:,}"
    return replace(copy, status=CopyStatus.DAMAGED, reason=f"{missing[0].path} {problem}", missing=missing)
