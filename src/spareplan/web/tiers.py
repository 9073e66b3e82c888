"""Lists each checkpoint store in the background, for the page, the API and the metrics."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from spareplan.checkpoints.catalog.listing import Listing, list_copies
from spareplan.control.tiers import (
    TierState,
    TierStatus,
    WatchedStore,
    judge_store,
    stated_intervals_s,
    watched_stores,
)
from spareplan.spec.cluster import Cluster
from spareplan.system.units import MINUTE
from spareplan.web.incidents import moment
from spareplan.web.polling import NOT_READ_YET, BackgroundReader

_LEAST_PERIOD_S, _MOST_PERIOD_S = 1.0, 30.0
_VALID_S = 5 * MINUTE


class TierWatch:
    """Lists each store in the background, and judges the latest listings."""

    def __init__(self, cluster: Cluster | None, stop: threading.Event) -> None:
        self._tiers = [tier.name for tier in cluster.storage] if cluster else []
        self._stores = watched_stores(cluster) if cluster else []
        # No longer than any job says that it takes between checkpoints.
        stated_s = stated_intervals_s(cluster) if cluster else []
        self._period_s = max(_LEAST_PERIOD_S, min([_MOST_PERIOD_S, *stated_s]))
        self._answered_at = {store.address: time.time() for store in self._stores}
        self._polls = {
            address: BackgroundReader(partial(self._list, address), self._period_s, _VALID_S, stop)
            for address in list(self._answered_at)
        }

    def tiers(self, now: float) -> Iterator[TierStatus]:
        for tier in dict.fromkeys([*self._tiers, *(store.tier for store in self._stores)]):
            stores = [store for store in self._stores if store.tier == tier]
            if not stores:
                yield TierStatus(tier, TierState.UNWATCHED, reason=f"Set storage.{tier}.stores.")
            yield from (self._judged(store, now) for store in stores)

    def listed(self, now: float) -> list[TierStatus]:
        """The same, without the stores whose first listing is still under way."""
        return [it for it in self.tiers(now) if it.reason != NOT_READ_YET]

    def _list(self, address: str) -> Listing:
        listing = list_copies([address])
        if not listing.stores[0].error:
            self._answered_at[address] = time.time()
        return listing

    def _judged(self, store: WatchedStore, now: float) -> TierStatus:
        reading = self._polls[store.address].latest()
        if reading.value is None:
            status = store.unknown(reading.unknown_because)
        else:
            status = judge_store(store, reading.value, now, period_s=self._period_s)
        if status.state is TierState.UNKNOWN:
            return replace(status, unknown_since=moment(self._answered_at[store.address]))
        return status
