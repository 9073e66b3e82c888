"""The operator's stored state, in ConfigMaps of its own namespace: one for each run, and one that is shared.

Every write names the version that it replaces, so a leader that has been succeeded changes nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from spareplan.engines.kubernetes import names
from spareplan.engines.kubernetes.api import Json
from spareplan.engines.kubernetes.objects import ObjectReference
from spareplan.engines.kubernetes.requirements import PodRequirements
from spareplan.engines.runs.history import RunHistory
from spareplan.engines.runs.protocol import AllocationPhase, RunAllocation
from spareplan.engines.runs.roster import Roster
from spareplan.engines.runs.spec import RunSpec
from spareplan.engines.scheduler import DefragMove
from spareplan.system.errors import InputError
from spareplan.system.record import RecordFormat

VERSION = 1
_OPERATOR_STATE_NAME = "moves"
"""Of the ConfigMap that holds the `OperatorState`. It is a stored name."""


@dataclass(frozen=True)
class RunRecord:
    """All that the operator remembers of one run: its spec, roster and allocations."""

    key: str
    subject: ObjectReference
    spec: RunSpec
    needs: PodRequirements
    created_at: float
    preempts: bool = True
    roster: Roster = field(default_factory=Roster)
    allocations: tuple[RunAllocation, ...] = ()
    """Numbered in the order of asking."""
    asked: int = 0
    launched: int = 0
    """The last generation whose pods were all bound, or 0 if none has been since the run was placed."""
    shunned: Mapping[str, float] = field(default_factory=dict)
    """Nodes on which a pod could not be bound or started, and until when to keep off them."""
    history: RunHistory = field(default_factory=RunHistory)
    claims_devices: bool = False
    has_started: bool = False
    """Whether any pod of the run has ever started."""
    adopted_at: float | None = None
    """When this record was made. A Job that is suspended and resumed gets a new one under the same key."""
    version: int = VERSION

    @cached_property
    def held(self) -> tuple[str, ...]:
        return tuple(node for each in self.allocations for node in each.nodes)

    @cached_property
    def idle(self) -> tuple[str, ...]:
        assigned = {assignment.node for assignment in self.roster.posts if not assignment.lost}
        return tuple(node for node in self.held if node not in assigned)

    def needs_at(self, now: float) -> PodRequirements:
        shunned = {node for node, until in self.shunned.items() if until > now}
        return self.needs.without(shunned.union(each.node for each in self.roster.excluded))

    def job_of(self, allocation: RunAllocation) -> str:
        """The id of an allocation in the snapshot. One made while the run has nodes is a job of its own."""
        return self.spec.id if allocation.request.purpose == "whole" else f"{self.spec.id}/{allocation.id}"

    def without(self, nodes: Collection[str]) -> RunRecord:
        kept = (
            replace(each, nodes=tuple(n for n in each.nodes if n not in nodes)) for each in self.allocations
        )
        return replace(
            self,
            allocations=tuple(each for each in kept if each.nodes or each.phase is AllocationPhase.PENDING),
        )


@dataclass(frozen=True)
class OperatorState:
    """The state that belongs to no single run: defragmentation's, and remediation's and drills' requests."""

    under_way: tuple[DefragMove, ...] = ()
    past: tuple[DefragMove, ...] = ()
    """The defragmentation moves that have ended."""
    paused: bool = False
    urged: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """For a run that must save at once, by its key: the request's serial, and the generation meant."""
    evacuated: Mapping[str, int] = field(default_factory=dict)
    """For a run that must leave failing racks, the newest allocation that must go."""
    drilled: Mapping[str, float] = field(default_factory=dict)
    """For a CDU that a drill has switched off, when it last said so."""
    version: int = VERSION

    def moves_at(self, now: float) -> tuple[DefragMove, ...]:
        """The defragmentation moves that are under way and have not expired."""
        return tuple(move for move in self.under_way if now < move.expires_at)


@dataclass(frozen=True)
class StoredState:
    """One of the operator's ConfigMaps as it was read, or the reason why it could not be."""

    version: str
    """Of the ConfigMap."""
    content: RunRecord | OperatorState | InputError


_HINT = "Delete it. Its pods go on, unsupervised."
_RECORD = RecordFormat(RunRecord, VERSION, "record", _HINT)
_OPERATOR_STATE = RecordFormat(OperatorState, VERSION, "record", _HINT)


def read_stored(raw: Json) -> StoredState:
    meta = raw["metadata"]
    place = f"ConfigMap {meta['namespace']}/{meta['name']}"
    content: RunRecord | OperatorState | InputError
    try:
        text = raw.get("data", {}).get("state.json", "")
        content = (_OPERATOR_STATE if meta["name"] == _OPERATOR_STATE_NAME else _RECORD).decode(text, place)
    except InputError as error:
        content = error
    return StoredState(meta["resourceVersion"], content)


def name_of(content: RunRecord | OperatorState) -> str:
    return f"run-{content.key}" if isinstance(content, RunRecord) else _OPERATOR_STATE_NAME


def write_stored(content: RunRecord | OperatorState, version: str | None) -> Json:
    text = _RECORD.encode(content) if isinstance(content, RunRecord) else _OPERATOR_STATE.encode(content)
    meta = {"name": name_of(content), "labels": {names.STATE: "true"}, "resourceVersion": version}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": {"state.json": text.decode()}}
