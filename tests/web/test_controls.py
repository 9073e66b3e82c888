"""Manual changes through the API and the commands, on the real `serve`, and who may make them."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from spareplan.control.remediation.handling import HandlingEvent, HandlingKind, handling_of
from spareplan.health.findings import Action
from spareplan.web.access import CHANGE_SESSION_LASTS_S, Token
from tests.control.remediation.serving import Serve, alert
from tests.control.supervisor.conftest import on_local  # noqa: F401
from tests.web.scenes import BEARER, TOKEN, timeline

PAUSE = "/api/v1/pause"
AS_ADA = {"spareplan-user": "Ada"}


def get(serve, path):
    return json.loads(serve.get(f"api/v1/{path}"))


def items(serve):
    return {it["subject"]: it for it in get(serve, "attention")["items"]}


def critical(name, **labels):
    firing = alert(name=name, severity="critical", **labels)
    del firing["labels"]["spareplan_action"]
    return firing


@pytest.fixture
def command(on_local, cli, monkeypatch):  # noqa: F811
    """Runs a command in this process, on the state folder of the stage."""
    monkeypatch.setenv("SPAREPLAN_STATE_DIR", on_local.variables["SPAREPLAN_STATE_DIR"])
    monkeypatch.setenv("SUDO_USER", "ada")
    return lambda *words: cli(*words, "--cluster", on_local.work / "site.yaml", "--json")


def test_the_commands_reach_a_running_serve_and_a_dry_run_changes_nothing(on_local, command):  # noqa: F811
    serve = Serve(on_local, guards={"most_drained": "1%"})
    disk = critical("DiskFull", node="r2n01")
    serve.alert(alert("inspect", node="r1n01"), alert("reset", node="r1n02"), disk)
    serve.wait(lambda: {"cluster", "r1n01", "r2n01"} <= items(serve).keys(), "three items")
    serve.wait(
        lambda: (
            sorted(it["status"] for it in command("incidents").json["incidents"])
            == ["held", "open", "waiting"]
        ),
        "the journal",
    )

    def twice(*words):
        assert command(*words, "--dry-run").json["would_change"], words
        assert [command(*words).json["changed"] for _ in range(2)] == [True, False], words

    twice("incidents", "acknowledge", "R1N01")
    serve.wait(lambda: items(serve)["r1n01"]["acknowledged_by"] == "ada", "the acknowledgement")
    assert list(items(serve))[-1] == "r1n01"
    assert "Return the nodes" in command("incidents", "close", "r1n01").err
    assert "Did you mean 'r2n01'" in command("incidents", "close", "r2n011").err

    twice("incidents", "close", "r2n01", "--note", "Cleaned up.")
    serve.hears("Closed by ada. Cleaned up.")
    serve.alert(disk, critical("FanSlow", node="r2n01"))
    serve.wait(lambda: "r2n01" in items(serve), "another alert of the same node")
    of_the_node = [it for it in get(serve, "incidents?closed=false")["incidents"] if "r2n01" in it["id"]]
    assert ["FanSlow" in it["reason"] for it in of_the_node] == [True], "the closed alert stays closed"

    assert "beginning with r1n02" in command("incidents", "reset-breaker", "--dry-run").json["text"]
    assert list(serve.out()) == ["r1n01"]
    assert command("incidents", "reset-breaker").json["nodes"] == 1
    serve.hears("Drained r1n02")

    twice("nodes", "drain", "r3n01", "--reason", "New DIMM")
    assert serve.out()["r3n01"] == "Drained by ada: New DIMM"
    twice("nodes", "return", "r3n01")
    serve.wait(lambda: "waiting/" in serve.out()["r1n01"], "the node to wait for a person")
    twice("nodes", "return", "r1n01")
    serve.hears("Returned to service by hand")
    assert list(serve.out()) == ["r1n02"]
    kinds = ("incident-acknowledged", "incident-closed", "breaker-reset", "manual-drain", "manual-return")
    assert [it.kind for it in on_local.events(*kinds)] == [*kinds, "manual-return"]


def test_a_word_on_an_incident_lapses_when_it_gets_graver_and_a_silence_with_its_time():
    incident = timeline("n1", action=Action.RESET).incident
    said = [
        HandlingEvent(
            kind=kind,
            subject="n1",
            incident=incident.id,
            rule=incident.rule,
            action=Action.RESET,
            by="ada",
            text="",
            until=100,
        )
        for kind in HandlingKind
    ]
    assert all(vars(handling_of(incident, said, 99)).values())
    assert handling_of(incident, said, 100).silenced is None
    for changed in (replace(incident, action=Action.EVACUATE), replace(incident, rule="leak")):
        assert not any(vars(handling_of(changed, said, 99)).values())


def test_a_change_takes_the_change_cookie_with_its_proof_and_from_this_site(client, live):
    signed_in = client.post("/login", data={"token": TOKEN}, headers={"accept": "application/json"})
    proof, cookies = {"spareplan-proof": signed_in.json()["proof"]}, dict(client.cookies)
    (reading, changing) = sorted(cookies)
    assert "SameSite=strict" in signed_in.headers.get_list("set-cookie")[1]
    client.cookies.clear()

    def status(cookie, headers, path=PAUSE):
        headers = headers | {"cookie": f"{reading}={cookies[reading]}; {changing}={cookie}"}
        return client.post(path, json={"paused": True}, headers=headers).status_code

    assert status(cookies[reading], proof) == 401
    assert status(cookies[changing], {}) == 401
    assert status(cookies[changing], {"spareplan-proof": "0" * 64}) == 401
    assert status(cookies[changing], proof, "/api/v1/webhooks/alertmanager") == 401
    for site in ("cross-site", "same-site"):
        assert status(cookies[changing], proof | {"sec-fetch-site": site}) == 403
    assert not live.snapshot().paused
    assert status(cookies[changing], proof | {"sec-fetch-site": "same-origin"}) == 200
    assert live.snapshot().paused


def test_the_right_to_change_ends_with_its_time_and_with_its_token():
    token, now = Token(TOKEN.encode()), time.time()
    given = token.new_change_session(now)
    assert token.accepts_change(*given, now + CHANGE_SESSION_LASTS_S - 5)
    assert not token.accepts_change(*given, now + CHANGE_SESSION_LASTS_S + 5)
    assert not Token(b"another-token-altogether").accepts_change(*given, now)


def test_a_request_that_comes_many_times_at_once_with_one_key_counts_once(client, live):
    def post(key):
        used = {"part": "psu", "change": "used", "quantity": 1}
        return client.post("/api/v1/kit", json=used, headers=BEARER | {"idempotency-key": key}).json()

    with ThreadPoolExecutor(8) as pool:
        assert all(it["changed"] for it in pool.map(post, ["a"] * 7 + ["b"]))
    assert len(live.journal.database.events(["part-used"])) == 2


def test_a_dry_run_of_a_record_says_what_the_kit_will_hold_and_writes_nothing(client, live):
    def post(path, **body):
        return client.post(f"/api/v1/{path}", json=body, headers=BEARER)

    post("kit", part="psu", change="counted", quantity=5)
    post("kit/orders", part="psu", order="PO-1", quantity=2)
    before = live.journal.database.events()
    for path, body, said in (
        ("kit", {"change": "used", "quantity": 2}, "hold 3 of psu, with 2 on order"),
        ("kit", {"change": "used", "quantity": 6}, "an unknown number"),
        ("kit/orders", {"order": "PO-2", "quantity": 4}, "hold 5 of psu, with 6 on order"),
        ("kit/orders", {"order": "PO-1", "quantity": 2}, "on record already"),
        ("kit/orders/cancel", {"order": "PO-1"}, "with 0 on order"),
        ("incidents/repair", {"node": "r001n05"}, "hold 4 of psu"),
    ):
        answer = post(path, part="psu", dry_run=True, **body).json()
        assert (said in answer["text"], answer["changed"]) == (True, False), answer
    assert post("pause", paused=True, dry_run=True).json()["would_change"]
    assert post("pause", paused=True, dryrun=True).status_code == 400
    assert post("incidents/silence", incident="r001n05", for_s=1e9).status_code == 400
    assert live.journal.flush()
    assert (live.journal.database.events(), live.snapshot().paused) == (before, False)


def test_the_journal_says_who_changed_the_kit_or_recorded_a_repair(client, live, cli):
    journal, began = live.journal.database, time.time()
    for path, body in (
        ("kit", {"change": "counted", "quantity": 5}),
        ("kit/orders", {"order": "PO-1", "quantity": 2}),
        ("kit/orders/cancel", {"order": "PO-1"}),
        ("incidents/repair", {"node": "r001n05"}),
    ):
        answer = client.post(f"/api/v1/{path}", json={"part": "psu", **body}, headers=BEARER | AS_ADA)
        assert answer.status_code == 200
    kinds = ["part-counted", "part-order-cancelled", "part-ordered", "part-used", "repair"]
    events = journal.events(kinds, since=began)
    assert sorted(it.kind for it in events) == kinds
    assert all(it.details["by"].startswith("Ada at ") for it in events)
    assert not any("Ada" in it.text for it in events), "a claim quotes the text to the vendor"
    assert " ".join(cli("journal", "show", journal.path).out.split()).count("(recorded by Ada at ") == 5
