"""Draining a node, returning it, and evicting it from a run.

A person's word stands whether or not `serve` may act by itself, and during a pause. A drain by hand does not
have Spareplan's drain reason, so `serve` neither repairs nor returns that node.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from spareplan.control.inventory.stock import check_lengths
from spareplan.control.manual.results import ChangeResult, ManualNodeEvent, done, needless, previewed
from spareplan.control.nodes.lookup import no_such_node, resolve_node
from spareplan.control.supervisor.finding import ids_of
from spareplan.control.supervisor.overview import evict
from spareplan.engines.remediation import Remediator
from spareplan.engines.runs.catalog import FolderCatalog, RunCatalog
from spareplan.fleet.snapshot import JobState, Node, NodeState, Snapshot
from spareplan.health.decisions.facility import EQUIPMENT
from spareplan.health.drain_reasons import RepairStage, parse_drain_reason, without_marks
from spareplan.journal.writer import Journal
from spareplan.system.errors import InputError, quoted, suggest
from spareplan.system.words import printable, some

_UNDER_REPAIR = (RepairStage.RESETTING, RepairStage.REBOOTING, RepairStage.TESTING)


def drain_node(
    remediator: Remediator,
    journal: Journal,
    snapshot: Snapshot,
    name: str,
    why: str,
    by: str,
    *,
    dry_run: bool,
) -> ChangeResult:
    """Have the node take no new work. Its jobs are not stopped."""
    check_lengths(reason=why)
    if not why.strip():
        raise InputError("a drain needs a reason", hint="Say why, for whoever finds the node drained.")
    node = _find(snapshot, name)
    if node.state is not NodeState.UP:
        return needless(f"Nothing changes: {node.name} is {_state_of(node)}.")
    _check_rights(remediator)
    effect = f"{_effect_on_jobs(snapshot, node)} It stays out until a person returns it."
    if dry_run:
        return previewed(f"This will drain {node.name}, so that it takes no new work. {effect}")
    # Slurm strips quotes from a reason, and ends it with [user@time].
    reason = re.sub(r'["\[\]]', "", printable(f"Drained by {by}: {why.strip()}"))
    _check_changed(node, remediator.drain([node], reason))
    text = f"{by} drained {node.name}: {why.strip()}"
    journal.record(ManualNodeEvent(kind="manual-drain", node=node.name, by=by, text=text))
    return done(f"{node.name} is drained. {effect}")


def return_node(
    remediator: Remediator, journal: Journal, snapshot: Snapshot, name: str, by: str, *, dry_run: bool
) -> ChangeResult:
    """Put the node back in service, whoever took it out. That ends its incident."""
    node = _find(snapshot, name)
    if node.state is NodeState.UP:
        return needless(f"Nothing changes: {node.name} is in service.")
    _check_rights(remediator)
    if dry_run:
        return previewed(
            f"This will return {node.name} to service, untested, and jobs may start on it at once. "
            f"It is {_state_of(node)}. {_caution(node)}".strip()
        )
    _check_changed(node, remediator.resume([node]))
    text = f"{by} returned {node.name} to service."
    journal.record(ManualNodeEvent(kind="manual-return", node=node.name, by=by, text=text))
    return done(f"{node.name} is returned, and is in service once it answers the scheduler.")


def evict_node(
    runs: RunCatalog, journal: Journal, snapshot: Snapshot, run: str, node: str, by: str, *, dry_run: bool
) -> ChangeResult:
    """As `runs evict`, for a job that the scheduler lists. Its id is never taken for a folder's path."""
    jobs = [job.id for job in snapshot.jobs if job.state is JobState.RUNNING]
    if run not in jobs:
        hint = suggest(run, jobs) if jobs else "No job is running."
        raise InputError(f"no job {quoted(run)} is running", hint=hint)
    if isinstance(runs, FolderCatalog):
        stored = next((it for it in runs.runs() if it.spec.id in ids_of(run)), None)
    else:
        stored = runs.find(run)
    if stored is None:
        raise InputError(
            f"job {quoted(run)} is no run of the user that `spareplan serve` runs as",
            hint="Ask its owner, or drain the node: a run then swaps a spare in too.",
        )
    if any(each.node == node for each in stored.roster().excluded):
        return needless(f"Nothing changes: {node} is kept out of {run} already.")
    effect = f"{evict(stored, node, dry_run=dry_run).reason} It stays in service for other jobs."
    if dry_run:
        return previewed(effect)
    text = f"{by} evicted {node} from {stored.spec.name or run}."
    journal.record(ManualNodeEvent(kind="manual-evict", node=node, by=by, run=run, text=text))
    return done(effect)


def _find(snapshot: Snapshot, name: str) -> Node:
    nodes = {node.name: node for node in snapshot.nodes}
    if (found := resolve_node(name, nodes)) is None:
        raise no_such_node(name, nodes)
    return nodes[found]


def _state_of(node: Node) -> str:
    why = without_marks(node.reason).rstrip(".")
    return f"{node.state} ({why})" if why else str(node.state)


def _check_rights(remediator: Remediator) -> None:
    try:
        remediator.check_rights()
    except InputError as error:
        raise InputError(
            "Spareplan may not drain or return nodes here",
            hint="That takes administrator rights on Slurm, and kubernetes.mode set to act on Kubernetes.",
        ) from error


def _check_changed(node: Node, changed: Iterable[str]) -> None:
    if node.name not in changed:
        raise InputError(f"{node.name} has just changed, so it was left alone", hint="Look at it again.")


def _effect_on_jobs(snapshot: Snapshot, node: Node) -> str:
    jobs = [job for job in snapshot.jobs if job.state is JobState.RUNNING and node.name in job.nodes]
    if not jobs:
        return "No job runs on it."
    names = some([job.name or job.id for job in jobs], 3)
    if all(node.name in job.spare_nodes for job in jobs):
        return f"{names} loses it as a spare."
    if any(job.spare_nodes for job in jobs):
        return f"{names} works on it, and restarts with a spare in its place."
    return f"{names} works on it, and has no spare. A run looks for another node, and any other job goes on."


def _caution(node: Node) -> str:
    reason = parse_drain_reason(node.reason)
    if reason is None:
        return "Spareplan did not take it out by itself."
    if reason.stage in _UNDER_REPAIR:
        return f"Spareplan is still {reason.stage} it, which could end a job that starts there."
    if reason.subject.kind in EQUIPMENT:
        return f"It is out because of {reason.subject}, so make sure that its rack is safe."
    return "Its incident ends. It is drained again if a fault still shows."
