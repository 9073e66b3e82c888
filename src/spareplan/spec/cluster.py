"""A cluster file once it is read and checked.

Whatever the file leaves out is filled from its preset or the defaults, and says so in its origin.
Choices that need a fit or a formula (a log's rates, every `auto`) are left for `planning` to settle.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from spareplan.fleet.figures import Figure
from spareplan.fleet.parts import Part
from spareplan.fleet.racks import Topology
from spareplan.formats.log_options import LogOptions
from spareplan.spec.audit import AuditTerms
from spareplan.spec.defrag import DefragPolicy
from spareplan.spec.drills import Drills
from spareplan.spec.facility import Facility
from spareplan.spec.failover import Failover
from spareplan.spec.health import Health
from spareplan.spec.kubernetes import KubernetesPolicy
from spareplan.spec.serving import Serving
from spareplan.spec.sites import Sites


@dataclass(frozen=True)
class Costs:
    gpu_hour: Figure[float]
    node: Figure[float]
    amortise_over_s: Figure[float]
    currency: str = "$"


@dataclass(frozen=True)
class History:
    path: Path
    nodes: int
    """Nodes that the log covers; the cluster's own count unless stated."""
    options: LogOptions


@dataclass(frozen=True)
class Bursts:
    every_s: float
    lasts_s: float
    share: float
    """Of all failures."""


@dataclass(frozen=True)
class BadBatches:
    every_s: float
    lasts_s: float
    share: float
    """Of the nodes."""
    factor: float
    part: str | None = None


@dataclass(frozen=True)
class Repeats:
    share: float
    within_s: float


@dataclass(frozen=True)
class DomainFailures:
    """Of a whole rack or zone."""

    mtbf_s: float
    repair_s: float


@dataclass(frozen=True)
class Hazards:
    """What the file says about failures beyond their mean rate and length. No formula takes these in."""

    repair_distribution: str | None = None
    repair_shape: float | None = None
    ageing: float = 0.0
    bursts: Bursts | None = None
    repeats: Repeats | None = None
    bad_batches: BadBatches | None = None
    rack: DomainFailures | None = None
    zone: DomainFailures | None = None
    racks_per_zone: int | None = None


@dataclass(frozen=True)
class RepairCrew:
    size: int
    hands_on_s: float | None = None


@dataclass(frozen=True)
class Reliability:
    node_mtbf_s: Figure[float] | None
    """None when only parts or a log give the rate."""
    node_repair_s: Figure[float]
    history: History | None = None
    hazards: Hazards = field(default_factory=Hazards)


@dataclass(frozen=True)
class KitPolicy:
    fill_rate: Figure[float]
    budget: float | None = None
    """When set, it decides the stock in place of the fill rate."""


@dataclass(frozen=True)
class Checkpointing:
    size_bytes: Figure[float]
    stall_s: Figure[float]
    persist_s: Figure[float]
    interval_s: float | None = None
    """Work between saves; None lets the plan choose."""
    asynchronous: bool | None = None
    """From `mode`; None lets the plan choose."""


@dataclass(frozen=True)
class Training:
    name: str
    nodes: int | None
    """None only for the job that stands in when a file names no workload: as large as can be promised."""
    slices: tuple[int, ...] | None
    """The slice sizes that the job can use, ascending; None is `auto`."""
    target: Figure[float]
    restart_s: Figure[float]
    checkpoint: Checkpointing
    cross_rack_speed: Figure[float]
    requeue_wait_s: Figure[float]
    speed_by_slice: Mapping[int, float] = field(default_factory=dict)
    spares: int | None = None
    """For each slice, or for the whole job when the slice is 1; None lets the plan choose."""
    min_goodput: float | None = None
    requeues: bool = False
    shrinks: bool = False
    min_nodes: int | None = None
    run_length_s: float | None = None

    @property
    def recovery_s(self) -> float:
        """From a failure to training again, given a spare."""
        return self.restart_s.value + (self.requeue_wait_s.value if self.requeues else 0.0)


@dataclass(frozen=True)
class Inference:
    name: str
    nodes: int
    availability: Figure[float]
    failover_s: Figure[float]
    restart_s: Figure[float]
    nodes_per_replica: int = 1
    downtime_cost_per_hour: float | None = None
    spares: int | None = None
    """Spare nodes for the whole service; None lets the plan choose."""


Workload = Training | Inference


@dataclass(frozen=True)
class StorageTier:
    name: str
    """local, shared or remote."""
    keep: Figure[int]
    every_s: Figure[float] | None = None
    """The least time between copies; None copies every checkpoint."""
    within_s: Figure[float] | None = None
    """The time that one copy may take; None is the checkpoint's persist time."""
    bandwidth_bytes_per_s: float | None = None
    """What the site has. When set, it decides how long a copy takes."""
    stores: tuple[str, ...] = ()


@dataclass(frozen=True)
class Contact:
    name: str
    role: str = ""
    contact: str = ""


@dataclass(frozen=True)
class Cluster:
    name: str
    path: Path
    preset: str | None
    topology: Topology
    racks_known: bool
    """False when the file gives only a node count; each node then stands as its own rack."""
    gpus_per_node: Figure[int]
    costs: Costs
    reliability: Reliability
    parts: tuple[Part, ...]
    """The file's parts, or else the preset's."""
    kit: KitPolicy
    workloads: tuple[Workload, ...]
    """Never empty."""
    storage: tuple[StorageTier, ...]
    """Local, shared and remote, in that order."""
    drills: Drills
    preset_rack_nodes: Figure[int] | None = None
    """The size of a rack, where the file leaves it to the preset."""
    crew: RepairCrew | None = None
    on_call: tuple[Contact, ...] = ()
    in_service_until: date | None = None
    engine: str | None = None
    """slurm, kubernetes or local."""
    rack_label: str | None = None
    state_dir: Path | None = None
    kubernetes: KubernetesPolicy = field(default_factory=KubernetesPolicy)
    defrag: DefragPolicy = field(default_factory=DefragPolicy)
    facility: Facility = field(default_factory=Facility)
    sites: Sites | None = None
    """None for a file with no sites, hazards or objectives."""
    failover: Failover | None = None
    serving: Serving | None = None
    audit: AuditTerms = field(default_factory=AuditTerms)
    health: Health = field(default_factory=Health)
    lines: Mapping[str, int] = field(default_factory=dict)
    """The line of each key, as in "workloads.0.slice", so that later checks can point at it."""
    notes: tuple[str, ...] = ()
    """Defaults that suit this file badly, such as prices in another currency."""
