"""The cluster file's `sites`, `hazards` and `objectives` sections: what losing a site costs and needs.

Whatever they leave out is filled in from presets/sites.yaml, and marked as assumed.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING, Annotated, TypeVar

from pydantic import Field

from spareplan.fleet.figures import Figure, Origin
from spareplan.spec import values as v
from spareplan.spec.costs import CostKeys
from spareplan.spec.preset import preset_data
from spareplan.spec.section import Section
from spareplan.spec.source import ClusterSource
from spareplan.spec.workloads import Workload
from spareplan.system import limits, words
from spareplan.system.errors import quoted, suggest
from spareplan.system.ranges import Range

if TYPE_CHECKING:
    from spareplan.spec.cluster_file import ClusterFile

TIERS = ("none", "on_site", "warm_standby", "active_active")
MOST_HAZARDS = 100
_MOST_LINKS = 100
T = TypeVar("T")
_FURTHEST_SCALING = 10


class SiteKeys(Section):
    """The keys that name a site."""

    name: v.Name | None = None
    """What the site is called."""
    region: v.Name | None = None
    """Sites of one region share the hazards that reach that far."""


class SupplyKeys(Section):
    """The keys of one source of further nodes for the standby."""

    nodes: v.Nodes | None = None
    """How many you count on. Without it the option is priced, and counted in no tier."""
    delay: v.LongDuration | None = None
    """From losing the site until they work."""


class ProcurementKeys(SupplyKeys):
    """The keys of `sites.standby.procurement`."""

    premium: v.Growth | None = None
    """What a rushed order adds to the price of a node."""


class CloudKeys(SupplyKeys):
    """The keys of `sites.standby.cloud`."""

    gpu_hour: v.Money | None = None
    """The price of a GPU-hour on demand."""


class StandbyKeys(SiteKeys):
    """The keys of `sites.standby`."""

    capacity: v.Share | None = None
    """Its warm nodes, as a share of the cluster's."""
    cold_spares: SupplyKeys = Field(default_factory=SupplyKeys)
    """Nodes that are owned, and kept switched off."""
    procurement: ProcurementKeys = Field(default_factory=ProcurementKeys)
    """Nodes that are ordered once the site is lost."""
    cloud: CloudKeys = Field(default_factory=CloudKeys)
    """Nodes that are rented while the site is down."""


class LinkKeys(Section):
    """The keys of one entry of `sites.links`."""

    name: v.Name
    """What the link is called."""
    bandwidth: v.Bandwidth | None = None
    """What it has for checkpoints."""
    carrier: v.Names = ()
    """Whose network it crosses. Name every one, if it is resold."""
    route: v.Names = ()
    """The ducts, bridges or cables that it follows."""
    entry: v.Names = ()
    """Where it enters the buildings."""


class BusinessImpactKeys(Section):
    """The keys of `sites.at_stake`."""

    revenue_per_year: v.Money | None = None
    """What stops while the site is down. Without it, each service's cost of downtime applies."""
    penalty_per_hour: v.Money | None = None
    """What contracts charge for an hour down."""
    churn: v.Share | None = None
    """The share of a year's revenue that leaves after a long outage."""
    churn_after: v.Duration | None = None
    """How long an outage must last for that."""


class SiteTierKeys(Section):
    """The keys of one recovery tier under `sites.tiers`."""

    capital: v.MoneyRange | None = None
    """What it costs to build: an amount, or a range such as [8M, 15M]."""
    running_per_year: v.MoneyRange | None = None
    """What it costs to run."""
    recovery: v.DurationRange | None = None
    """From the event to working again."""


class ActiveActiveKeys(SiteTierKeys):
    """The keys of `sites.tiers.active_active`."""

    inference_premium: v.ShareRange | None = None
    """How much more inference costs when two sites serve it."""


class SiteTiersKeys(Section):
    """The keys of `sites.tiers`."""

    on_site: SiteTierKeys = Field(default_factory=SiteTierKeys)
    """Tier 1: redundant power, cooling and fabric at the one site."""
    warm_standby: SiteTierKeys = Field(default_factory=SiteTierKeys)
    """Tier 2: that, and a smaller second site."""
    active_active: ActiveActiveKeys = Field(default_factory=ActiveActiveKeys)
    """Tier 3: two sites that both serve."""


class SitesKeys(Section):
    """The keys of `sites`."""

    tier: Annotated[str, v.one_of(*TIERS)] | None = None
    """The tier that you have or intend, which must meet the objectives."""
    primary: SiteKeys = Field(default_factory=SiteKeys)
    """Where the cluster stands."""
    standby: StandbyKeys | None = Field(default_factory=lambda: None)
    """The second site."""
    links: list[LinkKeys] = Field(default_factory=list, max_length=_MOST_LINKS)
    """The links between the two."""
    at_stake: BusinessImpactKeys = Field(default_factory=BusinessImpactKeys)
    """What an outage costs the business."""
    tiers: SiteTiersKeys = Field(default_factory=SiteTiersKeys)
    """Your own quotes, in place of the industry's ranges."""


