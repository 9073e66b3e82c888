"""The cluster file's `workloads`: training jobs, inference services and batch work."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar

from pydantic import Discriminator, Field, Tag

from spareplan.fleet.figures import Figure, Origin
from spareplan.spec import values as v
from spareplan.spec.engines import ENGINES
from spareplan.spec.pools import Pool, PresetLoader
from spareplan.spec.preset import Defaults
from spareplan.spec.racks import ClusterKeys, RackLayout
from spareplan.spec.section import Section
from spareplan.spec.sla import Sla, SlaKeys, read_sla
from spareplan.spec.source import ClusterSource, Keys
from spareplan.system import words
from spareplan.system.errors import quoted, suggest
from spareplan.system.units import HOUR, MINUTE

KINDS = ("training", "inference", "batch")
_USUAL_JOB_LENGTH_S = Figure(4 * HOUR, Origin.ASSUMED, "a small job that saves no checkpoint")


def _kind(value: object) -> str | None:
    return f"<{str(value.get('kind')).lower()}>" if isinstance(value, dict) else None


class CheckpointKeys(Section):
    """The keys of a training workload's `checkpoint`."""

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
    """The keys of a training workload that a preset can fill in."""

    slice: v.Slices = (1,)
    """Nodes that must share a rack. A list or auto lets the plan choose."""
    target: v.Target | None = None
    """The share of the time that the job must fit."""
    restart: v.Duration | None = None
    """From a failure to training again, given a spare."""
    requeue_wait: v.Duration | None = None
    """What going back to the queue adds to a restart."""
    one_allocation: v.Flag | None = None
    """Whether a repaired node cannot rejoin the running job, which must then take its nodes anew."""
    cross_rack_speed: v.Speed | None = None
    """The job's relative speed when it is placed with no regard to racks."""
    checkpoint: CheckpointKeys = Field(default_factory=CheckpointKeys)
    """How the job saves its state."""


class InferenceFigures(Section):
    """The keys of an inference workload that a preset can fill in."""

    availability: v.Target | None = None
    """The share of the time that the service must be at full strength."""
    failover: v.Duration | None = None
    """From a failure to serving again, given a live replica."""
    restart: v.Duration | None = None
    """The same, when the spare nodes are too few for a whole replica."""


class WorkloadKeys(Section):
    """The keys that every workload has."""

    name: v.Name
    """What the workload is called; no two may share a name."""
    nodes: v.Nodes
    """Nodes that it needs, without spares."""
    pool: v.Name | None = None
    """The pool that it runs on, where there are several."""
    sla: SlaKeys | None = Field(default_factory=lambda: None)
    """The agreement under which its nodes are sold."""


class TrainingKeys(TrainingFigures, WorkloadKeys):
    """The keys of a training workload."""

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
    """Whether the job waits or runs on fewer slices when spares run out."""
    min_nodes: v.Nodes | None = None
    """The fewest nodes that it can shrink to."""
    crash_mtbf: v.PositiveLongDuration | None = None
    """One node's working time between crashes and hangs that take no node out of service."""
    crash_restart: v.Duration | None = None
    """From such a crash or hang to training again."""
    run_length: v.PositiveLongDuration | None = None
    """How long a run would take with no failure or stall. A simulation times its finish."""


class InferenceKeys(InferenceFigures, WorkloadKeys):
    """The keys of an inference workload."""

    kind: Annotated[str, v.one_of("inference")]
    """A service that needs live replicas."""
    nodes_per_replica: v.Nodes = 1
    """Nodes that fail together as one replica."""
    downtime_cost_per_hour: v.Money | None = None
    """What an hour of downtime costs."""
    spares: v.Spares = None
    """Spare nodes for the whole service, or auto."""


class BatchKeys(WorkloadKeys):
    """The keys of a batch workload."""

    kind: Annotated[str, v.one_of("batch")]
    """Many small jobs. A node that is down costs its share, and the work that ran on it."""
    job_nodes: v.Nodes = 1
    """Nodes of a usual job, which all lose their work when one of them fails."""
    job_length: v.PositiveDuration | None = None
    """How long a usual job runs without saving. A failure loses half of that."""
    restart: v.Duration | None = None
    """From a failure until the job runs again on another node."""
    target: v.Target | None = None
    """The share of its nodes that it must have on average. Without it, money alone decides."""
    spares: v.Spares = None
    """Spare nodes for all of the work, or auto."""


