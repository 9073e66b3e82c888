"""The run's spec: what a user asked to run. It is written once, and never changes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from spareplan.fleet.snapshot import Job, JobState

USUAL_PREFLIGHT = "spareplan health probe"
"""What --preflight runs if it is given no command."""
VERSION = 1


class OnSwap(StrEnum):
    """What the other workers do when a spare takes over a rank."""

    RESTART = "restart"
    KEEP = "keep"


@dataclass(frozen=True)
class BatchSettings:
    """What a submitted script's #SBATCH lines say beyond its allocation."""

    output: str
    """A pattern for the file's name, as sbatch takes it."""
    error: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Those that sbatch would set for the script."""
    comment: str = ""


@dataclass(frozen=True)
class RunSpec:
    """A run's command, shape and options, once they have been checked."""

    id: str
    engine: str
    command: tuple[str, ...]
    directory: str
    """Where the command starts."""
    slices: int
    slice: int
    spares: int
    min_spares: int
    name: str = ""
    on_swap: OnSwap = OnSwap.RESTART
    lend_spares: bool = False
    retries: int = 3
    checkpoint_signal: str | None = None
    """Such as SIGUSR1."""
    checkpoint_timeout_s: float = 300.0
    resumable: bool = False
    restart_s: float = 300.0
    priority: int = 0
    options: tuple[str, ...] = ()
    """The engine's own, passed through."""
    tasks_per_node: int | None = None
    """Processes of the command on each node, with torchrun's variables. None leaves that to the command."""
    warm: bool = False
    progress: str | None = None
    """A regular expression for the lines that show a step. None for the usual forms."""
    hang_after_s: float | None = None
    """None has it learnt from the job."""
    stop_grace_s: float = 300.0
    """The longest that a stop waits for a save."""
    save_before_s: float | None = None
    """Before the time limit. None has it follow from the limit."""
    continuations: int = 0
    """How often the run queues again at its time limit."""
    checkpoints: str | None = None
    """The trainer's folder, as an absolute path."""
    store: str | None = None
    keep: int | None = None
    allow_nan: tuple[str, ...] = ()
    preflight: str | None = None
    """A shell command that must succeed on a node before a worker starts there."""
    preflight_timeout_s: float = 600.0
    preflight_every_s: float = 3600.0
    """How often an idle spare runs it again."""
    no_pair_tests: bool = False
    """The run never tests its nodes in pairs."""
    batch: BatchSettings | None = None
    """Set if the command is a batch script, which runs on the first node and starts its own tasks."""
    step_options: tuple[str, ...] = ()
    """Options that only the scheduler's own launcher can honour, so that it must start the workers."""
    one_allocation: bool = False
    """All workers must be in one allocation."""
    any_rack: bool = False
    """The run takes the cluster as one rack."""
    racks: Mapping[str, str] = field(default_factory=dict)
    """The cluster file's racks as hostlists, where the scheduler knows none."""
    fence_after_s: float = 150.0
    """An agent that cannot read the roster for this long stops its worker."""
    scheduler_check: tuple[str, ...] = ()
    """A command by which such an agent learns that its node is not cut off, and so may let its worker run."""
    release_command: tuple[str, ...] = ()
    """Gives back the allocation whose id is added to it. Agents use it if the folder is deleted."""
    standby_command: tuple[str, ...] = ()
    """Starts a supervisor when the run has lost its own. The arguments that follow are in `standby_main`."""
    loopback: bool = False
    """Whether all the nodes are this machine, so that heartbeats need no other interface."""
    report_to: str = ""
    """The address of the site's `serve`, if the run is to tell it of the nodes that interrupt it."""
    version: int = VERSION

    @property
    def workers(self) -> int:
        return self.slices * self.slice

    @property
    def starts_steps(self) -> bool:
        """Whether the workers' processes are started by the scheduler's launcher, and not by the agents."""
        return bool(self.batch or self.step_options)

    @property
    def job(self) -> Job:
        """The whole run, as `placement` takes it."""
        return Job(
            self.id,
            JobState.PENDING,
            slices=self.slices,
            slice=self.slice,
            spares=self.spares,
            spares_to_forgo=self.spares - self.min_spares,
        )
