"""The entrypoint of a pod whose worker restarts in place. It needs Python 3.9, and nothing installed.

It obeys the file `orders` beside it, which the kubelet copies from an annotation. If the pod's service
account may patch pods, it also reports crashes and checkpoints. Otherwise a crash ends the pod after a wait.

usage: wrapper.py COMMAND...
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

if __package__:
    from spareplan.engines.runs.workers import (
        GRACE_S,
        catches,
        family,
        launcher_variables,
        may_be_saving,
        reap,
        send,
    )
else:
    from workers import (  # type: ignore[import-not-found,no-redef]
        GRACE_S,
        catches,
        family,
        launcher_variables,
        may_be_saving,
        reap,
        send,
    )

VERSION = 1
PATIENCE_S = 300.0
"""After a crash, for the controller to notice a dead peer and order a restart."""
_POLL_S = 0.2
_REPORT = "spareplan.io/report"
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_PR_SET_CHILD_SUBREAPER = 36

Json = dict[str, Any]


def say(text: str) -> None:
    print(f"spareplan: {text}", file=sys.stderr, flush=True)


class Reporter:
    """In a thread, so that a slow API server never delays a restart."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.latest: Json = {}
        self.due = threading.Event()
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            threading.Thread(target=self._keep_sending, daemon=True).start()

    def tell(self, report: Json) -> None:
        if report != self.latest:
            self.latest = dict(report)
            self.due.set()

    def _keep_sending(self) -> None:
        pause_s = 1.0
        while self.due.wait():
            self.due.clear()
            status = self._send(self.latest)
            if status in (403, 404):
                say("this pod may not report, so a crash will end it and a checkpoint is waited out")
                return
            if status != 200:
                self.due.set()
                time.sleep(pause_s)
            pause_s = 1.0 if status == 200 else min(2 * pause_s, 30.0)

    def _send(self, report: Json) -> int:
        import http.client
        import ssl

        account = Path(os.environ.get("SPAREPLAN_SERVICE_ACCOUNT", _ACCOUNT))
        try:
            namespace, name = ((self.folder / each).read_text() for each in ("namespace", "name"))
            token = (account / "token").read_text().strip()
            trust = ssl.create_default_context(cafile=account / "ca.crt")
        except OSError:
            return 403
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
        server = http.client.HTTPSConnection(host, port, timeout=30, context=trust)
        patch = json.dumps({"metadata": {"annotations": {_REPORT: json.dumps(report)}}})
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
        try:
            server.request("PATCH", f"/api/v1/namespaces/{namespace}/pods/{name}", patch, headers)
            return server.getresponse().status
        except (OSError, http.client.HTTPException):
            return 0
        finally:
            server.close()


