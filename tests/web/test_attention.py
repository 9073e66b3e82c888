"""What needs a person: one list for the page, `status`, the API and the metrics."""

import html
import json
import re
import time
from dataclasses import replace

from spareplan.control.attention import AttentionInputs, needs_attention
from spareplan.control.remediation.history import IncidentHistory
from spareplan.fleet.snapshot import NodeState
from spareplan.health.decisions.incidents import IncidentEvent, IncidentStatus
from spareplan.health.drain_reasons import DrainReason, RepairStage
from spareplan.health.findings import CLUSTER, Action, Subject, SubjectKind
from spareplan.journal.events import RunEvent, node_down
from spareplan.system.units import DAY
from tests.control.remediation.serving import Serve, alert
from tests.control.supervisor.conftest import on_local  # noqa: F401
from tests.labs.started import wait_until
from tests.web.scenes import cluster_file, controller, saved, served, show, snapshot, timeline


def get(serve, path):
    return json.loads(serve.get(f"api/v1/{path}"))


def titles(attention):
    return [item["title"] for item in attention["items"]]


def visible(page):
    return html.unescape(re.sub(r"<[^>]*>", "", page))


def test_status_the_api_the_page_and_the_metrics_agree(on_local, cli):  # noqa: F811
    saved(on_local.work, ["near"], 3 * DAY)
    job = {"name": "small", "kind": "training", "nodes": 4, "checkpoint": {"interval": "15min"}}
    sections = {
        "workloads": [job],
        "storage": {"shared": {"stores": "near"}},
        "parts": [
            {
                "name": "psu",
                "per_node": 2,
                "annual_failure_rate": "2%",
                "lead_time": "30d",
                "unit_cost": 500,
                "stock": 4,
            }
        ],
    }
    serve = Serve(on_local, sections=sections, guards={"most_drained": "1%"})
    serve.post("api/v1/kit", {"part": "psu", "change": "used", "quantity": 1})
    critical = alert(name="DiskFull", node="r2n01", severity="critical")
    del critical["labels"]["spareplan_action"]
    serve.alert(
        alert("inspect", node="r1n01"), alert("reset", node="r1n02"), alert("rebot", node="r3n01"), critical
    )
    expected = {
        "The breaker keeps 1 node in service despite a fault",
        "r1n01 needs an inspection",
        "r2n01 has an alert",
        "r3n01 has an alert",
        "The shared checkpoint store is late",
        "Order 1 of psu",
    }

    def both():
        of_serve = get(serve, "attention")
        if set(titles(of_serve)) != expected or not all(it["since"] for it in of_serve["items"]):
            return None
        status = on_local.start("status", "--cluster", "site.yaml", "--json")
        assert status.wait() == 0, status.output
        return json.loads(status.output)["attention"]["items"] == of_serve["items"] and of_serve

    attention = serve.wait(both, "status and the API to list the same")
    alerts = [title for title in titles(attention) if title.endswith("has an alert")]
    assert alerts == ["r2n01 has an alert", "r3n01 has an alert"], "those that came together go by name"
    assert all(it["cost"] and it["response"] and it["next_step"] for it in attention["items"])
    assert list(serve.out()) == ["r1n01"], "neither of the two unhandled alerts drains its node"
    assert "Did you mean 'reboot'?" in str(attention)
    assert get(serve, "status")["attention"]["items"] == attention["items"]
    page = serve.get("").decode()
    assert re.findall(r"<article.*?<h3>(.*?)</h3>", page, re.S) == titles(attention)
    troubled = serve.get("nodes").decode()
    assert troubled.index(">r2n01<") < troubled.index(">r1n03<"), "a node with an alert is in trouble"
    assert "<title>(6) The breaker keeps 1 node" in page
    counts = re.findall(r'spareplan_attention_items{kind="(\w+)"} (\d+)', serve.get("metrics").decode())
    assert dict(counts) == {"run": "0", "breaker": "1", "incident": "3", "store": "1", "part": "1"}

    serve.post("api/v1/kit", {"part": "psu", "change": "used", "quantity": 1})
    serve.wait(lambda: "The kit holds 2 of psu" in str(get(serve, "incidents")), "the present figures")
    assert sum(it["subject"]["name"] == "psu" for it in get(serve, "incidents")["incidents"]) == 1


