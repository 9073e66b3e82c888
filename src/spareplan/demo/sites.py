"""The demo's two sites on the local engine, and the job's log, from which every recovery is measured."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from string import Template

from spareplan.checkpoints.catalog.listing import list_copies
from spareplan.control.supervisor.overview import RunReview, review_of
from spareplan.demo.cleanup import MARK
from spareplan.demo.cooling import CoolingUnits
from spareplan.demo.results import LOGS, DemoReporter, MeasuredRecovery, ScenarioResult
from spareplan.demo.shell import PYTHON, SiteShell
from spareplan.engines import open_simulator
from spareplan.engines.agent.processes import started_with
from spareplan.engines.runs.catalog import FolderRun
from spareplan.engines.runs.folder import RunFolder
from spareplan.fleet.snapshot import Job
from spareplan.spec.loading import load_cluster
from spareplan.system import words
from spareplan.system.errors import SpareplanError

_BEGAN = re.compile(r"^[\d.]+ began at step (\d+) in rack (\S+)\n", re.MULTILINE)
_STEP = re.compile(r"^([\d.]+) step (\d+) loss (\S+)\n", re.MULTILINE)
_SAVED = re.compile(r"^([\d.]+) saved step (\d+)\n", re.MULTILINE)
JOB = "pretrain"
CLUSTER_FILE = "spareplan.yaml"


@dataclass(frozen=True)
class LoggedStep:
    """A training step in the job's log."""

    number: int
    at: float
    loss: float


@dataclass(frozen=True)
class LoggedSave:
    """A checkpoint save in the job's log."""

    step: int
    at: float


@dataclass(frozen=True)
class TrainingAttempt:
    """The job's log from one start of its workers to their stop."""

    from_step: int
    rack: str
    first: LoggedStep
    last: LoggedStep
    saves: tuple[LoggedSave, ...]


def read_attempts(log: str) -> list[TrainingAttempt]:
    """Parse the log of rank 0. A start that made no step is left out."""
    pieces, attempts = _BEGAN.split(log)[1:], []
    for from_step, rack, lines in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        if steps := _STEP.findall(lines):
            first, last = (
                LoggedStep(int(number), float(at), float(loss)) for at, number, loss in (steps[0], steps[-1])
            )
            saves = tuple(LoggedSave(int(step), float(at)) for at, step in _SAVED.findall(lines))
            attempts.append(TrainingAttempt(int(from_step), rack, first, last, saves))
    return attempts


