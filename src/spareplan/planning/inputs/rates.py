"""Settling a pool's failure rates: a stated value beats a fitted one, which beats a preset.

A short log is not left to stand alone. The preset counts as a few outages of its own (a conjugate prior),
and as fewer the longer the log is, until at 30 outages it counts for nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from spareplan.fleet.figures import Figure, Origin
from spareplan.fleet.parts import Part
from spareplan.history.fitting import FEW_OUTAGES
from spareplan.history.trend import TrendKind
from spareplan.planning.inputs.history import PoolHistory
from spareplan.spec.pools import Pool
from spareplan.system import words
from spareplan.system.errors import InputError, quoted
from spareplan.system.units import DAY, YEAR

_PRESET_OUTAGES = 6.0
"""What the preset counts as beside a log with no outage."""
_MOST_DOUBT = 0.8
_SHORTEST_FADE_S = 14 * DAY
_UNFITTED_SPREAD = {Origin.GIVEN: 1.25, Origin.PUBLISHED: 1.5, Origin.ASSUMED: 1.5}


@dataclass(frozen=True)
class AgeProfile:
    """How a pool's failure rate moves from the start of the plan, as a factor on its settled rate."""

    growth_per_year: float = 0.0
    early_extra: float = 0.0
    """The early failures at the start, as a multiple of the settled rate."""
    fade_s: float = YEAR

    @property
    def terms(self) -> list[tuple[float, float]]:
        """The factor as a sum of exponentials: each one's size at the start, and its growth in a year."""
        early = (self.early_extra, (1 + self.growth_per_year) * math.exp(-YEAR / self.fade_s) - 1)
        return [(1.0, self.growth_per_year), *([early] if self.early_extra else [])]

    def at(self, years: float) -> float:
        return sum(size * math.pow(1 + growth, years) for size, growth in self.terms)

    def mean_of_year(self, year: float = 0.0) -> float:
        """The mean factor over the twelve months that start this many years from now."""
        return sum(
            size * math.pow(1 + growth, year) * (growth / math.log1p(growth) if growth else 1.0)
            for size, growth in self.terms
        )


@dataclass(frozen=True)
class Rates:
    """How often a pool's nodes and parts fail, on average over the coming year, and how sure that is."""

    node_mtbf_s: Figure[float]
    node_repair_s: Figure[float]
    """Of failures that no part accounts for; of all failures when it comes from a long log."""
    parts: tuple[Part, ...]
    """Each with its failure rate."""
    age: AgeProfile
    doubt: float
    """For a short log, the σ of the logarithm of the time that nodes are down. Designs allow for it."""
    spread: float
    """Failures may well be this many times more frequent, or less. It gives a saving its range."""

    def times(self, factor: float) -> Rates:
        """The same, with everything failing this many times as often."""
        parts = (
            replace(it, annual_failure_rate=factor * (it.annual_failure_rate or 0.0)) for it in self.parts
        )
        mtbf = replace(self.node_mtbf_s, value=self.node_mtbf_s.value / factor)
        return replace(self, node_mtbf_s=mtbf, parts=tuple(parts))


def stopping_rate(part: Part) -> float:
    """How often a year this part stops one node on its own. A part that stops a rack is counted apart."""
    return 0.0 if part.redundant or part.stops_rack else part.per_node * (part.annual_failure_rate or 0.0)


def settle_rates(pool: Pool, history: PoolHistory | None, start: date, notes: list[str]) -> Rates:
    parts = _with_fitted_rates(pool.parts, history, notes)
    mtbf, parts = _reconciled(_node_mtbf(pool, history, notes), parts, notes)
    repair, age = _node_repair(pool, history, notes), _age(pool, history, start, notes)
    doubt = _doubt(pool, history)
    rates = Rates(mtbf, repair, parts, age, doubt, _spread(mtbf, history, doubt))
    if (stated := pool.reliability.failure_rate_factor) != 1:
        rates = rates.times(stated)
        notes.append(
            f"The file's failure_rate_factor multiplies all failure rates by {words.number(stated)}, so the "
            f"node MTBF is {words.duration(rates.node_mtbf_s.value)} and not {words.duration(mtbf.value)}."
        )
    if (factor := age.mean_of_year()) == 1:
        return rates
    notes.append(
        f"With its age, a node fails {words.number(factor)} times as often over the coming year as its MTBF "
        f"of {words.duration(rates.node_mtbf_s.value)} says. The plan's figures are for that year."
    )
    return rates.times(factor)


