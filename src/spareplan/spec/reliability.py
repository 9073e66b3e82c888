"""The cluster file's `reliability`, `history` and `crew` sections: how nodes fail and are repaired.

A failure rate comes from a stated total, a fault log or the parts; `check_rates` checks that they agree.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Discriminator, Field, Tag

from spareplan.fleet.figures import Figure
from spareplan.fleet.parts import Part
from spareplan.formats.log_options import LogOptions
from spareplan.spec import values as v
from spareplan.spec.preset import Defaults
from spareplan.spec.racks import RackLayout
from spareplan.spec.section import Section
from spareplan.spec.source import ClusterSource, Keys
from spareplan.system import words
from spareplan.system.errors import quoted, suggest
from spareplan.system.units import HOUR, YEAR

if TYPE_CHECKING:
    from spareplan.spec.cluster_file import ClusterFile

DISTRIBUTIONS = ("exponential", "fixed", "weibull", "lognormal", "empirical")
_SHAPED = ("weibull", "lognormal")
_LEAST_BETWEEN_EPISODES_S = HOUR


class TableKeys(Section):
    """The keys that name a table's file and say how to read it."""

    path: v.FilePath
    """The file, relative to the cluster file."""
    date_order: v.DateOrder | None = None
    """How to read a date such as 01/02/2026."""
    decimal: v.DecimalMark | None = None
    """The decimal mark, where the file does not settle it."""
    sheet: v.Name | None = None
    """The sheet of a workbook."""


class HistoryKeys(TableKeys):
    """The keys of `reliability.history`, when it is more than a path."""

    nodes: v.Nodes | None = None
    """Nodes that the log covers, with those that never failed."""
    columns: dict[v.Name, v.Name] = Field(default_factory=dict)
    """The header for each role, where it is not a usual one."""
    timezone: v.Name | None = None
    """The zone of times that name none."""
    time_unit: v.Name | None = None
    """The unit of times that are bare numbers."""
    since: v.Moment | None = None
    """The start of the observed window."""
    until: v.Moment | None = None
    """The end of the observed window."""
    exclude: v.Names = ()
    """Causes to leave out, such as planned maintenance."""
    count_planned: v.Flag = False
    """Whether planned work on four or more nodes at once counts as failures."""
    only_nodes: v.Names = ()
    """Hostlists or wildcard patterns. The rows of other nodes are left out."""
    where: v.Names = ()
    """Conditions that a row must meet, each as HEADER=VALUE or HEADER!=VALUE."""


HistorySource = Annotated[
    Annotated[v.FilePath, Tag("<path>")] | Annotated[HistoryKeys, Tag("<keys>")],
    Discriminator(lambda value: "<keys>" if isinstance(value, dict) else "<path>"),
]


class EpisodeKeys(Section):
    """The keys of a recurring period of more frequent failures."""

    every: v.PositiveLongDuration
    """The mean time from the start of one to the start of the next."""
    lasts: v.PositiveLongDuration
    """The mean length of one."""


class BurstKeys(EpisodeKeys):
    """The keys of `reliability.bursts`."""

    share: v.Share
    """The share of all failures that the bursts bring. node_mtbf includes them."""


class BadBatchKeys(EpisodeKeys):
    """The keys of `reliability.bad_batches`."""

    share: v.Share
    """The share of the nodes that hold the batch."""
    factor: v.Factor
    """How many times as often they fail while it lasts, on top of node_mtbf."""
    part: v.Name | None = None
    """The part that is bad. Without it, all of a node's failures are multiplied."""


class RepeatKeys(Section):
    """The keys of `reliability.repeats`."""

    share: v.Target
    """The share of repairs after which the node soon fails again. node_mtbf includes these failures."""
    within: v.PositiveDuration
    """How soon."""


class EarlyFailureKeys(Section):
    """The keys of `reliability.early_failures`."""

    factor: v.Factor
    """How many times as often a node fails on its first day as it does once it has settled."""
    fade: v.PositiveLongDuration
    """The time in which the extra failures fall to about a third."""


class DomainKeys(Section):
    """The keys of `reliability.rack` and `reliability.zone`."""

    mtbf: v.PositiveLongDuration
    """Mean time between failures that stop all of its nodes, on top of node_mtbf."""
    repair: v.PositiveDuration
    """Mean time until it is back."""


