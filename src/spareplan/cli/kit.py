"""`kit`: the parts on the shelf and on order, and the spare nodes."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spareplan.cli.context import ClusterContext, ClusterFile, EngineName, find_context, this_user
from spareplan.cli.options import Json, refuse_before_subcommand
from spareplan.cli.output import note, show, warn
from spareplan.cli.times import parse_date
from spareplan.system.errors import InputError, SpareplanError

if TYPE_CHECKING:
    from spareplan.control.inventory.stocktaking import RecordedStock
    from spareplan.spec.cluster import Cluster

app = typer.Typer()

PartName = Annotated[str, typer.Argument(metavar="PART", help="Its name or part number in the cluster file.")]
Quantity = Annotated[int, typer.Argument(metavar="N", help="How many.")]
Note = Annotated[str, typer.Option("--note", metavar="TEXT", help="For the journal.")]
Key = Annotated[
    str, typer.Option("--key", metavar="TEXT", help="Such as a ticket or an order. A repeat counts once.")
]


@app.callback(invoke_without_command=True)
def kit(
    context: typer.Context, cluster: ClusterFile = None, engine: EngineName = None, as_json: Json = False
) -> None:
    """Show stock, orders and spare nodes against the plan, and say what to reorder now.

    It exits with 1 if anything is too low, or was used and must be counted.
    """
    if context.invoked_subcommand:
        refuse_before_subcommand(context, cluster, engine, as_json)
        return
    from spareplan.control.inventory.orders import utc_today
    from spareplan.control.inventory.stocktaking import take_stock
    from spareplan.planning.plan import make_plan
    from spareplan.report.kit import render_supplies

    site, stated = _site(cluster, engine)
    snapshot, notes = None, []
    try:
        snapshot = site.backend().scheduler.observe().snapshot
    except SpareplanError as error:
        notes.append(f"The spare nodes are unknown: {error.problem}.")
    supplies = take_stock(stated, make_plan(stated), site.journal_database(), snapshot, utc_today())
    show(replace(supplies, notes=(*supplies.notes, *notes)), render_supplies, as_json=as_json)
    if supplies.warnings:
        raise typer.Exit(1)


@app.command()
def use(
    part: PartName,
    quantity: Quantity = 1,
    node: Annotated[str, typer.Option("--node", metavar="NAME", help="The node that it went into.")] = "",
    text: Note = "",
    key: Key = "",
    cluster: ClusterFile = None,
    engine: EngineName = None,
    as_json: Json = False,
) -> None:
    """Record parts taken from the shelf."""
    _record(cluster, engine, as_json, part, "used", quantity, node=node, note=text, key=key)


@app.command()
def receive(
    part: PartName,
    quantity: Annotated[
        int | None,
        typer.Argument(metavar="[N]", help="How many. By default 1, or all that is outstanding of --order."),
    ] = None,
    order: Annotated[
        str, typer.Option("--order", metavar="ID", help="The order that arrived. By default the oldest.")
    ] = "",
    text: Note = "",
    key: Key = "",
    cluster: ClusterFile = None,
    engine: EngineName = None,
    as_json: Json = False,
) -> None:
    """Record parts put on the shelf."""
    _record(cluster, engine, as_json, part, "received", quantity, note=text, key=key, order=order)


@app.command()
def count(
    part: PartName,
    quantity: Quantity,
    text: Note = "",
    cluster: ClusterFile = None,
    engine: EngineName = None,
    as_json: Json = False,
) -> None:
    """Record how many are on the shelf, whatever was recorded before."""
    _record(cluster, engine, as_json, part, "counted", quantity, note=text)


@app.command("order")
def order_part(
    part: PartName,
    quantity: Annotated[
        int | None, typer.Argument(metavar="[N]", help="How many. By default what `kit` says to reorder.")
    ] = None,
    order: Annotated[
        str, typer.Option("--order", metavar="ID", help="Its number. Give it again to change N or --due.")
    ] = "",
    due: Annotated[
        str | None,
        typer.Option("--due", metavar="DATE", help="When it should arrive. By default after the lead time."),
    ] = None,
    text: Note = "",
    cluster: ClusterFile = None,
    engine: EngineName = None,
    as_json: Json = False,
) -> None:
    """Record that parts were ordered. Nothing is sent to a supplier."""
    from spareplan.control.inventory import stock
    from spareplan.control.inventory.orders import place_order, utc_today
    from spareplan.control.inventory.stocktaking import reorder_quantity
    from spareplan.report.kit import describe_order

    site, stated = _site(cluster, engine)
    journal, found, today = site.journal_database(), stock.find_part(stated, part), utc_today()
    due_on = parse_date(due, "--due") if due else None
    if quantity is None and not stock.read_shelf(journal, found).has_order(order):
        quantity = reorder_quantity(stated, journal, found, today)
    placed = place_order(
        stated, journal, part, quantity, today, order=order, due=due_on, note=text, by=this_user()
    )
    show(placed, lambda it: note(describe_order(it)), as_json=as_json)


@app.command()
def cancel(
    part: PartName,
    order: Annotated[str, typer.Option("--order", metavar="ID", help="The order that will not come.")],
    text: Note = "",
    cluster: ClusterFile = None,
    engine: EngineName = None,
    as_json: Json = False,
) -> None:
    """Record that the rest of an order will not come."""
    from spareplan.control.inventory.orders import cancel_order
    from spareplan.report.kit import describe_order

    site, stated = _site(cluster, engine)
    cancelled = cancel_order(stated, site.journal_database(), part, order, note=text, by=this_user())
    show(cancelled, lambda it: note(describe_order(it)), as_json=as_json)


def _site(file: Path | None, engine: str | None) -> tuple[ClusterContext, Cluster]:
    site = find_context(file, engine)
    if site.cluster is None:
        raise InputError("there is no cluster file, so there is no kit", hint="Give it with --cluster.")
    return site, site.cluster


def _record(
    file: Path | None,
    engine: str | None,
    as_json: bool,
    name: str,
    change: str,
    quantity: int | None,
    **details: str,
) -> None:
    from spareplan.control.inventory import stock
    from spareplan.control.inventory.orders import utc_today
    from spareplan.control.inventory.stocktaking import stock_after

    site, cluster = _site(file, engine)
    journal, part = site.journal_database(), stock.find_part(cluster, name)
    recorded = stock.record(journal, part, stock.StockChange(change), quantity, by=this_user(), **details)
    show(stock_after(cluster, journal, part, utc_today(), recorded=recorded), _tell, as_json=as_json)


def _tell(result: RecordedStock) -> None:
    if not result.recorded:
        note("That was recorded before, so nothing has changed.")
    tell_stock(result)


def tell_stock(result: RecordedStock) -> None:
    if result.on_hand is not None:
        least = "at least " if result.needs_count else ""
        coming = f", with {result.on_order:,} more on order" if result.on_order else ""
        note(f"The kit holds {least}{result.on_hand:,} of {result.part}{coming}.")
    for warning in result.warnings:
        warn(warning)
