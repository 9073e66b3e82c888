"""Takes jobs through the stages of a move: prove, hand over, fence, restore, resubmit and verify.

Each stage looks at the evidence afresh and does only what is missing, so it is safe to repeat after a crash.
A stage that cannot be undone first does those before it. So no edit of a runbook can skip a check.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from spareplan.checkpoints.catalog.manifests import Manifest
from spareplan.checkpoints.catalog.reading import CatalogReader
from spareplan.checkpoints.fencing.takeover import TakeOverTerms, take_over
from spareplan.checkpoints.stores import DamagedError, open_store
from spareplan.recovery.failover import dispatch, plans, recoveries
from spareplan.recovery.failover.evidence import EvidenceReader, JobEvidence
from spareplan.recovery.failover.jobs import SavePoint, SiteRequest, with_status
from spareplan.recovery.failover.last_seen import LastSeen, read_last_seen, write_last_seen
from spareplan.recovery.failover.plans import JobPlan, MoveKind, OperatorChoices
from spareplan.recovery.failover.promote import RestoreResult, WatchResult
from spareplan.recovery.failover.recoveries import JobRecovery, StopEvidence, WorkStop
from spareplan.recovery.failover.sites import (
    CLOCK_SKEW_S,
    TRAFFIC,
    failover_section,
    job_names,
    site_named,
    stores_of,
)
from spareplan.recovery.failover.staging import StagedSave
from spareplan.recovery.failover.step_log import StepLine
from spareplan.recovery.runbooks.actions import ActionContext, Facts
from spareplan.spec.cluster import Cluster
from spareplan.system.errors import SpareplanError, UnreachableError
from spareplan.system.units import MINUTE

T = TypeVar("T")
SAVE_WITHIN_S = 15 * MINUTE


class JobMover:
    """The stages of a move, for one execution of a runbook. `target` is always the site that is to train."""

    def __init__(self, cluster: Cluster, choices: OperatorChoices) -> None:
        self._cluster, self._failover, self.choices = cluster, failover_section(cluster), choices
        self.reader = EvidenceReader(cluster)
        self._store = open_store(self._failover.standby.store)
        self.failed: dict[str, SpareplanError] = {}
        """The jobs that have failed in this execution. They are tried again only on a resume."""
        self._proved: set[str] = set()
        self._restored: set[str] = set()
        self._unwatched: set[str] = set()
        self._verified: set[str] = set()
        self._unexplained_since: dict[str, float] = {}
        self._last_seen: dict[str, LastSeen] = {}
        self._remembered: dict[str, LastSeen] = {}
        self._last_plans: dict[tuple[str, str], JobPlan] = {}
        """By job and target, the last plan that had no problem."""

    def plans(self, jobs: Sequence[str], target: str, run: str) -> list[JobPlan]:
        return [self._plan(each, target, run) for each in self.reader.read(jobs).values()]

    def _plan(self, evidence: JobEvidence, target: str, run: str) -> JobPlan:
        recovery = recoveries.read_recovery(self._store, evidence.job)
        unverified = recoveries.is_unverified(recovery, target)
        job = evidence.job
        evidence = evidence.remembering(self._last_seen.get(job) or read_last_seen(self._store, job))
        if evidence.last_seen:
            self._last_seen[job] = evidence.last_seen
        plan = plans.plan_job(evidence, target, self.choices, run, is_unverified=unverified)
        if earlier := self._last_plans.get((evidence.job, target)):
            plan = plans.unless_sight_was_lost(plan, earlier, self.choices)
        if not plan.problem:
            self._last_plans[evidence.job, target] = plan
        if plan.at_source.current:
            self._unexplained_since[evidence.job] = float("inf")
        self._unexplained_since.setdefault(evidence.job, time.time())
        return plan

    def remember(self) -> None:
        """Store the saves that have been seen at each job's holder, for later commands."""
        for job, seen in self._last_seen.items():
            if seen != self._remembered.get(job):
                write_last_seen(self._store, job, seen)
                self._remembered[job] = seen

    def _look(self, job: str, target: str, context: ActionContext) -> JobPlan:
        """The job's plan as things stand now. Raises its problem."""
        (plan,) = self.plans([job], target, context.run)
        context.wait(0)
        self.remember()
        if plan.problem:
            raise plan.problem
        if plan.at_target.problem and plan.kind is not MoveKind.LEAVE:
            raise UnreachableError(plan.at_target.problem.rstrip("."))
        return plan

    def attempt(self, job: str, stage: Callable[[], Facts]) -> Facts:
        """Run a stage for one job, unless the job has failed already or was not chosen."""
        if self.choices.jobs and job not in self.choices.jobs:
            return {}
        if job not in self.failed:
            try:
                return stage()
            except SpareplanError as error:
                self.failed[job] = error
        raise self.failed[job]

    def check_site(self, jobs: Sequence[str], target: str, context: ActionContext, **order: Any) -> None:
        """Raise unless the site's folder and stores answer, and each of these jobs could be submitted."""
        found = list(self.reader.read(jobs, sites=()).values())
        self._ask("check", target, found, bool, context, stores=stores_of(self._failover, target), **order)

    def pre_copy(self, job: str, target: str, context: ActionContext) -> Facts:
        """Copy what the source has saved while it still trains, so that little is left for the outage."""
        plan = self._look(job, target, context)
        if plan.source_can_hand_over and (plan.at_source.unstored or plan.kind is MoveKind.SWITCHOVER):
            self._copy(plan, context)
        return {}

    def prove(self, job: str, target: str, context: ActionContext) -> Facts:
        """Check that the job could be submitted at the target, and restore its best checkpoint there."""
        plan = self._look(job, target, context)
        if plan.kind is MoveKind.LEAVE or job in self._proved:
            return {}
        self._begin(plan, context)
        facts: Facts = {}
        if plan.needs_fence:
            self.check_site([job], target, context, fenced_at=_fenced_with_no_instance_at(plan))
        if plan.kind is MoveKind.SWITCHOVER and not plan.at_source.unstored:
            self._copy(
                plan, context
            )  # It proves that the last save can be copied, before the job is stopped.
        if plan.needs_fence and plan.kind is not MoveKind.KEEP and plan.resumes:
            plan, staged = self._stage(plan, context)
            if plan.kind is not MoveKind.SWITCHOVER:
                plans.require_consent_to_loss(plans.after_hand_over(plan, staged.point), self.choices)
            context.tell(
                f"{staged.point.name} of {job} has been restored at {target}, and every file verified."
            )
            facts = _facts_of(staged.point)
        self._proved.add(job)
        return facts

    def stop_old_jobs(self, job: str, target: str, context: ActionContext) -> Facts:
        """Cancel the instances that the target still has from earlier epochs."""
        self._ensure_proved(job, target, context)
        return {"stopped": self._stop_old_jobs(self._look(job, target, context), context)}

    def hand_over(self, job: str, target: str, within_s: float, context: ActionContext) -> Facts:
        """Have the job save and stop at the source, and copy that save. If that fails, it goes on there."""
        self._ensure_proved(job, target, context)
        plan = self._look(job, target, context)
        with self._or_put_back(plan, context):
            self._hand_over(plan, within_s, context)
        return {}

    def fence(self, job: str, target: str, context: ActionContext) -> Facts:
        """Give the job to the target, once it has stopped at the source and its last checkpoint restores."""
        self._ensure_proved(job, target, context)
        (plan,) = self.plans([job], target, context.run)
        self.remember()
        if plan.kind is MoveKind.LEAVE:
            return {"epoch": plan.evidence.epochs.number}
        with self._or_put_back(plan, context):
            if plan.problem:
                raise plan.problem
            has_stopped = self._hand_over(plan, SAVE_WITHIN_S, context)
            if not plan.needs_fence:
                return {"epoch": plan.evidence.epochs.number}
            if plan.kind is not MoveKind.KEEP:
                plan = self._look(job, target, context) if has_stopped else plan
                plan, staged = self._stage(plan, context)
                plan = plans.after_hand_over(plan, staged.point)
                plans.require_consent_to_loss(plan, self.choices)
                self._refuse_if_saving_unseen(plan)
                self._stop_old_jobs(plan, context)
            epoch = self._take_over(plan, context)
        if plan.at_source.is_copying:
            with suppress(SpareplanError):  # It is fenced, and so does no harm.
                self._ask("stop-copying", plan.source, [plan.evidence], bool, context, epoch=epoch)
        return {"epoch": epoch}

    def restore(self, job: str, target: str, context: ActionContext) -> Facts:
        """Put the job's best checkpoint into its folder at the target, which must hold the job."""
        plan = self._look(job, target, context)
        if plan.kind is MoveKind.LEAVE:
            return {}
        if plan.needs_fence:
            hint = "Put a fence step before this one."
            raise SpareplanError(f"{job} has not been given to {target} yet", hint=hint)
        recovery = self._begin(plan, context)
        self._hand_over(plan, SAVE_WITHIN_S, context)
        watches_anew = not recovery.is_move and recovery.resumed is None
        epoch = plan.evidence.epochs.current
        result = self._ask(
            "restore",
            target,
            [plan.evidence],
            RestoreResult,
            context,
            watches_anew=watches_anew,
            fenced_at=epoch.at.timestamp() if epoch else None,
            **_choice(plan),
        )
        resumes = result.start.resumes
        if result.staged:
            _tell_of_damage(result.staged, job, context)
            plans.require_consent_to_loss(plans.after_hand_over(plan, result.staged.point), self.choices)
        if not result.is_running:
            self._update(job, resumed=resumes, progress=None)
        elif recovery.resumed is None:
            self._update(job, resumed=resumes)
        self._restored.add(job)
        size = {"size_bytes": result.staged.size_bytes} if result.staged else {}
        fell_back = bool(result.staged and result.staged.passed_over)
        return {**(_facts_of(resumes) if resumes else {}), **size, "fell_back": fell_back}

    def resubmit(self, job: str, target: str, context: ActionContext) -> Facts:
        """Start whatever is missing of the job, its supervisor and its checkpoint agent."""
        if job in self._restored:
            evidence = self.reader.read([job], sites=())[job]
        else:  # An earlier execution restored it, and more may have come to light since.
            evidence = self._look(job, target, context).evidence
        if evidence.holder != target:
            raise SpareplanError(
                f"{job} has not been given to {target} yet", hint="Put a fence step before this one."
            )
        if not self._is_unverified(job, target):
            return {}
        name = self._ask(
            "resubmit", target, [evidence], str, context, stores=stores_of(self._failover, target)
        )
        folder = site_named(self._failover, target, ()).folder / job / f"epoch-{evidence.epochs.number}"
        self._unwatched.add(job)
        return {"submitted_as": name, "folder": str(folder)}

    def watch(
        self, jobs: Sequence[str], target: str, within_s: float, context: ActionContext
    ) -> dict[str, Facts]:
        """Wait until each job that this execution has started is verified or has failed."""
        found = list(self.reader.read([job for job in jobs if job in self._unwatched], sites=()).values())
        if not found:
            return {}
        stores = (self._failover.standby.store,)
        results = self._ask(
            "await-recovery", target, found, dict[str, WatchResult], context, stores=stores, within_s=within_s
        )
        facts: dict[str, Facts] = {}
        for job, result in results.items():
            self._unwatched.discard(job)
            earlier = recoveries.read_recovery(self._store, job)
            progress = (
                earlier.progress if earlier and earlier.progress and earlier.progress.at else result.progress
            )
            self._update(job, progress=progress, protected_by=result.protected_by)
            if result.problem:
                self.failed[job] = with_status(result.problem, result.exit_status)
                facts[job] = {"problem": result.problem, "exit_status": result.exit_status}
            elif progress:
                self._verified.add(job)
                facts[job] = {
                    "progress_at": progress.at,
                    "evidence": progress.evidence,
                    "protected_by": result.protected_by,
                }
        return facts

    def catch_up(self, job: str, target: str, context: ActionContext) -> Facts:
        """Take a job through whichever stages before the watch it still needs."""
        if job in self._unwatched | self._verified or self._look(job, target, context).kind is MoveKind.LEAVE:
            return {}
        facts = {**self.fence(job, target, context), **self.restore(job, target, context)}
        return {**facts, **self.resubmit(job, target, context)}

    def put_back(self, plan: JobPlan, context: ActionContext) -> None:
        """If the source still holds a job that a switchover has stopped, start it there again."""
        job, source = plan.evidence.job, plan.source
        try:
            evidence = self.reader.read([job], sites=())[job]
            if evidence.holder != source:
                return
            if source in plan.evidence.sightings:
                stores = stores_of(self._failover, source)
                if (
                    self._ask("put-back", source, [evidence], bool, context, stores=stores)
                    or plan.at_source.is_training
                ):
                    recoveries.forget_recovery(self._store, job)
        except SpareplanError as error:
            context.tell(f"warning: {job} may not be training at either site: {error}")

    def discard_staged(self, plan: JobPlan, context: ActionContext) -> None:
        if plan.at_target.staged and plan.evidence.holder == plan.source:
            with suppress(SpareplanError):
                self._ask("discard", plan.target, [plan.evidence], bool, context)

    def take_traffic(self, target: str, context: ActionContext) -> int:
        """Record that the target has the services and their addresses, and return the epoch."""
        if target == self._failover.primary.name:
            self.return_other_runs(context)
        context.wait(0)
        stores, reason = self.reader.answering_stores(), plans.epoch_reason(context.run, None)
        return take_over(stores, target, TakeOverTerms(TRAFFIC), reason=reason, allow_empty=True).epoch.number

    def return_other_runs(self, context: ActionContext) -> None:
        """Lift a fence of the whole store from the runs that are no part of the failover.

        The first release, or `ckpt take-over`, may have put it up. A run that has since been copied from
        the standby stays there.
        """
        failover, fence = self._failover, self.reader.epochs(None).current
        if fence is None or fence.site != failover.standby.name:
            return
        catalog = CatalogReader(self._store).read(look_at_files=False)
        moved = {it.run for it in catalog.manifests if it.epoch >= fence.number}
        moved |= {it.run for it in catalog.epochs.known if it.run is not None and it.number > fence.number}
        terms = TakeOverTerms(
            except_runs=tuple(sorted({*moved, *job_names(failover), TRAFFIC})), keeps_folder=True
        )
        context.wait(0)
        take_over(
            self.reader.answering_stores(),
            failover.primary.name,
            terms,
            reason=plans.epoch_reason(context.run, None),
        )

    def _ensure_proved(self, job: str, target: str, context: ActionContext) -> None:
        if job not in self._proved:
            try:
                self.prove(job, target, context)
            except SpareplanError:
                self.put_back(self.plans([job], target, context.run)[0], context)
                raise

    @contextmanager
    def _or_put_back(self, plan: JobPlan, context: ActionContext) -> Iterator[None]:
        try:
            yield
        except SpareplanError:
            self.put_back(plan, context)
            raise

    def _hand_over(self, plan: JobPlan, within_s: float, context: ActionContext) -> bool:
        """Stop the source's instance, and copy its last save if that is wanted.

        Returns whether there was one.
        """
        job, instance = plan.evidence.job, plan.at_source.current
        if instance is None or plan.kind is MoveKind.LEAVE:
            return False
        self._stop_old_jobs(plan, context)
        asks = plan.kind is MoveKind.SWITCHOVER
        order: dict[str, Any] = {
            "instance": instance.name,
            "is_training": plan.at_source.is_training,
            "asks_to_save": asks,
            "may_lose_work": self.choices.allows_loss(job),
        }
        last = self._ask(
            "save-and-stop", plan.source, [plan.evidence], StepLine, context, within_s=within_s, **order
        )
        if (last.at is not None or (asks and last.step is not None)) and plan.evidence.holder == plan.source:
            self._update(job, stop=WorkStop(last.at, StopEvidence.LAST_STEP, last.step))
        if plan.source_can_hand_over:
            if asks and last.step is not None:
                self._remember_in_folder(plan, SavePoint(f"step {last.step:,}", last.step, time.time()))
            self._copy(plan, context)
            self._remember_in_folder(plan, None)
        if asks:  # It has stopped and its save is copied, so the source is no longer needed.
            self._last_plans[job, plan.target] = replace(plan, kind=MoveKind.TAKEOVER)
        return True

    def _remember_in_folder(self, plan: JobPlan, save: SavePoint | None) -> None:
        if seen := plan.evidence.last_seen:
            self._last_seen[plan.evidence.job] = replace(seen, in_folder=save)
            self.remember()

    def _stop_old_jobs(self, plan: JobPlan, context: ActionContext) -> str:
        if plan.kind in (MoveKind.LEAVE, MoveKind.KEEP) or not plan.needs_fence:
            return ""
        # With one scheduler for both sites, the source's instance is in the target's queue too.
        instance = plan.at_source.current
        spared = instance.name if instance and instance in plan.at_target.instances else ""
        return ", ".join(
            self._ask("stop-old-jobs", plan.target, [plan.evidence], list[str], context, instance=spared)
        )

    def _copy(self, plan: JobPlan, context: ActionContext) -> None:
        """Copy to the stores that the source always uses, so that only its newest saves are missing there."""
        stores = [it for it in stores_of(self._failover, plan.source) if it in plan.evidence.stores.values()]
        try:
            self._ask("copy", plan.source, [plan.evidence], bool, context, stores=stores)
        except SpareplanError as error:
            if not self.choices.allows_loss(plan.evidence.job):
                hint = f"To move it with the copies that there are, add --accept-loss {plan.evidence.job}."
                raise with_status(f"{str(error).rstrip('.')}. {hint}", error.exit_status) from error
            context.tell(f"warning: {error}")

    def _stage(self, plan: JobPlan, context: ActionContext) -> tuple[JobPlan, StagedSave]:
        """Restore the best checkpoint at the target. If a copy proves damaged, the source copies it again."""
        job, target = plan.evidence.job, plan.target
        for is_last_try in (False, True):
            if plan.source_can_hand_over and plan.at_source.unstored:
                self._copy(plan, context)
            try:
                staged = self._ask("stage", target, [plan.evidence], StagedSave, context, **_choice(plan))
            except SpareplanError as error:
                if is_last_try or error.exit_status != DamagedError.exit_status:
                    raise
            else:
                if is_last_try or not staged.passed_over:
                    break
            plan = self._look(job, target, context)
        _tell_of_damage(staged, job, context)
        return plan, staged

    def _refuse_if_saving_unseen(self, plan: JobPlan) -> None:
        """Raise if the job has saved at the source during this command, with no instance queued."""
        job = plan.evidence.job
        since = self._unexplained_since[job] + CLOCK_SKEW_S
        saved_at = plan.resumes.point.saved_at if plan.resumes else 0.0
        if (
            plan.source_can_hand_over
            and since < saved_at < time.time() + CLOCK_SKEW_S
            and not self.choices.allows_loss(job)
        ):
            raise SpareplanError(
                f"{job} still saves at {plan.source}, but its scheduler has no job of yours "
                "with that name to stop",
                hint=f"Stop it by hand. To let it train on, fenced, add --accept-loss {job}.",
            )

    def _take_over(self, plan: JobPlan, context: ActionContext) -> int:
        evidence, left, resumes = plan.evidence, plan.left_behind, plan.resumes
        job, keeps = evidence.job, plan.kind is MoveKind.KEEP
        step = resumes.point.step if resumes else None
        goes_back = bool(left or plan.chosen) and not keeps
        last_own = max((it.number for it in evidence.epochs.known if it.site == plan.target), default=0)

        def inherits(copy: Manifest) -> bool:
            if keeps:
                return copy.epoch <= last_own
            if plan.chosen and copy.rank > plan.chosen.manifest.rank:
                return False
            return not goes_back or step is None or copy.step is None or copy.step <= step

        given_up = (step or 0, max(step or 0, (left and left.point.step) or 0)) if goes_back or left else ()
        terms = TakeOverTerms(job, (), keeps, given_up, inherits, renews=plan.renews_epoch)
        if left:
            context.tell(f"As the operator has said, {job} leaves behind {left}.")
        if diverged := next((it for it in (left, resumes) if it and it.has_diverged), None):
            self._update(job, given_up=str(diverged) if diverged is left else f"what {plan.source} had done")
        reason = plans.epoch_reason(context.run, self.choices.checkpoints.get(job))
        context.wait(0)
        stores = evidence.stores_from(evidence.standby)
        return take_over(stores, plan.target, terms, reason=reason, allow_empty=True).epoch.number

    def _begin(self, plan: JobPlan, context: ActionContext) -> JobRecovery:
        earlier = recoveries.read_recovery(self._store, plan.evidence.job)
        recovery = recoveries.begun(plan, earlier, context.run, self.choices.lost_at)
        if recovery != earlier:
            recoveries.write_recovery(self._store, recovery)
        return recovery

    def _update(self, job: str, **changes: Any) -> None:
        if recovery := recoveries.read_recovery(self._store, job):
            recoveries.write_recovery(self._store, replace(recovery, **changes))

    def _is_unverified(self, job: str, target: str) -> bool:
        return recoveries.is_unverified(recoveries.read_recovery(self._store, job), target)

    def _ask(
        self,
        task: str,
        site: str,
        found: Sequence[JobEvidence],
        result: type[T],
        context: ActionContext,
        *,
        stores: Sequence[str] = (),
        within_s: float = 0.0,
        **order: Any,
    ) -> T:
        """Run a task at a site, by default with the stores that answered.

        `order` sets fields of `JobOrder`.
        """
        request = SiteRequest(
            task,
            site_named(self._failover, site, [each.job for each in found]),
            tuple(replace(each.order_for(site), **order) for each in found),
            tuple(stores) or found[0].stores_from(site),
            within_s,
            self._cluster.kubernetes,
        )
        context.wait(0)
        return dispatch.run_request(request, result, context.tell, context.wait)


def _choice(plan: JobPlan) -> dict[str, Any]:
    """The fields of an order that select the plan's chosen copy."""
    if (copy := plan.chosen) is None:
        return {}
    return {
        "checkpoint": copy.manifest.name,
        "checkpoint_epoch": copy.manifest.epoch if copy.is_superseded else None,
    }


def _fenced_with_no_instance_at(plan: JobPlan) -> float | None:
    """When the source took the job from the target, unless the target has an instance of it queued."""
    epoch = plan.evidence.epochs.current
    return (
        epoch.at.timestamp() if epoch and epoch.site == plan.source and not plan.at_target.current else None
    )


def _facts_of(point: SavePoint) -> Facts:
    return {"checkpoint": point.name, "step": point.step, "saved_at": point.saved_at}


def _tell_of_damage(staged: StagedSave, job: str, context: ActionContext) -> None:
    if staged.passed_over:
        context.tell(
            f"warning: No copy of {staged.passed_over} of {job} restores, so {staged.point.name} is used."
        )
