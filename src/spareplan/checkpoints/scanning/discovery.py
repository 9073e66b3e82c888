"""Finding the saves under the trainer's folder, and everything there that is part of none."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from spareplan.checkpoints import file_kinds, names
from spareplan.checkpoints.file_kinds import FileKind
from spareplan.checkpoints.layouts import keras, registry
from spareplan.checkpoints.layouts.base import SaveFolder, weight_files
from spareplan.checkpoints.scanning import pointers
from spareplan.checkpoints.scanning.grouping import FolderEntry, group
from spareplan.checkpoints.scanning.results import ScanRules
from spareplan.checkpoints.scanning.save import Save
from spareplan.checkpoints.tree import FolderListing

_ARRAY_SAVE = re.compile(r"(checkpoint|ckpt|chkpt|model|weights|params).*\.(npz|pkl|pickle|msgpack)", re.I)
_ALIAS = re.compile(r"(last|latest|best|final)([-_.](checkpoint|ckpt|model))?")


@dataclass(frozen=True)
class SharedState:
    """An entry without a number that each numbered save beside it writes over."""

    entry: Save
    """The entry alone, so that it can be read before its owner is known."""
    owners: tuple[str, ...]
    """The names of the saves that it may belong to, from the lowest number up."""


@dataclass
class Discovery:
    """The saves that a folder's listing shows, and the entries that belong to none."""

    rules: ScanRules
    saves: list[Save] = field(default_factory=list)
    shared: list[SharedState] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    pointers: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    """The error, by the folder's name."""
    array_saves: frozenset[str] = frozenset()
    """Files of the top folder, such as `ckpt_100.npz`, that are saves since it has no others."""

    @classmethod
    def of(cls, root: FolderListing, rules: ScanRules) -> Discovery:
        discovery = cls(rules)
        if discovery._is_save(root):
            discovery.saves.append(Save(".", root))
        else:
            discovery._search(root, "")
        if not discovery.saves and (arrays := frozenset(filter(_is_array_save, root.files))):
            discovery = cls(rules, array_saves=arrays)
            discovery._search(root, "")
        return discovery

    def _search(self, folder: FolderListing, prefix: str) -> None:
        """Look through a run's folder, or one that may hold runs."""
        if folder.error:
            self.unreadable[prefix.rstrip("/") or "."] = folder.error
        pointer_names = [it for it in (*folder.files, *folder.links) if pointers.is_pointer(folder, it)]
        grouping = group(self._entries(folder, {*pointer_names, *registry.POINTER_NAMES}))
        saves = [[name for entry in save for name in (entry.name, *entry.shards)] for save in grouping.saves]
        rebuilt = {name: pointers.for_each_save(folder, name, saves) for name in pointer_names}
        for (first, *_), (name, *beside) in zip(grouping.saves, saves, strict=True):
            self.saves.append(
                Save(
                    prefix + name,
                    folder.child(name) if first.is_folder else folder,
                    None if first.is_folder else name,
                    tuple(beside),
                    pointers=tuple(by_save[name] for by_save in rebuilt.values() if name in by_save),
                )
            )
        used = {name for name in rebuilt if rebuilt[name]}
        used |= registry.POINTER_NAMES & {*folder.files} if saves else set()
        self.pointers += (prefix + name for name in used)
        used.update(name for save in saves for name in save)
        used.update(self._share(folder, prefix, grouping.shared, [save[0] for save in grouping.saves]))
        self.left_out += (
            prefix + it for it in (*folder.files, *folder.links, *folder.special) if it not in used
        )
        for name in folder.subfolders:
            if name not in used:
                self._search_below(folder, name, f"{prefix}{name}/")

    def _search_below(self, parent: FolderListing, name: str, prefix: str) -> None:
        """Search a subfolder for saves. One that holds none is reported as left out as a whole."""
        saves, left_out = len(self.saves), len(self.left_out)
        if not name.startswith("."):
            self._search(parent.child(name), prefix)
        if len(self.saves) == saves and (name.startswith(".") or len(self.left_out) > left_out):
            self.left_out[left_out:] = [prefix]

    def _entries(self, folder: FolderListing, pointer_names: set[str]) -> Iterator[FolderEntry]:
        shards: defaultdict[str, list[str]] = defaultdict(list)
        for name in folder.files:
            if (index := keras.index_of(name)) in folder.files and index:
                shards[index].append(name)
        yield from (FolderEntry(index, True, shards=tuple(found)) for index, found in shards.items())
        for name in (
            it
            for it in (*folder.files, *folder.links)
            if it not in shards and keras.index_of(it) not in shards
        ):
            is_alias = name not in folder.files or name in folder.followed
            is_replacing = names.is_temporary(name) and names.final_name(name) in folder.files
            if not (
                name.startswith(".")
                or name in pointer_names
                or is_replacing
                or (is_alias and names.tag(name))
            ):
                is_array_save = folder.parent is None and name in self.array_saves
                has_weights = is_array_save or (name in folder.files and self._holds_weights(name))
                yield FolderEntry(name, has_weights, self_contained=has_weights and name.endswith(".ckpt"))
        for name in folder.subfolders:
            if name.startswith("."):
                continue
            child = folder.child(name)
            if self._is_save(child):
                layouts = registry.claiming(SaveFolder(child, self.rules.told))
                yield FolderEntry(name, True, True, any(layout.self_contained for layout in layouts))
            elif names.is_state(name) and not names.stem(name) and not self._is_run(child):
                yield FolderEntry(name, False, True)

    def _share(
        self, folder: FolderListing, prefix: str, state: Sequence[FolderEntry], firsts: Sequence[FolderEntry]
    ) -> Iterator[str]:
        """Note the shared state, and give the names of the entries that are such."""
        numbers = {
            it.name: number
            for it in firsts
            if (number := names.number(it.name)) is not None and not it.self_contained
        }
        for entry in state:
            owners = sorted(numbers, key=numbers.__getitem__)
            if entry.name.endswith((".json", ".txt", ".yaml", ".yml")):
                # Some trainers write such a file at every step. It is a save's only while it names that save.
                mentioned = re.findall(r"\d+", pointers.small_text(folder, entry.name))
                owners = [name for name in owners if str(numbers[name]) in mentioned]
            if owners:
                place = (folder.child(entry.name), None) if entry.is_folder else (folder, entry.name)
                self.shared.append(
                    SharedState(Save(prefix + entry.name, *place), tuple(prefix + it for it in owners))
                )
                yield entry.name

    def _holds_weights(self, name: str) -> bool:
        kind = file_kinds.kind(name)
        if name.startswith(".") or name == "training_args.bin" or name in registry.POINTER_NAMES:
            return False
        if kind is FileKind.OTHER and self.rules.quiet_s is not None:
            return names.number(name) is not None and not name.endswith("-unfinished")
        return kind in file_kinds.WEIGHTS and kind is not FileKind.DCP_SHARD

    def _is_save(self, folder: FolderListing) -> bool:
        layouts = registry.claiming(SaveFolder(folder, self.rules.told))
        if any(not layout.also_in_runs for layout in layouts):
            return True
        marker = self.rules.marker
        marked = marker and any(fnmatchcase(name, marker) for name in folder.files)
        if marked or self._is_named_as_save(folder):
            return not self._is_run(folder)
        # A model that is exported into a run's own folder lies among logs that go on growing.
        return (
            bool(layouts) and not self._is_run(folder) and not any(map(names.is_running_report, folder.files))
        )

    def _is_named_as_save(self, folder: FolderListing) -> bool:
        name = folder.name
        if folder.parent is None:
            return False
        if names.stated_step(name) is not None or name.endswith(".ckpt"):
            return True
        if names.stated_count(name) is not None:  # A folder for each epoch may as well hold its samples.
            return (
                not folder.files or bool(folder.subfolders) or not all(map(names.is_incidental, folder.files))
            )
        if names.number(name) is None:
            return bool(_ALIAS.fullmatch(name)) and self._holds_a_model(folder)
        return not self._looks_like_run(folder) and (self.rules.told or self._holds_a_model(folder))

    def _holds_a_model(self, folder: FolderListing) -> bool:
        return any(
            weight_files(below.files) or registry.claiming(SaveFolder(below, False))
            for _, below in folder.walk()
        )

    def _looks_like_run(self, folder: FolderListing) -> bool:
        """Whether a numbered folder holds a whole run rather than one save.

        A sweep's `0/` has a log, a `last.pt` or numbered saves. A step's `100/` has none.
        """
        own = names.number(folder.name)
        entries = (
            name
            for _, below in folder.walk()
            for name in (*weight_files(below.files), *filter(names.is_log, below.files))
        )
        return any(
            names.is_log(name) or names.tag(name) or _likely_step(name) not in (None, own) for name in entries
        )

    def _is_run(self, folder: FolderListing) -> bool:
        """Whether it holds saves of other steps than its own name states."""
        own = names.stated_step(folder.name)
        return any(step not in (None, own) for step in self._steps_below(folder, stated=own is not None))

    def _steps_below(self, folder: FolderListing, *, stated: bool) -> Iterator[int | None]:
        """Yield the steps that the names within a folder suggest, or None for a name with no step.

        Within `step-100`, the numbers of `0/` or `checkpoint_0.pt` are more likely ranks than steps.
        """
        own = names.number(folder.name)
        # `llama_epoch3` may as well name a run. Its files then count steps, unless they start as ranks do.
        has_ranks = any(names.number(name) in (0, 1) for name in folder.files)
        may_be_run = own is None or (names.stem(folder.name) and not has_ranks)
        of_file = names.called_step if stated else _likely_step if may_be_run else names.stated_count
        for prefix, below in folder.walk():
            steps = (of_file(name) for name in below.files if self._holds_weights(name))
            yield from (step for step in steps if step != own)
            if prefix and not stated and self._is_named_as_save(below):
                yield names.number(below.name)
            elif prefix:
                yield names.stated_step(below.name)


def _is_array_save(name: str) -> bool:
    """Whether a file of arrays is named as a numbered save. Beside other saves, it is only a part of one."""
    return bool(_ARRAY_SAVE.fullmatch(name)) and names.number(name) is not None and not names.stem(name)


def _likely_step(name: str) -> int | None:
    """The number in a name, if it probably counts saves.

    One digit alone, as in Accelerate's `model_1.safetensors`, more likely counts models.
    """
    number = names.number(name)
    return number if number is not None and number > 9 else names.stated_count(name)
