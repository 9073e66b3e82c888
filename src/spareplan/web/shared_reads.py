"""Reads that a request asks for, each on its own thread, so that a hung file system holds up nothing else."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from spareplan.system.errors import UnreachableError
from spareplan.system.watchdog import in_background

T = TypeVar("T")
_MOST_AT_ONCE = 8


class StillReadingError(UnreachableError):
    """A read has not returned yet. It goes on, and a later request gets its result."""


class SharedReads:
    """Requests for the same thing share one read, and for a while its result."""

    def __init__(self, patience_s: float) -> None:
        self._patience_s, self._lock = patience_s, threading.Lock()
        self._reads: dict[Hashable, Future[tuple[Any, float]]] = {}
        """Each gives a result, and the time until which that may be given again."""

    def get(self, key: Hashable, read: Callable[[], T], fresh_s: float) -> T:
        """A read that outlasted its request is kept for as long again, so that the next request gets it."""

        def timed() -> tuple[T, float]:
            began_at = time.monotonic()
            result, took_s = read(), time.monotonic() - began_at
            return result, time.monotonic() + max(fresh_s, took_s if took_s > self._patience_s else 0.0)

        with self._lock:
            self._reads = {name: it for name, it in self._reads.items() if not _is_spent(it)}
            if key not in self._reads and sum(not it.done() for it in self._reads.values()) < _MOST_AT_ONCE:
                self._reads[key] = in_background(timed)
            future = self._reads.get(key)
        if future is None or wait([future], self._patience_s).not_done:
            raise StillReadingError(
                "the records are still being read",
                hint="Try again soon. If it lasts, check the scheduler and the runs' file system.",
            )
        result: T = future.result()[0]
        return result


def _is_spent(future: Future[tuple[Any, float]]) -> bool:
    return future.done() and (future.exception() is not None or future.result()[1] <= time.monotonic())
