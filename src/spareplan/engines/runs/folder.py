"""A run's folder, which its supervisor and all its nodes share."""

from __future__ import annotations

import json
import os
import secrets
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, TypeVar

from spareplan.engines import agent
from spareplan.engines.agent.shared_files import open_shared, read_shared
from spareplan.engines.runs.agent_bundle import agent_bundle
from spareplan.engines.runs.detail import read_detail
from spareplan.engines.runs.history import RunHistory
from spareplan.engines.runs.protocol import AgentReport, AllocatedNode, RunObservation, WorkerState
from spareplan.engines.runs.roster import Roster
from spareplan.engines.runs.spec import VERSION, RunSpec
from spareplan.engines.runs.stacks import stacks_path
from spareplan.system.errors import InputError, UnreachableError
from spareplan.system.files import sync_folder, write_together
from spareplan.system.process import without_secrets
from spareplan.system.record import RecordFormat

_LIMIT_BYTES = 1 << 28
_SECRETS = ("environment.json", "secret", "script")
SCRIPT = "private/script"
_DETAIL_BYTES = 1 << 20
_HINT = "Cancel the run's allocations, and start it again."
_SPEC = RecordFormat(RunSpec, VERSION, hint=_HINT, indent=2, limit_bytes=_LIMIT_BYTES)
_ROSTER = RecordFormat(Roster, VERSION, hint=_HINT, limit_bytes=_LIMIT_BYTES)
_HISTORY = RecordFormat(
    RunHistory, VERSION, hint="Delete it, which loses the run's account.", limit_bytes=_LIMIT_BYTES
)

Stored = TypeVar("Stored")


