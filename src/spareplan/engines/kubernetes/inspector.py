"""`doctor`'s checks of Kubernetes: the API server, nodes, racks, the controller, and this user's rights."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from spareplan.engines.inspector import (
    ClusterInspector,
    Diagnosis,
    DoctorCheck,
    Topic,
    not_asked,
    problem_of,
)
from spareplan.engines.kubernetes import custom_workloads, discovery, leader
from spareplan.engines.kubernetes.api import KubeApi, MissingError, find_config, path
from spareplan.engines.kubernetes.cluster import KubeCluster
from spareplan.engines.kubernetes.discovery import ListedNode
from spareplan.engines.kubernetes.objects import read_time
from spareplan.engines.kubernetes.workload_kinds import KINDS
from spareplan.fleet.discovery import DiscoveredCluster, pools_in_words
from spareplan.system import words
from spareplan.system.errors import InputError

_FIRST_WITH_SCHEDULING_GATES = (1, 27)
_CLOCKS_DIFFER_S = 60


class _Right(NamedTuple):
    """Verbs on a resource, which is written as in `jobs.batch` or `pods/log`."""

    verbs: str
    resource: str
    namespace: str = ""
    name: str = ""


class KubernetesInspector(ClusterInspector):
    """Looks at the API server. Rights are asked by SelfSubjectAccessReview, which stores nothing."""

    def __init__(self, connect: Callable[[], KubeCluster], engine: str) -> None:
        self._connect, self._engine = connect, engine

    def is_set_up(self) -> bool:
        try:
            find_config()
        except InputError:
            return False
        return True

    def discover(self, rack_label: str | None = None) -> DiscoveredCluster:
        return discovery.discover(self._api, self._engine, self._connect().policy.gpu_resource, rack_label)

    def node_names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self._nodes if node.labels.get(self._connect().rack_label))

    def diagnose(self) -> Iterator[Diagnosis]:
        connection = DoctorCheck(Topic.SCHEDULER, "connection").by(self._connection)
        yield connection
        if connection.remedy:
            yield from not_asked("Kubernetes")
            return
        yield DoctorCheck(Topic.SCHEDULER, "nodes").by(self._gpus)
        yield DoctorCheck(Topic.SCHEDULER, "racks").by(self._racks)
        yield DoctorCheck(Topic.SCHEDULER, "controller").by(self._controller)
        yield DoctorCheck(Topic.RIGHTS, "submit").by(self._may_submit)
        yield DoctorCheck(Topic.RIGHTS, "watch").by(self._may_watch)
        yield DoctorCheck(Topic.RIGHTS, "act").by(self._may_act)

    @property
    def _api(self) -> KubeApi:
        return self._connect().api

    @cached_property
    def _nodes(self) -> list[ListedNode]:
        return discovery.list_nodes(self._api)

    @cached_property
    def _gpu_nodes(self) -> list[ListedNode]:
        return [node for node in self._nodes if node.as_gpu_node]

    @cached_property
    def _custom_resources(self) -> list[str]:
        """PyTorchJob and LeaderWorkerSet, where they are installed. Every user may ask that."""
        installed = []
        for kind in (KINDS[name] for name in custom_workloads.READERS):
            with suppress(MissingError):
                served = self._api.get(f"/apis/{kind.api_version}").get("resources", ())
                if any(each["name"] == kind.resource for each in served):
                    installed.append(f"{kind.resource}.{kind.api_version.partition('/')[0]}")
        return installed

    def _connection(self, check: DoctorCheck) -> Diagnosis:
        try:
            name = discovery.title(self._api)
        except InputError as error:
            return check.failed(f"Kubernetes cannot be used: {problem_of(error)}.", error.hint or "Log in.")
        if tuple(map(int, re.findall(r"\d+", name)[:2])) < _FIRST_WITH_SCHEDULING_GATES:
            return check.failed(
                f"{name} has no scheduling gates, which runs need.", "Upgrade to 1.27 or later."
            )
        return check.ok(f"{name} answers at {self._api.server}.")

    def _gpus(self, check: DoctorCheck) -> Diagnosis:
        nodes, resource = self._gpu_nodes, self._connect().policy.gpu_resource
        if not (offered := discovery.gpu_resource_of(nodes)):
            return check.failed(
                f"No node offers {resource}, so no run can start.", f"{discovery.NO_GPUS_REMEDY}."
            )
        found = pools_in_words(filter(None, (node.as_gpu_node for node in nodes)))
        if resource.endswith("/gpu") and not any(node.gpu_capacity.get(resource) for node in nodes):
            return check.failed(
                f"{found}. They offer {offered}, but runs ask for {resource}.",
                f"Set kubernetes.gpu_resource to {offered} in the cluster file.",
            )
        out = [node.name for node in nodes if not node.in_service]
        if len(out) == len(nodes):
            return check.failed(f"{found}. No GPU node is in service.", "`kubectl get nodes` shows why.")
        return check.ok(f"{found}." + (f" Out of service now: {words.some(out)}." if out else ""))

    def _racks(self, check: DoctorCheck) -> Diagnosis:
        nodes, label = self._gpu_nodes or self._nodes, self._connect().rack_label
        if (racks := discovery.racks_of(nodes, label)) is None:
            other = discovery.rack_label_of(nodes) or discovery.shared_label_of(nodes)
            return check.failed(
                f"No node has the label {label}, so runs get no nodes and `status` shows none.",
                f"Set cluster.rack_label to {other} in the cluster file, as `spareplan init --discover` does."
                if other
                else "Label each node with its rack, and name the label in cluster.rack_label.",
            )
        sizes = racks.rack_sizes
        found = f"{words.count(len(sizes), 'rack')} of up to {words.count(max(sizes), 'node')}, from {label}."
        if outside := [node.name for node in nodes if not node.labels.get(label)]:
            detail = f"{found} GPU nodes without that label get no work: {words.some(outside)}."
            return check.limited(detail, "Give them the label.")
        return check.ok(found)

    def _controller(self, check: DoctorCheck) -> Diagnosis:
        """Only a controller that acts holds the Lease."""
        namespace = self._connect().policy.namespace
        try:
            lease = self._api.get(path("leases", namespace, leader.NAME)).get("spec", {})
        except MissingError:
            lease = {}
        except InputError:
            return check.unknown(
                f"This user may not read the Lease in the namespace {namespace}, which shows whether the "
                "controller acts. Without the controller, runs wait at their gate.",
                "Ask an administrator to run `spareplan doctor`.",
            )
        holder, renewed_at = lease.get("holderIdentity"), read_time(lease.get("renewTime")) or 0.0
        if holder and time.time() < renewed_at + lease.get("leaseDurationSeconds", 0) + _CLOCKS_DIFFER_S:
            return check.ok(f"The controller {holder} acts, so runs are placed and their spares swapped in.")
        return check.failed(
            f"No controller holds the Lease in the namespace {namespace}, so runs wait at their gate.",
            "Install it with `kubectl apply -k deploy/kubernetes`, with kubernetes.mode set to act.",
        )

    def _may_submit(self, check: DoctorCheck) -> Diagnosis:
        own = self._api.namespace
        remedy = f"Ask an administrator for those rights in {own}, or use a context with another namespace."
        if lacking := self._lacking(
            _Right("create get", "jobs.batch", own), _Right("create", "configmaps", own)
        ):
            return check.failed(f"`run` cannot submit to the namespace {own}: {lacking}.", remedy)
        if lacking := self._lacking(
            _Right("create", "secrets", own),
            _Right("get list watch patch delete", "jobs.batch", own),
            _Right("list", "pods", own),
            _Right("get", "pods/log", own),
        ):
            detail = (
                f"`run` can submit to the namespace {own}, but heartbeats or `runs` will not work: {lacking}."
            )
            return check.limited(detail, remedy)
        return check.ok(f"This user may submit, follow and cancel runs in the namespace {own}.")

    def _may_watch(self, check: DoctorCheck) -> Diagnosis:
        watched = ["nodes", "pods", "jobs.batch", "replicasets.apps", "poddisruptionbudgets.policy"]
        watched += self._custom_resources
        records = _Right("list watch", "configmaps", self._connect().policy.namespace)
        if lacking := self._lacking(*(_Right("list watch", each) for each in watched), records):
            return check.limited(
                f"`status`, `defrag` and `serve` cannot see the cluster: {lacking}.",
                "Ask an administrator for the list and watch rights of deploy/kubernetes/rbac.yaml.",
            )
        return check.ok("This user sees every node and job, as `status`, `defrag` and `serve` need.")

    def _may_act(self, check: DoctorCheck) -> Diagnosis:
        namespace = self._connect().policy.namespace
        if lacking := self._lacking(
            _Right("get patch", "nodes"),
            _Right("patch delete", "pods"),
            _Right("get patch", "jobs.batch"),
            _Right("create", "events"),
            _Right("get create update delete", "configmaps", namespace),
            _Right("create", "leases.coordination.k8s.io", namespace),
            _Right("get update", "leases.coordination.k8s.io", namespace, leader.NAME),
        ):
            return check.limited(
                f"This user's `serve` and `defrag` cannot act: {lacking}. Runs need no such rights.",
                "Leave that to the controller, whose role is in deploy/kubernetes/rbac.yaml.",
            )
        return check.ok("This user has the controller's rights, so `serve` and `defrag` may act.")

    def _lacking(self, *rights: _Right) -> str:
        """Which of the rights this user lacks, as a clause, or nothing."""
        refused = [
            f"{verb} {right.resource.partition('.')[0]}"
            for right in rights
            for verb in right.verbs.split()
            if not self._is_allowed(verb, right)
        ]
        return f"this user may not {words.some(refused)}" if refused else ""

    def _is_allowed(self, verb: str, right: _Right) -> bool:
        kind, _, subresource = right.resource.partition("/")
        resource, _, group = kind.partition(".")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        spec = {"resourceAttributes": asked | {"namespace": right.namespace, "name": right.name}}
        return bool(self._api.create(path("selfsubjectaccessreviews"), {"spec": spec})["status"]["allowed"])
