"""How to read a fault log: the flags of `fit`, and the keys of the cluster file's `history`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class LogOptions:
    """The user's options for a fault log. They stay as written, since their meaning depends on the log."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """The header that holds each role, where it is not a usual one."""
    date_order: str | None = None
    """dmy, mdy or ymd."""
    timezone: str | None = None
    """For times that name no zone; UTC by default."""
    time_unit: str | None = None
    """The unit of times that are bare numbers."""
    since: str | None = None
    until: str | None = None
    exclude: tuple[str, ...] = ()
    """Causes to leave out."""
    count_planned: bool = False
    """Whether planned work on several nodes at once counts as failures."""
    decimal: str | None = None
    """The decimal mark, "." or ",", where the file does not settle it."""
    sheet: str | None = None
    only_nodes: tuple[str, ...] = ()
    """Hostlists or wildcard patterns. The rows of other nodes are left out."""
    where: tuple[str, ...] = ()
    """Conditions that a row must meet, each as HEADER=VALUE or HEADER!=VALUE."""
