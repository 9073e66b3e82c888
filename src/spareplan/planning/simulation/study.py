"""A study: a cluster's scenario with its named cases, checked and ready to run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from spareplan.fleet.figures import Origin
from spareplan.formats.log_options import LogOptions
from spareplan.history.fitting import Fit
from spareplan.history.log import FaultLog
from spareplan.history.reading import read_log
from spareplan.planning.deliveries import missed_targets
from spareplan.planning.inputs.assumptions import assumptions
from spareplan.planning.inputs.cluster import Inputs, settle
from spareplan.planning.inputs.history import smaller_fleet_problem
from spareplan.planning.inputs.pool import PoolInputs
from spareplan.planning.model.scenario import FailureSource, failure_source, replayed
from spareplan.planning.model.simulation_evaluator import SimulationOptions
from spareplan.planning.search.study import PoolStudy, in_file_order, study_pool, study_pools
from spareplan.planning.simulation import summaries
from spareplan.planning.simulation.cases import POLICIES, STRESSES, Case, NamedCase, case_of, cases
from spareplan.planning.simulation.refusals import check_case, check_fits
from spareplan.planning.simulation.results import SimulatedWorkload, Simulation
from spareplan.planning.simulation.summaries import Played
from spareplan.simulation import workers
from spareplan.simulation.timetable import work_per_run
from spareplan.spec.cluster import Cluster
from spareplan.spec.reliability import FaultLogSpec
from spareplan.spec.workloads import Training
from spareplan.system import words
from spareplan.system.errors import InputError
from spareplan.system.limits import MAX_SEED, MAX_SIMULATED_YEARS
from spareplan.system.units import DAY, YEAR

_FORMAT_VERSION = 1
_USUAL_FAILURES = 5_000_000
_FEWEST_USUAL_RUNS, _MOST_USUAL_RUNS = 20, 10_000
_MOST_USUAL_YEARS = 200_000
_FEW_SHORTFALLS = 30


@dataclass(frozen=True)
class SimulationRequest:
    """A request to simulate, checked and ready to run."""

    inputs: Inputs
    pools: tuple[PoolStudy, ...]
    usual: tuple[Case, ...]
    """Each pool as it stands."""
    stresses: tuple[NamedCase, ...]
    policies: tuple[NamedCase, ...]
    runs: int
    notes: tuple[str, ...]


def log_to_replay(
    cluster: Cluster, path: Path, nodes: int | None = None, options: LogOptions | None = None
) -> FaultLogSpec:
    """The file's own history is read as the file says, unless told otherwise."""
    own = cluster.main_pool.reliability.history
    if own is None or own.path.resolve() != path.resolve():
        own = FaultLogSpec(path, cluster.topology.node_count, LogOptions(), nodes_stated=False)
    stated = {name: value for name, value in vars(options or LogOptions()).items() if value}
    return FaultLogSpec(
        path, nodes or own.nodes, replace(own.options, **stated), bool(nodes) or own.nodes_stated
    )


def prepare(
    cluster: Cluster,
    *,
    duration_s: float | None = None,
    runs: int | None = None,
    run_length_s: float | None = None,
    replay: FaultLogSpec | None = None,
    stress: Sequence[str] = (),
    compare: Sequence[str] = (),
    where: workers.Workers | None = None,
) -> SimulationRequest:
    """Settle the design as `plan` does. Whatever is wrong with the request is raised here."""
    if (runs is not None and runs < 1) or (duration_s is not None and duration_s < 1):
        raise InputError("there is nothing to simulate", hint="Give at least one run, of at least 1s.")
    inputs = settle(_with_run_length(cluster, run_length_s) if run_length_s else cluster)
    logs, span_s = replays_and_duration(inputs, replay, duration_s, min(map(_usual_duration_s, inputs.pools)))
    studies = study_pools(
        inputs, partial(study_pool, options=SimulationOptions(workers=where or workers.Threads()))
    )
    usual = []
    for study in studies:
        check_fits(inputs.cluster, study)
        source = logs.get(study.pool.name) or failure_source(study.pool, study.standing.contract)
        usual.append(case_of(study.pool, study.standing, source, span_s))
        check_case(inputs.cluster, usual[-1])
    notes = [*(note for case in usual for note in case.source.notes), *_taken_for_granted(inputs, replay)]
    stresses = tuple(cases(usual, stress, STRESSES, notes))
    policies = tuple(cases(usual, compare, POLICIES, notes))
    runs = runs or _usual_runs(usual)
    for case in (*usual, *(case for named in (*stresses, *policies) for case in named.pools)):
        workers.check_size(case.scenario, runs)
    return SimulationRequest(
        inputs, studies, tuple(usual), stresses, policies, runs, tuple(dict.fromkeys(notes))
    )


