"""What needs a person now.

`needs_attention` makes the one list that `status`, the dashboard, its API and its metrics all show. It does
no I/O: `serve` gives it what it has in memory, and `status` what it reads from the journal and the stores.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum

from spareplan.control.inventory.report import InventoryReport, Shortage
from spareplan.control.remediation.handling import HandlingEvent, handling_of
from spareplan.control.tiers import TierState, TierStatus
from spareplan.engines.runs.stalls import NO_SUPERVISOR, UNREPORTED, WAITING
from spareplan.fleet.snapshot import Job, NodeState, Snapshot
from spareplan.health.decisions.context import listed
from spareplan.health.decisions.facility import EQUIPMENT
from spareplan.health.decisions.incidents import Incident, IncidentStatus
from spareplan.health.decisions.nodes import BREAKER
from spareplan.health.findings import CLUSTER, Action, Subject, SubjectKind
from spareplan.health.sources.alertmanager import UNHANDLED_RULE
from spareplan.spec.cluster import Cluster
from spareplan.system import words

SPARE_NODES = Subject(SubjectKind.CLUSTER, "spare nodes")
STALLED_RULE = "run-stalled"
_ONLY_ADVISES = "Spareplan only advises, so none of this was done."
_NEEDS = {
    Action.RESET: "needs a reset",
    Action.REBOOT: "needs a reboot",
    Action.INSPECT: "needs an inspection",
    Action.EVACUATE: "puts work in danger",
    Action.RESTART_JOB: "needs a restart",
    Action.UNKNOWN: "cannot be judged",
}


class AttentionKind(StrEnum):
    """What an item is about, in the order of the list."""

    RUN = "run"
    BREAKER = "breaker"
    INCIDENT = "incident"
    STORE = "store"
    PART = "part"


class StoreRule(StrEnum):
    """The health rules that open the incident of a store."""

    LATE = "store-late"
    EMPTIED = "store-emptied"
    UNKNOWN = "store-unknown"
    TEST_FAILED = "store-test-failed"


_STORE_RULES = {
    TierState.LATE: StoreRule.LATE,
    TierState.EMPTY: StoreRule.EMPTIED,
    TierState.UNKNOWN: StoreRule.UNKNOWN,
}
_ORDER = {kind: index for index, kind in enumerate(AttentionKind)}


@dataclass(frozen=True)
class AttentionItem:
    """One thing that needs a person. Its texts are sentences, with any command in backticks."""

    kind: AttentionKind
    subject: str
    """The run's id, the store's address, the part's name, or what the incident is about."""
    title: str
    reason: str
    since: datetime | None
    """None if nobody can tell."""
    cost: str
    response: str
    """What Spareplan has done, or would do."""
    next_step: str
    incident: str | None = None
    action: Action | None = None
    """What its incident calls for."""
    acknowledged_by: str | None = None


@dataclass(frozen=True)
class Attention:
    """All that needs a person, most pressing first. What somebody has acknowledged comes last."""

    items: tuple[AttentionItem, ...] = ()
    silenced: int = 0
    """Items that are left out, since their incident is silenced."""
    unknown: tuple[str, ...] = ()
    """What could not be looked at. Unless it is empty, an empty list does not say that all is well."""

    @property
    def unacknowledged(self) -> int:
        return sum(item.acknowledged_by is None for item in self.items)


@dataclass(frozen=True)
class AttentionInputs:
    """All that the list is made from."""

    now: float
    cluster: Cluster | None
    snapshot: Snapshot | None = None
    """None until the engine has answered."""
    tiers: Sequence[TierStatus] = ()
    incidents: Collection[Incident] = ()
    handling: Mapping[str, Sequence[HandlingEvent]] = field(default_factory=dict)
    supplies: InventoryReport = field(default_factory=InventoryReport)
    acting: bool = False
    """Whether health responses act now, and are not paused."""
    engine_answers: bool = True
    unknown: Sequence[str] = ()


