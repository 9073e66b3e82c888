"""Incidents as the page and the API show them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from spareplan.control.nodes.interruptions import StandIn
from spareplan.control.nodes.repairs import tickets_of
from spareplan.control.remediation.handling import handling_of
from spareplan.control.remediation.history import IncidentTimeline
from spareplan.control.remediation.state import ServeSnapshot
from spareplan.health.decisions.incidents import IncidentStatus
from spareplan.health.findings import Action, Subject, SubjectKind
from spareplan.journal.events import with_author
from spareplan.system.units import MINUTE

_BEFORE_THE_INCIDENT_S = 10 * MINUTE
"""A run may replace a node this long before its fault is confirmed."""


@dataclass(frozen=True)
class IncidentStepView:
    """One thing that was done or advised about an incident."""

    at: datetime
    step: str
    outcome: str
    text: str


@dataclass(frozen=True)
class IncidentView:
    """An incident with its steps."""

    id: str
    subject: Subject
    rule: str
    action: Action
    status: IncidentStatus
    closed: bool
    reason: str
    note: str
    runbook: str
    nodes: tuple[str, ...]
    opened_at: datetime
    changed_at: datetime
    steps: tuple[IncidentStepView, ...]
    """What was done, advised or recorded of its repair, oldest first."""
    tickets: tuple[str, ...]
    parts: dict[str, int]
    """How many of each part its repair used."""
    stand_ins: tuple[StandIn, ...]
    """The nodes that took over the work of its own."""
    acknowledged_by: str | None
    silenced_until: datetime | None


def most_pressing_first(timelines: Iterable[IncidentTimeline]) -> list[IncidentTimeline]:
    """Sort open incidents by severity, then those wider than a node, then those that wait; closed last."""

    def rank(timeline: IncidentTimeline) -> tuple[float, ...]:
        it = timeline.incident
        if it.closed:
            return True, -it.changed_at
        waits = it.status in (IncidentStatus.HELD, IncidentStatus.WAITING)
        return False, -it.action.gravity, it.subject.kind is SubjectKind.NODE, not waits, -it.opened_at

    return sorted(timelines, key=rank)


def incident_view(
    timeline: IncidentTimeline, known: ServeSnapshot, stand_ins: Iterable[StandIn], now: float
) -> IncidentView:
    it = timeline.incident
    own, parts, said = known.repairs.get(it.id, ()), Counter[str](), known.handling.get(it.id, ())
    handling, nodes = handling_of(it, said, now), set(it.all_nodes)
    began_at, ended_at = it.opened_at - _BEFORE_THE_INCIDENT_S, it.changed_at if it.closed else math.inf
    steps = [
        IncidentStepView(moment(each.at), each.step, each.outcome, each.text) for each in timeline.actions
    ]
    steps += [
        IncidentStepView(moment(each.at), each.kind.removeprefix("incident-"), "done", each.text)
        for each in said
    ]
    for repair in own:
        steps.append(
            IncidentStepView(moment(repair.at), "repair", "done", with_author(repair.text, repair.by))
        )
        parts[repair.part] += repair.quantity
    return IncidentView(
        id=it.id,
        subject=it.subject,
        rule=it.rule,
        action=it.action,
        status=it.status,
        closed=it.closed,
        reason=it.reason,
        note=it.note,
        runbook=it.runbook,
        nodes=it.nodes,
        opened_at=moment(it.opened_at),
        changed_at=moment(it.changed_at or it.opened_at),
        steps=tuple(sorted(steps, key=lambda step: step.at)),
        tickets=tickets_of(own),
        parts=dict(+parts),
        stand_ins=tuple(
            each for each in stand_ins if each.replaced in nodes and began_at <= each.at <= ended_at
        ),
        acknowledged_by=handling.acknowledged.by if handling.acknowledged else None,
        silenced_until=moment(handling.silenced.until or 0.0) if handling.silenced else None,
    )


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(int(at), UTC)
