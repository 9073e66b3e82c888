"""Flags that several commands share, and the parsers behind them."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any

import typer

from spareplan.fleet import units
from spareplan.fleet.errors import InputError, quoted
from spareplan.fleet.limits import MAX_NODES


def quantity(flag: str, parse: Callable[[str], float], metavar: str, help: str) -> Any:
    """A flag whose value has a unit. Its errors name the flag."""

    def parser(text: str) -> float:
        try:
            return parse(text)
        except InputError as error:
            raise error.at(flag) from None

    return typer.Option(flag, parser=parser, metavar=metavar, help=help)


def positive_duration(text: str, *, long: bool = False) -> float:
    seconds = units.parse_duration(text, long=long)
    if seconds < 0.001:
        raise InputError(f"{quoted(text)} is no time at all", hint="Give a duration of at least 1ms.")
    return seconds


def parse_moment(text: str, flag: str) -> datetime:
    """A time without a zone is this machine's."""
    with suppress(ValueError, OverflowError, InputError):
        if text.endswith("ago"):
            return datetime.now().astimezone() - timedelta(seconds=units.parse_duration(text[:-3]))
        return datetime.fromisoformat(re.sub(r"\s*(UTC|z)$", "Z", text)).astimezone()
    hint = "Write it like 2026-03-01T14:00Z or '6h ago'."
    raise InputError(f"{quoted(text)} is not a time", path=flag, hint=hint)


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")]
Nodes = Annotated[int, typer.Option("--nodes", min=1, max=MAX_NODES, metavar="N", help="Number of nodes.")]
Target = Annotated[
    float, quantity("--target", units.parse_target, "SHARE", "Share of the time to be covered.")
]
Mtbf = Annotated[
    float,
    quantity(
        "--mtbf",
        lambda text: positive_duration(text, long=True),
        "DURATION",
        "Mean time between failures of one node, such as 490d.",
    ),
]
