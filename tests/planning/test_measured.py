"""Measured restart and recovery times go back into the plan."""

from dataclasses import replace
from datetime import timedelta

import pytest

from spareplan.fleet.figures import Origin
from spareplan.history.run_figures import crash_figures
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import GenerationEvent, RunEvent, node_down, node_up
from spareplan.report.sites import recoveries_table
from spareplan.spec.sites import RecoveryTier
from spareplan.system.ranges import Range
from spareplan.system.units import DAY
from tests.planning.cluster_files import TWO_PERCENT, cluster_file, planned
from tests.recovery.drills.records import NOW, recorded

HOUR = 3600
CLUSTER = ("cluster: {racks: 8, nodes_per_rack: 18}", TWO_PERCENT)
JOB = "{name: job, kind: training, nodes: 32, slice: 16"
WORKLOADS = f"workloads: [{JOB}}}, {{name: chat, kind: inference, nodes: 4}}]"
SITES = "sites: {primary: {region: a}, standby: {region: b}, at_stake: {revenue_per_year: 50M}"
TWO_SITES = (*CLUSTER, WORKLOADS, SITES + "}", "objectives: {training: {recovery: 7h}}")


def row(plan, name):
    return next((each for each in plan.assumptions if each.name == name), None)


def recoveries(plan, tier=RecoveryTier.WARM_STANDBY):
    return {each.workload: each.recovery_s for each in plan.sites.of(tier).workloads}


def journal_of_swaps(path, *seconds, between=("swap",)):
    events = []
    for index, took in enumerate(seconds):
        at = NOW.timestamp() - HOUR * (len(seconds) - index)
        kinds = [("lose", at), *((kind, at + took / 2) for kind in between), ("start", at + took)]
        events += [RunEvent(kind=kind, run="run-1", text="", key=at, at=when) for kind, when in kinds]
    JournalDatabase(path).add(events)


def test_a_measured_restart_replaces_the_assumed_one_and_shows_its_date_and_count(tmp_path):
    before = planned(tmp_path, *CLUSTER, WORKLOADS)
    recorded(tmp_path, "node-swap", job=1500, days_ago=9)
    recorded(tmp_path, "node-swap", job=2100, days_ago=2)
    plan = planned(tmp_path, *CLUSTER, WORKLOADS)
    restart = row(plan, "job: restart")
    assert (restart.value, restart.origin, plan.checkpoints[0].restart_s) == ("30 min", Origin.MEASURED, 1800)
    assert restart.source == (
        f"2 records in drill-records, the last of {NOW - timedelta(2):%F}, on production; "
        "a drill leaves out the time to notice a failure"
    )
    assert plan.workloads[0].goodput < before.workloads[0].goodput


def test_only_the_newest_five_count(tmp_path):
    recorded(tmp_path, "node-swap", job=9000, days_ago=100)
    for days_ago in range(1, 6):
        recorded(tmp_path, "node-swap", job=120, days_ago=days_ago)
    assert planned(tmp_path, *CLUSTER, WORKLOADS).checkpoints[0].restart_s == 120


@pytest.mark.parametrize(("canary", "restart_s"), [(2, 600), (900, 900)])
def test_a_canary_can_raise_the_restart_and_never_lowers_it(tmp_path, canary, restart_s):
    recorded(tmp_path, "node-swap", "beside", canary=canary)
    plan = planned(tmp_path, *CLUSTER, WORKLOADS)
    assert plan.checkpoints[0].restart_s == restart_s
    assert row(plan, "A swap, before the checkpoint is loaded").origin is Origin.MEASURED


def test_pretend_rehearsals_and_other_clusters_never_reach_the_plan(tmp_path):
    before = planned(tmp_path, *TWO_SITES)
    recorded(tmp_path, "node-swap", "pretend", job=5000, canary=5000)
    recorded(tmp_path, "lose-site", "pretend", "failed", job=99 * HOUR, chat=1)
    recorded(tmp_path, "lose-site", cluster="another", job=1, chat=1)
    assert planned(tmp_path, *TWO_SITES) == before


