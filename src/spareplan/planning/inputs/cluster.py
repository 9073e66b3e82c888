"""`Inputs`: the whole cluster file with its logs and drills read, and every pool settled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta

from spareplan.fleet.figures import Figure, Origin
from spareplan.history.journals import is_unwatched_journal
from spareplan.planning.inputs.history import PoolHistory, read_histories
from spareplan.planning.inputs.pool import PoolInputs
from spareplan.planning.inputs.rates import settle_rates
from spareplan.planning.inputs.workloads import WorkloadInputs, settle_workload, with_storage_speeds
from spareplan.planning.kit import check_orders_in_flight, fill_rate_stock
from spareplan.planning.measured import with_measurements
from spareplan.planning.model.outages import pool_outages
from spareplan.spec.cluster import Cluster
from spareplan.spec.pools import Pool
from spareplan.spec.workloads import Batch, Training
from spareplan.system import words
from spareplan.system.errors import InputError
from spareplan.system.units import DAY, YEAR


@dataclass(frozen=True, eq=False)
class Inputs:
    """What every part of a plan starts from."""

    cluster: Cluster
    """With measured times in place of assumed ones, and without the pools that have retired."""
    today: date
    pools: tuple[PoolInputs, ...]
    notes: tuple[str, ...]
    swap_s: Figure[float] | None
    """As measured: the part of a restart before the workers load anything."""

    @property
    def nodes(self) -> int:
        return sum(pool.nodes for pool in self.pools)

    @property
    def main_pool(self) -> PoolInputs:
        """The pool with the most GPUs, which stands for the cluster where one figure is wanted."""
        return next(pool for pool in self.pools if pool.name == self.cluster.main_pool.name)

    @property
    def node_price(self) -> float:
        """The mean over all pools."""
        return sum(pool.nodes * pool.spec.costs.node.value for pool in self.pools) / self.nodes

    def workloads(self) -> Iterator[tuple[PoolInputs, int]]:
        """Each workload's pool and its index there, in the file's order."""
        places = {
            each.name: (pool, index) for pool in self.pools for index, each in enumerate(pool.workloads)
        }
        return (places[workload.name] for workload in self.cluster.workloads)

    def money(self, amount: float) -> str:
        return words.money(amount, self.cluster.currency)


def settle(cluster: Cluster, today: date | None = None, *, measured: bool = True) -> Inputs:
    """Read the cluster's logs and fix every rate. With `measured`, drills and runs replace assumed times."""
    today = today or datetime.now(UTC).astimezone().date()
    notes, swap_s = list[str](), None
    if measured:
        found = with_measurements(cluster)
        cluster, notes, swap_s = found.cluster, list(found.notes), found.swap_s
    notes += [*cluster.topology.notes, *cluster.notes]
    histories = read_histories(cluster, main_target(cluster))
    cluster = with_storage_speeds(_without_retired_pools(cluster, today, notes))
    pools = [_settle_pool(pool, histories.get(pool.name), cluster, today, notes) for pool in cluster.pools]
    pools = [_with_stand_in_sized(pool) for pool in _sharing_crew(_sharing_shelves(pools))]
    notes += _stand_in_notes(pools)
    return Inputs(cluster, today, tuple(pools), tuple(notes), swap_s)


def main_target(cluster: Cluster) -> float:
    """The target for figures about the whole cluster: the first training job's, or the usual one."""
    return next((job.target.value for job in cluster.workloads if isinstance(job, Training)), 0.99)


def _without_retired_pools(cluster: Cluster, today: date, notes: list[str]) -> Cluster:
    retired = [pool for pool in cluster.pools if pool.in_service_until and pool.in_service_until < today]
    if len(retired) in (0, len(cluster.pools)):
        return cluster
    names = {pool.name for pool in retired}
    notes += (
        f"{it.name} retired on {it.in_service_until}, so it and its workloads are left out." for it in retired
    )
    return replace(
        cluster,
        pools=tuple(pool for pool in cluster.pools if pool.name not in names),
        workloads=tuple(workload for workload in cluster.workloads if workload.pool not in names),
    )


