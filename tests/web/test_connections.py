"""TLS, crowds of clients, and faults of the server's own."""

import http.client
import resource
import select
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import httpx
import pytest

from spareplan.engines.switches import PauseFile
from spareplan.system.errors import InputError
from spareplan.web import connections
from spareplan.web.server import serving, tls_context
from spareplan.web.view_model import ViewModel
from tests.control.remediation.serving import Serve, alert
from tests.control.supervisor.conftest import on_local  # noqa: F401
from tests.labs.started import wait_until
from tests.web.scenes import TOKEN, cluster_file, controller, served

BEARER = {"authorization": f"Bearer {TOKEN}"}
NO_ALERTS = {"version": "4", "status": "firing", "alerts": []}


@pytest.fixture
def certificate(tmp_path):
    files = tmp_path / "cert.pem", tmp_path / "key.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", files[1]]
    subprocess.run(
        ["openssl", "req", "-x509", *key, *subject, "-out", files[0]], check=True, capture_output=True
    )
    return files


def connect(url):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=120)


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionResetError:
        return True


@pytest.mark.parametrize("speaks_tls", [False, True])
def test_idle_connections_make_room_for_a_webhook(live, certificate, monkeypatch, speaks_tls):
    monkeypatch.setattr(connections, "MOST_CONNECTIONS", 20)
    monkeypatch.setattr(connections, "_WAIT_FOR_HEADERS_S", 600)
    monkeypatch.setenv("SPAREPLAN_TOKEN", TOKEN)
    tls, trusted = tls_context(*certificate), ssl.create_default_context(cafile=certificate[0])
    with serving(live, "127.0.0.1:0", tls=tls if speaks_tls else None) as url, ExitStack() as stack:
        idle = [stack.enter_context(connect(url)) for _ in range(100)]
        with httpx.Client(base_url=url, verify=trusted, trust_env=False, timeout=120) as client:
            answer = client.post("api/v1/webhooks/alertmanager", json=NO_ALERTS, headers=BEARER)
        assert (url.startswith("https"), answer.status_code) == (speaks_tls, 200)
        assert all(map(is_closed, idle[:80]))


def test_more_idle_connections_than_descriptors_stop_no_webhook_loop_or_journal(on_local):  # noqa: F811
    serve, (usual, most) = Serve(on_local), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.prlimit(serve.process.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual, min(4096, most)), most))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (usual, most))
        for _ in range(1030):
            stack.enter_context(connect(serve.url))
        serve.alert(alert("inspect", node="r1n01"))
        serve.wait(lambda: "drain" in serve.actions(), "the drain to be in the journal")
    assert "open files" not in serve.said


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"GET / HTTP/1.1\r\nHost: loc",
        b"POST /login HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nto",
    ],
)
def test_a_half_sent_request_is_closed(live, monkeypatch, sent):
    monkeypatch.setattr(connections, "_WAIT_FOR_HEADERS_S", 0.2)
    monkeypatch.setattr(connections, "_WAIT_FOR_TRANSFER_S", 0.2)
    with served(live) as server, connect(server.url) as connection:
        connection.sendall(sent)
        assert is_closed(connection)


def test_readers_that_crowd_the_server_keep_no_webhook_waiting(live, monkeypatch):
    released, view = threading.Event(), ViewModel.view
    monkeypatch.setattr(ViewModel, "view", lambda self: released.wait(120) and view(self))
    with served(live) as server, ExitStack() as stack:
        stack.callback(released.set)
        readers = [http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=120) for _ in range(80)]
        for reader in readers:
            stack.enter_context(closing(reader)).request("GET", "/api/v1/summary")
        wait_until(lambda: select.select([it.sock for it in readers], [], [], 0)[0], "a refusal")
        answer = server.client.post("/api/v1/webhooks/alertmanager", json=NO_ALERTS, headers=BEARER)
        assert answer.status_code == 200
        released.set()
        assert {reader.getresponse().status for reader in readers} == {200, 503}


def test_a_certificate_that_cannot_be_used_is_named(certificate, tmp_path):
    with pytest.raises(InputError, match="not a certificate with its key"):
        tls_context(certificate[0], None)
    with pytest.raises(InputError, match=r"missing\.pem: .*No such file"):
        tls_context(certificate[0], tmp_path / "missing.pem")
    with pytest.raises(InputError, match="needs a certificate"):
        tls_context(None, certificate[1])


def test_with_a_state_folder_that_cannot_be_written_it_pauses_and_owns_its_fault(tmp_path):
    state = tmp_path / "state"
    state.touch()
    with controller(state, cluster_file(tmp_path)) as live, served(live) as server:
        another_loops = PauseFile(live.journal.database.path)
        paused = server.client.post("/api/v1/pause", json={"paused": True}, headers=BEARER)
        assert (paused.status_code, live.snapshot().paused, another_loops.is_on()) == (200, True, True)
        used = {"part": live.cluster.main_pool.parts[0].name, "change": "counted", "quantity": 1}
        assert server.client.post("/api/v1/kit", json=used, headers=BEARER).status_code == 503
        assert server.client.post("/api/v1/kit", json=used | {"part": "x"}, headers=BEARER).status_code == 400
        state.unlink()
        assert another_loops.is_on()
        assert another_loops.path.exists()