def test_a_stated_value_wins_and_the_plan_says_when_a_measurement_contradicts_it(tmp_path):
    recorded(tmp_path, "node-swap", job=1800)
    recorded(tmp_path, "lose-site", job=9 * HOUR, chat=1.5 * HOUR)
    stated = SITES + ", tiers: {warm_standby: {recovery: [1h, 2h]}}}"
    plan = planned(tmp_path, *CLUSTER, f"workloads: [{JOB}, restart: 5min}}]", stated)
    assert (plan.checkpoints[0].restart_s, recoveries(plan)) == (300, {"job": Range(HOUR, 2 * HOUR)})
    assert "a restart of 5 min, but it took 30 min" in plan.notes[0]
    assert "a recovery of 60 min–2 h, but job took 9 h" in plan.notes[1]
    agreeing = planned(tmp_path, *CLUSTER, f"workloads: [{JOB}, restart: 28min}}]")
    assert not [note for note in agreeing.notes if "took" in note]


def test_a_measured_recovery_counts_for_its_workload_in_the_tier_in_place(tmp_path):
    before = planned(tmp_path, *TWO_SITES)
    recorded(tmp_path, "lose-site", "real", job=8 * HOUR, days_ago=50)
    recorded(tmp_path, "lose-site", job=10 * HOUR)
    plan = planned(tmp_path, *TWO_SITES)
    assert recoveries(plan) == {"job": Range(8 * HOUR, 10 * HOUR), "chat": recoveries(before)["chat"]}
    assert [each.recovery_measured for each in plan.sites.of(RecoveryTier.WARM_STANDBY).workloads] == [
        True,
        False,
    ]
    assert [row[4] for row in recoveries_table(plan.sites).rows[::2]] == [
        "8–10 h (measured): MISSED",
        "2–6 h",
    ]
    assert recoveries(plan, RecoveryTier.ACTIVE_ACTIVE) == recoveries(before, RecoveryTier.ACTIVE_ACTIVE)
    assert row(plan, "Warm standby: recovery").origin is Origin.ASSUMED
    assert (len(before.sites.missed_objectives), len(plan.sites.missed_objectives)) == (0, 1)
    losses = [
        each.sites.of(RecoveryTier.WARM_STANDBY).expected_loss_per_year.total for each in (before, plan)
    ]
    assert losses[0] < losses[1]

    recorded(tmp_path, "lose-site", chat=30)
    whole = row(planned(tmp_path, *TWO_SITES), "Warm standby: recovery")
    assert (whole.value, whole.origin) == ("30 s–10 h", Origin.MEASURED)


def test_a_rehearsal_beside_production_counts_only_when_it_was_slower_than_planned(tmp_path):
    recorded(tmp_path, "lose-site", "beside", job=HOUR, days_ago=50)
    recorded(tmp_path, "lose-site", "beside", job=9 * HOUR, chat=1)
    plan = planned(tmp_path, *TWO_SITES)
    assert recoveries(plan) == {"job": Range(9 * HOUR, 9 * HOUR), "chat": Range(2 * HOUR, 6 * HOUR)}
    assert "beside production" in row(plan, "Warm standby: recovery of job").source


@pytest.mark.parametrize("outcome", ["failed", "abandoned", "unknown"])
def test_a_drill_that_did_not_pass_can_raise_a_time_and_never_lowers_one(tmp_path, outcome):
    recorded(tmp_path, "node-swap", "live", outcome, job=5)
    recorded(tmp_path, "lose-site", "live", outcome, job=9 * HOUR, chat=4)
    plan = planned(tmp_path, *TWO_SITES)
    assert plan.checkpoints[0].restart_s == 600
    assert recoveries(plan) == {"job": Range(9 * HOUR, 9 * HOUR), "chat": Range(2 * HOUR, 6 * HOUR)}


def test_a_failed_drill_and_an_unreadable_record_are_noted(tmp_path):
    recorded(tmp_path, "lose-site", "beside", "failed")
    (tmp_path / "drill-records" / "cut.json").write_text('{"version": 1,')
    notes = planned(tmp_path, *TWO_SITES).notes
    assert "cut.json" in notes[0]
    assert notes[1].startswith("The standby failed its last test")


