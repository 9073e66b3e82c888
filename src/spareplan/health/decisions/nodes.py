"""Which nodes to drain for faults of their own, and the guards that hold a drain back."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace

from spareplan.fleet.snapshot import NodeState
from spareplan.health.decisions.context import DecisionContext, IncidentUpdate, listed
from spareplan.health.decisions.incidents import Incident, IncidentStatus
from spareplan.health.decisions.inputs import allowance
from spareplan.health.decisions.repairs import RepairDecision
from spareplan.health.decisions.steps import ClusterAction, DrainNodes
from spareplan.health.drain_reasons import RepairStage
from spareplan.health.findings import CLUSTER, Action, Finding, SubjectKind
from spareplan.system import words

BREAKER = "breaker"
_FEWEST_EVERYWHERE = 3
_THEIRS = "Somebody else has taken it out of service, so it is left to them."
_ONCE_OUT = (IncidentStatus.THEIRS, IncidentStatus.OUT, IncidentStatus.WAITING, IncidentStatus.RETURNING)


@dataclass(frozen=True)
class _Cause:
    node: str
    at: float | None
    over: bool


class NodeDecisions:
    """One pass's decisions on the faults of single nodes."""

    def __init__(self, context: DecisionContext, endangered: Container[str]) -> None:
        self._context, self._endangered = context, endangered
        self._ours = {
            node: drain_reason
            for node, drain_reason in context.drain_reasons.items()
            if drain_reason.subject.kind is SubjectKind.NODE
        }
        self._faults = {
            subject.name: faults
            for subject in context.findings
            if subject.kind is SubjectKind.NODE
            and subject.name in context.nodes
            and (faults := context.faults(subject))
        }
        self._witnesses: dict[str, list[str]] = {}
        self._drop_echoes()

    def updates(self) -> Iterator[IncidentUpdate]:
        for update in self._updates():
            seen = self._witnesses.get(update.incident.subject.name) if not update.incident.topic else None
            nodes = tuple(sorted({*update.incident.nodes, *seen})) if seen else update.incident.nodes
            yield IncidentUpdate(replace(update.incident, nodes=nodes), update.acts)

    def _updates(self) -> Iterator[IncidentUpdate]:
        context, waiting = self._context, dict(self._faults)
        if context.inputs.fresh:
            for node, drain_reason in self._ours.items():
                yield RepairDecision(
                    context, node, drain_reason, waiting.pop(node, []), node in self._endangered
                ).update()
            for incident in context.open.values():
                node = incident.subject.name
                unmarked = (
                    incident.subject.kind is SubjectKind.NODE
                    and node in context.nodes
                    and node not in self._ours
                )
                if unmarked and incident.status in _ONCE_OUT:
                    saves = self._saves(incident, waiting.pop(node, []))
                    yield IncidentUpdate(
                        self._no_longer_ours(incident, context.nodes[node].state).incident, saves
                    )
        else:
            for node, drain_reason in self._ours.items():
                if saves := self._saves(incident := context.incident_of(drain_reason), waiting.get(node, [])):
                    yield IncidentUpdate(incident, saves)
        yield from self._new_updates({node: it for node, it in waiting.items() if node not in self._ours})

    def _no_longer_ours(self, incident: Incident, state: NodeState) -> IncidentUpdate:
        if state is NodeState.UP:
            return self._context.returned_now(incident)
        if state is NodeState.UNKNOWN:
            return IncidentUpdate(incident)
        return IncidentUpdate(replace(incident, status=IncidentStatus.THEIRS, note=_THEIRS))

    def _drop_echoes(self) -> None:
        """One failed NVLink is logged across its rack. Those who only saw it are witnesses, not suspects."""
        rules = self._context.rules
        if not any(rules[it.rule].echo for faults in self._faults.values() for it in faults):
            return
        causes = self._causes()
        for node, faults in list(self._faults.items()):
            for cause in causes.get(self._context.nodes[node].rack, ()):
                rest = [it for it in faults if cause.node == node or not self._echoes(it, cause)]
                if len(rest) < len(faults):
                    self._witnesses.setdefault(cause.node, []).append(node)
                    self._faults[node] = faults = rest
            if not faults:
                del self._faults[node]

    def _causes(self) -> dict[str, list[_Cause]]:
        """By rack, the faults that spread, whether found now or known from an incident or a drain reason."""
        context = self._context
        seen = [(it.subject, it.rule, it.since, False) for faults in self._faults.values() for it in faults]
        seen += [(it.subject, it.rule, it.since, True) for it in context.inputs.findings if it.event]
        seen += [(it.subject, it.rule, it.began_at, it.closed) for it in context.inputs.incidents]
        seen += [(subject, it.rule, it.began_at, True) for subject, it in context.inputs.last_returns.items()]
        seen += [(it.subject, it.rule, it.opened_at, False) for it in self._ours.values()]
        spreading = {name for name, rule in context.rules.by_name.items() if rule.spreads}
        causes: dict[str, list[_Cause]] = {}
        for subject, rule, at, over in seen:
            if rule in spreading and subject.kind is SubjectKind.NODE and subject.name in context.nodes:
                causes.setdefault(context.nodes[subject.name].rack, []).append(_Cause(subject.name, at, over))
        return causes

    def _echoes(self, fault: Finding, cause: _Cause) -> bool:
        """A condition that outlasts the repair of its cause has a cause of its own."""
        if not self._context.rules[fault.rule].echo:
            return False
        if fault.since is None or cause.at is None:
            return not cause.over
        near = abs(fault.since - cause.at) <= self._context.policy.same_cause_s
        return near and (fault.event or not cause.over)

    def _new_updates(self, waiting: dict[str, list[Finding]]) -> Iterator[IncidentUpdate]:
        context, common = self._context, self._everywhere()
        room = allowance(context.policy.most_drained, len(context.nodes)) - context.counted(self._ours)
        held: dict[str, list[Finding]] = {}
        due = []
        for name, faults in waiting.items():
            confirmed = [fault for fault in faults if context.confirmed(fault)]
            if not confirmed or name in self._endangered:
                continue
            if fault := next((it for it in confirmed if it.rule not in common), None):
                due.append(fault)
            else:
                held.setdefault(confirmed[0].rule, []).append(confirmed[0])
        for fault in sorted(due, key=lambda it: (-it.action.gravity, it.since or 0, it.subject.name)):
            node = context.nodes[fault.subject.name]
            if not context.inputs.fresh or node.state is NodeState.UNKNOWN:
                yield self._undrained(
                    fault, IncidentStatus.HELD, "Its state is unknown, so it is not drained."
                )
            elif node.state is not NodeState.UP and node.name not in context.drain_reasons:
                yield self._undrained(fault, IncidentStatus.THEIRS, _THEIRS)
            elif room > 0 or node.name in context.drain_reasons:
                room -= 1
                yield self._drained(fault)
            else:
                held.setdefault(BREAKER, []).append(fault)
        yield from (self._held_together(topic, faults) for topic, faults in held.items())

    def _everywhere(self) -> set[str]:
        """Rules that too many nodes meet for the nodes to be to blame. Unconfirmed faults count too."""
        context, snapshot = self._context, self._context.inputs.snapshot
        by_rule: dict[str, set[str]] = {}
        for node, faults in self._faults.items():
            for fault in faults if node not in self._endangered else ():
                by_rule.setdefault(fault.rule, set()).add(node)
        spares = {node for job in snapshot.jobs for node in job.spare_nodes}
        up = {node.name for node in snapshot.nodes if node.state is NodeState.UP}
        idle = up - (snapshot.busy - spares)
        many = max(_FEWEST_EVERYWHERE, context.policy.everywhere * len(context.nodes))
        return {
            rule for rule, nodes in by_rule.items() if len(nodes) >= many or (len(idle) > 1 and idle <= nodes)
        }

    def _saves(self, incident: Incident, faults: Sequence[Finding]) -> list[ClusterAction]:
        in_danger = [fault.subject.name for fault in faults if fault.action is Action.EVACUATE]
        return self._context.checkpoints(incident, in_danger)

    def _undrained(self, fault: Finding, status: IncidentStatus, note: str) -> IncidentUpdate:
        incident = self._context.incident_for(fault)
        if incident.status not in _ONCE_OUT:
            incident = replace(incident, status=status, note=note)
        return IncidentUpdate(incident, self._saves(incident, [fault]))

    def _drained(self, fault: Finding) -> IncidentUpdate:
        node = fault.subject.name
        incident = replace(
            self._context.incident_for(fault), status=IncidentStatus.OPEN, note="It is to be drained."
        )
        drain_reason = str(self._context.drain_reason(incident, RepairStage.DRAINED))
        why = f"{node} must leave service ({fault.reason.rstrip('.')})."
        drain = DrainNodes(f"{incident.id} drained", incident, why, (node,), drain_reason)
        return IncidentUpdate(incident, [*self._saves(incident, [fault]), drain])

    def _held_together(self, topic: str, faults: Sequence[Finding]) -> IncidentUpdate:
        """One incident for them all, so that a storm makes one page."""
        nodes = sorted(fault.subject.name for fault in faults)
        if topic == BREAKER:
            most = words.count(allowance(self._context.policy.most_drained, len(self._context.nodes)), "node")
            note = f"The breaker allows {most} to be out at once, so it keeps {listed(nodes)} in service."
            runbook = "Look for a common cause. Return the nodes that are repaired, or reset the breaker."
        else:
            note = f"The same fault shows on {listed(nodes)}, so none of them is drained."
            runbook = (
                "Look for what they share: a new driver, a changed exporter or rule, a switch, the fabric."
            )
        worst = max(faults, key=lambda fault: fault.action.gravity)
        incident = self._context.incident_for(
            replace(worst, subject=CLUSTER, runbook=runbook, identity=None), topic
        )
        incident = replace(incident, status=IncidentStatus.HELD, note=note, nodes=tuple(nodes))
        return IncidentUpdate(incident, self._saves(incident, faults))
