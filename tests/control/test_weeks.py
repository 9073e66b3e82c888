"""The fleet's weeks, against journals whose true figures are known."""

from dataclasses import replace
from datetime import UTC, date, datetime

import pytest

from spareplan.control.supervisor.account import account_of, generation_events
from spareplan.control.weeks import FailureCost, read_weeks
from spareplan.engines.runs.catalog import FolderRun
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import DRILL_CAUSE, GenerationEvent, PartEvent, WatchSpan, node_down, node_up
from spareplan.planning.inputs.cluster import settle
from spareplan.planning.plan import plan_from
from spareplan.spec.loading import load_cluster
from spareplan.system.units import DAY, HOUR
from spareplan.web.track_record import read_track_record
from tests.web.past import a_finished_run, run_history
from tests.web.scenes import cluster_file

MONDAY = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
NOW = MONDAY + 24 * DAY
NODE_HOUR = 4 * 2.5


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    file = cluster_file(tmp_path_factory.mktemp("weeks"), more="costs: {gpu_hour: 2.5}\n")
    return (inputs := settle(load_cluster(file))), plan_from(inputs)


@pytest.fixture
def journal(tmp_path):
    return JournalDatabase(tmp_path / "journal.sqlite")


def day(number):
    return MONDAY + number * DAY


def generation(number, first_day, last_day, workers, kept_s, run="a", **more):
    ran_s = (last_day - first_day) * DAY
    figures = {"workers": workers, "ran_s": ran_s, "wall_s": ran_s, "kept_s": kept_s}
    return GenerationEvent(
        run=run, generation=number, text="", at=day(last_day), key=number, **figures, **more
    )


def test_a_week_without_evidence_is_unknown_and_a_watched_one_without_failures_costs_nothing(
    journal, planned
):
    assert read_weeks(journal, [], planned, NOW, 4).overall.cost == FailureCost()
    journal.add(
        [node_down("n1", "GPU", day(1)), node_up("n1", day(2))], [WatchSpan("w", day(7), day(14), 54)]
    )

    unwatched, watched, *_ = read_weeks(journal, [], planned, NOW, 4).weeks

    assert (unwatched.first_day, unwatched.last_day) == (date(2026, 3, 2), date(2026, 3, 8))
    assert (unwatched.goodput, unwatched.outages, unwatched.interruptions) == (None, None, None)
    assert unwatched.cost == unwatched.planned_cost == FailureCost()
    assert (watched.goodput, watched.outages, watched.cost) == (None, 0, FailureCost(nodes_out=0, total=0))
    assert not watched.cost_is_complete
    assert watched.planned_cost.total == pytest.approx(54 * 168 * planned[1].unavailability * NODE_HOUR)


def test_an_outage_costs_each_week_the_hours_of_it_that_were_watched(journal, planned):
    outages = {"across": (6, 9), "from before": (-30, 1), "drill": (1, 2)}
    for node, (first, last) in outages.items():
        journal.add(
            [node_down(node, DRILL_CAUSE if node == "drill" else "GPU", day(first)), node_up(node, day(last))]
        )
    journal.add([node_down("still", "GPU", day(-9))], [WatchSpan("w", day(-40), day(10), 54)])

    fleet = read_weeks(journal, [], planned, NOW, 4)

    assert [(it.outages, it.down_node_s) for it in fleet.weeks] == [
        (1, 9 * DAY),
        (0, 5 * DAY),
        *[(None, None)] * 2,
    ]
    assert fleet.weeks[1].cost.nodes_out == pytest.approx(5 * 24 * NODE_HOUR)
    assert fleet.weeks[1].planned_outages == pytest.approx(fleet.weeks[0].planned_outages * 3 / 7)
    assert [node.name for node in fleet.nodes] == ["still", "across", "from before"]


def test_lost_work_falls_in_the_week_of_its_failure_and_runs_count_by_their_workers(journal, planned):
    crash = {"cause": "crash", "noticing_s": HOUR, "redone_s": 5 * HOUR}
    journal.add(
        [
            generation(1, 0, 10, 30, 10 * DAY - 6 * HOUR, **crash),
            generation(2, 10, 14, 30, 4 * DAY),
            generation(1, 7, 14, 10, 7 * DAY, run="b"),
            generation(1, 14, 20, 10, None, run="shows no steps"),
        ]
    )

    fleet = read_weeks(journal, [], planned, NOW, 4)

    assert [it.goodput for it in fleet.weeks] == [1, pytest.approx(1 - 30 * 6 / (40 * 168)), None, None]
    assert [it.interruptions for it in fleet.weeks] == [0, 1, 0, None]
    assert fleet.weeks[1].cost.lost_work == pytest.approx(30 * 6 * NODE_HOUR)
    assert fleet.weeks[1].planned_cost.lost_work == pytest.approx(
        40 * 168 * NODE_HOUR * (1 - fleet.planned_goodput)
    )
    assert any("1 run does not show" in note for note in fleet.notes)
    without_prices = read_weeks(journal, [], None, NOW, 4)
    assert (without_prices.overall.goodput, without_prices.overall.cost) == (
        fleet.overall.goodput,
        FailureCost(),
    )


def test_parts_count_from_the_first_record_of_the_kit(journal, planned):
    part = planned[1].parts[0]
    used = PartEvent(
        kind="part-used", part=part.name, quantity=2, node="", note="", stated=0, text="", at=day(8)
    )
    journal.add([used, generation(1, 0, 21, 1, 21 * DAY)], [WatchSpan("w", day(0), NOW, 54)])

    fleet = read_weeks(journal, [], planned, NOW, 4)

    assert [it.cost.parts for it in fleet.weeks] == [None, 2 * part.unit_cost, 0, 0]
    assert [it.cost_is_complete for it in fleet.weeks] == [False, True, True, False]


@pytest.mark.parametrize("journalled", [0, 2, 4])
def test_one_run_gives_the_fleet_its_own_goodput_however_much_of_it_is_journalled(
    tmp_path, journal, journalled
):
    folder, history = a_finished_run(tmp_path, None), run_history(day(7) - 5 * HOUR)
    if journalled == 2:
        running = replace(history.generations[-1], stopped_at=None)
        history = replace(history, generations=(*history.generations[:-1], running), ended_at=None)
    folder.write_history(history)
    journal.add(list(generation_events(history, folder.spec(), history.written_at))[:journalled])

    fleet = read_weeks(journal, [FolderRun(folder)] * (journalled < 4), None, NOW, 4)

    assert fleet.overall.goodput == pytest.approx(account_of(history, history.written_at).goodput)
    assert [it.interruptions for it in fleet.weeks] == [2, 1, None, None]


def test_planned_work_on_many_nodes_is_no_failure_here_as_on_the_dashboard(journal, planned):
    outages = [(f"n{number}", "Firmware upgrade", 3) for number in range(6)]
    outages += [("n7", "GPU fell off the bus", 3), ("n8", "Maintenance", 9)]
    for node, cause, first in outages:
        journal.add([node_down(node, cause, day(first)), node_up(node, day(first + 0.5))])
    journal.add([], [WatchSpan("w", day(0), NOW, 54)])

    overall = read_weeks(journal, [], planned, NOW, 4).overall

    assert (overall.outages, overall.down_node_s) == (2, DAY)
    assert read_track_record(journal.path, planned[1]).happened.outages == 2
    assert read_track_record(journal.path, planned[1], ["maintenance"]).happened.outages == 1
