"""The start and the memory of `serve` on a generated year of a large site, against a tenth of it and none."""

from __future__ import annotations

import json
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from urllib.error import HTTPError

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from spareplan.engines.simulator import even_racks  # noqa: E402
from spareplan.health.decisions.incidents import IncidentStatus  # noqa: E402
from spareplan.journal.database import JournalDatabase  # noqa: E402
from spareplan.journal.events import WatchSpan  # noqa: E402
from spareplan.journal.paging import EventFilter  # noqa: E402
from spareplan.system.units import DAY  # noqa: E402
from tests.control.remediation.serving import Serve  # noqa: E402
from tests.control.supervisor.stages import LocalStage  # noqa: E402
from tests.journal.generated_journal import busy_site, fault, revisions  # noqa: E402
from tests.journal.old_journals import stored, write_as_the_first_release  # noqa: E402

RACKS, INCIDENTS_A_YEAR, STARTS, SETTLES_S = 256, 100_000, 3, 32
TARGET_S, MOST_GROWTH = 3.0, 1.1
PART = {
    "name": "gpu",
    "per_node": 4,
    "annual_failure_rate": "2%",
    "unit_cost": 1,
    "lead_time": "9d",
    "stock": 50,
}
SITE = {"cluster": {"racks": RACKS, "nodes_per_rack": 18, "engine": "local"}, "parts": [PART]}


@dataclass(frozen=True)
class ServeFigures:
    page_s: float
    page_cpu_s: float
    whole_s: float
    whole_cpu_s: float
    memory_mb: float
    peak_mb: float


def generate(path: Path, nodes: list[str], days: float) -> JournalDatabase:
    """As the first release wrote it. Its first incident is still open."""
    now = time.time()
    since = now - days * DAY - 60
    still_open = map(stored, revisions(fault(nodes[0], int(since)), (IncidentStatus.OPEN, since)))
    rest = busy_site(nodes[1:], round(INCIDENTS_A_YEAR * days / 365), since, now) if days else ()
    journal = write_as_the_first_release(path, chain(still_open, rest))
    began = time.process_time()
    journal.add(watches=[WatchSpan("watch", since, now, len(nodes))])
    print(
        f"{days:g} days of {len(nodes):,} nodes: {sum(journal.counts().values()):,} events, indexed once in "
        f"{time.process_time() - began:.1f} s of CPU, {path.stat().st_size / 1e6:,.0f} MB"
    )
    return journal


def answer(serve: Serve, path: str) -> dict:
    try:
        return json.loads(serve.get(f"api/v1/{path}"))
    except HTTPError:
        return {}


def is_shown(summary: dict) -> bool:
    return bool(summary["nodes"] and summary["open_incidents"] and summary["loop"]["alive"])


def timed_start(serve: Serve) -> tuple[float, ...]:
    """From the command until a page with the racks and the incidents, and until the rest is read too."""
    serve.process.kill()
    began = time.monotonic()
    serve.start()
    serve.wait(lambda: is_shown(answer(serve, "summary")), "the racks and the incidents")
    serve.get("")
    to_the_page = time.monotonic() - began, serve.cpu_s()
    serve.wait(lambda: answer(serve, "kit")["parts"] and answer(serve, "record"), "the kit and the record")
    return *to_the_page, time.monotonic() - began, serve.cpu_s()


def memory_mb(serve: Serve) -> list[float]:
    """Resident now and at most, after the track record has been read twice."""
    for _ in range(SETTLES_S):
        serve.get("")
        time.sleep(1)
    lines = Path(f"/proc/{serve.process.process.pid}/status").read_text().splitlines()
    sizes = dict(line.split(":", 1) for line in lines)
    return [int(sizes[name].split()[0]) * 1024 / 1e6 for name in ("VmRSS", "VmHWM")]


def slowest_page_s(journal: JournalDatabase, node: str) -> float:
    filters = [
        EventFilter(),
        EventFilter(node=node),
        EventFilter(job="run-1"),
        EventFilter(text="in no event"),
    ]
    filters += [
        EventFilter(("swap", "incident"), text="in no event"),
        EventFilter(until=time.time() - 30 * DAY),
    ]
    seconds = []
    for wanted in filters:
        began = time.process_time()
        journal.page(wanted)
        seconds.append(time.process_time() - began)
    return max(seconds)


def command_s(stage: LocalStage, name: str) -> float:
    """Of CPU."""
    before = os.times()
    stage.start(name, "--cluster", "site.yaml").process.wait()
    return sum(os.times()[2:4]) - sum(before[2:4])


def measure(stage: LocalStage, days: float) -> ServeFigures:
    stage.racks.lay_out(topology := even_racks(RACKS, 18))
    nodes = [node for rack in topology.racks for node in rack.nodes]
    journal = generate(stage.journal_path, nodes, days)
    stage.variables["PYTHONDONTWRITEBYTECODE"] = ""  # An installed package has its bytecode.
    serve = Serve(stage, sections=SITE, interval="10s")
    starts = [timed_start(serve) for _ in range(STARTS)]
    it = ServeFigures(*map(statistics.median, zip(*starts, strict=True)), *memory_mb(serve))
    serve.process.kill()
    print(f"  To the first page: {it.page_s:.1f} s ({it.page_cpu_s:.1f} s of CPU)")
    print(f"  With the track record and the kit: {it.whole_s:.1f} s ({it.whole_cpu_s:.1f} s of CPU)")
    print(f"  Memory: {it.memory_mb:.0f} MB, and {it.peak_mb:.0f} MB at most")
    for name in ("status", "incidents"):
        print(f"  {name}: {command_s(stage, name):.1f} s of CPU")
    print(f"  The slowest page of events: {slowest_page_s(journal, nodes[1]):.2f} s of CPU", flush=True)
    return it


def main() -> int:
    figures = []
    for days in (0, 36.5, 365):
        with tempfile.TemporaryDirectory() as folder:
            stage = LocalStage(Path(folder))
            try:
                figures.append(measure(stage, days))
            finally:
                stage.end()
    _, tenth, year = figures
    growth = year.memory_mb / tenth.memory_mb
    print(f"A year: the first page in {year.page_s:.1f} s (target: under {TARGET_S:g} s)")
    print(f"  and {growth:.2f} times the memory of a tenth (target: under {MOST_GROWTH:g})")
    return 0 if year.page_s < TARGET_S and growth < MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
