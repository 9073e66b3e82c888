"""The node agent's transport on Kubernetes: its pod's annotations."""

from __future__ import annotations

import json
import math
import os
import signal
import sys
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path

from . import ORDERS_VERSION, PREFLIGHT_VARIABLE
from .orders import AgentOrders, AgentTransport, Json, NodeTestOrder, WorkerRecord, WorkerSettings
from .peers import PeerSettings
from .witnesses import PeerOrders

GENERATION_LINE = "spareplan: generation "
"""With a number, it stands in a pod's log before each worker's output."""
_NO_PREFLIGHT = f"echo The pod has no variable {PREFLIGHT_VARIABLE}; exit 2"


def say(text: str) -> None:
    print(f"spareplan: {text}", file=sys.stderr, flush=True)


class PodTransport(AgentTransport):
    """Orders from an annotation that the kubelet copies into the pod's volume, and reports to another.

    Reporting takes a service account that may patch pods. Without one, a crash ends the pod after a wait.
    """

    poll_s = 0.2
    progress_every_s = 5.0
    # Unless the orders give a shorter time, the kubelet ends the grace period itself.
    sigterm_grace_s, sigterm_status = math.inf, 128 + signal.SIGTERM
    _PATIENCE_S = 300.0
    """After a crash, for the operator to notice a dead peer and order a restart."""
    _BETWEEN_REPORTS_S = 0.1
    _LAST_REPORT_S, _LINGER_S = 2.0, 0.5
    """At the end, for the report to be sent, and for the operator to see it while the pod still runs."""
    _ANNOTATION = "spareplan.io/report"
    _ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"

    def __init__(self, volume: Path, command: list[str]) -> None:
        self._volume, self._command = volume, command
        self._agent_id = os.urandom(8).hex()
        self._saved = Path(os.environ.get("TMPDIR", "/dev/shm")) / f"spareplan-saved-{os.getpid()}"
        self._patience_s = float(os.environ.get("SPAREPLAN_PATIENCE_S", self._PATIENCE_S))
        self._orders = AgentOrders()
        self._orders_crc = 0
        self._give_up_at: float | None = None
        self._report: Json = {}
        self._report_due, self._reported = threading.Event(), threading.Event()
        self._may_report: bool | None = None
        self._logged_generation, self._is_mid_line = 0, False

    def peer_settings(self) -> PeerSettings | None:
        """None unless the pod mounts the run's Secret. Its first orders are there before it starts."""
        with suppress(OSError, ValueError, KeyError):
            if secret := (self._volume / "secret").read_bytes():
                return PeerSettings(secret, json.loads((self._volume / "orders").read_bytes())["peer_name"])
        return None

    def read(self) -> AgentOrders:
        """While the file cannot be read, as when the kubelet replaces it, the last orders stand."""
        if self._orders.exit_status is None:
            with suppress(OSError, ValueError):
                text = (self._volume / "orders").read_bytes()
                self._orders, self._orders_crc = self._orders_in(json.loads(text)), zlib.crc32(text)
        return self._orders

    def exit_status(self, orders: AgentOrders, record: WorkerRecord) -> int | None:
        """A Job counts pods, so the pod ends with a worker that finishes or whose crash goes unanswered.

        With checkpoints it stays, since a last save that is not finite has the run go back.
        """
        if (orders.settings.checkpoints or orders.settings.preflight) and self._may_report is False:
            needing = "checkpoints need" if orders.settings.checkpoints else "a preflight command needs"
            say(f"{needing} a service account that may patch pods")
            return 2
        if record.status is None or not orders.running or orders.generation != record.generation:
            self._give_up_at = None
            return orders.exit_status
        if self._give_up_at is None:
            if not record.status and not orders.save and not orders.settings.checkpoints:
                return 0
            say(f"the worker ended with status {record.status}; waiting for orders")
            self._give_up_at = time.monotonic() + self._patience_s
        if not orders.save and not orders.settings.checkpoints and time.monotonic() >= self._give_up_at:
            return record.status or 1
        return None

    def publish(self, record: WorkerRecord) -> None:
        if self._orders.placement is None and self._orders.node_test is None:
            return
        report = {**self._report, "generation": record.generation, "roll_call": record.serial}
        report |= {"status": record.status, "exited_at": record.exited_at, "state": record.state}
        report["orders_crc"] = self._orders_crc
        report["detail"] = json.loads(json.dumps(record.detail))  # A copy, since the agent changes its own.
        with suppress(OSError):
            report["saved_at"] = self._saved.stat().st_mtime
        if report != self._report:
            self._report = report
            self._reported.clear()
            self._report_due.set()

    def send_reports(self) -> None:
        """Run this in a thread, so that a slow API server never delays a restart."""
        pause_s = 1.0
        while self._report_due.wait():
            self._report_due.clear()
            status = self._patch_pod(report := self._report)
            if status in (403, 404):
                say("this pod may not report, so a crash will end it and a checkpoint is waited out")
                self._may_report = False
                return
            if status == 200:
                self._may_report = True
                if report is self._report:
                    self._reported.set()
            else:
                self._report_due.set()
            time.sleep(self._BETWEEN_REPORTS_S if status == 200 else pause_s)
            pause_s = 1.0 if status == 200 else min(2 * pause_s, 30.0)

    def write_output(self, placement: Json, pieces: list[tuple[float, bytes]]) -> None:
        """The container's runtime keeps it, and adds the times."""
        with open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
            if self._logged_generation != (generation := placement.get("GENERATION", 0)):
                line_break = "\n" if self._is_mid_line else ""
                stdout.write(f"{line_break}{GENERATION_LINE}{generation}\n".encode())
                self._logged_generation = generation
            stdout.write(b"".join(piece for _, piece in pieces))
        self._is_mid_line = not pieces[-1][1].endswith(b"\n")

    def close(self, record: WorkerRecord) -> None:
        if record.status == 0 and self._may_report:
            self.publish(record)
            if self._reported.wait(self._LAST_REPORT_S):
                time.sleep(self._LINGER_S)
        with suppress(OSError):
            self._saved.unlink()

    def _orders_in(self, annotation: Json) -> AgentOrders:
        if annotation.get("version", ORDERS_VERSION) > ORDERS_VERSION:
            say("a newer Spareplan wrote the orders; update the node agent's ConfigMap")
            annotation = {"exit": 2}
        if "exit" in annotation:
            last = self._orders
            return AgentOrders(
                last.serial, placement=last.placement, peers=last.peers, exit_status=int(annotation["exit"])
            )
        # Whoever may patch the pod can write its orders, so no command is taken from them.
        own: Json = {"command": self._command, "preflight": None}
        if "node_test" in annotation:
            own["preflight"] = os.environ.get(PREFLIGHT_VARIABLE, "").strip() or _NO_PREFLIGHT
        settings = WorkerSettings.from_json({**annotation.get("settings", {}), **own})
        node_test = NodeTestOrder.from_json(annotation.get("node_test"))
        if "place" not in annotation:
            # The pod is a spare's, which only runs a test.
            return AgentOrders(settings=settings, node_test=node_test) if node_test else self._orders
        self.progress_every_s = annotation.get("progress_every_s", self.progress_every_s)
        self.sigterm_grace_s = annotation.get("kill_after_s", math.inf)
        # An operator of the first release gives neither.
        annotation = {"serial": annotation["roll_call"], "kill_after_s": annotation["grace_s"], **annotation}
        return AgentOrders(
            serial=annotation["serial"],
            settings=settings,
            node_test=node_test,
            placement={
                "WORKER_ID": f"{self._agent_id}-{annotation['generation']}",
                **annotation["place"],
                "SAVED_FILE": self._saved,
            },
            generation=annotation["generation"],
            running=annotation["running"],
            may_start=bool(annotation["place"]["RENDEZVOUS_ADDRESS"]),
            kill_after_s=annotation["kill_after_s"],
            stop_is_planned=annotation.get("stop_is_planned", False),
            stop_is_near=annotation.get("stop_is_near", False),
            save=annotation["save"],
            saved_before=annotation.get("saved_before"),
            emergency_save=annotation.get("urge"),
            peers=PeerOrders(*annotation.get("peers", ())),
            activity_request=annotation.get("activity_request", 0),
            prepare=annotation.get("prepare", 0),
            prepare_final=annotation.get("closing", False),
        )

    def _patch_pod(self, report: Json) -> int:
        """Returns the HTTP status, or 0 if there was no answer."""
        import http.client
        import ssl

        account = Path(os.environ.get("SPAREPLAN_SERVICE_ACCOUNT", self._ACCOUNT))
        try:
            namespace, name = ((self._volume / each).read_text() for each in ("namespace", "name"))
            token = (account / "token").read_text().strip()
            trust = ssl.create_default_context(cafile=account / "ca.crt")
        except OSError:
            return 403
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
        server = http.client.HTTPSConnection(host, port, timeout=30, context=trust)
        patch = json.dumps({"metadata": {"annotations": {self._ANNOTATION: json.dumps(report)}}})
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
        try:
            server.request("PATCH", f"/api/v1/namespaces/{namespace}/pods/{name}", patch, headers)
            return server.getresponse().status
        except (OSError, http.client.HTTPException):
            return 0
        finally:
            server.close()
