"""Failover and failback on the local engine, with folder stores and a primary that does not train."""

import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from spareplan.checkpoints.fencing.takeover import take_over
from spareplan.checkpoints.stores import open_store
from spareplan.history.drill_records import read_records
from spareplan.recovery.failover import evidence, jobs, promote
from spareplan.recovery.failover.actions import failover_actions
from spareplan.recovery.failover.jobs import JobOrder, SiteRequest
from spareplan.recovery.failover.mover import JobMover
from spareplan.recovery.runbooks.executor import OperatorConsole, execute
from spareplan.recovery.runbooks.file_format import read_runbook
from spareplan.recovery.runbooks.steps import ManualStep, Runbook, RunbookStep
from spareplan.spec.loading import load_cluster
from spareplan.system.errors import UnreachableError
from spareplan.system.process import SPAREPLAN
from tests.labs.slurm import wait_until

VERSION_1 = Path(__file__).with_name("version-1")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def damage(store, name="*"):
    for file in store.glob(f"copies/*/{name}/state"):
        file.write_text("x" * file.stat().st_size)


def hours_ago(hours):
    return time.strftime("%FT%TZ", time.gmtime(time.time() - hours * 3600))


def test_a_dry_run_names_the_checkpoint_and_changes_nothing_nor_does_a_run_without_consent(sites, spareplan):
    sites.document["objectives"] = {"training": {"lost_work": "0s"}}
    sites.write()
    sites.save(10, 20)
    (sites.folder / "harbour").rename(sites.folder / "unmounted")
    before = files_in(sites.folder)
    said = spareplan("failover", "--dry-run")
    assert "pretrain would resume from step-20, saved" in said.out
    assert "MISSES the objective of 0 s" in " ".join(said.out.split())
    assert "harbour SEEMS ALIVE" in said.err
    assert "nothing was done" in spareplan("failover", status=2).err
    assert "nothing to do" in spareplan("failback", "--yes").out
    assert "future" in spareplan("failover", "--yes", "--lost-at", "2999-01-01T00:00Z", status=2).err
    assert "Did you mean 'pretrain'" in spareplan("failover", "--yes", "--job=pretrian", status=2).err
    assert "step-20, step-10" in spareplan("failover", "--yes", "--checkpoint=step-15", status=2).err
    assert "--harm-production" in spareplan("failover", "--drill", "--yes", status=2).err
    assert "two sites training" in spareplan("failover", "--drill", "--harm-production=cluster", status=1).err
    assert files_in(sites.folder) == before
    (sites.folder / "ridge").rmdir()
    assert "the folder of ridge is not here" in " ".join(
        spareplan("failover", "--dry-run", status=3).out.split()
    )


def test_an_empty_store_is_4_and_an_unreachable_one_3_and_neither_starts_afresh(sites, spareplan):
    spareplan("failover", "--dry-run", status=4)
    spareplan("failover", "--yes", status=4)
    assert files_in(sites.folder / "ridge-store") == {}
    sites.save(10, job="other")
    before = files_in(sites.folder / "ridge-store")
    spareplan("failover", "--yes", status=4)
    assert files_in(sites.folder / "ridge-store") == before
    shutil.rmtree(sites.folder / "ridge-store")
    spareplan("failover", "--yes", status=3)
    assert list((sites.folder / "ridge").iterdir()) == []


def test_a_primary_that_hangs_is_not_waited_for(sites, spareplan, s3_keys, monkeypatch):
    monkeypatch.setattr(evidence, "STORE_ANSWERS_S", 0.2)
    sites.save(10)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        sites.section["primary"]["store"] = (
            f"s3://lost/store?endpoint=http://127.0.0.1:{silent.getsockname()[1]}"
        )
        sites.write()
        assert spareplan("failover", "--dry-run", "--json").json["moves"][0]["checkpoint"] == "step-10"


