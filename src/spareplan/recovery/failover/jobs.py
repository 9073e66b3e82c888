"""A training job at one site in one epoch: finding it, syncing its checkpoints and stopping it.

Every call is safe to repeat after a crash. Nothing is remembered between calls: the run's folder, the locks
and the scheduler say what has been done.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from spareplan.checkpoints.catalog.manifests import Manifest
from spareplan.checkpoints.scanning.cache import ScanCache
from spareplan.checkpoints.scanning.results import Checkpoint, Scan, ScanRules
from spareplan.checkpoints.scanning.scan import scan
from spareplan.engines import open_backend
from spareplan.engines.backend import Backend
from spareplan.engines.runs.folder import RunFolder
from spareplan.engines.runs.launch import NamedJobs
from spareplan.engines.runs.roster import Ending
from spareplan.recovery.failover.detached import DetachedCommand
from spareplan.recovery.failover.sites import CLOCK_SKEW_S
from spareplan.spec.failover import FailoverSite, SiteJob
from spareplan.spec.kubernetes import KubernetesPolicy
from spareplan.system import words
from spareplan.system.errors import SpareplanError, UnreachableError
from spareplan.system.files import write_atomically
from spareplan.system.record import RecordError, RecordFormat

Wait = Callable[[float], None]
"""Sleeps, and raises once the caller should give up."""

Tell = Callable[[str], None]

POLL_S = 0.2
_SIMULATED_SYNC_POLL = "0.5s"


def state_dir(site: FailoverSite) -> Path:
    """The site's own state folder, so that two sites on one machine share neither racks nor caches."""
    return site.folder / "state"


@dataclass(frozen=True)
class SavePoint:
    """A checkpoint, wherever it lies, as a point in the job's training."""

    name: str
    step: int | None
    saved_at: float

    @classmethod
    def of(cls, save: Checkpoint | Manifest) -> SavePoint:
        if isinstance(save, Manifest):
            return cls(save.name, save.step, save.saved_at.timestamp())
        return cls(save.name, save.step, max(file.identity.mtime_ns for file in save.files) / 1e9)

    def is_past(self, other: SavePoint | None) -> bool:
        """Whether it holds more training: by step, or by time where a step is unknown."""
        if other is None:
            return True
        if self.step is None or other.step is None:
            return self.saved_at > other.saved_at + CLOCK_SKEW_S
        return self.step > other.step


@dataclass(frozen=True)
class JobStart:
    """The note of where a job is to go on from, which its recovery is judged against."""

    resumes: SavePoint | None
    """None for a job that was found running with no checkpoint."""
    at: float
    """When the note was made, by the clock that also dates the job's saves."""
    adopted: str = ""
    """The job's name in the scheduler, if it was found running and not submitted."""
    log_offset: int = 0
    """How much an adopted job had logged."""
    went_back: bool = False
    """The job ignored its checkpoint, and was stopped."""

    def is_followed_by(self, save: SavePoint) -> bool:
        """Whether this save holds work that the job has done since."""
        if self.resumes and self.resumes.step is not None and save.step is not None:
            return save.step > self.resumes.step
        return save.saved_at > self.at


_START = RecordFormat(JobStart, indent=1)


@dataclass(frozen=True)
class PlacedJob:
    """One job of the cluster file, at one site, in one epoch of the stores."""

    site: FailoverSite
    job: SiteJob
    epoch: int
    policy: KubernetesPolicy = field(default_factory=KubernetesPolicy)

    @property
    def name(self) -> str:
        """Its name in the scheduler.

        The epoch tells it from an old instance, even where sites share a scheduler.
        """
        return f"{self.job.name}-epoch-{self.epoch}"

    @property
    def folder(self) -> Path:
        return self.site.folder / self.job.name / f"epoch-{self.epoch}"

    @property
    def supervisor(self) -> DetachedCommand:
        return DetachedCommand(self.folder, "supervisor")

    @property
    def agent(self) -> DetachedCommand:
        """The job's `ckpt sync --watch`."""
        return DetachedCommand(self.folder, "sync")

    @property
    def asked_to_save(self) -> Path:
        """The marker file that is written before a switchover touches the job. It holds its run's folder."""
        return self.folder / "asked-to-save"

    @property
    def start(self) -> JobStart | None:
        with suppress(RecordError):
            if (path := self.folder / "start.json").exists():
                return _START.read(path)
        return None

    def note_start(self, start: JobStart) -> None:
        _START.write(self.folder / "start.json", start)

    def folder_time(self) -> float:
        """The present by the file system's clock, which dates saves and may differ from this machine's."""
        write_atomically(stamp := self.folder / "clock", "")
        return stamp.stat().st_mtime

    def epoch_in(self, name: str) -> int | None:
        """The epoch in a name in the scheduler: -1 for the job's own name, and None for another job's."""
        found = re.fullmatch(rf"{re.escape(self.job.name)}(?:-epoch-(\d{{1,18}}))?", name)
        return int(found[1] or -1) if found else None

    @cached_property
    def backend(self) -> Backend:
        return open_backend(self.site.engine, state_dir(self.site), kubernetes=self.policy)

    @property
    def is_simulated(self) -> bool:
        return self.backend.capabilities.simulated

    @cached_property
    def scheduler(self) -> NamedJobs:
        return self.backend.named_jobs(self.job.options)

    @property
    def rules(self) -> ScanRules:
        return ScanRules(self.job.marker, allow_nan=self.job.allow_nan)

    def scan(self) -> Scan:
        if not self.job.checkpoints.exists():
            return Scan(())
        cache = ScanCache.of(self.job.checkpoints, state_dir(self.site))
        return scan(self.job.checkpoints, rules=self.rules, cache=cache, newest_only=True)

    @property
    def run(self) -> RunFolder | None:
        """The folder of its latest run. None before the first, and where an operator supervises the runs."""
        begun = max(self.folder.glob("run-*/run.json"), key=lambda it: it.stat().st_mtime_ns, default=None)
        return RunFolder(begun.parent) if begun else None

    @property
    def ending(self) -> Ending | None:
        if self.backend.capabilities.has_operator:
            return self.scheduler.ending(self.name)
        return run.roster().ending if (run := self.run) else None


