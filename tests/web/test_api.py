import json
import re
import time
from dataclasses import replace

import jsonschema
import pytest

from spareplan.control.inventory import stock
from spareplan.formats.snapshots import read_snapshot
from spareplan.health.findings import Action, Subject, SubjectKind
from spareplan.web.page import MOST_INCIDENTS
from tests.labs.started import wait_until
from tests.web.scenes import (
    BEARER,
    a_month_of_outages,
    controller,
    served,
    show,
    show_a_bad_day,
    snapshot,
    timeline,
)


def test_every_answer_is_what_openapi_says(live):
    a_month_of_outages(live.journal.database, 3)
    with served(live) as server:
        client = server.client
        wait_until(
            lambda: all(client.get(f"/api/v1/{it}").is_success for it in ("record", "events")), "reads"
        )
        described = client.get("/openapi.json").json()
        readable = {
            path: it["get"] for path, it in described["paths"].items() if "get" in it and "{" not in path
        }
        assert len(readable) == 15
        for path, operation in readable.items():
            schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
            assert "$ref" in schema
            jsonschema.validate(client.get(path).json(), schema | {"components": described["components"]})


def test_status_is_a_snapshot_and_the_summary_counts_each_node_once(client, live, tmp_path):
    (tmp_path / "status.json").write_text(client.get("/api/v1/status").text)
    assert read_snapshot(tmp_path / "status.json").nodes == live.snapshot().seen.snapshot.nodes
    summary = client.get("/api/v1/summary").json()
    in_service = {"working": 31, "stalled": 0, "spare": 2, "free": 0, "reserved": 0, "fault": 1}
    assert summary["nodes"] == in_service | {"draining": 18, "down": 1, "unknown": 1}
    assert (summary["open_incidents"], summary["stale"]) == (3, None)


def test_incidents_come_gravest_first_with_what_was_done(client):
    found = client.get("/api/v1/incidents").json()["incidents"]
    assert [it["subject"]["name"] for it in found] == ["cdu16", "r001n05", "r002n03", "r001n09"]
    assert [step["step"] for step in found[0]["steps"]] == ["checkpoint", "drain"]
    page = client.get("/api/v1/incidents?closed=false&offset=2&limit=5").json()
    assert (page["total"], page["incidents"]) == (3, found[2:3])


def test_the_record_sets_the_journal_against_the_plan(live):
    a_month_of_outages(live.journal.database, 3)
    with served(live) as server:
        record = wait_until(
            lambda: (it := server.client.get("/api/v1/record")).is_success and it.json(), "it"
        )
    assert record["happened"]["outages"] == 6
    assert record["happened"]["unavailability"] == pytest.approx(6 * 3 / (54 * 30), rel=1e-4)
    assert record["planned"]["outages"] == pytest.approx(54 * 30 / 500, rel=0.01)
    assert record["outages_by_chance"] == [0, 7]


def test_healthz_follows_the_loop_and_not_the_engine(client, live):
    live.publish(trouble="slurmctld does not answer")
    assert client.get("/healthz").status_code == client.head("/healthz").status_code == 200
    for decided_at in (time.time() - 61, None):
        live.publish(decided_at=decided_at)
        assert client.get("/healthz").status_code == 503
        assert "Faults are not being watched" in client.get("/").text


def test_a_stale_look_at_the_engine_is_never_passed_off_as_fresh(client, live):
    seen = live.snapshot().seen
    for known in (
        {"seen": replace(seen, at=seen.at - 61)},
        {"seen": seen, "trouble": "No answer"},
        {"seen": None},
    ):
        live.publish(**known)
        assert client.get("/api/v1/status").status_code == 503
        assert client.get("/api/v1/summary").json()["stale"]
        assert 'class="alarm"><b>' in client.get("/live").text
        metrics = client.get("/metrics").text
        assert "spareplan_engine_up 0" in metrics
        assert "spareplan_nodes{" not in metrics


def test_it_works_without_a_cluster_file_and_before_the_first_look(tmp_path):
    with controller(tmp_path) as live, served(live) as server:
        assert "Nodes and jobs are unknown" in server.client.get("/").text
        show(live, snapshot(3))
        page = server.client.get("/").text
        assert "r003" in page
        assert "There is no cluster file" in page
        assert server.client.get("/api/v1/summary").json()["nodes_without_signals"] == 54
        assert [server.client.get(it).status_code for it in ("/api/v1/plan", "/planner")] == [400, 400]


