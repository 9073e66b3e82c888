"""The annotations by which a workload says what it wants."""

from __future__ import annotations

import re
import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from spareplan.engines.agent import PREFLIGHT_VARIABLE
from spareplan.engines.kubernetes import names
from spareplan.engines.kubernetes.objects import whole_number
from spareplan.engines.runs.spec import OnSwap, RunSpec
from spareplan.system.errors import InputError, quoted, suggest
from spareplan.system.limits import MAX_NODES_PER_RACK
from spareplan.system.units import parse_duration

_NOT_OPTIONS = (
    names.SAVED_AT,
    names.SUSPENDED,
    names.ENDING,
    names.SUMMARY,
    names.STACKS,
    names.EVICT,
    names.CANCEL,
)
_FOR_THE_AGENT = ("tasks_per_node", "warm", "progress", "hang_after", "checkpoints", "preflight")


@dataclass(frozen=True)
class WorkloadOptions:
    """What a workload's annotations ask for. Each field is the annotation of the same name."""

    slice: int = 1
    spares: int = 0
    min_spares: int | None = None
    resumable: bool = False
    interactive: bool = False
    on_swap: OnSwap | None = None
    retries: int = RunSpec.retries
    retry_pods: bool = False
    """The Job never gives up by itself, so Spareplan counts a pod that fails against `retries`."""
    checkpoint_signal: str | None = None
    checkpoint_timeout: float = RunSpec.checkpoint_timeout_s
    restart: float = RunSpec.restart_s
    tasks_per_node: int | None = None
    warm: bool = False
    progress: str | None = None
    hang_after: float | None = None
    stop_grace: float | None = None
    """If it is not given, a worker has its pod's own grace period after SIGTERM."""
    checkpoints: str | None = None
    store: str | None = None
    keep: int | None = None
    allow_nan: tuple[str, ...] = ()
    preflight: bool = False
    """The command itself is in a variable of the pods, where nobody can change it."""
    preflight_timeout: float = RunSpec.preflight_timeout_s
    preflight_every: float = RunSpec.preflight_every_s
    pair_tests: bool = True

    @property
    def least_spares(self) -> int:
        return self.spares if self.min_spares is None else self.min_spares

    @property
    def needing_agent(self) -> list[str]:
        """The names of those given that only the node agent can carry out."""
        return [name.replace("_", "-") for name in _FOR_THE_AGENT if getattr(self, name)]

    def spec(self, run: str, name: str, workers: int) -> RunSpec:
        """The run that a Job of so many pods asks for. Its pods have the command."""
        return RunSpec(
            id=run,
            engine="kubernetes",
            command=(),
            directory="",
            slices=workers // self.slice,
            slice=self.slice,
            spares=self.spares,
            min_spares=self.least_spares,
            name=name,
            on_swap=self.on_swap or OnSwap.RESTART,
            retries=self.retries,
            checkpoint_signal=self.checkpoint_signal,
            checkpoint_timeout_s=self.checkpoint_timeout,
            resumable=self.resumable,
            restart_s=self.restart,
            tasks_per_node=self.tasks_per_node,
            warm=self.warm,
            progress=self.progress,
            hang_after_s=self.hang_after,
            stop_grace_s=RunSpec.stop_grace_s if self.stop_grace is None else self.stop_grace,
            checkpoints=self.checkpoints,
            store=self.store,
            keep=self.keep,
            allow_nan=self.allow_nan,
            preflight=f"${PREFLIGHT_VARIABLE}" if self.preflight else None,
            preflight_timeout_s=self.preflight_timeout,
            preflight_every_s=self.preflight_every,
            no_pair_tests=not self.pair_tests,
        )


def read_options(annotations: Mapping[str, str]) -> WorkloadOptions:
    """Read the annotations, or raise InputError at one that is unknown or wrong."""
    read = {}
    for key, text in annotations.items():
        name = key.removeprefix(names.PREFIX)
        if key in _NOT_OPTIONS:
            continue
        if name not in _READERS:
            raise InputError(f"there is no annotation {quoted(key)}", hint=suggest(name, _READERS))
        try:
            read[name.replace("-", "_")] = _READERS[name](text if name == "progress" else text.strip())
        except InputError as error:
            raise error.at(key) from None
    options = WorkloadOptions(**read)
    if (options.min_spares or 0) > options.spares:
        raise InputError("min-spares is more than spares", hint="Lower it.")
    for name, needed in (("store", "checkpoints"), ("allow_nan", "checkpoints"), ("keep", "store")):
        if getattr(options, name) and not getattr(options, needed):
            raise InputError(f"{name.replace('_', '-')} needs {needed}", hint=f"Add {names.PREFIX}{needed}.")
    return options


