"""The flags and settings that `run`, `submit` and `runs` share."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from spareplan.cli.options import positive_duration, quantity
from spareplan.engines.runs.spec import USUAL_PREFLIGHT, OnSwap
from spareplan.system.errors import InputError, quoted
from spareplan.system.limits import MAX_COUNT, MAX_NODES_PER_RACK
from spareplan.system.units import parse_duration

USUAL_RUNS_DIR = Path("spareplan-runs")
PASSES_OPTIONS_ON = {
    "allow_extra_args": True,
    "ignore_unknown_options": True,
    "help_option_names": ["--help"],
}
"""The context settings of a command whose unknown options are the scheduler's."""


def number(flag: str, metavar: str, help: str, least: int = 0, most: int = MAX_NODES_PER_RACK) -> Any:
    return typer.Option(flag, min=least, max=most, metavar=metavar, help=help)


MinSpares = Annotated[
    int | None, number("--min-spares", "M", "Start with as few as this; the rest join when they can.")
]
OnSwapFlag = Annotated[
    OnSwap, typer.Option(help="Whether the other workers restart or keep running after a swap.")
]
Retries = Annotated[
    int, typer.Option(min=0, max=MAX_COUNT, metavar="N", help="Of a program that fails with no progress.")
]
Checkpoints = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="The trainer's folder. Each start is from its newest good save."),
]
Store = Annotated[
    str | None,
    typer.Option("--store", metavar="STORE", help="Copy saves there, and restore if the folder has none."),
]
Keep = Annotated[int | None, number("--keep", "N", "Copies to keep in the store.", 1, MAX_COUNT)]
Progress = Annotated[
    str | None,
    typer.Option(metavar="REGEX", help="What a step looks like in the output, with its number in a group."),
]
HangAfter = Annotated[
    float | None,
    quantity(
        "--hang-after",
        positive_duration,
        "DURATION",
        "So long without a step is a hang. Learnt if not given.",
    ),
]
StopGrace = Annotated[
    float,
    quantity("--stop-grace", parse_duration, "DURATION", "The longest that a stop waits for a save."),
]
SaveBefore = Annotated[
    float | None,
    quantity("--save-before", positive_duration, "DURATION", "Save this long before the time limit."),
]
Continuations = Annotated[
    int, number("--continue", "N", "At the time limit, queue again up to N times.", 0, MAX_COUNT)
]
Preflight = Annotated[
    str | None,
    typer.Option(
        metavar="[COMMAND]",
        help="Test each node before it gets work, with this shell command or else with `health probe`.",
    ),
]
PreflightTimeout = Annotated[
    float | None,
    quantity(
        "--preflight-timeout", positive_duration, "DURATION", "It fails after this long; 10min if not given."
    ),
]
PreflightEvery = Annotated[
    float | None,
    quantity(
        "--preflight-every", positive_duration, "DURATION", "Idle spares run it this often; 1h if not given."
    ),
]
NoPairTests = Annotated[
    bool, typer.Option("--no-pair-tests", help="Never test nodes in pairs to find the one at fault.")
]
CheckpointSignal = Annotated[
    str | None, typer.Option(metavar="SIGNAL", help="Makes the program save, such as USR1.")
]
CheckpointTimeout = Annotated[
    float,
    quantity("--checkpoint-timeout", positive_duration, "DURATION", "The longest wait for that save."),
]
Resumable = Annotated[
    bool, typer.Option("--resumable", help="Let defragmentation send the run back to the queue.")
]
Restart = Annotated[
    float, quantity("--restart", parse_duration, "DURATION", "What a restart costs, for defragmentation.")
]
RunsDir = Annotated[Path, typer.Option(metavar="DIR", help="For logs and state. Every node must share it.")]
Preview = Annotated[bool, typer.Option("--dry-run", help="Show what would be asked for.")]


def refuse_near_misses(options: Sequence[str], flags: Sequence[str]) -> None:
    """Catch a typo in one of our flags, which would otherwise go to the engine."""
    for name in (option.partition("=")[0] for option in options if option.startswith("--")):
        if near := difflib.get_close_matches(name, flags, n=1, cutoff=0.87):
            raise InputError(f"there is no option {quoted(name)}", hint=f"Did you mean {near[0]}?")


def with_usual_preflight(words: Sequence[str]) -> list[str]:
    """The options, with a command for a --preflight that has none. Typer has no optional values."""
    return [
        f"{word}={USUAL_PREFLIGHT}" if word == "--preflight" and following.startswith("-") else word
        for word, following in itertools.pairwise((*words, "--"))
    ]
