"""Seeded histories of two sites on the local engine, with real processes, and the invariants that they keep.

A history mixes training, cut links, damaged copies, lost jobs, failovers, failbacks, drills, and faults at
any step of a command. Its events depend on the seed, and on how each command ended. It is judged by the
trainers' own accounts and by the stores' own files:

1. No job starts behind a step that a reachable store held, unless the operator said so.
2. No job that a command left out is stopped, or left unprotected.
3. Each recorded time is within 2 s of the trainers' clock, or is unknown.
4. A command that succeeds leaves its jobs training and protected, and at no other site that it could reach.
"""

import json
import os
import random
import shutil
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

from spareplan.checkpoints.catalog.epoch_records import read_epochs
from spareplan.checkpoints.stores import open_store
from spareplan.engines.local.cluster import LocalCluster
from spareplan.recovery.failover import detached
from spareplan.recovery.failover.detached import DetachedCommand
from tests.labs.started import wait_until
from tests.recovery.failover.fork_server import KILLED
from tests.recovery.failover.two_sites import TwoSites, end_all, locks_under

SITES = ("harbour", "ridge")
WITHIN_S = 2.0
ALLOWED_ERROR_S = WITHIN_S
BUSY_MACHINE_S = 8.0
"""What the tests allow instead, since other tests can hold a process up. The benchmark holds the target."""
_COMMANDS = 3
_FAULT_POINTS = 60
"""About as many as a command has for each job that it moves."""


@dataclass
class Outcome:
    seed: int
    log: list[str] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    worst_error_s: float = 0.0
    violation: str = ""


def play(seed, forks):
    """Play one history. The folder of one that breaks an invariant is kept, and named in its log."""
    folder, outcome = Path(tempfile.mkdtemp(prefix=f"sites-{seed}-")).resolve(), Outcome(seed)
    variables = {"TWO_SITES": str(folder), "SPAREPLAN_STATE_DIR": str(folder / "operator")}
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(detached, "start_process", forks.start_process),
    ):
        try:
            History(folder, forks, outcome).play()
        except AssertionError as error:
            outcome.violation = str(error) or repr(error)
            outcome.log.append(f"See {folder}")
        finally:
            end_all(folder)
    if not outcome.violation:
        shutil.rmtree(folder, ignore_errors=True)
    return outcome


