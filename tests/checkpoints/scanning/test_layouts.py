"""When each framework's checkpoint is complete. The tensors are real; the folders follow its source."""

import json
import os
import shutil
import time
from argparse import Namespace

import pytest
import torch
import torch.distributed.checkpoint as dcp

from tests.checkpoints.written import (
    flip_bit,
    truncate,
    weights,
    write_dcp,
    write_indexed,
    write_safetensors,
    write_torch,
    write_trainer,
)


def test_dcp_needs_its_metadata_and_every_shard_at_its_length(run, verdicts):
    folders = [write_dcp(run / f"step-{step}", weights(step)) for step in range(5)]
    (folders[1] / ".metadata").unlink()
    (folders[2] / "__0_1.distcp").unlink()
    os.truncate(folders[3] / "__0_0.distcp", 100)
    shutil.copy(folders[4] / ".metadata", folders[4] / ".metadata.tmp")
    found = verdicts()
    assert found["step-0"] == "good"
    assert found["step-1"] == "incomplete: .metadata is missing"
    assert found["step-2"] == "incomplete: __0_1.distcp is missing"
    assert found["step-3"].startswith("incomplete: __0_0.distcp is short: 100 of")
    assert found["step-4"] == "incomplete: .metadata.tmp shows a save that has not ended"


def test_a_shard_left_from_a_save_on_more_ranks_does_no_harm(run, verdicts):
    truncate(write_dcp(run / "step-1", weights(1), shards=2) / "__0_1.distcp")
    write_dcp(run / "step-1", weights(2), shards=1)
    assert verdicts() == {"step-1": "good"}


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_dcp_without_collectives_needs_each_ranks_marker(run, verdicts):
    for step in (1, 2, 3):
        dcp.save(weights(step), checkpoint_id=run / f"step-{step}", no_dist=True, use_collectives=False)
    for step in (1, 3):
        first = run / f"step-{step}"
        shutil.copy(first / "__0_0.distcp", first / "__1_0.distcp")
        (first / "__1.metadata").write_bytes(
            (first / "__0.metadata").read_bytes().replace(b"__0_0", b"__1_0")
        )
    (run / "step-3" / "__1.metadata").unlink()
    found = verdicts()
    assert found["step-1"] == "good"
    assert found["step-3"] == "incomplete: __1.metadata is missing"
    shutil.rmtree(run / "step-3")
    assert verdicts()["step-2"] == "incomplete: it lacks __1.metadata, which step-1 has"


def write_megatron(folder, seed):
    write_torch(write_dcp(folder, weights(seed)) / "common.pt", {"iteration": seed})
    (folder / "metadata.json").write_text('{"sharded_backend": "torch_dist"}')
    return folder


@pytest.mark.parametrize("tracker", ["100", "200", "", "release"])
def test_megatron_needs_metadata_json_whatever_the_tracker_says(run, look, tracker):
    write_megatron(run / "release", 0)
    write_megatron(run / "iter_0000100", 100)
    (write_megatron(run / "iter_0000200", 200) / "metadata.json").unlink()
    (write_megatron(run / "iter_0000300", 300) / "metadata.json").write_text('{"sharded_ba')
    (run / "latest_checkpointed_iteration.txt").write_text(tracker)
    assert [(it.name, it.layout, it.status) for it in look().checkpoints] == [
        ("release", "megatron", "good"),
        ("iter_0000100", "megatron", "good"),
        ("iter_0000200", "megatron", "incomplete"),
        ("iter_0000300", "megatron", "incomplete"),
    ]


def test_legacy_megatron_has_as_many_ranks_as_its_arguments_say(run, verdicts):
    arguments = Namespace(tensor_model_parallel_size=2, pipeline_model_parallel_size=2)
    ranks = ["00_000", "00_001", "01_000", "01_001"]
    for step, present in [(1, ranks[:2]), (2, ranks)]:
        for rank in present:
            state = {"args": arguments, "model": weights(step)}
            write_torch(run / f"iter_{step:07}" / f"mp_rank_{rank}" / "model_optim_rng.pt", state)
    assert verdicts() == {
        "iter_0000001": "incomplete: mp_rank_01_000/model_optim_rng.pt and 1 more file are missing",
        "iter_0000002": "good",
    }