class ReliabilityKeys(Section):
    """The keys of `reliability`."""

    node_mtbf: v.PositiveLongDuration | None = None
    """Mean time between failures of one node, from all causes."""
    node_repair: v.PositiveDuration | None = None
    """Mean time until a failed node is back in service."""
    history: HistorySource | None = None
    """A fault log from which to fit both."""
    repair_distribution: Annotated[str, v.one_of(*DISTRIBUTIONS)] | None = None
    """How repair times spread about their mean."""
    repair_shape: v.Shape | None = None
    """The shape of a weibull distribution, or the sigma of a lognormal one."""
    failure_rate_factor: v.RateFactor = 1.0
    """Multiplies the failure rates of nodes and parts, whether stated, fitted or the preset's."""
    ageing: v.Growth | None = None
    """How much the failure rate rises each year."""
    early_failures: EarlyFailureKeys | None = Field(default_factory=lambda: None)
    """Extra failures of new nodes, on top of node_mtbf, counted from in_service_from."""
    bursts: BurstKeys | None = Field(default_factory=lambda: None)
    """Spells in which the whole fleet fails more often."""
    repeats: RepeatKeys | None = Field(default_factory=lambda: None)
    """Failures that follow a repair."""
    bad_batches: BadBatchKeys | None = Field(default_factory=lambda: None)
    """Spells in which some nodes fail far more often."""
    rack: DomainKeys | None = Field(default_factory=lambda: None)
    """Failures of one whole rack."""
    zone: DomainKeys | None = Field(default_factory=lambda: None)
    """Failures of one whole zone."""


class CrewKeys(Section):
    """The keys of `crew`."""

    size: v.People
    """People on duty at any hour."""
    hands_on: v.PositiveDuration | None = None
    """The most of one person's time that a repair takes. Without it, the whole repair."""


@dataclass(frozen=True)
class FaultLogSpec:
    """The fault log that a cluster file names, and how to read it."""

    path: Path
    nodes: int
    """Nodes that the log covers; the cluster's own count unless stated."""
    options: LogOptions
    nodes_stated: bool = True


@dataclass(frozen=True)
class Bursts:
    """Recurring periods in which the whole fleet fails more often."""

    every_s: float
    lasts_s: float
    share: float
    """Of all failures."""


@dataclass(frozen=True)
class BadBatches:
    """Recurring periods in which a share of the nodes fails `factor` times as often."""

    every_s: float
    lasts_s: float
    share: float
    """Of the nodes."""
    factor: float
    part: str | None = None


@dataclass(frozen=True)
class RepeatHazard:
    """The share of repairs after which the node fails again, and how soon it does."""

    share: float
    within_s: float


@dataclass(frozen=True)
class DomainFailures:
    """How often a whole rack or zone fails, and for how long."""

    mtbf_s: float
    repair_s: float


@dataclass(frozen=True)
class EarlyFailures:
    """At an age t, a node fails 1 + (factor − 1) × exp(−t ÷ fade) times as often as a settled one."""

    factor: float
    fade_s: float


@dataclass(frozen=True)
class Hazards:
    """What the file says about failures beyond their mean rate and length."""

    repair_distribution: str | None = None
    repair_shape: float | None = None
    ageing: float = 0.0
    early_failures: EarlyFailures | None = None
    bursts: Bursts | None = None
    repeats: RepeatHazard | None = None
    bad_batches: BadBatches | None = None
    rack: DomainFailures | None = None
    zone: DomainFailures | None = None
    racks_per_zone: int | None = None


@dataclass(frozen=True)
class RepairCrew:
    """The people who repair nodes, and the most of one person's time that a repair takes."""

    size: int
    hands_on_s: float | None = None


@dataclass(frozen=True)
class Reliability:
    """The checked `reliability` section: how often nodes fail, and for how long."""

    node_mtbf_s: Figure[float] | None
    """None when only parts or a log give the rate."""
    node_repair_s: Figure[float]
    history: FaultLogSpec | None = None
    hazards: Hazards = field(default_factory=Hazards)
    failure_rate_factor: float = 1.0
    """For the plan to apply, once it has settled the rates."""


def read_reliability(file: ClusterFile, nodes: int, fill: Defaults, source: ClusterSource) -> Reliability:
    return Reliability(
        node_mtbf_s=fill.optional("reliability.node_mtbf", file.reliability.node_mtbf),
        node_repair_s=fill.figure("reliability.node_repair", file.reliability.node_repair),
        history=_history(file, nodes, source),
        failure_rate_factor=file.reliability.failure_rate_factor,
    )


def check_rates(
    file: ClusterFile, reliability: Reliability, parts: tuple[Part, ...], source: ClusterSource
) -> None:
    for index, part in enumerate(parts):
        if part.annual_failure_rate is None and not (part.causes and reliability.history):
            raise source.error(
                ("parts", index),
                f"the part {quoted(part.name)} has no annual_failure_rate",
                "Give it one, or give it causes and the cluster a reliability.history to fit it from.",
            )
    per_year = sum(p.per_node * (p.annual_failure_rate or 0) for p in parts if not p.redundant)
    if not (per_year or reliability.node_mtbf_s or reliability.history):
        raise source.error(
            ("reliability",) if file.parts is None else ("parts",),
            "nothing says how often a node fails",
            "Give reliability.node_mtbf, reliability.history, parts that stop a node, or a preset.",
        )
    mtbf_s = file.reliability.node_mtbf
    if file.parts is not None and mtbf_s is not None and per_year * mtbf_s > YEAR * (1 + 1e-9):
        raise source.error(
            ("reliability", "node_mtbf"),
            f"the parts alone stop a node every {words.duration(YEAR / per_year)}, "
            f"which exceeds the total rate of one in {words.duration(mtbf_s)}",
            "node_mtbf covers all causes: shorten or remove it, lower the parts' rates, "
            "or mark those that stop no node as redundant.",
        )


