"""The API's routes for what a person changes by hand. With `dry_run`, each only says what it would do.

`access` has checked the token, or a browser's right to change, before any of them runs.
"""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass
from datetime import date
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Header, Request
from pydantic import BaseModel, ConfigDict, Field

from spareplan.control.inventory import orders, stock
from spareplan.control.inventory.orders import RecordedOrder
from spareplan.control.manual import nodes
from spareplan.control.manual.incidents import HandlingRequest, handle_incident
from spareplan.control.manual.previews import preview_records
from spareplan.control.manual.results import ChangeResult, done, needless
from spareplan.control.manual.switches import BreakerReset, preview_pause
from spareplan.control.nodes.repairs import RecordedRepair, RepairDetails, record_repair
from spareplan.control.remediation.handling import HandlingKind
from spareplan.control.remediation.state import ServeState
from spareplan.engines.remediation import Remediator
from spareplan.engines.runs.catalog import RunCatalog
from spareplan.system.errors import UnreachableError
from spareplan.system.units import HOUR
from spareplan.system.words import printable
from spareplan.web.access import sender_of

_LONGEST_NAME = 60


@dataclass(frozen=True)
class EngineControls:
    """The parts of the backend through which a person drains, returns and evicts nodes."""

    remediator: Remediator
    runs: RunCatalog


class _Change(BaseModel):
    model_config = ConfigDict(extra="forbid")

    dry_run: bool = Field(False, strict=True, description="Only say what it would do.")


class PartChangeRequest(_Change):
    """A request to record a change in the stock of one part."""

    part: str = Field(description="Its name or part number.")
    change: stock.StockChange
    quantity: int = Field(strict=True)
    node: str = ""
    note: str = ""
    key: str = Field("", description="Such as a ticket. A retry with the same key counts once.")
    order: str = Field("", description="The order that a delivery belongs to. By default the oldest.")


class OrderReference(_Change):
    """Names one order of one part."""

    part: str = Field(description="Its name or part number.")
    order: str = Field(
        pattern=r"\S", description="The order's number. A retry with the same one counts once."
    )
    note: str = ""


class OrderRequest(OrderReference):
    """A request to record an order, or to change the one with this number."""

    quantity: int | None = Field(None, strict=True, description="A new order needs it.")
    due: date | None = Field(None, description="By default after the part's lead time.")


class RepairRequest(_Change):
    """A request to record a repair's ticket and part, as `nodes record` does."""

    incident: str = Field("", description="Its id. By default the present incident of `node`.")
    node: str = ""
    ticket: str = ""
    part: str = Field("", description="The part that went in. A retry takes it from the kit once.")
    quantity: int = Field(1, strict=True, description="How many of it the repair has used in all.")
    from_vendor: bool = Field(False, strict=True, description="The part did not come from the kit.")
    serial: str = ""
    removed_serial: str = ""
    node_serial: str = ""
    note: str = ""


class PauseRequest(_Change):
    """A request to pause or to resume."""

    paused: bool = Field(strict=True)


class BreakerResetRequest(_Change):
    """A request to reset the breaker."""


class IncidentRequest(_Change):
    """A request to acknowledge or to close an incident."""

    incident: str = Field(description="Its id, or its node or unit if that has only one.")
    note: str = ""


class SilenceRequest(IncidentRequest):
    """A request to silence an incident."""

    for_s: float = Field(4 * HOUR, strict=True, description="At most 30 days. 0 ends a silence.")


class NodeChangeRequest(_Change):
    """A request that names one node. With no further field, it returns the node to service."""

    node: str


class DrainRequest(NodeChangeRequest):
    """A request to drain a node."""

    reason: str


class EvictRequest(NodeChangeRequest):
    """A request to swap a node out of a run."""

    run: str = Field(description="Its id.")


async def _who(
    request: Request,
    spareplan_user: Annotated[str, Header(description="A name for the journal, URL-encoded.")] = "",
) -> str:
    """The name is the sender's own word, since all share one token."""
    name = printable(unquote(spareplan_user).strip()[:_LONGEST_NAME])
    return f"{name or 'An operator'} at {sender_of(request)}"


_By = Annotated[str, Depends(_who)]


