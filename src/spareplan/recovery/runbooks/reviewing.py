"""A ledger as a typed result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from spareplan.recovery.runbooks.actions import Action
from spareplan.recovery.runbooks.deciding import Move, next_move, progress
from spareplan.recovery.runbooks.describing import describe
from spareplan.recovery.runbooks.ledger import Entry
from spareplan.recovery.runbooks.results import Run, RunState, StepResult
from spareplan.recovery.runbooks.steps import Runbook


def review(runbook: Runbook, entries: Sequence[Entry], actions: Sequence[Action[Any]]) -> Run:
    recorded = progress(entries)
    steps = []
    for step in runbook.steps:
        result = recorded.pop(step.name, StepResult(step.name))
        description = result.description if result.state == "done" else ""
        steps.append(
            replace(
                result,
                kind=step.kind,
                optional=step.optional,
                description=description or describe(step, actions),
            )
        )
    # What an edit took out of the runbook was still done.
    run = Run(None, runbook.name, "dry-run", (*recorded.values(), *steps))
    if not entries:
        return run
    first, last = entries[0], entries[-1]
    run = replace(
        run,
        id=first.run,
        given=first.facts,
        started_at=first.at,
        started_by=first.by,
        resumes=sum(entry.kind == "resumed" for entry in entries),
    )
    if last.kind in ("finished", "abandoned"):
        return replace(run, state="done" if last.kind == "finished" else "abandoned", ended_at=last.at)
    move = next_move(runbook, entries)
    stopped = run.step(move.step.name) if move else None
    if move is None or stopped is None or stopped.state == "pending":
        return replace(run, state="unfinished", exit_status=1, advice="Run the command again to go on.")
    states: dict[str, RunState] = {"failed": "failed", "waiting": "waiting"}
    state = states.get(stopped.state, "unfinished")
    return replace(
        run, state=state, exit_status=stopped.exit_status or 1, advice=_advice(runbook, entries, move)
    )


def _advice(runbook: Runbook, entries: Sequence[Entry], move: Move) -> str:
    name = move.step.name
    if move.kind == "confirm":
        return f"Once {name} is done, run the command again with --confirm {name} --by NAME."
    on_resume = next_move(runbook, (*entries, Entry(kind="resumed", at=0)))
    if on_resume and on_resume.kind == "decide":
        return (
            f"{name} may have done some or all of its work, and is not marked repeatable. "
            f"Find out, then run the command again with --retry {name} or --skip {name}, or with --abandon."
        )
    return f"Run the command again to repeat {name}, or add --skip {name} or --abandon."
