"""The runs of one namespace as `spareplan runs` sees them, with no more rights than a user has there."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spareplan.engines.agent.pod_transport import GENERATION_LINE
from spareplan.engines.kubernetes import names
from spareplan.engines.kubernetes.api import Json, KubeApi, MissingError, path
from spareplan.engines.kubernetes.jobs import SubmittedJob, ending_of
from spareplan.engines.kubernetes.objects import Pod, PodOwner, read_job, read_pod, read_time, whole_number
from spareplan.engines.kubernetes.summary import RunSummary, read_summary
from spareplan.engines.kubernetes.workload_options import read_options
from spareplan.engines.runs.catalog import StoredRun
from spareplan.engines.runs.history import RunHistory
from spareplan.engines.runs.logs import LogLine
from spareplan.engines.runs.roster import Roster
from spareplan.engines.runs.stacks import HangStacks, stacks_in_annotation
from spareplan.engines.runs.stalls import is_recent
from spareplan.system.errors import InputError, SpareplanError, quoted


class JobRun:
    """The `StoredRun` of a Job. Requests to its supervisor are annotations on it."""

    folder: Path | None = None

    def __init__(self, api: KubeApi, job: PodOwner, warn: Callable[[str], None]) -> None:
        self._api, self._job, self._warn = api, job, warn
        name = f"{job.ref.namespace}/{job.ref.name}"
        try:
            self.spec = read_options(job.annotations).spec(name, job.ref.name, job.size)
        except InputError as error:
            raise InputError(f"{name} cannot be placed: {error}") from None
        text = job.annotations.get(names.SUMMARY)
        self._summary = read_summary(text, f"Job {name}") if text else RunSummary()

    def roster(self) -> Roster:
        ending = self._summary.ending or ending_of(self._job, patient=False)
        return replace(self._summary.roster, ending=ending)

    def history(self) -> RunHistory:
        return self._summary.history

    def is_supervised(self) -> bool:
        return bool(is_recent(self._summary.history.written_at, time.time()))

    def log(self, rank: int) -> Iterator[LogLine]:
        """Of the rank's pods that still exist. One that was swapped out took its log with it."""
        selector = f"batch.kubernetes.io/controller-uid={self._job.ref.uid},{names.INDEX}={rank}"
        pages = self._api.pages(path("pods", self._job.ref.namespace), labelSelector=selector)
        pods = [read_pod(item) for page in pages for item in page["items"]]
        for pod in sorted((it for it in pods if it.address), key=_placed_at):
            try:
                yield from self._lines_of(pod, rank)
            except SpareplanError as error:
                self._warn(f"The log of the pod {pod.ref.name} is left out: {error}")

    def stacks(self) -> list[HangStacks]:
        return stacks_in_annotation(self._job.annotations.get(names.STACKS, ""), self.spec.workers)

    def evict(self, node: str) -> None:
        """All requests share one annotation, so the write names the version that it has read."""
        earlier = self._job.annotations.get(names.EVICT, "").split()
        self._annotate(
            {names.EVICT: " ".join(dict.fromkeys([*earlier, node]))}, resourceVersion=self._job.version
        )

    def cancel(self) -> None:
        """With no operator to wait for a save, the Job is deleted."""
        if self.is_supervised():
            self._annotate({names.CANCEL: "true"})
        else:
            SubmittedJob(self._api, self._job.ref).cancel()

    def _annotate(self, notes: Json, **meta: str) -> None:
        ref = self._job.ref
        patch = {"metadata": {"uid": ref.uid, "annotations": notes, **meta}}
        self._api.patch(path("jobs", ref.namespace, ref.name), patch)

    def _lines_of(self, pod: Pod, rank: int) -> Iterator[LogLine]:
        generation = None
        where = f"{path('pods', pod.ref.namespace, pod.ref.name)}/log"
        for line in self._api.lines(where, timestamps="true", container=pod.container):
            stamp, _, text = line.partition(b" ")
            at = read_time(stamp.decode(errors="replace"))
            for piece in text.decode(errors="replace").rstrip("\r").split("\r"):
                if piece.startswith(GENERATION_LINE):
                    generation = whole_number(piece.removeprefix(GENERATION_LINE))
                else:
                    yield LogLine(at, rank, pod.node, generation, piece)


class JobCatalog:
    """The Jobs that wait at Spareplan's gate, or have been through it."""

    def __init__(self, api: KubeApi, warn: Callable[[str], None]) -> None:
        self._api, self._warn = api, warn

    def runs(self) -> list[StoredRun]:
        runs: list[StoredRun] = []
        for page in self._api.pages(path("jobs", self._api.namespace)):
            for raw in filter(_is_gated, page["items"]):
                try:
                    runs.append(JobRun(self._api, read_job(raw), self._warn))
                except InputError as error:
                    self._warn(str(error))
        return runs

    def find(self, name: str) -> StoredRun:
        namespace, _, name = name.rpartition("/")
        namespace = namespace or self._api.namespace
        with suppress(MissingError):
            if name and _is_gated(raw := self._api.get(path("jobs", namespace, name))):
                return JobRun(self._api, read_job(raw), self._warn)
        raise InputError(
            f"there is no run {quoted(name)} in {quoted(namespace)}", hint="Give NAMESPACE/NAME."
        )


def _is_gated(job: Json) -> bool:
    return {"name": names.GATE} in job["spec"]["template"]["spec"].get("schedulingGates", ())


def _placed_at(pod: Pod) -> float:
    return pod.assignment.at if pod.assignment else 0.0
