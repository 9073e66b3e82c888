"""The remediation loop. It decides and never waits: other threads poll, act and send notifications.

A pass is in one of three states. If the last observation shows the effect of every action, every step is
taken. While the engine is silent, jobs are still asked to save and people are told. In between, only
emergencies go ahead.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from spareplan.control.attention import STALLED_RULE, held_by_the_breaker, store_items
from spareplan.control.remediation import job_actions
from spareplan.control.remediation.executor import ActionExecutor, step_of
from spareplan.control.remediation.handling import HandlingEvent, HandlingKind, closed_by_hand, handling_of
from spareplan.control.remediation.history import ActionOutcome, ActionRecord, IncidentHistory
from spareplan.control.remediation.notifications import Notification, Notifier
from spareplan.control.remediation.pollers import ClusterPoller
from spareplan.control.remediation.settings import RemediationSettings
from spareplan.control.remediation.state import BreakerState, ServeState
from spareplan.engines.remediation import HealthObservation
from spareplan.engines.scheduler import ClusterObservation
from spareplan.fleet.snapshot import NodeState, Snapshot
from spareplan.health.decisions.incidents import Incident, IncidentStatus
from spareplan.health.decisions.inputs import DecisionInputs, allowance
from spareplan.health.decisions.next_steps import decide
from spareplan.health.decisions.nodes import BREAKER
from spareplan.health.decisions.steps import (
    ClusterAction,
    DrainNodes,
    Notify,
    RecordIncident,
    RemediationStep,
    RequestSave,
    ResumeNodes,
    RunCommand,
)
from spareplan.health.drain_reasons import parse_drain_reason
from spareplan.health.drill_exemptions import exempt_drilled_units, units_in_drill
from spareplan.health.findings import Action, SubjectKind
from spareplan.system.units import HOUR, MINUTE

_LEAST_REST_S, _MOST_REST_S = 0.02, 0.25
_WARM_UP_S = 6 * MINUTE
"""After a start, until debouncing has caught up, an old incident that does not show has not ended."""
_UNOBSERVED = HealthObservation(ClusterObservation(0.0, Snapshot(())))


class RemediationLoop:
    """Turns findings into steps, and hands those to the executor, the notifier and the history."""

    def __init__(
        self,
        state: ServeState,
        settings: RemediationSettings,
        poller: ClusterPoller,
        executor: ActionExecutor,
        notifier: Notifier,
        history: IncidentHistory,
        may_act: Callable[[], bool],
        in_charge: Callable[[], bool],
    ) -> None:
        self._state, self._settings, self._poller, self._executor = state, settings, poller, executor
        self._notifier, self._history, self._may_act = notifier, history, may_act
        self._in_charge = in_charge
        self._evacuations = job_actions.EvacuationPlanner(history)
        self._started_at = self._tidied_at = time.time()
        self._inherited = {id_ for id_, incident in history.incidents.items() if not incident.closed}
        self._adapted = _UNOBSERVED, _UNOBSERVED.cluster.snapshot

    def pass_and_rest(self) -> None:
        """Make one pass and rest, so that a flood of alerts cannot starve the web server."""
        began = time.monotonic()
        self.one_pass()
        time.sleep(min(max(_LEAST_REST_S, time.monotonic() - began), _MOST_REST_S))

    def one_pass(self) -> None:
        trouble, look, now = self._poller.trouble, self._poller.last, time.time()
        if look is None and not trouble:
            return
        observation, acting = look.observation if look else _UNOBSERVED, self._may_act()
        settled = look is not None and not trouble and self._executor.idle_since(look.began_at)
        self._close_by_hand(now)
        situation = self._situation(observation, now, fresh=not trouble)
        steps = decide(situation, self._settings.policy, self._state.rules) if self._in_charge() else []
        steps = [step for step in steps if not self._ends_too_soon(step, situation)]
        if not (settled or trouble):
            steps = self._emergencies(steps)
        self._record(steps)
        self._history.write_figures(now)
        if acting:
            self._executor.save(job_actions.saves(steps, observation))
        self._notifier.post(self._messages(steps, acting, now))
        if settled:
            self._act(steps if acting else (), observation, now)
        if settled or trouble:
            self._state.publish(advice=() if acting else self._advise(steps))
        self._publish(situation, trouble)
        if now - self._tidied_at > HOUR:
            self._history.prune(now)
            self._executor.prune()
            self._notifier.prune()
            self._tidied_at = now

    def _situation(self, observation: HealthObservation, now: float, *, fresh: bool) -> DecisionInputs:
        if self._adapted[0] is not observation:
            # Whether it may be asked to save matters here, and not whether defragmentation may move it.
            snapshot = observation.cluster.snapshot
            jobs = tuple(replace(job, preemptible=job.id in observation.jobs) for job in snapshot.jobs)
            self._adapted = observation, replace(snapshot, jobs=jobs)
        findings = exempt_drilled_units(
            self._state.finding_store.findings(now), units_in_drill(self._state.snapshot().drilled, now)
        )
        return DecisionInputs(
            now=now,
            snapshot=self._adapted[1],
            findings=[it for it in findings if it.subject.kind is not SubjectKind.NODE]
            if observation is _UNOBSERVED
            else findings,
            fresh=fresh,
            racks_of=self._settings.racks_of,
            incidents=list(self._history.incidents.values()),
            last_returns=self._history.last_returns,
            done=self._history.done,
            outcomes=self._executor.outcomes,
            booted_at=self._settings.boot_times() | dict(observation.booted_at),
            excused=self._state.excused,
        )

    def _ends_too_soon(self, step: RemediationStep, situation: DecisionInputs) -> bool:
        incident = step.incident
        unseen = incident.status is IncidentStatus.CLEARED and incident.id in self._inherited
        warming_up = situation.now - self._started_at < _WARM_UP_S
        return unseen and warming_up and not self._is_seen_to_end(incident, situation)

    def _is_seen_to_end(self, incident: Incident, situation: DecisionInputs) -> bool:
        """Whether the engine or the store itself shows its end, for which no signal has to catch up."""
        snapshot, subject = situation.snapshot, incident.subject
        if incident.topic == BREAKER:
            held, breaker = set(incident.nodes), self._breaker(situation)
            in_service = any(node.state is NodeState.UP and node.name in held for node in snapshot.nodes)
            return breaker.drained < breaker.most_drained or not in_service
        if incident.rule == STALLED_RULE and subject.kind is SubjectKind.JOB:
            return not any(job.stalled and job.id == subject.name for job in snapshot.jobs)
        if subject.kind is SubjectKind.STORE:
            tiers = [it for it in self._state.list_tiers(situation.now) if it.store == subject.name]
            return bool(tiers) and not any(store_items(tiers))
        return False

    def _emergencies(self, steps: Sequence[RemediationStep]) -> list[RemediationStep]:
        """The steps that cannot wait: saves, and the record and notice of a new emergency.

        Recording an incident fixes the keys of its steps.
        """
        saving = {step.incident.id for step in steps if isinstance(step, RequestSave)}
        grave = {step.incident.id for step in steps if step.incident.action is Action.EVACUATE}
        new = (saving | grave) - self._history.incidents.keys()
        return [
            step
            for step in steps
            if isinstance(step, RequestSave)
            or (step.incident.id in new and not isinstance(step, ClusterAction))
        ]

    def _record(self, steps: Sequence[RemediationStep]) -> None:
        for step in (step for step in steps if isinstance(step, RecordIncident)):
            if step.incident.action is Action.EVACUATE and step.incident.id not in self._history.incidents:
                # A job may have started there since the last look.
                self._poller.poll_now()
            self._history.revise(step.incident)

    def _act(self, steps: Sequence[RemediationStep], observation: HealthObservation, now: float) -> None:
        """Start the steps. Jobs that exited on our signal are requeued even during a pause."""
        again, moves = self._evacuations.due(steps, observation, now)
        self._executor.save(again)
        self._executor.expedite(observation)
        changes = [step for step in steps if isinstance(step, DrainNodes | RunCommand | ResumeNodes)]
        if acts := [*changes, *moves, *self._evacuations.after_exits(observation, now)]:
            self._executor.act(acts, {node.name: node for node in observation.cluster.snapshot.nodes})
        if self._evacuations.waiting or self._executor.requeued:
            self._poller.hurry()

    def _advise(self, steps: Sequence[RemediationStep]) -> tuple[ActionRecord, ...]:
        return tuple(
            self._history.note(step.incident.id, step.key, step_of(step), ActionOutcome.ADVISED, step.reason)
            for step in steps
            if isinstance(step, ClusterAction)
        )

    def _handled(self) -> Iterator[tuple[Incident, Sequence[HandlingEvent]]]:
        """The open incidents of which people have said anything."""
        for id_, events in self._state.snapshot().handling.items() if self._in_charge() else ():
            if (incident := self._history.incidents.get(id_)) and not incident.closed:
                yield incident, events

    def _close_by_hand(self, now: float) -> None:
        for incident, events in self._handled():
            if event := handling_of(incident, events, now).closed:
                self._history.revise(closed_by_hand(incident, event))

    def _messages(self, steps: Sequence[RemediationStep], acting: bool, now: float) -> Iterator[Notification]:
        """The news of incidents that are not silenced, and the start and the end of each silence."""
        settings, silenced = self._settings, set()
        about = settings.name, acting, settings.on_call, settings.dashboard
        for incident, events in self._handled():
            if silences := [each for each in events if each.kind is HandlingKind.SILENCED]:
                silence = handling_of(incident, events, now).silenced
                if silence:
                    silenced.add(incident.id)
                key = f"{incident.id} notify {'silenced' if silence else 'unsilenced'} {silences[-1].at}"
                if key not in self._history.done:
                    yield Notification(key, incident, *about, silenced=silence is not None)
        for step in steps:
            if isinstance(step, Notify) and step.incident.id not in silenced:
                yield Notification(step.key, step.incident, *about)

    def _publish(self, situation: DecisionInputs, trouble: str) -> None:
        self._state.publish(
            decided_at=time.time(),
            trouble=trouble,
            findings=tuple(situation.findings),
            timelines=self._history.timelines(),
            breaker=self._breaker(situation),
            unsent=self._notifier.unsent,
            counts=self._history.counts(),
        )

    def _breaker(self, situation: DecisionInputs) -> BreakerState:
        nodes, policy = situation.snapshot.nodes, self._settings.policy
        out = (
            (node.name, parse_drain_reason(node.reason)) for node in nodes if node.state is not NodeState.UP
        )
        kinds = [
            mark.subject.kind
            for name, mark in out
            if mark and (name, mark.opened_at) not in situation.excused
        ]
        return BreakerState(
            drained=kinds.count(SubjectKind.NODE),
            most_drained=allowance(policy.most_drained, len(nodes)),
            evacuated=len(kinds) - kinds.count(SubjectKind.NODE),
            most_evacuated=allowance(policy.most_evacuated, len(nodes)),
            holding=any(
                held_by_the_breaker(it, engine_answers=situation.fresh)
                for it in self._history.incidents.values()
            ),
        )
