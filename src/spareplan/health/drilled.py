"""What a cooling drill brings about on purpose is no reason to empty racks. All else still is, a leak too."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from spareplan.health.findings import Action, Finding, Kind

OF_A_STOPPED_UNIT = frozenset({"pump-failed", "coolant-critical", "pressure-low", "flow-low", "coolant-hot"})
NOTICE_LASTS_S = 60.0
"""A drill renews its notice, so one that dies or hangs leaves no racks unguarded."""


def switched_off(notices: Mapping[str, float], now: float) -> list[str]:
    """`notices` has the time of each unit's latest. One from the future is not believed for any longer."""
    return [unit for unit, at in notices.items() if abs(now - at) < NOTICE_LASTS_S]


def excusing(findings: Iterable[Finding], units: Collection[str]) -> list[Finding]:
    return [
        replace(it, action=Action.RECORD, reason=f"{it.reason} A drill has switched it off.")
        if it.subject.kind is Kind.CDU and it.subject.name in units and it.rule in OF_A_STOPPED_UNIT
        else it
        for it in findings
    ]
