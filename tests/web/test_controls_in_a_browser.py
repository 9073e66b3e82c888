"""The page's controls in Chromium, on the real `serve`."""

import re
import time

import httpx
import pytest
from playwright.sync_api import expect as expect_soon

import spareplan
from spareplan.report.journal import describe_event
from tests.control.remediation.serving import TOKEN, Serve, alert
from tests.control.supervisor.conftest import on_local, on_slurm  # noqa: F401
from tests.labs.chromium import browser_in
from tests.labs.s3 import bucket, minio, relay, s3_keys  # noqa: F401
from tests.web.scenes import TOKEN as SCENE_TOKEN
from tests.web.scenes import cluster_file, controller, saved, served, show_a_bad_day
from tests.web.test_controls import get
from tests.web.test_history_in_a_browser import arrive
from tests.web.test_page import browser, opened, refresh  # noqa: F401

pytestmark = pytest.mark.browser

PHONE = {"width": 360, "height": 700}


def previewed(page, text):
    expect_soon(page.locator("#preview")).to_contain_text(text)
    expect_soon(page.locator("#confirm")).to_have_attribute("aria-disabled", "false")


def confirmed(page, text):
    """Double-click the dialog's button, once it shows what it will do."""
    previewed(page, text)
    page.dblclick("#confirm")
    expect_soon(page.locator("#control")).to_be_hidden()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def press_by_keyboard(page, name):
    """Tab to the first button of this name, and press Enter."""
    expect_soon(page.get_by_role("button", name=name, exact=True).first).to_be_visible()
    for _ in range(300):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.ariaLabel") == name:
            return page.keyboard.press("Enter")
    pytest.fail(f"Tab does not reach {name}.")


def test_every_control_works_by_mouse_shows_first_what_it_will_do_and_happens_once(browser, on_local):  # noqa: F811
    run = on_local.run("--slices 1 --slice 2 --spares 1 --resumable --checkpoint-signal USR1")
    part = {
        "name": "psu",
        "per_node": 2,
        "annual_failure_rate": "2%",
        "lead_time": "30d",
        "unit_cost": 500,
        "stock": 4,
    }
    serve = Serve(on_local, sections={"parts": [part]}, guards={"most_drained": "1%"})
    worker = run.working()[1]
    serve.alert(alert("inspect", node="r3n01"), alert("reset", node="r3n02"), alert("rebot", node="r3n03"))
    with opened(browser, serve) as page:
        expect_soon(page).to_have_title(re.compile(r"^\(3\) The breaker keeps 1 node in service"))
        press(page, "Reset the breaker")
        page.fill("#control-token", TOKEN)
        press(page, "Sign in")
        page.fill("#user", "Zoë")
        previewed(page, "beginning with r3n02")
        assert list(serve.out()) == ["r3n01"]
        confirmed(page, "will stop counting the 1 node")
        serve.hears("Drained r3n02")

        press(page, "Acknowledge: r3n01")
        confirmed(page, "This will acknowledge the incident of r3n01")
        expect_soon(page.locator("#attention")).to_contain_text("Acknowledged by Zoë at 127.0.0.1")
        press(page, "Record a repair: r3n01")
        page.select_option("#fields select", label="psu")
        confirmed(page, "will then hold 3 of psu")
        press(page, "Return: r3n01")
        confirmed(page, "This will return r3n01 to service")
        press(page, "Close: r3n03")
        confirmed(page, "This will close")
        press(page, "Silence: r3n02")
        confirmed(page, "pages nobody")

        press(page, "Record an order")
        expect_soon(page.locator("#confirm")).to_have_attribute("aria-disabled", "true")
        page.fill("[name=order]", "PO-1")
        confirmed(page, "hold 3 of psu, with 1 on order")
        expect_soon(page).to_have_title("lab · Spareplan")
        for name, quantity, held in (("Used", "2", 1), ("Received", "1", 2), ("Counted", "9", 9)):
            press(page, name)
            page.fill("[name=quantity]", quantity)
            confirmed(page, f"hold {held} of psu")

        page.get_by_role("link", name=re.compile(f"^{worker.rack}:")).click()
        press(page, f"Evict: {worker.node}")
        confirmed(page, "would give rank 1 to another node")
        run.working(without=[worker.node])
        idle = f"{worker.node[:2]}n18"
        press(page, f"Drain: {idle}")
        page.fill("[name=reason]", 'A "new" <DIMM>')
        confirmed(page, f"This will drain {idle}")
        assert serve.out()[idle] == "Drained by Zoë at 127.0.0.1: A new <DIMM>"
        page.click("#close")
        press(page, "Pause")
        confirmed(page, "This will pause")
        expect_soon(page.locator("#top")).to_contain_text("Paused")

    once = ["breaker-reset", "incident-acknowledged", "repair", "manual-return", "incident-closed"]
    once += ["incident-silenced", "part-ordered", "part-received", "part-counted", "manual-evict"]
    once += ["manual-drain", "paused"]
    serve.wait(lambda: on_local.events("paused"), "the journal")
    assert [it.kind for it in on_local.events(*once)] == once
    assert [it.details["quantity"] for it in on_local.events("part-used")] == [1, 2]
    for kind in {*once, "part-used"}:
        assert all("Zoë at 127.0.0.1" in describe_event(it) for it in on_local.events(kind)), kind


