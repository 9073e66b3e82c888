"""The rehearsal of the lose-site drill, which fences nothing, moves no traffic and adds no checkpoint.

Each job is restored into a scratch folder, and runs on the standby's scheduler under another name, with
production's folders read-only. It is judged by the failover's own checks, and a failover cancels it.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import chdir, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spareplan.checkpoints.restoring.production_guard import (
    NOT_READ_ONLY,
    refuse_production,
    with_read_only_on_node,
)
from spareplan.checkpoints.stores import open_store
from spareplan.engines import simulates_real_cluster
from spareplan.history.drill_records import DrillOutcome, Measurement
from spareplan.recovery.drills.definition import DrillRequest, DrillVerdict, PreparedDrill, production_places
from spareplan.recovery.drills.undo import JobStarted, UndoLog, standby_is_active
from spareplan.recovery.failover import staging
from spareplan.recovery.failover.evidence import EvidenceReader
from spareplan.recovery.failover.jobs import POLL_S, JobOrder, JobStart, PlacedJob
from spareplan.recovery.failover.progress import ProgressWatcher
from spareplan.recovery.failover.sites import failover_section, site_named
from spareplan.recovery.failover.status import age_s
from spareplan.recovery.failover.submission import check_submittable, submit
from spareplan.recovery.runbooks.actions import ActionContext, Facts, RunbookAction, plain_action
from spareplan.recovery.runbooks.run_state import RunbookRun
from spareplan.recovery.runbooks.steps import ActionStep, RunbookStep, step_name
from spareplan.recovery.serving.traffic import CHECK_WEIGHTS, service_call, service_names, serving_action
from spareplan.spec import values as v
from spareplan.spec.cluster import Cluster
from spareplan.spec.failover import CHECKPOINTS, FailoverSite, SiteJob
from spareplan.spec.section import Section
from spareplan.system.errors import InputError, SpareplanError
from spareplan.system.units import DAY, MINUTE

_GAVE_WAY = "It gave way to a real failover."
_ASK_TO_SAVE_AFTER_S = 1.0
_COPYING_FLAGS = ("--store", "--keep")
_LONGEST_NAME = 40
_LOG_HEAD_CHARACTERS = 1 << 16
_WEIGHTS_WITHIN_S = 15 * MINUTE


class _Job(Section):
    """The parameters of `rehearse-job`."""

    job: v.Name


def prepare(cluster: Cluster, request: DrillRequest, undo_log: UndoLog) -> PreparedDrill:
    site = failover_section(cluster).standby
    if simulates_real_cluster(request.engine, cluster):
        site = replace(site, engine=request.engine, jobs=tuple(replace(job, options=()) for job in site.jobs))
    if site.via and site.jobs:
        hint = f"Run it there, with a cluster file that has no `via` for {site.name}."
        raise InputError(f"a rehearsal needs the folders and the engine of {site.name}", hint=hint)
    for job in site.jobs:
        if not any(str(job.checkpoints) in word for word in job.command):
            problem = f"{job.name} cannot be rehearsed, since it would save into its real folder"
            raise InputError(problem, path=cluster.path, hint='Put "{checkpoints}" in its command.')
        _refuse_production(cluster, site, job)
    services = service_names(cluster)
    if not (site.jobs or services):
        raise InputError(
            "no workload is set to move", path=cluster.path, hint="Add failover.jobs or serving."
        )
    rehearsal, timeout_s = _Rehearsal(cluster, site, undo_log), request.timeout_s or DAY
    starting = RunbookAction("rehearse-job", _Job, rehearsal.describe, rehearsal.run)
    waiting = plain_action(
        "await-steps", "Wait until every job has trained on, and saved", rehearsal.await_steps
    )
    steps = [
        RunbookStep(step_name("start", job.name), ActionStep(starting.name, {"job": job.name}), timeout_s)
        for job in site.jobs
    ]
    if site.jobs:
        steps.append(RunbookStep(waiting.name, ActionStep(waiting.name), timeout_s))
    for name in services:
        call = service_call(CHECK_WEIGHTS, name, site.name)
        steps.append(RunbookStep(step_name("ready", name), call, request.timeout_s or _WEIGHTS_WITHIN_S))

    return PreparedDrill(
        steps,
        [starting, waiting, serving_action(cluster, CHECK_WEIGHTS)],
        lambda run: _judge(run, site, services, gave_way=run.state != "done" and standby_is_active(cluster)),
        site.name,
        engine=site.engine,
    )


@dataclass(frozen=True)
class _Rehearsal:
    """The action `rehearse-job`, and the wait for the jobs that it has started."""

    cluster: Cluster
    site: FailoverSite
    undo_log: UndoLog
    watchers: dict[str, ProgressWatcher] = field(default_factory=dict)
    listings: dict[Path, dict[str, int]] = field(default_factory=dict)
    """What each of production's folders at this site held before the first job started."""

    def describe(self, given: _Job) -> str:
        return (
            f"Restore {given.job} into a scratch folder at {self.site.name}, and submit it under another name"
        )

    def run(self, given: _Job, context: ActionContext) -> Facts:
        site_named(failover_section(self.cluster), self.site.name, [given.job])
        job = next(job for job in self.site.jobs if job.name == given.job)
        open_store(self.site.folder).check()
        placed = PlacedJob(self.site, _rehearsal_job(self.site, job), 0, self.cluster.kubernetes)
        with self.undo_log.making(JobStarted(placed, scratch=placed.job.checkpoints)):
            placed.folder.mkdir(parents=True)
        check_submittable(placed)
        holder = EvidenceReader(self.cluster).epochs(job.name).current
        staged = staging.stage(
            placed, JobOrder(0, holder.site if holder else ""), [self.site.store], job.name
        )
        if staged.passed_over:
            raise SpareplanError(
                f"the newest checkpoint of {job.name} did not restore, only {staged.point.name}"
            )
        staging.install(placed)
        start = JobStart(staged.point, placed.folder_time())
        self._give_way()
        with self.undo_log.continuing():
            submit(self._guarded(placed), context.wait)
        self.watchers[job.name] = ProgressWatcher(
            placed, start, placed.run, context.tell, _ASK_TO_SAVE_AFTER_S
        )
        return {
            "job": job.name,
            "checkpoint": staged.point.name,
            "saved_at": None if age_s(staged.point) is None else staged.point.saved_at,
            "logs": str(placed.folder),
        }

    def await_steps(self, context: ActionContext) -> Facts:
        """Wait for each job's first save too, since only that shows that it uses the scratch folder."""
        found: dict[str, Facts] = {}
        while waiting := self.watchers.keys() - found.keys():
            self._give_way()
            for name in waiting:
                watcher = self.watchers[name]
                if (progress := watcher.look()) and watcher.has_saved_and_goes_on():
                    found[name] = {"progress_at": progress.at, "evidence": progress.evidence}
                    if _ran_unguarded(watcher.placed):
                        context.tell(f"warning: The node of {name} could not make production read-only.")
            self._check_production_untouched()
            context.wait(POLL_S)
        return {"jobs": found}

    def _guarded(self, placed: PlacedJob) -> PlacedJob:
        """The job with production's folders read-only. Those at this site must exist for that."""
        for job in self.site.jobs:
            with suppress(OSError):  # Then the job cannot make it either.
                job.checkpoints.mkdir(parents=True, exist_ok=True)
            self.listings.setdefault(job.checkpoints, _listing(job.checkpoints))
        job = placed.job
        command = with_read_only_on_node(job.command, production_places(self.cluster), job.checkpoints)
        return replace(placed, job=replace(job, command=tuple(command)))

    def _check_production_untouched(self) -> None:
        """End the rehearsal at its first write to such a folder, where a node could not make it read-only."""
        for folder, before in self.listings.items():
            if changed := {name for name, _ in _listing(folder).items() ^ before.items()}:
                self._give_way()
                raise SpareplanError(
                    f"{folder / min(changed)} changed during the rehearsal, and production saves there",
                    hint='The job must save only into "{checkpoints}". Remove what it has written there.',
                )

    def _give_way(self) -> None:
        if standby_is_active(self.cluster):
            raise SpareplanError("a real failover has begun")


