"""What to do next, from a runbook and a ledger alone.

The invariant: a step that is not repeatable runs again only on a person's word. So its start is in the ledger
before it runs, a start without an end means "perhaps done", and a failure means "perhaps done in part".
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from spareplan.recovery.runbooks.ledger import Entry
from spareplan.recovery.runbooks.results import StepResult
from spareplan.recovery.runbooks.steps import Check, Manual, Runbook, Step


@dataclass(frozen=True)
class Move:
    kind: Literal["run", "confirm", "decide", "skip", "stop"]
    """`decide` leaves it to the operator to retry or skip, and `stop` follows a failure."""
    step: Step


def progress(entries: Sequence[Entry]) -> dict[str, StepResult]:
    """Each step that the ledger names, as its entries leave it."""
    steps: dict[str, StepResult] = {}
    for entry in entries:
        before = steps.get(entry.step) or StepResult(entry.step, started_at=entry.at)
        if entry.kind in ("started", "waiting"):
            steps[entry.step] = StepResult(
                entry.step,
                description=entry.description,
                state=entry.kind,
                attempts=before.attempts + 1,
                started_at=before.started_at,
            )
        elif entry.kind in ("done", "failed", "skipped"):
            steps[entry.step] = replace(
                before,
                state=entry.kind,
                ended_at=entry.at,
                facts=entry.facts,
                output=entry.output,
                problem=entry.problem,
                by=entry.by,
                exit_status=entry.exit_status,
            )
    return steps


def next_move(runbook: Runbook, entries: Sequence[Entry]) -> Move | None:
    """None once every step is settled."""
    steps = progress(entries)
    step = next((step for step in runbook.steps if not is_settled(step, steps)), None)
    if step is None:
        return None
    state = _state(step.name, steps)
    if state == "failed" and entries[-1].step == step.name:
        return Move("stop", step)
    if step.needs and _state(step.needs, steps) != "done":
        return Move("skip", step)
    if isinstance(step.work, Manual):
        return Move("confirm", step)
    harmless = state in ("pending", "waiting") or step.repeatable or isinstance(step.work, Check)
    return Move("run" if harmless else "decide", step)


def is_settled(step: Step, steps: Mapping[str, StepResult]) -> bool:
    state = _state(step.name, steps)
    return state in ("done", "skipped") or (state == "failed" and step.optional)


def _state(name: str, steps: Mapping[str, StepResult]) -> str:
    return steps[name].state if name in steps else "pending"
