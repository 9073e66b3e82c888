"""The journal's events: one type for each family, and the row in which any of them is stored.

An event's id is a hash of its kind, subject and key, so an event that is recorded again after a crash is
stored once. A package that owns a family's payload may define the type itself, as health does for incidents.
"""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, get_args, get_type_hints

if TYPE_CHECKING:
    from pydantic import TypeAdapter

DRILL_CAUSE = "spareplan: drill"
"""Begins the reason of a node that a drill has taken out, which is no failure."""


@dataclass(frozen=True)
class EventRow:
    """An event of any kind as it is stored, merged and shown, even one that a newer Spareplan wrote."""

    id: str
    at: float
    """Seconds since 1970."""
    kind: str
    subject: str
    """The node, job or run that it is about."""
    text: str
    details: Mapping[str, Any]


@dataclass(frozen=True)
class WatchSpan:
    """A span of time in which a controller saw every node, so that no outage means that none happened."""

    id: str
    first_at: float
    last_at: float
    nodes: int


@dataclass(frozen=True, kw_only=True)
class JournalEvent:
    """The base of the typed events.

    A subclass narrows `kind` to an enumeration or a literal, and adds fields. The field that `SUBJECT` names
    is stored as the row's subject, and the others as its details, except an optional one that is None.
    """

    SUBJECT: ClassVar[str]

    kind: str
    text: str
    at: float = field(default_factory=time.time)
    key: object = field(default=None, compare=False)
    """Tells this event from others of its kind and subject. It must be the same after a crash, and is not
    stored."""

    @classmethod
    @cache
    def kinds(cls) -> tuple[str, ...]:
        kind = get_type_hints(cls)["kind"]
        return get_args(kind) or tuple(member.value for member in kind)

    @classmethod
    def from_row(cls, row: EventRow) -> Self:
        """Build the event from a journal row. Raises ValueError if the row's details do not fit the type."""
        columns = {"kind": row.kind, "text": row.text, "at": row.at, cls.SUBJECT: row.subject}
        return cls._adapter().validate_python({**row.details, **columns})

    def row(self) -> EventRow:
        details = asdict(self)
        kind, subject, text, at, _ = map(details.pop, ("kind", self.SUBJECT, "text", "at", "key"))
        unset = {each.name for each in fields(self) if each.default is getattr(self, each.name) is None}
        digest = hashlib.blake2b(json.dumps([kind, subject, str(self.key)]).encode(), digest_size=12)
        details = {name: value for name, value in details.items() if name not in unset}
        return EventRow(digest.hexdigest(), at, str(kind), subject, text, details)

    @classmethod
    @cache
    def _adapter(cls) -> TypeAdapter[Self]:
        from pydantic import TypeAdapter

        return TypeAdapter(cls)


class NodeEventKind(StrEnum):
    """The two ends of an outage."""

    DOWN = "node-down"
    UP = "node-up"


@dataclass(frozen=True, kw_only=True)
class NodeEvent(JournalEvent):
    """A node left service, or returned to it."""

    SUBJECT = "node"

    kind: NodeEventKind
    node: str
    cause: str = ""


def node_down(node: str, cause: str, at: float) -> NodeEvent:
    """The event that a node has left service.

    Any number of loops may report one outage: it lasts from the first report to the next `node_up`.
    """
    text = f"{node} is out of service: {cause}" if cause else f"{node} is out of service."
    return NodeEvent(kind=NodeEventKind.DOWN, node=node, cause=cause, text=text, at=at, key=round(at, 3))


def node_up(node: str, at: float) -> NodeEvent:
    text = f"{node} is back in service."
    return NodeEvent(kind=NodeEventKind.UP, node=node, text=text, at=at, key=round(at, 3))


class NodeTestKind(StrEnum):
    """The ways in which a node is tested."""

    PREFLIGHT = "preflight"
    """A run's --preflight command ran on it."""
    PAIR_TEST = "pair-test"
    """It made a small all-reduce with one other node in each round."""
    HEALTH_PROBE = "health-probe"
    """`spareplan health probe --record` ran on it."""


class NodeTestOutcome(StrEnum):
    """What a test says of a node."""

    PASSED = "passed"
    FAILED = "failed"
    UNKNOWN = "unknown"
    """It says nothing of this node, as when a tool is missing or the same command fails everywhere."""


