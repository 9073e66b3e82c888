"""A job of a failover on Kubernetes, where it is a Job of the same name."""

from __future__ import annotations

import logging
from collections.abc import Collection
from contextlib import suppress

from spareplan.engines.kubernetes.api import Api, MissingError, find_config, path
from spareplan.engines.kubernetes.cluster import KubeCluster
from spareplan.engines.kubernetes.objects import Owner
from spareplan.engines.kubernetes.reading import read_job
from spareplan.engines.kubernetes.responding import KubernetesResponder
from spareplan.spec.kubernetes import KubernetesPolicy

_log = logging.getLogger(__name__)


class KubernetesScheduler:
    def __init__(self, namespace: str | None, policy: KubernetesPolicy) -> None:
        self._api, self._policy = Api(find_config()), policy
        self._namespace = namespace or self._api.namespace

    def names(self) -> Collection[str]:
        pages = self._api.pages(path("jobs", self._namespace))
        jobs = (read_job(item) for page in pages for item in page["items"])
        return {job.ref.name for job in jobs if job.deleting or not (job.complete or job.failure)}

    def find(self, name: str) -> Owner | None:
        with suppress(MissingError):
            return read_job(self._api.get(path("jobs", self._namespace, name)))
        return None

    def save(self, name: str) -> None:
        responder = KubernetesResponder(KubeCluster(self._api, self._policy, None, _log.warning))
        if saver := responder.look().savers.get(f"{self._namespace}/{name}"):
            responder.save([saver])

    def cancel(self, name: str) -> None:
        """In the foreground, so that the Job is listed until its last pod has gone."""
        with suppress(MissingError):
            self._api.delete(path("jobs", self._namespace, name), propagationPolicy="Foreground")
