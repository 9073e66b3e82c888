"""The pages of runs, nodes, the fleet and the journal, and the API routes that give the same data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse

from spareplan.control.nodes.history import NodeEntryKind, NodeHistory
from spareplan.control.supervisor.overview import RunPhase, RunReview
from spareplan.control.weeks import MOST_WEEKS, USUAL_WEEKS, FleetWeeks
from spareplan.journal.paging import EventFilter, EventPosition
from spareplan.system.errors import InputError, UnreachableError, quoted
from spareplan.system.units import DAY
from spareplan.web import history_charts
from spareplan.web.api_routes import json_response
from spareplan.web.history_model import HistoryModel, JournalResponse, RunsResponse
from spareplan.web.links import root_of
from spareplan.web.node_health import node_health
from spareplan.web.rack_map import NodeCell, NodeUse
from spareplan.web.rendering import render
from spareplan.web.view_model import DashboardView, ViewModel

ROWS = 100
"""On one page of a list."""
_UNVERIFIED_ENTRIES = 20
_QUIET = (NodeUse.WORKING, NodeUse.SPARE, NodeUse.FREE, NodeUse.RESERVED)

_Offset = Annotated[int, Query(ge=0)]
_Limit = Annotated[int, Query(ge=1, le=1000)]
_Weeks = Annotated[int, Query(ge=1, le=MOST_WEEKS, description="How many, with the present one.")]
_Name = Annotated[str, Query(max_length=500)]
_State = RunPhase | Literal[""]


@dataclass(frozen=True)
class JournalQuery:
    """The journal's filters as they were typed. A form sends those that were left empty too."""

    kind: list[str]
    node: str
    job: str
    text: str
    since: str
    until: str
    before: str

    def read(self, history: HistoryModel, limit: int) -> JournalResponse:
        wanted = EventFilter(
            kinds=tuple(self.kind),
            node=self.node,
            job=self.job,
            since=_time(self.since) if self.since else EventFilter.since,
            until=_time(self.until, end_of_day=True) if self.until else EventFilter.until,
            text=self.text,
        )
        if wanted.until <= wanted.since:
            raise InputError("the time from which events are wanted is not before the time until which")
        return history.journal(wanted, EventPosition.parse(self.before) if self.before else None, limit)


async def _journal_query(
    kind: Annotated[list[str] | None, Query(max_length=100, description="Repeatable.")] = None,
    node: _Name = "",
    job: _Name = "",
    text: _Name = "",
    since: Annotated[str, Query(description="A day or a time, in UTC unless it has a zone.")] = "",
    until: Annotated[str, Query(description="The same. A day counts to its end.")] = "",
    before: Annotated[str, Query(description="The `older` of the page before.")] = "",
) -> JournalQuery:
    kinds = list(filter(None, kind or ()))
    return JournalQuery(kinds, node.strip(), job.strip(), text.strip(), since.strip(), until.strip(), before)


_JournalQuery = Annotated[JournalQuery, Depends(_journal_query)]


def _time(text: str, *, end_of_day: bool = False) -> float:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        hint = "Write it like 2027-03-01 or 2027-03-01T14:00."
        raise InputError(f"{quoted(text)} is neither a day nor a time", hint=hint) from None
    is_a_day = len(text) <= len(str(date.max))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() + DAY * (end_of_day and is_a_day)


def history_api_routes(history: HistoryModel) -> APIRouter:
    routes = APIRouter(prefix="/api/v1", tags=["reading"])

    @routes.get("/runs", response_model=RunsResponse)
    def runs(find: _Name = "", state: _State = "", offset: _Offset = 0, limit: _Limit = ROWS) -> Response:
        """The runs whose records `serve` can read: those that have not ended, and then the newest first."""
        return json_response(history.runs(find, state or None, offset, limit))

    @routes.get("/runs/{run:path}", response_model=RunReview)
    def run(run: str) -> Response:
        """As `runs show --json`. 404 for an unknown name, and 503 for a job whose account cannot be read."""
        if (records := history.run(run)).review is None:
            raise UnreachableError(f"the account of {quoted(run)} is unknown", hint=records.unknown_because)
        return json_response(records.review)

    @routes.get("/nodes/{node:path}", response_model=NodeHistory)
    def node(node: str) -> Response:
        """As `nodes show --json`. 404 for an unknown name."""
        return json_response(history.node(node))

    @routes.get("/fleet", response_model=FleetWeeks)
    def fleet(weeks: _Weeks = USUAL_WEEKS) -> Response:
        """As `journal weeks --json`."""
        return json_response(history.weeks(weeks))

    @routes.get("/journal", response_model=JournalResponse)
    def journal(query: _JournalQuery, limit: _Limit = ROWS) -> Response:
        """A page of the events that match every filter, newest first."""
        return json_response(query.read(history, limit))

    return routes


