"""A worker's activity: where its processes are, and whether they move. A reading takes about a second.

It reads /proc, and asks Python processes for their stacks. A *task* is a process that trains: a Python
process that is neither a launcher nor one that a task has started to load data or compile.

Two readings have the same *fingerprint* only if nothing moved in or between them. These count as motion:

- another stack, down to its line numbers, or another set of processes;
- another position or size of an open data file, or more bytes read;
- CPU time, in a program that is not Python, in a compiler, or in a Python process that is seen to get on.

Output is no motion, and nor is the CPU time of a process that stays at one line: waiting for a GPU spins.
"""

from __future__ import annotations

import os
import random
import re
import stat
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .orders import Json
from .processes import descendants
from .stack_reader import Stack, StackReader, StackSample, ThreadState, sample_stacks

_SAMPLES = 10
_LONGEST_S = 8.0
"""After this no further sample is begun, since the supervisor stops waiting."""
_MEAN_PAUSE_S = 0.08
_STACKS_BYTES = 16_000
_SIGNATURE_FRAMES = 12
_BUSY_SHARE = 0.05
"""Of a core."""
_MANY_FAULTS = 200
"""Page faults in one reading, which a process makes by filling new memory or reading a mapped file."""
_THREAD_READ_BITS = 24
"""What other threads than the main one read counts in units of 16 MiB, since monitors read /proc for ever."""

_LAUNCHER = re.compile(
    r"torch/distributed/(run|launch)\.py|accelerate/commands/|deepspeed/launcher/|fault_tolerance/launcher"
)
_WAITS_FOR_CHILD = re.compile(r"/subprocess\.py$|/multiprocessing/(spawn|popen_fork)\.py$")
_SERVES_A_TASK = re.compile(
    r"torch/utils/data/_utils/worker\.py|/compile_worker/|/concurrent/futures/process\.py"
    r"|/multiprocessing/(resource_tracker|forkserver)\.py|/wandb/sdk/service/"
)
_COMPILER = re.compile(
    r"torch/_dynamo/convert_frame|torch/_inductor/(compile_fx|async_compile|compile_worker)|cpp_extension\.py"
    r"|triton/compiler/|triton/runtime/autotuner|jax/_src/compiler|numba/core/compiler"
)
_COLLECTIVE_FILE = re.compile(r"torch/distributed/(distributed_c10d|_functional_collectives)\.py")
_COLLECTIVE = re.compile(
    r"backward|barrier|all_?(reduce|gather)|reduce_scatter|broadcast|_sync_(module_)?buffers"
)
_NO_DATA = re.compile(r"^/(dev|proc|sys)/|^/memfd:|/spareplan-stack-|\.(log|out|err|wandb)$|tfevents|/wandb/")
_TEXT_FILE = re.compile(r"\.(txt|csv|jsonl)$")
_FROZEN = {"D": "it waits in the kernel, as for a disk or a driver", "T": "it is stopped"}
"""The states in which a process handles no signal."""
_MONITORS = ("wandb", "gpu_stats", "nvidia-smi", "dcgmi", "tee")
"""Programs that run beside a task for ever, whether or not it works."""


