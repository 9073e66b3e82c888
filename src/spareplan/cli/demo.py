"""`demo`: a game day on this machine."""

from __future__ import annotations

import os
import shutil
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from spareplan.cli.options import Json, quantity
from spareplan.cli.output import show
from spareplan.system.errors import InputError
from spareplan.system.units import DAY, parse_duration
from spareplan.system.words import printable

if TYPE_CHECKING:
    from spareplan.demo.results import GameDay

_WATCHED_LINGER_S = 4.0
_WIDEST = 100
_BOLD, _CYAN = "1", "36"


def demo(
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="DIR",
            help="For the report, the audit and the logs; else a new temporary folder.",
        ),
    ] = None,
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Serve the dashboard meanwhile, and print its address.")
    ] = False,
    linger: Annotated[
        float | None,
        quantity("--linger", parse_duration, "DURATION", "Wait after each act; 4s with --dashboard, else 0."),
    ] = None,
    interactive: Annotated[
        bool, typer.Option("--interactive", help="Wait for Enter after each act.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train a small job through eight faults, on this machine, in about a minute.

    It needs no cluster, GPU, PyTorch or root. Exit 1 means that the weights differ from an unbroken run's, or
    that an act failed.
    """
    from spareplan.demo.game_day import run_game_day

    if interactive and linger is not None:
        raise InputError("--interactive and --linger each say how long to wait", hint="Leave one out.")
    linger_s = _WATCHED_LINGER_S * dashboard if linger is None else min(linger, DAY)
    narrator = _Narrator(sys.stderr if as_json else sys.stdout, linger_s, interactive)
    narrator.write("A game day on pretend racks. Each command after a $ is really run.")
    played = run_game_day(narrator, out, dashboard=dashboard)
    narrator.sum_up(played)
    show(played, lambda _: None, as_json=as_json)
    raise typer.Exit(played.exit_status)


@dataclass
class _Narrator:
    """Prints the game day as it happens, and waits between its scenarios."""

    stream: TextIO
    linger_s: float
    interactive: bool
    acts: int = 0

    def begin_scenario(self, title: str) -> None:
        self.acts += 1
        self.write(f"\n{self.acts}. {title}", _BOLD)

    def show_command(self, command: str) -> None:
        self.write(" \\\n".join(self._wrapped(f"$ {command}", hanging="    ")), _CYAN)

    def show_text(self, text: str) -> None:
        self.write("\n".join(self._wrapped(text)))

    def show_output(self, output: str) -> None:
        self.write("\n".join(f"   {printable(line)}".rstrip() for line in output.splitlines()))

    def end_scenario(self) -> None:
        if self.interactive:
            self.write("   Press Enter to go on.", _BOLD)
            sys.stdin.readline()
        else:
            time.sleep(self.linger_s)

    def sum_up(self, played: GameDay) -> None:
        faults = sum(event.recovery_s is not None for event in played.events)
        weights = "the same weights" if played.weights_match else "DIFFERENT weights"
        self.write(f"\n{faults} faults in {played.duration_s:.0f} s, and {weights}.", _BOLD)
        for name, path in (("Report", played.report), ("Audit", played.audit), ("Logs", played.logs)):
            self.write(f"   {name:<7}{printable(str(path))}")
        self.write("To plan your own cluster, start with `spareplan init`.")

    def write(self, text: str, style: str = "") -> None:
        styled = style and self.stream.isatty() and not os.environ.get("NO_COLOR")
        print(f"\x1b[{style}m{text}\x1b[0m" if styled else text, file=self.stream, flush=True)

    def _wrapped(self, text: str, hanging: str = "") -> list[str]:
        return textwrap.wrap(
            printable(text),
            max(40, min(_WIDEST, shutil.get_terminal_size((_WIDEST, 0)).columns)) - 2,
            initial_indent="   ",
            subsequent_indent=f"   {hanging}",
            break_long_words=False,
            break_on_hyphens=False,
        )
