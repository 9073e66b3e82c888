"""Starting, adopting and previewing a run: everything that comes before its supervisor's first pass.

Each call returns a typed result or raises a SpareplanError, and prints nothing.
"""

from __future__ import annotations

import re
import secrets
import shlex
import signal
import sys
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from spareplan.control.supervisor.provisioning import whole_request
from spareplan.control.supervisor.reporting import report_address
from spareplan.control.supervisor.stops import OUT_OF_TIME
from spareplan.engines import open_backend
from spareplan.engines.backend import Backend
from spareplan.engines.runs.folder import RunFolder
from spareplan.engines.runs.launch import Manifest, RunLauncher, RunSubmitter, SubmittedRun
from spareplan.engines.runs.protocol import NodeRequest, RunEngine
from spareplan.engines.runs.roster import Ending, Roster
from spareplan.engines.runs.spec import USUAL_PREFLIGHT, BatchSettings, OnSwap, RunSpec
from spareplan.fleet.snapshot import Snapshot
from spareplan.placement.place import Blocked, BlockedBy, place, rooms
from spareplan.system.errors import InputError, SpareplanError, quoted
from spareplan.system.words import count

_EXAMPLE = "For example: spareplan run --slices 2 --slice 16 --spares 2 -- python train.py"


@dataclass(frozen=True)
class RunPreview:
    """What a run would ask for, and whether it would have to wait."""

    workers: int
    nodes: int
    request: NodeRequest
    blocked_by: BlockedBy
    reason: str
    submit: tuple[str, ...] = ()
    """The engine's command, if it has one."""

    def sentences(self) -> tuple[str, str]:
        blocks = f"{self.request.blocks:,} × {self.request.block:,} that share a rack"
        wait = (
            "" if self.blocked_by is BlockedBy.NOTHING else f"It would wait, blocked by {self.blocked_by}. "
        )
        return (
            f"Would ask for {count(self.nodes, 'node')}, as {blocks}, for {count(self.workers, 'worker')}.",
            wait + self.reason,
        )


def preview(spec: RunSpec, cluster: Snapshot) -> RunPreview:
    request, placed = whole_request(spec, cluster), place(spec.job, rooms(cluster))
    blocked_by = placed.by if isinstance(placed, Blocked) else BlockedBy.NOTHING
    return RunPreview(spec.workers, request.blocks * request.block, request, blocked_by, placed.reason)


