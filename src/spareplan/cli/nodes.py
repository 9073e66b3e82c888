"""`nodes`: which nodes cause trouble, one node's history, its repairs, and the bundle for its vendor."""

from __future__ import annotations

import os
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spareplan.cli.context import ClusterContext, ClusterFile, EngineName, find_context, this_user
from spareplan.cli.incidents import tell_change
from spareplan.cli.kit import Note, tell_stock
from spareplan.cli.log_flags import Exclude
from spareplan.cli.options import DryRun, Json, positive_duration, quantity, refuse_before_subcommand
from spareplan.cli.output import note, show, warn
from spareplan.system.errors import SpareplanError

if TYPE_CHECKING:
    from spareplan.control.nodes.history import NodeRecords
    from spareplan.control.nodes.repairs import RecordedRepair
    from spareplan.fleet.snapshot import Snapshot
    from spareplan.report.nodes import WrittenBundle

app = typer.Typer()

NodeName = Annotated[str, typer.Argument(metavar="NODE", help="The node's name.")]
Within = Annotated[
    float | None,
    quantity(
        "--within", partial(positive_duration, long=True), "DURATION", "Only this far back, such as 90d."
    ),
]


def _text(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help)


@app.callback(invoke_without_command=True)
def nodes(
    context: typer.Context,
    within: Within = None,
    exclude: Exclude = None,
    everything: Annotated[bool, typer.Option("--all", help="List every node that has a record.")] = False,
    cluster: ClusterFile = None,
    engine: EngineName = None,
    as_json: Json = False,
) -> None:
    """Rank nodes by outages, interruptions and lost work, and mark those that are worse than chance."""
    if context.invoked_subcommand:
        refuse_before_subcommand(context, within, exclude, everything, cluster, engine, as_json)
        return
    from spareplan.control.nodes.ranking import rank_nodes
    from spareplan.report.nodes import render_ranking

    site = find_context(cluster, engine)
    ranking = rank_nodes(
        site.cluster, site.journal_database(), time.time(), within_s=within, exclude=exclude or ()
    )
    show(ranking, partial(render_ranking, everything=everything), as_json=as_json)


@app.command("show")
def show_node(
    node: NodeName, cluster: ClusterFile = None, engine: EngineName = None, as_json: Json = False
) -> None:
    """Show one node's outages, incidents, runs, parts and tests, and who stood in for it."""
    from spareplan.control.nodes.history import node_history
    from spareplan.report.nodes import render_history

    records = _records(find_context(cluster, engine), node)
    show(node_history(records, time.time()), render_history, as_json=as_json)


@app.command()
def drain(
    node: NodeName,
    reason: Annotated[str, _text("--reason", "TEXT", "Why, for whoever finds it drained.")],
    dry_run: DryRun = False,
    cluster: ClusterFile = None,
    engine: EngineName = None,
    as_json: Json = False,
) -> None:
    """Have a node take no new work, until a person returns it. A run swaps a spare in."""
    from spareplan.control.manual.nodes import drain_node

    site = find_context(cluster, engine)
    remediator = site.backend().remediator
    seen = remediator.observe().cluster.snapshot
    with site.journal() as journal:
        result = drain_node(remediator, journal, seen, node, reason, this_user(), dry_run=dry_run)
    show(result, tell_change, as_json=as_json)


@app.command("return")
def return_to_service(
    node: NodeName,
    dry_run: DryRun = False,
    cluster: ClusterFile = None,
    engine: EngineName = None,
    as_json: Json = False,
) -> None:
    """Put a node back in service, whoever took it out. That ends its incident."""
    from spareplan.control.manual.nodes import return_node

    site = find_context(cluster, engine)
    remediator = site.backend().remediator
    seen = remediator.observe().cluster.snapshot
    with site.journal() as journal:
        result = return_node(remediator, journal, seen, node, this_user(), dry_run=dry_run)
    show(result, tell_change, as_json=as_json)


