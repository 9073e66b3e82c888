"""Planning, simulating, fitting and forecasting."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

from spareplan.formats.log_options import LogOptions
from spareplan.history.fitting import Fit, fit_file
from spareplan.planning.forecast.clock import read_until
from spareplan.planning.forecast.spares import Forecast, forecast_log
from spareplan.planning.inputs.cluster import settle
from spareplan.planning.model.formula_evaluator import beyond_formulas
from spareplan.planning.plan import Plan, plan_from
from spareplan.planning.simulation.results import Simulation
from spareplan.spec.cluster import Cluster
from spareplan.spec.loading import load_cluster
from spareplan.system import units
from spareplan.system.errors import InputError

ClusterLike = Cluster | str | PathLike[str] | Mapping[str, Any]
"""A loaded cluster, the path of a cluster file, or a mapping with that file's keys."""
_FEWEST_RUNS = 20


class LogReadingOptions(TypedDict, total=False):
    """How to read a fault log."""

    columns: Mapping[str, str] | None
    date_order: str | None
    timezone: str | None
    time_unit: str | None
    since: str | None
    until: str | None
    exclude: Sequence[str]
    count_planned: bool
    decimal: str | None
    sheet: str | None
    only_nodes: Sequence[str]
    where: Sequence[str]


def plan(
    cluster: ClusterLike,
    *,
    as_of: date | None = None,
    optimise: bool = False,
    runs: int | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> Plan:
    """Plan the year that starts on `as_of`, by default today. The options are the flags of `spareplan plan`.

    With `optimise`, the plan also has an `optimisation`.
    """
    inputs = settle(_loaded(cluster), as_of)
    if not (optimise or any(map(beyond_formulas, inputs.pools))):
        return plan_from(inputs)
    # Imported here so that a plan by formula does not wait for Numba.
    from spareplan.planning.model.simulation_evaluator import SimulationOptions
    from spareplan.planning.optimise import optimum
    from spareplan.simulation.workers import Threads

    if runs is not None and runs < _FEWEST_RUNS:
        raise InputError(f"{runs} runs are too few to compare designs", hint=f"Give at least {_FEWEST_RUNS}.")
    options = SimulationOptions(seed, runs, Threads(threads))
    return optimum.optimise(inputs, options) if optimise else plan_from(inputs, options)


def simulate(
    cluster: ClusterLike,
    *,
    duration: str | None = None,
    runs: int | None = None,
    seed: int = 0,
    replay: str | PathLike[str] | None = None,
    stress: Sequence[str] = (),
    compare: Sequence[str] = (),
    threads: int | None = None,
) -> Simulation:
    """Simulate the cluster as it stands. The options are the flags of `spareplan simulate`."""
    from spareplan.planning.simulation import study
    from spareplan.simulation.workers import Threads

    loaded = _loaded(cluster)
    prepared = study.prepare(
        loaded,
        duration_s=None if duration is None else units.parse_duration(duration, long=True),
        runs=runs,
        replay=None if replay is None else study.log_to_replay(loaded, Path(replay)),
        stress=(stress,) if isinstance(stress, str) else stress,
        compare=(compare,) if isinstance(compare, str) else compare,
        where=Threads(threads),
    )
    return study.carry_out(prepared, seed, Threads(threads), lambda share: None)


def _loaded(cluster: ClusterLike) -> Cluster:
    return cluster if isinstance(cluster, Cluster) else load_cluster(cluster)


def fit(
    log: str | PathLike[str],
    nodes: int,
    *,
    target: float | str = 0.99,
    by: str | None = None,
    **reading: Unpack[LogReadingOptions],
) -> Fit:
    """Fit the fault log of a fleet of `nodes`. The options are the flags of `spareplan fit`."""
    return fit_file(Path(log), nodes, _options(reading), units.parse_target(target), by)


def forecast(
    log: str | PathLike[str],
    nodes: int,
    *,
    horizon: str = "7d",
    target: float | str = 0.99,
    at: str | None = None,
    **reading: Unpack[LogReadingOptions],
) -> Forecast:
    """The spares for the horizon that starts `at` a time, by default the end of the log."""
    past = read_until(Path(log), nodes, _options(reading), at)
    return forecast_log(past, units.parse_duration(horizon), units.parse_target(target))


def _options(reading: LogReadingOptions) -> LogOptions:
    stated: dict[str, Any] = {name: value for name, value in reading.items() if value is not None}
    for name in stated.keys() & {"exclude", "only_nodes", "where"}:
        stated[name] = (stated[name],) if isinstance(stated[name], str) else tuple(stated[name])
    return LogOptions(**stated)
