"""Turns stalled runs and stores in trouble into findings, so that on-call hears of them.

Invariants:
- An incident ends only when its cause is seen to be gone, and never because nothing can be seen.
- A store is not reported for the checkpoints that it missed while no job ran.
"""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from spareplan.control.attention import AttentionItem, StoreRule, run_items, store_items
from spareplan.control.remediation.state import ServeState
from spareplan.control.tiers import TierState, TierStatus
from spareplan.fleet.snapshot import JobState, Snapshot
from spareplan.health.decisions.incidents import Incident
from spareplan.health.finding_store import FindingStore
from spareplan.health.findings import Finding, Subject, SubjectKind
from spareplan.health.rules.table import Rules
from spareplan.spec.cluster import Cluster

_HIDDEN_BY = {
    TierState.UNKNOWN: (StoreRule.LATE, StoreRule.EMPTIED, StoreRule.TEST_FAILED),
    TierState.EMPTY: (StoreRule.LATE,),
}
"""The faults of which a store in this state cannot show that they are gone."""


@dataclass
class _WorkSinceCopy:
    """For how long jobs have run since a store's newest copy was saved."""

    saved_at: datetime
    worked_s: float
    counted_at: float


class StallMonitor:
    """Reports the runs and the stores that are on the list of what needs a person."""

    def __init__(self, cluster: Cluster | None, rules: Rules) -> None:
        self._cluster, self._rules = cluster, rules
        self._work: dict[tuple[str, str | None], _WorkSinceCopy] = {}
        self._reasons: dict[tuple[Subject, str], str] = {}
        """Of the last findings about stores, by subject and rule."""

    def poll(self, state: ServeState) -> None:
        known, now = state.snapshot(), time.time()
        snapshot = known.seen.snapshot if known.seen and not known.trouble else None
        incidents = [timeline.incident for timeline in known.timelines]
        self.report(state.finding_store, snapshot, list(state.list_tiers(now)), incidents, now)

    def report(
        self,
        findings: FindingStore,
        snapshot: Snapshot | None,
        tiers: Sequence[TierStatus],
        incidents: Collection[Incident],
        now: float,
    ) -> None:
        """`snapshot` is None while the engine is silent. A stall then neither ends nor grows longer."""
        if snapshot is not None:
            stalls = (
                replace(found, runbook=f"{item.next_step} {found.runbook}")
                for item, subject, rule in run_items(snapshot, self._cluster)
                for found in [self._finding(subject, rule, _reason(item))]
            )
            findings.record_poll("the runs", stalls, now, math.inf)
        at_two_sites = bool(self._cluster and self._cluster.failover)
        busy = snapshot is None or at_two_sites or any(it.state is JobState.RUNNING for it in snapshot.jobs)
        standing = {(it.subject, it.rule): it.reason for it in incidents if not it.closed} | self._reasons
        self._reasons = {
            (Subject(SubjectKind.STORE, tier.store), rule): reason
            for tier in tiers
            if tier.store
            for rule, reason in self._faults(tier, standing, now, busy=busy)
        }
        stores = (self._finding(subject, rule, reason) for (subject, rule), reason in self._reasons.items())
        findings.record_poll("the stores", stores, now, math.inf)

    def _faults(
        self, tier: TierStatus, standing: dict[tuple[Subject, str], str], now: float, *, busy: bool
    ) -> Iterator[tuple[str, str]]:
        """The rule and the reason of each fault of one store."""
        subject = Subject(SubjectKind.STORE, tier.store or "")
        for hidden in _HIDDEN_BY.get(tier.state, ()):
            if reason := standing.get((subject, hidden)):
                yield hidden, reason
        work = self._count_work(tier, now, busy=busy)
        is_harmless: dict[str, bool] = {
            StoreRule.LATE: work is None or work.worked_s < (tier.late_after_s or 0.0),
            StoreRule.EMPTIED: work is None,  # Every new store is empty.
        }
        for item, _, rule in store_items([tier]):
            if (subject, rule) in standing or not is_harmless.get(rule):
                yield rule, _reason(item)

    def _count_work(self, tier: TierStatus, now: float, *, busy: bool) -> _WorkSinceCopy | None:
        """None if the store was never seen with a copy. Jobs that run now are taken to have run since it."""
        work = self._work.get(key := (tier.tier, tier.store))
        if tier.saved_at and (work is None or work.saved_at != tier.saved_at):
            worked_s = (tier.age_s or 0.0) if busy else 0.0
            work = self._work[key] = _WorkSinceCopy(tier.saved_at, worked_s, now)
        elif work:
            work.worked_s += now - work.counted_at if busy else 0.0
            work.counted_at = now
        return work

    def _finding(self, subject: Subject, rule: str, reason: str) -> Finding:
        return replace(self._rules[rule].found(subject, ""), reason=reason)


def _reason(item: AttentionItem) -> str:
    return f"{item.title}. {item.reason.removeprefix(f'{item.subject}: ')} {item.cost}"
