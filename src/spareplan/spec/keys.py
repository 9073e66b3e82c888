"""Every key of the cluster file. None means that the file does not state it, or says `auto`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, get_args, get_origin

from pydantic import Discriminator, Field, Tag

from spareplan.fleet import limits
from spareplan.spec import values as v
from spareplan.spec.audit_keys import AuditKeys
from spareplan.spec.drill_keys import DrillKeys
from spareplan.spec.facility_keys import FacilityKeys
from spareplan.spec.failover_keys import FailoverKeys
from spareplan.spec.health_keys import HealthKeys
from spareplan.spec.section import Section as Section
from spareplan.spec.serving_keys import ServingKeys
from spareplan.spec.site_keys import MOST_HAZARDS, ObjectivesKeys, SiteHazardKeys, SitesKeys

PRESETS = ("nvl72", "hgx", "single")
KINDS = ("training", "inference")
DISTRIBUTIONS = ("exponential", "fixed", "weibull", "lognormal", "empirical")


def _shape(value: object) -> str:
    return "<keys>" if isinstance(value, dict) else "<list>" if isinstance(value, list) else "<path>"


def _kind(value: object) -> str | None:
    return f"<{str(value.get('kind')).lower()}>" if isinstance(value, dict) else None


class ClusterKeys(Section):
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
    engine: Annotated[str, v.one_of("slurm", "kubernetes", "local")] | None = None
    """What schedules the jobs."""
    in_service_until: v.Day | None = None
    """The last day in service, which sizes the lifetime buy of a part that goes off sale."""


class CostKeys(Section):
    gpu_hour: v.Money | None = None
    """What one GPU-hour is worth to you."""
    node: v.Money | None = None
    """The price of one node."""
    amortise_over: v.PositiveLongDuration | None = None
    """The time over which a purchase is written off."""
    currency: v.Currency = "$"
    """The symbol shown before amounts. Nothing is converted."""


class TableKeys(Section):
    path: v.FilePath
    """The file, relative to the cluster file."""
    date_order: v.DateOrder | None = None
    """How to read a date such as 01/02/2026."""
    decimal: v.DecimalMark | None = None
    """The decimal mark, where the file does not settle it."""
    sheet: v.Name | None = None
    """The sheet of a workbook."""


class HistoryKeys(TableKeys):
    nodes: v.Nodes | None = None
    """Nodes that the log covers, with those that never failed."""
    columns: dict[v.Name, v.Name] = Field(default_factory=dict)
    """The header for each role, where it is not a usual one."""
    timezone: v.Name | None = None
    """The zone of times that name none."""
    time_unit: v.Name | None = None
    """The unit of times that are bare numbers."""
    since: v.Moment | None = None
    """The start of the observed window."""
    until: v.Moment | None = None
    """The end of the observed window."""
    exclude: v.Names = ()
    """Causes to leave out, such as planned maintenance."""


HistorySource = Annotated[
    Annotated[v.FilePath, Tag("<path>")] | Annotated[HistoryKeys, Tag("<keys>")],
    Discriminator(lambda value: "<keys>" if isinstance(value, dict) else "<path>"),
]


class SpellKeys(Section):
    every: v.PositiveLongDuration
    """The mean time from the start of one to the start of the next."""
    lasts: v.PositiveLongDuration
    """The mean length of one."""


class BurstKeys(SpellKeys):
    share: v.Share
    """The share of all failures that the bursts bring. node_mtbf includes them."""


class BadBatchKeys(SpellKeys):
    share: v.Share
    """The share of the nodes that hold the batch."""
    factor: v.Factor
    """How many times as often they fail while it lasts, on top of node_mtbf."""
    part: v.Name | None = None
    """The part that is bad. Without it, all of a node's failures are multiplied."""


class RepeatKeys(Section):
    share: v.Target
    """The share of repairs after which the node soon fails again. node_mtbf includes these failures."""
    within: v.PositiveDuration
    """How soon."""


class DomainKeys(Section):
    mtbf: v.PositiveLongDuration
    """Mean time between failures that stop all of its nodes, on top of node_mtbf."""
    repair: v.PositiveDuration
    """Mean time until it is back."""