@app.command()
def record(
    node: Annotated[str, typer.Argument(metavar="[NODE]", help="The node that was repaired.")] = "",
    ticket: Annotated[str, _text("--ticket", "TEXT", "Your ticket, or the vendor's.")] = "",
    part: Annotated[str, _text("--part", "PART", "The part that went in. It is taken from the kit.")] = "",
    count: Annotated[int, _text("--quantity", "N", "How many of that part the repair has used in all.")] = 1,
    from_vendor: Annotated[
        bool, typer.Option("--from-vendor", help="The part did not come from the kit.")
    ] = False,
    serial: Annotated[str, _text("--serial", "TEXT", "The serial number of the part that went in.")] = "",
    removed_serial: Annotated[str, _text("--removed-serial", "TEXT", "That of the part that came out.")] = "",
    node_serial: Annotated[str, _text("--node-serial", "TEXT", "That of the node, for its vendor.")] = "",
    text: Note = "",
    incident: Annotated[str, _text("--incident", "ID", "By default the node's present incident.")] = "",
    cluster: ClusterFile = None,
    engine: EngineName = None,
    as_json: Json = False,
) -> None:
    """Record a repair's ticket and part on the node's incident."""
    from spareplan.control.inventory.orders import utc_today
    from spareplan.control.inventory.stock import find_part
    from spareplan.control.nodes.repairs import RepairDetails, record_repair

    site = find_context(cluster, engine)
    journal, name = site.journal_database(), node and _records(site, node).name
    details = RepairDetails(ticket, part, count, from_vendor, serial, removed_serial, node_serial, text)
    result = record_repair(
        site.cluster, journal, details, time.time(), node=name, incident=incident, by=this_user()
    )
    show(result, _tell_repair, as_json=as_json)
    if result.taken and site.cluster and not as_json:
        from spareplan.control.inventory.stocktaking import stock_after

        tell_stock(
            stock_after(site.cluster, journal, find_part(site.cluster, part), utc_today(), recorded=True)
        )


@app.command()
def rma(
    node: NodeName,
    out: Annotated[Path | None, _text("--out", "DIR", "Where to write it. By default rma-NODE-DATE.")] = None,
    evidence: Annotated[
        list[Path] | None,
        _text("--evidence", "FILE", "A capture, as for `health check`, whose findings to add. Repeatable."),
    ] = None,
    within: Within = None,
    with_output: Annotated[
        bool,
        typer.Option("--with-output", help="Add what the site's failed commands printed. Read it first."),
    ] = False,
    cluster: ClusterFile = None,
    engine: EngineName = None,
    as_json: Json = False,
) -> None:
    """Write the bundle for the vendor: the fault, serial numbers, what was tried, and the warranty."""
    from spareplan.control.nodes.captures import read_captures
    from spareplan.control.nodes.redaction import Redactor, known_secrets
    from spareplan.control.nodes.rma import rma_bundle
    from spareplan.report.nodes import write_bundle

    site, now = find_context(cluster, engine), time.time()
    records = _records(site, node)
    bundle = rma_bundle(
        site.cluster,
        records,
        Redactor(known_secrets(site.cluster, os.environ)),
        now,
        captures=read_captures(site.cluster, evidence or (), records.name, now),
        within_s=within,
        with_output=with_output,
    )
    show(write_bundle(bundle, out), _tell_bundle, as_json=as_json)


def _records(site: ClusterContext, node: str) -> NodeRecords:
    from spareplan.control.nodes.history import read_node

    return read_node(site.cluster, site.journal_database(), _snapshot(site), node, time.time())


def _snapshot(site: ClusterContext) -> Snapshot | None:
    """The records are of use without the scheduler too."""
    try:
        return site.backend().scheduler.observe().snapshot
    except SpareplanError as error:
        warn(f"the node's present state is unknown: {error.problem}.")
        return None


def _tell_repair(result: RecordedRepair) -> None:
    if not result.recorded:
        note("That was recorded before, so nothing has changed.")
    elif result.incident:
        note(f"Recorded on the incident of {result.subject}: {result.text}")
    else:
        note(f"Recorded in the history of {result.subject}, which has no present incident: {result.text}")
    for warning in result.warnings:
        warn(warning)


def _tell_bundle(written: WrittenBundle) -> None:
    from spareplan.report.nodes import warranty_text

    bundle = written.bundle
    note(f"Wrote {' and '.join(map(str, written.files))}. Read them before you send them.")
    note(f"Fault: {bundle.fault.evidence}")
    note(f"Warranty: {warranty_text(bundle.warranty)}")
    if bundle.warranty.turnaround_s is None:
        warn("the cluster file states no `support` for this node.")
    if not bundle.serials:
        warn(f"no serial number is known. Give it with `spareplan nodes record {bundle.node} --node-serial`.")
