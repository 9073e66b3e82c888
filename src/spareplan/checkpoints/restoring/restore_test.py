"""A test restore: restore into a scratch folder, let training resume from it, and record how it went."""

from __future__ import annotations

import logging
import re
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from spareplan.checkpoints.catalog.reading import CatalogReader
from spareplan.checkpoints.catalog.restore_tests import RestoreTest, write_test
from spareplan.checkpoints.restoring.production_guard import refuse_production, with_read_only
from spareplan.checkpoints.restoring.restore import Restored, restore
from spareplan.checkpoints.restoring.selection import Selection
from spareplan.checkpoints.restoring.versions import versions
from spareplan.checkpoints.stores import DamagedError, open_store
from spareplan.checkpoints.transfer import TransferProgress
from spareplan.system import words
from spareplan.system.errors import InputError, SpareplanError, quoted
from spareplan.system.process import StartError, start_process

_log = logging.getLogger(__name__)
_STANDARD_ERROR = 2
_GRACE_S = 10.0
_PLACEHOLDER = re.compile(r"\{(checkpoints?|step\+[0-9]{1,18})\}")


def rehearse(
    store: str,
    command: Sequence[str],
    wanted: Selection,
    *,
    scratch: Path | None = None,
    timeout_s: float | None = None,
    on_progress: Callable[[str, str, TransferProgress], None] | None = None,
) -> RestoreTest:
    """Run a restore test in a scratch folder.

    It passes if the newest checkpoint restores and the command, where there is one, exits with 0.
    """
    if command and shutil.which(command[0]) is None:
        raise InputError(
            f"there is no program {quoted(command[0])}", hint="Give the command after --, unquoted."
        )
    production = [store, *_source_folders(store)] if command else []
    refuse_production(command, production)
    began = time.monotonic()
    test = RestoreTest(
        passed=False,
        reason="",
        run=wanted.run or "",
        name=None,
        step=None,
        copy_id=None,
        started_at=datetime.now(UTC),
        restore_s=0.0,
        resume_s=None,
        program=Path(command[0]).name if command else None,
        exit_status=None,
        host=socket.gethostname(),
        versions={},
    )
    with _scratch_folder(scratch) as folder:
        guarded = with_read_only(command, production, Path(folder))
        try:
            restored = restore(
                [store], Path(folder, "checkpoints"), wanted, for_training=False, on_progress=on_progress
            )
        except DamagedError as error:
            test = replace(test, reason=error.problem, restore_s=time.monotonic() - began)
        else:
            test = _judged(test, restored, guarded, Path(folder, "checkpoints"), timeout_s)
    test = replace(test, versions=versions(command))
    try:
        write_test(open_store(store), test)
    except SpareplanError as error:
        _log.warning("the result could not be recorded: %s", error)
    return test


def _source_folders(store: str) -> set[str]:
    """The trainers' folders from which the store's copies came."""
    return {copy.source.folder for copy in CatalogReader(open_store(store)).read().good}


def _scratch_folder(parent: Path | None) -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory(prefix=".spareplan-test-", dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise InputError(f"no scratch folder can be made here: {error.strerror}", path=parent) from error


def _judged(
    test: RestoreTest, restored: Restored, command: Sequence[str], folder: Path, timeout_s: float | None
) -> RestoreTest:
    test = replace(
        test,
        passed=True,
        reason="it restored bit for bit; no resume command was given",
        run=restored.run,
        name=restored.name,
        step=restored.step,
        copy_id=restored.id,
        restore_s=restored.duration_s,
    )
    if command:
        began = time.monotonic()
        status = _resume(command, restored, folder, timeout_s)
        ending = (
            f"exited with {status}" if status is not None else f"ran over {words.duration(timeout_s or 0)}"
        )
        reason = f"the resume command {ending}"
        test = replace(
            test, passed=status == 0, reason=reason, resume_s=time.monotonic() - began, exit_status=status
        )
    if restored.fell_back:
        test = replace(
            test, passed=False, reason=f"a newer checkpoint did not restore; as for this one, {test.reason}"
        )
    return test


def _resume(command: Sequence[str], restored: Restored, folder: Path, timeout_s: float | None) -> int | None:
    """The exit status, or None if time ran out. No shell sees the names that come from the store."""
    path, step = str(restored.path), "" if restored.step is None else str(restored.step)
    facts = {
        "SPAREPLAN_CHECKPOINT": path,
        "SPAREPLAN_CHECKPOINT_DIR": str(folder.absolute()),
        "SPAREPLAN_STEP": step,
    }
    places = {"checkpoint": path, "checkpoints": facts["SPAREPLAN_CHECKPOINT_DIR"]}

    def filled(found: re.Match[str]) -> str:
        return places.get(found[1]) or str((restored.step or 0) + int(found[1].removeprefix("step+")))

    arguments = [_PLACEHOLDER.sub(filled, argument) for argument in command]
    try:
        process = start_process(arguments, variables=facts, stdout=_STANDARD_ERROR, stderr=None)
    except StartError as error:
        raise InputError(f"{quoted(command[0])} cannot be run: {error.reason}") from error
    try:
        return process.status_within(timeout_s)
    finally:
        process.end_group(_GRACE_S)
