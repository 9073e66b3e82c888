"""The detail of a node agent's report: its worker's progress, last output and stacks.

The agent writes these fields as JSON. Each has a default, since an older agent reports none of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import TypeAdapter


@dataclass(frozen=True, slots=True)
class Steps:
    """The training steps that one worker has printed. Times are by its node's clock."""

    first: int
    first_at: float
    last: int
    last_at: float
    stride: int = 0
    """Steps between the first two lines. 0 while there is only one."""
    numbered: bool = True
    """Whether the numbers mean the same in every generation. They do not if each epoch starts them again."""
    step_s: float | None = None
    """The median of late."""
    fastest_step_s: float | None = None
    """The lowest such median."""
    saving_s: float = 0.0
    in_epochs: bool = False
    """The program prints only epochs, so a step here is a millionth of one."""


@dataclass(frozen=True, slots=True)
class WorkerProgress:
    """What a worker's output shows of its progress."""

    started_at: float
    motion: int = 0
    """Grows whenever any counter in the output goes on, in training or not."""
    longest_gap_s: float = 0.0
    steps: Steps | None = None
    nan_line: str = ""


@dataclass(frozen=True, slots=True)
class WorkerActivity:
    """An agent's answer to a request for its worker's stacks."""

    serial: int
    stacks: str = ""
    signature: str = ""
    """Equal for ranks that are at the same place. Empty if no Python stack could be read."""
    fingerprint: str = ""
    """Equal for two readings only if stacks, files and child processes all stood still between them."""
    waiting: float | None = None
    """The share of samples in which the worker waited for other ranks."""
    frozen: bool = False
    """A process gave no stack because it is stopped, or waits in the kernel as for a driver."""


@dataclass(frozen=True, slots=True)
class StartDetail:
    """How a worker was started."""

    warm: bool = False
    why_cold: str = ""
    """Given only under --warm. For a warm start, it is why some imports were not made ahead."""
    importing: bool = False
    """The node is making the imports for its next start, which would be cold until then."""


@dataclass(frozen=True, slots=True)
class KeptSave:
    """A save in the trainer's folder."""

    name: str
    path: str = ""
    step: int | None = None
    saved_at: float | None = None
    reason: str = ""
    """What is wrong with it, if anything."""


@dataclass(frozen=True, slots=True)
class KeeperStatus:
    """What the checkpoint keeper, on the node of rank 0, knows of the trainer's folder."""

    newest: KeptSave | None = None
    """The newest good save."""
    writing: bool = False
    non_finite: KeptSave | None = None
    """A later save, whose weights were finite before and are not now."""
    bad: KeptSave | None = None
    """The latest save of all, if it is not good."""
    prepared: int = 0
    """The roster's `prepare` that it has answered."""
    notes: tuple[str, ...] = ()
    error: str = ""


@dataclass(frozen=True, slots=True)
class PeerDetail:
    """An agent's lease, and what it has seen as a witness. Members are named by `peer_name`."""

    port: int
    serial: int = 0
    """Of the roster under which all of this holds."""
    group: int = 0
    """The oldest from which it may still take a lease."""
    majority: bool = False
    """Whether enough of its witnesses have acknowledged it in the last seconds."""
    silent: tuple[str, ...] = ()
    not_reading: tuple[str, ...] = ()
    """Those that could not read the roster when they were last heard."""


@dataclass(frozen=True, slots=True)
class PairTimes:
    """What a pair test measured. The fields are those of `PairResult`."""

    product_s: float
    all_reduce_s: float
    noise_s: float


@dataclass(frozen=True, slots=True)
class NodeTestReport:
    """How the node's last test ended."""

    serial: int
    """Of its request, or 0 from an agent that has run none yet."""
    status: int = 0
    timed_out: bool = False
    line: str = ""
    """The last that it printed."""
    took_s: float = 0.0
    times: PairTimes | None = None


@dataclass(frozen=True, slots=True)
class ReportDetail:
    """All that an agent reports beyond its worker's state."""

    progress: WorkerProgress | None = None
    tail: str = ""
    """The end of the worker's output, once it has gone."""
    listens: bool | None = None
    """Whether any process has a handler for the checkpoint signal."""
    writing: bool = False
    """Whether a save is under way. It is looked for only before a planned stop."""
    stopping: bool = False
    """The agent is giving its worker time to stop."""
    activity: WorkerActivity | None = None
    start: StartDetail | None = None
    checkpoints: KeeperStatus | None = None
    peer: PeerDetail | None = None
    node_test: NodeTestReport | None = None
    """None from an agent that runs no tests."""


NO_DETAIL = ReportDetail()


def read_detail(content: bytes | str) -> ReportDetail:
    """Detail that cannot be read is no detail: the rest of the report still holds."""
    try:
        return _adapter().validate_json(content)
    except ValueError:
        return NO_DETAIL


@cache
def _adapter() -> TypeAdapter[ReportDetail]:
    from pydantic import TypeAdapter

    return TypeAdapter(ReportDetail)
