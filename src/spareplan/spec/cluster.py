"""`Cluster`: a cluster file once it is read and checked.

Whatever the file leaves out is filled from its preset or the defaults, and says so in its origin.
Choices that need a fit or a formula (a log's rates, every `auto`) are left for `planning` to settle.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spareplan.fleet.figures import Figure
from spareplan.fleet.parts import Part
from spareplan.fleet.racks import Topology
from spareplan.spec.audit import AuditSpec
from spareplan.spec.defrag import DefragPolicy
from spareplan.spec.drills import Drills
from spareplan.spec.facility import FacilitySpec
from spareplan.spec.failover import FailoverSpec
from spareplan.spec.health import HealthSpec
from spareplan.spec.kubernetes import KubernetesPolicy
from spareplan.spec.on_call import Contact
from spareplan.spec.pools import Pool
from spareplan.spec.reliability import (
    RepairCrew,
)
from spareplan.spec.run_reports import RunReportPolicy
from spareplan.spec.serving import Serving
from spareplan.spec.sites import Sites
from spareplan.spec.storage import StorageTier
from spareplan.spec.workloads import Workload


@dataclass(frozen=True)
class Cluster:
    """Everything that a cluster file says, checked and with its defaults filled in."""

    name: str
    path: Path
    topology: Topology
    """The racks of all pools."""
    pools: tuple[Pool, ...]
    """Never empty: a file with no pools has one."""
    workloads: tuple[Workload, ...]
    """At least one on every pool."""
    storage: tuple[StorageTier, ...]
    """Local, shared and remote, in that order."""
    drills: Drills
    crew: RepairCrew | None = None
    on_call: tuple[Contact, ...] = ()
    engine: str | None = None
    """slurm, kubernetes or local."""
    rack_label: str | None = None
    state_dir: Path | None = None
    kubernetes: KubernetesPolicy = field(default_factory=KubernetesPolicy)
    defrag: DefragPolicy = field(default_factory=DefragPolicy)
    facility: FacilitySpec = field(default_factory=FacilitySpec)
    sites: Sites | None = None
    """None for a file with no sites, hazards or objectives."""
    failover: FailoverSpec | None = None
    serving: Serving | None = None
    audit: AuditSpec = field(default_factory=AuditSpec)
    health: HealthSpec = field(default_factory=HealthSpec)
    run_reports: RunReportPolicy = field(default_factory=RunReportPolicy)
    lines: Mapping[str, int] = field(default_factory=dict)
    """The line of each key, as in "workloads.0.slice", so that later checks can point at it."""
    written: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The file's keys and values as it has them, secrets included."""
    notes: tuple[str, ...] = ()
    """Defaults that suit this file badly, such as prices in another currency."""

    @property
    def main_pool(self) -> Pool:
        """The pool with the most GPUs, which stands for the cluster where one figure is wanted."""
        return max(self.pools, key=lambda pool: pool.nodes * pool.gpus_per_node.value)

    @property
    def declared_workloads(self) -> tuple[Workload, ...]:
        """Those that the file names, without any that only stands in on a pool for the plan."""
        return tuple(it for index, it in enumerate(self.workloads) if f"workloads.{index}" in self.lines)

    @property
    def gpus(self) -> int:
        return sum(pool.nodes * pool.gpus_per_node.value for pool in self.pools)

    @property
    def gpus_per_node(self) -> Figure[int]:
        """Of the main pool."""
        return self.main_pool.gpus_per_node

    @property
    def currency(self) -> str:
        return self.pools[0].costs.currency

    @property
    def racks_known(self) -> bool:
        return all(pool.layout.racks_known for pool in self.pools)

    @property
    def parts(self) -> tuple[Part, ...]:
        """One part for each shelf of the site's kit, under the shelf's name."""
        shelves: dict[str, Part] = {}
        for pool in self.pools:
            for shelf, part in zip(pool.shelves, pool.parts, strict=True):
                shelves.setdefault(shelf, replace(part, name=shelf))
        return tuple(shelves.values())
