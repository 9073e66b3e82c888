"""Recording that a part was ordered, that its order changed, or that it was cancelled.

Nothing here reaches a supplier. Each call that repeats an earlier one changes nothing.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from itertools import count

from spareplan.control.inventory import stock
from spareplan.control.inventory.stock import PartOrder
from spareplan.fleet.parts import Part
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import OrderEvent
from spareplan.spec.cluster import Cluster
from spareplan.spec.support import Support
from spareplan.system.errors import InputError, quoted
from spareplan.system.units import DAY


@dataclass(frozen=True)
class RecordedOrder:
    """The result of `kit order` and `kit cancel`."""

    order: PartOrder
    recorded: bool
    """False if the order stood so already."""


def utc_today() -> date:
    return datetime.now(UTC).date()


def covering_support(cluster: Cluster, part: Part, today: date) -> Support | None:
    """The running contract under which the vendor replaces this part, if there is one."""
    for pool in cluster.pools:
        names = (own.name for shelf, own in zip(pool.shelves, pool.parts, strict=True) if shelf == part.name)
        if pool.support and pool.support.runs_on(today) and pool.support.parts.intersection(names):
            return pool.support
    return None


def expected_on(cluster: Cluster, part: Part, today: date) -> date:
    """When a part that is ordered today should arrive."""
    support = covering_support(cluster, part, today)
    days = math.ceil((support.turnaround_s if support else part.lead_time_s) / DAY)
    return today + timedelta(days=min(days, (date.max - today).days))


def place_order(
    cluster: Cluster,
    journal: JournalDatabase,
    name: str,
    quantity: int | None,
    today: date,
    *,
    order: str = "",
    due: date | None = None,
    note: str = "",
    by: str | None = None,
) -> RecordedOrder:
    """Record an order, or change the one with this id. A new one needs a quantity, and gets an id."""
    part, order = stock.find_part(cluster, name), order.strip()
    stock.check_lengths(order=order, note=note)
    orders = stock.read_shelf(journal, part).orders
    if before := orders.get(order.casefold()):
        quantity = before.quantity if quantity is None else quantity
        wanted = replace(before, quantity=quantity, due=due or before.due, cancelled=False)
    elif quantity is None:
        raise InputError(f"a new order of {part.name} needs a quantity", hint="Say how many.")
    else:
        ids = (f"{today:%Y%m%d}-{number}" for number in count(1))
        order = order or next(each for each in ids if each not in orders)
        wanted = PartOrder(part.name, order, quantity, 0, due or expected_on(cluster, part, today))
    stock.check_quantity(wanted.quantity)
    return _revise(journal, before, wanted, note, by)


def cancel_order(
    cluster: Cluster,
    journal: JournalDatabase,
    name: str,
    order: str,
    *,
    note: str = "",
    by: str | None = None,
) -> RecordedOrder:
    """Record that the rest of an order will not come. What has arrived of it stays on the shelf."""
    part = stock.find_part(cluster, name)
    stock.check_lengths(note=note)
    before = stock.read_shelf(journal, part).order_named(order, part.name)
    if not before.outstanding and not before.cancelled:
        problem = f"all of the order {quoted(before.id)} has arrived"
        raise InputError(
            problem, hint="If parts were sent back, correct the stock with `spareplan kit count`."
        )
    return _revise(journal, before, replace(before, cancelled=True), note, by)


def _revise(
    journal: JournalDatabase, before: PartOrder | None, wanted: PartOrder, note: str, by: str | None
) -> RecordedOrder:
    if wanted == before:
        return RecordedOrder(wanted, recorded=False)
    wanted = replace(wanted, revision=before.revision + 1 if before else 0)
    state = "is cancelled" if wanted.cancelled else f"is due on {wanted.due}"
    event = OrderEvent(
        kind="part-order-cancelled" if wanted.cancelled else "part-ordered",
        part=wanted.part,
        order=wanted.id,
        revision=wanted.revision,
        quantity=wanted.quantity,
        due=wanted.due.isoformat(),
        note=note,
        by=by,
        text=f"The order {wanted.id}, for {wanted.quantity:,} of {wanted.part}, {state}. {note}".strip(),
        key=(wanted.id.casefold(), wanted.revision),
    )
    return RecordedOrder(wanted, recorded=journal.add([event]) > 0)
