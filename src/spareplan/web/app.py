"""The web application: the routes that a browser uses, put together with the API behind access control."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from typing import Annotated
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.security import HTTPBearer
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp

import spareplan
from spareplan.journal.database import JournalError
from spareplan.system.errors import InputError, SpareplanError
from spareplan.web.access import (
    CHANGE_SESSION_LASTS_S,
    SESSION_LASTS_S,
    AccessMiddleware,
    AccessPolicy,
    change_cookie,
    session_cookie,
)
from spareplan.web.api_routes import (
    WhatIfQuery,
    json_response,
    reading_routes,
    report_routes,
    webhook_routes,
)
from spareplan.web.connections import ConnectionTable, ReaderQueue
from spareplan.web.control_routes import EngineControls, incident_routes, kit_routes, node_routes
from spareplan.web.history_model import HistoryModel, NotOnRecordError
from spareplan.web.history_routes import PageFrame, history_api_routes, history_page_routes
from spareplan.web.links import is_page, own_page
from spareplan.web.metrics import exposition
from spareplan.web.page import RackFilter, page_values
from spareplan.web.planner_process import PlannerProcess
from spareplan.web.rendering import render
from spareplan.web.repeats import RepeatFilter
from spareplan.web.view_model import LoopHealth, ViewModel

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class ErrorBody:
    """The body of an error response."""

    detail: str


def build_app(
    model: ViewModel,
    planner: PlannerProcess,
    access: AccessPolicy,
    connections: ConnectionTable,
    controls: EngineControls | None,
) -> ASGIApp:
    history = HistoryModel(model, controls.runs if controls else None)
    frame = PageFrame(model, has_token=access.token is not None)
    app = FastAPI(
        title="Spareplan",
        version=spareplan.__version__,
        # FastAPI's own documentation pages load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": ErrorBody}, "503": {"model": ErrorBody}},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(
            (SpareplanError, RequestValidationError, 404), partial(_error, frame)
        ),
    )
    # This only describes the token in OpenAPI. AccessMiddleware checks it.
    bearer = [Depends(HTTPBearer(auto_error=False))]
    for reading in (reading_routes(model), history_api_routes(history)):
        app.include_router(reading, dependencies=bearer if access.exposed else [])
    live = model.live
    for changing in (
        webhook_routes(live),
        kit_routes(live),
        incident_routes(live),
        node_routes(live, controls),
    ):
        app.include_router(changing, dependencies=bearer)
    if reports := model.live.run_reports:
        app.include_router(report_routes(model.live, reports))
    app.include_router(page_routes(model, planner, access))
    app.include_router(history_page_routes(model, history, frame))
    app.include_router(login_routes(access))

    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz", response_model=LoopHealth, responses={"503": {"model": LoopHealth}})
    def healthz() -> Response:
        """Whether the loop runs. An engine that is down does not fail it, since a restart would not help."""
        loop_health = model.loop_health()
        return json_response(loop_health, 200 if loop_health.alive else 503)

    @app.get("/metrics", include_in_schema=False)
    def metrics() -> Response:
        return Response(exposition(model), media_type=_METRICS_TYPE)

    allowed = connections.working(ReaderQueue(GZipMiddleware(RepeatFilter(app), compresslevel=3)))
    return connections.receiving(AccessMiddleware(allowed, access, model.live.run_reports))


async def _error(frame: PageFrame, request: Request, error: Exception) -> Response:
    """A person gets a page, and a program JSON."""
    (status, text), path = _explained(error), request.scope["path"]
    from_a_browser = status == 404 and "text/html" in request.headers.get("accept", "")
    if is_page(path) or (from_a_browser and not path.startswith("/api/")):
        return await asyncio.to_thread(frame.error, request, status, text.removeprefix("query."))
    return json_response(ErrorBody(text), status)


def _explained(error: Exception) -> tuple[int, str]:
    """An InputError may be the server's own fault, such as its full disk. Senders retry only a 5xx."""
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, it['loc']))[:100]}: {it['msg']}" for it in error.errors()[:5])
        return 400, "; ".join(problems)
    if not isinstance(error, SpareplanError):
        return 404, "There is nothing at this address."
    if isinstance(error, NotOnRecordError):
        return 404, str(error)
    is_own_fault = isinstance(error, JournalError) or isinstance(error.__cause__, OSError)
    return 400 if isinstance(error, InputError) and not is_own_fault else 503, str(error)