@pytest.mark.parametrize(("engine", "restart_s"), [("slurm", 800), ("kubernetes", 800), ("local", 600)])
def test_a_file_of_a_live_cluster_takes_the_journal_that_its_runs_keep(
    tmp_path, monkeypatch, engine, restart_s
):
    monkeypatch.setenv("SPAREPLAN_STATE_DIR", str(tmp_path / "state"))
    journal_of_swaps(tmp_path / "state" / "journal.sqlite", 700, 800, 900)
    cluster = f"cluster: {{racks: 8, nodes_per_rack: 18, engine: {engine}}}"
    assert planned(tmp_path, cluster, TWO_PERCENT, WORKLOADS).checkpoints[0].restart_s == restart_s


@pytest.mark.parametrize(("outages", "is_fitted"), [(2, False), (140, True)])
def test_a_journal_that_only_runs_kept_never_makes_failures_seem_rarer(tmp_path, outages, is_fitted):
    starts = {f"n{it}": NOW.timestamp() - 100 * DAY * (it + 1) / outages for it in range(outages)}
    JournalDatabase(tmp_path / "journal.sqlite").add(
        event for node, at in starts.items() for event in (node_down(node, "", at), node_up(node, at + HOUR))
    )
    plan = planned(tmp_path, "preset: nvl72", CLUSTER[0], "history: journal.sqlite", WORKLOADS)
    assert plan.pools[0].node_mtbf_days == pytest.approx(102 if is_fitted else 490, rel=0.05)


def test_a_file_that_names_no_scheduler_takes_only_a_journal_that_it_names(tmp_path, monkeypatch):
    monkeypatch.setenv("SPAREPLAN_STATE_DIR", str(tmp_path / "state"))
    journal_of_swaps(tmp_path / "state" / "journal.sqlite", 700, 800, 900)
    assert planned(tmp_path, *CLUSTER, WORKLOADS).checkpoints[0].restart_s == 600
    restart = row(planned(tmp_path, *CLUSTER, WORKLOADS, "state_dir: state"), "job: restart")
    assert (restart.value, restart.source[:25]) == ("13.3 min", "3 swaps in journal.sqlite")


@pytest.mark.parametrize(
    ("seconds", "between"), [((700, 800), ("swap",)), ((700, 800, 900), ("wait", "swap"))]
)
def test_too_few_swaps_and_those_that_waited_for_a_node_tell_nothing(tmp_path, seconds, between):
    journal_of_swaps(tmp_path / "journal.sqlite", *seconds, between=between)
    assert planned(tmp_path, *CLUSTER, WORKLOADS, "state_dir: .").checkpoints[0].restart_s == 600


def journal_of_runs(path, name, *causes, **figures):
    """Each generation ran for a day on 10 nodes, and training went on 8 + 22 s after its last step."""
    measured = {
        "run": "run-1",
        "name": name,
        "workers": 10,
        "ran_s": 24 * HOUR,
        "noticing_s": 8,
        "restart_s": 22,
        **figures,
    }
    events = [
        GenerationEvent(generation=number, cause=cause, text="", at=1e9 + number, key=number, **measured)
        for number, cause in enumerate(causes, 1)
    ]
    JournalDatabase(path).add(events, [])


@pytest.mark.parametrize(
    ("name", "causes", "restart_s"),
    [
        ("job", ["node-lost", "bad-node", "node-lost"], 30),
        ("job", ["node-lost", "node-lost", "drain", "hang"], 600),
        ("another", ["node-lost"] * 3, 600),
    ],
)
def test_the_restarts_of_a_jobs_own_runs_replace_the_assumed_time(tmp_path, name, causes, restart_s):
    journal_of_runs(tmp_path / "journal.sqlite", name, *causes)
    assert planned(tmp_path, *CLUSTER, WORKLOADS, "state_dir: .").checkpoints[0].restart_s == restart_s


CRASHING = ("crash", "hang", "crash", "node-lost", "drain", None)


