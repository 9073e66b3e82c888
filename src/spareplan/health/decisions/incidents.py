"""An incident is one cause and all that follows from it. Each change to one is an event in the journal."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from spareplan.health.findings import Action, PartIdentity, Subject, SubjectKind
from spareplan.journal.events import JournalEvent


class IncidentStatus(StrEnum):
    """How far the response to an incident has got."""

    OPEN = "open"
    HELD = "held"
    """A guard keeps its nodes from being drained."""
    THEIRS = "theirs"
    """Somebody else has taken its node out of service."""
    OUT = "out"
    WAITING = "waiting"
    """For a person."""
    RETURNING = "returning"
    RETURNED = "returned"
    CLEARED = "cleared"
    """It ended without a repair."""


@dataclass(frozen=True)
class Incident:
    subject: Subject
    opened_at: int
    rule: str
    action: Action
    reason: str
    runbook: str
    topic: str = ""
    """Set on a notice, which only tells. A subject has one incident without a topic at a time."""
    began_at: float | None = None
    status: IncidentStatus = IncidentStatus.OPEN
    note: str = ""
    """What is being done about it."""
    nodes: tuple[str, ...] = ()
    """Those that it touches, beside its subject."""
    changed_at: float = 0.0
    revision: int = 0
    identity: PartIdentity | None = None
    """Of the part that its finding names."""
    closed_by: str | None = None
    """The person who closed it, if one did."""

    @property
    def id(self) -> str:
        return "/".join(filter(None, (self.subject.kind, self.subject.name, self.topic, str(self.opened_at))))

    @property
    def all_nodes(self) -> tuple[str, ...]:
        """The nodes that it touches, with its subject if that is one."""
        own = (self.subject.name,) if self.subject.kind is SubjectKind.NODE else ()
        return tuple(dict.fromkeys((*own, *self.nodes)))

    @property
    def closed(self) -> bool:
        return self.status in (IncidentStatus.RETURNED, IncidentStatus.CLEARED)


@dataclass(frozen=True, slots=True)
class LastReturn:
    """What still matters of a subject's last repaired incident, however long ago it ended.

    A fault from before it was dealt with, and so were the echoes of its cause on other nodes.
    """

    at: float
    rule: str
    began_at: float | None


@dataclass(frozen=True, kw_only=True)
class IncidentEvent(JournalEvent):
    """One revision of an incident, in the journal."""

    SUBJECT = "subject"

    kind: Literal["incident"] = "incident"
    subject: str
    incident: Incident
    nodes: tuple[str, ...] = ()


def incident_event(incident: Incident) -> IncidentEvent:
    return IncidentEvent(
        subject=str(incident.subject),
        incident=incident,
        nodes=incident.all_nodes,
        text=f"{incident.reason} {incident.note}".strip(),
        at=incident.changed_at,
        key=(incident.id, incident.revision),
    )


def read_incidents(events: Iterable[IncidentEvent]) -> dict[str, Incident]:
    """The latest revision of each, by id."""
    latest: dict[str, Incident] = {}
    for incident in (each.incident for each in events):
        if incident.id not in latest or latest[incident.id].revision < incident.revision:
            latest[incident.id] = incident
    return latest
