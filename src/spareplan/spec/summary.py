"""What `check` says that it understood."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from spareplan.spec.cluster import Cluster, Training, Workload
from spareplan.spec.recovery_summary import recovery_sections


@dataclass(frozen=True)
class WorkloadSummary:
    name: str
    kind: str
    nodes: int | None
    """None for the job that stands in when the file names no workload."""
    slice_sizes: tuple[int, ...] | None
    """None for inference, and for a job whose slice is auto."""
    target: float


@dataclass(frozen=True)
class ClusterSummary:
    name: str
    path: Path
    preset: str | None
    nodes: int
    gpus: int
    racks: int | None
    largest_rack_nodes: int | None
    failure_rate_from: str
    """node_mtbf, history, preset or parts: the first of them that the file has."""
    history: Path | None
    parts: tuple[str, ...]
    workloads: tuple[WorkloadSummary, ...]
    recovery: Mapping[str, str]
    """A sentence on each section that bears on losing the site, by its key."""
    notes: tuple[str, ...]


def summarise(cluster: Cluster, notes: Iterable[str] = ()) -> ClusterSummary:
    topology, history = cluster.topology, cluster.reliability.history
    notes = (*notes, *(cluster.sites.notes if cluster.sites else ()))
    return ClusterSummary(
        name=cluster.name,
        path=cluster.path,
        preset=cluster.preset,
        nodes=topology.node_count,
        gpus=topology.node_count * cluster.gpus_per_node.value,
        racks=len(topology.racks) if cluster.racks_known else None,
        largest_rack_nodes=max(topology.rack_sizes) if cluster.racks_known else None,
        failure_rate_from=_failure_rate_from(cluster),
        history=history.path if history else None,
        parts=tuple(part.name for part in cluster.parts),
        workloads=tuple(map(_workload, cluster.workloads)),
        recovery=dict(recovery_sections(cluster)),
        notes=tuple(dict.fromkeys((*topology.notes, *cluster.notes, *notes, *_shortfall(cluster)))),
    )


def _failure_rate_from(cluster: Cluster) -> str:
    mtbf = cluster.reliability.node_mtbf_s
    if mtbf and mtbf.given:
        return "node_mtbf"
    return "history" if cluster.reliability.history else "preset" if mtbf else "parts"


def _workload(workload: Workload) -> WorkloadSummary:
    if isinstance(workload, Training):
        return WorkloadSummary(
            workload.name, "training", workload.nodes, workload.slices, workload.target.value
        )
    return WorkloadSummary(workload.name, "inference", workload.nodes, None, workload.availability.value)


def _shortfall(cluster: Cluster) -> list[str]:
    needed, nodes = sum(workload.nodes or 0 for workload in cluster.workloads), cluster.topology.node_count
    if needed <= nodes:
        return []
    return [f"The workloads need {needed:,} nodes before any spare, and the cluster has {nodes:,}."]
