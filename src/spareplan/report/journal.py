"""The output of `journal`: events for a terminal, one a line."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime

from spareplan.health.drain_reasons import without_marks
from spareplan.journal.events import EventRow, OrderEvent, PartEvent, RepairEvent, with_author
from spareplan.report import terminal


def format_time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def render_events(events: Sequence[EventRow]) -> None:
    if not events:
        terminal.say("There is no such event.")
    width = max((len(each.kind) for each in events), default=0)
    for each in events:
        terminal.say(f"{format_time(each.at)}  {each.kind:<{width}}  {describe_event(each)}")


def describe_event(event: EventRow) -> str:
    """The event for a person, with its subject. That of a response is an incident's id, and is left out."""
    is_named = event.subject in event.text or event.kind == "response"
    text = without_marks(event.text if is_named else f"{event.subject}: {event.text}")
    is_a_record = event.kind in (*PartEvent.kinds(), *OrderEvent.kinds(), *RepairEvent.kinds())
    return with_author(text, event.details.get("by")) if is_a_record else text