def needs_attention(inputs: AttentionInputs) -> Attention:
    open_ = {it.id: it for it in inputs.incidents if not it.closed}
    by_cause = {(it.subject, it.rule): it.id for it in open_.values()}
    runs = run_items(inputs.snapshot, inputs.cluster) if inputs.snapshot else ()
    found = (
        *(
            # Many runs that stall together share one incident, which is the cluster's.
            replace(item, incident=by_cause.get((subject, rule)) or by_cause.get((CLUSTER, rule)))
            for item, subject, rule in (*runs, *store_items(inputs.tiers))
        ),
        *(_incident(it, inputs) for it in open_.values() if _waits_for_a_person(it, acting=inputs.acting)),
        *_shortages(inputs.supplies, open_.values()),
    )
    items, silenced = [], 0
    for item in found:
        if item.incident not in inputs.handling or item.incident is None:
            items.append(item)
            continue
        handling = handling_of(open_[item.incident], inputs.handling[item.incident], inputs.now)
        if handling.silenced:
            silenced += 1
        elif not handling.closed:
            by = handling.acknowledged.by if handling.acknowledged else None
            items.append(replace(item, acknowledged_by=by))
        elif _is_listed_by_its_cause(open_[item.incident]):
            items.append(replace(item, incident=None))
    return Attention(tuple(sorted(items, key=_rank)), silenced, tuple(inputs.unknown))


def run_items(snapshot: Snapshot, cluster: Cluster | None) -> Iterator[tuple[AttentionItem, Subject, str]]:
    """The items of stalled runs, each with the subject and the rule of its incident."""
    stalled = [job for job in snapshot.jobs if job.stalled not in (None, WAITING)]
    rack_of = {node.name: node.rack for node in snapshot.nodes} if stalled else {}
    out = [node for node in snapshot.nodes if node.state is not NodeState.UP] if stalled else []
    for job in stalled:
        without_spares = set(map(rack_of.get, job.nodes)) - set(map(rack_of.get, job.spare_nodes))
        item = _stalled_run(job, [node.name for node in out if node.rack in without_spares], cluster)
        yield item, Subject(SubjectKind.JOB, job.id), STALLED_RULE


def store_items(tiers: Iterable[TierStatus]) -> Iterator[tuple[AttentionItem, Subject, str]]:
    """The items of stores in trouble, each with the subject and the rule of its incident."""
    for tier in tiers:
        for rule in _store_faults(tier):
            item = _store(tier, rule)
            yield item, Subject(SubjectKind.STORE, item.subject), rule


def held_by_the_breaker(incident: Incident, *, engine_answers: bool) -> bool:
    """Equipment is also held while the engine is silent, which no reset would mend."""
    by_count = incident.topic == BREAKER or (incident.subject.kind in EQUIPMENT and engine_answers)
    return incident.status is IncidentStatus.HELD and by_count


def _rank(item: AttentionItem) -> tuple[float | str, ...]:
    """The order is total, since `serve` and `status` read the same incidents in different orders."""
    return (
        item.acknowledged_by is not None,
        item.action is not Action.EVACUATE,
        _ORDER[item.kind],
        -(item.action or Action.NONE).gravity,
        item.since.timestamp() if item.since else 0.0,
        item.subject,
        item.title,
        item.incident or "",
    )


def _moment(at: float | None) -> datetime | None:
    return datetime.fromtimestamp(int(at), UTC) if at else None


def _nodes_cost(nodes: Collection[str], cluster: Cluster | None) -> str:
    """Such as ", which costs $128 an hour". Nodes that no pool names are priced as those of the main pool."""
    if cluster is None:
        return ""
    pool = cluster.main_pool
    if len(cluster.pools) > 1 and nodes:
        first = next(iter(nodes))
        pool = next((it for it in cluster.pools if first in it.hosts), pool)
    hourly = len(nodes) * pool.gpus_per_node.value * pool.costs.gpu_hour.value
    return f", which costs {words.money(hourly, cluster.currency)} an hour"