class _Process:
    """One process, as it is seen during one reading."""

    def __init__(self, pid: int) -> None:
        self.pid, self._proc = pid, Path(f"/proc/{pid}")
        self.name = (self._proc / "comm").read_text(errors="replace").strip()
        self.first = self.last = self._usage()
        self.busy = False
        self._runnable: list[bool] = []
        self.rank = self._rank()
        self.samples: list[StackSample] = []

    def note_state(self) -> None:
        """On an overloaded node, a process that works mostly waits for a core."""
        with suppress(OSError):
            self._runnable.append(ThreadState.of(self.pid).state == "R")

    def finish(self, elapsed_s: float) -> None:
        with suppress(OSError):
            self.last = self._usage()
        used_s = (self.last.ticks - self.first.ticks) / os.sysconf("SC_CLK_TCK")
        self.busy = used_s >= _BUSY_SHARE * elapsed_s or 2 * sum(self._runnable) > len(self._runnable)

    @property
    def stack(self) -> Stack:
        """Where it mostly is."""
        return Counter(each.stack for each in self.samples).most_common(1)[0][0] if self.samples else ()

    @property
    def signature(self) -> str:
        """The functions that it was in throughout, innermost first. A few stray samples are left out."""
        calls = [tuple(frame.function for frame in reversed(each.stack)) for each in self.samples]
        outer = Counter(each[:depth] for each in calls for depth in range(len(each) + 1))
        shared = max((each for each, count in outer.items() if count >= 0.7 * len(calls)), key=len)
        return " < ".join(shared[::-1][:_SIGNATURE_FRAMES])

    @property
    def waiting(self) -> float:
        return sum(_is_collective(each.stack) for each in self.samples) / len(self.samples)

    @property
    def is_frozen(self) -> bool:
        return not self.samples and {self.first.state, self.last.state} <= set(_FROZEN)

    def runs(self, files: re.Pattern[str]) -> bool:
        return any(files.search(frame.file) for frame in self.stack)

    def position(self) -> list[object]:
        """All that would differ in another reading if the process had moved."""
        seen: list[object] = [self.pid, self.stack, self.last.child_faults]
        seen += [self._data_files(), self._bytes_read()]
        if self.busy and self._works():
            seen.append(self.last.ticks)
        elif self.busy and all(each.native for each in self.samples):
            seen.append(self.samples[-1].answers)
        return seen

    def _works(self) -> bool:
        """Whether the CPU time that it uses is work, and not a way of waiting."""
        if not self.samples or self.runs(_COMPILER):
            return True
        if len({(each.stack, each.native) for each in self.samples}) > 1:
            return True
        if self.samples[0].native and self.samples[0].answers != self.samples[-1].answers:
            return True
        return self.last.faults - self.first.faults >= _MANY_FAULTS and not _is_collective(self.stack)

    def _usage(self) -> ThreadState:
        """With the CPU time and page faults of all its threads."""
        return ThreadState.parse((self._proc / "stat").read_bytes())

    def _rank(self) -> str:
        with suppress(OSError):
            entries = (self._proc / "environ").read_bytes().decode(errors="replace").split("\0")
            variables = dict(entry.partition("=")[::2] for entry in entries)
            if not (rank := variables.get("RANK")) and "LOCAL_RANK" in variables:
                # Lightning gives the processes that it starts only a local rank.
                return f"{variables.get('NODE_RANK', '')}.{variables['LOCAL_RANK']}"
            return rank or variables.get("SLURM_PROCID", "")
        return ""

    def _data_files(self) -> list[object]:
        files: list[object] = []
        with suppress(OSError):
            for link in sorted((self._proc / "fd").iterdir()):
                with suppress(OSError, IndexError):
                    path = str(link.readlink())
                    if link.name in ("1", "2") or not path.startswith("/") or _NO_DATA.search(path):
                        continue
                    written = link.lstat().st_mode & stat.S_IWUSR
                    if not (written and _TEXT_FILE.search(path)):
                        position = (self._proc / "fdinfo" / link.name).read_bytes().split()[1]
                        files.append((path, position, link.stat().st_size if written else 0))
        return files

    def _bytes_read(self) -> tuple[int, int]:
        with suppress(OSError, IndexError):
            main, whole = (
                int((self._proc / each).read_bytes().split()[1]) for each in (f"task/{self.pid}/io", "io")
            )
            return main, whole >> _THREAD_READ_BITS
        return 0, 0


class ActivityReader:
    """Reads the activity on a thread whenever the supervisor's request has a new serial."""

    def __init__(self, wake_agent: Callable[[], None]) -> None:
        self._wake_agent, self._serial = wake_agent, 0
        self._thread: threading.Thread | None = None
        self._answers: list[Json] = []

    def pass_over(self, serial: int) -> None:
        """Leave this request unanswered, since it was about an earlier worker."""
        self._serial, self._answers = serial, []

    def answer(self, serial: int, worker: Callable[[], list[int]]) -> Json | None:
        """The fields of `WorkerActivity`, once for each that has been taken. It never waits."""
        if serial != self._serial and not (self._thread and self._thread.is_alive()):
            self._serial = serial
            self._thread = threading.Thread(
                target=self._take, args=[serial, worker(), self._answers], daemon=True
            )
            self._thread.start()
        return self._answers.pop(0) if self._answers else None

    def _take(self, serial: int, pids: list[int], answers: list[Json]) -> None:
        answers.append({"serial": serial, **take(pids)})
        self._wake_agent()


