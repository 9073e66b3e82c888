"""The page in Chromium, which may ask nothing of any server but ours."""

import multiprocessing
import re
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect as expect_soon

from spareplan.control.inventory.report import InventoryReport, PartStock, Shortage
from spareplan.control.remediation.history import ActionRecord
from spareplan.fleet.snapshot import Job, JobState, Node, NodeState, Snapshot
from spareplan.journal.events import RunEvent
from spareplan.web.rack_map import NodeUse
from tests.labs.chromium import not_under, offline_browser
from tests.labs.started import wait_until
from tests.web.scenes import TOKEN, cluster_file, controller, served, show, show_a_bad_day, snapshot, timeline

pytestmark = pytest.mark.browser

MARKUP = "\"'><img src=x onerror=alert(1)></title><script>alert(2)</script>{{7*7}}&amp;"
PATIENCE_MS = 120_000
expect_soon.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    with offline_browser() as context:
        yield context.browser


@contextmanager
def opened(browser, server, *, quiet=True):
    """An offline context would block loopback too, so this one refuses every other address instead."""
    with browser.new_context(viewport={"width": 1600, "height": 900}) as context:
        page, trouble = context.new_page(), []
        page.set_default_timeout(PATIENCE_MS)
        context.route(not_under(server.url), lambda it: (trouble.append(it), it.abort()))
        page.on("pageerror", lambda error: trouble.append(error))
        if quiet:
            page.on("console", lambda message: trouble.append(message.text))
        page.goto(server.url)
        yield page
        assert trouble == []


