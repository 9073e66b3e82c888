"""The node agent runs the tests that a roster asks for, and leaves none of their processes behind."""

from dataclasses import replace

from spareplan.engines.runs.protocol import WorkerState
from spareplan.engines.runs.roster import NodeTestRequest, NodeTests, PairRole, Roster
from spareplan.engines.runs.spec import RunSpec
from tests.engines.agent.test_in_a_folder import WORKING, node  # noqa: F401
from tests.labs.started import wait_until

STRAY = "(setsid sh -c 'echo $$ >pid; exec sleep 600' &); until test -s pid; do sleep 0.05; done"


def begin(node, preflight, command=("sleep", "600"), **more):  # noqa: F811
    spec = RunSpec("run", "local", command, str(node.path), 1, 1, 0, 0, preflight=preflight, **more)
    node.folder.create(spec, {})
    node.agent()


def ask(node, serial, pair=None):  # noqa: F811
    roster = Roster(serial, node_tests=NodeTests((NodeTestRequest("n1", "7", serial, 0.0, pair),)))
    node.folder.publish(roster)
    return roster


def answer(node, serial, pair=None):  # noqa: F811
    ask(node, serial, pair)

    def answered():
        report = node.report(WorkerState.IDLE).detail.node_test
        return report and report.serial == serial and report

    return wait_until(answered, "a test's result")


def test_each_request_runs_the_command_once_and_a_failure_brings_its_last_line(node):  # noqa: F811
    begin(node, f'{STRAY}; echo $SPAREPLAN_NODE >>ran; echo first; echo "no GPU" >&2; test ! -e bad')
    assert answer(node, 1).status == 0
    assert not node.process().alive

    (node.path / "bad").touch()
    report = answer(node, 2)

    assert (report.status, report.line, report.timed_out) == (1, "no GPU", False)
    assert (node.path / "ran").read_text() == "n1\nn1\n"
    assert "failed on n1:\nfirst\nno GPU" in (node.folder.path / "logs" / "wrappers.log").read_text()


def test_a_command_that_hangs_fails_at_its_time_limit(node):  # noqa: F811
    begin(node, "sleep 600", preflight_timeout_s=0.2)

    report = answer(node, 1)

    assert (report.status, report.timed_out) == (124, True)


def test_a_test_has_gone_before_the_worker_starts(node):  # noqa: F811
    worker = "if kill -0 $(cat pid); then exit 9; fi; exit 0"
    # A process with much memory takes a while to exit, as one does that holds a GPU.
    (node.path / "large.py").write_text(
        "import os, time\nheld = b'x' * (1 << 28)\nopen('pid', 'w').write(str(os.getpid()))\ntime.sleep(600)"
    )
    begin(node, f"(setsid {node.python} large.py &); sleep 600", ("sh", "-c", worker))
    asking = ask(node, 1)
    node.process()

    node.folder.publish(replace(WORKING, serial=2, node_tests=asking.node_tests))

    assert node.report(WorkerState.EXITED).status == 0


def test_a_pair_test_with_no_pytorch_says_so_and_is_no_failure_of_the_node(node):  # noqa: F811
    python = node.path / "python3"
    python.write_text(f'#!/bin/sh\nexec {node.python} -I -S "$@"\n')
    python.chmod(0o755)
    begin(node, "true", (str(python), "train.py"))

    report = answer(node, 1, PairRole(0, "127.0.0.1", 1))

    assert report.status == 69
    assert report.line.endswith("has no module torch")
