"""The hang detector: how long a run has made no progress, and whether its workers really stand still.

Progress is a counter that goes on in any worker's output, or a save. When there has been none for a while,
agents are asked for their workers' stacks, files and child processes.

| --hang-after D | The run restarts after |
|---|---|
| Given | D. Until a generation's steps have begun, or with a save open, the workers must also stand still. |
| Not given | Ten minutes and three times the longest gap seen, with every worker standing still |

Thinner evidence is reported, and restarts nothing. It does no I/O, and takes its time from the run's state.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from spareplan.control.supervisor.roster_edits import name_ranks
from spareplan.control.supervisor.state import RunState
from spareplan.engines.runs.detail import WorkerActivity
from spareplan.engines.runs.protocol import WorkerState
from spareplan.system.units import MINUTE
from spareplan.system.words import duration

LEAST_QUIET_S = 10 * MINUTE
GAPS = 3
_STILL_READINGS = 3
_ANSWER_S = 15.0
_WAITS_FOR_OTHERS = 0.5


@dataclass(frozen=True)
class HangFinding:
    """What the detector makes of one look."""

    wants_activity: bool = False
    suspicion: str = ""
    """Why the run seems hung, in a few words. Empty if it does not."""
    evidence: str = ""
    is_certain: bool = False
    """Whether the evidence is enough for a restart."""
    rank: int = -1
    """The one that differs."""
    stacks: Mapping[int, str] = field(default_factory=dict)


class RunHangDetector:
    """Watches one run. A new one begins its count anew, so a change of supervisor only delays a restart."""

    def __init__(self) -> None:
        self.longest_gap_s = 0.0
        self._marks: tuple[object, ...] = ()
        self._moved_at = 0.0
        self._has_moved = False
        """In this generation."""
        self._asked: tuple[int, float] | None = None
        self._asked_at = 0.0
        self._fingerprints: object = None
        self._still_readings = 0
        self._finding = HangFinding()

    def look(self, run: RunState) -> HangFinding:
        now, working = run.seen.at, run.ranks_in(WorkerState.RUNNING)
        progress = [each for rank in working if (each := run.detail(rank).progress)]
        is_at_work = len(run.running) == len(working) + len(run.exits) == len(run.posts)
        if not progress or not is_at_work or run.roster.closing:
            self._marks = ()
            return HangFinding()
        gaps = (run.roster.longest_gap_s, *(each.longest_gap_s for each in progress))
        self.longest_gap_s = max(self.longest_gap_s, *gaps)
        motion = sum(each.motion for each in progress)
        marks = (run.roster.generation, run.saved_at, motion, len(working))
        if marks != self._marks or now < self._moved_at or (run.keeper and run.keeper.writing):
            has_saved = marks[:1] == self._marks[:1] and marks[1] != self._marks[1]
            if has_saved:
                self.longest_gap_s = max(self.longest_gap_s, now - self._moved_at)
            has_stepped = any(each.steps and each.steps.stride for each in progress)
            self._has_moved = has_stepped or has_saved or (self._has_moved and marks[:1] == self._marks[:1])
            self._marks, self._moved_at, self._asked_at = marks, now, 0.0
            self._asked, self._fingerprints, self._finding = None, None, HangFinding()
        if self._asked:
            self._read_answers(run, working)
        elif self._reading_is_due(run):
            self._asked, self._asked_at = (run.roster.activity_request + 1, now), now
        if self._asked and run.roster.activity_request < self._asked[0]:
            return HangFinding(True, self._finding.suspicion)
        return self._finding

    def _limit_s(self, run: RunState) -> float:
        stated_s = run.spec.hang_after_s
        if stated_s and self._has_moved:
            return stated_s
        return max(stated_s or LEAST_QUIET_S, GAPS * self.longest_gap_s)

    def _reading_is_due(self, run: RunState) -> bool:
        quiet_s, limit_s = run.seen.at - self._moved_at, self._limit_s(run)
        first_s = limit_s if run.spec.hang_after_s and self._has_moved else limit_s / 2
        return quiet_s >= first_s and run.seen.at >= self._asked_at + max(limit_s / 4, quiet_s / 8)

    def _read_answers(self, run: RunState, working: list[int]) -> None:
        assert self._asked is not None
        serial, asked_at = self._asked
        readings = {rank: it for rank in working if (it := run.detail(rank).activity) and it.serial >= serial}
        if len(readings) < len(working) and run.seen.at < asked_at + _ANSWER_S:
            return
        fingerprints = [readings[rank].fingerprint if rank in readings else "" for rank in working]
        is_same = all(fingerprints) and fingerprints == self._fingerprints
        self._asked, self._fingerprints = None, fingerprints
        self._still_readings = self._still_readings + 1 if is_same else 1
        quiet_s, is_still = run.seen.at - self._moved_at, self._still_readings >= _STILL_READINGS
        has_rhythm = self.longest_gap_s > 0
        if quiet_s < self._limit_s(run) or not (has_rhythm or is_still or run.spec.hang_after_s):
            self._finding = HangFinding()
            return
        if run.spec.hang_after_s:
            is_saving = any(run.detail(rank).writing for rank in working)
            if not is_still and (is_saving or not self._has_moved):
                return
            doubt = ""
        else:
            doubt = _doubt(readings, len(working), is_still=is_still, has_rhythm=has_rhythm)
        rank, difference = odd_rank(run, readings, working)
        suspicion = f"no progress for {duration(quiet_s)}"
        verdict = f"may be hung, but is not restarted, since {doubt}" if doubt else "is hung"
        evidence = f"The run has made {suspicion} and {verdict}. {difference}"
        stacks = {rank: reading.stacks for rank, reading in readings.items() if reading.stacks}
        self._finding = HangFinding(False, suspicion, evidence, not doubt, rank, stacks)


def _doubt(readings: Mapping[int, WorkerActivity], workers: int, *, is_still: bool, has_rhythm: bool) -> str:
    # A frozen rank gives no stack. If all are frozen, they wait for something that a restart would not mend.
    explained = sum(bool(reading.signature) or reading.frozen for reading in readings.values())
    if explained < workers or not any(reading.signature for reading in readings.values()):
        return "not every rank's stacks can be read"
    if not is_still:
        return "its stacks, files or child processes still change"
    return "" if has_rhythm else "it has never shown a step or a save"


def odd_rank(run: RunState, readings: Mapping[int, WorkerActivity], working: list[int]) -> tuple[int, str]:
    """The one rank whose stack differs from the others', or -1, and a sentence that says so."""
    signatures = {rank: reading.signature for rank, reading in readings.items() if reading.signature}
    unread = [rank for rank in working if rank not in signatures]
    if not signatures:
        return -1, "No rank's stacks could be read."
    if unread:
        odd, how = unread, "gave no stacks, though the others did"
    else:
        (usual, most), *rest = Counter(signatures.values()).most_common()
        if not rest:
            return -1, "No rank differs from the others."
        odd = [rank for rank, signature in signatures.items() if signature != usual]
        how = "differs from the others"
        if most == rest[0][1]:
            # With no majority, the odd ranks are those that are not waiting for the others.
            odd = [rank for rank in signatures if (readings[rank].waiting or 0.0) < _WAITS_FOR_OTHERS]
            if len(odd) in (0, len(signatures)):
                return -1, "The ranks are at different places, and none stands out."
    if len(odd) > 1:
        return -1, f"{name_ranks(odd).capitalize()} {how.replace('differs', 'differ')}."
    return odd[0], f"Rank {odd[0]} on {run.posts[odd[0]].node} {how}."
