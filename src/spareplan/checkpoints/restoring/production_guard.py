"""The guards that keep a rehearsal's command from the places where production keeps its checkpoints.

A trainer that is pointed at production's folder resumes from there, so the rehearsal proves nothing. It also
saves there, and its rotation deletes production's saves. A command that names such a place is refused. Since
a program may work a path out for itself, it also gets those folders read-only wherever its host allows that.
"""

from __future__ import annotations

import logging
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from spareplan.checkpoints.restoring import read_only
from spareplan.system.errors import InputError, quoted
from spareplan.system.process import run_command

_log = logging.getLogger(__name__)
NOT_READ_ONLY = "spareplan: production's folders cannot be made read-only on this node"
"""The line that a command from `with_read_only_on_node` prints before it runs unguarded."""
_MOUNTS_WITHIN_S = 60.0
_READS_SCRATCH = re.compile(r"\{checkpoints?\}|SPAREPLAN_CHECKPOINT")
_SAVES_TO_SCRATCH = re.compile(r"\{checkpoints\}|SPAREPLAN_CHECKPOINT_DIR")
"""{checkpoint} is not among them: it says what to resume from, and the trainer may save anywhere."""
_SEPARATORS = re.compile(r"""(?:[\s=,;'"()\[\]<>|&]|file://|:(?!//|\d))+""")
"""A colon separates the paths of a container's mount, but not the parts of an address."""
_LARGEST_SCRIPT_BYTES = 1 << 20


def refuse_production(command: Sequence[str], places: Iterable[str | Path]) -> None:
    """Raise `InputError` if the command names one of these folders or stores, or anything inside one.

    A command that never mentions the scratch folder is held to more: it may not name the folder just around
    a place either, and nor may a script or a configuration file among its arguments name a place.
    """
    production = {_resolved(str(place)) for place in places}
    files = dict(_small_files(command))
    uses_scratch = any(map(_SAVES_TO_SCRATCH.search, (*command, *files.values())))
    reads_scratch = any(map(_READS_SCRATCH.search, (*command, *files.values())))
    named = [
        ("the command", word) for argument in command for word in (argument, *_SEPARATORS.split(argument))
    ]
    if not uses_scratch:
        named += (
            (name, word) for name, text in files.items() for word in _SEPARATORS.split(text) if "/" in word
        )
    for where, word in named:
        if not word or "{checkpoint" in word:
            continue
        path = _resolved(word)
        # A file may be a script beside the saves or a save to compare with, and a plain word may be no path.
        if (reads_scratch and os.path.isfile(path)) or ("/" not in word and not os.path.exists(path)):  # noqa: PTH110, PTH113
            continue
        for place in production:
            is_around = not uses_scratch and where == "the command" and path == place.parent != Path.cwd()
            if path.is_relative_to(place) or is_around:
                raise InputError(
                    f"{where} names {quoted(word, 200)}, where production keeps its checkpoints",
                    hint="A rehearsal must resume from its scratch folder, and save there. "
                    "Write {checkpoints} for that folder, and {checkpoint} for the restored save.",
                )


def with_read_only(command: Sequence[str], folders: Iterable[str], scratch: Path) -> list[str]:
    """The command, wrapped so that it cannot write to those of the folders that are here.

    Where this host has no mount namespaces to give, only a command that is told to save into the scratch
    folder may run.
    """
    writable = sorted(str(_resolved(it)) for it in folders if os.path.isdir(it) and os.access(it, os.W_OK))  # noqa: PTH112
    if not writable:
        return list(command)
    prefix = [sys.executable, "-I", read_only.__file__, str(scratch.resolve()), *writable, "--"]
    trial = run_command(prefix, timeout_s=_MOUNTS_WITHIN_S)
    if trial.status == 0:
        return [*prefix, *command]
    problem = f"{writable[0]} cannot be made read-only for the command ({trial.err.strip() or 'no answer'})"
    if not any(map(_SAVES_TO_SCRATCH.search, (*command, *dict(_small_files(command)).values()))):
        raise InputError(
            f"{problem}, and production keeps its checkpoints there",
            hint="Give the command {checkpoints} as the folder to save in, or run the test as a user or on a "
            "host that cannot write there.",
        )
    _log.warning("%s. It must save only into {checkpoints}.", problem)
    return list(command)


def with_read_only_on_node(command: Sequence[str], places: Iterable[str | Path], scratch: Path) -> list[str]:
    """The command for a scheduler, wrapped so that it cannot write to those of the folders that its node has.

    The node may be a container that lacks Spareplan and this Python, so the program travels as text. Where it
    cannot run, the command still does: give only one that is told to save into the scratch folder.
    """
    folders = sorted({str(it) for it in places if "://" not in str(it)})
    guard = f'"$python" -I -S -c "$guard" {shlex.join([str(scratch), *folders])} --'
    script = (
        f"guard={shlex.quote(Path(read_only.__file__).read_text())}\n"
        f"for python in {shlex.quote(sys.executable)} python3; do\n"
        f'    command -v "$python" >/dev/null && {guard} && exec {guard} "$@"\n'
        "done\n"
        f"echo {shlex.quote(NOT_READ_ONLY)}\n"
        'exec "$@"\n'
    )
    return ["sh", "-c", script, "sh", *command]


def _resolved(place: str) -> Path:
    """A folder with its links followed. An s3:// address loses its settings, and stays a relative path.

    Any word may be given, so this file uses `os.path`, which unlike `Path` raises nothing for one that is
    no path.
    """
    if "://" in place or "\0" in place:
        return Path(place.partition("?")[0])
    return Path(os.path.realpath(os.path.expanduser(os.path.expandvars(place))))  # noqa: PTH111


def _small_files(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each text file that the command names, with its text."""
    for word in (word for argument in command for word in (argument, *_SEPARATORS.split(argument))):
        with suppress(OSError, ValueError):
            if Path(word).is_file() and Path(word).stat().st_size <= _LARGEST_SCRIPT_BYTES:
                yield word, Path(word).read_text()