def write_options(spec: RunSpec) -> dict[str, str]:
    """The annotations that describe a run."""
    options = {
        "slice": spec.slice,
        "spares": spec.spares,
        "min-spares": spec.min_spares,
        "resumable": str(spec.resumable).lower(),
        "on-swap": spec.on_swap.value,
        "retries": spec.retries,
        "checkpoint-signal": spec.checkpoint_signal,
        "checkpoint-timeout": f"{spec.checkpoint_timeout_s:.10g}s",
        "restart": f"{spec.restart_s:.10g}s",
        "tasks-per-node": spec.tasks_per_node,
        "warm": "true" if spec.warm else None,
        "progress": spec.progress,
        "hang-after": spec.hang_after_s and f"{spec.hang_after_s:.10g}s",
        "stop-grace": f"{spec.stop_grace_s:.10g}s",
        "checkpoints": spec.checkpoints,
        "store": spec.store,
        "keep": spec.keep,
        "allow-nan": "\n".join(spec.allow_nan) or None,
        "preflight": spec.preflight and "true",
        "preflight-timeout": spec.preflight and f"{spec.preflight_timeout_s:.10g}s",
        "preflight-every": spec.preflight and f"{spec.preflight_every_s:.10g}s",
        "pair-tests": "false" if spec.no_pair_tests else None,
    }
    return {names.PREFIX + name: str(value) for name, value in options.items() if value is not None}


def _number(least: int, most: int = MAX_NODES_PER_RACK) -> Callable[[str], int]:
    def read(text: str) -> int:
        if (number := whole_number(text)) is None or not least <= number <= most:
            raise InputError(f"{quoted(text)} is not a whole number from {least} to {most:,}")
        return number

    return read


def _one_of(choices: Mapping[str, Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        if text.lower() not in choices:
            raise InputError(f"{quoted(text)} is not understood", hint=suggest(text, choices))
        return choices[text.lower()]

    return read


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"it is not a regular expression: {error}") from None
    return text


def _positive_duration(text: str) -> float:
    if (seconds := parse_duration(text)) <= 0:
        raise InputError("it must be longer than nothing")
    return seconds


def _place(text: str, *, may_be_remote: bool = False) -> str:
    if not text.startswith(("/", "s3://") if may_be_remote else "/"):
        raise InputError(f"{quoted(text)} is not an absolute path", hint="Give it as the pods see it.")
    return text


_FLAG = _one_of({"true": True, "false": False})
_CATCHABLE = [name for name in signal.Signals.__members__ if name not in ("SIGKILL", "SIGSTOP")]
_READERS: dict[str, Callable[[str], Any]] = {
    "slice": _number(1),
    "spares": _number(0),
    "min-spares": _number(0),
    "resumable": _FLAG,
    "interactive": _FLAG,
    "on-swap": _one_of({each.value: each for each in OnSwap}),
    "retries": _number(0, 10**9),
    "retry-pods": _FLAG,
    "checkpoint-signal": _one_of({word.lower(): name for name in _CATCHABLE for word in (name[3:], name)}),
    "checkpoint-timeout": parse_duration,
    "restart": parse_duration,
    "tasks-per-node": _number(1, 1024),
    "warm": _FLAG,
    "progress": _pattern,
    "hang-after": _positive_duration,
    "stop-grace": parse_duration,
    "preflight": _FLAG,
    "preflight-timeout": _positive_duration,
    "preflight-every": _positive_duration,
    "pair-tests": _FLAG,
    "checkpoints": _place,
    "store": lambda text: _place(text, may_be_remote=True),
    "keep": _number(1, 10**9),
    "allow-nan": lambda text: tuple(filter(None, map(str.strip, text.splitlines()))),
}