class SiteHazardKeys(Section):
    """The keys of one entry of `hazards`."""

    name: v.Name
    """utility, cooling, fabric, fire, flood, quake or heat, which have assumed figures; or your own."""
    every: v.PositiveLongDuration | None = None
    """The mean time between events that would stop an unprotected site."""
    lasts: v.PositiveLongDuration | None = None
    """The mean time until the site is back."""
    reach: Annotated[str, v.one_of("site", "region")] | None = None
    """Whether it also strikes a standby in the same region."""
    ridden_out: v.Share | None = None
    """The share of these events that on-site resilience cuts to minutes."""


class ObjectiveKeys(Section):
    """The keys of an RTO and an RPO."""

    recovery: v.Duration | None = None
    """The longest from losing the site to working again (RTO)."""
    lost_work: v.Duration | None = None
    """The most work that may be lost with the site (RPO)."""


class WorkloadObjectiveKeys(ObjectiveKeys):
    """The keys of one entry of `objectives.workloads`."""

    name: v.Name
    """The workload."""


class ObjectivesKeys(Section):
    """The keys of `objectives`."""

    training: ObjectiveKeys = Field(default_factory=ObjectiveKeys)
    """For every training job."""
    inference: ObjectiveKeys = Field(default_factory=ObjectiveKeys)
    """For every service."""
    workloads: list[WorkloadObjectiveKeys] = Field(default_factory=list, max_length=limits.MAX_WORKLOADS)
    """For single workloads, in place of the figures for their kind."""


class RecoveryTier(StrEnum):
    """A level of protection against losing the site."""

    NONE = "none"
    ON_SITE = "on_site"
    WARM_STANDBY = "warm_standby"
    ACTIVE_ACTIVE = "active_active"

    @property
    def has_standby(self) -> bool:
        return self in (RecoveryTier.WARM_STANDBY, RecoveryTier.ACTIVE_ACTIVE)

    @property
    def label(self) -> str:
        return ("no cover", "on-site resilience", "warm standby", "active-active")[
            list(RecoveryTier).index(self)
        ]


@dataclass(frozen=True)
class SiteSpec:
    """A site's name and region."""

    name: str
    region: str | None


@dataclass(frozen=True)
class NodeSupply:
    """A way to get more nodes than the standby keeps warm."""

    nodes: int | None
    """None when the file does not count on it."""
    delay_s: Figure[float]


@dataclass(frozen=True)
class StandbyNodes:
    """The standby's warm nodes, and the three ways to get more: cold spares, purchase and cloud."""

    capacity: Figure[float]
    cold_spares: NodeSupply
    procurement: NodeSupply
    procurement_premium: Figure[float]
    cloud: NodeSupply
    cloud_gpu_hour: Figure[float]


@dataclass(frozen=True)
class Link:
    """A network link between the sites, and what it may have in common with the others."""

    name: str
    bandwidth_bytes_per_s: float | None
    carrier: tuple[str, ...]
    route: tuple[str, ...]
    entry: tuple[str, ...]


@dataclass(frozen=True)
class BusinessImpact:
    """What an outage of the site costs the business: revenue, penalties and lost customers."""

    revenue_per_year: float | None
    penalty_per_hour: Figure[float]
    churn: Figure[float]
    churn_after_s: Figure[float]


@dataclass(frozen=True)
class TierFigures:
    """What a tier costs at this site's size, and how fast it recovers."""

    capital: Figure[Range]
    running_per_year: Figure[Range]
    recovery_s: Figure[Range]
    measured_recovery_s: Mapping[str, Figure[Range]] = field(default_factory=dict)
    """For the workloads that a drill has timed, in place of `recovery_s`. The plan fills it in."""


@dataclass(frozen=True)
class SiteHazard:
    """A kind of event that can stop the whole site."""

    name: str
    every_s: Figure[float]
    lasts_s: Figure[float]
    reach: Figure[str]
    """site or region."""
    ridden_out: Figure[float]


@dataclass(frozen=True)
class Objective:
    """A workload's recovery time objective (RTO) and recovery point objective (RPO), where it has them."""

    recovery_s: float | None = None
    lost_work_s: float | None = None


