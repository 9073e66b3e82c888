"""A user's runs, live and ended, as `spareplan runs` finds them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from spareplan.engines.runs.folder import RunFolder
from spareplan.engines.runs.history import RunHistory
from spareplan.engines.runs.launch import RunLauncher
from spareplan.engines.runs.lease import is_supervised
from spareplan.engines.runs.logs import LogLine, read_log
from spareplan.engines.runs.roster import Roster
from spareplan.engines.runs.spec import RunSpec
from spareplan.engines.runs.stacks import HangStacks, stacks_in_folder
from spareplan.system.errors import InputError, UnreachableError, quoted, suggest


class StoredRun(Protocol):
    """One run, from outside its supervisor."""

    spec: RunSpec
    folder: Path | None
    """None where the cluster's operator keeps the run's record."""

    def roster(self) -> Roster: ...

    def history(self) -> RunHistory: ...

    def is_supervised(self) -> bool: ...

    def log(self, rank: int) -> Iterator[LogLine]:
        """All that the rank has printed, oldest first."""

    def stacks(self) -> list[HangStacks]:
        """Those of its newest hangs, oldest first."""

    def evict(self, node: str) -> None:
        """Ask the supervisor to swap the node out after a save. It does not wait."""

    def cancel(self) -> None:
        """Ask the supervisor to end the run. It does not wait."""


class RunCatalog(Protocol):
    """The runs that this user can see."""

    def runs(self) -> list[StoredRun]: ...

    def find(self, name: str) -> StoredRun:
        """The run with this id or name. It raises InputError if there is none."""


class FolderRun:
    """The `StoredRun` of a run that has a folder."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self.spec = folder, folder.spec()
        self.folder: Path | None = folder.path

    def roster(self) -> Roster:
        return self._folder.roster()

    def history(self) -> RunHistory:
        return self._folder.history()

    def is_supervised(self) -> bool:
        return is_supervised(self._folder.path)

    def log(self, rank: int) -> Iterator[LogLine]:
        return read_log(self._folder, rank)

    def stacks(self) -> list[HangStacks]:
        return stacks_in_folder(self._folder.path / "logs")

    def evict(self, node: str) -> None:
        self._folder.request(f"evict-{node}")

    def cancel(self) -> None:
        self._folder.request("cancel")


class FolderCatalog:
    """The runs in one --runs-dir, and the live ones that the scheduler knows, wherever their folders are."""

    def __init__(self, launcher: RunLauncher, runs_dir: Path, warn: Callable[[str], None]) -> None:
        self._launcher, self._runs_dir, self._warn = launcher, runs_dir, warn

    def runs(self) -> list[StoredRun]:
        paths = {path.parent.absolute() for path in self._runs_dir.glob("*/run.json")}
        # The folders alone are worth listing on a machine that has no scheduler.
        with suppress(UnreachableError):
            paths.update(path for path in self._launcher.folders() if os.access(path, os.R_OK))
        runs: list[StoredRun] = []
        for path in sorted(paths):
            try:
                runs.append(FolderRun(RunFolder(path)))
            except InputError as error:
                self._warn(str(error))
        return runs

    def find(self, name: str) -> StoredRun:
        for folder in (RunFolder(self._runs_dir / name), RunFolder(Path(name))):
            if folder.exists:
                return FolderRun(folder)
        runs = self.runs()
        named = [run for run in runs if name in (run.spec.id, run.spec.name)]
        live = [run for run in named if run.roster().ending is None]
        if len(live or named) > 1:
            ids = ", ".join(run.spec.id for run in live or named)
            raise InputError(f"several runs are called {quoted(name)}", hint=f"Give one of their ids: {ids}.")
        if named:
            return (live or named)[0]
        with suppress(UnreachableError):
            if path := self._launcher.find_folder(name):
                return FolderRun(RunFolder(path))
        hint = suggest(name, [run.spec.id for run in runs]) if runs else "Give its folder, or --runs-dir."
        raise InputError(f"You have no run {quoted(name)}", hint=hint)