def _stalled_run(job: Job, out: Sequence[str], cluster: Cluster | None) -> AttentionItem:
    """`out` has the nodes that are out of service in the racks where it has no spare."""
    name, held = job.name or job.id, words.count(len(job.nodes), "node")
    title, reason = f"Run {name} is stalled", f"No work is being done: {job.stalled}."
    cost = f"It holds {held} for nothing{_nodes_cost(job.nodes, cluster)}."
    response = "Its supervisor keeps its nodes, and goes on by itself once the cause is gone."
    step = f"Read `spareplan runs show {job.id}` and `spareplan runs logs {job.id}`."
    if job.stalled in (NO_SUPERVISOR, UNREPORTED):
        title = f"Run {name} {'has' if job.stalled == NO_SUPERVISOR else 'may have'} no supervisor"
        reason = "Whether it makes progress is unknown."
        cost = f"It holds {held}{_nodes_cost(job.nodes, cluster)}, and one failure would stop all of them."
        cost = cost if job.nodes else "It waits for nodes, and nothing would start its workers on them."
        response = "Nothing would swap a spare in."
        step = f"`spareplan runs show {job.id}` says how its owner starts a new supervisor."
    elif (job.stalled or "").startswith("no spare"):
        response = "Its supervisor has asked for another node, and goes on as soon as it gets one."
        step = "Return a node to service, or free one."
        step += f" Out of service where it has no spare: {listed(out)}." if out else ""
        step += f" To give up, run `spareplan runs cancel {job.id}`."
    return AttentionItem(
        AttentionKind.RUN, job.id, title, reason, _moment(job.stalled_since), cost, response, step
    )


def _is_about_stock(incident: Incident) -> bool:
    return incident.subject.kind is SubjectKind.PART or incident.subject == SPARE_NODES


def _is_listed_by_its_cause(incident: Incident) -> bool:
    """Whether its item comes from the stock, the run or the store itself, which `status` reads too."""
    is_about_a_store = incident.subject.kind is SubjectKind.STORE
    return _is_about_stock(incident) or is_about_a_store or incident.rule == STALLED_RULE


def _waits_for_a_person(incident: Incident, *, acting: bool) -> bool:
    """Spareplan sees a node's repair through by itself, while it may act. It mends no pump and no notice."""
    if _is_listed_by_its_cause(incident) or incident.status is IncidentStatus.THEIRS:
        return False
    if incident.topic or not acting or incident.status in (IncidentStatus.HELD, IncidentStatus.WAITING):
        return True
    return incident.subject.kind in EQUIPMENT and incident.status is not IncidentStatus.RETURNING


def _incident(incident: Incident, inputs: AttentionInputs) -> AttentionItem:
    own = incident.subject.kind is SubjectKind.NODE
    nodes = (incident.subject.name,) if own else incident.nodes
    counted, kind = words.count(len(nodes), "node"), AttentionKind.INCIDENT
    about = "The cluster" if incident.subject == CLUSTER else str(incident.subject)
    need = _NEEDS.get(incident.action, "has an alert" if incident.rule == UNHANDLED_RULE else "needs a look")
    title = f"{about} {need}"
    response = incident.note or "It is on record, and nothing is drained for it."
    if incident.status in (IncidentStatus.OUT, IncidentStatus.WAITING, IncidentStatus.RETURNING):
        cost = f"It keeps {counted} out of service{_nodes_cost(nodes, inputs.cluster)}."
        response = f"Spareplan has drained {counted}. {incident.note}".strip()
    elif incident.action.grave and nodes:
        cost = f"Jobs on {counted} may fail, and lose their work since their last save."
    elif incident.action is Action.UNKNOWN:
        cost = "A fault there would go unseen."
    elif incident.subject.kind is SubjectKind.JOB:
        cost = "The job may be holding its nodes for nothing."
    else:
        cost = "No node is out of service for it."
    if held_by_the_breaker(incident, engine_answers=inputs.engine_answers):
        kind, title = AttentionKind.BREAKER, f"The breaker keeps {counted} in service despite a fault"
    elif incident.subject == CLUSTER and incident.action.grave and nodes:
        title = f"The same fault shows on {counted}"
    elif incident.action.grave and not incident.topic and not inputs.acting:
        is_advice = incident.status is IncidentStatus.OPEN
        response += f" {_ONLY_ADVISES}" if is_advice else " Spareplan only advises now, and does no more."
    return AttentionItem(
        kind=kind,
        subject=str(incident.subject),
        title=title,
        reason=incident.reason,
        since=_moment(incident.opened_at),
        cost=cost,
        response=response,
        next_step=incident.runbook,
        incident=incident.id,
        action=incident.action,
    )


