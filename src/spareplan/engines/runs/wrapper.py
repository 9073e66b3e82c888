"""The wrapper: one on every node of a run, spares included. It runs what the roster says, and reports.

Each run gets a copy of this file and of workers.py, which need nothing but Python on Linux. So it starts in
milliseconds, and upgrading Spareplan does not touch a run in progress.

usage: wrapper.py RUN_FOLDER ALLOCATION VARIABLE_THAT_NAMES_THE_NODE [--gone]

With --gone it only clears up after the node's last wrapper, and reports that there is none.
"""

from __future__ import annotations

import _socket
import _thread
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

if __package__:
    from spareplan.engines.runs import workers
else:
    sys.path.append(str(Path(__file__).parent))
    import workers  # type: ignore[import-not-found,no-redef]

SAVE_NOW = signal.SIGURG
"""Has the worker save without word from the supervisor. Any process that does not catch it ignores it."""
_FENCE_MARGIN_S = 0.15
_POLL_S = 0.1
_READS_PER_S = 8000
"""Of the roster, by all the workers' wrappers together. Spares always read at full speed."""
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
# These count the wrappers' tasks, spares among them. Frameworks that find them prefer them to RANK.
_MISLEADING = ("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_PROCID", "SLURM_NODEID", "SLURM_NNODES")

Json = dict[str, Any]
_prctl = ctypes.CDLL(None).prctl


def _signal_all(number: int) -> None:
    workers.send(workers.family(os.getpid()), number)


