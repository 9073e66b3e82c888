"""Reads what `needs_attention` takes from the journal and the stores, for a command that has no `serve`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from spareplan.control.attention import AttentionInputs
from spareplan.control.inventory.orders import utc_today
from spareplan.control.inventory.report import InventoryReport
from spareplan.control.remediation.handling import HandlingEvent, read_handling
from spareplan.control.tiers import read_tiers
from spareplan.fleet.snapshot import Snapshot
from spareplan.health.decisions.incidents import Incident, IncidentEvent
from spareplan.journal.database import JournalDatabase
from spareplan.spec.cluster import Cluster
from spareplan.system.errors import InputError
from spareplan.system.units import MINUTE

if TYPE_CHECKING:
    from spareplan.planning.plan import Plan

_WATCHED_WITHIN_S = 10 * MINUTE


def read_open_incidents(
    journal: JournalDatabase,
) -> tuple[list[Incident], dict[str, tuple[HandlingEvent, ...]]]:
    """The open incidents, oldest first, and what people have said of them."""
    events = journal.recent_incidents(IncidentEvent) if journal.path.exists() else []
    incidents = sorted((each.incident for each in events), key=lambda it: it.opened_at)
    return incidents, read_handling(journal, (it.id for it in incidents))


def is_watched(journal: JournalDatabase, now: float) -> bool:
    """Whether a `serve` has written to this journal lately."""
    return journal.path.exists() and now - journal.watched_until() < _WATCHED_WITHIN_S


def read_attention_inputs(
    cluster: Cluster | None,
    plan: Plan | None,
    journal: JournalDatabase,
    snapshot: Snapshot,
    now: float,
    *,
    paused: bool,
) -> AttentionInputs:
    """A source that cannot be read is named as unknown, and hides no other."""
    unknown, supplies = [], InventoryReport()
    try:
        incidents, handling = read_open_incidents(journal)
        if not is_watched(journal, now):
            unknown.append(
                f"New faults are unknown, since no `spareplan serve` is writing to {journal.path}."
            )
        if cluster and plan:
            from spareplan.control.inventory.stocktaking import take_stock

            supplies = take_stock(cluster, plan, journal, snapshot, utc_today())
    except InputError as error:
        incidents, handling = [], {}
        unknown.append(f"Incidents and the stock of parts are unknown: {error}")
    try:
        tiers = read_tiers(cluster, now) if cluster else []
    except InputError as error:
        tiers = []
        unknown.append(f"The checkpoint stores are unknown: {error}")
    return AttentionInputs(
        now=now,
        cluster=cluster,
        snapshot=snapshot,
        tiers=tiers,
        incidents=incidents,
        handling=handling,
        supplies=supplies,
        acting=bool(cluster and cluster.health.act) and not paused,
        unknown=unknown,
    )
