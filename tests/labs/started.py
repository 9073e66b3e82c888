"""What a test starts: a command that has ended, one that runs on, and waiting for either."""

import json
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

PATIENCE_S = 240


def wait_until(condition, what, patience_s=PATIENCE_S):
    """The condition's first true value."""
    deadline = time.monotonic() + patience_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited {patience_s} s for {what() if callable(what) else what}"
        time.sleep(0.1)
    return value


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@dataclass(frozen=True)
class Started:
    """Both its streams go to `log`."""

    process: subprocess.Popen
    log: Path
    patience_s: float = PATIENCE_S

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def running(self):
        return self.process.poll() is None

    def signal(self, name, *, group=False):
        """To the whole process group, as a terminal sends Ctrl-C, or to the one process."""
        (os.killpg if group else os.kill)(self.process.pid, signal.Signals[f"SIG{name}"])

    def kill(self):
        if self.running:
            self.signal("KILL")
        self.wait()

    def wait(self):
        """Its exit status, or minus the signal that ended it."""
        wait_until(lambda: not self.running, lambda: f"the end of:\n{self.output}", self.patience_s)
        return self.process.returncode

    def wait_for(self, text):
        wait_until(lambda: not self.running or text in self.output, lambda: f"{text!r} in:\n{self.output}")
        assert text in self.output, self.output
