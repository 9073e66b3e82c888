"""Shards on each node's own disk."""

import shutil

import pytest

from spareplan.checkpoints.stores import open_store
from spareplan.checkpoints.syncing import claims
from tests.checkpoints.copies import files_in, rot
from tests.checkpoints.nodes import NODES, Cluster
from tests.checkpoints.written import weights, with_nan, write_dcp


@pytest.fixture
def cluster(tmp_path, far):
    return Cluster(tmp_path, far)


def test_shares_are_committed_as_one_and_each_node_gets_back_its_own_and_the_metadata(ckpt, store, tmp_path):
    cluster = Cluster(tmp_path, store)
    for step in (100, 200):
        cluster.save(step)
        assert cluster.together() == [0, 0, 0]
    assert ckpt.good(store) == ["step-200"]
    assert len(store.keys()) == 5
    ckpt("restore", store, "--to", tmp_path / "all")
    assert files_in(tmp_path / "all" / "step-200") == files_in(cluster.whole / "step-200")
    for rank in range(NODES):
        ckpt("restore", store, "--to", tmp_path / f"new-{rank}", "--node-rank", rank)
        assert set(files_in(tmp_path / f"new-{rank}" / "step-200")) == {".metadata", f"__0_{rank}.distcp"}


def test_a_dry_run_on_one_node_says_what_would_come_and_go_and_writes_nothing(cluster, far):
    cluster.save(100)
    cluster.in_turns()
    cluster.save(200)
    before = files_in(far.path)
    said = [cluster.agent(rank, dry_run=True, prune_source=1) for rank in range(NODES)]
    assert [[one.name for one in it.stores[0].copied] for it in said] == [["step-200"]] * NODES
    assert [one.name for one in said[1].stores[0].pruned] == ["step-100"]
    assert [it.pruned_from_source for it in said] == [("step-100",)] * NODES
    assert files_in(far.path) == before
    assert all((disk / "step-100").exists() for disk in cluster.disks)


def test_a_node_that_read_the_claim_just_before_the_commit_sends_nothing_again(cluster, far, monkeypatch):
    cluster.save(100)
    cluster.in_turns(ranks=(1, 0, 2), turns=2)
    assigned = claims.read_claims(open_store(far.address), "big")
    cluster.agent(1)
    committed = files_in(far.path)
    assert assigned[0].senders
    assert f"manifests/{assigned[0].id}.json" in committed
    monkeypatch.setattr(claims, "read_claims", lambda *_: assigned)
    cluster.agent(0)
    assert files_in(far.path) == committed


def test_nothing_is_committed_until_the_last_node_is_in(ckpt, cluster, far, monkeypatch):
    cluster.save(100)
    cluster.in_turns([0, 1], turns=2)
    assert ckpt.copies(far) == []
    monkeypatch.setenv("SLURM_NODEID", "2")
    flags = "--run", "big", "--nodes", NODES, "--wait", "0s"
    assert "not all 3 nodes" in ckpt("sync", cluster.disks[2], far, *flags, status=1).err
    cluster.in_turns(turns=3)
    assert ckpt.good(far) == ["step-100"]


def test_shares_of_two_saves_of_one_step_are_never_mixed(ckpt, cluster, far, tmp_path):
    cluster.save(100)
    cluster.in_turns([1, 0], turns=1)
    cluster.save(100, weights(1))
    cluster.in_turns([2, 1, 0], turns=5)
    ckpt("restore", far, "--to", tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(cluster.whole)


def test_nan_on_one_node_passes_the_turn_to_the_checkpoint_before(ckpt, cluster, far):
    cluster.save(100)
    state = weights(200)
    cluster.save(200, {**state, **with_nan({"layer2.weight": state["layer2.weight"]})})
    cluster.in_turns()
    assert ckpt.good(far) == ["step-100"]


def test_a_node_that_loses_its_share_does_not_block_the_next_checkpoint(ckpt, cluster, far):
    cluster.save(100)
    for rank in (1, 0, 2, 1):
        cluster.agent(rank)
    shutil.rmtree(cluster.disks[2] / "step-100")
    cluster.save(200)
    cluster.in_turns(turns=5)
    assert ckpt.good(far) == ["step-200"]
    assert len(far.keys()) == 5


def test_too_few_nodes_are_told_which_shard_is_missing(ckpt, cluster, far):
    cluster.save(100)
    last = cluster.in_turns([0, 1], turns=2, nodes=2)[-1]
    assert "no node has '__0_2.distcp'" in last.stores[0].failures[0].reason
    assert ckpt.copies(far) == []


def test_agents_that_start_afresh_send_nothing_again_and_prune_their_own_disks(ckpt, cluster, far, machine):
    cluster.save(100)
    cluster.save(200)
    cluster.together()
    machine.forget()
    assert cluster.together(prune_source=1) == [0, 0, 0]
    assert ckpt.good(far) == ["step-200"]
    assert [[path.name for path in disk.iterdir()] for disk in cluster.disks] == [["step-200"]] * NODES


def test_a_node_that_finds_damage_fails_so_that_all_fall_back_together(ckpt, run, far, tmp_path):
    for step in (100, 200):
        write_dcp(run / f"step-{step}", weights(step))
    ckpt("sync", run, far)
    rot(far, "step-200/__0_1.distcp")
    arguments = "restore", far, "--to", tmp_path / "out", "--node-rank", 1
    assert "every node" in ckpt(*arguments, status=1).err
    assert ckpt(*arguments, "--json").json["name"] == "step-100"
