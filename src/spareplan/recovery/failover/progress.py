"""Proving that a job has recovered: it goes on from the restored step, and a new save reaches a store."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from spareplan.checkpoints.catalog.reading import CatalogReader
from spareplan.checkpoints.stores import Store
from spareplan.engines.runs.folder import RunFolder
from spareplan.engines.runs.history import Generation
from spareplan.recovery.failover.jobs import POLL_S, JobStart, PlacedJob, SavePoint, Tell, failure
from spareplan.recovery.failover.sightings import JobInstance, is_dead
from spareplan.recovery.failover.sites import PRECISION_S
from spareplan.recovery.failover.step_log import StepLog
from spareplan.system.errors import SpareplanError
from spareplan.system.units import MINUTE

STEADY_AFTER_STEPS = 5
"""A job that dies of what it finds at the new site usually does so within its first steps."""
_STEADY_AFTER_S = 60.0
_SCAN_EVERY_S = 2.0
_USUAL_INTERVAL_S, _SIMULATED_INTERVAL_S = 15 * MINUTE, 2.0
_ACCOUNT_WITHIN_S = 10.0
"""How long to wait for the supervisor's account, when it alone can date the first step."""


class WentBackError(SpareplanError):
    """The job did not resume from the checkpoint that was restored for it."""


@dataclass(frozen=True)
class TrainingProgress:
    """The first work that a job did past the restored step."""

    at: float | None
    """None if it cannot be dated."""
    evidence: str
    """What was seen, in words for the report, such as "its first step"."""


def save_is_overdue_after_s(placed: PlacedJob, save_interval_s: float | None) -> float:
    """How long after one save a job that trains has made the next, with half an interval to spare."""
    usual_s = _SIMULATED_INTERVAL_S if placed.is_simulated else _USUAL_INTERVAL_S
    return 1.5 * max(save_interval_s or usual_s, _SIMULATED_INTERVAL_S)


