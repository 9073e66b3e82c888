"""`doctor` and `init --discover` on real Slurm, as an ordinary user and as an administrator."""

import json
import sys
import time

import pytest

from spareplan.spec.loading import load_cluster
from spareplan.system.units import DAY
from tests.labs import slurm
from tests.labs.slurm import slurm_lab
from tests.labs.started import wait_until

pytestmark = pytest.mark.slurm
CPU = "CPUs=4 RealMemory=1000"
MIXED = {
    **dict.fromkeys(("r1n01", "r1n02", "r1n03"), f"{CPU} Gres=gpu:h100:8"),
    **dict.fromkeys(("r2n01", "r2n02"), f"{CPU} Gres=gpu:a100:8"),
    "r2n03": f"{CPU} Gres=gpu:a100:4",
    **dict.fromkeys(("r1n04", "r2n04"), CPU),
}
POOLS = {
    "h100": ("hgx", 8, ("r1n01", "r1n02", "r1n03")),
    "a100-x8": ("a100", 8, ("r2n01", "r2n02")),
    "a100-x4": ("single", 4, ("r2n03",)),
}
RACKS = {"rack1": ("r1n01", "r1n02", "r1n03"), "rack2": ("r2n01", "r2n02", "r2n03")}


def spareplan(lab, *arguments, **how):
    return lab.run(sys.executable, "-m", "spareplan", *arguments, **how)


def doctor(lab, *arguments, status=0, **how):
    done = spareplan(lab, "doctor", "--json", *arguments, **how)
    assert done.status == status, done
    checks = {each["name"]: each for each in json.loads(done.out)["checks"]}
    assert [name for name, each in checks.items() if (each["status"] == "ok") == bool(each["remedy"])] == []
    return checks


def statuses(checks, *names):
    return [checks[name]["status"] for name in names]


def discovered(lab, name="spareplan.yaml", **how):
    done = spareplan(lab, "init", "--discover", name, **how)
    assert done.status == 0, done
    return load_cluster(lab.work / name), done.err


def database(lab, statement):
    lab.root("mariadb", "--no-defaults", "slurm_acct_db", "-e", statement)


def add_event(lab, node, start, end, reason, nodes=""):
    """Slurm's own clock cannot be set back, so past events go straight into its table. State 1 is DOWN."""
    values = f"{start:.0f}, {end:.0f}, '{node}', '{nodes}', '{reason}', {int(bool(node))}"
    columns = "time_start, time_end, node_name, cluster_nodes, reason, state"
    database(lab, f"insert into lab_event_table ({columns}) values ({values})")


@pytest.mark.parametrize(
    ("version", "topology", "racks_from"),
    [
        ("slurm", "block", "blocks"),
        ("slurm", "tree", "leaf switches"),
        ("slurm", "none", None),
        ("slurm-22.05", "tree", "leaf switches"),
    ],
)
def test_the_first_five_minutes_on_a_mixed_cluster(version, topology, racks_from, cli):
    with slurm_lab(2, 4, topology, version, hardware=MIXED) as lab:
        checks = doctor(lab)
        assert statuses(checks, "connection", "nodes", "submit", "watch", "runs", "state") == ["ok"] * 6
        assert statuses(checks, "act", "accounting", "store", "metrics") == ["limited"] * 4
        assert statuses(checks, "sharing", "ports") == ["unknown"] * 2
        assert "3 nodes of 8 × h100" in checks["nodes"]["detail"]
        assert checks["racks"]["status"] == ("ok" if racks_from else "limited")
        assert (racks_from or "no racks") in checks["racks"]["detail"]
        assert not list(lab.work.iterdir())
        assert not lab.path("/home/user1/.local").exists()
        assert lab.root("squeue", "-h", "--states=all") == ""

        cluster, said = discovered(lab)
        assert {it.name: (it.preset, it.gpus_per_node.value, it.hosts) for it in cluster.pools} == POOLS
        assert (cluster.name, cluster.engine) == ("lab", "slurm")
        assert "Left out 2 nodes with no GPU" in said
        assert "no accounting" in said
        if racks_from:
            assert {rack.name: rack.nodes for rack in cluster.topology.racks} == RACKS
        else:
            assert not any(pool.layout.from_topology for pool in cluster.pools)
        assert cli("check", cluster.path).status == 0

        as_root = doctor(lab, user="root")
        assert as_root["act"]["status"] == "ok"
        assert "GPU nodes in no rack" not in as_root["racks"]["detail"]
        proof = checks["sharing"]["remedy"].split("`")[1]
        assert str(lab.work) in lab.output("sh", "-c", proof)


