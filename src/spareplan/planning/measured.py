"""Measurements go back into the plan: a stated value beats a measured one, which beats an assumed one.

Only the whole of a thing stands for it. A canary loads no checkpoint, a rehearsal beside production waits for
nobody to notice or decide, and a drill that did not pass left something undone. So such a time is a floor: it
can raise a figure, and never lowers one.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from spareplan.fleet.figures import Figure, Origin
from spareplan.history.drill_records import DrillOutcome, DrillRecord, DrillSetting, read_records
from spareplan.history.journals import read_swaps
from spareplan.history.run_figures import crash_figures, node_recoveries, read_generations
from spareplan.journal.database import is_journal
from spareplan.journal.events import GenerationEvent
from spareplan.journal.paths import journal_path, state_folder
from spareplan.spec.cluster import Cluster
from spareplan.spec.drills import Drill
from spareplan.spec.engines import ENGINES
from spareplan.spec.sites import Sites
from spareplan.spec.workloads import Training
from spareplan.system import words
from spareplan.system.errors import InputError
from spareplan.system.ranges import Range
from spareplan.system.units import DAY

NEWEST = 5
"""Older measurements are of a site that has since changed."""
_NEWEST_SWAPS, _FEWEST_SWAPS = 100, 3
_TOLERANCE = 1.25
_LEAST_JOB_S = DAY
"""Runs must have done this long of a job's work to give its crash rate, so that a trial run does not."""
_LEAST_SHARE_OF_NODES = 0.25
"""A run with fewer of a job's nodes is a trial, which loads and connects faster than the job does."""
_FOREWARNED = "a drill leaves out the time to notice a failure"


@dataclass(frozen=True)
class Measured:
    cluster: Cluster
    swap_s: Figure[float] | None
    """From losing a node to the workers running again, before they load anything."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Times:
    seconds: tuple[float, ...]
    source: str

    @property
    def mean(self) -> Figure[float]:
        return Figure(statistics.fmean(self.seconds), Origin.MEASURED, self.source)

    @property
    def span(self) -> Figure[Range]:
        return Figure(Range(min(self.seconds), max(self.seconds)), Origin.MEASURED, self.source)


def with_measurements(cluster: Cluster) -> Measured:
    """It reads only the records folder and the journal that the cluster file leads to."""
    found = read_records(cluster.drills.records).of(cluster.name)
    records = [each for each in found.records if each.setting is not DrillSetting.PRETEND and each.ended_at]
    notes = [f"A drill record is left out. {problem}" for problem in found.problems]
    swaps = _Records(cluster, [each for each in records if each.drill is Drill.NODE_SWAP])
    journal = _journal(cluster)
    generations = _generations(journal, notes)
    floors = [swaps.times([None]), _journal_times(journal, notes)]
    swap_s = max((each.mean for each in floors if each), key=lambda figure: figure.value, default=None)
    pool_nodes = {pool.name: pool.nodes for pool in cluster.pools}

    def measured(job: Training) -> Training:
        nodes = job.nodes or pool_nodes[job.pool]
        restarting = _restarting(job, swaps, _run_times(job, nodes, generations), swap_s, notes)
        return _as_run(restarting, nodes, generations, notes)

    workloads = tuple(measured(each) if isinstance(each, Training) else each for each in cluster.workloads)
    sites = cluster.sites
    if sites and sites.tier.has_standby:
        losses = _Records(cluster, [each for each in records if each.drill is Drill.LOSE_SITE])
        sites = _recovering(sites, losses, notes)
    return Measured(replace(cluster, workloads=workloads, sites=sites), swap_s, tuple(notes))


@dataclass(frozen=True)
class _Records:
    """Those of one drill."""

    cluster: Cluster
    records: Sequence[DrillRecord]

    @property
    def whole(self) -> _Records:
        """Those that passed on production."""
        passed = (each for each in self.records if each.outcome is DrillOutcome.PASSED)
        return replace(self, records=[each for each in passed if each.setting.on_production])

    @property
    def beside(self) -> _Records:
        return replace(self, records=[each for each in self.records if each.setting is DrillSetting.BESIDE])

    def on_production(self, workload: str, planned_s: float) -> _Times | None:
        """One that did not pass counts only where it was slower than the passes, or else than the plan."""
        passes = self.whole.times([workload])
        bar_s = max(passes.seconds) if passes else planned_s
        kept = [
            each
            for each in self.records
            if each.setting.on_production
            and (each.outcome is DrillOutcome.PASSED or max(_seconds(each, [workload]), default=0) > bar_s)
        ]
        times = replace(self, records=kept).times([workload])
        drilled = any(each.setting is DrillSetting.LIVE and _seconds(each, [workload]) for each in kept)
        return replace(times, source=f"{times.source}; {_FOREWARNED}") if times and drilled else times

    def times(self, workloads: Sequence[str | None]) -> _Times | None:
        timed = [(it, seconds) for it in self.records if (seconds := _seconds(it, workloads))][-NEWEST:]
        if not timed:
            return None
        last = timed[-1][0]
        source = (
            f"{words.count(len(timed), 'record')} in {self.cluster.drills.records.name}, "
            f"the last of {last.started_at:%Y-%m-%d}, {last.setting.label}"
        )
        return _Times(tuple(each for _, seconds in timed for each in seconds), source)


def _seconds(record: DrillRecord, workloads: Sequence[str | None]) -> list[float]:
    own = (each.recovery_s for each in record.measurements if each.workload in workloads)
    return [each for each in own if each is not None]


def measured_state_folder(cluster: Cluster) -> Path | None:
    """The state folder whose journal a plan of this file reads.

    A file that names no real scheduler and no state folder may describe any cluster, and so has none.
    """
    is_live = cluster.state_dir or (cluster.engine and ENGINES[cluster.engine].is_real)
    return state_folder(cluster.state_dir) if is_live else None


def _journal(cluster: Cluster) -> Path | None:
    """The file's history if that is a journal, or else the one that `run` and `serve` keep with this file."""
    history, folder = cluster.main_pool.reliability.history, measured_state_folder(cluster)
    named = [history.path if history else None, journal_path(folder) if folder else None]
    pretend = journal_path(cluster.path, rehearsal=True).name
    return next((each for each in named if each and each.name != pretend and is_journal(each)), None)


