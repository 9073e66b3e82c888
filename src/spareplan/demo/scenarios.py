"""The demo's scenarios. Most cause one fault, wait for Spareplan's response, and measure the recovery."""

from __future__ import annotations

import hashlib
import shlex
import shutil
import signal
import time
from datetime import UTC, datetime
from pathlib import Path

from spareplan.checkpoints.keeping.workspace import Workspace
from spareplan.checkpoints.scanning.cache import ScanCache
from spareplan.checkpoints.verdict import CheckpointStatus
from spareplan.control.remediation.history import ActionOutcome, ResponseEvent
from spareplan.control.supervisor.account import InterruptionAccount
from spareplan.control.supervisor.hangs import LEAST_QUIET_S
from spareplan.control.supervisor.overview import RunReview
from spareplan.demo import faults, verdicts
from spareplan.demo.cooling import USUAL_KPA
from spareplan.demo.results import RUN, MeasuredRecovery, WeightsComparison
from spareplan.demo.shell import PYTHON, SiteShell
from spareplan.demo.sites import JOB, DemoSites, describe_recovery, recovery_between, review_folder
from spareplan.demo.train import MODEL, PARAMETERS, data_file, highest_step, is_whole, read_data
from spareplan.engines import open_simulator
from spareplan.engines.agent.processes import signal_all
from spareplan.engines.runs.history import Cause
from spareplan.formats import hostlist
from spareplan.health.rules.loading import load_rules
from spareplan.journal.database import JournalDatabase
from spareplan.journal.paths import journal_path
from spareplan.system import words
from spareplan.system.errors import SpareplanError

RANKS, SPARES = 3, 1
TRAIN = f"{PYTHON.name} train.py"
_RACK, _HALF_RACK = 8, 4
_LOW_KPA = 20.0
_CAUSES = (Cause.NODE_LOST, Cause.DEFRAGMENTATION, Cause.DRAIN, Cause.HANG, Cause.BAD_NODE, Cause.CRASH)
_HANG_AFTER_S = 4
_QUOTA_BYTES = 10_000
"""Less than a checkpoint's first file."""
_IDLE = "sleep 365d"
"""The other jobs only hold nodes."""


def plan(sites: DemoSites) -> None:
    """Plan the demo's cluster, and keep the report."""
    planned = sites.harbour.run_json("plan", "plan --out plan")
    shutil.copytree(sites.scratch / "plan", sites.out / "plan")
    (job,), (spares,) = planned["workloads"], planned["spares"]
    sites.tell(
        f"The site, harbour, has {planned['nodes']} nodes in {sum(planned['racks_by_size'].values())} racks, "
        f"and a standby, ridge. A node is down {words.share(planned['unavailability'])} of the time."
    )
    sites.tell(
        f"{JOB} takes {job['nodes']} nodes. With {words.count(spares['spares'], 'spare')} in its rack it has "
        f"them {words.share(job['coverage'])} of the time, for a goodput of {words.share(job['goodput'])}."
    )
    for miss in planned["missed_targets"][:1]:
        sites.tell(f"One warning to remember: {miss}")


def train(sites: DemoSites) -> None:
    """Start the job, the checkpoint sync and `serve` at the primary, and wait for the first off-site copy."""
    harbour = sites.harbour
    harbour.start(
        JOB,
        f"run --name {JOB} --slice {RANKS} --spares {SPARES} --resumable --checkpoint-signal USR1 "
        f"--checkpoints harbour/checkpoints --hang-after {_HANG_AFTER_S}s "
        f"--runs-dir harbour/{JOB} -- {TRAIN} harbour/checkpoints",
    )
    harbour.start(
        "sync",
        f"ckpt sync harbour/checkpoints harbour/store ridge/store --run {JOB} --keep 3 --prune-source 5 "
        "--watch --poll 0.5s",
    )
    announce = sites.serve(harbour)
    harbour.run("runbook", "runbook generate")
    harbour.until("a checkpoint at the standby", lambda: sites.copied(1))
    job, attempt = sites.running(JOB, RANKS + SPARES), sites.attempts()[-1]
    workers = hostlist.compress(sites.workers())
    sites.tell(
        f"{RANKS} ranks on {workers} train one NumPy network, and {', '.join(job.spare_nodes)} stands by. By "
        f"step {attempt.last.number} the loss has fallen from {attempt.first.loss:.1f} to "
        f"{attempt.last.loss:.1f}, "
        "and a checkpoint has reached ridge."
    )
    announce()


