"""The controller's task that records in the journal when nodes leave service and return."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from spareplan.engines.scheduler import ClusterObservation
from spareplan.fleet.snapshot import NodeState
from spareplan.health.drain_reasons import without_marks
from spareplan.journal.events import NodeEvent, NodeEventKind, WatchSpan, node_down, node_up
from spareplan.journal.writer import Journal
from spareplan.system.errors import InputError
from spareplan.system.words import some

_OUT = (NodeState.DOWN, NodeState.DRAINING)
_JUST_BEFORE_S = 0.01


class OutageLog:
    """Records each node whose state differs from the journal's, so a restart repeats and drops nothing."""

    def __init__(self, journal: Journal, say: Callable[[str], None], longest_gap_s: float) -> None:
        self._journal, self._say, self._longest_gap_s = journal, say, longest_gap_s
        self._latest: dict[str, NodeEvent] = {}
        self._watch: WatchSpan | None = None

    def reconcile(self, seen: ClusterObservation, *, paused: bool) -> None:
        nodes = seen.snapshot.nodes
        self._catch_up({node.name for node in nodes if node.state in _OUT})
        out = {name for name, last in self._latest.items() if last.kind is NodeEventKind.DOWN}
        left = [
            node_down(node.name, node.reason, self._since(node.name, seen))
            for node in nodes
            if node.state in _OUT and node.name not in out
        ]
        back = [
            node_up(node.name, max(seen.at, self._latest[node.name].at + _JUST_BEFORE_S))
            for node in nodes
            if node.state is NodeState.UP and node.name in out
        ]
        self._latest.update((each.node, each) for each in (*left, *back))
        self._journal.record(*left, *back, self._watched(seen))
        if left:
            causes = list(dict.fromkeys(filter(None, (without_marks(each.cause) for each in left))))
            why = f" ({some(causes, 2)})" if causes else ""
            self._say(f"{some([each.node for each in left])} left service{why}.")
        if back:
            self._say(f"{some([each.node for each in back])} returned to service.")

    def _catch_up(self, out_now: set[str]) -> None:
        """Read what supervisors have recorded. If the journal is unreadable, memory stands.

        A node that is in service is forgotten once the journal has its return.
        """
        with suppress(InputError):
            for each in self._journal.database.latest_of_nodes_down(and_of=out_now.union(self._latest)):
                if each.node not in self._latest or each.at > self._latest[each.node].at:
                    self._latest[each.node] = each
                is_back = each.kind is NodeEventKind.UP and each.node not in out_now
                if is_back and self._latest[each.node] == each:
                    del self._latest[each.node]

    def _since(self, node: str, seen: ClusterObservation) -> float:
        """When the node left service.

        It is always before this observation, so that a node that was out when the watch began is no failure
        within it.
        """
        back_at = self._latest[node].at if node in self._latest else 0.0
        key = seen.out_since.get(node, seen.at)
        return max(min(key, seen.at - _JUST_BEFORE_S), back_at + _JUST_BEFORE_S)

    def _watched(self, seen: ClusterObservation) -> WatchSpan:
        if self._watch is None or not 0 <= seen.at - self._watch.last_at <= self._longest_gap_s:
            self._watch = WatchSpan(secrets.token_hex(12), seen.at, seen.at, 0)
        self._watch = replace(self._watch, last_at=seen.at, nodes=len(seen.snapshot.nodes))
        return self._watch
