"""The output of `plan`: its budget and decisions for a terminal, and the files of `--out`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
from markupsafe import Markup

from spareplan.engines import manual_steps
from spareplan.fleet.figures import Origin
from spareplan.formulas import interval, slices
from spareplan.history.fitting import Fit
from spareplan.planning.advice.recommendation import Recommendation
from spareplan.planning.checkpoints import Checkpoints, Schedule, timings
from spareplan.planning.kit import Stock
from spareplan.planning.plan import Plan, PoolPlan
from spareplan.planning.sla import SlaPlan
from spareplan.planning.slices import Candidate, SliceChoice, SliceSize, usual_rack, usual_sizes
from spareplan.planning.spares import Spares
from spareplan.planning.support import SupportPlan
from spareplan.report import budget, pages, terminal
from spareplan.report.as_json import as_json
from spareplan.report.charts import MOST_LINES, TIME_TICKS, Axis, ChartMark, Line, line_chart
from spareplan.report.plan_folder import REPORT, write_folder
from spareplan.report.sites import facility_html, render_sites, sites_html
from spareplan.report.text_table import TextTable
from spareplan.spec.costs import TO_BE_FILLED_IN
from spareplan.system import words
from spareplan.system.units import DAY
from spareplan.system.words import bandwidth, duration, money, number, share

_MOST_NOTES = 3
_MOST_SITE_MISSES = 4
_MOST_MEASURED = 5
_TIER_NAMES = {"local": "Local NVMe", "shared": "Shared file system", "remote": "Off site"}
_MOST_CAUSES = 12
MOST_SLICE_SIZES = 72


def render_plan(plan: Plan) -> None:
    terminal.say(f"{plan.name}: {overview(plan)}")
    terminal.say()
    budget.render_budget(plan)
    terminal.say()
    terminal.table(
        ("Decision", "Effect a year"),
        (
            (
                ("Warning: " if advice.kind == "warning" else "") + advice.decision,
                worth(advice, plan.currency),
            )
            for advice in plan.recommendations
        ),
    )
    terminal.say()
    terminal.print_table(deliveries_table(plan))
    if plan.facility:
        render_sites(plan, plan.facility)
    hidden = plan.site_misses[_MOST_SITE_MISSES:]
    for miss in plan.missed_targets[: len(plan.missed_targets) - len(hidden)]:
        terminal.say(f"Missed as it stands: {miss}", style="bold")
    if hidden:
        terminal.say(f"The report has {words.count(len(hidden), 'more miss', 'more misses')}.", style="bold")
    for note in plan.notes[:_MOST_NOTES]:
        terminal.say(f"Note: {note}")
    if len(plan.notes) > _MOST_NOTES:
        terminal.say(f"The report has {words.count(len(plan.notes) - _MOST_NOTES, 'more note')}.")
    for row in [row for row in plan.assumptions if row.origin is Origin.MEASURED][:_MOST_MEASURED]:
        terminal.say(f"Measured: {row.name}, {row.value} ({row.source}).")
    terminal.say(f"{method(plan)} {assumed_sentence(plan)}")


@dataclass(frozen=True)
class ReportSection:
    """A further part of the report. It stands right after the decisions."""

    anchor: str
    title: str
    body: Markup


def write_plan(plan: Plan, folder: str | PathLike[str]) -> Path:
    """Write report.html, plan.json, order.csv, kit.csv and runbook.md, and return the report's path."""
    return write_folder(Path(folder), plan_files(plan))


def plan_files(plan: Plan, sections: Sequence[ReportSection] = ()) -> dict[str, str]:
    """The content of each of the plan's files, by its name."""
    sections = [*sections]
    if hasattr(plan, "optimisation"):
        # Imported here so that a plan by formula does not wait for Numba.
        from spareplan.report.optimum import optimum_html

        sections.insert(
            0, ReportSection("optimum", "Why this design", optimum_html(plan.optimisation, plan.currency))
        )
    if plan.sites:
        sections.append(ReportSection("sites", "Losing the site", sites_html(plan.sites, plan.currency)))
    if plan.facility:
        sections.append(ReportSection("facility", "Facility", facility_html(plan.facility, plan.currency)))
    view = (
        assumed_sentence,
        assumptions_table,
        budget.costs_table,
        budget.headlines,
        budget.order_table,
        budget.saving_sentence,
        budget.targets_sentence,
        distinct_checkpoints,
        distinct_spares,
        method,
        pool_of,
        pools_table,
        sla_table,
        budget.sla_sentences,
        support_table,
        candidates_table,
        causes_table,
        coverage_chart,
        deliveries_table,
        failure_budget_table,
        goodput_chart,
        interruptions_table,
        kit_table,
        nodes_down_chart,
        overview,
        schedules_table,
        slice_sizes_table,
        strategies_table,
        tiers_table,
        usable_nodes_chart,
        worth,
    )
    report = pages.html(
        "report.html.jinja", view, plan=plan, sections=sections, most_slice_sizes=MOST_SLICE_SIZES
    )
    by_hand = manual_steps(plan.engine) if plan.nodes > 1 else []
    return {
        "plan.json": as_json(plan),
        "order.csv": budget.order_csv(plan.budget),
        "kit.csv": budget.kit_csv(plan.parts),
        "runbook.md": pages.markdown("runbook.md.jinja", [overview], plan=plan, by_hand=by_hand),
        REPORT: report,
    }


