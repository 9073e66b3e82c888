"""Two sites in one folder, with folder stores, and a cluster file that describes them."""

import glob
import json
import os
import signal
import sys
from pathlib import Path

from spareplan.checkpoints.catalog.reading import CatalogReader
from spareplan.checkpoints.scanning.results import ScanRules
from spareplan.checkpoints.stores import open_store
from spareplan.checkpoints.syncing.agent import sync
from spareplan.checkpoints.syncing.settings import SyncOptions, Tier
from spareplan.engines.local.cluster import LocalCluster
from spareplan.engines.runs.processes import ProcessIdentity
from spareplan.recovery.failover.detached import DetachedCommand
from tests.labs.slurm import wait_until

TRAINER = Path(__file__).with_name("trainer.py")


def locks_under(folder, name="*"):
    """Those of the detached commands. `Path.glob` would raise if a folder went while it searched."""
    return [folder / it for it in glob.glob(f"*/*/epoch-*/{name}.lock", root_dir=folder)]  # noqa: PTH207


def end_all(folder):
    """Every supervisor, agent and local run that was started under this folder."""
    started = [DetachedCommand(lock.parent, lock.stem) for lock in locks_under(folder)]
    for each in started:
        each.terminate()
    wait_until(lambda: not any(each.running for each in started), "the detached commands to end")
    for ledger in folder.glob("*/state/pretend-cluster.json"):
        for run in live_runs(ledger.parents[1]):
            LocalCluster(ledger.parent).cancel(run)


def live_runs(site_folder):
    with LocalCluster(site_folder / "state").ledger() as ledger:
        return {entry.run: ledger.tenants[entry.run].spec.name for entry in ledger.live}


