"""The fleet's weeks: goodput, outages and the cost of failures, beside what the plan's rates predict.

A week begins on Monday at 00:00 UTC. Each figure rests on evidence of its own, and is None without it:

| Figure | Evidence |
|---|---|
| Goodput, interruptions, lost work | Runs whose output showed their steps |
| Outages, nodes out of service | The time for which `serve` watched |
| Parts | The kit's records, from the first one on |

A planned figure covers the same evidence as the measured one, so that the two can be compared in a week that
was only partly seen. Only the events of the weeks that are asked for are read.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import compress

import numpy as np

from spareplan.control.nodes.outages import NodeOutage, OutageBlame, outages_since
from spareplan.control.supervisor.account import generation_events
from spareplan.engines.runs.catalog import StoredRun
from spareplan.fleet.figures import Origin
from spareplan.formats.planned_work import names_a_failure, names_planned_work
from spareplan.history.journals import Span, watched_spans
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import GenerationEvent, PartEvent, PartEventKind, WatchSpan
from spareplan.journal.paging import EventFilter
from spareplan.planning.inputs.cluster import Inputs
from spareplan.planning.plan import Plan
from spareplan.system import words
from spareplan.system.errors import InputError
from spareplan.system.units import DAY, HOUR, YEAR

USUAL_WEEKS, MOST_WEEKS = 12, 104
_WEEK_S = 7 * DAY
_NEARLY_ALL = 0.99
_COSTLIEST = 10
_FAILURES = (OutageBlame.NODE, OutageBlame.FACILITY)


@dataclass(frozen=True)
class FailureCost:
    """What failures cost in some weeks, in the cluster file's currency."""

    lost_work: float | None = None
    """The GPU-hours of runs that made no step that was kept."""
    nodes_out: float | None = None
    """The GPU-hours of nodes that were out of service."""
    parts: float | None = None
    total: float | None = None
    """The sum of those that are known."""


@dataclass(frozen=True)
class WeekFigures:
    """One week, or all the weeks together. The present week counts until now."""

    first_day: date
    last_day: date
    watched: float
    """The share of its time for which `serve` watched."""
    run_node_s: float
    """The time of the runs whose steps were seen, times their workers."""
    goodput: float | None
    interruptions: int | None
    outages: int | None
    planned_outages: float | None
    down_node_s: float | None
    planned_down_node_s: float | None
    cost: FailureCost
    planned_cost: FailureCost
    cost_is_complete: bool
    """False if a part of the cost or of the time is unknown, so that the true cost may be higher."""


@dataclass(frozen=True)
class TroubledNode:
    """What one node's failures took, over all the weeks."""

    name: str
    outages: int
    down_s: float
    interruptions: int
    lost_node_s: float
    """Its own time out of service, and the time that runs lost to it, times their workers."""


@dataclass(frozen=True)
class FigureOrigin:
    """Where one kind of figure comes from."""

    figure: str
    origin: Origin
    source: str