class DemoSites:
    """The primary (harbour) and the standby (ridge), and the means to drive and observe them."""

    def __init__(
        self, scratch: Path, out: Path, cooling: CoolingUnits, reporter: DemoReporter, *, dashboard: bool
    ) -> None:
        self.scratch, self.out, self.cooling = scratch, out, cooling
        self.harbour, self.ridge = (
            SiteShell(site, scratch, out / LOGS, self._show_command) for site in ("harbour", "ridge")
        )
        self.active = self.harbour
        """The site that has the job."""
        self.events: list[ScenarioResult] = []
        self._reporter, self.dashboard, self._began = reporter, dashboard, time.monotonic()
        self._commands: list[str] = []
        self._told: list[str] = []
        self._set_up()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._began

    def run_scenario(
        self, name: str, title: str, scenario: Callable[[DemoSites], MeasuredRecovery | None]
    ) -> None:
        self._commands, self._told, started_s = [], [], self.elapsed_s
        self._reporter.begin_scenario(title)
        figures = vars(recovery) if (recovery := scenario(self)) else {}
        commands, text = tuple(self._commands), " ".join(self._told)
        self.events.append(
            ScenarioResult(name, started_s, self.elapsed_s - started_s, commands, text, **figures)
        )
        self._reporter.end_scenario()

    def tell(self, text: str) -> None:
        self._told.append(text)
        self._reporter.show_text(text)

    def show_output(self, output: str) -> None:
        """Show what a command printed, as it is."""
        self._told.append(output)
        self._reporter.show_output(output)

    def serve(self, shell: SiteShell) -> Callable[[], None]:
        """Start `serve` at a site. Returns a function that waits for the dashboard, and says where it is."""
        listen = "127.0.0.1:0" if self.dashboard else "off"
        log = shell.start(f"serve-{shell.site}", f"serve --poll 1s --listen {listen}").log

        def announce() -> None:
            if self.dashboard:
                url = shell.until("the dashboard", lambda: re.search(r"is at (http\S+)\n", log.read_text()))
                self.tell(f"The dashboard of {shell.site} is at {url[1]}")

        return announce

    def job(self, name: str) -> Job | None:
        """The job of this name at the active site, running or waiting."""
        jobs = open_simulator(self.active.state).snapshot().jobs
        return next((job for job in jobs if job.name.startswith(name) and not job.held), None)

    def running(self, name: str, nodes: int) -> Job:
        def look() -> Job | None:
            return job if (job := self.job(name)) and len(job.nodes) == nodes else None

        return self.active.until(f"{name} to hold {nodes} nodes", look)

    def workers(self) -> list[str]:
        """The job's nodes, less its spares."""
        job = self.job(JOB)
        return [node for node in job.nodes if node not in job.spare_nodes] if job else []

    def attempts(self) -> list[TrainingAttempt]:
        """The job's attempts at the active site."""
        folder = self.scratch / self.active.site / JOB
        logs = (log for runs in ("run-*", "epoch-*/run-*") for log in folder.glob(f"{runs}/logs/rank-0.log"))
        return [attempt for log in logs for attempt in read_attempts(log.read_text())]

    @property
    def checkpoints(self) -> Path:
        """The trainer's folder at the active site."""
        return self.scratch / self.active.site / "checkpoints"

    @property
    def run_folder(self) -> Path:
        """The folder of the job's run at the primary."""
        return next((self.scratch / self.harbour.site / JOB).glob("run-*"))

    def review(self) -> RunReview:
        """What `runs show` would say now of the job's run at the primary."""
        return review_folder(self.run_folder)

    def supervisor_log(self) -> str:
        """What the supervisor at the primary has said."""
        return "".join((self.out / LOGS / f"{JOB}{suffix}").read_text() for suffix in (".log", ".out"))

    def processes_of(self, rank: int) -> list[int]:
        return started_with({MARK: self.scratch, "SPAREPLAN_RUN": self.run_folder.name, "RANK": rank})

    def recovered(self) -> RunReview:
        """Wait until the job has saved since its last start, and the supervisor has seen it make progress.

        A fault that came sooner would count as a repeat of the one before.
        """

        def look() -> RunReview | None:
            run = self.review()
            return (
                run
                if run.timeline[-1].saved_at and not run.timeline[-1].stopped_at and not run.retries
                else None
            )

        return self.harbour.until("the job to make progress", look)

    def copied(self, step: int) -> bool:
        """Whether the standby's store has a checkpoint of this step or later."""
        listing = list_copies([str(self.scratch / self.ridge.site / "store")])
        return any(copy.name == listing.latest_good and (copy.step or 0) >= step for copy in listing.copies)

    def resumed(self, before: TrainingAttempt, *, rack: str = "") -> MeasuredRecovery:
        """Waits until the job has stopped and trains again, in this rack if one is given."""

        def look() -> list[TrainingAttempt] | None:
            attempts = [attempt for attempt in self.attempts() if attempt.first.at >= before.first.at]
            return attempts if len(attempts) > 1 and rack in ("", attempts[-1].rack) else None

        *earlier, after = self.active.until("the job to train again", look)
        return recovery_between(earlier[-1], after)

    def _show_command(self, command: str) -> None:
        self._commands.append(command)
        self._reporter.show_command(command)

    def _set_up(self) -> None:
        package = resources.files(__package__)
        cluster = Template(package.joinpath("cluster.yaml").read_text())
        for name, text in (
            (CLUSTER_FILE, cluster.substitute(redfish=self.cooling.address, python=PYTHON.name)),
            *((name, package.joinpath(name).read_text()) for name in ("rules.yaml", "train.py")),
        ):
            (self.scratch / name).write_text(text)
            (self.out / name).write_text(text)
        topology = load_cluster(self.scratch / CLUSTER_FILE).topology
        for shell in (self.harbour, self.ridge):
            open_simulator(shell.state).lay_out(topology)
            for name in ("store", "checkpoints"):
                (self.scratch / shell.site / name).mkdir()


def review_folder(folder: Path) -> RunReview:
    return review_of(FolderRun(RunFolder(folder)))


def recovery_between(before: TrainingAttempt, after: TrainingAttempt) -> MeasuredRecovery:
    if not after.from_step:
        # It would reach the same weights, and so pass the comparison.
        raise SpareplanError(f"{JOB} began again from nothing, and not from a checkpoint")
    return MeasuredRecovery(
        after.first.at - before.last.at, after.from_step, before.last.number - after.from_step
    )


def describe_recovery(recovery: MeasuredRecovery) -> str:
    lost = (
        f"{words.count(recovery.lost_steps, 'step')} to do again" if recovery.lost_steps else "no step lost"
    )
    return f"Training stood still for {recovery.recovery_s:.1f} s, with {lost}."
