"""Keeps the memory of a process that runs for months from creeping."""

from __future__ import annotations

import ctypes
from contextlib import suppress

_M_MMAP_THRESHOLD = -3
_LARGE_BYTES = 128 << 10


def give_back_large_blocks() -> None:
    """Holds glibc to its first threshold for mapping a block apart, which it otherwise raises.

    Python rebuilds its megabyte of interned names every few minutes, since each path adds and drops some.
    On the heap, small blocks settle where the old table was, and the next one takes new memory.
    """
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
