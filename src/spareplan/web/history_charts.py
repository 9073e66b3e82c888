"""The geometry of the run's and the fleet's charts. Places are percentages, from the left and from the top.

The templates draw them as SVG without a fixed width, so that they need no script and fit a phone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from spareplan.control.supervisor.account import GenerationProgress, TimeUse
from spareplan.control.supervisor.overview import RunReview
from spareplan.control.weeks import FleetWeeks, WeekFigures
from spareplan.report import weeks as cells
from spareplan.report.runs import TIME_USES
from spareplan.system import words
from spareplan.system.units import DAY, HOUR, MINUTE

MOST_GENERATIONS = 200
_MOST_TIME_TICKS, _MOST_WEEK_TICKS = 5, 4
_MOST_TICKS_WITH_SECONDS = 3
"""More of these longer labels would touch on a phone."""
_TIME_STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(MINUTE * it for it in (1, 2, 5, 10, 15, 30)),
    *(HOUR * it for it in (1, 2, 3, 6, 12)),
    *(DAY * it for it in (1, 2, 4, 7, 14, 28, 56, 112)),
)
_STEPPING = (TimeUse.KEPT, TimeUse.REDONE, TimeUse.UNKNOWN)


@dataclass(frozen=True)
class AxisTick:
    """A labelled place on an axis."""

    at: float
    text: str


@dataclass(frozen=True)
class ChartBox:
    """A rectangle. `kind` is its class in the style sheet, and `text` its tooltip."""

    kind: str
    left: float
    width: float
    text: str
    top: float = 0.0
    height: float = 100.0


@dataclass(frozen=True)
class StepLine:
    """A stretch of steps, from one time and step to another."""

    use: TimeUse
    x1: float
    y1: float
    x2: float
    y2: float


@dataclass(frozen=True)
class RunChart:
    """A run's steps over time, above a band of what each moment was spent on."""

    lines: list[StepLine]
    band: list[ChartBox]
    interruptions: list[tuple[int, float]]
    """The number and the place of each."""
    times: list[AxisTick]
    steps: list[AxisTick]


@dataclass(frozen=True)
class WeekChart:
    """One column for each week, with the plan's figure as a line across it."""

    bars: list[ChartBox]
    planned: list[ChartBox]
    weeks: list[AxisTick]
    values: list[AxisTick]


def run_chart(run: RunReview) -> RunChart | None:
    generations = run.timeline[-MOST_GENERATIONS:]
    if not (spans := [span for each in generations for span in each.spans]):
        return None
    first_at, last_at = spans[0].from_at, spans[-1].until_at
    x = _scale(first_at, last_at)
    steps = [it for each in generations for it in (each.from_step, each.last_step) if it is not None]
    ticks = _round_values(min(steps), max(steps), least_step=1) if steps else []
    y = _scale(ticks[-1], ticks[0]) if ticks else x
    band = [
        ChartBox(
            it.use,
            x(it.from_at),
            round(x(it.until_at) - x(it.from_at), 3),
            f"{TIME_USES[it.use]}: {words.duration(it.until_at - it.from_at)}",
        )
        for it in spans
    ]
    return RunChart(
        lines=[line for each in generations for line in _step_lines(each, x, y)],
        band=band,
        interruptions=[
            (number, x(min(it.at, last_at)))
            for number, it in enumerate(run.interruptions, 1)
            if it.at >= first_at
        ],
        times=[AxisTick(x(at), text) for at, text in _round_times(first_at, last_at)],
        steps=[AxisTick(y(step), f"{step:,.0f}") for step in ticks],
    )


def _step_lines(
    generation: GenerationProgress, x: Callable[[float], float], y: Callable[[float], float]
) -> list[StepLine]:
    first, last = generation.from_step, generation.last_step
    if first is None or last is None:
        return []
    kept = first if generation.kept_step is None else generation.kept_step
    ends = {use: (first, kept) if use is TimeUse.KEPT else (kept, last) for use in _STEPPING}
    return [
        StepLine(it.use, x(it.from_at), y(ends[it.use][0]), x(it.until_at), y(ends[it.use][1]))
        for it in generation.spans
        if it.use in ends
    ]


