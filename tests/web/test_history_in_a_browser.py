"""The pages of runs, nodes, the fleet and the journal in Chromium, at a phone's width."""

import pytest
from playwright.sync_api import expect as expect_soon

from spareplan.fleet.snapshot import NodeState
from tests.labs.chromium import not_under
from tests.web.past import a_finished_run, engine_controls
from tests.web.scenes import TOKEN, cluster_file, controller, served, show, show_a_bad_day, snapshot
from tests.web.test_page import PATIENCE_MS, browser, opened, refresh  # noqa: F401

pytestmark = pytest.mark.browser

PHONE = {"width": 360, "height": 700}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("past")
    with controller(folder, cluster_file(folder)) as live:
        a_finished_run(folder / "runs", live.journal.database, name="a-long-name-" * 8)
        with served(live, exposed=True, controls=engine_controls(folder)) as server:
            yield server


def arrive(page, heading):
    """On a loaded machine, a read can outlast its request."""
    page.locator("#top").wait_for()
    while "Unknown for now" in page.title():
        page.reload()
    expect_soon(page.locator("h1")).to_contain_text(heading)
    page.wait_for_load_state()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], heading


def test_without_javascript_a_link_leads_through_the_sign_in_and_on_to_every_page(browser, server):  # noqa: F811
    show_a_bad_day(server.live, 3)
    with browser.new_context(viewport=PHONE, java_script_enabled=False, color_scheme="dark") as context:
        context.route(not_under(server.url), lambda request: request.abort())
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)

        def follow(locator):
            with page.expect_navigation():
                locator.first.click()

        page.goto(f"{server.url}/runs?find=long")
        page.fill("#token", TOKEN)
        follow(page.get_by_role("button"))
        arrive(page, "Runs")
        for link, heading in (
            ("a-long-name", "a-long-name"),
            ("r001n05", "r001n05"),
            ("Its events", "Journal"),
        ):
            follow(page.get_by_role("link", name=link))
            arrive(page, heading)
        page.select_option("[name=kind]", "swap")
        follow(page.get_by_role("button", name="Filter"))
        arrive(page, "Journal")
        expect_soon(page.locator("#events .kind")).to_have_text(["Spare swapped in"])
        for name in ("Fleet", "Nodes"):
            follow(page.get_by_role("navigation").get_by_role("link", name=name))
            arrive(page, name)


def test_a_node_s_page_has_its_controls_keeps_up_and_says_when_it_cannot(browser, server):  # noqa: F811
    show(server.live, snapshot(3))
    with opened(browser, server, quiet=False) as page:
        page.set_viewport_size(PHONE)
        page.goto(f"{server.url}/nodes/r001n02")
        page.fill("#token", TOKEN)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        arrive(page, "r001n02")
        show(server.live, snapshot(3, {"r001n02": (NodeState.DRAINING, "A fan is loud")}))
        refresh(page)
        page.get_by_role("button", name="Return: r001n02").click()
        expect_soon(page.locator("#preview")).to_contain_text("r001n02")
        page.context.set_offline(True)
        refresh(page)
        expect_soon(page.locator("#lost")).to_contain_text("The controller does not answer")
