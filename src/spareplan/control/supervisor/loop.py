"""The supervisor's loop: it takes the run's lease, and makes passes until the run ends or a signal comes."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from spareplan.control.supervisor.account import InterruptionAccount, LostTime, account_of
from spareplan.control.supervisor.lifecycle import OpenRun
from spareplan.control.supervisor.provisioning import ProvisioningStep
from spareplan.control.supervisor.recorder import RunRecorder
from spareplan.control.supervisor.reporting import InterruptionReporter
from spareplan.control.supervisor.standby import StandbyRole
from spareplan.control.supervisor.state import RunState
from spareplan.control.supervisor.stops import CANCELLED, INTERRUPTED
from spareplan.control.supervisor.supervisor import Supervisor
from spareplan.engines.agent import SUPERVISOR_LOG
from spareplan.engines.agent.standby import FolderWatch
from spareplan.engines.runs.heartbeat import heartbeating
from spareplan.engines.runs.lease import (
    LeaseHeldError,
    SupersededError,
    SupervisorLease,
    last_lease,
    supervising,
)
from spareplan.engines.runs.logs import LogFollower
from spareplan.engines.runs.protocol import RunObservation
from spareplan.engines.runs.roster import Ending, Roster
from spareplan.engines.runs.spec import RunSpec
from spareplan.journal.events import RunEventKind
from spareplan.journal.writer import Journal
from spareplan.system.backoff import Backoff
from spareplan.system.errors import InputError, SpareplanError, UnreachableError
from spareplan.system.loop import poll_until, repeating
from spareplan.system.process import StartError, start_process

PASS_S = 0.3
FOLDER_DELETED = Ending(
    InputError.exit_status, "The run's folder was deleted, so the run ends and releases its nodes."
)
_DELETED_S = 3.0
_TAKE_BACK_S, _LONGEST_PAUSE_S = 5.0, 60.0

LogSink = Callable[[Iterable[tuple[int, bytes]]], None]
"""Takes lines of the workers' output, each with its rank."""


@dataclass(frozen=True)
class RunResult:
    """The state in which a supervisor left its run."""

    run: str
    ended: bool
    """False if a signal made the supervisor leave, and the run goes on under another."""
    exit_status: int
    reason: str
    generations: int
    retries: int
    folder: Path
    wall_s: float | None
    queued_s: float | None
    goodput: float | None
    lost_s: LostTime
    interruptions: tuple[InterruptionAccount, ...]


class _SignalledError(Exception):
    """Cuts a pass short, so that a signal is handled before the next action."""


class _Pacer:
    """The pause between two passes. An agent's report cuts it short, within limits on load."""

    _BURST, _WAKES_PER_S = 20.0, 2.0
    """Each pass asks the scheduler, so only a restart's worth of them may follow each other at once."""

    def __init__(self) -> None:
        self.reported = threading.Event()
        self._wakes, self._began_at, self._cpu_s = self._BURST, time.monotonic(), time.thread_time()

    def wait(self) -> None:
        # The pause keeps the passes of a large run to a third of a core, and lets reports gather.
        time.sleep(min(max(2 * (time.thread_time() - self._cpu_s), 0.005), PASS_S))
        left_s = max(self._began_at + PASS_S - time.monotonic(), PASS_S / 10)
        if self._wakes < 1:
            time.sleep(left_s)
        elif self.reported.wait(left_s):
            self._wakes -= 1
        self.reported.clear()
        now = time.monotonic()
        self._wakes = min(self._wakes + (now - self._began_at) * self._WAKES_PER_S, self._BURST)
        self._began_at, self._cpu_s = now, time.thread_time()


