"""The operations behind `failover` and `failback`: look, preview, execute the runbook, and record it."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from spareplan.checkpoints.stores import Store, open_store
from spareplan.history.drill_records import DrillOutcome, DrillRecord, new_id
from spareplan.recovery.drills.records import save_record
from spareplan.recovery.failover import fronts, recoveries
from spareplan.recovery.failover.actions import failover_actions
from spareplan.recovery.failover.evidence import EvidenceReader
from spareplan.recovery.failover.fronts import FrontWatch
from spareplan.recovery.failover.measurements import record_of, undone_traffic_steps
from spareplan.recovery.failover.mover import JobMover
from spareplan.recovery.failover.plans import JobPlan, MoveKind, OperatorChoices
from spareplan.recovery.failover.previews import MovePreview, preview, warnings_about
from spareplan.recovery.failover.recoveries import JobRecovery
from spareplan.recovery.failover.runbook_files import drift, generated_runbook, narrowed, site_runbook
from spareplan.recovery.failover.scope import RunScope
from spareplan.recovery.failover.sites import (
    CLOCK_SKEW_S,
    FAILBACK,
    FAILOVER,
    TRAFFIC,
    destination,
    failover_section,
    has_traffic,
    holder_of,
    job_names,
    site_named,
)
from spareplan.recovery.failover.status import (
    ActiveSite,
    RestorePoint,
    active_site,
    restore_point,
    unfinished,
)
from spareplan.recovery.runbooks import executor
from spareplan.recovery.runbooks.actions import ActionContext
from spareplan.recovery.runbooks.executor import EventSink, OperatorConsole
from spareplan.recovery.runbooks.run_state import RunbookRun
from spareplan.recovery.runbooks.steps import Runbook
from spareplan.spec.cluster import Cluster
from spareplan.spec.drills import Drill
from spareplan.system import words
from spareplan.system.errors import InputError, SpareplanError

_NO_CHOICES = OperatorChoices()


@dataclass(frozen=True)
class FailoverResult:
    """The result of a failover or a failback, as --json prints it."""

    holder: ActiveSite
    """The active site afterwards."""
    checkpoints: tuple[RestorePoint, ...] = ()
    """Each job's newest copy beforehand."""
    warnings: tuple[str, ...] = ()
    run: RunbookRun | None = None
    """None if all was well at the site already, and nothing was done."""
    record: DrillRecord | None = None
    """None if nothing was moved, as when a job was only mended."""
    record_kept_in: tuple[str, ...] = ()
    exit_status: int = 0
    moves: tuple[MovePreview, ...] = ()
    """Each job's plan beforehand."""


def fail_over(
    cluster: Cluster,
    operator: OperatorConsole,
    choices: OperatorChoices = _NO_CHOICES,
    *,
    dry_run: bool = False,
    drill: bool = False,
    record: EventSink | None = None,
) -> FailoverResult:
    """Start or resume a failover, or mend what an earlier one has left.

    With `choices.undo`, take one back.
    """
    if choices.lost_at is not None and choices.lost_at > time.time():
        raise InputError("the loss lies in the future", path="--lost-at", hint="Check the time zone.")
    name = FAILBACK if choices.undo else FAILOVER
    return _SiteMove(cluster, name, operator, choices, dry_run=dry_run, drill=drill, record=record).execute()


def fail_back(
    cluster: Cluster,
    operator: OperatorConsole,
    choices: OperatorChoices = _NO_CHOICES,
    *,
    dry_run: bool = False,
    drill: bool = False,
    record: EventSink | None = None,
) -> FailoverResult:
    """Start or resume a failback, or mend what an earlier one has left."""
    return _SiteMove(
        cluster, FAILBACK, operator, choices, dry_run=dry_run, drill=drill, record=record
    ).execute()


