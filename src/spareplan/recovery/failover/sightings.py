"""What one site's scheduler and folders show of each job. Nothing is changed here."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from spareplan.checkpoints import names
from spareplan.checkpoints.catalog.manifests import content_of
from spareplan.checkpoints.scanning.cache import ScanCache
from spareplan.checkpoints.scanning.scan import scan
from spareplan.engines.runs.detail import Steps
from spareplan.engines.runs.folder import RunFolder
from spareplan.engines.runs.lease import seems_supervised
from spareplan.fleet.snapshot import JobState
from spareplan.recovery.failover import staging
from spareplan.recovery.failover.jobs import (
    JobOrder,
    JobStart,
    PlacedJob,
    SavePoint,
    SiteRequest,
    Tell,
    Wait,
    state_dir,
)
from spareplan.recovery.failover.step_log import StepLine, StepLog
from spareplan.system.errors import SpareplanError
from spareplan.system.watchdog import call_within

_SCHEDULER_ANSWERS_S = 20.0
_QUIET_S, _SIMULATED_QUIET_S = 120.0, 5.0
_RUNS_SEARCHED = 50
_UNSUPERVISED = "it has no supervisor"


@dataclass(frozen=True)
class JobInstance:
    """A job in a scheduler's queue that is named `JOB` or `JOB-epoch-N`."""

    name: str
    run_folder: Path | None
    """None for one that Spareplan does not supervise from a folder."""


@dataclass(frozen=True)
class JobSighting:
    """One job at one site. The fields on its training are about `current`, or else about its last run."""

    instances: tuple[JobInstance, ...] = ()
    """With one scheduler for both sites, the other site's are among them."""
    current: JobInstance | None = None
    """The newest of them that is this site's."""
    is_started: bool = False
    """Whether `current` is the instance of the present epoch, and no leftover of an earlier one."""
    is_training: bool = False
    """False only on evidence. A job that may be doing work counts as training."""
    stalled: str | None = None
    """Why `current` needs attention, if it does."""
    last_step: StepLine | None = None
    logged_at: float | None = None
    """When its log was last written to."""
    ended: str | None = None
    """How its last run ended."""
    has_finished: bool = False
    is_copying: bool = False
    """Whether the checkpoint agent that a failover or a failback starts is running."""
    was_asked_to_save: bool = False
    unstored: SavePoint | None = None
    """The newest good save in its folder, if that is past every good copy."""
    staged: SavePoint | None = None
    start: JobStart | None = None
    problem: str | None = None
    """Why the scheduler or the job's folder could not be read. The other fields may then lack something."""


def observe(request: SiteRequest, tell: Tell, wait: Wait) -> dict[str, JobSighting]:
    """Look at each job. It first says that the site answers, since reading new saves may take minutes."""
    tell(f"{request.site.name} answers.")
    found: dict[str, JobSighting] = {}
    silence = None
    for placed, order in request.jobs:
        seen = JobSighting(problem=silence)
        try:
            seen = seen if silence else call_within(_SCHEDULER_ANSWERS_S, partial(sight, placed, order), "it")
        except SpareplanError as error:
            silence = f"the scheduler of {request.site.name} did not answer: {error.problem}"
            seen = JobSighting(problem=silence)
        try:
            seen = replace(seen, unstored=_unstored(placed, order), staged=staging.staged(placed, order))
        except SpareplanError as error:
            seen = replace(seen, problem=str(error))
        found[placed.job.name] = seen
    return found


def sight(placed: PlacedJob, order: JobOrder) -> JobSighting:
    """Look at the job's instances and its log, but not at its saves."""
    instances, start = _instances(placed), placed.start
    own = [it for it in instances if placed.epoch_in(it.name) in (-1, *order.own_epochs)]
    current = max(own, key=lambda it: placed.epoch_in(it.name) or 0, default=None)
    run = run_of(current) if current else _last_run(placed)
    ending = None if current else run.roster().ending if run else placed.ending
    was_asked, went_back = placed.asked_to_save.exists(), start is not None and start.went_back
    is_ours = current is not None and current.name in (placed.name, start and start.adopted)
    return JobSighting(
        instances=instances,
        current=current,
        is_started=current is not None and (is_ours or order.keeps_folder) and not is_dead(placed, current),
        is_training=current is not None and is_training(placed, current),
        stalled=_stalled(run) if current and run else None,
        last_step=last_step(placed, run) if run and not went_back else None,
        logged_at=_logged_at(run) if run else None,
        ended=ending.reason if ending else None,
        has_finished=ending is not None and not (ending.status or was_asked or went_back),
        is_copying=placed.agent.running,
        was_asked_to_save=was_asked,
        start=start,
    )


def run_of(instance: JobInstance) -> RunFolder | None:
    return RunFolder(instance.run_folder) if instance.run_folder else None


