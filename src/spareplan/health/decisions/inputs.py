"""All that a decision is made from."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from spareplan.fleet.snapshot import Snapshot
from spareplan.health.decisions.incidents import Incident, LastReturn
from spareplan.health.decisions.steps import RepairCommand
from spareplan.health.findings import Finding, Subject
from spareplan.system.units import MINUTE, WEEK


@dataclass(frozen=True)
class RemediationPolicy:
    """The site's limits on remediation, and the repair commands that it has."""

    commands: frozenset[RepairCommand] = frozenset()
    """Those that the site has given."""
    boot_grace_s: float = 5 * MINUTE
    most_drained: float = 0.1
    """The breaker: the share of all nodes that may be out at once for their own faults."""
    most_evacuated: float = 0.5
    """The same for cooling and power."""
    everywhere: float = 0.25
    """A fault on this share of all nodes has some common cause."""
    same_cause_s: float = MINUTE
    calm_s: float = 10 * MINUTE
    """How long cooling or power must be seen to work before racks return."""
    repair_s: float = 20 * MINUTE
    """The longest that a reset, a reboot or the wait for good signals may take."""
    repairs: int = 1
    """How many a fault is given within `returns_within_s` before it goes to inspection."""
    returns_within_s: float = WEEK


def allowance(share: float, nodes: int) -> int:
    return math.ceil(round(share * nodes, 6))


class CommandOutcome(StrEnum):
    """The state of a site's reset, reboot or test command."""

    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"


@dataclass(frozen=True)
class DecisionInputs:
    """All that one pass of remediation decides on."""

    now: float
    snapshot: Snapshot
    """Taken after the last pass's steps, or else not fresh."""
    findings: Sequence[Finding]
    fresh: bool = True
    """False when the engine does not answer. Its last snapshot then serves for checkpoints alone."""
    racks_of: Mapping[Subject, Collection[str]] = field(default_factory=dict)
    """The racks that hang on each CDU and UPS."""
    incidents: Collection[Incident] = ()
    """The open ones, and those closed within the policy's `returns_within_s`."""
    last_returns: Mapping[Subject, LastReturn] = field(default_factory=dict)
    """Of the subjects whose last return to service is too old to be among the incidents."""
    done: Container[str] = frozenset()
    """The keys of steps that were carried out."""
    outcomes: Mapping[str, CommandOutcome] = field(default_factory=dict)
    """By the key of a RunCommand. A crash may lose them."""
    booted_at: Mapping[str, float] = field(default_factory=dict)
    excused: Container[tuple[str, int]] = frozenset()
    """Drains that a reset took off the breaker's count: each a node, and when its incident opened."""
