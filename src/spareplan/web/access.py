"""Access control: the bearer token, a browser's session cookie, and the checks on every request.

The token allows everything. For it a browser gets two cookies, which are signed apart: one allows only
reading, and the other allows changes for some hours. Browsers send cookies with other sites' requests too,
and to every port of a host. So a change also needs that cookie's proof, which only the page itself holds.
The one change that needs neither is the report of a user's run, where the site accepts those.
The checks go by HTTP method, so a new route is covered too.
"""

from __future__ import annotations

import asyncio
import hashlib
import hmac
import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spareplan.control.nodes import run_reports
from spareplan.system import words
from spareplan.system.errors import InputError
from spareplan.system.files import read_text
from spareplan.system.process import TOKEN_VARIABLE
from spareplan.system.units import DAY, HOUR
from spareplan.web.address import is_loopback
from spareplan.web.links import is_page, sign_in_address

HOW_TO_SET = f"Put the output of `openssl rand -hex 32` in a file for --token-file, or in ${TOKEN_VARIABLE}."
SESSION_LASTS_S = int(30 * DAY)
CHANGE_SESSION_LASTS_S = int(12 * HOUR)
PROOF_HEADER = "spareplan-proof"
_USABLE = re.compile(r"[!-~]{16,1024}")
_LARGEST_FILE_BYTES = 64 * 1024


@dataclass(frozen=True)
class Token:
    """The secret that allows changes, and that signs browsers' sessions."""

    _secret: bytes = field(repr=False)

    def matches(self, offered: str) -> bool:
        """Compare digests, so that the time taken tells neither the content nor the length."""
        ours, theirs = hashlib.sha256(self._secret), hashlib.sha256(offered.encode(errors="replace"))
        return hmac.compare_digest(ours.digest(), theirs.digest())

    def new_session(self, now: float) -> str:
        return self._session("read", int(now) + SESSION_LASTS_S)

    def accepts_session(self, offered: str, now: float) -> bool:
        return self._is_session("read", offered, now)

    def new_change_session(self, now: float) -> tuple[str, str]:
        """A cookie that allows changes, and the proof that must come with it."""
        session = self._session("change", int(now) + CHANGE_SESSION_LASTS_S)
        return session, self._signed(f"proof of {session}")

    def accepts_change(self, offered: str, proof: str, now: float) -> bool:
        return self._is_session("change", offered, now) and hmac.compare_digest(
            proof.encode(errors="replace"), self._signed(f"proof of {offered}").encode()
        )

    def _is_session(self, right: str, offered: str, now: float) -> bool:
        found = re.fullmatch(r"([0-9]{1,12})\.[0-9a-f]{64}", offered)
        if found is None or int(found[1]) < now:
            return False
        return hmac.compare_digest(offered, self._session(right, int(found[1])))

    def _session(self, right: str, until: int) -> str:
        return f"{until}.{self._signed(f'{right} until {until}')}"

    def _signed(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(), "sha256").hexdigest()


def read_token(file: Path | None) -> Token | None:
    """The token from a file or the environment, if there is one. No error repeats what was read."""
    text = read_text(file, _LARGEST_FILE_BYTES) if file else os.environ.get(TOKEN_VARIABLE, "")
    if not file and not text:
        return None
    if not _USABLE.fullmatch(text.strip()):
        raise InputError(
            "a token must be 16 to 1,024 ASCII characters, without spaces",
            path=file or f"${TOKEN_VARIABLE}",
            hint=HOW_TO_SET,
        )
    return Token(text.strip().encode())


WEBHOOKS = "/api/v1/webhooks/"
LARGEST_WEBHOOK_BYTES = 16_000_000
"""Room for 10,000 alerts in one group."""
LARGEST_BODY_BYTES = 64_000
_BODY_WAIT_S = 30.0
_READING = ("GET", "HEAD")
_PUBLIC = ("/healthz", "/login", "/static/report.css", "/static/dashboard.css", "/static/icon.svg")
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]+)?")
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class AccessPolicy:
    """What a request needs in order to be answered."""

    token: Token | None
    exposed: bool
    """Whether other machines can reach it, so that reading takes the token too."""


