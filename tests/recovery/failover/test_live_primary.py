"""Moves away from a primary that trains: the planned switchover, the mistaken failover, and the clocks."""

import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest

from spareplan.checkpoints.fencing.takeover import TakeOverTerms, take_over
from spareplan.checkpoints.syncing.identity import AgentIdentity
from spareplan.recovery.failover import demote, dispatch, recoveries
from spareplan.recovery.failover.jobs import JobOrder, SiteRequest
from spareplan.spec.loading import load_cluster
from spareplan.system.errors import UnreachableError
from spareplan.system.loop import repeating
from spareplan.system.process import SPAREPLAN
from spareplan.system.watchdog import in_background
from tests.labs.started import PATIENCE_S, wait_until
from tests.recovery.failover.histories import BUSY_MACHINE_S

KILLED_IN = (
    "import os, sys; from spareplan.cli.main import main; from spareplan.recovery.failover import dispatch;"
    "task, work = sys.argv[1], dispatch._TASKS[sys.argv[1]];"
    "dispatch._TASKS[task] = lambda *given: (work(*given), os._exit(9));"
    "main(sys.argv[2:])"
)


def killed_after(task, sites, *arguments):
    command = [sys.executable, "-c", KILLED_IN, task, *arguments, "--yes", "--cluster", sites.file]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 9


def test_one_job_is_switched_over_and_back_while_the_others_train_on_and_are_copied(make_sites, spareplan):
    sites = make_sites(jobs=("pretrain", "tune"))
    sites.section["primary"]["via"] = SPAREPLAN
    sites.write()
    sites.save(1, job="outside")
    sites.start("tune", copies=False)
    sites.start()
    sites.await_copy()

    moved = spareplan("failover", "--drill", "--harm-production=cluster", "--job=pretrain", "--json").json
    (stopped_at, last), (went_on_at, first) = sites.steps("harbour")[-1], sites.steps("ridge")[0]
    pretrain, tune = moved["record"]["measurements"]
    assert (moved["moves"][0]["kind"], stopped_at < went_on_at, first <= last + 1) == (
        "switchover",
        True,
        True,
    )
    assert abs(pretrain["recovery_s"] - (went_on_at - stopped_at)) < BUSY_MACHINE_S
    assert pretrain["planned"]
    assert pretrain["at_risk_s"] is not None
    assert (tune["recovery_s"], sites.running("harbour")) == (None, ["tune"])
    sites.save(2, job="outside")

    del sites.section["primary"]["via"]
    sites.write()
    assert [move["kind"] for move in spareplan("failback", "--yes", "--json").json["moves"]] == [
        "switchover",
        "leave",
    ]
    assert sites.steps("ridge")[-1][0] < next(at for at, _ in sites.steps("harbour") if at > went_on_at)
    assert (sites.running("ridge"), sites.running("harbour")) == ([], ["pretrain-epoch-2", "tune"])
    assert (sites.starts("harbour", "tune"), list(sites.folder.glob("harbour/tune/checkpoints/.*/*"))) == (
        [0],
        [],
    )
    sites.save(3, job="outside")
    assert sites.stored(job="outside")[0] == 3


def test_a_switchover_that_fails_or_is_abandoned_leaves_the_job_training_and_copied(sites, spareplan):
    sites.save(10)
    spareplan("failover", "--yes")
    killed_after("copy", sites, "failback")
    spareplan("failback", "--abandon", "--yes")
    sites.await_copy()

    spareplan("runbook", "generate")
    runbook, deaf = sites.folder / "runbooks" / "failback.yaml", sites.steer("ridge", "deaf")
    runbook.write_text(runbook.read_text().replace("within: 15min", "within: 0.2s"))
    assert "so it goes on at ridge" in spareplan("failback", "--yes", status=1).err
    assert sites.starts("ridge") == [10]
    spareplan("failback", "--abandon", "--yes")
    deaf.unlink()
    runbook.unlink()

    killed_after("save-and-stop", sites, "failback")
    assert sites.running("ridge") == []
    spareplan("failback", "--abandon", "--yes")
    sites.await_copy()
    assert (sites.running("ridge"), len(sites.starts("ridge")), sites.starts("harbour")) == (
        ["pretrain-epoch-1"],
        2,
        [],
    )
    assert not list(sites.folder.glob("harbour/pretrain/checkpoints/.spareplan-incoming"))


