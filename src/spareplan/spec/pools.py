"""The cluster file's `pools`: sets of like nodes, each with its own price, failure rates, parts and dates.

The file's top-level sections are every pool's defaults. A file with no `pools` has one pool: the cluster.
"""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING, TypeVar

from pydantic import Field

from spareplan.fleet.figures import Figure, Origin
from spareplan.fleet.parts import Part
from spareplan.fleet.racks import Rack, Topology
from spareplan.formats import hostlist
from spareplan.spec import values as v
from spareplan.spec.costs import CostKeys, CostSpec, read_costs
from spareplan.spec.parts import KitKeys, KitPolicy, PartsSource, read_cluster_parts
from spareplan.spec.preset import Defaults, Preset
from spareplan.spec.racks import ClusterKeys, NodeKeys, RackLayout, read_layout
from spareplan.spec.reliability import (
    Reliability,
    ReliabilityKeys,
    check_rates,
    read_hazards,
    read_reliability,
)
from spareplan.spec.section import Section
from spareplan.spec.source import ClusterSource
from spareplan.spec.support import Support, SupportKeys, read_support
from spareplan.system import words
from spareplan.system.errors import InputError, quoted
from spareplan.system.limits import MAX_NODES

if TYPE_CHECKING:
    from spareplan.spec.cluster_file import ClusterFile

MOST_POOLS = 50
_LEAST_INFERRED_RATE = 3.0
"""Below this, a price says more about the hardware than about the currency."""
PresetLoader = Callable[[str | None], Preset]
SectionT = TypeVar("SectionT", bound=Section)


class PoolKeys(NodeKeys):
    """The keys of one entry of `pools`."""

    name: v.Name
    """What the pool is called; no two may share a name."""
    preset: v.PresetName | None = None
    """Figures for whatever the pool and the top-level sections leave out."""
    hosts: v.FilePaths = ()
    """Its nodes, as Slurm hostlists. They also pick the pool's rows of the fault log."""
    costs: CostKeys = Field(default_factory=CostKeys)
    """Its prices, over those of the top level."""
    reliability: ReliabilityKeys = Field(default_factory=ReliabilityKeys)
    """How its nodes fail, over what the top level says."""
    parts: PartsSource | None = Field(default_factory=lambda: None)
    """Its parts, in place of those of the top level."""
    kit: KitKeys = Field(default_factory=KitKeys)
    """How to size its stock of parts, over what the top level says."""
    support: SupportKeys | None = Field(default_factory=lambda: None)
    """Its warranty or support contract, in place of that of the top level."""


@dataclass(frozen=True)
class Pool:
    """A set of like nodes, checked and with its defaults filled in."""

    name: str
    preset: str | None
    layout: RackLayout
    hosts: tuple[str, ...]
    """The names by which a fault log knows its nodes; empty if the file only counts them."""
    gpus_per_node: Figure[int]
    costs: CostSpec
    reliability: Reliability
    parts: tuple[Part, ...]
    """The file's parts, or else the preset's."""
    shelves: tuple[str, ...]
    """For each part, its name in the site's kit. Pools that name the same shelf share its stock."""
    kit: KitPolicy
    support: Support | None
    in_service_from: date | None
    in_service_until: date | None
    notes: tuple[str, ...]
    """Defaults that suit this pool badly, such as prices in another currency."""

    @property
    def nodes(self) -> int:
        return self.layout.topology.node_count


def with_exchange_rate(file: ClusterFile, load_preset: PresetLoader) -> ClusterFile:
    """The file with `costs.per_dollar`, if its own prices show that its currency is far from the dollar.

    Left as they are, the presets' prices would be a hundredth of the truth in yen or rupees.
    """
    if file.costs.per_dollar or file.costs.is_near_the_dollar:
        return file
    priced = [(it.costs, it.preset or file.preset) for it in file.pools] + [(file.costs, file.preset)]
    ratios = [
        stated / Defaults(load_preset(preset), "").figure(f"costs.{key}", None).value
        for costs, preset in priced
        for key in ("node", "gpu_hour")
        if (stated := getattr(costs, key))
    ]
    if not ratios or (rate := statistics.median(ratios)) < _LEAST_INFERRED_RATE:
        return file
    costs = file.costs.model_copy(update={"per_dollar": float(f"{rate:.2g}")})
    return file.model_copy(update={"costs": costs})


