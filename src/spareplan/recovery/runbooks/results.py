"""A run of a runbook, as far as it has come. Times are seconds since 1970."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from spareplan.recovery.runbooks.actions import Facts

StepState = Literal["pending", "started", "waiting", "done", "failed", "skipped"]
RunState = Literal["dry-run", "unfinished", "waiting", "failed", "done", "abandoned"]


@dataclass(frozen=True)
class StepResult:
    name: str
    kind: str = ""
    description: str = ""
    optional: bool = False
    state: StepState = "pending"
    """`started` is in flight, or was when its process died. `waiting` is for a person."""
    attempts: int = 0
    started_at: float | None = None
    """Of the first attempt."""
    ended_at: float | None = None
    facts: Facts = field(default_factory=dict)
    output: str = ""
    """The end of what a command printed."""
    problem: str = ""
    """Why it failed or was skipped."""
    by: str = ""
    """Who confirmed or skipped it."""
    exit_status: int = 0
    """Of the error that failed it, such as 4 for nothing to restore."""


@dataclass(frozen=True)
class Run:
    id: str | None
    """None in the dry run of a run that has not begun."""
    runbook: str
    state: RunState
    """`unfinished`, `waiting` and `failed` runs can be resumed or abandoned."""
    steps: tuple[StepResult, ...]
    given: Facts = field(default_factory=dict)
    started_at: float | None = None
    started_by: str = ""
    ended_at: float | None = None
    resumes: int = 0
    advice: str = ""
    """Why it stopped, and how to go on."""
    exit_status: int = 0

    def step(self, name: str) -> StepResult | None:
        return next((step for step in self.steps if step.name == name), None)