def _generations(journal: Path | None, notes: list[str]) -> list[GenerationEvent]:
    try:
        return read_generations(journal) if journal else []
    except InputError as error:
        notes.append(f"The journal's runs are left out. {error}")
        return []


def _own(job: Training, nodes: int, generations: Sequence[GenerationEvent]) -> list[GenerationEvent]:
    """Those of the runs that bear the job's name, without its small trials."""
    return [it for it in generations if it.name == job.name and it.workers >= _LEAST_SHARE_OF_NODES * nodes]


def _run_times(job: Training, nodes: int, generations: Sequence[GenerationEvent]) -> _Times | None:
    """Of the job's own runs. They hold all of a recovery, the time to notice included."""
    recoveries = node_recoveries(_own(job, nodes, generations))[-_NEWEST_SWAPS:]
    if len(recoveries) < _FEWEST_SWAPS:
        return None
    last = datetime.fromtimestamp(recoveries[-1][0], UTC)
    source = f"{words.count(len(recoveries), 'restart')} of its runs, the last of {last:%Y-%m-%d}"
    return _Times(tuple(seconds for _, seconds in recoveries), source)


def _as_run(job: Training, nodes: int, generations: Sequence[GenerationEvent], notes: list[str]) -> Training:
    """The job with the crashes that runs have met, and as one that renews if its own runs have done so."""
    own = _own(job, nodes, generations)
    renewals = sum(each.cause == "renewal" for each in own)
    if renewals and not (job.one_allocation and job.one_allocation.given):
        source = f"{words.count(renewals, 'renewal')} in its runs"
        job = replace(job, one_allocation=Figure(True, Origin.MEASURED, source))
    least_s = _LEAST_JOB_S * nodes
    figures, whose = crash_figures(own), "its runs"
    if figures.node_s < least_s:
        figures, whose = crash_figures(generations), "all runs"
    if figures.node_s < least_s or figures.crashes < _FEWEST_SWAPS:
        return job
    source = (
        f"{figures.crashes:,} crashes and hangs in {words.number(figures.node_s / DAY)} node-days of "
        f"{whose}, the last of {datetime.fromtimestamp(figures.last_at, UTC):%Y-%m-%d}"
    )
    mtbf_s = figures.node_s / figures.crashes
    if job.crash_restart_s is None and figures.restart_mean_s is not None and whose == "its runs":
        job = replace(job, crash_restart_s=Figure(figures.restart_mean_s, Origin.MEASURED, source))
    if job.crash_mtbf_s is None:
        return replace(job, crash_mtbf_s=Figure(mtbf_s, Origin.MEASURED, source))
    if not 1 / _TOLERANCE <= mtbf_s / job.crash_mtbf_s.value <= _TOLERANCE:
        notes.append(
            f"The file gives {job.name} a crash_mtbf of {words.duration(job.crash_mtbf_s.value)}, but it was "
            f"{words.duration(mtbf_s)} ({source}). The plan keeps the file's: remove `crash_mtbf` to use the "
            "measurement."
        )
    return job


