"""Incidents and what was done about them, in memory and in the journal."""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

from spareplan.engines.remediation import CheckpointableJob
from spareplan.health.decisions.incidents import (
    Incident,
    IncidentEvent,
    IncidentStatus,
    LastReturn,
    incident_event,
)
from spareplan.health.findings import Subject, SubjectKind
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import BreakerResetEvent, JournalEvent
from spareplan.journal.index import LinkRole
from spareplan.journal.writer import Journal
from spareplan.system.errors import InputError
from spareplan.system.units import HOUR, MINUTE

_REMEMBERED_BY_THE_ENGINE_S = 10 * MINUTE


class ActionOutcome(StrEnum):
    """What came of a step. A site's command is first done, when it starts, and then passed or failed."""

    DONE = "done"
    ADVISED = "advised"
    PASSED = "passed"
    FAILED = "failed"


@dataclass(frozen=True)
class ActionRecord:
    """A step that was carried out or only advised, or the end of a command."""

    at: float
    step: str
    """checkpoint, move, drain, reset, reboot, test, resume or notify."""
    outcome: ActionOutcome
    text: str
    incident: str


@dataclass(frozen=True)
class IncidentTimeline:
    """An incident with the actions that were taken or advised for it."""

    incident: Incident
    actions: tuple[ActionRecord, ...] = ()
    """Oldest first."""


@dataclass(frozen=True)
class RecordedSaveRequest:
    """A job was asked to save."""

    target: CheckpointableJob
    incident: str
    at: float


@dataclass(frozen=True, kw_only=True)
class ResponseEvent(JournalEvent):
    """A step that was taken or advised for an incident, in the journal."""

    SUBJECT = "incident"

    kind: Literal["response"] = "response"
    incident: str
    step: str
    outcome: ActionOutcome
    step_key: str
    saver: CheckpointableJob | None
    """The job that was asked to save, if that was the step. Stored journals have it under this key."""
    run: str | None = None
    nodes: tuple[str, ...] = ()
    """Those of the incident."""


def last_reset(journal: JournalDatabase) -> BreakerResetEvent | None:
    rows = journal.events(BreakerResetEvent.kinds(), last=1) if journal.path.exists() else []
    return BreakerResetEvent.from_row(rows[0]) if rows else None


