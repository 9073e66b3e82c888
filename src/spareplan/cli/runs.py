"""`runs list`, `show`, `logs`, `evict` and `cancel`."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spareplan.cli.context import ClusterContext, ClusterFile, EngineName, find_context
from spareplan.cli.options import DryRun, Json
from spareplan.cli.output import note
from spareplan.cli.output import show as show_result
from spareplan.cli.process import collected_signals
from spareplan.cli.run_options import USUAL_RUNS_DIR
from spareplan.system.errors import InputError
from spareplan.system.limits import MAX_COUNT
from spareplan.system.words import printable

if TYPE_CHECKING:
    from spareplan.control.supervisor.overview import RequestResult
    from spareplan.engines.runs.catalog import StoredRun
    from spareplan.engines.runs.logs import LogLine

app = typer.Typer(help="List runs, account for their time, and act on them.", no_args_is_help=True)
_JSON_LINES = 10_000

Run = Annotated[str, typer.Argument(metavar="RUN", help="Its id, its name or its folder.")]
RunsDir = Annotated[Path, typer.Option(metavar="DIR", help="Where `run` put the runs' folders.")]


@dataclass(frozen=True)
class LogListing:
    """The last lines of a run's logs."""

    run: str
    lines: list[LogLine]


@app.command("list")
def list_runs(
    runs_dir: RunsDir = USUAL_RUNS_DIR,
    engine: EngineName = None,
    cluster: ClusterFile = None,
    as_json: Json = False,
) -> None:
    """List your runs and those in the journal, with their state and goodput."""
    from spareplan.control.supervisor.finding import find_runs
    from spareplan.control.supervisor.overview import RunListing, overview_of
    from spareplan.report.runs import render_runs

    site = find_context(cluster, engine)
    catalog = site.backend().catalog(runs_dir)
    # A --runs-dir that was given asks for that folder's runs, and not for those of every other.
    found = (
        find_runs(catalog, site.journal_database()).stored if runs_dir == USUAL_RUNS_DIR else catalog.runs()
    )
    runs = map(overview_of, found)
    listing = RunListing(sorted(runs, key=lambda each: each.submitted_at or 0.0))
    show_result(listing, render_runs, as_json=as_json)


@app.command()
def show(
    run: Run,
    runs_dir: RunsDir = USUAL_RUNS_DIR,
    engine: EngineName = None,
    cluster: ClusterFile = None,
    as_json: Json = False,
) -> None:
    """Show a run's goodput, where the rest of its time went, each interruption, and a hang's stacks."""
    from spareplan.control.supervisor.overview import review_of
    from spareplan.report.runs import render_run

    found = _find(find_context(cluster, engine), runs_dir, run)
    show_result(review_of(found), render_run, as_json=as_json)


@app.command()
def logs(
    run: Run,
    ranks: Annotated[
        list[int] | None, typer.Option("--rank", min=0, metavar="N", help="Only this rank. Repeatable.")
    ] = None,
    generation: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only this generation.")] = None,
    last: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_COUNT, metavar="N", help="Only the last N lines; 10,000 with --json."),
    ] = None,
    runs_dir: RunsDir = USUAL_RUNS_DIR,
    engine: EngineName = None,
    cluster: ClusterFile = None,
    as_json: Json = False,
) -> None:
    """Print the workers' output, each line with its time, node, generation and rank."""
    from spareplan.control.supervisor.overview import merged_logs
    from spareplan.report.runs import format_log_line

    found = _find(find_context(cluster, engine), runs_dir, run)
    lines = merged_logs(found, ranks or (), generation)
    if as_json:
        show_result(LogListing(found.spec.id, list(deque(lines, last or _JSON_LINES))), print, as_json=True)
        return
    for line in deque(lines, last) if last else lines:
        print(format_log_line(line))


@app.command()
def evict(
    run: Run,
    node: Annotated[str, typer.Argument(metavar="NODE", help="One that has a rank.")],
    dry_run: DryRun = False,
    runs_dir: RunsDir = USUAL_RUNS_DIR,
    engine: EngineName = None,
    cluster: ClusterFile = None,
    as_json: Json = False,
) -> None:
    """Swap a node out of a run after a save, and keep it out."""
    from spareplan.control.supervisor import overview

    found = find_context(cluster, engine).backend().catalog(runs_dir).find(run)
    show_result(overview.evict(found, node, dry_run=dry_run), _print_reason, as_json=as_json)


@app.command()
def cancel(
    run: Run,
    dry_run: DryRun = False,
    runs_dir: RunsDir = USUAL_RUNS_DIR,
    engine: EngineName = None,
    cluster: ClusterFile = None,
    as_json: Json = False,
) -> None:
    """End a run and release its nodes, once any save that is under way has finished."""
    from spareplan.control.supervisor.cancelling import cancel_run

    site = find_context(cluster, engine)
    backend = site.backend()
    with collected_signals() as signals:
        result = cancel_run(backend, backend.catalog(runs_dir).find(run), note, signals, dry_run=dry_run)
    show_result(result, _print_reason, as_json=as_json)


def _find(site: ClusterContext, runs_dir: Path, run: str) -> StoredRun:
    """The catalog's run, or else the one whose folder the journal names."""
    from spareplan.control.supervisor.finding import ids_of, journalled_runs, open_journalled

    catalog = site.backend().catalog(runs_dir)
    try:
        return catalog.find(run)
    except InputError:
        journalled = (
            it for id_ in ids_of(run) if id_ for it in journalled_runs(site.journal_database(), id_)
        )
        if found := next(filter(None, (open_journalled(catalog, it) for it in journalled)), None):
            return found
        raise


def _print_reason(result: RequestResult) -> None:
    print(printable(result.reason))