class History:
    def __init__(self, folder, forks, outcome):
        self.folder, self.forks, self.outcome, self.random = (
            folder,
            forks,
            outcome,
            random.Random(outcome.seed),
        )
        self.jobs = ("pretrain", "tune")[: self.random.choice((1, 1, 2))]
        self.sites = TwoSites(folder, self.jobs)
        for job in self.sites.section["jobs"]:
            job["keep"] = 3
        self.sites.write()
        self.began, self.outside_step, self.lost_at = time.time(), 0, None
        self.given_up = set()
        """The ids of the copies that existed when the operator accepted a loss."""
        self.may_lose = set()
        """The jobs for which the operator has said so, in the run that is under way."""
        self.held_since = {job: {"harbour": 0.0} for job in self.jobs}

    def play(self):
        if self.random.random() < 0.3 and len(self.jobs) == 1:
            self.note("histories with the runbooks of version 1")
            shutil.copytree(Path(__file__).with_name("version-1"), self.folder / "runbooks")
        for job in self.jobs:
            self.sites.start(job)
        for job in self.jobs:
            wait_until(lambda job=job: self.sites.stored(job=job), "the first copies")
        for _ in range(_COMMANDS):
            for _ in range(self.random.choice((0, 1, 1, 2))):
                self.random.choice(
                    (
                        self.cut,
                        self.cut,
                        self.heal,
                        self.heal,
                        self.damage,
                        self.lose_primary,
                        self.lose_job,
                        self.train,
                    )
                )()
            self.operate()
        self.finish()

    def note(self, event, detail=""):
        self.outcome.counts[event] += 1
        self.outcome.log.append(f"{time.time() - self.began:6.1f} {event} {detail}")

    # What happens to the sites

    def train(self):
        self.note("training")
        time.sleep(self.random.uniform(0.3, 3))

    def cut(self):
        self.note("cut links", kind := self.random.choice(("cut-link", "cut-login")))
        (self.folder / kind).touch()
        time.sleep(self.random.uniform(0, 1))

    def heal(self):
        for cut in self.folder.glob("cut-*"):
            self.note("healed links")
            cut.unlink()

    def damage(self):
        job, stores = self.random.choice(self.jobs), self.random.choice((SITES, SITES[:1], SITES[1:]))
        self.note("damage", f"{job} in {stores}, the newest {(count := self.random.choice((1, 99)))}")
        for store in stores:
            for _, _, state in sorted(self.copies(store, job), reverse=True)[:count]:
                if state.exists():
                    state.write_text("x" * len(state.read_text()))

    def lose_primary(self):
        self.note("lost primaries")
        was_training = all(
            self.is_training("harbour", job) and self.holder(job) == "harbour" for job in self.jobs
        )
        self.lost_at = time.time() if was_training else None
        for job in self.jobs:
            self.sites.cut_power("harbour", job)
        racks = LocalCluster(self.folder / "harbour" / "state")
        racks.repair(*(node.name for node in racks.snapshot().nodes))
        for agent in self.agents("harbour", "*"):
            agent.terminate()
        if self.lost_at and time.time() - self.lost_at > WITHIN_S / 4:
            self.lost_at = None  # The machine is so busy that the test's own time is no good.
        if self.random.random() < 0.7:
            (self.folder / "cut-link").touch()

    def lose_job(self):
        self.note("lost jobs", job := self.random.choice(self.jobs))
        self.sites.cancel(self.holder(job) or "harbour", job)

    # What the operator does

    def operate(self):
        away = [job for job in self.jobs if self.holder(job) != "harbour"]
        ways = (
            ("failback",) * 4 + ("undo", "failover", "failover")
            if away
            else ("failover",) * 4 + ("drill", "rehearsal")
        )
        way, flags = self.random.choice(ways), []
        chosen = self.jobs
        if len(self.jobs) > 1 and way not in ("drill", "rehearsal") and self.random.random() < 0.6:
            chosen = (self.random.choice(self.jobs),)
            flags += ["--job", *chosen]
        if way == "failover" and self.lost_at and not away and self.random.random() < 0.5:
            flags += ["--lost-at", datetime.fromtimestamp(self.lost_at, UTC).isoformat()]
        if way in ("failback", "undo") and self.random.random() < 0.7:
            self.heal()
        fault = (
            self.random.choice(("none", "none", "kill", "kill", "cut-link")) if way != "rehearsal" else "none"
        )
        done = self.command(
            way, flags, chosen, f"{self.random.randint(1, _FAULT_POINTS * len(chosen))} {fault}"
        )
        if done.status and way != "rehearsal":
            if self.random.random() < 0.4:
                self.heal()
            if self.random.random() < 0.7:
                self.command(
                    "failover" if way == "drill" else way, [*flags, *self.consent(done, 0.6)], chosen
                )
            self.abandon()

    def consent(self, done, chance):
        asked = [job for job in self.jobs if f"--accept-loss {job}" in done.err]
        agreed = asked if self.random.random() < chance else []
        self.may_lose |= set(agreed)
        for job in agreed:
            self.note("accepted losses", job)
        return [f"--accept-loss={job}" for job in agreed]

    def abandon(self):
        before = {job: self.running(job) for job in self.jobs}
        done = self.forks.run("failover", "--abandon", "--yes", "--cluster", self.sites.file, cwd=self.folder)
        assert done.status == 0 or "no unfinished run" in done.err, done.err
        if done.status == 0:
            self.note("abandoned runs")
            self.settle()
            assert all(set(before[job]) <= set(self.running(job)) for job in self.jobs), (
                "abandoning stopped a job"
            )
        self.may_lose = set()

    def finish(self):
        """With every link up, a failover brings every job to the standby, or says what it needs."""
        self.heal()
        done = self.command("failover", [], self.jobs)
        if done.status:
            done = self.command("failover", self.consent(done, 1.0), self.jobs)
        assert done.status == 0, f"the last failover failed: {done.err}"

    def command(self, way, flags, chosen, fault="0 none"):
        words = {
            "undo": ["failover", "--undo"],
            "drill": ["drill", "run", "lose-site", "--real", "--harm-production=cluster"],
            "rehearsal": ["drill", "run", "lose-site"],
        }.get(way, [way])
        target, chosen = (
            "harbour" if way in ("failback", "undo") else "ridge",
            () if way == "rehearsal" else chosen,
        )
        before = {job: self.look(job) for job in self.jobs}
        cuts, began = {cut.name for cut in self.folder.glob("cut-*")}, time.time()
        done = self.forks.run(
            *words, *flags, "--yes", "--json", "--cluster", self.sites.file, cwd=self.folder, FAULT_AT=fault
        )
        self.note(
            f"{way}s" if way != "undo" else "undone failovers",
            f"{' '.join(flags)} [{fault}] -> {done.status}",
        )
        self.outcome.log += [f"         {line}" for line in done.err.splitlines()]
        self.outcome.counts["kills"] += done.status == KILLED
        assert done.status in (0, 1, 3, 4, KILLED), f"{way} ended with {done.status}"
        assert "Error: " not in done.err, "a step crashed"
        cuts |= {cut.name for cut in self.folder.glob("cut-*")}
        self.settle()
        for job in self.jobs:
            # A take-over that was cut off has no holder, and may be followed by one in the other direction.
            # An undo that keeps the primary's folder makes what it trained meanwhile the job's own progress.
            holder, epoch = self.holder(job), self.epochs(job).current
            if holder != before[job]["holder"] and not (epoch and epoch.keeps_folder):
                self.held_since[job][holder or target] = began
            if job in chosen:
                self.check_start(job, before[job], cuts)
            else:
                self.check_left_alone(job, before[job], cuts)
        result = json.loads(done.out) if done.status != KILLED and done.out else {}
        if way != "rehearsal" and result.get("record"):
            self.check_times(
                result["record"], target, is_drill=way == "drill" or result["run"]["given"]["drill"]
            )
        if done.status == 0:
            for job in chosen:
                self.check_recovered(job, target, before[job], cuts)
            self.may_lose = set()
        self.outside_step += 1
        if "cut-link" not in cuts:
            self.sites.save(self.outside_step, job="outside")
        return done

    # The invariants

    def check_start(self, job, before, cuts):
        reachable = ("ridge",) if "cut-link" in cuts else SITES
        held = [
            step for site in reachable for step, copy in before["sound"][site] if copy not in self.given_up
        ]
        if job in self.may_lose:
            self.given_up |= {copy for site in SITES for _, copy, _ in self.copies(site, job)}
            return
        for site in SITES:
            for step in self.sites.starts(site, job)[len(before["starts"][site]) :]:
                self.outcome.counts["starts checked"] += 1
                assert step >= max(held, default=1), (
                    f"{job} started at {site} from {step}, and a store held {max(held, default=1)}"
                )

    def check_left_alone(self, job, before, cuts):
        now = self.look(job)
        for key in ("holder", "running", "starts"):
            assert now[key] == before[key], (
                f"{job} was left out, and its {key} went from {before[key]} to {now[key]}"
            )
        site = now["holder"]
        if (
            site
            and self.is_training(site, job)
            and before["copying"]
            and (site == "ridge" or "cut-link" not in cuts)
        ):
            self.outcome.counts["left out and protected"] += 1
            self.await_copy(job, site)

    def check_recovered(self, job, target, before, cuts):
        if target == "harbour" and not self.epochs(job).number:
            return  # It never left.
        other = SITES[target == "harbour"]
        assert self.holder(job) == target, f"{job} is not held by {target}"
        assert self.is_training(target, job), f"{job} does not train at {target}"
        if not cuts:
            assert not self.running(job).get(other), f"{job} is also at {other}"
            started = len(self.sites.starts(target, job)) > len(before["starts"][target])
            if started and (left := self.sites.steps(other, job)):
                assert left[-1][0] < self.first_step_at(target, job), f"{job} trained at both sites at once"
        if target == "ridge" or "cut-link" not in cuts:
            self.await_copy(job, target)

    def check_times(self, record, target, *, is_drill):
        source = SITES[target == "harbour"]
        for measured in record["measurements"]:
            job = measured["workload"]
            if measured["recovery_s"] is None:
                self.outcome.counts["unknown times"] += (
                    record["outcome"] == "passed" and "did not move" not in measured["note"]
                )
                continue
            if is_drill and "stated time" in measured["note"]:
                continue  # A drill that cannot see the primary declares the loss itself.
            went_on_at, resumed = self.first_step_at(target, job), self.sites.starts(target, job)[-1]
            earlier = {
                site: [it for it in self.sites.steps(site, job) if it[0] < went_on_at] for site in SITES
            }
            has_trained = earlier[source] and earlier[source][-1][0] > self.held_since[job].get(
                source, went_on_at
            )
            steps = earlier[source] if has_trained else earlier[target]
            self.compare(f"{job}'s recovery", measured["recovery_s"], went_on_at - steps[-1][0])
            if measured["lost_work_s"] is not None:
                kept_at = next((at for at, step in reversed(steps) if step <= resumed), steps[0][0])
                self.compare(f"{job}'s lost work", measured["lost_work_s"], steps[-1][0] - kept_at)

    def compare(self, what, recorded_s, true_s):
        self.outcome.counts["times checked"] += 1
        self.outcome.worst_error_s = max(self.outcome.worst_error_s, abs(recorded_s - true_s))
        assert abs(recorded_s - true_s) <= ALLOWED_ERROR_S, (
            f"{what} was {true_s:.2f} s, and is recorded as {recorded_s:.2f} s"
        )

    # What the test sees for itself

    def look(self, job):
        holder = self.holder(job)
        return {
            "holder": holder,
            "running": self.running(job),
            "starts": {site: self.sites.starts(site, job) for site in SITES},
            "copying": holder and any(agent.running for agent in self.agents(holder, job)),
            "sound": {
                site: [(step, copy) for step, copy, state in self.copies(site, job) if _is_sound(state)]
                for site in SITES
            },
        }

    def copies(self, site, job):
        """The step, the id and the file of each of the job's copies in a site's store, superseded or not."""
        found, store = [], self.folder / f"{site}-store"
        for path in store.glob("manifests/*.json"):
            if (manifest := json.loads(_text(path) or "{}")).get("run") == job:
                found.append(
                    (manifest["step"], path.stem, store / "copies" / path.stem / manifest["name"] / "state")
                )
        return found

    def epochs(self, job):
        return read_epochs(open_store(str(self.folder / "ridge-store"))).of_run(job)

    def holder(self, job):
        epochs = self.epochs(job)
        return epochs.current.site if epochs.current else None if epochs.number else "harbour"

    def running(self, job):
        names = {site: [name for name in self.sites.running(site) if name.startswith(job)] for site in SITES}
        return {site: found for site, found in names.items() if found}

    def agents(self, site, job):
        folders = [
            *self.folder.glob(f"{site}/{job}/epoch-*"),
            *(self.folder.glob(f"owner/{job}/epoch-0") if site == "harbour" else ()),
        ]
        return [DetachedCommand(folder, "sync") for folder in folders]

    def is_training(self, site, job):
        pid = _text(self.folder / site / job / "pid")
        return bool(pid) and str(self.folder) in _text(Path("/proc", pid, "cmdline"))

    def first_step_at(self, site, job):
        started_at = (self.folder / site / job / "pid").stat().st_mtime
        return next(at for at, _ in self.sites.steps(site, job) if at >= started_at)

    def await_copy(self, job, site):
        step = self.sites.last_step(site, job)
        saved = f" {site}"

        def is_copied():
            return any(
                it > step and _text(state).endswith(saved) for it, _, state in self.copies("ridge", job)
            )

        wait_until(is_copied, f"a new copy of {job} from {site}")

    def settle(self):
        """Wait for each job that has been submitted to make a step."""

        def is_starting(supervisor):
            runs = sorted(supervisor.folder.glob("run-*/run.json"), key=lambda it: it.stat().st_mtime)
            return supervisor.running and not (runs and _text(runs[-1].with_name("logs") / "rank-0.log"))

        supervisors = [DetachedCommand(it.parent, it.stem) for it in locks_under(self.folder, "supervisor")]
        wait_until(lambda: not any(map(is_starting, supervisors)), "the submitted jobs to start")


def _text(path):
    try:
        return path.read_text()
    except OSError:
        return ""


def _is_sound(state):
    return _text(state)[:1].isdigit()
