from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spareplan import load_cluster, simulate
from spareplan.planning.inputs.cluster import settle
from spareplan.planning.model.design import PoolDesign, WorkloadDesign, WorkloadGroup
from spareplan.planning.model.layout import lay_out, seat
from spareplan.system.errors import InputError
from spareplan.system.units import DAY
from tests.planning.cluster_files import GPU, TWO_PERCENT, calm_log, cluster_file, planned

RACKS = "cluster: {racks: 16, nodes_per_rack: 18}"
TWO_WORKLOADS = (
    "workloads:",
    "  - {name: job, kind: training, nodes: 208, slice: 16, %s}",
    "  - {name: chat, kind: inference, nodes: 16, nodes_per_replica: 2, spares: 2}",
)


def workloads(keys="restart: 10min"):
    return "\n".join(TWO_WORKLOADS) % keys


def holds(got, truth):
    """With the interval stretched to 99.9%, since there are many of these checks."""
    return got.mean - 1.7 * (got.mean - got.low) <= truth <= got.mean + 1.7 * (got.high - got.mean)


@pytest.fixture
def real_log(shared_data):
    return shared_data / "faults" / "infinitehbd.json"


@pytest.mark.parametrize(
    "keys", ["restart: 1h", "spares: 1", "on_failure: requeue", "checkpoint: {mode: sync, interval: 1h}"]
)
def test_the_simulation_means_by_a_file_what_the_plan_does(tmp_path, keys):
    lines = (RACKS, TWO_PERCENT, f"parts: [{{{GPU}}}]", workloads(keys))
    plan, result = planned(tmp_path, *lines), simulate(cluster_file(tmp_path, *lines), runs=2000)
    for promised, got in zip(plan.workloads, result.workloads, strict=True):
        assert holds(got.coverage, promised.coverage)
        assert holds(got.goodput, promised.goodput or promised.coverage)
        assert got.by_formula.goodput == pytest.approx(promised.goodput or promised.coverage)
        assert got.goodput.mean + sum(vars(got.time_lost).values()) == pytest.approx(1)
    assert result.unavailability == pytest.approx(plan.unavailability, rel=0.01)
    assert result.parts[0].fill_rate == pytest.approx(plan.parts[0].fill_rate, abs=0.01)


@given(
    racks=st.lists(st.integers(1, 12), min_size=1, max_size=6),
    wants=st.lists(
        st.tuples(st.integers(1, 4), st.sampled_from([None, 0, 1]), st.integers(1, 30)), max_size=3
    ),
)
def test_groups_get_the_sets_that_the_formulas_count_and_share_no_node(tmp_path, racks, wants):
    blocks = (f"BlockName=r{index} Nodes=r{index}n[1-{size}]\n" for index, size in enumerate([*racks, 12]))
    (tmp_path / "topology.conf").write_text("".join(blocks))
    (pool,) = settle(
        load_cluster(cluster_file(tmp_path, "cluster: {topology: topology.conf}", TWO_PERCENT))
    ).pools
    wants.sort(key=lambda want: -want[0])
    groups = (
        WorkloadGroup(
            (index,),
            size,
            spares if size > 1 else None,
            extra * (1 if size == 1 or spares is None else size + spares),
        )
        for index, (size, spares, extra) in enumerate(wants)
    )
    design = PoolDesign((), False, tuple(WorkloadDesign(size, 2) for size, _, _ in wants), tuple(groups))
    sizes, seated = seat(pool, design)
    rack_of = np.repeat(np.arange(len(sizes)), sizes)
    nodes = [node for sets in seated for own in sets for node in own]
    assert sizes[: len(racks)] == tuple(racks)
    assert len(set(nodes)) == len(nodes)
    for layout, sets in zip(lay_out(pool, design), seated, strict=True):
        assert sum(node >= pool.nodes for own in sets for node in own) == layout.missing_nodes
        if layout.room.slice == 1:
            assert Counter(Counter(rack_of[list(sets[0])]).values()) == layout.sets
        else:
            assert Counter(map(len, sets)) == layout.sets
            assert all(len(set(rack_of[list(own)])) == 1 for own in sets)


def test_a_replay_gives_the_real_logs_own_figures(tmp_path, real_log, cli):
    fit = cli("fit", real_log, "--nodes", 400, "--json").json
    job = "workloads: [{name: job, kind: training, nodes: 383, spares: 17}]"
    path = cluster_file(tmp_path, "cluster: {racks: 100, nodes_per_rack: 4}", TWO_PERCENT, job)
    result = simulate(path, replay=real_log, runs=20)
    down = result.nodes_down
    assert (down.mean, down.variance) == pytest.approx((fit["nodes_down_mean"], fit["nodes_down_variance"]))
    assert (down.p99, down.max, down.independent_p99) == (31, 35, 17)
    assert result.outages_per_year * result.duration_days / 365 == pytest.approx(582)
    assert result.workloads[0].coverage.mean == pytest.approx(fit["independence"]["held"])


