"""Whether the cause of an outage, as somebody wrote it, names planned work or a failure."""

from __future__ import annotations

import re

PLANNED_WORDS = (
    "maintenance",
    "maint",
    "upgrade",
    "upgrading",
    "planned",
    "scheduled",
    "patching",
    "reboot asap",
)
_PLANNED = re.compile(rf"\b(?:{'|'.join(PLANNED_WORDS)})s?\b", re.IGNORECASE)
_FAILURE = re.compile(
    r"\b(?:unplanned|unscheduled|emergency|corrective|reactive|breakdown"
    r"|fail|error|xid|ecc|fault|broken|dead\b|rma\b)",
    re.IGNORECASE,
)


def names_planned_work(cause: str) -> bool:
    """Whether it has a word such as "maintenance". It may name a failure too."""
    return bool(_PLANNED.search(cause))


def names_a_failure(cause: str) -> bool:
    return bool(_FAILURE.search(cause))
