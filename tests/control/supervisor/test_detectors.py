"""The detectors of hangs and of slow steps, on a clock that the test moves."""

from dataclasses import replace

import pytest

from spareplan.control.supervisor.hangs import RunHangDetector
from spareplan.control.supervisor.slowness import SlownessDetector
from spareplan.engines.runs.detail import KeeperStatus, Steps, WorkerActivity, WorkerProgress
from tests.control.supervisor.model import Model


def still(rank, serial):
    return WorkerActivity(
        serial, f"stack {rank}", "load_batch" if rank == 2 else "all_reduce", "same", float(rank != 2)
    )


def moving(rank, serial):
    return replace(still(rank, serial), fingerprint=str(serial) if rank == 1 else "same")


def not_python(rank, serial):
    return WorkerActivity(serial, "No stack: it is not Python", fingerprint="same")


def frozen(rank, serial):
    return replace(not_python(rank, serial), frozen=True)


def one_unread(rank, serial):
    return (not_python if rank == 1 else still)(rank, serial)


def started(**more):
    run = Model(**more).settle()
    for rank in range(run.spec.workers):
        run.tell(rank, progress=WorkerProgress(0.0))
    return run


def watch(run, seconds, reading=still, each_second=lambda: None):
    """The last finding, and when it was made. It stops at one that restarts the run."""
    detector, began = RunHangDetector(), run.at
    while run.at <= began + seconds:
        each_second()
        finding = detector.look(run.situation())
        if finding.is_certain:
            break
        if finding.wants_activity:
            run.roster = replace(run.roster, activity_request=run.roster.activity_request + 1)
            for rank in range(run.spec.workers):
                run.tell(rank, activity=reading(rank, run.roster.activity_request))
        run.at += 1
    return finding, run.at - began


@pytest.mark.parametrize(("step_s", "after_s"), [(2, 600), (1000, 3000)])
def test_a_hang_takes_ten_minutes_and_three_times_the_longest_gap(step_s, after_s):
    run = started()
    run.train(1, 50, step_s)

    finding, waited_s = watch(run, 4000)

    assert after_s <= waited_s <= after_s + 3
    assert (finding.is_certain, finding.rank) == (True, 2)
    assert "Rank 2 on r1n03 differs" in finding.evidence
    assert finding.stacks[3] == "stack 3"


def test_a_rank_that_is_frozen_while_the_others_wait_is_a_hang():
    run = started()
    run.train(1, 50)

    finding, waited_s = watch(run, 2000, lambda rank, serial: (frozen if rank == 1 else still)(rank, serial))

    assert (finding.is_certain, finding.rank, waited_s >= 600) == (True, 1, True)


@pytest.mark.parametrize(
    ("reading", "why"),
    [(moving, "still change"), *((it, "stacks can be read") for it in (not_python, one_unread, frozen))],
)
def test_thinner_evidence_is_reported_and_restarts_nothing(reading, why):
    run = started()
    run.train(1, 50)

    finding, _ = watch(run, 2000, reading)

    assert not finding.is_certain
    assert why in finding.evidence
    assert finding.suspicion.startswith("no progress for")


@pytest.mark.parametrize(("reading", "is_reported"), [(still, True), (moving, False)])
def test_a_program_that_never_showed_progress_is_never_restarted(reading, is_reported):
    finding, _ = watch(started(), 3000, reading)

    assert (finding.is_certain, bool(finding.suspicion)) == (False, is_reported)


def test_saves_alone_give_a_rhythm():
    run = started()

    def save_until_1000():
        run.saved_at = min(run.at, 1000) // 500

    finding, waited_s = watch(run, 4000, each_second=save_until_1000)

    assert finding.is_certain
    assert 2500 <= waited_s <= 2503


def test_a_stated_time_needs_no_stillness():
    run = started(hang_after_s=30)
    run.train(1, 50)

    finding, waited_s = watch(run, 100, moving)

    assert finding.is_certain
    assert 30 <= waited_s <= 32


def test_a_stated_time_spares_a_slow_start_but_not_one_that_stands_still():
    assert not watch(started(hang_after_s=30), 500, moving)[0].is_certain
    assert watch(started(hang_after_s=30), 40, still)[0].is_certain

    resuming = started(hang_after_s=30)
    resuming.tell(0, progress=WorkerProgress(0.0, 1, 1.0, Steps(100, 1.0, 100, 1.0)))
    assert not watch(resuming, 500, moving)[0].is_certain, "one line that names a step is no step"


@pytest.mark.parametrize("save", [{"writing": True}, {"checkpoints": KeeperStatus(writing=True)}])
def test_a_long_save_is_no_hang(save):
    run = started(hang_after_s=30)
    run.train(1, 50)
    run.tell(0, **save)

    assert not watch(run, 500, moving)[0].is_certain


def test_an_evaluation_that_counts_on_is_no_hang():
    run = started(hang_after_s=30)
    run.train(1, 50)

    finding, _ = watch(
        run, 500, each_second=lambda: run.tell(3, progress=WorkerProgress(0, int(run.at // 20)))
    )

    assert (finding.suspicion, run.roster.activity_request) == ("", 0)


@pytest.mark.parametrize(
    ("places", "rank", "said"),
    [
        ("wwww", -1, "No rank differs"),
        ("wxwy", -1, "Ranks 1,3 differ"),
        ("wx", 1, "Rank 1 on r1n02 differs"),
        ("xy", -1, "none stands out"),
        ("ww-w", 2, "Rank 2 on r1n03 gave no stacks"),
    ],
)
def test_the_odd_rank_is_named_only_where_one_stands_out(places, rank, said):
    run = started(slice=len(places), hang_after_s=5)
    run.train(1, 50)

    finding, _ = watch(
        run,
        30,
        lambda rank, serial: WorkerActivity(
            serial, "s", places[rank].strip("-"), "f", float(places[rank] == "w")
        ),
    )

    assert finding.rank == rank
    assert said in finding.evidence


def reports_of(step_times, waiting=(0.5, 0.5, 0.05, 0.45)):
    run, detector, reports = started(), SlownessDetector(), []
    for step, step_s in enumerate(step_times):
        run.at += step_s
        run.tell(0, progress=WorkerProgress(0, step, 1, Steps(0, 0, step, run.at, 1, True, step_s, 1.0)))
        finding = detector.look(run.situation(), run.history)
        reports += [finding] if finding.report else []
        if finding.wants_activity:
            run.roster = replace(run.roster, activity_request=run.roster.activity_request + 1)
            for rank, share in enumerate(waiting):
                run.tell(rank, activity=WorkerActivity(run.roster.activity_request, waiting=share))
    return reports


def test_a_lasting_rise_in_step_time_is_reported_once_with_the_rank_that_others_wait_for():
    (finding,) = reports_of([1.0] * 50 + [1.5] * 500)

    assert finding.node == "r1n03"
    assert "50% longer" in finding.report
    assert "runs evict run r1n03" in finding.report


def test_no_rank_is_named_where_all_wait_alike():
    (finding,) = reports_of([1.0] * 50 + [1.5] * 500, waiting=(0.4, 0.45, 0.42, 0.4))

    assert finding.node is None


@pytest.mark.parametrize("step_times", [[1.0, 1.2] * 300, ([1.0] * 50 + [2.0] * 40) * 5])
def test_a_small_or_passing_rise_is_not_reported(step_times):
    assert not reports_of(step_times)
