"""The what-if planner's panel: where its sliders stand, and the budget, figures and charts that follow."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from markupsafe import Markup

from spareplan.planning.checkpoints import Checkpoints
from spareplan.planning.inputs.cluster import Inputs
from spareplan.planning.plan import Plan, PoolPlan, plan_from
from spareplan.planning.spares import Spares
from spareplan.report.budget import headlines, order_table, saving_sentence, targets_sentence
from spareplan.report.plan import coverage_chart, goodput_chart, usable_nodes_chart
from spareplan.report.text_table import TextTable
from spareplan.spec.cluster import Cluster
from spareplan.spec.workloads import Training, Workload
from spareplan.system.units import DAY, HOUR, MINUTE
from spareplan.system.words import count, duration, money, rough, share
from spareplan.web.planner_process import PlannerPanel, Slider, SliderStop
from spareplan.web.rendering import render
from spareplan.web.what_if import (
    FILE_NAME,
    Auto,
    WhatIf,
    current_inputs,
    longest_lead_time_s,
    what_if_file,
    workload_index,
)

_UNAVAILABILITIES = [
    each / 1000 for each in (1, 2, 3, 5, 7.5, 10, 15, 20, 25, 30, 40, 50, 60, 80, 100, 150, 200)
]
_LEAD_TIMES_S = [days * DAY for days in (2, 7, 14, 21, 30, 45, 60, 75, 90, 105, 120, 150, 180, 270, 365)]
_INTERVALS_S = [
    *(minutes * MINUTE for minutes in (0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60, 90)),
    *(hours * HOUR for hours in (2, 3, 4, 6, 8, 12, 24)),
]
_MOST_STOPS = 72
_MOST_CHARTS = 200
_BASELINE_LASTS_S = 5 * MINUTE


@dataclass(frozen=True)
class _PlannedFile:
    """A cluster file's inputs, and the plan that they give."""

    inputs: Inputs
    plan: Plan

    def workload(self, index: int) -> Workload:
        return self.inputs.cluster.workloads[index]


