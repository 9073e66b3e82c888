"""What is on each shelf of the kit and on order for it, from the cluster file's stock and the journal.

A level is exact from a stated stock or a count on, until more parts are used than the records held. Otherwise
it is only a least number, and the shelf needs a count. A delivery goes to the order that it names, and else
to the oldest open orders.
"""

from __future__ import annotations

import heapq
import math
import secrets
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from enum import StrEnum
from itertools import chain, takewhile

from spareplan.fleet.parts import Part
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import OrderEvent, PartEvent, PartEventKind
from spareplan.spec.cluster import Cluster
from spareplan.system.errors import InputError, quoted, suggest

MOST_PARTS = 1_000_000
LONGEST_TEXT = 500


@dataclass(frozen=True)
class PartOrder:
    """An order for one part, as it stands now."""

    part: str
    id: str
    quantity: int
    received: int
    due: date
    cancelled: bool = False
    revision: int = 0

    @property
    def outstanding(self) -> int:
        return 0 if self.cancelled else max(0, self.quantity - self.received)


@dataclass
class ShelfRecord:
    """What the records say of one part's shelf."""

    at_least: int
    exact: bool
    doubt: str = ""
    """What happened since the last count that calls for a new one."""
    orders: dict[str, PartOrder] = field(default_factory=dict)
    """By id in lower case, oldest first, with the closed ones."""
    _open: dict[str, None] = field(default_factory=dict, repr=False)
    """The keys of the open ones in the same order, so that a delivery need not look at every order."""

    @property
    def on_hand(self) -> int | None:
        """None if nothing is known. If the level is not exact, there may be more."""
        return self.at_least if self.exact or self.at_least else None

    @property
    def open_orders(self) -> list[PartOrder]:
        return [self.orders[key] for key in self._open]

    def has_order(self, order: str) -> bool:
        return order.strip().casefold() in self.orders

    def order_named(self, order: str, part: str) -> PartOrder:
        if found := self.orders.get(order.strip().casefold()):
            return found
        known = [each.id for each in self.open_orders]
        hint = suggest(order, known) if known else "Record it first, with `spareplan kit order`."
        raise InputError(f"{part} has no order {quoted(order)}", hint=hint)

    def apply(self, event: PartEvent | OrderEvent) -> None:
        if isinstance(event, OrderEvent):
            self._revise_order(event)
        elif event.kind is PartEventKind.COUNTED:
            self.at_least, self.exact, self.doubt = event.quantity, True, ""
        elif event.kind is PartEventKind.RECEIVED:
            self.at_least += event.quantity
            self._deliver(event.quantity, event.order)
        elif event.quantity <= self.at_least:
            self.at_least -= event.quantity
        else:
            held = f"the records held only {self.at_least:,}" if self.exact else "its stock was unknown"
            self.doubt = f"{event.quantity:,} {'was' if event.quantity == 1 else 'were'} used while {held}"
            self.at_least, self.exact = 0, False

    def _revise_order(self, event: OrderEvent) -> None:
        before = self.orders.get(event.order.casefold())
        if before is None or before.revision < event.revision:
            order = PartOrder(
                part=event.part,
                id=event.order,
                quantity=event.quantity,
                received=before.received if before else 0,
                due=date.fromisoformat(event.due),
                cancelled=event.kind == "part-order-cancelled",
                revision=event.revision,
            )
            self._keep(order)

    def _keep(self, order: PartOrder) -> None:
        key = order.id.casefold()
        is_reopened = key in self.orders and key not in self._open
        self.orders[key] = order
        if not order.outstanding:
            self._open.pop(key, None)
        elif is_reopened:
            self._open = {each: None for each, it in self.orders.items() if it.outstanding}
        else:
            self._open[key] = None

    def _deliver(self, quantity: int, named: str | None) -> None:
        if named and (order := self.orders.get(named.casefold())):
            self._keep(replace(order, received=order.received + quantity))
            return
        for order in self.open_orders:
            taken = min(quantity, order.outstanding)
            self._keep(replace(order, received=order.received + taken))
            quantity -= taken


class StockChange(StrEnum):
    """What happened to a part's stock."""

    USED = "used"
    RECEIVED = "received"
    COUNTED = "counted"


def movements(journal: JournalDatabase) -> list[PartEvent]:
    """Every recorded change of stock."""
    return journal.read(PartEvent) if journal.path.exists() else []


def kit_events(journal: JournalDatabase, parts: Iterable[Part]) -> Iterator[PartEvent | OrderEvent]:
    """The changes of stock and of orders on which these parts' shelves depend, oldest first.

    A count makes every earlier use irrelevant, so those are not read.
    """
    if not journal.path.exists():
        return iter(())
    counted_at = {each.part: each.at for each in journal.scan(PartEvent, PartEventKind.COUNTED)}
    since = min((counted_at.get(part.name, 0.0) for part in parts), default=math.inf)
    earlier = journal.scan(PartEvent, PartEventKind.RECEIVED, PartEventKind.COUNTED)
    changes = chain(takewhile(lambda each: each.at < since, earlier), journal.scan(PartEvent, since=since))
    return heapq.merge(journal.scan(OrderEvent), changes, key=lambda each: each.at)


