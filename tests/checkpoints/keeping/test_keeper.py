"""The keeper as a run meets it: a trainer saves, all workers stop, and the next generation needs a save."""

import os
import pickle
import shutil
import threading
import time

import numpy as np
import pytest
import safetensors.torch
import torch

from spareplan.checkpoints.keeping.keeper import Keeper, KeeperSettings
from spareplan.checkpoints.restoring.local_saves import BeingWrittenError
from spareplan.system.errors import InputError, UnreachableError
from tests.checkpoints.copies import eventually, files_in, rot
from tests.checkpoints.written import truncate, weights, with_nan, write_dcp, write_torch

LATER = float("inf")
"""As the time at which the workers stopped, it spares the wait for another writer."""


def state(step):
    return {name: tensor + step * 1e-4 for name, tensor in weights(0).items()}


def diverged(step):
    return {name: tensor * float("nan") for name, tensor in state(step).items()}


def save(folder, step, values=state):
    return write_dcp(folder / f"step-{step}", values(step))


def tear(folder, step):
    (save(folder, step) / ".metadata").unlink()


def listed(folder):
    return sorted(os.listdir(folder))  # noqa: PTH208


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "work" / "out"


@pytest.fixture
def keeper(folder, monkeypatch):
    """Starts a keeper, after the last has gone, and has it prepare a start."""
    monkeypatch.setattr("spareplan.checkpoints.restoring.local_saves.SETTLE_S", 0.0)
    started = []

    def start(run="run-1", *, prepare=True, at=folder, **settings):
        for earlier in started:
            earlier.stop()
        started.append(Keeper(KeeperSettings(run, str(at), **settings)))
        if prepare:
            started[-1].prepare(LATER)
        return started[-1]

    yield start
    for each in started:
        each.stop()


def seen(keeper):
    keeper.watch()
    return keeper.status(workers_stopped=False)


def restarted(keeper):
    keeper.prepare(LATER)
    status = keeper.status(workers_stopped=True)
    assert (status.bad, status.non_finite, status.writing) == (None, None, False)
    return status.newest and status.newest.name


def test_a_new_run_starts_from_nothing_and_its_folder_is_left_to_the_trainer(keeper, folder):
    one = keeper()
    assert (restarted(one), folder.exists()) == (None, False)
    save(folder, 10)
    status = seen(one)
    assert (status.newest.path, status.newest.step, status.notes) == (str(folder / "step-10"), 10, ())
    assert listed(folder) == ["step-10"]


def test_a_torn_save_is_under_way_until_the_workers_stop_and_then_moved_aside(keeper, folder, monkeypatch):
    monkeypatch.setattr("spareplan.checkpoints.keeping.keeper._WRITING_S", 3600)  # However slow the machine.
    one = keeper()
    save(folder, 10)
    tear(folder, 20)
    status = seen(one)
    assert (status.writing, status.bad, listed(folder)) == (True, None, ["step-10", "step-20"])
    assert (restarted(one), listed(folder)) == ("step-10", ["step-10"])
    assert len(list(folder.parent.glob(".spareplan-set-aside-out/*/step-20/*.distcp"))) == 2
    save(folder, 20)
    assert restarted(one) == "step-20"


@pytest.mark.parametrize("name", ["ckpt_{:06}.npz", "model-{}.pkl"])
def test_saves_that_are_one_file_of_arrays_are_judged_too(keeper, folder, name):
    one = keeper()
    folder.mkdir()
    for step in (50, 100, 150):
        with (folder / name.format(step)).open("wb") as file:
            arrays = {"w": np.full(200, step / 7), "step": step}
            np.savez(file, **arrays) if name.endswith(".npz") else pickle.dump(arrays, file)
    os.truncate(folder / name.format(150), 300)

    assert restarted(one) == name.format(100)
    assert listed(folder) == sorted(name.format(step) for step in (50, 100))


def test_a_folder_of_numbered_files_that_are_no_saves_is_remarked_on(keeper, folder):
    one = keeper()
    folder.mkdir()
    assert seen(one).notes == ()
    for step in (50, 100):
        np.savez(folder / f"dump_{step}.npz", np.ones(3))

    assert ["recognised as a save" in note for note in seen(one).notes] == [True]


def test_a_torn_first_save_leaves_a_start_from_scratch(keeper, folder):
    one = keeper()
    tear(folder, 10)
    assert (restarted(one), listed(folder)) == (None, [])


def test_a_save_that_another_job_has_open_is_not_moved(keeper, folder):
    save(folder, 10)
    tear(folder, 20)
    with (folder / "step-20" / "__0_0.distcp").open("ab"), pytest.raises(BeingWrittenError):
        keeper()
    assert listed(folder) == ["step-10", "step-20"]