class Planner:
    """Draws panels. A chart takes a tenth of a second, so only those that change are drawn again."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._baseline: tuple[float, _PlannedFile] | None = None
        self._drawn: dict[object, Markup] = {}

    def panel(self, change: WhatIf, *, narrow: bool = False) -> PlannerPanel:
        """With `narrow`, its charts are drawn for a phone."""
        before = after = self._unchanged(anew=change.changes_nothing)
        index, file = workload_index(before.inputs, change.workload), what_if_file(before.inputs, change)
        if not change.changes_nothing:
            after = _planned(file.inputs())
        plan = after.plan
        html = render(
            "planner.html.jinja",
            budget=_comparison("Budget", _budget_figures(before.plan), _budget_figures(plan)),
            order=replace(order_table(plan, most=None), marked=()) if plan.budget.buy else None,
            budget_sentences=(saving_sentence(plan), targets_sentence(plan)),
            comparison=_comparison(
                plan.workloads[index].name, _figures(before.plan, index), _figures(plan, index)
            ),
            missed=(*_not_reached(_pool(plan, index), change), *plan.missed_targets),
            charts=list(self._charts(plan, index, change, narrow)),
            file=file,
            file_name=FILE_NAME,
        )
        return PlannerPanel(tuple(_sliders(before, after, index, change)), html, file.text)

    def _unchanged(self, *, anew: bool) -> _PlannedFile:
        """The plan to compare with. It is made again now and then, since the day changes and logs grow."""
        if anew or self._baseline is None or time.monotonic() > self._baseline[0] + _BASELINE_LASTS_S:
            planned = _planned(current_inputs(self._cluster))
            self._baseline = time.monotonic(), planned
        return self._baseline[1]

    def _charts(self, plan: Plan, index: int, change: WhatIf, narrow: bool) -> Iterator[tuple[Markup, str]]:
        choice, spares, pool = plan.workloads[index].slice_choice, plan.spares[index], _pool(plan, index)
        if isinstance(change.spares, int) and spares.available_spares >= 0:
            spares = replace(
                spares, shared_spares=spares.available_shared_spares, coverage=spares.available_coverage
            )
        if choice:
            key = (pool.name, pool.unavailability, choice, narrow)
            usable = self._chart(key, lambda: usable_nodes_chart(pool, choice, narrow=narrow))
            yield usable, "Usable nodes against unavailability, by slice size."
        coverage = self._chart((spares, narrow), lambda: coverage_chart(spares, narrow=narrow))
        yield coverage, "Coverage against spares."
        if saves := _saves(plan, index):
            label = "the file's" if change.interval_s is None else duration(saves.planned.interval_s)
            goodput = self._chart((saves, label, narrow), lambda: goodput_chart(saves, label, narrow=narrow))
            yield goodput, "Goodput against checkpoint interval, while the job has its nodes."

    def _chart(self, key: object, draw: Callable[[], Markup]) -> Markup:
        if key not in self._drawn:
            if len(self._drawn) >= _MOST_CHARTS:
                self._drawn.clear()
            self._drawn[key] = draw()
        return self._drawn[key]


def _planned(inputs: Inputs) -> _PlannedFile:
    return _PlannedFile(inputs, plan_from(inputs))


def _not_reached(pool: PoolPlan, change: WhatIf) -> Iterator[str]:
    if change.unavailability and share(change.unavailability) != share(pool.unavailability):
        yield (
            f"No failure rate was found that gives an unavailability of {share(change.unavailability)}. "
            f"These figures are for {share(pool.unavailability)}."
        )


def _sliders(before: _PlannedFile, after: _PlannedFile, index: int, change: WhatIf) -> Iterator[Slider]:
    """Each slider's reading is taken from the edited file or its plan, and never from what was asked."""
    pool, job, edited = _pool(after.plan, index), before.workload(index), after.workload(index)
    rack, held = max(pool.racks_by_size, default=1), after.plan.spares[index]
    usual = (pool if change.unavailability is None else _pool(before.plan, index)).unavailability
    stops = _stops(_UNAVAILABILITIES, usual, share)
    yield _slider("unavailability", stops, change.unavailability, share(pool.unavailability))

    if isinstance(job, Training) and isinstance(edited, Training) and rack > 1:
        sizes = _stated_slices(job, before.plan.spares[index])
        stops = _stops(_whole(1, rack), sizes[0] if len(sizes) == 1 else None, _nodes, auto=True)
        if len(sizes) > 1:
            stops = [SliderStop("auto", "auto"), SliderStop(None, _slice_choice(sizes)), *stops[1:]]
        sizes = _stated_slices(edited, held)
        reading = _nodes(held.slice) if len(sizes) == 1 else f"{_slice_choice(sizes)}: {_nodes(held.slice)}"
        yield _slider("slice", stops, change.slice, reading)
    else:
        yield Slider("slice")

    in_all = held.placement == "pool"
    most, unit = (
        (max(8, 2 * held.shared_spares), "in all") if in_all else (rack - held.slice, "for each slice")
    )
    stated = (edited if change.spares is None else job).spares
    stops = _stops(_whole(0, most), stated, lambda spares: f"{spares:,} {unit}", auto=True)
    reading = f"auto: {held.shared_spares:,} in all" if edited.spares is None else f"{edited.spares:,} {unit}"
    yield _slider("spares", stops, change.spares, reading)

    if longest_s := longest_lead_time_s(before.inputs):
        stops = _stops(_LEAD_TIMES_S, longest_s, duration)
        yield _slider("lead_time_s", stops, change.lead_time_s, duration(longest_lead_time_s(after.inputs)))
    else:
        yield Slider("lead_time_s")

    if isinstance(job, Training) and isinstance(edited, Training) and (saves := _saves(after.plan, index)):
        stops = _stops(_INTERVALS_S, job.checkpoint.interval_s, duration, auto=True)
        yield _slider("interval_s", stops, change.interval_s, _interval_reading(edited, saves))
    else:
        yield Slider("interval_s")


def _stated_slices(job: Training, held: Spares) -> tuple[int, ...]:
    """Empty for `auto`. A job that stands in for a missing workload keeps the slice that it was sized for."""
    return (held.slice,) if job.nodes is None else job.slices or ()


def _slice_choice(sizes: Sequence[int]) -> str:
    return f"best of {len(sizes)} listed" if sizes else "auto"


