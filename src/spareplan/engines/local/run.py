"""A run on the local engine, where a node is an agent process on this machine."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from dataclasses import replace

from spareplan.engines.local.cluster import (
    LocalAllocation,
    LocalCluster,
    LocalJob,
    LocalLedger,
    stop,
    take_back,
)
from spareplan.engines.runs.folder import FolderRunEngine, RunFolder
from spareplan.engines.runs.processes import ProcessIdentity, user_name
from spareplan.engines.runs.protocol import (
    AllocatedNode,
    AllocationPhase,
    NodeRequest,
    RunAllocation,
    RunObservation,
)
from spareplan.engines.runs.roster import Roster
from spareplan.engines.runs.spec import RunSpec
from spareplan.fleet.snapshot import Snapshot
from spareplan.system.errors import InputError
from spareplan.system.process import ChildProcess, StartError, start_process

_NODE_VARIABLE = "SPAREPLAN_NODE"
# The simulated nodes talk over loopback, and share this machine's cores.
_DEFAULTS = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


class LocalRun(FolderRunEngine):
    """The `RunEngine` of the local engine."""

    def __init__(self, cluster: LocalCluster, spec: RunSpec, folder: RunFolder) -> None:
        super().__init__(folder)
        self._cluster, self._spec = cluster, spec
        self._children: list[ChildProcess] = []

    def observe(self) -> RunObservation:
        self._children = [child for child in self._children if child.poll() is None]
        reports, saved_at = self._folder.reports(), self._folder.saved_at()
        with self._cluster.ledger() as ledger:
            entries = [entry for entry in ledger.entries if entry.run == self._spec.id]
            allocations = tuple(map(_allocation, entries))
            gone = (
                node_key
                for entry in entries
                for node_key in _without_agent(entry, ledger)
                if node_key in reports
            )
            reports = {
                **reports,
                **{node_key: replace(reports[node_key], present=False) for node_key in gone},
            }
            addresses = {node: "127.0.0.1" for each in allocations for node in each.nodes}
            seen = RunObservation(time.time(), allocations, ledger.nodes, reports, addresses, saved_at)
        return self._folder.with_requests(seen)

    def cluster(self) -> Snapshot:
        return self._cluster.snapshot()

    def publish(self, roster: Roster) -> None:
        super().publish(roster)
        if roster.ending:
            with self._cluster.ledger() as ledger:
                ledger.entries = [
                    each for each in ledger.entries if not (each.cancelled and each.run == self._spec.id)
                ]

    def request_nodes(self, request: NodeRequest, deadline: float | None) -> str:
        excluded = [each.node for each in self.roster().excluded]
        with self._cluster.ledger() as ledger:
            ledger.last_id += 1
            ledger.tenants.setdefault(
                self._spec.id, LocalJob(self._spec, str(self._folder.path), user_name())
            )
            ledger.entries.append(
                LocalAllocation(str(ledger.last_id), self._spec.id, request, excluded=excluded)
            )
            return str(ledger.last_id)

    def release(self, allocation: RunAllocation, nodes: Collection[str]) -> None:
        with self._cluster.ledger() as ledger:
            agents = [
                each
                for entry in _find(ledger, allocation)
                for node in nodes
                for each in entry.wrappers.get(node, ())
            ]
        stop(agents)
        with self._cluster.ledger() as ledger:
            for entry in _find(ledger, allocation):
                if nodes:
                    take_back(ledger, entry, nodes)
                else:
                    ledger.entries.remove(entry)

    def launch_agents(self, allocation: RunAllocation, nodes: Collection[str]) -> None:
        environment = _DEFAULTS | self._folder.environment()
        with self._cluster.ledger() as ledger:
            for entry in _find(ledger, allocation):
                for node in (node for node in entry.nodes if node in nodes and node not in ledger.dark):
                    others = [agent for agent in entry.wrappers.get(node, ()) if agent.alive]
                    entry.wrappers[node] = [
                        *others,
                        self._start(allocation, environment | {_NODE_VARIABLE: node}),
                    ]

    def reclaim(self, job: str) -> None:
        self._cluster.vacate(job)

    def publish_status(
        self, spares: Collection[str], saved_at: float, stalled: str | None, stalled_since: float = 0.0
    ) -> None:
        with self._cluster.ledger() as ledger:
            if local_job := ledger.tenants.get(self._spec.id):
                local_job.spares, local_job.saved_at = list(spares), saved_at
                local_job.stalled, local_job.stalled_since = stalled, stalled_since

    def _start(self, allocation: RunAllocation, environment: dict[str, str]) -> ProcessIdentity:
        try:
            with (self._folder.path / "logs" / "wrappers.log").open("ab") as log:
                command = self._folder.agent_command(allocation.id, _NODE_VARIABLE)
                child = start_process(command, environment=environment, stdout=log, stderr=log)
        except StartError as error:
            raise InputError(f"A node agent could not be started: {error.reason}") from error
        except OSError as error:
            raise InputError(f"A node agent could not be started: {error.strerror}") from error
        self._children.append(child)
        return ProcessIdentity.of(child.pid)


def _find(ledger: LocalLedger, allocation: RunAllocation) -> list[LocalAllocation]:
    return [entry for entry in ledger.live if entry.id == allocation.id]


def _without_agent(entry: LocalAllocation, ledger: LocalLedger) -> Iterator[AllocatedNode]:
    """The allocation's nodes whose agents have all died. A node without power cannot tell."""
    for node, agents in entry.wrappers.items():
        if node not in ledger.dark and not any(agent.alive for agent in agents):
            yield entry.id, node


def _allocation(entry: LocalAllocation) -> RunAllocation:
    phase = (
        AllocationPhase.CANCELLED
        if entry.cancelled
        else AllocationPhase.HELD
        if entry.nodes
        else AllocationPhase.PENDING
    )
    return RunAllocation(entry.id, entry.request, phase, tuple(entry.nodes), vacate=entry.vacate)
