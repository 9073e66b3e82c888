"""The `--cluster` and `--engine` flags, and the cluster, engine and state folder that they select."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spareplan.cli.output import warn
from spareplan.engines import capabilities_of, engine_name, engine_set_up_here, open_backend
from spareplan.journal.paths import journal_path, state_folder
from spareplan.system.errors import InputError

if TYPE_CHECKING:
    from spareplan.engines.backend import Backend
    from spareplan.journal.database import JournalDatabase
    from spareplan.journal.writer import Journal
    from spareplan.spec.cluster import Cluster
    from spareplan.spec.defrag import DefragPolicy
    from spareplan.spec.serving import Serving

_USUAL_FILE = Path("spareplan.yaml")

ClusterFile = Annotated[
    Path | None,
    typer.Option("--cluster", metavar="FILE", help="The cluster file; spareplan.yaml if there is one."),
]
ClusterArgument = Annotated[
    Path | None, typer.Argument(metavar="FILE", help="The cluster file, in place of --cluster.")
]
EngineName = Annotated[
    str | None,
    typer.Option(
        "--engine",
        metavar="NAME",
        help="slurm, kubernetes, or local to rehearse here. By default the cluster file's, or else slurm.",
    ),
]


@dataclass(frozen=True)
class ClusterContext:
    """What a command acts on: the cluster file if there is one, the engine and the state folder."""

    cluster: Cluster | None
    engine: str
    state_dir: Path

    @property
    def journal_path(self) -> Path:
        return journal_path(self.state_dir, rehearsal=capabilities_of(self.engine).simulated)

    def backend(self) -> Backend:
        return open_backend(self.engine, self.state_dir, self.cluster, warn=warn)

    def journal_database(self) -> JournalDatabase:
        from spareplan.journal.database import JournalDatabase

        return JournalDatabase(self.journal_path)

    def journal(self) -> Journal:
        from spareplan.journal.writer import Journal

        return Journal(self.journal_path, warn)


def cluster_if_any(file: Path | None) -> Cluster | None:
    if file is None and not _USUAL_FILE.exists():
        return None
    from spareplan.spec.loading import load_cluster

    return load_cluster(file or _USUAL_FILE)


def needed_cluster(flag: Path | None, argument: Path | None = None) -> Cluster:
    """Load the cluster file, for a command that cannot do without one."""
    if flag and argument:
        raise InputError("the cluster file is named twice", hint="Give either FILE or --cluster.")
    if (cluster := cluster_if_any(flag or argument)) is None:
        hint = "Name the cluster file with --cluster, or write one with `spareplan init`."
        raise InputError(f"there is no {_USUAL_FILE} here", hint=hint)
    return cluster


def find_context(file: Path | None, engine: str | None, *, detect: bool = False) -> ClusterContext:
    return context_of(cluster_if_any(file), engine, detect=detect)


def context_of(cluster: Cluster | None, engine: str | None, *, detect: bool = False) -> ClusterContext:
    """With `detect`, an engine that nothing names is the one that this machine is set up for."""
    state_dir = state_folder(cluster.state_dir if cluster else None)
    stated = engine or (cluster.engine if cluster else None)
    name = engine_set_up_here(state_dir) if detect and not stated else engine_name(stated)
    return ClusterContext(cluster, name, state_dir)


def this_user() -> str:
    """Who runs the command, for the journal."""
    from spareplan.history.drill_records import user_name

    return user_name()


def defrag_policy(cluster: Cluster | None) -> DefragPolicy:
    from spareplan.spec.defrag import DefragPolicy

    return cluster.defrag if cluster else DefragPolicy()


def needed_serving(file: Path | None) -> Serving:
    return serving_of(needed_cluster(file))


def serving_of(cluster: Cluster) -> Serving:
    if cluster.serving is None:
        hint = "Add one, with each inference workload's servers at both sites."
        raise InputError("the cluster file has no serving section", path=cluster.path, hint=hint)
    return cluster.serving
