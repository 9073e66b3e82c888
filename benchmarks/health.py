"""From a fault to the checkpoint signal on real Slurm (as root), and a storm of alerts through `serve`.

With the argument `storm`, only the storm, which needs no root.
"""

from __future__ import annotations

import json
import os
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from spareplan.engines.simulator import even_racks  # noqa: E402
from spareplan.system.units import HOUR, WEEK  # noqa: E402
from tests.control.remediation.serving import TOKEN, Serve, alert  # noqa: E402
from tests.control.remediation.units import UnitInTheLab  # noqa: E402
from tests.control.supervisor.stages import LocalStage, SlurmStage  # noqa: E402
from tests.journal.generated_journal import busy_site  # noqa: E402
from tests.journal.old_journals import write_as_the_first_release  # noqa: E402
from tests.labs.facility import UNIT  # noqa: E402
from tests.labs.slurm import slurm_lab  # noqa: E402

TRIALS, TARGET_S, PAGE_TARGET_S = 5, 2.0, 1.0
RACKS, ALERTS, A_POST, NODES_HIT, BREAKER = 128, 10_000, 100, 500, 231
EARLIER_INCIDENTS = 2000
"""Those of the week before the storm, which `serve` holds and shows too."""
RUN = "--slices 1 --slice 4 --spares 0 --resumable --checkpoint-signal USR1"
BATCH = "trap 'touch asked-batch' USR1; touch started; while :; do sleep 3600 & wait; done"
PUSH = """
import sys, time, urllib.request
request = urllib.request.Request(sys.argv[1], sys.argv[2].encode(), {"Authorization": sys.argv[3]})
print(time.time())
urllib.request.urlopen(request)
"""


def signalled_after(serve: Serve, files: list[Path], report) -> float:
    """Seconds from the report until the last of the jobs' handlers has run."""
    for file in files:
        file.unlink(missing_ok=True)
    reported_at = report()
    serve.wait(lambda: all(file.exists() for file in files), "the signal")
    return max(file.stat().st_mtime for file in files) - reported_at


def on_slurm() -> bool:
    """The usual intervals. The breaker allows no drain, so the same jobs serve every trial."""
    mockup = Path(os.environ.get("SPAREPLAN_SHARED", ROOT.parent / "shared")) / "data/redfish/cooling-unit"
    with slurm_lab(racks=2, nodes_per_rack=6) as lab:
        stage, dice = SlurmStage(lab), random.Random(1)
        units = [UnitInTheLab(lab, mockup, 8000 + number) for number in range(TRIALS)]
        cdus = [
            {"name": f"cdu{n}", "racks": "rack[1-2]", "address": it.url + UNIT} for n, it in enumerate(units)
        ]
        ups = [{"name": f"ups{number}", "racks": "rack[1-2]"} for number in range(TRIALS)]
        run = stage.run(RUN)
        lab.sbatch("--exclusive", "--comment=spareplan:resumable,signal=B:USR1", script=BATCH)
        run.working()
        run.wait((lab.work / "started").exists, "the batch job")
        serve = Serve(
            stage, facility={"cdus": cdus, "ups": ups}, interval="10s", guards={"most_evacuated": "0%"}
        )
        files = [lab.work / "asked-batch", *(run.notes / f"asked-{rank}" for rank in range(4))]

        def drop(unit: UnitInTheLab) -> float:
            time.sleep(1 + dice.random())
            reported_at = time.time()
            unit.set_pressure(20)
            return reported_at

        def push(name: str) -> float:
            body = json.dumps({"alerts": [alert("evacuate", ups=name)]})
            url = serve.url + "api/v1/webhooks/alertmanager"
            return float(lab.root(sys.executable, "-c", PUSH, url, body, f"Bearer {TOKEN}"))

        time.sleep(3)
        times = {
            "Polled Redfish": [signalled_after(serve, files, lambda it=it: drop(it)) for it in units],
            "Pushed alert": [signalled_after(serve, files, lambda it=it: push(it["name"])) for it in ups],
        }
    for name, seconds in times.items():
        print(
            f"{name} to the signal in a run and a batch job: median {statistics.median(seconds):.2f} s, "
            f"worst {max(seconds):.2f} s of {TRIALS} (target: under {TARGET_S:g} s)"
        )
    return all(max(seconds) < TARGET_S for seconds in times.values())


def storm(stage: LocalStage) -> bool:
    """Too few nodes are hit to pass for a common cause, so only the breaker stands in the way."""
    stage.racks.lay_out(topology := even_racks(RACKS, 18))
    nodes = [node for rack in topology.racks for node in rack.nodes][-NODES_HIT:]
    history = busy_site(nodes, EARLIER_INCIDENTS, time.time() - WEEK, time.time() - HOUR)
    write_as_the_first_release(stage.journal_path, history).add()
    run = stage.run(RUN)
    facility = {"cdus": [{"name": "cdu1", "racks": run.working()[0].rack}]}
    sections = {"cluster": {"racks": RACKS, "nodes_per_rack": 18, "engine": "local"}}
    serve = Serve(
        stage, facility=facility, sections=sections, interval="10s", guards={"most_evacuated": "0%"}
    )
    alerts = [alert("inspect", name=f"Fault{n}", node=nodes[n % NODES_HIT]) for n in range(ALERTS)]
    serve.get("")
    time.sleep(3)
    pages, pages_cpu, began = [], [], time.time()

    def emergency() -> float:
        reported_at = time.time()
        serve.alert(alert("evacuate", cdu="cdu1"))
        return reported_at

    def send(first: int) -> float:
        serve.alert(*alerts[first : first + A_POST])
        return time.time()

    with ThreadPoolExecutor(4) as senders, ThreadPoolExecutor(1) as other:
        posts = [senders.submit(send, first) for first in range(0, ALERTS, A_POST)]
        saved = other.submit(
            lambda: (
                posts[len(posts) // 2].result() and signalled_after(serve, [run.notes / "asked-0"], emergency)
            )
        )
        while time.time() < began + 120 and not (
            posts[-1].done() and serve.said.count("Drained ") >= BREAKER
        ):
            asked_at, cpu_s = time.time(), serve.cpu_s()
            serve.get("")
            pages.append(time.time() - asked_at)
            pages_cpu.append(serve.cpu_s() - cpu_s)
            time.sleep(0.2)
        taken_s, drained_s = max(post.result() for post in posts) - began, time.time() - began
    time.sleep(5)
    out = len(serve.out())
    print(f"{ALERTS:,} alerts on {NODES_HIT} of {RACKS * 18:,} pretend nodes: taken in {taken_s:.1f} s")
    print(f"  Drained: {out}, within {drained_s:.1f} s (target: the breaker's {BREAKER})")
    print(
        f"  The page meanwhile: median {statistics.median(pages):.2f} s, worst {max(pages):.2f} s "
        f"of {len(pages)} (target: under {PAGE_TARGET_S:g} s)"
    )
    print(f"    In serve's CPU: median {statistics.median(pages_cpu):.2f} s, worst {max(pages_cpu):.2f} s")
    print(
        f"  A cooling alert in its midst to the signal: {saved.result():.2f} s (target: under {TARGET_S:g} s)"
    )
    return out == BREAKER and max(pages) < PAGE_TARGET_S and saved.result() < TARGET_S


def main() -> int:
    met = sys.argv[1:] == ["storm"] or on_slurm()
    with tempfile.TemporaryDirectory() as folder:
        stage = LocalStage(Path(folder))
        try:
            met &= storm(stage)
        finally:
            stage.end()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
