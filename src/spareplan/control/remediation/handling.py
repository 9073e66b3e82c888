"""What people have said of incidents: that they acknowledge, silence or close one.

Each is an event in the journal, so a command needs no running `serve`, and a restart forgets nothing. It
holds only while the incident keeps its cause, and gets no graver than it was then.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from spareplan.health.decisions.incidents import Incident, IncidentStatus
from spareplan.health.findings import Action
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import JournalEvent
from spareplan.journal.index import LinkRole

_HAS_NODES_OUT = (IncidentStatus.OUT, IncidentStatus.WAITING, IncidentStatus.RETURNING)


class HandlingKind(StrEnum):
    """What a person can say of an incident."""

    ACKNOWLEDGED = "incident-acknowledged"
    SILENCED = "incident-silenced"
    CLOSED = "incident-closed"


@dataclass(frozen=True, kw_only=True)
class HandlingEvent(JournalEvent):
    """A person acknowledged, silenced or closed an incident."""

    SUBJECT = "subject"

    kind: HandlingKind
    subject: str
    incident: str
    rule: str
    action: Action
    """What the incident called for at the time, by that rule."""
    by: str
    until: float | None = None
    """The end of a silence."""
    note: str = ""


@dataclass(frozen=True)
class Handling:
    """The latest word of each kind on one incident, as far as it still holds."""

    acknowledged: HandlingEvent | None = None
    silenced: HandlingEvent | None = None
    """Set only until the silence ends."""
    closed: HandlingEvent | None = None


UNHANDLED = Handling()


def read_handling(journal: JournalDatabase, incidents: Iterable[str]) -> dict[str, tuple[HandlingEvent, ...]]:
    """What was said of the incidents with these ids, by incident and oldest first."""
    found: dict[str, tuple[HandlingEvent, ...]] = {}
    for each in journal.about(HandlingEvent, LinkRole.INCIDENT, incidents) if journal.path.exists() else ():
        found[each.incident] = (*found.get(each.incident, ()), each)
    return found


def handling_of(incident: Incident, events: Iterable[HandlingEvent], now: float) -> Handling:
    latest = {
        each.kind: each
        for each in events
        if incident.rule == each.rule and incident.action.gravity <= each.action.gravity
    }
    if not latest:
        return UNHANDLED
    silence = latest.get(HandlingKind.SILENCED)
    return Handling(
        acknowledged=latest.get(HandlingKind.ACKNOWLEDGED),
        silenced=silence if silence and now < (silence.until or 0.0) else None,
        closed=latest.get(HandlingKind.CLOSED) if can_be_closed(incident) else None,
    )


def can_be_closed(incident: Incident) -> bool:
    """An incident whose nodes are out of service ends only when they return."""
    return not incident.closed and incident.status not in _HAS_NODES_OUT


def closed_by_hand(incident: Incident, event: HandlingEvent) -> Incident:
    return replace(
        incident,
        status=IncidentStatus.CLEARED,
        note=f"Closed by {event.by}. {event.note}".strip(),
        closed_by=event.by,
        changed_at=event.at,
        revision=incident.revision + 1,
    )