def carry_out(
    study: SimulationRequest, seed: int, where: workers.Workers, progress: workers.Progress
) -> Simulation:
    cluster, named = study.inputs.cluster, (*study.stresses, *study.policies)
    steps, done = len(study.usual) * (1 + len(named)), 0

    def play(number: int, case: Case) -> Played:
        nonlocal done
        # Each pool has a seed that no other pool has under any --seed, so that they fail independently.
        own_seed, pool = seed + number * (MAX_SEED + 1), study.pools[number]
        runs = workers.simulate(
            case.scenario,
            study.runs,
            own_seed,
            workers=where,
            progress=lambda share: progress((done + share) / steps),
        )
        done += 1
        sold = any(workload.spec.sla for workload in case.pool.workloads)
        credit = (pool.final if sold else pool.formulas).evaluator.outcomes(pool.standing).credit
        return Played(case, runs, credit.mean(axis=1))

    usual = [play(number, case) for number, case in enumerate(study.usual)]
    order = [workload.name for workload in cluster.workloads]
    varied = [
        summaries.case_result(it, list(map(play, range(len(usual)), it.pools)), usual, order) for it in named
    ]
    by_pool = {each.case.pool.name: each for each in usual}
    workloads = tuple(
        summaries.workload_result(by_pool[pool.name], index) for pool, index in study.inputs.workloads()
    )
    down, first = summaries.nodes_down(usual), usual[0].runs
    return Simulation(
        version=_FORMAT_VERSION,
        name=cluster.name,
        currency=cluster.currency,
        source=by_pool[study.inputs.main_pool.name].case.source.name,
        seed=seed,
        runs=len(first),
        duration_days=first.duration_s / DAY,
        nodes=study.inputs.nodes,
        outages_per_year=sum(float(each.runs.outages.mean()) for each in usual) / first.years,
        unavailability=down.mean / study.inputs.nodes,
        nodes_down=down,
        workloads=workloads,
        parts=summaries.part_results(usual),
        crew=summaries.crew_result(cluster.crew.size, usual)
        if cluster.crew and usual[0].case.scenario.crew
        else None,
        cost_per_year=summaries.costs(usual),
        stresses=tuple(varied[: len(study.stresses)]),
        policies=tuple(varied[len(study.stresses) :]),
        missed_targets=tuple(_missed_targets(study, workloads)),
        notes=tuple(dict.fromkeys((*study.notes, *(doubt for each in usual for doubt in _doubts(each))))),
    )


def _usual_duration_s(pool: PoolInputs) -> float:
    """A year, unless a stock that is never refilled has to last only until the pool retires before that."""
    return YEAR if any(workload.spec.sla for workload in pool.workloads) else pool.horizon_s


def _with_run_length(cluster: Cluster, run_length_s: float) -> Cluster:
    if not any(isinstance(work, Training) for work in cluster.workloads):
        raise InputError("no workload is a training job", path="--run-length", hint="Leave it out.")
    workloads = (
        replace(work, run_length_s=run_length_s) if isinstance(work, Training) else work
        for work in cluster.workloads
    )
    return replace(cluster, workloads=tuple(workloads))


