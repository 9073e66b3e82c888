"""`ClusterSource`: a parsed cluster file, which gives errors their line and relative paths their folder."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from spareplan.formats.yaml_files import Document, load_documents
from spareplan.system.errors import InputError, quoted
from spareplan.system.files import read_text
from spareplan.system.limits import MAX_CLUSTER_FILE_BYTES, MAX_YAML_DEPTH

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class ClusterSource:
    """A cluster file's path and parsed YAML."""

    path: Path
    document: Document
    pool: int | None = None
    """The entry of `pools` that is being read. Errors then point at its keys, where it has its own."""

    def within_pool(self, index: int) -> ClusterSource:
        return replace(self, pool=index)

    def line(self, *keys: str | int) -> int:
        """The line of the entry that these keys lead to, or of the last one that exists."""
        if self.pool is None or not keys:
            return self.document.line(*keys)
        own = self.document.value["pools"][self.pool]
        if keys[0] == "cluster":
            return self.document.line("pools", self.pool, *keys[1:])
        inherited = keys[0] not in own and keys[0] in self.document.value
        return self.document.line(*keys) if inherited else self.document.line("pools", self.pool, *keys)

    def error(self, keys: Keys, problem: str, hint: str | None) -> InputError:
        return InputError(problem, path=self.path, line=self.line(*keys), hint=hint)

    def beside(self, written: str) -> Path:
        # Path.expanduser raises for a name such as ~old.csv, where this leaves it alone.
        return self.path.parent / os.path.expanduser(written)  # noqa: PTH111

    def file(self, keys: Keys, written: str) -> Path:
        """A file that the cluster file names, and that must be there."""
        path = self.beside(written)
        if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises for a name that is too long.
            raise self.error(keys, f"there is no file {path}", "Paths are relative to the cluster file.")
        return path

    def check_unique(self, section: str, names: Sequence[str]) -> None:
        """`section` is dotted where it lies inside another, as in "sites.links"."""
        place = section.split(".")
        first: dict[str, int] = {}
        for index, name in enumerate(names):
            earlier = first.setdefault(name.casefold(), index)
            if earlier != index:
                line = self.line(*place, earlier, "name")
                problem = f"the name {quoted(name)} is already used on line {line}"
                raise self.error((*place, index, "name"), problem, f"Give each of the {place[-1]} its own.")

    def lines(self) -> dict[str, int]:
        return {".".join(map(str, keys)): self.document.line(*keys) for keys, _ in walk(self.document.value)}


def read_source(path: Path) -> ClusterSource:
    return parse_source(read_text(path, MAX_CLUSTER_FILE_BYTES), path)


def parse_source(text: str, path: Path) -> ClusterSource:
    """A cluster file's text, as if it had been read from this path."""
    # Text pasted from a web page or a chat brings no-break spaces, which YAML does not take for spaces.
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    documents = [document for document in load_documents(text, path) if document.value is not None]
    start = "`spareplan init` writes one to start from."
    if not documents:
        raise InputError("the cluster file is empty", path=path, line=1, hint=start)
    if len(documents) > 1:
        raise InputError(
            "a second document starts here",
            path=path,
            line=documents[1].line(),
            hint="A file describes one cluster: remove the --- above.",
        )
    if not isinstance(documents[0].value, dict):
        raise InputError(
            "this is not a cluster file, which has keys such as version and cluster",
            path=path,
            line=documents[0].line(),
            hint=start,
        )
    return ClusterSource(path, documents[0])


def source_of(keys: Mapping[str, object]) -> ClusterSource:
    """A cluster file's keys, given as a mapping. Its paths are relative to the working folder."""
    return ClusterSource(Path("cluster"), Document(_as_parsed(keys, MAX_YAML_DEPTH)))


def _as_parsed(value: object, depth_left: int) -> object:
    """The value in the types that parsing YAML gives."""
    if depth_left == 0:
        raise InputError(f"the mapping is nested over {MAX_YAML_DEPTH} deep", hint="Does it hold itself?")
    if isinstance(value, Mapping):
        return {key: _as_parsed(item, depth_left - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_parsed(item, depth_left - 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # A NumPy number, as a table of settings gives.
    return value.item() if hasattr(value, "item") and hasattr(value, "dtype") else value


def walk(value: object, keys: Keys = ()) -> Iterator[tuple[Keys, object]]:
    """Every entry, at any depth, with the keys that lead to it."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*keys, key), item
            yield from walk(item, (*keys, key))
