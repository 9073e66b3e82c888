"""`run`: a job in slices, with its spares."""

from __future__ import annotations

import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer
from typer.core import TyperCommand

from spareplan.cli import run_options as flags
from spareplan.cli.ckpt.scan import AllowNan
from spareplan.cli.context import ClusterContext, ClusterFile, EngineName, find_context
from spareplan.cli.options import Json
from spareplan.cli.output import note, queued_notes, show, warn
from spareplan.cli.process import collected_signals, give_back_large_blocks
from spareplan.engines.runs.spec import OnSwap
from spareplan.system.errors import InputError
from spareplan.system.limits import MAX_NODES
from spareplan.system.words import printable

if TYPE_CHECKING:
    from spareplan.control.supervisor.lifecycle import OpenRun, RunPreview
    from spareplan.engines.runs.launch import RunSubmitter, SubmittedRun
    from spareplan.engines.runs.spec import RunSpec

app = typer.Typer()
_COMMAND = "spareplan.command"


class _EndsInCommand(TyperCommand):
    """What follows `--` is the user's command, and unknown options before it are the engine's."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = tuple(args[end + 1 :])
        # Were -h an option here, it would be found inside Slurm's, as in -phpc.
        words = flags.with_usual_preflight(args[:end])
        return super().parse_args(ctx, ["--help" if word == "-h" else word for word in words])


@app.command(
    cls=_EndsInCommand,
    options_metavar="[OPTIONS] [SLURM OPTIONS] -- COMMAND",
    context_settings=flags.PASSES_OPTIONS_ON,
)
def run(
    ctx: typer.Context,
    slices: Annotated[int, flags.number("--slices", "K", "Number of slices.", 1, MAX_NODES)] = 1,
    slice: Annotated[
        int | None, flags.number("--slice", "S", "Workers that must share a rack, one a node.", 1)
    ] = None,
    spares: Annotated[int, flags.number("--spares", "M", "Spare nodes for each slice, in its rack.")] = 0,
    min_spares: flags.MinSpares = None,
    on_swap: flags.OnSwapFlag = OnSwap.RESTART,
    lend_spares: Annotated[
        bool, typer.Option("--lend-spares", help="Leave the spares to filler jobs until they are needed.")
    ] = False,
    retries: flags.Retries = 3,
    tasks_per_node: Annotated[
        int | None,
        flags.number(
            "--tasks-per-node", "N", "Start the command N times on each node, as torchrun would.", 1, 1024
        ),
    ] = None,
    warm: Annotated[
        bool, typer.Option("--warm", help="Keep the script's packages imported, for a fast restart.")
    ] = False,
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
        str, typer.Option("--name", metavar="NAME", help="The name of the run's allocations.")
    ] = "",
    runs_dir: flags.RunsDir = flags.USUAL_RUNS_DIR,
    attach: Annotated[
        str | None, typer.Option(metavar="ID", help="Take over a run whose supervisor is gone.")
    ] = None,
    dry_run: flags.Preview = False,
    engine: EngineName = None,
    cluster: ClusterFile = None,
    as_json: Json = False,
) -> None:
    """Run a job in slices, and swap a spare in when a node fails.

    Options that are not listed here go to Slurm, as in:

    spareplan run --slices 2 --slice 16 --spares 2 --gpus-per-node=4 -- torchrun train.py

    On Kubernetes it submits a Job. Give --image, and any of --namespace, --gpus-per-node, --cpu, --memory,
    --priority-class, --service-account, --node-selector, --env, --volume, --imex-channel, --resource-claim,
    --rdma, --network, --no-wrapper and --wait.
    """
    from spareplan.control.supervisor import lifecycle

    site, command, options = find_context(cluster, engine), ctx.meta[_COMMAND], tuple(ctx.args)
    backend = site.backend()
    if attach is not None:
        if command or options or slice is not None or dry_run:
            hint = "Leave out the command and the run's options."
            raise InputError("--attach takes the run as it was started", hint=hint)
        if submitter := backend.submitter:
            raise typer.Exit(_follow(submitter.find(attach), as_json=as_json))
        opened = lifecycle.adopt_run(backend, attach, runs_dir)
    else:
        flags.refuse_near_misses(options, [flag for each in ctx.command.params for flag in each.opts])
        request = lifecycle.RunRequest(
            command=command,
            directory=Path.cwd(),
            slice=slice,
            slices=slices,
            spares=spares,
            min_spares=min_spares,
            name=name,
            on_swap=on_swap,
            lend_spares=lend_spares,
            retries=retries,
            checkpoint_signal=checkpoint_signal,
            checkpoint_timeout_s=checkpoint_timeout,
            resumable=resumable,
            restart_s=restart,
            tasks_per_node=tasks_per_node,
            warm=warm,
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
        spec = lifecycle.new_spec(backend, request)
        if submitter := backend.submitter:
            raise typer.Exit(_submit(submitter, spec, dry_run=dry_run, as_json=as_json))
        if dry_run:
            show(lifecycle.preview_run(backend, spec, runs_dir), print_preview, as_json=as_json)
            return
        opened = lifecycle.start_run(backend, spec, runs_dir, os.environ)
    raise typer.Exit(supervise_here(replace(site, engine=opened.spec.engine), opened, as_json=as_json))


def supervise_here(site: ClusterContext, opened: OpenRun, *, as_json: bool) -> int:
    """Returns the exit status."""
    from spareplan.control.supervisor.loop import supervise
    from spareplan.report.runs import summary

    give_back_large_blocks()
    print_logs = partial(_print_logs, sys.stderr if as_json else sys.stdout)
    with queued_notes() as queue, collected_signals() as signals, site.journal() as journal:
        say = partial(_say, queue)
        result = supervise(opened, journal, say, print_logs, signals)
        if result.ended and result.goodput is not None:
            say(f"{summary(result.goodput, result.wall_s)} For the account: spareplan runs show {result.run}")
    show(result, lambda _: None, as_json=as_json)
    return result.exit_status


def _submit(submitter: RunSubmitter, spec: RunSpec, *, dry_run: bool, as_json: bool) -> int:
    """Hand the run to the cluster's operator. Returns the exit status."""
    from spareplan.control.supervisor.lifecycle import SubmissionResult, preview_submission, submit_run

    if dry_run:
        result = preview_submission(submitter, spec, warn)
        for line in result.placement.sentences() if result.placement else ["The cluster could not be seen."]:
            note(line)
        show(result, lambda _: print(submitter.render(result.manifests), end=""), as_json=as_json)
        return 0
    submitted = submit_run(submitter, spec, warn)
    name = submitted.name
    note(f"Submitted {name}, which `spareplan serve` will place. To follow it: spareplan run --attach {name}")
    if submitter.should_follow(spec):
        return _follow(submitted, as_json=as_json)
    show(SubmissionResult(name), lambda _: print(name), as_json=as_json)
    return 0