@dataclass(frozen=True)
class Sites:
    """The checked `sites`, `hazards` and `objectives` sections."""

    tier: RecoveryTier
    """The one in place."""
    primary: SiteSpec
    standby: SiteSpec | None
    standby_nodes: StandbyNodes
    links: tuple[Link, ...]
    stakes: BusinessImpact
    load_w: Figure[float]
    terms: Mapping[RecoveryTier, TierFigures]
    inference_premium: Figure[Range]
    hazards: tuple[SiteHazard, ...]
    objectives: Mapping[str, Objective]
    """For every workload, by its name."""
    notes: tuple[str, ...]

    @property
    def share_a_region(self) -> bool:
        """A standby that is not known to be elsewhere shares it. One not yet chosen is built elsewhere."""
        if self.standby is None:
            return False
        here, there = self.primary.region, self.standby.region
        return here is None or there is None or here.casefold() == there.casefold()

    @property
    def links_bytes_per_s(self) -> float | None:
        return sum(link.bandwidth_bytes_per_s or 0 for link in self.links) or None


class _SiteAssumptions(Section):
    """The content of presets/sites.yaml."""

    priced_for: v.Power
    load_per_gpu: v.Power
    sites: SitesKeys
    hazards: list[SiteHazardKeys]
    why: dict[str, str]


@cache
def _assumptions() -> _SiteAssumptions:
    return _SiteAssumptions.model_validate(preset_data("sites"))


@dataclass(frozen=True)
class _SiteDefaults:
    """Gives a figure its stated value, or else the assumed one with the reason for it."""

    file_name: str

    def __call__(self, stated: T | None, usual: T | None, why: str) -> Figure[T]:
        if stated is not None:
            return Figure(stated, Origin.GIVEN, self.file_name)
        if usual is None:
            raise KeyError(why)
        return Figure(usual, Origin.ASSUMED, _assumptions().why[why])


def read_sites(
    file: ClusterFile, workloads: Sequence[Workload], gpus: int, source: ClusterSource
) -> Sites | None:
    """None for a file that says nothing of its sites."""
    if not (file.sites or file.objectives or file.hazards is not None):
        return None
    keys, usual, fill = file.sites or SitesKeys(), _assumptions(), _SiteDefaults(source.path.name)
    load = fill(file.facility.load, gpus * usual.load_per_gpu, "load")
    source.check_unique("sites.links", [link.name for link in keys.links])
    primary = SiteSpec(keys.primary.name or "primary", keys.primary.region)
    standby = SiteSpec(keys.standby.name or "standby", keys.standby.region) if keys.standby else None
    if standby and standby.name.casefold() == primary.name.casefold():
        problem = f"both sites are called {quoted(primary.name)}"
        raise source.error(("sites", "standby", "name"), problem, "Give each its own name.")
    terms = {
        RecoveryTier(name): _tier_figures(
            stated, getattr(usual.sites.tiers, name), load.value, fill, file.costs
        )
        for name, stated in keys.tiers
    }
    own, industry = keys.tiers.active_active, usual.sites.tiers.active_active
    tier = RecoveryTier(keys.tier or (RecoveryTier.WARM_STANDBY if standby else RecoveryTier.NONE))
    if tier.has_standby and standby is None:
        problem = f"the tier {tier} needs a second site"
        raise source.error(("sites", "tier"), problem, "Add sites.standby, with its name and region.")
    return Sites(
        tier=tier,
        primary=primary,
        standby=standby,
        standby_nodes=_standby_nodes(keys.standby or StandbyKeys(), fill, file.costs),
        links=tuple(Link(it.name, it.bandwidth, it.carrier, it.route, it.entry) for it in keys.links),
        stakes=_business_impact(keys, fill),
        load_w=load,
        terms=terms,
        inference_premium=fill(own.inference_premium, industry.inference_premium, "tiers"),
        hazards=_hazards(usual.hazards if file.hazards is None else file.hazards, file, fill, source),
        objectives=_objectives(file.objectives or ObjectivesKeys(), workloads, source),
        notes=tuple(_notes(file, load.value, list(terms.values()))),
    )


def _tier_figures(
    stated: SiteTierKeys, usual: SiteTierKeys, load_w: float, fill: _SiteDefaults, costs: CostKeys
) -> TierFigures:
    def price(own: Range | None, industry: Range | None) -> Figure[Range]:
        figure, size = fill(own, industry, "tiers"), _assumptions().priced_for
        if figure.given:
            return figure
        source = f"{figure.source} for {words.power(size)}, scaled to {words.power(load_w)}"
        return Figure(
            figure.value.times(load_w / size * (costs.per_dollar or 1)), figure.origin, costs.at_rate(source)
        )

    return TierFigures(
        price(stated.capital, usual.capital),
        price(stated.running_per_year, usual.running_per_year),
        fill(stated.recovery, usual.recovery, "tiers"),
    )


