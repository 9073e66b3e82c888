"""When each drill is due. Only a pass on the real site resets the date, and one never passed is due now."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from enum import StrEnum

from spareplan.history.drill_records import DrillRecord
from spareplan.spec.cluster import Cluster, Inference, Training
from spareplan.spec.drills import Drill

CLOCK_SKEW = timedelta(hours=1)


class Standing(StrEnum):
    CURRENT = "current"
    DUE = "due"
    """Due today, or never passed."""
    OVERDUE = "overdue"
    NOT_APPLICABLE = "not-applicable"


@dataclass(frozen=True)
class Scheduled:
    drill: Drill
    title: str
    every_s: float
    standing: Standing
    due: date | None
    """In UTC. None for a drill that does not apply."""
    why_not: str | None
    """Why it does not apply."""
    last: DrillRecord | None
    """The newest record, whatever came of it."""
    last_passed: DrillRecord | None
    """The newest that counts, which may be a rehearsal beside production: see its `setting`."""


def schedule(cluster: Cluster, records: Sequence[DrillRecord], now: datetime) -> tuple[Scheduled, ...]:
    """All seven drills. `records` are the cluster's own, oldest first, and `now` is in UTC."""
    return tuple(
        _scheduled(cluster, drill, [each for each in records if each.drill is drill], now)
        for drill in cluster.drills.every_s
    )


def why_not(cluster: Cluster, drill: Drill) -> str | None:
    """Why the site has nothing for this drill to prove."""
    kinds = {type(workload) for workload in cluster.workloads}
    has_standby = cluster.sites is not None and cluster.sites.standby is not None
    if drill is Drill.RESTORE and Training not in kinds:
        return "no workload trains"
    if drill is Drill.POWER and not cluster.facility.ups:
        return "the file lists no UPS under facility.ups"
    if drill is Drill.COOLING and not cluster.facility.cdus:
        return "the file lists no CDU under facility.cdus"
    if drill is Drill.LOSE_ZONE and Inference not in kinds:
        return "no workload serves inference"
    if drill in (Drill.STANDBY_NETWORK, Drill.LOSE_ZONE, Drill.LOSE_SITE) and not has_standby:
        return "the file has no sites.standby"
    return None


def _scheduled(cluster: Cluster, drill: Drill, records: Sequence[DrillRecord], now: datetime) -> Scheduled:
    every_s, today = cluster.drills.every_s[drill], now.date()
    last = records[-1] if records else None
    # A record from the future would put the drill off for as long as its clock was wrong.
    passed = next(
        (each for each in reversed(records) if each.counts and each.started_at <= now + CLOCK_SKEW), None
    )
    reason = "drills.every turns it off" if math.isinf(every_s) else why_not(cluster, drill)
    if reason:
        return Scheduled(drill, drill.label, every_s, Standing.NOT_APPLICABLE, None, reason, last, passed)
    due = (passed.started_at + timedelta(seconds=every_s)).date() if passed else today
    standing = Standing.CURRENT if due > today else Standing.DUE if due == today else Standing.OVERDUE
    return Scheduled(drill, drill.label, every_s, standing, due, None, last, passed)
