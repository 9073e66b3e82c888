"""The what-if planner's own process, and the panel that it sends back.

The chart library holds the GIL while it draws, at first for most of a second, and a cooling fault cannot
wait for that. The process starts when the page is first opened.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spareplan.planning.inputs.cluster import Inputs
from spareplan.spec.cluster import Cluster
from spareplan.system.errors import UnreachableError
from spareplan.system.watchdog import start_daemon
from spareplan.web.what_if import Auto, WhatIf


@dataclass(frozen=True)
class SliderStop:
    """One position of a slider."""

    value: float | Auto | None
    """What the page asks for. With None it asks for nothing, and the file's own value applies."""
    words: str


@dataclass(frozen=True)
class Slider:
    """One of the planner's sliders. One without stops does not apply to this workload or cluster."""

    name: str
    stops: tuple[SliderStop, ...] = ()
    at: int = 0
    reading: str = "does not apply"
    """The value that the figures were computed with."""


@dataclass(frozen=True)
class PlannerPanel:
    """What the planner sends to the page."""

    sliders: tuple[Slider, ...]
    html: str
    cluster_file: str
    """The text of the file that gives these figures."""


if TYPE_CHECKING:
    from spareplan.web.planner import Planner

_planner: Planner


class PlannerProcess:
    """Draws panels in a child process, for one thread at a time."""

    def __init__(self) -> None:
        self._process: ProcessPoolExecutor | None = None

    def panel(self, inputs: Inputs, change: WhatIf, *, narrow: bool = False) -> PlannerPanel:
        """Draw the panel for a change. `inputs` must be the same at every call."""
        if self._process is None:
            spawn = multiprocessing.get_context("spawn")
            self._process = ProcessPoolExecutor(1, spawn, _begin, (inputs.cluster,))
        try:
            return self._process.submit(_draw, change, narrow).result()
        except BrokenExecutor:
            self.close()
            raise UnreachableError("the planner's process has ended", hint="Try again.") from None

    def close(self) -> None:
        if self._process is not None:
            self._process.shutdown(cancel_futures=True)
            self._process = None


def _begin(cluster: Cluster) -> None:
    global _planner
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    start_daemon("parent-watch", _end_with_parent)
    from spareplan.web.planner import Planner

    _planner = Planner(cluster)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _draw(change: WhatIf, narrow: bool) -> PlannerPanel:
    return _planner.panel(change, narrow=narrow)
