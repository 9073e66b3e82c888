"""The rows of a table that are left out, each with its reason."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class LeftOut:
    reason: str
    rows: int
    first_row: int
    faulty: bool
    """The rows are at fault, as against sound rows that are no outages."""


class Sieve:
    """Which rows are still in. Each row leaves once, under the first reason that applies to it."""

    def __init__(self, rows: int) -> None:
        self.kept = np.ones(rows, dtype=np.bool_)
        self.left_out: list[LeftOut] = []

    def drop(self, rows: NDArray[np.bool_], reason: str, *, faulty: bool = False) -> None:
        leaving = rows & self.kept
        if leaving.any():
            self.left_out.append(LeftOut(reason, int(leaving.sum()), int(leaving.argmax()), faulty))
            self.kept &= ~leaving