def overview(plan: Plan) -> str:
    racks, sizes, layout = sum(plan.racks_by_size.values()), sorted(plan.racks_by_size), ""
    if len(plan.pools) > 1:
        layout = f" in {len(plan.pools)} pools"
    elif plan.nodes > 1 and racks:
        span = sizes[0] if len(sizes) == 1 else f"{sizes[0]} to {sizes[-1]}"
        layout = f" in {words.count(racks, 'rack')} of {span}"
    return (
        f"{words.count(plan.nodes, 'node')} ({words.count(plan.gpus, 'GPU')}){layout}. "
        f"Each node fails every {duration(plan.node_mtbf_days * DAY)} and is back in "
        f"{duration(plan.repair_mean_days * DAY)}, so it is down {share(plan.unavailability)} of the time."
    )


def method(plan: Plan) -> str:
    """Which evaluator gave the figures, and why."""
    reasons = list(dict.fromkeys(reason for pool in plan.pools for reason in pool.simulated_for))
    simulated = [pool.name for pool in plan.pools if pool.evaluator == "simulation"]
    if not simulated:
        return "The figures come from formulas."
    which = "" if len(simulated) == len(plan.pools) else f" of {words.some(simulated)}"
    return f"The figures{which} are simulated" + (f", to allow for {', '.join(reasons)}." if reasons else ".")


def assumed_sentence(plan: Plan) -> str:
    assumed = sum(row.origin is Origin.ASSUMED for row in plan.assumptions)
    sentence = f"{assumed} of {len(plan.assumptions)} inputs are assumed."
    if unfilled := sum(row.source.startswith(TO_BE_FILLED_IN) for row in plan.assumptions):
        sentence += f" The amounts rest on {words.count(unfilled, 'price')} {TO_BE_FILLED_IN}."
    return sentence


def worth(advice: Recommendation, currency: str) -> str:
    """What a step saves or costs in a year, said so that neither reads as a price."""
    if abs(amount := advice.worth_per_year) < 0.5:
        return ""
    return f"{'saves' if amount > 0 else 'costs'} {words.rough(abs(amount), currency)}"


def pool_of(plan: Plan, name: str) -> PoolPlan:
    return next(pool for pool in plan.pools if pool.name == name)


def distinct_spares(plan: Plan) -> list[Spares]:
    """One workload of each set that shares its spares: the one that is nearest to missing its target."""
    worst_first = sorted(plan.spares, key=lambda held: held.coverage - held.target)
    sets = {frozenset((held.workload, *held.shared_with)): held for held in reversed(worst_first)}
    return [held for held in plan.spares if held in sets.values()]


def distinct_checkpoints(plan: Plan) -> list[Checkpoints]:
    """One job of each set that saves alike, under the names of all."""
    alike: dict[Checkpoints, list[str]] = {}
    for saves in plan.checkpoints:
        alike.setdefault(replace(saves, workload=""), []).append(saves.workload)
    return [replace(saves, workload=words.some(names, 3)) for saves, names in alike.items()]