def test_on_call_hears_of_a_stalled_run_a_late_store_and_a_critical_alert(on_local, facility):  # noqa: F811
    saved(on_local.work, ["near"], 3 * DAY)
    webhook = facility.web()
    rules = {"version": 1, "rules": {"run-stalled": {"for": "0s"}, "store-late": {"for": "0s"}}}
    run = on_local.run("--slices 1 --slice 2 --spares 0 --name <!here>")
    first, second = (worker.node for worker in run.working().values())
    sections = {"storage": {"shared": {"stores": "near"}}}
    page = "https://spareplan.example/"
    serve = Serve(on_local, rules=rules, sections=sections, notify=[{"webhook": webhook.url}], dashboard=page)

    def told(rule, words):
        def message():
            posted = map(json.loads, list(webhook.posted))
            return next((it for it in posted if it["rule"] == rule and words in it["text"]), None)

        return serve.wait(message, f"a notification of {rule}")

    others = [node.name for node in on_local.racks.snapshot().nodes if node.name not in (first, second)]
    assert on_local.start("local", "fail", *others, second).wait() == 0
    serve.alert(alert("", name="DiskFull", severity="critical"))

    stalled = told("run-stalled", "Run < !here> ")
    assert (stalled["severity"], stalled["dashboard"], stalled["text"].split()[-1]) == (
        "critical",
        page,
        page,
    )
    assert "Run <!here> " in stalled["reason"]
    late = told("store-late", "near: The shared checkpoint store is late.")
    assert late["severity"] == "warning"
    assert re.search(r"Its newest copy came from \S+/run\.", late["text"])
    assert told("unhandled-alert", "DiskFull is firing")["severity"] == "critical"

    def listed():
        items = get(serve, "attention")["items"]
        return [(it["kind"], bool(it["incident"])) for it in items if it["kind"] != "part"]

    serve.wait(lambda: listed() == [("run", True), ("incident", True), ("store", True)], "each of them once")
    serve.post("api/v1/incidents/silence", {"incident": told("store-late", "")["incident"]})
    serve.wait(lambda: listed() == [("run", True), ("incident", True)], "the store's silence")
    serve.wait(lambda: "run-stalled" in str(on_local.events("incident")), "the journal")
    serve.restart()
    serve.wait(lambda: ("run", True) in listed(), "the same incident")
    serve.post("api/v1/nodes/return", {"node": second})
    run.working(after=1)
    ended = told("run-stalled", "Ended.")
    assert (ended["closed"], ended["text"].split()[0]) == (True, "Ended.")


def test_a_fault_needs_a_person_only_when_spareplan_will_not_see_it_through():
    incidents = [
        timeline("repairing", status=IncidentStatus.OUT).incident,
        timeline("waiting", status=IncidentStatus.WAITING).incident,
        timeline("theirs", status=IncidentStatus.THEIRS).incident,
        timeline("back", status=IncidentStatus.RETURNED).incident,
        timeline("cdu1", kind=SubjectKind.CDU, action=Action.EVACUATE, status=IncidentStatus.OUT).incident,
    ]

    def listed(acting):
        inputs = AttentionInputs(time.time(), None, incidents=incidents, acting=acting)
        return [item.subject for item in needs_attention(inputs).items]

    assert listed(acting=True) == ["CDU cdu1", "waiting"]
    assert set(listed(acting=False)) == {"CDU cdu1", "waiting", "repairing"}


def test_an_empty_list_is_no_all_clear_while_anything_is_unknown(tmp_path):
    with controller(tmp_path) as live, served(live) as server:
        assert len(server.client.get("/api/v1/attention").json()["unknown"]) == 2
        assert "Nothing that is known." in server.client.get("/").text
        show(live, snapshot(3))
        assert server.client.get("/api/v1/attention").json()["unknown"] == []
        assert "<p>Nothing.</p>" in server.client.get("/").text


def test_stores_named_only_under_failover_are_watched(tmp_path):
    saved(tmp_path, ["here"], 60)
    failover = (
        "sites: {standby: {name: ridge}}\n"
        "failover:\n  primary: {store: here, folder: a}\n  standby: {store: gone, folder: b}\n"
        "  jobs: [{name: pretrain, command: [train, '{checkpoints}'], progress: step,\n"
        "          primary: {slices: 1, slice: 2}, standby: {slices: 1, slice: 2}}]\n"
    )
    with controller(tmp_path, cluster_file(tmp_path, 3, failover)) as live, served(live) as server:

        def once_listed():
            show(live, snapshot(3))
            return (it := server.client.get("/api/v1/attention").json())["unknown"] == [] and it

        attention = wait_until(once_listed, "the stores to be listed")
        tiers = server.client.get("/api/v1/checkpoints").json()["tiers"]
    assert [(it["tier"], it["state"]) for it in tiers[3:]] == [("primary", "good"), ("standby", "unknown")]
    assert titles(attention) == ["The standby checkpoint store is unknown"]