def _journal_times(path: Path | None, notes: list[str]) -> _Times | None:
    try:
        swaps = read_swaps(path)[-_NEWEST_SWAPS:] if path else []
    except InputError as error:
        notes.append(f"The journal's swaps are left out. {error}")
        return None
    if path is None or len(swaps) < _FEWEST_SWAPS:
        return None
    last = datetime.fromtimestamp(swaps[-1].at, UTC)
    source = f"{words.count(len(swaps), 'swap')} in {path.name}, the last of {last:%Y-%m-%d}"
    return _Times(tuple(each.took_s for each in swaps), source)


def _restarting(
    job: Training, swaps: _Records, runs: _Times | None, floor: Figure[float] | None, notes: list[str]
) -> Training:
    planned, whole = job.restart_s, runs or swaps.on_production(job.name, job.restart_s.value)
    measured = whole.mean if whole else floor if floor and floor.value > planned.value else None
    if measured is None:
        return job
    if not planned.given:
        return replace(job, restart_s=measured)
    if not planned.value / _TOLERANCE <= measured.value <= planned.value * _TOLERANCE:
        notes.append(
            f"The file gives {job.name} a restart of {words.duration(planned.value)}, but "
            f"{'it' if whole else 'the swap alone'} took {words.duration(measured.value)} "
            f"({measured.source}). The plan keeps the file's: remove `restart` to use the measurement."
        )
    return job


def _recovering(sites: Sites, losses: _Records, notes: list[str]) -> Sites:
    """Only the tier in place was tried, so the others keep their figures."""
    terms, names = sites.terms[sites.tier], list(sites.objectives)
    planned = terms.recovery_s
    by_workload = {name: figure for name in names if (figure := _recovery(name, planned.value, losses))}
    if losses.records and (last := losses.records[-1]).outcome is DrillOutcome.FAILED:
        notes.append(f"The standby failed its last test, of {last.started_at:%Y-%m-%d}: {last.summary}")
    if planned.given:
        notes += _contradictions(sites, planned.value, by_workload)
        return sites
    if len(by_workload) == len(names) and (everything := losses.whole.times(names)):
        ends = [figure.value for figure in by_workload.values()]
        planned = replace(
            everything.span, value=Range(min(it.low for it in ends), max(it.high for it in ends))
        )
    terms = replace(terms, recovery_s=planned, measured_recovery_s=by_workload)
    return replace(sites, terms={**sites.terms, sites.tier: terms})


def _recovery(workload: str, planned: Range, losses: _Records) -> Figure[Range] | None:
    if whole := losses.on_production(workload, planned.high):
        return whole.span
    floor = losses.beside.times([workload])
    if floor is None or floor.span.value.high <= planned.high:
        return None
    source = f"{floor.source}; losing the site would take longer"
    slowest_s = floor.span.value.high
    return Figure(Range(slowest_s, slowest_s), Origin.MEASURED, source)


def _contradictions(sites: Sites, stated: Range, measured: dict[str, Figure[Range]]) -> Iterable[str]:
    for name, figure in measured.items():
        if figure.value.high > stated.high or figure.value.high < stated.low / _TOLERANCE:
            yield (
                f"The file gives {sites.tier.label} a recovery of {words.span(stated, words.duration)}, but "
                f"{name} took {words.span(figure.value, words.duration)} ({figure.source}). The plan keeps "
                f"the file's: remove sites.tiers.{sites.tier}.recovery to use the measurement."
            )
