"""`NodeTester`: runs the test that the orders ask for, while the node has no worker.

Orders say only which test to run. The preflight command is the run's own, from its spec or its pod, and the
pair test's program is part of the agent.
"""

from __future__ import annotations

import json
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
import zlib
from contextlib import suppress
from typing import IO

from . import GRACE_S, PAIR_TEST_S, WORKER_PYTHON_VARIABLE
from .orders import Json, NodeTestOrder, Wakeup, WorkerSettings
from .pair_test import RESULT
from .processes import Children, descendants, lead_group_and_die_with_parent, signal_all, started_with
from .python_command import UnsupportedCommandError, read_command

TIMED_OUT = 124
_TAIL_BYTES, _LINE_CHARACTERS = 8 << 10, 300
_DRAIN_S = 1.0
_MARK = "SPAREPLAN_NODE_TEST"
"""A variable by which a test's processes are found, whoever is their parent by then."""


class NodeTester:
    """Runs one test at a time, as a side process of the agent."""

    def __init__(self, children: Children, wakeup: Wakeup) -> None:
        self._children, self._wakeup = children, wakeup
        self._test: _RunningTest | None = None
        self.report: Json = {"serial": 0}
        """The fields of `NodeTestReport`, for the last test that ended."""

    def tend(self, order: NodeTestOrder | None, settings: WorkerSettings) -> None:
        """Start, watch or stop a test, so that it is the one ordered. It never waits for a test to finish."""
        if self._test and self._test.order != order:
            self.stop()
        if test := self._test:
            status = self._children.statuses.get(test.pid) if test.pid not in self._children.side else None
            if status is not None or time.monotonic() >= test.began_at + test.limit_s:
                self.stop()
                self.report = test.report(status)
        elif order and order.serial != self.report["serial"]:
            try:
                self._test = _RunningTest(order, settings)
                self._children.side.add(self._test.pid)
            except OSError as error:
                # With no Python at all, a pair test says nothing of the node.
                status = os.EX_UNAVAILABLE if order.pair and isinstance(error, FileNotFoundError) else 126
                self.report = {"serial": order.serial, "status": status, "line": f"cannot start: {error}"}

    def stop(self) -> None:
        """Kill all that the test has started, and wait for it to let go of the GPUs, but not for ever."""
        if (test := self._test) is None:
            return
        self._test, give_up_at = None, time.monotonic() + GRACE_S
        killed: set[int] = set()
        while time.monotonic() < give_up_at:
            self._children.reap()
            tree = [test.pid, *descendants(test.pid)] if test.pid in self._children.side else []
            left = [*tree, *started_with(test.mark)]
            # A killed process loses its environment, and so its mark, before it closes its files.
            if not left and killed.isdisjoint(descendants(os.getpid(), zombies=True)):
                break
            killed.update(left)
            signal_all(left, signal.SIGKILL)
            self._wakeup.wait(0.02)
        self._children.statuses.pop(test.pid, None)


class _RunningTest:
    """The process of one test, and the end of its output. It raises OSError if it cannot be started."""

    def __init__(self, order: NodeTestOrder, settings: WorkerSettings) -> None:
        self.order, self.began_at, self._tail = order, time.monotonic(), b""
        self.limit_s = PAIR_TEST_S if order.pair else settings.preflight_timeout_s
        place = os.fsencode(f"{settings.directory}/{settings.id}/{order.node}")
        self.mark: dict[str, object] = {_MARK: zlib.crc32(place)}
        # An agent that died here may have left some.
        signal_all(started_with(self.mark), signal.SIGKILL)
        variables = {**self.mark, "SPAREPLAN_RUN": settings.id, "SPAREPLAN_NODE": order.node}
        command = ["/bin/sh", "-c", settings.preflight or ""]
        if python := _workers_python(settings):
            variables[WORKER_PYTHON_VARIABLE] = python
        if pair := order.pair:
            source = pkgutil.get_data(__package__, "pair_test.py") or b""
            command = [python or "python3", "-c", source.decode()]
            variables |= {
                "NODE_RANK": pair["rank"],
                "MASTER_ADDR": pair["address"],
                "MASTER_PORT": pair["port"],
            }
        process = subprocess.Popen(
            command,
            cwd=settings.directory,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **{name: str(it) for name, it in variables.items()}},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            preexec_fn=lead_group_and_die_with_parent,
        )
        process.returncode = 0  # `Children` reaps it, so Popen must not try.
        self.pid = process.pid
        self._reader = threading.Thread(target=self._read, args=[process.stdout], daemon=True)
        self._reader.start()

    def report(self, status: int | None) -> Json:
        """Call it once the test has been stopped. `status` is None if it ran out of time."""
        took_s = round(time.monotonic() - self.began_at, 2)
        self._reader.join(_DRAIN_S)
        output = self._tail.decode(errors="replace").strip()
        report: Json = {"serial": self.order.serial, "status": status, "took_s": took_s}
        if status is None:
            report.update(status=TIMED_OUT, timed_out=True)
        report["line"] = (output.splitlines() or [""])[-1].strip()[:_LINE_CHARACTERS]
        if status != 0:
            what = "a pair test" if self.order.pair else "the preflight command"
            with suppress(OSError):
                print(
                    f"spareplan: {what} failed on {self.order.node}:\n{output}", file=sys.stderr, flush=True
                )
        elif self.order.pair:
            with suppress(ValueError):
                report["times"] = json.loads(output.rpartition(RESULT)[2].partition("\n")[0])
        return report

    def _read(self, output: IO[bytes]) -> None:
        with output:
            while piece := output.read(1 << 16):
                self._tail = (self._tail + piece)[-_TAIL_BYTES:]


def _workers_python(settings: WorkerSettings) -> str | None:
    """The interpreter that the worker's command names, which has the run's PyTorch."""
    try:
        return read_command(settings.command, settings.directory).python[0] if settings.command else None
    except UnsupportedCommandError:
        return None
