"""The view model: all that the page, the API and the metrics show."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from spareplan.control.attention import Attention, AttentionInputs, needs_attention
from spareplan.control.nodes.interruptions import StandIn, read_stand_ins
from spareplan.control.nodes.outages import excluded_causes
from spareplan.control.remediation.state import BreakerState, ServeSnapshot, ServeState
from spareplan.control.status import ClusterStatus, status_of
from spareplan.control.tiers import TierStatus
from spareplan.engines.scheduler import ClusterObservation
from spareplan.health.findings import Action, SubjectKind
from spareplan.journal.events import EventRow
from spareplan.planning.inputs.cluster import Inputs, settle
from spareplan.planning.plan import Plan, plan_from
from spareplan.system.errors import InputError
from spareplan.system.units import DAY, MINUTE
from spareplan.web.incidents import moment
from spareplan.web.polling import NOT_READ_YET, BackgroundReader
from spareplan.web.rack_map import NodeUse, RackView, faulty_nodes, rack_map
from spareplan.web.tiers import TierWatch
from spareplan.web.track_record import TrackRecord, read_track_record

MOST_EVENTS = 200
_FIRST_PASS_S = 3.0
_SILENT_S = MINUTE
_STAND_INS_S = 30 * DAY


@dataclass(frozen=True)
class LoopHealth:
    """Whether the health loop is running."""

    alive: bool
    """Whether the health loop has made a pass in the last minute."""
    decided_at: datetime | None


@dataclass(frozen=True)
class DashboardSummary:
    """The controller's own state, and the counts at the top of the page."""

    name: str | None
    engine: str
    at: datetime
    loop: LoopHealth
    observed_at: datetime | None
    stale: str | None
    """Why `nodes` may no longer be true."""
    acting: bool
    paused: bool
    nodes: dict[NodeUse, int] | None
    nodes_without_signals: int | None
    open_incidents: int
    breaker: BreakerState
    unsent_notifications: int


@dataclass(frozen=True)
class DashboardView:
    """Everything as it was at one moment."""

    now: float
    known: ServeSnapshot
    summary: DashboardSummary
    status: ClusterStatus | None
    racks: tuple[RackView, ...]
    tiers: tuple[TierStatus, ...]
    attention: Attention