AnyWorkloadKeys = TrainingKeys | InferenceKeys | BatchKeys
AnyWorkload = Annotated[
    Annotated[TrainingKeys, Tag("<training>")]
    | Annotated[InferenceKeys, Tag("<inference>")]
    | Annotated[BatchKeys, Tag("<batch>")],
    Discriminator(_kind),
]


@dataclass(frozen=True)
class Checkpointing:
    """How a training job saves its state: the size of a checkpoint, and the time that a save takes."""

    size_bytes: Figure[float]
    stall_s: Figure[float]
    persist_s: Figure[float]
    interval_s: float | None = None
    """Work between saves; None lets the plan choose."""
    asynchronous: bool | None = None
    """From `mode`; None lets the plan choose."""


@dataclass(frozen=True)
class Training:
    """A training job, which restarts from a checkpoint after a failure."""

    kind: ClassVar[str] = "training"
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
    one_allocation: Figure[bool] | None = None
    crash_mtbf_s: Figure[float] | None = None
    """For each working node. None plans no crashes."""
    crash_restart_s: Figure[float] | None = None
    """None takes `restart_s`."""
    run_length_s: float | None = None
    pool: str = ""
    sla: Sla | None = None

    @property
    def recovery_s(self) -> float:
        """From a failure to training again, given a spare."""
        return self.restart_s.value + self._queued_s

    @property
    def crash_recovery_s(self) -> float:
        """From a crash or a hang to training again."""
        return (self.crash_restart_s or self.restart_s).value + self._queued_s

    @property
    def _queued_s(self) -> float:
        return self.requeue_wait_s.value if self.requeues else 0.0


@dataclass(frozen=True)
class Inference:
    """An inference service, which needs a number of live replicas."""

    kind: ClassVar[str] = "inference"
    name: str
    nodes: int
    availability: Figure[float]
    failover_s: Figure[float]
    restart_s: Figure[float]
    nodes_per_replica: int = 1
    downtime_cost_per_hour: float | None = None
    spares: int | None = None
    """Spare nodes for the whole service; None lets the plan choose."""
    pool: str = ""
    sla: Sla | None = None


@dataclass(frozen=True)
class Batch:
    """Many small jobs, which run on whichever of their nodes are up."""

    kind: ClassVar[str] = "batch"
    name: str
    nodes: int | None
    """None only for the work that stands in on a pool for which the file names none: all of its nodes."""
    job_length_s: Figure[float]
    restart_s: Figure[float]
    job_nodes: int = 1
    target: Figure[float] | None = None
    spares: int | None = None
    """Spare nodes for all of the work; None lets the plan choose."""
    pool: str = ""
    sla: Sla | None = None

    @property
    def lost_per_failure_s(self) -> float:
        """The time that each node of a failed job loses: half a job's work on average, and the restart."""
        return self.job_length_s.value / 2 + self.restart_s.value


Workload = Training | Inference | Batch


def target_of(workload: Workload) -> Figure[float] | None:
    """The coverage that the workload must reach; None for batch work that states none."""
    return workload.availability if isinstance(workload, Inference) else workload.target


def read_workloads(
    stated: Sequence[AnyWorkloadKeys], pools: Sequence[Pool], load_preset: PresetLoader, source: ClusterSource
) -> tuple[Workload, ...]:
    """The file's workloads, and then one that stands in on each pool for which it names none."""
    source.check_unique("workloads", [keys.name for keys in stated])
    fills = {pool.name: Defaults(load_preset(pool.preset), source.path.name) for pool in pools}
    workloads: list[Workload] = []
    for index, keys in enumerate(stated):
        place = ("workloads", index)
        pool = _pool_of(keys, pools, source, place)
        workload = _workload(keys, pool.layout, fills[pool.name], source, place)
        workloads.append(replace(workload, pool=pool.name, sla=read_sla(keys.sla, source, (*place, "sla"))))
    _check_windows(workloads, source)
    for pool in pools:
        if not any(workload.pool == pool.name for workload in workloads):
            fill = fills[pool.name]
            if stated:
                stand_in: Workload = Batch(
                    f"{pool.name} batch work",
                    None,
                    _USUAL_JOB_LENGTH_S,
                    fill.figure("training.restart", None),
                )
            else:
                name = f"{pool.name} training" if len(pools) > 1 else "training"
                stand_in = _whole_pool(name, pool.layout, fill)
            workloads.append(replace(stand_in, pool=pool.name))
    return tuple(workloads)


