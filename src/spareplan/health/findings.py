"""What a signal says of one node, cooling unit, UPS or job."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Action(StrEnum):
    """Mildest first."""

    NONE = "none"
    RECORD = "record"
    UNKNOWN = "unknown"
    RESTART_JOB = "restart-job"
    RESET = "reset"
    REBOOT = "reboot"
    INSPECT = "inspect"
    EVACUATE = "evacuate"

    @property
    def gravity(self) -> int:
        return _GRAVITY[self]

    @property
    def grave(self) -> bool:
        """Whether a node that needs this must leave service."""
        return self.gravity >= _GRAVITY[Action.RESET]


_GRAVITY = {action: index for index, action in enumerate(Action)}


class SubjectKind(StrEnum):
    """The kinds of thing that a finding can be about."""

    NODE = "node"
    RACK = "rack"
    CDU = "cdu"
    UPS = "ups"
    JOB = "job"
    CLUSTER = "cluster"
    PART = "part"
    STORE = "store"


@dataclass(frozen=True, slots=True)
class Subject:
    kind: SubjectKind
    name: str

    def __str__(self) -> str:
        if self.kind in (SubjectKind.NODE, SubjectKind.CLUSTER):
            return self.name
        kind = self.kind.upper() if self.kind in (SubjectKind.CDU, SubjectKind.UPS) else self.kind
        return f"{kind} {self.name}".strip()


CLUSTER = Subject(SubjectKind.CLUSTER, "cluster")


class Component(StrEnum):
    """A kind of hardware that a signal can speak for."""

    GPU = "gpu"
    NETWORK = "network"
    PCIE = "pcie"
    MEMORY = "memory"
    """The host's memory and CPUs."""
    DISK = "disk"
    COOLING = "cooling"
    POWER = "power"


NODE_COMPONENTS = (Component.GPU, Component.NETWORK, Component.PCIE, Component.MEMORY, Component.DISK)


@dataclass(frozen=True, slots=True)
class Coverage:
    """What a source read of one subject. `none` holds for these components and for no others."""

    read: str
    """A sentence without its full stop, such as "nvidia-smi shows 8 GPUs"."""
    components: tuple[Component, ...]


@dataclass(frozen=True, slots=True)
class PartIdentity:
    """What tells a physical part from others of its kind. A field is empty unless the signal gave it."""

    pci_address: str = ""
    """As 0000:53:00, without the function."""
    uuid: str = ""
    serial: str = ""
    label: str = ""
    """The name that the kernel or the firmware gives it, such as a DIMM's slot or nvme2."""
    model: str = ""


@dataclass(frozen=True, slots=True)
class Finding:
    """Either a condition, which holds as long as it is seen, or an event, which holds until a repair."""

    subject: Subject
    rule: str
    action: Action
    reason: str
    runbook: str
    part: str = ""
    """The GPU, port, pump or alert within the subject."""
    event: bool = False
    since: float | None = None
    """When the event happened, or the condition was first seen. None when nobody can tell."""
    seen_at: float | None = None
    """When it was last confirmed."""
    evidence: tuple[str, ...] = ()
    """For events read from a log: a name for each line, which stays the same when the log is read again."""
    identity: PartIdentity | None = None
    """Of the physical part, where the signal tells anything of it."""
    coverage: Coverage | None = None
    """What its source read to reach it. None for an alert, an event, or a source that could not be read."""

    @property
    def key(self) -> tuple[Subject, str, str]:
        return self.subject, self.rule, self.part

    def lasted_s(self, now: float) -> float:
        """A condition has lasted only from one look to another. An undated event is as old as need be."""
        if self.since is None:
            return float("inf") if self.event else 0.0
        return max(0.0, (now if self.event else self.seen_at or self.since) - self.since)


def gravest(findings: Iterable[Finding]) -> Action:
    """Of nothing at all, nothing is known."""
    return max((finding.action for finding in findings), key=_GRAVITY.__getitem__, default=Action.UNKNOWN)
