"""The server, in a thread beside `serve`'s loops."""

from __future__ import annotations

import asyncio
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from spareplan.control.remediation.state import ServeState
from spareplan.system.errors import InputError
from spareplan.system.watchdog import start_daemon
from spareplan.web.access import HOW_TO_SET, AccessPolicy, read_token
from spareplan.web.address import Address, PortTakenError, bind, parse_address
from spareplan.web.app import build_app
from spareplan.web.connections import ConnectionTable
from spareplan.web.control_routes import EngineControls
from spareplan.web.planner_process import PlannerProcess
from spareplan.web.tiers import TierWatch
from spareplan.web.view_model import ViewModel

DEFAULT_ADDRESS = "127.0.0.1:8470"
_LAST_REQUESTS_S = 3


def tls_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """Load a certificate and its key, which may be in the same file. None if there is no certificate."""
    if certificate is None:
        if key:
            raise InputError("--tls-key needs a certificate", hint="Give --tls-cert too.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        cause = "it is not a certificate with its key" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(
            f"TLS cannot be set up: {cause}",
            path=key if key and certificate.is_file() and not key.is_file() else certificate,
            hint="Give PEM files: the certificate with its chain, and its key without a password.",
        ) from error
    return context


@contextmanager
def serving(
    live: ServeState,
    listen: str | None,
    token_file: Path | None = None,
    *,
    tls: ssl.SSLContext | None = None,
    controls: EngineControls | None = None,
    interval_s: float = 10.0,
    log: Callable[[str], None] = lambda _: None,
) -> Iterator[str | None]:
    """Serve the dashboard while the block runs, and yield its URL, or None for `off`.

    `interval_s` is the time between polls of the scheduler.
    """
    if listen and listen.strip().lower() == "off":
        stop = threading.Event()
        live.list_tiers = TierWatch(live.cluster, stop).listed  # On-call still hears of a late store.
        try:
            yield None
        finally:
            stop.set()
        return
    address, token = parse_address(DEFAULT_ADDRESS if listen is None else listen), read_token(token_file)
    if address.exposed and token is None:
        raise InputError(f"other machines could reach {address}, so it needs a token", hint=HOW_TO_SET)
    try:
        listener = bind(address)
    except PortTakenError:
        # With a token, webhooks may be sent to this port, and another would miss them unnoticed.
        if listen is not None or token is not None:
            raise
        log(f"The port of {address} is taken, so the dashboard takes a free one.")
        listener = bind(Address(address.host, 0))
    with listener, running(live, listener, AccessPolicy(token, address.exposed), interval_s, tls, controls):
        yield f"{'https' if tls else 'http'}://{Address(address.host, listener.getsockname()[1])}/"


@contextmanager
def running(
    live: ServeState,
    listener: socket.socket,
    access: AccessPolicy,
    interval_s: float,
    tls: ssl.SSLContext | None = None,
    controls: EngineControls | None = None,
) -> Iterator[None]:
    """Serve on a socket that listens already, so a request that comes too early only waits."""
    # Accepted sockets inherit it. Without it, an answer in two packets waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    stop, planner, connections = threading.Event(), PlannerProcess(), ConnectionTable(tls)
    try:
        config = uvicorn.Config(
            build_app(ViewModel(live, interval_s, stop), planner, access, connections, controls),
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=_LAST_REQUESTS_S,
        )
        server = uvicorn.Server(config)
        thread = start_daemon("dashboard", lambda: asyncio.run(_serve(server, listener, connections)))
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(2 * _LAST_REQUESTS_S)
    finally:
        stop.set()
        planner.close()


async def _serve(server: uvicorn.Server, listener: socket.socket, connections: ConnectionTable) -> None:
    """Run uvicorn on the connections that the table accepts, since uvicorn sets no limit on idle ones."""
    server.config.load()
    protocol = partial(H11Protocol, config=server.config, server_state=server.server_state, app_state={})
    accepting = asyncio.create_task(connections.accept(listener, protocol))
    try:
        await server.serve(sockets=[])
    finally:
        accepting.cancel()
