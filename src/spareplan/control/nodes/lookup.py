"""Finding a node by the name that a user types, and the journal's events that may be about it."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeVar

from spareplan.fleet.snapshot import Snapshot
from spareplan.journal.database import JournalDatabase
from spareplan.journal.events import JournalEvent
from spareplan.journal.index import LinkRole
from spareplan.spec.cluster import Cluster
from spareplan.system.errors import InputError, quoted, suggest

E = TypeVar("E", bound=JournalEvent)


class UnknownNodeError(InputError):
    """No node has the name that a user gave."""


def short_name(node: str) -> str:
    return node.casefold().partition(".")[0]


def resolve_node(name: str, known: Collection[str]) -> str | None:
    """The known node that the user means, though the case or the domain differs."""
    if name in known:
        return name
    alike = [each for each in known if each.casefold() == name.casefold()]
    alike = alike or [
        it for it in known if short_name(it) == short_name(name) and ("." in it) != ("." in name)
    ]
    return alike[0] if len(alike) == 1 else None


def cluster_nodes(cluster: Cluster | None, snapshot: Snapshot | None) -> set[str]:
    """The names that the scheduler or the cluster file gives. Those that a file only counts are made up."""
    hosts = (host for pool in (cluster.pools if cluster else ()) for host in pool.hosts)
    return {*hosts, *(node.name for node in (snapshot.nodes if snapshot else ()))}


def nodes_of_pool(cluster: Cluster, pool: str, nodes: Collection[str]) -> set[str] | None:
    """The nodes that are in a pool, if that can be told. The only pool without hosts has the rest."""
    named = {
        each.name: {node for rack in each.layout.topology.racks for node in rack.nodes}
        for each in cluster.pools
        if len(cluster.pools) > 1 and (each.hosts or each.layout.from_topology)
    }
    if pool not in named and len(cluster.pools) - len(named) > 1:
        return None
    return named[pool].intersection(nodes) if pool in named else set(nodes).difference(*named.values())


def no_such_node(name: str, known: Collection[str]) -> UnknownNodeError:
    hint = suggest(name, sorted(known)) if known else "Check --cluster, and that `spareplan serve` has run."
    return UnknownNodeError(f"no node {quoted(name)} is known, or on record", hint=hint)


def events_naming(journal: JournalDatabase, family: type[E], node: str, *kinds: str) -> list[E]:
    """The events that are about the node or touch it, in any case of its name."""
    return journal.about(family, LinkRole.NODE, [node], *kinds) if journal.path.exists() else []
