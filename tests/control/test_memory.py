"""The loops run for months, so they keep no more after many events than after a few."""

import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from spareplan.control.defrag.executor import MoveExecutor
from spareplan.control.remediation import executor as executor_module
from spareplan.control.remediation.executor import ActionExecutor
from spareplan.control.remediation.history import IncidentHistory
from spareplan.control.remediation.notifications import Notification, NotificationSender, Notifier
from spareplan.control.supervisor import supervisor as supervisor_module
from spareplan.control.supervisor.recorder import RunRecorder
from spareplan.control.supervisor.supervisor import Supervisor
from spareplan.engines.local.scheduler import LocalScheduler
from spareplan.engines.runs.history import RunHistory
from spareplan.fleet.snapshot import Node
from spareplan.health.decisions.incidents import Incident, IncidentStatus
from spareplan.health.decisions.steps import RepairCommand, RunCommand
from spareplan.health.findings import Action, Subject, SubjectKind
from spareplan.journal.writer import Journal
from spareplan.spec.defrag import DefragMode, DefragPolicy
from spareplan.system.errors import UnreachableError
from spareplan.system.http import HttpAccess
from tests.control.defrag.test_loop import Rig
from tests.control.supervisor.model import Model
from tests.labs.holdings import holdings


@pytest.fixture
def journal(tmp_path):
    with Journal(tmp_path / "journal.sqlite", print) as journal:
        yield journal


class Reluctant:
    """The model as an engine. A release fails, and then takes effect all the same."""

    def __init__(self, model):
        self.model = model

    def roster(self):
        return self.model.roster

    def publish(self, roster):
        self.model.roster = roster

    def history(self):
        return RunHistory()

    def write_history(self, history):
        pass

    def observe(self):
        seen = self.model.situation().seen
        return replace(
            seen, reports={key: it for key, it in seen.reports.items() if key in self.model.node_keys()}
        )

    def cluster(self):
        return self.model.ledger.snapshot(self.model.at)

    def request_nodes(self, *_):
        self.model.supervise()
        return str(self.model.ledger.last_id)

    def release(self, *_):
        self.model.supervise()
        raise UnreachableError("no answer")

    def launch_agents(self, _, nodes):
        self.model.obey(*nodes)

    def publish_status(self, *_):
        pass


def test_a_supervisor_keeps_nothing_of_the_allocations_that_it_has_left(journal, monkeypatch):
    monkeypatch.setattr(supervisor_module, "_AGAIN_S", 0)
    monkeypatch.setattr(supervisor_module, "_WASTED_S", 0)
    monkeypatch.setattr(supervisor_module, "_LONGEST_PAUSE_S", 0)
    model = Model(racks=1)
    recorder = RunRecorder("run", journal, lambda _: None)
    supervisor = Supervisor(model.spec, Reluctant(model), recorder, lambda: None)

    def vacate(times):
        for _ in range(times):
            model.vacate()
            for _ in range(6):
                supervisor.pass_once()
                model.obey()
        assert journal.flush()
        # The history is the run's account, and so has an entry for each generation.
        supervisor.history = supervisor._stored_history = RunHistory()
        return holdings(supervisor)

    assert vacate(3) == vacate(20)
    assert model.roster.generation == 23


def test_a_move_executor_forgets_moves_that_no_longer_count_against_its_budget(tmp_path, journal):
    rig, engine = Rig(tmp_path, ExitStack()), LocalScheduler(tmp_path)
    executor = MoveExecutor(
        engine, journal, DefragPolicy(DefragMode.ACT, window_s=0, cooldown_s=0), lambda _: None
    )

    def move(times):
        for _ in range(times):
            rig.fragment()
            assert executor.begin(executor.plan(seen := engine.observe(), "large"), seen)
            with rig.racks.ledger() as ledger:
                ledger.entries.clear()
                ledger.reservations.clear()
        assert journal.flush()
        return holdings(executor)

    assert move(2) == move(4)


def test_outcomes_and_delays_go_once_their_incidents_are_forgotten(journal, monkeypatch):
    history, changes = IncidentHistory(journal, lambda _: None, keep_s=0), threading.Semaphore(0)
    engine = SimpleNamespace(drain=lambda nodes, _: [node.name for node in nodes if node.name == "n1"])
    commands = SimpleNamespace(run=lambda *_: "")
    executor = ActionExecutor(engine, commands, history, lambda: True, changes.release)
    incident = Incident(Subject(SubjectKind.NODE, "n1"), 1000, "xid", Action.RESET, "It broke.", "")
    history.revise(incident)
    nodes = {name: Node(name, "rack1") for name in ("n1", "n2")}
    executor.act(
        [RunCommand(f"reset {name}", incident, "", name, "", RepairCommand.RESET) for name in nodes], nodes
    )
    assert all(changes.acquire(timeout=60) for _ in range(2))

    def tidy():
        history.prune(time.time())
        executor.prune()
        assert journal.flush()
        return holdings(executor) - holdings(history)

    assert tidy() == 2
    history.revise(replace(incident, status=IncidentStatus.CLEARED))
    monkeypatch.setattr(executor_module, "HOUR", -60)
    assert tidy() == 0


def test_messages_for_a_receiver_that_never_answers_go_once_their_incidents_are_forgotten(journal):
    history = IncidentHistory(journal, lambda _: None, keep_s=0)
    receiver = SimpleNamespace(address="http://127.0.0.1/", is_alertmanager=True)
    notifier = Notifier([sender := NotificationSender(receiver, HttpAccess(), print)], history)
    still_open = Incident(Subject(SubjectKind.NODE, "n1"), 1000, "xid", Action.RESET, "It broke.", "")
    ended = replace(still_open, opened_at=900, status=IncidentStatus.CLEARED)
    for incident in (still_open, ended):
        history.revise(incident)
        notifier.post([Notification(incident.id, incident, "lab", True, ())])
    history.prune(time.time())
    notifier.prune()
    assert (notifier.unsent, sender.holds(still_open.id), sender.holds(ended.id)) == (1, True, False)
    assert history.done == set()