def goodput_chart(fleet: FleetWeeks) -> WeekChart:
    """Goodput is drawn as a mark and not as a bar, since its axis need not begin at zero."""
    known = [it for it in (fleet.planned_goodput, *(week.goodput for week in fleet.weeks)) if it is not None]
    ticks = [it for it in _round_values(max(0.0, 100 * min(known, default=0.0) - 1), 100, 1) if it <= 100]
    y, bars = _scale(100, ticks[0]), []
    for week, left, width in _columns(fleet):
        text = f"Week of {week.first_day:%b %d}: {cells.percent(week.goodput)}"
        if week.goodput is None:
            bars.append(ChartBox("unknown", left, width, text))
        else:
            bars.append(ChartBox("mark", left, width, text, y(100 * week.goodput), 0.0))
    planned = fleet.planned_goodput
    line = [] if planned is None else [ChartBox("plan", 0, 100, cells.percent(planned), y(100 * planned))]
    return WeekChart(bars, line, _week_ticks(fleet), [AxisTick(y(it), f"{it:g}%") for it in ticks])


def cost_chart(fleet: FleetWeeks) -> WeekChart:
    totals = [cost.total or 0.0 for week in fleet.weeks for cost in (week.cost, week.planned_cost)]
    ticks = _round_values(0, max(totals), least_step=1)
    y, bars, planned = _scale(ticks[-1], 0), [], []
    for week, left, width in _columns(fleet):
        text = f"Week of {week.first_day:%b %d}: {cells.total_cost(week, fleet.currency)}"
        if week.cost.total is None:
            bars.append(ChartBox("unknown", left, width, text))
        below = 0.0
        for kind in ("nodes_out", "lost_work", "parts"):
            if cost := getattr(week.cost, kind):
                bars.append(
                    ChartBox(kind, left, width, text, y(below + cost), round(y(below) - y(below + cost), 3))
                )
                below += cost
        if (total := week.planned_cost.total) is not None:
            planned.append(ChartBox("plan", left, width, cells.money(total, fleet.currency), y(total)))
    values = [AxisTick(y(it), cells.money(it, fleet.currency, "")) for it in ticks]
    return WeekChart(
        bars, planned, _week_ticks(fleet), values if fleet.overall.cost.total is not None else []
    )


def _columns(fleet: FleetWeeks) -> list[tuple[WeekFigures, float, float]]:
    """Each week, with the left edge and the width of its bar."""
    pitch = 100 / len(fleet.weeks)
    return [
        (it, round(pitch * (index + 0.1), 3), round(pitch * 0.8, 3)) for index, it in enumerate(fleet.weeks)
    ]


def _week_ticks(fleet: FleetWeeks) -> list[AxisTick]:
    every = math.ceil(len(fleet.weeks) / _MOST_WEEK_TICKS)
    columns = _columns(fleet)[::-every]
    return [AxisTick(round(left + width / 2, 3), f"{week.first_day:%b %d}") for week, left, width in columns]


def _scale(at_0: float, at_100: float) -> Callable[[float], float]:
    return lambda value: round(100 * (value - at_0) / ((at_100 - at_0) or 1), 3)


def _round_values(least: float, most: float, least_step: float) -> Sequence[float]:
    """From two to six round numbers that span the range."""
    rough = max((most - least) / 4, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * it for it in (1, 2, 5, 10) if power * it >= rough)
    first = math.floor(least / step)
    return [step * it for it in range(first, max(first + 1, math.ceil(most / step)) + 1)]


def _round_times(first_at: float, last_at: float) -> list[tuple[float, str]]:
    """None is so near an end that its label would be cut off."""
    length_s = last_at - first_at
    step = next((it for it in _TIME_STEPS if length_s / it <= _MOST_TIME_TICKS), length_s / _MOST_TIME_TICKS)
    if step < MINUTE and length_s / step > _MOST_TICKS_WITH_SECONDS:
        step *= 2
    shape = "%H:%M:%S" if step < MINUTE else "%H:%M" if step < DAY else "%b %d"
    first, last = math.ceil((first_at + length_s / 20) / step), math.floor((last_at - length_s / 20) / step)
    times = (step * it for it in range(first, last + 1))
    return [(at, datetime.fromtimestamp(at, UTC).strftime(shape if at % DAY else "%b %d")) for at in times]
