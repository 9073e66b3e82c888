"""The objects that `run` submits, made from its options: an Indexed Job, and what its pods need."""

from __future__ import annotations

import argparse
import base64
import hashlib
import io
import math
import posixpath
import re
import secrets
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from spareplan.engines import agent
from spareplan.engines.kubernetes import names
from spareplan.engines.kubernetes.api import Json
from spareplan.engines.kubernetes.workload_options import read_options, write_options
from spareplan.engines.runs.agent_bundle import agent_bundle
from spareplan.engines.runs.spec import RunSpec
from spareplan.system.errors import InputError, quoted

_MOUNT = "/spareplan"
_LEAST_GRACE_S = 30
_NO_BACKOFF_LIMIT = 1_000_000
_RETRIED_STATUSES = [128, 128 + signal.SIGKILL, 128 + signal.SIGTERM, 255]
"""Of a container that could not start, was killed as for lack of memory, was deleted, or met a reboot."""
_RESOURCE = re.compile(r"[-a-z0-9.]+/[-\w.]+")
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,50}[a-z0-9])?")
_OPTIONS = "docs/operations/kubernetes.md lists the options. For anything else, edit the output of --dry-run."


@dataclass(frozen=True)
class PodOptions:
    """What a run's pods ask for, with the defaults filled in."""

    image: str
    namespace: str
    resources: Mapping[str, str]
    priority_class: str | None = None
    service_account: str | None = None
    node_selector: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    volumes: Mapping[str, str] = field(default_factory=dict)
    """The mount path of each PersistentVolumeClaim."""
    with_agent: bool = True
    imex_channel: bool = False
    claim_templates: Sequence[str] = ()
    """The names of ResourceClaimTemplates."""
    rdma: Mapping[str, str] = field(default_factory=dict)
    """How many of each extended resource."""
    networks: Sequence[str] = ()
    """The names of Multus' NetworkAttachmentDefinitions."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"on Kubernetes, {message}", hint=_OPTIONS)


def parse_options(options: Sequence[str]) -> argparse.Namespace:
    """The options that `run` takes on Kubernetes."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--image", required=True)
    parser.add_argument("--gpus-per-node", type=int)
    for flag in ("--namespace", "--cpu", "--memory", "--priority-class", "--service-account"):
        parser.add_argument(flag)
    for flag in ("--node-selector", "--env", "--volume"):
        parser.add_argument(flag, action="append", default=[], type=_pair)
    parser.add_argument("--rdma", action="append", default=[], type=_device_count)
    for flag in ("--resource-claim", "--network"):
        parser.add_argument(flag, action="append", default=[])
    for flag in ("--no-wrapper", "--wait", "--imex-channel"):
        parser.add_argument(flag, action="store_true")
    return parser.parse_args(options)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not NAME=VALUE")
    return name, value


def _device_count(text: str) -> tuple[str, str]:
    name, equals, number = text.partition("=")
    if not _RESOURCE.fullmatch(name) or (equals and not (number.isdecimal() and int(number))):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a resource and its count, such as rdma/ib=4")
    return name, number or "1"


def check_spec(spec: RunSpec) -> None:
    """Raise InputError unless a Job can be made of the run."""
    flags = parse_options(spec.options)
    if spec.name and not _NAME.fullmatch(spec.name):
        raise InputError(f"{quoted(spec.name)} cannot name a Job", hint="Use up to 52 of a-z, 0-9 and -.")
    if flags.no_wrapper and spec.checkpoint_signal:
        raise InputError("only the node agent can send --checkpoint-signal", hint="Leave out --no-wrapper.")
    if flags.no_wrapper and (needing := read_options(write_options(spec)).needing_agent):
        raise InputError(f"--{needing[0]} needs the node agent", hint="Leave out --no-wrapper.")
    if spec.continuations or spec.save_before_s:
        flag = "--continue" if spec.continuations else "--save-before"
        raise InputError("a run on Kubernetes has no time limit", path=flag, hint="Leave it out.")
    given = {
        "--checkpoints": spec.checkpoints,
        "--hang-after": spec.hang_after_s,
        "--preflight": spec.preflight,
    }
    if (needing := [flag for flag, value in given.items() if value]) and not flags.service_account:
        raise InputError(
            f"{needing[0]} needs pods that may report",
            hint="Apply deploy/kubernetes/examples/worker-account.yaml, "
            "and add --service-account spareplan-worker.",
        )
    _check_volumes(spec, [where for _, where in flags.volume])


def _check_volumes(spec: RunSpec, mounts: Sequence[str]) -> None:
    """What is on no volume goes with its pod. A single worker can do with a store alone."""
    needs_volume = {
        "--checkpoints": None if spec.workers == 1 and spec.store else spec.checkpoints,
        "--store": None if "://" in (spec.store or "") else spec.store,
    }
    for flag, place in needs_volume.items():
        if place and not any(PurePosixPath(posixpath.normpath(place)).is_relative_to(it) for it in mounts):
            raise InputError(
                f"{quoted(place)} is on no volume, so it would be lost with its pod",
                path=flag,
                hint="Give an absolute path under one that --volume CLAIM=PATH mounts.",
            )


