"""How wrong each input may be, one at a time, before the decision changes.

This takes thousands of designs, so it goes by formula. Where only a simulation can model the pool, the
formulas' failure rate is first raised until they agree with the winner's simulation.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from spareplan.fleet.figures import Figure, Interval, Origin
from spareplan.planning.inputs.pool import PoolInputs
from spareplan.planning.model.design import PoolDesign
from spareplan.planning.optimise.changes import change
from spareplan.planning.search.cheapest import Search, shapes_in
from spareplan.planning.search.study import PoolStudy, by_formula
from spareplan.spec.workloads import Inference, Training
from spareplan.system import words
from spareplan.system.units import DAY

FURTHEST = 4.0
"""Each input is tried from this many times less to this many times more."""
WORTH_A_CHANGE = 0.01
"""Of the yearly cost. There is nearly always some design that is a hair cheaper."""
_FACTORS = np.geomspace(1, FURTHEST, 33)[1:].tolist()
_STRAINS = np.geomspace(1, 64, 257).tolist()
_MOST_WORKLOADS, _MOST_POOLS = 3, 2


@dataclass(frozen=True)
class Flip:
    """The nearest value of an input at which the decision changes."""

    factor: float
    """On the input."""
    value: str
    because: str
    """target or cost."""
    then: str
    within_interval: bool
    """Whether the input is fitted, and its 95% interval holds this value."""


@dataclass(frozen=True)
class Sensitivity:
    """One input, and how far it may be off either way."""

    name: str
    value: str
    origin: Origin
    below: Flip | None
    above: Flip | None

    @property
    def margin(self) -> float:
        """The logarithm of the nearest factor that changes the decision."""
        flips = (flip for flip in (self.below, self.above) if flip)
        return min((abs(math.log(flip.factor)) for flip in flips), default=math.inf)


@dataclass(frozen=True)
class _Input:
    """An input that may be wrong."""

    name: str
    figure: Figure[float]
    write: Callable[[float], str]
    times: Callable[[PoolInputs, float], PoolInputs]
    """Gives the pool with this input multiplied by a factor."""
    interval_days: Interval | None = None
    may_rise: bool = True

    def is_within_interval(self, factor: float) -> bool:
        span, days = self.interval_days, self.figure.value * factor / DAY
        return self.figure.origin is Origin.FITTED and span is not None and span.low <= days <= span.high


def sensitivities(studies: Sequence[PoolStudy]) -> tuple[Sensitivity, ...]:
    """Of the pools that cost most. The input that may be least wrong comes first."""
    found = []
    for study in sorted(studies, key=lambda it: -it.cost(it.recommended).total)[:_MOST_POOLS]:
        trial, prefix = _Trial(study), f"{study.pool.name}: " if len(studies) > 1 else ""
        found += [
            Sensitivity(
                prefix + each.name,
                each.write(each.figure.value),
                each.figure.origin,
                trial.flip(each, -1),
                trial.flip(each, 1) if each.may_rise else None,
            )
            for each in _inputs(study)
            if each.figure.value > 0
        ]
    return tuple(sorted(found, key=lambda each: each.margin))


class _Trial:
    """The winner of one pool, put to changed inputs."""

    def __init__(self, study: PoolStudy) -> None:
        self._winner, self._pool = study.recommended, _strained(study)
        self._shapes = list(
            dict.fromkeys((shapes_in(self._winner), *study.formulas.shortlist(self._winner.contract)))
        )
        rungs = study.formulas.ladder(self._winner.contract).rungs
        place = min(range(len(rungs)), key=lambda each: rungs[each] != self._winner.stock)
        self._stocks = [
            rungs[each] for each in (place - 3, place - 1, place + 1, place + 3) if 0 <= each < len(rungs)
        ]
        # The formulas may miss a target or prefer another design already, which is no news about any input.
        usual = by_formula(self._pool)
        self._unmet = usual.missed(self._winner)
        self._tolerance = (
            self._regret(self._search(self._pool))[0] + WORTH_A_CHANGE * study.cost(self._winner).total
        )

    def flip(self, varied: _Input, direction: int) -> Flip | None:
        """Bisect for the nearest factor that upsets the winner, if the furthest does."""

        def upset(factor: float) -> bool:
            search = self._search(varied.times(self._pool, factor**direction))
            return bool(search.missed(self._winner)) or self._regret(search)[0] > self._tolerance

        if not upset(_FACTORS[-1]):
            return None
        factor = _FACTORS[bisect_left(_FACTORS, True, hi=len(_FACTORS) - 1, key=upset)] ** direction
        search = self._search(varied.times(self._pool, factor))
        best, because = self._regret(search)[1], "cost"
        then = f"Cheaper: {change(search.pool, self._winner, best)}."
        if missed := search.missed(self._winner):
            name, because = search.pool.workloads[missed[0].workload].name, "target"
            then = f"{name} misses its {words.share(search.goals[missed[0]])}"
            then += (
                ", and no design meets every target."
                if search.missed(best)
                else f". Better: {change(search.pool, self._winner, best)}."
            )
        return Flip(
            factor,
            varied.write(varied.figure.value * factor),
            because,
            then,
            varied.is_within_interval(factor),
        )

    def _search(self, pool: PoolInputs) -> Search:
        search = by_formula(pool)
        search.goals = {goal: least for goal, least in search.goals.items() if goal not in self._unmet}
        return search

    def _regret(self, search: Search) -> tuple[float, PoolDesign]:
        """How much cheaper the best design near the winner is, and that design."""
        winner = self._winner
        best = min(
            (search.fitted(winner.stock, winner.contract, shapes) for shapes in self._shapes),
            key=search.score,
        )
        kits = (search.with_spares_fitted(replace(best, stock=stock)) for stock in self._stocks)
        best = min((best, *kits), key=search.score)
        return max(0.0, search.score(winner)[-1] - search.score(best)[-1]), best


def _strained(study: PoolStudy) -> PoolInputs:
    """The pool with the failure rate at which the formulas are no more hopeful than the simulation."""
    if study.quickest is study.formulas:
        return study.pool
    simulated = float(study.outcomes(study.recommended).coverage.mean(axis=1).min())

    def too_low(strain: float) -> bool:
        return bool(
            by_formula(study.pool.failing_more(strain)).evaluator.outcomes(study.recommended).coverage.min()
            < simulated
        )

    return study.pool.failing_more(_STRAINS[max(0, bisect_left(_STRAINS, True, key=too_low) - 1)])


def _inputs(study: PoolStudy) -> Iterator[_Input]:
    pool, costs = study.pool, study.pool.spec.costs
    fit = pool.history.fit if pool.history else None
    mtbf, repair = (fit.node_mtbf_interval_days, fit.repair_mean_interval_days) if fit else (None, None)
    if mtbf and (stated_factor := pool.spec.reliability.failure_rate_factor) != 1:
        mtbf = Interval(mtbf.low / stated_factor, mtbf.high / stated_factor)
    yield _Input(
        "Node MTBF", pool.rates.node_mtbf_s, words.duration, lambda it, by: it.failing_more(1 / by), mtbf
    )
    yield _Input(
        "Node repair",
        pool.rates.node_repair_s,
        words.duration,
        partial(_scaled, ("rates", "node_repair_s")),
        repair,
    )
    if len(study.formulas.ladder(study.recommended.contract).rungs) > 1:
        given = all(part.origin in (Origin.GIVEN, Origin.FITTED) for part in pool.parts)
        stated = Figure(1.0, Origin.GIVEN if given else Origin.ASSUMED)
        yield _Input(
            "Lead times", stated, lambda factor: f"×{words.number(factor)}", PoolInputs.with_lead_times
        )
    yield _Input(
        "Worth of a GPU-hour", costs.gpu_hour, pool.money, partial(_scaled, ("spec", "costs", "gpu_hour"))
    )
    yield _Input("Price of a node", costs.node, pool.money, partial(_scaled, ("spec", "costs", "node")))
    for index in sorted(range(len(pool.workloads)), key=lambda it: -pool.worth_per_year(pool.workloads[it]))[
        :_MOST_WORKLOADS
    ]:
        yield from _inputs_of_workload(pool, index, study.recommended.workloads[index].slice)


def _inputs_of_workload(pool: PoolInputs, index: int, size: int) -> Iterator[_Input]:
    workload, spec = pool.workloads[index], pool.workloads[index].spec

    def times(*path: str) -> Callable[[PoolInputs, float], PoolInputs]:
        return lambda it, factor: it.with_workload(index, _scaled(("spec", *path), workload, factor))

    if isinstance(spec, Inference):
        yield _Input(f"{spec.name}: failover", spec.failover_s, words.duration, times("failover_s"))
        if (price := spec.downtime_cost_per_hour) is not None:
            yield _Input(
                f"{spec.name}: an hour of downtime",
                Figure(price),
                pool.money,
                times("downtime_cost_per_hour"),
            )
    elif isinstance(spec, Training):
        yield _Input(f"{spec.name}: restart", spec.restart_s, words.duration, times("restart_s"))
        if spec.crash_mtbf_s:
            name = f"{spec.name}: one node's time between crashes"
            yield _Input(name, spec.crash_mtbf_s, words.duration, times("crash_mtbf_s"))
        yield _Input(
            f"{spec.name}: checkpoint stall",
            spec.checkpoint.stall_s,
            words.duration,
            times("checkpoint", "stall_s"),
        )
        if len(workload.speeds) > 1:
            speed = Figure(
                workload.speeds[size], Origin.GIVEN if size in spec.speed_by_slice else Origin.ASSUMED
            )

            def slower(it: PoolInputs, factor: float) -> PoolInputs:
                return it.with_workload(
                    index, replace(workload, speeds={**workload.speeds, size: speed.value * factor})
                )

            yield _Input(
                f"{spec.name}: speed in slices of {size}", speed, words.share, slower, may_rise=False
            )


def _scaled(path: Sequence[str], holder: Any, factor: float) -> Any:
    """A copy of nested frozen dataclasses, with the number or figure at this path multiplied."""
    if path:
        return replace(holder, **{path[0]: _scaled(path[1:], getattr(holder, path[0]), factor)})
    return replace(holder, value=holder.value * factor) if isinstance(holder, Figure) else holder * factor
