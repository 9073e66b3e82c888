"""The files that `init --discover` writes: a cluster file, and beside it the racks and the fault log.

Only what the scheduler said is stated. Prices are marked as still to be filled in, and all else is left to
the presets, so that the plan shows each figure's true origin.
"""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from spareplan.fleet.discovery import (
    UNNAMED_GPU,
    AccountedOutage,
    AccountingLog,
    DiscoveredCluster,
    GpuPool,
    gpu_model,
    gpu_pools,
    pools_in_words,
)
from spareplan.fleet.racks import Rack, Topology
from spareplan.formats import hostlist
from spareplan.formats.planned_work import PLANNED_WORDS, names_a_failure, names_planned_work
from spareplan.formats.sacctmgr import is_outage_event
from spareplan.formats.topology import is_placeholder
from spareplan.spec.cluster_file import load_preset
from spareplan.spec.values import FILL_IN, VERSION
from spareplan.system import words

_OLDER_MODELS = ("a100", "a800", "a30", "a40", "v100", "p100")
_LONGEST_HOSTLIST = 2000
_SHARE_JOINED = 0.9
"""A pool counts as in service once this share of its nodes is, so its log overstates its uptime by little."""
_LONGEST_REASON = 80
_NO_LOG = "Failure rates are the presets' until you name a log under reliability.history."


@dataclass(frozen=True)
class DiscoveredFiles:
    """The cluster file's text, the files that it names, and what its reader should know."""

    text: str
    beside: dict[str, str]
    """By their names, in the cluster file's folder."""
    notes: tuple[str, ...]


def discovered_files(found: DiscoveredCluster, stem: str | None) -> DiscoveredFiles:
    """The files' names start with `stem`. With none, the cluster file names no other file."""
    pools, beside = gpu_pools(found.nodes), dict[str, str]()
    notes = [f"{found.scheduler} has {pools_in_words(found.nodes)}.", *found.notes]
    if stem is None and (found.racks or found.log):
        found = replace(found, racks=None, log=None)
        notes.append("The racks and the fault log are files of their own, and are left out here.")
    lines = [f"version: {VERSION}", *([f"name: {_quoted(found.name)}"] if found.name else [])]
    lines += ["cluster:", f"  engine: {found.engine}"]
    presets = [preset_for(pool, has_imex=found.one_allocation) for pool in pools]
    if found.one_allocation or any("training.one_allocation" in load_preset(it).written for it in presets):
        meaning = f"a repaired node {'cannot' if found.one_allocation else 'can'} rejoin a job in slices"
        lines.append(f"  imex: {json.dumps(found.one_allocation)}   # {meaning}")
    if found.rack_label:
        lines.append(f"  rack_label: {_quoted(found.rack_label)}")
    if found.racks:
        racks = _racks_of_gpu_nodes(found, found.racks, notes)
        name = f"{stem}-racks.{'json' if found.rack_label else 'conf'}"
        beside[name] = _as_labels(racks, found.rack_label) if found.rack_label else _as_switches(racks)
        lines.append(f"  topology: {_quoted(name)}")
    if found.gpu_resource:
        lines += ["kubernetes:", f"  gpu_resource: {_quoted(found.gpu_resource)}"]
    log = found.log
    outages = _outages_of_gpu_nodes(found, log) if log else []
    if log and outages:
        beside[name := f"{stem}-faults.txt"] = _as_events(outages)
        lines += ["", *_history(name, log, outages, notes)]
    else:
        if log:
            notes.append(
                f"Accounting has no outage of a GPU node in {words.duration(log.until - log.since)}."
            )
        notes.append(_NO_LOG)
    names = _names(pools)
    lines += ["", "pools:"]
    for pool, name, preset in zip(pools, names, presets, strict=True):
        lines += _pool(pool, name, preset, log if outages else None, notes)
    lines += ["", *_example_workloads(pools[0], names[0])]
    head = [
        f"A Spareplan cluster file, discovered from {found.scheduler}.",
        f"Replace each {FILL_IN} with your own price. Until then the plan uses the preset's, and says so.",
        *notes,
    ]
    text = "\n".join((*(f"## {words.printable(each)}" for each in head), *lines)) + "\n"
    return DiscoveredFiles(text, beside, tuple(notes))