def refresh(page):
    """As on coming back to the tab, which spares the wait for the timer."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def focused(page):
    return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.id")


def test_128_racks_work_by_keyboard_and_a_refresh_keeps_the_place(browser, tmp_path):
    with controller(tmp_path) as live, served(live) as server:
        show_a_bad_day(live, 128)
        with opened(browser, server) as page:
            expect_soon(page.locator(".rack")).to_have_count(128)
            page.focus("#trouble")
            page.keyboard.press("Tab")
            assert focused(page) == "r001: 16 working, 1 spare, 1 down, 1×16+1 pretrain"
            for key in ("ArrowDown", "ArrowRight", "ArrowUp"):
                page.keyboard.press(key)
            assert focused(page).startswith("r002:")
            page.keyboard.press("Enter")
            expect_soon(page.locator("#chosen")).to_be_focused()
            expect_soon(page.locator("#chosen tr", has_text="r002n03")).to_contain_text("fault")
            page.keyboard.press("Escape")
            expect_soon(page.locator("#chosen")).to_have_count(0)
            assert focused(page).startswith("r002:")

            # The first incident is open, and has two buttons and four links.
            for key in (*["Tab"] * 8, "Enter"):
                page.keyboard.press(key)
            second = page.locator(".incident", has_text="r001n05")
            live.publish(timelines=(*live.snapshot().timelines[1:], timeline("r064n01")))
            expect_soon(page.locator("#incidents")).to_contain_text("r064n01")
            expect_soon(second.locator("summary")).to_be_focused()
            expect_soon(second.get_by_text("test, failed")).to_be_visible()

            page.focus("#find")
            page.keyboard.type("r064n0")
            expect_soon(page.locator(".rack")).to_have_count(1)
            expect_soon(page.locator("#find")).to_be_focused()
            expect_soon(page.locator("#find")).to_have_value("r064n0")


def test_the_sliders_redraw_the_plan_and_the_page_fits_a_phone(browser, tmp_path, cli):
    others = set(multiprocessing.active_children())
    with controller(tmp_path, cluster_file(tmp_path, 16)) as live, served(live) as server:
        show_a_bad_day(live, 16)
        with opened(browser, server) as page:
            expect_soon(page.locator("#outcome svg")).to_have_count(3)
            for slider, keys, words, figure in (
                ("slice", "ArrowLeft", "15 nodes", "Nodes at work"),
                ("spares", "ArrowRight ArrowRight", "1 for each slice", "Spares for 99%"),
                ("lead_time_s", "End", "365 d", "Lowest fill rate"),
                ("interval_s", "ArrowRight", "20 min", "Checkpoint every"),
                ("interval_s", "Home", "auto: ", "Checkpoint every"),
                ("unavailability", "Home", "0.1%", "Node MTBF"),
            ):
                charts = page.locator("#outcome svg").all_text_contents()
                for key in keys.split():
                    page.press(f"#{slider}", key)
                    expect_soon(page.locator("#outcome")).to_have_attribute("aria-busy", "false")
                assert page.get_attribute(f"#{slider}", "aria-valuetext").startswith(words)
                assert page.locator("#outcome tr.marked", has_text=figure).count() == 1
                assert page.locator("#outcome svg").all_text_contents() != charts, slider
            with page.expect_download() as download:
                page.press("#what-if-download", "Enter")
            download.value.save_as(saved := tmp_path / download.value.suggested_filename)
            assert saved.read_text() == page.text_content("#what-if-text")
            budget = cli("plan", saved, "--as-of", re.search(r"--as-of (\S+)", saved.read_text())[1]).out
            for name in ("One-off cost", "Yearly cost today", "Yearly cost after"):
                figure = page.locator("#what-if-budget tr", has_text=name).locator("td").last.inner_text()
                assert re.search(rf"{name}: +{re.escape(figure)} ", budget)
            page.press("#reset", "Enter")
            expect_soon(page.locator("#outcome tr.marked")).to_have_count(0)
            page.click("text=Show the file")
            page.set_viewport_size({"width": 360, "height": 700})
            scales = "all => all.map(it => it.getBoundingClientRect().width / it.viewBox.baseVal.width)"
            wait_until(
                lambda: min(page.locator("#outcome svg").evaluate_all(scales)) > 0.75,
                "charts whose labels are not shrunk",
            )
            expect_soon(page.locator("#outcome")).to_have_attribute("aria-busy", "false")
            assert page.evaluate("document.documentElement.scrollWidth") == 360
            assert page.locator("#jobs .scroll").evaluate("it => it.scrollWidth <= it.clientWidth")

            [planner] = set(multiprocessing.active_children()) - others
            planner.kill()
            assert server.client.get("/planner").status_code == 503
            page.select_option("#workload", label="chat")
            expect_soon(page.locator("#slice")).to_be_disabled()
    assert set(multiprocessing.active_children()) <= others


def test_it_says_when_its_data_is_stale_and_when_the_controller_is_gone(browser, tmp_path):
    with controller(tmp_path) as live, ExitStack() as running:
        server = running.enter_context(served(live, exposed=True))
        show(live, snapshot(3))
        with opened(browser, server, quiet=False) as page:
            page.fill("#token", TOKEN)
            page.keyboard.press("Enter")
            expect_soon(page.locator(".rack")).to_have_count(3)
            live.publish(trouble="slurmctld does not answer")
            refresh(page)
            expect_soon(page.locator("#alarms")).to_contain_text(re.compile("Stale.*slurmctld"))
            page.context.set_offline(True)
            refresh(page)
            expect_soon(page.locator("#lost")).to_contain_text("The controller does not answer")
            assert page.title().startswith("NO ANSWER")
            page.context.set_offline(False)
            refresh(page)
            expect_soon(page.locator("#lost")).to_be_hidden()
            page.context.clear_cookies()
            refresh(page)
            expect_soon(page.locator("#lost")).to_contain_text("Signed out")
            running.close()
            refresh(page)
            expect_soon(page.locator("#lost")).to_contain_text("The controller does not answer")


def test_names_and_reasons_stay_text_and_every_use_has_its_own_shape(browser, tmp_path):
    name = f"{MARKUP}\u202e\ud800"
    with controller(tmp_path) as live:
        live.journal.database.add([RunEvent(kind="wait", run=name, text=name)])
        nodes = (Node(name, name, NodeState.DRAINING, name), Node("n" * 5000, "r" * 5000))
        jobs = (Job(name, JobState.RUNNING, (name,), name=name, user=name),)
        show(
            live,
            Snapshot(nodes, jobs),
            trouble=name,
            timelines=(
                timeline(name, reason=name, note=name, runbook=name, nodes=(name,), steps=[(name,) * 3]),
            ),
            advice=(ActionRecord(0, name, name, name, name),),
            supplies=InventoryReport(
                (PartStock(name, name, 0, 1, 1, 1),), None, (Shortage(name, "plan", name),)
            ),
        )
        with served(live) as server, opened(browser, server) as page:
            page.locator(".rack").first.click()
            for place in ("#chosen", "#alarms", "#map", "#incidents", "#kit", "#jobs", "#journal"):
                expect_soon(page.locator(place)).to_contain_text(f"{MARKUP}\\u202e")
            assert page.locator("img, body script").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 1600
            for path in ("/metrics", "/api/v1/incidents", "/api/v1/kit", "/api/v1/summary"):
                assert server.client.get(path).is_success
            shapes = page.eval_on_selector_all(
                ".legend i",
                """marks => marks.map(mark => [
                    getComputedStyle(mark, '::before').content,
                    ...['borderRadius', 'borderWidth', 'backgroundImage']
                        .map(property => getComputedStyle(mark)[property]),
                ].join().replace(/rgba?\\(.*?\\)/g, ''))""",
            )
            assert len(set(shapes)) == len(NodeUse)
