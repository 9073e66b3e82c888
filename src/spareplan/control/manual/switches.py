"""Resetting the breaker, and what a pause would do."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from spareplan.control.attention import held_by_the_breaker
from spareplan.control.attention_sources import is_watched, read_open_incidents
from spareplan.control.manual.results import ChangeResult, needless, previewed
from spareplan.control.remediation.history import last_reset
from spareplan.fleet.snapshot import NodeState, Snapshot
from spareplan.health.decisions.incidents import Incident
from spareplan.health.drain_reasons import parse_drain_reason
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import BreakerResetEvent
from spareplan.system.errors import InputError
from spareplan.system.words import count, some


@dataclass(frozen=True)
class BreakerReset(ChangeResult):
    """What a reset of the breaker did, or would do."""

    nodes: int
    """Those that are out, and no longer count."""


def plan_reset(
    snapshot: Snapshot,
    excused: Collection[tuple[str, int]],
    incidents: Iterable[Incident],
    by: str,
    *,
    dry_run: bool,
) -> tuple[BreakerReset, BreakerResetEvent | None]:
    """The answer, and the event that carries the reset out if there is anything to do."""
    out = (node for node in snapshot.nodes if node.state is not NodeState.UP)
    drains = sorted((node.name, mark.opened_at) for node in out if (mark := parse_drain_reason(node.reason)))
    nodes = tuple(node for node, _ in drains)
    if all(drain in excused for drain in drains):
        return BreakerReset(False, False, "Nothing changes: the breaker counts no node.", len(nodes)), None
    held = [node for it in incidents if held_by_the_breaker(it, engine_answers=True) for node in it.nodes]
    effect = "As many again may then be drained" + (f", beginning with {some(held)}." if held else ".")
    counted = f"the {count(len(nodes), 'node')} out of service"
    if dry_run:
        return BreakerReset(
            False, True, f"The breaker will stop counting {counted}. {effect}", len(nodes)
        ), None
    text = f"{by} reset the breaker, which no longer counts {counted}."
    event = BreakerResetEvent(text=text, drains=tuple(drains), nodes=nodes)
    return BreakerReset(True, False, f"{text} {effect}", len(nodes)), event


def reset_through_journal(
    journal: JournalDatabase, snapshot: Snapshot, by: str, now: float, *, dry_run: bool
) -> BreakerReset:
    """Reset the breaker of the `serve` that reads this journal."""
    if not is_watched(journal, now):
        raise InputError(
            "no `spareplan serve` is writing to this journal, so none would see the reset",
            path=journal.path,
            hint="Check --cluster and the user, or reset it on the dashboard.",
        )
    last, (incidents, _) = last_reset(journal), read_open_incidents(journal)
    result, event = plan_reset(
        snapshot, frozenset(last.drains if last else ()), incidents, by, dry_run=dry_run
    )
    if event:
        journal.add([event])
    return result


def preview_pause(*, paused: bool, wanted: bool, advised: int) -> ChangeResult:
    """`advised` is the number of steps that the controller would take now, if it acted."""
    if paused == wanted:
        return needless(f"Nothing changes: the controller is {'already' if paused else 'not'} paused.")
    if wanted:
        return previewed(
            "This will pause the controller. It then only advises: it drains no node, moves no job, and asks "
            "no job to save, even if cooling fails. Runs still swap their spares in."
        )
    waiting = f" It has {count(advised, 'step')} to take at once." if advised else ""
    return previewed(f"This will let the controller act again, as far as the cluster file allows.{waiting}")
