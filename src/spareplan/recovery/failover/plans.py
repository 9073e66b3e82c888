"""What each job needs in order to train at a site, decided from the evidence. No I/O happens here.

The *target* is the site that is to train, and the *source* is the other. *Known work* is a sound copy in a
store that answers, a good save in a folder that can be seen, or the steps of an instance that is training.
A save that was seen at a site stays known when the site stops answering.

The invariant: a job is never started or kept behind known work, and no such work is stopped, unless the
operator has named the job in `--accept-loss` or `--checkpoint`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from spareplan.checkpoints.restoring.selection import NothingToRestoreError
from spareplan.recovery.failover.evidence import FoundCopy, JobEvidence
from spareplan.recovery.failover.jobs import SavePoint
from spareplan.recovery.failover.sightings import JobSighting
from spareplan.recovery.failover.sites import CLOCK_SKEW_S
from spareplan.system.errors import InputError, SpareplanError, UnreachableError, quoted

_UNSEEN = JobSighting()


@dataclass(frozen=True)
class OperatorChoices:
    """What the operator has said, beyond consenting to the run."""

    jobs: tuple[str, ...] = ()
    """Only these are concerned, and no traffic. Empty for everything."""
    checkpoints: Mapping[str, str] = field(default_factory=dict)
    """By job, the name or the step of the checkpoint to resume from."""
    accept_loss: tuple[str, ...] = ()
    """The jobs that may go back behind known work."""
    lost_at: float | None = None
    undo: bool = False

    def allows_loss(self, job: str) -> bool:
        return job in self.accept_loss or job in self.checkpoints


class MoveKind(StrEnum):
    """How a job comes to train at the target."""

    LEAVE = "leave"
    """It is there, and needs nothing."""
    SWITCHOVER = "switchover"
    """It trains at the source, where it saves and stops first."""
    TAKEOVER = "takeover"
    """It does not train at the source, or that cannot be seen."""
    KEEP = "keep"
    """It is further on at the target, which gets it back as it is."""
    MEND = "mend"
    """The target holds it, but it does not train there or is not protected."""


@dataclass(frozen=True)
class KnownWork:
    """Training that has been done, and where it can be found."""

    point: SavePoint
    where: str
    """Such as "in the store of harbour"."""
    has_diverged: bool = False
    """It was done at a site that did not hold the job."""
    is_cut_off: bool = False
    """It was seen earlier, in a place that does not answer now."""

    def __str__(self) -> str:
        return f"{self.point.name} {self.where}"


@dataclass(frozen=True)
class JobPlan:
    """What one job needs. With a `problem`, nothing may be done to it."""

    evidence: JobEvidence
    target: str
    kind: MoveKind
    resumes: KnownWork | None = None
    """The best checkpoint as things stand. A switchover makes a later one."""
    chosen: FoundCopy | None = None
    """The copy to restore, if that is not simply the newest."""
    renews_epoch: bool = False
    """A new epoch must begin although the target holds the job."""
    left_behind: KnownWork | None = None
    """The furthest known work that the job will not have."""
    troubles: tuple[str, ...] = ()
    """What there is to mend."""
    problem: SpareplanError | None = None

    @property
    def source(self) -> str:
        return self.evidence.other(self.target)

    @property
    def at_target(self) -> JobSighting:
        return self.evidence.sightings.get(self.target, _UNSEEN)

    @property
    def at_source(self) -> JobSighting:
        return self.evidence.sightings.get(self.source, _UNSEEN)

    @property
    def needs_fence(self) -> bool:
        return self.evidence.holder != self.target or self.renews_epoch

    @property
    def source_can_hand_over(self) -> bool:
        """Whether what the source has saved, or will save, can still be copied and is wanted."""
        is_seen = self.evidence.holder == self.source and self.source in self.evidence.sightings
        return is_seen and self.chosen is None and self.kind is not MoveKind.KEEP


def epoch_reason(run: str, checkpoint: str | None) -> str:
    """The reason that is kept with an epoch.

    By it a resume knows that a chosen checkpoint has been applied.
    """
    return f"runbook run {run}" + (f", from {checkpoint}" if checkpoint else "")


def plan_job(
    evidence: JobEvidence,
    target: str,
    choices: OperatorChoices,
    run: str = "",
    *,
    is_unverified: bool = False,
) -> JobPlan:
    """Decide what the job needs.

    `is_unverified` says that an earlier move to the target was not seen through.
    """
    plan = JobPlan(_since_the_loss(evidence, choices.lost_at), target, MoveKind.TAKEOVER)
    try:
        plan = _with_kind(_with_choice(plan, choices, run), choices, is_unverified)
        if plan.kind is MoveKind.LEAVE:
            here = replace(plan, resumes=_resume_point(plan))
            return replace(plan, left_behind=_work_past(here, _position(here)))
        plan = replace(plan, resumes=_resume_point(plan))
        if plan.resumes is None and plan.kind is not MoveKind.SWITCHOVER and not _goes_on_at_target(plan):
            raise _nothing_to_restore(evidence)
        _require_target(plan)
        plan = replace(plan, left_behind=_work_past(plan, _position(plan)))
        if plan.at_source.current or not _goes_on_at_target(plan):  # Else nothing is started or stopped.
            require_consent_to_loss(plan, choices)
    except SpareplanError as error:
        return replace(plan, problem=error)
    return plan


def unless_sight_was_lost(plan: JobPlan, earlier: JobPlan, choices: OperatorChoices) -> JobPlan:
    """The plan, with a problem if a switchover has become a takeover because the source stopped answering.

    The operator agreed to what the command saw first, and a takeover may leave two sites training.
    """
    job, source = plan.evidence.job, plan.source
    if plan.problem or not plan.needs_fence or choices.allows_loss(job):
        return plan
    is_unseen = earlier.evidence.sees(source) and not plan.evidence.sees(source)
    if is_unseen and earlier.kind is MoveKind.SWITCHOVER and plan.kind is not MoveKind.SWITCHOVER:
        problem = f"{source} has stopped answering, and {job} may still train there"
        hint = f"Run the command again once {source} answers, or now if it is lost."
        return replace(plan, problem=UnreachableError(problem, hint=hint))
    return plan


def after_hand_over(plan: JobPlan, restored: SavePoint) -> JobPlan:
    """The plan as it stands once the source has stopped, and this checkpoint is proved to restore."""
    left = _work_past(plan, restored, with_source=True)
    return replace(plan, resumes=KnownWork(restored, f"at {plan.target}"), left_behind=left)


def require_consent_to_loss(plan: JobPlan, choices: OperatorChoices) -> None:
    """Raise if the plan leaves known work behind, and the operator has not said that it may."""
    job, left = plan.evidence.job, plan.left_behind
    if left is None or choices.allows_loss(job) or plan.kind is MoveKind.KEEP:
        return
    position = _position(plan)
    ways = [f"To give that work up, add --accept-loss {job}."]
    if any(copy.manifest.name == left.point.name for copy in plan.evidence.copies):
        ways.insert(0, f"To resume from it, add --checkpoint {job}={left.point.name}.")
    if left.is_cut_off:
        ways.insert(0, f"If {plan.source} will answer again, wait for that and run the command again.")
    if left.has_diverged and plan.evidence.holder != plan.evidence.primary:
        ways.insert(0, f"If the failover was a mistake, run `spareplan failover --undo --job {job}`.")
    raise (UnreachableError if left.is_cut_off else SpareplanError)(
        f"{job} would go back to {position.name if position else 'nothing'}, although there is {left}",
        hint=" ".join(ways),
    )


def troubles_of(evidence: JobEvidence, site: str) -> Iterator[str]:
    """Yield each way in which a job does not train, or is not protected, at the site that holds it."""
    here, there = evidence.sightings[site], evidence.sightings.get(evidence.other(site), _UNSEEN)
    if there.current:
        yield f"{there.current.name} is also queued at {evidence.other(site)}"
    if here.has_finished and not here.unstored:
        return
    if not (here.is_started or here.has_finished):
        why = here.ended or ("" if here.current else "no job of yours with that name is queued")
        yield "it is not running" + (f" ({why.rstrip('.')})" if why else "")
    elif here.stalled:
        yield f"it is stalled ({here.stalled})"
    if evidence.epochs.number and not here.is_copying:
        yield "its checkpoints are not being copied"


def _with_choice(plan: JobPlan, choices: OperatorChoices, run: str) -> JobPlan:
    """Apply --checkpoint. A job that ignored its checkpoint is given the same one again, in a new epoch."""
    evidence, start = plan.evidence, plan.at_target.start
    if wanted := choices.checkpoints.get(evidence.job):
        current = evidence.epochs.current
        if current is None or current.reason != epoch_reason(run, wanted):
            return replace(plan, chosen=_copy_named(evidence, wanted), renews_epoch=True)
        if not any(copy.manifest.epoch == current.number for copy in evidence.standing):
            plan = replace(plan, chosen=_copy_named(evidence, wanted))
    if evidence.holder == plan.target and start and start.went_back and start.resumes:
        return replace(plan, chosen=_copy_named(evidence, start.resumes.name), renews_epoch=True)
    return plan


def _copy_named(evidence: JobEvidence, wanted: str) -> FoundCopy:
    for copy in (*evidence.standing, *evidence.copies):
        if wanted in (copy.manifest.name, str(copy.manifest.step)):
            return copy
    held = ", ".join(list(dict.fromkeys(copy.manifest.name for copy in evidence.copies))[:10]) or "none"
    problem = f"no store that answers has a sound copy of {quoted(wanted)} of {evidence.job}"
    raise InputError(problem, hint=f"The newest are: {held}.")


def _with_kind(plan: JobPlan, choices: OperatorChoices, is_unverified: bool) -> JobPlan:
    evidence, target = plan.evidence, plan.target
    if evidence.holder == target:
        was_interrupted = plan.at_target.was_asked_to_save and not plan.at_target.current
        if not (evidence.epochs.number or was_interrupted or plan.renews_epoch):
            return replace(plan, kind=MoveKind.LEAVE)
        troubles = (
            tuple(troubles_of(evidence, target)) if target in evidence.sightings else ("it cannot be seen",)
        )
        troubles = troubles or (("its recovery has not been verified",) if is_unverified else ())
        kind = MoveKind.MEND if troubles or plan.renews_epoch else MoveKind.LEAVE
        return replace(plan, kind=kind, troubles=troubles)
    is_live = evidence.holder == plan.source and plan.at_source.is_training
    plan = replace(plan, kind=MoveKind.SWITCHOVER if is_live and not plan.chosen else MoveKind.TAKEOVER)
    if choices.undo and not plan.chosen:
        plan = replace(plan, resumes=_resume_point(plan))
        own, standby = _furthest(_work_at(plan, target)), _position(plan)
        ahead = _work_past(plan, standby)
        if own and ahead and not ahead.point.is_past(own.point):
            return replace(plan, kind=MoveKind.KEEP)
        if ahead and (copy := next((it for it in evidence.copies if it.point == ahead.point), None)):
            return replace(plan, kind=MoveKind.TAKEOVER, chosen=copy)
    return plan


def _since_the_loss(evidence: JobEvidence, lost_at: float | None) -> JobEvidence:
    """After a stated loss, an instance of the primary's counts as training only with a later sign of life."""
    if lost_at is None:
        return evidence
    sightings = dict(evidence.sightings)
    for site, seen in evidence.sightings.items():
        saves = (
            seen.unstored,
            evidence.newest.point if evidence.newest and evidence.holder == site else None,
        )
        signs = (seen.logged_at or 0.0, *(save.saved_at for save in saves if save))
        if max(signs) <= lost_at + CLOCK_SKEW_S and not (site == evidence.standby and seen.is_started):
            sightings[site] = replace(seen, is_training=False)
    return replace(evidence, sightings=sightings)


