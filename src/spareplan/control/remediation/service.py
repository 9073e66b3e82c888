"""Starts and stops the threads of remediation in `serve`."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from spareplan.control.nodes.run_reports import RunReportStore
from spareplan.control.remediation.alert_store import AlertStore
from spareplan.control.remediation.executor import ActionExecutor
from spareplan.control.remediation.handling import HandlingEvent, handling_of
from spareplan.control.remediation.history import IncidentHistory
from spareplan.control.remediation.loop import RemediationLoop
from spareplan.control.remediation.monitors import InventoryMonitor, JobMonitor
from spareplan.control.remediation.notifications import Notification, NotificationSender, Notifier
from spareplan.control.remediation.pollers import ClusterPoller, SourcePoller
from spareplan.control.remediation.settings import RemediationSettings, remediation_settings
from spareplan.control.remediation.stall_monitor import StallMonitor
from spareplan.control.remediation.state import ServeState
from spareplan.engines import simulates_real_cluster
from spareplan.engines.remediation import Remediator
from spareplan.system.errors import InputError, UnreachableError
from spareplan.system.lock import file_lock
from spareplan.system.loop import FailureLog, repeat
from spareplan.system.units import WEEK
from spareplan.system.watchdog import start_daemon
from spareplan.system.words import count

_FIRST_LOOK_S = 5.0
_LAST_ACTS_S = 10.0
_TICK_S = 2.0
_RETRY_S = 2.0
_UPKEEP_S = 1.0
_SAVE_REPORTS_S = 2.0

Log = Callable[[str], None]


@contextmanager
def remediation_threads(
    state: ServeState,
    remediator: Remediator,
    log: Log,
    interval_s: float,
    in_charge: Callable[[], bool] = lambda: True,
) -> Iterator[None]:
    """Run remediation while the block runs. A replica that is not `in_charge` only reads signals."""
    settings, stop = _settings(state, log), threading.Event()

    def may_act() -> bool:
        return settings.act and not stop.is_set() and in_charge() and not state.snapshot().paused

    def start(
        name: str,
        one_pass: Callable[[], None],
        pause_s: float | Callable[[], float],
        wake: threading.Event | None = None,
    ) -> None:
        """Start a loop that no error ends, since a monitor that has died reports nothing."""
        failures = FailureLog(log, f"{name} failed, and is tried again: {{}}", catches=Exception)

        def pause() -> float:
            if failures.current:
                return _RETRY_S
            return pause_s() if callable(pause_s) else pause_s

        start_daemon(name, partial(repeat, one_pass, pause, stop, wake=wake, failures=failures))

    with ExitStack() as stack:
        if settings.act:
            stack.enter_context(_sole_remediator(state.journal.database.path))
            with suppress(UnreachableError):
                remediator.check_rights()
        history = IncidentHistory(state.journal, log, max(WEEK, settings.policy.returns_within_s))
        state.excused = history.excused
        alerts = _loaded_alerts(state, log)
        poller = ClusterPoller(remediator, state)
        executor = ActionExecutor(remediator, settings.commands, history, may_act, poller.poll_now)
        state.look_again = poller.poll_now
        state.publish(timelines=history.timelines())
        with suppress(InputError):  # The loop below reports it.
            state.read_manual_changes()
        senders = _senders(settings, history, state.snapshot().handling, log)
        notifier = Notifier(senders, history)
        loop = RemediationLoop(state, settings, poller, executor, notifier, history, may_act, in_charge)
        sources = [SourcePoller(polled, state) for polled in settings.polled]
        state.publish(acting=settings.act, paused=True)  # Until the switch is read.

        stack.callback(_shut_down, (stop, poller.wake, state.wake), executor, alerts)
        start("The look at the engine", poller.poll, interval_s, poller.wake)
        start("The health loop", loop.pass_and_rest, _TICK_S, state.wake)
        for source in sources:
            start(f"The poll of {source.state.name}", source.poll, source.time_to_next_poll)
        for sender in senders:
            start(f"Delivery to {sender.name}", sender.deliver, 0)
        start(
            "The list of sources", lambda: state.publish(sources=tuple(it.state for it in sources)), _UPKEEP_S
        )
        start("Reading the pause", state.read_switches, _UPKEEP_S)
        start("Reading manual changes", state.read_manual_changes, _UPKEEP_S)
        start("Keeping alerts", alerts.save, _UPKEEP_S)
        start("Reading repairs", state.read_repairs, interval_s)
        if reports := state.run_reports:
            stack.callback(_save_last_reports, reports)
            start("Keeping the reports of runs", lambda: reports.save(time.time()), _SAVE_REPORTS_S)
        poller.has_tried.wait(_FIRST_LOOK_S)
        start("The watch for hung jobs", JobMonitor(state, settings, poller).judge, interval_s)
        stalls = StallMonitor(state.cluster, state.rules)
        start("The watch for stalled runs and stores", partial(stalls.poll, state), interval_s)
        if state.cluster:
            state.restock = InventoryMonitor(state, state.cluster).take_stock
            start("Stocktaking", state.restock, interval_s)
        yield


def _settings(state: ServeState, log: Log) -> RemediationSettings:
    if (cluster := state.cluster) is None:
        return RemediationSettings()
    borrowed = simulates_real_cluster(state.engine, cluster)
    settings = remediation_settings(cluster, state.node_names, borrowed=borrowed)
    if borrowed and (cluster.health.commands or cluster.health.receivers):
        log(
            "This is a rehearsal with a real cluster's file, so none of its commands runs and nobody is told."
        )
    role = "acting on faults" if settings.act else "advising on faults until health.mode is act"
    log(f"Polling {count(len(settings.polled), 'source')} of health signals, and {role}.")
    return settings


def _loaded_alerts(state: ServeState, log: Log) -> AlertStore:
    alerts = AlertStore(state.journal.database.path, state.finding_store, state.rules)
    try:
        alerts.load()
    except InputError as error:
        log(f"Alerts from before this start count only once they are repeated: {error}")
    return alerts


def _senders(
    settings: RemediationSettings,
    history: IncidentHistory,
    handling: Mapping[str, Sequence[HandlingEvent]],
    log: Log,
) -> list[NotificationSender]:
    senders = [NotificationSender(receiver, access, log) for receiver, access in settings.receivers]
    for incident in (incident for incident in history.incidents.values() if not incident.closed):
        if handling_of(incident, handling.get(incident.id, ()), time.time()).silenced:
            continue
        for sender in senders:
            sender.keep_firing(
                Notification(
                    incident.id, incident, settings.name, settings.act, settings.on_call, settings.dashboard
                )
            )
    return senders


def _shut_down(events: Sequence[threading.Event], executor: ActionExecutor, alerts: AlertStore) -> None:
    for event in events:
        event.set()
    executor.finish(_LAST_ACTS_S)
    with suppress(InputError):
        alerts.save()


def _save_last_reports(reports: RunReportStore) -> None:
    with suppress(InputError):
        reports.save(time.time())


def _sole_remediator(journal: Path) -> AbstractContextManager[object]:
    """The lock that keeps a second `serve` from acting, as each would run a node's reset."""
    problem = "another `spareplan serve` is acting on faults with this state folder"
    held = InputError(problem, path=journal.parent, hint="Stop it first.")
    return file_lock(journal.with_suffix(".responding"), if_held=held)
