"""The drills that need a second site: restore, its network, a zone and the whole site."""

import json
import re
import subprocess
import sys
import time

import pytest

from spareplan.engines.local.cluster import LocalCluster
from spareplan.engines.simulator import even_racks
from spareplan.recovery.network.bgp import bgp_configs
from spareplan.recovery.serving.probes import probe_frontend, send_request
from spareplan.recovery.serving.traffic import move_traffic
from spareplan.spec.loading import load_cluster
from spareplan.spec.network import BgpKeys
from spareplan.system.errors import SpareplanError
from spareplan.system.watchdog import in_background
from tests.labs.haproxy import ServingLab
from tests.labs.started import wait_until
from tests.recovery.failover.two_sites import TwoSites, end_all
from tests.recovery.network.test_steps import DNS, NAME, PREFIX, router

ADDRESS = [(30, "192.0.2.10")]


@pytest.fixture
def sites(site):
    yield TwoSites(site.folder)
    end_all(site.folder)


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def test_the_restore_drill_follows_the_sites_runbook_and_takes_lost_work_from_the_copys_age(site, sites):
    saved_from = time.time() - 1
    sites.save(10, 20)
    sites.lose_primary()
    trains = (
        "import os, sys; print('step 21 done\\nstep', sys.argv[2], 'done', end='')\n"
        "sys.exit(os.listdir(sys.argv[1]) != ['step-20'])"
    )
    command = ["--", sys.executable, "-S", "-c", trains, "{checkpoints}", "{step+100}"]
    assert site.cli("write", "restore", *command).status == 0
    assert "may hold your edits" in site.cli("write", "restore").err
    record = site.cli("run", "restore", "--yes", "--json").json["record"]
    (measured,), facts = record["measurements"], record["steps"][0]["facts"]
    assert (record["outcome"], measured["workload"], facts["step"]) == ("passed", "pretrain", 20), record
    assert record["summary"] == "step-20 restored bit for bit, and training went on to step 120."
    assert measured["recovery_s"] == facts["restore_s"] + facts["resume_s"]
    assert 0 < measured["lost_work_s"] < time.time() - saved_from
    assert (site.folder / "ridge-store" / "drills" / f"{record['id']}.json").exists()

    assert site.run("restore", command=("false",)).record.outcome == "failed"


def test_a_restore_drill_is_refused_production_and_the_audit_tells_what_it_found(site, sites, cli):
    sites.save(10, 20)
    production = load_cluster(site.file).failover.primary.jobs[0].checkpoints
    refused = site.cli("run", "restore", "--yes", "--", "touch", production / "step-30")
    assert (refused.status, "where production keeps" in refused.err) == (2, True)
    assert not (production / "step-30").exists()

    record = site.run("restore", command=("echo", "step 1 done")).record
    audit = cli("audit", "--cluster", site.file, "--json").json
    assert (record.outcome, audit["restore_tests"][0]["status"], audit["problems"]) == (
        "failed",
        "missed",
        [],
    )
    assert "began again at step 1" in audit["restore_tests"][0]["reason"]

    copy = load_cluster(site.file).drills.records / f"{record.id}.json"
    copy.write_text(copy.read_text().replace('"outcome": "failed"', '"outcome": "passed"'))
    audit = cli("audit", "--cluster", site.file, "--json").json
    assert audit["problems"] == [f"The copies of the record {record.id} differ in: outcome."]
    assert [it["status"] for it in audit["drills"] if it["name"] == "restore"] != ["met"]
    assert audit["records"][0]["outcome"] == "failed"


def test_losing_the_site_is_a_rehearsal_unless_it_is_real_and_confirmed(site, sites):
    sites.save(10)
    stored = files(site.folder / "ridge-store")
    record = site.cli("run", "lose-site", "--yes", "--json").json["record"]
    assert (record["outcome"], record["setting"], record["site"]) == ("passed", "pretend", "ridge"), record
    assert record["measurements"][0]["recovery_s"] > 0
    (rehearsed,) = (site.folder / "ridge").glob("drill-*")
    assert (sites.starts("ridge", rehearsed.name), sites.running("ridge")) == ([10], [])
    assert not (rehearsed / "checkpoints").exists()
    assert {path.parts[0] for path in files(site.folder / "ridge-store") ^ stored} == {"drills"}

    assert "--yes is not enough" in site.cli("run", "lose-site", "--real", "--yes").err
    real = site.cli("run", "lose-site", "--real", "--harm-production=cluster", "--json").json["record"]
    assert (real["outcome"], sites.running("ridge")) == ("passed", ["pretrain-epoch-1"])
    with pytest.raises(SpareplanError, match="the standby holds the work"):
        site.run("lose-site")