def on_scheduler(workloads: Sequence[Workload], keys: ClusterKeys) -> tuple[Workload, ...]:
    """Let what the file says of its scheduler replace a preset's guess at `one_allocation`."""
    nodes_rejoin = ENGINES[keys.engine].nodes_rejoin if keys.engine else bool(keys.rack_label)
    if keys.imex is None and not nodes_rejoin:
        return tuple(workloads)
    figure = Figure(True, Origin.ASSUMED, "cluster.imex: NVLink does not reach across allocations")
    return tuple(
        replace(each, one_allocation=figure if keys.imex else None)
        if isinstance(each, Training) and not (each.one_allocation and each.one_allocation.given)
        else each
        for each in workloads
    )


def _pool_of(keys: WorkloadKeys, pools: Sequence[Pool], source: ClusterSource, place: Keys) -> Pool:
    names = [pool.name for pool in pools]
    if keys.pool is None and len(pools) > 1:
        raise source.error(
            place, f"{quoted(keys.name)} names no pool", f"Add pool: one of {words.some(names)}."
        )
    for pool in pools:
        if keys.pool is None or keys.pool.casefold() == pool.name.casefold():
            return pool
    hint = suggest(str(keys.pool), names) if "pools" in source.document.value else "List it under pools."
    raise source.error((*place, "pool"), f"there is no pool {quoted(keys.pool)}", hint)


def _workload(
    keys: AnyWorkloadKeys, layout: RackLayout, fill: Defaults, source: ClusterSource, place: Keys
) -> Workload:
    if isinstance(keys, TrainingKeys):
        _check_slices(keys, layout, source, place)
        _check_shrinking(keys, source, place)
        _check_crashes(keys, source, place)
        return _training(keys, fill)
    if isinstance(keys, InferenceKeys):
        _check_replicas(keys, source, place)
        return _inference(keys, fill)
    if keys.job_nodes > keys.nodes:
        problem = f"a job of {keys.job_nodes:,} nodes is larger than the workload, of {keys.nodes:,}"
        raise source.error((*place, "job_nodes"), problem, "A workload's nodes count all of its jobs.")
    return Batch(
        name=keys.name,
        nodes=keys.nodes,
        job_length_s=fill.optional("batch.job_length", keys.job_length) or _USUAL_JOB_LENGTH_S,
        restart_s=fill.figure("training.restart", keys.restart),
        job_nodes=keys.job_nodes,
        target=fill.optional("batch.target", keys.target),
        spares=keys.spares,
    )


def _check_windows(workloads: Sequence[Workload], source: ClusterSource) -> None:
    """A pool is simulated one window at a time, so its agreements must share one."""
    windows_s: dict[str, float] = {}
    for index, workload in enumerate(workloads):
        if workload.sla:
            own_s = workload.sla.window_s.value
            if abs((first_s := windows_s.setdefault(workload.pool, own_s)) - own_s) > 0.05 * first_s:
                problem = (
                    f"its window is {words.duration(own_s)}, and another SLA's {words.duration(first_s)}"
                )
                hint = "Give the agreements on one pool the same window."
                raise source.error(("workloads", index, "sla", "window"), problem, hint)


def _whole_pool(name: str, layout: RackLayout, fill: Defaults) -> Training:
    """The job that stands in when the file names no workload at all."""
    slices = fill.figure("training.slice", None).value if layout.largest_rack > 1 else (1,)
    return _job(name, None, slices, TrainingFigures(), fill)


def _training(keys: TrainingKeys, fill: Defaults) -> Training:
    slices = None if keys.slice is None else tuple(sorted(keys.slice))
    return replace(
        _job(keys.name, keys.nodes, slices, keys, fill),
        speed_by_slice=keys.speed_by_slice,
        spares=keys.spares,
        min_goodput=keys.min_goodput,
        requeues=keys.on_failure == "requeue",
        shrinks=keys.when_short == "shrink",
        min_nodes=keys.min_nodes,
        crash_mtbf_s=fill.optional("training.crash_mtbf", keys.crash_mtbf),
        crash_restart_s=fill.optional("training.crash_restart", keys.crash_restart),
        run_length_s=keys.run_length,
    )