def with_deadline(wait: Wait, limit_s: float, hint: str | None = None) -> Wait:
    """Wrap `wait`, so that it raises once `limit_s` has passed."""
    deadline = time.monotonic() + limit_s

    def wait_or_give_up(seconds: float) -> None:
        if time.monotonic() > deadline:
            raise UnreachableError(f"it took over {words.duration(limit_s)}", hint=hint)
        wait(seconds)

    return wait_or_give_up


def start_sync_agent(placed: PlacedJob, stores: Sequence[str]) -> None:
    """Start copying the job's checkpoints to the stores in the background, unless that is under way."""
    job = placed.job
    arguments = ["ckpt", "sync", str(job.checkpoints), *stores, "--watch", f"--run={job.name}"]
    arguments += [f"--site={placed.site.name}", f"--state-dir={state_dir(placed.site)}"]
    arguments += [f"--keep={job.keep}"] if job.keep else []
    arguments += [f"--marker={job.marker}"] if job.marker else []
    arguments += [f"--allow-nan={pattern}" for pattern in job.allow_nan]
    arguments += [f"--poll={_SIMULATED_SYNC_POLL}"] if placed.backend.capabilities.simulated else []
    placed.agent.start(arguments, placed.folder)


def stop(placed: PlacedJob, wait: Wait, name: str = "") -> None:
    """Cancel the job, or its instance of this name, and wait until it has gone.

    Its checkpoint sync goes on.
    """
    cancel_where(placed, lambda it: it == (name or placed.name), wait, lambda: placed.supervisor.running)


def stop_sync_agents(placed: PlacedJob, wait: Wait, *, before_epoch: int) -> None:
    """End the job's checkpoint agents of earlier epochs."""
    for folder in placed.folder.parent.glob("epoch-*"):
        if (number := folder.name.removeprefix("epoch-")).isdecimal() and int(number) < before_epoch:
            agent = DetachedCommand(folder, "sync")
            while agent.running and agent.terminate():
                wait(POLL_S)


def failure(placed: PlacedJob, ending: Ending) -> SpareplanError:
    """The error for a job that has ended badly."""
    run = placed.run
    return SpareplanError(
        f"{placed.job.name} has stopped at {placed.site.name}: {ending.reason.rstrip('.')}",
        hint=f"See {run.path / 'logs'}." if run else "See the logs of its pods.",
    )


def cancel_where(
    placed: PlacedJob, chosen: Callable[[str], bool], wait: Wait, lingers: Callable[[], bool] = lambda: False
) -> list[str]:
    """Cancel the chosen names on the job's scheduler, and return them once they have left its queue."""
    ended: set[str] = set()
    while (names := set(filter(chosen, placed.scheduler.names()))) or lingers():
        wait(0)
        for name in names:
            placed.scheduler.cancel(name)
        ended |= names
        wait(placed.backend.capabilities.poll_s)
    return sorted(ended)


@dataclass(frozen=True)
class JobOrder:
    """What a site is told about one job, since it has no cluster file.

    A task reads the fields that it needs.
    """

    epoch: int
    """The job's present epoch."""
    holder: str = ""
    """The site that holds it. Empty in epoch 0, and while that is in doubt."""
    own_epochs: tuple[int, ...] = ()
    """Those in which the job was this site's."""
    keeps_folder: bool = False
    """The site holds the job, and goes on with whatever instance and saves it had."""
    stored_step: int | None = None
    stored_contents: tuple[str, ...] = ()
    """These two describe the good copies, so that only other saves need be read."""
    save_interval_s: float | None = None
    checkpoint: str | None = None
    """The one to restore, if not the newest."""
    checkpoint_epoch: int | None = None
    """Its epoch, if it is superseded."""
    instance: str = ""
    """The name in the scheduler of the instance to stop, or to spare."""
    is_training: bool = False
    asks_to_save: bool = False
    may_lose_work: bool = False
    watches_anew: bool = False
    """Of a running job, only what it does from now on counts as evidence."""
    fenced_at: float | None = None
    """When the present epoch began. `check` gets it only if no queued instance would explain later saves."""


@dataclass(frozen=True)
class SiteRequest:
    """A task that needs one site's own folders and scheduler. `dispatch` runs it there."""

    task: str
    site: FailoverSite
    """The site, with only the jobs that the task is about."""
    orders: tuple[JobOrder, ...]
    """One for each of those jobs."""
    stores: tuple[str, ...]
    """The nearest first."""
    within_s: float = 0.0
    policy: KubernetesPolicy = field(default_factory=KubernetesPolicy)

    @property
    def jobs(self) -> list[tuple[PlacedJob, JobOrder]]:
        pairs = zip(self.site.jobs, self.orders, strict=True)
        return [(PlacedJob(self.site, job, order.epoch, self.policy), order) for job, order in pairs]


def with_status(problem: str, exit_status: int) -> SpareplanError:
    """Rebuild an error from its message and exit status, as a remote site or a ledger reports them."""
    error = SpareplanError(problem.rstrip("."))
    error.exit_status = exit_status
    return error
