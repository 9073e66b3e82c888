"""One pass over one store: copy what it lacks, newest first, prune what it no longer needs, and clean up."""

from __future__ import annotations

import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from spareplan.checkpoints import names
from spareplan.checkpoints.catalog import layout, manifests, uploads, writing
from spareplan.checkpoints.catalog.damage import DamageMark, find_damage, write_mark
from spareplan.checkpoints.catalog.epochs import Epochs, FencedError
from spareplan.checkpoints.catalog.lineages import lineages
from spareplan.checkpoints.catalog.manifests import EarlierCheckpoint, Manifest
from spareplan.checkpoints.catalog.reading import Catalog, is_committed, lasting_orphans
from spareplan.checkpoints.scanning.results import Checkpoint
from spareplan.checkpoints.stores import DamagedError, RefusedError, Store, StoreFullError, clean_up
from spareplan.checkpoints.syncing import retention
from spareplan.checkpoints.syncing.results import Copied, FailureCause, Kept, Pruned, StoreSync, SyncFailure
from spareplan.checkpoints.syncing.retention import Retention, RetentionDecision, Surplus
from spareplan.checkpoints.syncing.state import StoreState, SyncState
from spareplan.checkpoints.transfer import StoppedError, TransferOptions
from spareplan.checkpoints.verdict import CheckpointStatus
from spareplan.system import words
from spareplan.system.errors import SpareplanError, UnreachableError

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Wanted:
    """A checkpoint that the store lacks, and where it can be had."""

    manifest: Manifest
    source: Checkpoint | Store
    twin: Manifest | None = None
    """Its manifest in the source, if that is a store."""

    @property
    def key(self) -> tuple[str, str]:
        return self.manifest.content, "" if isinstance(self.source, Checkpoint) else self.source.address


