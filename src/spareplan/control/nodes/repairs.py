"""Recording a repair's ticket and the part that went in, on its incident and in the kit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import groupby

from spareplan.control.inventory import stock
from spareplan.control.nodes.lookup import events_naming
from spareplan.fleet.parts import Part
from spareplan.health.decisions.incidents import Incident, IncidentEvent, read_incidents
from spareplan.health.findings import Action, Subject, SubjectKind
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import JournalEvent, NodeEvent, NodeEventKind, RepairEvent
from spareplan.journal.index import LinkRole
from spareplan.spec.cluster import Cluster
from spareplan.system.errors import InputError, quoted
from spareplan.system.units import DAY, WEEK

_RECORDED_WITHIN_S = WEEK
"""People often record a repair after the node is back."""


@dataclass(frozen=True)
class RepairDetails:
    """What a person says of a repair. Any of it may be left out, and added by a later record."""

    ticket: str = ""
    part: str = ""
    quantity: int = 1
    from_vendor: bool = False
    """The part did not come from the kit, whose stock therefore stays as it is."""
    serial: str = ""
    removed_serial: str = ""
    node_serial: str = ""
    note: str = ""


@dataclass(frozen=True)
class RecordedRepair:
    """The result of `nodes record`."""

    subject: str
    incident: str | None
    """None if the node has no recent incident, so that the record is only in its history."""
    recorded: bool
    """False if the same was recorded before."""
    text: str
    taken: int
    """How many parts this record took from the kit."""
    warnings: tuple[str, ...]


def record_repair(
    cluster: Cluster | None,
    journal: JournalDatabase,
    details: RepairDetails,
    now: float,
    *,
    node: str = "",
    incident: str = "",
    by: str | None = None,
) -> RecordedRepair:
    """Record it on the incident with this id, or else on the node's present one.

    A repair may be recorded in several calls. The parts that it used are the greatest quantity that any call
    gave, or the number of different serial numbers, so a call that only adds a ticket takes none again.
    """
    _check(details, node, incident)
    about = _incident_with_id(journal, incident, node) if incident else _present_incident(journal, node, now)
    subject, part = str(about.subject) if about else node, _kit_part(cluster, details)
    details = replace(details, part=part.name) if part else details
    earlier = _earlier_records(journal, subject, about, details.ticket, now)
    added = _further_parts(details, earlier)
    repair = RepairEvent(
        subject=subject,
        incident=about.id if about else "",
        ticket=details.ticket,
        part=details.part,
        quantity=added,
        from_kit=part is not None,
        serial=details.serial,
        removed_serial=details.removed_serial,
        node_serial=details.node_serial,
        note=details.note,
        by=by,
        text=_describe(details, added),
        at=now,
        # Two requests that race, as after a double click, have the same key.
        key=(about.id if about else _last_outage_at(journal, node), now // DAY, added, astuple(details)),
    )
    events: list[JournalEvent] = [repair]
    if part and added:
        used = stock.stock_event(part, stock.StockChange.USED, added, node=subject)
        events.append(replace(used, incident=repair.incident, key=(subject, repair.key), at=now, by=by))
    is_repeat = not added and any(_facts(each) == _facts(repair) for each in earlier)
    recorded = not is_repeat and journal.add(events) > 0
    warnings = []
    if details.part and not added:
        warnings.append(
            f"This repair has {details.part} on record already, so it is not counted again. "
            "If another went in, give its --serial, or the total with --quantity."
        )
    taken = added if part and recorded else 0
    return RecordedRepair(subject, repair.incident or None, recorded, repair.text, taken, tuple(warnings))


def repairs_by_incident(
    journal: JournalDatabase, incidents: Iterable[str]
) -> dict[str, tuple[RepairEvent, ...]]:
    """The records of the incidents with these ids."""
    found = defaultdict(list)
    for each in journal.about(RepairEvent, LinkRole.INCIDENT, incidents) if journal.path.exists() else ():
        found[each.incident].append(each)
    return {incident: tuple(repairs) for incident, repairs in found.items()}


def tickets_of(repairs: Sequence[RepairEvent]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.ticket for each in repairs if each.ticket))


def _check(details: RepairDetails, node: str, incident: str) -> None:
    texts = {name: value for name, value in vars(details).items() if isinstance(value, str)}
    stock.check_lengths(node=node, incident=incident, **texts)
    stock.check_quantity(details.quantity)
    if not (node or incident):
        raise InputError("nothing says what was repaired", hint="Give a node, or an incident's id.")
    if not any(text.strip() for text in texts.values()):
        raise InputError(
            "there is nothing to record", hint="Give a ticket, a part, a serial number or a note."
        )
    is_about_a_part = details.serial or details.removed_serial or details.from_vendor or details.quantity > 1
    if is_about_a_part and not details.part:
        raise InputError(
            "the part is not named", hint="Give --part, or --node-serial for the node's own number."
        )


def _kit_part(cluster: Cluster | None, details: RepairDetails) -> Part | None:
    """The part whose stock goes down."""
    if not details.part or details.from_vendor:
        return None
    try:
        if cluster is None:
            raise InputError("there is no cluster file, so there is no kit", hint="Give it with --cluster.")
        return stock.find_part(cluster, details.part)
    except InputError as error:
        error.hint = f"{error.hint} For a part that did not come from the kit, add --from-vendor."
        raise


def _incident_with_id(journal: JournalDatabase, incident: str, node: str) -> Incident:
    event = journal.incident(IncidentEvent, incident) if journal.path.exists() else None
    if event is None:
        hint = "`spareplan nodes show NODE --json` and the API give the ids."
        raise InputError(f"the journal has no incident {quoted(incident)}", hint=hint)
    found = event.incident
    if node and found.subject != Subject(SubjectKind.NODE, node):
        raise InputError(f"that incident is of {found.subject}, not {node}", hint="Leave the node out.")
    return found


def _present_incident(journal: JournalDatabase, node: str, now: float) -> Incident | None:
    """The node's gravest open incident, or else one that closed lately and after which it has not failed."""
    since = max(now - _RECORDED_WITHIN_S, _last_outage_at(journal, node))
    candidates = [
        each
        for each in read_incidents(events_naming(journal, IncidentEvent, node)).values()
        if each.subject == Subject(SubjectKind.NODE, node)
        and each.action is not Action.UNKNOWN
        and (not each.closed or each.changed_at >= since)
    ]
    return max(candidates, key=lambda it: (it.action.grave, not it.closed, it.opened_at), default=None)


