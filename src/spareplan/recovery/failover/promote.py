"""The tasks at the site that takes a job: prove its restore, clear the way, start it, and watch it."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass

from spareplan.checkpoints.catalog.survey import survey
from spareplan.checkpoints.fencing.folders import is_in_epoch, set_aside
from spareplan.checkpoints.stores import open_store, refuse_twins
from spareplan.recovery.failover import jobs, sightings, staging, submission
from spareplan.recovery.failover.jobs import (
    POLL_S,
    JobOrder,
    JobStart,
    PlacedJob,
    SavePoint,
    SiteRequest,
    Tell,
    Wait,
)
from spareplan.recovery.failover.progress import (
    ProgressWatcher,
    TrainingProgress,
    WentBackError,
    note_going_back,
    save_is_overdue_after_s,
)
from spareplan.recovery.failover.sites import CLOCK_SKEW_S
from spareplan.recovery.failover.staging import StagedSave
from spareplan.recovery.failover.step_log import size_of
from spareplan.system import words
from spareplan.system.errors import SpareplanError
from spareplan.system.units import MINUTE

REHEARSAL = re.compile(r"(drill-[0-9a-f]{6}-.*)-epoch-0")
"""The name in the scheduler of a job that the lose-site rehearsal has started."""
_LOOK_AT_FOLDER_S = 5.0
_OLD_JOB_LEAVES_WITHIN_S = 15 * MINUTE
"""An old job that is stuck on dead nodes must not keep the other jobs waiting for ever."""


@dataclass(frozen=True)
class RestoreResult:
    """What a job goes on from."""

    start: JobStart
    is_running: bool = False
    """It was found running, and nothing was restored."""
    staged: StagedSave | None = None
    """None if the job's own folder had the checkpoint."""


@dataclass(frozen=True)
class WatchResult:
    """How far a job's recovery has come. It is complete if there is no `problem`."""

    progress: TrainingProgress | None = None
    protected_by: str | None = None
    problem: str | None = None
    exit_status: int = 0


def check(request: SiteRequest, tell: Tell, wait: Wait) -> bool:
    """Check that the stores answer and are distinct, and that every job could be submitted."""
    stores = [open_store(address) for address in request.stores]
    refuse_twins(stores)
    for store in stores:
        store.check()
    for placed, order in request.jobs:
        wait(0)
        submission.check_submittable(placed)
        if order.fenced_at is not None:
            _refuse_unseen_trainer(placed, order, order.fenced_at, tell, wait)
    return True


def _refuse_unseen_trainer(placed: PlacedJob, order: JobOrder, since: float, tell: Tell, wait: Wait) -> None:
    """Raise if the job still trains here under another name or user, since two would save into one folder.

    No known instance has saved after `since`. A later save raises the suspicion, and waiting for the next
    settles it.
    """
    if (last := _last_write(placed)) <= since + CLOCK_SKEW_S:
        return
    job, site = placed.job, placed.site.name
    left_s = save_is_overdue_after_s(placed, order.save_interval_s) - max(0.0, time.time() - last)
    if left_s <= 0:
        return
    tell(
        f"{job.name} has saved at {site} lately. Waiting {words.duration(left_s)} to see that it has stopped."
    )
    deadline = time.monotonic() + left_s
    while time.monotonic() < deadline:
        wait(POLL_S if placed.is_simulated else _LOOK_AT_FOLDER_S)
        if _last_write(placed) > last:
            raise SpareplanError(
                f"{job.name} still saves at {site}, but its scheduler has no job of yours with that name",
                hint="Stop it by hand, and run the command again. Two trainers must not share one folder.",
            )


def _last_write(placed: PlacedJob) -> float:
    """When a save in the job's folder was last written to, whether or not it is good. 0 if there is none."""
    return max((SavePoint.of(it).saved_at for it in placed.scan().checkpoints if it.files), default=0.0)


def stage(request: SiteRequest, tell: Tell, wait: Wait) -> StagedSave:
    ((placed, order),) = request.jobs
    return staging.stage(placed, order, request.stores)


