"""Corrections for the rows of a fault log that would ruin its figures if they were taken as they stand.

Each goes by the log's own evidence, and says what it did in a note or among the rows that were left out.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import special

from spareplan.formats.fault_files import Faults
from spareplan.formats.planned_work import names_a_failure, names_planned_work
from spareplan.history.log import LogWindow
from spareplan.system import words
from spareplan.system.units import DAY, YEAR

CAMPAIGN_NODES = 4
"""Planned work on this many nodes at once is a campaign. On fewer, spares stand in as for a failure."""
_LEAST_CHANCE = 1e-4
"""Work that overlaps less often than this by chance was planned together."""
_MOMENTS = 10_000
_FEWEST_TIMES = 40
_FEWEST_FINISHED = 10
"""It takes this many finished faults to show how long a fault of this log can last."""


def campaign_rows(faults: Faults, window: LogWindow) -> NDArray[np.bool_]:
    """The faults that are planned work on several nodes at once, such as a firmware upgrade.

    As failures they would be a burst, and the plan would buy spare nodes for all of it. But where a site
    files its repairs as maintenance, many overlap all the time, and those are failures.
    """
    planned, failed = np.zeros_like(faults.starts), np.zeros_like(faults.starts)
    for labels in (faults.cause, *faults.details):
        planned |= labels.among([names_planned_work(name) for name in labels.names])
        failed |= labels.among([names_a_failure(name) for name in labels.names])
    rows = np.flatnonzero(planned & ~failed & faults.row_filter.kept & faults.starts)
    found = np.zeros_like(faults.starts)
    found[rows] = in_a_campaign(faults.start_s[rows], faults.end_s[rows], window.opens_s, window.closes_s)
    return found


def in_a_campaign(
    start_s: NDArray[np.float64], end_s: NDArray[np.float64], opens_s: float, closes_s: float
) -> NDArray[np.bool_]:
    """Which of these spells of planned work overlap more than chance explains, between the two times."""
    # Work without an end would stay beside all later work, so it is counted only at its start.
    end_s = np.maximum(np.where(np.isinf(end_s), start_s, end_s), start_s + 1)
    starts_s, ends_s = np.sort(start_s), np.sort(end_s)

    def at_once(times_s: NDArray[np.float64]) -> NDArray[np.intp]:
        return np.searchsorted(starts_s, times_s, "right") - np.searchsorted(ends_s, times_s, "right")

    over_time, at_starts = at_once(np.linspace(opens_s, closes_s, _MOMENTS)), at_once(starts_s)
    usual = over_time[over_time < 2 * np.median(over_time) + CAMPAIGN_NODES].mean()
    chance_of_so_many_others = special.pdtrc(at_starts - 2, usual)
    crowded_s = starts_s[(at_starts >= CAMPAIGN_NODES) & (chance_of_so_many_others < _LEAST_CHANCE)]
    return np.searchsorted(crowded_s, start_s) < np.searchsorted(crowded_s, end_s)


def end_forgotten_faults(faults: Faults, closes_s: float) -> tuple[NDArray[np.float64], str | None]:
    """The faults' ends, with one for each that nobody closed, and a note if there are any.

    Such a fault has no end and is older than any other lasted, yet its node has since failed and come back.
    Left open, it would keep the node down for ever and swallow all its later faults.
    """
    start_s, end_s, node = faults.start_s, faults.end_s, faults.node.code
    sound = faults.row_filter.kept & faults.starts & (start_s <= closes_s)
    finished, unended = sound & (end_s <= closes_s), sound & np.isinf(end_s)
    last_start_s = np.full(len(faults.node.names), -np.inf)
    np.maximum.at(last_start_s, node[finished], start_s[finished])
    overtaken = unended & (start_s < last_start_s[node])
    if not overtaken.any():
        return end_s, None
    lengths_s = end_s[finished] - start_s[finished]
    forgotten = overtaken & (closes_s - start_s > lengths_s.max()) & (len(lengths_s) >= _FEWEST_FINISHED)
    shown = forgotten if forgotten.any() else overtaken
    count, line = words.count(int(shown.sum()), "such fault"), faults.lines[int(shown.argmax())]
    note = f"A fault has no end, yet its node failed again later ({count}, first on line {line:,}). "
    if not forgotten.any():
        return end_s, f"{note}The node counts as down ever since; add any missing end."
    mean_s = float(lengths_s.mean())
    note += f"It is taken to have been left open by mistake, and counts as lasting {words.duration(mean_s)}."
    return np.where(forgotten, start_s + mean_s, end_s), note


def stray_dates(events_s: NDArray[np.float64]) -> NDArray[np.bool_]:
    """The few times that a silence longer than the rest of the log parts from all the others.

    They are mistyped years, or relics of an older log. A window that reached them would lengthen the MTBF.
    """
    times_s = np.unique(events_s)
    if len(times_s) < _FEWEST_TIMES:
        return np.zeros(len(events_s), dtype=np.bool_)
    first, last = len(times_s) // 20, len(times_s) - 1 - len(times_s) // 20
    busy_s = times_s[last] - times_s[first]
    # Where nine tenths of the times lie within a month, they may be one burst in a long, quiet log.
    long_gaps = np.flatnonzero((np.diff(times_s) > max(busy_s, YEAR / 2)) & (busy_s > 30 * DAY))
    opens = max((gap + 1 for gap in long_gaps if gap < first), default=0)
    closes = min((gap for gap in long_gaps if gap >= last), default=-1)
    return np.asarray((events_s < times_s[opens]) | (events_s > times_s[closes]))
