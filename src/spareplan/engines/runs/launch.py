"""The protocols by which runs are started, found and ended.

An engine has either a `RunLauncher`, whose runs each have a folder and a supervisor process, or a
`RunSubmitter`, whose runs the cluster's operator supervises.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from spareplan.engines.runs.folder import RunFolder
from spareplan.engines.runs.protocol import NodeRequest, RunEngine
from spareplan.engines.runs.roster import Ending
from spareplan.engines.runs.spec import BatchSettings, RunSpec
from spareplan.fleet.snapshot import Snapshot

Manifest = dict[str, Any]


@dataclass(frozen=True)
class ScriptReading:
    """What a batch script asks of its scheduler."""

    nodes: int
    segment: int | None
    name: str
    directory: str
    signal: str | None
    save_before_s: float | None
    options: tuple[str, ...]
    environment: Mapping[str, str]
    batch: BatchSettings


class RunLauncher(Protocol):
    """Opens the engine of a run that has a folder and a supervisor process of its own."""

    def prepare(self, spec: RunSpec) -> RunSpec:
        """Get ready for a new run. Returns its spec, with what the scheduler's settings decide."""

    def open(self, spec: RunSpec, folder: RunFolder) -> RunEngine: ...

    def find_folder(self, run: str) -> Path | None:
        """The folder of one of this user's runs, by its id or by that of one of its allocations."""

    def folders(self) -> Collection[Path]:
        """Those of all this user's runs that the scheduler knows."""

    def cancel(self, run: str) -> None:
        """Give back all of a run's allocations and requests, with no need of its folder."""

    def hand_over(self, spec: RunSpec, folder: RunFolder, command: Sequence[str]) -> str | None:
        """Queue a job outside the run's nodes that runs a supervisor's command, and return its id.

        None if the engine needs none, since a supervisor here outlives the run's nodes.
        """
        return None

    def request_command(self, run: RunEngine, request: NodeRequest) -> tuple[str, ...]:
        """The command that would request these nodes, for a dry run to show. Empty if there is none."""
        return ()

    def batch_job(self, environment: Mapping[str, str]) -> tuple[str, bool] | None:
        """The id of the batch job that this environment belongs to, and whether it has been requeued."""
        return None

    def batch_job_is_cancelled(self) -> bool:
        """Whether this process runs in a batch job that has been cancelled, not requeued or timed out."""
        return False


class SubmittedRun(Protocol):
    """A run that the cluster's operator supervises."""

    name: str

    def follow(self, say: Callable[[str], None]) -> Ending:
        """Say each of the operator's decisions until the run ends."""

    def cancel(self) -> None: ...


class RunSubmitter(Protocol):
    """Submits runs to the cluster's operator, with no more rights than an ordinary user has."""

    def is_configured(self) -> bool:
        """Whether this machine knows of a cluster. Manifests can be made without one."""

    def manifests(self, spec: RunSpec) -> list[Manifest]:
        """The objects that `submit` would create."""

    def render(self, manifests: list[Manifest]) -> str:
        """The objects as text that the scheduler's own client accepts."""

    def snapshot(self, spec: RunSpec) -> Snapshot:
        """The cluster, with the nodes that the run could not use set aside."""

    def submit(self, spec: RunSpec) -> SubmittedRun: ...

    def should_follow(self, spec: RunSpec) -> bool:
        """Whether the run's options ask `spareplan run` to stay until it ends."""

    def find(self, name: str) -> SubmittedRun:
        """The run of this name. It raises InputError if there is none."""


class NamedJobs(Protocol):
    """This user's runs by their `--name`, as a failover or a drill knows them."""

    def names(self) -> Collection[str]:
        """The names of those that wait, run or are still ending."""

    def save(self, name: str) -> None:
        """Ask it to save, without waiting."""

    def cancel(self, name: str) -> None:
        """End it, without waiting. It is safe to repeat."""

    def ending(self, name: str) -> Ending | None:
        """How it ended, if the scheduler keeps that. A run with a folder has it in its roster."""
        return None

    def failed_at(self, name: str) -> float | None:
        """When it failed, if it has and the scheduler keeps that."""
        return None