def session_cookie(request: Request) -> str:
    """The cookie's name. It holds the port, since browsers share cookies among a host's ports."""
    _, port = request.scope["server"]
    return f"spareplan-{port}"


def change_cookie(request: Request) -> str:
    return f"{session_cookie(request)}-change"


class AccessMiddleware:
    """Checks each request's host, token and size before any route sees it, and adds security headers."""

    def __init__(
        self, app: ASGIApp, access: AccessPolicy, reports: run_reports.RunReportStore | None
    ) -> None:
        self._app, self._access, self._reports = app, access, reports

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope, receive)
        verdict = self._wrong_host(request) or self._unauthorised(request) or await _body(request)
        if isinstance(verdict, Response):
            await verdict(scope, receive, send_with_headers)
        else:
            await self._app(scope, _replaying(verdict, receive), send_with_headers)

    def _wrong_host(self, request: Request) -> Response | None:
        """A refusal if a server on loopback is asked under another host name, or else None.

        A page from elsewhere can point its own name at 127.0.0.1, and then read what answers there.
        """
        found = _HOST.fullmatch(request.headers.get("host", ""))
        if self._access.exposed or (found and is_loopback(found[1] or found[2])):
            return None
        return _refusal(421, "This server answers only to localhost and loopback addresses.")

    def _unauthorised(self, request: Request) -> Response | None:
        token, path, reading = self._access.token, request.scope["path"], request.method in _READING
        if not reading and request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            return _refusal(403, "Another site may not ask for a change.")
        if path in ("/login", "/logout") or (reading and (path in _PUBLIC or not self._access.exposed)):
            return None
        if path == run_reports.ROUTE and request.method == "POST":
            return self._unwanted_report(request)
        if token is None:
            return _refusal(403, f"Changes and webhooks need a token, and `serve` has none. {HOW_TO_SET}")
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and token.matches(offered.strip()):
            return None
        if reading and token.accepts_session(request.cookies.get(session_cookie(request), ""), time.time()):
            return None
        if not reading and not path.startswith(WEBHOOKS):
            session, proof = (
                request.cookies.get(change_cookie(request), ""),
                request.headers.get(PROOF_HEADER, ""),
            )
            if token.accepts_change(session, proof, time.time()):
                return None
        if reading and is_page(path):
            return RedirectResponse(sign_in_address(request), 303)
        refusal = _refusal(401, "The token is missing or wrong. Send it as `Authorization: Bearer TOKEN`.")
        refusal.headers["www-authenticate"] = "Bearer"
        return refusal

    def _unwanted_report(self, request: Request) -> Response | None:
        if self._reports is None:
            return _refusal(403, "This site takes no reports of runs. See `run_reports` in its cluster file.")
        if "origin" in request.headers:
            return _refusal(403, "Reports come from runs, and not from a browser.")
        if not self._reports.admits(sender_of(request), time.monotonic()):
            refusal = _refusal(429, "This address has sent too many reports.")
            refusal.headers["retry-after"] = "1"
            return refusal
        return None


def sender_of(request: Request) -> str:
    return request.client.host if request.client else "an unknown address"


def _largest_body(path: str) -> int:
    if path == run_reports.ROUTE:
        return run_reports.LARGEST_REPORT_BYTES
    return LARGEST_WEBHOOK_BYTES if path.startswith(WEBHOOKS) else LARGEST_BODY_BYTES


async def _body(request: Request) -> bytes | Response:
    """Read the body within its limits. Bytes are counted as they come, as a chunked body has no length."""
    most = _largest_body(request.scope["path"])
    too_large = f"The body is over {words.size(most)}."
    if int(request.headers.get("content-length", 0)) > most:
        return _refusal(413, too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_WAIT_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    return _refusal(413, too_large)
    except (TimeoutError, ClientDisconnect):
        return _refusal(408, f"The body did not arrive within {words.duration(_BODY_WAIT_S)}.")
    return bytes(body)


def _replaying(body: bytes, receive: Receive) -> Receive:
    waiting = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