def test_nemo_is_unfinished_while_its_marker_lies_beside_it(run, verdicts):
    for step in (1, 2):
        write_megatron(run / f"gpt--val_loss=2.10-step={step}-last" / "weights", step)
        write_torch(run / "asr" / f"asr-step={step}-EMA.ckpt", weights(step))
    (run / "gpt--val_loss=2.10-step=2-last-unfinished").touch()
    (run / "asr" / "asr-step=1-unfinished").touch()
    assert {name: verdict.split(":")[0] for name, verdict in verdicts().items()} == {
        "asr/asr-step=1-EMA.ckpt": "incomplete",
        "asr/asr-step=2-EMA.ckpt": "good",
        "gpt--val_loss=2.10-step=1-last": "good",
        "gpt--val_loss=2.10-step=2-last": "incomplete",
    }


def write_deepspeed(folder, seed, *, ranks, stage=2, facts=True):
    told = {"dp_world_size": 4, "mp_world_size": 1, "param_shapes": [{}] if stage else None} if facts else {}
    for name in [f"zero_pp_rank_{rank}_" for rank in ranks] if stage == 3 else [""]:
        write_torch(folder / f"{name}mp_rank_00_model_states.pt", {"module": weights(seed), **told})
    for rank in ranks if stage else ():
        write_torch(folder / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt", weights(seed + rank))


@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeed_counts_its_ranks_and_ignores_latest(run, look, stage):
    write_deepspeed(run / "global_step10", 10, ranks=[0, 1, 2], stage=stage)
    write_deepspeed(run / "global_step20", 20, ranks=range(4), stage=stage)
    write_deepspeed(run / "global_step30", 30, ranks=[0, 1, 3], stage=stage)
    write_deepspeed(run / "global_step40", 40, ranks=[], stage=stage)
    (run / "global_step40").mkdir(exist_ok=True)
    (run / "latest").write_text("global_step40")
    assert [it.status for it in look().checkpoints] == ["incomplete", "good", "incomplete", "incomplete"]


def test_deepspeed_without_zero_is_one_file(run, verdicts):
    write_deepspeed(run / "any-tag", 1, ranks=[], stage=0)
    assert verdicts() == {"any-tag": "good"}


def test_where_nothing_counts_the_ranks_the_save_before_does_until_the_job_has_shrunk(run, verdicts):
    write_deepspeed(run / "global_step10", 10, ranks=range(4), facts=False)
    write_deepspeed(run / "global_step20", 20, ranks=range(3), facts=False)
    assert verdicts()["global_step20"].startswith("incomplete: it lacks bf16_zero_pp_rank_3_")
    write_deepspeed(run / "global_step30", 30, ranks=range(3), facts=False)
    assert list(verdicts().values()) == ["good"] * 3
    assert list(verdicts())[-1] == "global_step30"


@pytest.mark.parametrize(
    "lost",
    [
        "trainer_state.json",
        "model-00003-of-00004.safetensors",
        "rng_state_0.pth",
        "rng_state_2.pth",
        "optimizer.pt",
    ],
)
def test_the_trainer_needs_its_state_its_shards_and_every_ranks_random_state(run, verdicts, lost):
    for step in (10, 20):
        folder = write_trainer(run, step, weights(step), ranks=3)
        write_torch(folder / "training_args.bin", Namespace(distributed_state=Namespace(num_processes=3)))
    (run / "checkpoint-10" / lost).unlink()
    assert verdicts() == {"checkpoint-10": f"incomplete: {lost} is missing", "checkpoint-20": "good"}


def test_the_trainers_state_is_written_in_place_and_can_be_cut(run, verdicts):
    truncate(write_trainer(run, 10, weights(10)) / "trainer_state.json")
    assert verdicts() == {"checkpoint-10": "incomplete: trainer_state.json is cut short"}


def test_the_final_model_beside_the_trainers_checkpoints_is_never_the_latest(run, look):
    write_trainer(run, 10, weights(10))
    look()
    write_safetensors(run / "model.safetensors", weights(11))
    (run / "config.json").write_text("{}")
    (run / "trainer_state.json").write_text("{}")
    assert [it.name for it in look().good] == ["model.safetensors", "checkpoint-10"]


def test_deepspeed_within_the_trainer_is_one_checkpoint_held_to_both(run, verdicts):
    for step, ranks in [(10, 4), (20, 3)]:
        write_deepspeed(
            write_trainer(run, step, weights(step)) / f"global_step{step}", step, ranks=range(ranks)
        )
    missing = "global_step20/bf16_zero_pp_rank_3_mp_rank_00_optim_states.pt"
    assert verdicts() == {"checkpoint-10": "good", "checkpoint-20": f"incomplete: {missing} is missing"}


def write_orbax(folder, *, committed=1):
    (folder / "default" / "d").mkdir(parents=True)
    (folder / "default" / "d" / "0a1b").write_bytes(os.urandom(4096))
    (folder / "default" / "_METADATA").write_text("{}")
    (folder / "_CHECKPOINT_METADATA").write_text(json.dumps({"commit_timestamp_nsecs": committed}))
    return folder


def test_orbax_is_complete_once_renamed(run, verdicts):
    write_orbax(run / "1")
    write_orbax(run / "2.orbax-checkpoint-tmp-3")
    write_orbax(run / "3", committed=None)
    found = verdicts()
    assert found.pop("1") == "good"
    assert [verdict.split(":")[0] for verdict in found.values()] == ["incomplete"] * 2


def test_orbax_on_a_file_system_without_rename_needs_its_commit_file(run, verdicts):
    (write_orbax(run / "1") / "commit_success.txt").touch()
    write_orbax(run / "2")
    assert verdicts() == {"1": "good", "2": "incomplete: commit_success.txt is missing"}


def test_lightning_files_may_be_cut_and_last_may_be_a_link(run, verdicts):
    write_torch(run / "epoch=0-step=100.ckpt", {"state_dict": weights(1)})
    truncate(write_torch(run / "epoch=1-step=200.ckpt", {"state_dict": weights(2)}))
    (run / "last.ckpt").symlink_to("epoch=1-step=200.ckpt")
    assert verdicts() == {
        "epoch=0-step=100.ckpt": "good",
        "epoch=1-step=200.ckpt": "incomplete: epoch=1-step=200.ckpt is cut short: its zip has no end",
    }


def test_sharded_lightning_needs_meta_pt(run, look):
    write_torch(write_dcp(run / "last.ckpt", weights(1)) / "meta.pt", {"global_step": 100})
    write_dcp(run / "epoch=1-step=200.ckpt", weights(2))
    found = [(it.layout, it.step, it.status) for it in look().checkpoints]
    assert found == [("lightning", 100, "good"), ("lightning", 200, "incomplete")]


def test_torchtitan_ends_with_metadata_or_with_the_index(run, verdicts):
    write_dcp(run / "step-1", weights(1))
    for step in (2, 3):
        write_safetensors(
            run / f"step-{step}/sharded/shard-00001-model-00001-of-00004.safetensors", weights(step)
        )
    write_indexed(run / "step-2", weights(2))
    (write_indexed(run / "step-4", weights(4)) / "model.safetensors.index.json").unlink()
    (run / "step-5").mkdir()
    missing = "incomplete: model.safetensors.index.json is missing"
    assert list(verdicts().values()) == ["good", "good", missing, missing, "incomplete: it is empty"]


def test_a_checkpoint_in_parts_is_one_and_needs_them_all(run, verdicts):
    for part in ("step-1/model", "step-1/optimizer", "step-2/model"):
        write_dcp(run / part, weights(len(part)))
    assert verdicts() == {
        "step-1": "good",
        "step-2": "incomplete: it lacks optimizer/.metadata, which step-1 has",
    }


def test_a_plain_folder_of_rank_files_has_no_gaps_and_no_temporary_name(run, verdicts):
    for name, ranks in [("step-1", [1, 2]), ("step-2", [0, 1, 2]), ("step-3.tmp", [0, 1, 2])]:
        for rank in ranks:
            write_torch(run / name / f"rank_{rank}.pt", weights(len(ranks) + rank))
    assert verdicts() == {
        "step-1": "incomplete: rank_0.pt is missing",
        "step-2": "good",
        "step-3.tmp": "incomplete: its name shows that it has not been renamed yet",
    }


def test_saves_that_each_got_a_little_further_are_all_held_to_the_last_whole_one(run, look):
    for step, parts in [(95, 3), (100, 1), (105, 2), (110, 3)]:
        for part in ("model", "optim", "ema")[:parts]:
            write_torch(run / f"step-{step}" / f"{part}_{step}.pt", weights(step))
    assert [it.step for it in look().good] == [95, 110]


def write_unknown(folder):
    folder.mkdir()
    (folder / "params.msgpack").write_bytes(os.urandom(8192))
    return folder


def test_an_unknown_layout_is_good_only_with_its_marker(run, verdicts):
    (write_unknown(run / "snapshot_1") / "rank0.ok").touch()
    write_unknown(run / "snapshot_2")
    write_unknown(run / "step-3")
    assert verdicts() == {
        "step-3": "incomplete: its layout is not known, so it needs --marker or --quiet-period"
    }
    missing = "incomplete: *.ok is missing"
    assert verdicts(marker="*.ok") == {"step-3": missing, "snapshot_1": "good", "snapshot_2": missing}
    flip_bit(run / "snapshot_1" / "params.msgpack")
    assert verdicts(marker="*.ok")["snapshot_1"].startswith("corrupt")


def test_a_quiet_period_is_not_shortened_by_an_old_mtime(run, verdicts, monkeypatch):
    os.utime(write_unknown(run / "step-1") / "params.msgpack", (0, 0))
    (run / "step-2.h5").write_bytes(b"weights")
    assert set(verdicts(quiet_s=600).values()) == {
        "incomplete: it has changed within the quiet period of 10 min"
    }
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    assert verdicts(quiet_s=600) == {"step-1": "good", "step-2.h5": "good"}


def test_nested_runs_are_found_under_any_name(run, look):
    write_dcp(run / "41872" / "checkpoints" / "step-30", weights(1))
    write_torch(run / "warmup_steps=1000" / "step-20.pt", weights(2))
    write_torch(run / "logs" / "version_0" / "epoch=3.ckpt", {**weights(3), "global_step": torch.tensor(10)})
    write_torch(run / ".cache" / "step-99.pt", weights(4))
    (run / "logs" / "2024").mkdir()
    assert [(it.name, it.step, it.line) for it in look().good] == [
        ("logs/version_0/epoch=3.ckpt", 10, 1),
        ("warmup_steps=1000/step-20.pt", 20, 2),
        ("41872/checkpoints/step-30", 30, 3),
    ]
    assert len(look().checkpoints) == 3


def test_the_scanned_folder_may_be_the_checkpoint(run, look):
    write_dcp(run, {**weights(1), "step": 7})
    assert [(it.name, it.step) for it in look().good] == [(".", 7)]


def test_links_and_pipes_lead_nowhere(run, look, tmp_path):
    outside = write_dcp(tmp_path / "outside", weights(9))
    (run / "step-9").symlink_to(outside)
    (run / "loop").symlink_to(run)
    os.mkfifo(run / "step-8.pt")
    (write_dcp(run / "step-1", weights(1)) / "notes").symlink_to(outside / ".metadata")
    shard = write_dcp(run / "step-2", weights(9)) / "__0_0.distcp"
    shard.unlink()
    shard.symlink_to(outside / shard.name)
    index = write_indexed(run / "step-3", weights(3)) / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"w": "../../outside/.metadata"}}))
    found = look()
    assert [it.status for it in found.checkpoints] == ["good", "incomplete", "corrupt"]
    assert [file.path for file in found.latest_good.files] == [".metadata", "__0_0.distcp", "__0_1.distcp"]
    assert "step-9 is a link or a special file, and is not followed." in found.notes


