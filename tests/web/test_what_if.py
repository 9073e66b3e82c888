"""A what-if is `plan` on the cluster file that it offers, for the values that the sliders show."""

import json
import random
import re
import shutil
from dataclasses import replace
from datetime import date
from html import unescape
from pathlib import Path

import pytest

from spareplan.planning.inputs.cluster import settle
from spareplan.planning.plan import make_plan, plan_from
from spareplan.report.as_json import as_json
from spareplan.spec.cluster_file import ClusterFile
from spareplan.spec.loading import load_cluster
from spareplan.spec.planning_keys import PLANNING_SECTIONS
from spareplan.system import words
from spareplan.system.errors import UnreachableError
from spareplan.system.units import DAY
from spareplan.web.planner import Planner
from spareplan.web.what_if import FILE_NAME, WhatIf, current_inputs, what_if_file
from tests.planning.test_measured import journal_of_swaps
from tests.web.scenes import cluster_file, controller, served

EXAMPLES = Path(__file__).parents[2] / "examples"
PART = "{name: gpu, per_node: 4, annual_failure_rate: 9%, unit_cost: 1, lead_time: 90d, swap_time: 4h"
LOG = "node,start,end,cause\n" + "".join(f"n{day},{day},{day + 4},gpu\n" for day in range(60))
SMALL_FILES = {
    "no-workload": "preset: nvl72\ncluster: {racks: 6}\nreliability:\nkit:\nworkloads:",
    "pools-only": "pools: [{name: 1, preset: nvl72, racks: 3}, {name: '007', preset: hgx, nodes: 9}]",
    "stated": "preset: nvl72\ncluster: {topology: site/topology.conf}\nparts: {path: site/parts.csv}\n"
    "reliability: {failure_rate_factor: 2, history: {path: site/faults.csv, nodes: 72}}\n"
    "kit: {lead_time_factor: 0.5}\nstate_dir: site/state\nworkloads:\n"
    "  - &job {name: a, kind: training, nodes: 32, slice: 16, spares: 2, checkpoint: &it {interval: 7min}}\n"
    "  - {<<: *job, name: 'b: # c', nodes: 16, slice: [4, 8], checkpoint: *it}",
    "shared-shelf": "preset: hgx\nparts: site/parts.csv\npools:\n  - {name: old, nodes: 20}\n"
    "  - {name: new, nodes: 30, kit: {lead_time_factor: 2}}\n"
    "workloads: [{name: chat, kind: inference, nodes: 8, pool: old}]",
}


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    """The lines are worked out, and only the drawing is left to the browser's tests."""
    monkeypatch.setattr("spareplan.report.plan.line_chart", lambda *_, **__: "")


def site_file(folder, name):
    """An example, or one of the small files above with the generated files that it names."""
    if name not in SMALL_FILES:
        return shutil.copytree(EXAMPLES, folder / "examples") / f"{name}.yaml"
    (folder / "site").mkdir()
    (folder / "site/faults.csv").write_text(LOG)
    (folder / "site/parts.csv").write_text("name,per_node,afr,unit_cost,lead_time\ngpu,4,5%,30000,70d\n")
    blocks = "".join(f"BlockName=r{it} Nodes=n[{18 * it}-{18 * it + 17}]\n" for it in range(4))
    (folder / "site/topology.conf").write_text(blocks)
    (folder / f"{name}.yaml").write_text(f"version: 1\n{SMALL_FILES[name]}\n")
    return folder / f"{name}.yaml"


def inputs_of(folder, more=""):
    return settle(load_cluster(cluster_file(folder, 8, more)))


def plan_if(inputs, change):
    return plan_from(what_if_file(inputs, change).inputs())


def figures(plan):
    """All of a plan but the names of the files that its figures came from, and whom to call."""
    rows = tuple(replace(it, source="") for it in plan.assumptions)
    return json.loads(as_json(replace(plan, assumptions=rows, on_call=())))


