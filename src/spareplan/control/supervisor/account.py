"""A run's account: its goodput, and where the rest of its time went.

Goodput is the time spent on steps that were kept, over the wall time from the first allocation. A
generation's steps are kept up to the step from which a later one went on. Within a generation, all steps are
taken to last equally long. What the workers' output does not show is None, never zero.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from spareplan.engines.runs.detail import Steps
from spareplan.engines.runs.history import Cause, Generation, RunHistory
from spareplan.engines.runs.spec import RunSpec
from spareplan.journal.events import GenerationEvent
from spareplan.system.words import duration

_PLANNED = (Cause.DRAIN, Cause.EVICTION, Cause.DEFRAGMENTATION, Cause.RENEWAL, Cause.SLOW, Cause.TIME_LIMIT)


@dataclass(frozen=True)
class LostTime:
    """Seconds in which no kept step was made. With the kept steps, they add up to the wall time."""

    queue: float | None = None
    """Waiting for nodes, after the first allocation."""
    start: float | None = None
    """From the first allocation until the first generation trains."""
    noticing: float | None = None
    """From the last step before a failure until the supervisor stopped the workers."""
    restart: float | None = None
    redone: float | None = None
    """On steps that were not kept."""
    saving: float | None = None
    """None if saves cannot be seen, and their time then counts as that of steps."""
    other: float | None = None
    """After the last step of all."""


@dataclass(frozen=True)
class InterruptionAccount:
    """One interruption, and what it cost."""

    cause: Cause
    node: str | None
    evidence: str
    at: float
    generation: int
    restart_s: float | None
    """From the stop until training went on, without the wait for nodes."""


@dataclass(frozen=True)
class RunAccount:
    """The measured time of one run."""

    wall_s: float | None
    goodput: float | None
    lost_s: LostTime
    interruptions: tuple[InterruptionAccount, ...]
    queued_s: float | None
    """Before the first allocation, which is no part of the wall time."""


class TimeUse(StrEnum):
    """What a run's time was spent on: kept steps, or a field of `LostTime`."""

    KEPT = "kept"
    QUEUE = "queue"
    START = "start"
    NOTICING = "noticing"
    RESTART = "restart"
    REDONE = "redone"
    SAVING = "saving"
    OTHER = "other"
    UNKNOWN = "unknown"
    """The workers ran, and their output does not show whether that made steps that were kept."""


@dataclass(frozen=True)
class TimeSpan:
    """A stretch of a run's wall time. One of steps includes the saves between them."""

    use: TimeUse
    from_at: float
    until_at: float


@dataclass(frozen=True)
class GenerationProgress:
    """How far one start of the workers got."""

    number: int
    started_at: float
    stopped_at: float | None
    checkpoint: str
    """The save that it was given."""
    saved_at: float | None
    from_step: int | None
    """The step after which it went on. Like the next two, None if it showed no steps, or only epochs."""
    last_step: int | None
    kept_step: int | None
    """The last of its steps that was kept. None too where that cannot be told."""
    spans: tuple[TimeSpan, ...]
    """From the stop of the generation before. The last generation's go on to the end of the run."""


