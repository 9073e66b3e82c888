"""The record of a failover or a failback: its outcome, and each workload's recovery time and lost work.

A figure is what users of the workload would have seen, or else it is unknown. No I/O happens here.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from spareplan.engines import capabilities_of
from spareplan.history.drill_records import DrillOutcome, DrillRecord, DrillSetting, Measurement
from spareplan.recovery.drills.records import step_records
from spareplan.recovery.failover.fronts import FrontAnswer
from spareplan.recovery.failover.recoveries import JobRecovery, StopEvidence, verified_move
from spareplan.recovery.failover.runbook_files import traffic_steps
from spareplan.recovery.failover.scope import RunScope
from spareplan.recovery.failover.sites import (
    CLOCK_SKEW_S,
    FAILOVER,
    PRECISION_S,
    destination,
    failover_section,
    job_names,
)
from spareplan.recovery.runbooks.run_state import RunbookRun
from spareplan.recovery.serving.traffic import service_names
from spareplan.spec.cluster import Cluster
from spareplan.spec.drills import Drill
from spareplan.system import words

_NOT_SEEN = "It was not seen working again."


def record_of(
    cluster: Cluster,
    run: RunbookRun,
    recoveries: Mapping[str, JobRecovery],
    answers: Mapping[str, FrontAnswer],
) -> DrillRecord:
    """Make the record of a run, finished or not.

    `recoveries` are those that the run has worked on, and `answers` those that this execution has seen.
    """
    scope = RunScope.of(run)
    site = destination(failover_section(cluster), run.runbook)
    jobs = [
        job
        for job in job_names(failover_section(cluster))
        if job in recoveries or scope.moves is None or job in scope.moves
    ]
    services = service_names(cluster) if scope.traffic else []
    answered = {name: answer for name in services if (answer := _answer(name, run, site.name, answers))}
    back = [*answered, *(job for job in jobs if job in recoveries and recoveries[job].protected_by)]
    outcome, summary = _verdict(
        cluster, run, site.name, back, [it for it in (*services, *jobs) if it not in back]
    )
    setting = DrillSetting.LIVE if scope.drill else DrillSetting.REAL

    def measurements() -> Iterator[Measurement]:
        for name in (workload.name for workload in cluster.workloads):
            if name in jobs:
                yield _job_measurement(name, recoveries.get(name), run)
            elif name in services and run.runbook == FAILOVER:
                yield _service_measurement(name, answered.get(name), run)
            elif name in services:
                yield _unmeasured(name, "Traffic moves back while both sites serve.")
            elif name in left_behind(cluster):
                yield _unmeasured(name, "The cluster file does not move it.")
            else:
                yield _unmeasured(name, "This run did not move it.")

    return DrillRecord(
        id=scope.record,
        drill=Drill.LOSE_SITE if run.runbook == FAILOVER else Drill.FAILBACK,
        setting=DrillSetting.PRETEND if capabilities_of(site.engine).simulated else setting,
        outcome=outcome,
        summary=summary,
        cluster=cluster.name,
        site=site.name,
        engine=site.engine,
        by=run.started_by,
        started_at=datetime.fromtimestamp(run.started_at or time.time(), UTC),
        ended_at=datetime.fromtimestamp(run.ended_at or time.time(), UTC),
        measurements=tuple(measurements()),
        steps=step_records(run),
    )


def left_behind(cluster: Cluster) -> list[str]:
    """The workloads that a failover does not move."""
    moved = [*service_names(cluster), *job_names(cluster.failover)] if cluster.failover else None
    return [it.name for it in cluster.workloads if moved is not None and it.name not in moved]


def undone_traffic_steps(cluster: Cluster, run: RunbookRun) -> list[str]:
    """The steps that should have moved traffic, and were neither done nor skipped by the operator."""
    needed = traffic_steps(cluster, run.runbook)
    return [it.name for it in run.steps if it.name in needed and it.state != "done" and not it.by]


def _verdict(
    cluster: Cluster, run: RunbookRun, site: str, back: list[str], behind: list[str]
) -> tuple[DrillOutcome, str]:
    if run.state == "abandoned":
        return DrillOutcome.ABANDONED, f"The {run.runbook} to {site} was abandoned."
    if run.state in ("waiting", "unfinished") and (behind or not back):
        return DrillOutcome.UNKNOWN, f"The {run.runbook} to {site} is unfinished."
    if behind:
        stops = (f", after {it.name} failed" for it in run.steps if it.state == "failed")
        return DrillOutcome.FAILED, f"Not seen working at {site}{next(stops, '')}: {', '.join(behind)}."
    stopped = [it.name for it in run.steps if it.state == "failed" and not it.optional]
    if names := [*undone_traffic_steps(cluster, run), *stopped]:
        return DrillOutcome.FAILED, f"The {run.runbook} to {site} is incomplete without {', '.join(names)}."
    if not back:
        return DrillOutcome.UNKNOWN, f"The {run.runbook} to {site} has moved no workload."
    return DrillOutcome.PASSED, f"Working at {site}: {', '.join(back)}."


def _answer(name: str, run: RunbookRun, site: str, answers: Mapping[str, FrontAnswer]) -> FrontAnswer | None:
    """The service's first answer from the site: as a step has kept it, or else as this execution saw it."""
    for facts in (step.facts for step in run.steps):
        if facts.get("service") == name and "answered_at" in facts and facts.get("site") == site:
            exact = facts.get("served_again_at") if RunScope.of(run).moves is not None else None
            return FrontAnswer(exact or facts["answered_at"], is_exact=exact is not None)
    return answers.get(name) if run.runbook == FAILOVER else None


