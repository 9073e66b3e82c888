"""Nodes, pods, their owners and disruption budgets, read from the API's JSON into what decisions use."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from pydantic import BaseModel, ConfigDict, ValidationError, ValidatorFunctionWrapHandler, field_validator

from spareplan.engines.agent import FILE_NAME
from spareplan.engines.kubernetes import names
from spareplan.engines.kubernetes.api import Json
from spareplan.engines.kubernetes.pod_status import PodFailure, StartDelay, read_failure, read_start_delay
from spareplan.engines.kubernetes.requirements import (
    Amounts,
    PodRequirements,
    SelectorRule,
    Taint,
    read_amounts,
    read_requirements,
    read_selector,
)
from spareplan.engines.kubernetes.workload_kinds import JOB, REPLICA_SET
from spareplan.engines.runs.detail import NO_DETAIL, ReportDetail

_KUEUE_TOPOLOGY = tuple(
    f"{names.KUEUE}podset-{kind}-topology" for kind in ("required", "preferred", "unconstrained")
)


@dataclass(frozen=True, slots=True)
class ObjectReference:
    """The identity of a Kubernetes object."""

    kind: str
    namespace: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class KubeNode:
    """A Node object."""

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


class AgentMessage(BaseModel):
    """An agent's report, or the part of its orders that is read back. Users can write both."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    generation: int = 0
    roll_call: int = 0
    status: int | None = None
    exited_at: float = 0.0
    saved_at: float = 0.0
    state: str = ""
    running: bool = True
    """Of orders: whether the worker should run."""
    orders_crc: int | None = None
    """Of the orders that the agent has read, whether or not it has obeyed them yet."""
    detail: ReportDetail | None = None
    """None from an agent of the first release, whose `roll_call` is a roster's serial only after a crash."""

    @field_validator("detail", mode="wrap")
    @classmethod
    def _unless_damaged(cls, value: object, read: ValidatorFunctionWrapHandler) -> object:
        try:
            return read(value)
        except ValidationError:
            return NO_DETAIL


@dataclass(frozen=True, slots=True)
class PodAssignment:
    """What Spareplan wrote on a pod as it lifted the gate."""

    run: str
    rank: int
    node: str
    at: float
    generation: int
    running: bool
    orders: str
    sent_at: float = 0.0
    """0 if an operator of the first release wrote the orders."""
    repeats: int = 0


@dataclass(frozen=True, slots=True)
class Pod:
    """A Pod object, with what Spareplan and its agent have written on it."""

    ref: ObjectReference
    owner: ObjectReference | None
    labels: Mapping[str, str]
    index: int | None
    gates: tuple[str, ...]
    needs: PodRequirements
    listed_tolerations: tuple[Json, ...]
    claims_devices: bool
    priority: int
    preempts: bool
    grace_s: float
    has_agent: bool
    container: str
    """The name of the one that runs the worker."""
    node: str
    address: str
    ended: bool
    succeeded: bool
    failure: PodFailure | None
    deleting: bool
    force_deleted: bool
    """It is being deleted with no grace period, so only a finalizer keeps it."""
    unschedulable: str
    """The scheduler's words, unless it is making room."""
    start_delay: StartDelay | None
    placed_by_kueue: bool
    """Kueue's topology-aware scheduling chooses its node."""
    group_size: int | None
    """Of its group in a LeaderWorkerSet."""
    assignment: PodAssignment | None
    report: AgentMessage | None
    orders: str = ""

    @property
    def tests_a_spare(self) -> bool:
        return names.TEST_FOR in self.labels and self.owner is not None and self.owner.kind == "DaemonSet"


