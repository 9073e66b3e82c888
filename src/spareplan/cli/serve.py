"""`serve`: the controller, health responses and the dashboard in one process."""

from __future__ import annotations

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spareplan.cli.context import ClusterContext, ClusterFile, EngineName, defrag_policy, find_context
from spareplan.cli.options import positive_duration, quantity
from spareplan.cli.output import note
from spareplan.cli.run_options import USUAL_RUNS_DIR
from spareplan.cli.runs import RunsDir
from spareplan.system.errors import InputError
from spareplan.system.units import DAY

if TYPE_CHECKING:
    import ssl

    from spareplan.control.controller import Controller
    from spareplan.control.operator.loop import Operator
    from spareplan.engines.backend import Backend
    from spareplan.journal.writer import Journal

app = typer.Typer()


@app.command()
def serve(
    apply: Annotated[
        bool,
        typer.Option(
            "--apply", help="Free racks, as `mode: act` under defrag does. Faults need health.mode."
        ),
    ] = False,
    poll_s: Annotated[
        float, quantity("--poll", positive_duration, "DURATION", "Time between passes.")
    ] = "10s",  # type: ignore[assignment]
    once: Annotated[
        bool, typer.Option("--once", help="Make one pass and end, without health signals or the dashboard.")
    ] = False,
    pause: Annotated[bool, typer.Option("--pause", help="Make the running controller only advise.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Undo --pause.")] = False,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Where the dashboard and API listen, or off; else 127.0.0.1:8470."
        ),
    ] = None,
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Holds the token that changes and webhooks need; else $SPAREPLAN_TOKEN."
        ),
    ] = None,
    tls_cert: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Speak HTTPS, with this PEM certificate and its chain."),
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificate's key, if it is in another file.")
    ] = None,
    probes: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Answer /healthz here, on Kubernetes.")
    ] = None,
    runs_dir: RunsDir = USUAL_RUNS_DIR,
    cluster: ClusterFile = None,
    engine: EngineName = None,
) -> None:
    """Watch the cluster, respond to faults, free racks, and show it all on one page."""
    from spareplan.control.controller import Controller
    from spareplan.spec.defrag import DefragMode

    site, poll_s = find_context(cluster, engine), min(poll_s, DAY)
    if pause or resume:
        if apply or once or pause == resume:
            raise InputError("--pause and --resume each stand alone", hint="They start no controller.")
        _switch(site, paused=pause)
        return
    policy = defrag_policy(site.cluster)
    if apply and policy.mode is DefragMode.OFF:
        raise InputError("the cluster file turns defrag off", hint="Change its mode, or leave out --apply.")
    policy = replace(policy, mode=DefragMode.ACT) if apply else policy
    backend = site.backend().allowed_to_act() if apply else site.backend()
    with site.journal() as journal, ExitStack() as stack:
        journal.prepare_to_read_back(_log)
        controller: Controller | Operator
        if backend.capabilities.has_operator:
            from spareplan.control.operator.loop import open_operator

            controller = stack.enter_context(open_operator(backend, journal, policy, _log, poll_s, probes))
        elif probes:
            raise InputError("--probes is for Kubernetes", hint="The dashboard answers /healthz too.")
        else:
            controller = Controller(backend.scheduler, journal, policy, _log, poll_s)
        if once:
            controller.one_pass()
        else:
            from spareplan.cli.process import loading_for_good

            with loading_for_good():
                from spareplan.web.server import tls_context

            tls = tls_context(tls_cert, tls_key)
            _keep_serving(backend, journal, controller, poll_s, listen, token_file, tls, runs_dir)


def _keep_serving(
    backend: Backend,
    journal: Journal,
    controller: Controller | Operator,
    interval_s: float,
    listen: str | None,
    token_file: Path | None,
    tls: ssl.SSLContext | None,
    runs_dir: Path,
) -> None:
    """Run until SIGINT or SIGTERM. The pass finishes first, so no step is left half done."""
    import signal
    import threading

    from spareplan.cli.process import give_back_large_blocks
    from spareplan.control.remediation.service import remediation_threads
    from spareplan.control.remediation.state import ServeState
    from spareplan.health.rules.loading import load_rules
    from spareplan.web.control_routes import EngineControls
    from spareplan.web.server import serving

    give_back_large_blocks()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    rules = load_rules(backend.cluster.health.rules if backend.cluster else None)
    state = ServeState(backend.cluster, backend.name, journal, rules, backend.pause, backend.silences)
    controls = EngineControls(backend.remediator, backend.catalog(runs_dir))
    with (
        serving(
            state, listen, token_file, tls=tls, controls=controls, interval_s=interval_s, log=_log
        ) as url,
        remediation_threads(state, backend.remediator, _log, interval_s, controller.is_in_charge),
    ):
        if url:
            _log(f"The dashboard is at {url}")
        controller.run(stop)


def _switch(site: ClusterContext, *, paused: bool) -> None:
    from spareplan.journal.events import PauseEvent

    backend = site.backend()
    in_cluster = backend.capabilities.has_operator
    switch, of = backend.pause, "the cluster" if in_cluster else site.state_dir
    if not in_cluster and not site.journal_path.exists():
        note(
            f"warning: no controller has kept a journal at {site.journal_path}. Check --cluster and the user."
        )
    if paused == switch.is_on():
        note(f"The controller of {of} is {'already' if paused else 'not'} paused.")
        return
    switch.set(paused)
    text = f"The controller of {of} is {'paused' if paused else 'resumed'}, from its next pass."
    with site.journal() as record:
        record.record(PauseEvent(kind="paused" if paused else "resumed", text=text))
    note(text)


def _log(line: str) -> None:
    from spareplan.report.journal import format_time

    note(f"{format_time(time.time())} {line}")
