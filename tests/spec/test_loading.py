import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spareplan.fleet.figures import Origin
from spareplan.spec.cluster_file import sections
from spareplan.spec.loading import load_cluster
from spareplan.spec.values import PRESETS
from spareplan.system.errors import InputError
from spareplan.system.units import DAY, YEAR

BARE = "version: 1\nreliability: {node_mtbf: 490d}\n"
NVL72 = "version: 1\npreset: nvl72\ncluster: {racks: 2}\n"
JOB = NVL72 + "workloads:\n  - name: a\n    kind: training\n    nodes: 16\n"
PART = "{name: gpu, per_node: 4, unit_cost: 1, lead_time: 9d"


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "faults.csv").write_text("node,start,end,cause\n")
        (tmp_path / "c.yaml").write_text(text, encoding="utf-8")
        return load_cluster(tmp_path / "c.yaml")

    return read


def test_a_stated_value_beats_the_preset_which_beats_the_default(load):
    cluster = load(NVL72 + "costs: {gpu_hour: $2.50}\nreliability:\n  # nothing yet\n")
    assert (cluster.main_pool.costs.gpu_hour.value, cluster.main_pool.costs.gpu_hour.origin) == (
        2.5,
        Origin.GIVEN,
    )
    assert (cluster.main_pool.costs.node.value, cluster.main_pool.costs.node.origin) == (
        180_000,
        Origin.ASSUMED,
    )
    assert cluster.main_pool.costs.amortise_over_s.value == 5 * YEAR
    assert cluster.main_pool.reliability.node_mtbf_s.origin is Origin.PUBLISHED


def test_the_nvl72_preset_left_alone_is_down_two_percent_of_the_time(load):
    cluster = load(NVL72)
    mtbf, repair = (
        cluster.main_pool.reliability.node_mtbf_s.value,
        cluster.main_pool.reliability.node_repair_s.value,
    )
    assert repair / (mtbf + repair) == 0.02
    assert {part.swap_time_s for part in cluster.parts if not (part.redundant or part.stops_rack)} == {None}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_presets_parts_have_sources_and_stay_under_half_its_total_rate(load, preset):
    cluster = load(f"version: 1\npreset: {preset}\ncluster: {{nodes: 1}}")
    assert {"psu", "fan", "cable"} < {part.name for part in cluster.parts if part.source}
    rate = sum(part.per_node * part.annual_failure_rate for part in cluster.parts if not part.redundant)
    assert 0 < rate < YEAR / cluster.main_pool.reliability.node_mtbf_s.value / 2


@pytest.mark.parametrize(
    ("text", "sizes", "known", "slices"),
    [
        (NVL72, (18, 18), True, None),
        ("version: 1\npreset: hgx\ncluster: {nodes: 10}", (4, 4, 2), True, (1,)),
        ("version: 1\npreset: hgx\ncluster: {nodes: 6, racks: 3}", (2, 2, 2), True, (1,)),
        (BARE + "cluster: {nodes: 3}", (1, 1, 1), False, (1,)),
        (BARE + "cluster: {nodes: 5, racks: 2, nodes_per_rack: 3}", (3, 2), True, None),
    ],
)
def test_counts_become_racks_and_one_job_stands_in_for_no_workloads(load, text, sizes, known, slices):
    cluster = load(text)
    (job,) = cluster.workloads
    assert (cluster.topology.rack_sizes, cluster.racks_known) == (sizes, known)
    assert (job.name, job.nodes, job.slices) == ("training", None, slices)


@given(st.integers(1, 500), st.integers(1, 120))
def test_racks_made_from_counts_hold_every_node_once(load, nodes, per_rack):
    topology = load(BARE + f"cluster: {{nodes: {nodes}, nodes_per_rack: {per_rack}}}").topology
    assert len({node for rack in topology.racks for node in rack.nodes}) == topology.node_count == nodes
    assert set(topology.rack_sizes[:-1]) <= {per_rack}


def test_the_topology_and_parts_are_found_beside_the_file(load, tmp_path):
    (tmp_path / "t.conf").write_text("BlockName=a Nodes=n[1-4]\nBlockName=b Nodes=n[5-6]\n")
    (tmp_path / "p.csv").write_text("name,per_node,annual_failure_rate,unit_cost,lead_time\ngpu,4,2%,9,90d\n")
    cluster = load(BARE + "cluster: {topology: t.conf}\nparts: {path: p.csv, decimal: .}")
    assert cluster.topology.rack_sizes == (4, 2)
    assert [(part.name, part.lead_time_s) for part in cluster.parts] == [("gpu", 90 * DAY)]
    with pytest.raises(InputError, match=r"racks is 3, but t\.conf gives 2"):
        load(BARE + "cluster: {topology: t.conf, racks: 3}")


