"""Exit 4 lets a job start from scratch, so it needs the absence of every sign of a wrong address or name."""

import shutil

import pytest

from spareplan.checkpoints import transfer
from spareplan.checkpoints.catalog.reading import CatalogReader, lasting_orphans
from spareplan.checkpoints.stores import NoAnswerError, open_store
from tests.checkpoints.copies import Folder, files_in, train


@pytest.fixture
def synced(ckpt, run, machine, tmp_path):
    """A store with run `big`, as a machine that has never synced sees it."""
    store = Folder(tmp_path / "archive" / "team" / "big")
    store.path.mkdir(parents=True)
    train(run, 100)
    ckpt("sync", run, store, "--run", "big")
    machine.become("standby")
    return store


@pytest.fixture
def restore(ckpt, tmp_path):
    return lambda *arguments, status: ckpt("restore", *arguments, "--to", tmp_path / "out", status=status).err


@pytest.mark.parametrize(
    ("flags", "named"), [(("--run", "bgi"), "'big'"), (("--name", "stpe-*"), "step-100")]
)
def test_a_mistyped_name_is_told_what_is_there_and_how_to_start_a_new_run(restore, synced, flags, named):
    said = restore(synced, *flags, status=2)
    assert named in said
    assert "--new-run" in said
    restore(synced, *flags, "--new-run", status=4)


def test_a_new_run_restores_once_it_has_a_copy(restore, synced):
    restore(synced, "--run", "big", "--new-run", status=0)


@pytest.mark.parametrize("command", ["list", "verify", "test-restore"])
def test_the_other_commands_tell_the_same(ckpt, synced, command):
    assert "'big'" in ckpt(command, synced, "--run", "bgi", status=2).err
    assert "big/" in ckpt(command, synced.path.parent, status=2).err


@pytest.mark.parametrize(
    ("place", "named"),
    [
        ("archive/team", "big/"),
        ("archive", "team/big/"),
        ("archive/team/big/copies", "inside the store"),
        ("archive/team/big/manifests", "inside the store"),
        ("run", "a trainer's files"),
    ],
)
def test_a_folder_near_the_store_or_the_trainers_own_is_not_empty(restore, synced, tmp_path, place, named):
    assert named in restore(tmp_path / place, status=2)


@pytest.mark.s3
def test_a_buckets_root_and_a_mistyped_prefix_are_not_empty(ckpt, restore, run, bucket, machine):
    def at(prefix):
        return f"s3://{bucket.name}/{prefix}?{bucket.address.partition('?')[2]}"

    train(run, 100)
    restore(at("pretrain"), status=4)
    ckpt("sync", run, at("pretrain"))
    machine.become("standby")
    for prefix in ("", "pretrian", "pretrain/step-100"):
        assert "pretrain" in restore(at(prefix), status=2)
        assert "pretrain" in ckpt("take-over", at(prefix), "--site", "standby", status=2).err
    restore(at("finetune"), "--new-run", status=4)
    assert not [key for key in list(bucket.keys()) if "epochs" in key]


def test_a_copy_that_was_pruned_while_the_store_was_listed_is_no_orphan(synced):
    shutil.rmtree(synced.path / "manifests")
    catalog = CatalogReader(store := open_store(synced.path)).read()
    assert lasting_orphans(store, catalog) == catalog.orphans != []
    shutil.rmtree(synced.path / "copies")
    assert lasting_orphans(store, catalog) == []


def test_files_whose_manifests_are_lost_are_named_and_never_deleted(ckpt, restore, synced, run, machine):
    shutil.rmtree(synced.path / "manifests")
    before = files_in(synced.path)
    for flags in ((), ("--new-run",)):
        assert "step-100" in restore(synced, "--run", "big", *flags, status=2)
    machine.become("first")
    for step in (200, 300):
        shutil.rmtree(run / f"step-{step - 100}")
        train(run, step)
        assert (
            "no manifest"
            in ckpt("sync", run, synced, "--run", "big", "--keep", 1, "--abandon-after", "1ms").err
        )
    assert before.items() <= files_in(synced.path).items()


def test_a_store_that_this_machine_has_synced_to_is_not_taken_for_new(ckpt, restore, run, near, far):
    train(run, 100)
    ckpt("sync", run, far)
    assert far.address in ckpt("restore", near, "--to", run, status=2).err
    shutil.rmtree(far.path)
    far.path.mkdir()
    assert "this machine has synced" in restore(far, status=2)
    restore(far, "--new-run", status=4)


def test_a_runs_own_unfinished_first_upload_is_no_sign(ckpt, restore, run, store, monkeypatch):
    def cut_off(*arguments):
        upload(*arguments)
        raise NoAnswerError("the link is cut", path=arguments[1].address)

    upload = transfer.upload_files
    monkeypatch.setattr(transfer, "upload_files", cut_off)
    train(run, 100)
    ckpt("sync", run, store, "--run", "big", status=3)
    assert [key for key in list(store.keys()) if key.endswith(".metadata")]
    restore(store, "--run", "big", status=4)
    restore(store, status=4)
    assert "'big'" in restore(store, "--run", "bgi", status=2)


def test_a_stray_file_does_not_make_a_store_wrong(restore, far):
    far.put("README", b"checkpoints go here")
    restore(far, status=4)


def test_an_empty_store_is_taken_over_only_on_request_and_its_holder_is_named(ckpt, restore, synced, far):
    ckpt("take-over", far, "--site", "standby", status=2)
    assert far.keys() == []
    ckpt("take-over", synced, "--site", "standby")
    assert "site 'standby' holds these stores" in restore(synced, status=0)
    assert "holds these stores" not in ckpt("test-restore", synced).err