def test_a_spare_that_took_over_shows_on_the_node_the_job_and_the_incident(tmp_path):
    now = time.time()
    with controller(tmp_path) as live:
        swap = RunEvent(kind="swap", run="7", nodes=("r001n05", "r001n17"), text="Swapped.", at=now - 200)
        noise = (RunEvent(kind="wait", run="9", text="Waits.", key=number) for number in range(300))
        live.journal.database.add([swap, *noise])
        show(live, snapshot(3), timelines=(timeline("r001n05"),))
        with served(live) as server:
            wait_until(lambda: "took over" in server.client.get("/live").text, "the journal to be read")
            rack = re.search(r'id="rack-(\w+)"', server.client.get("/live").text)[1]
            page = server.client.get(f"/live?rack={rack}").text
    for part, times in (("racks", 2), ("jobs", 1), ("incidents", 1)):
        section = re.search(rf'<section id="{part}".*?</section>', page, re.S)[0]
        assert section.count('r001n17</a> took over from <a href="nodes/r001n05">') == times, part


def test_figures_that_drift_add_few_events_and_the_last_is_journalled(tmp_path):
    first = timeline("cdu1", kind=SubjectKind.CDU).incident
    with controller(tmp_path) as live:
        history = IncidentHistory(live.journal, print, DAY)
        for second in range(3600):
            history.revise(replace(first, reason=f"{second} kPa", revision=second, changed_at=second))
            history.write_figures(second)
        history.write_figures(3 * 3600)
        assert live.journal.flush()
        events = live.journal.database.read(IncidentEvent)
    assert len(events) < 20
    assert events[-1].incident.reason == "3599 kPa"


def test_the_local_engine_has_the_files_racks_and_no_shortage_for_work_that_nobody_declared(cli, tmp_path):
    file = tmp_path / "site.yaml"
    top = "version: 1\npreset: nvl72\ncluster: {racks: 8, engine: local}\n"
    file.write_text(top + "workloads: [{name: big, kind: training, nodes: 96, slice: 16}]\n")
    status = cli("status", "--cluster", file, "--json").json
    assert (len(status["racks"]), status["attention"]["items"]) == (8, [])
    assert [it["name"] for it in status["plan"]["workloads"]] == ["big"]
    file.write_text(top)
    assert cli("local", "fail", "r1n01", "r1n02", "r1n03", "--cluster", file).status == 0
    status = cli("status", "--cluster", file, "--json").json
    assert (status["attention"]["items"], status["plan"]["workloads"]) == ([], [])
    assert cli("kit", "--cluster", file, "--json").json["spare_nodes"] is None


def test_text_for_people_has_no_marks_ids_or_backticks_and_links_only_to_the_web(tmp_path):
    node = Subject(SubjectKind.NODE, "r001n05")
    mark = str(DrainReason(node, 1700000000, "xid-79", Action.REBOOT, "GPU 2 fell.", RepairStage.WAITING, 1))
    runbook = (
        "Run `spareplan kit`, or see https://wiki.example/a?b=1&c=2. javascript:alert(1) ftp://x.example/"
    )
    with controller(tmp_path) as live:
        live.journal.database.add([node_down(node.name, mark, time.time())])
        notice = timeline(CLUSTER.name, kind=CLUSTER.kind, action=Action.RECORD, topic="a", runbook=runbook)
        show(live, snapshot(3, {node.name: (NodeState.DOWN, mark)}), timelines=(notice,))
        with served(live) as server:
            wait_until(lambda: "out of service: GPU" in server.client.get("/live").text, "the journal")
            rack = re.search(r'id="rack-(\w+)"', server.client.get("/live").text)[1]
            page = server.client.get(f"/?rack={rack}").text
    assert visible(page).count("GPU 2 fell.") == 2
    for raw in ("`", "(v1 ", "1700000000", notice.incident.id, "calls for: record"):
        assert raw not in visible(page)
    assert "<code>spareplan kit</code>" in page
    assert set(re.findall(r'href="(\w+:[^"]*)"', page)) == {"https://wiki.example/a?b=1&amp;c=2"}