class Wrapper:
    def __init__(self, folder: Path, allocation: str, node: str) -> None:
        self.folder, self.allocation, self.node = folder, allocation, node
        self.spec: Json = json.loads((folder / "run.json").read_bytes())
        self.poll_s = max(_POLL_S, self.spec["slices"] * self.spec["slice"] / _READS_PER_S)
        self.roster: Json = {}
        self.rank = -1
        self.stamp: tuple[int, int, int] | None = None
        self.worker: subprocess.Popen[bytes] | None = None
        self.signalled = 0
        self.urged_at = self.urged_until = 0.0
        self.unread_s = 0
        self.cut_off = self.leaving = False
        self.said: Json = {"serial": 0, "state": "idle", "rank": -1, "generation": 0, "status": 0}
        self.said |= {"exited_at": 0, "present": 1, "deaths": 0}
        self.filed: Json = {}
        self.count = 0
        self.report: Path | None = None

    def serve(self) -> None:
        self._inherit()
        _thread.start_new_thread(self._watch_for_partition, ())
        while not self.leaving and not self.roster.get("ending"):
            with suppress(OSError, ValueError):
                self._read()
                self._obey()
                self._file()
            if self.cut_off and not self.folder.exists():
                break
            time.sleep(_POLL_S if self.rank < 0 else self.poll_s)
        self._stop(workers.GRACE_S, "interrupted")
        self.said["present"] = 0
        with suppress(OSError):
            self._file()

    def _inherit(self) -> None:
        """Take up the report of a wrapper that died here, so that its worker is not quietly run again."""
        for path in (self.folder / "reports").glob(f"allocation={self.allocation},node={self.node},*"):
            self.report = path
            last = dict(pair.split("=") for pair in path.name.split(","))
            self.count = int(last["count"])
            self.said |= {
                key: int(last[key]) for key in ("rank", "generation", "status", "exited_at", "deaths")
            }
            self.said["state"] = last["state"]
            if last["state"] == "running":
                self._kill_orphans()
                # Once may be the engine's doing. Again and again is the program's, as when memory runs out.
                self.said |= {"state": "interrupted", "deaths": self.said["deaths"] + 1}
                if self.said["deaths"] > 1:
                    self._exited(128 + signal.SIGKILL)

    def _kill_orphans(self) -> None:
        """The kernel kills a worker with its wrapper, but not what that worker had started."""
        marks = {
            "SPAREPLAN_RUN": self.spec["id"],
            "SPAREPLAN_RANK": self.said["rank"],
            "SPAREPLAN_GENERATION": self.said["generation"],
        }
        while orphans := workers.born_with(marks):
            workers.send(orphans, signal.SIGKILL)
            time.sleep(0.02)

    def _watch_for_partition(self) -> None:
        """In a thread, since a lost file system hangs. It counts sleeps, so a suspension is no loss."""
        while True:
            time.sleep(1)
            self.unread_s += 1
            if self.unread_s >= self.spec["fence_after_s"]:
                self.cut_off = True
                _signal_all(signal.SIGKILL)

    def _read(self) -> None:
        # Opening, unlike stat, makes a network file system ask its server.
        with (self.folder / "roster.json").open("rb") as file:
            status = os.fstat(file.fileno())
            stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
            if stamp != self.stamp:
                self.roster, self.stamp = json.loads(file.read()), stamp
                seat = (self.allocation, self.node)
                posts = enumerate(self.roster["posts"])
                ranks = (
                    at
                    for at, post in posts
                    if (post["allocation"], post["node"]) == seat and not post["lost"]
                )
                self.rank = next(ranks, -1)
        self.unread_s = 0

    def _obey(self) -> None:
        serial = self.roster["serial"]
        if self.cut_off:
            self._stop(0, "interrupted")
            self.cut_off = False
        if self.worker and (status := self.worker.poll()) is not None and not self.leaving:
            # A program may answer the signal by saving and exiting, which is not the end of its work.
            urged = time.monotonic() < self.urged_until
            self._stop(0, "interrupted" if urged else "exited")
            if not urged:
                self._exited(status if status >= 0 else 128 - status)
        post = self.roster["posts"][self.rank] if self.rank >= 0 else None
        if post is None:
            self._stop(0, "idle")
        elif not post["running"] or self.roster["ending"]:
            self._stop(workers.GRACE_S, "idle")
        elif (self.rank, post["generation"]) != (self.said["rank"], self.said["generation"]):
            self._stop(workers.GRACE_S, "idle")
            if post["after_fence"]:
                time.sleep(self.poll_s + _FENCE_MARGIN_S)
            self._read()
            if self.roster["serial"] != serial or self.leaving:
                return
            self._start(post["generation"])
        self._ask_for_checkpoint()
        workers.reap(self.worker)
        self.said["serial"] = serial

    def _start(self, generation: int) -> None:
        self.urged_at = self.urged_until = 0.0
        self.said |= {"state": "running", "rank": self.rank, "generation": generation, "status": 0}
        try:
            with (self.folder / "logs" / f"rank-{self.rank}.log").open("ab", buffering=0) as log:
                try:
                    self.worker = subprocess.Popen(
                        self.spec["command"],
                        cwd=self.spec["directory"],
                        env=self._environment(generation),
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        process_group=0,
                        preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
                    )
                except OSError as error:
                    log.write(f"spareplan: cannot start on {self.node}: {error}\n".encode(errors="replace"))
                    raise
        except OSError as error:
            self._exited(127 if isinstance(error, FileNotFoundError) else 126)

    def _environment(self, generation: int) -> dict[str, str]:
        rank, size = self.rank, len(self.roster["posts"])
        address, port = self.roster["posts"][0]["address"], self.roster["port"]
        own = {
            "RUN": self.spec["id"],
            "RANK": rank,
            "WORLD_SIZE": size,
            "RENDEZVOUS_ADDRESS": address,
            "RENDEZVOUS_PORT": port,
            "SLICE": rank // self.spec["slice"],
            "SLICE_SIZE": self.spec["slice"],
            "GENERATION": generation,
            "NODE": self.node,
            "RACK": self.roster["posts"][rank]["rack"],
            "SAVED_FILE": self.folder / "saved",
            "ROSTER_FILE": self.folder / "roster.json",
        }
        variables = {
            "PYTHONUNBUFFERED": 1,
            **{name: value for name, value in os.environ.items() if name not in _MISLEADING},
            **{f"SPAREPLAN_{name}": value for name, value in own.items()},
            **workers.launcher_variables(rank, size, address, port),
        }
        return {name: str(value) for name, value in variables.items()}

    def _stop(self, grace_s: float, state: str) -> None:
        """Return only when nothing of the worker is left."""
        if self.worker is None:
            return
        if grace_s:
            _signal_all(signal.SIGTERM)
        started = read_at = time.monotonic()
        while workers.reap(self.worker):
            # A fence cuts the grace short.
            if time.monotonic() >= started + grace_s or (self.rank < 0 and not self.leaving):
                _signal_all(signal.SIGKILL)
            time.sleep(0.02)
            if grace_s and time.monotonic() >= read_at + self.poll_s:
                read_at = time.monotonic()
                with suppress(OSError, ValueError):
                    self._read()
        self.worker, self.said["state"] = None, state

    def _exited(self, status: int) -> None:
        self.said |= {"state": "exited", "status": status, "exited_at": time.time_ns() // 1_000_000}

    def _ask_for_checkpoint(self) -> None:
        saving, timeout_s = self.roster["saving"], self.spec["checkpoint_timeout_s"]
        if not saving or workers.may_be_saving(self.urged_at, saving["saved_at"], timeout_s):
            return
        if saving["serial"] != self.signalled and self._signal_worker():
            self.signalled = saving["serial"]

    def save_now(self, *_: object) -> None:
        asked_at = time.time()
        if self.spec["checkpoint_signal"] and self._signal_worker():
            self.urged_at = asked_at
            self.urged_until = time.monotonic() + self.spec["checkpoint_timeout_s"]

    def _signal_worker(self) -> bool:
        """Only processes with a handler get the signal. It would kill the others, torchrun among them."""
        number = signal.Signals[self.spec["checkpoint_signal"]]
        listeners = (
            [pid for pid in workers.family(os.getpid()) if workers.catches(pid, number)]
            if self.worker
            else []
        )
        workers.send(listeners, number)
        return bool(listeners)

    def _file(self) -> None:
        """A report is the name of an empty file, so that one listing gives the supervisor all of them."""
        if self.said == self.filed:
            return
        words = {"allocation": self.allocation, "node": self.node, "count": self.count + 1, **self.said}
        path = self.folder / "reports" / ",".join(f"{key}={value}" for key, value in words.items())
        if self.report and self.report.exists():
            self.report.rename(path)
        else:
            path.touch()
        self.report, self.filed, self.count = path, dict(self.said), self.count + 1


def main(folder: str, allocation: str, node_variable: str, *flags: str) -> None:
    wrapper = Wrapper(Path(folder), allocation, os.environ[node_variable])
    wrapper.leaving = "--gone" in flags
    # The kernel frees this name when its holder dies. Nothing listens on it.
    seat = _socket.socket(_socket.AF_UNIX)
    try:
        seat.bind(f"\0spareplan/{zlib.crc32(os.fsencode(folder))}/{allocation}/{wrapper.node}"[:107])
    except OSError:
        return
    # Whoever started this does not stay to hear why it crashed.
    with suppress(OSError), (wrapper.folder / "logs" / "wrappers.log").open("ab") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGTERM, lambda *_: setattr(wrapper, "leaving", True))
    signal.signal(SAVE_NOW, wrapper.save_now)
    # Signals sent to the whole job are for the workers. A handler, unlike SIG_IGN, is not inherited.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    wrapper.serve()


if __name__ == "__main__":
    main(*sys.argv[1:])