@pytest.mark.parametrize("form", ["history: %s", "reliability: {history: %s}"])
def test_history_keeps_its_options_and_lets_a_part_go_without_a_rate(load, tmp_path, form):
    keys = "{path: faults.csv, since: 2026-01-02, until: 300.5, exclude: planned, columns: {node: Box}}"
    history = load(NVL72 + form % keys + f"\nparts: [{PART}, causes: GPU}}]").main_pool.reliability.history
    assert (history.path, history.nodes) == (tmp_path / "faults.csv", 36)
    assert (history.options.since, history.options.until) == ("2026-01-02", "300.5")
    assert (history.options.exclude, history.options.columns) == (("planned",), {"node": "Box"})


def test_pasted_no_break_spaces_read_as_spaces(load):
    assert load(JOB.replace(" ", "\N{NO-BREAK SPACE}")) == load(JOB)


def test_a_job_keeps_its_choices(load):
    more = "slice: [18, 8]", "spares: 2", "speed_by_slice: {8: 90%, 18: 1.1}", "checkpoint: {mode: sync}"
    cluster = load(JOB + "".join(f"    {line}\n" for line in more))
    (job,) = cluster.workloads
    assert (job.slices, job.spares, job.speed_by_slice) == ((8, 18), 2, {8: 0.9, 18: 1.1})
    assert (job.checkpoint.asynchronous, cluster.lines["workloads.0.slice"]) == (False, 8)


def test_a_job_may_outgrow_the_cluster_and_its_slice_defaults_to_one(load):
    (job,) = load(JOB.replace("16", "2,000") + "    spares: 50").workloads
    assert (job.nodes, job.slices, job.spares) == (2000, (1,), 50)


def test_redundant_parts_do_not_count_against_the_total_rate(load):
    text = BARE + f"cluster: {{nodes: 1}}\nparts: [{PART}, annual_failure_rate: 50%, redundant: true}}]"
    assert [part.redundant for part in load(text).parts] == [True]


@pytest.mark.parametrize(
    ("costs", "rate"),
    [
        ("currency: ¥, node: 45M", 150),
        ("currency: €, node: 200k", 1),
        ("currency: €, node: 1M", 1),
        ("currency: chf, node: 1M", 1),
        ("currency: €, node: 200k, per_dollar: 0.9", 0.9),
        ("node: 45M", 1),
    ],
)
def test_default_prices_follow_the_files_currency(load, costs, rate):
    def default_prices(costs):
        cluster = load(
            f"version: 1\npreset: hgx\ncluster: {{racks: 1}}\nsites: {{tier: none}}\ncosts: {{{costs}}}"
        )
        tier, cloud = cluster.sites.terms["on_site"], cluster.sites.standby_nodes.cloud_gpu_hour
        return [
            cluster.parts[0].unit_cost,
            cluster.pools[0].costs.gpu_hour.value,
            tier.capital.value.low,
            cloud.value,
        ]

    assert default_prices(costs) == pytest.approx([rate * each for each in default_prices("")])