class ReliabilityKeys(Section):
    node_mtbf: v.PositiveLongDuration | None = None
    """Mean time between failures of one node, from all causes."""
    node_repair: v.PositiveDuration | None = None
    """Mean time until a failed node is back in service."""
    history: HistorySource | None = None
    """A fault log from which to fit both."""
    repair_distribution: Annotated[str, v.one_of(*DISTRIBUTIONS)] | None = None
    """How repair times spread about their mean, in a simulation."""
    repair_shape: v.Shape | None = None
    """The shape of a weibull distribution, or the sigma of a lognormal one."""
    ageing: v.Growth | None = None
    """How much the failure rate rises each year, in a simulation."""
    bursts: BurstKeys | None = Field(default_factory=lambda: None)
    """Spells in which the whole fleet fails more often, in a simulation."""
    repeats: RepeatKeys | None = Field(default_factory=lambda: None)
    """Failures that follow a repair, in a simulation."""
    bad_batches: BadBatchKeys | None = Field(default_factory=lambda: None)
    """Spells in which some nodes fail far more often, in a simulation."""
    rack: DomainKeys | None = Field(default_factory=lambda: None)
    """Failures of one whole rack, in a simulation."""
    zone: DomainKeys | None = Field(default_factory=lambda: None)
    """Failures of one whole zone, in a simulation."""


class CrewKeys(Section):
    size: v.People
    """People on duty at any hour."""
    hands_on: v.PositiveDuration | None = None
    """The most of one person's time that a repair takes. Without it, the whole repair."""


class PartKeys(Section):
    name: v.Name
    """What the part is called."""
    per_node: v.PerNode
    """Units in each node; a fraction for a part that nodes share."""
    annual_failure_rate: v.FailureRate | None = None
    """The share of units replaced in a year. Leave it out to fit it from causes and a history."""
    unit_cost: v.Money
    """The price of one unit."""
    lead_time: v.LongDuration
    """From order to delivery."""
    swap_time: v.Duration | None = None
    """How long the node is down when the part is in stock. Without it, the usual repair applies."""
    stock: v.Stock | None = None
    """Units on the shelf."""
    redundant: v.Flag = False
    """A redundant part uses stock but stops no node."""
    tickets_per_year: v.Tickets | None = None
    """Tickets that one unit raises in a year, whether or not it is replaced."""
    part_number: v.Name = ""
    """For the quote."""
    end_of_sale: v.Day | None = None
    """The last day on which it can be ordered."""
    causes: v.Names = ()
    """The causes in the fault log that mean this part."""


PartsSource = Annotated[
    Annotated[list[PartKeys], Field(max_length=limits.MAX_PARTS), Tag("<list>")]
    | Annotated[v.FilePath, Tag("<path>")]
    | Annotated[TableKeys, Tag("<keys>")],
    Discriminator(_shape),
]


class KitKeys(Section):
    fill_rate: v.Target | None = None
    """The share of failures that find their part on the shelf."""
    budget: v.Money | None = None
    """The most to spend on the kit. It decides the stock in place of the fill rate."""


class CheckpointKeys(Section):
    size: v.Size | None = None
    """The size of one checkpoint of the whole job."""
    interval: v.Interval = None
    """Work between saves, or auto."""
    stall: v.PositiveDuration | None = None
    """How long an asynchronous save holds up training."""
    persist: v.Duration | None = None
    """How long a save then takes to reach storage."""
    mode: Annotated[str, v.one_of("async", "sync", v.AUTO)] = v.AUTO
    """A synchronous save holds up training for stall plus persist."""


class TrainingFigures(Section):
    slice: v.Slices = (1,)
    """Nodes that must share a rack. A list or auto lets the plan choose."""
    target: v.Target | None = None
    """The share of the time that the job must fit."""
    restart: v.Duration | None = None
    """From a failure to training again, given a spare."""
    requeue_wait: v.Duration | None = None
    """What going back to the queue adds to a restart."""
    cross_rack_speed: v.Speed | None = None
    """The job's relative speed when it is placed with no regard to racks."""
    checkpoint: CheckpointKeys = Field(default_factory=CheckpointKeys)
    """How the job saves its state."""