def test_on_a_phone_the_list_comes_first_and_the_keyboard_alone_works_a_control(browser, live):  # noqa: F811
    with served(live) as server, opened(browser, server, quiet=False) as page:
        page.set_viewport_size(PHONE)
        show_a_bad_day(live, 3)  # Anew, or a slow start would add the banners of stale data.
        page.reload()
        first = page.locator(".item").first.bounding_box()
        assert first["y"] + first["height"] <= PHONE["height"]
        assert first["y"] < page.locator("#facts").bounding_box()["y"]

        page.focus("#top button")
        page.keyboard.press("Tab")
        opener = page.locator(".item").first.get_by_role("button", name="Acknowledge")
        expect_soon(opener).to_be_focused()
        page.keyboard.press("Enter")
        expect_soon(page.locator("#control input:visible")).to_have_count(1)
        page.keyboard.type("not-the-token\n")
        expect_soon(page.locator("#sign-in-refusal")).to_have_text("That is not the token.")
        page.keyboard.type(f"{SCENE_TOKEN}\n")
        previewed(page, "This will acknowledge the incident of CDU cdu16")
        box = page.locator("#control").bounding_box()
        assert 0 <= box["x"] <= box["x"] + box["width"] <= PHONE["width"]
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        page.keyboard.press("Escape")
        expect_soon(opener).to_be_focused()
        assert live.snapshot().handling == {}

        page.keyboard.press("Enter")
        page.keyboard.type("Pump 2")
        refresh(page)
        previewed(page, "This will acknowledge")
        page.keyboard.press("Enter")
        expect_soon(page.locator("#outcome-of-change")).to_contain_text("acknowledged the incident")
        assert [it.note for events in live.snapshot().handling.values() for it in events] == ["Pump 2"]

        page.press("#sign-out", "Enter")
        expect_soon(page.locator("#outcome-of-change")).to_have_text("You are signed out.")
        assert page.context.cookies() == []


def test_the_sign_in_page_gives_the_right_to_change_and_leaves_no_proof_in_the_address(browser, live):  # noqa: F811
    with served(live, exposed=True) as server, opened(browser, server) as page:
        page.fill("#token", SCENE_TOKEN)
        page.keyboard.press("Enter")
        expect_soon(page.locator("#sign-out")).to_be_visible()
        assert page.url == f"{server.url}/"
        press(page, "Pause")
        confirmed(page, "This will pause")
    assert live.snapshot().paused


@pytest.mark.slurm
def test_a_stall_on_slurm_says_why_and_ends_when_a_node_is_returned(browser, on_slurm):  # noqa: F811
    on_slurm.drain(*(f"r{rack}n{node:02}" for rack in (1, 2, 3) for node in range(3 if rack == 1 else 1, 19)))
    run = on_slurm.run("--slice 2 --name big")
    serve = Serve(on_slurm, interval="1s")
    node, before = run.working()[1].node, time.time()
    on_slurm.fail(node)
    with browser_in(on_slurm.lab, browser) as inside, opened(inside, serve) as page:
        page.set_viewport_size(PHONE)
        expect_soon(page.locator(".item").first).to_contain_text(
            re.compile("no spare for rank 1.*since", re.S)
        )
        expect_soon(page).to_have_title(re.compile(r"\(\d+\) Run big is stalled"))
        expect_soon(page.locator("#jobs")).to_contain_text("No spare for rank 1, since")
        [job] = (it for it in get(serve, "status")["jobs"] if it["nodes"])
        assert before - 1 <= job["stalled_since"] <= time.time()
        uses = get(serve, "summary")["nodes"]
        assert (uses["working"], uses["stalled"]) == (0, 1)

        page.get_by_role("link", name=re.compile("^rack1:")).click()
        press(page, "Return: r1n03")
        page.keyboard.type(f"{TOKEN}\n")
        confirmed(page, "This will return r1n03 to service")
        assert "r1n03" in [it.node for it in run.working(without=[node]).values()]
        expect_soon(page.locator("#attention")).not_to_contain_text("Run big is stalled")

        press_by_keyboard(page, "Drain: r1n03")
        page.keyboard.type("New DIMM")
        previewed(page, "big works on it, and has no spare")
        page.keyboard.press("Enter")
        expect_soon(page.locator("#chosen")).to_contain_text("Drained by An operator at 127.0.0.1: New DIMM")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

        page.goto(f"{serve.url}runs/{job['id']}")
        arrive(page, "big")
        expect_soon(page.locator("#interruption-1 h3")).to_contain_text(f"Node lost: {node}")


