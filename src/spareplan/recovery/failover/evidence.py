"""All that can be learnt of each job from both stores and both sites. Nothing is changed here.

Only the standby's store must answer. A store or a site that does not is part of the evidence.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import wait as wait_for
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from spareplan.checkpoints.catalog.epochs import Epochs
from spareplan.checkpoints.catalog.lineages import recency
from spareplan.checkpoints.catalog.manifests import Manifest
from spareplan.checkpoints.catalog.reading import Catalog, CatalogReader, CopyStatus
from spareplan.checkpoints.stores import RetryPolicy, open_store
from spareplan.recovery.failover import dispatch
from spareplan.recovery.failover.jobs import JobOrder, SavePoint, SiteRequest
from spareplan.recovery.failover.last_seen import LastSeen
from spareplan.recovery.failover.sightings import JobSighting
from spareplan.recovery.failover.sites import failover_section, holder_of, site_named
from spareplan.spec.cluster import Cluster
from spareplan.system import words
from spareplan.system.errors import SpareplanError
from spareplan.system.watchdog import HungError, call_within, in_background

STORE_ANSWERS_S = 5.0
SITE_ANSWERS_S = 20.0


@dataclass(frozen=True)
class FoundCopy:
    """A copy of a job's checkpoint in which no damage is known."""

    manifest: Manifest
    site: str
    """The site whose store holds it."""
    is_superseded: bool

    @property
    def point(self) -> SavePoint:
        return SavePoint.of(self.manifest)


@dataclass(frozen=True)
class JobEvidence:
    """One job, as the stores and the sites that answered show it."""

    job: str
    primary: str
    standby: str
    epochs: Epochs
    """Those that cover the job."""
    holder: str | None
    copies: tuple[FoundCopy, ...]
    """Newest first."""
    stores: Mapping[str, str]
    """The address of each store that answered, by its site."""
    damaged_copies: int = 0
    last_copied_at: float | None = None
    """When the standby's store last received a copy of any run from the host that copies this job."""
    last_seen: LastSeen | None = None
    """Its holder's newest saves, by this look or, where that had no answer, by an earlier one."""
    sightings: Mapping[str, JobSighting] = field(default_factory=dict)
    """By site, for those that answered."""
    silent_sites: Mapping[str, str] = field(default_factory=dict)
    """Why each other site could not be seen."""

    @cached_property
    def standing(self) -> list[FoundCopy]:
        return [copy for copy in self.copies if not copy.is_superseded]

    @property
    def newest(self) -> FoundCopy | None:
        return self.standing[0] if self.standing else None

    @property
    def save_interval_s(self) -> float | None:
        return next((it.manifest.interval_ms / 1000 for it in self.standing if it.manifest.interval_ms), None)

    def other(self, site: str) -> str:
        return self.standby if site == self.primary else self.primary

    def sees(self, site: str) -> bool:
        """Whether the site's scheduler and the job's folder there could both be read."""
        return site in self.sightings and not self.sightings[site].problem

    def remembering(self, earlier: LastSeen | None) -> JobEvidence:
        """This evidence with its `last_seen`, which keeps from `earlier` whatever does not answer now."""
        if (site := self.holder) is None:
            return self
        seen = LastSeen(site, self.epochs.number)
        if earlier and (earlier.site, earlier.epoch) == (seen.site, seen.epoch):
            seen = earlier
        if site in self.stores:
            seen = replace(seen, in_store=next((it.point for it in self.standing if it.site == site), None))
        if self.sees(site):
            seen = replace(seen, in_folder=self.sightings[site].unstored)
        return replace(self, last_seen=seen)

    def stores_from(self, site: str) -> tuple[str, ...]:
        """The stores that answered, with this site's first."""
        return tuple(self.stores[name] for name in (site, self.other(site)) if name in self.stores)

    def order_for(self, site: str) -> JobOrder:
        current = self.epochs.current
        own = [epoch.number for epoch in self.epochs.known if epoch.site == site]
        return JobOrder(
            epoch=self.epochs.number,
            holder=current.site if current else "",
            own_epochs=(0, *own) if site == self.primary else tuple(own),
            keeps_folder=self.holder == site and (current is None or current.keeps_folder),
            stored_step=self.newest.manifest.step if self.newest else None,
            stored_contents=tuple({copy.manifest.content: 0 for copy in self.standing}),
            save_interval_s=self.save_interval_s,
        )


