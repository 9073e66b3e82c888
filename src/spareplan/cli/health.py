"""`health`: judging captured signals, and listing the rules."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import typer

from spareplan.cli.options import Json, quantity
from spareplan.cli.output import show
from spareplan.cli.probe import probe
from spareplan.system import units
from spareplan.system.errors import InputError, UnreachableError

app = typer.Typer(no_args_is_help=True, help="Judge signals of GPUs, networks, cooling and power.")

RulesFile = Annotated[
    Path | None, typer.Option("--rules", metavar="FILE", help="The site's changes to the rules.")
]


@app.command()
def check(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Kernel logs, output of nvidia-smi -q, dcgmi diag or a job, nvidia-bug-report archives, "
            "scrapes (oldest first), Redfish documents or events, output of upsc, Alertmanager webhooks, "
            "or folders of these. - is standard input.",
        ),
    ],
    node: Annotated[
        str | None,
        typer.Option(
            "--node", metavar="NAME", help="The node that the files are about; with --drain, this one."
        ),
    ] = None,
    rules_file: RulesFile = None,
    drain: Annotated[
        bool, typer.Option("--drain", help="Drain the node in Slurm if it should leave service.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what --drain would do, and change nothing.")
    ] = False,
    most_drained: Annotated[
        float,
        quantity(
            "--most-drained",
            units.parse_share,
            "SHARE",
            "--drain stops once Spareplan has this share of nodes out.",
        ),
    ] = "10%",  # type: ignore[assignment]
    state_dir: Annotated[
        Path | None,
        typer.Option(
            "--state-dir", metavar="DIR", help="Where --drain remembers the lines that it has answered."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Judge captured signals. Exits 1 if a node should leave service or needs a person, 3 if unknown."""
    from spareplan.health.file_check import check_files
    from spareplan.health.findings import Action
    from spareplan.health.rules.loading import load_rules
    from spareplan.report.health import render_check, summarise

    if dry_run and not drain:
        raise InputError("--dry-run goes with --drain", hint="Without --drain nothing is changed anyway.")
    paths, rules = (
        [Path("/dev/stdin") if str(file) == "-" else file for file in files],
        load_rules(rules_file),
    )
    if drain:
        from spareplan.control.self_drain import check_and_drain

        own = check_and_drain(paths, rules, node, state_dir, most_drained, dry_run=dry_run)
        result, draining, failure = own.check, own.drain, own.failure
    else:
        result, draining, failure = check_files(paths, rules, time.time(), node or ""), None, None
    show(summarise(result, draining), render_check, as_json=as_json)
    if failure:
        raise failure
    if result.action.grave:
        raise typer.Exit(1)
    if result.missing:
        raise InputError("there is no such file", path=result.missing[0], hint="Check the path.")
    if result.action is Action.UNKNOWN:
        raise typer.Exit(UnreachableError.exit_status)


app.command()(probe)


@app.command()
def rules(rules_file: RulesFile = None, as_json: Json = False) -> None:
    """List the rules in force, in the order in which they are matched."""
    from spareplan.health.rules.loading import load_rules
    from spareplan.report.health import list_rules, render_rules

    show(list_rules(load_rules(rules_file)), render_rules, as_json=as_json)
