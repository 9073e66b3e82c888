"""How far a store is behind training: what would be lost if it were the only one left."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from spareplan.checkpoints.catalog.manifests import Manifest
from spareplan.checkpoints.stores.protocol import Space

# A store needs room for the next copy before it lets an old one go. Less than twice that is running out.
_ROOM_WANTED = 2
_CLOCKS_DIFFER_S = 60.0
GRACE_INTERVALS = 0.5


@dataclass(frozen=True)
class Lag:
    """How far one store is behind training.

    What is unknown is None, as all of it is for a store without a good copy.
    """

    age_s: float | None = None
    """Since the newest good checkpoint was saved, not since it was copied.

    One from the future does not count.
    """
    interval_s: float | None = None
    missed_intervals: int | None = None
    free_bytes: int | None = None
    room_for_copies: int | None = None
    running_out: bool | None = None


def lag(good: Sequence[Manifest], space: Space | None, now: datetime, interval_s: float | None = None) -> Lag:
    """Work out how far a store is behind training, and how many more copies it has room for.

    `good` is newest first. Without a stated interval, the one that the checkpoints have kept is used.
    """
    free = space.free if space and space.total else None
    age_s = next((age for one in good if (age := age_of(one.saved_at, now)) is not None), None)
    if age_s is None:
        return Lag(interval_s=interval_s, free_bytes=free)
    interval_s = interval_s or next((one.interval_ms / 1000 for one in good if one.interval_ms), None)
    room = None if free is None else free // max(good[0].stored_size, 1)
    return Lag(
        age_s=age_s,
        interval_s=interval_s,
        missed_intervals=missed_intervals(age_s, interval_s),
        free_bytes=free,
        room_for_copies=room,
        running_out=None if room is None else room < _ROOM_WANTED,
    )


def age_of(saved_at: datetime, now: datetime) -> float | None:
    """Seconds since the save. None if its time lies in the future, since a wrong clock says nothing."""
    age_s = (now - saved_at).total_seconds()
    return max(age_s, 0.0) if age_s > -_CLOCKS_DIFFER_S else None


def missed_intervals(age_s: float, interval_s: float | None) -> int | None:
    """How many checkpoints are overdue, or None if the interval is unknown.

    A checkpoint takes time to save and to copy, so it is missed only when it is half an interval late.
    """
    return max(math.floor(age_s / interval_s - GRACE_INTERVALS), 0) if interval_s else None