def _require_target(plan: JobPlan) -> None:
    evidence, target = plan.evidence, plan.target
    if problem := evidence.silent_sites.get(target):
        raise UnreachableError(problem.rstrip("."))
    if target not in evidence.stores:
        raise UnreachableError(f"the store of {target} does not answer")


def _nothing_to_restore(evidence: JobEvidence) -> SpareplanError:
    if evidence.damaged_copies:
        hint = (
            "Make the other site's store or folder reachable, or see `spareplan ckpt verify --repair-from`."
        )
        return SpareplanError(f"every copy of {evidence.job} that can be reached is damaged", hint=hint)
    if evidence.copies:
        hint = (
            f"To resume from the newest, add --checkpoint {evidence.job}={evidence.copies[0].manifest.name}."
        )
        return SpareplanError(f"{evidence.job} has only copies that a take-over has superseded", hint=hint)
    hint = f"The primary must copy to the standby's store, with `ckpt sync --run {evidence.job}`."
    return NothingToRestoreError(f"{evidence.job} has no checkpoint to restore", hint=hint)


def _goes_on_at_target(plan: JobPlan) -> bool:
    """Whether the target's running instance is the one that the job goes on in."""
    if plan.kind is MoveKind.KEEP:
        return plan.at_target.current is not None
    return plan.at_target.is_started and not plan.needs_fence