@dataclass(frozen=True, slots=True)
class PodOwner:
    """A Job, a ReplicaSet, a PyTorchJob or a LeaderWorkerSet."""

    ref: ObjectReference
    parent: ObjectReference | None
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    """Spareplan's, from the object and from its pod template."""
    selector: tuple[str, ...]
    created_at: float
    size: int
    suspend: bool
    suspended: bool
    """Whether its controller has acted on `suspend`."""
    complete: bool
    failure: str
    failed_at: float | None
    finished: str
    """Indexes that have succeeded or failed for good, as in 0-3,7."""
    deleting: bool
    problem: str = ""
    """Why its pods cannot be placed as it is written."""
    first_worker: int = 0
    """In a PyTorchJob, the rank of worker 0."""
    replicas: int = 1
    """In a LeaderWorkerSet, the number of groups."""
    version: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    """A PodDisruptionBudget, and how many more of its pods may stop now."""

    ref: ObjectReference
    selector: tuple[SelectorRule, ...] | None
    allowed: int


def read_node(raw: Json) -> KubeNode:
    meta, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
    ready, taints = _condition(status, "Ready"), tuple(spec.get("taints", ()))
    notes = meta.get("annotations", {})
    blips = (read_time(word) for word in notes.get(names.BLIPS, "").split())
    return KubeNode(
        name=meta["name"],
        labels=meta.get("labels", {}),
        taints=tuple(Taint(each["key"], each.get("value", ""), each["effect"]) for each in taints),
        allocatable=tuple(sorted(read_amounts(status.get("allocatable", {})).items())),
        cordoned=(notes.get(names.REASON) or "cordoned") if spec.get("unschedulable") else "",
        stale_reason=not spec.get("unschedulable") and notes.get(names.REASON, "").startswith("spareplan:"),
        ready=ready.get("status") == "True",
        since=read_time(ready.get("lastTransitionTime")),
        reason=ready.get("reason", ""),
        blips=tuple(filter(None, blips)),
        listed_taints=taints,
        version=meta["resourceVersion"],
    )


def read_pod(raw: Json) -> Pod:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    notes, scheduled = meta.get("annotations", {}), _condition(status, "PodScheduled")
    stuck = scheduled.get("reason") == "Unschedulable" and not status.get("nominatedNodeName")
    gates = tuple(gate["name"] for gate in spec.get("schedulingGates", ()))
    admitted_by_kueue = names.KUEUE + "workload" in notes
    return Pod(
        ref=_reference("Pod", meta),
        owner=_controller(meta),
        labels=meta.get("labels", {}),
        index=whole_number(notes.get(names.INDEX)),
        gates=gates,
        needs=read_requirements(spec),
        listed_tolerations=tuple(spec.get("tolerations", ())),
        claims_devices=bool(spec.get("resourceClaims")),
        priority=spec.get("priority", 0),
        preempts=spec.get("preemptionPolicy") != "Never",
        grace_s=spec.get("terminationGracePeriodSeconds", 30),
        has_agent=names.ORDERS in json.dumps(spec.get("volumes", ())),
        container=_worker_container(spec.get("containers", ())),
        node=spec.get("nodeName", ""),
        address=status.get("podIP", ""),
        ended=status.get("phase") in ("Succeeded", "Failed"),
        succeeded=status.get("phase") == "Succeeded" and "deletionTimestamp" not in meta,
        failure=read_failure(meta, status),
        deleting="deletionTimestamp" in meta,
        force_deleted=meta.get("deletionGracePeriodSeconds") == 0,
        unschedulable=scheduled.get("message", "Unschedulable") if stuck else "",
        start_delay=read_start_delay(spec, status),
        placed_by_kueue=names.KUEUE + "topology" in gates
        or (admitted_by_kueue and any(key in notes for key in _KUEUE_TOPOLOGY)),
        group_size=whole_number(notes.get(names.LEADER_WORKER_SET + "size")),
        assignment=_read_assignment(meta.get("labels", {}), notes),
        report=_read_message(notes.get(names.REPORT)),
        orders=notes.get(names.ORDERS, ""),
    )


def read_job(raw: Json) -> PodOwner:
    spec = raw["spec"]
    size = spec.get("parallelism", 1)
    is_indexed = spec.get("completionMode") == "Indexed" and spec.get("completions") == size
    return replace(
        read_owner(JOB, raw, size, [spec.get("template", {})]),
        problem=""
        if is_indexed
        else "the Job needs completionMode: Indexed, and parallelism equal to completions",
    )