def replays_and_duration(
    inputs: Inputs,
    replay: FaultLogSpec | None,
    asked_s: float | None,
    usual_s: float,
    *,
    whole_log: bool = True,
) -> tuple[dict[str, FailureSource], float]:
    """Each pool's rows of a log to replay, by the pool's name, and how long a run lasts.

    With no duration asked for, that is the usual one, or else the whole of the replayed log.
    """
    if (asked_s or 0) > MAX_SIMULATED_YEARS * YEAR:
        raise InputError(
            f"a run may last at most {MAX_SIMULATED_YEARS:,} years",
            path="--duration",
            hint="For narrower intervals, ask for more --runs.",
        )
    if replay is None:
        return {}, asked_s or usual_s
    logs = {pool.name: read_log(replay.path, *_rows_of(pool, inputs, replay)) for pool in inputs.pools}
    outages = next(iter(logs.values())).outages
    if not replay.nodes_stated and len(logs) == 1 and (problem := smaller_fleet_problem(outages)):
        raise InputError(problem, path="--replay", hint="Give --nodes: how many nodes the log covers.")
    if outages.window_s < max(1.0, asked_s or 0.0):
        raise InputError(
            f"the log covers only {words.duration(outages.window_s)}",
            path="--replay",
            hint="Leave out --duration, or name the log as reliability.history to draw longer runs from it.",
        )
    sources = {}
    for pool in inputs.pools:
        source = replayed(logs[pool.name].outages, pool.spec.layout.topology, replay.path.name)
        sources[pool.name] = replace(
            source, notes=(*source.notes, *_reading_notes(logs[pool.name], replay.path.name))
        )
    return sources, asked_s or (outages.window_s if whole_log else min(outages.window_s, usual_s))


def _rows_of(pool: PoolInputs, inputs: Inputs, replay: FaultLogSpec) -> tuple[int, LogOptions]:
    """The nodes that a log covers for one pool, and the options that pick their rows."""
    if len(inputs.pools) > 1 and pool.spec.hosts:
        return pool.nodes, replace(replay.options, only_nodes=pool.spec.hosts)
    return replay.nodes, replay.options


def _reading_notes(log: FaultLog | Fit, name: str) -> Iterator[str]:
    return (f"{name}: {note}" for note in (*log.notes, *log.skipped))


def _taken_for_granted(inputs: Inputs, replay: FaultLogSpec | None) -> Iterator[str]:
    yield from inputs.notes
    for pool in inputs.pools:
        if pool.history and replay is None and len(inputs.pools) == 1:
            yield from _reading_notes(pool.history.fit, pool.history.source)
    origins = [row.origin for row in assumptions(inputs)]
    if assumed := origins.count(Origin.ASSUMED):
        yield f"{assumed} of {len(origins)} inputs are assumed. The report lists them."


def _usual_runs(pools: Sequence[Case]) -> int:
    """About a second's work: a small cluster needs many more years to show its rare shortfalls."""
    years = sum(max(1.0, case.scenario.duration_s / YEAR) * len(case.scenario.workloads) for case in pools)
    work = sum(work_per_run(case.scenario) for case in pools)
    runs = min(_USUAL_FAILURES / work, _MOST_USUAL_YEARS / years, _MOST_USUAL_RUNS)
    return max(_FEWEST_USUAL_RUNS, int(float(f"{runs:.0e}")))


def _missed_targets(study: SimulationRequest, workloads: Sequence[SimulatedWorkload]) -> Iterator[str]:
    """Only those that the whole interval misses."""
    for (pool, index), got in zip(in_file_order(study.inputs, study.pools), workloads, strict=True):
        workload = pool.pool.workloads[index]
        coverage = got.coverage.mean if got.verdict == "missed" else 1.0
        yield from missed_targets(
            workload, coverage, got.goodput.mean if got.goodput.high < workload.min_goodput else None
        )


def _doubts(played: Played) -> Iterator[str]:
    case, runs = played.case, played.runs
    if case.source.name == "file" and not case.pool.spec.reliability.hazards.bursts:
        yield "Real failures come in bursts, and these do not: add reliability.history or bursts."
    if len(runs) == 1:
        yield "One run leaves most intervals unknown. Ask for more --runs."
    elif case.source.name != "replay":
        for workload, got in zip(case.scenario.workloads, runs.workloads, strict=True):
            if 0 < (count := int((got.shortfalls > 0).sum())) < min(_FEW_SHORTFALLS, len(runs) / 2):
                yield (
                    f"{workload.name} ran short of nodes in only {count:,} of {len(runs):,} runs, "
                    "so its intervals are rough. Ask for more --runs."
                )