def _keeps_target_folder(plan: JobPlan) -> bool:
    if plan.kind is MoveKind.KEEP:
        return True
    here = plan.at_target
    keeps = plan.evidence.order_for(plan.target).keeps_folder
    return not plan.needs_fence and (keeps or here.is_started or here.start is not None)


def _resume_point(plan: JobPlan) -> KnownWork | None:
    evidence, here = plan.evidence, plan.at_target
    if copy := plan.chosen:
        return KnownWork(copy.point, f"in the store of {copy.site}", copy.is_superseded)
    found = [KnownWork(copy.point, f"in the store of {copy.site}") for copy in evidence.standing[:1]]
    if here.staged and not plan.needs_fence:
        found.append(KnownWork(here.staged, f"at {plan.target}"))
    if here.unstored and _keeps_target_folder(plan):
        found.append(KnownWork(here.unstored, f"in its folder at {plan.target}"))
    if plan.at_source.unstored and plan.source_can_hand_over:
        found.append(KnownWork(plan.at_source.unstored, f"in its folder at {plan.source}"))
    return _furthest(iter(found))


def _position(plan: JobPlan) -> SavePoint | None:
    """How far the job will be once the plan has been carried out."""
    found = [plan.resumes] if plan.resumes else []
    if plan.kind is MoveKind.SWITCHOVER and plan.at_source.is_training:
        found += _work_at(plan, plan.source)
    if _goes_on_at_target(plan):
        found += _work_at(plan, plan.target)
    return furthest.point if (furthest := _furthest(iter(found))) else None