def test_a_switchover_does_not_wait_for_an_agent_whose_pass_never_ends(sites):
    sites.save(10)
    primary = load_cluster(sites.file).failover.primary
    request = SiteRequest("copy", primary, (JobOrder(0),), (primary.store,))
    agent = AgentIdentity(primary.folder / "state", str(primary.jobs[0].checkpoints), "pretrain", "")
    with agent.alone_at(primary.store, threading.Event()):
        assert in_background(lambda: demote.copy(request, print, time.sleep)).result(PATIENCE_S)


def test_undoing_a_switchover_that_was_cut_off_starts_the_job_again_at_the_primary(sites, spareplan):
    sites.start()
    killed_after("save-and-stop", sites, "failover")
    assert sites.running("harbour") == []
    assert spareplan("failover", "--undo", "--yes", "--json").json["moves"][0]["kind"] == "mend"
    assert (sites.running("harbour"), sites.starts("ridge")) == (["pretrain-epoch-0"], [])
    assert sites.starts("harbour")[-1] > 0


def test_a_last_save_that_is_lost_with_the_primary_is_not_given_up_unasked(sites, spareplan, monkeypatch):
    sites.save(10)
    sites.start(copies=False)

    def copy_unless_stopped(*given):
        if sites.running("harbour"):
            return demote.copy(*given)
        sites.lose_primary()
        raise UnreachableError("the link is cut")

    sites.steer("harbour", "rarely")
    monkeypatch.setitem(dispatch._TASKS, "copy", copy_unless_stopped)
    spareplan("failover", "--yes", status=3)
    assert (
        "in its folder at harbour, which has stopped answering"
        in spareplan("failover", "--yes", status=3).err
    )
    assert spareplan("failover", "--dry-run", "--json", "--accept-loss=pretrain").json["moves"][0][
        "left_behind"
    ]
    sites.return_primary()


@pytest.mark.parametrize("stores", [["harbour-store"], []], ids=["in its store", "in its folder"])
def test_a_save_that_only_an_earlier_command_saw_is_not_given_up_unasked(
    sites, spareplan, monkeypatch, stores
):
    sites.save(10)
    if stores:
        sites.save(90_000, stores=stores)
    else:
        shutil.copytree(*(sites.folder / f"harbour/pretrain/checkpoints/step-{n}" for n in (10, 90_000)))
    os.utime(sites.folder / "harbour/pretrain/checkpoints/step-90000/DONE")

    def cut_off(*given):
        sites.lose_primary()
        raise UnreachableError("the link is cut")

    with monkeypatch.context() as patch:
        patch.setitem(dispatch._TASKS, "check", cut_off)
        spareplan("failover", "--yes", status=3)
    spareplan("failover", "--abandon", "--yes")
    refusal = spareplan("failover", "--yes", status=3).err
    assert "would go back to step-10, although there is step-90000" in refusal
    assert "If harbour will answer again" in refusal
    assert sites.starts("ridge") == []
    spareplan("failover", "--yes", "--accept-loss=pretrain")
    assert sites.starts("ridge") == [10]


