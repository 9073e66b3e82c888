"""The JSON API under /api/v1: routes that read, and the webhooks. `control_routes` has the manual changes.

`access` has checked the token before any of them runs. The reports of users' runs need none.
"""

from __future__ import annotations

import asyncio
import json
import time
from dataclasses import dataclass, fields
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

from spareplan.control.attention import AttentionItem
from spareplan.control.inventory.report import InventoryReport
from spareplan.control.nodes import run_reports
from spareplan.control.remediation.state import ServeState
from spareplan.control.status import ClusterStatus
from spareplan.control.tiers import TierStatus
from spareplan.journal.events import EventRow
from spareplan.planning.advice.recommendation import Recommendation
from spareplan.planning.budget import Budget
from spareplan.planning.checkpoints import Checkpoints
from spareplan.planning.deliveries import Delivery
from spareplan.planning.kit import Stock
from spareplan.planning.plan import Plan, plan_from
from spareplan.planning.slices import SliceSize
from spareplan.planning.spares import Spares
from spareplan.report.as_json import plain
from spareplan.system.errors import UnreachableError
from spareplan.system.limits import MAX_NODES, MAX_NODES_PER_RACK
from spareplan.system.units import DAY, YEAR
from spareplan.web.access import sender_of
from spareplan.web.incidents import IncidentView, incident_view, most_pressing_first
from spareplan.web.node_health import NodeHealth, node_health
from spareplan.web.polling import LatestValue
from spareplan.web.track_record import TrackRecord
from spareplan.web.view_model import DashboardSummary, ViewModel
from spareplan.web.what_if import Auto, WhatIf, WhatIfFile, current_inputs, what_if_file


def json_response(result: object, status: int = 200) -> Response:
    """A result as JSON, written as the commands' `--json` writes it."""
    text = json.dumps(plain(result), allow_nan=False, separators=(",", ":"))
    return Response(text, status, media_type="application/json")


_Slice = Annotated[int, Field(ge=1, le=MAX_NODES_PER_RACK)]
_Spares = Annotated[int, Field(ge=0, le=MAX_NODES)]
_Interval = Annotated[float, Field(ge=1, le=30 * DAY)]


async def _what_if(
    workload: Annotated[str | None, Query(description="By default the first.")] = None,
    unavailability: Annotated[
        float | None, Query(ge=1e-5, le=0.5, description="Scales failure rates.")
    ] = None,
    slice: Annotated[_Slice | Auto | None, Query()] = None,
    spares: Annotated[_Spares | Auto | None, Query(description="Per slice, or of a pool.")] = None,
    lead_time_s: Annotated[float | None, Query(ge=1, le=10 * YEAR, description="The longest part's.")] = None,
    interval_s: Annotated[_Interval | Auto | None, Query(description="Between checkpoints.")] = None,
) -> WhatIf:
    return WhatIf(workload, unavailability, slice, spares, lead_time_s, interval_s)


WhatIfQuery = Annotated[WhatIf, Depends(_what_if)]


@dataclass(frozen=True)
class PlanFigures:
    """The keys of `plan --json` that the what-if planner's changes bear on."""

    name: str
    currency: str
    budget: Budget
    nodes: int
    node_mtbf_days: float
    repair_mean_days: float
    unavailability: float
    recommendations: tuple[Recommendation, ...]
    missed_targets: tuple[str, ...]
    missing_nodes: int
    workloads: tuple[Delivery, ...]
    spares: tuple[Spares, ...]
    parts: tuple[Stock, ...]
    checkpoints: tuple[Checkpoints, ...]
    slices: tuple[SliceSize, ...]


def figures_of(plan: Plan) -> PlanFigures:
    return PlanFigures(**{field.name: getattr(plan, field.name) for field in fields(PlanFigures)})


@dataclass(frozen=True)
class AttentionResponse:
    """The items that were asked for, of `attention` in `status --json`, and their total number."""

    total: int
    unacknowledged: int
    items: tuple[AttentionItem, ...]
    silenced: int
    unknown: tuple[str, ...]


@dataclass(frozen=True)
class IncidentsResponse:
    """The incidents that were asked for, and their total number."""

    total: int
    incidents: list[IncidentView]


@dataclass(frozen=True)
class NodeHealthResponse:
    """The health of the nodes that were asked for, and their total number."""

    total: int
    nodes: list[NodeHealth]


@dataclass(frozen=True)
class TiersResponse:
    """The status of each checkpoint tier."""

    tiers: list[TierStatus]


@dataclass(frozen=True)
class EventsResponse:
    """The journal's events that were asked for."""

    events: list[EventRow]