class TwoSites:
    def __init__(self, folder, jobs=("pretrain",), engine="local", **top):
        self.folder, self.file = folder, folder / "cluster.yaml"
        for name in ("harbour", "ridge", "harbour-store", "ridge-store"):
            (folder / name).mkdir()
        self.document = {
            "version": 1,
            "preset": "nvl72",
            "cluster": {"racks": 2, "engine": engine},
            "workloads": [{"name": name, "kind": "training", "nodes": 2} for name in jobs],
            "sites": {"primary": {"name": "harbour"}, "standby": {"name": "ridge"}},
            "failover": {
                "primary": {"store": "harbour-store", "folder": "harbour"},
                "standby": {"store": "ridge-store", "folder": "ridge"},
                "jobs": [self._job(name, engine) for name in jobs],
            },
            **top,
        }
        self.section = self.document["failover"]
        self.write()

    @staticmethod
    def _job(name, engine):
        command = [sys.executable, "-S", str(TRAINER), "{checkpoints}"]
        shapes = {"primary": {"slice": 1, "spares": 1}, "standby": {"slice": 1}}
        for shape in shapes.values() if engine == "local" else ():
            shape["options"] = ["--retries=0"]
        return {"name": name, "command": command, "progress": r"step \d+ done", "marker": "DONE", **shapes}

    def write(self):
        self.file.write_text(json.dumps(self.document, indent=1))

    def save(self, *steps, job="pretrain", stores=("harbour-store", "ridge-store")):
        """As the primary would, with its agent."""
        folder = self.folder / "harbour" / job / "checkpoints"
        for step in steps:
            (folder / f"step-{step}").mkdir(parents=True)
            (folder / f"step-{step}" / "state").write_text(str(step))
            (folder / f"step-{step}" / "DONE").touch()
        self.copy(folder, job, "harbour", stores)

    def copy(self, folder, job, site, stores):
        options = SyncOptions(job, rules=ScanRules("DONE"), site=site)
        assert sync(folder, [Tier(str(self.folder / store)) for store in stores], options).exit_status == 0

    def start(self, job="pretrain", *, copies=True):
        """Start the job at the primary as its owner would, and wait until it trains."""
        folder, state = self.folder / "harbour" / job, self.folder / "harbour" / "state"
        (folder / "checkpoints").mkdir(parents=True, exist_ok=True)
        site = {"SPAREPLAN_STATE_DIR": str(state), "SPAREPLAN_SITE": "harbour"}
        run = [
            "run",
            "--engine=local",
            f"--name={job}",
            "--slice=1",
            "--checkpoint-signal=USR1",
            "--retries=0",
        ]
        trainer = [sys.executable, "-S", str(TRAINER), str(folder / "checkpoints")]
        before = len(self.steps("harbour", job))
        self.by_hand(job, "run").start([*run, "--", *trainer], self.folder / "harbour", site)
        if copies:
            stores = [str(self.folder / store) for store in ("harbour-store", "ridge-store")]
            sync = ["ckpt", "sync", str(folder / "checkpoints"), *stores, f"--run={job}", "--marker=DONE"]
            self.by_hand(job, "sync").start([*sync, "--watch", "--poll=0.5s", "--keep=3"], self.folder, site)
        wait_until(lambda: len(self.steps("harbour", job)) > before, f"{job} to train")

    def by_hand(self, job, name):
        return DetachedCommand(self.folder / "owner" / job / "epoch-0", name)

    def cut_power(self, site, job="pretrain"):
        """Kill the job and its supervisor, and leave it in the queue."""
        owners = ("owner", site) if site == "harbour" else (site,)
        for lock in (it for owner in owners for it in self.folder.glob(f"{owner}/{job}/epoch-*/*.lock")):
            text = lock.read_text() if lock.stem != "sync" else ""
            if text and (process := ProcessIdentity(**json.loads(text))).alive:
                os.kill(process.pid, signal.SIGKILL)
        racks = LocalCluster(self.folder / site / "state")
        with racks.ledger() as ledger:
            own = [it for it in ledger.live if ledger.tenants[it.run].spec.name.startswith(job)]
        racks.cut_power(*(node for entry in own for node in entry.nodes))

    def cancel(self, site, job="pretrain"):
        for run, name in live_runs(self.folder / site).items():
            if name.startswith(job):
                LocalCluster(self.folder / site / "state").cancel(run)

    def stored(self, store="ridge-store", job="pretrain"):
        """The steps of the job's good copies, newest first."""
        catalog = CatalogReader(open_store(str(self.folder / store))).read()
        return [copy.step for copy in catalog.good if copy.run == job]

    def await_copy(self, job="pretrain", store="ridge-store"):
        """Wait until a save that is yet to be made has been copied."""
        trained = max(
            step for site in ("harbour", "ridge") for _, step in [(0, 0), *self.steps(site, job)[-1:]]
        )
        wait_until(lambda: max(self.stored(store, job), default=0) > trained, f"a new copy of {job}")

    def steps(self, site, job="pretrain"):
        """The time and the number of each step at the site, by the trainer's own account."""
        path = self.folder / site / job / "steps"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [(float(at), int(step)) for at, step in map(str.split, lines)]

    def lose_primary(self):
        for name in ("harbour", "harbour-store"):
            (self.folder / name).rename(self.folder / f"lost-{name}")

    def return_primary(self):
        for name in ("harbour", "harbour-store"):
            (self.folder / f"lost-{name}").rename(self.folder / name)

    def steer(self, site, word, job="pretrain"):
        (self.folder / site / job).mkdir(exist_ok=True)
        (self.folder / site / job / word).touch()
        return self.folder / site / job / word

    def starts(self, site, job="pretrain"):
        """The step from which each start of the job resumed."""
        path = self.folder / site / job / "starts"
        return [int(line.split()[0]) for line in path.read_text().splitlines()] if path.exists() else []

    def running(self, site):
        return sorted(live_runs(self.folder / site).values())

    def last_step(self, site, job="pretrain"):
        return self.steps(site, job)[-1][1]
