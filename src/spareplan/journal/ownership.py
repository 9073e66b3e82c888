"""Which host may write a journal that lies on a shared file system whose locks stop at the host.

SQLite trusts its locks, so writers on two hosts would corrupt such a file. The first host to write it owns
it, and every other writes a journal of its own beside it.
"""

from __future__ import annotations

import logging
import os
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

_log = logging.getLogger(__name__)
_MOUNTS = Path("/proc/self/mountinfo")
_HOST_ONLY_LOCKS = frozenset({"nolock", "local_lock=all", "local_lock=posix", "localflock"})
"""Mount options of NFS and of Lustre."""


def belongs_to_another_host(journal: Path) -> bool:
    owner = _owner_link(journal)
    return owner.is_symlink() and _has_host_only_locks(journal.parent) and str(owner.readlink()) != _host()


def file_to_write(journal: Path) -> Path:
    """The journal itself, unless another host owns it. Its folder must exist."""
    if not _has_host_only_locks(journal.parent):
        return journal
    with suppress(FileExistsError):
        _owner_link(journal).symlink_to(_host())  # Making a link is atomic, with or without locks.
    return _own_file(journal) if belongs_to_another_host(journal) else journal


@cache
def _own_file(journal: Path) -> Path:
    """It is cached so that the warning is given once."""
    own = journal.with_name(f"{journal.stem}.{_host()}{journal.suffix}")
    _log.warning(
        "%s belongs to %s, and its file system has no locks between hosts. This host's events go to %s: "
        "add them with `spareplan journal merge` there.",
        journal,
        _owner_link(journal).readlink(),
        own.name,
    )
    return own


def _owner_link(journal: Path) -> Path:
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