class ProgressWatcher:
    """Watches one job that has been started. Being queued or having nodes counts for nothing.

    `look` raises `WentBackError` if the job trains from before its checkpoint, and `SpareplanError` if it
    has stopped.
    """

    def __init__(
        self,
        placed: PlacedJob,
        start: JobStart,
        run: RunFolder | None,
        tell: Tell,
        save_interval_s: float | None,
    ) -> None:
        self.placed, self._start, self._run, self._tell = placed, start, run, tell
        self._name = start.adopted or placed.name
        pattern = placed.job.progress
        self._log = StepLog(run.log(0), pattern, start.log_offset) if run and pattern else None
        self._patience_s = save_is_overdue_after_s(placed, save_interval_s)
        self._scan_at, self._ask_at = -math.inf, math.inf
        self._stalled: str | None = None
        self._went_on_at: float | None = None
        self._new_save: SavePoint | None = None
        self._newest_save: SavePoint | None = None
        self._has_finished = False
        self._reader: CatalogReader | None = None
        self._read_at = -math.inf
        self.progress: TrainingProgress | None = None

    def look(self) -> TrainingProgress | None:
        """The job's first progress, once it has gone on from the restored step."""
        self._read_log()
        if time.monotonic() >= self._scan_at:
            self._look_at_run()
            self._read_log()
            self._look_at_saves()
            self._scan_at = time.monotonic() + self._pause_s
        if self._went_on_at is None and (self._logs_on() or self._new_save or self._has_finished):
            self._went_on_at = time.monotonic()
        if self._went_on_at is not None and self.progress is None:
            self.progress = self._dated(time.monotonic() - self._went_on_at)
        self._ask_to_save_if_overdue()
        return self.progress

    def protected_by(self, store: Store) -> str | None:
        """The name of a new save that this store holds, once the job has also proved steady.

        For a job that has finished it is its last save, new or not.
        """
        if self.progress is None or time.monotonic() < self._read_at + self._pause_s:
            return None
        self._reader, self._read_at = self._reader or CatalogReader(store), time.monotonic()
        copies = [SavePoint.of(it) for it in self._reader.read().good if it.run == self.placed.job.name]
        if self._has_finished:
            last = self._newest_save
            return next((it.name for it in copies if last is None or it.name == last.name), None)
        copy = next((it for it in copies if self._start.is_followed_by(it)), None)
        return copy.name if copy and self.has_saved_and_goes_on() else None

    def has_saved_and_goes_on(self) -> bool:
        """Whether the job has finished, or has made a new save and is still running after its first steps."""
        if self.progress is None or not (self._has_finished or (self._new_save and self._is_steady())):
            return False
        self._look_at_run()
        return True

    @property
    def _pause_s(self) -> float:
        return POLL_S if self.placed.is_simulated else _SCAN_EVERY_S

    @property
    def _restored_step(self) -> int | None:
        return self._start.resumes.step if self._start.resumes else None

    def _read_log(self) -> None:
        if self._log and self._log.read() and self._log.first and not self._start.adopted:
            first, restored = self._log.first.step, self._restored_step
            if first is not None and restored is not None and first < restored:
                raise self._went_back(f"logged step {first:,}")

    def _logs_on(self) -> bool:
        """Whether the log alone shows that the job has gone on.

        Lines with no number need a save to confirm.
        """
        last = self._log.last if self._log else None
        return last is not None and (self._restored_step is None or last.step is not None)

    def _look_at_run(self) -> None:
        placed, run = self.placed, self._run
        is_queued = self._name in placed.scheduler.names()
        ending = run.roster().ending if run else placed.scheduler.ending(self._name)
        if ending and ending.status:
            raise failure(placed, ending)
        if not (ending or is_queued or placed.supervisor.running):
            raise SpareplanError(f"{placed.job.name} has left the queue of {placed.site.name} unfinished")
        if not ending and run and is_dead(placed, JobInstance(self._name, run.path)):
            problem = f"{self._name} does no work at {placed.site.name}, and has no supervisor"
            raise SpareplanError(problem, hint="Run the command again to start it from its last save.")
        self._has_finished = ending is not None
        stalled = run.history().stalled if run else None
        if stalled and stalled != self._stalled:
            self._tell(f"{placed.job.name} is not training at {placed.site.name}: {stalled}.")
        self._stalled = stalled

    def _look_at_saves(self) -> None:
        saves = [SavePoint.of(each) for each in self.placed.scan().good]
        self._newest_save = saves[-1] if saves else None
        self._new_save = self._new_save or next(filter(self._start.is_followed_by, saves), None)
        if self._went_on_at is None and not (self._new_save or self._logs_on() or self._start.adopted):
            for save in saves:
                if (
                    save.saved_at > self._start.at
                    and save.step is not None
                    and save.step < (self._restored_step or 0)
                ):
                    raise self._went_back(f"saved {save.name}")

    def _went_back(self, did: str) -> WentBackError:
        job, resumes = self.placed.job, self._start.resumes
        assert resumes
        return WentBackError(
            f"{job.name} did not resume from {resumes.name} at {self.placed.site.name}: it {did}",
            hint=(
                f"Its command must resume from {job.checkpoints}, and `progress` must match its global step."
            ),
        )

    def _dated(self, waited_s: float) -> TrainingProgress | None:
        """Date the first progress, or return None while the supervisor's account may yet do so."""
        if self._start.adopted:
            return TrainingProgress(None, "its steps")
        first = self._log.first if self._log else None
        if first and first.at is not None:
            return TrainingProgress(first.at, "its first step")
        generations = self._generations()
        if steps := next((it.steps for it in generations if it.steps), None):
            return TrainingProgress(steps.first_at, "its first step")
        if first:
            began_at = generations[0].started_at if generations else self._start.at
            if time.time() - began_at <= PRECISION_S / 2:
                return TrainingProgress(time.time(), "its first step")
            is_over = waited_s > _ACCOUNT_WITHIN_S or self._has_finished
            return TrainingProgress(None, "its first step") if is_over else None
        if self._new_save:
            return TrainingProgress(self._new_save.saved_at, f"its new checkpoint {self._new_save.name}")
        return TrainingProgress(self._run.history().ended_at if self._run else None, "its clean end")

    def _generations(self) -> tuple[Generation, ...]:
        """The supervisor's account of the run, from its folder or else from the cluster's operator."""
        if self._run:
            return self._run.history().generations
        with suppress(SpareplanError):
            for run in self.placed.backend.catalog(self.placed.folder).runs():
                if run.spec.name == self._name:
                    return run.history().generations
        return ()

    def _is_steady(self) -> bool:
        log = self._log
        if log is None or log.first is None or log.last is None or self._went_on_at is None:
            return True
        steps = max(log.lines, (log.last.step or 0) - (log.first.step or 0))
        return steps >= STEADY_AFTER_STEPS or time.monotonic() - self._went_on_at > _STEADY_AFTER_S

    def _ask_to_save_if_overdue(self) -> None:
        """Ask only a job that has missed its usual save, since some trainers answer by restarting."""
        if self._new_save or self._stalled or (self._log and not self._log.last):
            self._ask_at = math.inf
        elif self._ask_at == math.inf:
            self._ask_at = time.monotonic() + self._patience_s
        elif time.monotonic() >= self._ask_at:
            self._tell(f"{self.placed.job.name} has made no new checkpoint yet, so it is asked to save.")
            self.placed.scheduler.save(self._name)
            self._ask_at, self._patience_s = math.inf, 2 * self._patience_s


def note_going_back(placed: PlacedJob, start: JobStart) -> None:
    """Note that the job ignored its checkpoint, so that no later start trusts what it has saved since."""
    placed.note_start(replace(start, went_back=True))
