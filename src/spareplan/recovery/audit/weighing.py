"""Which record speaks for the site: the latest, and never the best.

A rehearsal can reveal a miss and cannot clear one. One on pretend racks does neither, and is shown only
where there is nothing else.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from spareplan.history.drill_records import DrillRecord, Outcome, Setting
from spareplan.recovery.audit.findings import Status

_TELLING = (Status.MISSED, Status.MET, Status.REHEARSED, Status.UNPROVEN, Status.NOT_APPLICABLE)


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str
    record: DrillRecord | None = None


def weigh(records: Sequence[DrillRecord], judge: Callable[[DrillRecord], Verdict]) -> Verdict | None:
    """`records` are of one drill, oldest first."""

    def judged(record: DrillRecord) -> Verdict:
        verdict = replace(judge(record), record=record)
        return _as_rehearsal(verdict, record.setting) if record.is_rehearsal else verdict

    heard: list[Verdict] = []
    for record in reversed([each for each in records if each.setting is not Setting.PRETEND] or records):
        if not record.is_rehearsal:
            heard.append(judged(record))
            break
        if not heard:
            heard.append(judged(record))
    return min(heard, key=lambda verdict: _TELLING.index(verdict.status), default=None)


def unless_passed(record: DrillRecord) -> Verdict | None:
    if record.outcome is Outcome.FAILED:
        return Verdict(Status.MISSED, f"It failed: {record.summary}")
    if record.ended_at is None:
        return Verdict(Status.UNPROVEN, "It was started, and has no recorded end.")
    if record.outcome is not Outcome.PASSED:
        ending = "was abandoned" if record.outcome is Outcome.ABANDONED else "proved nothing"
        return Verdict(Status.UNPROVEN, f"It {ending}: {record.summary}")
    return None


def _as_rehearsal(verdict: Verdict, setting: Setting) -> Verdict:
    if verdict.status is Status.MET:
        reason = f"{verdict.reason} A rehearsal {setting.label} is no proof for the real site."
        return replace(verdict, status=Status.REHEARSED, reason=reason)
    if verdict.status is Status.MISSED and setting is Setting.PRETEND:
        return replace(verdict, status=Status.UNPROVEN, reason=f"{verdict.reason} That was {setting.label}.")
    return verdict
