"""Crashes that take no node out, and the renewals of a job that stays in one allocation."""

import math

import numpy as np
import pytest

import spareplan
from spareplan.formulas import failures
from tests.planning.cluster_files import TWO_PERCENT, cluster_file, planned

DAY = 86_400
SAVES = "checkpoint: {interval: 30min, stall: 10s, persist: 0s, mode: sync}"


def lines(job, cluster="{nodes: 80}"):
    return f"cluster: {cluster}", TWO_PERCENT, f"workloads: [{{name: job, kind: training, {job}}}]"


def simulated(folder, *text):
    return spareplan.simulate(cluster_file(folder, *text), runs=300).workloads[0]


@pytest.mark.parametrize(
    "job",
    [
        "nodes: 64, crash_mtbf: 20d",
        "nodes: 64, crash_mtbf: 10d, crash_restart: 1h, restart: 1min",
        "nodes: 80, crash_mtbf: 20d, when_short: shrink",
        "nodes: 64, spares: 2, one_allocation: true, restart: 2h, crash_mtbf: 100d",
    ],
)
def test_formulas_and_simulation_agree(tmp_path, job):
    result = simulated(tmp_path, *lines(f"{job}, {SAVES}"))
    margin = 0.002 + result.goodput.high - result.goodput.low
    assert result.goodput.mean == pytest.approx(result.by_formula.goodput, abs=margin)


def test_crashes_cost_what_dalys_formula_says_and_take_no_node(tmp_path):
    calm = simulated(tmp_path, *lines(f"nodes: 64, {SAVES}"))
    result = simulated(tmp_path, *lines(f"nodes: 64, crash_mtbf: 20d, {SAVES}"))
    mtbf_s = DAY / (64 / 490 + 64 / 20)
    daly = 1800 / (mtbf_s * math.exp(600 / mtbf_s) * math.expm1(1810 / mtbf_s))
    assert result.goodput.mean == pytest.approx(daly, abs=0.001)
    assert result.interruptions_per_year == pytest.approx(365 * DAY / mtbf_s, rel=0.01)
    assert result.coverage == calm.coverage


def test_a_crash_rate_given_for_the_whole_job_is_refused(tmp_path):
    with pytest.raises(spareplan.InputError, match="would crash every"):
        planned(tmp_path, *lines("nodes: 64, crash_mtbf: 30min"))


def goodput(folder, job, *more, cluster="{racks: 8, nodes_per_rack: 18}"):
    return planned(folder, *lines(f"{job}, {SAVES}", cluster), *more).workloads[0].goodput


def test_a_job_with_no_spare_goes_through_the_queue_at_each_failure(tmp_path):
    job = "nodes: 18, slice: 18, spares: 0"
    assert goodput(tmp_path, f"{job}, one_allocation: true") == pytest.approx(
        goodput(tmp_path, f"{job}, on_failure: requeue")
    )


def test_a_slice_renews_after_a_save_while_its_rack_is_whole_and_otherwise_at_its_third_failure(tmp_path):
    job = "nodes: 16, slice: 16, spares: 2"
    free, renewing = (goodput(tmp_path, f"{job}, one_allocation: {flag}") for flag in ("false", "true"))
    whole = 0.98**18
    each_s = whole * 600 + (1 - whole) * 900 / 3
    assert free - renewing == pytest.approx(18 / 490 / DAY * each_s * free, rel=0.01)


def test_one_renewal_gives_every_slice_its_spares_back(tmp_path):
    """Of 8 slices with 4 spares each, one has lost its second node after about 4 failures, not after 2."""
    job, cluster = "nodes: 112, slice: 14, spares: 4", "{racks: 8, nodes_per_rack: 18}"
    free, renewing = (
        goodput(tmp_path, f"{job}, one_allocation: {flag}", cluster=cluster) for flag in ("false", "true")
    )
    whole = 0.98**144
    each_s = whole * 600 / 4 + (1 - whole) * 900 / failures.until_a_set_runs_out(8, 4)
    assert free - renewing == pytest.approx(144 / 490 / DAY * each_s * free, rel=0.04)


def test_nvlink_racks_are_assumed_to_renew_unless_the_file_says_otherwise(tmp_path):
    job = "nodes: 32, slice: 16"
    assumed, stated, free = (
        goodput(tmp_path, job + keys, "preset: nvl72")
        for keys in ("", ", one_allocation: true", ", one_allocation: false")
    )
    assert assumed == stated < free


@pytest.mark.parametrize(
    ("keys", "renews"),
    [
        ("engine: kubernetes", False),
        ("rack_label: example.com/rack", False),
        ("engine: slurm, imex: false", False),
        ("engine: slurm", True),
    ],
)
def test_nvlink_racks_renew_only_under_a_scheduler_that_may_need_it(tmp_path, keys, renews):
    job, cluster = "nodes: 32, slice: 16", f"{{racks: 8, nodes_per_rack: 18, {keys}}}"
    assumed, same, other = (
        goodput(tmp_path, job + stated, "preset: nvl72", cluster=cluster)
        for stated in ("", f", one_allocation: {renews}", f", one_allocation: {not renews}")
    )
    assert assumed == same != other


@pytest.mark.parametrize(("sets", "spares"), [(1, 2), (365, 1), (125, 2), (30, 0)])
def test_the_failures_until_a_set_runs_out_are_those_of_the_birthday_problem(sets, spares):
    dice, counts = np.random.default_rng(0), []
    for _ in range(1000):
        struck = np.zeros(sets)
        while struck.max() <= spares:
            struck[dice.integers(sets)] += 1
        counts.append(struck.sum())
    assert failures.until_a_set_runs_out(sets, spares) == pytest.approx(np.mean(counts), rel=0.15)