def abandon(
    cluster: Cluster,
    operator: OperatorConsole,
    *,
    record: EventSink | None = None,
    leaves: Sequence[str] = (),
) -> FailoverResult:
    """Give up the unfinished run. A job that it has stopped and not yet fenced starts again where it was.

    The jobs in `leaves` do not, since the caller goes on to mend them.
    """
    failover = failover_section(cluster)
    store, mover = open_store(failover.standby.store), JobMover(cluster, _NO_CHOICES)

    def put_back(runbook: str, context: ActionContext) -> None:
        if runbook in (FAILOVER, FAILBACK):
            for plan in mover.plans(job_names(failover), destination(failover, runbook).name, context.run):
                if plan.evidence.job not in leaves:
                    mover.put_back(plan, context)
                mover.discard_staged(plan, context)

    run = executor.abandon(store, operator, record=record, clean_up=put_back)
    return _recorded(cluster, store, run, operator, {})


class _SiteMove:
    """One execution of `failover` or `failback`."""

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        operator: OperatorConsole,
        choices: OperatorChoices,
        *,
        dry_run: bool,
        drill: bool,
        record: EventSink | None,
    ) -> None:
        self._cluster, self._name, self._operator = cluster, name, operator
        self._dry_run, self._drill, self._record = dry_run, drill, record
        self._failover = failover_section(cluster)
        self._target = destination(self._failover, name).name
        self._store = open_store(self._failover.standby.store)
        self._store.check()
        self._last = executor.latest_run(self._store)
        self._warnings: list[str] = []
        site_named(self._failover, self._target, [*choices.jobs, *choices.checkpoints, *choices.accept_loss])
        self._was_told_of_loss = choices.lost_at is not None
        self._resumed = self._run_to_resume(choices)
        self._scope = (RunScope.of(self._resumed) if self._resumed else RunScope()).with_choices(choices)
        if (
            choices.lost_at
            and self._scope.lost_at
            and abs(self._scope.lost_at - choices.lost_at) > CLOCK_SKEW_S
        ):
            self._warnings.append(
                "--lost-at is ignored, since this run keeps the time that it was first given."
            )

    def execute(self) -> FailoverResult:
        cluster, only = self._cluster, self._scope.only
        services = cluster.serving.services if cluster.serving and self._name == FAILOVER and not only else ()
        with fronts.watching(tuple(services), self._target) as watches:
            mover = JobMover(cluster, self._scope.choices)
            jobs = [job for job in job_names(self._failover) if job in only or not only]
            plans = mover.plans(jobs, self._target, (self._resumed and self._resumed.id) or "")
            if self._resumed is None:
                self._scope = self._new_scope(plans, mover.reader, watches)
                mover.choices = self._scope.choices
            result = FailoverResult(
                active_site(cluster, mover.reader),
                tuple(restore_point(plan.evidence) for plan in plans),
                moves=tuple(preview(cluster, plan, self._scope.lost_at) for plan in plans),
            )
            if self._resumed or self._scope.moves or self._scope.traffic:
                self._check(plans)
                result = self._run(mover, plans, watches, result)
            elif self._replaces_unfinished and not self._dry_run:
                result = replace(abandon(cluster, self._operator, record=self._record), moves=result.moves)
        return replace(result, warnings=(*self._warnings, *result.warnings))

    @property
    def _replaces_unfinished(self) -> bool:
        """Whether this is the undoing of a failover that is unfinished."""
        return self._resumed is None and unfinished(self._last) is not None

    def _run(
        self,
        mover: JobMover,
        plans: Sequence[JobPlan],
        watches: Mapping[str, FrontWatch],
        before: FailoverResult,
    ) -> FailoverResult:
        cluster, operator = self._cluster, self._operator
        actions = failover_actions(cluster, mover, watches)
        execute = partial(
            executor.execute, self._runbook(), actions, self._store, operator, given=self._scope.facts
        )
        for warning in self._warnings:
            operator.tell(f"warning: {warning}")
        if self._dry_run:
            statuses = (plan.problem.exit_status for plan in plans if plan.problem)
            run = execute(dry_run=True, as_if_new=self._replaces_unfinished)
            return replace(before, run=run, exit_status=max(statuses, default=0))
        for sentence in (it for move in before.moves for it in move.sentences):
            operator.tell(sentence)
        if self._replaces_unfinished:
            abandon(cluster, operator, record=self._record, leaves=self._scope.moves or ())
        if self._resumed and self._scope.moves is None:
            self._adopt(plans, self._resumed.id or "")
        # A job may have stopped, or come to train at both sites, since an earlier execution checked it.
        is_in_need = any(plan.kind is not MoveKind.LEAVE for plan in plans)
        outdated = ("check-jobs",) if is_in_need else ()
        run = execute(record=self._record, outdated=outdated, on_start=mover.remember)
        result = _recorded(cluster, self._store, run, operator, watches)
        return replace(result, checkpoints=before.checkpoints, moves=before.moves)

    def _adopt(self, plans: Sequence[JobPlan], run: str) -> None:
        """Have the jobs of a run that the first release began verified, since it kept no recoveries."""
        for job in (plan.evidence.job for plan in plans if plan.evidence.epochs.number):
            if recoveries.read_recovery(self._store, job) is None:
                recoveries.write_recovery(self._store, JobRecovery(job, self._target, run))

    def _run_to_resume(self, choices: OperatorChoices) -> RunbookRun | None:
        """The unfinished run, if this command resumes it. Raises if it is in the way.

        The reader may have just lost a site, so each message says what to type.
        """
        run, name = unfinished(self._last), self._name
        if run is None or (choices.undo and run.runbook == FAILOVER):
            return None
        scope, file = RunScope.of(run), f"--cluster {shlex.quote(str(self._cluster.path))}"
        afresh = f"run `spareplan {name} --abandon --yes {file}`, and then `spareplan {name} {file}`"
        title = f"the {run.runbook}{' drill' if scope.drill else ''} that {run.started_by} began"
        if run.runbook != name:
            hint = f"To give it up, {afresh}. To finish it, run `spareplan {run.runbook} {file}`."
            raise SpareplanError(f"{title} is unfinished", hint=hint)
        if choices.jobs and set(choices.jobs) != set(scope.only):
            hint = f"To finish it, leave out --job. To give it up, {afresh} with --job."
            raise SpareplanError(f"{title} is unfinished, and is about other jobs", hint=hint)
        if scope.only and not choices.jobs:
            self._warnings.append(
                f"This resumes {title}, which moves only {', '.join(scope.only)}. "
                f"To move the rest too, run `spareplan {name} {file}` again afterwards."
            )
        if scope.drill and not self._drill:
            self._warnings.append(f"This resumes {title}, with its clock. If this is no drill, {afresh}.")
        return run

    def _new_scope(
        self, plans: Sequence[JobPlan], reader: EvidenceReader, watches: Mapping[str, FrontWatch]
    ) -> RunScope:
        is_failover, lost_at = self._name == FAILOVER, self._scope.lost_at
        sees_source = any(plan.source in plan.evidence.sightings for plan in plans)
        if self._drill and is_failover and lost_at is None and not sees_source:
            lost_at = time.time()  # Nothing can be switched over, so the drill begins as a loss.
        traffic_epochs = reader.epochs(TRAFFIC)
        has_traffic_moved = holder_of(self._failover, traffic_epochs) == self._target
        attempt = (
            self._failed_traffic_attempt(watches) if has_traffic_moved and traffic_epochs.number else None
        )
        is_served = has_traffic_moved and all(watch.first_site == self._target for watch in watches.values())
        traffic = (
            has_traffic(self._cluster) and not self._scope.only and (attempt is not None or not is_served)
        )
        return replace(
            self._scope,
            record=new_id(Drill.LOSE_SITE if is_failover else Drill.FAILBACK, datetime.now(UTC)),
            drill=self._drill,
            lost_at=lost_at,
            lost_at_stated=lost_at is not None,
            moves=tuple(plan.evidence.job for plan in plans if plan.kind is not MoveKind.LEAVE),
            traffic=traffic,
            only_mends=not traffic and all(map(self._only_mends, plans)),
            traffic_lost_at=(attempt.traffic_lost_at if attempt else None) or lost_at,
            were_served=tuple(
                name for name, watch in watches.items() if watch.first_site not in (None, self._target)
            ),
        )

    def _failed_traffic_attempt(self, watches: Mapping[str, FrontWatch]) -> RunScope | None:
        """The last run, if it set out to move the traffic here and did not see that through."""
        last = self._last
        if last is None or last.runbook != self._name or not RunScope.of(last).traffic:
            return None
        answered = {step.facts.get("service") for step in last.steps if "answered_at" in step.facts}
        is_done = watches.keys() <= answered and not undone_traffic_steps(self._cluster, last)
        return None if is_done else RunScope.of(last)

    def _only_mends(self, plan: JobPlan) -> bool:
        """Whether the job's last move is over and on record, so that this run has nothing to add to that."""
        earlier = recoveries.read_recovery(self._store, plan.evidence.job)
        return plan.evidence.holder == self._target and not recoveries.begun(plan, earlier, "", None).is_move

    def _check(self, plans: Sequence[JobPlan]) -> None:
        """Gather the warnings, and refuse a run that could do nothing or should not begin."""
        scope = self._scope
        may_train_on = list(dict.fromkeys(warning for plan in plans for warning in warnings_about(plan)))
        self._warnings += [*may_train_on, *_lost_at_warnings(plans, scope.lost_at)]
        problems = [plan.problem for plan in plans if plan.problem]
        if mistake := next((it for it in problems if isinstance(it, InputError)), None):
            raise mistake
        if self._dry_run or self._resumed:
            return
        moves_services = scope.traffic and self._cluster.serving is not None
        if problems and len(problems) == len(scope.moves or ()) and not moves_services:
            for other in problems[1:]:
                self._operator.tell(f"warning: {other}")
            raise problems[0]
        if self._drill and not self._was_told_of_loss and may_train_on:
            hint = (
                "A drill must not leave two sites training. Let this command stop the jobs, or stop them "
                "yourself and run `spareplan failover --drill --lost-at TIME`."
            )
            raise SpareplanError(may_train_on[0].rstrip("."), hint=hint)

    def _runbook(self) -> Runbook:
        """The site's runbook file, or else the unfinished run's copy, or else the generated steps."""
        cluster, name = self._cluster, self._name
        beside = cluster.path.with_name(f"{name}.yaml")
        if runbook := site_runbook(cluster, name):
            self._warnings += [f"{runbook.path}: {each}" for each in drift(cluster, runbook)]
        elif self._resumed and (begun := executor.unfinished_runbook(self._store)):
            return replace(begun, path=beside)
        else:
            usual = generated_runbook(cluster, name)
            self._warnings.append(f"There is no {usual.path}, so the steps come from the cluster file.")
            runbook = replace(usual, path=beside)
        jobs = job_names(self._failover) if self._scope.moves is None else self._scope.moves
        return narrowed(cluster, runbook, jobs, with_traffic=self._scope.traffic)


