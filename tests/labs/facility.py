"""Real Prometheus, Alertmanager and NUT, and web servers that play a cooling unit, exporters and a webhook.

Everything listens on loopback. Each test gets its own servers, which end with it.
"""

import base64
import getpass
import json
import os
import socket
import ssl
import subprocess
import tempfile
import threading
import urllib.request
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.labs.cache import installed
from tests.labs.servers import reserved_port, running
from tests.labs.started import wait_until

UNIT = "/redfish/v1/ThermalEquipment/CDUs/1"
CONNECTOR = f"{UNIT}/SecondaryCoolantConnectors/1"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        page = self.server.page(self.path)
        if self.server.authorization not in (None, self.headers["Authorization"]):
            self._answer(401)
        elif callable(page):
            self.close_connection = True
            page(self)
        else:
            self._answer(404 if page is None else 200, (page or "").encode())

    def do_POST(self):
        self.server.posted.append(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(200)

    def _answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class WebServer(ThreadingHTTPServer):
    """Serves `pages` by path, each a text or a function of the request, and keeps what is `posted`."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages, self.posted, self.authorization, self.scheme = {}, [], None, "http"

    @property
    def address(self):
        return f"127.0.0.1:{self.server_port}"

    @property
    def url(self):
        return f"{self.scheme}://{self.address}"

    def page(self, path):
        return self.pages.get(path)

    def handle_error(self, request, client_address):
        """Clients are meant to hang up on some answers."""


class CoolingUnit(WebServer):
    """DMTF's mockup, read in place. As published, its second pump has failed."""

    def __init__(self, mockup):
        super().__init__()
        self._mockup = mockup

    def page(self, path):
        file = self._mockup / path.removeprefix("/redfish/v1").strip("/") / "index.json"
        return self.pages.get(path) or (file.read_text() if ".." not in path and file.is_file() else None)

    def change(self, path, **properties):
        self.pages[path] = json.dumps(json.loads(self.page(path)) | properties)

    def set_reading(self, name, value):
        """On the racks' side, such as SupplyPressurekPa."""
        self.change(CONNECTOR, **{name: json.loads(self.page(CONNECTOR))[name] | {"Reading": value}})

    def repair_pump(self):
        for path in (UNIT, f"{UNIT}/Pumps/2"):
            self.change(path, Status={"State": "Enabled", "Health": "OK"})

    def secure(self, folder, user, password):
        """Before it serves: ask for TLS and a password. Returns its self-signed certificate."""
        key, certificate = folder / "key.pem", folder / "certificate.pem"
        request = [
            "openssl",
            "req",
            "-x509",
            "-nodes",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
        ]
        names = ["-subj", "/CN=cdu", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(
            [*request, *names, "-keyout", key, "-out", certificate], check=True, capture_output=True
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket, self.scheme = context.wrap_socket(self.socket, server_side=True), "https"
        self.authorization = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
        return certificate


@contextmanager
def serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.02,))
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


class Ups:
    """NUT's server with a dummy UPS behind it."""

    def __init__(self, port, driver):
        self.address, self.port, self.driver = f"ups1@127.0.0.1:{port}", port, driver

    def ask(self, *commands):
        with (
            socket.create_connection(("127.0.0.1", self.port), 60) as connection,
            connection.makefile("rw") as line,
        ):
            for command in commands:
                line.write(command + "\n")
                line.flush()
                answer = line.readline().strip()
        return answer

    def set(self, name, value):
        assert self.ask("USERNAME test", "PASSWORD test", f'SET VAR ups1 {name} "{value}"') == "OK"
        wait_until(lambda: self.ask(f"GET VAR ups1 {name}").endswith(f'"{value}"'), f"{name} to change")


class FacilityLab:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack

    def web(self):
        return self._stack.enter_context(serving(WebServer()))

    def prometheus(self, targets, rules=(), alertmanager=None):
        """Its address. `targets` gives the address of each node's /metrics."""
        installed("prometheus/.installed", "apt-get")
        address = f"127.0.0.1:{self._stack.enter_context(reserved_port())}"
        nodes = [{"targets": [url], "labels": {"node": node}} for node, url in targets.items()]
        receivers = (
            [{"static_configs": [{"targets": [alertmanager.removeprefix("http://")]}]}]
            if alertmanager
            else []
        )
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": [{"job_name": "nodes", "static_configs": nodes}],
            "rule_files": [
                self._write("rules.yml", json.dumps({"groups": [{"name": "lab", "rules": list(rules)}]}))
            ],
            "alerting": {"alertmanagers": receivers},
        }
        started = self._start(
            installed("prometheus/usr/bin/prometheus", "apt-get"),
            f"--config.file={self._write('prometheus.yml', json.dumps(settings))}",
            f"--storage.tsdb.path={self._folder / 'series'}",
            f"--web.listen-address={address}",
        )
        started.wait_for(lambda: _DIRECT.open(f"http://{address}/-/ready", timeout=60).read())
        return f"http://{address}"

    def alertmanager(self, webhook, token=None):
        """Its address. It passes every alert to the webhook at once."""
        root = installed("facility/.installed", "apt-get").parent
        address = f"127.0.0.1:{self._stack.enter_context(reserved_port())}"
        receiver = {"url": webhook, "http_config": {"authorization": {"credentials": token}} if token else {}}
        settings = {
            "route": {"receiver": "hook", "group_wait": "0s", "group_interval": "1s"},
            "receivers": [{"name": "hook", "webhook_configs": [receiver]}],
        }
        # Debian's build reads its templates from /usr/share, so it is given a view of its own there.
        own_view = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
        started = self._start(
            *(*own_view, "sh", "-c", 'mount --bind "$0" /usr/share && exec "$@"', root / "usr/share"),
            root / "usr/bin/prometheus-alertmanager",
            f"--config.file={self._write('alertmanager.yml', json.dumps(settings))}",
            f"--storage.path={self._folder / 'alerts'}",
            f"--web.listen-address={address}",
            "--cluster.listen-address=",
        )
        started.wait_for(lambda: _DIRECT.open(f"http://{address}/-/ready", timeout=60).read())
        return f"http://{address}"

    def ups(self):
        root = installed("facility/.installed", "apt-get").parent
        port = self._stack.enter_context(reserved_port())
        self._write("ups1.dev", "ups.status: OL\nbattery.runtime: 1200\nbattery.charge: 100\n")
        self._write("ups.conf", "pollinterval = 1\n[ups1]\ndriver = dummy-ups\nport = ups1.dev\n")
        self._write("upsd.conf", f"LISTEN 127.0.0.1 {port}\n")
        self._write("upsd.users", "[test]\npassword = test\nactions = SET\n")
        environment = {f"NUT_{name}PATH": str(self._folder) for name in ("CONF", "STATE", "ALTPID")}
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, root.glob("**/lib/*-linux-*")))
        driver, server = (next(root.glob(f"**/nut/{name}")) for name in ("dummy-ups", "upsd"))
        as_us = ("-F", "-u", getpass.getuser())
        dummy = self._start(driver, "-a", "ups1", *as_us, environment=environment)
        ups = Ups(port, dummy.process)
        dummy.wait_for((self._folder / "dummy-ups-ups1").exists)
        started = self._start(server, *as_us, environment=environment)
        started.wait_for(lambda: ups.ask("GET VAR ups1 ups.status").endswith('"OL"'))
        return ups

    def _write(self, name, text):
        (self._folder / name).write_text(text)
        return str(self._folder / name)

    def _start(self, *command, environment=None):
        return self._stack.enter_context(running(command, self._folder, environment or {}))


@pytest.fixture
def facility():
    # NUT's socket needs a shorter path than pytest's own folders have.
    with tempfile.TemporaryDirectory(prefix="facility-") as folder, ExitStack() as stack:
        yield FacilityLab(Path(folder), stack)


@pytest.fixture
def cooling_unit(shared_data):
    with serving(CoolingUnit(shared_data / "redfish/cooling-unit")) as unit:
        yield unit