def pod_options(spec: RunSpec, namespace: str, gpu_resource: str, usual_gpus: int) -> PodOptions:
    """The run's options, with these defaults for what they leave out."""
    flags = parse_options(spec.options)
    if spec.preflight:
        flags.env = [*flags.env, (agent.PREFLIGHT_VARIABLE, spec.preflight)]
    gpus = usual_gpus if flags.gpus_per_node is None else flags.gpus_per_node
    resources = {gpu_resource: gpus, "cpu": flags.cpu, "memory": flags.memory}
    return PodOptions(
        image=flags.image,
        namespace=flags.namespace or namespace,
        resources={name: str(amount) for name, amount in resources.items() if amount},
        priority_class=flags.priority_class,
        service_account=flags.service_account,
        node_selector=dict(flags.node_selector),
        variables=dict(flags.env),
        volumes=dict(flags.volume),
        with_agent=not flags.no_wrapper,
        imex_channel=flags.imex_channel,
        claim_templates=flags.resource_claim,
        rdma=dict(flags.rdma),
        networks=flags.network,
    )


def agent_config_map(namespace: str) -> Json:
    """The node agent's ConfigMap, named by its content so that an upgrade leaves a running job alone."""
    data = {agent.FILE_NAME: base64.b64encode(agent_bundle()).decode()}
    name = f"spareplan-wrapper-{hashlib.sha256(repr(data).encode()).hexdigest()[:10]}"
    meta = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "immutable": True, "binaryData": data}


def secret_name(spec: RunSpec) -> str:
    return f"spareplan-{spec.id}"


def new_secret(spec: RunSpec) -> Json:
    """The Secret by which the run's agents know each other. No dry run shows it."""
    content = {"secret": secrets.token_hex(32)}
    return {
        "kind": "Secret",
        "metadata": {"name": secret_name(spec)},
        "immutable": True,
        "stringData": content,
    }


def manifests(spec: RunSpec, options: PodOptions) -> list[Json]:
    """The objects that make up a run, with the Job last."""
    config_maps = [agent_config_map(options.namespace)] if options.with_agent else []
    template: Json = {"spec": _pod(spec, options, [each["metadata"]["name"] for each in config_maps])}
    if options.networks:
        template["metadata"] = {"annotations": {"k8s.v1.cni.cncf.io/networks": ",".join(options.networks)}}
    job: Json = {
        "completionMode": "Indexed",
        "completions": spec.workers,
        "parallelism": spec.workers,
        **_failure_policy(spec, options),
        "template": template,
    }
    notes = write_options(spec) | ({names.PREFIX + "retry-pods": "true"} if options.with_agent else {})
    meta = {"name": spec.name or spec.id, "namespace": options.namespace, "annotations": notes}
    return [
        *config_maps,
        *([_compute_domain(spec, options.namespace)] if options.imex_channel else []),
        *([_image_puller(spec, options)] if spec.spares else []),
        *([_spare_tester(spec, options, template)] if spec.spares and spec.preflight else []),
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": meta, "spec": job},
    ]


def _failure_policy(spec: RunSpec, options: PodOptions) -> Json:
    """An agent fails its pod only when the run is over. The run itself retries a pod that is killed."""
    disrupted = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    if not options.with_agent:
        return {"backoffLimit": spec.retries, "podFailurePolicy": {"rules": [disrupted]}}
    statuses = {"containerName": "worker", "operator": "NotIn", "values": _RETRIED_STATUSES}
    return {
        "backoffLimit": _NO_BACKOFF_LIMIT,
        "backoffLimitPerIndex": _NO_BACKOFF_LIMIT,
        "podFailurePolicy": {"rules": [disrupted, {"action": "FailJob", "onExitCodes": statuses}]},
    }