def test_the_newest_copy_in_any_store_is_used_and_a_trainer_that_ignores_it_fails(sites, spareplan):
    sites.save(10)
    sites.save(90_005, stores=["harbour-store"])
    shutil.rmtree(sites.folder / "harbour")
    afresh = sites.steer("ridge", "afresh")
    failed = spareplan("failover", "--yes", "--json", "--lost-at", hours_ago(1), status=1)
    assert "did not resume from step-90005 at ridge: it logged step 1" in failed.err
    record = failed.json["record"]
    assert (record["outcome"], record["measurements"][0]["recovery_s"], sites.running("ridge")) == (
        "failed",
        None,
        [],
    )

    afresh.unlink()
    (measured,) = spareplan("failover", "--yes", "--json").json["record"]["measurements"]
    assert (sites.starts("ridge"), sites.stored()[0] > 90_005) == ([0, 90_005], True)
    assert measured["recovery_s"] >= 3600
    assert measured["lost_work_s"] is None, "it was saved after the stated loss"

    (sites.folder / "harbour").mkdir()
    sites.steer("harbour", "afresh")
    assert "did not resume from" in spareplan("failback", "--yes", status=1).err


def test_a_copy_that_the_plan_showed_is_not_given_up_because_its_store_stops_answering(
    sites, spareplan, monkeypatch
):
    sites.save(10)
    sites.save(90_000, stores=["harbour-store"])
    prove = JobMover.prove
    with monkeypatch.context() as patch:
        patch.setattr(JobMover, "prove", lambda *given: sites.lose_primary() or prove(*given))
        refused = spareplan("failover", "--yes", status=3).err
    assert "would go back to step-10, although there is step-90000" in refused
    assert (sites.starts("ridge"), (sites.folder / "ridge-store" / "epochs").exists()) == ([], False)
    (move,) = spareplan("failover", "--dry-run", "--json", status=3).json["moves"]
    assert move["left_behind"].startswith("step-90000 in the store of harbour")


def test_resuming_a_move_of_one_job_says_that_the_rest_stays(make_sites, spareplan):
    sites = make_sites(jobs=("pretrain", "tune"))
    sites.save(10)
    waits = Runbook("failover", (RunbookStep("wait", ManualStep("Wait.", "operations")),))
    store, ada = open_store(str(sites.folder / "ridge-store")), OperatorConsole("Ada", yes=True)
    execute(waits, [], store, ada, given={"only": ["pretrain"]})
    assert "which moves only pretrain" in spareplan("failover", "--dry-run").err
    assert "moves only" not in spareplan("failover", "--dry-run", "--job=pretrain").err


def test_nothing_is_fenced_until_a_copy_has_been_restored(sites, spareplan):
    sites.save(10, 20)
    damage(sites.folder / "ridge-store")
    sites.lose_primary()
    assert "damaged" in spareplan("failover", "--yes", status=1).err
    assert not (sites.folder / "ridge-store" / "epochs").exists()

    (sites.folder / "lost-harbour-store").rename(sites.folder / "harbour-store")
    record = spareplan("failover", "--yes", "--json").json["record"]
    assert (record["outcome"], sites.starts("ridge")) == ("passed", [20])


def test_a_save_that_only_the_primarys_folder_has_is_copied_first(sites, spareplan):
    sites.save(10, 20)
    for store in ("harbour-store", "ridge-store"):
        damage(sites.folder / store, "step-20")
    spareplan("failover", "--yes")
    assert sites.starts("ridge") == [20]


def test_one_job_strands_no_other_and_a_resume_tries_only_that_one(make_sites, spareplan):
    sites = make_sites(jobs=("unsaved", "pretrain"))
    sites.section["jobs"][0].pop("progress")
    sites.write()
    sites.save(10, 20)
    damage(sites.folder / "ridge-store", "step-20")
    sites.save(5, job="unsaved", stores=["harbour-store"])
    sites.lose_primary()

    first = spareplan("failover", "--yes", "--json", status=4).json
    assert (sites.starts("ridge"), sites.starts("ridge", "unsaved")) == ([10], [])
    unsaved, pretrain = first["record"]["measurements"]
    assert (first["record"]["outcome"], unsaved["recovery_s"]) == ("failed", None)
    assert (pretrain["recovery_s"], pretrain["lost_work_s"], "at most" in pretrain["note"]) == (
        None,
        None,
        True,
    )
    status = spareplan("failover", "--status", "--json").json
    assert [(job["site"], job["state"], job["copying"]) for job in status["jobs"]] == [
        ("harbour", "unknown", "unknown"),
        ("ridge", "training", "running"),
    ]
    assert "check-jobs" in spareplan("failover", "--status").out
    assert "unfinished" in spareplan("failback", "--yes", status=1).err

    (sites.folder / "lost-harbour-store").rename(sites.folder / "harbour-store")
    sites.steer("ridge", "rarely", "unsaved")
    second = spareplan("failover", "--yes", "--json").json
    assert (sites.starts("ridge"), sites.starts("ridge", "unsaved")) == ([10], [5])
    assert second["record"]["measurements"][1] == pretrain
    (record,) = read_records(sites.folder / "drill-records").records
    assert (record.outcome, record.setting) == ("passed", "pretend")