def _job(
    name: str, nodes: int | None, slices: tuple[int, ...] | None, keys: TrainingFigures, fill: Defaults
) -> Training:
    return Training(
        name=name,
        nodes=nodes,
        slices=slices,
        target=fill.figure("training.target", keys.target),
        restart_s=fill.figure("training.restart", keys.restart),
        checkpoint=_checkpointing(keys.checkpoint, fill),
        cross_rack_speed=fill.figure("training.cross_rack_speed", keys.cross_rack_speed),
        requeue_wait_s=fill.figure("training.requeue_wait", keys.requeue_wait),
        one_allocation=fill.optional("training.one_allocation", keys.one_allocation),
    )


def _checkpointing(keys: CheckpointKeys, fill: Defaults) -> Checkpointing:
    return Checkpointing(
        size_bytes=fill.figure("training.checkpoint.size", keys.size),
        stall_s=fill.figure("training.checkpoint.stall", keys.stall),
        persist_s=fill.figure("training.checkpoint.persist", keys.persist),
        interval_s=keys.interval,
        asynchronous={"async": True, "sync": False}.get(keys.mode),
    )


def _inference(keys: InferenceKeys, fill: Defaults) -> Inference:
    return Inference(
        name=keys.name,
        nodes=keys.nodes,
        availability=fill.figure("inference.availability", keys.availability),
        failover_s=fill.figure("inference.failover", keys.failover),
        restart_s=fill.figure("inference.restart", keys.restart),
        nodes_per_replica=keys.nodes_per_replica,
        downtime_cost_per_hour=keys.downtime_cost_per_hour,
        spares=keys.spares,
    )


def _check_slices(keys: TrainingKeys, layout: RackLayout, source: ClusterSource, place: Keys) -> None:
    rack = f"the largest rack, of {words.count(layout.largest_rack, 'node')}"
    for key, sizes in (("slice", keys.slice or ()), ("speed_by_slice", keys.speed_by_slice)):
        largest = max(sizes, default=1)
        if largest > 1 and not layout.racks_known:
            problem = f"a slice of {largest:,} must share a rack, but the racks are not known"
            raise source.error((*place, key), problem, "Add cluster.nodes_per_rack or cluster.topology.")
        if largest > layout.largest_rack:
            problem = f"a slice of {largest:,} is larger than {rack}"
            raise source.error(
                (*place, key), problem, "A slice never spans racks: use a smaller one, or auto."
            )
    smallest = min(keys.slice or (1,))
    if smallest > 1 and keys.spares and smallest + keys.spares > layout.largest_rack:
        raise source.error(
            (*place, "spares"),
            f"a slice of {smallest:,} and its {words.count(keys.spares, 'spare')} do not fit in {rack}",
            f"Spares count per slice: give at most {layout.largest_rack - smallest:,}, or auto.",
        )


def _check_shrinking(keys: TrainingKeys, source: ClusterSource, place: Keys) -> None:
    if keys.min_nodes and keys.min_nodes > keys.nodes:
        problem = f"min_nodes is {keys.min_nodes:,}, but the whole job has {keys.nodes:,}"
        raise source.error((*place, "min_nodes"), problem, "Give the fewest nodes that it can run on.")


def _check_crashes(keys: TrainingKeys, source: ClusterSource, place: Keys) -> None:
    if keys.crash_mtbf and keys.crash_mtbf / keys.nodes < MINUTE:
        raise source.error(
            (*place, "crash_mtbf"),
            f"a job of {words.count(keys.nodes, 'node')} would crash every "
            f"{words.duration(keys.crash_mtbf / keys.nodes)}",
            "Give it for one node: the job's time between crashes, times its nodes.",
        )


def _check_replicas(keys: InferenceKeys, source: ClusterSource, place: Keys) -> None:
    if keys.nodes_per_replica > keys.nodes:
        raise source.error(
            (*place, "nodes_per_replica"),
            f"a replica of {keys.nodes_per_replica:,} nodes is larger than the workload, of {keys.nodes:,}",
            "A workload's nodes count all of its replicas.",
        )