def _service_measurement(name: str, answer: FrontAnswer | None, run: RunbookRun) -> Measurement:
    if answer is None:
        return _unmeasured(name, _NOT_SEEN)
    scope = RunScope.of(run)
    began_at, since = scope.traffic_lost_at, "the loss"
    if name in scope.were_served:
        began_at, since = run.started_at, "the order to move, while the primary still served it,"
    recovery_s = None
    if began_at is None:
        note = "Recovery is unknown, since the time of the loss was not given."
    elif answer.at < began_at - CLOCK_SKEW_S:
        note = "Recovery is unknown, since the standby served it before the stated loss."
    elif answer.is_exact or answer.at - began_at <= PRECISION_S:
        recovery_s = max(0.0, answer.at - began_at)
        note = f"Recovery runs from {since} to the standby's first answer through the front address."
    else:
        most = words.duration(answer.at - began_at)
        note = (
            f"Recovery took at most {most}: the front address answered from the standby before it "
            "was watched."
        )
    return Measurement(
        workload=name, recovery_s=recovery_s, lost_work_s=0.0, note=f"{note} A service keeps no state."
    )


def _job_measurement(name: str, recovery: JobRecovery | None, run: RunbookRun) -> Measurement:
    recovery = recovery and (verified_move(recovery, run.id) or recovery)
    if recovery is None or (recovery.resumed is None and recovery.protected_by is None):
        return _unmeasured(name, f"{_NOT_SEEN} Nothing was restored.")
    if not recovery.is_move:
        return _unmeasured(
            name, f"It was not interrupted by a move to {recovery.site}, so nothing was timed."
        )
    planned = "It was a planned switchover." if recovery.is_planned else ""
    at_risk_s = None
    if planned and recovery.stored_at_target and run.started_at and run.runbook == FAILOVER:
        at_risk_s = max(0.0, run.started_at - recovery.stored_at_target.saved_at)
        planned += f" A loss of the site just then would have cost up to {words.duration(at_risk_s)} of work."
    (recovery_s, timed), (lost_s, lost) = _recovery_time(recovery), _lost_work(recovery, run)
    return Measurement(
        workload=name,
        recovery_s=recovery_s,
        lost_work_s=lost_s,
        note=f"{timed} {lost} {planned}".strip(),
        planned=recovery.is_planned,
        at_risk_s=at_risk_s,
    )


def _recovery_time(recovery: JobRecovery) -> tuple[float | None, str]:
    stop, progress = recovery.stop, recovery.progress
    if progress is None or recovery.protected_by is None:
        return None, _NOT_SEEN if progress is None else "It trained, but was not seen to recover."
    if progress.at is None:
        return None, "Recovery is unknown, since its first step could not be dated."
    if stop is None or stop.at is None:
        note = "Recovery is unknown, since neither its log nor --lost-at dates its last step."
        if recovery.stored:
            most_s = max(0.0, progress.at - recovery.stored.saved_at)
            note += f" It took at most {words.duration(most_s)}, from its last copied save."
        return None, note
    note = f"Recovery runs from {stop.evidence} to {progress.evidence} at {recovery.site}."
    return max(0.0, progress.at - stop.at), note


def _lost_work(recovery: JobRecovery, run: RunbookRun) -> tuple[float | None, str]:
    stop, resumed = recovery.stop, recovery.resumed
    if resumed is None:
        return None, ""
    unknown = f"Lost work since {resumed.name} is unknown"
    if recovery.given_up:
        return None, f"{unknown}, and includes {recovery.given_up}."
    if stop and stop.step is not None and resumed.step is not None and resumed.step >= stop.step:
        return 0.0, f"No step was lost: it resumed from {resumed.name}."
    if stop is None or stop.at is None or stop.evidence is StopEvidence.LAST_SAVE:
        until = (run.ended_at if recovery.is_planned else run.started_at) or time.time()
        return None, f"{unknown}, and at most {words.duration(max(0.0, until - resumed.saved_at))}."
    if recovery.source_resumed and not resumed.is_past(recovery.source_resumed):
        return None, f"{unknown}: it is all that the job did after it last resumed from there."
    if stop.evidence is StopEvidence.STATED and resumed.saved_at > stop.at + CLOCK_SKEW_S:
        return None, f"{unknown}, since that was saved after the stated loss."
    note = f"Lost work runs from the save of {resumed.name} to {stop.evidence}."
    return max(0.0, stop.at - resumed.saved_at), note


def _unmeasured(name: str, why: str) -> Measurement:
    return Measurement(workload=name, recovery_s=None, lost_work_s=None, note=why)
