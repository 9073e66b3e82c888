"""Checks that Spareplan handled a fault rightly, by the run's own records. Each raises if it did not."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from spareplan.checkpoints.verdict import CheckpointStatus
from spareplan.control.supervisor.account import InterruptionAccount
from spareplan.demo.results import MeasuredRecovery
from spareplan.engines.runs.history import Cause
from spareplan.engines.runs.stacks import HangStacks
from spareplan.system.errors import SpareplanError


def interruption_by(cause: Cause, interruptions: Iterable[InterruptionAccount]) -> InterruptionAccount:
    """The first interruption with this cause."""
    interruptions = list(interruptions)
    if found := next((each for each in interruptions if each.cause is cause), None):
        return found
    causes = ", ".join(each.cause for each in interruptions) or "no interruption"
    raise SpareplanError(f"the run should have recorded the cause {cause}, and has {causes}")


def check_hang(hang: InterruptionAccount, stacks: Sequence[HangStacks], rank: int, function: str) -> None:
    """The supervisor must have named the rank that hung, and kept stacks that show it alone in `function`."""
    if f"Rank {rank} on " not in hang.evidence:
        raise SpareplanError(f"rank {rank} hung, but the supervisor says: {hang.evidence.rstrip('.')}")
    groups = (group for each in stacks if each.generation == hang.generation for group in each.groups)
    if [group.ranks for group in groups if f"in {function}\n" in group.text] != [(rank,)]:
        raise SpareplanError(f"the stacks of the hang do not show rank {rank} alone in {function}")


def check_bad_node(node: str, excluded: Sequence[str], workers: Sequence[str | None]) -> None:
    """The supervisor must keep the bad node out, and no sound one."""
    if list(excluded) != [node] or node in workers:
        raise SpareplanError(f"{node} is the bad node, but the run keeps out {', '.join(excluded) or 'none'}")


def check_set_aside(log: str, step: int, status: CheckpointStatus, recovery: MeasuredRecovery) -> str:
    """The keeper must have moved a bad save aside, and the job gone on from an earlier one.

    `log` is the supervisor's. Returns what the keeper found wrong with the save.
    """
    if recovery.resumed_from_step >= step:
        raise SpareplanError(
            f"the job resumed from step {recovery.resumed_from_step}, though {step} is {status}"
        )
    if not (
        moved := re.search(rf"\bstep-{step} was moved to .*\. It is {status}: (.*)\.$", log, re.MULTILINE)
    ):
        raise SpareplanError(f"the run did not move step-{step} aside as {status}")
    return moved[1]
