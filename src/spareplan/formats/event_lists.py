"""Pairing the start and end events of a list into faults."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spareplan.formats.labels import Labels
from spareplan.formats.sieve import Sieve

_STARTS = {"start", "started", "begin", "open", "opened", "raised", "firing"}
_ENDS = {"end", "ended", "stop", "close", "closed", "clear", "cleared", "resolved", "fixed"}
_DOWNS = {"down", "offline", "fail", "failed", "failure", "fault", "drain", "drained", "notready"}
_UPS = {"up", "online", "ok", "ready", "resume", "resumed", "repair", "repaired", "recovered", "restored"}
_UNKNOWN, _START, _END, _UP = range(4)


def _kind(event: str) -> int:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", event).lower()
    words = set(re.findall("[a-z]+", re.sub(r"not[\s_-]+", "not", spaced)))
    words |= {word.removeprefix("fault").removeprefix("node") for word in words}
    for known, kind in ((_ENDS, _END), (_UPS, _UP), (_STARTS | _DOWNS, _START)):
        if words & known:
            return kind
    return _UNKNOWN


def pair_events(
    node: Labels, event: Labels, time_s: NDArray[np.float64], labels: Sequence[Labels], sieve: Sieve
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Which rows start a fault, and when each of those ends; infinity if it never does.

    `labels` describe the fault, the cause first. An end closes its node's oldest open fault with the same
    labels, else with the same cause, else the oldest of all. "Up" is a state, so it closes them all.
    """
    kind = np.array([_kind(name) for name in event.names], dtype=np.int8)[event.code]
    sieve.drop(kind == _UNKNOWN, "event is neither a start nor an end", faulty=True)
    kinds, nodes, times = kind.tolist(), node.code.tolist(), time_s.tolist()
    causes = labels[0].code.tolist()
    descriptions = np.unique(np.stack([each.code for each in labels]), axis=1, return_inverse=True)[1]
    identities = descriptions.ravel().tolist()
    end_s = np.full(len(time_s), np.inf)
    unpaired = np.zeros(len(time_s), dtype=np.bool_)
    open_on: defaultdict[int, list[int]] = defaultdict(list)
    early_ends: defaultdict[tuple[int, float], list[int]] = defaultdict(list)
    for row in _in_order(time_s, sieve.kept):
        faults = open_on[nodes[row]]
        if kinds[row] == _START:
            # A fault of no length may have its end listed first.
            if ends := early_ends.get((nodes[row], times[row])):
                end_s[row], unpaired[ends.pop()] = times[row], False
            else:
                faults.append(row)
        elif not faults:
            unpaired[row] = True
            early_ends[nodes[row], times[row]].append(row)
        elif kinds[row] == _UP:
            end_s[faults] = times[row]
            faults.clear()
        else:
            end_s[faults.pop(_closed_by(row, faults, (identities, causes)))] = times[row]
    sieve.drop(unpaired, "end with no start", faulty=True)
    return kind == _START, end_s


def _in_order(time_s: NDArray[np.float64], kept: NDArray[np.bool_]) -> list[int]:
    """Rows by time. Ties keep the file's order, backwards if the file has its newest first."""
    rows = np.flatnonzero(kept)
    steps = np.diff(time_s[rows])
    if (steps < 0).sum() > (steps > 0).sum():
        rows = rows[::-1]
    return list(rows[np.argsort(time_s[rows], kind="stable")].tolist())


def _closed_by(end: int, faults: list[int], likenesses: Sequence[list[int]]) -> int:
    for likeness in likenesses:
        for place, start in enumerate(faults[:100]):
            if likeness[start] == likeness[end]:
                return place
    return 0