def _history(file: ClusterFile, nodes: int, source: ClusterSource) -> FaultLogSpec | None:
    if file.history is not None and file.reliability.history is not None:
        raise source.error(("history",), "history is given twice", "Keep the one under reliability.")
    stated = file.history or file.reliability.history
    if stated is None:
        return None
    place: Keys = ("history",) if file.history else ("reliability", "history")
    keys = HistoryKeys(path=stated) if isinstance(stated, str) else stated
    options = LogOptions(**{field.name: getattr(keys, field.name) for field in fields(LogOptions)})
    return FaultLogSpec(
        source.file((*place, "path"), keys.path), keys.nodes or nodes, options, keys.nodes is not None
    )


def read_hazards(
    file: ClusterFile, layout: RackLayout, parts: Sequence[Part], source: ClusterSource
) -> Hazards:
    keys = file.reliability
    _check_distribution(file, source)
    _check_domains(file, layout, source)
    for name, spells in (("bursts", keys.bursts), ("bad_batches", keys.bad_batches)):
        if spells:
            _check_episodes(name, spells, source)
    return Hazards(
        repair_distribution=keys.repair_distribution,
        repair_shape=keys.repair_shape,
        ageing=keys.ageing or 0.0,
        early_failures=EarlyFailures(early.factor, early.fade) if (early := keys.early_failures) else None,
        bursts=Bursts(keys.bursts.every, keys.bursts.lasts, keys.bursts.share) if keys.bursts else None,
        repeats=RepeatHazard(keys.repeats.share, keys.repeats.within) if keys.repeats else None,
        bad_batches=_bad_batches(keys.bad_batches, parts, source) if keys.bad_batches else None,
        rack=_domain(keys.rack),
        zone=_domain(keys.zone),
        racks_per_zone=file.cluster.racks_per_zone,
    )


def _domain(keys: DomainKeys | None) -> DomainFailures | None:
    return DomainFailures(keys.mtbf, keys.repair) if keys else None


def _bad_batches(keys: BadBatchKeys, parts: Sequence[Part], source: ClusterSource) -> BadBatches:
    names = {part.name.casefold(): part.name for part in parts}
    if tray := names.get("compute-tray"):
        # These are not swapped by themselves, so a bad batch of them is one of the trays that hold them.
        names = dict.fromkeys(("gpu", "dimm", "nic"), tray) | names
    if keys.part and keys.part.casefold() not in names:
        hint = suggest(keys.part, names.values()) if names else "List it under parts, or remove the key."
        raise source.error(
            ("reliability", "bad_batches", "part"), f"no part is called {quoted(keys.part)}", hint
        )
    part = names[keys.part.casefold()] if keys.part else None
    return BadBatches(keys.every, keys.lasts, keys.share, keys.factor, part)


def _check_distribution(file: ClusterFile, source: ClusterSource) -> None:
    keys, place = file.reliability, ("reliability", "repair_distribution")
    logged = file.history or keys.history
    if keys.repair_shape and keys.repair_distribution not in _SHAPED:
        hint = "Set repair_distribution to weibull or lognormal, or remove it."
        raise source.error(("reliability", "repair_shape"), "repair_shape has no curve to shape", hint)
    if keys.repair_distribution in _SHAPED and not (keys.repair_shape or logged):
        problem = f"a {keys.repair_distribution} distribution needs a shape"
        raise source.error(place, problem, "Give repair_shape, or a history to fit it from.")
    if keys.repair_distribution == "empirical" and not logged:
        raise source.error(place, "empirical repairs come from a fault log", "Add reliability.history.")


def _check_domains(file: ClusterFile, layout: RackLayout, source: ClusterSource) -> None:
    for name in ("rack", "zone"):
        if getattr(file.reliability, name) and not layout.racks_known:
            problem = f"a {name} cannot fail, since the racks are not known"
            raise source.error(
                ("reliability", name), problem, "Add cluster.nodes_per_rack or cluster.topology."
            )
    if file.reliability.zone and not file.cluster.racks_per_zone:
        hint = "Add cluster.racks_per_zone. For the whole site, give the number of racks."
        raise source.error(("reliability", "zone"), "the size of a zone is not known", hint)


def _check_episodes(name: str, keys: EpisodeKeys, source: ClusterSource) -> None:
    every = words.duration(keys.every)
    if keys.every < _LEAST_BETWEEN_EPISODES_S:
        problem = f"{name} cannot come as often as every {every}"
        raise source.error(("reliability", name, "every"), problem, "Give at least 1h.")
    if keys.lasts >= keys.every:
        problem = f"{name} that come every {every} cannot last {words.duration(keys.lasts)}"
        raise source.error(("reliability", name, "lasts"), problem, "`every` runs from start to start.")
