"""What a runbook holds. Text in a step may use an earlier step's fact, written `$(step.fact)`."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

VERSION = 1
LONGEST_NAME = 100
NAME = re.compile(r"\w[\w-]*")


@dataclass(frozen=True)
class Command:
    """A program and its arguments, never a shell. Its fact `output` is what it printed."""

    arguments: tuple[str, ...]
    stdin: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to the operator's environment."""
    folder: str = ""
    """Relative to the runbook's own folder, where a command runs by default."""


@dataclass(frozen=True)
class Call:
    """A built-in action, with parameters as YAML spells them: "30s" for a duration, lists and not tuples."""

    action: str
    parameters: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Http:
    url: str


@dataclass(frozen=True)
class Check:
    """Tried until it passes or its step's time is up. An action passes by returning. It must only look."""

    probe: Command | Http | Call
    status: int | None = None
    """By default 0 of a command and 200 of an address."""
    lines: tuple[str, ...] | None = None
    """The output is exactly these lines, in any order."""
    contains: str = ""
    lacks: str = ""
    every_s: float = 1.0

    @property
    def wanted_status(self) -> int:
        return self.status if self.status is not None else 200 if isinstance(self.probe, Http) else 0


@dataclass(frozen=True)
class Manual:
    """Done by a person. Its fact `by` is the name of whoever confirmed it."""

    instruction: str
    who: str
    """The person or role that is to do it."""


Work = Command | Call | Check | Manual


@dataclass(frozen=True)
class Step:
    name: str
    """Unique in its runbook; see `step_name`."""
    work: Work
    timeout_s: float | None = None
    """By default 10 minutes for a command, 1 minute for a check, and no limit for an action."""
    optional: bool = False
    """Best effort: the run goes on if it fails."""
    repeatable: bool = False
    """Doing it twice does no harm, so a resume may repeat it unasked. Checks always are."""
    needs: str = ""
    """An earlier step. Unless that one was done, this one is skipped."""
    comment: str = field(default="", compare=False)
    """Written above the step, and not read back."""

    @property
    def kind(self) -> str:
        return {Command: "command", Call: "action", Check: "check", Manual: "manual"}[type(self.work)]

    @property
    def limit_s(self) -> float:
        return self.timeout_s or {"command": 600.0, "check": 60.0}.get(self.kind, math.inf)


@dataclass(frozen=True)
class Runbook:
    name: str
    """Such as failover. A run is only ever resumed by a runbook of the same name."""
    steps: tuple[Step, ...]
    comment: str = field(default="", compare=False)
    """Written at the top of the file, and not read back."""
    path: Path | None = field(default=None, compare=False)


def step_name(*parts: str) -> str:
    """A step's name from users' words, such as ("restore", workload). Different words stay different."""
    wanted = "-".join(parts)
    if NAME.fullmatch(wanted) and len(wanted) <= LONGEST_NAME:
        return wanted
    digest = hashlib.blake2b(wanted.encode(errors="replace"), digest_size=3).hexdigest()
    return "-".join([*re.findall(r"\w+", wanted[: LONGEST_NAME - 10]), digest])
