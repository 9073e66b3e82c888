"""The audit's checks on the standby's store: each job's latest restore test, and its newest copy's age."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from spareplan.checkpoints.catalog import layout, records
from spareplan.checkpoints.catalog.reading import CatalogReader
from spareplan.checkpoints.stores import Store
from spareplan.engines import capabilities_of
from spareplan.history.drill_records import DrillOutcome, DrillRecord, DrillSetting
from spareplan.recovery.audit.drill_checks import compare_with_limit
from spareplan.recovery.audit.findings import (
    AuditEvidence,
    AuditStatus,
    DurationFinding,
    F,
    RecurringFinding,
    as_unproven,
)
from spareplan.recovery.audit.limits import AuditLimits
from spareplan.recovery.drills.schedule import due_after
from spareplan.spec.cluster import Cluster
from spareplan.spec.drills import Drill
from spareplan.spec.workloads import Training
from spareplan.system import words
from spareplan.system.errors import SpareplanError, UnreachableError
from spareplan.system.ranges import Range

_MOST_TESTS = 1000


@dataclass(frozen=True)
class StandbyRestoreTest:
    """The record of one `ckpt test-restore`, as the standby's store has it."""

    key: str
    run: str
    passed: bool
    reason: str
    checkpoint: str | None
    host: str
    started_at: datetime


@dataclass(frozen=True)
class StandbyCopy:
    """A good copy of a checkpoint in the standby's store."""

    key: str
    run: str
    checkpoint: str
    saved_at: datetime
    copied_at: datetime


@dataclass(frozen=True)
class StandbyContents:
    """The restore tests and good copies in the standby's store."""

    tests: tuple[StandbyRestoreTest, ...] = ()
    """Newest first, as the copies are."""
    copies: tuple[StandbyCopy, ...] = ()
    unread_tests: tuple[str, ...] = ()
    """One sentence for each record that could not be read, and may be a job's latest."""


def read_standby_contents(store: Store, jobs: Sequence[Sequence[str]], until: datetime) -> StandbyContents:
    """Read the store's copies, and its restore tests back to the latest of each job.

    Each job is given as the names of its runs. Raises `UnreachableError`.
    """
    copies = tuple(
        StandbyCopy(each.prefix, each.run, each.name, each.saved_at, each.copied_at)
        for each in CatalogReader(store).read().good
    )
    tests, unread, wanted = [], [], list(jobs)
    for key in sorted((entry.key for entry in store.entries(layout.RESTORE_TESTS)), reverse=True)[
        :_MOST_TESTS
    ]:
        if not wanted:
            break
        try:
            test = _read_test(store, key)
        except UnreachableError:
            raise
        except SpareplanError as error:
            unread.append(f"In the standby's store, {key} cannot be read: {error}")
            continue
        if test.started_at <= until:
            tests.append(test)
            wanted = [runs for runs in wanted if test.run not in runs]
    return StandbyContents(tuple(tests), copies, tuple(unread))


def _read_test(store: Store, key: str) -> StandbyRestoreTest:
    fields = records.decode(store.read(key, records.LARGEST_BYTES))
    return StandbyRestoreTest(
        key=key,
        run=fields.get("run", str),
        passed=fields.get("passed", bool),
        reason=fields.get("reason", str),
        checkpoint=fields.optional("name", str),
        host=fields.get("host", str),
        started_at=fields.time("started_at"),
    )


@dataclass(frozen=True)
class AuditedJob:
    """A training workload whose copies the audit looks for."""

    name: str
    runs: tuple[str, ...]
    """The names that its checkpoints may have in the store."""
    setting: DrillSetting | None


def audited_jobs(cluster: Cluster) -> Iterator[AuditedJob]:
    """The cluster's training workloads. Copies without a run name count only if there is just one."""
    names = [workload.name for workload in cluster.workloads if isinstance(workload, Training)]
    engine = cluster.failover.standby.engine if cluster.failover else cluster.engine
    unnamed = ("",) if len(names) == 1 and not cluster.failover else ()
    for name in names:
        yield AuditedJob(
            name, (name, *unnamed), DrillSetting.PRETEND if capabilities_of(engine).simulated else None
        )