def preset_for(pool: GpuPool, *, has_imex: bool) -> str:
    """The preset whose figures are nearest to this hardware's."""
    model = gpu_model(pool.gpu_type)
    if model in ("gb200", "gb300"):
        return "nvl72" if model == "gb200" else "gb300"
    if has_imex and not model and pool.gpus == 4:
        return "nvl72"
    if pool.gpus is not None and pool.gpus <= 4:
        return "single"
    return "a100" if model in _OLDER_MODELS else "hgx"


def _names(pools: Sequence[GpuPool]) -> list[str]:
    """Each pool's model, with its whole type or its number of GPUs where that is needed to tell it apart."""

    def choices(pool: GpuPool) -> list[str]:
        whole = re.sub(r"[^a-z0-9.]+", "-", pool.gpu_type).strip("-")[:100] or UNNAMED_GPU
        short = whole if "+" in pool.gpu_type else gpu_model(whole) or whole
        return [short, whole, f"{whole}-x{pool.gpus or 'mig'}"]

    options = [choices(pool) for pool in pools]
    users = Counter(name for own in options for name in set(own))
    return [
        next((name for name in own if users[name] == 1), f"{own[-1]}-{number}")
        for number, own in enumerate(options, 1)
    ]


def _pool(
    pool: GpuPool, name: str, preset: str, log: AccountingLog | None, notes: list[str]
) -> Iterator[str]:
    yield f"  - name: {_quoted(name)}   # {words.count(len(pool.hosts), 'node')}"
    yield f"    preset: {preset}   # the nearest: {load_preset(preset).title}"
    lists = [_quoted(each) for each in _hostlists(sorted(pool.hosts))]
    yield from (
        [f"    hosts: {lists[0]}"] if len(lists) == 1 else ["    hosts:", *(f"      - {it}" for it in lists)]
    )
    if pool.gpus:
        yield f"    gpus_per_node: {pool.gpus}"
    else:
        notes.append(
            f"The scheduler does not count the whole GPUs of the pool {name}: add its gpus_per_node."
        )
    if pool.gpu_type == UNNAMED_GPU:
        notes.append(f"The scheduler does not name the GPUs of the pool {name}, so check its preset.")
    if pool.short_of_a_gpu:
        notes.append(
            f"One GPU seems to be missing from {words.some(pool.short_of_a_gpu)}, in the pool {name}."
        )
    if log and (day := _in_service_from(pool, log)):
        yield f"    in_service_from: {day}   # when {words.share(_SHARE_JOINED)} of them had joined"
    yield "    costs:"
    for key, meaning in (("node", "the price of one node"), ("gpu_hour", "the worth of one GPU-hour")):
        assumed = load_preset(preset).written[f"costs.{key}"].value
        yield f"      {key}: {FILL_IN}   # {meaning}; until then the plan assumes {words.money(assumed)}"


