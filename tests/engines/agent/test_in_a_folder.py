"""The node agent as a real process in a run's folder, given rosters by hand."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from spareplan.engines.agent import SAVE_NOW
from spareplan.engines.agent.processes import descendants
from spareplan.engines.runs.folder import RunFolder
from spareplan.engines.runs.processes import ProcessIdentity
from spareplan.engines.runs.protocol import WorkerState
from spareplan.engines.runs.roster import Ending, RankAssignment, Roster, SaveRequest
from spareplan.engines.runs.spec import RunSpec
from tests.labs.started import PATIENCE_S, wait_until

WORKING = Roster(
    serial=1, posts=(RankAssignment("n1", "r1", "127.0.0.1", "7", generation=1, running=True),), port=1
)


class AgentFixture:
    def __init__(self, path, python):
        self.python = python
        self.path, self.folder, self.agents = path, RunFolder(path / "run"), []

    def begin(self, *command, **more):
        self.folder.create(RunSpec("run", "local", command, str(self.path), 1, 1, 0, 0, **more), {})
        self.folder.publish(WORKING)
        return self.agent()

    def agent(self, *flags):
        command = [self.python, *self.folder.agent_command("7", "NODE")[1:], *flags]
        self.agents.append(subprocess.Popen(command, env=os.environ | {"NODE": "n1"}))
        return self.agents[-1]

    def report(self, state):
        def reported():
            report = self.folder.reports().get(("7", "n1"))
            return report and report.state is state and report

        return wait_until(reported, lambda: f"{state} in {self.folder.reports()}")

    def kill_with_its_watchdog(self, agent):
        """Otherwise the watchdog, a fork of the agent, kills the worker's processes at once."""
        for pid in descendants(agent.pid):
            if Path(f"/proc/{pid}/cmdline").read_bytes() == Path(f"/proc/{agent.pid}/cmdline").read_bytes():
                os.kill(pid, signal.SIGKILL)
        agent.kill()
        agent.wait()

    def process(self):
        """The one that wrote its id to the file `pid`."""
        file = self.path / "pid"
        return ProcessIdentity.of(int(wait_until(lambda: file.exists() and file.read_text(), "a process id")))


@pytest.fixture
def node(tmp_path, python):
    node = AgentFixture(tmp_path, python)
    yield node
    for agent in node.agents:
        agent.terminate()
        agent.wait()


def test_a_fence_kills_even_a_grandchild_that_left_the_session_and_ignores_sigterm(node):
    node.begin("sh", "-c", "(setsid sh -c 'trap \"\" TERM; echo $$ >pid; exec sleep 600' &); sleep 600")
    grandchild = node.process()

    node.folder.publish(replace(WORKING, serial=2, posts=(replace(WORKING.posts[0], node="n2"),)))

    assert node.report(WorkerState.IDLE).serial == 2
    assert not grandchild.alive


def test_an_agent_that_cannot_read_the_roster_stops_its_worker_and_does_not_restart_it(node):
    node.begin("sh", "-c", "echo $$ >pid; exec sleep 600", fence_after_s=3)
    worker = node.process()

    # Opening a pipe with no writer hangs, as a lost file server does.
    roster = node.folder.path / "roster.json"
    os.mkfifo(pipe := node.path / "pipe")
    os.link(pipe, node.path / "link")
    (node.path / "link").replace(roster)
    wait_until(lambda: not worker.alive, "the worker to be stopped")
    node.folder.publish(WORKING)
    os.close(os.open(pipe, os.O_RDWR))

    assert node.report(WorkerState.INTERRUPTED).present


def test_a_second_agent_leaves_and_only_a_repeated_death_of_agents_is_a_failure(node):
    first = node.begin("sh", "-c", "echo $$ >pid; exec sleep 600")
    worker = node.process()
    node.report(WorkerState.RUNNING)
    assert node.agent().wait() == 0
    assert worker.alive

    first.kill()
    first.wait()
    wait_until(lambda: not worker.alive, "the worker to die with its agent")
    second = node.agent()
    node.report(WorkerState.INTERRUPTED)

    node.folder.publish(replace(WORKING, serial=2, posts=(replace(WORKING.posts[0], generation=2),)))
    node.report(WorkerState.RUNNING)
    second.kill()
    second.wait()
    node.agent()
    assert node.report(WorkerState.EXITED).status == 128 + signal.SIGKILL


def test_clearing_up_spares_a_living_agent_and_kills_the_orphans_of_a_dead_one(node):
    first = node.begin("sh", "-c", "setsid sh -c 'echo $$ >pid; exec sleep 600' & wait")
    grandchild = node.process()
    node.report(WorkerState.RUNNING)
    assert node.agent("--gone").wait() == 0
    assert node.report(WorkerState.RUNNING).present

    node.kill_with_its_watchdog(first)
    assert grandchild.alive
    assert node.agent("--gone").wait() == 0

    assert not node.report(WorkerState.INTERRUPTED).present
    wait_until(lambda: not grandchild.alive, "the orphan to be killed")


