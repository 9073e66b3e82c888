"""Runs the demo's scenarios in order."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

from spareplan.demo import results, scenarios
from spareplan.demo.cleanup import scratch_folder
from spareplan.demo.cooling import CoolingUnits
from spareplan.demo.results import DemoReporter, GameDay, WeightsComparison
from spareplan.demo.sites import DemoSites, review_folder
from spareplan.system.errors import InputError

_SCENARIOS = (
    ("plan", "Plan the cluster", scenarios.plan),
    ("train", "Start training", scenarios.train),
    ("node-swap", "A node fails", scenarios.fail_node),
    ("defrag", "A big job is blocked", scenarios.defragment),
    ("cooling", "A cooling unit loses pressure", scenarios.drop_pressure),
    ("hang", "A rank hangs", scenarios.hang_rank),
    ("bad-node", "A node goes bad, and stays up", scenarios.spoil_node),
    ("torn-save", "A save is torn", scenarios.tear_save),
    ("corrupt-checkpoint", "The newest checkpoint is corrupt", scenarios.corrupt_checkpoint),
    ("lose-site", "The site is lost", scenarios.lose_site),
    ("audit", "Write the audit", scenarios.audit),
)


def run_game_day(reporter: DemoReporter, out: Path | None, *, dashboard: bool = False) -> GameDay:
    """Run the whole demo. Call it from the main thread, since it handles signals."""
    if not sys.platform.startswith("linux"):
        raise InputError("`demo` needs Linux", hint="Use a container or a virtual machine.")
    out = results.claim_folder(out)
    compared: list[WeightsComparison] = []
    with scratch_folder() as scratch, contextlib.closing(CoolingUnits()) as cooling:
        sites = DemoSites(scratch, out, cooling, reporter, dashboard=dashboard)
        for name, title, scenario in _SCENARIOS:
            sites.run_scenario(name, title, scenario)
        sites.run_scenario(
            "compare", "Compare with an unbroken run", lambda it: compared.append(scenarios.run_unbroken(it))
        )
        sites.run_scenario("account", "The run's account", scenarios.show_account)
    return GameDay(
        weights=compared[0],
        events=tuple(sites.events),
        duration_s=sites.elapsed_s,
        report=out / "plan" / "report.html",
        audit=out / "audit" / "audit.html",
        logs=out / results.LOGS,
        account=review_folder(out / results.RUN),
    )
