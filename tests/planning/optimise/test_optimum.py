import pytest

import spareplan
from spareplan.planning.inputs.cluster import settle
from spareplan.planning.model.simulation_evaluator import SimulationOptions
from spareplan.planning.optimise.optimum import optimise
from spareplan.simulation.workers import Threads
from spareplan.spec.loading import load_cluster
from spareplan.system.errors import InputError
from spareplan.system.units import DAY, HOURS_PER_YEAR
from tests.planning.cluster_files import GPU, TODAY, TWO_PERCENT, advice, calm_log, cluster_file

POOL = ("cluster: {nodes: 80}", TWO_PERCENT)


def job(more=""):
    return f"workloads: [{{name: job, kind: training, nodes: 60, {more}}}]"


def optimised(folder, *lines, runs=100):
    return spareplan.plan(cluster_file(folder, *lines), as_of=TODAY, optimise=True, runs=runs, threads=1)


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    return optimised(tmp_path_factory.mktemp("pool"), *POOL, job(), runs=1000).optimisation


def test_the_yearly_cost_is_what_finance_would_add_up(pool):
    (chosen,), cost = pool.workloads, pool.cost_per_year
    assert cost.spare_nodes == pytest.approx(chosen.spares * 300_000 / 5)
    assert cost.lost_training == pytest.approx((1 - chosen.goodput.mean) * 60 * 8 * 3.25 * HOURS_PER_YEAR)
    assert cost.total.mean == pytest.approx(cost.spare_nodes + cost.kit + cost.lost_training + cost.downtime)


def test_a_spare_that_pays_for_itself_is_held_though_the_target_does_not_need_it(pool):
    assert (pool.verdict, pool.workloads[0].spares) == ("confirmed", 5)
    assert "spare" not in pool.baseline.change
    assert pool.baseline.saving_per_year.mean >= 0


def test_every_runner_up_is_dearer_or_misses_a_target(pool):
    assert {"1 more spare for job", "1 fewer spare for job"} < {rival.change for rival in pool.runners_up}
    assert all(rival.verdict == "misses" or rival.extra_cost_per_year.mean >= 0 for rival in pool.runners_up)


def test_along_the_frontier_more_outlay_buys_more_goodput(pool):
    outlays, goodputs = zip(*((point.outlay_per_year, point.goodput) for point in pool.frontier), strict=True)
    assert len(outlays) > 3
    assert list(outlays) == sorted(outlays)
    assert list(goodputs) == sorted(goodputs)
    assert not pool.frontier[0].meets_targets
    assert min(pool.frontier, key=lambda point: point.cost_per_year).change == ""


@pytest.mark.parametrize(("side", "spares"), [("below", 6), ("above", 4)])
def test_past_a_reported_flip_the_search_really_decides_otherwise(tmp_path, pool, side, spares):
    flip = getattr(next(row for row in pool.sensitivities if row.name == "Node MTBF"), side)
    mtbf = f"{490 * flip.factor**1.3:.0f}d"
    then = optimised(tmp_path, POOL[0], TWO_PERCENT.replace("490d", mtbf), job(), runs=1000)
    assert then.optimisation.workloads[0].spares == spares
    assert f"1 {'more' if spares > 5 else 'fewer'} spare for job" in flip.then


def test_a_stated_interval_and_spares_are_only_where_the_search_starts(tmp_path):
    plan = optimised(tmp_path, *POOL, job("spares: 15, checkpoint: {interval: 1d, mode: sync}"))
    (saves,), (chosen,) = plan.checkpoints, plan.optimisation.workloads
    assert chosen.spares == plan.spares[0].spares == plan.spares[0].planned_spares < 8
    assert saves.planned.interval_s == saves.recommended.interval_s == chosen.interval_s < DAY / 4
    assert saves.planned.mode == "sync"
    assert advice(plan, "spares")[0].worth_per_year > 0 < advice(plan, "checkpoint")[0].worth_per_year


