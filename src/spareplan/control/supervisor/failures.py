"""What a run does when its workers crash, hang, or save weights that are not finite.

After a crash or a hang, all workers stop and every agent must answer, since a dead node explains everything.
Then the first failure is told from its echoes:

- A node whose log shows a hardware error, or that fails first twice with no progress between, gives its rank
  to a spare. It is on trial until the run makes progress, and is cleared if the failure follows the rank.
- If no rank stands out, the run may test its nodes in pairs.
- Anything else is the program's own, and uses a retry. Progress gives all retries back.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from spareplan.control.supervisor import pair_tests
from spareplan.control.supervisor.roster_edits import (
    Transition,
    end_after_last_save,
    lose_ranks,
    name_ranks,
    with_halted,
    without_blame,
)
from spareplan.control.supervisor.state import RunState
from spareplan.engines.runs.history import Cause, Interruption
from spareplan.engines.runs.protocol import WorkerState
from spareplan.engines.runs.roster import Crash, Ending, Exclusion, LastFailure, Milestone, Roster
from spareplan.health.sources.job_log import JobLogKind, judge_job_log
from spareplan.journal.events import RunEventKind
from spareplan.system.units import HOUR
from spareplan.system.words import count, duration

_BACK_OFF_S = (0.0, 2.0, 8.0, 32.0, 128.0, 300.0)
_MOST_HARDWARE_SWAPS = 2
"""For one rank with no progress. The same error on a third node is not the hardware's."""
_TASK_FAILED = re.compile(r"srun: error: (\S+): tasks? [\d,-]+: ")
_DYING_S = 30.0
"""How long a program may take to exit after the save that it makes on an error."""
_SILENT_PROGRESS_S = HOUR
"""A program that shows no progress at all is taken to have made some after this long."""


@dataclass(frozen=True)
class FirstFailure:
    """The failure that the others followed."""

    rank: int
    """-1 if every failure is an echo, or no rank differs in a hang."""
    status: int
    kind: JobLogKind = JobLogKind.UNKNOWN
    line: str = ""
    signature: str = ""
    is_shared: bool = False
    """Other nodes fail in the same way by themselves, so it is not this node's."""


def halt_for_crash(run: RunState) -> Transition | None:
    crashes = {rank: report for rank, report in run.exits.items() if report.status}
    if not crashes or (run.roster.saving and run.roster.saving.signalled):
        return None
    roster = replace(with_halted(run, crashes), saving=None)
    if all(run.posts[rank].generation <= roster.shaken for rank in crashes):
        reason = f"Restarting {name_ranks(crashes)}, which crashed after losing a peer."
        return Transition(
            RunEventKind.HALT, reason, roster, interruption=Interruption(Cause.CRASH, None, reason)
        )
    rank = min(crashes, key=lambda rank: crashes[rank].exited_at)
    what = f"Rank {rank} on {run.posts[rank].node} ended with status {crashes[rank].status}"
    return Transition(
        RunEventKind.HALT,
        f"{what}; checking that every node is alive.",
        replace(roster, crash=roster.crash or Crash(rank, crashes[rank].status)),
        interruption=Interruption(Cause.CRASH, None, f"{what}."),
    )


def halt_for_hang(run: RunState) -> Transition | None:
    if run.hang is None or not run.running or run.hang.generation != run.roster.generation:
        return None
    roster = replace(with_halted(run, run.running), crash=Crash(run.hang.rank, 1, hung=True), saving=None)
    interruption = Interruption(Cause.HANG, None, run.hang.evidence)
    return Transition(RunEventKind.HANG, run.hang.evidence, roster, interruption=interruption)


def halt_for_stopped_agent(run: RunState) -> Transition | None:
    ranks = run.ranks_in(WorkerState.INTERRUPTED)
    if not (any(run.posts[rank].running for rank in ranks) or (ranks and run.roster.crash)):
        return None
    why = "agent was stopped or lost sight of the run's folder" if run.seen.launches_agents else "pod ended"
    reason = f"Restarting {name_ranks(ranks)}, whose {why}."
    interruption = Interruption(Cause.AGENT_STOPPED, None, reason)
    return Transition(RunEventKind.HALT, reason, without_blame(with_halted(run, ranks)), (), interruption)


