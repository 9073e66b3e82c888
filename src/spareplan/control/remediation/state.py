"""The state that the threads of `serve` share, and the changes that the dashboard's API can make to it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Literal

from spareplan.control.inventory import orders, stock
from spareplan.control.inventory.report import InventoryReport
from spareplan.control.manual.switches import BreakerReset, plan_reset
from spareplan.control.nodes.lookup import no_such_node, resolve_node
from spareplan.control.nodes.repairs import RecordedRepair, RepairDetails, record_repair, repairs_by_incident
from spareplan.control.nodes.run_reports import RunReportStore
from spareplan.control.remediation.handling import HandlingEvent, read_handling
from spareplan.control.remediation.history import ActionRecord, IncidentTimeline, last_reset
from spareplan.control.tiers import TierStatus
from spareplan.engines import capabilities_of
from spareplan.engines.scheduler import ClusterObservation
from spareplan.engines.switches import PauseFile, PauseSwitch, SilenceFile, SilenceStore
from spareplan.fleet.snapshot import Snapshot
from spareplan.formats.json_text import parse_json
from spareplan.health.drill_exemptions import STOPPED_UNIT_RULES, units_in_drill
from spareplan.health.finding_store import FindingStore
from spareplan.health.findings import Finding
from spareplan.health.rules.table import Rules
from spareplan.health.sources.alertmanager import judge_alerts, parse_webhook
from spareplan.health.sources.redfish import judge_event, parse_event
from spareplan.journal.events import BreakerResetEvent, PauseEvent, RepairEvent
from spareplan.journal.writer import Journal
from spareplan.spec.cluster import Cluster
from spareplan.system.errors import InputError, UnreachableError, quoted, suggest


@dataclass(frozen=True)
class BreakerState:
    """The circuit breaker on drains: how many nodes are out, and how many may be."""

    drained: int = 0
    """Nodes that are out for their own faults, and count against it."""
    most_drained: int = 0
    evacuated: int = 0
    most_evacuated: int = 0
    holding: bool = False
    """Whether it keeps a drain back now."""


@dataclass(frozen=True)
class PolledSourceState:
    """When a health source was last polled."""

    name: str
    read_at: float | None
    """When its last poll ended. What it could not read is among the findings, as unknown."""
    period_s: float


@dataclass(frozen=True)
class ServeSnapshot:
    """What `serve` knows at one moment. It is immutable, so a reader needs no lock."""

    seen: ClusterObservation | None = None
    """The last answer of the engine; `seen.at` gives its age."""
    trouble: str = ""
    """Why the engine's state is unknown now. Empty while it answers."""
    decided_at: float | None = None
    """When the remediation loop last made a pass, as it does every few seconds whatever the engine does."""
    acting: bool = False
    """Whether the cluster file lets health responses act, pause aside."""
    paused: bool = False
    drilled: Mapping[str, float] = field(default_factory=dict)
    """The notices of cooling drills, as they were last read."""
    findings: tuple[Finding, ...] = ()
    """The present findings. A subject that has none is unknown."""
    timelines: tuple[IncidentTimeline, ...] = ()
    """Open incidents and those of the last week, newest first."""
    repairs: Mapping[str, tuple[RepairEvent, ...]] = field(default_factory=dict)
    """What people recorded of each incident's repair, by the incident's id."""
    handling: Mapping[str, tuple[HandlingEvent, ...]] = field(default_factory=dict)
    """Who acknowledged, silenced or closed each incident, by the incident's id."""
    advice: tuple[ActionRecord, ...] = ()
    """What would be done now, were it acting and not paused."""
    breaker: BreakerState = field(default_factory=BreakerState)
    supplies: InventoryReport = field(default_factory=InventoryReport)
    sources: tuple[PolledSourceState, ...] = ()
    unsent: int = 0
    """Notifications that wait for a receiver."""
    counts: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """Actions since the start, by step and outcome."""


