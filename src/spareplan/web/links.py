"""The pages' addresses. Each is relative to the dashboard's, so that a proxy may put a prefix before it."""

from __future__ import annotations

import re
from urllib.parse import quote, urlencode

from starlette.requests import Request

from spareplan.journal.events import DefragEventKind, EventRow, GenerationEvent, RunEventKind

HISTORY_PAGES = ("/runs", "/nodes", "/fleet", "/journal")
_PAGE = re.compile(rf"(?:{'|'.join(it[1:] for it in HISTORY_PAGES)})(?:[/?][!\"$-~]*)?|\?[!\"$-~]*")
_OF_A_JOB = frozenset({*RunEventKind, *DefragEventKind, *GenerationEvent.kinds()})
_OF_A_NODE = ("node-", "manual-", "preflight", "pair-test", "health-probe")


def run_address(run: str) -> str:
    return f"runs/{_in_a_path(run)}"


def node_address(node: str) -> str:
    return f"nodes/{_in_a_path(node)}"


def with_query(page: str, **values: object) -> str:
    given = {name: value for name, value in values.items() if value}
    return f"{page}?{urlencode(given, doseq=True, errors='backslashreplace')}" if given else page


def root_of(request: Request) -> str:
    """What leads from the page that was asked for to the dashboard, as "../" does from /runs/RUN."""
    path: bytes = request.scope["raw_path"].partition(b"?")[0]
    return "../" * (path.count(b"/") - 1)


def is_page(path: str) -> bool:
    """Whether a person reads what is at this path, and not a program."""
    return path == "/" or f"/{path[1:].partition('/')[0]}" in HISTORY_PAGES


def sign_in_address(request: Request) -> str:
    """The form that leads back to the page that was asked for."""
    path, query = request.scope["raw_path"].partition(b"?")[0], request.scope["query_string"]
    wanted = (path[1:] + (b"?" + query if query else b"")).decode("latin-1")
    return root_of(request) + with_query("login", next=wanted)


def own_page(wanted: str) -> str:
    """Where a sign-in leads: to the wanted address if it is that of a page, and else to the dashboard."""
    return wanted if _PAGE.fullmatch(wanted) else ""


def run_of(event: EventRow) -> str | None:
    """The run or job that an event is about. A runbook's `run` is none."""
    if event.kind in _OF_A_JOB:
        return event.subject
    run = event.details.get("run")
    return run if isinstance(run, str) and not event.kind.startswith("runbook-") else None


def nodes_of(event: EventRow) -> list[str]:
    listed = event.details.get("nodes")
    names = (
        event.subject if event.kind.startswith(_OF_A_NODE) else None,
        event.details.get("node"),
        *(listed if isinstance(listed, list) else ()),
    )
    return list(dict.fromkeys(name for name in names if name and isinstance(name, str)))


def _in_a_path(name: str) -> str:
    """A slash stays, as in NAMESPACE/NAME, unless a browser would resolve the name as a path."""
    is_plain = not {"", ".", ".."}.intersection(name.split("/"))
    return quote(name, safe="/" if is_plain else "", errors="backslashreplace")
