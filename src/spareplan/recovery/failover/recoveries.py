"""Each job's latest recovery: when its work stopped, what it resumed from, and how far it has been verified.

It is kept in the standby's store and outlives the runbook's run, so a second attempt keeps the first clock.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum

from spareplan.checkpoints.stores import DamagedError, MissingKeyError, Store
from spareplan.recovery.failover.jobs import SavePoint
from spareplan.recovery.failover.plans import JobPlan, MoveKind
from spareplan.recovery.failover.progress import STEADY_AFTER_STEPS, TrainingProgress
from spareplan.recovery.failover.sites import PRECISION_S
from spareplan.recovery.runbooks.ledger import FOLDER, read_record
from spareplan.system.record import RecordFormat

_COPYING_HAS_STOPPED_S = 10.0


class StopEvidence(StrEnum):
    """What dates the moment at which a job's work stopped."""

    LAST_STEP = "its last step"
    STATED = "the stated time of the loss"
    LAST_SAVE = "its last save"


@dataclass(frozen=True)
class WorkStop:
    """The start of a recovery's clock."""

    at: float | None
    """None for a last step that could not be dated."""
    evidence: StopEvidence
    step: int | None = None


@dataclass(frozen=True)
class JobRecovery:
    """One job's way back to training at a site, over however many attempts. Times are seconds since 1970."""

    job: str
    site: str
    run: str
    """The id of the runbook's run that last worked on it."""
    is_move: bool = True
    """False if the job was not interrupted by a move: it was mended where it was, or had never stopped."""
    is_planned: bool = False
    """It saved and stopped for the move."""
    stored: SavePoint | None = None
    """Its newest copy in any store when the recovery began."""
    stored_at_target: SavePoint | None = None
    """For a planned move, its newest copy in the store of `site` at that time."""
    source_resumed: SavePoint | None = None
    """What it had resumed from at the source, if that is known."""
    stop: WorkStop | None = None
    resumed: SavePoint | None = None
    given_up: str = ""
    """Work of another line of training that the operator has left behind."""
    progress: TrainingProgress | None = None
    protected_by: str | None = None
    """The new save that reached a store. With it the recovery is verified."""
    verified_move: JobRecovery | None = None
    """For a mend, the move that came before it. If that move's run is resumed, its record keeps the times."""


_FORMAT = RecordFormat(JobRecovery, noun="recovery", indent=1)


def read_recovery(store: Store, job: str) -> JobRecovery | None:
    """None if there is none. One that is damaged costs a measurement, and must not stop a failover."""
    with suppress(MissingKeyError, DamagedError):
        return read_record(store, _key(job), _FORMAT)
    return None


def write_recovery(store: Store, recovery: JobRecovery) -> None:
    store.write(_key(recovery.job), _FORMAT.encode(recovery))


def forget_recovery(store: Store, job: str) -> None:
    store.delete([_key(job)])


def _key(job: str) -> str:
    return f"{FOLDER}/jobs/{job}.json"


def is_unverified(recovery: JobRecovery | None, site: str) -> bool:
    return recovery is not None and recovery.site == site and recovery.protected_by is None


def verified_move(recovery: JobRecovery, run: str | None) -> JobRecovery | None:
    """The move that this run has seen through, whether or not the job has been mended since."""
    move = recovery if recovery.is_move else recovery.verified_move
    return move if move and move.run == run and move.protected_by else None


def begun(plan: JobPlan, earlier: JobRecovery | None, run: str, lost_at: float | None) -> JobRecovery:
    """The recovery that this plan begins, or carries on from an earlier attempt. No I/O happens here."""
    evidence, newest = plan.evidence, plan.evidence.newest
    stored = newest.point if newest else None
    start = plan.at_source.start
    fresh = JobRecovery(
        evidence.job, plan.target, run, stored=stored, source_resumed=start.resumes if start else None
    )
    if evidence.holder == plan.target:
        mend = replace(fresh, is_move=False, verified_move=earlier and verified_move(earlier, run))
        if earlier is None or not is_unverified(earlier, plan.target):
            return mend
        if not plan.at_target.is_started and _went_on(earlier, stored) and not plan.renews_epoch:
            return mend  # It recovered while nobody watched, and has stopped since.
        stated = None if lost_at is None else WorkStop(lost_at, StopEvidence.STATED)
        return replace(earlier, run=run, stop=earlier.stop or stated)
    if plan.kind is MoveKind.SWITCHOVER:
        at_target = next((copy.point for copy in evidence.standing if copy.site == plan.target), None)
        return replace(fresh, is_planned=True, stored_at_target=at_target)
    if plan.kind is MoveKind.KEEP and plan.at_target.is_training:
        return replace(fresh, is_move=False)
    stop = _stop_of(plan, lost_at)
    is_still_down = earlier is not None and earlier.protected_by is None and earlier.progress is None
    if earlier and is_still_down and not (stored and stored.is_past(earlier.stored)) and earlier.stop:
        stop = stop if stop and stop.evidence is StopEvidence.LAST_STEP else earlier.stop
    return replace(fresh, stop=stop)


def _went_on(recovery: JobRecovery, stored: SavePoint | None) -> bool:
    if stored is None or (resumed := recovery.resumed) is None or not stored.is_past(resumed):
        return False
    return stored.step is None or resumed.step is None or stored.step >= resumed.step + STEADY_AFTER_STEPS


def _stop_of(plan: JobPlan, lost_at: float | None) -> WorkStop | None:
    """When a job that does not train at the source made its last progress, if that can be told."""
    seen = plan.at_source
    if seen.has_finished:
        return None
    if (last := seen.last_step) and last.at is not None and not seen.is_training:
        return WorkStop(last.at, StopEvidence.LAST_STEP, last.step)
    if lost_at is not None:
        return WorkStop(lost_at, StopEvidence.STATED)
    save = _last_save_if_it_dates_the_stop(plan)
    return WorkStop(save.saved_at, StopEvidence.LAST_SAVE) if save else None


def _last_save_if_it_dates_the_stop(plan: JobPlan) -> SavePoint | None:
    """The job's last save, unless it may have trained on for long after that.

    So it must not be known to save less than twice in `PRECISION_S`, and a later save must not have been
    hidden by a cut link: the source answers, or copies of other runs went on arriving from its host.
    """
    evidence, seen = plan.evidence, plan.at_source
    points = sorted(
        {copy.point for copy in evidence.standing} | ({seen.unstored} if seen.unstored else set()),
        key=lambda it: -it.saved_at,
    )
    if (
        not points
        or seen.last_step
        or seen.current
        or seen.was_asked_to_save
        or evidence.holder != plan.source
    ):
        return None
    last = points[0]
    gap_s = next(
        (last.saved_at - it.saved_at for it in points if it.name != last.name), evidence.save_interval_s
    )
    copied_at = max((copy.manifest.copied_at.timestamp() for copy in evidence.copies), default=0.0)
    link_held = (evidence.last_copied_at or 0.0) > copied_at + _COPYING_HAS_STOPPED_S
    is_seen = evidence.sees(plan.source)
    current = evidence.epochs.current
    inherited = [*(head.step or 0 for head in current.heads or ()), *current.given_up[:1]] if current else []
    is_restored = last.step is not None and last.step <= max(inherited, default=-1)
    return last if (is_seen or link_held) and (gap_s or 0.0) <= PRECISION_S / 2 and not is_restored else None
