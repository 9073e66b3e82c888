"""The keys of a cluster file that a plan depends on, in a form that any reader of the plan may be given.

A cluster file may hold secrets: in a webhook's address, a command or a comment. So only the sections that
are listed here are taken, and comments never are.
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from spareplan.formats.yaml_files import Document
from spareplan.spec.cluster import Cluster
from spareplan.spec.source import ClusterSource

WrittenKeys = dict[str, Any]
PLANNING_SECTIONS = (
    *("version", "name", "preset", "cluster", "pools", "costs", "reliability", "history", "parts", "kit"),
    *("support", "crew", "workloads", "storage", "facility", "sites", "hazards", "objectives", "audit"),
    *("drills", "state_dir"),
)
_WITHHELD = "withheld.invalid"
"""In place of an address of which the plan asks only whether there is one. No host has this name."""


def planning_keys(cluster: Cluster) -> WrittenKeys:
    """A copy of the cluster's keys that gives the same plan under any file name, in any folder."""
    keys: WrittenKeys = {"version": cluster.written["version"], "name": cluster.name}
    keys |= {name: deepcopy(value) for name, value in cluster.written.items() if name in PLANNING_SECTIONS}
    keys["drills"] = (keys.get("drills") or {}) | {"records": str(cluster.drills.records.absolute())}
    source = ClusterSource(cluster.path.absolute(), Document(keys))
    for section, key in _paths(keys):
        section[key] = str(source.beside(str(section[key]).strip()))
    _withhold_addresses(keys)
    return keys


def _paths(keys: WrittenKeys) -> Iterator[tuple[WrittenKeys, str]]:
    """Each key that names a file or a folder, with the section that holds it."""
    places = [(keys, "state_dir"), (keys, "history"), (keys.get("cluster"), "topology")]
    for owner in (keys, *(keys.get("pools") or ())):
        places += [(owner, "topology"), (owner, "parts"), (owner.get("reliability"), "history")]
    for section, key in places:
        value = section.get(key) if section else None
        if isinstance(value, dict):
            yield value, "path"
        elif section and value is not None and not isinstance(value, list):
            yield section, key


def _withhold_addresses(keys: WrittenKeys) -> None:
    for tier in (keys.get("storage") or {}).values():
        if tier and tier.get("stores"):
            tier["stores"] = f"s3://{_WITHHELD}"
    for kind, address in (("cdus", f"https://{_WITHHELD}"), ("ups", f"ups@{_WITHHELD}")):
        for unit in (keys.get("facility") or {}).get(kind) or ():
            unit.pop("access", None)
            if unit.get("address"):
                unit["address"] = address
    for profile in (keys.get("audit") or {}).get("profiles") or ():
        profile.pop("citation", None)