def fail_node(sites: DemoSites) -> MeasuredRecovery:
    """Kill a worker's node, and wait until the spare has replaced it."""
    job, before = sites.running(JOB, RANKS + SPARES), sites.attempts()[-1]
    node, (spare,) = job.nodes[1], job.spare_nodes
    sites.harbour.run("fail", f"local fail {node}")
    recovery = sites.resumed(before)
    sites.harbour.until(f"{spare} to be at work", lambda: spare in sites.workers())
    sites.tell(
        f"{node} died with its rank, which stopped the others. The spare, {spare}, took its "
        f"place, and all resumed from step {recovery.resumed_from_step}."
    )
    sites.tell(describe_recovery(recovery))
    return recovery


def defragment(sites: DemoSites) -> MeasuredRecovery:
    """Block a big job by fragmenting the racks, and let `defrag` unblock it.

    While a node is out, a second job does not fit beside the first, so the repair leaves two half-empty
    racks.
    """
    harbour = sites.harbour
    sites.running(JOB, RANKS + SPARES)
    tune = harbour.start("tune", f"run --name tune --slice {_HALF_RACK} -- {_IDLE}")
    sites.running("tune", _HALF_RACK)
    (failed,) = (node.name for node in open_simulator(harbour.state).snapshot().nodes if node.reason)
    harbour.run("repair", f"local repair {failed}")
    big = harbour.start("big", f"run --name big --slice {_RACK} --priority=1 -- {_IDLE}")
    sites.running("big", 0)
    sites.tell(f"big needs a whole rack. {_RACK} nodes are free, but {JOB} and tune each hold half a rack.")
    before = sites.attempts()[-1]
    moved = harbour.run_json("defrag", "defrag --apply")
    sites.running("big", _RACK)
    recovery = sites.resumed(before)
    sites.tell(
        f"Only {JOB} may be preempted. It saved step {recovery.resumed_from_step} and moved to rack "
        f"{sites.attempts()[-1].rack}, and big started in rack {moved['racks'][0]}."
    )
    sites.tell(describe_recovery(recovery))
    harbour.release(tune)
    harbour.release(big)
    return recovery


def drop_pressure(sites: DemoSites) -> MeasuredRecovery:
    """Drop the pressure of the job's cooling unit, and wait until `serve` has evacuated the rack."""
    harbour, before = sites.harbour, sites.attempts()[-1]
    for name, nodes in (("big", _RACK), ("tune", _HALF_RACK)):
        open_simulator(harbour.state).cancel(sites.running(name, nodes).id)
    unit, other_rack = ("cdu2", "r1") if before.rack == "r2" else ("cdu1", "r2")
    sites.tell(
        f"big and tune have ended. Now {unit}, which cools rack {before.rack}, falls from {USUAL_KPA:.0f} to "
        f"{_LOW_KPA:.0f} kPa. `serve` polls it over Redfish, so there is nothing to type."
    )
    sites.cooling.pressure_kpa[unit], dropped_at = _LOW_KPA, time.time()
    recovery = sites.resumed(before, rack=other_rack)
    asked_s, drained_s = (_done_at(harbour, step) - dropped_at for step in ("checkpoint", "drain"))
    here, usual = (load_rules(it)["pressure-low"].hold_s for it in (sites.scratch / "rules.yaml", None))
    sites.tell(
        f"After {asked_s:.1f} s it had asked {JOB} to save. After {drained_s:.1f} s it "
        f"drained the rack: the fault must last {here:g} s here, and {usual:g} s by default. {JOB} resumed "
        f"in rack {other_rack} from step {recovery.resumed_from_step}."
    )
    sites.tell(describe_recovery(recovery))
    return recovery


def hang_rank(sites: DemoSites) -> MeasuredRecovery:
    """Stall one rank's read of its data, and wait until the supervisor has found it and restarted the job."""
    run, rank = sites.recovered(), RANKS - 1
    before, data = sites.attempts()[-1], data_file(sites.checkpoints, str(run.nodes[rank]))
    with faults.stalled_read(data, lambda is_stuck: sites.harbour.until(f"rank {rank} to hang", is_stuck)):
        sites.tell(
            f"A read from the disk of {run.nodes[rank]} never returns, and the others wait for rank {rank}. "
            f"Nothing crashes. The supervisor waits {_HANG_AFTER_S} s here, and at least "
            f"{words.duration(LEAST_QUIET_S)} by default."
        )
        recovery = sites.resumed(before)
    hang = verdicts.interruption_by(Cause.HANG, _interruptions_since(run, sites))
    verdicts.check_hang(hang, sites.review().stacks, rank, read_data.__name__)
    sites.tell(
        f"It read every rank's stacks, found rank {rank} alone in {read_data.__name__}(), and restarted "
        f"the job from step {recovery.resumed_from_step}."
    )
    sites.tell(describe_recovery(recovery))
    return recovery


