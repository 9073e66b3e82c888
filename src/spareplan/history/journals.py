"""What a journal measured: outages, as a fault log over the time that was watched, and the length of swaps.

Time in which no controller watched is cut out, and what came before is moved later to close the gap, so that
the newest dates stay true. An outage keeps its length. One that began in a gap is left out with the gap.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spareplan.formats import zones
from spareplan.formats.dates import checked_order
from spareplan.formats.fault_files import UNKNOWN_CAUSE, Faults
from spareplan.formats.labels import labels_of
from spareplan.formats.log_options import LogOptions
from spareplan.formats.row_filter import RowFilter
from spareplan.formats.times import TimeStyle
from spareplan.history.log import LogWindow, settle_window
from spareplan.journal.database import JournalDatabase, is_journal
from spareplan.journal.events import (
    DRILL_CAUSE,
    GenerationEvent,
    NodeEvent,
    NodeEventKind,
    RunEvent,
    WatchSpan,
)
from spareplan.journal.events import RunEventKind as Kind
from spareplan.system import words
from spareplan.system.errors import InputError
from spareplan.system.units import HOUR

_BRIDGED_S = HOUR
"""A shorter gap counts as watched: nearly every outage outlasts it, and is seen afterwards."""
_FIRST_LOOK_S = 1.0
_UNWATCHED = (
    "No `spareplan serve` kept this journal, so it holds only the outages that runs met, "
    "and the MTBF is too long."
)

Span = tuple[float, float]


@dataclass(frozen=True, slots=True)
class JournalOutage:
    """From the first report of a node being down until the next of it being up, or infinity."""

    node: str
    cause: str
    start_s: float
    end_s: float


def read_journal(path: Path, nodes: int, options: LogOptions) -> tuple[Faults, LogWindow | None]:
    """A journal's outages as faults, and their window, which is None if only the outages show it."""
    journal, style = JournalDatabase(path), _style(options)
    outages, watches = list(outages_between(journal.scan(NodeEvent))), journal.watches()
    start_s = np.array([outage.start_s for outage in outages], dtype=np.float64)
    end_s = np.array([outage.end_s for outage in outages], dtype=np.float64)
    row_filter, window, notes = RowFilter(len(outages)), None, [_UNWATCHED]
    drilled = [outage.cause.startswith(DRILL_CAUSE) for outage in outages]
    row_filter.drop(np.array(drilled, dtype=np.bool_), "caused by a drill")
    if watches:
        spans = _watched(watches, style, options)
        start_s, end_s = _close_gaps(start_s, end_s, spans, row_filter)
        opens_s = spans[-1][1] - sum(last - first for first, last in spans)
        window = LogWindow(opens_s, spans[-1][1], datetime.fromtimestamp(opens_s, UTC))
        notes = list(_notes(spans, window, max(watch.nodes for watch in watches), nodes))
    elif not outages and (generations := journal.read(GenerationEvent)):
        ran_s = [at for each in generations for at in (each.at - each.ran_s, each.at)]
        window = settle_window(np.array(ran_s), True, style, options)
    faults = Faults(
        node=labels_of([outage.node for outage in outages]),
        cause=labels_of([outage.cause for outage in outages], UNKNOWN_CAUSE),
        details=(),
        start_s=start_s,
        end_s=end_s,
        starts=np.ones(len(outages), dtype=np.bool_),
        lines=range(len(outages)),
        row_filter=row_filter,
        dated=True,
        style=style,
        notes=tuple(notes),
    )
    return faults, window


def is_unwatched_journal(path: Path) -> bool:
    """Whether it is a journal that no controller kept, and so has only the outages that runs met."""
    return is_journal(path) and not JournalDatabase(path).watches()


def _style(options: LogOptions) -> TimeStyle:
    """How to read the times of --since and --until. The journal's own times need no parsing."""
    zone = zones.parse_zone(options.timezone) if options.timezone else None
    return TimeStyle(order=checked_order(options.date_order), zone=zone)