def _settle_pool(
    pool: Pool, history: PoolHistory | None, cluster: Cluster, today: date, notes: list[str]
) -> PoolInputs:
    start, own_notes = max(today, pool.in_service_from or today), list[str]()
    if history and _understates_failures(history, pool):
        own_notes.append(
            f"No `spareplan serve` kept {history.source}, so it holds only the outages that runs met. "
            "The plan does not take its failure rate from it."
        )
        history = None
    elif pool.reliability.history and history is None:
        own_notes.append("The log has no rows of its own, so its rates are not fitted. Give it hosts.")
    try:
        rates = settle_rates(pool, history, start, own_notes)
        check_orders_in_flight(rates.parts, pool.nodes)
    except InputError as error:
        names = [each.name for each in cluster.pools]
        line = cluster.lines.get(f"pools.{names.index(pool.name)}.parts") or cluster.lines.get("parts")
        raise error.at(cluster.path, line) from None
    if start > today:
        own_notes.append(f"It enters service on {start}, and its figures are for its first year.")
    if history and history.borrowed_from:
        own_notes.append(f"The log has no rows of its own, so those of {history.borrowed_from} stand in.")
    notes += (f"{pool.name}: {note}" if len(cluster.pools) > 1 else note for note in own_notes)
    racks = Counter(pool.layout.topology.rack_sizes)
    workloads = tuple(settle_workload(it, racks, cluster) for it in cluster.workloads if it.pool == pool.name)
    return PoolInputs(
        pool, start, _retirement(pool, start), rates, history, workloads, cluster.storage, cluster.crew
    )


def _understates_failures(history: PoolHistory, pool: Pool) -> bool:
    """A journal that only runs kept can show that nodes fail more often than a preset says, but not less."""
    log, usual = pool.reliability.history, pool.reliability.node_mtbf_s
    if log is None or usual is None or any(part.annual_failure_rate is None for part in pool.parts):
        return False
    return history.uptime_s > history.failures * usual.value and is_unwatched_journal(log.path)


def _retirement(pool: Pool, start: date) -> Figure[date]:
    if pool.in_service_until:
        return Figure(pool.in_service_until)
    days = min(pool.costs.amortise_over_s.value / DAY, (date.max - start).days)
    return Figure(start + timedelta(days=days), Origin.ASSUMED, "amortise_over, counted from today")


def _sharing_shelves(pools: Sequence[PoolInputs]) -> list[PoolInputs]:
    """Tell each pool what the others take from the shelves that it uses."""
    demands: dict[str, dict[str, float]] = {}
    for pool in pools:
        for index, shelf in enumerate(pool.spec.shelves):
            demands.setdefault(shelf, {})[pool.name] = pool.demand_per_year(index)
    return [
        replace(
            pool,
            others_demand_per_year={
                index: sum(demands[shelf].values()) - demands[shelf][pool.name]
                for index, shelf in enumerate(pool.spec.shelves)
                if len(demands[shelf]) > 1
            },
        )
        for pool in pools
    ]


def _sharing_crew(pools: Sequence[PoolInputs]) -> Sequence[PoolInputs]:
    """Leave each pool the people that the other pools' repairs do not keep busy on average."""
    if (crew := pools[0].crew) is None or len(pools) == 1:
        return pools
    busy = [
        pool.nodes
        / pool.rates.node_mtbf_s.value
        * min(pool.rates.node_repair_s.value, crew.hands_on_s or YEAR)
        for pool in pools
    ]
    return [
        replace(pool, crew=replace(crew, size=max(1, round(crew.size - sum(busy) + own))))
        for pool, own in zip(pools, busy, strict=True)
    ]


def _with_stand_in_sized(pool: PoolInputs) -> PoolInputs:
    """Cut a job that stands in for a missing workload to the most that the pool can promise.

    That is judged with every part stocked to the fill rate, so that it does not depend on today's stock.
    """
    workload = pool.workloads[0]
    if not isinstance(workload.spec, Training) or workload.spec.nodes is not None:
        return pool
    stock = tuple(fill_rate_stock(pool, index, pool.has_contract) for index in range(len(pool.parts)))
    outlook = pool_outages(pool, stock, pool.has_contract).outlook
    fitting = {size: outlook.slices_that_fit(pool.racks, size) for size in workload.speeds}
    size = max(fitting, key=lambda size: workload.speeds[size] * size * fitting[size].mean)
    nodes = size * max(1, fitting[size].floor_at(workload.target))
    return pool.with_workload(0, replace(workload, nodes=nodes, speeds={size: workload.speeds[size]}))


def _stand_in_notes(pools: Sequence[PoolInputs]) -> Iterator[str]:
    for pool in pools:
        workload: WorkloadInputs = pool.workloads[0]
        if workload.spec.nodes is not None:
            continue
        if isinstance(workload.spec, Batch):
            yield f"No workload names the pool {pool.name}, so all its nodes are taken to run batch work."
        else:
            where = f" on {pool.name}" if len(pools) > 1 else ""
            yield (
                "The file names no workload, so this plans one job of "
                f"{words.count(workload.nodes, 'node')}{where}."
            )
