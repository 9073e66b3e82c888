"""The cluster file's `cluster` section: its racks and nodes, from counts or from a topology file."""

from __future__ import annotations

from dataclasses import dataclass

from spareplan.fleet.figures import Figure
from spareplan.fleet.racks import Rack, Topology
from spareplan.spec import values as v
from spareplan.spec.preset import Preset
from spareplan.spec.section import Section
from spareplan.spec.source import ClusterSource
from spareplan.system import words
from spareplan.system.limits import MAX_NODES, MAX_NODES_PER_RACK


class NodeKeys(Section):
    """The keys that `cluster` shares with each of `pools`."""

    racks: v.Nodes | None = None
    """Number of racks, each of nodes_per_rack nodes."""
    nodes: v.Nodes | None = None
    """Number of nodes, spares included, in place of racks."""
    topology: v.FilePath | None = None
    """A Slurm topology or a list of Kubernetes nodes, in place of the counts."""
    nodes_per_rack: v.RackNodes | None = None
    """Nodes that share one fast domain."""
    racks_per_zone: v.Nodes | None = None
    """Consecutive racks that lose power, cooling or network together."""
    gpus_per_node: v.Gpus | None = None
    """GPUs in each node."""
    rack_label: v.FilePath | None = None
    """The Kubernetes node label that names the rack."""
    topology_name: v.Name | None = None
    """Which topology to use, when a topology.yaml holds several."""
    in_service_from: v.Day | None = None
    """The first day in service, from which early failures fall off."""
    in_service_until: v.Day | None = None
    """The last day in service. Purchases must repay themselves by then, and lifetime buys last until then."""


class ClusterKeys(NodeKeys):
    """The keys of `cluster`."""

    engine: v.EngineName | None = None
    """What schedules the jobs."""
    imex: v.Flag | None = None
    """Whether Slurm runs switch/nvidia_imex, under which a repaired node cannot rejoin a job in slices."""


@dataclass(frozen=True)
class RackLayout:
    """A cluster's racks, and whether the file or its preset says where they end."""

    topology: Topology
    racks_known: bool = True
    """False when the file gives only a node count; each node then stands as its own rack."""
    preset_rack_nodes: Figure[int] | None = None
    """The size of a rack, where the file leaves it to the preset."""
    from_topology: bool = False
    """Whether the racks' names are the site's own."""

    @property
    def largest_rack(self) -> int:
        return max(self.topology.rack_sizes)


def read_layout(keys: ClusterKeys, preset: Preset, source: ClusterSource) -> RackLayout:
    """The racks. Counts may be stated together, or beside a topology, as long as they all agree."""
    if keys.topology is not None:
        return RackLayout(_from_file(keys, keys.topology, source), from_topology=True)
    if keys.topology_name is not None:
        hint = "Add cluster.topology, or remove it."
        raise source.error(("cluster", "topology_name"), "topology_name has no topology to choose from", hint)
    usual = None if keys.nodes_per_rack else preset.get("cluster.nodes_per_rack")
    per_rack: int | None = keys.nodes_per_rack or (usual.value if usual else None)
    if keys.racks is not None and keys.nodes is not None:
        return RackLayout(
            _numbered_racks(keys.nodes, _agreed_rack(keys.racks, keys.nodes, per_rack, keys, source))
        )
    if keys.nodes is not None:
        return RackLayout(
            _numbered_racks(keys.nodes, per_rack or 1),
            racks_known=per_rack is not None,
            preset_rack_nodes=usual,
        )
    if keys.racks is None:
        raise source.error(("cluster",), "the cluster has no size", "Give racks, nodes or topology.")
    if per_rack is None:
        hint = "Add nodes_per_rack, or give nodes in place of racks."
        raise source.error(("cluster", "racks"), "the size of a rack is not known", hint)
    if keys.racks * per_rack > MAX_NODES:
        problem = f"{keys.racks:,} racks of {per_rack:,} are more than the limit of {MAX_NODES:,} nodes"
        raise source.error(("cluster", "racks"), problem, "Check both counts.")
    return RackLayout(_numbered_racks(keys.racks * per_rack, per_rack), preset_rack_nodes=usual)


def _agreed_rack(
    racks: int, nodes: int, per_rack: int | None, keys: ClusterKeys, source: ClusterSource
) -> int:
    if keys.nodes_per_rack is None and nodes % racks == 0 and nodes // racks <= MAX_NODES_PER_RACK:
        return nodes // racks
    if per_rack is not None and (racks - 1) * per_rack < nodes <= racks * per_rack:
        return per_rack
    each = f"of {per_rack:,}" if per_rack else "of one size"
    raise source.error(
        ("cluster", "nodes"),
        f"{words.count(nodes, 'node')} cannot make {words.count(racks, 'rack')} {each}",
        "Keep one of racks and nodes, or give a topology for racks that differ in size.",
    )


def _numbered_racks(nodes: int, per_rack: int) -> Topology:
    """Racks r1, r2, ... of nodes r1n01, r1n02, ...; the last rack may be short."""
    suffixes = [f"n{number:02}" for number in range(1, min(per_rack, nodes) + 1)]
    return Topology(
        tuple(
            Rack(f"r{rack}", tuple(f"r{rack}{suffix}" for suffix in suffixes[: nodes - first]))
            for rack, first in enumerate(range(0, nodes, per_rack), 1)
        )
    )


def _from_file(keys: ClusterKeys, written: str, source: ClusterSource) -> Topology:
    from spareplan.formats.topology import read_topology

    path = source.file(("cluster", "topology"), written)
    topology = read_topology(path, rack_label=keys.rack_label, name=keys.topology_name)
    for key, stated, found in (
        ("racks", keys.racks, len(topology.racks)),
        ("nodes", keys.nodes, topology.node_count),
        ("nodes_per_rack", keys.nodes_per_rack, max(topology.rack_sizes)),
    ):
        if stated not in (None, found):
            problem = f"{key} is {stated:,}, but {path.name} gives {found:,}"
            raise source.error(("cluster", key), problem, f"Remove {key}: the topology takes its place.")
    return topology
