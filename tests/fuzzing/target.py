"""A reader to be fuzzed, and the files that list such readers."""

import os
import runpy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).with_name("targets")
_SHARED = Path(os.environ.get("SPAREPLAN_SHARED", Path(__file__).resolve().parents[3] / "shared"))


@dataclass(frozen=True)
class Target:
    name: str
    read: Callable[[Path], object]
    """Reads the file and asserts what must hold of any result. It may raise only a SpareplanError."""
    samples: Sequence[str | bytes]
    """Small files that it accepts."""
    words: Sequence[str | bytes] = ()
    """Pieces of its grammar, and values at its limits."""
    largest: int = 200_000
    """Bytes to which an input grows: quick to read in linear time, and hopeless in quadratic time."""
    cpu_s: float = 3.0
    """For one input."""


def load_targets(files: Iterable[Path]) -> list[Target]:
    """Each file has a list named TARGETS."""
    return [target for file in files for target in runpy.run_path(str(file))["TARGETS"]]


def public(name: str, lines: int | None = None) -> bytes:
    """A file of the public data, or its first lines."""
    return b"".join((_SHARED / "data" / name).read_bytes().splitlines(keepends=True)[:lines])


def text_of(path: Path) -> str:
    """For a reader that takes text, as a command's output is decoded."""
    return path.read_bytes().decode(errors="replace")


def as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content