def is_training(placed: PlacedJob, instance: JobInstance) -> bool:
    """Whether an instance may hold work that is not saved.

    It holds none if it waits in the queue, or if its log is silent while its supervisor is gone or reports a
    stall.
    """
    if (run := run_of(instance)) is None:
        with suppress(SpareplanError):
            states = [
                it.state
                for it in placed.backend.scheduler.observe().snapshot.jobs
                if it.name == instance.name
            ]
            return not states or any(state is not JobState.PENDING for state in states)
        return True
    steps = _latest_steps(run)
    between_lines_s = (steps.step_s or 0.0) * steps.stride if steps else 0.0
    quiet_s = max(_SIMULATED_QUIET_S if placed.is_simulated else _QUIET_S, 3 * between_lines_s)
    return not _stalled(run) or time.time() - (_logged_at(run) or 0.0) < quiet_s


def is_dead(placed: PlacedJob, instance: JobInstance) -> bool:
    """Whether an instance does no work, and nobody will start it again.

    The present epoch's own instance never counts, since `resubmit` gives it a new supervisor.
    """
    run = run_of(instance)
    if run is None or instance.name == placed.name:
        return False
    return _stalled(run) == _UNSUPERVISED and not is_training(placed, instance)


def last_step(placed: PlacedJob, run: RunFolder, log: StepLog | None = None) -> StepLine | None:
    """The last step that a run has logged. Its supervisor's account dates it where the log cannot."""
    steps = _latest_steps(run)
    if not placed.job.progress:
        is_up_to_date = run.history().written_at > (_logged_at(run) or 0.0)
        return StepLine(None, steps.last_at) if steps and is_up_to_date else None
    line = (log or StepLog.from_tail(run.log(0), placed.job.progress)).read()
    if line is None or line.at is not None or steps is None:
        return line
    is_same = (steps.numbered and steps.last == line.step) or (_logged_at(run) or 0.0) - steps.last_at < 1.0
    return StepLine(line.step, steps.last_at) if is_same else line


def last_alive_at(placed: PlacedJob) -> float | None:
    """When the job's last run in this epoch was last known to be alive. No later save is its own."""
    if (run := _last_run(placed)) is None:
        return placed.scheduler.failed_at(placed.name)
    with suppress(OSError):
        # Its node agents report when their workers end, whether or not a supervisor is there.
        return max(_logged_at(run) or 0.0, (run.path / "reports").stat().st_mtime)
    return _logged_at(run)


def _latest_steps(run: RunFolder) -> Steps | None:
    return next((it.steps for it in reversed(run.history().generations) if it.steps), None)


def _logged_at(run: RunFolder) -> float | None:
    with suppress(OSError):
        return run.log(0).stat().st_mtime
    return None


def _stalled(run: RunFolder) -> str | None:
    with suppress(OSError):
        if seems_supervised(run.path):
            return run.history().stalled
    return _UNSUPERVISED


def _instances(placed: PlacedJob) -> tuple[JobInstance, ...]:
    if placed.is_simulated and not state_dir(placed.site).exists():
        return ()
    queued = sorted(name for name in placed.scheduler.names() if placed.epoch_in(name) is not None)
    folders: dict[str, Path] = {}
    if queued and not placed.backend.capabilities.has_operator:
        named = _named_runs(iter(placed.backend.launcher.folders()))
        folders = {name: run.path for name, run in reversed(list(named))}
    return tuple(JobInstance(name, folders.get(name)) for name in queued)


def _last_run(placed: PlacedJob) -> RunFolder | None:
    """The run that has ended last. One that was started by hand is looked for in the usual folders."""
    if placed.run:
        return placed.run
    with suppress(OSError):
        if (noted := placed.asked_to_save.read_text()) and (run := RunFolder(Path(noted))).exists:
            return run
    if placed.epoch:
        return None
    usual = (placed.job.directory / "spareplan-runs", placed.site.folder / "spareplan-runs")
    runs = _named_runs(folder for runs_dir in usual for folder in runs_dir.glob("run-*"))
    return next((run for name, run in runs if name == placed.job.name), None)


def _named_runs(folders: Iterator[Path]) -> Iterator[tuple[str, RunFolder]]:
    """The runs in these folders that can be read, each with its name, the most recently active first."""
    runs = sorted(map(RunFolder, set(folders)), key=_active_at, reverse=True)
    for run in runs[:_RUNS_SEARCHED]:
        with suppress(SpareplanError):
            yield run.spec().name, run


def _active_at(run: RunFolder) -> float:
    with suppress(OSError):
        return _logged_at(run) or (run.path / "run.json").stat().st_mtime
    return 0.0


def _unstored(placed: PlacedJob, order: JobOrder) -> SavePoint | None:
    job = placed.job
    if not job.checkpoints.exists():
        return None

    def may_be_newer(step: int | None) -> bool:
        return step is None or order.stored_step is None or step > order.stored_step

    scanned = scan(
        job.checkpoints,
        rules=placed.rules,
        cache=ScanCache.of(job.checkpoints, state_dir(placed.site)).read_only(),
        newest_only=True,
        only=lambda entries: may_be_newer(names.stated_step(entries[0])),
    )
    best = None
    for save in (it for it in scanned.good if may_be_newer(it.step)):
        hashes = {file.path: file.blake3 or "" for file in save.files}
        is_stored = content_of(job.name, save.name, {**hashes, **save.links}) in order.stored_contents
        if not is_stored and (save.step is None or SavePoint.of(save).is_past(best)):
            best = SavePoint.of(save)
    return best
