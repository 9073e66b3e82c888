"""From the API server's JSON to `objects`, as each one arrives."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from pydantic import ValidationError

from spareplan.engines.kubernetes import names
from spareplan.engines.kubernetes.api import Json
from spareplan.engines.kubernetes.needs import (
    Taint,
    read_amounts,
    read_needs,
    read_selector,
)
from spareplan.engines.kubernetes.objects import Budget, KubeNode, Owner, Pod, Posting, Reference, Said

_INDEX = "batch.kubernetes.io/job-completion-index"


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
    return Pod(
        ref=_reference("Pod", meta),
        owner=_controller(meta),
        labels=meta.get("labels", {}),
        index=whole(notes.get(_INDEX)),
        gates=tuple(gate["name"] for gate in spec.get("schedulingGates", ())),
        needs=read_needs(spec),
        listed_tolerations=tuple(spec.get("tolerations", ())),
        claims_devices=bool(spec.get("resourceClaims")),
        priority=spec.get("priority", 0),
        preempts=spec.get("preemptionPolicy") != "Never",
        grace_s=spec.get("terminationGracePeriodSeconds", 30),
        wrapped=names.ORDERS in json.dumps(spec.get("volumes", ())),
        node=spec.get("nodeName", ""),
        address=status.get("podIP", ""),
        ended=status.get("phase") in ("Succeeded", "Failed"),
        deleting="deletionTimestamp" in meta,
        unschedulable=scheduled.get("message", "Unschedulable") if stuck else "",
        posting=_posting(meta.get("labels", {}), notes),
        report=_said(notes.get(names.REPORT)),
    )


def read_job(raw: Json) -> Owner:
    return _owner("Job", raw, raw["spec"].get("parallelism", 1))


def read_replica_set(raw: Json) -> Owner:
    return _owner("ReplicaSet", raw, raw["spec"].get("replicas", 1))


def read_budget(raw: Json) -> Budget:
    meta, selector, status = raw["metadata"], raw.get("spec", {}).get("selector"), raw.get("status", {})
    counted = status.get("observedGeneration", 0) >= meta.get("generation", 0)
    return Budget(
        _reference("PodDisruptionBudget", meta),
        None if selector is None else read_selector(selector),
        status.get("disruptionsAllowed", 0) if counted else 0,
    )


def read_time(text: str | None) -> float | None:
    """Seconds since 1970, or RFC 3339."""
    with suppress(ValueError):
        return seconds if math.isfinite(seconds := float(text or "")) else None
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text or "").timestamp()
    return None


def whole(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None


def _owner(kind: str, raw: Json, size: int) -> Owner:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    notes = spec.get("template", {}).get("metadata", {}).get("annotations", {}) | meta.get("annotations", {})
    failed = _true(status, "Failed") or _true(status, "FailureTarget")
    return Owner(
        ref=_reference(kind, meta),
        parent=_controller(meta),
        labels=meta.get("labels", {}),
        annotations={key: value for key, value in notes.items() if key.startswith(names.PREFIX)},
        selector=tuple(spec.get("selector", {}).get("matchLabels", ())),
        created_at=read_time(meta["creationTimestamp"]) or 0.0,
        size=size,
        indexed=spec.get("completionMode") == "Indexed" and spec.get("completions") == size,
        suspend=spec.get("suspend", False),
        suspended=bool(_true(status, "Suspended")),
        complete=bool(_true(status, "Complete")),
        failure=failed.get("message") or failed.get("type", ""),
        finished=",".join(status.get(key, "") for key in ("completedIndexes", "failedIndexes")),
        deleting="deletionTimestamp" in meta,
    )


def _posting(labels: Mapping[str, str], notes: Mapping[str, str]) -> Posting | None:
    rank, orders = whole(notes.get(names.RANK)), _said(notes.get(names.ORDERS))
    if names.RUN not in labels or rank is None or orders is None:
        return None
    at = read_time(notes.get(names.PLACED_AT)) or 0.0
    return Posting(
        labels[names.RUN], rank, notes.get(names.NODE, ""), at, orders.generation, notes[names.ORDERS]
    )


def _said(text: str | None) -> Said | None:
    try:
        return Said.model_validate_json(text) if text else None
    except ValidationError:
        return None


def _reference(kind: str, meta: Json) -> Reference:
    return Reference(kind, meta.get("namespace", ""), meta["name"], meta["uid"])


def _controller(meta: Json) -> Reference | None:
    owner = next((each for each in meta.get("ownerReferences", ()) if each.get("controller")), None)
    return Reference(owner["kind"], meta["namespace"], owner["name"], owner["uid"]) if owner else None


def _condition(status: Json, kind: str) -> Json:
    return next((each for each in status.get("conditions") or () if each["type"] == kind), {})


def _true(status: Json, kind: str) -> Json:
    condition = _condition(status, kind)
    return condition if condition.get("status") == "True" else {}