@pytest.mark.parametrize("link", [False, True], ids=["text", "link"])
def test_the_trainers_pointer_names_the_good_save_again(keeper, folder, link):
    one = keeper()
    save(folder, 10)
    tear(folder, 20)
    (folder / "latest").symlink_to("step-20") if link else (folder / "latest").write_text("step-20\n")
    restarted(one)
    assert (
        (folder / "latest").resolve().name == "step-10"
        if link
        else "step-10" in (folder / "latest").read_text()
    )


@pytest.mark.parametrize("on_another_node", [False, True])
def test_the_last_good_save_outlives_the_trainers_rotation(keeper, folder, machine, on_another_node):
    one = keeper()
    good = files_in(save(folder, 10))
    assert seen(one).non_finite is None
    for step in (20, 30):
        save(folder, step, diverged)
        shutil.rmtree(folder / f"step-{step - 10}")
    if on_another_node:
        machine.become("second")
        one = keeper(prepare=False)
    status = seen(one)
    assert (status.newest.name, status.non_finite.name, status.bad.name) == ("step-10", "step-30", "step-30")
    assert (restarted(one), listed(folder)) == ("step-10", ["step-10"])
    assert files_in(folder / "step-10") == good


@pytest.mark.parametrize("with_store", [False, True])
def test_a_save_that_is_written_again_after_a_rollback_is_no_damage(keeper, folder, far, with_store):
    def write(step, value):
        """One number differs, as little as damage would."""
        (folder / f"step-{step}").mkdir(parents=True)
        values = {**state(step), "bias": torch.tensor([1.0, value])}
        safetensors.torch.save_file(values, folder / f"step-{step}" / "model.safetensors")
        return seen(one)

    one = keeper(store=far.address if with_store else None)
    write(10, 1.0)
    for step in (20, 30):
        write(step, float("nan"))
    shutil.rmtree(folder / "step-20")
    assert restarted(one) == "step-10"
    assert [write(step, 1.0).newest.step for step in (20, 30)] == [20, 30]


@pytest.mark.parametrize("harm", ["torn", "nan"])
def test_a_file_that_is_written_over_comes_back(keeper, folder, harm):
    one, path = keeper(), folder / "last.pt"
    for step in (10, 20):
        write_torch(path, {"model": state(step), "step": step})
        assert seen(one).newest.step == step
    write_torch(path, {"model": (state if harm == "torn" else diverged)(30), "step": 30})
    if harm == "torn":
        truncate(path)
    assert (seen(one).non_finite is None) == (harm == "torn")
    assert (restarted(one), torch.load(path)["step"]) == ("last.pt", 20)


def test_a_held_save_that_is_damaged_in_place_is_not_said_to_be_put_back(keeper, folder):
    one = keeper()
    for step in (10, 20):
        save(folder, step)
        assert seen(one).newest.step == step
    shard = next((folder / "step-20").glob("*.distcp"))
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)

    assert restarted(one) == "step-10"
    (note,) = one.status(workers_stopped=True).notes
    assert (note.startswith("step-20 was moved"), "It is corrupt" in note) == (True, True)


def test_holding_a_save_makes_no_scan_read_it_again(keeper, folder, monkeypatch):
    one = keeper()
    for step in (10, 20):
        save(folder, step)
        seen(one)
    monkeypatch.setattr("spareplan.checkpoints.scanning.inspection._reader", None)
    assert restarted(keeper(prepare=False)) == "step-20"


def test_the_end_moves_no_bad_save_but_leaves_the_good_one_and_no_links(keeper, folder):
    one = keeper()
    save(folder, 10)
    seen(one)
    save(folder, 20, diverged)
    shutil.rmtree(folder / "step-10")
    one.finish()
    status = one.status(workers_stopped=True)
    assert (status.newest.name, status.bad.name, listed(folder)) == (
        "step-10",
        "step-20",
        ["step-10", "step-20"],
    )
    assert not list(folder.parent.glob(".spareplan-keeper-out/**/*.distcp"))


@pytest.mark.parametrize("kept", [[], ["step-10"]])
def test_saves_that_were_deleted_between_two_runs_stay_deleted(keeper, folder, kept):
    one = keeper()
    for step in (10, 20):
        save(folder, step)
        seen(one)
    for name in set(listed(folder)) - set(kept):
        shutil.rmtree(folder / name)
    assert (restarted(keeper("run-2")), listed(folder)) == (next(iter(kept), None), kept)


def test_allow_nan_keeps_quiet(keeper, folder):
    one = keeper(allow_nan=("*",))
    save(folder, 10)
    save(folder, 20, diverged)
    assert (seen(one).non_finite, restarted(one)) == (None, "step-20")


