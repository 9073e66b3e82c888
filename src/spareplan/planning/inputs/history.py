"""Each pool's own fault history, and which of its outages used which part."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spareplan.fleet.outages import Outages
from spareplan.fleet.parts import Part
from spareplan.formats.labels import folded, names_cause
from spareplan.history.fitting import FEW_OUTAGES, Fit, fit_log
from spareplan.history.log import FaultLog
from spareplan.history.node_sets import HostGroup
from spareplan.history.reading import read_groups, read_log
from spareplan.history.repairs import empirical_repairs, repair_times
from spareplan.history.trend import TrendKind
from spareplan.spec.cluster import Cluster
from spareplan.spec.pools import Pool
from spareplan.spec.reliability import FaultLogSpec
from spareplan.system.errors import InputError
from spareplan.system.units import DAY, YEAR

NO_PART = -1
_GOLDEN_STEP = (math.sqrt(5) - 1) / 2
_DRAWS_FOR_AN_OPEN_OUTAGE = 64
_NUMBERED = re.compile(r"(\D*)(\d{1,9})")
_FEWEST_NAMES_TO_JUDGE = 20
_ALSO_CALLED = {
    "gpu": ("hbm",),
    "psu": ("power supply",),
    "dimm": ("ram", "host memory"),
    "nic": ("hca", "network card", "network adapter"),
    "drive": ("ssd", "nvme", "disk"),
    "compute tray": ("gpu", "hbm", "cpu", "dimm", "nic"),
}


@dataclass(frozen=True, eq=False)
class PoolHistory:
    """The fault log of one pool."""

    fit: Fit
    outages: Outages
    """Those that the plan goes by: all of them, or those since the early failures ended."""
    whole: Outages
    source: str
    nodes_stated: bool
    """Whether the file says how many nodes the log covers."""
    borrowed_from: str | None = None
    """The pool whose log this is, if it stands in for a pool that has none yet."""

    @cached_property
    def failures(self) -> int:
        return int(np.count_nonzero(self.outages.start_s >= 0))

    @property
    def is_short(self) -> bool:
        """Whether it has too few outages for its failure rate to stand alone."""
        return self.failures < FEW_OUTAGES or self.has_few_repairs

    @property
    def has_few_repairs(self) -> bool:
        """Whether it has too few outages for its repair times to stand alone."""
        return self.repairs < FEW_OUTAGES or not self.fit.repair_mean_days

    @cached_property
    def repairs(self) -> int:
        return int(np.count_nonzero(self._repaired.start_s >= 0))

    @property
    def _repaired(self) -> Outages:
        """The outages that give repair times and causes. Early failures count if the rest are too few."""
        return self.outages if self.failures >= FEW_OUTAGES else self.whole

    @property
    def exposure_s(self) -> float:
        """The uptime in which that many repairs would fall at the rate that the plan goes by."""
        return self.uptime_s * max(1, self.repairs) / max(1, self.failures)

    @cached_property
    def uptime_s(self) -> float:
        return max(0.0, self.outages.nodes * self.outages.window_s - float(self.outages.downtime_s.sum()))

    @cached_property
    def lengths_s(self) -> NDArray[np.float64]:
        """Of the outages that began in the window. An open one gets the length expected at its age."""
        (length_s, ended), curve = repair_times(self._repaired), empirical_repairs(self._repaired)
        if curve is None:
            return np.zeros(len(length_s))
        ages = np.tile(length_s[~ended], (_DRAWS_FOR_AN_OPEN_OUTAGE, 1))
        length_s[~ended] = curve.draw(np.random.default_rng(0), ages).mean(axis=0)
        return length_s

    def matches(self, parts: Sequence[Part]) -> NDArray[np.int64]:
        """For each outage that began in the window, the first part that its cause names, or NO_PART."""
        by_cause = np.array([_part_named(cause, parts) for cause in self.outages.cause_names], np.int64)
        return by_cause[self._repaired.cause[self._repaired.start_s >= 0]]

    def parts_used(self, parts: Sequence[Part]) -> NDArray[np.int64]:
        """The matches, less those that a part's own failure rate leaves no room for.

        Most faults of a GPU clear with a reset, so a log names the part more often than one is replaced.
        """
        used = self.matches(parts)
        for index, part in enumerate(parts):
            named = np.flatnonzero(used == index)
            replaced = (part.annual_failure_rate or 0.0) * part.per_node * self.exposure_s / YEAR
            if len(named) > replaced * (1 + 1e-9):
                used[named[evenly_spread(len(named)) >= replaced / len(named)]] = NO_PART
        return used


def evenly_spread(count: int) -> NDArray[np.float64]:
    """Numbers between 0 and 1, of which any run covers that range evenly (steps of the golden ratio)."""
    return np.asarray((np.arange(count) + 1) * _GOLDEN_STEP % 1)


def _part_named(cause: str, parts: Sequence[Part]) -> int:
    """The part whose `causes` name this cause, or else the one part whose own name is a word of it."""
    for index, part in enumerate(parts):
        if any(names_cause(pattern, cause) for pattern in part.causes):
            return index
    text, unmapped = _as_words(cause), [index for index, part in enumerate(parts) if not part.causes]
    names = {index: _as_words(parts[index].name).strip() for index in unmapped if not parts[index].stops_rack}
    by_name = [index for index, name in names.items() if name and f" {name} " in text]
    by_other_name = [
        index for index, name in names.items() if any(f" {it} " in text for it in _ALSO_CALLED.get(name, ()))
    ]
    named = by_name or by_other_name
    return named[0] if len(named) == 1 else NO_PART


def _as_words(text: str) -> str:
    """The text's words, with one space before, between and after them."""
    return " ".join(["", *re.findall(r"[^\W_]+", folded(text)), ""])