def test_a_rehearsal_cannot_be_given_a_store_and_fails_if_the_trainer_ignores_its_checkpoint(site, sites):
    sites.save(90_005)
    job = sites.section["jobs"][0]
    command = job["command"]
    job["command"] = [*command, "--copy-to=../ridge-store"]
    sites.write()
    assert "where production keeps its checkpoints" in site.cli("run", "lose-site", "--yes").err

    job["command"] = ["sh", "-c", 'touch "$0/../afresh"; exec "$@"', "{checkpoints}", *command]
    job["standby"]["options"] += ["--store", str(site.folder / "ridge-store"), "--keep=1"]
    sites.write()
    record = site.cli("run", "lose-site", "--yes", "--json").json["record"]
    assert (record["outcome"], "it logged step 1" in record["summary"]) == ("failed", True), record
    assert sites.stored() == [90_005]


def test_a_rehearsed_job_that_finds_productions_folders_for_itself_cannot_write_there(site, sites):
    if subprocess.run("unshare -m true || unshare -Urm true", shell=True, check=False).returncode:
        pytest.skip("this host gives no mount namespace")
    sites.save(10)
    harm = (
        'cd "$0/../../.." && mkdir -p ridge/pretrain/checkpoints; '
        'for place in */pretrain/checkpoints *-store; do LC_ALL=C touch "$place/junk"; done; exec "$@"'
    )
    job = sites.section["jobs"][0]
    job["command"] = ["sh", "-c", harm, "{checkpoints}", *job["command"]]
    sites.write()
    assert site.run("lose-site").record.outcome == "passed"
    (log,) = site.folder.glob("ridge/drill-*/*/*/logs/rank-0.log")
    assert (list(site.folder.rglob("junk")), log.read_text().count("Read-only file system")) == ([], 4)


def test_without_mount_namespaces_a_rehearsal_that_writes_to_production_fails(site, sites, monkeypatch):
    (denied := site.folder / "denied.py").write_text("raise SystemExit('unshare: Operation not permitted')")
    monkeypatch.setattr("spareplan.checkpoints.restoring.read_only.__file__", str(denied))
    sites.save(10)
    job, harm = sites.section["jobs"][0], 'touch "$0/../../pretrain/checkpoints/junk"; exec "$@"'
    job["command"] = ["sh", "-c", harm, "{checkpoints}", *job["command"]]
    sites.write()
    record = site.run("lose-site").record
    assert (record.outcome, "junk changed during the rehearsal" in record.summary) == ("failed", True), record
    assert sites.running("ridge") == []


def test_a_slow_rehearsal_gives_its_node_to_a_real_failover(site, sites, cli):
    sites.save(10)
    LocalCluster(site.folder / "ridge" / "state").lay_out(even_racks(1, 1))
    job = sites.section["jobs"][0]
    job["command"] = [
        "sh",
        "-c",
        'case "$0" in */drill-*) exec sleep 900;; esac; exec "$@"',
        "{checkpoints}",
        *job["command"],
    ]
    sites.write()
    rehearsal = in_background(lambda: site.run("lose-site"))
    wait_until(lambda: sites.running("ridge") or rehearsal.done(), "the rehearsal to hold the node")
    assert cli("failover", "--yes", "--cluster", sites.file).status == 0
    record = rehearsal.result().record
    assert (record.outcome, record.summary) == ("abandoned", "It gave way to a real failover.")
    assert sites.running("ridge") == ["pretrain-epoch-1"]


