"""The newest saves of a job that have been seen at the site that holds it.

Work stays known when a link fails. So the record is kept in the standby's store, where a later command finds
it, on any host.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from spareplan.checkpoints.stores import DamagedError, MissingKeyError, Store
from spareplan.recovery.failover.jobs import SavePoint
from spareplan.recovery.runbooks.ledger import FOLDER, read_record
from spareplan.system.record import RecordFormat


@dataclass(frozen=True)
class LastSeen:
    """What a site's store, and the job's folder there, held when each last answered."""

    site: str
    epoch: int
    """The job's epoch at the time. In any other, the record says nothing."""
    in_store: SavePoint | None = None
    in_folder: SavePoint | None = None
    """A save that no store had."""


_FORMAT = RecordFormat(LastSeen, noun="record of saves", indent=1)


def read_last_seen(store: Store, job: str) -> LastSeen | None:
    """None if there is none. One that is damaged must not stop a failover."""
    with suppress(MissingKeyError, DamagedError):
        return read_record(store, _key(job), _FORMAT)
    return None


def write_last_seen(store: Store, job: str, seen: LastSeen) -> None:
    store.write(_key(job), _FORMAT.encode(seen))


def _key(job: str) -> str:
    return f"{FOLDER}/seen/{job}.json"