def _last_outage_at(journal: JournalDatabase, node: str) -> float:
    """When its last outage began. Several loops may have reported that one."""
    events = [each for each in events_naming(journal, NodeEvent, node) if each.node == node]
    firsts = (next(alike) for _, alike in groupby(events, key=lambda each: each.kind))
    return max((each.at for each in firsts if each.kind is NodeEventKind.DOWN), default=0.0)


def _earlier_records(
    journal: JournalDatabase, subject: str, about: Incident | None, ticket: str, now: float
) -> list[RepairEvent]:
    """The records of the same repair. Without an incident, another outage or ticket begins another repair."""
    records = [each for each in events_naming(journal, RepairEvent, subject) if each.subject == subject]
    if about:
        return [each for each in records if each.incident == about.id]
    since = max(now - _RECORDED_WITHIN_S, _last_outage_at(journal, subject))
    recent = [each for each in records if not each.incident and each.at >= since]
    last_of_another = max((it.at for it in recent if ticket and it.ticket not in ("", ticket)), default=0.0)
    return [each for each in recent if each.at > last_of_another or each.ticket == ticket]


def _further_parts(details: RepairDetails, earlier: Sequence[RepairEvent]) -> int:
    if not details.part:
        return 0
    same = [each for each in earlier if each.part.casefold() == details.part.casefold()]
    serials = {details.serial, *(each.serial for each in same)} - {""}
    removed = {details.removed_serial, *(each.removed_serial for each in same)} - {""}
    return max(0, max(details.quantity, len(serials), len(removed)) - sum(each.quantity for each in same))


def _facts(repair: RepairEvent) -> tuple[str, ...]:
    return repair.ticket, repair.part, repair.serial, repair.removed_serial, repair.node_serial, repair.note


def _describe(details: RepairDetails, added: int) -> str:
    source = "the vendor" if details.from_vendor else "the kit"
    sentences = (
        details.ticket and f"Ticket {details.ticket}.",
        details.part and (f"Fitted {added:,} of {details.part}, from {source}." if added else ""),
        details.serial and f"The new {details.part} has the serial number {details.serial}.",
        details.removed_serial
        and f"The removed {details.part} has the serial number {details.removed_serial}.",
        details.node_serial and f"The node has the serial number {details.node_serial}.",
        details.note,
    )
    return " ".join(filter(None, sentences)) or f"Fitted {details.part}."
