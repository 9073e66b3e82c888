"""The checkpoint stores that the cluster file names, and whether each holds a recent checkpoint."""

from __future__ import annotations

from concurrent.futures import wait
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial

from spareplan.checkpoints.catalog.lag import GRACE_INTERVALS, age_of, missed_intervals
from spareplan.checkpoints.catalog.listing import Listing, list_copies
from spareplan.checkpoints.catalog.reading import CopyStatus
from spareplan.checkpoints.catalog.restore_tests import LastTest
from spareplan.checkpoints.stores import open_store
from spareplan.spec.cluster import Cluster
from spareplan.spec.workloads import Training
from spareplan.system.errors import InputError, SpareplanError
from spareplan.system.units import DAY
from spareplan.system.watchdog import in_background
from spareplan.system.words import duration

_LATE_WITHOUT_AN_INTERVAL_S = DAY
_LISTING_S = 10.0


class TierState(StrEnum):
    """Whether a store holds a recent checkpoint."""

    GOOD = "good"
    LATE = "late"
    """It has missed a checkpoint."""
    EMPTY = "empty"
    """It answered, and holds nothing to restore."""
    UNKNOWN = "unknown"
    UNWATCHED = "unwatched"
    """The cluster file names no store for the tier."""


@dataclass(frozen=True)
class TierStatus:
    """One store of a tier, and its newest good checkpoint."""

    tier: str
    """local, shared or remote; or primary or standby for a store that only `failover` names."""
    state: TierState
    store: str | None = None
    reason: str = ""
    name: str | None = None
    """Of the newest good copy, by its manifest."""
    saved_at: datetime | None = None
    age_s: float | None = None
    missed_intervals: int | None = None
    last_test: LastTest | None = None
    unknown_since: datetime | None = None
    """When a store that cannot be listed last could be, or else when `serve` began to try."""
    late_after_s: float | None = None
    """The age at which its newest copy makes it late."""
    source: str | None = None
    """The host and the folder that its newest copy came from."""


@dataclass(frozen=True)
class WatchedStore:
    """A store of the cluster file, and how often the file says that it gets a checkpoint."""

    tier: str
    address: str
    name: str
    """The store's own spelling of its address, which holds no secret."""
    every_s: float
    """The tier's `every`, or 0."""
    interval_s: float | None
    """The longest `checkpoint.interval` that a workload states."""

    def unknown(self, reason: str) -> TierStatus:
        return TierStatus(self.tier, TierState.UNKNOWN, self.name, reason)


def stated_intervals_s(cluster: Cluster) -> list[float]:
    jobs = (it for it in cluster.workloads if isinstance(it, Training))
    return [job.checkpoint.interval_s for job in jobs if job.checkpoint.interval_s]


def watched_stores(cluster: Cluster) -> list[WatchedStore]:
    """The stores under `storage`, and then any other under `failover`. None of them gets a request."""
    interval_s = max(stated_intervals_s(cluster), default=None)

    def watched(tier: str, address: str, every_s: float, key: str) -> WatchedStore:
        try:
            return WatchedStore(tier, address, open_store(address).address, every_s, interval_s)
        except InputError as error:
            raise error.at(cluster.path, cluster.lines.get(key)) from None

    stores = [
        watched(it.name, address, it.every_s.value if it.every_s else 0.0, f"storage.{it.name}.stores")
        for it in cluster.storage
        for address in it.stores
    ]
    if failover := cluster.failover:
        remote = cluster.storage[-1].every_s
        for role, site, every_s in (
            ("primary", failover.primary, 0.0),
            ("standby", failover.standby, remote.value if remote else 0.0),
        ):
            store = watched(role, site.store, every_s, f"failover.{role}.store")
            if all(store.name != known.name for known in stores):
                stores.append(store)
    return stores


def judge_store(store: WatchedStore, listing: Listing, now: float, *, period_s: float = 0.0) -> TierStatus:
    """`period_s` is the time between listings, in which a copy may have come unseen."""
    [listed] = listing.stores
    if listed.error:
        return store.unknown(listed.error.removeprefix(f"{listed.store}: "))
    known = replace(store.unknown(""), last_test=listed.last_test)
    good = (it for it in listing.copies if it.status is CopyStatus.GOOD and it.name == listed.latest_good)
    if (newest := next(good, None)) is None or (saved_at := newest.saved_at) is None:
        return replace(known, state=TierState.EMPTY, reason="It holds no good copy.")
    if (age_s := age_of(saved_at, datetime.fromtimestamp(now, UTC))) is None:
        return replace(known, reason=f"{listed.latest_good} is dated in the future, so its age is unknown.")
    known = replace(known, name=listed.latest_good, saved_at=saved_at, age_s=age_s, source=newest.source)
    seen_s = max(listed.lag.age_s or 0.0, age_s - period_s)
    saves_every_s = min(filter(None, (listed.lag.interval_s, store.interval_s)), default=0.0)
    interval_s = max(store.every_s, saves_every_s)
    missed = missed_intervals(seen_s, interval_s)
    known = replace(known, late_after_s=interval_s * (1 + GRACE_INTERVALS) or _LATE_WITHOUT_AN_INTERVAL_S)
    if missed is None and seen_s > _LATE_WITHOUT_AN_INTERVAL_S:
        reason = "No checkpoint interval is known, and its newest copy is over a day old."
        return replace(known, state=TierState.LATE, reason=reason)
    return replace(known, state=TierState.LATE if missed else TierState.GOOD, missed_intervals=missed)


def read_tiers(cluster: Cluster, now: float) -> list[TierStatus]:
    """List all stores once, side by side. One that hangs is unknown."""
    stores = watched_stores(cluster)
    listings = [in_background(partial(list_copies, [store.address])) for store in stores]
    wait(listings, _LISTING_S)
    found = []
    for store, listing in zip(stores, listings, strict=True):
        try:
            found.append(judge_store(store, listing.result(0), now))
        except TimeoutError:
            found.append(store.unknown(f"No answer within {duration(_LISTING_S)}."))
        except SpareplanError as error:
            found.append(store.unknown(str(error)))
    return found
