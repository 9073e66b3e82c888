"""Finding runs beyond one --runs-dir or namespace: a supervisor journals its run, with the run's folder."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from spareplan.engines.runs.catalog import FolderCatalog, FolderRun, RunCatalog, StoredRun
from spareplan.engines.runs.folder import RunFolder
from spareplan.journal.database import JournalDatabase, JournalError
from spareplan.journal.events import NAMING_THE_FOLDER
from spareplan.journal.paging import EventFilter
from spareplan.system.errors import InputError

MOST_JOURNALLED = 1000
"""Only so many of the journal's newest placements and ends are searched for runs."""
_MOST_REQUESTS = 100
"""A run that has no folder takes a request to the cluster."""


@dataclass(frozen=True)
class JournalledRun:
    """A run as the journal last placed or ended it."""

    run: str
    at: float
    text: str
    folder: Path | None


@dataclass(frozen=True)
class FoundRuns:
    """The runs whose records can be read, and the journal's others, newest first."""

    stored: list[StoredRun]
    only_journalled: list[JournalledRun]


def journalled_runs(journal: JournalDatabase, run: str = "") -> list[JournalledRun]:
    """The newest, newest first, or the one with this id."""
    rows = (
        journal.search(EventFilter(NAMING_THE_FOLDER, job=run), MOST_JOURNALLED)
        if journal.path.exists()
        else []
    )
    found: dict[str, JournalledRun] = {}
    for row in rows:
        folder = Path(it) if isinstance(it := row.details.get("folder"), str) else None
        found.setdefault(row.subject, JournalledRun(row.subject, row.at, row.text, folder))
    return list(found.values())


def open_journalled(catalog: RunCatalog, run: JournalledRun) -> StoredRun | None:
    """None if its record is gone or may not be read, or if its folder now holds another run."""
    if not isinstance(catalog, FolderCatalog):
        return open_without_folder(catalog, run.run)
    with suppress(InputError, ValueError):
        if run.folder and (folder := RunFolder(run.folder)).exists:
            return stored if (stored := FolderRun(folder)).spec.id == run.run else None
    return None


def open_without_folder(catalog: RunCatalog, run: str) -> StoredRun | None:
    """The run with this id, in any namespace, where the cluster keeps runs' records. Otherwise None."""
    with suppress(InputError, ValueError):
        return None if isinstance(catalog, FolderCatalog) else catalog.find(run)
    return None


def find_runs(catalog: RunCatalog, journal: JournalDatabase) -> FoundRuns:
    """A journal that cannot be read hides none of the catalog's runs."""
    stored, others, requests = {run.spec.id: run for run in catalog.runs()}, [], 0
    journalled = []
    with suppress(JournalError):
        journalled = journalled_runs(journal)
    for run in journalled:
        if run.run in stored:
            continue
        requests += run.folder is None
        if (run.folder or requests <= _MOST_REQUESTS) and (found := open_journalled(catalog, run)):
            stored[run.run] = found
        else:
            others.append(run)
    return FoundRuns(list(stored.values()), others)


def ids_of(job: str) -> tuple[str, ...]:
    """The ids that the run of a scheduler's job may have. On Slurm, a job's id is USER/RUN."""
    return tuple(dict.fromkeys((job, job.rpartition("/")[2] or job)))