def supervise(
    run: OpenRun,
    journal: Journal,
    say: Callable[[str], None],
    show_logs: LogSink | None,
    signals: list[int],
    standby: StandbyRole | None = None,
) -> RunResult:
    """Supervise a run until it has ended and given back its nodes.

    The caller appends to `signals`, from a handler or another thread. SIGINT ends the run, and so does the
    SIGTERM of cancelling the supervisor's own batch job. Any other signal, or a second SIGINT, leaves the run
    to a standby. Raises InputError if the run has a living supervisor, other than a standby.
    """
    spec, folder = run.spec, run.folder
    reporter = InterruptionReporter(spec, say)
    recorder = RunRecorder(spec.id, journal, say, reporter.report, folder.path)
    loop = _Loop(run, recorder, say, signals, standby)
    logs = LogFollower(folder, spec.workers)

    def show_new_lines(*, last: bool = False) -> None:
        if show_logs and loop.supervisor:
            show_logs(logs.lines(last=last))

    try:
        # On a thread, so that a flood of output or a stalled pager never delays a swap.
        with reporter, repeating("logs", show_new_lines, PASS_S):
            ending = loop.until_over()
    finally:
        show_new_lines(last=True)
    if isinstance(ending, int):
        status = 128 + ending if ending else 0
        successor = "to another supervisor" if spec.standby_command else "as it is"
        reason = f"Leaving {spec.id} {successor}. To supervise it again: {_attach_command(spec)}"
        say(reason)
    else:
        status, reason = ending.status, ending.reason
        if show_logs and ending.rank is not None and ending.rank not in logs.followed:
            show_logs((ending.rank, line) for line in logs.tail(ending.rank))
    assert loop.supervisor
    roster, ended = loop.supervisor.roster, isinstance(ending, Ending)
    account = account_of(loop.supervisor.history, time.time(), failed=ended and status != 0)
    return RunResult(
        spec.id, ended, status, reason, roster.generation, roster.retries, folder.path, **vars(account)
    )


def _attach_command(spec: RunSpec) -> str:
    return f"spareplan run --attach {spec.id}"


