"""Every input of a plan, with where it came from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from spareplan.fleet.figures import Figure, Interval, Origin
from spareplan.planning.inputs.cluster import Inputs
from spareplan.planning.inputs.pool import PoolInputs
from spareplan.planning.inputs.workloads import WorkloadInputs
from spareplan.planning.model.interruptions import renews
from spareplan.spec.workloads import Batch, Inference, Training
from spareplan.system import words
from spareplan.system.units import DAY

T = TypeVar("T")


@dataclass(frozen=True)
class Assumption:
    """One input, in words."""

    name: str
    value: str
    origin: Origin
    source: str


def assumptions(inputs: Inputs) -> tuple[Assumption, ...]:
    rows = []
    for pool in inputs.pools:
        prefix = f"{pool.name}: " if len(inputs.pools) > 1 else ""
        own = (*_rates(pool), *_prices(pool), *_support(pool), *_parts(pool))
        rows += [replace(each, name=prefix + each.name) for each in own]
    if inputs.swap_s:
        rows.append(row("A swap, before the checkpoint is loaded", inputs.swap_s, words.duration))
    for pool, index in inputs.workloads():
        rows += _workload(pool, pool.workloads[index])
    if any(isinstance(workload, Training) for workload in inputs.cluster.workloads):
        rows += _storage(inputs)
    return tuple(rows)


def row(name: str, figure: Figure[T], write: Callable[[T], str]) -> Assumption:
    return Assumption(name, write(figure.value), figure.origin, figure.source)


def _rates(pool: PoolInputs) -> Iterator[Assumption]:
    history, age, factor = pool.history, pool.rates.age, pool.spec.reliability.failure_rate_factor
    fit = history.fit if history and not history.is_short and age.mean_of_year() == factor == 1 else None

    def with_interval(name: str, figure: Figure[float], days: Interval | None) -> Assumption:
        value = words.duration(figure.value)
        if figure.origin is Origin.FITTED and days:
            value += f" (95%: {words.duration(days.low * DAY)} to {words.duration(days.high * DAY)})"
        return Assumption(name, value, figure.origin, figure.source)

    yield with_interval(
        "Node MTBF", pool.rates.node_mtbf_s, (fit.trend or fit).node_mtbf_interval_days if fit else None
    )
    yield with_interval(
        "Node repair", pool.rates.node_repair_s, fit.repair_mean_interval_days if fit else None
    )
    if factor != 1:
        yield row("Failure rates include a factor of", Figure(factor), words.number)
    if history:
        origin, source = (
            (Origin.GIVEN, "")
            if history.nodes_stated
            else (Origin.ASSUMED, "all; give history.nodes if the log covers fewer")
        )
        yield Assumption("Nodes that the log covers", f"{history.outages.nodes:,}", origin, source)
    hazards = pool.spec.reliability.hazards
    fitted = (Origin.FITTED, f"the trend in {history.source}" if history else "")
    if age.growth_per_year:
        origin, source = (Origin.GIVEN, "") if hazards.ageing else fitted
        yield Assumption("Wear: failures rise each year by", words.share(age.growth_per_year), origin, source)
    if age.early_extra:
        origin, source = (Origin.GIVEN, "") if hazards.early_failures else fitted
        value = (
            f"{words.number(1 + age.early_extra)} times the settled rate at first, fading over "
            f"{words.duration(age.fade_s)}"
        )
        yield Assumption("Early failures", value, origin, source)


def _prices(pool: PoolInputs) -> Iterator[Assumption]:
    spec, costs = pool.spec, pool.spec.costs
    if spec.layout.preset_rack_nodes:
        yield row("Nodes in a rack", spec.layout.preset_rack_nodes, str)
    yield row("GPUs in a node", spec.gpus_per_node, str)
    yield row("Worth of a GPU-hour", costs.gpu_hour, pool.money)
    yield row("Price of a node", costs.node, pool.money)
    yield row("Purchases are spread over", costs.amortise_over_s, words.duration)
    if costs.discount_rate:
        yield row("Discount rate", Figure(costs.discount_rate), words.share)
    if costs.kwh:
        yield row("Price of a kilowatt-hour", Figure(costs.kwh), pool.money)
        yield row("Power of a spare node", costs.spare_power_w, words.power)
    if costs.labour_hour:
        yield row("An hour of labour", Figure(costs.labour_hour), pool.money)
        yield row("Labour for a repair", costs.labour_per_repair_s, words.duration)
    if spec.kit.budget is not None:
        yield row("Kit budget", Figure(spec.kit.budget), pool.money)
    elif pool.parts:
        scope = "" if spec.kit.fill_rate.given else ", for redundant parts and lifetime buys"
        yield row(f"Kit fill rate{scope}", spec.kit.fill_rate, words.share)
    if pool.in_service_until.given or spec.support or any(part.end_of_sale for part in pool.parts):
        yield row("In service until", pool.in_service_until, str)


def _support(pool: PoolInputs) -> Iterator[Assumption]:
    if support := pool.spec.support:
        value = (
            f"{words.duration(support.turnaround_s)} turnaround, {pool.money(support.fee_per_year)} a year"
        )
        yield Assumption(
            "Support", value + (f", until {support.until}" if support.until else ""), Origin.GIVEN, ""
        )


def _parts(pool: PoolInputs) -> Iterator[Assumption]:
    if pool.parts and pool.spec.kit.lead_time_factor != 1:
        yield row("Lead times include a factor of", Figure(pool.spec.kit.lead_time_factor), words.number)
    for part in pool.parts:
        swap = "usual repair" if part.swap_time_s is None else f"swap {words.duration(part.swap_time_s)}"
        repaired = part.cost_per_failure != part.unit_cost
        price = pool.money(part.unit_cost) + f" ({pool.money(part.cost_per_failure)} to repair)" * repaired
        value = (
            f"{words.number(part.per_node)} a node, "
            f"{words.share(part.annual_failure_rate or 0)} fail a year, "
            f"{price}, lead time {words.duration(part.lead_time_s)}, "
            f"{'redundant' if part.redundant else swap + ', stops its rack' * part.stops_rack}"
        )
        yield Assumption(f"Part: {part.name}", value, part.origin, part.source)


def _workload(pool: PoolInputs, workload: WorkloadInputs) -> Iterator[Assumption]:
    if isinstance(spec := workload.spec, Training):
        yield from _training(spec, workload)
    elif isinstance(spec, Inference):
        yield from _inference(spec, pool)
    else:
        yield from _batch(spec)
    if sla := spec.sla:
        yield row(f"{spec.name}: the SLA's window", sla.window_s, words.duration)
        yield row(f"{spec.name}: accepted chance of a breach", sla.risk, words.share)


def _batch(work: Batch) -> Iterator[Assumption]:
    yield row(f"{work.name}: length of a job", work.job_length_s, words.duration)
    yield row(f"{work.name}: restart", work.restart_s, words.duration)
    if work.target:
        yield row(f"{work.name}: target", work.target, words.share)


def _training(job: Training, workload: WorkloadInputs) -> Iterator[Assumption]:
    yield row(f"{job.name}: target", job.target, words.share)
    yield row(f"{job.name}: restart", job.restart_s, words.duration)
    if job.requeues:
        yield row(f"{job.name}: wait in the queue after a failure", job.requeue_wait_s, words.duration)
    if job.one_allocation and any(renews(job, size) for size in workload.speeds):
        yield row(
            f"{job.name}: getting spares back", job.one_allocation, lambda _: "by taking its nodes anew"
        )
        yield row(f"{job.name}: wait in the queue with no spare", job.requeue_wait_s, words.duration)
    if job.crash_mtbf_s:
        yield row(f"{job.name}: one node's time between crashes", job.crash_mtbf_s, words.duration)
        yield row(f"{job.name}: restart after a crash", job.crash_restart_s or job.restart_s, words.duration)
    yield row(f"{job.name}: checkpoint size", job.checkpoint.size_bytes, words.size)
    yield row(f"{job.name}: checkpoint stall", job.checkpoint.stall_s, words.duration)
    yield row(f"{job.name}: checkpoint persist time", job.checkpoint.persist_s, words.duration)
    if max(workload.speeds) > 1:
        yield row(f"{job.name}: speed across racks", job.cross_rack_speed, words.share)
        for given, origin, source in (
            (True, Origin.GIVEN, ""),
            (
                False,
                Origin.ASSUMED,
                "falls with each halving of the rack; measure it and give speed_by_slice",
            ),
        ):
            sizes = [size for size in workload.speeds if (size in job.speed_by_slice) == given]
            if speeds := ", ".join(f"{size}: {words.share(workload.speeds[size])}" for size in sizes):
                yield Assumption(f"{job.name}: speed by slice", speeds, origin, source)


def _inference(service: Inference, pool: PoolInputs) -> Iterator[Assumption]:
    yield row(f"{service.name}: availability", service.availability, words.share)
    yield row(f"{service.name}: failover", service.failover_s, words.duration)
    if service.nodes_per_replica > 1:
        yield row(f"{service.name}: restart", service.restart_s, words.duration)
    cost = Figure(service.nodes * pool.node_hour, Origin.ASSUMED, "the worth of its GPU-hours")
    if service.downtime_cost_per_hour is not None:
        cost = Figure(service.downtime_cost_per_hour)
    yield row(f"{service.name}: an hour of downtime", cost, pool.money)


def _storage(inputs: Inputs) -> Iterator[Assumption]:
    for tier in inputs.cluster.storage:
        name = f"{tier.name.capitalize()} storage"
        yield row(f"{name}: copies kept", tier.keep, str)
        if tier.every_s:
            yield row(f"{name}: least time between copies", tier.every_s, words.duration)
        if tier.bandwidth_bytes_per_s:
            yield row(f"{name}: bandwidth", Figure(tier.bandwidth_bytes_per_s), words.bandwidth)
        elif tier.within_s:
            yield row(f"{name}: time for one copy", tier.within_s, words.duration)