@pytest.mark.facility
def test_an_unlabelled_alert_shows_and_a_silence_ends_its_page(browser, on_local, facility):  # noqa: F811
    outgoing = facility.alertmanager(facility.web().url)
    serve = Serve(on_local, notify=[{"alertmanager": outgoing}], dashboard="https://spareplan.example/")
    incoming = facility.alertmanager(serve.url + "api/v1/webhooks/alertmanager", TOKEN)
    link = "https://wiki.example/lustre?from=" + "0" * 400
    unlabelled = {
        "labels": {"alertname": "LustreDown", "severity": "critical"},
        "annotations": {"runbook": "Call <b>storage</b>, or javascript:alert(1)", "runbook_url": link},
    }
    with httpx.Client(trust_env=False, timeout=120) as client, opened(browser, serve) as page:

        def firing():
            return [it["labels"]["subject"] for it in client.get(f"{outgoing}/api/v2/alerts").json()]

        page.set_viewport_size(PHONE)
        client.post(f"{incoming}/api/v2/alerts", json=[unlabelled]).raise_for_status()
        serve.wait(lambda: firing() == ["cluster"], "a page")
        assert (
            client.get(f"{outgoing}/api/v2/alerts").json()[0]["generatorURL"] == "https://spareplan.example/"
        )
        refresh(page)
        expect_soon(page).to_have_title(re.compile(r"\(1\) The cluster has an alert"))
        expect_soon(page.locator(".item")).to_contain_text("Call <b>storage</b>")
        assert page.locator(".item dd a").evaluate_all("all => all.map(it => it.href)") == [link]
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        assert serve.out() == {}

        press_by_keyboard(page, "Silence: cluster")
        page.keyboard.type(f"{TOKEN}\n")
        previewed(page, "pages nobody")
        page.press("#confirm", "Enter")
        expect_soon(page.locator("#attention h2")).to_contain_text("0 waiting, 1 silenced")
        serve.wait(lambda: not firing(), "the page to end")
        press_by_keyboard(page, "End the silence: cluster")
        previewed(page, "on-call is told")
        page.keyboard.press("Enter")
        serve.wait(lambda: firing() == ["cluster"], "the page to come back")


@pytest.mark.s3
def test_an_s3_store_that_goes_away_needs_a_person_until_it_is_back(browser, tmp_path, bucket, relay):  # noqa: F811
    saved(tmp_path, ["near"], 60)
    spareplan.sync_checkpoints(tmp_path / "run", [bucket.address], marker="DONE")
    file = cluster_file(tmp_path, 3, f"storage: {{remote: {{stores: '{bucket.through(relay)}', every: 1h}}}}")
    file.write_text(file.read_text().replace("interval: 15min", "interval: 1s, stall: 0.1s, persist: 0.2s"))
    with controller(tmp_path, file) as live, served(live) as server, opened(browser, server) as page:
        page.set_viewport_size(PHONE)
        expect_soon(page.locator("#checkpoints")).to_contain_text("step-100")
        expect_soon(page.locator(".item")).to_have_count(0)
        relay.cut_after(0, stay_down=True)
        expect_soon(page.locator(".item h3")).to_have_text("The remote checkpoint store is unknown")
        expect_soon(page).to_have_title(re.compile("The remote checkpoint store is unknown"))
        expect_soon(page.locator("#checkpoints")).not_to_contain_text("step-100")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        relay.heal()
        expect_soon(page.locator(".item")).to_have_count(0)