def test_a_job_that_dies_after_three_steps_has_failed_and_is_mended_on_the_first_clock(sites, spareplan):
    sites.save(10)
    sites.lose_primary()
    dying, began = sites.steer("ridge", "die"), time.time()
    drill = ("drill", "run", "lose-site", "--real", "--harm-production=cluster", "--json")
    record = spareplan(*drill, status=1).json["record"]
    first_ended = time.time()
    assert (record["outcome"], record["measurements"][0]["recovery_s"]) == ("failed", None)
    assert "pretrain has stopped at ridge" in record["steps"][-1]["detail"]
    assert spareplan("failover", "--abandon", "--yes", "--json").json["record"]["outcome"] == "abandoned"

    dying.unlink()
    record = spareplan(*drill).json["record"]
    went_on_at = sites.steps("ridge")[3][0]
    assert went_on_at - first_ended < record["measurements"][0]["recovery_s"] < went_on_at - began + 2
    assert "nothing to do" in spareplan("failover", "--yes").out

    # Later the job and its agent die. That is mended too, and is no new failover to record.
    sites.cancel("ridge")
    agent = jobs.DetachedCommand(sites.folder / "ridge" / "pretrain" / "epoch-1", "sync")
    wait_until(lambda: not (agent.terminate() or agent.running), "the agent to end")
    (status,) = spareplan("failover", "--status", "--json").json["jobs"]
    assert (status["state"], status["copying"], len(status["problems"])) == ("stopped", "stopped", 2)
    saved = max(int(done.parent.name[5:]) for done in sites.folder.glob("ridge/pretrain/checkpoints/*/DONE"))
    assert spareplan("failover", "--yes", "--json").json["record"] is None
    assert (sites.starts("ridge"), sites.stored()[0] > saved) == ([10, 10, saved], True)


def test_a_job_is_submitted_once_though_the_failover_is_killed_just_after_submitting(sites, spareplan):
    sites.save(10)
    sites.lose_primary()
    dies = (
        "import os, sys; from spareplan.cli.main import main;"
        "from spareplan.recovery.failover.detached import DetachedCommand;"
        "start = DetachedCommand.start;"
        "DetachedCommand.start = lambda it, *a: (start(it, *a), it.name == 'supervisor' and os._exit(9));"
        "main(sys.argv[1:])"
    )
    command = [sys.executable, "-c", dies, "failover", "--yes", "--cluster", sites.file]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 9
    assert spareplan("failover", "--yes", "--json").json["run"]["resumes"] == 1
    assert sites.running("ridge") == ["pretrain-epoch-1"]
    assert (sites.folder / "ridge" / "pretrain" / "starts").read_text() == "10 ridge\n"
    assert len(read_records(sites.folder / "drill-records").records) == 1


def test_the_operator_can_choose_an_older_checkpoint_and_later_moves_respect_that(sites, spareplan):
    sites.save(10, 5000)
    spareplan("failover", "--yes", "--checkpoint", "10")
    assert (sites.starts("ridge"), sites.stored()[0] < 5000) == ([10], True)
    assert spareplan("failback", "--dry-run", "--json").json["moves"][0]["problem"] is None


