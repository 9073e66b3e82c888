"""What the demo tells as it goes, and what it returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol


class Audience(Protocol):
    def begin(self, title: str) -> None:
        """An act begins."""

    def typed(self, command: str) -> None:
        """A command is run."""

    def told(self, text: str) -> None:
        """A sentence or two on what has happened."""

    def interval(self) -> None:
        """An act is over. The job trains on until this returns."""


@dataclass(frozen=True)
class Recovery:
    recovery_s: float
    """From the job's last step before the fault to its first step after."""
    resumed_from_step: int
    lost_steps: int


@dataclass(frozen=True)
class Event:
    name: str
    started_s: float
    """Since the demo began."""
    duration_s: float
    commands: tuple[str, ...]
    text: str
    recovery_s: float | None = None
    """This and the next two are as in `Recovery`, or None for an act that does not stop the job."""
    resumed_from_step: int | None = None
    lost_steps: int | None = None


@dataclass(frozen=True)
class Comparison:
    step: int
    sha256: str
    unbroken_sha256: str

    @property
    def match(self) -> bool:
        return self.sha256 == self.unbroken_sha256


@dataclass(frozen=True)
class GameDay:
    weights_match: bool = field(init=False)
    weights: Comparison
    events: tuple[Event, ...]
    duration_s: float
    report: Path
    audit: Path
    logs: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights_match", self.weights.match)

    @property
    def exit_status(self) -> int:
        return 0 if self.weights_match else 1
