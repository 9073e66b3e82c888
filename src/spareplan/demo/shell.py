"""Running the real commands at one site, in the scratch folder, with none of the user's settings."""

from __future__ import annotations

import json
import os
import shlex
import sys
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from spareplan.demo.cleanup import MARK, kill_marked
from spareplan.system import words
from spareplan.system.errors import SpareplanError
from spareplan.system.process import SPAREPLAN, ChildProcess, start_process

Found = TypeVar("Found")
PYTHON = Path(sys.executable)
_SITE = "SPAREPLAN_SITE"
_PASSED_ON = ("HOME", "USER", "LOGNAME", "LANG", "LC_", "TZ", "PYTHON", "LD_")
_POLL_S, _TIMEOUT_S = 0.1, 600.0


@dataclass(frozen=True)
class StartedCommand:
    """A running or finished command, and its log."""

    process: ChildProcess
    log: Path

    def failure(self) -> SpareplanError:
        said = ["nothing", *self.log.read_text(errors="replace").strip().splitlines()][-1].rstrip(".")
        problem = f"the command ended with status {self.process.returncode}, and said: {said}"
        return SpareplanError(problem, path=self.log)


@dataclass
class SiteShell:
    """Runs `spareplan` commands as one of the demo's sites."""

    site: str
    scratch: Path
    logs: Path
    echo: Callable[[str], None]
    _needed: list[StartedCommand] = field(default_factory=list)

    @property
    def state(self) -> Path:
        return self.scratch / self.site / "state"

    def start(self, name: str, command: str) -> StartedCommand:
        """Start a command in the background. It is an error if it ends before it is released."""
        self.echo(f"spareplan {command} &")
        self._needed.append(self._spawn(name, command))
        return self._needed[-1]

    def release(self, started: StartedCommand) -> None:
        """Allow a background command to end."""
        self._needed.remove(started)

    def run(self, name: str, command: str) -> str:
        """Run a command, and return what it prints."""
        self.echo(f"spareplan {command}")
        started = self._spawn(name, command)
        self._finish(started, (0,))
        return started.log.with_suffix(".out").read_text(errors="replace")

    def run_json(self, name: str, command: str, *, statuses: Collection[int] = (0,)) -> Any:
        """Run a command with --json, and return what it prints."""
        self.echo(f"spareplan {command}")
        started = self._spawn(name, f"{command} --json")
        self._finish(started, statuses)
        if not (output := started.log.with_suffix(".out").read_bytes()):
            raise started.failure()
        return json.loads(output)

    def until(self, what: str, look: Callable[[], Found | None]) -> Found:
        """Poll until `look` finds something.

        It counts polls and not time, so a suspended demo does not time out.
        """
        for _ in range(int(_TIMEOUT_S / _POLL_S)):
            if found := look():
                return found
            for started in self._needed:
                if started.process.poll() is not None:
                    raise started.failure()
            time.sleep(_POLL_S)
        problem = f"the demo has waited {words.duration(_TIMEOUT_S)} for {what}"
        raise SpareplanError(problem, hint=f"See {self.logs}.")

    def kill_everything(self) -> int:
        """Kill all of the site's processes, and return how many there were."""
        self._needed.clear()
        return kill_marked({MARK: self.scratch, _SITE: self.site})

    def _finish(self, started: StartedCommand, statuses: Collection[int]) -> None:
        self.until(f"the end of {started.log.stem}", lambda: started.process.poll() is not None)
        if started.process.returncode not in statuses:
            raise started.failure()

    def _spawn(self, name: str, command: str) -> StartedCommand:
        log = self.logs / f"{name}.log"
        with log.open("wb") as errors, log.with_suffix(".out").open("wb") as output:
            arguments, environment = [*SPAREPLAN, *shlex.split(command)], self._environment()
            process = start_process(
                arguments, cwd=self.scratch, environment=environment, stdout=output, stderr=errors
            )
        return StartedCommand(process, log)

    def _environment(self) -> dict[str, str]:
        passed = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
        if paths := passed.get("PYTHONPATH"):
            passed["PYTHONPATH"] = os.pathsep.join(str(Path(it).absolute()) for it in paths.split(os.pathsep))
        return passed | {
            MARK: str(self.scratch),
            _SITE: self.site,
            "SPAREPLAN_STATE_DIR": str(self.state),
            "PATH": f"{PYTHON.parent}{os.pathsep}{os.environ.get('PATH', '')}{os.pathsep}{os.defpath}",
            "TMPDIR": str(self.scratch),
            "XDG_CACHE_HOME": str(self.scratch / "cache"),
            # More threads would only slow such small sums, and could change their order.
            "OMP_NUM_THREADS": "1",
        }