def test_webhooks_reach_the_board(client, live):
    live.cooling_units = ("hall a/cdu1",)
    alert = {
        "status": "firing",
        "labels": {"alertname": "Hot", "node": "r001n01", "spareplan_action": "inspect"},
    }
    event = {
        "Events": [{"MessageId": "Environmental.1.1.LeakDetectedCritical", "MessageSeverity": "Critical"}]
    }
    for path, body in (("alertmanager", {"alerts": [alert]}), ("redfish/hall%20a/cdu1", event)):
        assert client.post(f"/api/v1/webhooks/{path}", json=body, headers=BEARER).json() == {"received": 1}
    assert {(it.subject, it.action) for it in live.finding_store.findings(time.time())} == {
        (Subject(SubjectKind.NODE, "r001n01"), Action.INSPECT),
        (Subject(SubjectKind.CDU, "hall a/cdu1"), Action.EVACUATE),
    }


def test_changes_are_carried_out_and_a_retry_counts_once(client, live):
    def post(path, **body):
        return client.post(f"/api/v1/{path}", json=body, headers=BEARER).json()

    delivery = {"part": "compute-tray", "change": "received", "quantity": 4, "key": "PO-1"}
    assert [post("kit", **delivery)["changed"] for _ in range(2)] == [True, False]
    assert stock.on_hand(live.cluster.parts[0], stock.movements(live.journal.database)) == 4
    order = {"part": "psu", "order": "PO-2"}
    assert [post("kit/orders", **order, quantity=3)["recorded"] for _ in range(2)] == [True, False]
    post("kit", **order, change="received", quantity=1)
    cancelled = post("kit/orders/cancel", **order)["order"]
    assert (cancelled["quantity"], cancelled["received"], cancelled["cancelled"]) == (3, 1, True)
    assert post("pause", paused=True)["changed"]
    assert client.get("/api/v1/summary").json()["paused"]
    assert post("breaker/reset")["nodes"] == 0


def test_bad_input_is_a_400_that_names_the_cause(client):
    for path, body, cause in (
        ("webhooks/alertmanager", "{", "not valid JSON"),
        ("webhooks/alertmanager", "[" * 50_000, "nested too deeply"),
        ("webhooks/redfish/other", "{}", "no CDU 'other'"),
        ("kit", json.dumps({"part": "psus", "change": "used", "quantity": 1}), "Did you mean 'psu'"),
        ("kit", json.dumps({"part": "\ud800", "change": "used", "quantity": 1}), "part"),
        ("kit", json.dumps({"part": "psu", "change": "used", "quantity": -1}), "no quantity"),
        ("pause", '{"paused": NaN}', "paused"),
        ("pause", "[" * 50_000, "body"),
    ):
        headers = BEARER | {"content-type": "application/json"}
        refusal = client.post(f"/api/v1/{path}", content=body, headers=headers)
        assert refusal.status_code == 400
        assert cause in refusal.json()["detail"]
    for query in (
        "unavailability=nan",
        "slice=0",
        "slice=19",
        "slice=16&spares=3",
        "workload=x",
        "interval_s=inf",
    ):
        assert client.get(f"/api/v1/plan?{query}").status_code == 400, query


def test_a_storm_of_incidents_leaves_the_page_small_with_the_gravest_on_top(client, live):
    live.publish(
        timelines=(*(timeline(f"n{number}") for number in range(10_000)), *live.snapshot().timelines)
    )
    page = client.get("/live").text
    assert page.count('<details id="incident-') == MOST_INCIDENTS
    assert "CDU cdu16" in page
    assert "And 9,974 more" in page


def test_a_map_too_large_for_a_screen_starts_with_the_worst_rack_and_can_be_narrowed(client, live):
    def racks(query=""):
        return re.findall(r'<span class="name"><b>(\w+)', client.get(f"/live?{query}").text)

    assert racks() == ["r001", "r002", "r003"]
    show_a_bad_day(live, 300)
    assert (racks()[0], len(racks())) == ("r300", 300)
    out = {node.rack for node in live.snapshot().seen.snapshot.nodes if node.state != "up"}
    assert racks("trouble=true") == sorted(out)
    assert racks("find=R017N0") == ["r017"]


def test_the_plan_is_the_command_s_until_a_query_changes_it(client, live, cli):
    figures, whole = client.get("/api/v1/plan").json(), cli("plan", live.cluster.path, "--json").json
    assert figures == {key: whole[key] for key in figures}
    assert client.get("/api/v1/plan?slice=8").json()["spares"][0]["slice"] == 8


def test_plan_on_the_file_of_a_query_gives_the_answer_to_it(client, cli, tmp_path):
    query = "slice=auto&spares=1&interval_s=300&lead_time_s=1e7&unavailability=0.03"
    figures, file = (client.get(f"/api/v1/{it}?{query}").json() for it in ("plan", "plan/cluster-file"))
    (tmp_path / "what-if.yaml").write_text(file["text"])
    whole = cli("plan", tmp_path / "what-if.yaml", "--as-of", file["as_of"], "--json").json
    assert figures == {key: whole[key] for key in figures}
    assert len(file["edits"]) == 5
