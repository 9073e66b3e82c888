"""The files of `init --discover`, for clusters that the labs cannot be."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from spareplan.engines.slurm.discovery import gpu_nodes
from spareplan.engines.slurm.inspector import SlurmInspector
from spareplan.fleet.discovery import AccountedOutage, AccountingLog, DiscoveredCluster, GpuNode
from spareplan.fleet.racks import Rack, Topology
from spareplan.formats.scontrol import parse_nodes
from spareplan.planning.inputs.cluster import settle
from spareplan.spec.discovered_files import discovered_files
from spareplan.spec.loading import load_cluster
from spareplan.system.units import DAY

NOW = 1_780_000_000.0
H100 = tuple(GpuNode(f"h{number}", "h100", 8) for number in range(1, 5))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cluster_of(nodes=H100, racks=None, reasons=(), name="site"):
    starts = (NOW - (300 - 5 * number) * DAY for number in range(len(reasons)))
    outages = tuple(AccountedOutage("h1", at, at + DAY, "DRAIN", it) for at, it in zip(starts, reasons))  # noqa: B905
    log = AccountingLog(outages, NOW - 365 * DAY, NOW)
    return DiscoveredCluster(name, "slurm", "Slurm 24.11", tuple(nodes), racks, log, ())


def written(found, edit=str):
    files = discovered_files(found, "site")
    for name, text in (files.beside | {"site.yaml": edit(files.text)}).items():
        Path(name).write_text(text)
    return load_cluster("site.yaml")


def test_a_price_is_assumed_until_it_is_filled_in_in_the_pool_or_at_the_top():
    marked = written(cluster_of())
    assert [it.origin for it in (marked.pools[0].costs.node, marked.pools[0].costs.gpu_hour)] == [
        "assumed"
    ] * 2
    assert "still to be filled in" in marked.notes[0]

    def fill_in(text):
        return text.replace("node: FILL-IN", "node: 250000") + "costs: {gpu_hour: 2}\n"

    filled = written(cluster_of(), fill_in)
    costs = filled.pools[0].costs
    assert [(it.value, it.given) for it in (costs.node, costs.gpu_hour)] == [(250000, True), (2, True)]
    assert filled.notes == ()


def test_the_example_workloads_load_once_they_are_uncommented():
    cluster = written(cluster_of(), lambda text: text.replace("\n# ", "\n"))
    assert [each.name for each in cluster.workloads] == ["pretrain", "research"]


@pytest.mark.parametrize(
    ("gpu", "has_imex", "preset", "stated"),
    [
        ("gpu", True, "nvl72", True),
        ("gb300", True, "gb300", True),
        ("gb200", False, "nvl72", None),
        ("gpu", False, "single", None),
    ],
)
def test_a_training_job_is_told_whether_repaired_nodes_rejoin_it(gpu, has_imex, preset, stated):
    found = replace(cluster_of(GpuNode(f"n{it}", gpu, 4) for it in range(18)), one_allocation=has_imex)
    for cluster in (written(found), written(found, lambda text: text.replace("\n# ", "\n"))):
        figure = cluster.workloads[0].one_allocation
        assert (cluster.pools[0].preset, figure and figure.value) == (preset, stated)


def test_only_reasons_that_are_plainly_planned_work_are_left_out():
    faults = ["Xid 79", "unplanned maintenance", "GPU failed after upgrade", "=cmd|'x'", "", 'a "b\n: #c']
    found = cluster_of(reasons=[*faults, "Kernel upgrade [ticket 7]", "scheduled: firmware"])
    assert settle(written(found)).pools[0].history.failures == len(faults)
    assert "|=" not in Path("site-faults.txt").read_text()


def test_a_planned_reason_inside_a_faults_reason_does_not_take_the_fault_with_it():
    found = cluster_of(reasons=["maintenance", "unplanned maintenance", "[a] maint *", "[a] maint: Xid 79"])
    causes = settle(written(found)).pools[0].history.outages.cause_names
    assert sorted(causes) == ["[a] maint: Xid 79", "unplanned maintenance"]


def test_a_log_of_planned_work_alone_still_plans(cli):
    written(cluster_of(reasons=["maintenance"]))
    assert cli("plan", "site.yaml").status == 0


def test_odd_names_stay_text_and_pools_stay_apart():
    types = ["3090", "null", "a: b # c", "a b c", "nvidia-h100-pcie", "nvidia-h100-80gb-hbm3", "a100+v100"]
    nodes = [GpuNode(f"{number:03}", kind, 8) for number, kind in enumerate(types)]
    cluster = written(cluster_of(nodes, name="no: #1"))
    assert cluster.name == "no: #1"
    assert sorted(pool.hosts for pool in cluster.pools) == [(node.name,) for node in nodes]
    assert {"3090", "nvidia-h100-pcie", "a100-v100"} <= {pool.name for pool in cluster.pools}


def test_a_node_that_has_lost_a_gpu_stays_in_its_pool():
    found = cluster_of([*H100, GpuNode("h5", "h100", 7)])
    assert [pool.nodes for pool in written(found).pools] == [5]
    assert "One GPU seems to be missing from h5" in Path("site.yaml").read_text()


def test_nodes_in_no_rack_or_a_placeholder_stand_alone():
    racks = Topology((Rack("s1", ("h1", "h2", "cpu1")), Rack("unknown", ("h3",))))
    assert written(cluster_of(racks=racks)).topology.rack_sizes == (2, 1, 1)


def test_25000_nodes_whose_names_make_no_ranges_load():
    nodes = [GpuNode(f"gpu-{number * 2654435761 % 2**32:08x}-node", "gb200", 4) for number in range(25_000)]
    racks = (Rack(f"r{at}", tuple(it.name for it in nodes[at : at + 18])) for at in range(0, 25_000, 18))
    assert written(cluster_of(nodes, Topology(tuple(racks)))).gpus == 100_000


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("Gres=gpu:H100:8(S:0-1),shard:h100:64", ("h100", 8)),
        ("Gres=gpu:8 AvailableFeatures=ib,rack1,A100-80G", ("a100", 8)),
        ("Gres=gpu:8 AvailableFeatures=ib,data100", ("gpu", 8)),
        ("Gres=gpu:v100:2,gpu:a100:2", ("a100+v100", 4)),
        ("Gres=gpu:a100:6,gpu:a100_1g.5gb:14", ("a100", None)),
        ("Gres=gpu:no_consume:4", ("gpu", 4)),
        ("Gres=gpu:0", None),
        ("Gres=nvme:2", None),
        ("Gres=gpu:8 State=IDLE+CLOUD+POWERED_DOWN", None),
    ],
)
def test_slurms_gres_gives_the_type_and_the_whole_gpus(fields, expected):
    nodes = parse_nodes(f"NodeName=n1 {fields} State=IDLE\n")
    assert list(gpu_nodes(nodes)) == ([GpuNode("n1", *expected)] if expected else [])


@pytest.mark.parametrize("taken", ["spareplan.yaml", "spareplan-racks.conf", "spareplan-faults.txt"])
def test_no_file_is_ever_replaced(cli, monkeypatch, taken):
    found = cluster_of(racks=Topology((Rack("s1", ("h1", "h2")),)), reasons=["Xid 79"])
    monkeypatch.setattr(SlurmInspector, "discover", lambda *_: found)
    Path(taken).write_text("mine")
    for more in ((), ("--force",)):
        assert cli("init", "--discover", "--engine", "slurm", *more).status == 2
    assert {str(path): path.read_text() for path in Path().iterdir()} == {taken: "mine"}

    Path("printed.yaml").write_text(cli("init", "--discover", "--engine", "slurm", "-").out)
    assert json.loads(cli("check", "printed.yaml", "--json").out)["nodes"] == 4


@pytest.mark.parametrize("flags", ["--discover --preset hgx", "--discover --engine local", "--engine slurm"])
def test_flags_that_do_not_go_together_are_refused(cli, flags):
    assert cli("init", *flags.split()).status == 2
    assert not list(Path().iterdir())
