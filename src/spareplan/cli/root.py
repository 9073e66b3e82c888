"""The top command: its help, grouped by task, and one shape for mistakes on the command line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer
from typer.core import TyperGroup

from spareplan.system.errors import InputError

TASKS = {
    "Start": {
        "demo": "Watch a game day on this machine.",
        "doctor": "Say what will work here, what will not, and the remedy.",
        "init": "Write a cluster file, from the live cluster or a preset.",
        "check": "Check a cluster file and the files that it names.",
        "schema": "Print the cluster file's JSON Schema.",
        "topology": "List the racks in a topology file.",
    },
    "Plan": {
        "plan": "Plan spares, kit, slices and checkpoints.",
        "size": "Get a quick answer, with no cluster file.",
        "simulate": "Simulate years of failures.",
        "fit": "Fit failure rates and repair times to a fault log.",
        "forecast": "Say how many spares the coming days take.",
        "backtest": "Test that forecast against a fault log.",
    },
    "Run": {
        "submit": "Submit an sbatch script, unchanged, with spares beside it.",
        "run": "Run a job, and swap a spare in when a node fails.",
        "runs": "List runs, show their goodput and logs, evict a node, cancel.",
        "local": "Fail and repair the pretend nodes of --engine local.",
        "status": "Show what needs you, racks, jobs, and why jobs wait.",
        "defrag": "Free racks for a blocked job.",
        "serve": "Watch the cluster, act on faults, serve the dashboard.",
        "health": "Judge signals of GPUs, networks, cooling and power.",
        "incidents": "Acknowledge, silence or close incidents; reset the breaker.",
        "nodes": "Rank, drain and return nodes; record a repair, write an RMA.",
        "kit": "Show and record the stock of parts, and their orders.",
        "journal": "Show actions and outages, and goodput and costs by week.",
    },
    "Protect": {
        "ckpt": "Find, copy, verify and restore checkpoints.",
        "weights": "Keep a service's weights in step at both sites.",
        "haproxy": "Write HAProxy's configuration for the services.",
    },
    "Recover and prove": {
        "runbook": "Write and check the runbooks of a failover.",
        "failover": "Move the work to the standby site.",
        "failback": "Return the work to the primary site.",
        "drill": "List, run and review drills.",
        "audit": "Report the evidence that the site can recover.",
    },
}


class RootCommand(TyperGroup):
    """The `spareplan` command group, with its help grouped by task."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, summaries in TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _as_input_error():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _as_input_error():
            return super().invoke(ctx)


@contextmanager
def _as_input_error() -> Iterator[None]:
    """Turn Typer's complaints into errors like Spareplan's own: one line, with what to do."""
    try:
        yield
    except typer.TyperException as error:
        context, said = getattr(error, "ctx", None), error.format_message()
        if context is None or said == context.get_help():
            raise
        hint = f"See `{context.command_path} --help`."
        takes_cluster = any("--cluster" in each.opts for each in context.command.params)
        if takes_cluster and re.search(r"extra argument.*\.ya?ml", said):
            hint = "Name the cluster file with --cluster."
        raise InputError(_reworded(said, hint)) from None


def _reworded(said: str, hint: str) -> str:
    said = re.sub(r"^Invalid value for '([^']+)': ", r"\1: ", " ".join(said.split()))
    said = re.sub(r"Input should be a valid integer.*", "this is not a whole number", said)
    said = said.replace(": Input should be", ": this should be")
    said = re.sub(r" \(Possible options: (.*)\)", r". Did you mean \1?", said)
    start = said[0].lower() if said[1:2].islower() else said[0]
    return f"{start}{said[1:]}{'' if said.endswith(('.', '?')) else '.'} {hint.removesuffix('.')}."