def roll_back(run: RunState) -> Transition | None:
    """Go back to the last good save when a later one is not finite, and stop if that happens again."""
    bad = run.keeper.non_finite if run.keeper else None
    if bad is None or not (run.running or run.roster.closing):
        return None
    found = f"The weights in {bad.name} hold NaN or infinity"
    good = run.keeper.newest.name if run.keeper and run.keeper.newest else ""
    if run.roster.rolled_back:
        reason = f"{found}, as they did before the rollback, so the run stops."
        change = end_after_last_save(
            run, Ending(1, f"{reason} The last good save is {good}." if good else reason)
        )
        return replace(change, interruption=Interruption(Cause.NAN, None, reason))
    reason = f"{found}, so the run rolls back to {good or 'its last good save'}."
    reached = Milestone(run.milestone.step, None, bad.step)
    roster = without_blame(with_halted(run, run.running))
    roster = replace(roster, rolled_back=reached, saving=None, closing=None, prepare=0)
    return Transition(RunEventKind.ROLLBACK, reason, roster, (), Interruption(Cause.NAN, None, reason))


def note_progress(run: RunState) -> Transition | None:
    """Progress since a failure gives the retries back, and confirms that the nodes on trial were bad."""
    roster, now = run.roster, run.milestone
    if now.saved_at and not _has_outlived_its_save(run, now.saved_at):
        now = replace(now, saved_at=None)
    if roster.last_failure and is_beyond(now, roster.last_failure.reached):
        return Transition(None, "The run has made progress.", _after_progress(roster))
    if (bad := roster.rolled_back) and run.running and is_beyond(now, bad) and _has_saved_beyond(run, bad):
        return Transition(None, "The run has saved beyond its rollback.", replace(roster, rolled_back=None))
    return None


def _has_outlived_its_save(run: RunState, saved_at: float) -> bool:
    """Whether the workers went on after a save. One that a program makes as it crashes is no progress."""
    if run.steps:
        return run.steps.last_at > saved_at >= run.roster.started_at
    return len(run.running) == len(run.posts) and not run.exits and run.seen.at >= saved_at + _DYING_S


def is_beyond(now: Milestone, earlier: Milestone) -> bool:
    if now.step is not None and (earlier.step is None or now.step > earlier.step):
        return True
    if now.saved_step is not None:
        return earlier.saved_step is None or now.saved_step > earlier.saved_step
    return (now.saved_at or 0.0) > (earlier.saved_at or 0.0)


def _has_saved_beyond(run: RunState, bad: Milestone) -> bool:
    newest, steps = run.keeper.newest if run.keeper else None, run.steps
    if newest is None:
        return False
    if newest.step is not None and bad.saved_step is not None:
        return newest.step > bad.saved_step
    if steps is None or bad.step is None or not steps.step_s:
        return False
    # Saves without numbers: it must have been made after the printed steps passed those of the bad one.
    return (newest.saved_at or 0.0) > steps.last_at - (steps.last - bad.step) * steps.step_s


def _after_progress(roster: Roster) -> Roster:
    excluded = tuple(replace(each, on_trial_for=None) for each in roster.excluded)
    return replace(roster, retries=0, last_failure=None, excluded=excluded)


