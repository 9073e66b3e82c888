"""The keys of the cluster file's `workloads`."""

from __future__ import annotations

from typing import Annotated

from pydantic import Discriminator, Field, Tag

from spareplan.spec import values as v
from spareplan.spec.section import Section

KINDS = ("training", "inference")


def _kind(value: object) -> str | None:
    return f"<{str(value.get('kind')).lower()}>" if isinstance(value, dict) else None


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
