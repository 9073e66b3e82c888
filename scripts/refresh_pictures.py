"""Take the manual's screenshots again, of generated data: `make pictures`."""

import tempfile
from pathlib import Path

import spareplan
from tests.labs.chromium import offline_browser
from tests.web import past, scenes

ROOT = Path(__file__).resolve().parent.parent
IMAGES = ROOT / "docs" / "images"
RACKS = 128


def report(browser, folder: Path) -> None:
    written = spareplan.write_plan(spareplan.plan(ROOT / "examples" / "nvl72.yaml"), folder / "plan")
    # All three pictures are 1200 by 1000, so that they stand level.
    view = {"width": 900, "height": 750}
    with browser.new_context(viewport=view, device_scale_factor=4 / 3, offline=True) as context:
        page = context.new_page()
        page.goto(written.as_uri())
        page.screenshot(path=IMAGES / "report.png")


def dashboard(browser, folder: Path) -> None:
    scenes.saved(folder, ["shared"], 1320, 420)
    file = scenes.cluster_file(folder, RACKS, f"storage: {{shared: {{stores: {folder / 'shared'}}}}}\n")
    with (
        scenes.controller(folder, file) as live,
        scenes.served(live) as server,
        browser.new_context(viewport={"width": 1440, "height": 1200}, device_scale_factor=5 / 6) as context,
    ):
        context.route(lambda url: not url.startswith(server.url), lambda request: request.abort())
        page = context.new_page()
        page.set_default_timeout(120_000)
        scenes.show_a_bad_day(live, RACKS)
        page.goto(server.url)
        # The charts come last. By then the scene may count as stale, so it is shown again.
        page.locator("#outcome svg").first.wait_for()
        scenes.show_a_bad_day(live, RACKS)
        page.reload()
        page.get_by_text("in the shared tier").wait_for()
        page.locator("#outcome svg").first.wait_for()
        page.screenshot(path=IMAGES / "dashboard.png")


def run(browser, folder: Path) -> None:
    with (
        scenes.controller(folder, scenes.cluster_file(folder)) as live,
        scenes.served(live, controls=past.engine_controls(folder)) as server,
        browser.new_context(viewport={"width": 1200, "height": 1000}) as context,
    ):
        context.route(lambda url: not url.startswith(server.url), lambda request: request.abort())
        generated = past.a_finished_run(folder / "runs", live.journal.database)
        page = context.new_page()
        page.goto(f"{server.url}/runs/{generated.spec().id}")
        page.locator("#timeline").wait_for()
        page.screenshot(path=IMAGES / "run.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, offline_browser() as offline:
        report(offline.browser, Path(scratch))
        dashboard(offline.browser, Path(scratch))
        run(offline.browser, Path(scratch))
