"""`local`: the pretend racks of `--engine local`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from spareplan.cli.output import note
from spareplan.cli.site import ClusterFile, find_site
from spareplan.fleet.words import count

if TYPE_CHECKING:
    from pathlib import Path

    from spareplan.engines.local.cluster import PretendCluster

app = typer.Typer(no_args_is_help=True, help="Fail, drain and repair the pretend nodes of --engine local.")
Nodes = Annotated[list[str], typer.Argument(metavar="NODE...", help="Such as r1n03, or r1n[03-04].")]


def _racks(cluster: Path | None) -> PretendCluster:
    from spareplan.engines.local.cluster import PretendCluster

    return PretendCluster(find_site(cluster, "local").state_dir)


def _names(nodes: list[str]) -> list[str]:
    from spareplan.formats import hostlist

    return [name for listed in nodes for name in hostlist.expand(listed)]


@app.command()
def racks(
    racks: Annotated[int, typer.Argument(min=1, max=1000, metavar="RACKS", help="Number of racks.")],
    nodes_per_rack: Annotated[
        int, typer.Argument(min=1, max=100, metavar="NODES_PER_RACK", help="Nodes in each.")
    ],
    cluster: ClusterFile = None,
) -> None:
    """Lay out new racks, with every node up."""
    from spareplan.engines.local.cluster import even_racks

    _racks(cluster).lay_out(even_racks(racks, nodes_per_rack))
    note(f"The pretend cluster has {count(racks, 'rack')} of {count(nodes_per_rack, 'node')}.")


@app.command()
def fail(nodes: Nodes, cluster: ClusterFile = None) -> None:
    """Kill all that runs on the nodes, and mark them down."""
    _racks(cluster).fail(*_names(nodes))


@app.command()
def drain(nodes: Nodes, cluster: ClusterFile = None) -> None:
    """Ask runs to leave the nodes."""
    _racks(cluster).drain(*_names(nodes))


@app.command()
def repair(nodes: Nodes, cluster: ClusterFile = None) -> None:
    """Return the nodes to service."""
    _racks(cluster).repair(*_names(nodes))


@app.command()
def cancel(
    run: Annotated[str, typer.Argument(metavar="RUN", help="Its id, as `run` printed it.")],
    cluster: ClusterFile = None,
) -> None:
    """End a run, even one whose supervisor is gone."""
    _racks(cluster).cancel(run)
