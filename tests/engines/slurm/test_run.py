"""What a run's engine makes of srun's end, and what it keeps of old allocations. Slurm is scripted here."""

import os
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import pytest

from spareplan.engines.runs.folder import RunFolder
from spareplan.engines.runs.protocol import (
    ActionDeferredError,
    AllocationPhase,
    NodeRequest,
    RequestPurpose,
    RunAllocation,
)
from spareplan.engines.runs.spec import RunSpec
from spareplan.engines.slurm.commands import SlurmRefusedError
from spareplan.engines.slurm.comments import RunComment, write_run_comment
from spareplan.engines.slurm.rate_limit import RateLimit, RequestBucket, requests_made_by
from spareplan.engines.slurm.run import SlurmRun
from spareplan.formats.squeue import SlurmJob
from spareplan.system.errors import UnreachableError
from spareplan.system.loop import SYSTEM_CLOCK
from tests.labs.frozen_time import FrozenTime
from tests.labs.holdings import holdings
from tests.labs.started import wait_until

SPEC = RunSpec("run-1", "slurm", ("true",), "/", 1, 1, 0, 0, any_rack=True)
COMMENT = write_run_comment(RunComment(SPEC.id, RequestPurpose.WHOLE, 1, 1, 1, 0, 0))
NODE = "r1n01"


class Slurm:
    def __init__(self, path):
        self.path, self.listed, self.commands = path, [], self
        self.bucket, self.asked, self.error = RequestBucket(path / "bucket"), [], None
        self.folder = RunFolder(path / "run")
        self.folder.create(SPEC, {"PATH": f"{path}:{os.defpath}"})
        self.engine = SlurmRun(self, SPEC, self.folder)

    def settings(self):
        return {}

    def jobs(self, **_):
        self.run(["squeue"])
        return self.listed

    def nodes(self, names=()):
        return []

    configured_nodes = nodes

    def forget_configuration(self):
        pass

    def count(self, command):
        self.bucket.spend(requests_made_by(command))

    def run(self, command):
        self.asked.append((SYSTEM_CLOCK.monotonic(), command[0]))
        if self.error:
            raise self.error
        self.count(command)

    def final_state(self, job):
        return "NODE_FAIL"

    def show(self, **states):
        """The supervisor looks once at these jobs, such as `job7="RUNNING"`."""
        job = SlurmJob("", "", nodes=(NODE,), comment=COMMENT)
        self.listed = [replace(job, id=name[3:], state=state) for name, state in states.items()]
        self.engine._watcher.note_change()
        return self.engine.observe()

    def report(self, job, count=1, present=1):
        words = f"count={count},serial=1,state=idle,rank=-1,generation=0,status=0,exited_at=0"
        (self.folder.path / "reports" / f"allocation={job},node={NODE},{words},present={present}").touch()

    def launch(self, script):
        """It returns once this srun has ended, and leaves its status for the engine to collect."""
        (srun := self.path / "srun").write_text(f"#!/bin/sh\necho $$ >{self.path}/pid\n{script}\n")
        srun.chmod(0o700)
        self.engine.launch_agents(
            RunAllocation("7", NodeRequest(RequestPurpose.WHOLE, 1, 1), AllocationPhase.HELD, (NODE,)), [NODE]
        )
        pid = wait_until(lambda: (file := self.path / "pid").exists() and file.read_text(), "srun to start")
        os.waitid(os.P_PID, int(pid), os.WEXITED | os.WNOWAIT)


@pytest.fixture
def slurm(tmp_path):
    return Slurm(tmp_path)


def test_agents_count_as_gone_if_srun_fails_after_they_reported_and_until_they_report_again(slurm):
    slurm.launch("echo Job step aborted; exit 1")
    slurm.report(7)

    first, second = slurm.show(job7="RUNNING"), slurm.show(job7="RUNNING")
    slurm.report(7, count=2)
    third = slurm.show(job7="RUNNING")

    assert first.troubles == ("srun lost the node agents that it had just started: Job step aborted",)
    assert second.troubles == ()
    assert [seen.reports["7", NODE].present for seen in (first, second, third)] == [False, False, True]


def test_an_srun_that_fails_before_any_report_is_quoted(slurm):
    slurm.launch("echo Step limit reached; exit 1")

    assert slurm.show(job7="RUNNING").troubles == ("srun could not start node agents: Step limit reached",)


def test_nothing_is_kept_of_allocations_that_have_come_and_gone(slurm):
    def come_and_go(jobs):
        for job in jobs:
            slurm.report(job)
            slurm.asked.clear()
            for state in ("PENDING", "RUNNING", "COMPLETING", "NODE_FAIL"):
                slurm.show(**{f"job{job}": state})
        return holdings(slurm.engine), len(list((slurm.folder.path / "reports").iterdir()))

    assert come_and_go(range(10, 15)) == come_and_go(range(15, 50))


def test_reports_stay_if_their_allocation_was_not_seen_to_end_or_no_other_has_any(slurm):
    slurm.report(7)
    slurm.show(job7="CANCELLED")
    slurm.show(job8="PENDING")
    assert slurm.folder.reports().keys() == {("7", NODE)}

    slurm.report(8)
    slurm.report(9)
    slurm.show(job8="RUNNING", job9="RUNNING")
    slurm.show(job8="RUNNING")
    assert slurm.folder.reports().keys() == {("8", NODE), ("9", NODE)}


@pytest.fixture
def frozen(monkeypatch):
    return FrozenTime(monkeypatch)


def pauses(slurm, program):
    return [round(later - at, 2) for at, later in pairwise(at for at, it in slurm.asked if it == program)]


def test_polls_take_a_third_of_the_rate_limit_but_a_sign_of_failure_is_looked_into_at_once(slurm, frozen):
    slurm.bucket.limit = RateLimit()
    slurm.show(job7="RUNNING")
    for step in range(1, 41):
        frozen.sleep(0.25)
        if step in (26, 27):
            slurm.report(step, present=0)
        slurm.engine.observe()

    assert pauses(slurm, "squeue") == [3, 3, 0.5, 1]


def test_a_slurm_that_does_not_answer_is_asked_ever_less_often_until_it_does(slurm, frozen):
    slurm.error = UnreachableError("squeue could not reach Slurm")
    for _ in range(100):
        with pytest.raises(UnreachableError, match="could not reach"):
            slurm.engine.observe()
        frozen.sleep(0.25)
    slurm.error = None
    for _ in range(29):
        with suppress(UnreachableError):
            slurm.engine.observe()
        frozen.sleep(0.25)

    assert pauses(slurm, "squeue") == [0.5, 1, 2, 4, 8, 8, 8, 0.25, 0.25]


def test_a_comment_that_slurm_refuses_is_tried_ever_less_often(slurm, frozen):
    slurm.show(job7="RUNNING")
    slurm.error = SlurmRefusedError("scontrol", "Job is no longer pending execution")
    for _ in range(50):
        slurm.engine.publish_status([NODE], 0, None)
        frozen.sleep(10)

    assert pauses(slurm, "scontrol") == [30, 60, 120, 240]


def test_with_few_requests_left_a_spare_waits_and_the_runs_own_agents_do_not(slurm, frozen):
    slurm.bucket.limit = RateLimit()
    slurm.bucket.spend(20)

    with pytest.raises(ActionDeferredError):
        slurm.engine.request_nodes(NodeRequest(RequestPurpose.NODE), None)
    slurm.launch("exit 0")