class _Loop:
    """The passes of one process over one run, under one lease after another."""

    def __init__(
        self,
        run: OpenRun,
        recorder: RunRecorder,
        say: Callable[[str], None],
        signals: list[int],
        standby: StandbyRole | None,
    ) -> None:
        self._run, self._recorder, self._say = run, recorder, say
        self._signals, self._standby = signals, standby
        self._is_on_own_node = bool(standby and standby.host)
        self._pacer, self._folder_watch = _Pacer(), FolderWatch(run.folder.path)
        self._wanted: Ending | None = None
        self._backoff = Backoff(_TAKE_BACK_S, _LONGEST_PAUSE_S)
        self.supervisor: Supervisor | None = None

    def until_over(self) -> Ending | int:
        """Returns the run's ending, or the signal for which this process leaves it, or 0 for no signal."""
        superseded = None
        while True:
            try:
                return self._under_a_lease()
            except LeaseHeldError as error:
                raise superseded or error from None
            except SupersededError as error:
                if self._standby:
                    raise
                # A standby took over while this process was stopped or cut off. It yields once that is over.
                superseded = error
                while not self._signals and not self._can_see_run():
                    time.sleep(_TAKE_BACK_S)

    def _under_a_lease(self) -> Ending | int:
        spec, folder, standby = self._run.spec, self._run.folder, self._standby
        with supervising(folder.path, standby_for=standby.lease if standby else None) as lease:
            may_act = partial(self._check_may_act, lease)
            supervisor = self.supervisor = Supervisor(
                spec, self._run.engine, self._recorder, may_act, self._restrict
            )
            self._say(
                f"Supervising {spec.id}, with logs in {folder.path / 'logs'}. "
                f"To come back to it: {_attach_command(spec)}"
            )
            if supervisor.roster.ending:
                self._say(supervisor.roster.ending.reason)
                folder.forget_secrets()
            elif not folder.hold_secrets(os.environ):
                self._recorder.warn(
                    "The run's environment was deleted with its agents, so workers get this one."
                )
            with (
                heartbeating(folder.secret(), self._pacer.reported, loopback=spec.loopback) as announce,
                folder.publishing(lease.drafts, announce),
            ):
                ending = self._passes(supervisor, lease, announce)
            if isinstance(ending, int) and ending and not supervisor.roster.ending:
                self._leave_a_run_without_agents(supervisor.last_seen, ending)
            return ending

    def _passes(
        self, supervisor: Supervisor, lease: SupervisorLease, announce: Callable[[Roster], None]
    ) -> Ending | int:
        while not (leaving := self._take_signals()) or self._is_on_own_node:
            if self._folder_is_deleted():
                return self._end_without_folder()
            seen_before = supervisor.last_seen
            with suppress(_SignalledError):
                if self._wanted is INTERRUPTED:
                    supervisor.close(INTERRUPTED)
                elif self._wanted:
                    supervisor.end(self._wanted)
                if ending := supervisor.pass_once():
                    return ending
            # A standby that is ended with its node has made one more pass, to learn why and act on it.
            if leaving:
                break
            if (seen := supervisor.last_seen) and seen is not seen_before:
                if self._standby and self._standby.is_done(
                    RunState(supervisor.spec, supervisor.roster, seen)
                ):
                    break
                lease.note_work()
                announce(supervisor.roster)
                with suppress(InputError, OSError):
                    self._run.folder.restore_secrets()
            self._pacer.wait()
        return leaving

    def _take_signals(self) -> int:
        """Note any that ends the run. Returns the one for which this process must leave, or 0."""
        while self._signals:
            number = self._signals.pop(0)
            if number == signal.SIGINT and self._wanted is None:
                self._wanted = INTERRUPTED
            elif (
                number == signal.SIGTERM
                and not self._is_on_own_node
                and self._run.launcher.batch_job_is_cancelled()
            ):
                self._wanted = CANCELLED
            else:
                return number
        return 0

    def _check_may_act(self, lease: SupervisorLease) -> None:
        lease.check()
        if self._signals:
            raise _SignalledError

    def _can_see_run(self) -> bool:
        try:
            self._run.engine.observe()
        except UnreachableError:
            return self._folder_watch.is_deleted()
        return True

    def _folder_is_deleted(self) -> bool:
        """It waits to be sure, and writes nothing meanwhile, which would make the folder again."""
        is_back = poll_until(
            lambda: not self._folder_watch.is_deleted(), every_s=PASS_S, timeout_s=_DELETED_S
        )
        return not is_back

    def _end_without_folder(self) -> Ending | int:
        self._recorder.did(RunEventKind.END, FOLDER_DELETED.reason, "deleted")
        while not self._signals:
            try:
                with self._backoff.trying("cancel"):
                    self._run.launcher.cancel(self._run.spec.id)
            except UnreachableError as error:
                self._recorder.unknown(error)
                time.sleep(_TAKE_BACK_S)
            else:
                return FOLDER_DELETED
        return self._signals[0]

    def _restrict(self, run: RunState, steps: list[ProvisioningStep]) -> list[ProvisioningStep]:
        return self._standby.restrict(run, steps, self._hand_over) if self._standby else steps

    def _leave_a_run_without_agents(self, seen: RunObservation | None, number: int) -> None:
        """A run that is still queued has no node to take over, so this process starts its own successor."""
        spec, folder = self._run.spec, self._run.folder
        has_agents = seen and any(
            (allocation, node) in seen.reports for node, allocation in seen.held.items()
        )
        if has_agents or self._is_on_own_node or not spec.standby_command:
            return
        if number == signal.SIGTERM and self._run.launcher.batch_job(os.environ):
            self._hand_over()
        elif number == signal.SIGHUP:
            with suppress(OSError, StartError), (folder.path / SUPERVISOR_LOG).open("ab") as log:
                start_process(self._successor_command(), stdout=log, stderr=log).detach()

    def _hand_over(self) -> bool:
        """Have the scheduler start a successor, if the engine needs one. Returns whether one will come."""
        if not self._backoff.is_due("hand over"):
            return False
        try:
            job = self._run.launcher.hand_over(self._run.spec, self._run.folder, self._successor_command())
        except SpareplanError as error:
            self._backoff.note_failure("hand over")
            problem = f"No job could be started to supervise the run while it queues: {error}"
            self._recorder.warn(f"{problem} It needs `{_attach_command(self._run.spec)}`.")
            return False
        if job:
            self._say(f"Job {job} will supervise the run while it queues.")
        return bool(job)

    def _successor_command(self) -> list[str]:
        folder = self._run.folder.path
        return [*self._run.spec.standby_command, str(folder), str(last_lease(folder))]
