import time
from datetime import UTC, datetime

import pytest

from spareplan.health.drain_reasons import parse_drain_reason
from tests.health.world import link_scrape
from tests.labs.slurm import CHECKOUT, slurm_lab
from tests.labs.started import wait_until

XID = "NVRM: Xid (PCI:0000:53:00): 119, pid=7, name=python, Timeout\n"


@pytest.mark.parametrize(
    ("path", "action", "status"),
    [
        ("kernel/dmesg-xid-119.log", "reset", 1),
        ("kernel/xid-line-forms.log", "reboot", 1),
        ("kernel/kmsg-no-xid.log", "none", 0),
        ("metrics/dcgm-a100.prom", "none", 0),
        ("metrics/dcgm-a100-mig.prom", "none", 0),
        ("metrics/dcgm-8xh100-excerpt.prom", "unknown", 3),
        ("metrics/node-exporter-infiniband.prom", "none", 0),
        ("redfish/cooling-unit", "inspect", 1),
        ("redfish/cooling-unit/ThermalEquipment/CDUs/1/index.json", "inspect", 1),
        ("redfish/cooling-unit/ThermalEquipment/CDUs/1/LeakDetection/index.json", "none", 0),
        ("redfish/event-example.json", "record", 0),
    ],
)
def test_the_public_files_give_their_action_and_reasons(cli, shared_data, path, action, status):
    done = cli("health", "check", shared_data / path, "--node", "n1", "--json")
    assert (done.json["action"], done.status) == (action, status)
    assert all(finding["reason"] and finding["runbook"] for finding in done.json["findings"])


def test_a_person_reads_the_reason_and_the_runbook_step(cli, shared_data):
    out = cli("health", "check", shared_data / "kernel/dmesg-xid-119.log", "--node", "[red]n1\x1b").out
    assert all(
        said in out for said in ("Xid 119 on GPU 0000:9b:00, 5 times", "nvidia-smi -r", r"[red]n1\x1b")
    )


def test_a_missing_file_is_unknown_and_bad_input_but_hides_no_fault(cli, tmp_path):
    done = cli("health", "check", tmp_path / "gone", "--json")
    assert (done.json["action"], done.status, "no such file" in done.err) == ("unknown", 2, True)
    (tmp_path / "log").write_text(XID)
    assert cli("health", "check", tmp_path / "gone", tmp_path / "log").status == 1


def test_a_sites_rules_change_the_action_and_are_listed(cli, tmp_path):
    (tmp_path / "log").write_text(XID)
    (rules := tmp_path / "rules.yaml").write_text("version: 1\nrules:\n  ours: {xid: 119, action: record}\n")
    done = cli("health", "check", tmp_path / "log", "--rules", rules, "--json")
    assert (done.json["action"], done.status) == ("record", 0)
    assert cli("health", "rules", "--rules", rules, "--json").json["rules"][0]["matches"] == "Xid 119"
    assert "23001-23017" in cli("health", "rules").out


@pytest.mark.parametrize("node", ["ALL", "n[1-9]", "a,b", "../x"])
def test_drain_takes_one_node(cli, node):
    done = cli("health", "check", "log", "--drain", "--node", node)
    assert (done.status, "not the name of one node" in done.err) == (2, True)


def test_when_scontrol_hangs_the_state_is_unknown_and_nothing_is_drained(cli, tmp_path, monkeypatch):
    (tmp_path / "log").write_text(XID)
    (tmp_path / "scontrol").write_text(
        f'#!/bin/sh\n[ "$1" = update ] && : >{tmp_path}/drained\nexec /bin/sleep 600\n'
    )
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("spareplan.engines.slurm.backend._HEALTH_CHECK_COMMAND_S", 0.2)
    done = cli(
        "health", "check", tmp_path / "log", "--drain", "--node", "n1", "--state-dir", tmp_path, "--json"
    )
    assert (done.status, done.json["action"], done.json["drain"]["drained"]) == (3, "reset", False)
    assert not (tmp_path / "drained").exists()


@pytest.fixture(scope="module")
def lab():
    with slurm_lab(racks=1, nodes_per_rack=4) as lab:
        yield lab


def check(lab, node, text, *options):
    (lab.work / node).write_text(text)
    command = ("spareplan", "health", "check", node, "--drain", "--json", "--state-dir", "state")
    return lab.run(*command, "--most-drained", "100%", *options, user="root", env={"SLURMD_NODENAME": node})


def reason(lab, node):
    return lab.root("sinfo", "-h", "-N", "-n", node, "-o", "%E")


def resume(lab, node):
    lab.root("scontrol", "update", f"NodeName={node}", "State=RESUME")
    wait_until(lambda: lab.node_state(node) == "idle", f"{node} to be idle")


def stamp():
    return f"{datetime.now(UTC).isoformat()} host kernel: "


@pytest.mark.slurm
def test_a_line_drains_once_and_only_a_new_line_drains_again(lab):
    log = stamp() + XID
    assert check(lab, "r1n01", log, "--dry-run").json["drain"]["would_drain"]
    assert "out already" in check(lab, "r1n01", log, "--most-drained", "0").json["drain"]["reason"]
    assert (lab.node_state("r1n01"), (lab.work / "state/health/r1n01.json").exists()) == ("idle", False)
    assert check(lab, "r1n01", log).status == 1
    assert (lab.node_state("r1n01"), parse_drain_reason(reason(lab, "r1n01")).action) == (
        "idle+drain",
        "reset",
    )
    log += stamp() + XID
    # Slurm keeps whole seconds.
    time.sleep(1)
    resume(lab, "r1n01")
    done = check(lab, "r1n01", log)
    assert (done.status, done.json["action"], lab.node_state("r1n01")) == (0, "record", "idle")
    assert check(lab, "r1n01", log + stamp() + XID).json["drain"]["drained"]


@pytest.mark.slurm
def test_an_admins_drain_is_untouched(lab):
    lab.drain("r1n02", reason="new disk")
    assert check(lab, "r1n02", XID).status == 1
    assert check(lab, "r1n02", "[ 1.0] all is well\n").status == 0
    assert (lab.node_state("r1n02"), reason(lab, "r1n02")) == ("idle+drain", "new disk")


@pytest.mark.slurm
def test_a_line_from_before_the_boot_or_one_sight_of_a_lost_rail_drains_nothing(lab):
    assert check(lab, "r1n03", f"[Sun Feb 23 16:24:18 2020] {XID}").json["action"] == "record"
    done = check(lab, "r1n03", link_scrape(state_id=1, port_data_received_bytes_total=9e12))
    assert "if the fault is still there" in done.json["drain"]["reason"]
    assert lab.node_state("r1n03") == "idle"
    assert check(lab, "stranger", XID).status == 2


@pytest.mark.slurm
def test_it_serves_as_slurms_health_check_program():
    program = "/lab/health-check"
    with slurm_lab(racks=1, nodes_per_rack=1, HealthCheckProgram=program, HealthCheckInterval=2) as lab:
        (lab.work / "log").write_text(XID)
        # slurmd gives its health check an environment of its own.
        spareplan = f"PYTHONPATH={CHECKOUT / 'src'} {lab.root('sh', '-c', 'command -v spareplan')}"
        script = f"#!/bin/sh\n{spareplan} health check - --drain <{lab.work}/log\n"
        lab.output("sh", "-c", f"cat >new && chmod +x new && mv new {program}", user="root", input=script)
        wait_until(
            lambda: "drain" in lab.node_state("r1n01"), lambda: lab.path("/lab/log/r1n01.log").read_text()
        )
        assert "Xid 119" in reason(lab, "r1n01")