def read_histories(cluster: Cluster, target: float) -> dict[str, PoolHistory]:
    """The history of each pool that has one, by the pool's name. A log that pools share is read once."""
    by_log: dict[str, list[Pool]] = {}
    for pool in cluster.pools:
        if spec := pool.reliability.history:
            by_log.setdefault(repr((spec.path, spec.options)), []).append(pool)
    histories: dict[str, PoolHistory] = {}
    for pools in by_log.values():
        histories |= _read_shared_log(cluster, pools, target)
    return histories


def _read_shared_log(cluster: Cluster, pools: Sequence[Pool], target: float) -> dict[str, PoolHistory]:
    spec = pools[0].reliability.history
    assert spec is not None
    picks_rows = "pools" in cluster.lines or len(cluster.pools) > 1
    named = [pool for pool in pools if pool.hosts and picks_rows]
    if not named:
        nodes = spec.nodes if spec.nodes_stated else sum(pool.nodes for pool in pools)
        log = read_log(spec.path, nodes, spec.options)
        if not spec.nodes_stated and (problem := smaller_fleet_problem(log.outages)):
            line = cluster.lines.get("reliability.history") or cluster.lines.get("history")
            hint = "Give history.nodes: how many nodes there were while the log was kept."
            raise InputError(problem, path=cluster.path, line=line, hint=hint)
        return dict.fromkeys((pool.name for pool in pools), _history(log, spec, spec.nodes_stated, target))
    logs = _logs_by_pool(spec, named)
    histories = {name: _history(log, spec, True, target) for name, log in logs.items()}
    for pool in (pool for pool in pools if pool.name not in logs):
        alike = [other for other in named if other.name in logs and other.preset == pool.preset]
        if alike:
            lender = max(alike, key=lambda other: other.nodes).name
            histories[pool.name] = replace(histories[lender], borrowed_from=lender)
    return histories


def _logs_by_pool(spec: FaultLogSpec, pools: Sequence[Pool]) -> dict[str, FaultLog]:
    """Each pool's rows. A pool that was not in service while the log was kept has none."""
    groups = [
        HostGroup(pool.name, pool.hosts, pool.nodes, pool.in_service_from, pool.in_service_until)
        for pool in pools
    ]
    logs = zip(pools, read_groups(spec.path, groups, spec.options), strict=True)
    return {pool.name: log for pool, log in logs if log is not None}


def _history(log: FaultLog, spec: FaultLogSpec, nodes_stated: bool, target: float) -> PoolHistory:
    fit, outages = fit_log(log, target), log.outages
    if fit.trend and fit.trend.kind is TrendKind.EARLY_FAILURES:
        outages = outages.since(fit.trend.recent_since_day * DAY)
    return PoolHistory(fit, outages, log.outages, spec.path.name, nodes_stated)


def smaller_fleet_problem(outages: Outages) -> str | None:
    """Why a log was plainly kept on fewer nodes than the cluster has now, if it was.

    Spread over the whole cluster, its failures would seem rarer than they are. It takes two signs: the
    nodes' numbers stop short of the cluster's size, and the same nodes fail more often than chance allows.
    """
    names, nodes = outages.node_names, outages.nodes
    numbered = [found for name in names if (found := _NUMBERED.fullmatch(name))]
    if len(numbered) < max(len(names), _FEWEST_NAMES_TO_JUDGE) or len({it[1] for it in numbered}) > 1:
        return None
    numbers = [int(found[2]) for found in numbered]
    span = max(numbers) - min(numbers) + 1
    chance_of_so_narrow = nodes * (min(1.0, span / nodes)) ** len(names)
    expected_names = -nodes * math.expm1(-len(outages) / nodes)
    if span <= 0.85 * nodes and chance_of_so_narrow < 1e-3 and len(names) < 0.95 * expected_names:
        first, last = (names[numbers.index(end(numbers))] for end in (min, max))
        return f"the log names only nodes from {first} to {last}, so it does not seem to cover all {nodes:,}"
    return None