def _preset_weight(outages: int) -> float:
    return _PRESET_OUTAGES * max(0.0, 1 - outages / FEW_OUTAGES)


def _with_fitted_rates(
    parts: Sequence[Part], history: PoolHistory | None, notes: list[str]
) -> tuple[Part, ...]:
    if history is None:
        if unrated := [part.name for part in parts if part.annual_failure_rate is None]:
            problem = f"the log has no rows of this pool from which to fit the part {quoted(unrated[0])}"
            raise InputError(problem, hint="State its annual_failure_rate.")
        return tuple(parts)
    matches, settled = history.matches(parts), []
    for index, part in enumerate(parts):
        seen = int((matches == index).sum())
        if part.causes and not seen and part.origin is Origin.GIVEN:
            problem = f"no outage in {history.source} has a cause of the part {quoted(part.name)}"
            if part.annual_failure_rate is None:
                known = ", ".join(cause.name for cause in history.fit.causes[:8]) or "none"
                raise InputError(
                    problem, hint=f"State its annual_failure_rate, or use a logged cause: {known}."
                )
            notes.append(f"{problem[0].upper()}{problem[1:]}.")
        if part.annual_failure_rate is None and history.uptime_s > 0:
            rate = seen * YEAR / history.exposure_s / part.per_node
            source = f"{words.count(seen, 'outage')} in {history.source}, each taken to use one part"
            part = replace(part, annual_failure_rate=rate, origin=Origin.FITTED, source=source)
        settled.append(part)
    return tuple(settled)


def _node_mtbf(pool: Pool, history: PoolHistory | None, notes: list[str]) -> Figure[float] | None:
    stated = pool.reliability.node_mtbf_s
    if history is None or (stated and stated.given):
        return stated
    fit, failures, weight = history.fit, history.failures, _preset_weight(history.failures)
    if history.uptime_s <= 0:
        raise InputError(
            "the log shows no time for which a node was up",
            path=history.source,
            hint="Check the history's nodes, since and until.",
        )
    fitted_days = fit.trend.node_mtbf_days if fit.trend else fit.node_mtbf_days
    if stated and weight:
        uptime_s = failures * fitted_days * DAY if failures and fitted_days else history.uptime_s
        since = " since its early failures ended" if history.repairs > failures else ""
        notes.append(
            f"{history.source} has only {words.count(failures, 'outage')}{since}, so the plan blends it "
            "with the preset, and holds spares for the chance that nodes fail more often than both say."
        )
        blend_s = (weight * stated.value + uptime_s) / (weight + failures)
        return Figure(blend_s, Origin.FITTED, f"{history.source}, blended with the preset")
    if fitted_days:
        source = f"the end of {history.source}" if fit.trend else history.source
        return Figure(fitted_days * DAY, Origin.FITTED, source)
    bound_s = fit.node_mtbf_interval_days.low * DAY
    notes.append(
        f"{history.source} has no failures, which shows only that the node MTBF is above "
        f"{words.duration(bound_s)}. The plan uses that bound."
    )
    return Figure(bound_s, Origin.FITTED, f"95% lower bound from {history.source}")


def _reconciled(
    mtbf: Figure[float] | None, parts: tuple[Part, ...], notes: list[str]
) -> tuple[Figure[float], tuple[Part, ...]]:
    """Give the parts their share of the total rate. Where they exceed it, the weaker source gives way."""
    rate = sum(map(stopping_rate, parts))
    if mtbf and rate <= YEAR / mtbf.value * (1 + 1e-9):
        return mtbf, parts
    if rate == 0:
        raise InputError(
            "nothing in the file ever stops a node",
            hint="Give reliability.node_mtbf, a history, or a part that fails and is not redundant.",
        )
    of_parts = f"The parts alone would stop a node every {words.duration(YEAR / rate)}"
    if mtbf is None or (not mtbf.given and any(part.origin is Origin.GIVEN for part in parts)):
        if mtbf:
            notes.append(
                f"{of_parts}, so that replaces the {mtbf.origin} MTBF of {words.duration(mtbf.value)}."
            )
        return Figure(YEAR / rate, Origin.GIVEN, "the sum of the parts' rates"), parts
    scale = YEAR / mtbf.value / rate
    notes.append(f"{of_parts}, so their rates are scaled down to the {mtbf.origin} MTBF.")
    source = "scaled down to fit the node MTBF"
    return mtbf, tuple(
        replace(part, annual_failure_rate=scale * stops / part.per_node, origin=Origin.ASSUMED, source=source)
        if (stops := stopping_rate(part))
        else part
        for part in parts
    )