def _store_faults(tier: TierStatus) -> Iterator[StoreRule]:
    if tier.state in _STORE_RULES:
        yield _STORE_RULES[tier.state]
    if tier.last_test and not tier.last_test.passed:
        yield StoreRule.TEST_FAILED


def _store(tier: TierStatus, rule: StoreRule) -> AttentionItem:
    response = "Spareplan lists the store. Copies come only from `spareplan ckpt sync` or a run's `--store`."
    step = (
        "Check with `spareplan ckpt scan` that the job still saves. "
        "If it does, start the `spareplan ckpt sync` that copies to this store."
    )
    if rule is StoreRule.LATE:
        state, since = "is late", tier.saved_at
        missed = f"It has missed {words.count(tier.missed_intervals or 0, 'checkpoint')}."
        reason = (tier.reason or missed) + (
            f" Its newest copy came from {tier.source}." if tier.source else ""
        )
        cost = f"A restore from it would go back to {tier.name}, and lose all work since then."
        step += " If no run is to use the store again, take it out of the cluster file."
    elif rule is StoreRule.EMPTIED:
        state, since, reason, cost = "is empty", None, tier.reason, "Nothing can be restored from it."
    elif rule is StoreRule.UNKNOWN:
        state, since, reason = "is unknown", tier.unknown_since, tier.reason
        cost = "New checkpoints may not reach it, and a restore from it may fail."
        response = "`spareplan serve` goes on trying to list it."
        step = "Check its mount or its endpoint, and the credentials. `spareplan doctor` tests them."
    else:
        state, since = "failed its test restore", tier.last_test.started_at if tier.last_test else None
        reason, cost = "The last test did not bring a checkpoint back.", "A real restore may fail too."
        step = "Find the damaged copy with `spareplan ckpt verify`, and test again."
    title, store = f"The {tier.tier} checkpoint store {state}", tier.store or ""
    return AttentionItem(AttentionKind.STORE, store, title, f"{store}: {reason}", since, cost, response, step)


def _shortages(supplies: InventoryReport, incidents: Collection[Incident]) -> Iterator[AttentionItem]:
    """Each comes from the stock itself. Its incident, if `serve` has opened one, says since when."""
    by_cause = {(it.subject, it.rule): it for it in incidents if _is_about_stock(it)}
    for shortage in supplies.warnings:
        subject, rule = subject_and_rule(shortage)
        incident = by_cause.get((subject, rule))
        title, cost, step = _shortage_texts(shortage, supplies)
        yield AttentionItem(
            kind=AttentionKind.PART,
            subject=subject.name,
            title=title,
            reason=shortage.text,
            since=_moment(incident.opened_at) if incident else None,
            cost=cost,
            response="Spareplan keeps count against the plan, and orders nothing by itself.",
            next_step=step,
            incident=incident.id if incident else None,
        )


def subject_and_rule(shortage: Shortage) -> tuple[Subject, str]:
    """What the incident of a shortage is about, and the health rule that opens it."""
    subject = Subject(SubjectKind.PART, shortage.part) if shortage.part else SPARE_NODES
    return subject, "stock-unknown" if shortage.under == "unknown" else f"under-{shortage.under}"


def _shortage_texts(shortage: Shortage, supplies: InventoryReport) -> tuple[str, str, str]:
    """The title, the cost and the next step."""
    if shortage.part is None:
        cost = "With no spare left, a failure stops work until its repair is done."
        step = "Return the nodes that are repaired. `spareplan plan` says whether to buy more."
        return "Spare nodes are short", cost, step
    stock = next(it for it in supplies.parts if it.name == shortage.part)
    cost = f"With none on the shelf, a repair waits {words.duration(stock.lead_time_s)} for the part."
    if shortage.under == "unknown":
        return f"Count the stock of {stock.name}", cost, "Count the parts on the shelf, and record that."
    reorder = next((it for it in supplies.reorder if it.part == stock.name), None)
    if reorder is None:
        return f"The stock of {stock.name} is short", cost, "Hurry its open orders, or find another source."
    if reorder.under_support:
        return f"Claim {reorder.quantity:,} of {stock.name}", cost, "Ask the vendor, and record the order."
    cost += f" The order costs {words.money(reorder.cost, supplies.currency)}."
    return f"Order {reorder.quantity:,} of {stock.name}", cost, "Place the order, and record it."