@dataclass(frozen=True)
class FleetWeeks:
    """The result of `journal weeks`."""

    at: datetime
    currency: str | None
    """None without a plan, and so without prices."""
    planned_goodput: float | None
    weeks: tuple[WeekFigures, ...]
    """Oldest first."""
    overall: WeekFigures
    nodes: tuple[TroubledNode, ...]
    """The ten whose failures took most."""
    origins: tuple[FigureOrigin, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _RunTime:
    """One generation's wall time, and the stretch of it over which its kept steps were spread."""

    event: GenerationEvent
    wall: Span
    stepping: Span


@dataclass(frozen=True)
class _Evidence:
    """All that is on record of the weeks."""

    runs: Sequence[_RunTime]
    watched: Sequence[Span]
    watched_nodes: int
    outages: Sequence[NodeOutage]
    parts: Sequence[PartEvent]
    kit_kept_from: float | None


class _Prices:
    """The plan's prices and rates. A node or a run that no pool claims is priced as one of the main pool."""

    def __init__(self, inputs: Inputs, plan: Plan) -> None:
        self.plan, self._main = plan, inputs.main_pool.node_hour
        self._of_node = {host: pool.node_hour for pool in inputs.pools for host in pool.spec.hosts}
        self._of_workload = {it.name: pool.node_hour for pool in inputs.pools for it in pool.workloads}
        self.names_every_node = all(pool.spec.hosts for pool in inputs.pools)
        self.of_part = {part.name: part.unit_cost for part in plan.parts}
        self.parts_per_s = sum(part.failures_per_year * part.unit_cost for part in plan.parts) / YEAR
        hourly = {pool.name: pool.node_hour for pool in inputs.pools}
        out = sum(pool.nodes * pool.unavailability * hourly[pool.name] for pool in plan.pools)
        self.out_per_node_s = out / plan.nodes / HOUR
        trained = [it for it in plan.workloads if it.kind == "training" and it.goodput is not None]
        nodes = sum(it.nodes for it in trained)
        self.goodput = sum(it.nodes * (it.goodput or 0.0) for it in trained) / nodes if nodes else None

    def covers(self, node: str) -> bool:
        return node in self._of_node or not self.names_every_node

    def node_s(self, node: str) -> float:
        return self._of_node.get(node, self._main) / HOUR

    def run_node_s(self, name: str) -> float:
        return self._of_workload.get(name, self._main) / HOUR


def read_weeks(
    journal: JournalDatabase,
    runs: Iterable[StoredRun],
    planned: tuple[Inputs, Plan] | None,
    now: float,
    weeks: int = USUAL_WEEKS,
) -> FleetWeeks:
    """The last so many weeks, with the present one. `runs` add what they have not journalled."""
    today = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    since = (today - timedelta(days=today.weekday(), weeks=weeks - 1)).timestamp()
    prices = _Prices(*planned) if planned else None
    evidence = _read_evidence(journal, runs, planned[0] if planned else None, prices, since, now)
    starts = [since + week * _WEEK_S for week in range(weeks)]
    figures = tuple(_week(evidence, prices, (start, min(start + _WEEK_S, now))) for start in starts)
    return FleetWeeks(
        at=datetime.fromtimestamp(int(now), UTC),
        currency=prices.plan.currency if prices else None,
        planned_goodput=prices.goodput if prices else None,
        weeks=figures,
        overall=_overall(figures, sum(_overlap_s(it, (since, now)) for it in evidence.watched), now - since),
        nodes=_troubled_nodes(evidence, (since, now)),
        origins=tuple(_origins(planned[0] if planned else None, prices)),
        notes=tuple(_notes(evidence, prices)),
    )


def _read_evidence(
    journal: JournalDatabase,
    runs: Iterable[StoredRun],
    inputs: Inputs | None,
    prices: _Prices | None,
    since: float,
    now: float,
) -> _Evidence:
    has_journal = journal.path.exists()
    journalled = journal.read(GenerationEvent, since=since) if has_journal else []
    generations: dict[tuple[object, int], GenerationEvent] = {
        (each.instance, each.generation): each for each in journalled
    }
    for run in runs:
        with suppress(InputError):
            if (history := run.history()).written_at >= since:
                failed = bool((ending := run.roster().ending) and ending.status)
                own = generation_events(history, run.spec, history.written_at, failed=failed)
                generations.update(((each.instance, each.generation), each) for each in own)
    watches = [it for it in (journal.watches() if has_journal else ()) if it.last_at >= since]
    outages = outages_since(inputs.cluster if inputs else None, journal, since)
    parts = journal.read(PartEvent, since=since) if has_journal else []
    earlier = has_journal and journal.search(EventFilter(PartEvent.kinds(), until=since), 1)
    return _Evidence(
        runs=list(_run_times(generations)),
        watched=watched_spans(watches),
        watched_nodes=max((it.nodes for it in watches), default=0),
        outages=[
            it
            for it in _unplanned(outages, watches)
            if it.blame in _FAILURES and (not prices or prices.covers(it.node))
        ],
        parts=parts,
        kit_kept_from=since if earlier else parts[0].at if parts else None,
    )


def _unplanned(outages: Sequence[NodeOutage], watches: Sequence[WatchSpan]) -> Sequence[NodeOutage]:
    """Without planned work on many nodes at once, which the plan's rates and the dashboard leave out too."""
    planned = [it for it in outages if names_planned_work(it.cause) and not names_a_failure(it.cause)]
    if not planned or not watches:
        return outages
    from spareplan.history.corrections import in_a_campaign  # SciPy is slow to import.

    window = min(it.first_at for it in watches), max(it.last_at for it in watches)
    start_s, end_s = np.array([(it.start_s, it.end_s) for it in planned], dtype=np.float64).T
    campaigns = set(compress(planned, in_a_campaign(start_s, end_s, *window)))
    return [it for it in outages if it not in campaigns]


def _run_times(generations: dict[tuple[object, int], GenerationEvent]) -> Iterator[_RunTime]:
    """What an interruption cost lies around its stop, and so in the week in which it happened."""
    for (run, number), each in generations.items():
        wall_s, started_at = each.ran_s if each.wall_s is None else each.wall_s, each.at - each.ran_s
        before = generations.get((run, number - 1))
        from_at = before.at if before else started_at if number == 1 else each.at - wall_s
        kept_until = each.at - (each.noticing_s or 0.0) - (each.redone_s or 0.0)
        yield _RunTime(each, (from_at, from_at + wall_s), (started_at, max(started_at, kept_until)))


def _overlap_s(one: Span, other: Span) -> float:
    return max(0.0, min(one[1], other[1]) - max(one[0], other[0]))


def _week(evidence: _Evidence, prices: _Prices | None, week: Span) -> WeekFigures:
    runs = [it for it in evidence.runs if _overlap_s(it.wall, week)]
    run_node_s = kept_node_s = worth = kept_worth = 0.0
    for run in runs:
        if (each := run.event).kept_s is not None:
            wall_s, (began_at, ended_at) = _overlap_s(run.wall, week), run.stepping
            kept_s = min(
                wall_s, each.kept_s * _overlap_s(run.stepping, week) / max(ended_at - began_at, 1e-9)
            )
            price = each.workers * prices.run_node_s(each.name) if prices else 0.0
            run_node_s, kept_node_s = run_node_s + each.workers * wall_s, kept_node_s + each.workers * kept_s
            worth, kept_worth = worth + price * wall_s, kept_worth + price * kept_s

    watched = [(max(a, week[0]), min(b, week[1])) for a, b in evidence.watched if _overlap_s((a, b), week)]
    watched_s = sum(last - first for first, last in watched)
    down_s = [(it.node, _down_s(it, watched)) for it in evidence.outages if it.end_s > week[0]]
    began = sum(any(a <= it.start_s < b for a, b in watched) for it in evidence.outages)

    cost = planned_cost = FailureCost()
    planned_outages = planned_down_s = None
    if prices:
        plan = prices.plan
        node_s = watched_s * (plan.nodes if prices.names_every_node else evidence.watched_nodes)
        if watched:
            planned_outages = node_s / DAY / (plan.node_mtbf_days + plan.repair_mean_days)
            planned_down_s = node_s * plan.unavailability
        recorded = [it for it in evidence.parts if week[0] <= it.at < week[1]]
        used = (it for it in recorded if it.kind is PartEventKind.USED)
        kit_s = 0.0 if evidence.kit_kept_from is None else _overlap_s((evidence.kit_kept_from, week[1]), week)
        knows_parts = bool(kit_s and (watched or recorded))
        cost = _cost(
            worth - kept_worth if run_node_s else None,
            sum(seconds * prices.node_s(node) for node, seconds in down_s) if watched else None,
            sum(it.quantity * prices.of_part.get(it.part, 0.0) for it in used) if knows_parts else None,
        )
        planned_cost = _cost(
            worth * (1 - prices.goodput) if run_node_s and prices.goodput is not None else None,
            node_s * prices.out_per_node_s if watched else None,
            kit_s * prices.parts_per_s if knows_parts else None,
        )
    first_day, share = datetime.fromtimestamp(week[0], UTC).date(), watched_s / max(week[1] - week[0], 1.0)
    return WeekFigures(
        first_day=first_day,
        last_day=first_day + timedelta(days=6),
        watched=min(1.0, share),
        run_node_s=run_node_s,
        goodput=kept_node_s / run_node_s if run_node_s else None,
        interruptions=sum(1 for it in runs if it.event.cause and week[0] < it.event.at <= week[1])
        if runs
        else None,
        outages=began if watched else None,
        planned_outages=planned_outages,
        down_node_s=sum(seconds for _, seconds in down_s) if watched else None,
        planned_down_node_s=planned_down_s,
        cost=cost,
        planned_cost=planned_cost,
        cost_is_complete=share >= _NEARLY_ALL
        and None not in vars(cost).values()
        and all(it.event.kept_s is not None for it in runs),
    )


def _down_s(outage: NodeOutage, watched: Sequence[Span]) -> float:
    return sum(_overlap_s((outage.start_s, outage.end_s), span) for span in watched)


def _cost(lost_work: float | None, nodes_out: float | None, parts: float | None) -> FailureCost:
    return FailureCost(lost_work, nodes_out, parts, _known_sum((lost_work, nodes_out, parts)))


def _known_sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _overall(weeks: Sequence[WeekFigures], watched_s: float, length_s: float) -> WeekFigures:
    def summed(costs: Sequence[FailureCost]) -> FailureCost:
        return FailureCost(*map(_known_sum, zip(*(vars(cost).values() for cost in costs), strict=True)))

    def counted(counts: Iterable[int | None]) -> int | None:
        return None if (total := _known_sum(counts)) is None else int(total)

    run_node_s = sum(it.run_node_s for it in weeks)
    return WeekFigures(
        first_day=weeks[0].first_day,
        last_day=weeks[-1].last_day,
        watched=min(1.0, watched_s / max(length_s, 1.0)),
        run_node_s=run_node_s,
        goodput=sum(it.run_node_s * (it.goodput or 0.0) for it in weeks) / run_node_s if run_node_s else None,
        interruptions=counted(it.interruptions for it in weeks),
        outages=counted(it.outages for it in weeks),
        planned_outages=_known_sum(it.planned_outages for it in weeks),
        down_node_s=_known_sum(it.down_node_s for it in weeks),
        planned_down_node_s=_known_sum(it.planned_down_node_s for it in weeks),
        cost=summed([it.cost for it in weeks]),
        planned_cost=summed([it.planned_cost for it in weeks]),
        cost_is_complete=all(it.cost_is_complete for it in weeks),
    )


def _troubled_nodes(evidence: _Evidence, period: Span) -> tuple[TroubledNode, ...]:
    watched = [(max(first, period[0]), last) for first, last in evidence.watched]
    outages, interruptions = Counter[str](), Counter[str]()
    down_s, lost_s = defaultdict[str, float](float), defaultdict[str, float](float)
    for outage in (it for it in evidence.outages if it.blame is OutageBlame.NODE):
        if seconds := _down_s(outage, watched):
            outages[outage.node] += 1
            down_s[outage.node] += seconds
    for each in (run.event for run in evidence.runs):
        if each.node and each.at >= period[0]:
            interruptions[each.node] += 1
            lost_s[each.node] += each.workers * (each.lost_s or 0.0)
    nodes = (
        TroubledNode(name, outages[name], down_s[name], interruptions[name], down_s[name] + lost_s[name])
        for name in {*outages, *interruptions}
    )
    return tuple(sorted(nodes, key=lambda node: (-node.lost_node_s, node.name))[:_COSTLIEST])


def _origins(inputs: Inputs | None, prices: _Prices | None) -> Iterator[FigureOrigin]:
    yield FigureOrigin(
        "Goodput and lost work",
        Origin.MEASURED,
        "The steps that runs printed, with each run weighted by its workers. Other jobs do not count.",
    )
    yield FigureOrigin(
        "Outages and nodes out",
        Origin.MEASURED,
        "The scheduler's states, while `spareplan serve` watched. Drills, excluded causes and planned work "
        "on many nodes at once do not count.",
    )
    if inputs is None or prices is None:
        return
    yield FigureOrigin("Parts", Origin.MEASURED, "The parts that were recorded as used, at their unit cost.")
    for pool in inputs.pools:
        of_pool, price, rates = (
            f" ({pool.name})" * (len(inputs.pools) > 1),
            pool.spec.costs.gpu_hour,
            pool.rates,
        )
        for name, figure, text in (
            ("A GPU-hour", price, pool.money(price.value)),
            ("The plan's node MTBF", rates.node_mtbf_s, words.duration(rates.node_mtbf_s.value)),
            ("The plan's repair time", rates.node_repair_s, words.duration(rates.node_repair_s.value)),
        ):
            source = f": {figure.source.rstrip('.')}" if figure.source else ""
            yield FigureOrigin(f"{name}{of_pool}", figure.origin, f"{text}{source}.")


def _notes(evidence: _Evidence, prices: _Prices | None) -> Iterator[str]:
    if prices is None:
        yield "Costs are unknown without a plan and its prices. `spareplan init` writes a cluster file."
    elif prices.goodput is None:
        yield "The cluster file has no training workload, so the plan has no goodput and no lost work."
    if unseen := {it.event.run for it in evidence.runs if it.event.kept_s is None}:
        yield (
            f"The output of {words.count(len(unseen), 'run')} does not show which steps were kept, so that "
            "time is in no goodput and no cost. `--progress` and `--checkpoints` make it known."
        )
    if not evidence.watched:
        yield "No `spareplan serve` watched in these weeks, so outages are unknown."
    if prices and evidence.kit_kept_from is None:
        yield "No part has been recorded with `spareplan kit`, so the cost of parts is unknown."