def account_of(history: RunHistory, now: float, *, failed: bool = False) -> RunAccount:
    """The account until `now`. A run that `failed` loses its steps since its last save."""
    generations, until = history.generations, history.ended_at or now
    interruptions = tuple(
        InterruptionAccount(
            it.cause, it.node, it.evidence, it.at, it.generation, restart_s(history, it.generation)
        )
        for it in history.interruptions
    )
    if history.submitted_at is None or history.allocated_at is None:
        queued_s = history.submitted_at and until - history.submitted_at
        return RunAccount(None, None, LostTime(), interruptions, queued_s)
    wall_s, queued_s = until - history.allocated_at, history.allocated_at - history.submitted_at
    queue_s = sum(each.queued_s for each in generations) + _waiting_s(history, until)
    trained = [(each, each.steps) for each in generations if each.steps and each.steps.stride]
    if not trained or wall_s <= 0:
        return RunAccount(wall_s, None, LostTime(queue_s), interruptions, queued_s)

    causes = {each.generation: each.cause for each in history.interruptions}
    sees_saves = any(each.saved_at for each in generations)
    stepping_s = saving_s = noticing_s = other_s = 0.0
    for generation, steps in trained:
        stepping_s += _stepping_s(generation, steps)
        saving_s += steps.saving_s
        after_s = max(0.0, (generation.stopped_at or until) - steps.last_at)
        if (cause := causes.get(generation.number)) is None:
            other_s += after_s
        elif cause in _PLANNED and sees_saves:
            saving_s += after_s
        else:
            noticing_s += after_s
    last = generations[-1]
    if last.stopped_at and last.number not in causes:
        other_s += until - last.stopped_at
    first = generations[0]
    start_s = _training_from(first) or first.stopped_at or until
    start_s = max(0.0, start_s - history.allocated_at - first.queued_s)
    restarts_s = max(0.0, wall_s - stepping_s - saving_s - noticing_s - other_s - start_s - queue_s)
    kept_s = _kept_s(trained, sees_saves=sees_saves, failed=failed)
    redone_s = None if kept_s is None else stepping_s - kept_s
    lost = LostTime(
        queue_s, start_s, noticing_s, restarts_s, redone_s, saving_s if sees_saves else None, other_s
    )
    return RunAccount(
        wall_s, None if kept_s is None else min(1.0, kept_s / wall_s), lost, interruptions, queued_s
    )


def timeline_of(history: RunHistory, now: float, *, failed: bool = False) -> list[GenerationProgress]:
    """The wall time of `account_of`, in order of time and without gaps."""
    until, causes = history.ended_at or now, {each.generation: each.cause for each in history.interruptions}
    sees_saves, shares = (
        any(each.saved_at for each in history.generations),
        _shares_of(history, failed=failed),
    )
    timeline, at = [], _accounted_from(history)
    for each in history.generations:
        steps, share = each.steps if each.steps and each.steps.stride else None, shares.get(each.number)
        stopped_at, cause = each.stopped_at or until, causes.get(each.number)
        starting = TimeUse.START if each.number == 1 else TimeUse.RESTART
        ends = [(starting, each.started_at - each.queued_s), (TimeUse.QUEUE, each.started_at)]
        if steps and (began_at := _training_from(each)) is not None:
            kept_until = began_at + (steps.last_at - began_at) * (share or 0.0)
            stopping = TimeUse.SAVING if cause in _PLANNED and sees_saves else TimeUse.NOTICING
            ends += [
                (starting, began_at),
                (TimeUse.KEPT, kept_until),
                (TimeUse.UNKNOWN if share is None else TimeUse.REDONE, steps.last_at),
                (stopping if cause else TimeUse.OTHER, stopped_at),
            ]
        else:
            ends.append((starting if shares else TimeUse.UNKNOWN, stopped_at))
        if each is history.generations[-1]:
            after = TimeUse.RESTART if cause else TimeUse.OTHER
            ends += [(after, until - _waiting_s(history, until)), (TimeUse.QUEUE, until)]
        spans: list[TimeSpan] = []
        for use, end_at in ends:
            # Steps are timed by a node's clock, and stops by the supervisor's.
            if (end_at := min(end_at, until)) > at:
                joined = bool(spans) and spans[-1].use is use
                spans.append(TimeSpan(use, spans.pop().from_at if joined else at, end_at))
                at = end_at
        first = last = kept = None
        if steps and not steps.in_epochs:
            first, last = steps.first - steps.stride, steps.last
            kept = None if share is None else round(first + share * (last - first))
        timeline.append(
            GenerationProgress(
                each.number,
                each.started_at,
                each.stopped_at,
                each.checkpoint,
                each.saved_at,
                first,
                last,
                kept,
                tuple(spans),
            )
        )
    return timeline


