"""Sets what is left against the plan and against what the coming week may take, and says what to order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

from spareplan.control.inventory import stock
from spareplan.control.inventory.orders import covering_support, expected_on
from spareplan.control.inventory.report import (
    InventoryReport,
    OpenOrder,
    PartStock,
    Reorder,
    Shortage,
    SpareNodes,
)
from spareplan.control.inventory.stock import ShelfRecord
from spareplan.control.nodes.lookup import nodes_of_pool
from spareplan.fleet.parts import Part
from spareplan.fleet.snapshot import NodeState, Snapshot
from spareplan.formats.log_options import LogOptions
from spareplan.formulas import binomial, kit
from spareplan.history.reading import read_log
from spareplan.journal.database import JournalDatabase
from spareplan.planning.forecast.spares import estimate
from spareplan.planning.plan import Plan, make_plan
from spareplan.spec.cluster import Cluster
from spareplan.system.errors import InputError
from spareplan.system.units import DAY, WEEK, YEAR
from spareplan.system.words import count, some

_ENOUGH_HISTORY_S = 4 * WEEK


@dataclass(frozen=True)
class RecordedStock:
    """The result of `kit use`, `receive` and `count`."""

    part: str
    recorded: bool
    """False if it was recorded before."""
    on_hand: int | None
    needs_count: bool
    on_order: int
    warnings: tuple[str, ...]


def stock_after(
    cluster: Cluster, journal: JournalDatabase, part: Part, today: date, *, recorded: bool
) -> RecordedStock:
    """One part's stock after a change, with a warning if it is too low or must be counted."""
    shelf, warnings = stock.read_shelf(journal, part), []
    if not shelf.exact:
        warnings.append(_request_to_count(part.name, shelf))
    try:
        report = take_stock(cluster, make_plan(cluster), journal, None, today)
        warnings += [it.text for it in report.warnings if it.part == part.name and it.text not in warnings]
    except InputError as error:
        warnings.append(f"there is no plan to compare with: {error}")
    return RecordedStock(
        part.name, recorded, shelf.on_hand, not shelf.exact, _on_order(shelf), tuple(warnings)
    )


def reorder_quantity(cluster: Cluster, journal: JournalDatabase, part: Part, today: date) -> int:
    """How many of the part to order now. Raises InputError if that is none, or unknown."""
    report = take_stock(cluster, make_plan(cluster), journal, None, today)
    if due := [each.quantity for each in report.reorder if each.part == part.name]:
        return due[0]
    if stock.read_shelf(journal, part).on_hand is None:
        hint = "Count it with `spareplan kit count`, or say how many were ordered."
        raise InputError(f"the stock of {part.name} is unknown, and so is what to order", hint=hint)
    raise InputError(f"the plan calls for no order of {part.name}", hint="Say how many were ordered.")


def take_stock(
    cluster: Cluster, plan: Plan, journal: JournalDatabase, snapshot: Snapshot | None, today: date
) -> InventoryReport:
    """Set the stock against the plan and the week ahead. Without a snapshot, spare nodes are left out."""
    stated = {part.name: part for part in cluster.parts}
    shelves = stock.read_shelves(journal, stated.values())
    fill_rate = cluster.main_pool.kit.fill_rate.value
    parts, orders, reorders, notes = [], [], [], []
    shortages: list[Shortage] = []
    for planned in plan.parts:
        part, shelf = stated[planned.name], shelves[planned.name]
        level = PartStock(
            name=planned.name,
            part_number=planned.part_number,
            on_hand=shelf.on_hand,
            planned=planned.stock,
            week_forecast=kit.demand_at(fill_rate, planned.failures_per_year * WEEK / YEAR),
            lead_time_s=planned.lead_time_s,
            on_order=_on_order(shelf),
            needs_count=not shelf.exact,
        )
        own_orders = [
            OpenOrder(it.part, it.id, it.quantity, it.outstanding, it.due, late=it.due < today)
            for it in sorted(shelf.open_orders, key=lambda order: order.due)
        ]
        reorder, advice = _reorder(cluster, part, level, today)
        parts.append(level)
        orders += own_orders
        reorders += [reorder] if reorder else []
        shortages += _part_shortage(level, shelf, own_orders, advice)
    nodes = _spare_nodes(cluster, plan, journal, snapshot) if snapshot else None
    if uncounted := [part.name for part in parts if part.needs_count and not shelves[part.name].doubt]:
        notes.append(
            f"The stock of {count(len(uncounted), 'part')} was never counted ({some(uncounted)}). "
            "Give it with `spareplan kit count`."
        )
    return InventoryReport(
        parts=tuple(parts),
        spare_nodes=nodes,
        warnings=(*shortages, *_node_shortage(nodes)),
        notes=tuple(notes),
        orders=tuple(orders),
        reorder=tuple(reorders),
        currency=cluster.currency,
    )


def _on_order(shelf: ShelfRecord) -> int:
    return sum(order.outstanding for order in shelf.open_orders)