def shown(panel):
    """The "What if" column of the panel's tables, by each row's name."""
    rows = re.findall(r'<td class="left">([^<]*)</td><td>[^<]*</td><td>([^<]*)</td></tr>', panel.html)
    return {unescape(name): unescape(figure) for name, figure in rows}


def readings(panel):
    return {slider.name: slider.reading for slider in panel.sliders}


@pytest.mark.parametrize("name", ["university", "two-sites", "stated"])
def test_with_no_change_the_file_gives_the_site_s_plan_from_any_folder(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    cluster = load_cluster(site_file(tmp_path, name).relative_to(tmp_path))
    file = what_if_file(current_inputs(cluster), WhatIf())
    expected = figures(make_plan(cluster, file.as_of))
    (tmp_path / "downloads").mkdir()
    monkeypatch.chdir(tmp_path / "downloads")
    Path(FILE_NAME).write_text(file.text)
    copy = load_cluster(FILE_NAME)
    assert figures(make_plan(copy, file.as_of)) == expected
    assert copy.drills.records == tmp_path / cluster.drills.records
    assert cluster.state_dir is None or copy.state_dir == tmp_path / cluster.state_dir


def test_the_file_takes_measured_times_from_the_journal_of_serve_whoever_plans_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SPAREPLAN_STATE_DIR", str(tmp_path / "of-serve"))
    journal_of_swaps(tmp_path / "of-serve" / "journal.sqlite", 700, 800, 900)
    job = {"name": "pretrain", "kind": "training", "nodes": 16}
    site = {"version": 1, "preset": "nvl72", "cluster": {"racks": 2, "engine": "slurm"}, "workloads": [job]}
    file = what_if_file(current_inputs(load_cluster(site)), WhatIf())
    monkeypatch.setenv("SPAREPLAN_STATE_DIR", str(tmp_path / "of-a-reader"))
    assert plan_from(file.inputs()).checkpoints[0].restart_s == 800


@pytest.mark.parametrize("name", [*SMALL_FILES, "one-server", "small-cluster", "university", "nvl72"])
def test_plan_on_the_offered_file_gives_the_figures_shown_for_the_values_shown(tmp_path, cli, name):
    check_random_sliders(site_file(tmp_path, name), tmp_path, cli, random.Random(name))


def check_random_sliders(path, folder, cli, dice):
    cluster = settle(load_cluster(path)).cluster  # Without any pool of an example that has retired by now.
    planner, index = Planner(cluster), dice.randrange(len(cluster.workloads))
    change = WhatIf(cluster.workloads[index].name)
    for slider in planner.panel(change).sliders:
        # The stops of the spares depend on the slice.
        stops = planner.panel(change).sliders[2].stops if slider.name == "spares" else slider.stops
        if stops:
            stop = dice.choice([stops[0], stops[-1], *dice.choices(stops, k=3)])
            change = replace(change, **{slider.name: stop.value})
    panel = planner.panel(change)
    (saved := folder / FILE_NAME).write_text(panel.cluster_file)
    as_of = re.search(r"--as-of (\S+)", panel.cluster_file)[1]
    plan, page, said = cli("plan", saved, "--as-of", as_of, "--json").json, shown(panel), readings(panel)

    budget, currency, got = plan["budget"], plan["currency"], plan["workloads"][index]
    assert page["One-off cost"] == words.money(budget["one_off"], currency)
    assert page["Yearly cost today"] == words.rough(budget["today_per_year"], currency)
    assert page["Yearly cost after"] == words.rough(budget["per_year"], currency)
    assert page["Saving a year"] == words.rough(budget["saving_per_year"], currency)
    assert page["Spares that it has"] == f"{plan['spares'][index]['available_shared_spares']:,}"
    assert all(miss in unescape(panel.html) for miss in plan["missed_targets"])

    [pool] = (it for it in plan["pools"] if it["name"] == got["pool"])
    assert said["unavailability"] == words.share(pool["unavailability"])
    if change.unavailability and said["unavailability"] != words.share(change.unavailability):
        assert f"These figures are for {said['unavailability']}" in panel.html
    edited = settle(load_cluster(saved), date.fromisoformat(as_of)).cluster
    job = edited.workloads[index]
    if change.slice:
        assert job.slices == (None if change.slice == "auto" else (change.slice,))
        size = words.count(plan["spares"][index]["slice"], "node")
        assert said["slice"] == (f"auto: {size}" if change.slice == "auto" else size)
    if change.spares is not None:
        assert job.spares == (None if change.spares == "auto" else change.spares)
    assert said["spares"].startswith("auto: " if job.spares is None else f"{job.spares:,} ")
    if change.lead_time_s:
        assert said["lead_time_s"] == words.duration(change.lead_time_s)
        longest_s = max(part.lead_time_s for pool in edited.pools for part in pool.parts)
        assert longest_s == change.lead_time_s
    if change.interval_s:
        assert job.checkpoint.interval_s == (None if change.interval_s == "auto" else change.interval_s)
        [saves] = (it for it in plan["checkpoints"] if it["workload"] == job.name)
        assert said["interval_s"].endswith(words.duration(saves["planned"]["interval_s"]))


@pytest.mark.parametrize(
    ("change", "edits"),
    [
        (WhatIf(slice=8, spares=1, interval_s=300), {"slice: 16": "slice: 8, spares: 1", "15min": "5min"}),
        (WhatIf(slice="auto", interval_s="auto"), {"slice: 16": "slice: auto", "15min": "auto"}),
    ],
)
def test_a_change_gives_what_the_same_edit_by_hand_would(tmp_path, change, edits):
    inputs, file = inputs_of(tmp_path), tmp_path / "spareplan.yaml"
    for old, new in edits.items():
        file.write_text(file.read_text().replace(old, new))
    assert figures(plan_if(inputs, change)) == figures(make_plan(load_cluster(file), inputs.today))


@pytest.mark.parametrize("stock", ["", ", stock: 50"])
def test_doubled_lead_times_give_the_answer_of_plan(tmp_path, stock):
    changed = plan_if(inputs_of(tmp_path, f"parts: [{PART}{stock}}}]"), WhatIf(lead_time_s=180 * DAY))
    by_hand = inputs_of(tmp_path, f"parts: [{PART.replace('90d', '180d')}{stock}}}]")
    by_hand = make_plan(by_hand.cluster, changed.as_of)
    assert replace(changed, assumptions=()) == replace(by_hand, assumptions=())
    assert "Lead times include a factor of" in [it.name for it in changed.assumptions]


def test_a_lead_time_is_met_exactly_where_its_factor_has_no_end(tmp_path):
    edited = what_if_file(inputs_of(tmp_path), WhatIf(lead_time_s=2 * DAY))
    assert edited.edits == ("kit.lead_time_factor: 0.03333333333",)
    assert max(part.lead_time_s for part in edited.inputs().main_pool.parts) == 2 * DAY


def test_a_failure_rate_factor_gives_what_the_rates_would_if_they_were_stated(tmp_path):
    scaled, stated = (
        plan_from(inputs_of(tmp_path, f"parts: [{PART.replace('9%', rate)}}}]\nreliability: {{{keys}}}"))
        for rate, keys in (("9%", "node_mtbf: 400d, failure_rate_factor: 2"), ("18%", "node_mtbf: 200d"))
    )
    assert (scaled.node_mtbf_days, scaled.budget.buy) == (stated.node_mtbf_days, stated.budget.buy)
    assert scaled.budget.per_year == pytest.approx(stated.budget.per_year)
    assert any("node MTBF is 200 d and not 400 d" in note for note in scaled.notes)


@pytest.mark.parametrize(
    ("more", "wanted"), [("", 0.001), (f"parts: [{PART}, stock: 10}}]", 0.05), ("history: faults.csv", 0.2)]
)
def test_the_unavailability_that_is_asked_for_is_reached_with_the_other_changes_made(tmp_path, more, wanted):
    (tmp_path / "faults.csv").write_text(LOG)
    plan = plan_if(inputs_of(tmp_path, more), WhatIf(unavailability=wanted, lead_time_s=200 * DAY))
    assert words.share(plan.unavailability) == words.share(wanted)


def test_an_unavailability_that_cannot_be_reached_is_not_shown_as_if_it_were(tmp_path):
    planner = Planner(load_cluster(cluster_file(tmp_path, 3, "reliability: {rack: {mtbf: 99d, repair: 1d}}")))
    panel = planner.panel(WhatIf(unavailability=0.001))
    assert re.fullmatch(r"1(\.0\d)?%", readings(panel)["unavailability"])
    assert "No failure rate was found that gives an unavailability of 0.1%" in panel.html


def test_at_another_slice_the_spares_that_are_shown_are_those_computed_with(tmp_path):
    panel = Planner(load_cluster(site_file(tmp_path, "stated"))).panel
    panels = [panel(it) for it in (WhatIf(), WhatIf(slice=8), WhatIf(slice=8, spares=0))]
    said = [readings(it)["spares"].partition(":")[0] for it in panels]
    assert said == ["2 for each slice", "auto", "0 for each slice"]
    assert [it.sliders[2].stops[it.sliders[2].at].words for it in panels] == said
    assert "workloads[0].spares: auto" in panels[1].html


def test_the_what_if_follows_the_log_and_the_day_while_serve_runs(tmp_path):
    (log := tmp_path / "faults.csv").write_text(LOG)
    started = settle(load_cluster(cluster_file(tmp_path, 8, "history: faults.csv")), date(2020, 1, 1))
    log.write_text(LOG + "".join(f"m{day},{day},{day + 1},gpu\n" for day in range(60)))
    now = current_inputs(started.cluster)
    assert now.today > started.today
    assert now.main_pool.rates.node_mtbf_s.value < 0.6 * started.main_pool.rates.node_mtbf_s.value
    log.unlink()
    with pytest.raises(UnreachableError, match="there is no file"):
        current_inputs(started.cluster)


def test_a_reader_is_given_no_secret_of_the_file(tmp_path):
    """Each value and comment that must not be given holds the word "hush"."""
    text = (EXAMPLES / "two-sites.yaml").read_text()
    for old, new in {
        "racks: 80": "racks: 80  # the BMC's password is hush",
        'east, racks: "r[1-40]", count: 6': "east, racks: r1, address: 'https://cdu.example/?key=hush',\n"
        "       access: {user: hush, secret_file: hush}",
        "{name: path-a,": "{name: path-a, address: hush@ups.example,",
        "train.py": "train.py, --api-key=hush",
        "ops@harbour.example": "hush@harbour.example",
        "Invented for this example": "https://contracts.example/hush",
        "store: harbour-weights": "store: hush",
    }.items():
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "site.yaml").write_text(
        f"{text}storage: {{remote: {{stores: 's3://hush/a'}}}}\nkubernetes: {{fence_command: hush}}\n"
        "health:\n  notify:\n  - webhook: https://hooks.example/hush\n  # - webhook: https://old.example/hush\n"
    )
    with controller(tmp_path, tmp_path / "site.yaml") as live, served(live) as server:
        file = server.client.get("/api/v1/plan/cluster-file?interval_s=auto").json()
        assert file["edits"] == ["workloads[0].checkpoint.interval: auto"]
        assert "hush" not in file["text"]
        inputs = current_inputs(live.cluster)
        assert figures(plan_from(inputs)) == figures(make_plan(live.cluster, inputs.today))


def test_a_new_section_of_the_file_is_either_planned_with_or_withheld():
    withheld = {"on_call", "kubernetes", "defrag", "failover", "serving", "health", "run_reports"}
    assert set(ClusterFile.model_fields) - set(PLANNING_SECTIONS) == withheld
