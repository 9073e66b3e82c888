import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from spareplan.checkpoints.restoring.production_guard import NOT_READ_ONLY, with_read_only_on_node
from tests.checkpoints.copies import eventually, rot, train


@pytest.fixture
def synced(ckpt, run, far):
    train(run, 100, 200)
    ckpt("sync", run, far)
    return far


def test_the_result_times_and_versions_are_recorded_in_the_store(ckpt, run, store, tmp_path):
    train(run, 100)
    ckpt("sync", run, store)
    (scratch := tmp_path / "scratch").mkdir()
    resume = (
        "import filecmp, os, sys; assert os.environ['SPAREPLAN_STEP'] == '100';"
        "assert filecmp.cmp(sys.argv[1], sys.argv[2], shallow=False)"
    )
    command = (
        sys.executable,
        "-c",
        resume,
        "{checkpoint}/.metadata",
        run / "step-100" / ".metadata",
        "--token=hush",
    )
    result = ckpt("test-restore", store, "--scratch", scratch, "--json", "--", *command).json
    assert (result["passed"], result["name"], result["host"]) == (True, "step-100", "first")
    assert result["versions"]["torch"] == version("torch")
    assert min(result["restore_s"], result["resume_s"]) > 0
    [record] = [store.get(key) for key in list(store.keys()) if key.startswith("restore-tests/")]
    assert json.loads(record) == {"version": 1, **result}
    assert b"hush" not in record
    assert list(scratch.iterdir()) == []


def test_a_failing_command_fails_the_test_and_shows_in_the_list(ckpt, synced):
    ckpt("test-restore", synced, "--", "true")
    ckpt("test-restore", synced, "--", "sh", "-c", "exit 7", status=1)
    assert "FAILED" in ckpt("list", synced).out
    assert ckpt("list", synced, "--json").json["stores"][0]["last_test"]["reason"].endswith("exited with 7")


def test_the_command_does_not_get_our_token(ckpt, synced, monkeypatch):
    monkeypatch.setenv("SPAREPLAN_TOKEN", "ours")
    ckpt("test-restore", synced, "--", "sh", "-c", 'test -z "$SPAREPLAN_TOKEN"')


def test_a_command_that_hangs_is_ended_with_its_children(ckpt, synced, tmp_path):
    command = "sh", "-c", 'sleep 600 & echo $! > "$0"; wait', tmp_path / "pid"
    assert "ran over" in ckpt("test-restore", synced, "--timeout", "1s", "--", *command, status=1).out
    child = Path("/proc", (tmp_path / "pid").read_text().strip(), "cwd")
    eventually(lambda: not child.exists())


def test_a_fall_back_fails_the_test_and_so_does_a_store_with_only_damage(ckpt, synced):
    rot(synced, "step-200/.metadata")
    assert "a newer checkpoint did not restore" in ckpt("test-restore", synced, status=1).out
    rot(synced, "step-100/.metadata")
    assert "all are damaged" in ckpt("test-restore", synced, status=1).out


def test_a_missing_program_is_refused_before_anything_is_restored(ckpt, far):
    assert "no program" in ckpt("test-restore", far, "--", "python train.py", status=2).err


def test_the_command_is_told_the_folder_and_a_step_to_stop_at(ckpt, synced):
    check = 'test -d "$1/step-200" && test "$2" = --steps=300'
    ckpt("test-restore", synced, "--", "sh", "-c", check, "-", "{checkpoints}", "--steps={step+100}")


def test_a_command_that_works_out_productions_folder_for_itself_cannot_write_there(
    ckpt, synced, run, monkeypatch
):
    before = sorted(run.rglob("*"))
    monkeypatch.setenv("OUTPUT", str(run))
    monkeypatch.setattr("tempfile.tempdir", str(run))
    harm = "import os, shutil; os.chdir(os.environ['OUTPUT']); shutil.rmtree('step-100')"
    save = "import sys; open(sys.argv[1] + '/saved', 'w').close()"
    assert "exited with 1" in ckpt("test-restore", synced, "--", sys.executable, "-c", harm, status=1).out
    ckpt("test-restore", synced, "--", sys.executable, "-c", save, "{checkpoints}")
    assert sorted(run.rglob("*")) == before


def test_without_mount_namespaces_a_command_must_be_told_to_save_into_the_scratch_folder(
    ckpt, synced, tmp_path, monkeypatch
):
    (denied := tmp_path / "denied.py").write_text("raise SystemExit('unshare: Operation not permitted')")
    monkeypatch.setattr("spareplan.checkpoints.restoring.read_only.__file__", str(denied))
    refusal = ckpt("test-restore", synced, "--", "true", "{checkpoint}", status=2).err
    assert "cannot be made read-only for the command (unshare: Operation not permitted)" in refusal
    ckpt("test-restore", synced, "--", "true", "{checkpoints}")


def test_a_node_without_mount_namespaces_says_so_and_runs_the_command_unchanged(tmp_path, monkeypatch):
    (denied := tmp_path / "denied.py").write_text("raise SystemExit('unshare: Operation not permitted')")
    monkeypatch.setattr("spareplan.checkpoints.restoring.read_only.__file__", str(denied))
    command = with_read_only_on_node(["echo", "it's  $HOME"], [tmp_path, "s3://store"], tmp_path / "scratch")
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [NOT_READ_ONLY, "it's  $HOME"]