def read_replica_set(raw: Json) -> PodOwner:
    return read_owner(REPLICA_SET, raw, raw["spec"].get("replicas", 1), [raw["spec"].get("template", {})])


def read_budget(raw: Json) -> DisruptionBudget:
    meta, selector, status = raw["metadata"], raw.get("spec", {}).get("selector"), raw.get("status", {})
    counted = status.get("observedGeneration", 0) >= meta.get("generation", 0)
    return DisruptionBudget(
        _reference("PodDisruptionBudget", meta),
        None if selector is None else read_selector(selector),
        status.get("disruptionsAllowed", 0) if counted else 0,
    )


def read_time(text: str | None) -> float | None:
    """A time given as seconds since 1970 or in RFC 3339, or None."""
    with suppress(ValueError):
        return seconds if math.isfinite(seconds := float(text or "")) else None
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text or "").timestamp()
    return None


def whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None


def read_owner(kind: str, raw: Json, size: int, templates: Sequence[Json]) -> PodOwner:
    """What all kinds of workload have in common."""
    meta, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
    annotated = (each.get("metadata", {}).get("annotations", {}) for each in (*templates, raw))
    notes = {key: value for each in annotated for key, value in each.items()}
    failed = true_condition(status, "Failed") or true_condition(status, "FailureTarget")
    return PodOwner(
        ref=_reference(kind, meta),
        parent=_controller(meta),
        labels=meta.get("labels", {}),
        annotations={key: value for key, value in notes.items() if key.startswith(names.PREFIX)},
        selector=tuple(spec.get("selector", {}).get("matchLabels", ())),
        created_at=read_time(meta["creationTimestamp"]) or 0.0,
        size=size,
        suspend=spec.get("suspend", False),
        suspended=bool(true_condition(status, "Suspended")),
        complete=bool(true_condition(status, "Complete")),
        failure=failed.get("message") or failed.get("type", ""),
        failed_at=read_time(failed.get("lastTransitionTime")),
        finished=",".join(status.get(key, "") for key in ("completedIndexes", "failedIndexes")),
        deleting="deletionTimestamp" in meta,
        version=meta.get("resourceVersion", ""),
    )


def _worker_container(containers: Sequence[Json]) -> str:
    with_agent = (it for it in containers if any(word.endswith(FILE_NAME) for word in it.get("command", ())))
    return str(next((it["name"] for it in (*with_agent, *containers)), ""))


def _read_assignment(labels: Mapping[str, str], notes: Mapping[str, str]) -> PodAssignment | None:
    rank, orders = whole_number(notes.get(names.RANK)), _read_message(notes.get(names.ORDERS))
    if names.RUN not in labels or rank is None or orders is None:
        return None
    at = read_time(notes.get(names.PLACED_AT)) or 0.0
    sent_at, _, repeats = notes.get(names.ORDERS_SENT, "").partition(" ")
    sent = read_time(sent_at) or 0.0, whole_number(repeats) or 0
    place = labels[names.RUN], rank, notes.get(names.NODE, ""), at
    return PodAssignment(*place, orders.generation, orders.running, notes[names.ORDERS], *sent)


def _read_message(text: str | None) -> AgentMessage | None:
    try:
        return AgentMessage.model_validate_json(text) if text else None
    except ValidationError:
        return None


def _reference(kind: str, meta: Json) -> ObjectReference:
    return ObjectReference(kind, meta.get("namespace", ""), meta["name"], meta["uid"])


def _controller(meta: Json) -> ObjectReference | None:
    owner = next((each for each in meta.get("ownerReferences", ()) if each.get("controller")), None)
    return ObjectReference(owner["kind"], meta["namespace"], owner["name"], owner["uid"]) if owner else None


def _condition(status: Json, kind: str) -> Json:
    return next((each for each in status.get("conditions") or () if each["type"] == kind), {})


def true_condition(status: Json, kind: str) -> Json:
    condition = _condition(status, kind)
    return condition if condition.get("status") == "True" else {}
