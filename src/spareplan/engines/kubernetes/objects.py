"""Nodes, pods, their owners and disruption budgets, cut down to what decisions use."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import BaseModel, ConfigDict

from spareplan.engines.kubernetes.api import Json
from spareplan.engines.kubernetes.needs import (
    Amounts,
    Needs,
    Rule,
    Taint,
)


@dataclass(frozen=True, slots=True)
class Reference:
    kind: str
    namespace: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class KubeNode:
    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Amounts
    cordoned: str
    """Why, or nothing if it is not."""
    stale_reason: bool
    """Whether it has been uncordoned by hand, and still carries the reason that Spareplan gave."""
    ready: bool
    since: float | None
    """When it last became ready or not ready."""
    reason: str
    blips: tuple[float, ...]
    """When it stopped being ready, the last few times."""
    listed_taints: tuple[Json, ...] = field(compare=False)
    version: str = field(compare=False)


class Said(BaseModel):
    """A wrapper's report, or the part of its orders that is read back. Users can write both."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    generation: int = 0
    roll_call: int = 0
    status: int | None = None
    exited_at: float = 0.0
    saved_at: float = 0.0


@dataclass(frozen=True, slots=True)
class Posting:
    """What Spareplan wrote on a pod as it lifted the gate."""

    run: str
    rank: int
    node: str
    at: float
    generation: int
    orders: str


@dataclass(frozen=True, slots=True)
class Pod:
    ref: Reference
    owner: Reference | None
    labels: Mapping[str, str]
    index: int | None
    gates: tuple[str, ...]
    needs: Needs
    listed_tolerations: tuple[Json, ...]
    claims_devices: bool
    priority: int
    preempts: bool
    grace_s: float
    wrapped: bool
    node: str
    address: str
    ended: bool
    deleting: bool
    unschedulable: str
    """The scheduler's words, unless it is making room."""
    posting: Posting | None
    report: Said | None


@dataclass(frozen=True, slots=True)
class Owner:
    """A Job or a ReplicaSet."""

    ref: Reference
    parent: Reference | None
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    """Spareplan's, from the object and from its pod template."""
    selector: tuple[str, ...]
    created_at: float
    size: int
    indexed: bool
    """With every index running at once."""
    suspend: bool
    suspended: bool
    """Whether its controller has acted on `suspend`."""
    complete: bool
    failure: str
    finished: str
    """Indexes that have succeeded or failed for good, as in 0-3,7."""
    deleting: bool


@dataclass(frozen=True, slots=True)
class Budget:
    ref: Reference
    selector: tuple[Rule, ...] | None
    allowed: int