def read_pools(file: ClusterFile, load_preset: PresetLoader, source: ClusterSource) -> tuple[Pool, ...]:
    """The file's pools, or else the whole cluster as one."""
    if not file.pools:
        if "cluster" not in file.model_fields_set:
            raise source.error((), "cluster is missing", "Add it, with racks, nodes or topology under it.")
        return (_read_pool(file.name or source.path.stem, file, (), load_preset, source),)
    source.check_unique("pools", [keys.name for keys in file.pools])
    for key in ("racks", "nodes"):
        if getattr(file.cluster, key) is not None:
            problem = f"cluster.{key} and pools each give the cluster's size"
            raise source.error(("cluster", key), problem, "Remove it: the pools take its place.")
    pools = []
    for index, keys in enumerate(file.pools):
        inside = source.within_pool(index)
        alone = _with_defaults(keys, file, inside)
        pool = _read_pool(keys.name, alone, _hosts(keys, inside), load_preset, inside)
        pools.append(_apart_from_other_pools(pool) if len(file.pools) > 1 else pool)
    _check_nodes(pools, source)
    pools = _sharing_the_budget(pools, file)
    return _with_shelves(pools, file, source) if len(pools) > 1 else tuple(pools)


def _read_pool(
    name: str, file: ClusterFile, hosts: tuple[str, ...], load_preset: PresetLoader, source: ClusterSource
) -> Pool:
    """Read a file that describes only this pool."""
    keys, fill = file.cluster, Defaults(load_preset(file.preset), source.path.name)
    layout = _layout_of_hosts(keys, hosts, fill, source) if hosts else read_layout(keys, fill.preset, source)
    reliability = read_reliability(file, layout.topology.node_count, fill, source)
    kit = KitPolicy(
        fill.figure("kit.fill_rate", file.kit.fill_rate), file.kit.budget, file.kit.lead_time_factor
    )
    parts = read_cluster_parts(file, fill, source)
    if (factor := kit.lead_time_factor) != 1:
        # In whole seconds, so that 0.0333333333 of 60 days is 2 days, and not just under.
        parts = tuple(replace(it, lead_time_s=float(round(it.lead_time_s * factor))) for it in parts)
    check_rates(file, reliability, parts, source)
    if keys.in_service_from and keys.in_service_until and keys.in_service_from >= keys.in_service_until:
        problem = f"it enters service on {keys.in_service_from}, and leaves it on {keys.in_service_until}"
        raise source.error(("cluster", "in_service_from"), problem, "Check both dates.")
    gpus_per_node = fill.figure("cluster.gpus_per_node", keys.gpus_per_node)
    named = hosts or keys.topology is not None
    return Pool(
        name=name,
        preset=file.preset,
        layout=layout,
        hosts=tuple(node for rack in layout.topology.racks for node in rack.nodes) if named else (),
        gpus_per_node=gpus_per_node,
        costs=read_costs(file.costs, gpus_per_node.value, fill),
        reliability=replace(reliability, hazards=read_hazards(file, layout, parts, source)),
        parts=parts,
        shelves=tuple(part.name for part in parts),
        kit=kit,
        support=read_support(file.support, parts, source),
        in_service_from=keys.in_service_from,
        in_service_until=keys.in_service_until,
        notes=tuple(_unsuitable_defaults(file, fill)),
    )


