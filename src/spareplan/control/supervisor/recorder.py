"""Telling the user and the journal what a supervisor saw and did, each thing once."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from spareplan.control.supervisor.account import generation_events
from spareplan.control.supervisor.probation import ProbationTracker
from spareplan.control.supervisor.roster_edits import Transition
from spareplan.engines.runs.history import RunHistory
from spareplan.engines.runs.protocol import RunObservation
from spareplan.engines.runs.roster import Roster
from spareplan.engines.runs.spec import RunSpec
from spareplan.fleet.snapshot import NodeState
from spareplan.journal.events import (
    NAMING_THE_FOLDER,
    GenerationEvent,
    JournalEvent,
    NodeTestOutcome,
    RunEvent,
    RunEventKind,
    node_down,
    node_up,
)
from spareplan.journal.writer import Journal
from spareplan.system.errors import InputError, UnreachableError
from spareplan.system.units import MINUTE

_SETTLES_WITHIN_S = 30 * MINUTE


class RunRecorder:
    """Says and journals the events of one run."""

    def __init__(
        self,
        run: str,
        journal: Journal,
        say: Callable[[str], None],
        report: Callable[[GenerationEvent], None] = lambda _: None,
        folder: Path | None = None,
        instance: str = "",
    ) -> None:
        """`report` is given generations in order, some of them repeatedly. It must return at once.

        Where a run's id can come again, `instance` tells this run from the others.
        """
        self._instance = instance
        self._run, self._journal, self._say, self._report = run, journal, say, report
        self._folder = str(folder) if folder else None
        self.probation = ProbationTracker(journal.database)
        self._own: set[str] = set()
        self._out = _out_of_service(journal)
        self._waits: Sequence[str] = ()
        self._unknown = False
        self._warned = ""
        self._noticed: set[object] = set()
        self._measured = 0
        """The last generation whose figures are in the journal."""

    def changed(self, changes: Sequence[Transition]) -> None:
        for change in changes:
            if change.kind is not None:
                self.did(change.kind, change.reason, change.roster.serial, change.nodes)
            for test in change.node_tests:
                self._record(replace(test, run=self._run, key=(self._run, test.key)))
                if test.outcome is NodeTestOutcome.FAILED:
                    self.probation.note_failed_test(test.node, test.at)

    def did(self, kind: RunEventKind, reason: str, key: object, nodes: Sequence[str] = ()) -> None:
        self._say(reason)
        folder = self._folder if kind in NAMING_THE_FOLDER else None
        self._record(
            RunEvent(kind=kind, run=self._run, nodes=tuple(nodes), folder=folder, text=reason, key=key)
        )

    def notice(self, key: object, text: str) -> None:
        if key not in self._noticed:
            self._noticed.add(key)
            self._say(f"warning: {text}")
            self._record(RunEvent(kind=RunEventKind.NOTICE, run=self._run, text=text, key=key))

    def _record(self, event: JournalEvent) -> None:
        """The journal keeps one event for each kind, subject and key."""
        self._journal.record(replace(event, key=(self._instance, event.key)) if self._instance else event)

    def measured(self, history: RunHistory, spec: RunSpec, *, failed: bool = False) -> None:
        """Journal each generation whose cause is settled: a later one has trained, or the run has ended."""
        trained = (each.number for each in reversed(history.generations) if each.steps and each.steps.stride)
        settled = (
            history.generations[-1].number
            if history.ended_at and history.generations
            else next(trained, 1) - 1
        )
        if settled <= self._measured:
            self._report_overdue(history, spec)
            return
        stopped = {each.number for each in history.generations if each.stopped_at}
        for event in generation_events(history, spec, history.written_at, failed=failed):
            if self._measured < event.generation <= settled and event.generation in stopped:
                self._record(event)
                self._report(event)
        self._measured = settled

    def _report_overdue(self, history: RunHistory, spec: RunSpec) -> None:
        """Report without figures what has not settled, as when the run waits for nodes or shows no steps."""
        for stop in history.interruptions:
            if stop.generation > self._measured and history.written_at - stop.at > _SETTLES_WITHIN_S:
                self._report(
                    GenerationEvent(
                        run=self._run,
                        generation=stop.generation,
                        workers=spec.workers,
                        ran_s=0.0,
                        cause=str(stop.cause),
                        node=stop.node,
                        text="",
                        at=stop.at,
                    )
                )

    def waiting(self, reasons: Sequence[str]) -> None:
        for reason in reasons:
            if reason not in self._waits:
                self.did(RunEventKind.WAIT, reason, (reason, time.time()))
        self._waits = reasons

    def seen(self, seen: RunObservation, roster: Roster) -> None:
        """The outage of a node that drains starts when the run gives it back."""
        for trouble in seen.troubles:
            self.warn(trouble)
        self._own.update(seen.held, (post.node for post in roster.posts))
        for name, node in seen.nodes.items():
            out = node.state is NodeState.DOWN or (node.state is NodeState.DRAINING and name not in seen.held)
            if out and name in self._own and name not in self._out:
                self._out.add(name)
                self._journal.record(node_down(name, node.reason, seen.down_since.get(name, seen.at)))
            elif node.state is NodeState.UP and name in self._out:
                self._out.remove(name)
                self._journal.record(node_up(name, seen.at))
                self.probation.note_repair(name, seen.at)

    def warn(self, problem: str) -> None:
        if problem != self._warned:
            self._say(f"warning: {problem}")
        self._warned = problem

    def unknown(self, error: UnreachableError) -> None:
        if not self._unknown:
            self.did(
                RunEventKind.UNKNOWN, f"Changing nothing while the state is unknown: {error}", time.time()
            )
        self._unknown = True

    def known(self) -> None:
        if self._unknown:
            self.did(RunEventKind.KNOWN, "The state is known again.", time.time())
        self._unknown = False


def _out_of_service(journal: Journal) -> set[str]:
    """Outages that an earlier supervisor left open. A journal that cannot be read holds up no run."""
    try:
        return {each.node for each in journal.database.latest_of_nodes_down()}
    except InputError:
        return set()