def test_a_replay_of_a_plainly_smaller_fleet_asks_for_its_size(tmp_path, cli):
    rows = "".join(f"n{it % 40},{it},{it + 0.5}\n" for it in range(200))
    (tmp_path / "log.csv").write_text("node,start,end\n" + rows)
    path = cluster_file(tmp_path, "preset: hgx", "cluster: {nodes: 400}")
    command = ("simulate", str(path), "--replay", str(tmp_path / "log.csv"), "--runs", "2")
    refused = cli(*command)
    assert (refused.status, "Give --nodes" in refused.err) == (2, True)
    assert cli(*command, "--nodes", "40").status == 0


def test_a_log_that_names_the_clusters_nodes_is_replayed_on_them_and_any_other_at_random(tmp_path):
    job = "workloads: [{name: job, kind: training, nodes: 6, slice: 3}]"
    path = cluster_file(tmp_path, "cluster: {racks: 2, nodes_per_rack: 4}", TWO_PERCENT, job)

    def coverage(first, second):
        (tmp_path / "log.csv").write_text(f"node,start,end\n{first},0,10\n{second},5,20\n")
        return simulate(path, replay=tmp_path / "log.csv", runs=2000).workloads[0].coverage

    assert (coverage("r1n01", "r1n04").mean, coverage("r1n01", "r2n01").mean) == (0.75, 1)
    assert holds(coverage("a", "b"), 1 - 0.25 * 3 / 7)


def test_resampling_the_real_log_keeps_its_bad_spells(tmp_path, real_log):
    result = simulate(cluster_file(tmp_path, "cluster: {nodes: 400}", f"history: {real_log}"), runs=1000)
    assert result.source == "history"
    assert result.nodes_down.mean == pytest.approx(9.26, rel=0.03)
    assert result.nodes_down.variance == pytest.approx(53.6, rel=0.2)
    assert 29 <= result.nodes_down.p99 <= 33


def test_a_larger_cluster_shares_the_logs_bad_spells_but_not_its_chance_swings(tmp_path, real_log):
    def down(log, nodes):
        history = f"history: {{path: {log}, nodes: {nodes}}}"
        return simulate(cluster_file(tmp_path, "cluster: {nodes: 2000}", history), runs=150).nodes_down

    calm_log(tmp_path)
    bursty, calm = down(real_log, 400), down("faults.csv", 200)
    assert bursty.mean == pytest.approx(5 * 9.26, rel=0.1)
    assert bursty.p99 > 2 * bursty.independent_p99
    assert calm.p99 <= calm.independent_p99 + 3


@pytest.mark.parametrize(
    ("stated", "source"),
    [
        ("", "history"),
        ("node_mtbf: 50d", "history"),
        ("node_repair: 6d", "history"),
        ("repair_distribution: empirical", "fit"),
        ("repair_distribution: lognormal", "fit"),
        ("repeats: {share: 20%, within: 1d}", "fit"),
    ],
)
def test_with_a_history_stated_figures_and_a_kit_count_as_they_do_in_the_plan(tmp_path, stated, source):
    calm_log(tmp_path)
    lines = (
        "cluster: {nodes: 200}",
        f"reliability: {{history: faults.csv, {stated}}}",
        "parts: [{name: gpu, per_node: 4, unit_cost: 9, lead_time: 1h, swap_time: 1h, causes: gpu}]",
    )
    plan, result = planned(tmp_path, *lines), simulate(cluster_file(tmp_path, *lines), runs=200)
    assert result.source == source
    assert result.unavailability == pytest.approx(plan.unavailability, rel=0.05)


def test_every_key_of_the_file_reaches_the_simulation(tmp_path):
    def run(*keys, top=""):
        reliability = f"reliability: {{node_mtbf: 490d, node_repair: 10d, {', '.join(keys)}}}"
        cluster = "cluster: {racks: 16, nodes_per_rack: 18, racks_per_zone: 4}"
        return simulate(cluster_file(tmp_path, cluster, reliability, top), runs=1000)

    usual = run()
    for keys, factor in {
        "ageing: 100%": 1 / np.log(2),
        "bad_batches: {every: 100d, lasts: 10d, share: 50%, factor: 5}": 1.2,
        "rack: {mtbf: 490d, repair: 1h}": 2,
        "zone: {mtbf: 49d, repair: 1h}": 11,
        "repeats: {share: 50%, within: 1d}": 1,
    }.items():
        assert run(keys).outages_per_year == pytest.approx(factor * usual.outages_per_year, rel=0.04), keys
    assert run("bursts: {every: 60d, lasts: 1d, share: 50%}").nodes_down.p99 > 2 * usual.nodes_down.p99
    assert run(top="crew: {size: 1, hands_on: 1d}").crew.mean_wait_s > DAY / 2


