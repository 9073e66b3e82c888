"""`LeaseWatchdog`: the process that kills a worker whose lease has lapsed.

Other nodes take an agent's silence to mean that its worker is dead. That must hold also when the agent is
stopped, swapped out or killed, so the agent itself only moves a deadline on, in memory that the two share.
"""

from __future__ import annotations

import math
import mmap
import os
import select
import signal
import time
import warnings
from contextlib import suppress

from . import WORKER_ID_VARIABLE
from .processes import Children, descendants, signal_all, started_with

FROZEN_S = 0.7
"""How long a worker is frozen before it is killed. A job that was suspended whole renews in that time."""
_LOOK_S = 0.5
_DEADLINE, _FIRED = 0, 1


class LeaseWatchdog:
    """Watches one worker at a time, as a side process of the agent."""

    def __init__(self, children: Children) -> None:
        self._children = children
        self._shared = memoryview(mmap.mmap(-1, 16)).cast("d")
        self._running: tuple[int, int] | None = None
        self.extend(math.inf)

    @property
    def fired(self) -> bool:
        """Whether it has killed the present worker."""
        return bool(self._shared[_FIRED])

    def extend(self, deadline: float) -> None:
        """Set the monotonic time until which a worker may run. Safe to call from any thread."""
        self._shared[_DEADLINE] = deadline

    def start(self, worker_id: str) -> None:
        """Call it before the worker starts. Should the agent die, the worker is known by this id."""
        self.stop()
        agent, (closed_with_agent, held) = os.getpid(), os.pipe()
        with warnings.catch_warnings():
            # The child takes no lock that another thread may hold.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if not pid:
            try:
                _detach(closed_with_agent)
                self._watch(agent, closed_with_agent)
                mark: dict[str, object] = {WORKER_ID_VARIABLE: worker_id}
                while orphans := [*started_with(mark), *self._children.step_tasks()]:
                    signal_all(orphans, signal.SIGKILL)
                    time.sleep(0.02)
            finally:
                os._exit(0)
        os.close(closed_with_agent)
        self._children.side.add(pid)
        self._running = pid, held

    def stop(self) -> None:
        """Call it once the worker has gone."""
        if self._running:
            (pid, held), self._running = self._running, None
            if pid in self._children.side:
                os.kill(pid, signal.SIGKILL)
                with suppress(ChildProcessError):
                    os.waitpid(pid, 0)
                self._children.side.discard(pid)
            os.close(held)
        self._shared[_FIRED] = 0.0

    def _watch(self, agent: int, closed_with_agent: int) -> None:
        """Returns when the agent has died. When the lease lapses, side processes are killed too."""

        def others() -> list[int]:
            return [*descendants(agent, without=[os.getpid()]), *self._children.step_tasks()]

        def left_s() -> float:
            return self._shared[_DEADLINE] - time.monotonic()

        while not select.select([closed_with_agent], [], [], min(max(left_s(), 0.05), _LOOK_S))[0]:
            if left_s() > 0:
                continue
            if not self.fired:
                signal_all(others(), signal.SIGSTOP)
                give_up_at = time.monotonic() + FROZEN_S
                while left_s() <= 0 and time.monotonic() < give_up_at:
                    time.sleep(0.02)
                if left_s() > 0:
                    signal_all(others(), signal.SIGCONT)
                    continue
                self._shared[_FIRED] = 1.0
            signal_all(others(), signal.SIGKILL)


def _detach(kept_fd: int) -> None:
    """Give up the agent's handlers and files, and ignore the signals that are sent to a whole job."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_IGN)
    os.setpgid(0, 0)
    for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
        if int(name) != kept_fd:
            with suppress(OSError):
                os.close(int(name))
