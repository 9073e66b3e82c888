"""The real `serve` on a stage, with a cluster file, a token, and a stand-in for the site's commands."""

import json
import os
import sys
import time
import urllib.request
from datetime import UTC, datetime
from pathlib import Path

from spareplan.journal.database import JournalDatabase
from tests.labs.facility import UNIT
from tests.labs.started import wait_until

TOKEN = "a-token-for-the-tests"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_COMMAND = """echo "$0 $1$SPAREPLAN_TOKEN" >>commands
    while [ -e hold-$0 ]; do sleep 0.05; done
    ! cat fail-$0 2>/dev/null"""
"""It notes each call, waits while the file hold-NAME is there, and fails if fail-NAME is."""
_ASK = """import sys, urllib.request as web
url, token, *body = sys.argv[1:]
headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
request = web.Request(url, body[0].encode() if body else None, headers)
sys.stdout.buffer.write(web.build_opener(web.ProxyHandler({})).open(request, timeout=120).read())"""
COMMANDS = {name: ["sh", "-c", _COMMAND, name, "{node}"] for name in ("reset", "reboot", "test")}
AT_ONCE = {"version": 1, "rules": {"pressure-low": {"for": "0s"}}}


def cdu(url, racks="rack1", every="0.2s"):
    return {"cdus": [{"name": "cdu1", "racks": racks, "address": url + UNIT, "every": every}]}


def alert(action="reset", *, firing=True, name="GpuFault", at=None, **labels):
    moment = datetime.fromtimestamp(at or time.time(), UTC).isoformat()
    return {
        "status": "firing" if firing else "resolved",
        "labels": {"alertname": name, "spareplan_action": action, **labels},
        "annotations": {"summary": "it broke", "runbook": "Look at it."},
        "startsAt": moment,
        "endsAt": moment,
    }


class Serve:
    def __init__(self, stage, *, rules=AT_ONCE, sections=None, facility=None, interval="0.3s", **health):
        self.stage, self._interval, self.earlier, self.process = stage, interval, "", None
        file = {
            "version": 1,
            "name": "lab",
            "cluster": {"racks": 3, "nodes_per_rack": 18, "engine": stage.engine},
            "reliability": {"node_mtbf": "490d", "node_repair": "10d"},
            "workloads": [{"name": "small", "kind": "training", "nodes": 4}],
            "facility": facility or {},
            "health": {"mode": "act", "rules": "rules.yaml", **health},
            **(sections or {}),
        }
        (stage.work / "rules.yaml").write_text(json.dumps(rules))
        (stage.work / "site.yaml").write_text(json.dumps(file))
        stage.variables["SPAREPLAN_TOKEN"] = TOKEN
        self.start()

    def start(self):
        arguments = (
            "serve",
            "--cluster",
            "site.yaml",
            "--poll",
            self._interval,
            "--listen",
            "127.0.0.1:0",
        )
        self.process = self.launch(*arguments)
        self.wait(lambda: "Watching" in self.process.output, "serve to start")
        self.url = self.process.output.partition("The dashboard is at ")[2].split()[0]

    def launch(self, *arguments):
        if self.stage.engine == "slurm":
            return self.stage.lab.start("spareplan", *arguments, user="root", env=self.stage.variables)
        return self.stage.start(*arguments)

    def restart(self):
        self.earlier = self.said
        self.process.kill()
        self.start()

    @property
    def said(self):
        return self.earlier + self.process.output

    def cpu_s(self):
        """On the pretend cluster: the processor time that it has used."""
        fields = Path(f"/proc/{self.process.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def wait(self, condition, what):
        def holds():
            assert self.process.running, self.said
            return condition()

        return wait_until(holds, lambda: f"{what}. serve says:\n{self.said}")

    def hears(self, text, times=1):
        self.wait(lambda: self.said.count(text) >= times, repr(text))

    def get(self, path):
        if self.stage.engine == "slurm":
            return self._from_the_lab(path)
        return _DIRECT.open(self.url + path, timeout=60).read()

    def _from_the_lab(self, path, *body):
        """The Slurm lab has a network of its own."""
        return self.stage.lab.root(
            sys.executable, "-I", "-S", "-c", _ASK, self.url + path, TOKEN, *body
        ).encode()

    def post(self, path, document):
        if self.stage.engine == "slurm":
            return self._from_the_lab(path, json.dumps(document))
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, json.dumps(document).encode(), headers)
        return _DIRECT.open(request, timeout=60).read()

    def alert(self, *alerts):
        self.post("api/v1/webhooks/alertmanager", {"version": "4", "alerts": alerts})

    def commands(self):
        path = self.stage.work / "commands"
        return path.read_text().splitlines() if path.exists() else []

    def actions(self, outcome="done"):
        events = JournalDatabase(self.stage.journal_path).events(["response"])
        return [each.details["step"] for each in events if each.details["outcome"] == outcome]

    def out(self):
        """On the pretend cluster: the reason of each node that is not up."""
        return {node.name: node.reason for node in self.stage.racks.snapshot().nodes if node.state != "up"}