def restore_test(
    job: AuditedJob,
    contents: StandbyContents | str,
    drills: Sequence[DrillRecord],
    limits: AuditLimits,
    now: datetime,
) -> RecurringFinding:
    """Check the job's latest restore test. If the store was not read, `contents` is the reason."""
    every_s = limits.fresh_s(Drill.RESTORE)
    found = RecurringFinding(
        name="restore_test",
        title=f"{job.name}: restore test",
        status=AuditStatus.UNPROVEN,
        reason=f"No test was found. Run `spareplan ckpt test-restore STORE --run {job.name}` at the standby.",
        governed_by=limits.interval(Drill.RESTORE)[1],
        workload=job.name,
        every_s=every_s,
        due=now.date(),
    )
    if isinstance(contents, str):
        return replace(found, reason=contents, due=None)
    # A test that restored nothing may not know its run, and then tells against every job.
    test = next((it for it in contents.tests if it.run in job.runs or not (it.run or it.passed)), None)
    if test is None:
        return found
    found = replace(found, evidence=AuditEvidence(test.key, test.started_at, job.setting))
    outcome, reason = _as_the_drill_judged(test, drills)
    said = f"{test.checkpoint or 'The newest checkpoint'}, on {test.host}: {reason}."
    if not test.passed or outcome is DrillOutcome.FAILED:
        return replace(found, status=AuditStatus.MISSED, reason=f"It failed. {said}")
    due = due_after(test.started_at, every_s)
    if (late := (now.date() - due).days) > 0:
        return replace(
            found, status=AuditStatus.MISSED, reason=f"Overdue by {words.count(late, 'day')}.", due=due
        )
    if outcome is DrillOutcome.UNKNOWN:
        return replace(found, reason=said, due=due)
    found = _met(replace(found, reason=said, due=due), job)
    return (
        as_unproven(found, "A test that could not be read may be newer.") if contents.unread_tests else found
    )


def _as_the_drill_judged(
    test: StandbyRestoreTest, drills: Sequence[DrillRecord]
) -> tuple[DrillOutcome | None, str]:
    """A test knows only its command's exit status. A restore drill that ran it also read the steps."""
    for step in (step for drill in drills if drill.drill is Drill.RESTORE for step in drill.steps):
        during = step.started_at and step.ended_at and step.started_at <= test.started_at <= step.ended_at
        if (
            during
            and step.facts.get("name") == test.checkpoint
            and step.facts.get("steps") in tuple(DrillOutcome)
        ):
            return DrillOutcome(
                str(step.facts["steps"])
            ), f"it restored bit for bit, {step.facts.get('training')}"
    caveat = (
        ". Only the restore drill checks that training goes on from the checkpoint" if test.passed else ""
    )
    return None, test.reason + caveat


def newest_copy(
    job: AuditedJob,
    contents: StandbyContents | str,
    limits: AuditLimits,
    planned_s: float | None,
    now: datetime,
) -> DurationFinding:
    """Check the age of the job's newest copy, which is the work that losing the site would cost now."""
    limit = limits.lost_work(job.name)
    found = DurationFinding(
        name="newest_copy",
        title=f"{job.name}: age of the newest good copy",
        status=AuditStatus.UNPROVEN,
        reason="No lost_work is set under objectives.",
        governed_by=limit.profile,
        workload=job.name,
        limit_s=limit.value,
        planned_s=None if planned_s is None else Range(planned_s, planned_s),
    )
    if isinstance(contents, str):
        return replace(found, reason=contents)
    own = [copy for copy in contents.copies if copy.run in job.runs]
    if not own:
        return replace(
            found, status=AuditStatus.MISSED, reason=f"The store has no good copy of the run {job.name}."
        )
    pruned = "The store has later copies, and those of this date may have been pruned."
    copy = next((each for each in own if max(each.saved_at, each.copied_at) <= now), None)
    if copy is None:
        return replace(found, reason=pruned)
    age_s = (now - copy.saved_at).total_seconds()
    found = replace(found, measured_s=age_s, evidence=AuditEvidence(copy.key, copy.saved_at, job.setting))
    if limit.value is None:
        return found
    verdict = compare_with_limit(age_s, limit.value)
    found = replace(found, reason=f"{copy.checkpoint}: {verdict.reason[0].lower()}{verdict.reason[1:]}")
    if verdict.status is AuditStatus.MET:
        return _met(found, job)
    return replace(found, status=AuditStatus.MISSED) if copy is own[0] else replace(found, reason=pruned)


def _met(finding: F, job: AuditedJob) -> F:
    if job.setting is DrillSetting.PRETEND:
        reason = f"{finding.reason} The standby is on pretend racks."
        return replace(finding, status=AuditStatus.REHEARSED, reason=reason)
    return replace(finding, status=AuditStatus.MET)