def check_fits(spec: RunSpec, cluster: Snapshot) -> None:
    """Refuse a run that would wait for ever, even with every node idle and up."""
    sizes, block = [len(nodes) for nodes in cluster.racks.values()], spec.slice + spec.min_spares
    if block > max(sizes, default=0):
        raise InputError(
            f"A slice with its spares needs {count(block, 'node')}, "
            f"but the largest rack has {max(sizes, default=0):,}",
            hint="Lower --slice, --spares or --min-spares.",
        )
    if (most := sum(size // block for size in sizes)) < spec.slices:
        raise InputError(
            f"The racks hold at most {count(most, 'slice')} of {count(block, 'node')}, spares included",
            hint="Lower --slices.",
        )


@dataclass(frozen=True)
class RunRequest:
    """What a user asks to run, not yet checked. Each field is that of `RunSpec` with the same name."""

    command: tuple[str, ...]
    directory: Path
    slice: int | None
    slices: int = 1
    spares: int = 0
    min_spares: int | None = None
    name: str = ""
    on_swap: OnSwap = OnSwap.RESTART
    lend_spares: bool = False
    retries: int = RunSpec.retries
    checkpoint_signal: str | None = None
    checkpoint_timeout_s: float = RunSpec.checkpoint_timeout_s
    resumable: bool = False
    restart_s: float = RunSpec.restart_s
    tasks_per_node: int | None = None
    warm: bool = False
    progress: str | None = None
    hang_after_s: float | None = None
    stop_grace_s: float = RunSpec.stop_grace_s
    save_before_s: float | None = None
    continuations: int = 0
    checkpoints: str | None = None
    store: str | None = None
    keep: int | None = None
    allow_nan: tuple[str, ...] = ()
    preflight: str | None = None
    preflight_timeout_s: float | None = None
    preflight_every_s: float | None = None
    no_pair_tests: bool = False
    batch: BatchSettings | None = None
    one_allocation: bool = False
    any_rack: bool = False
    options: tuple[str, ...] = ()
    """The engine's own options."""


@dataclass(frozen=True)
class OpenRun:
    """A run that has a folder, and is ready for `supervise` or for `spareplan run --attach FOLDER`."""

    spec: RunSpec
    folder: RunFolder
    engine: RunEngine
    launcher: RunLauncher

    def ending(self) -> Ending | None:
        """How the run ended, whoever supervised it. None while it goes on."""
        return self.folder.roster().ending


@dataclass(frozen=True)
class SubmissionResult:
    """The state of a run that was handed to the cluster's operator."""

    run: str
    ended: bool = False
    exit_status: int = 0
    reason: str = "Submitted."


@dataclass(frozen=True)
class SubmissionPreview:
    """What would be handed to the cluster's operator, and whether it would fit."""

    manifests: list[Manifest]
    placement: RunPreview | None
    """None when the cluster could not be seen."""


def new_spec(backend: Backend, request: RunRequest) -> RunSpec:
    """Check a request, and give it an id."""
    if not backend.capabilities.has_operator and not sys.platform.startswith("linux"):
        raise InputError("`run` needs Linux", hint="Use a login node, a container or a virtual machine.")
    if not request.command:
        raise InputError("There is no command after --", hint=_EXAMPLE)
    if request.slice is None:
        raise InputError("--slice is missing", hint=_EXAMPLE)
    min_spares = request.spares if request.min_spares is None else request.min_spares
    if min_spares > request.spares:
        raise InputError(
            f"--min-spares {min_spares} is more than --spares {request.spares}", hint="Lower it."
        )
    _check_recovery_options(request)
    is_folder = request.store and "://" not in request.store
    checked: dict[str, Any] = {
        "checkpoints": request.checkpoints and str(request.directory / request.checkpoints),
        "store": str(request.directory / str(request.store)) if is_folder else request.store,
        "directory": str(request.directory),
        "min_spares": min_spares,
        "report_to": report_address(backend.name, backend.cluster),
        "preflight": request.preflight and _preflight_command(backend, request.preflight),
        "preflight_timeout_s": request.preflight_timeout_s or RunSpec.preflight_timeout_s,
        "preflight_every_s": request.preflight_every_s or RunSpec.preflight_every_s,
        "checkpoint_signal": request.checkpoint_signal and _signal_name(request.checkpoint_signal),
    }
    return backend.check_options(
        RunSpec(f"run-{secrets.token_hex(3)}", backend.name, **(vars(request) | checked))
    )


def _preflight_command(backend: Backend, command: str) -> str:
    """Outside a pod the probe is this Spareplan's, which need not be on the nodes' path."""
    if backend.capabilities.has_operator or not command.startswith(USUAL_PREFLIGHT):
        return command
    return shlex.join((sys.executable, "-P", "-m")) + f" {command}"


def _check_recovery_options(request: RunRequest) -> None:
    try:
        re.compile(request.progress or "")
    except re.error as error:
        hint = r"Put the step's number in a group, as in 'step (\d+)'."
        raise InputError(f"is not a regular expression: {error}", path="--progress", hint=hint) from None
    if request.preflight is not None and not request.preflight.strip():
        hint = "Give a command, or --preflight alone for `spareplan health probe`."
        raise InputError("is empty, so it would pass every node", path="--preflight", hint=hint)
    for flag, is_given, needed, has_needed in (
        ("--store", request.store, "--checkpoints", request.checkpoints),
        ("--allow-nan", request.allow_nan, "--checkpoints", request.checkpoints),
        ("--keep", request.keep, "--store", request.store),
        ("--preflight-timeout", request.preflight_timeout_s, "--preflight", request.preflight),
        ("--preflight-every", request.preflight_every_s, "--preflight", request.preflight),
        ("--save-before", request.save_before_s, "--checkpoint-signal", request.checkpoint_signal),
    ):
        if is_given and not has_needed:
            raise InputError(f"{flag} needs {needed}", hint=f"Add {needed}, or leave out {flag}.")
    if request.checkpoints and request.on_swap is OnSwap.KEEP:
        raise InputError(
            "--checkpoints starts all workers again from one save, which --on-swap keep does not",
            hint="Leave out one of them. `spareplan ckpt sync --watch` can copy the saves beside the run.",
        )


def start_run(backend: Backend, spec: RunSpec, runs_dir: Path, environment: Mapping[str, str]) -> OpenRun:
    """Check that the run can fit, and make its folder. Its supervisor will ask for the nodes.

    `environment` is what the workers get. A batch job that is requeued gives the same request again, and
    gets back the run that it began.
    """
    launcher = backend.launcher
    if batch_job := launcher.batch_job(environment):
        job, requeued = batch_job
        digest = zlib.crc32(repr(replace(spec, id="")).encode(errors="backslashreplace"))
        earlier = RunFolder(runs_dir / f"run-{job}-{digest & 0xFFFF:04x}")
        if not earlier.exists:
            spec = replace(spec, id=earlier.path.name)
        elif (roster := earlier.roster()).ending is None or requeued:
            if roster.ending == OUT_OF_TIME:
                _reopen(earlier, roster, environment)
            return _open(launcher, earlier.spec(), earlier)
    standby = (sys.executable, "-P", "-m", f"{__package__}.standby_main", str(backend.state_dir))
    run = _prepare(launcher, replace(spec, standby_command=standby), runs_dir)
    run.folder.create(run.spec, environment)
    return run


def _reopen(folder: RunFolder, roster: Roster, environment: Mapping[str, str]) -> None:
    """Have a run that reached its time limit queue again, since its batch job was requeued for that."""
    folder.keep_environment(environment)
    folder.publish(
        Roster(
            serial=roster.serial + 1,
            generation=roster.generation,
            shaken=roster.generation,
            excluded=roster.excluded,
            longest_gap_s=roster.longest_gap_s,
            activity_request=roster.activity_request,
            dismissed=roster.dismissed,
        )
    )


def adopt_run(backend: Backend, name: str, runs_dir: Path) -> OpenRun:
    """Find a run that was started earlier, by its id, its folder or one of its allocations."""
    folders = (RunFolder(path) for path in (runs_dir / name, Path(name)))
    folder = next((folder for folder in folders if folder.exists), None)
    if folder is None:
        if (path := backend.launcher.find_folder(name)) is None:
            raise InputError(
                f"You have no run {quoted(name)}",
                hint="Give its id, the id of one of its allocations, or its folder.",
            )
        folder = RunFolder(path)
    spec = folder.spec()
    return _open(open_backend(spec.engine, backend.state_dir, backend.cluster).launcher, spec, folder)


def preview_run(backend: Backend, spec: RunSpec, runs_dir: Path) -> RunPreview:
    """What the run would ask for. It raises as `start_run` would, and starts nothing."""
    run = _prepare(backend.launcher, spec, runs_dir)
    result = preview(spec, run.engine.cluster())
    return replace(result, submit=run.launcher.request_command(run.engine, result.request))


def submit_run(submitter: RunSubmitter, spec: RunSpec, warn: Callable[[str], None]) -> SubmittedRun:
    """Check that the run can fit, and hand it to the cluster's operator."""
    preview_submission(submitter, spec, warn)
    return submitter.submit(spec)


def preview_submission(
    submitter: RunSubmitter, spec: RunSpec, warn: Callable[[str], None]
) -> SubmissionPreview:
    """What `submit_run` would hand over. The manifests are made even where there is no cluster."""
    manifests = submitter.manifests(spec)
    if not submitter.is_configured():
        return SubmissionPreview(manifests, None)
    try:
        snapshot = submitter.snapshot(spec)
    except SpareplanError as error:
        # Users often may not list nodes, and then the operator's Events say what is wrong.
        warn(f"whether the run can fit was not checked: {error}")
        return SubmissionPreview(manifests, None)
    check_fits(spec, snapshot)
    return SubmissionPreview(manifests, preview(spec, snapshot))


def _prepare(launcher: RunLauncher, spec: RunSpec, runs_dir: Path) -> OpenRun:
    run = _open(launcher, launcher.prepare(spec), RunFolder(runs_dir / spec.id))
    check_fits(spec, run.engine.cluster())
    return run


def _open(launcher: RunLauncher, spec: RunSpec, folder: RunFolder) -> OpenRun:
    return OpenRun(spec, folder, launcher.open(spec, folder), launcher)


def _signal_name(text: str) -> str:
    names = {str(number.value): number.name for number in signal.Signals}
    name = names.get(text, f"SIG{text.upper().removeprefix('SIG')}")
    if name not in signal.Signals.__members__ or name in ("SIGKILL", "SIGSTOP"):
        raise InputError(
            f"{quoted(text)} is not a signal that a program can handle",
            path="--checkpoint-signal",
            hint="Try USR1.",
        )
    return name
