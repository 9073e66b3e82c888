"""What `spareplan run` promises on every engine."""

from pathlib import Path

import pytest

from spareplan.engines.runs.folder import RunFolder
from tests.control.supervisor.stages import Run


def nodes_of(workers, *ranks):
    return [workers[rank].node for rank in ranks]


def test_each_slice_lies_in_one_rack_and_every_worker_knows_its_place(stage):
    run = stage.run("--slices 2 --slice 16 --spares 2")
    workers = run.working()

    assert len({each.node for each in workers.values()}) == 32
    assert len(stage.busy()) == 36
    assert [len({workers[rank].node[:2] for rank in ranks}) for ranks in (range(16), range(16, 32))] == [1, 1]
    assert (
        len({(each.variables["MASTER_ADDR"], each.variables["MASTER_PORT"]) for each in workers.values()})
        == 1
    )
    given = workers[17].variables
    assert given["RANK"] == given["PET_NODE_RANK"] == "17"
    assert given["SPAREPLAN_WORLD_SIZE"] == given["PET_NNODES"] == "32"
    assert (given["SPAREPLAN_SLICE"], given["SPAREPLAN_GENERATION"]) == ("1", "1")
    assert given["SPAREPLAN_RENDEZVOUS_PORT"] == given["MASTER_PORT"]
    run.finish()
    assert run.printed(17, "hello from rank 17")
    assert not stage.allocations()


def test_two_failures_leave_fourteen_workers_untouched_and_a_third_moves_only_their_slice(stage):
    run = stage.run("--slices 2 --slice 16 --spares 2 --on-swap keep")
    before = run.working()
    dead = nodes_of(before, 3, 9)

    stage.fail(*dead)
    after = run.working(without=dead)

    assert [rank for rank in range(32) if after[rank].pid != before[rank].pid] == [3, 9]
    assert after[3].rack == after[9].rack == before[3].rack

    stage.fail(after[5].node)
    moved = run.working(without=nodes_of(after, *range(16)))

    run.wait_for(f"so it moves to {moved[0].rack}")
    assert {moved[rank].rack for rank in range(16)}.isdisjoint({before[0].rack, before[16].rack})
    assert all(moved[rank].pid == before[rank].pid for rank in range(16, 32))
    run.holds(36)
    assert not any(node[:2] == before[0].node[:2] for node in stage.busy())
    run.finish()
    assert not stage.allocations()


def test_five_failures_in_one_rack_with_repairs_between_move_nothing(stage):
    run = stage.run("--slice 16 --spares 2 --on-swap keep")
    workers = first = run.working()
    failed = []
    for rank in (1, 2, 3, 1, 2):
        node = workers[rank].node
        stage.fail(node)
        workers = run.working(without=[node])
        # Kubernetes dates outages in whole seconds, so two in a row may stand in either order.
        failed.append(node)
        run.wait(
            lambda: sorted(it.subject for it in stage.events("node-down")) == sorted(failed), "an outage"
        )
        stage.repair(node)
        run.holds(18)

    assert {each.rack for each in workers.values()} == {first[0].rack}
    assert all(workers[rank].pid == first[rank].pid for rank in range(4, 16))
    run.wait(lambda: len(stage.events("node-up")) == 5, "five repairs in the journal")
    run.finish()
    assert [each.kind for each in stage.events("swap", "move")] == ["swap"] * 5
    assert len(stage.events("node-down")) == 5


def test_a_slice_with_nowhere_to_go_says_that_it_waits_and_takes_the_first_repair(stage):
    stage.drain(*(f"r{rack}n0{node}" for rack in (2, 3) for node in (1, 2, 3)), "r1n18")
    run = stage.run("--slice 16 --spares 2 --min-spares 1")
    before = run.working()
    dead = nodes_of(before, 0, 1)

    stage.fail(*dead)
    run.wait_for("Slice 0 waits for 1 node: no spare is left in rack1 and no other rack has 16 free.")
    run.wait(lambda: not any(stage.alive(each.pid) for each in before.values()), "the workers to pause")
    stage.repair("r1n18")

    assert "r1n18" in {each.node for each in run.working(without=dead, after=1).values()}
    run.wait_for("Withdrawing request")
    run.finish()
    assert not stage.allocations()


def test_losing_rank_0_restarts_the_rest_in_place_at_a_new_rendezvous_and_fences_the_old_worker(stage):
    run = stage.run("--slice 16 --spares 2 --retries 0")
    before = run.working()

    stage.lose_daemon(before[0].node)
    after = run.working(without=[before[0].node], after=1)

    assert nodes_of(after, *range(1, 16)) == nodes_of(before, *range(1, 16))
    assert len({each.variables["MASTER_PORT"] for each in (before[0], *after.values())}) == 2
    assert not stage.alive(before[0].pid)
    run.finish()