_OWN = files("spareplan.web") / "static"
_STATIC = {
    "report.css": (files("spareplan.report") / "templates", "text/css"),
    "dashboard.css": (_OWN, "text/css"),
    "history.css": (_OWN, "text/css"),
    "icon.svg": (_OWN, "image/svg+xml"),
    **dict.fromkeys(
        ("morph.js", "live.js", "controls.js", "planner.js", "history.js"), (_OWN, "text/javascript")
    ),
}


async def _focus(
    find: str = "", trouble: bool = False, rack: str = "", everything: bool = False
) -> RackFilter:
    return RackFilter(find, trouble, rack, everything)


_RackFilter = Annotated[RackFilter, Depends(_focus)]


def page_routes(model: ViewModel, planner: PlannerProcess, access: AccessPolicy) -> APIRouter:
    routes = APIRouter(include_in_schema=False)
    one_at_a_time = asyncio.Lock()

    @routes.api_route("/", methods=["GET", "HEAD"])
    def page(focus: _RackFilter) -> Response:
        values = page_values(model, focus)
        return HTMLResponse(render("dashboard.html.jinja", has_token=access.token is not None, **values))

    @routes.get("/live")
    def live(focus: _RackFilter) -> Response:
        return HTMLResponse(render("live.html.jinja", **page_values(model, focus)))

    @routes.get("/planner")
    async def panel(change: WhatIfQuery, narrow: bool = False) -> Response:
        async with one_at_a_time:
            return json_response(
                await asyncio.to_thread(planner.panel, model.inputs(), change, narrow=narrow)
            )

    @routes.get("/static/{name}")
    def static(name: str) -> Response:
        if name not in _STATIC:
            raise HTTPException(404)
        folder, media_type = _STATIC[name]
        return Response((folder / name).read_bytes(), media_type=media_type)

    return routes


def login_routes(access: AccessPolicy) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/login")
    def form(next: str = "") -> Response:
        page = render("login.html.jinja", wrong=False, next=own_page(next))
        return HTMLResponse(page) if access.token else _home()

    @routes.post("/login")
    async def sign_in(request: Request) -> Response:
        """The form is sent to the page with the proof in the URL's fragment. A script gets it as JSON."""
        token, by_script = access.token, request.headers.get("accept") == "application/json"
        if token is None:
            return json_response(ErrorBody("`spareplan serve` has no token."), 403) if by_script else _home()
        fields = parse_qs((await request.body()).decode(errors="replace"))
        offered, page = fields.get("token", [""])[0], own_page(fields.get("next", [""])[0])
        if not token.matches(offered.strip()):
            refusal = HTMLResponse(render("login.html.jinja", wrong=True, next=page), 401)
            answer = json_response(ErrorBody("That is not the token."), 401) if by_script else refusal
            answer.headers["www-authenticate"] = "Bearer"
            return answer
        now = time.time()
        change, proof = token.new_change_session(now)
        answer = (
            json_response({"proof": proof}) if by_script else RedirectResponse(f"./{page}#proof={proof}", 303)
        )
        secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
        keep = partial(answer.set_cookie, httponly=True, secure=secure)
        # Lax, so that a link in an alert opens the page. This session can change nothing.
        keep(session_cookie(request), token.new_session(now), SESSION_LASTS_S, samesite="lax")
        keep(change_cookie(request), change, CHANGE_SESSION_LASTS_S, samesite="strict")
        return answer

    @routes.post("/logout")
    async def sign_out(request: Request) -> Response:
        answer = json_response({})
        for cookie in (session_cookie(request), change_cookie(request)):
            answer.delete_cookie(cookie)
        return answer

    return routes


def _home() -> Response:
    return RedirectResponse("./", 303)