def test_a_tensor_that_was_never_finite_is_no_fault_but_a_second_is(keeper, folder):
    one = keeper()
    save(folder, 10, lambda step: with_nan(state(step)))
    status = seen(one)
    assert (status.newest.name, status.non_finite) == ("step-10", None)
    assert "layer0.weight" in status.notes[0]
    save(folder, 20, diverged)
    assert seen(one).non_finite.name == "step-20"
    assert restarted(keeper("run-2")) == "step-10"


@pytest.mark.parametrize("earlier", [[], [10]], ids=["all-of-the-first", "one-of-a-later"])
def test_divergence_is_never_taken_for_design(keeper, folder, earlier):
    one = keeper()
    for step in earlier:
        save(folder, step)
    save(folder, 20, (lambda step: with_nan(state(step))) if earlier else diverged)
    assert seen(one).non_finite.name == "step-20"
    assert restarted(one) == ("step-10" if earlier else None)


@pytest.mark.parametrize("saves", ["unknown-format", "several-torn"])
def test_saves_that_may_be_sound_are_never_given_up_for_a_start_from_scratch(keeper, folder, saves):
    if saves == "several-torn":
        tear(folder, 10)
        tear(folder, 20)
    else:
        (folder / "step-10").mkdir(parents=True)
        (folder / "step-10" / "weights.xyz").write_bytes(b"\1" * 1000)
    before = files_in(folder)
    with pytest.raises(InputError, match="none is good"):
        keeper()
    assert files_in(folder) == before


@pytest.mark.parametrize("keeps", [1, 3])
def test_a_plain_loops_checkpoint_folders_are_not_taken_for_torn_saves_of_the_trainer(keeper, folder, keeps):
    one = keeper()
    for step in (10, 20, 30):
        shutil.rmtree(folder / f"checkpoint-{step - 10 * keeps}", ignore_errors=True)
        (folder / f"checkpoint-{step}").mkdir(parents=True)
        safetensors.torch.save_file(state(step), folder / f"checkpoint-{step}" / "model.safetensors")
        seen(one)
    assert restarted(one) == "checkpoint-30"


def test_a_trainer_that_keeps_one_save_and_none_is_ever_good_does_not_start_from_scratch(keeper, folder):
    one = keeper()
    for step in (10, 20):
        shutil.rmtree(folder, ignore_errors=True)
        tear(folder, step)
        seen(one)
    with pytest.raises(InputError, match="none is good"):
        one.prepare(LATER)


def test_another_runs_subfolder_is_neither_resumed_from_nor_touched(keeper, folder):
    save(folder, 10)
    save(folder / "other", 500)
    tear(folder / "other", 510)
    assert restarted(keeper()) == "step-10"
    assert listed(folder / "other") == ["step-500", "step-510"]


def test_a_folder_of_several_runs_is_refused(keeper, folder):
    save(folder / "a", 10)
    save(folder / "b", 20)
    with pytest.raises(InputError, match="several runs, in a, b"):
        keeper()
    write_torch(folder / "llama-100.pt", state(100))
    write_torch(folder / "mistral-70.pt", state(70))
    with pytest.raises(InputError, match="several runs, such as"):
        keeper()


def test_a_trainer_may_begin_a_new_subfolder_at_each_start(keeper, folder):
    one = keeper()
    for step, name in ((10, "x7f"), (20, "k2p")):
        save(folder / name / "checkpoints", step)
        assert seen(one).newest.name == restarted(one) == f"{name}/checkpoints/step-{step}"
    assert restarted(keeper("run-2")) == "k2p/checkpoints/step-20"


def test_a_second_run_in_the_same_folder_is_refused_while_the_first_lives(keeper, folder):
    first = keeper()
    beat = threading.Timer(0.3, first.workspace.heartbeat, ["run-1"])
    beat.start()
    with pytest.raises(InputError, match="run run-1 is saving into this folder"):
        Keeper(KeeperSettings("run-2", str(folder)))
    (first.workspace.path / "owner").write_text(f"run-1 {int(time.time() - 60) * 1000}")
    Keeper(KeeperSettings("run-2", str(folder))).stop()


def test_saves_are_copied_during_the_run_and_restored_on_another_node(keeper, folder, store, ckpt, machine):
    one = keeper(store=store.address, keep=2)
    for step in (10, 20, 30):
        save(folder, step)
        seen(one)
        eventually(lambda step=step: ckpt.good(store)[:1] == [f"step-{step}"])
    good = files_in(folder / "step-30")
    save(folder, 40, diverged)
    one.finish()
    assert ckpt.good(store) == ["step-30", "step-20"]
    shutil.rmtree(folder.parent)
    machine.become("second")
    assert restarted(keeper(store=store.address)) == "step-30"
    assert files_in(folder / "step-30") == good


