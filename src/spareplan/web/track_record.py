"""The track record: what happened while a controller watched, against what the plan expected."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spareplan.formats.log_options import LogOptions
from spareplan.formulas import binomial
from spareplan.formulas.kit import demand_at
from spareplan.history.fitting import fit_log
from spareplan.history.nodes_down import TimelineSpan
from spareplan.history.reading import read_log
from spareplan.journal.database import JournalDatabase
from spareplan.planning.plan import Plan
from spareplan.system.errors import InputError


@dataclass(frozen=True)
class ReliabilityFigures:
    """Failures and repairs over the time that was watched."""

    outages: float
    node_mtbf_days: float | None
    repair_mean_days: float | None
    unavailability: float
    nodes_down_p99: int


@dataclass(frozen=True)
class TrackRecord:
    """The measured figures beside the planned ones."""

    watched_days: float
    happened: ReliabilityFigures
    planned: ReliabilityFigures | None
    """None without a cluster file."""
    outages_by_chance: tuple[int, int] | None
    """The range that holds 95% of the counts, if the plan is right and failures are independent."""
    timeline: tuple[TimelineSpan, ...]


def read_track_record(journal: Path, plan: Plan | None, exclude: Sequence[str] = ()) -> TrackRecord:
    """Fit the outages in the controller's journal, and set them beside what the plan expects."""
    watches = JournalDatabase(journal).watches() if journal.exists() else []
    if not any(watch.last_at > watch.first_at and watch.nodes for watch in watches):
        raise InputError("the controller has only begun to watch", hint="Look again in a minute.")
    nodes = max(watch.nodes for watch in watches)
    fit = fit_log(read_log(journal, nodes, LogOptions(exclude=tuple(exclude))))
    happened = ReliabilityFigures(
        fit.outages, fit.node_mtbf_days, fit.repair_mean_days, fit.unavailability, fit.nodes_down_p99
    )
    if plan is None:
        return TrackRecord(fit.window_days, happened, None, None, fit.timeline)
    expected = nodes * fit.window_days / (plan.node_mtbf_days + plan.repair_mean_days)
    most_down = binomial.quantile(0.99, nodes, plan.unavailability)
    planned = ReliabilityFigures(
        expected, plan.node_mtbf_days, plan.repair_mean_days, plan.unavailability, most_down
    )
    by_chance = (demand_at(0.025, expected), demand_at(0.975, expected))
    return TrackRecord(fit.window_days, happened, planned, by_chance, fit.timeline)