@pytest.mark.parametrize(
    ("stock", "kit", "holds"),
    [
        (", stock: 9", "", lambda part: (part.stock, part.to_buy) == (9, 0)),
        ("", "kit: {budget: 40000}", lambda part: part.stock == 1),
        ("", "kit: {fill_rate: 99.99%}", lambda part: part.fill_rate >= 0.9999),
        ("", "", lambda part: part.stock > 1 and part.fill_rate < 0.9999),
    ],
)
def test_the_kit_keeps_the_stock_budget_and_fill_rate_of_the_file(tmp_path, stock, kit, holds):
    assert holds(optimised(tmp_path, *POOL, job(), f"parts: [{{{GPU}{stock}}}]", kit).parts[0])


def test_a_target_that_no_design_meets_is_named_with_the_best_reached(tmp_path):
    plan = optimised(tmp_path, *POOL, job("min_goodput: 99.9%"))
    found = plan.optimisation
    assert (found.verdict, plan.recommendations[0].kind) == ("infeasible", "warning")
    assert found.misses[0].startswith("At best job has a goodput of 99.6")
    assert found.workloads[0].coverage.low > 0.99
    assert found.workloads[0].spares < 10
    assert plan.missed_targets


def test_spares_that_must_be_bought_are_told_apart_from_what_the_cluster_delivers_today(tmp_path):
    plan = optimised(tmp_path, "cluster: {nodes: 62}", TWO_PERCENT, job())
    assert plan.missing_nodes == plan.optimisation.workloads[0].spares - 2
    assert plan.workloads[0].coverage == pytest.approx(0.87, abs=0.03)
    assert plan.optimisation.workloads[0].coverage.low > 0.99
    assert advice(plan, "shortfall")


def test_a_slice_that_gets_less_from_the_racks_is_chosen_where_its_spares_cost_less(tmp_path):
    sizes = job("slice: [1, 10], speed_by_slice: {1: 88%, 10: 100%}")
    lines = ("cluster: {racks: 9, nodes_per_rack: 11}", "costs: {node: 3000000}", TWO_PERCENT, sizes)
    plan = optimised(tmp_path, *lines)
    assert plan.spares[0].slice == plan.workloads[0].slice_choice.size == 1
    assert advice(plan, "slice")[0].decision == "Run job in slices of 1 node."
    assert "they cost more all the same" in advice(plan, "slice")[0].reason


@pytest.mark.parametrize("factor", [1, 2])
def test_a_fitted_input_says_whether_its_log_allows_the_flip(tmp_path, factor):
    calm_log(tmp_path, nodes=40, days=200)
    chat = "workloads: [{name: chat, kind: inference, nodes: 30, downtime_cost_per_hour: 50000}]"
    reliability = f"reliability: {{history: faults.csv, failure_rate_factor: {factor}}}"
    found = optimised(tmp_path, "cluster: {nodes: 40}", reliability, chat).optimisation
    flips = {row.name: [flip for flip in (row.below, row.above) if flip] for row in found.sensitivities}
    assert any(flip.within_interval for flip in flips["Node MTBF"])
    assert not any(flip.within_interval for flip in flips["Price of a node"])
    assert not flips["Worth of a GPU-hour"]


def test_a_bursty_log_does_not_make_the_least_change_of_rates_look_like_a_flip(tmp_path, shared_data):
    history = f"reliability: {{history: {shared_data / 'faults' / 'infinitehbd.json'}}}"
    work = "workloads: [{name: job, kind: training, nodes: 368}]"
    found = optimised(tmp_path, "cluster: {nodes: 400}", history, work, runs=200).optimisation
    assert min(row.margin for row in found.sensitivities if row.name.startswith("Node ")) > 0.03


def test_a_crew_that_can_never_keep_up_is_refused_as_by_simulate(tmp_path):
    with pytest.raises(InputError, match="can never keep up"):
        optimised(tmp_path, *POOL, job(), "crew: {size: 1}")


def test_a_long_run_length_is_not_played_out_for_every_design(tmp_path):
    lengths = []

    class Watching(Threads):
        def run(self, batches, progress):
            lengths.extend(batch.scenario.workloads[0].run_length_s for batch in batches)
            return super().run(batches, progress)

    inputs = settle(load_cluster(cluster_file(tmp_path, *POOL, job("run_length: 40y"))))
    optimise(inputs, SimulationOptions(runs=20, workers=Watching(1)))
    assert set(lengths) == {None}
