"""A UPS's variables, as `upsc` prints them or as the server of Network UPS Tools sends them."""

from __future__ import annotations

import re
from dataclasses import dataclass

_VARIABLE = re.compile(r'(?m)^[ \t]*(?:VAR (\S+) ([\w.]+) "(.*)"[ \t\r]*$|([a-z]+\.[\w.]+):(.*))')
_ERROR = re.compile(r"(?m)^(?:ERR ([A-Z-]+)|Error: (Data stale|Driver not connected|Unknown UPS))")
_UPS = re.compile(r"(?m)^[ \t]*(?:VAR \S+ )?(?:ups|battery)\.[a-z.]+[: ]")
_NUMBER = re.compile(r"\d{1,12}(?:\.\d+)?", re.ASCII)


@dataclass(frozen=True)
class Ups:
    name: str
    """Only the server's answer has it."""
    status: frozenset[str]
    runtime_s: float | None
    charge: float | None
    """As a share of a full battery."""
    alarm: str
    error: str
    """Why there is no reading, such as DATA-STALE."""


def is_ups(text: str) -> bool:
    return bool(_UPS.search(text) or _ERROR.search(text))


def parse_ups(text: str) -> Ups:
    found = _VARIABLE.findall(text)
    values = {sent or printed: quoted or plain.strip() for _, sent, quoted, printed, plain in found}
    runtime, error = values.get("battery.runtime", ""), _ERROR.search(text)
    charge = values.get("battery.charge", "")
    return Ups(
        name=found[0][0] if found else "",
        status=frozenset(values.get("ups.status", "").upper().split()),
        runtime_s=float(runtime) if _NUMBER.fullmatch(runtime) else None,
        charge=float(charge) / 100 if _NUMBER.fullmatch(charge) else None,
        alarm=values.get("ups.alarm", "")[:200],
        error=(error[1] or error[2]) if error else "",
    )