def _hostlists(hosts: Sequence[str]) -> list[str]:
    """The hosts as one list, or as several where one would be longer than a value may be."""
    if len(text := hostlist.compress(hosts)) <= _LONGEST_HOSTLIST or len(hosts) == 1:
        return [text]
    return _hostlists(hosts[: len(hosts) // 2]) + _hostlists(hosts[len(hosts) // 2 :])


def _in_service_from(pool: GpuPool, log: AccountingLog) -> str:
    """The day on which a pool entered service, if that was after the log began."""
    joined = sorted(log.joined_at.get(host, log.since) for host in pool.hosts)
    day = _time(joined[math.ceil(_SHARE_JOINED * len(joined)) - 1])[:10]
    return day if day > _time(log.since)[:10] else ""


def _example_workloads(pool: GpuPool, name: str) -> Iterator[str]:
    yield "## With no workloads, the plan takes each pool to be one training job. State yours like these."
    yield "## Their nodes are those that they need, without spares."
    yield "# workloads:"
    for title, kind in (("pretrain", "training"), ("research", "batch")):
        nodes = max(1, len(pool.hosts) * 2 // 5)
        yield f"#   - {{name: {title}, kind: {kind}, pool: {_quoted(name)}, nodes: {nodes}}}"


def _racks_of_gpu_nodes(found: DiscoveredCluster, racks: Topology, notes: list[str]) -> list[Rack]:
    """A pool's hosts must all be in the topology, so a node in no rack is given one of its own."""
    wanted = {node.name for node in found.nodes}
    kept = [
        Rack(rack.name, own)
        for rack in racks.racks
        if (own := tuple(node for node in rack.nodes if node in wanted)) and not is_placeholder(rack.name)
    ]
    if outside := sorted(wanted.difference(*(rack.nodes for rack in kept))):
        notes.append(f"Each GPU node that is in no rack stands as a rack of its own: {words.some(outside)}.")
    return kept + [Rack(f"{node}-alone", (node,)) for node in outside]


def _as_switches(racks: Sequence[Rack]) -> str:
    lines = (f"SwitchName={rack.name} Nodes={hostlist.compress(rack.nodes)}\n" for rack in racks)
    return "# The GPU nodes' racks, as `spareplan init --discover` found them.\n" + "".join(lines)


def _as_labels(racks: Sequence[Rack], label: str) -> str:
    nodes = ({"metadata": {"name": it, "labels": {label: rack.name}}} for rack in racks for it in rack.nodes)
    return '{"kind": "NodeList", "items": [\n' + ",\n".join(map(json.dumps, nodes)) + "\n]}\n"


def _outages_of_gpu_nodes(found: DiscoveredCluster, log: AccountingLog) -> list[AccountedOutage]:
    wanted = {node.name for node in found.nodes}
    return [
        each
        for each in log.outages
        if each.node in wanted
        and is_outage_event(each.state, each.reason)
        and (each.end is None or each.end > log.since)
    ]


def _as_events(outages: Sequence[AccountedOutage]) -> str:
    """As `sacctmgr -P show event` prints them. It quotes nothing, so a reason may hold no | or quote."""
    rows = (
        (it.node, _time(it.start), "Unknown" if it.end is None else _time(it.end), it.state, _reason(it))
        for it in outages
    )
    return "NodeName|TimeStart|TimeEnd|State|Reason\n" + "".join("|".join(row) + "\n" for row in rows)


def _reason(outage: AccountedOutage) -> str:
    """A spreadsheet would take a reason that starts with = or the like for a formula."""
    plain = " ".join(outage.reason.replace("|", "/").replace('"', "'").split())
    return words.printable(plain.lstrip("=+-@ "))


def _history(
    name: str, log: AccountingLog, outages: Sequence[AccountedOutage], notes: list[str]
) -> Iterator[str]:
    yield from ("reliability:", "  history:", f"    path: {_quoted(name)}", "    timezone: UTC")
    yield from (f'    since: "{_time(log.since)}"', f'    until: "{_time(log.until + 1)}"')
    period = words.duration(log.until - log.since)
    notes.append(f"{name} has {words.count(len(outages), 'event')} from {period} of accounting.")
    reasons = Counter(_reason(each).lower() for each in outages)
    planned = {it: None for it in sorted(reasons) if names_planned_work(it) and not names_a_failure(it)}
    counted = [reason for reason, _ in reasons.most_common() if reason not in planned]
    if planned:
        yield "    exclude:   # reasons that sound like planned work"
        yield from (f"      - {_quoted(each)}" for each in _patterns(planned, counted))
        left_out = words.count(sum(reasons[each] for each in planned), "event")
        notes.append(f"The plan leaves out {left_out} of planned work: {words.some(list(planned))}.")
    notes.append(
        "A drain counts as a failure, so list the reasons of planned work under reliability.history.exclude. "
        f"The commonest that count: {words.some([it or 'none given' for it in counted]) or 'none'}."
    )


def _patterns(planned: Iterable[str], faults: Sequence[str]) -> list[str]:
    """Values of `exclude` that match the planned reasons, and none of the faults'.

    A word matches every reason that contains it. Where a fault's does, a wildcard names the one reason.
    """
    all_faults = "\n".join(faults)
    safe_words = [word for word in PLANNED_WORDS if word not in all_faults]

    def whole(reason: str) -> str:
        start = "".join(f"[{it}]" if it in "*?[" else it for it in reason[:_LONGEST_REASON])
        pattern = re.sub(r"[a-z]", r"[\g<0>]", start, count=1)
        return pattern + ("*" if len(reason) > _LONGEST_REASON else "")

    return sorted({next((word for word in safe_words if word in it), "") or whole(it) for it in planned})


def _time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S")


def _quoted(text: str) -> str:
    """As a YAML string, which stays text even if it looks like a number."""
    return json.dumps(text, ensure_ascii=False)