def _listing(folder: Path) -> dict[str, int]:
    """When each entry was last changed. Hidden ones are left out, since a failover stages its copy in one."""
    with suppress(OSError):
        return {it.name: it.lstat().st_mtime_ns for it in folder.iterdir() if not it.name.startswith(".")}
    return {}


def _ran_unguarded(placed: PlacedJob) -> bool:
    """Whether rank 0's log, if there is one, begins by saying so."""
    with suppress(OSError):
        if run := placed.run:
            with run.log(0).open(errors="replace") as log:
                return NOT_READ_ONLY in log.read(_LOG_HEAD_CHARACTERS)
    return False


def _rehearsal_job(site: FailoverSite, job: SiteJob) -> SiteJob:
    """The job under another name, with a scratch folder in place of its own, and copied to no store."""
    name = f"drill-{secrets.token_hex(3)}-{job.name}"[:_LONGEST_NAME].rstrip("-")
    scratch = site.folder / name / "checkpoints"
    options = [
        option
        for before, option in zip(("", *job.options), job.options, strict=False)
        if option.partition("=")[0] not in _COPYING_FLAGS and before not in _COPYING_FLAGS
    ]
    command, moved = (
        tuple(word.replace(str(job.checkpoints), str(scratch)) for word in words)
        for words in (job.command, options)
    )
    return replace(job, name=name, command=command, options=moved, checkpoints=scratch)


