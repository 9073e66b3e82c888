"""A what-if: an edit of the cluster file, which is then read and planned as `plan` would.

Nothing reaches the planner but the edited text, so the answer and the file that is offered cannot differ.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, Literal

from spareplan.formats.yaml_files import dump_document
from spareplan.planning.inputs.cluster import Inputs, settle
from spareplan.planning.inputs.pool import PoolInputs
from spareplan.planning.measured import measured_state_folder
from spareplan.planning.model.outages import pool_outages
from spareplan.planning.search.baselines import as_it_stands
from spareplan.planning.search.study import by_formula
from spareplan.spec.cluster import Cluster
from spareplan.spec.loading import read_cluster
from spareplan.spec.planning_keys import WrittenKeys, planning_keys
from spareplan.spec.source import Keys, parse_source
from spareplan.spec.workloads import Training, Workload
from spareplan.system import words
from spareplan.system.errors import InputError, UnreachableError, quoted, suggest
from spareplan.system.units import HOUR, MINUTE

Auto = Literal["auto"]
FILE_NAME = "what-if.yaml"
_MOST_TRIES = 16
_LEAST_FACTOR, _MOST_FACTOR = 0.001, 1000.0
_HEADER = """\
# A what-if from Spareplan's dashboard. To get its figures again:
#   spareplan plan {name} --as-of {as_of}
# It is the site's cluster file with these edits:
{edits}
# It holds only what a plan depends on, and no comments or addresses.
# Do not give it to spareplan serve. Its paths are those of the dashboard's machine.
"""


@dataclass(frozen=True)
class WhatIf:
    """The values to try. None leaves a value as the file has it, and `auto` leaves it to the plan."""

    workload: str | None = None
    """The one that `slice`, `spares` and `interval_s` apply to. By default the first."""
    unavailability: float | None = None
    """Of the workload's pool, with the other changes made. It is reached by scaling the failure rates."""
    slice: int | Auto | None = None
    spares: int | Auto | None = None
    """For each slice, or for the whole workload when its slice is 1."""
    lead_time_s: float | None = None
    """The longest of any part; the others keep in proportion. A stock that the file states stays."""
    interval_s: float | Auto | None = None

    @property
    def changes_nothing(self) -> bool:
        return self == WhatIf(self.workload)


@dataclass(frozen=True)
class WhatIfFile:
    """The cluster file that gives a what-if's figures."""

    text: str
    edits: tuple[str, ...]
    """Each key that differs from the site's file, such as "workloads[0].slice: 8"."""
    as_of: date
    """The day that `plan --as-of` needs to give the same figures later."""

    def inputs(self) -> Inputs:
        return _settled(self.text, self.as_of)


@dataclass(frozen=True)
class _KeyEdit:
    place: Keys
    value: object

    def __str__(self) -> str:
        dotted = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.place)
        value = json.dumps(self.value) if isinstance(self.value, dict) else self.value
        return f"{dotted[1:]}: {value}"


def current_inputs(cluster: Cluster) -> Inputs:
    """The inputs of the cluster's file for today, with its logs and tables as they are now."""
    try:
        return _settled(dump_document(planning_keys(cluster)), None)
    except InputError as error:
        raise UnreachableError(f"the cluster file can no longer be planned: {error}") from None


def what_if_file(base: Inputs, change: WhatIf) -> WhatIfFile:
    """The file behind `base`, edited to have these values."""
    pool, index = list(base.workloads())[workload_index(base, change.workload)]
    keys, workload = planning_keys(base.cluster), pool.workloads[index].spec
    if folder := measured_state_folder(base.cluster):
        keys["state_dir"] = str(folder)  # Whoever plans the file may have another state folder than `serve`.
    edits = [] if change.changes_nothing else list(_workload_edits(base, keys, workload, change))
    if change.lead_time_s is not None:
        edits += _lead_time_edits(base, keys, change.lead_time_s)
    if change.unavailability is not None:
        edited = _settled(dump_document(_edited(keys, edits)), base.today).pools[base.pools.index(pool)]
        owner = ("pools", _index_of(keys["pools"], pool.name)) if keys.get("pools") else ()
        factor = _failure_rate_factor(edited, change.unavailability)
        edits.append(_KeyEdit((*owner, "reliability", "failure_rate_factor"), factor))
    listed = "\n".join(f"#   {edit}" for edit in edits) or "#   none"
    header = _HEADER.format(name=FILE_NAME, as_of=base.today, edits=listed)
    return WhatIfFile(header + dump_document(_edited(keys, edits)), tuple(map(str, edits)), base.today)


def workload_index(inputs: Inputs, name: str | None) -> int:
    names = [workload.name for workload in inputs.cluster.workloads]
    if name is not None and name not in names:
        raise InputError(f"there is no workload {quoted(name)}", hint=suggest(name, names))
    return 0 if name is None else names.index(name)


def longest_lead_time_s(inputs: Inputs) -> float:
    return max((part.lead_time_s for pool in inputs.pools for part in pool.parts), default=0.0)


def _settled(text: str, today: date | None) -> Inputs:
    path = Path(FILE_NAME)
    try:
        return settle(read_cluster(parse_source(text, path)), today)
    except InputError as error:
        # The line would be one of a file that nobody has been given.
        raise (InputError(error.problem, hint=error.hint) if error.path == path else error) from None