class SyncPass:
    """One pass over one store. In a dry run the steps change only the catalog in memory."""

    def __init__(self, state: SyncState, target: StoreState) -> None:
        self.state, self.target, self.store, self.options = state, target, target.store, state.options
        self._epochs = state.epochs()
        self._epochs.require(self.options.site, self.store.address)
        self.source = target.source = state.source()
        self.waiting: tuple[str, ...] = ()
        self._copied: list[Copied] = []
        self._pruned: list[Pruned] = []
        self._cleaned: list[str] = []
        self._failures: list[SyncFailure] = []
        self._kept: list[Kept] = []
        self._notes: list[str] = []
        self._read_back: set[str] = set()
        self._uncatalogued: list[Manifest] = []

    @property
    def catalog(self) -> Catalog:
        if self._uncatalogued:
            self.target.catalog, self._uncatalogued = (
                (self.target.catalog or Catalog()).changed(self._uncatalogued),
                [],
            )
        return (self.target.catalog or Catalog()).under(self.state.epochs())

    def result(self, error: SpareplanError | None = None) -> StoreSync:
        """What the pass did, with the error that ended it, if one did."""
        good = self.source.own(self.catalog).good
        return StoreSync(
            self.store.address,
            latest_good=good[0].name if good and not error else None,
            copied=tuple(self._copied),
            pruned=tuple(self._pruned),
            cleaned=tuple(self._cleaned),
            waiting=self.waiting,
            failures=(*self._failures, *([SyncFailure.of(None, error)] if error else [])),
            kept=tuple(self._kept),
            notes=tuple(self._notes),
        )

    def fill(self, claimed: Collection[str] = ()) -> None:
        """Copy what the store lacks, newest first, and prune what it no longer needs.

        `claimed` are the ids of the copies that several nodes are gathering. The choice is made again after a
        failure or a new scan, so that a newer checkpoint goes next, and an older one takes the place of one
        that failed.
        """
        tried: set[tuple[str, str]] = set()
        queue = self._wanted(tried)
        self._clean_up({*claimed, *(wanted.manifest.id for wanted in queue)})
        self._prune()
        while queue and not any(failure.cause is FailureCause.FULL for failure in self._failures):
            wanted, failures = queue.pop(), len(self._failures)
            tried.add(wanted.key)
            with self.attempting(wanted.manifest.name, undo=partial(self._discard, wanted.manifest.id)):
                self.copy(wanted.manifest, partial(self._send, wanted))
            # Pruning after every copy would cost the square of their number.
            if not queue or len(tried).bit_count() == 1 or not self._has_room(queue[-1].manifest):
                self._prune()
            if self.source.scan is not self.state.scan:
                self._publish()
                self.source = self.target.source = self.state.source()
            elif queue and len(self._failures) == failures:
                continue
            queue = self._wanted(tried)
        self._amend()
        self._note_problems()

    def check_fence(self) -> None:
        """Raise `FencedError` if a take-over has begun.

        Call it between reading what a step rests on and the step.
        """
        if not self.options.dry_run:
            self.target.epochs = Epochs.joined([self.target.epochs, self.target.reader.epochs.read()])
        epochs = self.state.epochs()
        epochs.require(self.options.site, self.store.address)
        if epochs.number != self._epochs.number:
            raise FencedError(
                f"epoch {epochs.number} began during this pass", path=self.store.address, hint="Sync again."
            )

    def transfer_options(self, name: str) -> TransferOptions:
        report = self.options.on_progress
        return TransferOptions(
            algorithm=self.options.algorithm,
            compress=self.target.tier.compress,
            limit=self.target.limit,
            on_progress=partial(report, self.store.address, name) if report else None,
            stop=self.state.stop,
        )

    def copy(self, draft: Manifest, send: Callable[[], Manifest]) -> None:
        """Commit what `send` has put in place and verified."""
        began = time.monotonic()
        manifest = draft
        if not self.options.dry_run:
            interval_ms = draft.interval_ms or self.source.intervals.before_ms(draft)
            self.check_fence()
            sent = replace(send(), interval_ms=interval_ms, earlier=self._earlier(draft))
            self.check_fence()
            manifest = writing.commit(self.store, sent)
            self.check_fence()
        self._uncatalogued.append(manifest)
        self._read_back.add(manifest.id)
        took_s = time.monotonic() - began
        self._copied.append(
            Copied(manifest.name, manifest.step, manifest.id, manifest.size, manifest.stored_size, took_s)
        )
        what = _described(manifest) + (", a partial save" if manifest.lacks else "")
        self._say("copied", f"{what} ({words.size(manifest.size)}) in {words.duration(took_s)}")

    @contextmanager
    def attempting(self, name: str, undo: Callable[[], None]) -> Iterator[None]:
        """Run one copy. A fault in it is recorded and undone, and the pass goes on.

        What an outage cut short stays, to be resumed.
        """
        try:
            yield
        except StoppedError:
            raise
        except FencedError:
            undo()
            raise
        except SpareplanError as error:
            if isinstance(error, UnreachableError) and error.path == self.store.address:
                raise
            self._failures.append(SyncFailure.of(name, error))
            if isinstance(error, writing.SourceDamagedError):
                self.state.suspects_rot = True
            if not isinstance(error, UnreachableError) and not self.options.dry_run:
                undo()

    def require_room(self, draft: Manifest) -> None:
        """Refuse at once what cannot fit, since filling a shared disk would also fail the trainer's saves."""
        space = self.store.space()
        if space is None or not space.total or self.target.tier.compress or space.free >= draft.size:
            return
        prefix = layout.data_prefix(draft.id)
        there = sum(one.size for one in self.store.entries(prefix))
        if space.free + there + sum(one.size for one in self.store.leftovers(prefix)) < draft.size:
            raise StoreFullError(
                f"the store is full: {words.size(draft.size)} do not fit into {words.size(space.free)}",
                path=self.store.address,
                hint="The older copies stay. A store needs room for one more than it keeps.",
            )

    def _publish(self) -> None:
        """Let the other threads see this pass's copies."""
        self.target.catalog = self.catalog

    def _has_room(self, draft: Manifest) -> bool:
        space = None if self.options.dry_run else self.store.space()
        return space is None or space.free >= 2 * draft.size

    def _wanted(self, tried: Collection[tuple[str, str]]) -> list[_Wanted]:
        """The checkpoints to copy that have not been tried: newest last, each under its future copy's id."""
        offers: dict[str, _Wanted] = {}
        for offer in self._offers():
            if offer.key not in tried:
                offers.setdefault(offer.manifest.content, offer)
        catalog, drafts = self.catalog, (offer.manifest for offer in offers.values())
        taken = {*(copy.id for copy in catalog.copies), *catalog.orphans}
        return [
            replace(offers[manifest.content], manifest=manifest.with_id(self._free_id(manifest, taken)))
            for manifest in reversed(
                retention.lacking(drafts, catalog.intact, self.source.origin, self.target.retention)
            )
        ]

    def _offers(self) -> Iterator[_Wanted]:
        """Yield the checkpoints that could be copied to this store.

        They come from the trainer's folder, or from a nearer store if the trainer no longer has them. A
        node's own share is no offer: while the nodes still have a checkpoint, they send it together.
        """
        shares = self.source.drafts if self.options.node else []
        if not self.options.node:
            yield from (_Wanted(one.draft, one.checkpoint) for one in self.source.candidates)
        for nearer, catalog in zip(self.state.stores, self.state.catalogs(), strict=True):
            if nearer is self.target:
                break
            for manifest in catalog.intact:
                is_replaced = manifest.id in catalog.partial and not manifest.lacks
                if (
                    manifest.origin == self.source.origin
                    and not is_replaced
                    and not any(map(manifest.holds, shares))
                ):
                    yield _Wanted(manifest, nearer.store, manifest)

    def _free_id(self, manifest: Manifest, taken: Collection[str]) -> str:
        """The same on each try, so that a copy resumes, but never that of a copy that was committed."""
        traits = [manifest.content, str(self.target.tier.compress)]
        serials = (manifests.digest([*traits, str(number)]) for number in itertools.count())
        ids = (layout.copy_id(manifest.name, self.state.tag, serial) for serial in serials)
        return next(copy_id for copy_id in ids if copy_id not in taken)

    def _send(self, wanted: _Wanted) -> Manifest:
        draft, source = wanted.manifest, wanted.source
        manifests.check_paths(draft)
        self.require_room(draft)
        options = self.transfer_options(draft.name)
        if isinstance(source, Checkpoint):
            return writing.upload(draft, source, self.store, options)
        assert wanted.twin
        try:
            return writing.forward(draft, wanted.twin, source, self.store, options)
        except DamagedError as error:
            if error.path == source.address and is_committed(source, wanted.twin.id):
                self.check_fence()
                write_mark(source, wanted.twin.id, DamageMark(error.problem))
            raise

    def _earlier(self, draft: Manifest) -> tuple[EarlierCheckpoint, ...]:
        """The older checkpoints in the folder that no manifest will speak for.

        Only the newest copy lists them.
        """
        drafts = self.source.drafts
        if self.target.retention == Retention() or not drafts or draft.rank < drafts[0].rank:
            return ()
        going = retention.decide(drafts, self.target.retention).going
        return tuple(
            EarlierCheckpoint(one.name, one.content, one.line, one.order, one.epoch)
            for one in (surplus.manifest for surplus in going)
        )

    def _amend(self) -> None:
        """Bring manifests up to date with what the folder has shown since their copies were made."""
        own = [manifest for manifest in self.catalog.intact if manifest.origin == self.source.origin]
        drafts = {draft.content: draft for draft in self.source.drafts}
        unfinished = {
            it.order: it for it in self.source.scan.checkpoints if it.status is CheckpointStatus.INCOMPLETE
        }
        for lineage in lineages(own) if not self.options.dry_run else ():
            for manifest in lineage:
                amended = manifest
                if draft := drafts.get(manifest.content):
                    amended = replace(amended, lacks=draft.lacks and manifest.lacks)
                    # A trainer writes its pointer after the save, so the first copy may be made without it.
                    if manifest is lineage[0] and not set(draft.pointers) <= set(manifest.pointers):
                        amended = replace(amended, pointers=draft.pointers)
                elif manifest.rank == lineage[-1].rank == lineage[0].rank and not manifest.lacks:
                    amended = replace(
                        amended, lacks=_shown_unfinished(manifest, unfinished.get(manifest.order))
                    )
                if amended != manifest and is_committed(self.store, manifest.id):
                    self.check_fence()
                    writing.amend(self.store, amended)
                    self._uncatalogued.append(amended)

    def _prune(self) -> None:
        """Delete the copies that the retention no longer keeps.

        The store is read again first, so that what is kept is known to be there.
        """
        decision = self._decide()
        if decision.going and not self.options.dry_run:
            self.target.catalog = self.target.reader.read()
            self.check_fence()
            decision = self._decide()
            if not self._successors_are_sound(decision.going):
                self.target.catalog = self.target.reader.read()
                return
        self._kept = [
            Kept(one.name, one.step, one.id, decision.reasons[one.content])
            for one in decision.kept
            if one.content in decision.reasons
        ]
        removed = set()
        try:
            for manifest in (surplus.manifest for surplus in decision.going):
                if not self.options.dry_run:
                    self.check_fence()
                    writing.remove(self.store, manifest)
                removed.add(manifest.id)
                self._pruned.append(Pruned(manifest.name, manifest.step, manifest.id))
                self._say("pruned", _described(manifest))
        finally:
            self.target.catalog = self.catalog.changed(removed=removed) if removed else self.catalog

    def _decide(self) -> RetentionDecision:
        catalog, source = self.catalog, self.source
        return retention.surplus(
            catalog.intact, catalog.damaged, source.origin, self.target.retention, source.drafts
        )

    def _successors_are_sound(self, going: Sequence[Surplus]) -> bool:
        """Whether the copies that replace those to be deleted read back right. Marks one that does not.

        A listing does not show rot. Most pruning follows a fresh copy, and then nothing is read here.
        """
        for manifest in (successor for surplus in going for successor in surplus.successors):
            if manifest.id in self._read_back:
                continue
            if mark := find_damage(
                self.store, manifest, manifest.files, self.transfer_options(manifest.name)
            ):
                self.check_fence()
                if is_committed(self.store, manifest.id):
                    write_mark(self.store, manifest.id, mark)
                    _log.warning("%s: %s is damaged: %s", self.store.address, manifest.name, mark.problem)
                return False
            self._read_back.add(manifest.id)
        return True

    def _clean_up(self, under_way: Collection[str]) -> None:
        """Remove unfinished uploads, apart from those `under_way`.

        This agent's own uploads go once it no longer wants them, and others' once they have lain idle.
        """
        catalog, dry_run = self.catalog, self.options.dry_run
        if dry_run and catalog == Catalog():
            return
        idle_s: defaultdict[str, list[float]] = defaultdict(list)
        committed = {copy.id for copy in catalog.copies}
        readable = {manifest.id for manifest in catalog.manifests}
        leftovers = self.store.leftovers(layout.COPIES)
        self.check_fence()
        for leftover in leftovers:
            copy_id = leftover.key.split("/")[1]
            idle_s[copy_id].append(leftover.idle_s)
            is_loose = copy_id in readable or (copy_id not in committed and copy_id not in catalog.started)
            if (
                is_loose
                and layout.agent_of(copy_id)
                and leftover.idle_s > self.options.abandon_after_s
                and not dry_run
            ):
                self.store.discard(leftover)
        for copy_id in sorted(catalog.started.keys() - set(under_way)):
            times = [
                uploads.started_at(self.store, copy_id) or 0,
                *(it.modified for it in catalog.data.get(copy_id, ())),
            ]
            is_idle = min([time.time() - max(times), *idle_s[copy_id]]) > self.options.abandon_after_s
            if layout.agent_of(copy_id) == self.state.tag or is_idle:
                self._abandon(copy_id, is_upload=copy_id not in committed)
        # Only in a folder does an interrupted record leave anything behind.
        if not dry_run and self.store.address.startswith("/"):
            for folder in layout.RECORDS:
                clean_up(self.store, folder, idle_s=self.options.abandon_after_s)

    def _abandon(self, copy_id: str, *, is_upload: bool) -> None:
        try:
            if not self.options.dry_run:
                self._discard(copy_id)
        except (DamagedError, RefusedError) as error:
            _log.warning("%s was not cleaned up: %s", copy_id, error)
            return
        if is_upload:
            self._cleaned.append(copy_id)
            self._say("removed", f"the abandoned upload {copy_id}")

    def _discard(self, copy_id: str) -> None:
        """Remove an upload. If it was committed after all, only the record that it had started goes."""
        if is_committed(self.store, copy_id):
            uploads.end(self.store, copy_id)
        else:
            writing.remove_upload(self.store, copy_id)

    def _note_problems(self) -> None:
        if orphans := lasting_orphans(self.store, self.catalog):
            self._notes.append(
                f"{layout.COPIES}/ holds {words.count(len(orphans), 'folder')} with no manifest, such as "
                f"{orphans[-1]}. The manifests may have been lost, so only you can delete them."
            )
        if self.target.retention != Retention() and self.store.keeps_deleted_objects():
            self._notes.append(
                "The bucket is versioned, so pruning frees no space. Give it a lifecycle rule that expires "
                "noncurrent versions and delete markers."
            )

    def _say(self, verb: str, what: str) -> None:
        if not self.options.dry_run:
            _log.info("%s: %s %s", self.store.address, verb, what)


def _described(manifest: Manifest) -> str:
    """Its name, and what tells it from other copies of that name."""
    step = (
        f" of step {manifest.step:,}"
        if manifest.step is not None and str(manifest.step) not in manifest.name
        else ""
    )
    return manifest.name + step + (f", state {manifest.revision + 1}" if manifest.revision else "")


def _shown_unfinished(manifest: Manifest, now: Checkpoint | None) -> str:
    """What a lineage's first save lacked when it was copied, if the trainer has since begun another file
    of it."""
    if now is None or manifest.name not in now.entries or (manifest.proven and not manifest.single_file):
        return ""
    added = (file.path for file in now.files if file.path not in manifest.hashes and names.is_part(file.path))
    path = next((it for it in added if not names.is_incidental(it)), None)
    return f"it was copied before {path.removeprefix('../')} was written" if path else ""
