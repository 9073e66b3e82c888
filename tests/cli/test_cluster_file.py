import re

import pytest

from spareplan.report.as_json import plain
from spareplan.spec.loading import load_cluster
from spareplan.spec.values import PRESETS


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def without_origins(value):
    if isinstance(value, dict):
        origins = {"origin", "source", "lines", "written", "preset_rack_nodes"}
        return {k: without_origins(v) for k, v in value.items() if k not in origins}
    return [without_origins(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("preset", "nodes", "gpus"), [("nvl72", 2304, 9216), ("hgx", 64, 512), ("single", 1, 4)]
)
def test_init_writes_a_file_that_passes_check(cli, preset, nodes, gpus):
    assert cli("init", "--preset", preset).status == 0
    summary = cli("check", "spareplan.yaml", "--json").json
    assert (summary["nodes"], summary["gpus"], summary["failure_rate_from"]) == (nodes, gpus, "preset")
    assert f"{gpus:,} GPUs" in cli("check", "spareplan.yaml").out


@pytest.mark.parametrize("preset", PRESETS)
def test_uncommenting_the_figures_states_the_same_values(cli, tmp_path, preset):
    path = tmp_path / "c.yaml"
    path.write_text(cli("init", "-", "--preset", preset).out)
    before = load_cluster(path)
    path.write_text(re.sub(r"^( *)# ", r"\1", path.read_text(), flags=re.MULTILINE))
    after = load_cluster(path)
    assert without_origins(plain(after)) == without_origins(plain(before))
    assert not before.pools[0].reliability.node_mtbf_s.given
    stated = plain(after)
    for counted_only_with_a_price in ("spare_power_w", "labour_per_repair_s"):
        del stated["pools"][0]["costs"][counted_only_with_a_price]
    assert set(re.findall(r"'origin': '(\w+)'", str(stated))) == {"given"}


def test_init_replaces_a_file_only_with_force(cli, tmp_path):
    path = tmp_path / "spareplan.yaml"
    path.write_text("mine")
    refused = cli("init")
    assert (refused.status, path.read_text()) == (2, "mine")
    assert "--force" in refused.err
    assert cli("init", "--force").status == 0
    assert "preset: nvl72" in path.read_text()


@pytest.mark.parametrize(("arguments", "said"), [(["--preset", "hxg"], "hgx"), ([".", "--force"], "folder")])
def test_a_refused_init_writes_nothing(cli, tmp_path, arguments, said):
    refused = cli("init", *arguments)
    assert (refused.status, list(tmp_path.iterdir())) == (2, [])
    assert said in refused.err


def test_check_lists_several_mistakes_in_the_order_of_their_lines(cli, tmp_path):
    (tmp_path / "c.yaml").write_text("version: 1\ncluster: {rack: 2}\ncosts: {node: x}\npreset: hxg\n")
    refused = cli("check", "c.yaml", "--json")
    assert (refused.status, refused.out) == (2, "")
    assert re.findall(r"^error: c\.yaml:(\d)", refused.err, re.MULTILINE) == ["2", "3", "4"]


def test_check_reads_the_fault_log(cli, tmp_path):
    (tmp_path / "c.yaml").write_text("version: 1\ncluster: {nodes: 2}\nhistory: faults.csv\n")
    (tmp_path / "faults.csv").write_text("colour,shape\nred,round\n")
    refused = cli("check", "c.yaml")
    assert refused.status == 2
    assert "faults.csv" in refused.err


def test_check_passes_workloads_that_do_not_fit_but_says_so(cli, tmp_path):
    text = cli("init", "-", "--preset", "hgx").out
    (tmp_path / "c.yaml").write_text(text.replace("nodes: 64", "nodes: 50"))
    checked = cli("check", "c.yaml")
    assert checked.status == 0
    assert "need 54 nodes" in checked.out


def test_schema_prints_json_schema(cli):
    assert cli("schema").json["required"] == ["version"]


def test_init_shows_the_sections_on_losing_the_site_and_check_says_what_it_read_of_them(cli, tmp_path):
    text = cli("init", "-").out
    (tmp_path / "bare.yaml").write_text(text)
    (tmp_path / "c.yaml").write_text(re.sub(r"(?m)^##  ", "", text))
    assert cli("check", "bare.yaml", "--json").json["recovery"] == {}
    said = cli("check", "c.yaml").out
    assert "Sites: harbour (coast), with the standby ridge (inland)" in said
    assert "back in 6 h, losing at most 30 min" in said
    assert re.search(r"^Failover: to ridge .* moving no job; not covered: \w+", said, re.MULTILINE)
    assert "Audit: tdra (not filled in)" in said
    assert "hazards leave out cooling" in said
    assert set(re.findall(r"(?m)^(Hazards|Facility|Drills): ", said)) == {"Hazards", "Facility", "Drills"}


@pytest.mark.parametrize(("load", "doubted"), [("1MW", True), ("10MW", False)])
def test_check_doubts_a_load_that_could_not_power_the_gpus(cli, tmp_path, load, doubted):
    (tmp_path / "c.yaml").write_text(cli("init", "-").out + f"facility: {{load: {load}}}\n")
    assert ("only 109 W a GPU" in cli("check", "c.yaml").out) == doubted
