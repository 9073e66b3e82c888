"""The words that the pages show in place of stored names, such as a cause or the kind of an event."""

from __future__ import annotations

_WORDS = {
    # Why a run was interrupted.
    "agent-stopped": "Agent stopped",
    "nan": "NaN",
    "node-lost": "Node lost",
    "renewal": "Nodes renewed",
    "slow": "Slow steps",
    # The entries of a node's history.
    "stand-in": "Stand-in",
    "unverified": "Unverified report",
    # The journal's kinds.
    "ask": "Nodes requested",
    "checkpoint": "Save requested",
    "defrag-advised": "Defragmentation advised",
    "defrag-asked": "Job asked to make room",
    "defrag-called-off": "Defragmentation called off",
    "defrag-preempted": "Job preempted",
    "defrag-released": "Racks released",
    "defrag-reserved": "Racks reserved",
    "end": "Run ended",
    "exclude": "Node kept out",
    "forfeit": "Nodes given up",
    "generation": "Generation ended",
    "halt": "Workers stopped",
    "heard": "Node heard again",
    "known": "Engine answers again",
    "lose": "Rank lost its node",
    "manual-drain": "Drained by a person",
    "manual-evict": "Evicted by a person",
    "manual-return": "Returned by a person",
    "move": "Slice moved",
    "place": "Run placed",
    "reclaim": "Spare reclaimed",
    "release": "Nodes released",
    "silent": "Node silent",
    "start": "Workers started",
    "swap": "Spare swapped in",
    "vacate": "Run vacated",
    "wait": "Run waits",
}
TROUBLE = frozenset({"hang", "incident", "interruption", "lose", "node-down", "outage", "retry", "rollback"})
"""The kinds of event, and of entry in a node's history, that a reader should see first."""


def label(name: str) -> str:
    return _WORDS.get(name) or name.replace("-", " ").replace("_", " ").capitalize()


def event_label(kind: str) -> str:
    """Two kinds of event have names that mean something else elsewhere."""
    return {"unknown": "Engine silent", "test": "Nodes tested"}.get(kind) or label(kind)