def take(pids: list[int]) -> Json:
    """The activity of these processes and their descendants. A file system can block it, so use a thread.

    `stacks` is text for people. `signature` names the functions that the tasks are in, one line for each that
    differs, and `ranks` gives each task's line by its `RANK`. `waiting` is the share of the time that the
    least waiting task spends in collectives. Those are empty, or None, if no task answers.
    `frozen` says that a process could not answer, since it is stopped or waits in the kernel.
    """
    processes = _observe(pids)
    tasks = _tasks(processes)
    moving = [each.position() for each in processes]
    return {
        "stacks": _describe(processes, tasks),
        "signature": "\n".join(sorted({task.signature for task in tasks})),
        "ranks": {task.rank: task.signature for task in tasks},
        "fingerprint": f"{zlib.crc32(ascii(moving).encode()):08x}",
        "waiting": min((task.waiting for task in tasks), default=None),
        "frozen": any(each.is_frozen for each in processes),
    }


def _observe(pids: list[int]) -> list[_Process]:
    family = set(pids)
    covered: set[int] = set()
    for pid in pids:
        if pid not in covered:
            covered.update(descendants(pid))
    processes, started_at = {}, time.monotonic()
    for pid in sorted(family | covered):
        with suppress(OSError):
            process = _Process(pid)
            if not process.name.startswith(_MONITORS) and process.first.state != "Z":
                processes[pid] = process
    opened = [reader for pid in processes if (reader := StackReader.find(pid))]
    try:
        readers, misses = opened, Counter[int]()
        for _ in range(_SAMPLES):
            if time.monotonic() > started_at + _LONGEST_S:
                break
            for process in processes.values():
                process.note_state()
            samples = sample_stacks(readers)
            for pid, sample in samples.items():
                processes[pid].samples.append(sample)
            misses.update(reader.pid for reader in readers if reader.pid not in samples)
            readers = [reader for reader in readers if misses[reader.pid] < 2]
            # At random, so that samples do not keep in time with the steps.
            time.sleep(random.uniform(0, 2 * _MEAN_PAUSE_S))
    finally:
        for reader in opened:
            reader.close()
    for process in processes.values():
        process.finish(time.monotonic() - started_at)
    return list(processes.values())


def _tasks(processes: list[_Process]) -> list[_Process]:
    by_pid = {each.pid: each for each in processes}

    def ancestors(process: _Process) -> list[_Process]:
        parent = by_pid.get(process.first.parent)
        return [parent, *ancestors(parent)] if parent else []

    python = [each for each in processes if each.samples and not each.runs(_SERVES_A_TASK)]
    parents = {ancestor.pid for each in python for ancestor in ancestors(each)}
    candidates = [
        each
        for each in python
        if not each.runs(_LAUNCHER) and not (each.pid in parents and _waits_for_child(each.stack))
    ]
    return [
        each
        for each in candidates
        if not any(ancestor in candidates and ancestor.rank == each.rank for ancestor in ancestors(each))
    ]


def _waits_for_child(stack: Stack) -> bool:
    return any(_WAITS_FOR_CHILD.search(frame.file) for frame in stack[:3])


def _is_collective(stack: Stack) -> bool:
    return any(
        _COLLECTIVE_FILE.search(frame.file) or _COLLECTIVE.search(frame.function) for frame in stack[:3]
    )


def _describe(processes: list[_Process], tasks: list[_Process]) -> str:
    """Processes at the same place share an entry. Tasks come first, and the rarest place first of all."""
    if not any(each.samples or each.name.startswith("python") for each in processes):
        return ""
    groups: dict[tuple[bool, str], list[str]] = {}
    for each in processes:
        frames = "".join(
            f'  File "{file}", line {line}, in {function}\n' for file, line, function in each.stack
        )
        label = f"rank {each.rank}" if each in tasks and each.rank else each.name
        groups.setdefault((each not in tasks, frames or _why_no_stack(each)), []).append(
            f"{label} (pid {each.pid})"
        )
    entries = [
        f"{', '.join(labels[:16])}{' and more' if len(labels) > 16 else ''}, innermost call first:\n{frames}"
        for (_, frames), labels in sorted(groups.items(), key=lambda item: (item[0][0], len(item[1])))
    ]
    text, room = [], _STACKS_BYTES
    for index, entry in enumerate(entries):
        encoded, share = entry.encode(errors="replace"), max(room // (len(entries) - index), min(room, 1500))
        if len(encoded) + 1 > share:
            encoded = encoded[: max(share - 8, 0)].rpartition(b"\n")[0]
            encoded = encoded and encoded + b"\n  ...\n"
        if encoded:
            text.append(encoded.decode())
            room -= len(encoded) + 1
    return "\n".join(text)


def _why_no_stack(process: _Process) -> str:
    return f"  No stack: {_FROZEN.get(process.last.state, 'it is not Python, or does not answer')}\n"
