"""The person who runs a runbook: what they said beforehand, and how to reach them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Operator:
    name: str
    yes: bool = False
    """Act without asking first. It never confirms a manual step."""
    confirm: str = ""
    """The manual step at which the run waits, and which `name` has now done."""
    retry: str = ""
    """The step that failed or was caught in flight, to be run again."""
    skip: str = ""
    """The step at which the run stopped, to be left out."""
    edited: str = ""
    """"use" or "ignore" the changes made to the runbook since the run began."""
    ask: Callable[[str], str] | None = None
    """Puts a question and returns the line that was typed. None where there is no terminal."""
    tell: Callable[[str], None] = lambda _: None
    """Gets a sentence whenever a step starts or ends."""