class Wrapper:
    def __init__(self, folder: Path, command: list[str]) -> None:
        self.folder, self.command = folder, command
        self.saved = Path(os.environ.get("TMPDIR", "/dev/shm")) / f"spareplan-saved-{os.getpid()}"
        self.patience_s = float(os.environ.get("SPAREPLAN_PATIENCE_S", PATIENCE_S))
        self.reporter = Reporter(folder)
        self.orders: Json = {}
        self.report: Json = {"generation": 0, "roll_call": 0}
        self.worker: subprocess.Popen[bytes] | None = None
        self.signalled = self.urged = 0
        self.urged_at = self.urged_until = 0.0
        self.give_up_at: float | None = None
        self.leaving = False

    def serve(self) -> int:
        """The pod's exit status."""
        while not self.leaving:
            with suppress(OSError, ValueError):
                self.orders = json.loads((self.folder / "orders").read_bytes())
            if self.orders.get("version", VERSION) > VERSION:
                say("a newer Spareplan wrote the orders; update the wrapper's ConfigMap")
                return self._leave(2, GRACE_S)
            if "exit" in self.orders:
                return self._leave(int(self.orders["exit"]), GRACE_S)
            if "place" in self.orders and (status := self._obey()) is not None:
                return self._leave(status, 0)
            time.sleep(_POLL_S)
        # The kubelet ends the grace period itself.
        return self._leave(128 + signal.SIGTERM, float("inf"))

    def _obey(self) -> int | None:
        orders = self.orders
        if not orders["running"]:
            self._stop(orders["grace_s"])
            self.give_up_at = None
        elif orders["generation"] != self.report["generation"]:
            self._stop(GRACE_S)
            self.give_up_at = None
            if orders["place"]["RENDEZVOUS_ADDRESS"] and not self.leaving:
                self._start()
        elif self.worker and (status := self.worker.poll()) is not None:
            self._stop(0)
            # A program may answer the signal by saving and exiting, which is not the end of its work.
            if not status and time.monotonic() < self.urged_until:
                status = os.EX_TEMPFAIL
            if not status and not orders["save"]:
                return 0
            self._exited(status if status >= 0 else 128 - status)
        self._ask_for_checkpoint()
        reap(self.worker)
        with suppress(OSError):
            self.report["saved_at"] = self.saved.stat().st_mtime
        self.report["roll_call"] = orders["roll_call"]
        self.reporter.tell(self.report)
        if self.give_up_at is not None and not orders["save"] and time.monotonic() >= self.give_up_at:
            return int(self.report["status"]) or 1
        return None

    def _start(self) -> None:
        place, self.urged_at, self.urged_until = self.orders["place"], 0.0, 0.0
        self.report |= {"generation": self.orders["generation"], "status": None}
        own = {f"SPAREPLAN_{name}": value for name, value in {**place, "SAVED_FILE": self.saved}.items()}
        launcher = launcher_variables(
            place["RANK"], place["WORLD_SIZE"], place["RENDEZVOUS_ADDRESS"], place["RENDEZVOUS_PORT"]
        )
        variables = {"PYTHONUNBUFFERED": 1, **os.environ, **own, **launcher}
        try:
            self.worker = subprocess.Popen(
                self.command, env={key: str(each) for key, each in variables.items()}
            )
        except OSError as error:
            say(f"cannot start: {error}")
            self._exited(127 if isinstance(error, FileNotFoundError) else 126)

    def _exited(self, status: int) -> None:
        say(f"the worker ended with status {status}; waiting for orders")
        self.report |= {"status": status, "exited_at": time.time()}
        self.give_up_at = time.monotonic() + self.patience_s

    def _ask_for_checkpoint(self) -> None:
        asked_at = time.time()
        serial, name, timeout_s = self.orders.get("urge") or (self.urged, "", 0.0)
        if serial != self.urged and self._signal_worker(name):
            self.urged, self.urged_at, self.urged_until = serial, asked_at, time.monotonic() + timeout_s
        if may_be_saving(self.urged_at, self.orders.get("saved_before"), timeout_s):
            return
        serial, name = self.orders["save"] or (self.signalled, "")
        if serial != self.signalled and self._signal_worker(name):
            self.signalled = serial

    def _signal_worker(self, name: str) -> bool:
        """Only processes with a handler get the signal. It would kill the others, torchrun among them."""
        number = signal.Signals[name]
        listeners = [pid for pid in family(os.getpid()) if catches(pid, number)] if self.worker else []
        send(listeners, number)
        return bool(listeners)

    def _leave(self, status: int, grace_s: float) -> int:
        self._stop(grace_s)
        with suppress(OSError):
            self.saved.unlink()
        return status

    def _stop(self, grace_s: float) -> None:
        """Return only when nothing of the worker is left."""
        if self.worker is None:
            return
        send(family(os.getpid()), signal.SIGTERM)
        deadline = time.monotonic() + grace_s
        while reap(self.worker):
            if time.monotonic() >= deadline:
                send(family(os.getpid()), signal.SIGKILL)
            time.sleep(0.02)
        self.worker = None


def main(command: list[str]) -> int:
    if not command:
        say("usage: wrapper.py COMMAND...")
        return 2
    # Not resolved: the kubelet replaces the folder that the link points into.
    wrapper = Wrapper(Path(sys.argv[0]).absolute().parent, command)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGTERM, lambda *_: setattr(wrapper, "leaving", True))
    return wrapper.serve()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