def _lost_at_warnings(plans: Sequence[JobPlan], lost_at: float | None) -> Iterator[str]:
    for plan in (it for it in plans if it.needs_fence):
        if lost_at and (newest := plan.evidence.newest) and newest.point.saved_at > lost_at + CLOCK_SKEW_S:
            late = words.duration(newest.point.saved_at - lost_at)
            yield f"{plan.evidence.job} saved {newest.point.name} {late} after the stated loss."


def _recorded(
    cluster: Cluster,
    store: Store,
    run: RunbookRun,
    operator: OperatorConsole,
    watches: Mapping[str, FrontWatch],
) -> FailoverResult:
    """The result of a run that has ended or stopped, with its record saved."""
    try:
        held = active_site(cluster, EvidenceReader(cluster))
        kept = [recoveries.read_recovery(store, job) for job in job_names(failover_section(cluster))]
    except SpareplanError as error:
        held, kept = ActiveSite(None, 0, None, str(error)), []
    if run.runbook not in (FAILOVER, FAILBACK) or not (scope := RunScope.of(run)).record:
        return FailoverResult(held, run=run, exit_status=run.exit_status)
    worked_on = {it.job: it for it in kept if it and it.run == run.id}
    answers = {name: watch.answer for name, watch in watches.items() if watch.answer}
    record = record_of(cluster, run, worked_on, answers)
    exit_status = run.exit_status or int(record.outcome is DrillOutcome.FAILED)
    if scope.only_mends:
        return FailoverResult(held, run=run, exit_status=exit_status)
    saved = save_record(cluster, record, store)
    for problem in saved.problems:
        operator.tell(f"warning: {problem}")
    return FailoverResult(held, (), saved.problems, run, record, saved.places, exit_status)