def test_a_mistaken_failover_is_undone_and_the_primarys_job_never_stops(sites, spareplan):
    sites.save(10)
    sites.save(90_000, stores=["harbour-store"])
    sites.start(copies=False)
    cut_off = {"via": ["false"], "store": "unreachable", "folder": "harbour"}
    reachable, sites.section["primary"] = sites.section["primary"], cut_off
    sites.write()
    spareplan("failover", "--yes")

    sites.section["primary"] = reachable
    sites.write()
    for command in ("failover", "failback"):
        assert "failover --undo" in spareplan(command, "--yes", status=1).err
    assert (sites.running("harbour"), sites.running("ridge")) == (["pretrain"], ["pretrain-epoch-1"])
    assert spareplan("failover", "--undo", "--yes", "--json").json["moves"][0]["kind"] == "keep"
    assert (sites.running("harbour"), sites.running("ridge"), sites.starts("harbour")) == (
        ["pretrain"],
        [],
        [90_000],
    )
    assert sites.stored()[0] > 90_000
    assert spareplan("failover", "--status", "--json").json["jobs"][0]["problems"] == []


def test_no_second_trainer_is_started_in_a_folder_that_one_under_another_name_saves_into(sites, spareplan):
    sites.save(10)
    spareplan("failover", "--yes")
    folder = sites.folder / "harbour/pretrain/checkpoints"
    shutil.copytree(folder / "step-10", folder / "step-90000")
    (folder / "step-90000/state").write_text("90000")

    def save_again():
        (folder / "step-90000/DONE").touch()

    fenced_by = time.time()
    with repeating("trainer", save_again, 0.05):
        wait_until(
            lambda: (folder / "step-90000/DONE").stat().st_mtime > fenced_by + 1, "a save past the fence"
        )
        assert "still saves at harbour" in spareplan("failover", "--undo", "--yes", status=1).err
    assert (sites.running("harbour"), sites.running("ridge")) == ([], ["pretrain-epoch-1"])
    spareplan("failover", "--undo", "--yes")
    assert (sites.starts("harbour"), sites.running("ridge")) == ([90_000], [])


def test_a_job_that_was_resubmitted_by_hand_under_another_name_is_not_mended_into_two(sites, spareplan):
    sites.save(10)
    spareplan("failover", "--yes")

    def stop():
        sites.cancel("ridge")
        wait_until(lambda: not sites.running("ridge"), "the job to end")

    stop()
    folder = sites.folder / "ridge/pretrain/checkpoints"
    (folder / "step-90000").mkdir()
    (folder / "step-90000/state").write_text("90000")
    (marker := folder / "step-90000/DONE").touch()
    stopped_by = time.time()
    with repeating("trainer", marker.touch, 0.05):
        wait_until(lambda: marker.stat().st_mtime > stopped_by + 2, "a save past the job's end")
        assert "still saves at ridge" in spareplan("failover", "--yes", status=1).err
    assert (sites.starts("ridge"), sites.running("ridge")) == ([10], [])
    spareplan("failover", "--yes")
    assert sites.starts("ridge") == [10, 90_000]

    stop()
    mended = spareplan("failover", "--yes")
    assert "to see that it has stopped" not in mended.out + mended.err, "its own saves cost no wait"


def test_a_resume_mends_any_job_that_has_stopped_since_and_keeps_what_the_run_measured(make_sites, spareplan):
    sites = make_sites(jobs=("pretrain", "tune"))
    sites.save(10)
    sites.save(10, job="tune")
    spareplan("failover", "--yes", "--job=tune")
    spareplan("runbook", "generate")
    with (sites.folder / "runbooks" / "failover.yaml").open("a") as runbook:
        runbook.write("  - {name: tell, manual: Tell the users., who: Ann}\n")
    first = spareplan("failover", "--yes", "--json", "--lost-at=1h ago", status=1).json["record"]
    assert first["measurements"][0]["recovery_s"] >= 3600

    for job, flags, status in ("tune", (), 1), ("pretrain", ("--confirm=tell", "--by=Ann"), 0):
        sites.cancel("ridge", job)
        wait_until(lambda: len(sites.running("ridge")) == 1, "the job to end")
        resumed = spareplan("failover", "--yes", "--json", *flags, status=status)
        assert "no longer holds" in resumed.err
        assert (len(sites.running("ridge")), len(sites.starts("ridge", job))) == (2, 2)
        assert resumed.json["record"]["measurements"][0] == first["measurements"][0]