def _with_defaults(keys: PoolKeys, file: ClusterFile, source: ClusterSource) -> ClusterFile:
    """The file as it would be written for this pool alone."""
    if "currency" in keys.costs.model_fields_set and keys.costs.currency != file.costs.currency:
        problem = "a pool cannot have a currency of its own"
        raise source.error(("costs", "currency"), problem, "Give costs.currency once, at the top level.")
    if file.cluster.topology and not (keys.hosts or keys.topology):
        problem = f"nothing says which nodes of cluster.topology are in the pool {quoted(keys.name)}"
        raise source.error(("cluster",), problem, "Give the pool its hosts.")
    if not (keys.hosts or keys.topology or keys.nodes or keys.racks):
        problem = f"the pool {quoted(keys.name)} has no size"
        raise source.error(("cluster",), problem, "Give it hosts, nodes, racks or topology.")
    own = {name: getattr(keys, name) for name in NodeKeys.model_fields if name in keys.model_fields_set}
    site_wide = {key: getattr(file.costs, key) for key in keys.costs.to_fill_in}
    return file.model_copy(
        update={
            "preset": keys.preset or file.preset,
            "cluster": file.cluster.model_copy(update=own),
            "costs": _overlaid(file.costs, keys.costs).model_copy(update=site_wide),
            "reliability": _overlaid(file.reliability, keys.reliability),
            "history": None if keys.reliability.history else file.history,
            "parts": file.parts if keys.parts is None else keys.parts,
            "kit": _overlaid(file.kit, keys.kit),
            "support": keys.support or file.support,
        }
    )


def _overlaid(defaults: SectionT, own: SectionT) -> SectionT:
    return defaults.model_copy(update={name: getattr(own, name) for name in own.model_fields_set})


def _hosts(keys: PoolKeys, source: ClusterSource) -> tuple[str, ...]:
    try:
        return tuple(dict.fromkeys(hostlist.expand(",".join(keys.hosts)))) if keys.hosts else ()
    except InputError as error:
        raise source.error(("hosts",), f"hosts: {error.problem}", error.hint) from None


def _layout_of_hosts(
    keys: ClusterKeys, hosts: tuple[str, ...], fill: Defaults, source: ClusterSource
) -> RackLayout:
    """The hosts in the racks that a topology gives them, or else filling racks in their own order."""
    if keys.nodes not in (None, len(hosts)):
        problem = f"nodes is {keys.nodes:,}, but hosts names {len(hosts):,}"
        raise source.error(("cluster", "nodes"), problem, "Remove nodes: the hosts take its place.")
    if keys.topology is None:
        layout = read_layout(keys.model_copy(update={"nodes": len(hosts)}), fill.preset, source)
        names = iter(hosts)
        racks = [Rack(rack.name, tuple(next(names) for _ in rack.nodes)) for rack in layout.topology.racks]
        return replace(layout, topology=Topology(tuple(racks)))
    uncounted = keys.model_copy(update={"nodes": None, "racks": None})
    whole, wanted = read_layout(uncounted, fill.preset, source).topology, set(hosts)
    racks = [Rack(rack.name, tuple(node for node in rack.nodes if node in wanted)) for rack in whole.racks]
    if unknown := sorted(wanted.difference(*(rack.nodes for rack in racks))):
        problem = f"the topology lacks {words.count(len(unknown), 'host')}: {words.some(unknown)}"
        raise source.error(("hosts",), problem, "Check the hosts against the topology.")
    return RackLayout(Topology(tuple(rack for rack in racks if rack.nodes), whole.notes), from_topology=True)


def _apart_from_other_pools(pool: Pool) -> Pool:
    """Put the pool's name before its notes, and before the names that were made up for racks and nodes."""
    pool = replace(pool, notes=tuple(f"{pool.name}: {note}" for note in pool.notes))
    if pool.layout.from_topology:
        return pool
    racks = (
        Rack(f"{pool.name}-{rack.name}", rack.nodes if pool.hosts else _prefixed(pool.name, rack.nodes))
        for rack in pool.layout.topology.racks
    )
    return replace(pool, layout=replace(pool.layout, topology=Topology(tuple(racks))))


