"""What the pages of runs, nodes, the fleet and the journal show, and their API routes give.

Each result is that of a command, from the same function. A name from an address is only compared with the
names that are on record, so it never becomes a path.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace

from spareplan.control.nodes.history import NodeHistory, node_history, read_node
from spareplan.control.nodes.lookup import UnknownNodeError
from spareplan.control.nodes.outages import logs_beside
from spareplan.control.supervisor.finding import (
    FoundRuns,
    JournalledRun,
    find_runs,
    ids_of,
    journalled_runs,
    open_journalled,
    open_without_folder,
)
from spareplan.control.supervisor.overview import RunOverview, RunPhase, RunReview, overview_of, review_of
from spareplan.control.weeks import FleetWeeks, read_weeks
from spareplan.engines.runs.catalog import RunCatalog, StoredRun
from spareplan.fleet.snapshot import Job
from spareplan.journal.events import EventRow
from spareplan.journal.paging import EventFilter, EventPosition
from spareplan.system.errors import InputError, quoted, suggest
from spareplan.web.shared_reads import SharedReads
from spareplan.web.view_model import ViewModel

_PATIENCE_S = 10.0
_RUNS_FRESH_S, _WEEKS_FRESH_S = 3.0, 15.0
_RUN_EVENTS = 30


class NotOnRecordError(InputError):
    """An address names a run or a node that neither the scheduler nor any record knows."""


@dataclass(frozen=True)
class RunsResponse:
    """The runs that were asked for, newest first, and their total number."""

    total: int
    runs: list[RunOverview]
    """Each as in `runs list --json`."""
    only_journalled: list[JournalledRun]
    """Those that the journal names, and whose records are gone or may not be read."""
    unreadable: list[str]
    """Why a run whose folder was found is left out."""


@dataclass(frozen=True)
class RunRecords:
    """All that is known under one run's or job's name."""

    id: str
    review: RunReview | None
    job: Job | None
    events: tuple[EventRow, ...]
    """The newest, newest first."""
    unknown_because: str = (
        "It is no run that Spareplan supervises, or its records are gone or another user's."
    )
    """Why there is no review."""


@dataclass(frozen=True)
class JournalResponse:
    """A page of the journal, newest first."""

    events: tuple[EventRow, ...]
    older: str | None
    """The `before` of the next page, or null on the last. Even an empty page may have one."""
    kinds: dict[str, int]
    """How many events of each kind the whole journal holds."""


class HistoryModel:
    """Reads the records of the past for one request at a time, and never for longer than ten seconds."""

    def __init__(self, model: ViewModel, catalog: RunCatalog | None) -> None:
        self._model, self._catalog = model, catalog
        self._journal, self._reads = model.live.journal.database, SharedReads(_PATIENCE_S)

    def runs(self, find: str, state: RunPhase | None, offset: int, limit: int) -> RunsResponse:
        every, find = self._reads.get("overviews", self._overviews, _RUNS_FRESH_S), find.strip().casefold()
        runs = [
            it for it in every.runs if state in (None, it.state) and find in f"{it.run} {it.name}".casefold()
        ]
        others = [it for it in every.only_journalled if state is None and find in it.run.casefold()]
        return RunsResponse(len(runs), runs[offset : offset + limit], others[:limit], every.unreadable)

    def run(self, name: str) -> RunRecords:
        return self._reads.get(("run", name), lambda: self._run(name), 0.0)

    def node(self, name: str) -> NodeHistory:
        if not name:
            raise NotOnRecordError("the address names no node")
        live = self._model.live
        logs = self._reads.get("fault logs", lambda: logs_beside(live.cluster, self._journal), math.inf)

        def read() -> NodeHistory:
            view, now = self._model.view(), time.time()
            snapshot = view.known.seen.snapshot if view.known.seen else None
            records = read_node(live.cluster, self._journal, snapshot, name, now, logs)
            return node_history(
                replace(records, state=None, reason="") if view.summary.stale else records, now
            )

        try:
            return self._reads.get(("node", name), read, 0.0)
        except UnknownNodeError as error:
            raise NotOnRecordError(error.problem, hint=error.hint) from error

    def weeks(self, weeks: int) -> FleetWeeks:
        def read() -> FleetWeeks:
            planned = (self._model.inputs(), plan) if (plan := self._model.plan) else None
            return read_weeks(self._journal, self._found().stored, planned, time.time(), weeks)

        return self._reads.get(("weeks", weeks), read, _WEEKS_FRESH_S)

    def journal(self, wanted: EventFilter, before: EventPosition | None, limit: int) -> JournalResponse:
        def read() -> JournalResponse:
            if not self._journal.path.exists():
                return JournalResponse((), None, {})
            page = self._journal.page(wanted, before, limit)
            return JournalResponse(
                page.events, str(page.older) if page.older else None, self._journal.counts()
            )

        return self._reads.get(("journal", wanted, before, limit), read, 0.0)

    def _found(self) -> FoundRuns:
        if (catalog := self._catalog) is None:
            return FoundRuns([], journalled_runs(self._journal))
        return self._reads.get("runs", lambda: find_runs(catalog, self._journal), _RUNS_FRESH_S)

    def _overviews(self) -> RunsResponse:
        found, overviews, unreadable = self._found(), [], []
        for run in found.stored:
            try:
                overviews.append(overview_of(run))
            except InputError as error:
                unreadable.append(str(error))
        overviews.sort(key=lambda it: (it.ended, -(it.submitted_at or 0.0), it.run))
        return RunsResponse(len(overviews), overviews, found.only_journalled, unreadable)

    def _run(self, name: str) -> RunRecords:
        if not name:
            raise NotOnRecordError("the address names no run")
        seen = self._model.live.snapshot().seen
        jobs = seen.snapshot.jobs if seen else ()
        job = next((it for it in jobs if it.id == name), None)
        job = job or next((it for it in jobs if it.slices and name in ids_of(it.id)), None)
        # Only the scheduler's own id may stand for the run's, so that no other text before it is taken.
        ids = ids_of(job.id) if job else (name,)
        stored = self._stored(ids, job)
        ids = (stored.spec.id,) if stored else ids
        has_journal = self._journal.path.exists()
        pages = (
            (it, self._journal.page(EventFilter(job=it), None, _RUN_EVENTS).events)
            for it in ids
            if has_journal
        )
        id_, events = next((page for page in pages if page[1]), (ids[0], ()))
        if not (stored or job or events):
            known = [it.spec.id for it in self._found().stored]
            raise NotOnRecordError(
                f"no run {quoted(name)} is known, or on record", hint=suggest(name, known) if known else ""
            )
        try:
            return RunRecords(id_, review_of(stored) if stored else None, job, events)
        except InputError as error:
            return RunRecords(id_, None, job, events, str(error))

    def _stored(self, ids: tuple[str, ...], job: Job | None) -> StoredRun | None:
        if (catalog := self._catalog) is None:
            return None
        journalled = (it for id_ in ids for it in journalled_runs(self._journal, id_))
        found = next(filter(None, (open_journalled(catalog, it) for it in journalled)), None)
        found = found or (open_without_folder(catalog, job.id) if job else None)
        return found or next((it for it in self._found().stored if it.spec.id in ids), None)