class IncidentHistory:
    """The recent incidents and their actions, reloaded from the journal at each start.

    It holds the open incidents, those that closed within `keep_s`, and a few numbers for each subject that
    was ever repaired. Any thread may note an action.
    """

    def __init__(self, journal: Journal, log: Callable[[str], None], keep_s: float) -> None:
        self._journal, self._log, self._keep_s = journal, log, keep_s
        self._lock = threading.Lock()
        self._records: dict[str, dict[tuple[str, str], ActionRecord]] = {}
        self._counts: Counter[tuple[str, str]] = Counter()
        self.incidents: dict[str, Incident] = {}
        self.last_returns: dict[Subject, LastReturn] = {}
        """Of the subjects whose last return to service is too old to be among the incidents."""
        self._new_figures: set[str] = set()
        self._figures_due: dict[str, tuple[float, float]] = {}
        self.done: set[str] = set()
        self.requests: dict[str, RecordedSaveRequest] = {}
        """The latest request to save of each job."""
        self.unanswered: dict[str, RecordedSaveRequest] = {}
        """The requests on which the job may yet exit."""
        self.excused: frozenset[tuple[str, int]] = frozenset()
        try:
            if journal.database.path.exists():
                self._load(journal.database)
        except InputError as error:
            log(f"Earlier incidents are not known, but for what the nodes' reasons say: {error}")
        self.prune(time.time())

    def revise(self, incident: Incident) -> None:
        """Record a new incident, or a new state of a known one."""
        known = self.incidents.get(incident.id)
        self.incidents[incident.id] = incident
        if known and incident == replace(
            known, reason=incident.reason, changed_at=incident.changed_at, revision=incident.revision
        ):
            self._new_figures.add(incident.id)
            return
        self._new_figures.discard(incident.id)
        self._journal.record(incident_event(incident))
        if known is None or known.rule != incident.rule:
            self._log(f"{incident.subject}: {incident.reason}")
        if incident.status is not (known.status if known else IncidentStatus.OPEN) and incident.note:
            self._log(f"{incident.subject}: {incident.note}")

    def write_figures(self, now: float) -> None:
        """Journal the incidents of which only the figures have changed.

        Each waits twice as long as the last time, or a reading that drifts would add an event at every poll.
        """
        for id_ in list(self._new_figures):
            due_at, wait_s = self._figures_due.get(id_, (0.0, 1.0))
            if now >= due_at:
                self._new_figures.remove(id_)
                self._figures_due[id_] = now + wait_s, min(2 * wait_s, HOUR)
                self._journal.record(incident_event(self.incidents[id_]))

    def note(
        self,
        incident: str,
        key: str,
        step: str,
        outcome: ActionOutcome,
        text: str,
        target: CheckpointableJob | None = None,
    ) -> ActionRecord:
        """Record a step, once with each outcome however often it is reported."""
        record = ActionRecord(time.time(), step, outcome, text, incident)
        with self._lock:
            if known := self._records.get(incident, {}).get((key, outcome)):
                return known
            self._add(key, record, target)
            self._counts[step, outcome] += 1
        about = self.incidents.get(incident)
        self._journal.record(
            ResponseEvent(
                incident=incident,
                step=step,
                outcome=outcome,
                step_key=key,
                saver=target,
                run=target.job if target and target.is_run else None,
                nodes=about.all_nodes if about else (),
                text=text,
                at=record.at,
                key=(key, str(outcome)),
            )
        )
        self._log(f"Advice: {text}" if outcome is ActionOutcome.ADVISED else text)
        return record

    def timelines(self) -> tuple[IncidentTimeline, ...]:
        newest_first = sorted(self.incidents.values(), key=lambda incident: -incident.opened_at)
        with self._lock:
            return tuple(
                IncidentTimeline(it, tuple(self._records.get(it.id, {}).values())) for it in newest_first
            )

    def counts(self) -> dict[tuple[str, str], int]:
        with self._lock:
            return dict(self._counts)

    def prune(self, now: float) -> None:
        """Forget old closed incidents, but for each subject's last return to service."""
        by_age = sorted(self.incidents.values(), key=lambda incident: incident.changed_at)
        self.incidents = {it.id: it for it in by_age if not it.closed or now - it.changed_at < self._keep_s}
        for it in (it for it in by_age if it.status is IncidentStatus.RETURNED):
            if it.id in self.incidents:
                self.last_returns.pop(it.subject, None)
            else:
                self.last_returns[it.subject] = LastReturn(it.changed_at, it.rule, it.began_at)
        self._new_figures &= self.incidents.keys()
        self._figures_due = {id_: due for id_, due in self._figures_due.items() if id_ in self.incidents}
        with self._lock:
            for incident in self._records.keys() - self.incidents.keys():
                self.done.difference_update(key for key, _ in self._records.pop(incident))
            for job in [job for job, it in self.requests.items() if it.incident not in self.incidents]:
                del self.requests[job]

    def _add(self, key: str, record: ActionRecord, target: CheckpointableJob | None) -> None:
        self._records.setdefault(record.incident, {})[key, record.outcome] = record
        if target:
            request = self.requests[target.job] = RecordedSaveRequest(target, record.incident, record.at)
            recent = time.time() - record.at < target.grace_s + _REMEMBERED_BY_THE_ENGINE_S
            if target.resumable and not target.is_run and recent:
                self.unanswered[target.job] = request
        if record.outcome is ActionOutcome.DONE:
            self.done.add(key)

    def _load(self, journal: JournalDatabase) -> None:
        closed_since = time.time() - self._keep_s
        recent = journal.recent_incidents(IncidentEvent, closed_since)
        self.incidents = {each.incident.id: each.incident for each in recent}
        kinds = {kind.value: kind for kind in SubjectKind}
        self.last_returns = {
            Subject(kinds[kind], name): LastReturn(at, sys.intern(str(rule)), began_at)
            for kind, name, at, rule, began_at in journal.latest_returns()
            if at < closed_since and kind in kinds
        }
        if reset := last_reset(journal):
            self.excused = frozenset(reset.drains)
        for each in journal.about(ResponseEvent, LinkRole.RESPONSE, self.incidents):
            self._add(
                each.step_key,
                ActionRecord(each.at, each.step, each.outcome, each.text, each.incident),
                each.saver,
            )