def discard(request: SiteRequest, tell: Tell, wait: Wait) -> bool:
    for placed, _ in request.jobs:
        staging.discard(placed)
    return True


def stop_old_jobs(request: SiteRequest, tell: Tell, wait: Wait) -> list[str]:
    """Cancel the job's instances and agents, but for the order's `instance`, and return the former's names.

    Once the site holds the job, their saves would pass for new ones.
    """
    ((placed, order),) = request.jobs
    jobs.stop_sync_agents(placed, wait, before_epoch=placed.epoch + 1)
    return _cancel_instances(placed, order.instance, tell, wait)


def _cancel_instances(placed: PlacedJob, spared: str, tell: Tell, wait: Wait) -> list[str]:
    def is_old(name: str) -> bool:
        return name != spared and placed.epoch_in(name) is not None

    for name in sorted(filter(is_old, placed.scheduler.names())):
        tell(
            f"Cancelling {name} on the scheduler of {placed.site.name}, and waiting until it "
            "has left the queue."
        )
    hint = (
        f"An old instance of {placed.job.name} is still queued. Mark its dead nodes down, or "
        "force its pods out."
    )
    return jobs.cancel_where(placed, is_old, jobs.with_deadline(wait, _OLD_JOB_LEAVES_WITHIN_S, hint))


def restore(request: SiteRequest, tell: Tell, wait: Wait) -> RestoreResult:
    """Make the job's folder hold its best checkpoint, and note that the job must go on from it.

    A job that is running in this epoch is left as it is.
    """
    ((placed, order),) = request.jobs
    job, seen = placed.job, sightings.sight(placed, order)
    staging.finish_install(placed)
    if seen.current and seen.is_started:
        if seen.start and not order.watches_anew:
            return RestoreResult(seen.start, is_running=True)
        run = sightings.run_of(seen.current)
        offset = size_of(run.log(0)) if run else 0
        placed.note_start(
            start := JobStart(_newest_save(placed), placed.folder_time(), seen.current.name, offset)
        )
        placed.asked_to_save.unlink(missing_ok=True)
        return RestoreResult(start, is_running=True)
    if seen.has_finished and seen.start:
        return RestoreResult(seen.start, is_running=True)
    staged, resumes = None, _own_save(placed, order, request)
    if resumes is None:
        staged = staging.stage(placed, order, request.stores)
        resumes = staged.point
    elif not (seen.is_training or seen.was_asked_to_save):
        known = (order.fenced_at, seen.start and seen.start.at, sightings.last_alive_at(placed))
        if since := max(it or 0.0 for it in known):
            _refuse_unseen_trainer(placed, order, since, tell, wait)
    jobs.stop_sync_agents(placed, wait, before_epoch=placed.epoch)
    _cancel_instances(placed, "", tell, wait)
    wait(0)
    if staged:
        aside = set_aside(job.checkpoints, request.stores, placed.site.name, run=job.name, rules=placed.rules)
        if aside.to:
            tell(f"Set aside {words.count(len(aside.names), 'stale checkpoint')} in {aside.to}.")
        staging.install(placed)
    staging.discard(placed)
    placed.note_start(start := JobStart(resumes, placed.folder_time()))
    return RestoreResult(start, staged=staged)


def _newest_save(placed: PlacedJob) -> SavePoint | None:
    latest = placed.scan().latest_good
    return SavePoint.of(latest) if latest else None


def _own_save(placed: PlacedJob, order: JobOrder, request: SiteRequest) -> SavePoint | None:
    """The newest good save in the job's folder, if that belongs to this epoch and no copy is past it."""
    catalogs = [each.catalog for each in survey(request.stores)]
    epoch = catalogs[0].epochs.of_run(placed.job.name).current
    if epoch and not is_in_epoch(placed.job.checkpoints, epoch, catalogs):
        return None
    own = _newest_save(placed)
    is_behind = own is not None and own.step is not None and own.step < (order.stored_step or 0)
    return None if is_behind else own