def judge_failure(run: RunState) -> Transition | None:
    """Once every agent has answered, blame a node, use a retry, or end the run."""
    crash = run.roster.crash
    alive = [rank for rank in run.assigned_ranks if not run.has_failed(run.posts[rank])]
    if crash is None or run.roster.node_tests.pairs or not run.answered(alive):
        return None
    first, lasted_s = first_failure(run, crash), run.seen.at - run.roster.started_at
    if _ran_long_unseen(run, first, lasted_s):
        run = replace(run, roster=_after_progress(run.roster))
    is_unexplained = first.rank < 0 and (crash.hung or first.kind is JobLogKind.ECHO)
    if is_unexplained and (testing := pair_tests.after_failure(run)):
        return testing
    last = run.roster.last_failure
    node = run.posts[first.rank].node if first.rank >= 0 and not first.is_shared else ""
    on_trial = [each for each in run.roster.excluded if node and each.on_trial_for == first.rank]
    is_hardware = bool(node) and first.kind is JobLogKind.HARDWARE
    is_repeat = last is not None and last.signature == first.signature
    if is_hardware:
        follows = is_repeat and len(on_trial) >= _MOST_HARDWARE_SWAPS
    else:
        # A node that was only suspected is cleared whatever the error says, since its words may vary.
        on_trial = [each for each in on_trial if not each.showed_hardware_error]
        follows = bool(on_trial)
    is_programs = follows or bool(last and last.is_programs and (is_repeat or not is_hardware))
    reached = _furthest(run.milestone, last.reached if last else Milestone())
    pairs_tested = crash.pairs_tested or bool(last and last.pairs_tested)
    failure = LastFailure(node, first.signature, lasted_s, reached, is_programs, pairs_tested)
    run = replace(run, roster=replace(run.roster, crash=None, last_failure=failure))
    if is_hardware and not is_programs:
        return _exclude(run, first, f"its log shows a hardware error: {first.line}")
    if node and last and last.node == node and not is_programs and _may_try_a_spare(run, first.rank):
        run = replace(run, roster=replace(run.roster, retries=run.roster.retries + 1))
        said = f": {first.line}" if first.line else ""
        return _exclude(
            run, first, f"it {'hung' if crash.hung else 'failed'} first twice with no progress{said}"
        )
    # A failure on several nodes at once clears every suspect too.
    cleared = on_trial if follows else []
    if first.is_shared and is_repeat:
        cleared = [each for each in run.roster.excluded if each.on_trial_for is not None]
    return _retry(run, crash, first, cleared)


def first_failure(run: RunState, crash: Crash) -> FirstFailure:
    """Tell the first failure from its echoes, by each worker's last output and the order of their exits."""
    reports = {rank: report for rank in run.assigned_ranks if (report := run.report(rank))}
    verdicts = {rank: judge_job_log(report.detail.tail) for rank, report in reports.items()}
    failed = sorted(
        (rank for rank, report in reports.items() if report.state is WorkerState.EXITED and report.status),
        key=lambda rank: (reports[rank].exited_at, rank != crash.rank),
    )
    hardware = [rank for rank in (*failed, *reports) if verdicts[rank].kind is JobLogKind.HARDWARE]
    if crash.hung and (run.spec.batch or not hardware):
        return FirstFailure(crash.rank, crash.status, signature="hang")
    if run.spec.batch and 0 in reports:
        return _first_task_failure(run, crash, reports[0].detail.tail)
    own = [rank for rank in failed if verdicts[rank].kind is not JobLogKind.ECHO]
    # The first to fail may still have been printing its error when an echo had it stopped.
    stopped = [rank for rank in reports if verdicts[rank].kind is JobLogKind.PROGRAM]
    if (rank := next(iter((*hardware, *own, *stopped)), None)) is None:
        return FirstFailure(-1, crash.status, JobLogKind.ECHO)
    verdict, status = verdicts[rank], reports[rank].status or crash.status
    if verdict.signature:
        alike = sum(each.signature == verdict.signature for each in verdicts.values())
    else:
        # An error that no rule knows, such as a script that is not there, is compared by its last line.
        last_lines = {
            each: (reports[each].status, reports[each].detail.tail.strip().rpartition("\n")[2])
            for each in failed
        }
        alike = (
            list(last_lines.values()).count(last_lines.get(rank, (0, ""))) if reports[rank].detail.tail else 1
        )
    is_shared = alike > 1 and (verdict.kind is not JobLogKind.HARDWARE or alike == len(reports))
    signature = verdict.signature or f"status {status}"
    return FirstFailure(rank, status, verdict.kind, verdict.line, signature, is_shared)


