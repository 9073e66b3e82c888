"""Finding runs beyond one --runs-dir: a supervisor records in its journal where its run's folder is."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from spareplan.engines.runs.catalog import FolderRun, StoredRun
from spareplan.engines.runs.folder import RunFolder
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import NAMING_THE_FOLDER
from spareplan.system.errors import InputError

MOST_JOURNALLED = 1000


def journalled_folders(journal: JournalDatabase) -> dict[str, Path]:
    """The folders of the newest runs in the journal, by the run's id."""
    if not journal.path.exists():
        return {}
    rows = (row for kind in NAMING_THE_FOLDER for row in journal.events([kind], last=MOST_JOURNALLED))
    return {row.subject: Path(it) for row in rows if isinstance(it := row.details.get("folder"), str)}


def run_in_folder(run: str, folder: Path) -> StoredRun | None:
    """None if the folder is gone, cannot be read, or holds another run."""
    with suppress(InputError, ValueError):
        if (found := RunFolder(folder)).exists and (stored := FolderRun(found)).spec.id == run:
            return stored
    return None


def with_journalled(runs: Iterable[StoredRun], journal: JournalDatabase) -> list[StoredRun]:
    """These runs, and those of the journal whose folders can be read."""
    found = {run.spec.id: run for run in runs}
    for run, folder in journalled_folders(journal).items():
        if run not in found and (stored := run_in_folder(run, folder)):
            found[run] = stored
    return list(found.values())