def _work_past(plan: JobPlan, position: SavePoint | None, *, with_source: bool = False) -> KnownWork | None:
    """The furthest known work that is past this position, and that no operator has given up already."""
    evidence = plan.evidence
    found = list(_stored_work(evidence))
    if evidence.holder == plan.source:
        # Until the hand-over, `position` leaves out a checkpoint that is staged at the target.
        staged = None if with_source else plan.at_target.staged
        found += (work for work in _cut_off_work(evidence) if work.point.is_past(staged))
    if not _keeps_target_folder(plan):
        found += _work_at(plan, plan.target)
    if with_source or not plan.source_can_hand_over:
        found += _work_at(plan, plan.source)
    return _furthest(work for work in found if work.point.is_past(position))


def _stored_work(evidence: JobEvidence) -> Iterator[KnownWork]:
    newest = evidence.newest.point if evidence.newest else None
    for copy in evidence.copies:
        point = copy.point
        # One save may be stored under two names, whose steps are counted from 0 and from 1.
        is_twin = newest is not None and newest.step is not None and point.step == newest.step + 1
        if _was_given_up(evidence, point) if copy.is_superseded else is_twin:
            continue
        yield KnownWork(point, f"in the store of {copy.site}", copy.is_superseded)
    current = evidence.epochs.current
    if current and evidence.primary not in evidence.stores:
        for head in (it for it in current.heads or () if it.run == evidence.job and it.step is not None):
            is_here = any(copy.manifest.content == head.content for copy in evidence.copies)
            if not (is_here or evidence.damaged_copies):
                yield KnownWork(
                    SavePoint(head.name, head.step, 0.0),
                    f"in the store of {evidence.primary}, which does not answer",
                )


def _cut_off_work(evidence: JobEvidence) -> Iterator[KnownWork]:
    """The saves that were seen at the job's holder, where that does not answer now and no copy is later."""
    if (seen := evidence.last_seen) is None:
        return
    for point, place, answers in (
        (seen.in_store, f"the store of {seen.site}", seen.site in evidence.stores),
        (seen.in_folder, f"its folder at {seen.site}", evidence.sees(seen.site)),
    ):
        if point and not answers and all(it.point.saved_at < point.saved_at for it in evidence.standing):
            yield KnownWork(point, f"in {place}, which has stopped answering", is_cut_off=True)


def _work_at(plan: JobPlan, site: str) -> Iterator[KnownWork]:
    evidence = plan.evidence
    seen, has_diverged = evidence.sightings.get(site, _UNSEEN), evidence.holder != site
    if seen.unstored and not _was_given_up(evidence, seen.unstored):
        yield KnownWork(seen.unstored, f"in its folder at {site}", has_diverged)
    if seen.is_training and seen.current and (last := seen.last_step) and last.step is not None:
        point = SavePoint(f"step {last.step:,}", last.step, seen.logged_at or 0.0)
        yield KnownWork(
            point, f"in {seen.current.name}, which trains on the scheduler of {site}", has_diverged
        )


def _was_given_up(evidence: JobEvidence, point: SavePoint) -> bool:
    for epoch in (it for it in evidence.epochs.known if it.given_up):
        resumed, highest = epoch.given_up
        is_covered = point.step is None or resumed < point.step <= highest
        if is_covered and point.saved_at <= epoch.at.timestamp() + CLOCK_SKEW_S:
            return True
    return False


def _furthest(found: Iterator[KnownWork]) -> KnownWork | None:
    """The first of the works that no other is past."""
    best = None
    for work in found:
        if best is None or work.point.is_past(best.point):
            best = work
    return best
