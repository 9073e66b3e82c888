"""What `spareplan runs` shows of a run and asks of it, from outside its supervisor."""

from __future__ import annotations

import heapq
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from spareplan.control.supervisor.account import (
    GenerationProgress,
    InterruptionAccount,
    LostTime,
    account_of,
    timeline_of,
)
from spareplan.control.supervisor.stops import USER_ENDINGS
from spareplan.engines.runs.catalog import StoredRun
from spareplan.engines.runs.history import RunHistory
from spareplan.engines.runs.logs import MOST_FOLLOWED, LogLine
from spareplan.engines.runs.roster import Exclusion, Roster
from spareplan.engines.runs.stacks import HangStacks
from spareplan.system.errors import InputError, quoted, suggest


class RunPhase(StrEnum):
    """Where a run is in its life."""

    QUEUED = "queued"
    RUNNING = "running"
    STALLED = "stalled"
    UNSUPERVISED = "unsupervised"
    """It has not ended, and nothing watches it, so whether it works is unknown."""
    FINISHED = "finished"
    CANCELLED = "cancelled"
    """A person ended it."""
    FAILED = "failed"
    """Any other end with a status other than 0, such as running out of time."""


@dataclass(frozen=True)
class RunOverview:
    """One run's state and account."""

    run: str
    name: str
    state: RunPhase
    ended: bool
    exit_status: int | None
    reason: str
    """How it ended, or why no work is being done."""
    generations: int
    retries: int
    folder: Path | None
    workers: int
    submitted_at: float | None
    step: int | None
    """The last that was printed."""
    wall_s: float | None
    queued_s: float | None
    goodput: float | None
    lost_s: LostTime
    interruptions: tuple[InterruptionAccount, ...]
    excluded: tuple[Exclusion, ...]


@dataclass(frozen=True)
class RunReview(RunOverview):
    """All that `runs show` and the run's page tell of one run."""

    nodes: tuple[str | None, ...]
    """By rank, as they are now or were at the end. None for a rank that has no node."""
    timeline: tuple[GenerationProgress, ...]
    stacks: tuple[HangStacks, ...]


@dataclass(frozen=True)
class RunListing:
    """A user's runs, oldest first."""

    runs: list[RunOverview]


@dataclass(frozen=True)
class RequestResult:
    """What `runs evict` or `runs cancel` did, or in a dry run would do."""

    run: str
    done: bool
    reason: str


def overview_of(run: StoredRun) -> RunOverview:
    return _overview(run, run.roster(), run.history(), time.time())


def review_of(run: StoredRun) -> RunReview:
    roster, history, now = run.roster(), run.history(), time.time()
    overview = _overview(run, roster, history, now)
    timeline = timeline_of(history, history.written_at or now, failed=bool(overview.exit_status))
    return RunReview(
        **vars(overview),
        nodes=tuple(None if post.lost else post.node for post in roster.posts),
        timeline=tuple(timeline),
        stacks=tuple(run.stacks()),
    )


def _overview(run: StoredRun, roster: Roster, history: RunHistory, now: float) -> RunOverview:
    ending, until = roster.ending, now
    if ending:
        state, reason = RunPhase.FAILED if ending.status else RunPhase.FINISHED, ending.reason
        if ending in USER_ENDINGS:
            state = RunPhase.CANCELLED
        until = history.written_at
    elif not run.is_supervised():
        state = RunPhase.UNSUPERVISED
        reason = f"It has no supervisor. {_how_to_supervise(run)}"
        until = history.written_at or until
    elif not roster.posts and not roster.generation:
        state, reason = RunPhase.QUEUED, "It waits for its nodes."
    else:
        state = RunPhase.STALLED if history.stalled else RunPhase.RUNNING
        reason = f"No work is being done: {history.stalled}." if history.stalled else ""
        # The steps are known only up to the supervisor's last write.
        until = history.written_at or until
    account = account_of(history, until, failed=bool(ending and ending.status))
    return RunOverview(
        run=run.spec.id,
        name=run.spec.name,
        state=state,
        ended=ending is not None,
        exit_status=ending.status if ending else None,
        reason=reason,
        generations=roster.generation,
        retries=roster.retries,
        folder=run.folder,
        workers=run.spec.workers,
        submitted_at=history.submitted_at,
        step=next(
            (
                each.steps.last
                for each in reversed(history.generations)
                if each.steps and not each.steps.in_epochs
            ),
            None,
        ),
        excluded=roster.excluded,
        **vars(account),
    )


def _how_to_supervise(run: StoredRun) -> str:
    if run.folder is None:
        return "Check that the cluster's `spareplan serve` is running, with kubernetes.mode set to act."
    return f"Start one with `spareplan run --attach {run.spec.id}`."


def merged_logs(run: StoredRun, ranks: Sequence[int], generation: int | None) -> Iterator[LogLine]:
    """The ranks' lines, by time. With no ranks given: all, or of a large run the first and the last."""
    workers = run.spec.workers
    if wrong := [rank for rank in ranks if rank >= workers]:
        raise InputError(f"{run.spec.id} has no rank {wrong[0]}", hint=f"Its last rank is {workers - 1}.")
    if run.spec.batch and ranks and 0 not in ranks:
        raise InputError(
            f"{run.spec.id} is a submitted script, whose tasks all write to one log",
            hint="Leave out --rank. To tell the tasks apart, give the script's srun --label.",
        )
    chosen = sorted(set(ranks)) or (range(workers) if workers <= MOST_FOLLOWED else (0, workers - 1))
    lines = heapq.merge(*map(run.log, chosen), key=lambda line: line.at or 0.0)
    return (line for line in lines if generation in (None, line.generation))


def evict(run: StoredRun, node: str, *, dry_run: bool) -> RequestResult:
    """Have a working node give its rank to a spare after a save, and stay out of the run."""
    roster, spec = run.roster(), run.spec
    if roster.ending:
        raise InputError(f"{spec.id} has ended", hint="`spareplan runs list` shows the runs.")
    working = [post.node for post in roster.posts if not post.lost]
    if node not in working:
        hint = suggest(node, working) if working else "It has no nodes yet."
        raise InputError(f"{quoted(node)} has no rank in {spec.id}", hint=hint)
    if not run.is_supervised():
        hint = _how_to_supervise(run)
        raise InputError(f"{spec.id} has no supervisor, so nothing would swap a spare in", hint=hint)
    if not dry_run:
        run.evict(node)
    save = (
        "after a save"
        if spec.checkpoint_signal
        else "with no new save, as the run has no --checkpoint-signal"
    )
    rank = next(rank for rank, post in enumerate(roster.posts) if post.node == node and not post.lost)
    will = "would" if dry_run else "will"
    reason = f"{node} {will} give rank {rank} to another node as soon as there is one, {save}."
    return RequestResult(spec.id, not dry_run, reason)
