"""The CPU time of the pages of the past, with 3 months and a year of generated journal. Exits 1 on a miss."""

import sys
import tempfile
import time
from pathlib import Path

from spareplan.journal.events import GenerationEvent, RunEvent, WatchSpan, node_down, node_up
from spareplan.system.units import DAY, HOUR
from tests.labs.started import wait_until
from tests.web import past, scenes

RACKS, OUTAGES_A_DAY, RUNS = 128, 50, 500
SECONDS = 1.0
PAGES = ("/runs", "/runs/run-3fa9c1", "/nodes/r001n05", "/fleet", "/journal", "/journal?text=nowhere")


def events_of(days, now):
    """Every outage interrupts a run, and each day has a run of its own."""
    nodes = [node.name for node in scenes.snapshot(RACKS).nodes]
    for number in range(days * OUTAGES_A_DAY):
        name, at = nodes[number * 7 % len(nodes)], now - DAY - number * DAY / OUTAGES_A_DAY
        of_run = {"run": f"run-{number // OUTAGES_A_DAY}", "text": "Generated.", "key": number}
        figures = {"workers": 512, "ran_s": 800, "wall_s": 864, "kept_s": 700}
        yield from (node_down(name, "generated", at), node_up(name, at + 20 * HOUR))
        yield GenerationEvent(
            generation=-number % OUTAGES_A_DAY, cause="node-lost", node=name, at=at, **figures, **of_run
        )
        yield RunEvent(kind="lose", nodes=(name,), at=at + 1, **of_run)
        yield RunEvent(kind="swap", nodes=(name, "spare"), at=at + 2, **of_run)
        yield RunEvent(kind="start", at=at + 3, **of_run)


def seconds_by_page(folder, days):
    """The first request for each, after one that has the templates compiled."""
    with scenes.controller(folder, scenes.cluster_file(folder, RACKS)) as live:
        journal, now, took_s = live.journal.database, time.time(), {}
        events = journal.add(events_of(days, now), [WatchSpan("watch", now - days * DAY, now, 18 * RACKS)])
        past.a_finished_run(folder / "runs", journal)
        for number in range(RUNS - 1):
            past.a_finished_run(folder / "runs", None, f"run-{number:06x}", ago_s=(number + 1) * DAY)
        with scenes.served(live, controls=past.engine_controls(folder)) as server:
            scenes.show(live, scenes.snapshot(RACKS))
            server.client.get("/nodes").raise_for_status()
            wait_until(lambda: server.client.get("/api/v1/record").is_success, "the dashboard's own reads")
            for page in PAGES:
                began = time.process_time()
                wait_until(lambda page=page: server.client.get(page).is_success, page)
                took_s[page] = time.process_time() - began
    return events, took_s


def main():
    missed = False
    for days in (91, 365):
        with tempfile.TemporaryDirectory() as folder:
            events, took_s = seconds_by_page(Path(folder), days)
        missed |= max(took_s.values()) > SECONDS
        print(f"{events:,} events and {RUNS} runs (target {SECONDS:.0f} s):")
        print("\n".join(f"  {page}: {seconds:.2f} s of CPU" for page, seconds in took_s.items()))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
