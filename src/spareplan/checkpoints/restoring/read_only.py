"""A program that runs a command with some folders read-only.

    read_only.py SCRATCH FOLDER... -- [COMMAND...]

It mounts each folder that exists over itself, in a mount namespace that only the command and its children
see. SCRATCH stays writable, even inside one of them. With no command, its exit status says whether this host
allows that.

It is a program of its own, since a process with threads cannot enter a user namespace. It also runs on a
job's nodes, so it must keep to Python 3.9's standard library.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from pathlib import Path

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x80000
_LOCKED_FLAGS = os.ST_NOSUID | 0x4 | 0x8
"""nosuid, nodev and noexec, which a remount in a user namespace must keep."""


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")


def _mount(folder: str, flags: int) -> None:
    _call("mount", os.fsencode(folder), os.fsencode(folder), None, ctypes.c_ulong(flags), None)


def _enter_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", _CLONE_NEWNS)
    except OSError:  # Only root may do that without a user namespace.
        _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount("/", _MS_REC | _MS_SLAVE)


def _main(arguments: list[str]) -> None:
    end = arguments.index("--")
    (scratch, *folders), command = arguments[:end], arguments[end + 1 :]
    _enter_namespace()
    _mount(scratch, _MS_BIND | _MS_REC)
    for folder in filter(os.path.isdir, folders):
        _mount(folder, _MS_BIND | _MS_REC)
        _mount(folder, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | (os.statvfs(folder).f_flag & _LOCKED_FLAGS))
    os.chdir(Path.cwd())  # Relative paths must go through the new mounts too.
    if command:
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvp(command[0], command)


if __name__ == "__main__":
    try:
        _main(sys.argv[1:])
    except (OSError, AttributeError) as error:  # Other systems than Linux have no `unshare`.
        sys.exit(str(error))