def count_kit_events(journal: JournalDatabase) -> int:
    """A number that grows with every change of stock or of an order."""
    counts = journal.counts() if journal.path.exists() else {}
    return sum(counts.get(kind, 0) for kind in (*PartEvent.kinds(), *OrderEvent.kinds()))


def replay(parts: Iterable[Part], events: Iterable[PartEvent | OrderEvent]) -> dict[str, ShelfRecord]:
    """Each part's shelf, by the part's name. After a part's first change of stock, `stock` is ignored."""
    unchanged = {part.name: part for part in parts}
    shelves = {name: ShelfRecord(part.stock or 0, part.stock is not None) for name, part in unchanged.items()}
    for event in events:
        if (shelf := shelves.get(event.part)) is None:
            continue
        if isinstance(event, PartEvent) and (part := unchanged.pop(event.part, None)):
            # The first release wrote 0 both for an empty shelf and for an unknown one.
            seems_stated = event.stated > 0 or part.stock == 0
            shelf.at_least = event.stated
            shelf.exact = seems_stated if event.was_stated is None else event.was_stated
        shelf.apply(event)
    return shelves


def read_shelves(journal: JournalDatabase, parts: Collection[Part]) -> dict[str, ShelfRecord]:
    return replay(parts, kit_events(journal, parts))


def read_shelf(journal: JournalDatabase, part: Part) -> ShelfRecord:
    return read_shelves(journal, [part])[part.name]


def on_hand(part: Part, events: Iterable[PartEvent]) -> int | None:
    """The part's stock, or None if it is unknown."""
    return replay([part], events)[part.name].on_hand


def find_part(cluster: Cluster, name: str) -> Part:
    """The part with this name or part number."""
    exact = [it for it in cluster.parts if it.name == name]
    loose = [it for it in cluster.parts if name and name.lower() in (it.name.lower(), it.part_number.lower())]
    if exact or len(loose) == 1:
        return (exact or loose)[0]
    if loose:
        hint = f"Give its name: {', '.join(part.name for part in loose[:20])}."
        raise InputError(f"several shelves hold the part {quoted(name)}", hint=hint)
    names = [part.name for part in cluster.parts]
    hint = suggest(name, names) if names else "List the parts under `parts` in the cluster file."
    raise InputError(f"the kit has no part {quoted(name)}", hint=hint)


def check_quantity(quantity: int, least: int = 1) -> None:
    if not least <= quantity <= MOST_PARTS:
        raise InputError(f"{quantity} is no quantity", hint=f"Give a number from {least} to {MOST_PARTS:,}.")


def check_lengths(**texts: str) -> None:
    for name, text in texts.items():
        if len(text) > LONGEST_TEXT:
            problem = f"the {name.replace('_', ' ')} has {len(text):,} characters"
            raise InputError(problem, hint=f"Give at most {LONGEST_TEXT}.")


def stock_event(
    part: Part, change: StockChange, quantity: int, *, node: str = "", note: str = "", key: str = ""
) -> PartEvent:
    """The event for a change of stock. Events of one part, kind and key are stored once."""
    check_quantity(quantity, least=0 if change is StockChange.COUNTED else 1)
    check_lengths(node=node, note=note, key=key)
    return PartEvent(
        kind=PartEventKind(f"part-{change}"),
        part=part.name,
        quantity=quantity,
        node=node,
        note=note,
        stated=part.stock or 0,
        was_stated=part.stock is not None,
        text=f"{quantity:,} of {part.name} {change}{f' for {node}' if node else ''}. {note}".strip(),
        key=key or secrets.token_hex(12),
    )


def record(
    journal: JournalDatabase,
    part: Part,
    change: StockChange,
    quantity: int | None,
    *,
    node: str = "",
    note: str = "",
    key: str = "",
    order: str = "",
    by: str | None = None,
) -> bool:
    """Write a change of stock to disk. False if the part has one with this key, such as a ticket.

    Without a quantity it is one part, or all that is outstanding of `order`. False if none is.
    """
    if order and change is not StockChange.RECEIVED:
        raise InputError("only a delivery belongs to an order", hint="Leave the order out.")
    named = None
    if change is StockChange.RECEIVED:
        shelf = read_shelf(journal, part)
        # A delivery's key is often the number of its order.
        named = shelf.order_named(order, part.name) if order else shelf.orders.get(key.casefold())
    if quantity is None and order and named:
        if not named.outstanding:
            return False
        quantity, key = named.outstanding, key or f"{named.id} after {named.received}"
    event = stock_event(part, change, 1 if quantity is None else quantity, node=node, note=note, key=key)
    return journal.add([replace(event, order=named.id if named else None, by=by)]) > 0