def to_yaml(objects: list[Json]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 1 << 20
    yaml.dump_all([_styled(each) for each in objects], text)
    return text.getvalue()


def _styled(value: object) -> object:
    """Quote every string, since kubectl reads YAML 1.1, in which a bare `no` or `on` is not text."""
    if isinstance(value, dict):
        return {key: _styled(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_styled(each) for each in value]
    if isinstance(value, str):
        return DoubleQuotedScalarString(value)
    return value


def _pod(spec: RunSpec, options: PodOptions, config_maps: list[str]) -> Json:
    # A container's own /dev/shm holds 64 MB, too little for NCCL or a data loader.
    volumes: dict[str, Json] = {"/dev/shm": {"emptyDir": {"medium": "Memory"}}}
    volumes |= {
        where: {"persistentVolumeClaim": {"claimName": claim}} for claim, where in options.volumes.items()
    }
    if config_maps:
        volumes[_MOUNT] = _agent_volume(config_maps[0], secret_name(spec))
    launcher = ["python3", "-S", f"{_MOUNT}/{agent.FILE_NAME}"] if config_maps else []
    index = {"fieldRef": {"fieldPath": f"metadata.annotations['{names.INDEX}']"}}
    variables = {"SPAREPLAN_WORLD_SIZE": str(spec.workers), **options.variables}
    container: Json = {
        "name": "worker",
        "image": options.image,
        "command": [*launcher, *map(_literal, spec.command)],
        "env": [
            {"name": "SPAREPLAN_RANK", "valueFrom": index},
            *({"name": name, "value": _literal(value)} for name, value in variables.items()),
        ],
        "resources": {"limits": {**options.resources, **options.rdma}},
        "volumeMounts": [{"name": f"volume-{at}", "mountPath": where} for at, where in enumerate(volumes)],
    }
    templates = [*([_imex_name(spec)] if options.imex_channel else []), *options.claim_templates]
    claims = [{"name": f"claim-{at}", "resourceClaimTemplateName": name} for at, name in enumerate(templates)]
    if claims:
        container["resources"]["claims"] = [{"name": claim["name"]} for claim in claims]
    if options.rdma:
        # RDMA pins more memory than a container may otherwise lock.
        container["securityContext"] = {"capabilities": {"add": ["IPC_LOCK"]}}
    pod = {
        "schedulingGates": [{"name": names.GATE}],
        "restartPolicy": "Never",
        # The agent ends a pod sooner, unless a save is under way.
        "terminationGracePeriodSeconds": math.ceil(spec.stop_grace_s + _LEAST_GRACE_S)
        if config_maps
        else None,
        "priorityClassName": options.priority_class,
        "serviceAccountName": options.service_account,
        "nodeSelector": dict(options.node_selector),
        "tolerations": _tolerations(_devices(options)),
        "resourceClaims": claims,
        "containers": [container],
        "volumes": [{"name": f"volume-{at}", **volume} for at, volume in enumerate(volumes.values())],
    }
    return {key: value for key, value in pod.items() if value}


def _devices(options: PodOptions) -> list[str]:
    """The extended resources that the pods ask for. Nodes that have one are often tainted with its name."""
    return [name for name in (*options.resources, *options.rdma) if "/" in name]


def _tolerations(keys: Sequence[str]) -> list[Json]:
    return [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in keys]


def _imex_name(spec: RunSpec) -> str:
    return f"spareplan-{spec.id}-imex"


def _compute_domain(spec: RunSpec, namespace: str) -> Json:
    """From it, NVIDIA's DRA driver makes the claim template that gives every pod the same IMEX channel."""
    name = _imex_name(spec)
    return {
        "apiVersion": "resource.nvidia.com/v1beta1",
        "kind": "ComputeDomain",
        "metadata": {"name": name, "namespace": namespace},
        # With no number of nodes to wait for, a spare can join the domain later.
        "spec": {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": name}}},
    }


def _image_puller(spec: RunSpec, options: PodOptions) -> Json:
    """A DaemonSet with an idle pod on each of the run's spares, so that its image is there before a swap."""
    labels = {names.SPARE_FOR: names.spare_for(options.namespace, spec.name or spec.id)}
    container = {
        "name": "idle",
        "image": options.image,
        "command": ["python3", "-S", "-c", "import signal; signal.pause()"]
        if options.with_agent
        else ["sleep", "2147483647"],
        # NVIDIA's images would otherwise be given every GPU of the node.
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        # It requests nothing, so the spare can still take a pod that needs the whole node.
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "100m", "memory": "64Mi"}},
    }
    pod = {
        "nodeSelector": labels,
        "tolerations": _tolerations([names.SPARE, *_devices(options)]),
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
    }
    if options.service_account:
        pod["serviceAccountName"] = options.service_account  # It may hold the registry's credentials.
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": f"spareplan-{spec.id}-spares", "namespace": options.namespace},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def _spare_tester(spec: RunSpec, options: PodOptions, worker: Json) -> Json:
    """A DaemonSet with a pod on each spare that is to be tested. It has a worker's devices and volumes."""
    labels = {names.TEST_FOR: names.spare_for(options.namespace, spec.name or spec.id)}
    # With no priority it preempts nothing, and with no IMEX channel it stays out of the workers' domain.
    options = replace(options, priority_class=None, imex_channel=False)
    pod = _pod(spec, options, [agent_config_map(options.namespace)["metadata"]["name"]])
    del pod["schedulingGates"]
    pod |= {
        "restartPolicy": "Always",
        "nodeSelector": labels,
        "tolerations": _tolerations([names.SPARE, *_devices(options)]),
        "terminationGracePeriodSeconds": 1,
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": f"spareplan-{spec.id}-tests", "namespace": options.namespace},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {**worker.get("metadata", {}), "labels": labels}, "spec": pod},
        },
    }


def _agent_volume(config_map: str, secret: str) -> Json:
    fields = {"orders": f"annotations['{names.ORDERS}']", "name": "name", "namespace": "namespace"}
    items = [{"path": file, "fieldRef": {"fieldPath": f"metadata.{name}"}} for file, name in fields.items()]
    # Without the Secret, agents do not watch each other.
    optional = {"name": secret, "optional": True}
    sources = [{"configMap": {"name": config_map}}, {"downwardAPI": {"items": items}}, {"secret": optional}]
    return {"projected": {"sources": sources}}


def _literal(word: str) -> str:
    """Escape a word for the kubelet, which would expand $(NAME) and halve $$."""
    return word.replace("$", "$$")
