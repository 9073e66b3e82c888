"""The errands at the site that gives the work back.

No job is stopped before every job has saved, and if the last copy then fails, all start again where they
are. So whatever fails, the site goes on training.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from spareplan.checkpoints.restoring.choice import Wanted
from spareplan.checkpoints.restoring.restore import newest
from spareplan.checkpoints.syncing.settings import SyncOptions, Tier
from spareplan.checkpoints.syncing.sync import sync
from spareplan.fleet import words
from spareplan.fleet.errors import SpareplanError
from spareplan.formats.files import write_atomically
from spareplan.recovery.failover import jobs
from spareplan.recovery.failover.arriving import start
from spareplan.recovery.failover.errands import Errand, Tell, with_status
from spareplan.recovery.failover.jobs import POLL_S, Placed, Wait
from spareplan.recovery.failover.schedulers import state_dir
from spareplan.recovery.runbooks.actions import Facts


def pre_copy(errand: Errand, tell: Tell, wait: Wait) -> Facts:
    """While the jobs train, so that only their last checkpoints cross the link while they stand still."""
    for placed in (each for each in errand.jobs if each.folder.exists()):
        wait(0)
        tell(f"Both sites now hold {_copy(placed, errand.stores)} of {placed.job.name}.")
    return {}


def save_and_stop(errand: Errand, tell: Tell, wait: Wait) -> Facts:
    ours = [each for each in errand.jobs if each.folder.exists()]
    running = [each for each in ours if each.name in each.scheduler.names()]
    _save(running, errand.within_s, tell, wait)
    stopped_at = {}
    try:
        for placed in ours:
            jobs.stop(placed, wait)
            stopped_at[placed.name] = time.time() if placed in running else None
        found = {
            each.job.name: {**_copy_last(each, errand.stores), "stopped_at": stopped_at[each.name]}
            for each in ours
        }
    except SpareplanError:
        for placed in running:
            tell(f"Starting {placed.job.name} again at {errand.site.name}.")
            start(placed, replace(errand, stores=errand.stores[:1]), wait)
        raise
    for placed in ours:
        placed.agent.terminate()
    return {"jobs": found}


def _save(running: list[Placed], within_s: float, tell: Tell, wait: Wait) -> None:
    deadline, asked = time.monotonic() + within_s, []
    for placed in running:
        # The file system's clock, which also dates the checkpoint, may differ from this machine's.
        write_atomically(placed.folder / "asked-to-save", "")
        asked.append((placed, (placed.folder / "asked-to-save").stat().st_mtime_ns))
        placed.scheduler.save(placed.name)
        tell(f"Asked {placed.job.name} to save, with {placed.job.checkpoint_signal}.")
    while asked := [(placed, at_ns) for placed, at_ns in asked if not _has_saved(placed, at_ns)]:
        if time.monotonic() >= deadline:
            placed = asked[0][0]
            raise SpareplanError(
                f"{placed.job.name} has made no good checkpoint in {words.duration(within_s)}, "
                f"so every job goes on at {placed.site.name}",
                hint=f"See `spareplan ckpt scan {placed.job.checkpoints}`. To go back with the checkpoint "
                f"that it has, cancel {placed.name} first.",
            )
        wait(POLL_S)


def _has_saved(placed: Placed, asked_ns: int) -> bool:
    """A save that had begun before the request may lack the last steps. A job that is done needs none."""
    latest = placed.scan().latest_good
    if latest and min(file.identity.mtime_ns for file in latest.files) >= asked_ns:
        return True
    return (ending := placed.ending) is not None and not ending.status


def _copy(placed: Placed, stores: Sequence[str]) -> str | None:
    """The newest good checkpoint. A sync commits a copy only once it has read it back."""
    site, job = placed.site, placed.job
    options = SyncOptions(job.name, completion=placed.completion, state_dir=state_dir(site), site=site.name)
    synced = sync(job.checkpoints, [Tier(store, job.keep) for store in stores], options)
    if synced.exit_status:
        reasons = [*(str(it) for store in synced.stores for it in store.failures), *synced.unreadable]
        raise with_status(f"the checkpoints of {job.name} were not copied: {reasons[0]}", synced.exit_status)
    return synced.latest_good


def _copy_last(placed: Placed, stores: Sequence[str]) -> Facts:
    last = _copy(placed, stores)
    if (chosen := newest(stores, Wanted(placed.job.name)).name) != last:
        raise SpareplanError(f"{placed.job.name} would go on from {chosen}, and not from its last, {last}")
    return {"last_checkpoint": last}