class EvidenceReader:
    """Gathers evidence for one command. What has hung once is not waited for again."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._failover = cluster, failover_section(cluster)
        self._standby = CatalogReader(open_store(self._failover.standby.store))
        self._primary: CatalogReader | None = None
        self._primary_store_hangs = False
        self._hung_sites: dict[str, str] = {}

    def read(self, jobs: Sequence[str], sites: Sequence[str] | None = None) -> dict[str, JobEvidence]:
        """The evidence on each of these jobs, from the stores and from these sites, by default both."""
        failover = self._failover
        primary, standby = failover.primary, failover.standby
        reading = in_background(self._read_primary_store)
        catalogs = {standby.name: self._standby.read()}
        if (catalog := reading.result()) is not None:
            catalogs[primary.name] = catalog
        epochs = Epochs.joined(catalog.epochs for catalog in catalogs.values())
        catalogs = {site: catalog.under(epochs) for site, catalog in catalogs.items()}
        found = [self._from_stores(job, catalogs, epochs.of_run(job)) for job in jobs]
        names = (primary.name, standby.name) if sites is None else sites
        looks = {site: in_background(partial(self._observe, site, found)) for site in names if jobs}
        seen = {site: look.result() for site, look in looks.items()}
        return {each.job: _with_sightings(each, seen) for each in found}

    def epochs(self, run: str | None) -> Epochs:
        """A run's epochs in the standby's store, which is the one that says who holds the work."""
        self._standby.store.check()
        return self._standby.epochs.read().of_run(run)

    def answering_stores(self) -> list[str]:
        """The standby's store, and then the primary's if it answers."""
        failover = self._failover
        return [failover.standby.store, *([failover.primary.store] if self._primary_store_answers() else [])]

    def _primary_store_answers(self) -> bool:
        retry = RetryPolicy(timeout_s=STORE_ANSWERS_S, retries=0)
        began = time.monotonic()
        try:
            if not self._primary_store_hangs:
                call_within(
                    STORE_ANSWERS_S, lambda: open_store(self._failover.primary.store, retry=retry).check()
                )
                return True
        except SpareplanError:
            self._primary_store_hangs = time.monotonic() - began > STORE_ANSWERS_S / 2
        return False

    def _read_primary_store(self) -> Catalog | None:
        try:
            if self._primary_store_answers():
                self._primary = self._primary or CatalogReader(open_store(self._failover.primary.store))
                return self._primary.read()
        except SpareplanError:
            pass
        return None

    def _from_stores(self, job: str, catalogs: Mapping[str, Catalog], epochs: Epochs) -> JobEvidence:
        failover, copies, damaged = self._failover, [], 0
        for site, catalog in catalogs.items():
            for copy in (it for it in catalog.copies if it.manifest and it.manifest.run == job):
                assert copy.manifest
                status = catalog.status_of(copy)
                if (
                    copy.status is CopyStatus.GOOD
                    and status is not CopyStatus.PARTIAL
                    and not copy.manifest.lacks
                ):
                    copies.append(FoundCopy(copy.manifest, site, status is CopyStatus.SUPERSEDED))
                damaged += status in (CopyStatus.DAMAGED, CopyStatus.UNREADABLE, CopyStatus.PARTIAL)
        copies.sort(key=lambda it: (recency(it.manifest), it.site == failover.standby.name), reverse=True)
        holder, host = holder_of(failover, epochs), copies[0].manifest.source.host if copies else None
        return JobEvidence(
            job=job,
            primary=failover.primary.name,
            standby=failover.standby.name,
            epochs=epochs,
            holder=holder,
            copies=tuple(copies),
            stores={site: site_named(failover, site, ()).store for site in catalogs},
            damaged_copies=damaged,
            last_copied_at=self._last_arrival(catalogs[failover.standby.name], holder, host),
        )

    def _last_arrival(self, catalog: Catalog, site: str | None, host: str | None) -> float | None:
        """When a copy last came from this host at this site. Other copies show nothing of its link."""

        def site_of(copy: Manifest) -> str | None:
            return holder_of(self._failover, catalog.epochs.of_run(copy.run).until(copy.epoch))

        own = (it for it in catalog.manifests if it.source.host == host and site_of(it) == site)
        return max((it.copied_at.timestamp() for it in own), default=None)

    def _observe(self, site: str, found: Sequence[JobEvidence]) -> dict[str, JobSighting] | str:
        """What the site shows of the jobs, or else why it could not be seen."""
        if site in self._hung_sites:
            return self._hung_sites[site]
        request = SiteRequest(
            "observe",
            site_named(self._failover, site, [each.job for each in found]),
            tuple(each.order_for(site) for each in found),
            (),
            policy=self._cluster.kubernetes,
        )
        answered, given_up = threading.Event(), threading.Event()

        def wait(seconds: float) -> None:
            if given_up.wait(seconds):
                raise HungError("it was given up")

        look = in_background(
            lambda: dispatch.run_request(request, dict[str, JobSighting], lambda _: answered.set(), wait)
        )
        if wait_for([look], SITE_ANSWERS_S).not_done and not answered.is_set():
            given_up.set()
            self._hung_sites[site] = f"{site} did not answer within {words.duration(SITE_ANSWERS_S)}"
            return self._hung_sites[site]
        try:
            return look.result()
        except SpareplanError as error:
            return str(error)


def _with_sightings(evidence: JobEvidence, seen: Mapping[str, dict[str, JobSighting] | str]) -> JobEvidence:
    sightings = {site: found[evidence.job] for site, found in seen.items() if not isinstance(found, str)}
    at_primary, at_standby = sightings.get(evidence.primary), sightings.get(evidence.standby)
    instance = at_standby.current if at_standby else None
    is_by_hand = instance is not None and instance.name == evidence.job
    if at_primary and at_standby and is_by_hand and instance in at_primary.instances:
        # One scheduler shows a job that was started by hand to both sites. It is the primary's.
        sightings[evidence.standby] = replace(
            at_standby, current=None, is_started=False, is_training=False, stalled=None, last_step=None
        )
    silent = {site: found for site, found in seen.items() if isinstance(found, str)}
    return replace(evidence, sightings=sightings, silent_sites=silent)