def test_discover_then_plan_fits_the_outages_in_accounting(cli):
    with slurm_lab(2, 4, "tree", accounting=True, hardware=MIXED) as lab:
        now = time.time()
        add_event(lab, "", now - 400 * DAY, now - 100 * DAY, "Cluster Registered TRES", "r1n[01-04]")
        add_event(lab, "", now - 100 * DAY, now - DAY, "Cluster Registered TRES", "r[1-2]n[01-04]")
        for number in range(40):
            start = now - (395 - 9.5 * number) * DAY
            add_event(lab, f"r1n0{1 + number % 3}", start, start + 2 * DAY, 'Xid 79 | "fell off"')
        add_event(lab, "r1n01", now - 9 * DAY, now - 2 * DAY, "Quarterly maintenance")
        add_event(lab, "r1n04", now - 9 * DAY, now - 2 * DAY, "a node with no GPU")
        # Slurm stores one event of a node for each second, and the lab's start has made one.
        wait_until(lambda: time.time() > now + 1, "the next second")
        lab.mark_down("r2n01", reason="ECC errors")
        wait_until(lambda: "ECC" in lab.root("sacctmgr", "-nP", "show", "event"), "the event to be stored")

        cluster, said = discovered(lab, env={"TZ": "<+09>-9", "SLURM_TIME_FORMAT": "relative"})
        assert "leaves out 1 event of planned work" in said
        assert [pool.in_service_from is None for pool in cluster.pools] == [True, False, False]
        fits = json.loads(cli("fit", "--by", "pool", "--cluster", cluster.path, "--json").out)
        assert [each["outages"] for each in fits["fits"].values()] == [40, 1, 0]

        planned = spareplan(lab, "plan", "--out", "plan")
        assert planned.status == 0, planned
        assert "6 prices still to be filled in" in planned.out
        plan = json.loads((lab.work / "plan/plan.json").read_text())
        origins = {row["name"]: row["origin"] for row in plan["assumptions"]}
        assert origins["h100: Node MTBF"] == "fitted"
        assert {origin for name, origin in origins.items() if "Price of" in name or "Worth" in name} == {
            "assumed"
        }
        assert plan["pools"][0]["node_mtbf_days"] == pytest.approx((3 * 400 - 40 * 2) / 40, rel=0.02)

        assert statuses(doctor(lab, user="user2"), "accounting", "act") == ["ok", "limited"]
        lab.root("sacctmgr", "-i", "add", "user", "user2", "account=root", "adminlevel=admin")
        assert doctor(lab, user="user2")["act"]["status"] == "ok"

        lab.root("sh", "-c", "kill -KILL $(cat /lab/slurmdbd.pid)")
        assert statuses(doctor(lab, status=3), "accounting", "act") == ["unknown"] * 2
        cluster, said = discovered(lab, "without.yaml")
        assert cluster.pools[0].reliability.history is None
        assert "slurmdbd" in said


def test_under_imex_the_discovered_file_charges_for_taking_nodes_anew():
    with slurm_lab(1, 4, SwitchType="switch/nvidia_imex") as lab:
        cluster, _ = discovered(lab)
        assert (cluster.pools[0].preset, cluster.workloads[0].one_allocation.value) == ("nvl72", True)


def test_a_strict_site_hides_its_records_purges_them_and_wants_an_account(monkeypatch):
    monkeypatch.setattr(slurm, "_SLURMDBD", f"{slurm._SLURMDBD} PrivateData=events PurgeEventAfter=30days")
    strict = {"AccountingStorageEnforce": "associations", "PrivateData": "jobs", "SlurmdTimeout": 0}
    with slurm_lab(1, 4, "block", accounting=True, BlockSizes=2, **strict) as lab:
        checks = doctor(lab, status=1)
        assert statuses(checks, "accounting", "watch", "dead nodes", "racks") == ["limited"] * 4
        assert checks["submit"]["status"] == "failed"
        assert "Invalid account" in checks["submit"]["detail"]
        assert "PrivateData" in discovered(lab)[1]

        now = time.time()
        add_event(lab, "", now - 400 * DAY, 0, "Cluster Registered TRES", "r1n[01-04]")
        add_event(lab, "r1n01", now - 9 * DAY, now - 8 * DAY, "Xid 79")
        assert "1 event from 30 d of accounting" in discovered(lab, "root.yaml", user="root")[1]


def test_what_cannot_be_asked_is_unknown_and_no_file_is_written():
    with slurm_lab(1, 1, "none", hardware={"r1n01": CPU}) as lab:
        refused = spareplan(lab, "init", "--discover")
        assert (refused.status, "has a GPU" in refused.err) == (2, True)
        checks = doctor(lab, "--runs-dir", "/usr/runs", status=1)
        assert statuses(checks, "runs", "nodes", "submit") == ["failed", "limited", "ok"]

        lab.root("sh", "-c", "kill -STOP $(cat /lab/slurmctld.pid)")
        hurried = {"SPAREPLAN_SLURM_TIMEOUT": "1s"}
        checks = doctor(lab, status=3, env=hurried)
        assert statuses(checks, "connection", "nodes", "submit", "runs") == [*["unknown"] * 3, "ok"]
        assert spareplan(lab, "init", "--discover", env=hurried).status == 3
        assert not list(lab.work.iterdir())
