"""A run's account, against histories whose true figures are known."""

from dataclasses import astuple, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spareplan.control.supervisor.account import LostTime, TimeUse, account_of, generation_events, timeline_of
from spareplan.engines.runs.detail import Steps
from spareplan.engines.runs.history import Cause, Generation, Interruption, RunHistory
from spareplan.engines.runs.spec import RunSpec

SPEC = RunSpec("run-1", "local", ("train",), "/", 1, 4, 0, 0)


def trained(number, started_at, import_s, first, last, noticed_s, **more):
    """A generation that takes 2 s a step."""
    first_at = started_at + import_s + 2
    steps = Steps(first, first_at, last, first_at + 2 * (last - first), 1, True, 2.0)
    return Generation(number, started_at, stopped_at=steps.last_at + noticed_s, steps=steps, **more)


ONE_FAILURE = RunHistory(
    submitted_at=1.0,
    allocated_at=100.0,
    generations=(
        trained(1, 100, 10, 1, 37, 8, saved_at=170.0),
        trained(2, 222, 5, 31, 100, 3, queued_s=29.0, saved_at=367.0, checkpoint="/out/30"),
    ),
    interruptions=(Interruption(Cause.NODE_LOST, "n1", "", 192, 1),),
    ended_at=370.0,
)


def test_each_second_of_a_run_with_one_failure_is_accounted_for():
    account = account_of(ONE_FAILURE, 9999)

    assert (account.wall_s, account.queued_s) == (270, 99)
    assert account.goodput == pytest.approx(200 / 270)
    assert astuple(account.lost_s) == pytest.approx(astuple(LostTime(29, 10, 8, 6, 14, 0, 3)))
    assert account.interruptions[0].restart_s == 6
    figures = [
        (it.wall_s, it.kept_s, it.redone_s, it.waited_s) for it in generation_events(ONE_FAILURE, SPEC, 0)
    ]
    assert figures == [pytest.approx((92, 60, 14, 29)), pytest.approx((178, 140, 0, None))]


def test_the_timeline_puts_the_same_seconds_in_order():
    first, second = timeline_of(ONE_FAILURE, 9999)

    assert [(it.use, round(it.until_at - it.from_at)) for it in (*first.spans, *second.spans)] == [
        *(("start", 10), ("kept", 60), ("redone", 14), ("noticing", 8)),
        *(("restart", 1), ("queue", 29), ("restart", 5), ("kept", 140), ("other", 3)),
    ]
    assert [(it.from_step, it.kept_step, it.last_step) for it in (first, second)] == [
        (0, 30, 37),
        (30, 100, 100),
    ]


def test_a_run_that_shows_no_steps_has_no_kept_time_in_its_timeline_or_its_figures():
    silent = replace(
        ONE_FAILURE, generations=tuple(replace(it, steps=None) for it in ONE_FAILURE.generations)
    )

    assert TimeUse.KEPT not in {span.use for each in timeline_of(silent, 0) for span in each.spans}
    assert [each.kept_s for each in generation_events(silent, SPEC, 0)] == [None, None]


def with_steps(history, **changes):
    generations = tuple(replace(each, steps=replace(each.steps, **changes)) for each in history.generations)
    return replace(history, generations=generations)


def test_steps_whose_numbers_start_again_are_kept_up_to_the_save():
    assert account_of(with_steps(ONE_FAILURE, numbered=False), 0).lost_s.redone == pytest.approx(14)


def test_what_cannot_be_measured_is_unknown():
    unsaved = replace(
        ONE_FAILURE, generations=tuple(replace(it, saved_at=None) for it in ONE_FAILURE.generations)
    )
    silent = replace(
        ONE_FAILURE, generations=tuple(replace(it, steps=None) for it in ONE_FAILURE.generations)
    )

    assert account_of(unsaved, 0).lost_s.saving is None
    assert account_of(with_steps(unsaved, numbered=False), 0).goodput is None
    assert (account_of(silent, 0).goodput, account_of(silent, 0).lost_s) == (None, LostTime(queue=29))
    assert account_of(replace(ONE_FAILURE, submitted_at=None), 0).wall_s is None


def test_a_run_that_fails_loses_its_steps_since_its_last_save():
    history = replace(ONE_FAILURE, generations=ONE_FAILURE.generations[:1], ended_at=192.0)

    assert account_of(history, 0, failed=True).goodput == pytest.approx(60 / 92)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(2, 50), st.integers(0, 9)), min_size=1, max_size=8))
def test_through_any_rollbacks_each_kept_step_counts_once_and_the_parts_make_the_whole(spells):
    generations, at, reached = [], 1000.0, 0
    for number, (back, steps, pause_s) in enumerate(spells, 1):
        before = max(0, reached - back)
        generations.append(trained(number, at, pause_s, before + 1, reached := before + steps, pause_s))
        at = generations[-1].stopped_at + 1
    stops = tuple(Interruption(Cause.CRASH, generation=each.number) for each in generations[:-1])

    account = account_of(RunHistory(1.0, 1000.0, None, 0.0, tuple(generations), stops, ended_at=at), 0)

    assert account.goodput * account.wall_s == pytest.approx(2 * reached)
    assert account.goodput * account.wall_s + sum(filter(None, astuple(account.lost_s))) == pytest.approx(
        at - 1000
    )
    history = RunHistory(1.0, 1000.0, None, 0.0, tuple(generations), stops, ended_at=at)
    spans = [span for each in timeline_of(history, 0) for span in each.spans]
    for use, seconds in ({"kept": 2 * reached} | vars(account.lost_s)).items():
        assert sum(it.until_at - it.from_at for it in spans if it.use == use) == pytest.approx(
            seconds or 0, abs=1e-6
        )
    events = list(generation_events(history, SPEC, 0))
    assert sum(it.kept_s for it in events) / sum(it.wall_s for it in events) == pytest.approx(account.goodput)