def test_runbooks_of_version_1_still_look_first_and_leave_the_standby_running_until_it_can_go(
    sites, spareplan
):
    shutil.copytree(VERSION_1, sites.folder / "runbooks")
    spareplan("runbook", "check")
    sites.save(10)
    sites.save(90_000, stores=["harbour-store"])
    sites.lose_primary()
    spareplan("failover", "--yes")

    for via, problem in (["false"], "could not be reached"), (SPAREPLAN, "the folder of harbour is not here"):
        sites.section["primary"]["via"] = via
        sites.write()
        assert problem in spareplan("failback", "--yes", status=3).err
    del sites.section["primary"]["via"]
    sites.write()
    sites.return_primary()
    assert "behind step-90000" in spareplan("failover", "--status").out
    refused = spareplan("failback", "--yes", status=1).err
    assert all(
        way in refused for way in ("--undo", "--checkpoint pretrain=step-90000", "--accept-loss pretrain")
    )
    assert (sites.folder / "harbour/pretrain/checkpoints/step-90000").exists()

    reached = sites.last_step("ridge")
    result = spareplan("failback", "--yes", "--accept-loss", "pretrain", "--json").json
    (resumed,) = sites.starts("harbour")
    assert (result["holder"]["site"], reached <= resumed < 90_000) == ("harbour", True)
    assert result["record"]["measurements"][0]["lost_work_s"] is None
    assert (sites.running("ridge"), sites.running("harbour")) == ([], ["pretrain-epoch-2"])
    assert list(sites.folder.glob("harbour/pretrain/checkpoints/.*/*/step-90000/state"))


def test_a_run_that_version_1_began_is_finished_and_its_fence_of_the_whole_store_is_lifted(sites, spareplan):
    sites.save(10)
    sites.save(7, job="other")
    take_over([str(sites.folder / "ridge-store")], "ridge")
    steps = read_runbook(VERSION_1 / "failover.yaml", failover_actions(load_cluster(sites.file))).steps
    begun = Runbook("failover", (RunbookStep("wait", ManualStep("Wait.", "operations")), *steps))
    given = {"lost_at": time.time(), "lost_at_stated": True, "drill": False, "record": "begun-by-version-1"}
    store, actions = open_store(str(sites.folder / "ridge-store")), failover_actions(load_cluster(sites.file))
    execute(begun, actions, store, OperatorConsole("Ada", yes=True), given=given)
    record = spareplan("failover", "--yes", "--confirm=wait", "--by=Ada", "--json").json["record"]
    assert (record["id"], record["outcome"], sites.starts("ridge")) == (given["record"], "passed", [10])
    assert record["measurements"][0]["recovery_s"] > 0

    spareplan("failback", "--yes")
    sites.save(8, job="other")
    assert sites.stored(job="other")[0] == 8


@pytest.mark.parametrize("drill", ["failover", "failback"])
def test_a_real_loss_during_an_unfinished_drill_is_told_what_to_type(sites, cli, drill):
    sites.save(10)
    store, ada = open_store(str(sites.folder / "ridge-store")), OperatorConsole("Ada", yes=True)
    waits = Runbook(drill, (RunbookStep("wait", ManualStep("Wait.", "operations")),))
    execute(waits, [], store, ada, given={"drill": True})
    told = cli("failover", "--dry-run", "--cluster", sites.file).err
    assert f"the {drill} drill that Ada began" in told
    give_up, again = (shlex.split(each) for each in re.findall("`spareplan (.*?)`", told)[:2])
    assert cli(*give_up).err.count("error") == 0
    assert "Ada" not in cli(*again, "--dry-run").err


def test_only_instances_of_the_job_are_cancelled_and_one_that_never_leaves_is_given_up_on(sites, monkeypatch):
    queue = {"pretrain", "pretrain-epoch-2", "pretrain-epoch-3", "pretrain-2", "my-pretrain"}
    monkeypatch.setattr(jobs.PlacedJob, "scheduler", SimpleNamespace(names=queue.copy, cancel=queue.remove))
    order = JobOrder(3, instance="pretrain-epoch-3")
    request = SiteRequest("stop-old-jobs", load_cluster(sites.file).failover.primary, (order,), ())
    assert promote.stop_old_jobs(request, print, lambda _: None) == ["pretrain", "pretrain-epoch-2"]

    monkeypatch.setattr(
        jobs.PlacedJob, "scheduler", SimpleNamespace(names=lambda: {"pretrain"}, cancel=print)
    )
    monkeypatch.setattr(promote, "_OLD_JOB_LEAVES_WITHIN_S", 0.1)
    with pytest.raises(UnreachableError, match="An old instance of pretrain is still queued"):
        promote.stop_old_jobs(request, print, time.sleep)
