"""Planned stops: eviction, the time limit and cancelling, none of which may tear a save."""

from dataclasses import replace

import pytest

from spareplan.control.supervisor.notices import notices, stall_reason
from spareplan.control.supervisor.transitions import next_transitions
from spareplan.engines.runs.protocol import AllocationPhase
from tests.control.supervisor.model import Model


def drain(run):
    run.drain("r1n01")


def evict(run):
    run.evictions = frozenset(["r1n01"])


def cancel(run):
    run.cancel_requested = True


@pytest.mark.parametrize("stop", [drain, evict, cancel, Model.vacate])
def test_a_stop_waits_for_a_save_that_is_under_way_on_any_rank(stop):
    run = Model().settle()
    before = run.working()
    run.tell(3, writing=True)

    stop(run)
    run.settle().at += 200
    assert (run.settle().working(), run.roster.generation) == (before, 1)

    run.tell(3, writing=False)
    assert run.settle().roster.generation == 2 or run.roster.ending.status == 143


def test_the_wait_for_a_save_ends_with_the_stop_grace():
    run = Model(stop_grace_s=20).settle()
    run.tell(3, writing=True)
    drain(run)

    run.settle().at += 20

    assert run.settle().node(0) == "r1n05"


def test_an_evicted_node_leaves_after_a_save_and_stays_out():
    run = Model(checkpoint_signal="SIGUSR1").settle()
    evict(run)
    assert run.settle().node(0) == "r1n01"

    run.saved_at = 1.0

    assert run.settle().node(0) == "r1n05"
    assert "r1n01" not in {node for _, node in run.node_keys()}
    assert run.causes() == [("eviction", "r1n01")]


def test_a_signal_that_no_process_handles_is_remarked_on_and_not_waited_for():
    run = Model(checkpoint_signal="SIGUSR1").settle()
    for rank in range(4):
        run.tell(rank, listens=False)
    assert not list(notices(run.situation())), "the program may still be importing"
    run.train(1, 1)
    assert not list(notices(run.situation())), "it may have crashed at that step, and be exiting"
    run.train(1, 6)
    assert "no process handles SIGUSR1" in dict(notices(run.situation()))["listener"]

    drain(run)

    assert run.settle().node(0) == "r1n05"


def test_one_process_that_handles_the_signal_is_enough():
    run = Model(checkpoint_signal="SIGUSR1").settle()
    for rank in range(4):
        run.tell(rank, listens=rank == 0)
    run.train(1, 5)
    drain(run)

    assert run.settle().node(0) == "r1n01"
    assert not list(notices(run.situation()))


def limited(**more):
    run = Model(checkpoint_signal="SIGUSR1", **more)
    run.ends_at = 86400
    return run.settle()


@pytest.mark.parametrize(("stated", "lead_s"), [(None, 360), (900, 900), (200_000, 43200)])
def test_a_run_saves_before_its_time_limit_and_works_on(stated, lead_s):
    run = limited(save_before_s=stated)
    run.at = 86400 - lead_s - 1
    assert not run.settle().roster.saving
    run.at += 1
    assert run.settle().roster.saving.signalled

    run.saved_at = run.at

    assert (run.settle().roster.saving, run.roster.generation, len(run.working())) == (None, 1, 4)


def test_a_run_queues_again_as_often_as_it_may():
    run, allocations = limited(continuations=2), set()
    for day in (1, 2, 3):
        allocations.add(run.roster.posts[0].allocation)
        run.at = day * 86400 - 300
        run.settle().saved_at = run.at
        while run.roster.deadline and run.supervise(most=1):
            run.obey()
        run.ends_at = (day + 1) * 86400 if day < 3 else run.ends_at
        run.settle()

    assert (len(allocations), run.roster.continued, run.roster.generation) == (3, 2, 3)
    assert run.causes() == [("time-limit", None)] * 2


def test_a_run_whose_allocation_expired_unseen_still_queues_again():
    now = limited(continuations=1).situation()
    expired = tuple(replace(each, phase=AllocationPhase.EXPIRED, nodes=()) for each in now.seen.allocations)

    *_, last = next_transitions(replace(now, seen=replace(now.seen, allocations=expired)))

    assert (last.roster.ending, last.roster.posts, last.roster.continued) == (None, (), 1)


def test_a_run_with_no_spare_left_says_why_it_is_stalled():
    run = Model(racks=1, nodes_per_rack=4, spares=0).settle()
    assert stall_reason(run.situation()) is None

    run.fail("r1n03")

    assert stall_reason(run.settle().situation()) == "no spare for rank 2"