def test_defaults_that_suit_the_file_badly_are_noted(load):
    cluster = load("version: 1\npreset: hgx\ncluster: {racks: 1, gpus_per_node: 2}\ncosts: {currency: EUR}")
    assert cluster.parts[0].per_node == 2
    assert "US dollars" in cluster.notes[0]
    assert "8 GPUs, not 2" in cluster.notes[1]


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("# nothing\n", 1, "empty"),
        ("- a", 1, "not a cluster file"),
        (NVL72 + "---\nname: b", 5, "second document"),
        ("new_key: 1\nversion: 2", 2, "Upgrade"),
        ("preset: hgx\ncluster: {nodes: 1}", 1, "version: 1"),
        ("version: 1\npreset: hgx\nclustre: {nodes: 1}", 3, "Did you mean 'cluster'"),
        (NVL72.replace("nvl72", "nvl27"), 2, "Did you mean 'nvl72'"),
        (NVL72 + "costs:\n  node_mtbf: 9d", 5, "belongs under reliability"),
        (NVL72 + "reliability:\n  mtbf: 9d", 5, "Did you mean 'node_mtbf'"),
        (NVL72 + "reliability:\n  node_mtbf: 490", 5, "needs a unit"),
        (NVL72 + "reliability:\n  node_mtbf: 16m", 5, "minutes or months"),
        (NVL72 + "reliability:\n  node_mtbf: 0d", 5, "no time at all"),
        (NVL72 + "reliability:\n  node_mtbf:", 5, "no value"),
        (NVL72 + "costs: {node: $35,000}", 4, "comma splits '\\$35,000'"),
        (NVL72 + "costs: {node: .nan}", 4, "not an amount"),
        (NVL72 + "1.5: a", 4, "not a key"),
        (NVL72 + "<list>: a", 4, "not a key"),
        (NVL72 + 'state_dir: "~\\0"', 4, "no character"),
        ("```yaml\n" + NVL72 + "```", 1, "code block"),
        (NVL72 + "costs: 3", 4, "must hold keys"),
        (NVL72 + 'kubernetes:\n  fence_command: off "', 5, "unclosed quote"),
        (NVL72 + "history: absent.csv", 4, "no file"),
        (NVL72 + "history: faults.csv\nreliability: {history: faults.csv}", 4, "twice"),
        (NVL72 + "history: {path: faults.csv, time_zone: UTC}", 4, "Did you mean 'timezone'"),
        (NVL72 + f"parts:\n  - {PART}, causes: GPU}}", 5, "no annual_failure_rate"),
        (NVL72 + f"parts:\n  - {PART}, stok: 1}}", 5, "Did you mean 'stock'"),
        (NVL72 + f"parts:\n  - {PART}}}\n  - {PART}}}", 6, "already used on line 5"),
        (BARE + f"cluster: {{nodes: 1}}\nparts: [{PART}, annual_failure_rate: 20%}}]", 2, "exceeds"),
        ("version: 1\ncluster: {nodes: 1}", 1, "how often a node fails"),
        (BARE + "cluster: {racks: true}", 3, "not a whole number"),
        (BARE + "cluster: {racks: 2}", 3, "Add nodes_per_rack"),
        (BARE + "cluster: {gpus_per_node: 2}", 3, "no size"),
        (BARE + "cluster: {racks: 2, nodes: 9, nodes_per_rack: 4}", 3, "cannot make"),
        (BARE + "cluster: {racks: 999999, nodes_per_rack: 9}", 3, "limit"),
        (JOB + "    slice: [8, 19]", 8, "larger than the largest rack"),
        (JOB + "    slice: 16\n    spares: 3", 9, "count per slice"),
        (JOB.replace("nvl72", "single").replace("racks", "nodes") + "    slice: 2", 8, "not known"),
        (JOB + "    target: 99", 8, "write 99%"),
        (JOB + "    speed_by_slice: {8: 90}", 8, "90%"),
        (JOB + "    failover: 3s", 8, "kind inference"),
        (JOB + "    interval: 3s", 8, "belongs under workloads.checkpoint"),
        (JOB + "  - {name: A, kind: inference, nodes: 1}", 8, "already used"),
        (JOB + "  - {name: b, kind: inference, nodes: 1, nodes_per_replica: 2}", 8, "replica"),
        (JOB + "  - {name: b, nodes: 1}", 8, "kind is missing"),
        (JOB.replace("training", "trainig"), 6, "Did you mean 'training'"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_mistake_gives_its_file_its_line_and_a_suggestion(load, tmp_path, text, line, said):
    with pytest.raises(InputError, match=said) as raised:
        load(text)
    assert (raised.value.path, raised.value.line) == (tmp_path / "c.yaml", line)
    assert raised.value.hint
    assert not hasattr(raised.value, "__notes__")


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1.5,
    10**30,
    "",
    "x",
    "\0",
    "auto",
    "9d",
    "5%",
    [],
    [None],
    [{}],
    {},
    {"<keys>": 1},
]


@given(
    st.sampled_from([(place, key) for place, model in sections() for key in model.model_fields]),
    st.sampled_from(ODD_VALUES),
)
def test_any_value_under_any_key_loads_or_is_refused_with_a_line(load, where, value):
    place, key = where
    branch = file = {"version": 1, "preset": "hgx", "cluster": {"nodes": 4}}
    for name in place:
        if name in {"workloads", "parts", "on_call"}:
            branch[name] = [{"name": "a", "kind": "training", "nodes": 1} if name == "workloads" else {}]
            branch = branch[name][0]
        else:
            branch = branch.setdefault(name, {})
    branch[key] = value
    try:
        outcome = load(json.dumps(file)).topology.node_count
    except InputError as error:
        outcome = error.line
    assert outcome >= 1