@pytest.mark.parametrize("cleared_by", ["its watchdog", "the next agent"])
def test_a_dead_agents_orphans_are_killed_but_no_worker_of_another_run_with_the_same_id(node, cleared_by):
    command = "sh", "-c", "setsid sh -c 'echo $$ >pid; exec sleep 600' & wait"
    (node.path / "other").mkdir()
    other = AgentFixture(node.path / "other", node.python)
    node.agents.append(other.begin(*command))
    first = node.begin(*command)
    orphan, bystander = node.process(), other.process()
    node.report(WorkerState.RUNNING)

    if cleared_by == "its watchdog":
        first.kill()
    else:
        node.kill_with_its_watchdog(first)
        assert orphan.alive
        # It is given another spelling of the folder's path.
        (node.path / "link").symlink_to("run")
        node.folder = RunFolder(node.path / "link")
        assert node.agent("--gone").wait() == 0

    wait_until(lambda: not orphan.alive, "the orphan to be killed")
    assert bystander.alive


def test_the_checkpoint_signal_spares_a_launcher_that_has_no_handler(node):
    listener = "import os, signal, time; signal.signal(10, lambda *_: os._exit(5)); time.sleep(600)"
    node.begin(
        "sh",
        "-c",
        '"$@"; exit $(($? + 1))',
        "sh",
        sys.executable,
        "-c",
        listener,
        checkpoint_signal="SIGUSR1",
    )

    node.folder.publish(replace(WORKING, serial=2, saving=SaveRequest(2, 0.0, None)))

    assert node.report(WorkerState.EXITED).status == 6


def test_an_emergency_save_under_way_also_answers_the_supervisor_and_a_finished_one_does_not(node):
    script = "trap 'echo >>asked' USR1; echo $$ >pid; while :; do sleep 600 & wait; done"
    agent, asked = node.begin("sh", "-c", script, checkpoint_signal="SIGUSR1"), node.path / "asked"
    node.process()
    node.report(WorkerState.RUNNING)
    agent.send_signal(SAVE_NOW)
    wait_until(asked.exists, "the first signal")

    node.folder.publish(replace(WORKING, serial=2, saving=SaveRequest(2, time.time(), None)))
    wait_until(lambda: node.report(WorkerState.RUNNING).serial == 2, "the request to be read")
    node.folder.publish(replace(WORKING, serial=3))
    wait_until(lambda: node.report(WorkerState.RUNNING).serial == 3, "the request to be withdrawn")
    assert asked.read_text() == "\n"

    node.folder.publish(replace(WORKING, serial=4, saving=SaveRequest(4, time.time(), time.time())))
    wait_until(lambda: asked.read_text() == "\n\n", "the second signal")


def test_a_missing_program_is_status_127_with_the_cause_in_its_log(node):
    agent = node.begin("no-such-program")

    assert node.report(WorkerState.EXITED).status == 127
    assert "no-such-program" in node.folder.log(0).read_text()
    node.folder.publish(replace(WORKING, serial=2, ending=Ending(127, "")))
    assert agent.wait() == 0


def test_an_agent_that_crashes_leaves_the_reason_in_the_runs_folder(node):
    agent = node.begin("sleep", "600")
    node.report(WorkerState.RUNNING)

    (node.path / "roster").write_text("{}")
    (node.path / "roster").replace(node.folder.path / "roster.json")

    assert agent.wait(PATIENCE_S) == 1
    assert "KeyError: 'posts'" in (node.folder.path / "logs" / "wrappers.log").read_text()


def test_the_checkpoint_signal_spares_a_shell_that_would_only_clean_up_and_die(node):
    saver = "trap 'touch saved' USR1; echo $$ >pid; while :; do sleep 0.1; done"
    node.begin("bash", "-c", 'trap "touch died" EXIT; sh -c "$0"; :', saver, checkpoint_signal="SIGUSR1")
    node.process()

    node.folder.publish(replace(WORKING, serial=2, saving=SaveRequest(2, time.time(), None)))

    wait_until((node.path / "saved").exists, "the save")
    assert not (node.path / "died").exists()


def test_a_file_that_is_open_but_has_long_stood_still_is_no_save_under_way(node):
    node.begin("sh", "-c", "exec 3>old.pt; touch -d '1 hour ago' old.pt; echo $$ >pid; exec sleep 600")
    node.process()

    node.folder.publish(replace(WORKING, serial=2, saving=SaveRequest(2, time.time(), None, signalled=False)))

    def has_answered():
        report = node.report(WorkerState.RUNNING)
        return report.serial == 2 and not report.detail.writing

    wait_until(has_answered, "the agent to see no save")