def generation_events(
    history: RunHistory, spec: RunSpec, now: float, *, failed: bool = False
) -> Iterator[GenerationEvent]:
    """Each generation's figures as the journal keeps them. One that still runs has those until `now`."""
    until, interruptions = history.ended_at or now, {each.generation: each for each in history.interruptions}
    shares, at = _shares_of(history, failed=failed), _accounted_from(history)
    waits = {each.number - 1: each.queued_s for each in history.generations}
    for each in history.generations:
        stop, stopped_at = interruptions.get(each.number), each.stopped_at or until
        wall_until = max(at, stopped_at, until if each is history.generations[-1] else 0.0)
        kept_s = redone_s = None
        if each.steps and each.number in shares:
            stepping_s = _stepping_s(each, each.steps)
            kept_s, redone_s = stepping_s * shares[each.number], stepping_s * (1 - shares[each.number])
        elif shares and _training_from(each) is None:
            kept_s = 0.0
        yield GenerationEvent(
            run=spec.id,
            generation=each.number,
            name=spec.name,
            allocated_at=history.allocated_at,
            workers=spec.workers,
            noticing_s=max(0.0, stopped_at - each.steps.last_at) if each.steps else None,
            ran_s=stopped_at - each.started_at,
            cause=str(stop.cause) if stop else None,
            node=stop.node if stop else None,
            restart_s=restart_s(history, each.number),
            waited_s=waits.get(each.number),
            redone_s=redone_s,
            wall_s=wall_until - at,
            kept_s=kept_s,
            text=f"Generation {each.number} ran for {duration(stopped_at - each.started_at)}.",
            at=stopped_at,
            key=each.number,
        )
        at = wall_until


def restart_s(history: RunHistory, number: int) -> float | None:
    """From the stop of a generation until the next one trained, if it did."""
    index = number - history.generations[0].number if history.generations else -1
    if not 0 <= index < len(history.generations) - 1:
        return None
    stopped_at, following = history.generations[index].stopped_at, history.generations[index + 1]
    resumed_at = _training_from(following)
    return max(0.0, resumed_at - stopped_at - following.queued_s) if resumed_at and stopped_at else None


def _waiting_s(history: RunHistory, until: float) -> float:
    """The wait for nodes since the last generation started."""
    return history.queued_s + (until - history.waiting_since if history.waiting_since else 0.0)


def _accounted_from(history: RunHistory) -> float:
    """The first allocation, or the first start that is known if earlier generations are not."""
    first = history.generations[0] if history.generations else None
    if first and (first.number > 1 or history.allocated_at is None):
        return first.started_at
    return history.allocated_at or 0.0


def _shares_of(history: RunHistory, *, failed: bool) -> dict[int, float]:
    trained = [(each, each.steps) for each in history.generations if each.steps and each.steps.stride]
    return _kept_shares(trained, sees_saves=any(it.saved_at for it in history.generations), failed=failed)


def _training_from(generation: Generation) -> float | None:
    """When its first step began. The first line of progress comes only after that step."""
    steps = generation.steps
    if steps is None or not steps.stride:
        return None
    return max(generation.started_at, steps.first_at - steps.stride * (steps.step_s or 0.0))


def _stepping_s(generation: Generation, steps: Steps) -> float:
    return max(0.0, steps.last_at - (_training_from(generation) or steps.last_at) - steps.saving_s)


def _kept_s(trained: Sequence[tuple[Generation, Steps]], *, sees_saves: bool, failed: bool) -> float | None:
    shares = _kept_shares(trained, sees_saves=sees_saves, failed=failed)
    if len(shares) < len(trained):
        return None
    return sum(_stepping_s(generation, steps) * shares[generation.number] for generation, steps in trained)


def _kept_shares(
    trained: Sequence[tuple[Generation, Steps]], *, sees_saves: bool, failed: bool
) -> dict[int, float]:
    """The share of its steps that each generation kept, back to the last of which that cannot be told."""
    shares = {}
    went_on_from: int | None = None  # The lowest step from which any later generation went on.
    for index, (generation, steps) in reversed(list(enumerate(trained))):
        before = steps.first - steps.stride
        following = trained[index + 1] if index + 1 < len(trained) else None
        # A program that resumes from a save, and yet counts from the start again, has no numbers to go by.
        recounts = following and following[0].checkpoint and following[1].first <= 2 * following[1].stride
        if following is None and not (failed and sees_saves):
            share = 1.0
        elif (
            following
            and steps.numbered
            and following[1].numbered
            and not recounts
            and went_on_from is not None
        ):
            share = (went_on_from - before) / (steps.last - before)
        elif sees_saves:
            began_at = _training_from(generation) or steps.first_at
            share = ((generation.saved_at or began_at) - began_at) / max(steps.last_at - began_at, 1e-9)
        else:
            break
        shares[generation.number] = min(1.0, max(0.0, share))
        went_on_from = before if went_on_from is None or recounts else min(went_on_from, before)
    return shares
