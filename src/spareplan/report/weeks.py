"""The output of `journal weeks`. The fleet's page shows the same cells."""

from __future__ import annotations

from spareplan.control.weeks import FleetWeeks, WeekFigures
from spareplan.report import terminal
from spareplan.system import words
from spareplan.system.units import HOUR

UNKNOWN = "unknown"
HEADERS = (
    "Week of",
    "Watched",
    "Goodput",
    "Interruptions",
    "Outages",
    "Plan",
    "Node-hours out",
    "Plan",
    "Cost",
    "Plan",
)
HOW_TO_READ = (
    "The cost is the worth of lost work and of nodes out of service, and the price of parts. The plan's "
    "figures cover the same runs and the same watched time. ≥ marks a cost of which a part is unknown."
)


def has_evidence(week: WeekFigures) -> bool:
    return (week.outages, week.interruptions, week.cost.total) != (None, None, None)


def week_cells(week: WeekFigures, currency: str | None) -> tuple[str, ...]:
    """Those under `HEADERS`, after the first."""
    return (
        f"{week.watched:.0%}" if not 0 < week.watched < 0.005 else "<1%",
        percent(week.goodput),
        amount(week.interruptions),
        amount(week.outages),
        amount(week.planned_outages, ""),
        hours(week.down_node_s),
        hours(week.planned_down_node_s, ""),
        total_cost(week, currency),
        money(week.planned_cost.total, currency, ""),
    )


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"


def amount(value: float | None, otherwise: str = UNKNOWN) -> str:
    return otherwise if value is None else "<0.01" if 0 < value < 0.01 else words.number(value, 2)


def hours(seconds: float | None, otherwise: str = UNKNOWN) -> str:
    return amount(None if seconds is None else seconds / HOUR, otherwise)


def money(value: float | None, currency: str | None, otherwise: str = UNKNOWN) -> str:
    if value is None or currency is None:
        return otherwise
    return words.money(value, currency) if value < 100 else words.rough(value, currency)


def total_cost(week: WeekFigures, currency: str | None) -> str:
    is_partial = week.cost.total is not None and not week.cost_is_complete
    return "≥ " * is_partial + money(week.cost.total, currency)


def render_weeks(fleet: FleetWeeks) -> None:
    rows = [(str(week.first_day), *week_cells(week, fleet.currency)) for week in fleet.weeks]
    terminal.table(HEADERS, [*rows, ("All", *week_cells(fleet.overall, fleet.currency))])
    if fleet.planned_goodput is not None:
        terminal.say(f"The plan's goodput is {percent(fleet.planned_goodput)}.")
    terminal.say(HOW_TO_READ)
    for note in fleet.notes:
        terminal.say(note)
    terminal.say()
    origins = [(it.figure, it.origin, it.source) for it in fleet.origins]
    terminal.table(("Figure", "Origin", "Source"), origins, left=range(3))
