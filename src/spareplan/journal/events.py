"""What a journal holds. An event's id follows from what it says, so the same event recorded twice is one."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

NODE_DOWN = "node-down"
NODE_UP = "node-up"
DRILL_CAUSE = "spareplan: drill"
"""Begins the reason of a node that a drill has taken out, which is no failure."""


@dataclass(frozen=True)
class Event:
    id: str
    at: float
    """Seconds since 1970."""
    kind: str
    subject: str
    """The node, job or run that it is about."""
    text: str
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Watch:
    """A span in which every node was looked at, so that no outage means that none happened."""

    id: str
    first_at: float
    last_at: float
    nodes: int


def event(
    kind: str, subject: str, text: str, *, key: object, at: float | None = None, **details: Any
) -> Event:
    """`key` tells this event from others of its kind and subject, and must be the same after a crash."""
    digest = hashlib.blake2b(json.dumps([kind, subject, str(key)]).encode(), digest_size=12)
    return Event(digest.hexdigest(), time.time() if at is None else at, kind, subject, text, details)


def node_down(node: str, cause: str, at: float | None = None) -> Event:
    """Any number of loops may report one outage: it lasts from the first report to the next `node_up`."""
    at = time.time() if at is None else at
    text = f"{node} is out of service: {cause}" if cause else f"{node} is out of service."
    return event(NODE_DOWN, node, text, key=round(at, 3), at=at, cause=cause)


def node_up(node: str, at: float | None = None) -> Event:
    at = time.time() if at is None else at
    return event(NODE_UP, node, f"{node} is back in service.", key=round(at, 3), at=at)
