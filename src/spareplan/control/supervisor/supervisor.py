"""One pass over one run: observe, decide, act, record. Whoever calls it does the waiting."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace

from spareplan.control.supervisor.agents import AgentLaunchTracker
from spareplan.control.supervisor.hangs import HangFinding, RunHangDetector
from spareplan.control.supervisor.history import updated
from spareplan.control.supervisor.notices import notices, stall_reason
from spareplan.control.supervisor.provisioning import (
    ProvisioningStep,
    ReclaimSpare,
    ReleaseNodes,
    RequestNodes,
    UngrantedNodes,
    WaitForNodes,
    lacks_nodes,
    provision,
)
from spareplan.control.supervisor.recorder import RunRecorder
from spareplan.control.supervisor.renewal import is_short_of_spares, is_worth_renewing
from spareplan.control.supervisor.roster_edits import Transition, with_closing
from spareplan.control.supervisor.slowness import SlownessDetector
from spareplan.control.supervisor.state import Hang, RunState
from spareplan.control.supervisor.stops import USER_ENDINGS
from spareplan.control.supervisor.transitions import NO_AGENTS, next_transitions
from spareplan.engines.runs.history import RunHistory
from spareplan.engines.runs.protocol import ActionDeferredError, RequestPurpose, RunEngine, RunObservation
from spareplan.engines.runs.roster import Ending, Roster
from spareplan.engines.runs.spec import RunSpec
from spareplan.engines.runs.stalls import REFRESH_S
from spareplan.fleet.snapshot import NodeState, Snapshot
from spareplan.formats import hostlist
from spareplan.journal.events import RunEventKind
from spareplan.system.backoff import Backoff
from spareplan.system.errors import InputError, SpareplanError, UnreachableError

_AGAIN_S, _LONGEST_PAUSE_S = 10.0, 300.0
_WASTED_S = 30.0
"""An allocation that is given back whole within this time was of no use."""
_ACTING_S = 0.5
"""After this long, further requests wait for the next pass, so that a failure never queues behind them."""
_PUBLISH_S = 30.0
_HISTORY_S = 2.0
_STALLED_S = 3.0
_UNSEEN = Snapshot(())


class Supervisor:
    """The supervisor of one run.

    What it keeps between passes only paces its attempts and times its detectors. The roster and the engine
    hold all the rest.
    """

    def __init__(
        self,
        spec: RunSpec,
        engine: RunEngine,
        recorder: RunRecorder,
        may_act: Callable[[], None],
        restrict: Callable[[RunState, list[ProvisioningStep]], list[ProvisioningStep]] = lambda _, steps: (
            steps
        ),
    ) -> None:
        """`may_act` is called before every action, and raises if this supervisor must not take it.

        `restrict` chooses which of the steps that are due it takes in this pass.
        """
        self._restrict = restrict
        self.spec, self._engine, self._recorder, self._may_act = spec, engine, recorder, may_act
        self.roster = engine.roster()
        self._pauses = Backoff(_AGAIN_S, _LONGEST_PAUSE_S)
        self._immovable: set[str] = set()
        self._launches, self._ungranted = AgentLaunchTracker(), UngrantedNodes()
        self._published: tuple[object, float] = (None, 0.0)
        self._hangs, self._slowness = RunHangDetector(), SlownessDetector()
        self._hang_evidence = self._hang_suspicion = ""
        self._stalled_since: float | None = None
        self.last_seen: RunObservation | None = None
        self.history = self._stored_history = self._read_history()

    def pass_once(self) -> Ending | None:
        """How the run ended, once it has given everything back. A silent engine leads to no action."""
        self._may_act()
        try:
            seen = self._engine.observe()
            self._recorder.seen(seen, self.roster)
            probation = self._recorder.probation.current(seen.held, seen.at)
            run = self._with_findings(RunState(self.spec, self.roster, seen, probation=probation))
            self.last_seen = seen
            transitions = list(next_transitions(run))
            self._apply(transitions)
            self._keep_history(run, transitions)
            run = replace(run, roster=self.roster)
            steps = self._provision(run)
            if self.roster.ending and not steps:
                return self.roster.ending
            self._take(self._restrict(run, steps))
            if not self.roster.ending:
                self._launch_agents(
                    run, {node for step in steps if isinstance(step, ReleaseNodes) for node in step.nodes}
                )
                self._publish_status(run)
        except UnreachableError as error:
            self._recorder.unknown(error)
            if self.roster.closing in USER_ENDINGS:
                with suppress(UnreachableError):
                    self.end(self.roster.closing)
        else:
            self._recorder.known()
        return None

    def end(self, ending: Ending) -> None:
        """End the run now. Agents obey even if the engine is silent, and later passes give back the nodes."""
        if self.roster.ending is None:
            self._apply_own(RunEventKind.END, ending.reason, replace(self.roster, ending=ending))

    def close(self, ending: Ending) -> None:
        """End the run in later passes, once any save that is under way has been finished and copied."""
        if self.roster.ending is None and self.roster.closing not in USER_ENDINGS:
            self._apply_own(None, "Closing.", with_closing(self.roster, ending, time.time()))

    def _apply_own(self, kind: RunEventKind | None, reason: str, roster: Roster) -> None:
        now = time.time()
        seen = replace(self.last_seen, at=now) if self.last_seen else RunObservation(now, (), {})
        run = RunState(self.spec, self.roster, seen)
        change = Transition(kind, reason, replace(roster, serial=roster.serial + 1, changed_at=now))
        self._apply([change])
        self._keep_history(run, [change])

    def _with_findings(self, run: RunState) -> RunState:
        """Run the detectors, say what they only report, and hand the rest to the rules."""
        if self.roster.ending:
            return run
        if failed := self._launches.failed(run):
            run = replace(run, failed_launches=failed)
        for key, text in notices(run):
            self._recorder.notice(key, text)
        slow, finding = self._slowness.look(run, self.history), self._hangs.look(run)
        if slow.report:
            self._recorder.did(RunEventKind.SLOW, slow.report, run.seen.at, [slow.node] if slow.node else [])
        if is_short_of_spares(run) and not self.roster.renewing:
            run = replace(run, should_renew=is_worth_renewing(run, self._engine.cluster()))
        hang = None
        if finding.evidence and (finding.is_certain or finding.evidence != self._hang_evidence):
            self._hang_evidence = finding.evidence
            evidence = finding.evidence + self._keep_stacks(finding)
            if finding.is_certain:
                hang = Hang(self.roster.generation, finding.rank, evidence)
            else:
                self._recorder.notice(run.seen.at, f"{evidence} To restart it sooner, give --hang-after.")
        self._hang_suspicion = finding.suspicion
        request = self.roster.activity_request + (slow.wants_activity or finding.wants_activity)
        return replace(
            run,
            hang=hang,
            activity_request=request,
            unexplained_step_s=slow.unexplained_step_s,
            longest_gap_s=self._hangs.longest_gap_s,
        )

    def _keep_stacks(self, finding: HangFinding) -> str:
        if not finding.stacks:
            return ""
        try:
            return f" The stacks are in {self._engine.keep_stacks(self.roster.generation, finding.stacks)}."
        except SpareplanError as error:
            return f" The stacks could not be saved: {error}"

    def _read_history(self) -> RunHistory:
        try:
            return self._engine.history()
        except InputError as error:
            self._recorder.warn(f"The run's account starts anew. {error}")
            return RunHistory()

    def _keep_history(self, run: RunState, transitions: list[Transition]) -> None:
        """A history that cannot be written holds up nothing."""
        stalled = self._stalled(replace(run, roster=self.roster) if transitions else run)
        since = (self.history.stalled_since or self._stalled_since or run.seen.at) if stalled else 0.0
        self.history = replace(
            updated(self.history, run, transitions),
            stalled=stalled,
            stalled_since=since,
            written_at=run.seen.at,
        )
        ending = self.roster.ending
        self._recorder.measured(self.history, self.spec, failed=bool(ending and ending.status))
        stored = self._stored_history
        is_news = any(change.kind for change in transitions) or stalled != stored.stalled
        if is_news or self.history.ended_at != stored.ended_at or self._pauses.is_due("history"):
            # A folder takes a write more cheaply than an API server.
            self._pauses.put_off("history", _HISTORY_S if run.seen.launches_agents else _PUBLISH_S)
            try:
                self._engine.write_history(self.history)
                self._stored_history = self.history
            except SpareplanError as error:
                self._recorder.warn(f"The run's history could not be written. {error}")

    def _stalled(self, run: RunState) -> str | None:
        """Why no work is being done, once that has lasted longer than an ordinary restart."""
        if (reason := stall_reason(run)) is None:
            self._stalled_since = None
            return self._hang_suspicion or None
        self._stalled_since = self._stalled_since or run.seen.at
        return reason if run.seen.at - self._stalled_since >= _STALLED_S else None

    def _apply(self, transitions: list[Transition]) -> None:
        if transitions:
            self._may_act()
            try:
                self._engine.publish(transitions[-1].roster)
            except InputError as error:
                raise UnreachableError(error.problem, path=error.path, hint=error.hint) from error
            self.roster = transitions[-1].roster
            self._recorder.changed(transitions)

    def _provision(self, run: RunState) -> list[ProvisioningStep]:
        cluster, ungranted = self._engine.cluster() if lacks_nodes(run) else _UNSEEN, self._ungranted
        ungranted.note(run, cluster)
        steps = provision(run, ungranted.closed_in(cluster), self._immovable)
        return [WaitForNodes(ungranted.reason), *steps] if ungranted.nodes else steps

    def _take(self, steps: list[ProvisioningStep]) -> None:
        self._recorder.waiting([step.reason for step in steps if isinstance(step, WaitForNodes)])
        until = time.monotonic() + _ACTING_S
        for step in steps:
            if isinstance(step, WaitForNodes) or not self._pauses.is_due(_attempt(step)):
                continue
            self._may_act()
            try:
                self._act(step)
            except ActionDeferredError:
                continue
            except (InputError, UnreachableError) as error:
                self._pauses.note_failure(_attempt(step))
                self._failed(step, error)
            if time.monotonic() >= until:
                break

    def _act(self, step: RequestNodes | ReleaseNodes | ReclaimSpare) -> None:
        if isinstance(step, RequestNodes):
            allocation = self._engine.request_nodes(step.request, self.roster.deadline)
            self._pauses.put_off(("release", allocation), _WASTED_S)
            self._recorder.did(RunEventKind.ASK, f"{step.reason[:-1]} (allocation {allocation}).", allocation)
        elif isinstance(step, ReleaseNodes):
            self._engine.release(step.allocation, step.nodes)
            was_just_granted = not self._pauses.is_due(("release", step.allocation.id))
            if was_just_granted and step.nodes and step.nodes == step.allocation.nodes:
                self._pauses.note_failure(step.allocation.request, first_s=1.0)
            self._recorder.did(
                RunEventKind.RELEASE, step.reason, (step.allocation.id, step.nodes), step.nodes
            )
        else:
            self._engine.reclaim(step.job)
            self._pauses.put_off(step, _AGAIN_S)
            self._recorder.did(RunEventKind.RECLAIM, step.reason, (step.job, self.roster.serial))

    def _failed(self, step: ProvisioningStep, error: InputError | UnreachableError) -> None:
        refused = isinstance(error, InputError)
        if (
            refused
            and isinstance(step, RequestNodes)
            and step.request.purpose is RequestPurpose.WHOLE
            and not self.roster.generation
        ):
            self.end(Ending(error.exit_status, f"{error}."))
            return
        if refused and isinstance(step, ReclaimSpare):
            self._immovable.add(step.job)
        self._recorder.warn(f"{step.reason[:-1]} did not succeed. {error}")

    def _launch_agents(self, run: RunState, going: set[str]) -> None:
        for launch in self._launches.due(run, going):
            if launch.hopeless:
                self.end(NO_AGENTS)
                return
            self._may_act()
            try:
                self._engine.launch_agents(launch.allocation, launch.nodes)
            except ActionDeferredError:
                continue
            except (InputError, UnreachableError) as error:
                self._recorder.warn(str(error))
            self._launches.note(run, launch)
            if launch.again and not run.silent.issuperset(launch.nodes):
                nodes = hostlist.compress(launch.nodes)
                self._recorder.warn(f"No node agent answers on {nodes}, so another is started.")

    def _publish_status(self, run: RunState) -> None:
        spares = frozenset(node for node in run.idle if run.state(node) is NodeState.UP)
        saved_at = max(run.saved_at or 0.0, self.roster.started_at)
        shape = (spares, frozenset(run.held.values()), self.roster.started_at, self.history.stalled)
        last_shape, last_saved_at = self._published
        is_news = shape != last_shape or (saved_at != last_saved_at and self._pauses.is_due("save time"))
        if run.posts and (is_news or self._pauses.is_due("refresh")) and self._pauses.is_due("status"):
            self._pauses.put_off("refresh", REFRESH_S)
            self._published = shape, saved_at
            self._pauses.put_off("save time", _PUBLISH_S)
            try:
                self._engine.publish_status(
                    spares, saved_at, self.history.stalled, self.history.stalled_since
                )
            except ActionDeferredError:
                self._published = None, saved_at
            except UnreachableError:
                self._published = None, saved_at
                self._pauses.note_failure("status")


def _attempt(step: ProvisioningStep) -> Hashable:
    """What is backed off: a request, whatever the reason that is given for it this time."""
    return step.request if isinstance(step, RequestNodes) else step
