"""The part of a plan that the planner's changes bear on. Its keys are those of `plan --json`."""

from __future__ import annotations

from dataclasses import dataclass, fields

from spareplan.planning.advice.recommendation import Recommendation
from spareplan.planning.checkpoints import Checkpoints
from spareplan.planning.deliveries import Delivery
from spareplan.planning.kit import Stock
from spareplan.planning.plan import Plan
from spareplan.planning.slices import SliceSize
from spareplan.planning.spares import Spares


@dataclass(frozen=True)
class PlanFigures:
    name: str
    currency: str
    nodes: int
    node_mtbf_days: float
    repair_mean_days: float
    unavailability: float
    recommendations: tuple[Recommendation, ...]
    missed_targets: tuple[str, ...]
    missing_nodes: int
    workloads: tuple[Delivery, ...]
    spares: tuple[Spares, ...]
    parts: tuple[Stock, ...]
    checkpoints: tuple[Checkpoints, ...]
    slices: tuple[SliceSize, ...]


def figures_of(plan: Plan) -> PlanFigures:
    return PlanFigures(**{field.name: getattr(plan, field.name) for field in fields(PlanFigures)})
