"""What the polls of a UPS or a CDU add up to. Nothing here does any I/O."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from spareplan.formats.nut import Ups
from spareplan.formats.redfish import Resource
from spareplan.health.findings import Action, Finding
from spareplan.history.drill_records import UnitRecord

FLOW = "flow_l_per_min"
_OF_COOLANT: Mapping[str, tuple[str, Callable[[list[float]], float]]] = {
    "FlowLitersPerMinute": (FLOW, sum),
    "SupplyPressurekPa": ("pressure_kpa", min),
    "SupplyTemperatureCelsius": ("temperature_c", max),
}
_MOST_FINDINGS = 20


@dataclass(frozen=True)
class Reading:
    at: float
    findings: tuple[Finding, ...]
    values: Mapping[str, float] = field(default_factory=dict)
    on_battery: bool = False

    @property
    def answered(self) -> bool:
        """A unit that lacks one sensor has still answered."""
        return bool(self.values) or all(finding.rule != "no-data" for finding in self.findings)

    @property
    def faults(self) -> frozenset[str]:
        return frozenset(it.rule for it in self.findings if it.action.gravity > Action.UNKNOWN.gravity)


def ups_reading(at: float, ups: Ups, findings: Sequence[Finding]) -> Reading:
    if any(finding.rule == "no-data" for finding in findings):
        return Reading(at, tuple(findings))
    values = {"charge": ups.charge, "runtime_s": ups.runtime_s}
    known = {name: value for name, value in values.items() if value is not None}
    return Reading(at, tuple(findings), known, on_battery="OB" in ups.status and "CAL" not in ups.status)


def cdu_reading(at: float, resources: Sequence[Resource], findings: Sequence[Finding]) -> Reading:
    """Of the coolant that goes to the racks."""
    values = {}
    for measure, (name, combine) in _OF_COOLANT.items():
        reported = (each.readings.get(measure) for each in resources if each.faces_racks)
        if known := [value for value in reported if value is not None]:
            values[name] = float(combine(known))
    return Reading(at, tuple(findings), values)


def spells(states: Iterable[tuple[float, bool]]) -> list[float | None]:
    """The length of each time that something held, from the poll before it to the poll after.

    So none is understated. The last is None if it had not ended.
    """
    lengths: list[float | None] = []
    clear_at = began_at = None
    for at, holds in states:
        if holds and began_at is None:
            began_at = at if clear_at is None else clear_at
        elif not holds:
            if began_at is not None:
                lengths.append(at - began_at)
            clear_at, began_at = at, None
    return lengths if began_at is None else [*lengths, None]


def battery_spells(readings: Sequence[Reading]) -> list[float | None]:
    return spells((each.at, each.on_battery) for each in readings if each.answered)


def longest_silence_s(readings: Sequence[Reading]) -> float:
    """Infinite for a unit that had not answered again by the end."""
    silences = spells((each.at, not each.answered) for each in readings)
    return max((float("inf") if each is None else each for each in silences), default=0.0)


def unit_record(name: str, readings: Sequence[Reading]) -> UnitRecord:
    figures: dict[str, float] = {}
    for key in dict.fromkeys(key for each in readings for key in each.values):
        seen = [each.values[key] for each in readings if key in each.values]
        figures |= {f"highest_{key}": max(seen)} if key == "temperature_c" else {f"least_{key}": min(seen)}
    if (on_battery := battery_spells(readings)) and None not in on_battery:
        figures["on_battery_s"] = sum(filter(None, on_battery))
    firsts: dict[tuple[str, str], str] = {}
    for finding in (it for each in readings for it in each.findings if it.action is not Action.NONE):
        firsts.setdefault((finding.rule, finding.part), finding.reason)
    return UnitRecord(
        name=name,
        polls=len(readings),
        answers=sum(each.answered for each in readings),
        figures=figures,
        findings=tuple(firsts.values())[:_MOST_FINDINGS],
    )