def _prefixed(prefix: str, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{prefix}-{name}" for name in names)


def _check_nodes(pools: Sequence[Pool], source: ClusterSource) -> None:
    if (nodes := sum(pool.nodes for pool in pools)) > MAX_NODES:
        problem = f"the pools have {nodes:,} nodes, more than the limit of {MAX_NODES:,}"
        raise source.error(("pools",), problem, "Check their sizes.")
    owner: dict[str, str] = {}
    for index, pool in enumerate(pools):
        for host in pool.hosts:
            if (first := owner.setdefault(host.casefold(), pool.name)) != pool.name:
                problem = f"the node {quoted(host)} is in both {quoted(first)} and {quoted(pool.name)}"
                raise source.error(("pools", index, "hosts"), problem, "Give each node one pool.")


def _sharing_the_budget(pools: Sequence[Pool], file: ClusterFile) -> list[Pool]:
    """Divide a top-level kit budget by the price of their nodes among the pools that state none."""
    worth = [
        pool.nodes * (pool.costs.node.value or 1.0) * (keys.kit.budget is None)
        for pool, keys in zip(pools, file.pools, strict=True)
    ]
    return [
        replace(pool, kit=replace(pool.kit, budget=file.kit.budget * own / sum(worth)))
        if own and file.kit.budget
        else pool
        for pool, own in zip(pools, worth, strict=True)
    ]


def _with_shelves(pools: Sequence[Pool], file: ClusterFile, source: ClusterSource) -> tuple[Pool, ...]:
    """Name each part's shelf, and give every part on a shelf that shelf's stock."""
    identities = [[_identity(pool, part) for part in pool.parts] for pool in pools]
    users = Counter(identity for of_pool in identities for identity in set(of_pool))
    names: dict[object, str] = {}
    stocks: dict[object, int] = {}
    counted: set[str] = set()
    for index, (pool, keys) in enumerate(zip(pools, file.pools, strict=True)):
        for part, identity in zip(pool.parts, identities[index], strict=True):
            plain = users[identity] > 1 and part.name not in names.values()
            names.setdefault(identity, part.name if plain else f"{pool.name}/{part.name}")
            if part.stock is None:
                continue
            if keys.parts is None:
                # The top level's stock is there once, however many pools take their parts from it.
                stocks.setdefault(identity, 0 if part.name in counted else part.stock)
                counted.add(part.name)
            elif stocks.setdefault(identity, part.stock) != part.stock:
                problem = f"pools share the part {quoted(part.name)}, but give it different stocks"
                hint = "State the stock of the one shelf, or give the parts different part numbers."
                raise source.error(("pools", index, "parts"), problem, hint)
    return tuple(
        replace(
            pool,
            parts=tuple(replace(it, stock=stocks.get(key)) for it, key in zip(pool.parts, own, strict=True)),
            shelves=tuple(names[key] for key in own),
        )
        for pool, own in zip(pools, identities, strict=True)
    )


def _identity(pool: Pool, part: Part) -> object:
    """What makes two pools' parts the same: a part number, or else the file's own name and price for it.

    A preset's "gpu" may be any GPU, and what a vendor sends under contract is for that pool alone.
    """
    from_preset = part.origin in (Origin.ASSUMED, Origin.PUBLISHED)
    twins = sum(other.part_number == part.part_number for other in pool.parts)
    if from_preset or (pool.support and part.name in pool.support.parts):
        return pool.name, part.name
    return (
        part.part_number.casefold()
        if part.part_number and twins == 1
        else (part.name.casefold(), part.unit_cost)
    )


def _unsuitable_defaults(file: ClusterFile, fill: Defaults) -> Iterator[str]:
    """Where the file changes what a figure that it left out was meant for."""
    if marked := file.costs.to_fill_in:
        usual_prices = {key: file.costs.converted(fill.figure(f"costs.{key}", None)) for key in marked}
        assumed = (
            f"costs.{k} ({words.money(it.value, file.costs.currency)})" for k, it in usual_prices.items()
        )
        yield f"Prices are still to be filled in, so the plan assumes {' and '.join(assumed)}."
    prices = [f"costs.{key}" for key in ("gpu_hour", "node") if getattr(file.costs, key) is None]
    prices += ["parts"] if file.preset and file.parts is None else []
    if prices and not file.costs.is_in_dollars:
        yield (
            f"Default prices are in US dollars, each taken as {words.number(file.costs.per_dollar or 1)} "
            f"{file.costs.currency}. Set that rate with costs.per_dollar, or state {', '.join(prices)}."
        )
    usual: int = fill.figure("cluster.gpus_per_node", None).value
    sized = ["costs.node"] if file.costs.node is None else []
    if file.preset and not (file.reliability.node_mtbf or file.reliability.history or file.history):
        sized.append("reliability.node_mtbf")
    if sized and file.cluster.gpus_per_node not in (None, usual):
        yield (
            f"The defaults are for a node of {words.count(usual, 'GPU')}, not {file.cluster.gpus_per_node}: "
            f"state {' and '.join(sized)}."
        )
