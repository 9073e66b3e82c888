"""Which host may write a journal that lies on a shared file system whose locks stop at the host.

SQLite trusts its locks, so writers on two hosts would corrupt such a file. The first host to write it owns
it. On any other, a run records in a journal of its own beside it, and what must be read back is refused.
"""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

_MOUNTS = Path("/proc/self/mountinfo")
_HOST_ONLY_LOCKS = frozenset({"nolock", "local_lock=all", "local_lock=posix", "localflock"})
"""Mount options of NFS and of Lustre."""


def belongs_to_another_host(journal: Path) -> bool:
    owner = owner_link(journal)
    return owner.is_symlink() and _has_host_only_locks(journal.parent) and str(owner.readlink()) != _host()


def claim(journal: Path) -> str | None:
    """Become its owner if it needs one and has none. Returns the other host that owns it, if one does."""
    if not _has_host_only_locks(journal.parent):
        return None
    with suppress(FileExistsError):
        owner_link(journal).symlink_to(_host())  # Making a link is atomic, with or without locks.
    owner = str(owner_link(journal).readlink())
    return None if owner == _host() else owner


def file_of_this_host(journal: Path) -> Path:
    return journal.with_name(f"{journal.stem}.{_host()}{journal.suffix}")


def owner_link(journal: Path) -> Path:
    return journal.with_suffix(".host")


def _host() -> str:
    return socket.gethostname()


@cache
def _has_host_only_locks(folder: Path) -> bool:
    device = folder.stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = _MOUNTS.read_text(errors="replace").splitlines() if _MOUNTS.exists() else []
    return any(
        line.split()[2] == number and not _HOST_ONLY_LOCKS.isdisjoint(line.split()[-1].split(","))
        for line in mounts
    )