class PageFrame:
    """Renders a page inside the navigation and the controls that all pages share."""

    def __init__(self, model: ViewModel, *, has_token: bool) -> None:
        self._model, self._has_token = model, has_token

    def page(self, request: Request, template: str, status: int = 200, **values: object) -> Response:
        view, cluster = self._model.view(), self._model.live.cluster
        shared = {
            "root": root_of(request),
            "now": view.now,
            "summary": view.summary,
            "attention": view.attention,
            "parts": cluster.parts if cluster else (),
            "has_token": self._has_token,
        }
        return HTMLResponse(render(f"{template}.html.jinja", **(shared | values)), status)

    def error(self, request: Request, status: int, text: str) -> Response:
        section = request.scope["path"].split("/")[1]
        return self.page(request, "error", status, code=status, text=text, section=section)


def history_page_routes(model: ViewModel, history: HistoryModel, frame: PageFrame) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    def page_at(path: str) -> Callable[[Callable[..., Response]], object]:
        return routes.api_route(path, methods=["GET", "HEAD"])

    @page_at("/runs")
    def runs_page(request: Request, find: _Name = "", state: _State = "", offset: _Offset = 0) -> Response:
        listed = history.runs(find, state or None, offset, ROWS)
        return frame.page(
            request, "runs", listed=listed, find=find, state=state, states=RunPhase, offset=offset, rows=ROWS
        )

    @page_at("/runs/{run:path}")
    def run_page(request: Request, run: str) -> Response:
        records = history.run(run)
        chart = history_charts.run_chart(records.review) if records.review else None
        return frame.page(request, "run", records=records, run=records.review, chart=chart, rows=ROWS)

    @page_at("/nodes")
    def nodes_page(request: Request, find: _Name = "", offset: _Offset = 0) -> Response:
        view, wanted = model.view(), find.strip().casefold()
        cells = [it for it in _cells(view) if wanted in f"{it.node.name} {it.node.rack} {it.use}".casefold()]
        cells.sort(key=lambda cell: cell.use in _QUIET)
        shown = cells[offset : offset + ROWS]
        return frame.page(
            request, "nodes", listed=shown, total=len(cells), find=find, offset=offset, rows=ROWS
        )

    @page_at("/nodes/{node:path}")
    def node_page(request: Request, node: str, offset: _Offset = 0) -> Response:
        found, view = history.node(node), model.view()
        incidents = (timeline.incident for timeline in view.known.timelines)
        # Reports need no token, so a flood of them must not push the rest off the page.
        reports = [it for it in found.entries if it.kind is NodeEntryKind.UNVERIFIED]
        left_out = {id(it) for it in reports[:-_UNVERIFIED_ENTRIES]}
        entries = [it for it in reversed(found.entries) if id(it) not in left_out]
        return frame.page(
            request,
            "node",
            node=found,
            cell=next((it for it in _cells(view) if it.node.name == found.name), None),
            incidents=[it for it in incidents if not it.closed and found.name in it.all_nodes],
            health=node_health([found.name], view.known.findings)[0],
            entries=entries[offset : offset + ROWS],
            total=len(entries),
            left_out=len(left_out),
            offset=offset,
            rows=ROWS,
        )

    @page_at("/fleet")
    def fleet_page(request: Request, weeks: _Weeks = USUAL_WEEKS) -> Response:
        fleet = history.weeks(weeks)
        charts = {"goodput": history_charts.goodput_chart(fleet), "cost": history_charts.cost_chart(fleet)}
        return frame.page(request, "fleet", fleet=fleet, charts=charts, no_plan_because=model.no_plan_because)

    @page_at("/journal")
    def journal_page(request: Request, query: _JournalQuery) -> Response:
        found = query.read(history, ROWS)
        searched_to = (
            EventPosition.parse(found.older).at if found.older and len(found.events) < ROWS else None
        )
        return frame.page(request, "journal", query=query, found=found, searched_to=searched_to)

    return routes


def _cells(view: DashboardView) -> list[NodeCell]:
    return [cell for rack in view.racks for cell in rack.cells]
