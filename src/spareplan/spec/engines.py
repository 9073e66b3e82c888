"""The engines that a cluster file may name, with what a plan needs to know of each."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineTraits:
    """How an engine bears on a plan."""

    is_real: bool
    """Its runs are on real nodes, so what they measure describes the cluster."""
    nodes_rejoin: bool
    """A repaired node can always rejoin a job in slices, whatever the hardware."""


ENGINES = {
    "slurm": EngineTraits(is_real=True, nodes_rejoin=False),
    "kubernetes": EngineTraits(is_real=True, nodes_rejoin=True),
    "local": EngineTraits(is_real=False, nodes_rejoin=False),
}
