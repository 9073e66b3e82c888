"""The output of `runs`: the list of runs, one run's account, and its logs."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime

from spareplan.control.supervisor.account import TimeUse
from spareplan.control.supervisor.overview import RunListing, RunOverview, RunPhase, RunReview
from spareplan.control.supervisor.roster_edits import name_ranks
from spareplan.engines.runs.history import Cause
from spareplan.engines.runs.logs import LogLine
from spareplan.report import terminal
from spareplan.report.journal import format_time
from spareplan.system.words import count, duration, printable

TIME_USES = {
    TimeUse.KEPT: "Steps that were kept",
    TimeUse.QUEUE: "Waiting for nodes",
    TimeUse.START: "Starting",
    TimeUse.NOTICING: "Noticing failures",
    TimeUse.RESTART: "Restarting",
    TimeUse.REDONE: "Steps that were not kept",
    TimeUse.SAVING: "Saving",
    TimeUse.OTHER: "After the last step",
    TimeUse.UNKNOWN: "Running, with unknown progress",
}
_CAUSES = {
    Cause.NODE_LOST: "a node was lost",
    Cause.BAD_NODE: "a node was bad",
    Cause.CRASH: "the program crashed",
    Cause.HANG: "the program hung",
    Cause.NAN: "the weights turned to NaN",
    Cause.AGENT_STOPPED: "a node agent stopped",
    Cause.DRAIN: "a node was drained",
    Cause.EVICTION: "a node was evicted",
    Cause.DEFRAGMENTATION: "it made room for another job",
    Cause.RENEWAL: "it took its nodes anew",
    Cause.SLOW: "its steps were slow",
    Cause.TIME_LIMIT: "it reached its time limit",
}
_STACK_GROUPS, _STACK_LINES = 3, 12
_RECENT_STEP_S = 60.0


@dataclass(frozen=True)
class TimeRow:
    """One row of the table of where a run's time went."""

    use: TimeUse
    seconds: float | None
    share: float | None


def time_rows(run: RunOverview) -> list[TimeRow]:
    if not run.wall_s:
        return []
    times = {"kept": None if run.goodput is None else run.goodput * run.wall_s} | vars(run.lost_s)
    return [TimeRow(TimeUse(use), s, None if s is None else s / run.wall_s) for use, s in times.items()]


def time_caveat(run: RunOverview) -> str:
    """Why some of those rows are unknown."""
    if run.lost_s.start is None:
        return "No steps were found in the workers' output. --progress says what one looks like."
    if run.lost_s.saving is None:
        return "No save was seen, so any saving counts as steps. A run sees saves only with --checkpoints."
    return ""


def render_runs(listing: RunListing) -> None:
    if not listing.runs:
        terminal.say("There is no run here. Those that have ended are found by --runs-dir.")
        return
    rows = [
        (
            each.run,
            each.name,
            each.state,
            format_time(each.submitted_at) if each.submitted_at else "unknown",
            f"{each.workers:,}",
            _seconds(each.wall_s),
            _percent(each.goodput),
            f"{len(each.interruptions):,}",
        )
        for each in listing.runs
    ]
    headers = ("Run", "Name", "State", "Submitted", "Workers", "Wall time", "Goodput", "Interruptions")
    terminal.table(headers, rows, left=range(4))


def render_run(run: RunReview) -> None:
    name, step = f" ({run.name})" if run.name else "", "" if run.step is None else f", at step {run.step:,}"
    terminal.heading(f"{run.run}{name}: {run.state}{step}")
    if run.reason:
        terminal.say(run.reason)
    if run.state is RunPhase.RUNNING and (quiet_s := _since_last_step_s(run)) >= _RECENT_STEP_S:
        terminal.say(f"It has printed no step for {duration(quiet_s)}.")
    if run.state is RunPhase.FAILED and run.generations:
        terminal.say(f"To read what its workers printed: spareplan runs logs {run.run}")
    terminal.say(
        f"{count(run.workers, 'worker')}, {count(run.generations, 'generation')}. "
        + summary(run.goodput, run.wall_s)
    )
    if run.wall_s:
        rows = [
            (TIME_USES[it.use], _seconds(it.seconds), "" if it.share is None else _percent(it.share))
            for it in time_rows(run)
        ]
        terminal.say()
        terminal.table(("Spent on", "Time", "Share"), rows)
        if caveat := time_caveat(run):
            terminal.say(caveat)
    if run.interruptions:
        terminal.say()
        terminal.heading(count(len(run.interruptions), "interruption"))
    for each in run.interruptions:
        blame = f" ({each.node})" if each.node else ""
        again = "" if each.restart_s is None else f" Training went on after {duration(each.restart_s)}."
        what = f"generation {each.generation}: {_CAUSES[each.cause]}{blame}.{again}"
        terminal.say(f"{format_time(each.at)}  {what}")
        terminal.say(f"  {each.evidence}")
    if run.excluded:
        terminal.say()
    for exclusion in run.excluded:
        terminal.say(f"{exclusion.node} is kept out of the run, since {exclusion.reason.rstrip('.')}.")
    for hang in run.stacks[-1:]:
        terminal.say()
        terminal.heading(f"Where the ranks stood when generation {hang.generation} hung")
        for group in hang.groups[:_STACK_GROUPS]:
            terminal.say(f"{name_ranks(group.ranks).capitalize()}:")
            for line in group.text.splitlines()[:_STACK_LINES]:
                terminal.say(f"  {line}")
        if len(hang.groups) > _STACK_GROUPS or any(it.text.count("\n") >= _STACK_LINES for it in hang.groups):
            terminal.say("This is cut short, and --json has more.")


def summary(goodput: float | None, wall_s: float | None) -> str:
    if wall_s is None:
        return "Its time was not measured."
    return f"Goodput is {_percent(goodput)} over {duration(wall_s)} from the first allocation."


def format_log_line(line: LogLine) -> str:
    at = f"{datetime.fromtimestamp(line.at, UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-5] + "Z" if line.at else "-"
    return printable(f"{at} {line.node or '-'} generation {line.generation or '-'} [{line.rank}] {line.text}")


def _since_last_step_s(run: RunReview) -> float:
    """0 if the newest generation has shown no step."""
    spans = run.timeline[-1].spans if run.timeline else ()
    return sum(span.until_at - span.from_at for span in spans if span.use is TimeUse.OTHER)


def _seconds(seconds: float | None) -> str:
    return "unknown" if seconds is None else duration(seconds)


def _percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}"
