"""The inputs of a decision, indexed once for a pass, without the findings that are no longer news."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from spareplan.fleet.snapshot import Job, JobState, NodeState
from spareplan.formats import hostlist
from spareplan.health.decisions.incidents import Incident, IncidentStatus
from spareplan.health.decisions.inputs import DecisionInputs, RemediationPolicy
from spareplan.health.decisions.steps import ClusterAction, RequestSave
from spareplan.health.drain_reasons import DrainReason, RepairStage, parse_drain_reason
from spareplan.health.findings import CLUSTER, Action, Finding, Subject, SubjectKind
from spareplan.health.rules.table import Rules
from spareplan.health.sources.alertmanager import UNHANDLED_RULE, alert_name
from spareplan.system import words

OTHER_ALERTS = f"notice-{UNHANDLED_RULE}"
"""The topic that alerts share when too many different ones fire."""
_CURED_BY_A_BOOT = (Action.RESTART_JOB, Action.RESET, Action.REBOOT)


@dataclass(frozen=True)
class IncidentUpdate:
    """An incident as it should now stand, and what is to be done for it."""

    incident: Incident
    acts: Sequence[ClusterAction] = ()


class DecisionContext:
    """One pass's inputs, policy and rules, with the lookups that its decisions share."""

    def __init__(self, inputs: DecisionInputs, policy: RemediationPolicy, rules: Rules) -> None:
        self.inputs, self.policy, self.rules, self.now = inputs, policy, rules, inputs.now
        self.nodes = {node.name: node for node in inputs.snapshot.nodes}
        out = (node for node in self.nodes.values() if node.state is not NodeState.UP)
        self.drain_reasons = {
            node.name: drain_reason for node in out if (drain_reason := parse_drain_reason(node.reason))
        }
        self.known = {incident.id: incident for incident in inputs.incidents}
        self.open = {(it.subject, it.topic): it for it in inputs.incidents if not it.closed}
        self.returned: dict[Subject, list[Incident]] = defaultdict(list)
        for incident in inputs.incidents:
            if incident.status is IncidentStatus.RETURNED:
                self.returned[incident.subject].append(incident)
        self._dismissed: dict[tuple[Subject, str, Action], list[Incident]] = defaultdict(list)
        for incident in (it for it in inputs.incidents if it.closed_by):
            crowd = incident.nodes if incident.subject == CLUSTER else ()
            for subject in (incident.subject, *(Subject(SubjectKind.NODE, node) for node in crowd)):
                self._dismissed[subject, incident.rule, incident.action].append(incident)
        self._jobs: dict[str, list[Job]] = defaultdict(list)
        for job in inputs.snapshot.jobs:
            for node in job.nodes if job.state is JobState.RUNNING else ():
                self._jobs[node].append(job)
        self.findings: dict[Subject, list[Finding]] = {}
        for finding in inputs.findings:
            if not (finding.event and (self._is_old(finding) or self._is_dismissed(finding))):
                self.findings.setdefault(finding.subject, []).append(finding)

    def _is_dismissed(self, event: Finding) -> bool:
        """Whether a person has closed its incident since it happened."""
        if not self._dismissed:
            return False
        return any(
            (event.since or 0.0) <= it.changed_at
            and (event.rule != UNHANDLED_RULE or it.topic in (notice_topic(event), OTHER_ALERTS))
            for it in self._dismissed.get((event.subject, event.rule, event.action), ())
        )

    def _is_old(self, event: Finding) -> bool:
        """Whether a repair or a boot has answered it, or it is only the noise of links coming up."""
        repairs = [it.changed_at for it in self.returned.get(event.subject, ())]
        if last := self.inputs.last_returns.get(event.subject):
            repairs.append(last.at)
        if event.since is None:
            return bool(repairs)
        if any(event.since <= repaired_at for repaired_at in repairs):
            return event.action is not Action.NONE
        booted_at = (
            self.inputs.booted_at.get(event.subject.name) if event.subject.kind is SubjectKind.NODE else None
        )
        if booted_at is None:
            return False
        if self.rules[event.rule].echo:
            return event.since < booted_at + self.policy.boot_grace_s
        return event.since < booted_at and event.action in _CURED_BY_A_BOOT

    def faults(self, subject: Subject) -> list[Finding]:
        """Gravest first, and a cause before its echo."""
        found = self.findings.get(subject, ())
        present = {finding.rule for finding in found}
        grave = [it for it in found if it.action.grave and self.rules[it.rule].yields_to not in present]
        return sorted(
            grave, key=lambda it: (-it.action.gravity, self.rules[it.rule].echo, self.rules[it.rule].hold_s)
        )

    def confirmed(self, finding: Finding) -> bool:
        """It has lasted long enough. In the grace after a boot, only an Xid or an emergency counts."""
        if (
            finding.subject.kind is SubjectKind.NODE
            and not finding.evidence
            and finding.action is not Action.EVACUATE
        ):
            booted_at = self.inputs.booted_at.get(finding.subject.name)
            if booted_at is not None and self.now < booted_at + self.policy.boot_grace_s:
                return False
        return finding.lasted_s(self.now) >= self.rules[finding.rule].hold_s

    def calm_s(self, subject: Subject) -> float | None:
        """For how long it has been seen to work. None if it has a fault, or anything about it is unknown."""
        found = self.findings.get(subject, ())
        if any(it.action is Action.UNKNOWN or it.action is Action.EVACUATE for it in found):
            return None
        if subject.kind is SubjectKind.NODE and any(it.action.grave and not it.event for it in found):
            return None
        return min((it.lasted_s(self.now) for it in found if it.action is Action.NONE), default=None)

    def counted(self, nodes: Iterable[str]) -> int:
        """How many of these the breaker counts."""
        drain_reasons, excused = self.drain_reasons, self.inputs.excused
        return sum(
            node not in drain_reasons or (node, drain_reasons[node].opened_at) not in excused
            for node in nodes
        )

    def jobs_on(self, nodes: Iterable[str]) -> list[Job]:
        return list({job.id: job for node in nodes for job in self._jobs.get(node, ())}.values())

    def incident_for(self, finding: Finding, topic: str = "") -> Incident:
        """The subject's open incident or a new one. Its reason has the finding's present figures."""
        cause = Incident(
            finding.subject,
            int(self.now),
            finding.rule,
            finding.action,
            finding.reason,
            finding.runbook,
            topic,
            finding.since,
            identity=finding.identity,
        )
        if (known := self.open.get((finding.subject, topic))) is None:
            while cause.id in self.known:
                cause = replace(cause, opened_at=cause.opened_at + 1)
            return cause
        if (known.rule, known.action) == (cause.rule, cause.action):
            known = replace(known, runbook=finding.runbook) if topic else known
            return with_present_figures(known, [finding])
        return replace(
            cause, opened_at=known.opened_at, status=known.status, note=known.note, nodes=known.nodes
        )

    def incident_of(self, drain_reason: DrainReason) -> Incident:
        """A drain that the journal does not know of was made before a crash, or by the node's own check."""
        rule = self.rules.by_name.get(drain_reason.rule, self.rules["alert"])
        adopted = Incident(
            drain_reason.subject,
            drain_reason.opened_at,
            drain_reason.rule,
            drain_reason.action,
            drain_reason.text,
            rule.runbook,
        )
        return self.open.get((drain_reason.subject, "")) or replace(adopted, began_at=drain_reason.opened_at)

    def drain_reason(self, incident: Incident, stage: RepairStage) -> DrainReason:
        return DrainReason(
            incident.subject,
            incident.opened_at,
            incident.rule,
            incident.action,
            incident.reason,
            stage,
            int(self.now),
        )

    def returned_now(self, incident: Incident) -> IncidentUpdate:
        """Its nodes are back. If we returned them, it ended then, however long ago that was."""
        ours = incident.status is IncidentStatus.RETURNING
        note = "Back in service." if ours else "Returned to service by hand."
        at = incident.changed_at if ours else self.now
        return IncidentUpdate(replace(incident, status=IncidentStatus.RETURNED, note=note, changed_at=at))

    def checkpoints(self, incident: Incident, nodes: Iterable[str]) -> list[ClusterAction]:
        """Only of jobs that said they can resume: the signal would end any other.

        A job saves again whenever the cause changes, as when a battery runs low.
        """
        return [
            RequestSave(
                f"{incident.id} checkpoint {job.id} {incident.rule} {incident.began_at}",
                incident,
                f"Job {job.id} must save its work now, because of {incident.subject}.",
                job.id,
            )
            for job in self.jobs_on(nodes)
            if job.preemptible
        ]


def with_present_figures(incident: Incident, findings: Iterable[Finding]) -> Incident:
    """The incident with the words of the first finding that has its rule and its part."""
    same = (it for it in findings if (it.rule, it.identity) == (incident.rule, incident.identity))
    reason = next((it.reason for it in same), incident.reason)
    return incident if reason == incident.reason else replace(incident, reason=reason)


def notice_topic(finding: Finding) -> str:
    """Alerts of different names are different matters, though they share a rule."""
    own = f"-{alert_name(finding)}" if finding.rule == UNHANDLED_RULE else ""
    return f"notice-{finding.rule}{own}"


def listed(names: Sequence[str]) -> str:
    """Nodes in a sentence."""
    short = hostlist.compress(names) if len(names) <= 200 else ""
    return short if 0 < len(short) <= 80 else words.count(len(names), "node")