def spoil_node(sites: DemoSites) -> MeasuredRecovery:
    """Damage the data on one node's disk, and wait until the supervisor has blamed and replaced that node."""
    sites.running(JOB, RANKS + SPARES)
    run, rank = sites.recovered(), 1
    before, node = sites.attempts()[-1], str(run.nodes[rank])
    faults.flip_bit(data_file(sites.checkpoints, node))
    sites.tell(
        f"The disk of {node} returns wrong data from now on. The scheduler still calls the node sound."
    )
    recovery = sites.resumed(before)
    stops, after = _interruptions_since(run, sites), sites.review()
    blamed = verdicts.interruption_by(Cause.BAD_NODE, stops)
    verdicts.check_bad_node(node, [each.node for each in after.excluded], after.nodes)
    sites.tell(f'The job crashed {words.count(len(stops), "time")}. The supervisor said: "{blamed.evidence}"')
    sites.tell(
        f"{after.nodes[rank]} took rank {rank}, and all resumed from step {recovery.resumed_from_step}."
    )
    sites.tell(describe_recovery(recovery))
    return recovery


def tear_save(sites: DemoSites) -> MeasuredRecovery:
    """Make rank 0 crash in the middle of a save, which the trainer by itself would try to resume from."""
    sites.recovered()
    before = sites.attempts()[-1]
    for pid in sites.harbour.until("rank 0", lambda: sites.processes_of(0)):
        faults.limit_file_size(pid, _QUOTA_BYTES)
    sites.tell(f"Rank 0 runs out of quota {_QUOTA_BYTES:,} bytes into its next save, and crashes.")
    recovery = sites.resumed(before)
    torn = recovery.resumed_from_step + recovery.lost_steps
    reason = verdicts.check_set_aside(sites.supervisor_log(), torn, CheckpointStatus.INCOMPLETE, recovery)
    sites.tell(
        f"The trainer takes its highest folder, which would be step-{torn}. The run moved that aside first "
        f"({reason}), so the job resumed from step {recovery.resumed_from_step}."
    )
    sites.tell(describe_recovery(recovery))
    return recovery


def corrupt_checkpoint(sites: DemoSites) -> MeasuredRecovery:
    """Corrupt the newest checkpoint and crash the job, which must resume from the one before."""
    first_rank, newest = sites.harbour.until("a checkpoint to corrupt", lambda: _freeze_after_save(sites))
    before = sites.attempts()[-1]
    faults.flip_bit(sites.checkpoints / f"step-{newest}" / MODEL)
    signal_all(first_rank, signal.SIGKILL)
    sites.tell(f"The last bit of one weight flips in step-{newest}, and rank 0 is killed.")
    recovery = sites.resumed(before)
    reason = verdicts.check_set_aside(sites.supervisor_log(), newest, CheckpointStatus.CORRUPT, recovery)
    sites.tell(
        f"The run found that step-{newest} is corrupt ({reason}), and moved it aside. The job resumed from "
        f"step {recovery.resumed_from_step}."
    )
    sites.tell(describe_recovery(recovery))
    return recovery


def _freeze_after_save(sites: DemoSites) -> tuple[list[int], int] | None:
    """Freeze rank 0, whose next save would hide any damage, and wait until its last is hashed and copied.

    Returns its processes and that save's step. It returns None if rank 0 was in the middle of a save, or
    if the supervisor took the wait for a hang, as it may on a slow machine.
    """
    harbour, folder = sites.harbour, sites.checkpoints
    sites.recovered()
    first_rank, hashes = sites.processes_of(0), ScanCache.of(folder, Workspace(folder).path)

    def has_gone() -> bool:
        return not first_rank or sites.processes_of(0) != first_rank

    def is_protected() -> bool:
        record = hashes.load().records.get(f"step-{newest}")
        return record is not None and record.was_sound and sites.copied(newest)

    signal_all(first_rank, signal.SIGSTOP)
    harbour.until("rank 0 to stop", lambda: has_gone() or all(map(faults.is_frozen, first_rank)))
    newest = highest_step(folder)
    if not is_whole(folder / f"step-{newest}"):
        signal_all(first_rank, signal.SIGCONT)
        return None
    harbour.until("the newest checkpoint to be hashed and copied", lambda: has_gone() or is_protected())
    return None if has_gone() else (first_rank, newest)


def _interruptions_since(earlier: RunReview, sites: DemoSites) -> tuple[InterruptionAccount, ...]:
    """The run's interruptions since an earlier look at it, once it has recovered from them."""

    def look() -> tuple[InterruptionAccount, ...]:
        return sites.recovered().interruptions[len(earlier.interruptions) :]

    return sites.harbour.until("the run to record its interruption", look)