def resubmit(request: SiteRequest, tell: Tell, wait: Wait) -> str:
    """Start the job's checkpoint agent, its supervisor and the job, where missing. Returns the job's name."""
    ((placed, _),) = request.jobs
    if (start := placed.start) is None:
        raise SpareplanError(f"{placed.job.name} was not restored, and is never started afresh")
    queued = placed.scheduler.names()
    if placed.job.name in queued and start.adopted != placed.job.name:
        hint = (
            "Two would save into one folder. End it and run the command again, or keep it with "
            "--skip check-jobs."
        )
        raise SpareplanError(f"{placed.job.name} was started by hand at {placed.site.name}", hint=hint)
    jobs.start_sync_agent(placed, request.stores)
    if start.adopted in queued and (start.adopted != placed.name or placed.run is None):
        return start.adopted
    _end_rehearsals(placed, tell, wait)
    submission.submit(placed, wait, even_if_finished=placed.asked_to_save.exists())
    placed.asked_to_save.unlink(missing_ok=True)
    return placed.name


def _end_rehearsals(placed: PlacedJob, tell: Tell, wait: Wait) -> None:
    """Cancel the rehearsals at this site, since they hold nodes that the real job needs."""
    for name in sorted(placed.scheduler.names()):
        if (found := REHEARSAL.fullmatch(name)) and (placed.site.folder / found[1]).is_dir():
            tell(f"Cancelling the rehearsal {name}, which holds nodes at {placed.site.name}.")
            wait(0)
            placed.scheduler.cancel(name)


def await_recovery(request: SiteRequest, tell: Tell, wait: Wait) -> dict[str, WatchResult]:
    """Wait until each job has recovered or failed. A failure is in the result, and is not raised.

    The jobs are watched together, so that a queued job adds nothing to another's time. New saves are looked
    for in the last of the request's stores.
    """
    deadline, found, watchers = time.monotonic() + request.within_s, {}, []
    for placed, order in request.jobs:
        seen = sightings.sight(placed, order)
        if seen.start is None:
            found[placed.job.name] = WatchResult(problem=f"{placed.job.name} was not restored", exit_status=1)
        else:
            run = sightings.run_of(seen.current) if seen.current and seen.start.adopted else placed.run
            watchers.append(ProgressWatcher(placed, seen.start, run, tell, order.save_interval_s))
    store = open_store(request.stores[-1])
    while watchers := [it for it in watchers if it.placed.job.name not in found]:
        for watcher in watchers:
            placed, was_training = watcher.placed, watcher.progress is not None
            name = placed.job.name
            try:
                if watcher.look() and not was_training:
                    tell(
                        f"{name} trains at {placed.site.name}. It is watched until a new save is in a store."
                    )
                _check_copying(placed)
                if copy := watcher.protected_by(store):
                    found[name] = WatchResult(watcher.progress, copy)
                    tell(f"{name} has recovered: {copy} is in {store.address}.")
                elif time.monotonic() >= deadline:
                    raise _too_late(watcher)
            except SpareplanError as error:
                if isinstance(error, WentBackError) and (start := placed.start):
                    note_going_back(placed, start)
                    tell(f"Stopping {name}, since it trains from before its checkpoint.")
                    jobs.stop(placed, wait)
                found[name] = WatchResult(watcher.progress, None, str(error), error.exit_status)
        wait(POLL_S / 2)
    return found


def _check_copying(placed: PlacedJob) -> None:
    if not placed.agent.running:
        problem = f"the checkpoints of {placed.job.name} are not being copied: {placed.agent.last_line}"
        raise SpareplanError(problem.rstrip("."), path=placed.agent.log)


def _too_late(watcher: ProgressWatcher) -> SpareplanError:
    job, site = watcher.placed.job.name, watcher.placed.site.name
    if watcher.progress is None:
        hint = "It is left as it is, and may only be waiting for nodes."
        return SpareplanError(f"{job} has shown no progress at {site} in time", hint=hint)
    hint = f"It is left running. See {watcher.placed.agent.log}."
    return SpareplanError(
        f"{job} trains at {site}, but no new save of it has reached a store in time", hint=hint
    )
