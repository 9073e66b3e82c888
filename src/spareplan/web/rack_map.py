"""The rack map: what each node is doing, and which racks need a look."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from spareplan.control.remediation.history import IncidentTimeline
from spareplan.control.status import ClusterStatus
from spareplan.fleet.snapshot import Job, JobState, Node, NodeState
from spareplan.health.findings import Action
from spareplan.health.sources.alertmanager import UNHANDLED_RULE


class NodeUse(StrEnum):
    """What a node is doing, which is its colour on the map."""

    WORKING = "working"
    STALLED = "stalled"
    """Held by a run that does no work, or may not be doing any."""
    SPARE = "spare"
    FREE = "free"
    RESERVED = "reserved"
    FAULT = "fault"
    """In service, with an open incident."""
    DRAINING = "draining"
    DOWN = "down"
    UNKNOWN = "unknown"


_TROUBLE = (NodeUse.FAULT, NodeUse.DRAINING, NodeUse.DOWN, NodeUse.UNKNOWN)
"""Not `stalled`, which marks all racks of a run, and would hide the one that has the cause."""


@dataclass(frozen=True, slots=True)
class NodeCell:
    """One node on the map."""

    node: Node
    use: NodeUse
    job: Job | None


@dataclass(frozen=True)
class JobInRack:
    """What one job has in one rack."""

    job: Job
    nodes: int
    """Without its spares."""
    spares: int
    """Those that are fit to stand in."""

    @property
    def out_of_spares(self) -> bool:
        """Whether it wanted a spare beside its slice, and has none left."""
        return self.job.slice > 1 and self.job.spares > 0 and not self.spares


@dataclass(frozen=True)
class RackView:
    """One rack's nodes, and the jobs on them."""

    name: str
    cells: tuple[NodeCell, ...]
    uses: Mapping[NodeUse, int]
    jobs: tuple[JobInRack, ...]
    """Largest first."""

    @property
    def troubled_nodes(self) -> int:
        return sum(self.uses.get(use, 0) for use in _TROUBLE)

    @property
    def troubled(self) -> bool:
        return self.troubled_nodes > 0 or any(in_rack.out_of_spares for in_rack in self.jobs)

    def mentions(self, text: str) -> bool:
        of_jobs = (name for it in self.jobs for name in (it.job.id, it.job.name, it.job.user))
        names = (self.name, *of_jobs, *(cell.node.name for cell in self.cells))
        return text.casefold() in "\n".join(names).casefold()


def rack_map(status: ClusterStatus, faulty: frozenset[str]) -> tuple[RackView, ...]:
    running = [job for job in status.jobs if job.state is JobState.RUNNING]
    job_of = {node: job for job in running for node in job.nodes}
    spares = {node for job in running for node in job.spare_nodes}
    cells: dict[str, list[NodeCell]] = {}
    for node in status.nodes:
        job = job_of.get(node.name)
        use = _use(node, job=job, spare=node.name in spares, faulty=node.name in faulty)
        cells.setdefault(node.rack, []).append(NodeCell(node, use, job))
    return tuple(
        RackView(name, tuple(own), Counter(cell.use for cell in own), _jobs_in(own, spares))
        for name, own in cells.items()
    )


def faulty_nodes(timelines: Iterable[IncidentTimeline]) -> frozenset[str]:
    nodes: set[str] = set()
    for incident in (timeline.incident for timeline in timelines):
        is_fault = incident.action.gravity > Action.UNKNOWN.gravity or incident.rule == UNHANDLED_RULE
        if is_fault and not incident.closed:
            nodes.update(incident.all_nodes)
    return frozenset(nodes)


def _use(node: Node, *, job: Job | None, spare: bool, faulty: bool) -> NodeUse:
    if node.state is not NodeState.UP:
        return NodeUse(node.state.value)
    if faulty:
        return NodeUse.FAULT
    if job and spare:
        return NodeUse.SPARE
    if job:
        return NodeUse.STALLED if job.stalled else NodeUse.WORKING
    return NodeUse.RESERVED if node.reserved else NodeUse.FREE


def _jobs_in(cells: Sequence[NodeCell], spares: set[str]) -> tuple[JobInRack, ...]:
    jobs = {cell.job.id: cell.job for cell in cells if cell.job}
    at_work = Counter(cell.job.id for cell in cells if cell.job and cell.node.name not in spares)
    standing_by = Counter(cell.job.id for cell in cells if cell.job and cell.use is NodeUse.SPARE)
    shares = (JobInRack(job, at_work[job.id], standing_by[job.id]) for job in jobs.values())
    return tuple(sorted(shares, key=lambda in_rack: -in_rack.nodes))