def test_a_crash_is_the_programs_own_only_if_every_node_is_alive(stage):
    run = stage.run("--slice 4 --spares 2 --retries 1")
    first = run.working()

    stage.cut_power(first[2].node)
    run.tell("exit-1-1", 1)
    run.wait_for("checking that every node is alive")
    run.wait(lambda: not stage.alive(first[0].pid), "the others to stop")
    stage.mark_down(first[2].node)
    second = run.working(after=1)
    assert "retry" not in run.said

    run.tell("exit-3", 7)
    assert run.ended() == 7
    assert "retry 1 of 1" in run.said
    assert nodes_of(run.workers(), 3) == nodes_of(second, 3)
    assert len(stage.events("swap")) == 1
    assert not stage.allocations()


def test_a_drain_waits_for_a_checkpoint_and_then_frees_the_node(stage):
    run = stage.run("--slice 4 --spares 1 --checkpoint-signal USR1 --checkpoint-timeout 1h")
    before = run.working()
    run.tell("never-save")

    stage.drain(before[2].node)
    run.wait(lambda: len(list(run.notes.glob("asked-*"))) == 4, "every worker to get the signal")
    assert run.working() == before
    Path(before[0].variables["SPAREPLAN_SAVED_FILE"]).touch()
    run.working(without=[before[2].node], after=1)

    run.wait_for(f"Releasing {before[2].node} for repair.")
    run.holds(5)
    assert before[2].node not in stage.busy()
    run.finish()
    assert not list(stage.work.glob("slurm_job_*"))


# On Kubernetes the supervisor is the leader of `serve`, which tests/control/replica kills in mid-swap.
@pytest.mark.parametrize("stage", ["local", pytest.param("slurm", marks=pytest.mark.slurm)], indirect=True)
def test_killing_the_supervisor_stops_nothing_and_the_next_one_makes_the_swap(stage):
    run = stage.run("--slice 16 --spares 2 --on-swap keep")
    before, name, first = run.working(), run.id, run.supervisor

    run.attach()
    assert run.supervisor.wait() == 2
    assert "This run has a supervisor" in run.said
    first.kill()
    stage.fail(before[4].node)
    run.attach(name)
    after = run.working(without=[before[4].node])
    run.supervisor.signal("TERM")
    assert run.supervisor.wait() == 143
    run.attach(name)
    run.wait_for("Supervising")

    assert [rank for rank in range(16) if after[rank].pid != before[rank].pid] == [4]
    assert run.working() == after
    run.supervisor.signal("INT", group=True)
    assert run.ended() == 130
    assert not stage.allocations()
    assert len(run.starts()) == 17


@pytest.mark.parametrize("stage", ["local", pytest.param("slurm", marks=pytest.mark.slurm)], indirect=True)
def test_a_killed_agent_is_replaced_with_no_roll_call_and_what_its_worker_started_dies(stage):
    run = Run(stage, "--slice 2 --retries 0")
    run.arguments[-5:-5] = "sh", "-c", '"$@"; exit', "launcher"
    run.supervisor = stage.start(*run.arguments)
    before = run.working()
    folder = RunFolder(Path(before[1].variables["SPAREPLAN_ROSTER_FILE"]).parent)

    def follows_ports():
        ports = {each.detail.peer and each.detail.peer.port for each in folder.reports().values()}
        membership = folder.roster().membership
        return len(membership.groups) == 1 and ports == {each.port for each in membership.members}

    run.wait(follows_ports, "both agents to be members")
    serial = folder.roster().serial

    stage.kill(stage.parent(stage.parent(before[1].pid)))
    run.working(after=1)

    # Slurm's epilog reports that the node has no agent, which first takes it out of the membership.
    changes = 2 if stage.engine == "slurm" else 1
    assert folder.roster().membership.stop_serial == serial + changes, "the stop needed no roll call"
    run.wait(follows_ports, "the new agent's port")
    assert not stage.alive(before[1].pid)
    assert f"No node agent answers on {before[1].node}" in run.said
    run.finish()


def test_a_run_that_must_vacate_saves_and_asks_again_and_cancelling_it_ends_everything(stage):
    run = stage.run("--slice 2 --spares 1 --resumable --checkpoint-signal USR1")
    run.working()
    earlier = stage.allocations()

    stage.vacate(run)
    workers = run.working(after=1)

    assert "The checkpoint is saved" in run.said
    assert set(stage.allocations()).isdisjoint(earlier)
    stage.fail(workers[0].node)
    run.working(after=2)
    run.holds(3)
    stage.cancel(run)
    assert run.ended() == 143
    assert not stage.allocations()