class InferenceFigures(Section):
    availability: v.Target | None = None
    """The share of the time that the service must be at full strength."""
    failover: v.Duration | None = None
    """From a failure to serving again, given a live replica."""
    restart: v.Duration | None = None
    """The same, when the spare nodes are too few for a whole replica."""


class WorkloadKeys(Section):
    name: v.Name
    """What the workload is called; no two may share a name."""
    nodes: v.Nodes
    """Nodes that it needs, without spares."""


class TrainingKeys(TrainingFigures, WorkloadKeys):
    kind: Annotated[str, v.one_of("training")]
    """A job that restarts from a checkpoint."""
    spares: v.Spares = None
    """Spare nodes for each slice, or for the whole job when the slice is 1; or auto."""
    min_goodput: v.Target | None = None
    """The least acceptable share of wall time that yields kept work."""
    speed_by_slice: v.Speeds = Field(default_factory=dict)
    """The job's relative speed at each slice size, such as {8: 90%, 16: 100%}."""
    on_failure: Annotated[str, v.one_of("swap", "requeue")] = "swap"
    """Whether a spare takes the failed node's rank, or the whole job goes back to the queue."""
    when_short: Annotated[str, v.one_of("wait", "shrink")] = "wait"
    """Whether the job waits or runs on fewer slices when spares run out, in a simulation."""
    min_nodes: v.Nodes | None = None
    """The fewest nodes that it can shrink to."""
    run_length: v.PositiveLongDuration | None = None
    """How long a run would take with no failure or stall. A simulation times its finish."""


class InferenceKeys(InferenceFigures, WorkloadKeys):
    kind: Annotated[str, v.one_of("inference")]
    """A service that needs live replicas."""
    nodes_per_replica: v.Nodes = 1
    """Nodes that fail together as one replica."""
    downtime_cost_per_hour: v.Money | None = None
    """What an hour of downtime costs."""
    spares: v.Spares = None
    """Spare nodes for the whole service, or auto."""


AnyWorkload = Annotated[
    Annotated[TrainingKeys, Tag("<training>")] | Annotated[InferenceKeys, Tag("<inference>")],
    Discriminator(_kind),
]


class TierKeys(Section):
    keep: v.Copies | None = None
    """Checkpoints kept."""
    every: v.PositiveDuration | None = None
    """The least time between copies."""
    within: v.PositiveDuration | None = None
    """The time that one copy may take."""
    bandwidth: v.Bandwidth | None = None
    """What the site has. It decides how long a copy takes."""
    stores: v.FilePaths = ()
    """Folders and s3:// URLs that `ckpt sync` copies to, for the dashboard to watch."""


class StorageKeys(Section):
    local: TierKeys = Field(default_factory=TierKeys)
    """NVMe in the nodes."""
    shared: TierKeys = Field(default_factory=TierKeys)
    """The site's shared file system."""
    remote: TierKeys = Field(default_factory=TierKeys)
    """A store at another site."""


class ContactKeys(Section):
    name: v.Name
    """A person or a team."""
    role: v.Name = ""
    """What they answer for."""
    contact: v.Name = ""
    """How to reach them."""


class DefragKeys(Section):
    mode: Annotated[str, v.one_of("off", "advise", "act")] = "advise"
    """Whether `serve` ignores jobs that fragments keep out, says what it would move, or moves it."""
    budget_node_hours: v.Stock | None = None
    """The most work to lose in any one window."""
    window: v.PositiveDuration | None = None
    """The time over which the budget counts."""
    cooldown: v.Duration | None = None
    """How long a job that was part of one move stays out of the next."""
    max_grace: v.PositiveDuration | None = None
    """The longest that a victim may take to save."""
    interactive: v.Flag = False
    """Whether an interactive job that opted in may be a victim."""


