"""A worker's processes, as its wrapper finds, signals and reaps them.

A copy goes beside each wrapper, on Kubernetes too. So it needs Python 3.9, and nothing installed.
"""

from __future__ import annotations

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

GRACE_S = 5.0
_ANSWER_S = 30.0


def may_be_saving(urged_at: float, saved_at: float | None, timeout_s: float) -> bool:
    """Whether the save that an emergency asked for will also answer the supervisor, who saw `saved_at`.

    A second signal would start a second save, which the stop would then cut short. It is only put off, so a
    worker that missed the first, or that reports no save, still gets it with time to spare.
    """
    return (saved_at or 0.0) < urged_at and time.time() < urged_at + min(_ANSWER_S, timeout_s / 2)


def family(root: int) -> list[int]:
    """The living descendants of a process. Launchers such as torchrun put theirs in new sessions."""
    children: dict[int, list[int]] = {}
    for entry in os.scandir("/proc"):
        if entry.name.isdigit():
            with suppress(OSError, ValueError), open(f"{entry.path}/stat", "rb") as file:  # noqa: PTH123
                state, parent = file.read().rpartition(b")")[2].split()[:2]
                if state != b"Z":
                    children.setdefault(int(parent), []).append(int(entry.name))
    found = [root]
    for pid in found:
        found.extend(children.get(pid, ()))
    return found[1:]


def born_with(variables: dict[str, object]) -> list[int]:
    """The living processes that started with all these in their environment, whoever is their parent now."""
    wanted = {os.fsencode(f"{name}={value}") for name, value in variables.items()}
    found = []
    for entry in os.scandir("/proc"):
        with suppress(OSError):
            if entry.name.isdigit() and wanted <= set(Path(entry.path, "environ").read_bytes().split(b"\0")):
                found.append(int(entry.name))
    return found


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def catches(pid: int, number: int) -> bool:
    with suppress(OSError, IndexError):
        mask = Path(f"/proc/{pid}/status").read_bytes().split(b"SigCgt:")[1].split()[0]
        return bool(int(mask, 16) >> (number - 1) & 1)
    return False


def reap(worker: subprocess.Popen[bytes] | None) -> bool:
    """Whether any child is left. Orphans come to the wrapper, so no child means no descendant."""
    try:
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if worker and ended.si_pid == worker.pid:
                worker.wait()
            else:
                os.waitpid(ended.si_pid, 0)
    except ChildProcessError:
        return False
    return True


def launcher_variables(rank: int, size: int, address: str, port: int) -> dict[str, object]:
    """What torchrun reads, and what a program that is started without it reads."""
    launcher = {"NODE_RANK": rank, "MASTER_ADDR": address, "MASTER_PORT": port}
    return {
        **{f"PET_{name}": value for name, value in {**launcher, "NNODES": size}.items()},
        **launcher,
        "RANK": rank,
        "WORLD_SIZE": size,
        "LOCAL_RANK": 0,
        "LOCAL_WORLD_SIZE": 1,
    }
