"""A trainer that knows nothing of Spareplan meets each ordinary failure, in real processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.control.supervisor.stages import Run

TRAINER = Path(__file__).with_name("trainer.py")


def train(stage, flags, *faults, steps=30):
    folder = stage.work / "job"
    folder.mkdir(exist_ok=True)
    for fault in faults:
        (folder / fault).touch()
    return stage.run(flags, (sys.executable, TRAINER, folder, steps))


def runs(stage, *arguments, status=0):
    command = stage.start("runs", *arguments, "--engine", stage.engine)
    assert command.wait() == status, command.output
    return json.loads(command.output) if "--json" in arguments else command.output


def ends_unbroken(run, steps=30):
    assert run.supervisor.wait() == 0, run.said
    assert run.printed(0, f"weight {float(sum(range(steps)))}"), run.said
    return runs(run.stage, "show", run.id, "--json")


def causes(shown):
    return [(each["cause"], each["node"]) for each in shown["interruptions"]]


def test_a_node_that_crashes_the_job_at_every_start_is_named_and_kept_out(on_local):
    run = train(on_local, "--slice 3 --spares 2", "bad-r1n02")

    shown = ends_unbroken(run)

    assert causes(shown) == [("crash", None), ("bad-node", "r1n02")]
    assert "something broke" in shown["interruptions"][1]["evidence"]
    assert "r1n02 is kept out of the run" in runs(on_local, "show", run.id)


def test_unrelated_crashes_use_up_no_retries_and_the_account_adds_up(on_local):
    crashes = ("crash-8-0", "crash-14-1", "crash-19-1", "crash-28-0")
    run = train(on_local, "--slice 2 --spares 1 --retries 1 --checkpoints job/out", *crashes)

    shown = ends_unbroken(run)

    assert causes(shown) == [("crash", None)] * 4
    kept_s = shown["goodput"] * shown["wall_s"]
    assert kept_s + sum(shown["lost_s"].values()) == pytest.approx(shown["wall_s"])
    assert 0 < shown["lost_s"]["redone"] < kept_s
    assert [each["state"] for each in runs(on_local, "list", "--json")["runs"]] == ["finished"]
    lines = runs(on_local, "logs", run.id, "--rank", "0", "--generation", "2", "--json")["lines"]
    assert [line["text"] for line in lines[:2]] == [
        f"began with '{on_local.work}/job/out/step-5'",
        "step 6 loss 15.0",
    ]
    assert {line["node"] for line in lines} == {"r1n01"}
    assert lines[0]["at"] >= shown["interruptions"][0]["at"]
    figures = [each.details for each in on_local.events("generation")]
    assert len(figures) == 5
    assert sum(each["wall_s"] for each in figures) == pytest.approx(shown["wall_s"])


def test_a_bug_at_one_step_ends_the_run_and_blames_no_node(on_local):
    run = train(on_local, "--slice 2 --spares 2 --retries 2", "always-crash-8-1")

    assert run.supervisor.wait() == 1

    shown = runs(on_local, "show", run.id, "--json")
    assert (causes(shown), shown["excluded"]) == ([("crash", None)] * 3, [])
    assert not on_local.allocations()


def test_a_rank_that_blocks_and_keeps_warning_is_named_and_the_job_restarts(on_local):
    run = train(on_local, "--slice 3 --hang-after 3s", "hang-12-2")

    shown = ends_unbroken(run)

    (hang,) = (each for each in shown["interruptions"] if "Rank 2 on r1n03 differs" in each["evidence"])
    assert hang["cause"] == "hang"
    stacks = (Path(shown["folder"]) / "logs" / f"stacks-{hang['generation']}.txt").read_text()
    assert ["load_batch" in part for part in stacks.split("=== rank ")[1:]] == [False, False, True]
    # From another folder, only the journal leads to the run.
    elsewhere = runs(on_local, "show", run.id, "--runs-dir", "elsewhere", "--json")
    (kept,) = (each for each in elsewhere["stacks"] if each["generation"] == hang["generation"])
    assert [each["ranks"] for each in kept["groups"] if "load_batch" in each["text"]] == [[2]]


def test_a_save_that_is_longer_than_the_stated_time_is_no_hang(on_local):
    assert not ends_unbroken(train(on_local, "--slice 2 --hang-after 3s", "slow-save-10-0"))["interruptions"]


def test_a_torn_save_and_nan_are_passed_over_by_a_trainer_that_takes_the_highest_folder(on_local):
    run = train(on_local, "--slice 2 --checkpoints job/out", "tear-10-0", "nan-17-0")

    assert causes(ends_unbroken(run)) == [("crash", None), ("nan", None)]
    assert run.printed(0, "began with ''")
    assert "generation 2, from step-5" in run.said


def test_nan_that_returns_stops_the_run_and_nan_in_the_log_alone_is_only_reported(on_local):
    returning = train(on_local, "--slice 1 --checkpoints job/out", "always-nan-17-0")
    assert returning.supervisor.wait() == 1
    assert "as they did before the rollback" in returning.said

    shutil.rmtree(on_local.work / "job" / "out")
    unwatched = train(on_local, "--slice 1")
    assert unwatched.supervisor.wait() == 0
    assert "Rank 0 printed loss nan" in unwatched.said


def test_a_run_restores_from_its_store_when_its_folder_is_empty(on_local):
    flags = "--slice 1 --checkpoints job/out --store copies --keep 2"
    ends_unbroken(train(on_local, flags, steps=10), steps=10)
    shutil.rmtree(on_local.work / "job" / "out")

    run = train(on_local, flags)

    ends_unbroken(run)
    assert "generation 1, from step-10" in run.said


@pytest.mark.parametrize("fault", ["slow-save-10-0", "save-on-term"])
def test_a_drain_lets_a_long_save_finish(on_local, fault):
    run = train(on_local, "--slice 1 --spares 1", fault, steps=10_000)
    saving = on_local.work / "job" / "saving"
    run.wait(lambda: saving.exists() and int(saving.read_text() or 0) >= 10, "a save to begin")

    on_local.drain("r1n01")
    run.wait_for("as generation 2")
    (on_local.work / "job" / "enough").touch()

    assert run.supervisor.wait() == 0, run.said
    lines = runs(on_local, "logs", run.id, "--generation", "1", "--json")["lines"]
    last_step = max(int(line["text"].split()[1]) for line in lines if line["text"].startswith("step"))
    saved = max(int(path.name.partition("-")[2]) for path in (on_local.work / "job" / "out").iterdir())
    assert saved >= (last_step if fault == "save-on-term" else 10)
    assert causes(runs(on_local, "show", run.id, "--json")) == [("drain", "r1n01")]


def test_evicting_swaps_a_node_and_cancelling_needs_no_supervisor(on_local):
    run = on_local.run("--slice 2 --spares 1 --checkpoint-signal USR1 --name llm")
    node = run.working()[1].node

    assert "Did you mean" in runs(on_local, "evict", "llm", f"{node}x", status=2)
    assert "would give rank 1" in runs(on_local, "evict", "llm", node, "--dry-run")
    assert "Would stop 2 workers" in runs(on_local, "cancel", "llm", "--dry-run")
    assert run.working()[1].node == node
    runs(on_local, "evict", "llm", node)
    run.working(without=[node], after=1)
    assert "The checkpoint is saved" in run.said

    name = run.id
    run.supervisor.kill()
    assert runs(on_local, "show", name, "--json")["state"] == "unsupervised"
    runs(on_local, "cancel", name)

    assert not on_local.allocations()
    shown = runs(on_local, "show", name, "--json")
    assert (shown["exit_status"], shown["goodput"], causes(shown)) == (143, None, [("eviction", node)])
    assert not list(Path(shown["folder"]).glob("private/*"))


def test_output_that_nobody_reads_holds_up_no_swap(on_local):
    run = Run(on_local, "--slice 2 --spares 1")
    run.arguments[-5:-5] = "sh", "-c", 'printf "%0999d\\n" $(seq 500); exec "$@"', "launcher"
    command = [sys.executable, "-m", "spareplan", *run.arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=on_local.work, env=os.environ | on_local.variables, **pipes) as unread:
        try:
            for _ in range(2):
                node = run.working()[0].node
                on_local.fail(node)
                run.working(without=[node])
            run.tell("exit", 0)
            run.wait(lambda: not on_local.allocations(), "the nodes to be released")
            assert b"Every worker has finished" in unread.stdout.read()
        finally:
            unread.kill()


def test_a_flood_of_output_takes_bounded_memory_and_none_is_lost(on_local):
    flood = [sys.executable, "-c", "for _ in range(120): print(('.' * 499 + chr(10)) * 2000, end='')"]
    # A child's peak includes that of the process it was forked from, so a small one stands between.
    peak = "import sys, resource, subprocess as s; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True); "
    peak += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    run = [sys.executable, "-m", "spareplan", "run", "--engine=local", "--slice=1", "--", *flood]

    peak_kb = subprocess.check_output(
        [sys.executable, "-c", peak, *run], cwd=on_local.work, env=os.environ | on_local.variables
    )

    (log,) = on_local.work.glob("spareplan-runs/*/logs/rank-0.log")
    assert log.stat().st_size == 120_000_000
    assert int(peak_kb) < 150_000
    log.unlink()


def test_a_state_folder_that_cannot_be_written_stops_nothing(on_local):
    on_local.journal_path.mkdir(parents=True)

    run = train(on_local, "--slice 1", "crash-7-0", steps=10)

    assert run.supervisor.wait() == 0, run.said
    assert "could not be written" in run.said
