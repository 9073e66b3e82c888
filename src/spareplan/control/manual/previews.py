"""Dry runs of the changes that only add to the journal: parts, orders and repairs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain

from spareplan.control.inventory import stock
from spareplan.control.manual.results import ChangeResult, needless, previewed
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import EventRow, OrderEvent, PartEvent, WatchSpan
from spareplan.spec.cluster import Cluster


@dataclass(frozen=True)
class _DryJournal(JournalDatabase):
    """Reads the real journal, and keeps what would be added to it in memory."""

    added: list[EventRow] = field(default_factory=list)

    def add_rows(self, events: Iterable[EventRow], watches: Iterable[WatchSpan]) -> int:
        rows = list(events)
        new = self.unstored(rows) if self.path.exists() else rows
        self.added.extend(new)
        return len(new)


def preview_records(
    cluster: Cluster | None, journal: JournalDatabase, change: Callable[[JournalDatabase], object]
) -> ChangeResult:
    """Make the change on a journal that stores nothing, and say what it records and leaves in the kit."""
    dry = _DryJournal(journal.path)
    change(dry)
    if not dry.added:
        return needless("Nothing changes: that is on record already.")
    of_the_kit: list[PartEvent | OrderEvent] = [
        *(PartEvent.from_row(row) for row in dry.added if row.kind in PartEvent.kinds()),
        *(OrderEvent.from_row(row) for row in dry.added if row.kind in OrderEvent.kinds()),
    ]
    sentences = [f"This will be recorded: {dry.added[0].text}"]
    parts = [it for it in (cluster.parts if cluster else ()) if any(it.name == e.part for e in of_the_kit)]
    for name, shelf in stock.replay(parts, chain(stock.kit_events(journal, parts), of_the_kit)).items():
        held = f"{'' if shelf.exact else 'at least '}{shelf.at_least:,}"
        held = "an unknown number" if shelf.on_hand is None else held
        coming = sum(order.outstanding for order in shelf.open_orders)
        sentences.append(f"The kit will then hold {held} of {name}, with {coming:,} on order.")
    if any(isinstance(event, OrderEvent) for event in of_the_kit):
        sentences.append("Nothing is sent to a supplier.")
    return previewed(" ".join(sentences))