@dataclass(frozen=True, kw_only=True)
class NodeTestEvent(JournalEvent):
    """The result of one test of one node. Its text is a sentence that gives the evidence."""

    SUBJECT = "node"

    kind: NodeTestKind
    node: str
    outcome: NodeTestOutcome
    run: str | None = None
    """The run that tested it, if one did."""
    took_s: float | None = None
    peers: tuple[str, ...] | None = None
    """In a pair test, its partner in each round."""


class RunEventKind(StrEnum):
    """What a run's supervisor did."""

    ASK = "ask"
    """It requested nodes."""
    WAIT = "wait"
    PLACE = "place"
    START = "start"
    LOSE = "lose"
    """A rank lost its node."""
    SILENT = "silent"
    """Its peers stopped hearing a node, which the scheduler may still call sound."""
    HEARD = "heard"
    """They hear it again."""
    SWAP = "swap"
    """A rank moved to a spare. The nodes are the old one and the new one."""
    MOVE = "move"
    """A whole slice moved to another rack."""
    CHECKPOINT = "checkpoint"
    HALT = "halt"
    HANG = "hang"
    RETRY = "retry"
    EXCLUDE = "exclude"
    """It keeps a node out of the run."""
    ROLLBACK = "rollback"
    SLOW = "slow"
    TEST = "test"
    """It began or finished testing its nodes. Each node's result is a `NodeTestEvent`."""
    NOTICE = "notice"
    """It changed nothing, but the run's owner should know."""
    VACATE = "vacate"
    """The run gave up all its nodes, and asked again."""
    FORFEIT = "forfeit"
    """It gave up nodes to which Kubernetes would bind no pod."""
    RELEASE = "release"
    RECLAIM = "reclaim"
    """It requeued a job that had borrowed a spare."""
    UNKNOWN = "unknown"
    """The engine stopped answering."""
    KNOWN = "known"
    END = "end"


NAMING_THE_FOLDER = (RunEventKind.PLACE, RunEventKind.END)


@dataclass(frozen=True, kw_only=True)
class RunEvent(JournalEvent):
    """An action of a run's supervisor."""

    SUBJECT = "run"

    kind: RunEventKind
    run: str
    nodes: tuple[str, ...] = ()
    folder: str | None = None
    """The run's folder, in the events of `NAMING_THE_FOLDER`, by which it is found once it has ended."""


@dataclass(frozen=True, kw_only=True)
class GenerationEvent(JournalEvent):
    """The measured figures of one generation of a run, recorded once its cause and its cost are known."""

    SUBJECT = "run"

    kind: Literal["generation"] = "generation"
    run: str
    name: str = ""
    allocated_at: float | None = None
    """When the run first got nodes."""
    generation: int
    workers: int
    ran_s: float
    cause: str | None = None
    """Of its interruption. None if it ran to the end."""
    node: str | None = None
    noticing_s: float | None = None
    """From its last step until its stop."""
    restart_s: float | None = None
    """From its stop until the next generation trained, without the wait for nodes."""
    waited_s: float | None = None
    """That wait for nodes."""
    redone_s: float | None = None
    """Spent on steps that were not kept."""
    wall_s: float | None = None
    """Its part of the run's wall time, from the stop of the generation before."""
    kept_s: float | None = None
    """Spent on steps that were kept."""

    @property
    def instance(self) -> tuple[str, float | None]:
        """Which run it belongs to. On Kubernetes, a run's id is its Job's name, which can come again."""
        return self.run, self.allocated_at

    @property
    def lost_s(self) -> float | None:
        """What its interruption cost, as far as that was measured."""
        spans = (self.noticing_s, self.restart_s, self.waited_s, self.redone_s)
        return None if all(span is None for span in spans) else sum(span or 0.0 for span in spans)


class DefragEventKind(StrEnum):
    """The steps of a move that frees racks."""

    ADVISED = "defrag-advised"
    RESERVED = "defrag-reserved"
    ASKED = "defrag-asked"
    PREEMPTED = "defrag-preempted"
    CALLED_OFF = "defrag-called-off"
    RELEASED = "defrag-released"


