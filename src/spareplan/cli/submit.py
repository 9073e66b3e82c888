"""`submit`: an unchanged sbatch script, with spares beside it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from spareplan.cli import run_options as flags
from spareplan.cli.ckpt.scan import AllowNan
from spareplan.cli.context import ClusterFile, EngineName, find_context
from spareplan.cli.options import Json
from spareplan.cli.output import note, show, warn
from spareplan.cli.run import print_preview, supervise_here
from spareplan.engines.runs.spec import OnSwap
from spareplan.formats.slurm_options import awaits_value
from spareplan.system.errors import InputError

app = typer.Typer()
_SCRIPT = "spareplan.script"


class _EndsInScript(TyperCommand):
    """The first word that is no option's value is the script, and all that follows is the script's."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {
            name: not getattr(each, "is_flag", False) for each in self.get_params(ctx) for name in each.opts
        }
        end = 0
        while end < len(args) and args[end].startswith("-") and args[end] != "--":
            # --preflight has no command if an option follows it, or only the script.
            if args[end] == "--preflight" and (len(args) <= end + 2 or args[end + 1].startswith("-")):
                end += 1
                continue
            end += 1 + own.get(args[end], args[end] != "-h" and awaits_value(args[end]))
        ctx.meta[_SCRIPT] = tuple(args[end + (args[end : end + 1] == ["--"]) :])
        words = flags.with_usual_preflight(args[:end])
        return super().parse_args(ctx, ["--help" if word == "-h" else word for word in words])


@app.command(
    cls=_EndsInScript,
    options_metavar="[OPTIONS] [SBATCH OPTIONS] SCRIPT [ARGS]",
    context_settings=flags.PASSES_OPTIONS_ON,
)
def submit(
    ctx: typer.Context,
    spares: Annotated[int, flags.number("--spares", "M", "Spare nodes; with --slice, for each slice.")] = 0,
    slice: Annotated[
        int | None, flags.number("--slice", "S", "Nodes that must share a rack; the script's --segment.", 1)
    ] = None,
    min_spares: flags.MinSpares = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the run, and exit with its status.")] = False,
    retries: flags.Retries = 3,
    checkpoints: flags.Checkpoints = None,
    store: flags.Store = None,
    keep: flags.Keep = None,
    allow_nan: AllowNan = None,
    progress: flags.Progress = None,
    hang_after: flags.HangAfter = None,
    preflight: flags.Preflight = None,
    preflight_timeout: flags.PreflightTimeout = None,
    preflight_every: flags.PreflightEvery = None,
    no_pair_tests: flags.NoPairTests = False,
    stop_grace: flags.StopGrace = "5min",  # type: ignore[assignment]
    save_before: flags.SaveBefore = None,
    continuations: flags.Continuations = 0,
    checkpoint_signal: flags.CheckpointSignal = None,
    checkpoint_timeout: flags.CheckpointTimeout = "5min",  # type: ignore[assignment]
    resumable: flags.Resumable = False,
    restart: flags.Restart = "5min",  # type: ignore[assignment]
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="In place of the script's --job-name.")
    ] = "",
    on_swap: Annotated[OnSwap, typer.Option(hidden=True)] = OnSwap.RESTART,
    runs_dir: flags.RunsDir = flags.USUAL_RUNS_DIR,
    dry_run: flags.Preview = False,
    engine: EngineName = None,
    cluster: ClusterFile = None,
    as_json: Json = False,
) -> None:
    """Submit an sbatch script, unchanged, and keep it going through failures.

    After a failure the whole script runs again, so it must resume from its newest checkpoint. Options that
    are not listed here are sbatch's, and win over the script's #SBATCH lines:

    spareplan submit --spares 2 --time=7-0 job.sbatch
    """
    from spareplan.control.supervisor import lifecycle, submission

    site, command, options = find_context(cluster, engine), ctx.meta[_SCRIPT], tuple(ctx.args)
    if not command:
        raise InputError("There is no script", hint="For example: spareplan submit --spares 2 job.sbatch")
    for flag in ("--warm", "--tasks-per-node", "--lend-spares", "--slices"):
        if any(word.partition("=")[0] == flag for word in options):
            raise InputError(
                f"{flag} cannot be used with a script, which starts its own tasks",
                hint="Use `spareplan run`.",
            )
    flags.refuse_near_misses(options, [flag for each in ctx.command.params for flag in each.opts])
    request = lifecycle.RunRequest(
        command=command,
        directory=Path.cwd(),
        slice=slice,
        spares=spares,
        min_spares=min_spares,
        name=name,
        on_swap=on_swap,
        retries=retries,
        checkpoint_signal=checkpoint_signal,
        checkpoint_timeout_s=checkpoint_timeout,
        resumable=resumable,
        restart_s=restart,
        progress=progress,
        hang_after_s=hang_after,
        preflight=preflight,
        preflight_timeout_s=preflight_timeout,
        preflight_every_s=preflight_every,
        no_pair_tests=no_pair_tests,
        stop_grace_s=stop_grace,
        save_before_s=save_before,
        continuations=continuations,
        checkpoints=checkpoints,
        store=store,
        keep=keep,
        allow_nan=tuple(allow_nan or ()),
        options=options,
    )
    backend = site.backend()
    script = submission.check_script(backend, request, os.environ)
    if dry_run:
        show(lifecycle.preview_run(backend, script.spec, runs_dir), print_preview, as_json=as_json)
        return
    opened = submission.start_script(backend, script, runs_dir)
    run, again = (
        opened.spec.id,
        "After a failure the whole script will run again, and its output is appended.",
    )
    if wait:
        note(again)
        raise typer.Exit(supervise_here(site, opened, as_json=as_json))
    if "SLURM_JOB_ID" in os.environ:
        warn("this is a Slurm job. If it ends before the run has its nodes, the run loses its supervisor.")
    submission.supervise_in_background(opened, site.state_dir)
    note(f"Submitted {run}. {again} To see how it goes: spareplan runs show {run}")
    show(lifecycle.SubmissionResult(run), lambda _: print(run), as_json=as_json)