class ViewModel:
    """Builds views from `serve`'s state. No call waits for the scheduler, a store or the journal."""

    def __init__(self, live: ServeState, interval_s: float, stop: threading.Event) -> None:
        self.live, self._stale_after_s = live, max(_SILENT_S, 3 * interval_s)
        self.tiers = TierWatch(live.cluster, stop)
        live.list_tiers = self.tiers.listed
        self._planned = _planned(live)
        self.record = BackgroundReader(self._read_track_record, 30, 5 * MINUTE, stop)
        self.events = BackgroundReader(self._read_events, 3, MINUTE, stop)
        self._stand_ins = BackgroundReader(
            lambda: read_stand_ins(live.journal.database, time.time() - _STAND_INS_S), 5, 5 * MINUTE, stop
        )
        self._lock = threading.Lock()
        self._status: tuple[ClusterObservation, bool, ClusterStatus] | None = None
        self._racks: tuple[ClusterStatus, frozenset[str], tuple[RackView, ...]] | None = None

    @property
    def plan(self) -> Plan | None:
        return None if isinstance(self._planned, str) else self._planned[1]

    @property
    def no_plan_because(self) -> str:
        return self._planned if isinstance(self._planned, str) else ""

    def inputs(self) -> Inputs:
        if isinstance(self._planned, str):
            raise InputError(self._planned)
        return self._planned[0]

    def loop_health(self) -> LoopHealth:
        return _loop_health(self.live.snapshot(), time.time())

    def view(self) -> DashboardView:
        with self._lock:
            known, now = self.live.snapshot(), time.time()
            status = self._status_of(known.seen, known) if known.seen else None
            racks = self._racks_of(status, faulty_nodes(known.timelines)) if status else ()
        summary, tiers = self._summary(known, now, status, racks), tuple(self.tiers.tiers(now))
        attention = needs_attention(self._attention_inputs(known, summary, tiers, now))
        status = replace(status, attention=attention) if status else None
        return DashboardView(now, known, summary, status, racks, tiers, attention)

    def stand_ins(self) -> Sequence[StandIn]:
        """Those of the last month, oldest first, as far as the runs write to this journal."""
        return self._stand_ins.latest().value or ()

    def _attention_inputs(
        self, known: ServeSnapshot, summary: DashboardSummary, tiers: Sequence[TierStatus], now: float
    ) -> AttentionInputs:
        listed = [it for it in tiers if it.reason != NOT_READ_YET]
        gaps = (
            (summary.stale, "Whether runs are stalled now is unknown, since the engine does not answer."),
            (not summary.loop.alive, "New faults are unknown, since the health loop is not running."),
            (len(listed) < len(tiers), "Not every checkpoint store has been listed yet."),
        )
        return AttentionInputs(
            now=now,
            cluster=self.live.cluster,
            snapshot=known.seen.snapshot if known.seen else None,
            tiers=listed,
            incidents=[timeline.incident for timeline in known.timelines],
            handling=known.handling,
            supplies=known.supplies,
            acting=known.acting and not known.paused,
            engine_answers=not known.trouble,
            unknown=[text for applies, text in gaps if applies],
        )

    def _status_of(self, seen: ClusterObservation, known: ServeSnapshot) -> ClusterStatus:
        live, paused = self.live, known.paused
        if self._status is None or self._status[0] is not seen or self._status[1] != paused:
            status = status_of(
                seen, live.cluster, live.engine, paused=paused, drilled=known.drilled, planned=self.plan
            )
            self._status = (seen, paused, status)
        return self._status[2]

    def _racks_of(self, status: ClusterStatus, faulty: frozenset[str]) -> tuple[RackView, ...]:
        if self._racks is None or self._racks[0] is not status or self._racks[1] != faulty:
            self._racks = (status, faulty, rack_map(status, faulty))
        return self._racks[2]

    def _summary(
        self, known: ServeSnapshot, now: float, status: ClusterStatus | None, racks: tuple[RackView, ...]
    ) -> DashboardSummary:
        uses: Counter[NodeUse] = Counter()
        for rack in racks:
            uses.update(rack.uses)
        polled = [it for it in known.findings if it.subject.kind is SubjectKind.NODE and not it.event]
        unknown = {it.subject.name for it in polled if it.action is Action.UNKNOWN}
        heard = {it.subject.name for it in polled if it.action.grave or it.subject.name not in unknown}
        return DashboardSummary(
            name=self.live.cluster.name if self.live.cluster else None,
            engine=self.live.engine,
            at=moment(now),
            loop=_loop_health(known, now),
            observed_at=status.at if status else None,
            stale=self._stale(known, now),
            acting=known.acting,
            paused=known.paused,
            nodes={use: uses[use] for use in NodeUse} if status else None,
            nodes_without_signals=sum(node.name not in heard for node in status.nodes) if status else None,
            open_incidents=sum(not timeline.incident.closed for timeline in known.timelines),
            breaker=known.breaker,
            unsent_notifications=known.unsent,
        )

    def _stale(self, known: ServeSnapshot, now: float) -> str | None:
        if known.trouble or known.seen is None:
            return known.trouble or "The engine has not answered yet."
        return "The engine has stopped answering." if now - known.seen.at > self._stale_after_s else None

    def _read_track_record(self) -> TrackRecord:
        """It reads every outage, so at the start it lets the incidents, which are more urgent, go first."""
        self.live.has_decided.wait(_FIRST_PASS_S)
        return read_track_record(
            self.live.journal.database.path, self.plan, excluded_causes(self.live.cluster)
        )

    def _read_events(self) -> list[EventRow]:
        journal = self.live.journal.database
        return journal.events(last=MOST_EVENTS)[::-1] if journal.path.exists() else []


def _loop_health(known: ServeSnapshot, now: float) -> LoopHealth:
    if known.decided_at is None:
        return LoopHealth(alive=False, decided_at=None)
    return LoopHealth(now - known.decided_at <= _SILENT_S, moment(known.decided_at))


def _planned(live: ServeState) -> tuple[Inputs, Plan] | str:
    """The plan, or why there is none, which keeps nothing else from being shown."""
    if live.cluster is None:
        return "There is no cluster file, and so no plan. `spareplan init` writes one."
    try:
        inputs = settle(live.cluster)
        return inputs, plan_from(inputs)
    except InputError as error:
        return f"There is no plan: {error}"