def test_each_stress_costs_goodput_and_each_other_policy_moves_it_the_right_way(tmp_path):
    path = cluster_file(tmp_path, RACKS, TWO_PERCENT, f"parts: [{{{GPU}}}]", workloads("spares: 1"))
    result = simulate(path, runs=500, stress="all", compare=["all", "wait"])
    changes = {case.name: case.workloads[0].goodput_change for case in (*result.stresses, *result.policies)}
    assert changes.pop("shrink").low > 0
    assert list(changes) == ["bad-batch", "doubled-lead-times", "lost-rack", "requeue", "sync"]
    assert all(change.high < 0 for change in changes.values())
    assert any("wait is left out" in note for note in result.notes)


def test_a_run_takes_its_length_over_the_goodput_even_past_the_duration(tmp_path):
    path = cluster_file(tmp_path, RACKS, TWO_PERCENT, workloads("run_length: 2y"))
    got = simulate(path, runs=500, duration="30d").workloads[0]
    assert holds(got.finish.days, 730 / got.by_formula.goodput)
    assert 730 < got.finish.median_days < got.finish.p95_days


def test_one_long_run_takes_its_interval_from_its_years_and_one_short_run_has_none(tmp_path):
    path = cluster_file(tmp_path, RACKS, TWO_PERCENT, workloads())
    long, short = (simulate(path, runs=1, duration=duration).workloads[0] for duration in ("400y", "1y"))
    assert holds(long.goodput, long.by_formula.goodput)
    assert (long.goodput.high - long.goodput.low < 0.01, long.spread.periods) == (True, 400)
    assert (short.goodput.low, short.goodput.high, short.verdict) == (0, 1, "unclear")


def test_runs_that_met_no_shortfall_do_not_prove_that_there_is_none(tmp_path):
    path = cluster_file(tmp_path, RACKS, TWO_PERCENT, workloads())
    few, many = (simulate(path, runs=runs, duration="1min").workloads[0] for runs in (3, 3000))
    assert (few.coverage.mean, few.coverage.low, few.goodput.low, few.verdict) == (1, 0, 0, "unclear")
    assert many.verdict == "met"


def test_a_run_that_an_ageing_fleet_will_never_finish_is_given_up(tmp_path):
    ageing = "reliability: {node_mtbf: 490d, node_repair: 10d, ageing: 100%}"
    path = cluster_file(tmp_path, RACKS, ageing, workloads("run_length: 6y"))
    finish = simulate(path, runs=5).workloads[0].finish
    assert (finish.finished, finish.days, finish.median_days) == (0, None, None)


def test_shortfalls_of_a_lone_node_last_as_long_as_its_repairs(tmp_path):
    job = "workloads: [{name: job, kind: training, nodes: 1}]"
    result = simulate(
        cluster_file(tmp_path, "cluster: {nodes: 1}", TWO_PERCENT, job), duration="20y", runs=500
    )
    got = result.workloads[0].shortfalls
    assert got.per_year == pytest.approx(365 / 500, rel=0.04)
    assert (got.median_s, got.p95_s) == pytest.approx((np.log(2) * 10 * DAY, np.log(20) * 10 * DAY), rel=0.06)
    assert result.missed_targets == ("job fits 98% of the time, under its 99%.",)


@pytest.mark.parametrize(
    ("job", "more", "said"),
    [
        ("nodes: 289", "", "needs 289 nodes, but the cluster of 288 nodes has room for only 288"),
        ("nodes: 272, slice: 16", "", "needs 17 slices of 16 nodes, but .* only 16"),
        (
            "nodes: 64, run_length: 900y",
            "",
            "too long for 'job' to finish: it must be expected to end within",
        ),
        ("nodes: 288, run_length: 1y", "", "has all its nodes only 0.297% of the time"),
        ("nodes: 250, run_length: 9d, checkpoint: {interval: 40d}", "", "fails every 47 h, and needs 40 d"),
        ("nodes: 64", "crew: {size: 2}", "a crew of 2 can never keep up: repairs take 5.88 people"),
    ],
)
def test_an_impossible_request_is_refused_with_its_cause_and_its_line(tmp_path, job, more, said):
    path = cluster_file(
        tmp_path, RACKS, TWO_PERCENT, f"workloads: [{{name: job, kind: training, {job}}}]", more
    )
    with pytest.raises(InputError, match=said) as refused:
        simulate(path)
    assert refused.value.line == (5 if more else 4)