def _first_task_failure(run: RunState, crash: Crash, tail: str) -> FirstFailure:
    """For a batch script, whose output is that of all nodes. Only srun says which of them failed first.

    That is weaker evidence than a node's own log, so even a hardware error must come twice.
    """
    verdict, found = judge_job_log(tail), _TASK_FAILED.search(tail)
    nodes = [post.node for post in run.posts]
    rank = nodes.index(found[1]) if found and found[1] in nodes else 0 if len(nodes) == 1 else -1
    signature = verdict.signature or f"status {crash.status}"
    kind = JobLogKind.ECHO if verdict.kind is JobLogKind.ECHO else JobLogKind.UNKNOWN
    return FirstFailure(rank, crash.status, kind, verdict.line, signature)


def _ran_long_unseen(run: RunState, first: FirstFailure, lasted_s: float) -> bool:
    """Whether a program whose steps cannot be compared ran long, and did not just repeat its last failure."""
    last, steps = run.roster.last_failure, run.steps
    resumed_by_number = steps is not None and steps.numbered and steps.first > 2 * steps.stride
    if last is None or resumed_by_number or lasted_s < _SILENT_PROGRESS_S:
        return False
    return last.signature != first.signature or abs(lasted_s - last.lasted_s) > lasted_s / 10


def _furthest(one: Milestone, other: Milestone) -> Milestone:
    pairs = zip(vars(one).values(), vars(other).values(), strict=True)
    return Milestone(*(max((each for each in pair if each is not None), default=None) for pair in pairs))


def _may_try_a_spare(run: RunState, rank: int) -> bool:
    """A node that is only suspected keeps its rank unless another is at hand."""
    if run.roster.retries >= run.spec.retries:
        return False
    excluded = (*run.roster.excluded, Exclusion(run.posts[rank].node, ""))
    has_spare = rank in replace(run, roster=replace(run.roster, excluded=excluded)).replaceable
    return has_spare or (run.spec.lend_spares and run.spec.spares > 0)


def _exclude(run: RunState, first: FirstFailure, why: str) -> Transition:
    node = run.posts[first.rank].node
    excluded = (*run.roster.excluded, Exclusion(node, why, first.rank, first.kind is JobLogKind.HARDWARE))
    change = lose_ranks(
        replace(run, roster=replace(run.roster, excluded=excluded)), [first.rank], fence=False
    )
    reason = f"Keeping {node} (rank {first.rank}) out of the run, since {why.rstrip('.')}."
    return Transition(
        RunEventKind.EXCLUDE, reason, change.roster, (node,), Interruption(Cause.BAD_NODE, node, reason)
    )


def _retry(run: RunState, crash: Crash, first: FirstFailure, cleared: list[Exclusion]) -> Transition:
    roster, used = run.roster, run.roster.retries
    roster = replace(roster, excluded=tuple(each for each in roster.excluded if each not in cleared))
    rank = crash.rank if first.rank < 0 else first.rank
    what = "it hung" if crash.hung else f"rank {rank} ended with status {first.status}"
    said = f" Its last error: {first.line}" if first.line else ""
    nodes = tuple(each.node for each in cleared)
    clearing = (
        f" The failure came again on other nodes, so {', '.join(nodes)} is not to blame." if nodes else ""
    )
    if used >= run.spec.retries:
        after = f" after {count(used, 'retry', 'retries')}" if used else ""
        ending = Ending(
            first.status, f"The program failed{after}: {what}.{clearing}", rank if rank >= 0 else None
        )
        change = end_after_last_save(replace(run, roster=roster), ending)
    else:
        pause_s = _BACK_OFF_S[min(used, len(_BACK_OFF_S) - 1)]
        when = f", in {duration(pause_s)}" if pause_s else ""
        change = Transition(
            RunEventKind.RETRY,
            f"Every node is alive, so the program failed by itself: retry {used + 1} of {run.spec.retries}"
            f"{when}.{clearing}{said}",
            replace(roster, retries=used + 1, retry_at=run.seen.at + pause_s),
        )
    evidence = (
        None
        if crash.hung
        else f"Rank {rank} on {run.posts[rank].node} ended with status {first.status}.{said}"
    )
    return replace(
        change, interruption=Interruption(Cause.CRASH, None, evidence) if evidence else None, cleared=nodes
    )
