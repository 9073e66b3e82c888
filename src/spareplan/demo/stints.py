"""What the job's own log says of its starts and steps. Every figure of a recovery comes from here."""

from __future__ import annotations

import re
from dataclasses import dataclass

_BEGAN = re.compile(r"^[\d.]+ began at step (\d+) in rack (\S+)\n", re.MULTILINE)
_STEP = re.compile(r"^([\d.]+) step (\d+) loss (\S+)\n", re.MULTILINE)
_SAVED = re.compile(r"^([\d.]+) saved step (\d+)\n", re.MULTILINE)


@dataclass(frozen=True)
class Step:
    number: int
    at: float
    loss: float


@dataclass(frozen=True)
class Save:
    step: int
    at: float


@dataclass(frozen=True)
class Stint:
    """From one start of the workers to their stop."""

    from_step: int
    rack: str
    first: Step
    last: Step
    saves: tuple[Save, ...]


def read_stints(log: str) -> list[Stint]:
    """A start that made no step is left out."""
    pieces, stints = _BEGAN.split(log)[1:], []
    for from_step, rack, lines in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        if steps := _STEP.findall(lines):
            first, last = (
                Step(int(number), float(at), float(loss)) for at, number, loss in (steps[0], steps[-1])
            )
            saves = tuple(Save(int(step), float(at)) for at, step in _SAVED.findall(lines))
            stints.append(Stint(int(from_step), rack, first, last, saves))
    return stints