def test_recovery_runs_from_the_jobs_own_last_step_whatever_else_is_copied(sites, spareplan):
    sites.start()
    sites.await_copy()
    sites.cut_power("harbour")
    stopped_at, last = sites.steps("harbour")[-1]
    (log,) = sites.folder.glob("harbour/spareplan-runs/*/logs/rank-0.log")
    wait_until(lambda: sites.stored()[0] > last - 40, "the last saves to be copied")
    os.utime(log, (stopped_at - 29,) * 2)  # As if that had been 29 s earlier.
    sites.save(1, job="another")

    (measured,) = spareplan("failover", "--yes", "--json").json["record"]["measurements"]
    assert abs(measured["recovery_s"] - (sites.steps("ridge")[0][0] - stopped_at + 29)) < BUSY_MACHINE_S
    assert sites.running("harbour") == []


def test_copies_that_the_standby_makes_do_not_show_that_a_job_at_the_primary_has_stopped(
    make_sites, spareplan, monkeypatch
):
    monkeypatch.setattr(recoveries, "_COPYING_HAS_STOPPED_S", 0.0)
    sites = make_sites(jobs=("pretrain", "tune"))
    sites.save(10)
    sites.save(10, 20, job="tune")
    sites.lose_primary()
    spareplan("failover", "--yes", "--job=pretrain")

    measured = spareplan("failover", "--yes", "--job=tune", "--json").json["record"]["measurements"]
    assert {it["workload"]: it["recovery_s"] for it in measured}["tune"] is None
    sites.return_primary()


def test_with_one_scheduler_for_both_sites_it_says_what_it_will_stop(sites, spareplan):
    sites.start()
    sites.await_copy()
    (sites.folder / "ridge" / "state").symlink_to(sites.folder / "harbour" / "state")

    def dry_run(*flags):
        result = spareplan("failover", "--dry-run", "--json", *flags).json
        return " ".join([*result["moves"][0]["sentences"], *result["warnings"]])

    assert "It would save and stop there" in dry_run()
    assert "cancelled" not in dry_run()
    sites.section["primary"]["via"] = ["false"]
    sites.write()
    said = dry_run("--accept-loss=pretrain")
    assert "pretrain would be cancelled, since it is in the queue of the scheduler of ridge" in said
    assert "cannot be stopped" not in said


def test_a_switchover_is_no_takeover_just_because_the_primary_stops_answering(sites, spareplan, monkeypatch):
    sites.start()
    sites.await_copy()
    stage, check_folder = dispatch._TASKS["stage"], dispatch.check_folder

    def cut_off(site):
        return check_folder(replace(site, folder=site.folder / "gone") if site.name == "harbour" else site)

    with monkeypatch.context() as patch:
        patch.setitem(
            dispatch._TASKS,
            "stage",
            lambda *given: patch.setattr(dispatch, "check_folder", cut_off) or stage(*given),
        )
        assert "harbour has stopped answering" in spareplan("failover", "--yes", status=3).err
    assert (sites.running("harbour"), sites.starts("ridge")) == (["pretrain"], [])
    assert not (sites.folder / "ridge-store" / "epochs").exists()


def test_undoing_one_job_starts_another_again_that_the_unfinished_failover_had_stopped(make_sites, spareplan):
    sites = make_sites(jobs=("pretrain", "tune"))
    sites.start()
    sites.save(10, job="tune")
    killed_after("save-and-stop", sites, "failover")
    take_over([str(sites.folder / "ridge-store")], "ridge", TakeOverTerms("tune"))
    spareplan("failover", "--undo", "--yes", "--job=tune")
    assert sites.running("harbour") == ["pretrain-epoch-0", "tune-epoch-2"]
