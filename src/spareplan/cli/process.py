"""Signals and memory settings for the commands that run for long."""

from __future__ import annotations

import ctypes
import gc
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_M_MMAP_THRESHOLD = -3
_LARGE_BYTES = 128 << 10


@contextmanager
def terminated_like_ctrl_c() -> Iterator[None]:
    """Make SIGTERM raise KeyboardInterrupt, so that the command cleans up.

    The handler raises, since setting an event from inside its own wait can deadlock.
    """
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


@contextmanager
def collected_signals() -> Iterator[list[int]]:
    """Collect SIGINT, SIGTERM and SIGHUP in a list, so that none cuts an action short.

    Under nohup, SIGHUP stays ignored.
    """
    signals: list[int] = []
    wanted = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        wanted.append(signal.SIGHUP)
    earlier = {each: signal.signal(each, lambda number, _: signals.append(number)) for each in wanted}
    try:
        yield signals
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def loading_for_good() -> Iterator[None]:
    """Keep the garbage collector off what exists when the block ends, such as the modules that it imports.

    It would go through them all several times while they load, and again in every full collection, during
    which no thread runs.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def give_back_large_blocks() -> None:
    """Holds glibc to its first threshold for mapping a block apart, which it otherwise raises.

    Python rebuilds its megabyte of interned names every few minutes, since each path adds and drops some.
    On the heap, small blocks settle where the old table was, and the next one takes new memory.
    """
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