def _edited(keys: WrittenKeys, edits: Sequence[_KeyEdit]) -> WrittenKeys:
    """A copy with the edits made. A section that is missing or empty is added, as is a list's next entry."""
    keys = deepcopy(keys)
    for edit in edits:
        section: Any = keys
        for key, inner in zip(edit.place, edit.place[1:], strict=False):
            if isinstance(section, dict) and not section.get(key):
                section[key] = [] if isinstance(inner, int) else {}
            section = section[key]
        if edit.place[-1] == len(section):
            section.append(None)
        section[edit.place[-1]] = deepcopy(edit.value)
    return keys


def _index_of(entries: Sequence[WrittenKeys], name: str) -> int:
    return [str(entry["name"]).strip() for entry in entries].index(name)


def _workload_edits(
    base: Inputs, keys: WrittenKeys, workload: Workload, change: WhatIf
) -> Iterator[_KeyEdit]:
    stated = keys.get("workloads") or []
    added = list(_assumed_workloads(base, workload, change))
    yield from (_KeyEdit(("workloads", index), entry) for index, entry in enumerate(added, len(stated)))
    if (change.slice, change.spares, change.interval_s) == (None, None, None):
        return
    if not isinstance(workload, Training) and (change.slice, change.interval_s) != (None, None):
        what = "a service" if workload.kind == "inference" else "batch work"
        raise InputError(f"{quoted(workload.name)} is {what}, with no slice and no checkpoints")
    place, spares = ("workloads", _index_of([*stated, *added], workload.name)), change.spares
    if isinstance(workload, Training) and change.slice is not None:
        yield _KeyEdit((*place, "slice"), change.slice)
        is_another = workload.slices != (None if change.slice == "auto" else (change.slice,))
        if is_another and spares is None and workload.spares is not None:
            # The file's spares were meant for the file's slice.
            spares = "auto"
    if spares is not None:
        yield _KeyEdit((*place, "spares"), spares)
    if change.interval_s is not None:
        yield _KeyEdit((*place, "checkpoint", "interval"), _written_interval(change.interval_s))


def _assumed_workloads(base: Inputs, chosen: Workload, change: WhatIf) -> Iterator[WrittenKeys]:
    """Entries for the workloads that the plan assumed, which keep their size, in whole slices.

    Left out, a job would be sized anew for each what-if, and always meet its target.
    """
    for pool, index in base.workloads():
        workload = pool.workloads[index]
        is_edited = workload.name == chosen.name and change.spares is not None
        if workload.spec.nodes is not None or not (is_edited or isinstance(workload.spec, Training)):
            continue
        entry: WrittenKeys = {"name": workload.name, "kind": workload.spec.kind, "nodes": workload.nodes}
        if isinstance(workload.spec, Training):
            entry["slice"] = next(iter(workload.speeds))
            if workload.name == chosen.name and isinstance(size := change.slice, int):
                entry["nodes"] = max(size, workload.nodes - workload.nodes % size)
        yield entry | ({"pool": pool.name} if base.cluster.written.get("pools") else {})


def _written_interval(interval_s: float | Auto) -> str:
    if interval_s == "auto":
        return interval_s
    for unit, size in (("h", HOUR), ("min", MINUTE)):
        if interval_s % size == 0:
            return f"{interval_s // size:.0f}{unit}"
    return f"{interval_s}".removesuffix(".0") + "s"


def _lead_time_edits(base: Inputs, keys: WrittenKeys, wanted_s: float) -> Iterator[_KeyEdit]:
    """Every pool's lead times change alike, since pools may share a shelf."""
    if not longest_lead_time_s(base):
        raise InputError("the cluster file has no part with a lead time")
    owners: dict[Keys, WrittenKeys] = {(): keys}
    owners |= {("pools", index): pool for index, pool in enumerate(keys.get("pools") or ())}
    for place, owner in owners.items():
        kit = owner.get("kit") or {}
        if owner is keys or "lead_time_factor" in kit:
            factor = float(kit.get("lead_time_factor", 1)) * wanted_s / longest_lead_time_s(base)
            yield _KeyEdit((*place, "kit", "lead_time_factor"), float(f"{factor:.10g}"))


def _failure_rate_factor(pool: PoolInputs, wanted: float) -> float:
    """The factor that comes nearest to this unavailability.

    It is found step by step, since more failures also change the kit and the waits for it.
    """

    def odds(share: float) -> float:
        return share / (1 - share)

    def unavailability(factor: float) -> float:
        scaled = replace(pool, rates=pool.rates.times(factor / pool.spec.reliability.failure_rate_factor))
        search = by_formula(scaled)
        design = as_it_stands(search, search.cheapest())
        return pool_outages(scaled, design.stock, design.contract).unavailability

    factor, low, high = pool.spec.reliability.failure_rate_factor, 0.0, math.inf
    reached: dict[float, float] = {}
    while factor not in reached and len(reached) < _MOST_TRIES:
        if not 0 < (now := reached.setdefault(factor, unavailability(factor))) < 1:
            raise InputError(f"no failure rate changes an unavailability of {words.share(now)}")
        if words.share(now) == words.share(wanted):
            return factor
        low, high = (factor, high) if now < wanted else (low, factor)
        factor *= odds(wanted) / odds(now)
        if low and high < math.inf and not 1.02 * low < factor < high / 1.02:
            factor = math.sqrt(low * high)
        factor = float(f"{min(max(factor, _LEAST_FACTOR), _MOST_FACTOR):.5g}")
    return min(reached, key=lambda each: abs(reached[each] / wanted - 1))
