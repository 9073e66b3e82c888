"""The keys of the cluster file's `defrag` and `kubernetes` sections."""

from __future__ import annotations

from typing import Annotated

from spareplan.spec import values as v
from spareplan.spec.section import Section


class DefragKeys(Section):
    mode: Annotated[str, v.one_of("off", "advise", "act")] = "advise"
    """Whether `serve` ignores jobs that fragments keep out, says what it would move, or moves it."""
    budget_node_hours: v.Stock | None = None
    """The most work to lose in any one window."""
    window: v.PositiveDuration | None = None
    """The time over which the budget counts."""
    cooldown: v.Duration | None = None
    """How long a job that was part of one move stays out of the next."""
    max_grace: v.PositiveDuration | None = None
    """The longest that a victim may take to save."""
    interactive: v.Flag = False
    """Whether an interactive job that opted in may be a victim."""


class KubernetesKeys(Section):
    mode: Annotated[str, v.one_of("advise", "act")] = "advise"
    """Whether `serve` says how it would place and swap pods, or does it."""
    namespace: v.Name | None = None
    """Where the controller keeps its Lease and its records."""
    gpu_resource: v.Name | None = None
    """A pod that asks for this takes its whole node."""
    not_ready_for: v.Duration | None = None
    """How long a node must be not ready before it is swapped."""
    bind_timeout: v.PositiveDuration | None = None
    """How long a pod may be unschedulable before its node is given up."""
    lease: v.PositiveDuration | None = None
    """How long the other replica waits for a silent leader."""
    fence_command: v.FilePath | None = None
    """Powers off a failed node, whose name is added as its last argument."""
    fence_timeout: v.PositiveDuration | None = None
    """The longest that the command may take."""
    out_of_service_unfenced: v.Flag = False
    """Whether a failed node may be marked out of service without having been fenced."""