class ServeState:
    """The link between remediation and the web server: the latest snapshot, the alerts and the switches.

    No call waits for the scheduler's state. Bad input raises InputError.
    """

    def __init__(
        self,
        cluster: Cluster | None,
        engine: str,
        journal: Journal,
        rules: Rules,
        pause: PauseSwitch | None = None,
        silences: SilenceStore | None = None,
    ) -> None:
        """`pause` and `silences` are by default the files beside the journal."""
        self.cluster, self.engine, self.journal, self.rules = cluster, engine, journal, rules
        self.finding_store = FindingStore(rules)
        self.wake = threading.Event()
        """Set when there is something to decide on."""
        self.has_decided = threading.Event()
        """Set once the remediation loop has made its first pass."""
        self.excused: frozenset[tuple[str, int]] = frozenset()
        """Drains that the breaker no longer counts: each a node, and when its incident opened."""
        self.restock: Callable[[], None] = lambda: None
        self.look_again: Callable[[], None] = lambda: None
        """Has the engine polled now."""
        self.list_tiers: Callable[[float], Iterable[TierStatus]] = lambda now: ()
        """Judges the stores that have been listed, and waits for none."""
        self._reset_at, self._reading_changes = 0.0, threading.Lock()
        self.run_reports: RunReportStore | None = None
        """None unless the site accepts the reports of users' runs."""
        if cluster and cluster.run_reports.accept:
            self.run_reports = RunReportStore(
                journal.database.path, rehearsal=capabilities_of(engine).simulated
            )
        cdus = cluster.facility.cdus if cluster else ()
        self.cooling_units = tuple(unit.name for unit in cdus)
        self._polled_units = {unit.name for unit in cdus if unit.address}
        self.pause = pause or PauseFile(journal.database.path)
        self.silences = silences or SilenceFile(journal.database.path)
        self._lock, in_file = threading.Lock(), isinstance(self.silences, SilenceFile)
        self._known = ServeSnapshot(drilled=self.silences.read() if in_file else {})

    def snapshot(self) -> ServeSnapshot:
        """The latest snapshot. A pause switch in the cluster could hang, so it is shown as last read."""
        if isinstance(self.pause, PauseFile):
            return replace(self._known, paused=self.pause.is_on())
        return self._known

    def publish(self, **changes: Any) -> None:
        with self._lock:
            self._known = replace(self._known, **changes)
        if "decided_at" in changes:
            self.has_decided.set()

    def read_switches(self) -> None:
        self.publish(paused=self.pause.is_on(), drilled=self.silences.read())

    def node_names(self) -> tuple[str, ...]:
        """The engine's nodes, or the cluster file's until the engine has answered."""
        if seen := self._known.seen:
            return tuple(node.name for node in seen.snapshot.nodes)
        racks = self.cluster.topology.racks if self.cluster else ()
        return tuple(node for rack in racks for node in rack.nodes)

    def node_named(self, name: str) -> str:
        if (found := resolve_node(name, self.node_names())) is None:
            raise no_such_node(name, self.node_names())
        return found

    def receive_alerts(self, body: bytes) -> int:
        """Take in the body of Alertmanager's webhook. Returns how many alerts it held."""
        webhook, now = parse_webhook(parse_json(body)), time.time()
        self.finding_store.record_pushed(judge_alerts(webhook, self.rules, now, set(self.node_names())), now)
        self.wake.set()
        return len(webhook.alerts)

    def receive_cooling_event(self, unit: str, body: bytes) -> int:
        """Take in a Redfish event of the CDU with this name. Returns how many records it held."""
        if unit not in self.cooling_units:
            hint = suggest(unit, self.cooling_units) if self.cooling_units else "List it under `facility`."
            raise InputError(f"the cluster file has no CDU {quoted(unit)}", hint=hint)
        messages, now = parse_event(parse_json(body)), time.time()
        findings = judge_event(unit, messages, self.rules, now)
        if unit in self._polled_units and unit in units_in_drill(self._known.drilled, now):
            # With a late all-clear, such an event would outlast the drill. Polls show if it stays off.
            findings = [finding for finding in findings if finding.rule not in STOPPED_UNIT_RULES]
        self.finding_store.record_pushed(findings, now)
        self.wake.set()
        return len(messages)

    def set_paused(self, paused: bool, by: str = "") -> bool:
        """Set the switch of `serve --pause`. Returns whether it changed."""
        if paused == self.pause.is_on():
            return False
        unsaved = ""
        try:
            self.pause.set(paused)
        except InputError as error:
            if paused != self.pause.is_on():
                raise
            unsaved = f" A restart would undo that, until this is mended: {error}"
        self.publish(paused=paused)
        word: Literal["paused", "resumed"] = "paused" if paused else "resumed"
        self.journal.record(
            PauseEvent(kind=word, text=f"The controller is {word}{by and f' by {by}'}.{unsaved}")
        )
        self.wake.set()
        return True

    def present_snapshot(self) -> Snapshot:
        """The engine's last answer, for a change that must not be decided on an unknown state."""
        known = self._known
        if known.seen is None or known.trouble:
            raise UnreachableError("the engine does not answer, so nothing is changed")
        return known.seen.snapshot

    def reset_breaker(self, by: str, *, dry_run: bool = False) -> BreakerReset:
        """Stop counting the nodes that are out, so as many again may be drained."""
        incidents = [timeline.incident for timeline in self._known.timelines]
        result, event = plan_reset(self.present_snapshot(), self.excused, incidents, by, dry_run=dry_run)
        if event:
            self.journal.record(event)
            self._take_reset(event)
        return result

    def read_manual_changes(self) -> None:
        """Publish what people have said of incidents, and take in a reset that a command has journalled."""
        with self._reading_changes:
            handling = read_handling(self.journal.database, self._incident_ids())
            if handling != self._known.handling:
                self.publish(handling=handling)
                self.wake.set()
        if reset := last_reset(self.journal.database):
            self._take_reset(reset)

    def _take_reset(self, reset: BreakerResetEvent) -> None:
        """A reset that is still on its way to the disk is not undone by an earlier one from there."""
        with self._lock:
            if reset.at > self._reset_at:
                self.excused, self._reset_at = frozenset(reset.drains), reset.at
                self.wake.set()

    def record_part(
        self,
        name: str,
        change: stock.StockChange,
        quantity: int,
        *,
        node: str = "",
        note: str = "",
        key: str = "",
        order: str = "",
        by: str | None = None,
    ) -> bool:
        """Record a change of stock, and publish it at once. False if its key was recorded before."""
        part, journal = stock.find_part(self.cluster_of_the_kit(), name), self.journal.database
        new = stock.record(journal, part, change, quantity, node=node, note=note, key=key, order=order, by=by)
        self.restock()
        return new

    def place_order(
        self,
        name: str,
        quantity: int | None,
        *,
        order: str,
        due: date | None = None,
        note: str = "",
        by: str | None = None,
    ) -> orders.RecordedOrder:
        """Record an order for a part, or change the one with this id, and publish it at once."""
        cluster, journal = self.cluster_of_the_kit(), self.journal.database
        placed = orders.place_order(
            cluster, journal, name, quantity, orders.utc_today(), order=order, due=due, note=note, by=by
        )
        self.restock()
        return placed

    def cancel_order(
        self, name: str, order: str, *, note: str = "", by: str | None = None
    ) -> orders.RecordedOrder:
        cluster, journal = self.cluster_of_the_kit(), self.journal.database
        cancelled = orders.cancel_order(cluster, journal, name, order, note=note, by=by)
        self.restock()
        return cancelled

    def record_repair(
        self, details: RepairDetails, *, node: str = "", incident: str = "", by: str | None = None
    ) -> RecordedRepair:
        """Record a repair's ticket and part on an incident, or on a node's present one, and publish it."""
        name = self.node_named(node) if node else ""
        self.journal.flush()  # An incident that has just opened may not be on disk yet.
        result = record_repair(
            self.cluster, self.journal.database, details, time.time(), node=name, incident=incident, by=by
        )
        self.read_repairs()
        self.restock()
        return result

    def read_repairs(self) -> None:
        """Publish the recorded repairs, with those that `nodes record` wrote from another process."""
        self.publish(repairs=repairs_by_incident(self.journal.database, self._incident_ids()))

    def _incident_ids(self) -> list[str]:
        return [timeline.incident.id for timeline in self._known.timelines]

    def cluster_of_the_kit(self) -> Cluster:
        if self.cluster is None:
            raise InputError("there is no cluster file, so there is no kit", hint="Give --cluster.")
        return self.cluster