def _nodes(size: float) -> str:
    return count(int(size), "node")


def _interval_reading(job: Training, saves: Checkpoints) -> str:
    """A save cannot start before the last one has reached storage, so the plan may use a longer interval."""
    used = duration(saves.planned.interval_s)
    if job.checkpoint.interval_s is None:
        return f"auto: {used}"
    stated = duration(job.checkpoint.interval_s)
    return stated if stated == used else f"{stated}, but saves take {used}"


def _stops(
    usual: Iterable[float], stated: float | None, say: Callable[[float], str], *, auto: bool = False
) -> list[SliderStop]:
    """`auto` if it applies, and then the values in order. `stated` is the file's, or None for `auto`."""
    named = {say(value): value for value in (*usual, *([] if stated is None else [stated]))}
    stops = [SliderStop(None if it == stated else it, say(it)) for it in sorted(named.values())]
    return [SliderStop(None if stated is None else "auto", "auto"), *stops] if auto else stops


def _slider(name: str, stops: Sequence[SliderStop], asked: float | Auto | None, reading: str) -> Slider:
    values = [stop.value for stop in stops]
    return Slider(name, tuple(stops), values.index(asked if asked in values else None), reading)


def _pool(plan: Plan, index: int) -> PoolPlan:
    return next(pool for pool in plan.pools if pool.name == plan.workloads[index].pool)


def _whole(least: int, most: int) -> list[int]:
    step = 1 << ((most - 1) // _MOST_STOPS).bit_length() if most else 1
    return [least, *range(step, most, step), most]


def _saves(plan: Plan, index: int) -> Checkpoints | None:
    return next((it for it in plan.checkpoints if it.workload == plan.workloads[index].name), None)


def _comparison(title: str, before: Iterable[tuple[str, str]], after: Iterable[tuple[str, str]]) -> TextTable:
    planned = dict(before)
    rows = [(name, planned[name], figure) for name, figure in after]
    changed = [number for number, row in enumerate(rows) if row[1] != row[2]]
    return TextTable((title, "As planned", "What if"), rows, marked=changed)


def _budget_figures(plan: Plan) -> list[tuple[str, str]]:
    """The figures with which `plan` opens. An extra cost is a negative saving, so that two plans line up."""
    one_off, today, after, _, payback = ((line.label, line.figure) for line in headlines(plan))
    return [
        one_off,
        today,
        after,
        ("Saving a year", rough(plan.budget.saving_per_year, plan.currency)),
        payback,
    ]


def _figures(plan: Plan, index: int) -> Iterator[tuple[str, str]]:
    got, held, saves = plan.workloads[index], plan.spares[index], _saves(plan, index)
    yield "Unavailability, with waits for parts", share(_pool(plan, index).unavailability)
    yield "Node MTBF", duration(_pool(plan, index).node_mtbf_days * DAY)
    yield "Nodes at work", f"{held.nodes:,}" + (f" in slices of {held.slice:,}" if held.slice > 1 else "")
    yield (
        f"Spares for {share(got.target)}" if got.target else "Spares to hold",
        f"{held.shared_spares:,}" if held.reachable else "out of reach",
    )
    yield "Spares that it has", f"{held.available_shared_spares:,}"
    yield "Nodes that the cluster lacks", f"{plan.missing_nodes:,}"
    verdict = "met" if got.coverage >= got.target else "MISSED"
    digits = 5 if share(got.coverage) == share(got.target) else 3
    yield (
        {"training": "Time that it fits", "inference": "Availability"}.get(got.kind, "Nodes that it has"),
        f"{share(got.coverage, digits)}, {verdict}",
    )
    if saves and got.goodput is not None:
        yield "Checkpoint every", duration(saves.planned.interval_s)
        yield "Goodput", share(got.goodput)
        yield "Lost to stalls and failures, a year", money(saves.planned.lost_per_year, plan.currency)
    if plan.parts:
        yield "Lowest fill rate in the kit", share(min(part.fill_rate for part in plan.parts))
        cost = sum(part.recommended_stock * part.unit_cost for part in plan.parts)
        yield "Cost of the kit to recommend", money(cost, plan.currency)