def _node_repair(pool: Pool, history: PoolHistory | None, notes: list[str]) -> Figure[float]:
    stated = pool.reliability.node_repair_s
    if history is None or stated.given:
        return stated
    if not (history.fit.repair_mean_days and history.whole.downtime_s.any()):
        notes.append(f"{history.source} times no repair, so the plan assumes {words.duration(stated.value)}.")
        return stated
    fitted_s, repairs = history.fit.repair_mean_days * DAY, history.repairs
    if not (weight := _preset_weight(repairs)):
        return Figure(fitted_s, Origin.FITTED, history.source)
    blend_s = (weight * stated.value + repairs * fitted_s) / (weight + repairs)
    return Figure(blend_s, Origin.FITTED, f"{history.source}, blended with the preset")


def _doubt(pool: Pool, history: PoolHistory | None) -> float:
    """A mean of n exponential times has a relative variance of 1/n, for the MTBF and the repair alike."""
    if history is None or not history.is_short:
        return 0.0
    mtbf, outages = pool.reliability.node_mtbf_s, history.failures + _preset_weight(history.failures)
    of_mtbf = 0.0 if mtbf and mtbf.given else outages if mtbf else history.failures
    repairs = history.repairs + _preset_weight(history.repairs)
    of_repair = 0.0 if pool.reliability.node_repair_s.given else repairs
    return min(_MOST_DOUBT, math.sqrt(sum(math.log1p(1 / count) for count in (of_mtbf, of_repair) if count)))


def _spread(mtbf: Figure[float], history: PoolHistory | None, doubt: float) -> float:
    if history is None or mtbf.origin is not Origin.FITTED:
        return _UNFITTED_SPREAD[mtbf.origin]
    if history.is_short:
        return max(_UNFITTED_SPREAD[Origin.ASSUMED], math.exp(1.96 * doubt))
    days = (history.fit.trend or history.fit).node_mtbf_interval_days
    return math.sqrt(days.high / days.low)


def _age(pool: Pool, history: PoolHistory | None, start: date, notes: list[str]) -> AgeProfile:
    """What the file states of wear and of early failures, and otherwise what the log's trend shows."""
    hazards, trend = pool.reliability.hazards, history.fit.trend if history else None
    growth = hazards.ageing or (trend.growth_per_year if trend else 0.0)
    age_s = max(0, (start - (pool.in_service_from or start)).days) * DAY
    extra, fade_s = 0.0, YEAR
    if early := hazards.early_failures:
        extra, fade_s = (early.factor - 1) * math.exp(-age_s / early.fade_s), early.fade_s
        if pool.in_service_from is None:
            notes.append("The file gives early_failures but no in_service_from, so the nodes count as new.")
    elif history and trend and trend.kind is TrendKind.EARLY_FAILURES:
        new_nodes = pool.nodes if history.borrowed_from else max(0, pool.nodes - history.outages.nodes)
        fade_s = trend.recent_since_day * DAY / 2
        extra = trend.extra_failures_per_node * trend.node_mtbf_days * DAY / fade_s * new_nodes / pool.nodes
        extra *= math.exp(-age_s / fade_s) if history.borrowed_from else 1.0
        if new_nodes:
            notes.append(
                f"The {words.count(new_nodes, 'node')} that {history.source} does not cover count as new, "
                "with the early failures that the others had."
            )
    # A shorter fade is spread over this one, with the same number of failures.
    longer_s = max(fade_s, _SHORTEST_FADE_S)
    return AgeProfile(growth, extra * fade_s / longer_s if extra > 1e-3 else 0.0, longer_s)
