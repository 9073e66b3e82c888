"""One pass of the health loop: from the present state to the steps that are still to be taken.

Invariants:
- Nothing is remembered here. Carry out any of the steps, or crash, and the next pass gives the rest.
- Only a node that is up is drained, and only one that has our drain reason is changed or returned.
- No guard holds back a checkpoint, and checkpoints come before every other act.
- While the engine's state is unknown, no node is touched.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from spareplan.health.decisions.context import OTHER_ALERTS, DecisionContext, IncidentUpdate, notice_topic
from spareplan.health.decisions.facility import FacilityDecisions
from spareplan.health.decisions.incidents import Incident, IncidentStatus
from spareplan.health.decisions.inputs import DecisionInputs, RemediationPolicy
from spareplan.health.decisions.nodes import BREAKER, NodeDecisions
from spareplan.health.decisions.steps import MoveJob, Notify, RecordIncident, RemediationStep, RequestSave
from spareplan.health.findings import CLUSTER, Action, Finding, Subject, SubjectKind
from spareplan.health.rules.table import Rules
from spareplan.health.sources.alertmanager import UNHANDLED_RULE
from spareplan.system import words
from spareplan.system.units import HOUR

_TELL_OF_AN_END_S = HOUR
_MOST_APART = 5
"""More subjects than this with one finding make one notice."""
_MOST_TOPICS = 50
_STRANGERS = "unknown-node"
_NUMEROUS = (SubjectKind.NODE, SubjectKind.JOB, SubjectKind.CLUSTER)
_NEWS = {
    IncidentStatus.HELD: "held",
    IncidentStatus.WAITING: "waiting",
    IncidentStatus.RETURNED: "closed",
    IncidentStatus.CLEARED: "closed",
}


def decide(inputs: DecisionInputs, policy: RemediationPolicy, rules: Rules) -> list[RemediationStep]:
    """Records, then checkpoints, other acts and notifications."""
    context = DecisionContext(inputs, policy, rules)
    facility = FacilityDecisions(context)
    found = (*facility.updates(), *NodeDecisions(context, facility.endangered).updates(), *_notices(context))
    updates = {update.incident.id: update for update in found}
    for incident in context.known.values():
        if incident.id not in updates:
            updates[incident.id] = _unclaimed(context, incident)
    records: list[RemediationStep] = []
    acts: list[RemediationStep] = []
    messages: list[RemediationStep] = []
    for update in updates.values():
        incident = _revised(context, update.incident)
        if incident is not context.known.get(incident.id):
            records.append(
                RecordIncident(
                    f"{incident.id} {incident.revision}", incident, incident.note or incident.reason
                )
            )
        # What the engine's state shows needs no record. A signal leaves no trace there.
        acts += [
            it for it in update.acts if not (isinstance(it, RequestSave | MoveJob) and it.key in inputs.done)
        ]
        messages += _news(context, incident)
    return [*records, *sorted(acts, key=lambda act: not isinstance(act, RequestSave)), *messages]


def _unclaimed(context: DecisionContext, incident: Incident) -> IncidentUpdate:
    """An incident that nothing speaks for has ended, unless that is only because nothing can be seen."""
    if incident.closed:
        return IncidentUpdate(incident)
    found = context.findings.get(incident.subject, ())
    unsure = not incident.topic and any(it.action is Action.UNKNOWN or it.action.grave for it in found)
    calm_s = context.calm_s(incident.subject)
    # A reading that hovers at its limit makes one incident, not one for each crossing.
    unsure |= not incident.topic and calm_s is not None and calm_s < context.policy.same_cause_s
    if unsure or not context.inputs.fresh:
        return IncidentUpdate(incident)
    return IncidentUpdate(
        replace(incident, status=IncidentStatus.CLEARED, note=_how_it_ended(context, incident))
    )


def _how_it_ended(context: DecisionContext, incident: Incident) -> str:
    if incident.topic == BREAKER:
        return "The breaker no longer keeps a faulty node in service."
    jobs = context.inputs.snapshot.jobs
    if incident.subject.kind is SubjectKind.JOB and all(job.id != incident.subject.name for job in jobs):
        return "The job has left the queue."
    return "It no longer shows."


def _revised(context: DecisionContext, incident: Incident) -> Incident:
    known = context.known.get(incident.id)
    if known is not None and (known is incident or known == incident):
        return known
    changed_at = incident.changed_at if incident.status is IncidentStatus.RETURNED else context.now
    return replace(incident, changed_at=changed_at, revision=known.revision + 1 if known else 0)


def _news(context: DecisionContext, incident: Incident) -> Iterator[Notify]:
    """Once when it opens, gets graver, is held, needs a person, and ends."""
    if incident.closed and context.now - incident.changed_at > _TELL_OF_AN_END_S:
        return
    key = f"{incident.id} notify {_NEWS.get(incident.status, 'open')} {incident.action} {incident.began_at}"
    if key not in context.inputs.done:
        yield Notify(
            key, incident, f"{incident.subject}: {incident.note if incident.closed else incident.reason}"
        )


def _notices(context: DecisionContext) -> Iterator[IncidentUpdate]:
    """Findings that a person should hear of, and for which nothing is done."""
    by_topic: dict[str, dict[Subject, Finding]] = {}
    for subject, findings in context.findings.items():
        for finding in findings:
            if finding.action.grave:
                if not _can_be_acted_on(context, subject):
                    by_topic.setdefault(_STRANGERS, {}).setdefault(subject, finding)
            elif finding.action is not Action.NONE and context.rules[finding.rule].notify:
                topic = notice_topic(finding)
                # An open notice needs no second wait, which a restart of `serve` would begin again.
                if (subject, topic) not in context.open and not context.confirmed(finding):
                    continue
                if finding.rule == UNHANDLED_RULE and topic not in by_topic and len(by_topic) >= _MOST_TOPICS:
                    topic = OTHER_ALERTS
                by_topic.setdefault(topic, {}).setdefault(subject, finding)
    for topic, found in by_topic.items():
        note = "The engine has no node of that name, so nothing is drained." if topic == _STRANGERS else ""
        # Cooling and power are few, and one that has gone silent must not be lost among the nodes.
        crowd = [it for it in found.values() if it.subject.kind in _NUMEROUS]
        if len(crowd) > _MOST_APART:
            # One that is open stays so, or on-call would be told that it has ended.
            found = {
                subject: it
                for subject, it in found.items()
                if subject.kind not in _NUMEROUS or (subject != CLUSTER and (subject, topic) in context.open)
            }
            incident = context.incident_for(replace(crowd[0], subject=CLUSTER, identity=None), topic)
            nodes = tuple(sorted(it.subject.name for it in crowd if it.subject.kind is SubjectKind.NODE))
            many = f"It shows on {words.count(len(crowd), crowd[0].subject.kind)}. {note}".strip()
            yield IncidentUpdate(replace(incident, note=many, nodes=nodes))
        yield from (
            IncidentUpdate(replace(context.incident_for(it, topic), note=note)) for it in found.values()
        )


def _can_be_acted_on(context: DecisionContext, subject: Subject) -> bool:
    if subject.kind is SubjectKind.NODE:
        return subject.name in context.nodes
    return subject.kind not in (SubjectKind.JOB, SubjectKind.CLUSTER)