def test_an_edit_cannot_make_the_rehearsal_fence(site, sites):
    (site.folder / "runbooks").mkdir()
    steps = [{"name": "fence", "action": "fence", "with": {"site": "ridge"}}]
    runbook = {"version": 1, "name": "drill-lose-site", "steps": steps}
    (site.folder / "runbooks" / "drill-lose-site.yaml").write_text(json.dumps(runbook))
    assert "there is no action 'fence'" in site.cli("run", "lose-site", "--yes").err


@pytest.mark.sites
def test_inference_moves_for_the_loss_of_a_zone_and_returns_however_the_drill_ends(site):
    with ServingLab(site.folder / "lab") as lab:
        site.file = lab.start().cluster_file
        hands = {"Power off": lambda: lab.kill("harbour"), "zone back": lambda: lab.revive("harbour")}
        record = site.run("lose-zone", hands, harm="serving").record
        assert (record.outcome, record.setting, record.measurements[0].workload) == ("passed", "live", "chat")
        assert (record.measurements[0].recovery_s > 0, record.measurements[0].lost_work_s) == (True, None)
        wait_until(lambda: send_request(lab.service).site == "harbour", "the traffic to return")

        # The person says that the zone is off, and leaves it on.
        site.cli("write", "lose-zone")
        path, wait = lab.folder / "runbooks" / "drill-lose-zone.yaml", "action: await-loss"
        path.write_text(re.sub(rf"({wait}\s+timeout:).*", r"\1 100ms", path.read_text()))
        spared = site.run("lose-zone", harm="serving").record
        assert (spared.summary[:17], spared.steps[3].facts["site"]) == ("await-loss failed", "ridge")
        wait_until(lambda: send_request(lab.service).site == "harbour", "the traffic to return")

        move_traffic(lab.service, lab.service.standby)
        assert "somebody has moved the traffic" in site.run("lose-zone", harm="serving").record.summary
        assert probe_frontend(lab.service).prefers == "standby"


@pytest.mark.sites
def test_the_dns_checks_change_nothing_and_a_real_move_is_undone_when_it_fails(site, sites, name_server):
    sites.section["dns"] = {**DNS, "port": name_server.port, "key_file": str(name_server.key_file)}
    sites.document["sites"]["links"] = [{"name": "wave-1"}]
    sites.write()
    checked = site.run("standby-network").record
    assert (checked.summary, checked.setting) == (
        "Passed: probe-store, dns-key, dns-answer, link-wave-1.",
        "beside",
    )

    moved = site.run("standby-network", real=True, harm="cluster").record
    assert (moved.outcome, moved.setting, name_server.answers(NAME, "A")) == ("passed", "live", ADDRESS)
    assert moved.measurements[0].recovery_s > 0
    site.cli("write", "standby-network", "--real")
    path, back = site.folder / "runbooks" / "drill-standby-network-real.yaml", "- name: to-primary-dns-update"
    path.write_text(path.read_text().replace(back, "- {name: slip, command: ['false']}\n  " + back))
    failed = site.run("standby-network", real=True, harm="cluster").record
    assert (failed.summary[:5], name_server.answers(NAME, "A")) == ("slip:", ADDRESS)

    name_server.key_file.write_text(name_server.key_file.read_text().replace("spareplan", "stranger"))
    assert site.run("standby-network", timeout_s=1.0).record.summary.startswith("dns-key:")


@pytest.mark.sites
def test_the_bgp_checks_need_the_standbys_session_and_announce_nothing(site, sites, routers):
    folder = routers.folder / "standby"
    standby = router(2, via=routers.via("standby"), config=f"{folder}/bird.conf", socket=f"{folder}/bird.ctl")
    sites.section["bgp"] = {"daemon": "bird", "prefix": PREFIX, "primary": router(1), "standby": standby}
    sites.write()
    for name, text in bgp_configs(BgpKeys.model_validate(sites.section["bgp"])).items():
        (routers.folder / name.removeprefix("bgp/")).write_text(text)
    assert "bgp-session:" in site.run("standby-network", timeout_s=0.2).record.summary
    routers.start_bird("standby")
    assert (site.run("standby-network", timeout_s=120.0).record.outcome, routers.routes(PREFIX)) == (
        "passed",
        [],
    )
