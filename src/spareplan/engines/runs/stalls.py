"""What `status` shows as a run's `stalled`: the supervisor's own word, for as long as it has a supervisor."""

from __future__ import annotations

import time
from collections.abc import Collection
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

from spareplan.engines.runs.lease import seems_supervised
from spareplan.system.watchdog import in_background

REFRESH_S = 60.0
"""A supervisor repeats its word at least this often."""
_STALE_S = 3 * REFRESH_S
_LOOK_S = 2.0
WAITING = "waiting for nodes"
NO_SUPERVISOR = "no supervisor"
UNREPORTED = "unknown, since no supervisor has reported"


def stalled_text(said: str | None, *, supervised: bool | None) -> str | None:
    """Why no work is being done. `supervised` is None where that cannot be told."""
    if supervised is None:
        return UNREPORTED
    return said if supervised else NO_SUPERVISOR


def stalled_since(said: float, reported_at: float, *, supervised: bool | None) -> float | None:
    """When the stall began: by the supervisor's word, or else when that supervisor last reported."""
    return (said if supervised else reported_at) or None


def is_recent(reported_at: float, now: float) -> bool | None:
    """Whether a supervisor that last reported then is alive. None if none has reported."""
    return now - reported_at < _STALE_S if reported_at else None


class LeaseReader:
    """Reads the leases in runs' folders, which tell sooner than the scheduler does. It never hangs."""

    def __init__(self) -> None:
        self._reading: tuple[Future[dict[str, bool]], float] | None = None
        """The last read, and the time until which it is waited for."""

    def supervised(self, folders: Collection[str]) -> dict[str, bool]:
        """Whether each run has a supervisor. A folder that cannot be read in time is left out."""
        if not folders:
            return {}
        # Two loops of `serve` may ask at once, and then share a read.
        if self._reading is None or self._reading[0].done():
            self._reading = in_background(lambda: _read_leases(folders)), time.monotonic() + _LOOK_S
        reading, until = self._reading
        return reading.result() if wait([reading], max(0.0, until - time.monotonic())).done else {}


def _read_leases(folders: Collection[str]) -> dict[str, bool]:
    found = {}
    for folder in folders:
        with suppress(OSError, ValueError, LookupError, TypeError):
            found[folder] = seems_supervised(Path(folder))
    return found
