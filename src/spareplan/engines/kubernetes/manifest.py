"""The objects that `run` submits: an Indexed Job, and the ConfigMap that holds its wrapper."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from spareplan.engines.kubernetes import names
from spareplan.engines.kubernetes.api import Json
from spareplan.engines.kubernetes.opt_in import write_wishes
from spareplan.engines.runs.spec import RunSpec

_MOUNT = "/spareplan"


@dataclass(frozen=True)
class PodOptions:
    image: str
    namespace: str
    resources: Mapping[str, str]
    priority_class: str | None = None
    service_account: str | None = None
    node_selector: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    claims: Mapping[str, str] = field(default_factory=dict)
    """The mount path of each PersistentVolumeClaim."""
    wrapper: bool = True


def wrapper_config_map(namespace: str) -> Json:
    """Named by its content, so that upgrading Spareplan does not touch a run in progress."""
    here = Path(__file__).parent
    files = {"wrapper.py": here / "wrapper.py", "workers.py": here.parent / "runs" / "workers.py"}
    data = {name: file.read_text(encoding="utf-8") for name, file in files.items()}
    name = f"spareplan-wrapper-{hashlib.sha256(repr(data).encode()).hexdigest()[:10]}"
    meta = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "immutable": True, "data": data}


def manifests(spec: RunSpec, options: PodOptions) -> list[Json]:
    """The Job comes last."""
    wrappers = [wrapper_config_map(options.namespace)] if options.wrapper else []
    job: Json = {
        "completionMode": "Indexed",
        "completions": spec.workers,
        "parallelism": spec.workers,
        # With a wrapper, a pod fails only once the run's own retries are used up.
        "backoffLimit": 0 if options.wrapper else spec.retries,
        "podFailurePolicy": {
            "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
        },
        "template": {"spec": _pod(spec, options, [each["metadata"]["name"] for each in wrappers])},
    }
    meta = {"name": spec.name or spec.id, "namespace": options.namespace, "annotations": write_wishes(spec)}
    return [*wrappers, {"apiVersion": "batch/v1", "kind": "Job", "metadata": meta, "spec": job}]


def _pod(spec: RunSpec, options: PodOptions, wrappers: list[str]) -> Json:
    # A container's own /dev/shm holds 64 MB, too little for NCCL or a data loader.
    volumes: dict[str, Json] = {"/dev/shm": {"emptyDir": {"medium": "Memory"}}}
    volumes |= {
        where: {"persistentVolumeClaim": {"claimName": claim}} for claim, where in options.claims.items()
    }
    if wrappers:
        volumes[_MOUNT] = _wrapper_volume(wrappers[0])
    launcher = ["python3", "-S", f"{_MOUNT}/wrapper.py"] if wrappers else []
    index = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
    variables = {"SPAREPLAN_WORLD_SIZE": str(spec.workers), **options.variables}
    container = {
        "name": "worker",
        "image": options.image,
        "command": [*launcher, *map(_literal, spec.command)],
        "env": [
            {"name": "SPAREPLAN_RANK", "valueFrom": index},
            *({"name": name, "value": _literal(value)} for name, value in variables.items()),
        ],
        "resources": {"limits": dict(options.resources)},
        "volumeMounts": [{"name": f"volume-{at}", "mountPath": where} for at, where in enumerate(volumes)],
    }
    gpus = [name for name in options.resources if "/" in name]
    pod = {
        "schedulingGates": [{"name": names.GATE}],
        "restartPolicy": "Never",
        "priorityClassName": options.priority_class,
        "serviceAccountName": options.service_account,
        "nodeSelector": dict(options.node_selector),
        "tolerations": [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in gpus],
        "containers": [container],
        "volumes": [{"name": f"volume-{at}", **volume} for at, volume in enumerate(volumes.values())],
    }
    return {key: value for key, value in pod.items() if value}


def _wrapper_volume(config_map: str) -> Json:
    fields = {"orders": f"annotations['{names.ORDERS}']", "name": "name", "namespace": "namespace"}
    items = [{"path": file, "fieldRef": {"fieldPath": f"metadata.{name}"}} for file, name in fields.items()]
    return {
        "projected": {"sources": [{"configMap": {"name": config_map}}, {"downwardAPI": {"items": items}}]}
    }


def _literal(word: str) -> str:
    """The kubelet would expand $(NAME), and halve $$."""
    return word.replace("$", "$$")
