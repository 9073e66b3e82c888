"""Submitting, following and ending Jobs, with no more rights than a user has in their own namespace."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from spareplan.engines.kubernetes import manifest, names
from spareplan.engines.kubernetes.api import ConflictError, Json, KubeApi, MissingError, path
from spareplan.engines.kubernetes.cluster import KubeCluster
from spareplan.engines.kubernetes.informer import Informer
from spareplan.engines.kubernetes.objects import ObjectReference, PodOwner, read_job
from spareplan.engines.kubernetes.remediation import KubernetesRemediator
from spareplan.engines.kubernetes.requirements import read_requirements
from spareplan.engines.kubernetes.run import ReconcilePass
from spareplan.engines.runs.roster import Ending
from spareplan.engines.runs.spec import OnSwap, RunSpec
from spareplan.fleet.snapshot import Snapshot
from spareplan.system.errors import InputError, SpareplanError, UnreachableError, quoted

_WAIT_FOR_REASON_S = 15.0
"""How long the controller is given to say why a Job failed."""
_LINGER_S = 0.5


class KubernetesSubmitter:
    """Turns runs into Indexed Jobs. `connect` is called only when the cluster is needed."""

    def __init__(
        self,
        connect: Callable[[], KubeCluster],
        gpu_resource: str,
        usual_gpus: int,
        warn: Callable[[str], None],
    ) -> None:
        self._warn = warn
        self._connect, self._gpu_resource, self._usual_gpus = connect, gpu_resource, usual_gpus

    def is_configured(self) -> bool:
        try:
            self._connect()
        except InputError:
            return False
        return True

    def manifests(self, spec: RunSpec) -> list[Json]:
        namespace = self._connect().api.namespace if self.is_configured() else "default"
        options = manifest.pod_options(spec, namespace, self._gpu_resource, self._usual_gpus)
        return manifest.manifests(spec, options)

    def render(self, manifests: list[Json]) -> str:
        return manifest.to_yaml(manifests)

    def snapshot(self, spec: RunSpec) -> Snapshot:
        pod = self.manifests(spec)[-1]["spec"]["template"]["spec"]
        # The server completes a pod in the same way: a limit stands for its request.
        containers = [{"resources": {"requests": each["resources"]["limits"]}} for each in pod["containers"]]
        return ReconcilePass(*self._connect().read_view()).open_to(
            read_requirements({**pod, "containers": containers})
        )

    def submit(self, spec: RunSpec) -> SubmittedJob:
        api = self._connect().api
        *others, job = self.manifests(spec)
        by_kind = {each["kind"]: each for each in others}
        namespace, name = job["metadata"]["namespace"], job["metadata"]["name"]
        if domain := by_kind.get("ComputeDomain"):
            _check_compute_domain(api, namespace, domain)
        try:
            api.create(path("jobs", namespace), job, dry_run=True)
            if config_map := by_kind.get("ConfigMap"):
                with suppress(ConflictError):
                    api.create(path("configmaps", namespace), config_map)
            submitted = SubmittedJob(api, read_job(api.create(path("jobs", namespace), job)).ref)
        except ConflictError as error:
            raise InputError(
                f"the Job {namespace}/{name} exists already", hint="Choose another --name."
            ) from error
        if config_map and spec.on_swap is OnSwap.RESTART:
            try:
                submitted.create_owned("secrets", manifest.new_secret(spec))
            except SpareplanError as error:
                self._warn(f"Only Kubernetes will notice a dead node, since the run has no Secret: {error}")
        if domain:
            try:
                submitted.create_owned("computedomains", domain)
            except SpareplanError:
                submitted.cancel()
                raise
        try:
            for daemon_set in (each for each in others if each["kind"] == "DaemonSet"):
                submitted.create_owned("daemonsets", daemon_set)
        except SpareplanError as error:
            late = "pull the image and be tested" if spec.preflight else "pull the image"
            self._warn(f"A spare will {late} only when it is needed, which slows a swap: {error}")
        return submitted

    def should_follow(self, spec: RunSpec) -> bool:
        return bool(manifest.parse_options(spec.options).wait)

    def find(self, name: str) -> SubmittedJob:
        api = self._connect().api
        namespace, _, name = name.rpartition("/")
        namespace = namespace or api.namespace
        if name and (job := _get_job(api, namespace, name)):
            return SubmittedJob(api, job.ref)
        raise InputError(
            f"there is no Job {quoted(name)} in {quoted(namespace)}", hint="Give NAMESPACE/NAME."
        )


class SubmittedJob:
    """One Job, known by its uid, so that a later Job of the same name is left alone."""

    def __init__(self, api: KubeApi, job: ObjectReference) -> None:
        self._api, self._job = api, job
        self.name = f"{job.namespace}/{job.name}"

    def create_owned(self, resource: str, body: Json) -> None:
        """Create an object that is deleted with the Job."""
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": self._job.name, "uid": self._job.uid}
        meta = {**body["metadata"], "ownerReferences": [owner]}
        self._api.create(path(resource, self._job.namespace), {**body, "metadata": meta})

    def follow(self, say: Callable[[str], None]) -> Ending:
        done = threading.Event()
        try:
            return _follow(self._api, self._job, say, done)
        finally:
            done.set()

    def cancel(self) -> None:
        with suppress(MissingError):
            where = path("jobs", self._job.namespace, self._job.name)
            self._api.delete(where, propagationPolicy="Background", preconditions={"uid": self._job.uid})


class KubernetesNamedJobs:
    """The Jobs of one namespace, by name."""

    def __init__(self, cluster: KubeCluster, namespace: str | None) -> None:
        self._cluster, self._api = cluster, cluster.api
        self._namespace = namespace or self._api.namespace

    def names(self) -> Collection[str]:
        pages = self._api.pages(path("jobs", self._namespace))
        jobs = (read_job(item) for page in pages for item in page["items"])
        return {job.ref.name for job in jobs if job.deleting or not (job.complete or job.failure)}

    def save(self, name: str) -> None:
        remediator = KubernetesRemediator(self._cluster)
        if target := remediator.observe().jobs.get(f"{self._namespace}/{name}"):
            remediator.save([target])

    def cancel(self, name: str) -> None:
        """Delete the Job in the foreground, so that it is listed until its last pod has gone."""
        with suppress(MissingError):
            self._api.delete(path("jobs", self._namespace, name), propagationPolicy="Foreground")

    def ending(self, name: str) -> Ending | None:
        job = _get_job(self._api, self._namespace, name)
        if job and job.failure:
            return Ending(1, f"The Job has failed: {job.failure}")
        return Ending(0, "Every worker has finished.") if job and job.complete else None

    def failed_at(self, name: str) -> float | None:
        job = _get_job(self._api, self._namespace, name)
        return job.failed_at if job else None


def _check_compute_domain(api: KubeApi, namespace: str, domain: Json) -> None:
    try:
        api.create(path("computedomains", namespace), domain, dry_run=True)
    except InputError as error:
        raise InputError(
            f"no ComputeDomain can be made: {error.problem}",
            path="--imex-channel",
            hint="It needs NVIDIA's DRA driver. For a channel that exists, give --resource-claim TEMPLATE.",
        ) from error


def _get_job(api: KubeApi, namespace: str, name: str) -> PodOwner | None:
    with suppress(MissingError):
        return read_job(api.get(path("jobs", namespace, name)))
    return None


def _follow(api: KubeApi, job: ObjectReference, say: Callable[[str], None], done: threading.Event) -> Ending:
    """Say each of the operator's Events until the Job ends.

    The caller sets `done`, which ends the watches.
    """
    changed, told, failed_at = threading.Event(), set(), None
    jobs = Informer(
        api, path("jobs", job.namespace), read_job, changed.set, fieldSelector=f"metadata.name={job.name}"
    )
    ours = f"involvedObject.uid={job.uid},source=spareplan"
    events = Informer(api, path("events", job.namespace), _named_message, changed.set, fieldSelector=ours)
    jobs.watch(done)
    events.watch(done)
    ending = None
    while True:
        changed.clear()
        with suppress(UnreachableError):
            for name, message in sorted(events.items()):
                if name not in told:
                    told.add(name)
                    say(message)
            if ending:
                return ending
            owner = next((each for each in jobs.items() if each.ref == job and not each.deleting), None)
            failed_at = failed_at or (time.monotonic() if owner and owner.failure else None)
            ending = ending_of(
                owner, patient=failed_at is None or time.monotonic() < failed_at + _WAIT_FOR_REASON_S
            )
        if ending:
            time.sleep(_LINGER_S)
        else:
            changed.wait(1)


def _named_message(event: Json) -> tuple[str, str]:
    return event["metadata"]["name"], event.get("message", "")


def ending_of(job: PodOwner | None, *, patient: bool) -> Ending | None:
    """How a Job ended, if it has. With `patient`, a failure counts only once the operator has said why."""
    if job is None:
        return Ending(143, "The Job was deleted.")
    if job.complete:
        return Ending(0, "Every worker has finished.")
    if not job.failure:
        return None
    with suppress(KeyError, ValueError, TypeError):
        said = json.loads(job.annotations[names.ENDING])
        return Ending(int(said["status"]), str(said["reason"]))
    return None if patient else Ending(1, f"The Job has failed: {job.failure}")