def _reorder(cluster: Cluster, part: Part, level: PartStock, today: date) -> tuple[Reorder | None, str]:
    """What to order now, and the same as a sentence.

    The plan sizes the kit for one-for-one reordering, which keeps the parts on hand and on order at the
    planned stock. A late order counts too: it is to be chased or cancelled, and not doubled.
    """
    if level.on_hand is None or (quantity := level.planned - level.on_hand - level.on_order) <= 0:
        return None, ""
    covered = covering_support(cluster, part, today) is not None
    if part.end_of_sale and part.end_of_sale < today and not covered:
        return None, f"It cannot be reordered, since its sale ended on {part.end_of_sale}."
    cost = 0.0 if covered else quantity * part.unit_cost
    reorder = Reorder(part.name, part.part_number, quantity, cost, covered, expected_on(cluster, part, today))
    return reorder, f"Claim {quantity:,} from the vendor now." if covered else f"Order {quantity:,} now."


def _spare_nodes(
    cluster: Cluster, plan: Plan, journal: JournalDatabase, snapshot: Snapshot
) -> SpareNodes | None:
    """Count the spare nodes, allowing for those that the plan itself expects to be in use.

    A pool for which the file declares no workload has neither spares nor a shortage.
    """
    declared = {each.name: each.pool for each in cluster.declared_workloads}
    states = {node.name: node.state for node in snapshot.nodes}
    is_whole = len(declared) == len(cluster.workloads)
    if not is_whole:
        pools = [nodes_of_pool(cluster, pool, states) for pool in set(declared.values())]
        if not pools or None in pools:
            return None
        states = {node: states[node] for pool_nodes in pools for node in pool_nodes or ()}
    spares = [each for each in plan.spares if each.workload in declared]
    nodes, up = len(states), sum(state is NodeState.UP for state in states.values())
    planned = sum(each.planned_spares for each in spares) - math.ceil(plan.unavailability * nodes - 0.5)
    pool = _from_the_journal(plan, journal, nodes) if is_whole else None
    if pool is None:
        pool = _from_the_rates(plan, up, nodes - up)
    return SpareNodes(up - sum(each.nodes for each in spares), max(0, planned), max(0, pool - nodes + up))


def _from_the_journal(plan: Plan, journal: JournalDatabase, nodes: int) -> int | None:
    """What `forecast` says, once the journal covers enough weeks to say it."""
    with suppress(InputError):
        outages = read_log(journal.path, nodes, LogOptions()).outages
        if outages.window_s >= _ENOUGH_HISTORY_S:
            return estimate(outages, WEEK, plan.slices_target).spares
    return None


def _from_the_rates(plan: Plan, up: int, out: int) -> int:
    """The nodes out after a week, with independent failures and exponential repairs."""
    kept = math.exp(-WEEK / DAY * (1 / plan.node_mtbf_days + 1 / plan.repair_mean_days))
    fails = plan.unavailability * (1 - kept)
    then = binomial.distribution(up, fails).plus(binomial.distribution(out, fails + kept))
    return then.floor_at(1 - plan.slices_target)


def _part_shortage(
    level: PartStock, shelf: ShelfRecord, orders: Sequence[OpenOrder], advice: str
) -> Iterator[Shortage]:
    """A part that is under the plan is no shortage while orders that are on time make up for it."""
    if level.on_hand is not None:
        holds = f"The kit holds {'at least ' if level.needs_count else ''}{level.on_hand:,} of {level.name}"
        coming = sum(order.outstanding for order in orders if not order.late)
        if found := _under(level.name, holds, level.on_hand, level.planned - coming, level):
            yield replace(found, text=" ".join(filter(None, (found.text, _about_orders(orders), advice))))
    if shelf.doubt:
        yield Shortage(level.name, "unknown", _request_to_count(level.name, shelf))


def _about_orders(orders: Sequence[OpenOrder]) -> str:
    if not orders:
        return ""
    first, coming = orders[0], sum(order.outstanding for order in orders)
    return f"On order: {coming:,}, of which {first.id} {'was' if first.late else 'is'} due on {first.due}."


def _request_to_count(name: str, shelf: ShelfRecord) -> str:
    state = "unknown" if shelf.on_hand is None else "not known exactly"
    return (
        f"The stock of {name} is {state}, since {shelf.doubt or 'it was never counted'}. "
        "Count it, and record that with `spareplan kit count`."
    )


def _node_shortage(nodes: SpareNodes | None) -> Iterator[Shortage]:
    if nodes and nodes.left < 0:
        yield Shortage(
            None, "forecast", f"The workloads lack {count(-nodes.left, 'node')}, and no spare is left."
        )
    elif nodes:
        left = f"The cluster has {count(nodes.left, 'spare node')} left"
        if found := _under(None, left, nodes.left, nodes.planned, nodes):
            yield found


def _under(part: str | None, said: str, left: int, least: int, of: PartStock | SpareNodes) -> Shortage | None:
    """`least` is the planned level, less what is on its way."""
    if left < of.week_forecast:
        return Shortage(part, "forecast", f"{said}, and the coming week may take {of.week_forecast:,}.")
    if left < least:
        return Shortage(part, "plan", f"{said}, and the plan counts on {of.planned:,}.")
    return None