def reading_routes(model: ViewModel) -> APIRouter:
    routes = APIRouter(prefix="/api/v1", tags=["reading"])

    @routes.get("/summary", response_model=DashboardSummary)
    def summary() -> Response:
        """The controller's own state, and the counts at the top of the page."""
        return json_response(model.view().summary)

    @routes.get("/attention", response_model=AttentionResponse)
    def attention(
        offset: Annotated[int, Query(ge=0)] = 0, limit: Annotated[int, Query(ge=1, le=10_000)] = 100
    ) -> Response:
        """What needs a person now, most pressing first. It answers while the engine does not."""
        it = model.view().attention
        page = it.items[offset : offset + limit]
        return json_response(
            AttentionResponse(len(it.items), it.unacknowledged, page, it.silenced, it.unknown)
        )

    @routes.get("/status", response_model=ClusterStatus)
    def status() -> Response:
        """As `status --json`. While the engine does not answer, 503."""
        view = model.view()
        if view.summary.stale:
            raise UnreachableError(view.summary.stale)
        return json_response(view.status)

    @routes.get("/incidents", response_model=IncidentsResponse)
    def incidents(
        closed: bool | None = None,
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    ) -> Response:
        """Open incidents, gravest first, and then those of the last week."""
        known = model.live.snapshot()
        timelines = [it for it in known.timelines if closed in (None, it.incident.closed)]
        page = most_pressing_first(timelines)[offset : offset + limit]
        stand_ins, now = model.stand_ins(), time.time()
        return json_response(
            IncidentsResponse(len(timelines), [incident_view(it, known, stand_ins, now) for it in page])
        )

    @routes.get("/health", response_model=NodeHealthResponse)
    def health(
        node: str | None = None,
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    ) -> Response:
        """Each node's action and findings, with what its signals cover and what they do not."""
        names = [it for it in model.live.node_names() if node in (None, it)]
        page = node_health(names[offset : offset + limit], model.live.snapshot().findings)
        return json_response(NodeHealthResponse(len(names), page))

    @routes.get("/checkpoints", response_model=TiersResponse)
    def checkpoints() -> Response:
        """The newest good checkpoint in each store of each tier."""
        return json_response(TiersResponse(list(model.tiers.tiers(time.time()))))

    @routes.get("/kit", response_model=InventoryReport)
    def kit() -> Response:
        """Parts and spare nodes against the plan and the week ahead, open orders, and what to reorder."""
        return json_response(model.live.snapshot().supplies)

    @routes.get("/plan", response_model=PlanFigures)
    def plan(change: WhatIfQuery) -> Response:
        """The main keys of `plan --json`, with any of the planner's changes. An unbounded figure is null."""
        file = what_if_file(current_inputs(model.inputs().cluster), change)
        return json_response(figures_of(plan_from(file.inputs())))

    @routes.get("/plan/cluster-file", response_model=WhatIfFile)
    def plan_cluster_file(change: WhatIfQuery) -> Response:
        """The cluster file with which `plan` gives the figures of `/plan` for the same query."""
        return json_response(what_if_file(current_inputs(model.inputs().cluster), change))

    @routes.get("/record", response_model=TrackRecord)
    def record() -> Response:
        """Outages while a controller watched, against the plan."""
        return json_response(_known(model.record.latest()))

    @routes.get("/events", response_model=EventsResponse)
    def events() -> Response:
        """The journal's newest events, newest first."""
        return json_response({"events": _known(model.events.latest())})

    return routes


def _known(reading: LatestValue[object]) -> object:
    if reading.value is None:
        raise UnreachableError(reading.unknown_because)
    return reading.value


_JSON_BODY = {
    "requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}
}


@dataclass(frozen=True)
class WebhookResponse:
    received: int


@dataclass(frozen=True)
class ChangeResponse:
    """Whether a request changed anything."""

    changed: bool


def webhook_routes(live: ServeState) -> APIRouter:
    routes = APIRouter(prefix="/api/v1", tags=["changing"])
    # A storm of alerts takes one thread, and leaves the rest to the page and to the cooling units.
    one_at_a_time = asyncio.Lock()

    @routes.post("/webhooks/alertmanager", openapi_extra=_JSON_BODY)
    async def alertmanager(request: Request) -> WebhookResponse:
        """The body of Alertmanager's webhook, version 4."""
        body = await request.body()
        async with one_at_a_time:
            return WebhookResponse(await asyncio.to_thread(live.receive_alerts, body))

    @routes.post("/webhooks/redfish/{cdu:path}", openapi_extra=_JSON_BODY)
    async def redfish(cdu: str, request: Request) -> WebhookResponse:
        """A Redfish event from the cooling unit that has this name in the cluster file."""
        return WebhookResponse(await asyncio.to_thread(live.receive_cooling_event, cdu, await request.body()))

    return routes


def report_routes(live: ServeState, reports: run_reports.RunReportStore) -> APIRouter:
    routes = APIRouter(tags=["reports"])

    # It touches no disk, and so needs none of the threads that the page and the webhooks use.
    @routes.post(run_reports.ROUTE)
    async def run_report(report: run_reports.RunReport, request: Request) -> ChangeResponse:
        """A user's run says that a node interrupted it. It needs no token, and leads to no action."""
        return ChangeResponse(reports.add(report, sender_of(request), live.node_names(), time.time()))

    return routes