def _standby_nodes(keys: StandbyKeys, fill: _SiteDefaults, costs: CostKeys) -> StandbyNodes:
    usual = _assumptions().sites.standby or StandbyKeys()

    def supply(name: str) -> NodeSupply:
        stated = getattr(keys, name)
        return NodeSupply(stated.nodes, fill(stated.delay, getattr(usual, name).delay, name))

    return StandbyNodes(
        capacity=fill(keys.capacity, usual.capacity, "capacity"),
        cold_spares=supply("cold_spares"),
        procurement=supply("procurement"),
        procurement_premium=fill(keys.procurement.premium, usual.procurement.premium, "procurement"),
        cloud=supply("cloud"),
        cloud_gpu_hour=costs.converted(fill(keys.cloud.gpu_hour, usual.cloud.gpu_hour, "cloud")),
    )


def _business_impact(keys: SitesKeys, fill: _SiteDefaults) -> BusinessImpact:
    stated, usual = keys.at_stake, _assumptions().sites.at_stake
    return BusinessImpact(
        stated.revenue_per_year,
        fill(stated.penalty_per_hour, usual.penalty_per_hour, "at_stake"),
        fill(stated.churn, usual.churn, "at_stake"),
        fill(stated.churn_after, usual.churn_after, "churn_after"),
    )


def _hazards(
    listed: Sequence[SiteHazardKeys], file: ClusterFile, fill: _SiteDefaults, source: ClusterSource
) -> tuple[SiteHazard, ...]:
    source.check_unique("hazards", [keys.name for keys in listed])
    known = {keys.name: keys for keys in _assumptions().hazards}
    hazards = []
    for index, keys in enumerate(listed):
        stated = SiteHazardKeys(name=keys.name) if file.hazards is None else keys
        usual = known.get(keys.name.casefold())
        if usual is None:
            if missing := [key for key in ("every", "lasts", "reach") if getattr(keys, key) is None]:
                problem = f"the hazard {quoted(keys.name)} has no assumed figures"
                hint = f"Give its {', '.join(missing)}. {suggest(keys.name, known)}"
                raise source.error(("hazards", index), problem, hint)
            usual = SiteHazardKeys(name=keys.name, ridden_out=0.0)
        hazards.append(
            SiteHazard(
                keys.name,
                fill(stated.every, usual.every, "hazards"),
                fill(stated.lasts, usual.lasts, "hazards"),
                fill(stated.reach, usual.reach, "hazards"),
                fill(stated.ridden_out, usual.ridden_out, "hazards"),
            )
        )
        if hazards[-1].lasts_s.value >= hazards[-1].every_s.value:
            problem = f"{quoted(keys.name)} lasts as long as the time between its events, or longer"
            raise source.error(("hazards", index), problem, "Check every and lasts, and their units.")
    return tuple(hazards)


def _objectives(
    keys: ObjectivesKeys, workloads: Sequence[Workload], source: ClusterSource
) -> dict[str, Objective]:
    source.check_unique("objectives.workloads", [own.name for own in keys.workloads])
    by_kind = {"training": keys.training, "inference": keys.inference}
    kinds = {each.name: by_kind.get(each.kind) for each in workloads}
    found = {
        name: Objective(kind.recovery, kind.lost_work) if kind else Objective()
        for name, kind in kinds.items()
    }
    for index, own in enumerate(keys.workloads):
        if own.name not in kinds:
            place = ("objectives", "workloads", index, "name")
            raise source.error(place, f"there is no workload {quoted(own.name)}", suggest(own.name, kinds))
        found[own.name] = Objective(
            found[own.name].recovery_s if own.recovery is None else own.recovery,
            found[own.name].lost_work_s if own.lost_work is None else own.lost_work,
        )
    return found


def _notes(file: ClusterFile, load_w: float, terms: Sequence[TierFigures]) -> Iterator[str]:
    usual = _assumptions()
    if not all(each.capital.given and each.running_per_year.given for each in terms):
        if not 1 / _FURTHEST_SCALING <= load_w / usual.priced_for <= _FURTHEST_SCALING:
            yield (
                f"The tiers' ranges are for {words.power(usual.priced_for)}, and are a poor guide at "
                f"{words.power(load_w)}: put quotes under sites.tiers."
            )
        if not file.costs.is_in_dollars:
            rate = f"{words.number(file.costs.per_dollar or 1)} {file.costs.currency}"
            yield f"The tiers' ranges are in US dollars, each taken as {rate}: put quotes under sites.tiers."
    if file.hazards is not None:
        listed = {keys.name.casefold() for keys in file.hazards}
        if left_out := [keys.name for keys in usual.hazards if keys.name not in listed]:
            yield f"The file's hazards leave out {', '.join(left_out)}, so those count for nothing."
