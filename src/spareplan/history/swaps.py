"""How long the swaps in a journal took: from a run losing a node to its workers starting again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from spareplan.journal.database import Database
from spareplan.journal.events import Event

_WITHOUT_A_SPARE = ("wait", "move", "vacate", "unknown", "end")


@dataclass(frozen=True)
class Swap:
    at: float
    took_s: float


def read_swaps(journal: Path) -> list[Swap]:
    """Oldest first. One that had to wait for a node, or for the engine, says nothing of a hot spare."""
    return list(_swaps(Database(journal).events(["lose", "swap", "start", *_WITHOUT_A_SPARE])))


def _swaps(events: list[Event]) -> Iterator[Swap]:
    lost_at: dict[str, float] = {}
    swapped: set[str] = set()
    for each in events:
        run = each.subject
        if each.kind == "lose":
            lost_at.setdefault(run, each.at)
        elif each.kind == "swap":
            swapped.add(run)
        else:
            if each.kind == "start" and run in lost_at and run in swapped:
                yield Swap(each.at, each.at - lost_at[run])
            lost_at.pop(run, None)
            swapped.discard(run)
