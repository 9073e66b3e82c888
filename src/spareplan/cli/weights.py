"""`weights`: publishing a service's weights, and keeping both sites' servers on one version."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from spareplan.cli.ckpt.narration import narrating
from spareplan.cli.context import ClusterFile, needed_cluster, needed_serving, serving_of
from spareplan.cli.options import DryRun, Json, positive_duration, quantity
from spareplan.cli.output import note, show
from spareplan.cli.process import terminated_like_ctrl_c
from spareplan.system.errors import InputError


@dataclass(frozen=True)
class TrafficMoved:
    """The result of `weights traffic`. The site is None after --back."""

    service: str
    traffic_moved_to: str | None


app = typer.Typer(no_args_is_help=True, help="Keep a service's weights in step at both sites.")

Workload = Annotated[str, typer.Argument(metavar="WORKLOAD", help="An inference workload under serving.")]
Without = Annotated[
    str | None, typer.Option(metavar="SITE", help="Leave out this site's store, which is lost.")
]
Watch = Annotated[bool, typer.Option("--watch", help="Keep running, until SIGTERM.")]
Poll = Annotated[
    float, quantity("--poll", positive_duration, "DURATION", "Time between passes under --watch.")
]


@app.command()
def publish(
    workload: Workload,
    source: Annotated[Path, typer.Argument(metavar="PATH", help="A model's folder, or one file.")],
    cluster: ClusterFile = None,
    without: Without = None,
    allow_nan: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Tensors that hold NaN by design.")
    ] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Copy a version into both sites' stores, verify it, and release it."""
    from spareplan.recovery.serving import publication
    from spareplan.report.serving import render_published

    service = needed_serving(cluster).service(workload)
    with narrating() as narrator:
        done = publication.publish(
            service,
            source,
            without=without,
            allow_nan=tuple(allow_nan or ()),
            dry_run=dry_run,
            on_progress=narrator.progress,
        )
    show(done, render_published, as_json=as_json)


@app.command()
def rollback(
    workload: Workload,
    cluster: ClusterFile = None,
    to: Annotated[str | None, typer.Option(metavar="VERSION", help="By default the one before.")] = None,
    without: Without = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Release an earlier version again. Exits 1 if it cannot be rolled out without you."""
    from spareplan.recovery.serving.publication import roll_back
    from spareplan.report.serving import render_published

    service = needed_serving(cluster).service(workload)
    with narrating() as narrator:
        done = roll_back(service, to=to, without=without, dry_run=dry_run, on_progress=narrator.progress)
    show(done, render_published, as_json=as_json)
    raise typer.Exit(1 if done.rollout.halt else 0)


@app.command()
def follow(
    workload: Workload,
    site: Annotated[
        str, typer.Option(metavar="NAME", envvar="SPAREPLAN_SITE", help="The site that this machine is at.")
    ],
    cluster: ClusterFile = None,
    server: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this server, such as standby2. Repeatable."),
    ] = None,
    out_of_turn: Annotated[
        bool, typer.Option("--out-of-turn", help="Reload at once, though requests may fail.")
    ] = False,
    watch: Watch = False,
    poll_s: Poll = "2s",  # type: ignore[assignment]
    as_json: Json = False,
) -> None:
    """Fetch the released version, and reload each of the site's servers in its turn."""
    from spareplan.recovery.serving.follower import WeightsFollower
    from spareplan.report.serving import followed_lines

    service = needed_serving(cluster).service(workload)
    if watch and out_of_turn:
        raise InputError("--out-of-turn would make every rollout an outage", hint="Use it without --watch.")
    with narrating() as narrator:
        follower = WeightsFollower(
            service,
            site,
            servers=server or (),
            out_of_turn=out_of_turn,
            tell=note,
            on_progress=narrator.progress,
        )
        if watch:
            _watch(lambda: followed_lines(follower.step()), poll_s, as_json=as_json)
        state = follower.catch_up()
    show(state, lambda it: _say(followed_lines(it)), as_json=as_json)
    raise typer.Exit(state.exit_status)


@app.command()
def gate(
    workload: Workload,
    cluster: ClusterFile = None,
    refuse_old: Annotated[
        bool,
        typer.Option("--refuse-old", help="End a rollout: servers with the old version leave traffic."),
    ] = False,
    watch: Watch = False,
    poll_s: Poll = "2s",  # type: ignore[assignment]
    as_json: Json = False,
) -> None:
    """Tell this machine's HAProxy which versions to accept, and lead rollouts. Exits 1 if one is halted."""
    from spareplan.recovery.serving.alerts import HaltAlerts
    from spareplan.recovery.serving.gate import reconcile_gate
    from spareplan.report.serving import gated_lines

    described = needed_cluster(cluster)
    service = serving_of(described).service(workload)
    if watch and refuse_old:
        raise InputError("--refuse-old would cut every rollout short", hint="Use it without --watch.")
    if watch:
        alerts = HaltAlerts(described, workload, note)

        def one_pass() -> list[str]:
            result = reconcile_gate(service)
            alerts.update(result.halt)
            return gated_lines(result)

        _watch(one_pass, poll_s, as_json=as_json)
    state = reconcile_gate(service, refuse_old=refuse_old)
    show(state, lambda it: _say(gated_lines(it)), as_json=as_json)
    raise typer.Exit(state.exit_status)


@app.command()
def status(
    workload: Annotated[str | None, typer.Argument(metavar="[WORKLOAD]", help="By default all.")] = None,
    cluster: ClusterFile = None,
    as_json: Json = False,
) -> None:
    """Show what each store holds and each server has loaded. Exits 1 if they differ, 3 if that is unknown."""
    from spareplan.recovery.serving.status import weights_status
    from spareplan.report.serving import render_status

    serving = needed_serving(cluster)
    found = weights_status(serving.services if workload is None else (serving.service(workload),))
    show(found, render_status, as_json=as_json)
    raise typer.Exit(found.exit_status)


@app.command()
def traffic(
    workload: Workload,
    cluster: ClusterFile = None,
    to: Annotated[str | None, typer.Option(metavar="SITE", help="Keep traffic at this site.")] = None,
    back: Annotated[bool, typer.Option("--back", help="Return to the cluster file's mode.")] = False,
    as_json: Json = False,
) -> None:
    """Move traffic to one site, or back, in this machine's HAProxy."""
    from spareplan.recovery.serving.traffic import move_traffic

    service = needed_serving(cluster).service(workload)
    if (to is not None) == back:
        raise InputError("it is not clear where the traffic should go", hint="Give --to SITE, or --back.")
    move_traffic(service, None if to is None else service.site(to))
    text = (
        f"{workload} is back in its usual mode."
        if back
        else f"{workload} is served from {to} while it is up."
    )
    show(TrafficMoved(workload, to), lambda _: _say([text]), as_json=as_json)


def _say(lines: list[str]) -> None:
    from spareplan.report.terminal import say

    for line in lines:
        say(line)


def _watch(one_pass: Callable[[], list[str]], poll_s: float, *, as_json: bool) -> None:
    from spareplan.recovery.serving.watch import watch_forever

    if as_json:
        raise InputError(
            "--watch has no end, so it has no result for --json", hint="Use `weights status --json`."
        )
    with terminated_like_ctrl_c(), suppress(KeyboardInterrupt):
        watch_forever(one_pass, poll_s, note)
    raise typer.Exit
