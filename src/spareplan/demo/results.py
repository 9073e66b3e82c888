"""The demo's output: its progress reports, its result, and the folder that keeps its report and logs."""

from __future__ import annotations

import itertools
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from spareplan.control.supervisor.overview import RunReview
from spareplan.system.errors import InputError

LOGS = "logs"
RUN = "run"
"""Among the results, the copy of the folder of the primary's run."""


class DemoReporter(Protocol):
    """Shows the demo's progress to the user."""

    def begin_scenario(self, title: str) -> None:
        """Announce a scenario."""

    def show_command(self, command: str) -> None:
        """Show a command that is about to run."""

    def show_text(self, text: str) -> None:
        """Show a sentence or two on what has happened."""

    def show_output(self, output: str) -> None:
        """Show a command's own output, line for line."""

    def end_scenario(self) -> None:
        """Pause after a scenario. The job trains on until this returns."""


@dataclass(frozen=True)
class MeasuredRecovery:
    """What one fault cost the job, according to its log."""

    recovery_s: float
    """From the job's last step before the fault to its first step after."""
    resumed_from_step: int
    lost_steps: int


@dataclass(frozen=True)
class ScenarioResult:
    """What one scenario ran, said and measured."""

    name: str
    started_s: float
    """Since the demo began."""
    duration_s: float
    commands: tuple[str, ...]
    text: str
    recovery_s: float | None = None
    """This and the next two are as in `MeasuredRecovery`, or None if the scenario does not stop the job."""
    resumed_from_step: int | None = None
    lost_steps: int | None = None


@dataclass(frozen=True)
class WeightsComparison:
    """The hashes of the weights at one step, after all the faults and in an unbroken run."""

    step: int
    sha256: str
    unbroken_sha256: str

    @property
    def match(self) -> bool:
        return self.sha256 == self.unbroken_sha256


@dataclass(frozen=True)
class GameDay:
    """The result of the demo, as `demo --json` prints it."""

    weights_match: bool = field(init=False)
    weights: WeightsComparison
    events: tuple[ScenarioResult, ...]
    duration_s: float
    report: Path
    audit: Path
    logs: Path
    account: RunReview
    """Of the run at the primary, as `runs show` gives it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights_match", self.weights.match)

    @property
    def exit_status(self) -> int:
        return 0 if self.weights_match else 1


def claim_folder(out: Path | None) -> Path:
    """Claim a folder for the results: `out` if it is new or empty, or else a new folder inside it.

    Nothing is replaced. Of two demos that race for a folder, the one that creates `logs` gets it.
    """
    try:
        out = (out or Path(tempfile.mkdtemp(prefix="spareplan-demo-"))).absolute()
        out.mkdir(parents=True, exist_ok=True)
        for folder in itertools.chain([out], (out / f"demo-{number}" for number in itertools.count(1))):
            with suppress(FileExistsError):
                folder.mkdir(exist_ok=folder == out)
                if not any(folder.iterdir()):
                    (folder / LOGS).mkdir()
                    break
    except OSError as error:
        problem = f"the results cannot be written here: {error.strerror}"
        raise InputError(problem, path=out, hint="Give a folder with --out.") from error
    return folder
