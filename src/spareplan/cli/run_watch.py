"""The supervisor in a terminal or a batch job: its waiting, its signals and the workers' output."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from spareplan.cli.heap import give_back_large_blocks
from spareplan.cli.output import note, show
from spareplan.cli.run_setup import Opened
from spareplan.control.supervisor.endings import CANCELLED, INTERRUPTED
from spareplan.control.supervisor.recording import Recorder
from spareplan.control.supervisor.supervisor import Supervisor
from spareplan.engines.runs.lease import Lease, supervising
from spareplan.engines.runs.logs import Logs
from spareplan.engines.runs.roster import Ending
from spareplan.engines.slurm.runs.fates import own_job_is_cancelled

PASS_S = 0.3
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Result:
    run: str
    ended: bool
    exit_status: int
    reason: str
    generations: int
    retries: int
    folder: Path


def supervise(opened: Opened, *, as_json: bool) -> int:
    """The exit status."""
    give_back_large_blocks()
    spec, folder = opened.spec, opened.folder
    attach = f"spareplan run --attach {spec.id}"
    with _caught() as signals, supervising(folder.path) as lease, opened.site.journal() as journal:
        recorder = Recorder(spec.id, journal, _say)
        supervisor = Supervisor(spec, opened.engine, recorder, lambda: _may_act(lease, signals))
        _say(f"Supervising {spec.id}, with logs in {folder.path / 'logs'}. If this process dies: {attach}")
        logs, stream = Logs(folder, spec.workers), sys.stderr if as_json else sys.stdout
        with _streaming(logs, stream):
            ending = _until_over(supervisor, signals)
        if isinstance(ending, int):
            reason = f"Leaving {spec.id} as it is. To go on supervising it: {attach}"
            _say(reason)
            status = 128 + ending
        else:
            folder.forget_environment()
            status, reason = ending.status, ending.reason
            if ending.rank is not None and ending.rank not in logs.followed:
                _print(((ending.rank, line) for line in logs.tail(ending.rank)), stream)
    roster = supervisor.roster
    result = Result(
        spec.id, isinstance(ending, Ending), status, reason, roster.generation, roster.retries, folder.path
    )
    show(result, lambda _: None, as_json=as_json)
    return status


class _SignalledError(Exception):
    """A signal has come, and is heeded before anything else is done."""


def _may_act(lease: Lease, signals: list[int]) -> None:
    lease.check()
    if signals:
        raise _SignalledError


def _until_over(supervisor: Supervisor, signals: list[int]) -> Ending | int:
    """The run's ending, or the signal for which this process leaves the run as it is.

    Ctrl-C ends the run, as does cancelling the supervisor's own job. A second Ctrl-C leaves at once.
    """
    if supervisor.roster.ending:
        _say(supervisor.roster.ending.reason)
    wanted: Ending | None = None
    while True:
        started = time.monotonic()
        while signals:
            number = signals.pop(0)
            if number == signal.SIGINT and wanted is None:
                wanted = INTERRUPTED
            elif number == signal.SIGTERM and own_job_is_cancelled():
                wanted = CANCELLED
            else:
                return number
        with suppress(_SignalledError):
            if wanted:
                supervisor.end(wanted)
            if ending := supervisor.pass_once():
                return ending
        time.sleep(max(PASS_S / 3, started + PASS_S - time.monotonic()))


@contextmanager
def _caught() -> Iterator[list[int]]:
    """Signals are only noted, so none cuts an action short. Under nohup, SIGHUP stays ignored."""
    signals: list[int] = []
    wanted = [each for each in _SIGNALS if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN]
    earlier = {each: signal.signal(each, lambda number, _: signals.append(number)) for each in wanted}
    try:
        yield signals
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def _streaming(logs: Logs, stream: TextIO) -> Iterator[None]:
    """In a thread, so that a flood of output or a stalled pager never delays a swap."""
    done = threading.Event()

    def follow() -> None:
        while not done.wait(PASS_S):
            _print(logs.lines(), stream)
        _print(logs.lines(last=True), stream)

    thread = threading.Thread(target=follow, name="logs", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _print(lines: Iterable[tuple[int, bytes]], stream: TextIO) -> None:
    text = "".join(f"[{rank}] {line.decode(errors='replace')}\n" for rank, line in lines)
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # The reader has gone, as after `| head`. The logs are still in their files.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _say(sentence: str) -> None:
    with suppress(OSError):
        note(f"spareplan {time.strftime('%H:%M:%S')} {sentence}")