@pytest.fixture
def stored(keeper, folder, far):
    """A store with steps 10 and 20 of a run that has ended."""
    one = keeper("run-0", store=far.address)
    save(folder, 10)
    save(folder, 20)
    one.finish()
    return far


def test_the_stores_newer_save_replaces_one_that_is_damaged(keeper, folder, stored):
    good = files_in(folder / "step-20")
    truncate(folder / "step-20" / "__0_0.distcp")
    assert restarted(keeper(store=stored.address)) == "step-20"
    assert files_in(folder / "step-20") == good


def test_a_damaged_copy_falls_back_and_all_damaged_is_an_error(keeper, folder, stored):
    shutil.rmtree(folder)
    rot(stored, "step-20/__0_0.distcp")
    assert restarted(keeper(store=stored.address)) == "step-10"
    shutil.rmtree(folder)
    rot(stored, "step-10/__0_0.distcp")
    with pytest.raises(Exception, match="all are damaged"):
        keeper("run-2", store=stored.address)


def test_what_ckpt_sync_copied_from_this_folder_is_restored(keeper, folder, far, ckpt):
    save(folder, 10)
    ckpt("sync", folder, far)
    shutil.rmtree(folder)
    assert restarted(keeper(store=far.address)) == "step-10"


def test_a_named_run_goes_on_in_another_folder(keeper, folder, far):
    one = keeper(store=far.address, name="llama")
    save(folder, 10)
    one.finish()
    assert (
        restarted(keeper("run-2", at=folder.with_name("new"), store=far.address, name="llama")) == "step-10"
    )


@pytest.mark.parametrize("name", ["", "typo"])
def test_a_store_of_other_runs_gives_no_save_and_no_start_from_scratch(keeper, folder, stored, name):
    with pytest.raises(InputError, match="holds no save of"):
        keeper(at=folder.with_name("new"), store=stored.address, name=name)


def test_a_new_run_starts_with_a_store_that_is_yet_to_be_made(keeper, tmp_path):
    assert restarted(keeper(store=str(tmp_path / "new-store"))) is None


def test_an_unreachable_store_stops_only_a_start_that_needs_it(keeper, folder, tmp_path):
    (tmp_path / "mount").mkdir()
    address = str(tmp_path / "mount" / "team" / "store")
    with pytest.raises(UnreachableError):
        keeper(store=address)
    save(folder, 10)
    one = keeper(store=address)
    assert restarted(one) == "step-10"
    eventually(lambda: any("not reaching the store" in note for note in seen(one).notes))
    with pytest.raises(Exception, match="could not be copied"):
        one.finish()


def test_a_copy_made_with_allow_nan_is_refused_and_not_fetched_over_and_over(keeper, folder, far):
    one = keeper(store=far.address, allow_nan=("*",))
    save(folder, 10, diverged)
    one.finish()
    shutil.rmtree(folder)
    again = keeper("run-2", store=far.address, prepare=False)
    for words in ("cannot be resumed from", "--allow-nan", "--allow-nan"):
        with pytest.raises(InputError, match=words):
            again.prepare(LATER)
    assert not list(folder.parent.glob(".spareplan-set-aside*"))


@pytest.mark.parametrize(
    ("typed", "sign"),
    [
        ("stores/lama", "the store llama beside it holds this run's step-10"),
        ("stores/llama/out", "it lies inside the store"),
        ("stores", "llama/ inside it is one"),
    ],
)
def test_a_mistyped_store_does_not_start_the_run_from_scratch(keeper, folder, tmp_path, typed, sign):
    (tmp_path / "stores").mkdir()
    one = keeper(store=str(tmp_path / "stores" / "llama"), name="llama")
    save(folder, 10)
    one.finish()
    with pytest.raises(InputError, match=sign):
        keeper("run-2", at=folder.with_name("new"), store=str(tmp_path / typed), name="llama")


def test_a_run_that_has_used_another_store_starts_from_scratch_only_under_a_new_name(keeper, folder, stored):
    shutil.rmtree(folder)
    (elsewhere := folder.parent / "elsewhere").mkdir()
    with pytest.raises(InputError, match="this machine has synced"):
        keeper("run-2", store=str(elsewhere))
    status = seen(keeper("run-3", store=str(elsewhere), name="second"))
    assert status.notes == ("The store holds no save of this run, so it starts from scratch.",)


def test_a_new_run_may_have_a_new_store_beside_those_of_others(keeper, folder, tmp_path):
    one = keeper(store=str(tmp_path / "exp-1"), name="exp-1")
    save(folder, 10)
    one.finish()
    new = keeper("run-2", at=folder.with_name("new"), store=str(tmp_path / "exp-2"), name="exp-2")
    assert restarted(new) is None