@pytest.mark.parametrize(("name", "restart"), [("job", "30 s"), ("another", "10 min")])
def test_crashes_that_no_fault_log_shows_shorten_the_interval_and_lower_the_goodput(tmp_path, name, restart):
    before = planned(tmp_path, *CLUSTER, WORKLOADS).checkpoints[0]
    journal_of_runs(tmp_path / "journal.sqlite", name, *CRASHING)
    plan = planned(tmp_path, *CLUSTER, WORKLOADS, "state_dir: .")
    rate, after = row(plan, "job: one node's time between crashes"), plan.checkpoints[0]
    assert (rate.value, rate.origin) == ("20 d", Origin.MEASURED)
    assert row(plan, "job: restart after a crash").value == restart
    assert after.failures_per_year == pytest.approx(before.failures_per_year + 365 * 32 / 20)
    assert after.recommended.interval_s < before.recommended.interval_s / 4
    assert after.recommended.goodput < before.recommended.goodput


def test_a_stated_crash_rate_stands_and_the_measured_one_is_noted(tmp_path):
    journal_of_runs(tmp_path / "journal.sqlite", "job", *CRASHING)
    plan = planned(tmp_path, *CLUSTER, f"workloads: [{JOB}, crash_mtbf: 200d}}]", "state_dir: .")
    assert row(plan, "job: one node's time between crashes").origin is Origin.GIVEN
    assert any("crash_mtbf of 200 d, but it was 20 d" in note for note in plan.notes)


@pytest.mark.parametrize("figures", [{"ran_s": 60}, {"restart_s": None}], ids=["a trial", "a broken script"])
def test_runs_that_never_got_going_give_no_crash_rate(tmp_path, figures):
    journal_of_runs(tmp_path / "journal.sqlite", "job", *CRASHING, **figures)
    plan = planned(tmp_path, *CLUSTER, WORKLOADS, "state_dir: .")
    assert row(plan, "job: one node's time between crashes") is None


def test_a_trial_gives_no_crash_rate_to_the_job_that_stands_in_for_a_whole_pool(tmp_path):
    journal_of_runs(tmp_path / "journal.sqlite", "trial", *CRASHING, ran_s=HOUR)
    before, after = (planned(tmp_path, *CLUSTER, *more).workloads[0] for more in ((), ("state_dir: .",)))
    assert after.goodput == before.goodput


def test_a_small_trial_under_a_jobs_name_does_not_shorten_its_restart(tmp_path):
    journal_of_runs(tmp_path / "journal.sqlite", "job", *["node-lost"] * 3, workers=2)
    assert planned(tmp_path, *CLUSTER, WORKLOADS, "state_dir: .").checkpoints[0].restart_s == 600


def test_a_run_that_shows_no_steps_does_not_make_crashes_seem_rarer(tmp_path):
    journal = tmp_path / "journal.sqlite"
    journal_of_runs(journal, "job", *CRASHING)
    journal_of_runs(journal, "job", *CRASHING, run="run-2", noticing_s=None, restart_s=None)
    plan = planned(tmp_path, *CLUSTER, WORKLOADS, "state_dir: .")
    assert row(plan, "job: one node's time between crashes").value == "20 d"


def test_a_crash_counts_once_though_it_took_several_starts_to_train_again():
    generations = [
        GenerationEvent(run="a", generation=number, workers=1, ran_s=1, cause="crash", text="", **figures)
        for number, figures in enumerate([{"noticing_s": 8}, {}, {"restart_s": 22}, {"noticing_s": 8}], 1)
    ]
    assert crash_figures(generations[:3]).crashes == crash_figures(generations).crashes == 1
    assert crash_figures([*generations[:2], replace(generations[2], restart_s=None)]).crashes == 0


def test_a_job_whose_runs_took_their_nodes_anew_is_charged_for_it(tmp_path):
    before = planned(tmp_path, *CLUSTER, WORKLOADS)
    journal_of_runs(tmp_path / "journal.sqlite", "job", "node-lost", "renewal", None)
    plan = planned(tmp_path, *CLUSTER, WORKLOADS, "state_dir: .")
    assert row(plan, "job: getting spares back").origin is Origin.MEASURED
    assert plan.budget.per_year > before.budget.per_year


def test_the_terminal_shows_what_was_measured(tmp_path, cli):
    recorded(tmp_path, "node-swap", job=1800)
    out = cli("plan", cluster_file(tmp_path, *CLUSTER, WORKLOADS)).out
    assert "Measured: job: restart, 30 min (1 record in drill-records" in out
