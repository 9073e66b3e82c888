"""The comparison at the end can fail, and so can the check of each recovery."""

import os
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest

from spareplan.checkpoints.verdict import CheckpointStatus
from spareplan.control.supervisor.account import InterruptionAccount
from spareplan.demo import game_day, train, verdicts
from spareplan.demo.faults import flip_bit
from spareplan.demo.results import GameDay, MeasuredRecovery, WeightsComparison
from spareplan.demo.scenarios import compare
from spareplan.demo.sites import read_attempts, recovery_between
from spareplan.engines.runs.history import Cause
from spareplan.engines.runs.stacks import HangStacks, StackGroup
from spareplan.system.errors import SpareplanError


@pytest.fixture
def run(tmp_path, monkeypatch):
    """One rank, in this process."""
    told = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_PORT": 0, "SPAREPLAN_RUN": hash(tmp_path)}
    place = {"SPAREPLAN_RACK": "r1", "SPAREPLAN_NODE": "r1n01"}
    for name, value in (told | place | {"SPAREPLAN_SAVED_FILE": tmp_path / "saved"}).items():
        monkeypatch.setenv(name, str(value))
    handler = signal.getsignal(signal.SIGUSR1)
    yield lambda name, step: train.train(tmp_path / name, step)
    signal.signal(signal.SIGUSR1, handler)


def test_a_resumed_run_matches_unless_its_momentum_was_lost_or_one_bit_differs(run, tmp_path):
    run("unbroken", 800)
    run("resumed", 40)
    run("forgetful", 40)
    zeros = np.zeros(train.PARAMETERS, np.float32)
    train.write_tensor(tmp_path / "forgetful" / "step-40" / train.OPTIMISER, "momentum", zeros)
    run("resumed", 800)
    run("forgetful", 800)
    shutil.copytree(tmp_path / "resumed", tmp_path / "flipped")
    flip_bit(tmp_path / "flipped" / "step-800" / train.MODEL)

    names = ("resumed", "forgetful", "flipped")
    assert [compare(tmp_path / it, tmp_path / "unbroken", 800).match for it in names] == [True, False, False]


def test_different_weights_exit_1(cli, monkeypatch, tmp_path):
    played = GameDay(WeightsComparison(800, "aa", "ab"), (), 1.0, tmp_path, tmp_path, tmp_path, None)
    monkeypatch.setattr(game_day, "run_game_day", lambda *_, **__: played)

    outcome = cli("demo", "--json")

    assert (outcome.status, outcome.json["weights_match"]) == (1, False)
    assert "DIFFERENT weights" in outcome.err


def test_a_recovery_runs_from_the_last_step_to_the_next_past_a_start_that_made_none():
    before, after = read_attempts(
        "1.0 began at step 0 in rack r1\n1.5 step 1 loss 9\n2.0 saved step 1\n2.5 step 3 loss 8\n"
        "A peer has gone.\n3.0 began at step 1 in rack r1\n"
        "4.0 began at step 1 in rack r2\n4.5 step 2 loss 8\n5.0 step 3 lo"
    )

    assert recovery_between(before, after) == MeasuredRecovery(
        recovery_s=2.0, resumed_from_step=1, lost_steps=2
    )
    assert (after.rack, after.last.number) == ("r2", 2)


def test_a_job_that_begins_again_from_nothing_has_not_recovered():
    before, after = read_attempts("1.0 began at step 0 in rack r1\n1.5 step 1 loss 9\n" * 2)

    with pytest.raises(SpareplanError, match="from nothing"):
        recovery_between(before, after)


def test_the_trainer_alone_cannot_resume_past_a_torn_save(run, tmp_path):
    run("torn", 20)
    run("torn", 40)
    os.truncate(tmp_path / "torn" / "step-40" / train.MODEL, 10_000)

    with pytest.raises(ValueError, match=r"size|shape"):
        run("torn", 60)


def test_a_hang_must_be_recorded_as_one_with_the_right_rank_and_its_stacks():
    hang = InterruptionAccount(Cause.HANG, None, "Rank 2 on r1n04 differs from the others.", 0.0, 4, 1.0)
    stacks = [HangStacks(4, (StackGroup((2,), "in read_data\n"), StackGroup((0, 1), "in recv\n")), True)]
    verdicts.check_hang(verdicts.interruption_by(Cause.HANG, [hang]), stacks, 2, "read_data")

    with pytest.raises(SpareplanError, match="the cause hang, and has crash"):
        verdicts.interruption_by(Cause.HANG, [replace(hang, cause=Cause.CRASH)])
    with pytest.raises(SpareplanError, match="rank 1 hung, but"):
        verdicts.check_hang(hang, stacks, 1, "read_data")
    with pytest.raises(SpareplanError, match="do not show rank 2 alone"):
        verdicts.check_hang(replace(hang, generation=5), stacks, 2, "read_data")


@pytest.mark.parametrize(
    ("excluded", "workers"), [([], "ac"), (["a"], "bc"), (["b", "a"], "cd"), (["b"], "ab")]
)
def test_the_bad_node_and_no_other_must_be_kept_out(excluded, workers):
    verdicts.check_bad_node("b", ["b"], ["a", "c"])

    with pytest.raises(SpareplanError, match="b is the bad node"):
        verdicts.check_bad_node("b", excluded, list(workers))


def test_a_bad_save_must_be_moved_aside_for_the_right_reason_and_not_resumed_from():
    log = "warning: step-40 was moved to /a b/.aside. It is incomplete: model is short.\n"
    torn, earlier = CheckpointStatus.INCOMPLETE, MeasuredRecovery(1.0, 20, 20)
    assert verdicts.check_set_aside(log, 40, torn, earlier) == "model is short"

    with pytest.raises(SpareplanError, match="resumed from step 40"):
        verdicts.check_set_aside(log, 40, torn, MeasuredRecovery(1.0, 40, 0))
    for step, status in ((60, torn), (40, CheckpointStatus.CORRUPT)):
        with pytest.raises(SpareplanError, match="did not move"):
            verdicts.check_set_aside(log, step, status, earlier)
