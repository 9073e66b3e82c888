"""`journal show` and `journal merge`."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spareplan.cli.context import ClusterFile, EngineName, find_context
from spareplan.cli.options import Json, positive_duration, quantity
from spareplan.cli.output import show as show_result
from spareplan.cli.output import warn
from spareplan.cli.run_options import USUAL_RUNS_DIR
from spareplan.cli.runs import RunsDir
from spareplan.system.errors import InputError
from spareplan.system.limits import MAX_COUNT
from spareplan.system.words import count

if TYPE_CHECKING:
    from spareplan.journal.database import JournalDatabase
    from spareplan.journal.events import EventRow

app = typer.Typer(
    help="Show, sum by week and merge the records of actions and outages.", no_args_is_help=True
)


@dataclass(frozen=True)
class JournalListing:
    """A journal's path and the events shown from it."""

    path: Path
    events: list[EventRow]


@dataclass(frozen=True)
class JournalMerge:
    """The result of a merge: the journal, and how many events it gained."""

    path: Path
    added: int


@app.command()
def show(
    file: Annotated[
        Path | None, typer.Argument(metavar="[JOURNAL]", help="By default, the cluster's own.")
    ] = None,
    kinds: Annotated[
        list[str] | None,
        typer.Option("--kind", metavar="KIND", help="Only this kind, such as node-down. Repeatable."),
    ] = None,
    node: Annotated[
        str, typer.Option("--node", metavar="NAME", help="Only what is about this node, or touches it.")
    ] = "",
    job: Annotated[
        str, typer.Option("--job", metavar="JOB", help="Only what is about this job or run.")
    ] = "",
    text: Annotated[
        str, typer.Option("--text", metavar="TEXT", help="Only events with these words, in any case.")
    ] = "",
    within: Annotated[
        float | None, quantity("--within", positive_duration, "DURATION", "Only this far back, such as 7d.")
    ] = None,
    last: Annotated[
        int | None, typer.Option("--last", min=1, max=MAX_COUNT, metavar="N", help="Only the newest N.")
    ] = None,
    cluster: ClusterFile = None,
    engine: EngineName = None,
    as_json: Json = False,
) -> None:
    """List what happened, oldest first."""
    from spareplan.journal.paging import EventFilter
    from spareplan.report.journal import render_events

    journal = _existing(file or find_context(cluster, engine).journal_path)
    since = time.time() - within if within else 0.0
    events = journal.search(EventFilter(tuple(kinds or ()), node, job, since, text=text), last)[::-1]
    show_result(
        JournalListing(journal.path, events), lambda shown: render_events(shown.events), as_json=as_json
    )


@app.command()
def weeks(
    last: Annotated[
        int, typer.Option("--last", min=1, max=104, metavar="N", help="How many weeks, with the present one.")
    ] = 12,
    runs_dir: RunsDir = USUAL_RUNS_DIR,
    cluster: ClusterFile = None,
    engine: EngineName = None,
    as_json: Json = False,
) -> None:
    """Show the fleet's goodput and the cost of its failures by week, against the plan."""
    from spareplan.control.supervisor.finding import find_runs
    from spareplan.control.weeks import read_weeks
    from spareplan.planning.inputs.cluster import settle
    from spareplan.planning.plan import plan_from
    from spareplan.report.weeks import render_weeks

    site, planned = find_context(cluster, engine), None
    if site.cluster:
        try:
            planned = (inputs := settle(site.cluster)), plan_from(inputs)
        except InputError as error:
            warn(f"there is no plan: {error}")
    journal = site.journal_database()
    runs = find_runs(site.backend().catalog(runs_dir), journal).stored
    show_result(read_weeks(journal, runs, planned, time.time(), last), render_weeks, as_json=as_json)


@app.command()
def merge(
    files: Annotated[list[Path], typer.Argument(metavar="JOURNAL...", help="The journals to take in.")],
    into: Annotated[
        Path | None, typer.Option("--into", metavar="JOURNAL", help="By default, the cluster's own.")
    ] = None,
    cluster: ClusterFile = None,
    engine: EngineName = None,
    as_json: Json = False,
) -> None:
    """Add other journals' events to one. Doing it twice changes nothing."""
    from spareplan.journal.database import JournalDatabase
    from spareplan.report.terminal import say

    target = JournalDatabase(into or find_context(cluster, engine).journal_path)
    result = JournalMerge(target.path, target.merge([_existing(file) for file in files]))
    show_result(
        result, lambda _: say(f"Added {count(result.added, 'event')} to {result.path}."), as_json=as_json
    )


def _existing(path: Path) -> JournalDatabase:
    from spareplan.journal.database import JournalDatabase, is_journal

    if not is_journal(path):
        hint = "`spareplan serve` and `spareplan run` keep one. Check the path, --cluster and your rights."
        raise InputError("there is no journal here", path=path, hint=hint)
    return JournalDatabase(path)