def kit_routes(live: ServeState) -> APIRouter:
    routes, journal = APIRouter(prefix="/api/v1", tags=["changing"]), live.journal.database

    @routes.post("/kit")
    def record_part(it: PartChangeRequest, by: _By) -> ChangeResult:
        """Record a part as used, received or counted."""
        details = {"node": it.node, "note": it.note, "key": it.key, "order": it.order}
        if it.dry_run:
            part = stock.find_part(live.cluster_of_the_kit(), it.part)
            return preview_records(
                live.cluster, journal, lambda dry: stock.record(dry, part, it.change, it.quantity, **details)
            )
        if live.record_part(it.part, it.change, it.quantity, by=by, **details):
            return done("It is recorded.")
        return needless("Nothing changes: that is on record already.")

    @routes.post("/kit/orders")
    def place_order(it: OrderRequest, by: _By) -> RecordedOrder | ChangeResult:
        """Record that parts were ordered. Nothing is sent to a supplier."""
        if not it.dry_run:
            return live.place_order(it.part, it.quantity, order=it.order, due=it.due, note=it.note, by=by)
        cluster, today = live.cluster_of_the_kit(), orders.utc_today()
        return preview_records(
            cluster,
            journal,
            lambda dry: orders.place_order(
                cluster, dry, it.part, it.quantity, today, order=it.order, due=it.due, note=it.note
            ),
        )

    @routes.post("/kit/orders/cancel")
    def cancel_order(it: OrderReference, by: _By) -> RecordedOrder | ChangeResult:
        """Record that the rest of an order will not come."""
        if not it.dry_run:
            return live.cancel_order(it.part, it.order, note=it.note, by=by)
        cluster = live.cluster_of_the_kit()
        return preview_records(
            cluster, journal, lambda dry: orders.cancel_order(cluster, dry, it.part, it.order, note=it.note)
        )

    @routes.post("/incidents/repair", name="record_repair")
    def repair(it: RepairRequest, by: _By) -> RecordedRepair | ChangeResult:
        """Record the ticket of an incident, and the part that its repair used."""
        details = RepairDetails(**it.model_dump(exclude={"incident", "node", "dry_run"}))
        if not it.dry_run:
            return live.record_repair(details, node=it.node, incident=it.incident, by=by)
        node = live.node_named(it.node) if it.node else ""
        live.journal.flush()
        return preview_records(
            live.cluster,
            journal,
            lambda dry: record_repair(
                live.cluster, dry, details, time.time(), node=node, incident=it.incident
            ),
        )

    return routes


def incident_routes(live: ServeState) -> APIRouter:
    routes = APIRouter(prefix="/api/v1", tags=["changing"])

    def handle(kind: HandlingKind, it: IncidentRequest, by: str, for_s: float = 0.0) -> ChangeResult:
        incidents = [timeline.incident for timeline in live.snapshot().timelines]
        request = HandlingRequest(kind, it.incident, by, it.note, for_s)
        result = handle_incident(live.journal.database, incidents, request, time.time(), dry_run=it.dry_run)
        live.read_manual_changes()
        return result

    @routes.post("/incidents/acknowledge")
    def acknowledge_incident(it: IncidentRequest, by: _By) -> ChangeResult:
        """Say that somebody is seeing to an incident."""
        return handle(HandlingKind.ACKNOWLEDGED, it, by)

    @routes.post("/incidents/silence")
    def silence_incident(it: SilenceRequest, by: _By) -> ChangeResult:
        """Stop an incident's notifications for a while, unless it gets graver."""
        return handle(HandlingKind.SILENCED, it, by, it.for_s)

    @routes.post("/incidents/close")
    def close_incident(it: IncidentRequest, by: _By) -> ChangeResult:
        """End an incident that keeps no node out of service."""
        return handle(HandlingKind.CLOSED, it, by)

    @routes.post("/pause")
    def pause(it: PauseRequest, by: _By) -> ChangeResult:
        """The switch of `serve --pause` and `serve --resume`."""
        if not it.dry_run and live.set_paused(it.paused, by):
            return done(f"The controller is {'paused' if it.paused else 'resumed'}.")
        known = live.snapshot()
        paused = known.paused if it.dry_run else it.paused
        return preview_pause(paused=paused, wanted=it.paused, advised=len(known.advice) * known.acting)

    @routes.post("/breaker/reset")
    def reset_breaker(by: _By, it: BreakerResetRequest | None = None) -> BreakerReset:
        """Stop counting the nodes that are out now, so that as many again may be drained."""
        return live.reset_breaker(by, dry_run=bool(it and it.dry_run))

    return routes


def node_routes(live: ServeState, controls: EngineControls | None) -> APIRouter:
    routes, one_at_a_time = APIRouter(prefix="/api/v1", tags=["changing"]), threading.Lock()

    def engine() -> EngineControls:
        if controls is None:
            raise UnreachableError("this server has no engine, so it can change no node")
        return controls

    def noticed(result: ChangeResult) -> ChangeResult:
        if result.changed:
            live.look_again()
        return result

    @routes.post("/nodes/drain")
    def drain_node(it: DrainRequest, by: _By) -> ChangeResult:
        """Have a node take no new work, until a person returns it."""
        remediator, seen = engine().remediator, live.present_snapshot()
        with one_at_a_time:
            return noticed(
                nodes.drain_node(remediator, live.journal, seen, it.node, it.reason, by, dry_run=it.dry_run)
            )

    @routes.post("/nodes/return")
    def return_node(it: NodeChangeRequest, by: _By) -> ChangeResult:
        """Put a node back in service, whoever took it out."""
        remediator, seen = engine().remediator, live.present_snapshot()
        with one_at_a_time:
            return noticed(nodes.return_node(remediator, live.journal, seen, it.node, by, dry_run=it.dry_run))

    @routes.post("/runs/evict")
    def evict_node(it: EvictRequest, by: _By) -> ChangeResult:
        """Swap a node out of a run after a save, and keep it out."""
        runs, seen = engine().runs, live.present_snapshot()
        with one_at_a_time:
            return noticed(
                nodes.evict_node(runs, live.journal, seen, it.run, it.node, by, dry_run=it.dry_run)
            )

    return routes