class RunFolder:
    """A run's spec, roster, agent, reports and logs, as files."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._listed: set[str] = set()
        self._reports: dict[AllocatedNode, AgentReport] = {}
        self._checksums: dict[AllocatedNode, str] = {}
        self._secrets: dict[Path, bytes] = {}
        self._publisher: tuple[Path, Callable[[Roster], None]] | None = None
        self._open_roster: IO[bytes] | None = None

    @property
    def exists(self) -> bool:
        return os.access(self.path / "run.json", os.F_OK)

    def create(self, spec: RunSpec, environment: Mapping[str, str]) -> None:
        """Make the folder."""
        try:
            for name in ("logs", "reports", "requests"):
                (self.path / name).mkdir(parents=True, exist_ok=True)
            (self.path / "private").mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot be made: {error.strerror}", path=self.path, hint="Choose another with --runs-dir."
            ) from error
        self.keep_environment(environment)
        write_together(
            {
                self.path / ".gitignore": "*\n",
                self.path / agent.FILE_NAME: agent_bundle(),
                self.path / "roster.json": _ROSTER.encode(Roster()),
                self.path / "history.json": _HISTORY.encode(RunHistory(submitted_at=time.time())),
                self.path / "run.json": _SPEC.encode(spec),
            }
        )

    def spec(self) -> RunSpec:
        return _SPEC.read(self.path / "run.json")

    def roster(self) -> Roster:
        return _read(_ROSTER, self.path / "roster.json")

    def publish(self, roster: Roster) -> None:
        """A run that has ended loses its secrets at once, since its supervisor may go with its nodes."""
        path = self.path / "roster.json"
        if self._publisher is None:
            _ROSTER.write(path, roster)
        else:
            drafts, announce = self._publisher
            with _writing(path):
                draft = _draft(drafts / path.name, _ROSTER.encode(roster))
                # NFS delegates no file that is open for writing, not even to a worker that reads the roster.
                self._keep_open(draft)
                (drafts / path.name).replace(path)
                announce(roster)
                sync_folder(self.path)
        if roster.ending:
            self.forget_secrets()

    @contextmanager
    def publishing(self, drafts: Path, announce: Callable[[Roster], None]) -> Iterator[None]:
        """While the block runs, rosters are renamed from a lease's `drafts`, and then announced."""
        self._publisher = drafts, announce
        try:
            yield
        finally:
            self._publisher = None
            self._keep_open(None)

    def _keep_open(self, roster: IO[bytes] | None) -> None:
        earlier, self._open_roster = self._open_roster, roster
        if earlier:
            with suppress(OSError):
                earlier.close()

    def history(self) -> RunHistory:
        path = self.path / "history.json"
        return _read(_HISTORY, path) if os.access(path, os.F_OK) else RunHistory()

    def write_history(self, history: RunHistory) -> None:
        path = self.path / "history.json"
        if self._publisher is None:
            _HISTORY.write(path, history)
            return
        with _writing(path):
            _draft(draft := self._publisher[0] / path.name, _HISTORY.encode(history)).close()
            draft.replace(path)

    def keep_stacks(self, generation: int, stacks: Mapping[int, str]) -> str:
        path = stacks_path(self.path / "logs", generation)
        write_together({path: "".join(f"=== rank {rank} ===\n{text}\n" for rank, text in stacks.items())})
        return str(path)

    def request(self, name: str) -> None:
        """Leave the supervisor a request: `cancel`, or `evict-` and a node's name."""
        write_together({self.path / "requests" / name: ""})

    def with_requests(self, seen: RunObservation) -> RunObservation:
        try:
            names = os.listdir(self.path / "requests")  # noqa: PTH208
        except OSError:
            return seen
        evictions = frozenset(name.removeprefix("evict-") for name in names if name.startswith("evict-"))
        return replace(seen, evictions=evictions, cancel_requested="cancel" in names)

    def keep_script(self, content: bytes) -> None:
        """Keep a submitted script where only its owner reads it, since scripts often hold tokens."""
        write_together({self.path / SCRIPT: content})

    def keep_environment(self, environment: Mapping[str, str]) -> None:
        """Keep the workers' environment for nodes that join later, where only its owner reads it.

        The run gets its secret with it.
        """
        private = self.path / "private"
        with suppress(OSError):
            private.mkdir(mode=0o700)
        write_together(
            {
                private / "environment.json": json.dumps(without_secrets(environment)),
                private / "secret": self.secret() or secrets.token_hex(32),
            }
        )

    def environment(self) -> dict[str, str]:
        path = self.path / "private" / "environment.json"
        return dict(json.loads(self._secrets.get(path) or _content(path)))

    def hold_secrets(self, environment: Mapping[str, str]) -> bool:
        """Keep the secrets in memory, for `restore_secrets`.

        Returns False if they had been deleted, so that workers get this environment from now on.
        """
        paths = [self.path / "private" / name for name in _SECRETS]
        were_there = bool(self._secrets) or os.access(paths[0], os.F_OK)
        if not self._secrets:
            if not were_there or not self.secret():
                self.keep_environment(self.environment() if were_there else environment)
            self._secrets = {path: _content(path) for path in paths if path.exists()}
        return were_there

    def restore_secrets(self) -> None:
        """Write again those that the last agents to leave have deleted, for a run that goes on."""
        if missing := {path: held for path, held in self._secrets.items() if not os.access(path, os.F_OK)}:
            (self.path / "private").mkdir(mode=0o700, exist_ok=True)
            write_together(missing)

    def secret(self) -> bytes | None:
        """What signs the run's heartbeats. A run that has ended has none, nor one from an older Spareplan."""
        try:
            return read_shared(self.path / "private" / "secret")
        except OSError:
            return None

    def forget_secrets(self) -> None:
        self._secrets = {}
        for name in _SECRETS:
            with suppress(OSError):
                (self.path / "private" / name).unlink()

    def agent_command(self, allocation: str, node_variable: str) -> list[str]:
        """The command that starts the run's own copy of the agent. The variable holds the node's name."""
        python = [sys.executable, "-I", "-S", "-B"]
        return [*python, str(self.path / agent.FILE_NAME), str(self.path), allocation, node_variable]

    def forget_secrets_command(self) -> list[str]:
        return ["rm", "-f", "--", *(str(self.path / "private" / name) for name in _SECRETS)]

    def log(self, rank: int) -> Path:
        return self.path / "logs" / f"rank-{rank}.log"

    def saved_at(self) -> float | None:
        """When a worker last said that it had saved."""
        try:
            with open_shared(self.path / "saved") as file:
                return os.fstat(file.fileno()).st_mtime
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unreadable(error) from error

    def reports(self) -> Mapping[AllocatedNode, AgentReport]:
        """Each agent's newest report.

        A listing may miss one that is being renamed, so they are remembered.
        """
        try:
            listed = set(os.listdir(self.path / "reports"))  # noqa: PTH208
        except OSError as error:
            raise self._unreadable(error) from error
        for name in listed - self._listed:
            # A file that has been renamed since the listing comes again under its new name.
            with suppress(KeyError, ValueError, FileNotFoundError):
                node_key, report = _report(name)
                if node_key not in self._reports or report.count > self._reports[node_key].count:
                    self._reports[node_key] = self._with_detail(name, node_key, report)
        self._listed = listed
        return dict(self._reports)

    def forget_reports(self, allocations: Collection[str]) -> None:
        """Delete the reports of allocations that are over, or every pass would list each node ever held."""
        for name in self._listed:
            with suppress(KeyError, ValueError, OSError):
                if _report(name)[0][0] in allocations:
                    (self.path / "reports" / name).unlink()
        self._reports = {
            node_key: each for node_key, each in self._reports.items() if node_key[0] not in allocations
        }

    def _with_detail(self, name: str, node_key: AllocatedNode, report: AgentReport) -> AgentReport:
        if not (checksum := name.partition(",detail=")[2]):
            return report
        if node_key in self._reports and checksum == self._checksums.get(node_key):
            return replace(report, detail=self._reports[node_key].detail)
        try:
            with open_shared(self.path / "reports" / name) as file:
                detail = read_detail(file.read(_DETAIL_BYTES))
        except FileNotFoundError:
            raise
        except OSError:
            return report
        self._checksums[node_key] = checksum
        return replace(report, detail=detail)

    def _unreadable(self, error: OSError) -> UnreachableError:
        return UnreachableError(f"cannot be read: {error.strerror}", path=self.path)