def test_each_node_judges_its_own_shards_and_the_metadata_tells_what_is_whole(run, look, tmp_path):
    first, second = write_dcp(run / "first" / "step-1", weights(1)), run / "second" / "step-1"
    second.mkdir(parents=True)
    shard = (first / "__0_1.distcp").rename(second / "__0_1.distcp")
    assert not look().good
    with_metadata, without = look(node_share=True).good
    assert {it.path: it.size for it in with_metadata.expected}[shard.name] == shard.stat().st_size
    assert [it.path for it in without.expected] == [".metadata"]
    flip_bit(shard, 5000)
    assert look(node_share=True).checkpoints[1].status == "corrupt"
    truncate(shard, 0.9)
    assert look(node_share=True).checkpoints[1].status == "incomplete"


@pytest.mark.parametrize("step", [-1, 2**63, 10**400], ids=["negative", "wide", "huge"])
def test_a_step_that_no_trainer_reaches_is_no_step(run, look, step):
    write_torch(run / "last.pt", {**weights(1), "global_step": step})
    assert look().latest_good.step is None


def test_an_index_that_names_no_possible_file_is_corrupt(run, verdicts):
    index = write_indexed(run / "step-1", weights(1)) / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "x" * 5000}}))
    assert verdicts()["step-1"].endswith("which is too long for a file")