@dataclass(frozen=True, kw_only=True)
class DefragEvent(JournalEvent):
    """A step of defragmentation. `job` is the victim if it was preempted, and otherwise the blocked job."""

    SUBJECT = "job"

    kind: DefragEventKind
    job: str
    run: str | None = None
    """The same as `job`, for a victim that is a run."""
    nodes: tuple[str, ...] | None = None
    racks: tuple[str, ...] | None = None
    reason: str | None = None
    victims: tuple[str, ...] | None = None
    move: str | None = None
    """The move as the engine stores it."""
    for_job: str | None = None


@dataclass(frozen=True, kw_only=True)
class PauseEvent(JournalEvent):
    """An operator paused or resumed the controller."""

    SUBJECT = "subject"

    kind: Literal["paused", "resumed"]
    subject: str = "controller"
    key: object = field(default_factory=time.time, compare=False)


@dataclass(frozen=True, kw_only=True)
class BreakerResetEvent(JournalEvent):
    """An operator reset the drain breaker."""

    SUBJECT = "subject"

    kind: Literal["breaker-reset"] = "breaker-reset"
    subject: str = "breaker"
    key: object = field(default_factory=time.time, compare=False)
    drains: tuple[tuple[str, int], ...]
    """The drains that no longer count: each a node, and when its incident opened."""
    nodes: tuple[str, ...] = ()


class PartEventKind(StrEnum):
    """The ways in which a part's stock changes."""

    USED = "part-used"
    RECEIVED = "part-received"
    COUNTED = "part-counted"


@dataclass(frozen=True, kw_only=True)
class PartEvent(JournalEvent):
    """A change in the stock of a spare part."""

    SUBJECT = "part"

    kind: PartEventKind
    part: str
    quantity: int
    node: str
    note: str
    stated: int
    """The cluster file's `stock` at the time, and 0 if it stated none."""
    was_stated: bool | None = None
    """Whether it stated one. The first release did not record that."""
    order: str | None = None
    """The order that a delivery belongs to, if it was named."""
    incident: str | None = None
    """Set, though it may be empty, if a `RepairEvent` describes this use."""
    by: str | None = None
    """Who recorded it. It is kept out of the text, which a claim quotes to the vendor."""


@dataclass(frozen=True, kw_only=True)
class OrderEvent(JournalEvent):
    """One revision of an order for a spare part. Its deliveries are `PartEvent`s."""

    SUBJECT = "part"

    kind: Literal["part-ordered", "part-order-cancelled"]
    part: str
    order: str
    revision: int
    quantity: int
    due: str
    """The day on which it should arrive, as in 2027-03-01."""
    note: str = ""
    by: str | None = None


@dataclass(frozen=True, kw_only=True)
class RepairEvent(JournalEvent):
    """What a person recorded about a repair: its ticket, the part that went in, or a note."""

    SUBJECT = "subject"

    kind: Literal["repair"] = "repair"
    subject: str
    """The node, or else the subject of the incident."""
    incident: str = ""
    """Empty if the node had none, as when an administrator drained it."""
    ticket: str = ""
    part: str = ""
    quantity: int = 0
    from_kit: bool = False
    serial: str = ""
    """Of the part that went in."""
    removed_serial: str = ""
    node_serial: str = ""
    note: str = ""
    by: str | None = None
    """Who recorded it. It is kept out of the text, which a claim quotes to the vendor."""


def with_author(text: str, by: object) -> str:
    """The text of a repair or of a change to the kit, with who recorded it if that is known."""
    return f"{text} (recorded by {by})" if by else text


class RunbookEventKind(StrEnum):
    """The kinds of entry in a runbook's ledger."""

    BEGAN = "runbook-began"
    RESUMED = "runbook-resumed"
    STARTED = "runbook-started"
    WAITING = "runbook-waiting"
    DONE = "runbook-done"
    FAILED = "runbook-failed"
    SKIPPED = "runbook-skipped"
    FINISHED = "runbook-finished"
    ABANDONED = "runbook-abandoned"


@dataclass(frozen=True, kw_only=True)
class RunbookEvent(JournalEvent):
    """A copy of an entry in a runbook's ledger."""

    SUBJECT = "runbook"

    kind: RunbookEventKind
    runbook: str
    run: str
    """This execution of the runbook, which is no training run."""
    step: str
    by: str