def _refuse_production(cluster: Cluster, site: FailoverSite, job: SiteJob) -> None:
    """Raise if the rehearsed job would still be given one of production's folders or stores."""
    rehearsed = _rehearsal_job(site, job)
    words = [
        it.replace(str(rehearsed.checkpoints), CHECKPOINTS) for it in (*rehearsed.command, *rehearsed.options)
    ]
    places = production_places(cluster)
    # Its relative paths start in its own directory.
    with chdir(job.directory) if job.directory.is_dir() else nullcontext():
        refuse_production(words, places)


def _judge(run: RunbookRun, site: FailoverSite, services: list[str], *, gave_way: bool) -> DrillVerdict:
    if gave_way:
        return DrillVerdict(DrillOutcome.ABANDONED, _GAVE_WAY)
    jobs = tuple(_job_times(run, site))
    note = "No traffic was moved, so nothing was timed."
    measurements = (
        *jobs,
        *(Measurement(workload=it, recovery_s=None, lost_work_s=None, note=note) for it in services),
    )
    if untimed := [str(each.workload) for each in jobs if each.recovery_s is None]:
        return DrillVerdict(
            DrillOutcome.UNKNOWN, f"Not seen training at {site.name}: {', '.join(untimed)}.", measurements
        )
    trained = f"{', '.join(job.name for job in site.jobs)} trained at {site.name}. " if jobs else ""
    return DrillVerdict(
        DrillOutcome.PASSED, f"{trained}Nothing was fenced, and no traffic was moved.", measurements
    )


def _job_times(run: RunbookRun, site: FailoverSite) -> Iterator[Measurement]:
    began = run.started_at or 0.0
    for job in site.jobs:
        known: dict[str, Any] = {}
        for facts in (step.facts for step in run.steps):
            known |= facts if facts.get("job") == job.name else facts.get("jobs", {}).get(job.name, {})
        at, saved_at = known.get("progress_at"), known.get("saved_at")
        note = f"From the drill's start to {known['evidence']}." if at else "It was not seen training."
        yield Measurement(
            workload=job.name,
            recovery_s=at and max(0.0, at - began),
            lost_work_s=saved_at and max(0.0, began - saved_at),
            note=note + (f" Lost work is the age of {known['checkpoint']} then." if saved_at else ""),
        )
