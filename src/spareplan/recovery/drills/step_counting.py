"""Whether a command trained on from a checkpoint, going by what it printed. Nothing here does any I/O."""

from __future__ import annotations

import re
from dataclasses import dataclass

from spareplan.history.drill_records import Outcome

STEPS = 100
_NUMBER = re.compile(
    r"(?<![a-z])(?:step|iter|iteration)[\s:='\"]{0,16}(\d{1,18}(?:,\d{3}){0,5}+)(?!\.?\d)", re.IGNORECASE
)


@dataclass
class StepCounter:
    progress: str
    """The line that follows a step. Without it, "resuming from step 20" would pass for one."""
    lines: int = 0
    first: int | None = None
    last: int = 0
    stride: int = 1
    """Few jobs print every step."""

    def read(self, line: str) -> None:
        if not (self.progress and (found := re.search(self.progress, line))):
            return
        self.lines += 1
        if number := _NUMBER.search(line, found.start()) or _NUMBER.search(line):
            step = int(number[1].replace(",", ""))
            if self.first is None:
                self.first = self.last = step
            elif step > self.last:
                self.last, self.stride = step, step - self.last


def judge_steps(seen: StepCounter, restored: int | None) -> tuple[Outcome, str]:
    """Of a command that exited with 0. The words go on from "step-20 restored bit for bit,"."""
    if not seen.progress:
        return Outcome.PASSED, "and the command exited with 0. Its steps were not counted: give --progress"
    if not seen.lines:
        return Outcome.UNKNOWN, f"but the command printed no line like `{seen.progress}`"
    if seen.first is None or restored is None:
        return (
            Outcome.PASSED,
            "and the command trained. Its steps were not counted, for want of their numbers",
        )
    if seen.first < restored:
        return Outcome.FAILED, f"but training began again at step {seen.first:,}"
    if seen.last + seen.stride < restored + STEPS:
        return Outcome.UNKNOWN, f"but training was seen only to step {seen.last:,} of {restored + STEPS:,}"
    return Outcome.PASSED, f"and training went on to step {seen.last:,}"
