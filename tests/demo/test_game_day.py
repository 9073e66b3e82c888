import json
import os
import subprocess
import sys
from pathlib import Path

from spareplan.engines.agent.processes import started_with

FAULTS = [
    "node-swap",
    "defrag",
    "cooling",
    "hang",
    "bad-node",
    "torn-save",
    "corrupt-checkpoint",
    "lose-site",
]


def test_a_job_survives_every_fault_and_nothing_but_the_results_is_left(cli, tmp_path):
    here, scratch, home = (tmp_path / name for name in ("my work", "temporary files", "home"))
    for folder in (here, scratch, home):
        folder.mkdir()
    (here / "spareplan.yaml").write_text("not: [a cluster file")
    settings = {"SPAREPLAN_STATE_DIR": str(home / "state"), "SPAREPLAN_SITE": "mine", "AWS_PROFILE": "mine"}

    done = subprocess.run(
        [sys.executable, "-m", "spareplan", "demo", "--json", "--dashboard", "--linger", "0", "--out", "."],
        cwd=here,
        env={**os.environ, **settings, "TMPDIR": str(scratch), "HOME": str(home)},
        capture_output=True,
        text=True,
        check=False,
    )

    assert done.returncode == 0, done.stderr
    played = json.loads(done.stdout)
    assert played["weights_match"] is True
    assert played["weights"]["sha256"] == played["weights"]["unbroken_sha256"]
    events = {event["name"]: event for event in played["events"]}
    assert list(events) == ["plan", "train", *FAULTS, "audit", "compare", "account"]
    steps = [events[name]["resumed_from_step"] for name in FAULTS]
    assert steps == sorted(steps)
    assert 0 < steps[0] <= steps[-2] < steps[-1] < played["weights"]["step"]
    assert all(events[name]["recovery_s"] > 0 for name in FAULTS)
    assert events["corrupt-checkpoint"]["lost_steps"] > 0
    assert " is corrupt" in events["corrupt-checkpoint"]["text"]
    assert "safetensors is short: 10,000 of" in events["torn-save"]["text"]
    assert done.stderr.count("is at http://127.0.0.1:") == 2

    account = played["account"]
    causes = {each["cause"]: each for each in account["interruptions"]}
    assert {"node-lost", "defragmentation", "drain", "hang", "bad-node", "crash"} <= set(causes)
    assert [each["node"] for each in account["excluded"]] == [causes["bad-node"]["node"]]
    assert 0 < account["goodput"] < 1
    assert cli("runs", "show", account["folder"], "--engine", "local", "--json").json == account
    assert f"Goodput is {account['goodput']:.1%}" in done.stderr
    assert "Where the ranks stood" in events["account"]["text"]

    audit = json.loads(Path(played["audit"]).with_suffix(".json").read_text())
    assert [finding["status"] for finding in audit["objectives"]] == ["rehearsed", "rehearsed"]
    assert Path(played["report"]) == here / "demo-1" / "plan" / "report.html"
    assert "game-day" in Path(played["report"]).read_text()

    assert started_with({"HOME": home}) == []
    assert [*scratch.iterdir(), *home.iterdir()] == []
    assert sorted(path.name for path in here.iterdir()) == ["demo-1", "spareplan.yaml"]
    assert (here / "spareplan.yaml").read_text() == "not: [a cluster file"