def deliveries_table(plan: Plan) -> TextTable:
    """Workloads that fare alike share a row."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for got, held in zip(plan.workloads, plan.spares, strict=True):
        cells = (
            f"{got.nodes:,}",
            f"{held.available_shared_spares:,}" + (" shared" if held.shared_with else ""),
            _coverage(got.coverage, got.target),
            share(got.target) if got.target else "none",
            "" if not got.target else "met" if got.coverage >= got.target else "MISSED",
            "" if got.goodput is None else share(got.goodput),
            f"{held.shared_spares:,}",
            _coverage(got.recommended_coverage, got.target),
        )
        alike.setdefault(cells, []).append(got.name)
    headers = (
        "As it stands",
        "Nodes",
        "Has spares",
        "Coverage",
        "Target",
        "",
        "Goodput",
        "Plan: spares",
        "Coverage",
    )
    return TextTable(headers, [(words.some(names, 2), *cells) for cells, names in alike.items()], left=(0, 5))


def _coverage(coverage: float, target: float) -> str:
    return ">99.99%" if coverage > 0.9999 > target else share(coverage)


def pools_table(plan: Plan) -> TextTable:
    rows = [
        (
            pool.name,
            f"{pool.nodes:,}",
            duration(pool.node_mtbf_days * DAY),
            share(pool.unavailability),
            " ".join(
                f"{word} {day}"
                for word, day in (("from", pool.in_service_from), ("until", pool.in_service_until))
                if day
            ),
            words.rough(pool.today_per_year, plan.currency),
            words.rough(pool.per_year, plan.currency),
        )
        for pool in plan.pools
    ]
    headers = ("Pool", "Nodes", "A node fails every", "Down", "In service", "A year today", "A year after")
    return TextTable(headers, rows, left=(0, 4))


def support_table(support: SupportPlan, currency: str) -> TextTable:
    def amount(cost: float | None) -> str:
        return "not offered" if cost is None else words.rough(cost, currency)

    rows = [
        (
            str(year.year),
            *map(amount, (year.fee, year.contract, year.mix, year.own_spares)),
            year.best.label + (" (committed)" if year.committed else ""),
        )
        for year in support.years
    ]
    marked = [number for number, year in enumerate(support.years) if year.year == support.changes_in]
    return TextTable(
        ("Year", "Fee", "Contract alone", "Contract and kit", "Own spares", "Best"), rows, (0, 5), marked
    )


def sla_table(sla: SlaPlan, currency: str) -> TextTable:
    rows = [
        (
            f"Uptime under {share(now.below)}, for a credit of {share(now.credit)}",
            share(now.chance, 2),
            share(then.chance, 2),
        )
        for now, then in zip(sla.standing.tiers, sla.recommended.tiers, strict=True)
    ]
    credits = (words.rough(each.credits_per_year, currency) for each in (sla.standing, sla.recommended))
    headers = ("Chance in one window", "As it stands", "As recommended")
    return TextTable(headers, [*rows, ("Expected credits a year", *credits)], marked=(len(rows),))


def failure_budget_table(plan: Plan) -> TextTable:
    year = plan.failure_budget
    lines = [*year.parts, *([year.other] if year.parts else []), year.total]
    rows = [
        (
            line.name,
            number(line.failures_per_year),
            number(line.outages_per_year),
            number(line.tickets_per_year),
            duration(line.mean_outage_s) if line.outages_per_year else "",
            number(line.downtime_node_hours_per_year),
        )
        for line in lines
    ]
    headers = ("A year of", "Failures", "Outages", "Tickets", "Mean outage", "Node-hours down")
    return TextTable(headers, rows, marked=(len(rows) - 1,))


def interruptions_table(plan: Plan) -> TextTable:
    rows = [(row.name, f"{row.nodes:,}", duration(row.every_s)) for row in plan.failure_budget.interruptions]
    return TextTable(("What", "Nodes", "Interrupted every"), rows)


def slice_sizes_table(sizes: Sequence[SliceSize], nodes: int, target: float) -> TextTable:
    ordered = sizes[:MOST_SLICE_SIZES][::-1]
    rows = [
        (
            str(row.size),
            f"{row.usable_nodes:,.1f}",
            share(row.usable_nodes / nodes),
            f"{row.promised_nodes:,}",
        )
        for row in ordered
    ]
    return TextTable(("Slice", "Usable nodes", "Of the cluster", f"Promised at {share(target)}"), rows, ())


def candidates_table(choice: SliceChoice) -> TextTable:
    rows = [
        (
            str(size.size),
            f"{size.usable_nodes:,.1f}",
            f"{size.promised_nodes:,}",
            share(size.speed) + ("" if size.speed_given else " (assumed)"),
            f"{size.effective_nodes:,.1f}",
            _verdict(size, choice),
        )
        for size in choice.candidates
    ]
    marked = [index for index, size in enumerate(choice.candidates) if size.size == choice.size]
    return TextTable(
        ("Slice", "Usable", "Promised", "Speed", "Usable × speed", "Verdict"), rows, (5,), marked
    )


def _verdict(size: Candidate, choice: SliceChoice) -> str:
    if size.size == choice.size:
        return "chosen"
    listed = "" if size.allowed else "not listed; "
    if size.effective_nodes > choice.chosen.effective_nodes:
        return f"{listed}would do better"
    flips = [
        f"{side} {share(at, 3)}"
        for side, at in (("below", size.flips_below), ("above", size.flips_above))
        if at
    ]
    return f"{listed}wins {' or '.join(flips)} down" if flips else f"{listed}never ahead"


def strategies_table(spares: Spares, currency: str) -> TextTable:
    short = spares.placement == "racks" and any(option.missing_nodes for option in spares.strategies)
    options = spares.strategies
    if not spares.shared_spares:
        options = (*options[1:-1], replace(options[-1], name=options[0].name))
    cheapest = min(reversed(options), key=lambda option: option.total_cost_per_year)
    rows = [
        (
            option.name + (" (cheapest)" if option is cheapest else ""),
            f"{option.spares:,}",
            *([f"{option.missing_nodes:,}"] if short else []),
            share(option.coverage),
            *(
                money(cost, currency)
                for cost in (
                    option.spares_cost_per_year,
                    option.kit_cost_per_year,
                    option.downtime_cost_per_year,
                    option.total_cost_per_year,
                )
            ),
        )
        for option in options
    ]
    counts = ("Spares", "Nodes short") if short else ("Spares",)
    headers = ("Strategy", *counts, "Coverage", "Nodes", "Kit", "Losses", "Cost a year")
    return TextTable(headers, rows, marked=(len(rows) - 1,))


def kit_table(parts: Sequence[Stock], currency: str) -> TextTable:
    stated = any(part.stock != part.recommended_stock for part in parts)
    rows = [
        (
            part.name,
            number(part.failures_per_year),
            duration(part.lead_time_s),
            f"{part.stock:,}",
            share(part.fill_rate, 4),
            duration(part.mean_wait_s),
            *([f"{part.recommended_stock:,}"] if stated else []),
            f"{part.to_buy:,}",
            money(part.to_buy * part.unit_cost, currency),
        )
        for part in parts
    ]
    headers = ("Part", "Used a year", "Lead time", "Stock", "Fill rate", "Mean wait")
    return TextTable((*headers, *(["Should hold"] if stated else []), "To buy", "Cost"), rows)


def schedules_table(plan: Checkpoints, currency: str) -> TextTable:
    options = [("Asynchronous, best", plan.asynchronous), ("Synchronous, best", plan.synchronous)]
    options += [(f"As in the file ({plan.planned.mode})", plan.planned)] if plan.interval_stated else []
    rows = [
        (
            name,
            duration(option.interval_s),
            duration(option.stall_s),
            share(option.goodput),
            f"{duration(option.lost_per_failure_s)}, {money(option.cost_per_failure, currency)}",
            money(option.lost_per_year, currency),
            words.size(option.host_memory_per_node_bytes) if option.host_memory_bytes else "none",
        )
        for name, option in options
    ]
    headers = ("Saves", "Interval", "Stall", "Goodput", "A failure costs", "Lost a year", "Memory a node")
    return TextTable(headers, rows, marked=(0 if plan.recommended.mode == "async" else 1,))


def tiers_table(schedule: Schedule) -> TextTable:
    rows = [
        (
            _TIER_NAMES[tier.name],
            duration(tier.copy_every_s),
            str(tier.keep),
            words.size(tier.capacity_bytes),
            bandwidth(tier.sustained_bytes_per_s),
            bandwidth(tier.burst_bytes_per_s),
            duration(tier.worst_loss_s),
        )
        for tier in schedule.tiers
    ]
    return TextTable(("Tier", "A copy every", "Kept", "Capacity", "Sustained", "Burst", "Worst loss"), rows)


def causes_table(fit: Fit) -> TextTable:
    rows = [
        (
            cause.name,
            f"{cause.faults:,}",
            number(cause.rate_per_node_year),
            "" if cause.repair_mean_days is None else duration(cause.repair_mean_days * DAY),
            share(cause.downtime_share, 2),
        )
        for cause in fit.causes[:_MOST_CAUSES]
    ]
    if rest := fit.causes[_MOST_CAUSES:]:
        faults, rate = sum(cause.faults for cause in rest), sum(cause.rate_per_node_year for cause in rest)
        downtime = sum(cause.downtime_share for cause in rest)
        rows.append(
            (words.count(len(rest), "other cause"), f"{faults:,}", number(rate), "", share(downtime, 2))
        )
    return TextTable(("Cause", "Faults", "Outages a node-year", "Mean repair", "Of downtime"), rows)


def assumptions_table(plan: Plan) -> TextTable:
    rows = [
        (row.name, row.value, row.origin.value, row.source or "the cluster file") for row in plan.assumptions
    ]
    return TextTable(("Input", "Value", "Origin", "Source"), rows, left=range(4))


def usable_nodes_chart(pool: PoolPlan, choice: SliceChoice | None, *, narrow: bool = False) -> Markup:
    racks = pool.racks_by_size or {1: pool.nodes}
    sizes = sorted(usual_sizes(usual_rack(racks)) | {1}, reverse=True)
    if choice:
        ranked = sorted(choice.candidates, key=lambda size: (size.size != choice.size, -size.size))
        sizes = [size.size for size in ranked[:MOST_LINES]]
    downs = np.linspace(0, min(1.0, max(0.05, 2 * pool.unavailability)), 51).tolist()
    lines = [
        Line(f"slices of {size}", [(down, slices.usable_nodes(racks, size, down)) for down in downs])
        for size in sizes
    ]
    here = ChartMark(f"this cluster, {words.share(pool.unavailability)}", x=pool.unavailability)
    return line_chart(
        lines,
        Axis("Unavailability of a node", ".1~%", zero=True),
        Axis("Usable nodes"),
        [here],
        narrow=narrow,
    )


def coverage_chart(spares: Spares, *, narrow: bool = False) -> Markup:
    lines = [
        Line("if failures are independent", [(point.spares, point.independent) for point in spares.curve])
    ]
    if logged := [(point.spares, point.history) for point in spares.curve if point.history is not None]:
        lines.append(Line("by this site's history", logged))
    marks = [ChartMark(f"target {words.share(spares.target)}", y=spares.target)] if spares.target else []
    marks.append(ChartMark(words.count(spares.shared_spares, "spare"), spares.shared_spares, spares.coverage))
    title = {"inference": "Availability", "training": "Time that the job fits"}.get(
        spares.kind, "Nodes that it has"
    )
    return line_chart(lines, Axis("Spare nodes", ",d", whole=True), Axis(title, ".2~%"), marks, narrow=narrow)


def goodput_chart(plan: Checkpoints, stated: str = "the file's", *, narrow: bool = False) -> Markup:
    shown = [schedule.interval_s for schedule in (plan.asynchronous, plan.synchronous, plan.planned)]
    first, last = min(shown) / 6, max(shown) * 4
    lines = []
    for name, asynchronous in (("asynchronous", True), ("synchronous", False)):
        stall, restart, shortest = timings(
            plan.asynchronous.stall_s, plan.persist_s, plan.restart_s, asynchronous
        )
        intervals = np.geomspace(max(first, shortest), last, 70).tolist()
        lines.append(
            Line(name, [(at, interval.goodput(at, plan.job_mtbf_s, stall, restart)) for at in intervals])
        )
    best = plan.recommended
    marks = [ChartMark(f"best, {words.duration(best.interval_s)}", best.interval_s, best.goodput)]
    if plan.interval_stated:
        marks.append(ChartMark(stated, x=plan.planned.interval_s))
    ticks = [tick for tick in TIME_TICKS if first <= tick[0] <= last]
    return line_chart(
        lines,
        Axis("Work between checkpoints", log=True, ticks=ticks),
        Axis("Goodput", ".2~%"),
        marks,
        narrow=narrow,
    )


def nodes_down_chart(fit: Fit) -> Markup:
    points = [(span.day, span.most) for span in fit.timeline]
    check = fit.independence
    marks = [ChartMark(f"independence allows for {check.allows:,}", y=check.allows)]
    if check.needed > 1.1 * check.allows + 1:
        marks.append(ChartMark(f"{words.share(check.target)} took {check.needed:,}", y=check.needed))
    since = f"{fit.opened_at:%Y-%m-%d}" if fit.opened_at else "the log began"
    return line_chart(
        [Line("nodes down", [*points, (fit.window_days, points[-1][1])])],
        Axis(f"Days since {since}", zero=True),
        Axis("Most nodes down", ",d", whole=True, zero=True),
        marks,
        shape="step-after",
    )
