"""The stacks that a supervisor kept of a hang, read back with the ranks that stood at one place together."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

MOST_HANGS = 5
"""Only so many of a run's newest hangs are read."""
_MOST_BYTES = 32 << 20
_MOST_GROUPS = 20
_FILE = re.compile(r"stacks-([0-9]{1,9})\.txt")
_RANK_HEADING = re.compile(r"^=== rank ([0-9]{1,9}) ===\n", re.M)
_GROUP_HEADING = re.compile(r"^Generation ([0-9]{1,9}), rank ([0-9]{1,9}(?:, [0-9]{1,9})*):\n", re.M)
_PROCESS = re.compile(r"(?:rank [0-9]+ )?\(pid [0-9]+\)")


@dataclass(frozen=True)
class StackGroup:
    """Ranks whose processes all stood at the same lines."""

    ranks: tuple[int, ...]
    text: str
    """The stacks of the first of them."""


@dataclass(frozen=True)
class HangStacks:
    """Where the ranks of one generation stood when it hung."""

    generation: int
    groups: tuple[StackGroup, ...]
    """The rarest first, since that is most often the one that the others wait for."""
    whole: bool
    """False if there were too many, and some ranks are left out."""


def stacks_path(logs: Path, generation: int) -> Path:
    return logs / f"stacks-{generation}.txt"


def stacks_in_folder(logs: Path) -> list[HangStacks]:
    """Those in a run's folder of logs, oldest first. A file that cannot be read is left out."""
    try:
        names = os.listdir(logs)  # noqa: PTH208
    except OSError:
        return []
    hangs = []
    for generation in sorted(int(it[1]) for name in names if (it := _FILE.fullmatch(name)))[-MOST_HANGS:]:
        content = _plain_file(stacks_path(logs, generation))
        _, *pieces = _RANK_HEADING.split(content.decode(errors="replace"))
        if stacks := [([int(rank)], text) for rank, text in zip(pieces[::2], pieces[1::2], strict=True)]:
            hangs.append(_grouped(generation, stacks, whole=len(content) < _MOST_BYTES))
    return hangs


def stacks_in_annotation(text: str, workers: int) -> list[HangStacks]:
    """Those of the last hang, which is all that a Job keeps."""
    _, *pieces = _GROUP_HEADING.split(text)
    stacks = [
        ([int(rank) for rank in ranks.split(", ")], stack)
        for ranks, stack in zip(pieces[1::3], pieces[2::3], strict=True)
    ]
    whole = sum(len(ranks) for ranks, _ in stacks) >= workers
    return [_grouped(int(pieces[0]), stacks, whole=whole)] if stacks else []


def _plain_file(path: Path) -> bytes:
    """The reader may be another user's `serve`, so a link or a pipe in the file's place gives nothing."""
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return file.read(_MOST_BYTES) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""


def _grouped(generation: int, stacks: Iterable[tuple[list[int], str]], *, whole: bool) -> HangStacks:
    alike: dict[str, tuple[list[int], str]] = {}
    for ranks, text in stacks:
        alike.setdefault(_PROCESS.sub("", text).strip(), ([], text.strip()))[0].extend(ranks)
    groups = [StackGroup(tuple(sorted(ranks)), text) for ranks, text in alike.values()]
    groups.sort(key=lambda group: (len(group.ranks), group.ranks))
    if len(groups) > _MOST_GROUPS:
        groups, whole = [*groups[: _MOST_GROUPS - 1], groups[-1]], False
    return HangStacks(generation, tuple(groups), whole)