class FolderRunEngine:
    """The part of a `RunEngine` that keeps the run's records in its folder."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def roster(self) -> Roster:
        return self._folder.roster()

    def publish(self, roster: Roster) -> None:
        self._folder.publish(roster)

    def history(self) -> RunHistory:
        return self._folder.history()

    def write_history(self, history: RunHistory) -> None:
        self._folder.write_history(history)

    def keep_stacks(self, generation: int, stacks: Mapping[int, str]) -> str:
        return self._folder.keep_stacks(generation, stacks)


def _read(record: RecordFormat[Stored], path: Path) -> Stored:
    return record.decode(_content(path), path)


def _content(path: Path) -> bytes:
    """A file that another host may replace or delete, even after this one has lost power."""
    try:
        with open_shared(path) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, _LIMIT_BYTES))
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", path=path, hint="Check the path.") from error


def _draft(path: Path, content: bytes) -> IO[bytes]:
    """A file whose content has reached the disk. It is still open."""
    with ExitStack() as on_failure:
        file = on_failure.enter_context(open_shared(path, "wb"))
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
        on_failure.pop_all()
    return file


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "Check the folder and its free space."
        raise InputError(f"cannot be written: {error.strerror}", path=path, hint=hint) from error


def _report(name: str) -> tuple[AllocatedNode, AgentReport]:
    said = dict(pair.split("=") for pair in name.split(","))
    return (said["allocation"], said["node"]), AgentReport(
        serial=int(said["serial"]),
        state=WorkerState(said["state"]),
        rank=int(said["rank"]),
        generation=int(said["generation"]),
        status=int(said["status"]),
        exited_at=int(said["exited_at"]) / 1000,
        present=said["present"] == "1",
        count=int(said["count"]),
    )
