"""salloc and srun for a run: their options, and their processes, which must outlive the supervisor.

salloc stays for as long as its job is pending: Slurm kills a job ten seconds after granting it if it cannot
tell salloc. srun is detached once its agents run, so that nothing on the login node can take them down.
"""

from __future__ import annotations

import math
import os
import re
import shlex
import signal
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from spareplan.engines.runs.protocol import AgentReport, AllocatedNode, NodeRequest
from spareplan.engines.runs.spec import RunSpec
from spareplan.engines.slurm.commands import SlurmCommands
from spareplan.formats import hostlist
from spareplan.formats.slurm_options import last_value, read_options, words_of
from spareplan.system.errors import InputError, UnreachableError
from spareplan.system.loop import poll_until
from spareplan.system.process import StartError, run_command, start_process

_FIRST_ONLY = (
    *("--begin", "--dependency", "--hold", "--deadline", "--time-min"),
    *("--nodelist", "--nodefile", "--mail-type", "--mail-user"),
)
_FOR_A_SUPERVISOR = ("--account", "--partition", "--qos", "--reservation", "--wckey", "--time")
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_CLOCKS_DIFFER_S = 10
_ALLOCATION = re.compile(r"(?:Pending|Granted) job allocation (\d+)")
_LAUNCH_S = 300.0


def salloc_command(
    spec: RunSpec,
    request: NodeRequest,
    comment: str,
    in_racks: Sequence[str] = (),
    left_s: float | None = None,
    excluded: Sequence[str] = (),
    *,
    first: bool = True,
) -> list[str]:
    """The salloc command for a request.

    `in_racks` are the options that keep its blocks inside racks. `left_s` is what remains of the time limit,
    once its clock runs. Only the run's `first` request has the options about when and where to start.
    """
    options = [each for each in read_options(spec.options) if first or each.name not in _FIRST_ONLY]
    # Slurm takes only the last --exclude, so the user's own nodes go into it too.
    closed = filter(None, (last_value(spec.options, "--exclude"), hostlist.compress(excluded)))
    return [
        *("salloc", "--no-shell", "--no-kill", "--exclusive", f"--job-name={spec.name or spec.id}"),
        *words_of(options),
        f"--nodes={request.blocks * request.block}",
        *in_racks,
        *([f"--exclude={','.join(closed)}"] if excluded else []),
        *([f"--time={_minutes(left_s)}"] if left_s is not None else []),
        f"--comment={comment}",
    ]


def sbatch_command(spec: RunSpec, log: Path, command: Sequence[str]) -> list[str]:
    """The sbatch command for a supervisor: one core, under the run's account, partition and time limit."""
    return [
        *(
            "sbatch",
            "--parsable",
            "--ntasks=1",
            "--requeue",
            "--export=ALL",
            f"--job-name={spec.id}-supervisor",
        ),
        *words_of([each for each in read_options(spec.options) if each.name in _FOR_A_SUPERVISOR]),
        *(f"--chdir={spec.directory}", "--open-mode=append", f"--output={str(log).replace('%', '%%')}"),
        f"--wrap=exec {shlex.join(command)}",
    ]


def submit(arguments: Sequence[str], environment: Mapping[str, str], commands: SlurmCommands) -> str:
    """Run sbatch, and return the id of the new job."""
    commands.count(arguments)
    result = run_command(arguments, timeout_s=commands.timeout_s, environment=environment)
    if result.status != 0:
        raise UnreachableError(f"sbatch failed: {' '.join(result.err.split())[:500] or 'it gave no answer'}")
    return result.out.strip().partition(";")[0]


def or_else(arguments: Sequence[str], fallback: Sequence[str]) -> list[str]:
    """A command that runs `fallback` if `arguments` fail, though whoever started it has gone."""
    return ["sh", "-c", f'"$@" || exec {shlex.join(fallback)}', "sh", *arguments]


def _minutes(left_s: float) -> int:
    """The time limit: never above the first allocation's, often the most allowed, nor 0, which means none."""
    return max(1, math.ceil((left_s - _CLOCKS_DIFFER_S) / 60))


def outside_any_job(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment without a batch job's own variables, which must not shape the run's allocations."""
    dropped = (
        "SLURM_",
        "SLURMD_",
        "SRUN_",
        *(("CUDA_VISIBLE_DEVICES",) if "SLURM_JOB_ID" in environment else ()),
    )
    return {
        name: value
        for name, value in environment.items()
        if name in _KEPT_VARIABLES or not name.startswith(dropped)
    }


class _Client:
    """A running salloc or srun, and what it has printed."""

    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.process = start_process(
                arguments, environment=environment, stdout=self._output, stderr=self._output
            )
        except StartError:
            self._output.close()
            raise

    @property
    def said(self) -> str:
        return " ".join(os.pread(self._output.fileno(), 1 << 16, 0).decode(errors="replace").split())

    def leave_running(self) -> None:
        self._output.close()
        self.process.detach()

    def kill_client_only(self) -> None:
        """End it and leave its job or step. After any gentler signal, it or its helper would cancel that."""
        if self.process.poll() is None:
            for number in (signal.SIGSTOP, signal.SIGKILL):
                self.process.signal_group(number)
            self.process.wait()
        self._output.close()


def allocate(arguments: Sequence[str], environment: Mapping[str, str], commands: SlurmCommands) -> str:
    """Run salloc, and return the id of the new job, running or pending."""
    client = _Client(arguments, environment)
    poll_until(
        lambda: client.process.poll() is not None or _ALLOCATION.search(client.said),
        every_s=0.01,
        timeout_s=commands.timeout_s,
    )
    ended, said = client.process.poll() is not None, client.said
    if found := _ALLOCATION.search(said):
        client.leave_running()
        return found[1]
    client.kill_client_only()
    problem = said.replace("salloc: ", "").replace("error: ", "")[:500].rstrip(".")
    if not ended or not said or "timed out" in said or "Unable to contact" in said:
        raise UnreachableError(f"salloc could not reach Slurm: {problem or 'it gave no answer'}")
    commands.run(["scontrol", "ping"])
    raise InputError(f"Slurm refused the request: {problem}")


class AgentStep:
    """One step, with an agent on each of its nodes."""

    def __init__(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        earlier: Mapping[AllocatedNode, AgentReport | None],
    ) -> None:
        self._client, self._earlier = _Client(arguments, environment), earlier
        self._deadline = time.monotonic() + _LAUNCH_S
        self.node_keys = tuple(earlier)
        self.trouble = ""

    def settle(self, reports: Mapping[AllocatedNode, AgentReport]) -> bool:
        """Whether the launch is over.

        If so, srun is killed and the step goes on, or `trouble` says why not.
        """
        status = self._client.process.poll()
        started = all(reports.get(node_key) != report for node_key, report in self._earlier.items())
        if status is None and not started and time.monotonic() < self._deadline:
            return False
        if status:
            what = (
                "lost the node agents that it had just started" if started else "could not start node agents"
            )
            self.trouble = f"srun {what}: {self._client.said[:500] or f'status {status}'}"
        self._client.kill_client_only()
        return True
