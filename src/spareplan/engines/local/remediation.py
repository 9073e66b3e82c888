"""Remediation on the local engine's simulated cluster."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from spareplan.engines.agent import SAVE_NOW
from spareplan.engines.agent.processes import signal_all
from spareplan.engines.local.cluster import LocalAllocation, LocalCluster, LocalLedger
from spareplan.engines.local.scheduler import LocalScheduler
from spareplan.engines.remediation import CheckpointableJob, HealthObservation
from spareplan.engines.scheduler import TIME_TO_LEAVE_S
from spareplan.fleet.snapshot import Node, NodeState


class LocalRemediator:
    """The `Remediator` of the local engine."""

    def __init__(self, state_dir: Path) -> None:
        self._cluster, self._scheduler = LocalCluster(state_dir), LocalScheduler(state_dir)
        self._last = LocalLedger()

    def observe(self) -> HealthObservation:
        seen = self._scheduler.observe()
        with self._cluster.ledger() as ledger:
            self._last = ledger
            targets = [
                _checkpointable(ledger, run) for run in {entry.run for entry in ledger.live if entry.nodes}
            ]
        return HealthObservation(seen, {it.job: it for it in targets if it.signal or it.resumable})

    def check_rights(self) -> None:
        """Whoever can open the simulated cluster may drain it."""

    def drain(self, nodes: Sequence[Node], reason: str) -> list[str]:
        with self._cluster.ledger() as ledger:
            for node in (same := _unchanged(ledger, nodes)):
                state = NodeState.DOWN if node.state is NodeState.DOWN else NodeState.DRAINING
                ledger.nodes[node.name] = replace(node, state=state, reason=reason)
        return [node.name for node in same]

    def resume(self, nodes: Sequence[Node]) -> list[str]:
        """A simulated node that failed has power again, or it would be up and never run anything."""
        with self._cluster.ledger() as ledger:
            for node in (same := _unchanged(ledger, nodes)):
                ledger.nodes[node.name] = replace(node, state=NodeState.UP, reason="")
            repaired = {node.name for node in same if node.state is NodeState.DOWN}
            ledger.dark = [name for name in ledger.dark if name not in repaired]
        return [node.name for node in same]

    def save(self, targets: Sequence[CheckpointableJob]) -> None:
        held = [entry for target in targets for entry in _held(self._last, target.job)]
        pids = [it.pid for entry in held for each in entry.wrappers.values() for it in each if it.alive]
        signal_all(pids, SAVE_NOW)

    def evacuate(self, target: CheckpointableJob) -> bool:
        with self._cluster.ledger() as ledger:
            held = [entry for entry in _held(ledger, target.job) if int(entry.id) <= int(target.attempt)]
            for entry in held:
                entry.vacate = True
        return bool(held)

    def expedite(self, job: str) -> None:
        """Do nothing: a run requests its nodes again by itself."""


def _unchanged(ledger: LocalLedger, nodes: Sequence[Node]) -> list[Node]:
    return [now for node in nodes if (now := ledger.nodes.get(node.name)) and now.reason == node.reason]


def _held(ledger: LocalLedger, run: str) -> list[LocalAllocation]:
    return [entry for entry in ledger.live if entry.run == run and entry.nodes]


def _checkpointable(ledger: LocalLedger, run: str) -> CheckpointableJob:
    local_job = ledger.tenants[run]
    spec = local_job.spec
    return CheckpointableJob(
        job=run,
        attempt=str(max(int(entry.id) for entry in _held(ledger, run))),
        signal=spec.checkpoint_signal or "",
        grace_s=spec.checkpoint_timeout_s * bool(spec.checkpoint_signal) + TIME_TO_LEAVE_S,
        resumable=spec.resumable,
        is_run=True,
        started_at=local_job.saved_at,
        folder=local_job.folder,
    )
