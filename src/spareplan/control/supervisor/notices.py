"""What a run's owner should hear of, though the supervisor changes nothing for it."""

from __future__ import annotations

from collections.abc import Iterator

from spareplan.control.supervisor.preflight import unsettled_failures
from spareplan.control.supervisor.roster_edits import name_ranks
from spareplan.control.supervisor.state import RunState
from spareplan.formats import hostlist
from spareplan.system.words import duration

_LISTENER_S = 20.0
"""How long a program that prints no step has to install its handler before that is remarked on."""
_STEPPING_S = 5.0
"""The same, from its first step. A program that crashes there shows no handler while it exits."""


def notices(run: RunState) -> Iterator[tuple[object, str]]:
    """Each notice that holds now, with a key that stays the same for as long as it is the same news."""
    spec, roster = run.spec, run.roster
    details = {rank: run.detail(rank) for rank in run.running}
    is_stepping = run.steps is not None and run.steps.last_at - run.steps.first_at >= _STEPPING_S
    has_begun = is_stepping or run.seen.at - roster.started_at >= _LISTENER_S
    if details and has_begun and all(each.listens is False for each in details.values()):
        yield (
            "listener",
            (
                f"So far no process handles {spec.checkpoint_signal}, "
                "so a drain or the time limit would save nothing. "
                "Add a handler, or the callback in spareplan.training for your trainer."
            ),
        )
    if roster.deadline and not spec.checkpoint_signal and (spec.checkpoints or spec.continuations):
        yield "limit", "With no --checkpoint-signal, the work since the last save is lost at the time limit."
    for rank, detail in details.items():
        if detail.progress and detail.progress.nan_line:
            yield (
                ("nan", roster.generation),
                (
                    f"Rank {rank} printed {detail.progress.nan_line}. Only saved weights that are not finite "
                    f"roll the run back{'' if spec.checkpoints else ', and that takes --checkpoints'}."
                ),
            )
        if detail.start and detail.start.why_cold:
            yield (
                ("cold", detail.start.why_cold),
                f"Rank {rank} started cold: {detail.start.why_cold.rstrip('.')}.",
            )
    if run.running and (failed := unsettled_failures(run)):
        nodes = hostlist.compress([each.node for each in failed])
        yield (
            ("preflight", nodes, roster.generation),
            (
                f"The preflight command has passed on no node since it began to fail, so it may be broken. "
                f"The run keeps {nodes}, but gives no work to a node until it passes there. "
                f"On {failed[0].node} it {failed[0].failure}."
            ),
        )
    if run.keeper:
        yield from ((note, note) for note in (*run.keeper.notes, run.keeper.error) if note)


def stall_reason(run: RunState) -> str | None:
    """Why no work is being done, in a few words, or None if the workers should be at it."""
    roster = run.roster
    if roster.closing or roster.ending:
        return None
    if not run.posts:
        return "waiting for nodes"
    if roster.node_tests.pairs and not run.running:
        return "testing the nodes in pairs"
    is_short = run.spec.preflight and len(run.running) < len(run.posts)
    if is_short and (unproven := sorted(node for node in run.intended.nodes if not run.is_proven(node))):
        return f"the preflight command has yet to pass on {hostlist.compress(unproven)}"
    if lost := sorted(run.layout.lost):
        return f"no spare for {name_ranks(lost)}"
    if delays := run.seen.not_started:
        others = f" (one of {len(delays):,})" if len(delays) > 1 else ""
        return f"rank {min(delays)}{others} has not started: {delays[min(delays)]}"
    if len(run.running) == len(run.posts):
        return None
    if run.unfenced:
        return f"{name_ranks(sorted(run.unfenced))} may still run on a lost node"
    if roster.crash:
        return "a worker failed, and not every node has answered"
    if run.seen.at < roster.retry_at:
        return f"retry {roster.retries} waits {duration(roster.retry_at - roster.changed_at)}"
    if roster.prepare:
        return (
            "the checkpoint cannot be restored"
            if run.keeper and run.keeper.error
            else "finding the newest good save"
        )
    return "waiting for workers to stop"
