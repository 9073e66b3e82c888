"""Two periodic checks of `serve`: for jobs that have hung, and for stock that has run low."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from spareplan.control.attention import subject_and_rule
from spareplan.control.inventory import stock
from spareplan.control.inventory.orders import utc_today
from spareplan.control.inventory.report import InventoryReport, Shortage
from spareplan.control.remediation.pollers import ClusterPoller
from spareplan.control.remediation.settings import RemediationSettings
from spareplan.control.remediation.state import ServeState
from spareplan.engines.remediation import CheckpointableJob
from spareplan.engines.runs.folder import RunFolder
from spareplan.fleet.snapshot import NodeState, Snapshot
from spareplan.health.findings import Finding
from spareplan.health.sources.progress import JobProgress, judge_progress
from spareplan.spec.cluster import Cluster
from spareplan.spec.workloads import Training
from spareplan.system.errors import InputError, UnreachableError
from spareplan.system.units import HOUR
from spareplan.system.words import some

if TYPE_CHECKING:
    from spareplan.planning.plan import Plan

_GAPS_KEPT = 5


@dataclass
class _JobActivity:
    attempt: str
    active_at: float
    gaps: deque[float] = field(default_factory=lambda: deque(maxlen=_GAPS_KEPT))


class HangDetector:
    """Tracks when each job last saved or logged, and how long its usual silences are.

    A job that has never done either is not judged, since it may be the silent kind.
    """

    def __init__(self, intervals_s: Mapping[str, float]) -> None:
        """`intervals_s` is the checkpoint interval of each workload, by the name that its jobs bear."""
        self._intervals_s = intervals_s
        self._tracks: dict[str, _JobActivity] = {}

    def progress(self, targets: Iterable[CheckpointableJob], names: Mapping[str, str]) -> list[JobProgress]:
        before, self._tracks = self._tracks, {}
        found = []
        for target in targets:
            active_at, track = _last_activity(target), before.get(target.job)
            if track is None or track.attempt != target.attempt:
                track = _JobActivity(target.attempt, active_at)
            elif track.active_at and active_at > track.active_at:
                track.gaps.append(active_at - track.active_at)
            track.active_at = max(track.active_at, active_at)
            self._tracks[target.job] = track
            stated_s = target.interval_s or self._intervals_s.get(names.get(target.job, ""), 0.0)
            found.append(
                JobProgress(target.job, target.started_at, active_at or None, max([stated_s, *track.gaps]))
            )
        return found


def _last_activity(target: CheckpointableJob) -> float:
    times = [target.saved_at]
    if target.folder:
        folder = RunFolder(Path(target.folder))
        with suppress(UnreachableError, ValueError):
            times.append(folder.saved_at() or 0.0)
        with suppress(OSError, ValueError):
            log = folder.log(0).stat()
            times.append(log.st_mtime if log.st_size else 0.0)
    return max(times)


class JobMonitor:
    """Reports hung jobs, and equipment whose racks the engine does not know.

    It reads runs' folders, which may lie on a file system that hangs, so it has a thread of its own.
    """

    def __init__(self, state: ServeState, settings: RemediationSettings, poller: ClusterPoller) -> None:
        self._state, self._settings, self._poller = state, settings, poller
        workloads = state.cluster.workloads if state.cluster else ()
        self._hangs = HangDetector(
            {it.name: it.checkpoint.interval_s or 0.0 for it in workloads if isinstance(it, Training)}
        )

    def judge(self) -> None:
        if (look := self._poller.last) is None or self._poller.trouble:
            return
        state, snapshot = self._state, look.observation.cluster.snapshot
        jobs = self._hangs.progress(
            look.observation.jobs.values(), {job.id: job.name for job in snapshot.jobs}
        )
        findings = [*judge_progress(jobs, state.rules, now := time.time()), *self._unknown_racks(snapshot)]
        state.finding_store.record_poll("the jobs", findings, now, math.inf)

    def _unknown_racks(self, snapshot: Snapshot) -> Iterator[Finding]:
        for subject, racks in self._settings.racks_of.items():
            if unknown := [rack for rack in racks if rack not in snapshot.racks]:
                yield self._state.rules["unknown-rack"].found(
                    subject, f"The engine has no rack {some(unknown)}"
                )


class InventoryMonitor:
    """Publishes the stock of parts and spare nodes, and reports each shortage as a finding."""

    def __init__(self, state: ServeState, cluster: Cluster) -> None:
        self._state, self._cluster = state, cluster
        self._lock = threading.Lock()
        self._plan: Plan | None = None
        self._last: tuple[object, InventoryReport] = (None, InventoryReport())

    def take_stock(self) -> None:
        state, known = self._state, self._state.snapshot()
        with self._lock:
            try:
                supplies = self._supplies(known.seen.snapshot if known.seen else None)
            except InputError as error:
                state.publish(supplies=InventoryReport(notes=(f"The stock is unknown: {error}",)))
                return
            state.publish(supplies=supplies)
            state.finding_store.record_poll(
                "the kit", map(self._finding, supplies.warnings), time.time(), math.inf
            )

    def _supplies(self, snapshot: Snapshot | None) -> InventoryReport:
        """The inventory report. Its forecast is slow, so it is redone only on a change, or hourly."""
        # The planner takes a second to import, for which the start of `serve` need not wait.
        from spareplan.control.inventory.stocktaking import take_stock
        from spareplan.planning.plan import make_plan

        journal = self._state.journal.database
        up = snapshot and (len(snapshot.nodes), sum(node.state is NodeState.UP for node in snapshot.nodes))
        state = (up, stock.count_kit_events(journal), time.time() // HOUR)
        if state != self._last[0]:
            self._plan = self._plan or make_plan(self._cluster)
            self._last = state, take_stock(self._cluster, self._plan, journal, snapshot, utc_today())
        return self._last[1]

    def _finding(self, shortage: Shortage) -> Finding:
        subject, rule = subject_and_rule(shortage)
        return replace(self._state.rules[rule].found(subject, ""), reason=shortage.text)