def lose_site(sites: DemoSites) -> MeasuredRecovery:
    """Kill and delete the primary site, and fail over to the standby."""
    harbour, ridge = sites.harbour, sites.ridge
    sites.recovered()
    saves = harbour.until("two checkpoints", lambda: sites.attempts()[-1].saves[1:])
    harbour.until("a checkpoint at the standby", lambda: sites.copied(saves[0].step))
    lost_at, killed = datetime.now(UTC), harbour.kill_everything()
    before = sites.attempts()[-1]
    sites.cooling.close()
    shutil.copytree(sites.run_folder, sites.out / RUN, ignore=shutil.ignore_patterns("private"))
    shutil.rmtree(sites.scratch / harbour.site)
    sites.tell(f"All {killed} processes of harbour are killed, and its folder and its store are deleted.")
    sites.active = ridge
    moment = lost_at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    moved = ridge.run_json("failover", f"failover --yes --lost-at {moment}")
    (measured,) = moved["record"]["measurements"]
    recovery = recovery_between(before, ridge.until("a step at the standby", sites.attempts)[0])
    sites.tell(
        f"ridge fenced its store, restored step-{recovery.resumed_from_step} and trains on. The failover's "
        f"record says: recovered in {measured['recovery_s']:.1f} s, with {measured['lost_work_s']:.1f} s of "
        "work lost."
    )
    sites.tell(describe_recovery(recovery))
    if sites.dashboard:
        sites.serve(ridge)()
    return recovery


def _done_at(shell: SiteShell, step: str) -> float:
    """When `serve` first took this step."""
    journal = JournalDatabase(journal_path(shell.state, rehearsal=True))

    def look() -> list[float]:
        responses = journal.read(ResponseEvent)
        return [it.at for it in responses if (it.step, it.outcome) == (step, ActionOutcome.DONE)]

    return shell.until(f"the {step} to be recorded", look)[0]


def audit(sites: DemoSites) -> None:
    """Write the audit, which must not take the demo for proof."""
    audited = sites.ridge.run_json("audit", "audit --out audit", statuses=(0, 1))
    shutil.copytree(sites.scratch / "audit", sites.out / "audit")
    if audited["passed"]:
        raise SpareplanError("the audit took a rehearsal on pretend racks for proof")
    for finding in audited["objectives"]:
        measured, limit = (words.duration(finding[key]) for key in ("measured_s", "limit_s"))
        sites.tell(f"{finding['title']} was {measured}, against a limit of {limit}: {finding['status']}.")
    missed = sum(finding["status"] == "missed" for finding in audited["facility"])
    sites.tell(
        "The audit does not pass, and rightly so. A rehearsal on pretend racks is no proof for a real site, "
        f"the other drills were never held, and {words.count(missed, 'facility check')} failed."
    )


def run_unbroken(sites: DemoSites) -> WeightsComparison:
    """Train a second job to the same step with no fault, and compare the weights."""
    ridge = sites.ridge
    step = ridge.until("a checkpoint at the standby", lambda: sites.attempts()[-1].saves)[-1].step
    ridge.run("unbroken", f"run --name unbroken --slice {RANKS} -- {TRAIN} unbroken {step}")
    compared = compare(sites.scratch / "ridge" / "checkpoints", sites.scratch / "unbroken", step)
    sites.tell(
        f"A second job has trained from nothing to step {step}, with no fault. SHA-256 of the weights:"
    )
    sites.tell(f"{compared.sha256[:32]}…  after all the faults")
    sites.tell(f"{compared.unbroken_sha256[:32]}…  unbroken")
    sites.tell(f"All {PARAMETERS:,} weights match, bit for bit." if compared.match else "THE WEIGHTS DIFFER.")
    return compared


def show_account(sites: DemoSites) -> None:
    """Show the account of the primary's run, which must have each fault that the run survived."""
    folder = sites.out / RUN
    sites.tell(
        "This is the run at harbour, from a copy of its folder. It ends where the site was lost, and so has "
        "no supervisor. Its goodput is low because the faults came seconds apart."
    )
    sites.show_output(sites.ridge.run("account", f"runs show {shlex.quote(str(folder))}"))
    interruptions = review_folder(folder).interruptions
    for cause in _CAUSES:
        verdicts.interruption_by(cause, interruptions)


def compare(checkpoints: Path, unbroken: Path, step: int) -> WeightsComparison:
    files = (folder / f"step-{step}" / MODEL for folder in (checkpoints, unbroken))
    return WeightsComparison(step, *(hashlib.sha256(file.read_bytes()).hexdigest() for file in files))