def _follow(submitted: SubmittedRun, *, as_json: bool) -> int:
    """Show the operator's decisions until the run ends. Ctrl-C ends it, as on any engine."""
    from spareplan.control.supervisor.lifecycle import SubmissionResult
    from spareplan.control.supervisor.stops import INTERRUPTED

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        note(f"Following {submitted.name}, whose output `kubectl logs` shows. Ctrl-C deletes the Job.")
        ending = submitted.follow(note)
    except KeyboardInterrupt:
        submitted.cancel()
        ending = INTERRUPTED
    finally:
        signal.signal(signal.SIGINT, earlier)
    show(
        SubmissionResult(submitted.name, True, ending.status, ending.reason), lambda _: None, as_json=as_json
    )
    return ending.status


def print_preview(result: RunPreview) -> None:
    for line in (*result.sentences(), *([shlex.join(result.submit)] if result.submit else [])):
        print(printable(line))


def _print_logs(stream: TextIO, lines: Iterable[tuple[int, bytes]]) -> None:
    try:
        stream.writelines(f"[{rank}] {line.decode(errors='replace')}\n" for rank, line in lines)
        stream.flush()
    except OSError:
        # The reader has gone, as after `| head`. The logs are still in their files.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _say(queue: Callable[[str], None], sentence: str) -> None:
    queue(f"spareplan {time.strftime('%H:%M:%S')} {sentence}")
