"""What runs measured of themselves in a journal: how often they were interrupted, and what a restart took.

A stop that was planned, such as a drain or the time limit, is no interruption here.
"""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import GenerationEvent
from spareplan.system.units import DAY

_OF_A_NODE = ("node-lost", "bad-node")
_WITHOUT_OUTAGE = ("bad-node", "crash", "hang", "nan", "agent-stopped")
_UNPLANNED = ("node-lost", *_WITHOUT_OUTAGE)


@dataclass(frozen=True)
class RunFigures:
    """The figures of the generations that have ended."""

    runs: int
    node_days: float
    """For which workers ran. Spares do not count."""
    interruptions: int
    by_cause: Mapping[str, int]
    node_days_per_interruption: float | None
    restart_mean_s: float | None
    """From the last step before an interruption to training again, without any wait for nodes."""


@dataclass(frozen=True)
class CrashFigures:
    """The interruptions that no fault log shows, since the scheduler took no node out for them."""

    crashes: int
    node_s: float
    """For which workers ran."""
    restart_mean_s: float | None
    last_at: float


def read_generations(journal: Path) -> list[GenerationEvent]:
    """Oldest first."""
    return JournalDatabase(journal).read(GenerationEvent)


def run_figures(generations: Sequence[GenerationEvent]) -> RunFigures | None:
    if not generations:
        return None
    stopped = [each for each in generations if each.cause in _UNPLANNED]
    node_days = sum(each.workers * each.ran_s for each in generations) / DAY
    restarts = [seconds for each in stopped if (seconds := _recovery_s(each)) is not None]
    return RunFigures(
        runs=len({each.instance for each in generations}),
        node_days=node_days,
        interruptions=len(stopped),
        by_cause=dict(Counter(str(each.cause) for each in stopped).most_common()),
        node_days_per_interruption=node_days / len(stopped) if stopped else None,
        restart_mean_s=statistics.fmean(restarts) if restarts else None,
    )


def crash_figures(generations: Sequence[GenerationEvent]) -> CrashFigures:
    """Count crashes, hangs and the like in runs that got going.

    A crash after which the run never trained again is left out: that was a fault of the script, and says
    nothing of how often a working job stops. A run that shows no steps cannot be judged so, and neither its
    crashes nor its time count.
    """
    showed_steps = {each.instance for each in generations if each.noticing_s is not None}
    judged = [each for each in generations if each.instance in showed_steps]
    last_recovered = {each.instance: each.generation for each in judged if each.restart_s is not None}
    crashed = [
        each
        for each in judged
        if each.cause in _WITHOUT_OUTAGE
        and each.generation <= last_recovered.get(each.instance, 0)
        # Failed starts on the way back to training belong to the crash before them.
        and each.noticing_s is not None
    ]
    restarts = [seconds for each in crashed if (seconds := _recovery_s(each)) is not None]
    return CrashFigures(
        crashes=len(crashed),
        node_s=sum(each.workers * each.ran_s for each in judged),
        restart_mean_s=statistics.fmean(restarts) if restarts else None,
        last_at=max((each.at for each in crashed), default=0.0),
    )


def node_recoveries(generations: Sequence[GenerationEvent]) -> list[tuple[float, float]]:
    """When these generations lost a node, and how long each time passed until they trained again."""
    lost = (each for each in generations if each.cause in _OF_A_NODE)
    return [(each.at, seconds) for each in lost if (seconds := _recovery_s(each)) is not None]


def _recovery_s(generation: GenerationEvent) -> float | None:
    if generation.restart_s is None or generation.noticing_s is None:
        return None
    return generation.noticing_s + generation.restart_s
