"""`Peers`: the agent's thread that exchanges heartbeats, and what the agent's loop asks of it.

It knows no transport, and touches no file. The rules are in `NodeLease`.
"""

from __future__ import annotations

import math
import os
import select
import subprocess
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from .heartbeats import BEAT_S
from .lease import NodeLease
from .network import HeartbeatSocket
from .orders import AgentOrders, Json, Wakeup
from .processes import Children, lead_group_and_die_with_parent
from .watchdog import LeaseWatchdog

_FIRST_LEASE_S = 3.0
"""How long a new agent puts off its worker for the lease to be enforced. With blocked ports it never is."""
_LOOK_S = 0.25


class PeerSettings(NamedTuple):
    """What an agent needs in order to speak to its peers."""

    secret: bytes
    name: str
    """From `peer_name`."""
    loopback: bool = False
    expects_lease: bool = False
    """Whether the run has enough agents for leases, so that a first worker should wait a moment for one."""
    fence_after_s: float = math.inf
    scheduler_check: tuple[str, ...] = ()
    """A command that succeeds if the scheduler answers. Empty if it cannot be out of reach."""


class Peers:
    """Keeps a node's lease. It raises OSError if it can get no socket."""

    def __init__(
        self, settings: PeerSettings, children: Children, wakeup: Wakeup, cut_off: Callable[[], None]
    ) -> None:
        """`cut_off` kills the worker, and is called on another thread."""
        self._settings, self._children, self._wakeup, self._cut_off = settings, children, wakeup, cut_off
        self._socket = HeartbeatSocket(loopback=settings.loopback)
        self._lease = NodeLease(settings.secret, settings.name, settings.fence_after_s)
        self._lock = threading.Lock()
        self._watchdog = LeaseWatchdog(children)
        self._waits_until = time.monotonic() + _FIRST_LEASE_S if settings.expects_lease else 0.0
        self._threads = [
            threading.Thread(target=target, daemon=True) for target in (self._exchange, self._ask_scheduler)
        ]

    def obey(self, orders: AgentOrders) -> None:
        """Call it after every reading of the orders. Nobody is acknowledged before the first."""
        with self._lock:
            self._socket.send(self._lease.obey(orders.serial, orders.peers, time.monotonic()))
            self._watchdog.extend(self._lease.worker_may_run_until)
        while self._threads:
            self._threads.pop().start()

    def report(self) -> Json:
        """The fields of `PeerDetail`."""
        with self._lock:
            return {"port": self._socket.port, **self._lease.report(time.monotonic())}

    def wake_supervisor(self) -> None:
        with self._lock:
            self._socket.send(self._lease.wake_supervisors(time.monotonic()))

    def may_start(self) -> bool:
        with self._lock:
            now = time.monotonic()
            return self._lease.has_majority(now) if self._lease.enforced else now >= self._waits_until

    def may_run_without_roster(self) -> bool:
        with self._lock:
            return self._lease.may_run_without_roster(time.monotonic())

    def has_majority(self) -> bool:
        with self._lock:
            return self._lease.has_majority(time.monotonic())

    def hears_supervisor(self, within_s: float) -> bool:
        with self._lock:
            return self._lease.hears_supervisor(time.monotonic(), within_s)

    @property
    def killed_worker(self) -> bool:
        return self._watchdog.fired

    def guard_worker(self, placement: Json) -> None:
        """Call it before a worker starts."""
        self._waits_until = 0.0
        self._watchdog.start(placement["WORKER_ID"])

    def worker_has_gone(self) -> None:
        self._watchdog.stop()

    def _exchange(self) -> None:
        lease, beat_at, known = self._lease, 0.0, None
        while True:
            select.select([self._socket], [], [], min(max(beat_at - time.monotonic(), 0), _LOOK_S))
            with self._lock:
                for data, source in self._socket.receive():
                    self._socket.send(lease.receive(data, source, time.monotonic()))
                now = time.monotonic()
                if now >= beat_at:
                    beat_at = now + BEAT_S
                    self._socket.send(lease.beat(now))
                self._watchdog.extend(lease.worker_may_run_until)
                earlier, known = known, (lease.newest_serial, lease.report(now))
                missed_a_stop = lease.has_missed_a_stop(now)
            if missed_a_stop:
                self._cut_off()
            if known != earlier:
                self._wakeup.set()

    def _ask_scheduler(self) -> None:
        """While no peer can read the roster, find out whether the nodes are cut off from everything else too.

        Each agent waits a different time, and an answer spreads with the heartbeats, so few of them ask.
        """
        share = zlib.crc32(os.fsencode(self._settings.name)) / 2**32
        patience_s = self._settings.fence_after_s * (1 + share) / 4
        while math.isfinite(patience_s):
            with self._lock:
                now = time.monotonic()
                wait_s = patience_s - self._lease.out_of_touch_s(now)
                is_due = wait_s <= 0 and self._lease.enforced
            if is_due and self._scheduler_answers():
                with self._lock:
                    self._lease.note_scheduler_answer(now)
            time.sleep(max(wait_s, patience_s / 4))

    def _scheduler_answers(self) -> bool:
        if not self._settings.scheduler_check:
            return True
        with suppress(OSError):
            # `Children` reaps it, so the shell prints what the status was.
            process = subprocess.Popen(
                ["/bin/sh", "-c", '"$@" >/dev/null 2>&1; echo $?', "sh", *self._settings.scheduler_check],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                preexec_fn=lead_group_and_die_with_parent,
            )
            process.returncode = 0
            self._children.side.add(process.pid)
            with process:
                said = process.stdout.read() if process.stdout else b""
            self._children.side.discard(process.pid)
            return said == b"0\n"
        return False
