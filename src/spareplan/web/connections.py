"""The server's connections: how many are open, how long a client may take, and how many readers are served.

The server shares its process with `serve`'s loops. No number of clients may use up the descriptors that the
journal needs, or the threads that a webhook needs.
"""

from __future__ import annotations

import asyncio
import resource
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spareplan.web.links import HISTORY_PAGES

MOST_CONNECTIONS = 512
_WAIT_FOR_HEADERS_S = 10.0
_WAIT_FOR_TRANSFER_S = 60.0
"""For a request's body to arrive, or for an answer to be taken."""
_RETRY_S = 0.05
_READERS_AT_ONCE, _MOST_READERS = 2, 64
_NEVER_QUEUED = ("/healthz", "/static/")
_SLOW_QUEUES = (
    (("/planner", "/api/v1/plan"), 1),
    (tuple(f"{api}{page}" for api in ("", "/api/v1") for page in HISTORY_PAGES), _READERS_AT_ONCE),
)
"""Paths that have a queue of their own, and how many of its readers are served at a time."""


@dataclass
class _Connection:
    """One accepted socket."""

    socket: socket.socket
    deadline: asyncio.TimerHandle | None = None
    """None while the server works on its request, and is not waiting for the client."""


class ConnectionTable:
    """Accepts connections, and closes those whose client is slow or idle.

    When it is full, the connection that has waited longest for its client makes room for the new one.
    """

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._most = min(MOST_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        self._open: dict[tuple[str, int], _Connection] = {}
        """By the client's address, in the order in which they began to wait."""

    async def accept(self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol]) -> None:
        """Accept until cancelled."""
        loop, starting = asyncio.get_running_loop(), set[asyncio.Task[None]]()
        listener.setblocking(False)
        while True:
            try:
                accepted, address = await loop.sock_accept(listener)
            except OSError:
                await asyncio.sleep(_RETRY_S)
                continue
            while not self._make_room():
                await asyncio.sleep(_RETRY_S)
            self._close(address[:2])
            self._open[address[:2]] = _Connection(accepted)
            self._wait_for_client(address[:2], _WAIT_FOR_HEADERS_S)
            starting.add(task := loop.create_task(self._start(accepted, protocol)))
            task.add_done_callback(starting.discard)
            # Let a closed connection give back its descriptor, and a new one be read, before the next.
            await asyncio.sleep(0)

    def receiving(self, app: ASGIApp) -> ASGIApp:
        """Wrap the outermost application, which is called once a request's headers have arrived."""

        async def call(scope: Scope, receive: Receive, send: Send) -> None:
            self._wait_for_client(scope["client"], _WAIT_FOR_TRANSFER_S)
            await app(scope, receive, send)

        return call

    def working(self, app: ASGIApp) -> ASGIApp:
        """Wrap the application that is called once a request has arrived whole, and has been allowed."""

        async def call(scope: Scope, receive: Receive, send: Send) -> None:
            async def send_in_time(message: Message) -> None:
                self._wait_for_client(scope["client"], _WAIT_FOR_TRANSFER_S)
                await send(message)

            self._wait_for_client(scope["client"], None)
            await app(scope, receive, send_in_time)

        return call

    async def _start(self, accepted: socket.socket, protocol: Callable[[], asyncio.Protocol]) -> None:
        # A handshake that fails closes the socket.
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(protocol, accepted, ssl=self._tls)

    def _make_room(self) -> bool:
        if len(self._open) >= self._most:
            for client in [client for client, each in self._open.items() if each.socket.fileno() < 0]:
                self._close(client)
        waiting = (client for client, each in self._open.items() if each.deadline)
        if len(self._open) >= self._most and (longest := next(waiting, None)):
            self._close(longest)
        return len(self._open) < self._most

    def _wait_for_client(self, client: tuple[str, int], wait_s: float | None) -> None:
        if (connection := self._open.pop(client, None)) is None:
            return
        if connection.deadline:
            connection.deadline.cancel()
        loop = asyncio.get_running_loop()
        connection.deadline = None if wait_s is None else loop.call_later(wait_s, self._close, client)
        self._open[client] = connection

    def _close(self, client: tuple[str, int]) -> None:
        """Shut the socket down. Whichever layer holds it, TLS or HTTP, then sees the end and closes it."""
        if connection := self._open.pop(client, None):
            if connection.deadline:
                connection.deadline.cancel()
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)


class ReaderQueue:
    """Serves a few readers at a time, and refuses those that find the queue full. Changes never wait here.

    The planner has a queue of its own, and so have the pages of the past, since one answer can take seconds.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._turns = {paths: asyncio.Semaphore(n) for paths, n in (*_SLOW_QUEUES, (("",), _READERS_AT_ONCE))}
        self._admitted = dict.fromkeys(self._turns, 0)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in ("GET", "HEAD") or scope["path"].startswith(_NEVER_QUEUED):
            await self._app(scope, receive, send)
            return
        queue = next(paths for paths in self._turns if scope["path"].startswith(paths))
        if self._admitted[queue] >= _MOST_READERS:
            refusal = JSONResponse({"detail": "Too many are reading. Try again."}, 503, {"retry-after": "1"})
            await refusal(scope, receive, send)
            return
        messages: list[Message] = []

        async def keep(message: Message) -> None:
            messages.append(message)

        self._admitted[queue] += 1
        try:
            async with self._turns[queue]:
                await self._app(scope, receive, keep)
        finally:
            self._admitted[queue] -= 1
            # The answer is sent after the turn is over, so a client that does not read it holds up nobody.
            for message in messages:
                await send(message)
