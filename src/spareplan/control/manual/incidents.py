"""Acknowledging, silencing and closing an incident. Each only adds an event, which `serve` then reads."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from spareplan.control.attention_sources import read_open_incidents
from spareplan.control.inventory.stock import check_lengths
from spareplan.control.manual.results import ChangeResult, done, needless, previewed
from spareplan.control.remediation.handling import (
    Handling,
    HandlingEvent,
    HandlingKind,
    can_be_closed,
    handling_of,
    read_handling,
)
from spareplan.health.decisions.incidents import Incident, IncidentStatus
from spareplan.health.findings import Action
from spareplan.journal.database import JournalDatabase
from spareplan.system.errors import InputError, quoted, suggest
from spareplan.system.units import DAY, MINUTE
from spareplan.system.words import duration, some

LONGEST_SILENCE_S = 30 * DAY


@dataclass(frozen=True)
class HandlingRequest:
    """What a person wants to say of an incident."""

    kind: HandlingKind
    incident: str
    """Its id, or the name of its subject if that has only one."""
    by: str
    note: str = ""
    for_s: float = 0.0
    """The length of a silence. 0 ends one."""


@dataclass(frozen=True)
class OpenIncident:
    """One line of `incidents`."""

    id: str
    subject: str
    action: Action
    status: IncidentStatus
    opened_at: datetime
    reason: str
    acknowledged_by: str | None
    silenced_until: datetime | None


@dataclass(frozen=True)
class OpenIncidents:
    """The result of `incidents`, oldest first."""

    incidents: tuple[OpenIncident, ...]


def list_incidents(journal: JournalDatabase, now: float) -> OpenIncidents:
    incidents, events = read_open_incidents(journal)
    return OpenIncidents(
        tuple(
            OpenIncident(
                id=it.id,
                subject=str(it.subject),
                action=it.action,
                status=it.status,
                opened_at=_moment(it.opened_at),
                reason=it.reason,
                acknowledged_by=said.acknowledged.by if said.acknowledged else None,
                silenced_until=_moment(said.silenced.until or now) if said.silenced else None,
            )
            for it in incidents
            if not (said := handling_of(it, events.get(it.id, ()), now)).closed
        )
    )


def handle_incident(
    journal: JournalDatabase,
    incidents: Collection[Incident],
    request: HandlingRequest,
    now: float,
    *,
    dry_run: bool,
) -> ChangeResult:
    """Record the request, unless it would change nothing."""
    check_lengths(note=request.note)
    if not 0 <= request.for_s <= LONGEST_SILENCE_S:
        raise InputError(f"a silence lasts at most {duration(LONGEST_SILENCE_S)}", hint="Give a shorter one.")
    incident = _find(incidents, request.incident)
    earlier = read_handling(journal, [incident.id]).get(incident.id, ())
    about = f"the incident of {incident.subject}"
    if why := _why_needless(incident, handling_of(incident, earlier, now), request, now):
        return needless(f"Nothing changes: {about} {why}.")
    if request.kind is HandlingKind.CLOSED and not can_be_closed(incident):
        raise InputError(
            f"{about} keeps {some(incident.all_nodes, 3)} out of service, so it cannot be closed",
            hint="Return the nodes to service, which ends it.",
        )
    verb, past, effect = _words(request, now)
    if dry_run:
        return previewed(f"This will {verb} {about}. {effect}")
    said = f"{request.by} {past} {about}."
    event = HandlingEvent(
        kind=request.kind,
        subject=str(incident.subject),
        incident=incident.id,
        rule=incident.rule,
        action=incident.action,
        by=request.by,
        until=now + request.for_s if request.kind is HandlingKind.SILENCED else None,
        note=request.note,
        text=f"{said} {request.note}".strip(),
        at=now,
        key=(incident.id, len(earlier)),  # Two requests that race have the same key.
    )
    if not journal.add([event]):
        return needless(f"Nothing changes: somebody has just {past} {about}.")
    return done(f"{said} {effect}")


def _find(incidents: Collection[Incident], name: str) -> Incident:
    open_ = [it for it in incidents if not it.closed]
    found = [it for it in incidents if it.id == name] or [
        it for it in open_ if name.casefold() in (it.subject.name.casefold(), str(it.subject).casefold())
    ]
    if len(found) > 1:
        hint = f"Give one of their ids: {some([it.id for it in found])}."
        raise InputError(f"{quoted(name)} has {len(found):,} open incidents", hint=hint)
    if not found:
        subjects = [it.subject.name for it in open_]
        hint = suggest(name, subjects) if subjects else "None is open in this journal. Check --cluster."
        raise InputError(f"there is no open incident {quoted(name)}", hint=hint)
    return found[0]


def _why_needless(incident: Incident, handling: Handling, request: HandlingRequest, now: float) -> str:
    if incident.closed or handling.closed:
        return "is closed"
    if request.kind is HandlingKind.ACKNOWLEDGED and handling.acknowledged:
        return f"was acknowledged by {handling.acknowledged.by}"
    if request.kind is HandlingKind.SILENCED:
        if handling.silenced is None:
            return "" if request.for_s else "is not silenced"
        if request.for_s and abs((handling.silenced.until or now) - now - request.for_s) < MINUTE:
            return "is silenced for that long already"
    return ""


def _words(request: HandlingRequest, now: float) -> tuple[str, str, str]:
    """The verb, its past tense, and what follows from it."""
    if request.kind is HandlingKind.ACKNOWLEDGED:
        effect = "It moves to the end of the list of what needs a person, unless it gets graver."
        return "acknowledge", "acknowledged", f"{effect} Responses and notifications go on."
    if request.kind is HandlingKind.CLOSED:
        effect = "Its alerts and events so far then count no more, and nothing is drained for them."
        return "close", "closed", f"{effect} A fault that still shows, or comes again, opens a new one."
    if not request.for_s:
        return "end the silence of", "ended the silence of", "It is listed again, and on-call is told."
    until = f"{_moment(now + request.for_s):%b %d %H:%M} UTC"
    effect = f"Until {until} it is off the list and pages nobody, unless it gets graver. Responses go on."
    return "silence", "silenced", effect


def _moment(at: float) -> datetime:
    return datetime.fromtimestamp(int(at), UTC)
