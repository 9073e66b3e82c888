"""What a cooling drill brings about on purpose is no reason to empty racks. All else still is, a leak too."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from spareplan.health.findings import Action, Finding, Kind

OF_A_STOPPED_UNIT = frozenset({"pump-failed", "coolant-critical", "pressure-low", "flow-low", "coolant-hot"})
_STILL_MET = frozenset({"pressure-falling", "pump-degraded", "cooling-critical"})
"""A stop sets these off too. They only have jobs save and somebody told, which is wise in a drill."""
NOTICE_LASTS_S = 60.0
"""A drill renews its notice while it sees the other units answer, so no racks are left unguarded."""


def switched_off(notices: Mapping[str, float], now: float) -> list[str]:
    """`notices` has the time of each unit's latest. One from the future is not believed for any longer."""
    return [unit for unit, at in notices.items() if abs(now - at) < NOTICE_LASTS_S]


def excusing(findings: Iterable[Finding], units: Collection[str]) -> list[Finding]:
    return [
        _excused(it) if it.subject.kind is Kind.CDU and it.subject.name in units else it for it in findings
    ]


def _excused(finding: Finding) -> Finding:
    if finding.rule not in OF_A_STOPPED_UNIT | _STILL_MET:
        return finding
    action = Action.RECORD if finding.rule in OF_A_STOPPED_UNIT else finding.action
    return replace(finding, action=action, reason=f"{finding.reason} A drill has switched it off.")