class KubernetesKeys(Section):
    mode: Annotated[str, v.one_of("advise", "act")] = "advise"
    """Whether `serve` says how it would place and swap pods, or does it."""
    namespace: v.Name | None = None
    """Where the controller keeps its Lease and its records."""
    gpu_resource: v.Name | None = None
    """A pod that asks for this takes its whole node."""
    not_ready_for: v.Duration | None = None
    """How long a node must be not ready before it is swapped."""
    bind_timeout: v.PositiveDuration | None = None
    """How long a pod may be unschedulable before its node is given up."""
    lease: v.PositiveDuration | None = None
    """How long the other replica waits for a silent leader."""
    fence_command: v.FilePath | None = None
    """Powers off a failed node, whose name is added as its last argument."""
    fence_timeout: v.PositiveDuration | None = None
    """The longest that the command may take."""
    out_of_service_unfenced: v.Flag = False
    """Whether a failed node may be marked out of service without having been fenced."""


class SharedSections(Section):
    costs: CostKeys = Field(default_factory=CostKeys)
    """Prices, all in one currency."""
    reliability: ReliabilityKeys = Field(default_factory=ReliabilityKeys)
    """How often nodes fail, and for how long."""
    kit: KitKeys = Field(default_factory=KitKeys)
    """How to size the stock of parts."""
    storage: StorageKeys = Field(default_factory=StorageKeys)
    """The three tiers that hold checkpoints."""


class ClusterFile(SharedSections):
    """A Spareplan cluster file. It needs a version, a cluster and one source of failure rates."""

    version: v.Version
    """The version of this format."""
    name: v.Name | None = None
    """What the cluster is called in reports."""
    preset: Annotated[str, v.one_of(*PRESETS)] | None = None
    """Figures for whatever the file leaves out."""
    cluster: ClusterKeys
    """Its size: racks, nodes or a topology."""
    history: HistorySource | None = None
    """The same as reliability.history."""
    parts: PartsSource | None = Field(default_factory=lambda: None)
    """A list of parts, or a CSV or xlsx file of them. They replace all of the preset's."""
    crew: CrewKeys | None = Field(default_factory=lambda: None)
    """The people who repair nodes, in a simulation. Without it, no repair waits for one."""
    workloads: list[AnyWorkload] = Field(default_factory=list, max_length=limits.MAX_WORKLOADS)
    """What runs on the cluster."""
    on_call: list[ContactKeys] = Field(default_factory=list)
    """Whom the runbook tells an operator to call."""
    state_dir: v.FilePath | None = None
    """The folder of the journal."""
    kubernetes: KubernetesKeys = Field(default_factory=KubernetesKeys)
    """What the controller may do on Kubernetes."""
    defrag: DefragKeys = Field(default_factory=DefragKeys)
    """When jobs may be moved to free whole racks."""
    facility: FacilityKeys = Field(default_factory=FacilityKeys)
    """Power, cooling and fabric: what there is, which racks hang on it, and where to read it."""
    sites: SitesKeys | None = Field(default_factory=lambda: None)
    """The cluster's site and its standby, the links between them, and what an outage costs."""
    hazards: Annotated[list[SiteHazardKeys], Field(max_length=MOST_HAZARDS)] | None = Field(
        default_factory=lambda: None
    )
    """What can stop the whole site. They replace all of the assumed ones."""
    objectives: ObjectivesKeys | None = Field(default_factory=lambda: None)
    """How soon workloads must be back once the site is lost, and how much work they may lose."""
    drills: DrillKeys = Field(default_factory=DrillKeys)
    """Where the records of drills lie, and how often each is due."""
    audit: AuditKeys = Field(default_factory=AuditKeys)
    """The limits of regulators or contracts that bind you, and what they ask about the sites."""
    failover: FailoverKeys | None = Field(default_factory=lambda: None)
    """Each site's store, engine and folder, and how each training job runs there."""
    serving: ServingKeys | None = Field(default_factory=lambda: None)
    """Each inference workload's front address, and its servers and weights at both sites."""
    health: HealthKeys = Field(default_factory=HealthKeys)
    """What `serve` reads of the nodes, what it may do about a fault, and whom it tells."""


def sections(
    model: type[Section] = ClusterFile, place: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], type[Section]]]:
    """Every section with the keys that lead to it. The two kinds of workload share a place."""
    yield place, model
    for name, field in model.model_fields.items():
        for inner in _models_in(field.annotation):
            yield from sections(inner, (*place, name))


def _models_in(annotation: object) -> Iterator[type[Section]]:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