def outages_between(events: Iterable[NodeEvent]) -> Iterator[JournalOutage]:
    """The outages between these events, at their true times."""
    began: dict[str, NodeEvent] = {}
    for each in events:
        if each.kind is NodeEventKind.DOWN:
            began.setdefault(each.node, each)
        elif first := began.pop(each.node, None):
            yield JournalOutage(sys.intern(each.node), first.cause, first.at, each.at)
    for node, first in began.items():
        yield JournalOutage(node, first.cause, first.at, math.inf)


def watched_spans(watches: Sequence[WatchSpan]) -> list[Span]:
    """The time that counts as watched, from watches in order of their start."""
    spans: list[Span] = []
    for watch in watches:
        if spans and watch.first_at - spans[-1][1] <= _BRIDGED_S:
            spans[-1] = (spans[-1][0], max(spans[-1][1], watch.last_at))
        else:
            spans.append((watch.first_at, watch.last_at))
    return spans


def _watched(watches: Sequence[WatchSpan], style: TimeStyle, options: LogOptions) -> list[Span]:
    spans = watched_spans(watches)
    # Outwards to the millisecond, to which the outages are rounded.
    spans = [(math.floor(first * 1000) / 1000, math.ceil(last * 1000) / 1000) for first, last in spans]
    wanted = settle_window(np.array(spans).ravel(), True, style, options)
    spans = [(max(first, wanted.opens_s), min(last, wanted.closes_s)) for first, last in spans]
    if not (spans := [(first, last) for first, last in spans if last > first]):
        raise InputError("no controller watched between --since and --until", hint="Widen them.")
    return spans


def _close_gaps(
    start_s: NDArray[np.float64], end_s: NDArray[np.float64], spans: Sequence[Span], row_filter: RowFilter
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    closes_s, shift_s = spans[-1][1], np.zeros_like(start_s)
    for (_, stopped_s), (resumed_s, _) in pairwise(spans):
        row_filter.drop((start_s > stopped_s) & (start_s < resumed_s), "began while no controller watched")
        # The node came back at some time in the gap, and was last seen down when the gap began.
        found_up = (start_s <= stopped_s) & (np.abs(end_s - resumed_s) < _FIRST_LOOK_S)
        end_s = np.where(found_up, stopped_s, end_s)
        shift_s[start_s <= stopped_s] += resumed_s - stopped_s
    return start_s + shift_s, np.where(
        end_s > closes_s, end_s + shift_s, np.minimum(end_s + shift_s, closes_s)
    )


def _notes(spans: Sequence[Span], window: LogWindow, watched_nodes: int, nodes: int) -> Iterator[str]:
    if len(spans) > 1:
        yield (
            f"No controller watched for {words.duration(window.opens_s - spans[0][0])}, in "
            f"{words.count(len(spans) - 1, 'gap')}. That time is cut out, which makes earlier dates later."
        )
    if watched_nodes != nodes:
        yield f"The controller watched {words.count(watched_nodes, 'node')}, not {nodes:,}."


_WITHOUT_A_SPARE = (Kind.WAIT, Kind.MOVE, Kind.VACATE, Kind.UNKNOWN, Kind.END)


@dataclass(frozen=True)
class MeasuredSwap:
    """One hot swap: from a run losing a node to its workers starting again."""

    at: float
    took_s: float


def read_swaps(journal: Path) -> list[MeasuredSwap]:
    """The hot swaps, oldest first. One that waited for a node or for the scheduler is left out."""
    return list(
        _swaps(JournalDatabase(journal).read(RunEvent, Kind.LOSE, Kind.SWAP, Kind.START, *_WITHOUT_A_SPARE))
    )


def _swaps(events: list[RunEvent]) -> Iterator[MeasuredSwap]:
    lost_at: dict[str, float] = {}
    swapped: set[str] = set()
    for each in events:
        run = each.run
        if each.kind is Kind.LOSE:
            lost_at.setdefault(run, each.at)
        elif each.kind is Kind.SWAP:
            swapped.add(run)
        else:
            if each.kind is Kind.START and run in lost_at and run in swapped:
                yield MeasuredSwap(each.at, each.at - lost_at[run])
            lost_at.pop(run, None)
            swapped.discard(run)
