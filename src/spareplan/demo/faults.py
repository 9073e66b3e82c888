"""The faults that the demo causes in the job's files and processes. The trainer has no part in them."""

from __future__ import annotations

import os
import resource
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def flip_bit(path: Path) -> None:
    """Flip the lowest bit of the file's last float32.

    The file stays well formed, so only a checksum or a recorded hash can tell.
    """
    with path.open("r+b") as file:
        content = file.read()
        file.seek(len(content) - 4)
        file.write(bytes([content[-4] ^ 1]))


@contextmanager
def stalled_read(path: Path, wait_for: Callable[[Callable[[], bool]], object]) -> Iterator[None]:
    """Make the next read of a file block until the context ends. Later reads find the file as it was.

    A pipe with one byte in it takes the file's place, until a reader has taken that byte and waits for more.
    """
    pipe, kept = path.with_suffix(".pipe"), path.with_suffix(".kept")
    os.mkfifo(pipe)
    with pipe.open("r+b", buffering=0) as stalled:
        stalled.write(b"\0")
        kept.hardlink_to(path)
        pipe.replace(path)
        wait_for(lambda: not select.select([stalled], [], [], 0)[0])
        kept.replace(path)
        yield


def limit_file_size(pid: int, size_bytes: int) -> None:
    """Make a process's writes fail beyond this size of a file, as they do when a quota runs out."""
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size_bytes, size_bytes))


def is_frozen(pid: int) -> bool:
    """Whether the process exists, and a signal has stopped it."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] == b"T"
    except (OSError, IndexError):
        return False
