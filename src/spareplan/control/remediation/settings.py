"""Remediation's settings, from the cluster file. A mistake in them is raised here, before any loop starts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from spareplan.control.remediation.site_commands import SiteCommands
from spareplan.health.decisions.inputs import RemediationPolicy
from spareplan.health.decisions.steps import RepairCommand
from spareplan.health.findings import Subject, SubjectKind
from spareplan.health.sources import Source
from spareplan.health.sources.metrics import MetricsSource
from spareplan.health.sources.nut import Nut, PowerSource
from spareplan.health.sources.prometheus import Exporters, Prometheus, Scrape
from spareplan.health.sources.redfish import CoolingSource, Redfish
from spareplan.spec.cluster import Cluster
from spareplan.spec.endpoints import Login
from spareplan.spec.facility import Equipment
from spareplan.spec.health import NODE, Metrics, Receiver
from spareplan.spec.on_call import Contact
from spareplan.system.errors import InputError
from spareplan.system.http import HttpAccess, Secret
from spareplan.system.units import MINUTE

_PERIODS_MISSED = 3
_FACILITY_ROUND_S, _METRICS_ROUND_S = 30.0, 5 * MINUTE


@dataclass(frozen=True)
class PolledSource:
    """A health source, and how often it is polled."""

    name: str
    source: Source
    period_s: float
    round_s: float
    """The longest that one poll may take."""
    needs_nodes: bool = False

    @property
    def valid_s(self) -> float:
        return _PERIODS_MISSED * self.period_s + self.round_s


@dataclass(frozen=True)
class RemediationSettings:
    """What remediation polls, what it may do, and whom it tells."""

    name: str = "cluster"
    act: bool = False
    policy: RemediationPolicy = field(default_factory=RemediationPolicy)
    commands: SiteCommands = field(default_factory=lambda: SiteCommands({}, RemediationPolicy.repair_s))
    racks_of: Mapping[Subject, Collection[str]] = field(default_factory=dict)
    polled: tuple[PolledSource, ...] = ()
    receivers: tuple[tuple[Receiver, HttpAccess], ...] = ()
    on_call: tuple[Contact, ...] = ()
    dashboard: str = ""

    def boot_times(self) -> dict[str, float]:
        sources = (each.source for each in self.polled)
        return next((it.boot_times() for it in sources if isinstance(it, MetricsSource)), {})


def remediation_settings(
    cluster: Cluster, nodes: Callable[[], tuple[str, ...]], *, borrowed: bool
) -> RemediationSettings:
    """Build the settings, and check every address and secret.

    `borrowed` marks a real cluster's file in a rehearsal, which must reboot no real node and page nobody.
    """
    health, facility = cluster.health, cluster.facility
    commands = {} if borrowed else health.commands
    guards: dict[str, Any] = dict(health.guards)
    policy = replace(RemediationPolicy(), commands=frozenset(map(RepairCommand, commands)), **guards)
    units = [(SubjectKind.CDU, unit) for unit in facility.cdus] + [
        (SubjectKind.UPS, unit) for unit in facility.ups
    ]
    polled = [_unit(cluster, kind, unit) for kind, unit in units if unit.address]
    if metrics := health.metrics:
        source = MetricsSource(_OfPresentNodes(metrics, nodes))
        name = "Prometheus" if metrics.prometheus else "the exporters"
        polled.append(PolledSource(name, source, metrics.every_s, _METRICS_ROUND_S, needs_nodes=True))
    return RemediationSettings(
        name=cluster.name,
        act=health.act,
        policy=policy,
        commands=SiteCommands(commands, policy.repair_s),
        racks_of={Subject(kind, unit.name): unit.racks for kind, unit in units},
        polled=tuple(polled),
        receivers=() if borrowed else tuple((each, access_of(each.login)) for each in health.receivers),
        on_call=cluster.on_call,
        dashboard=health.dashboard,
    )


def _unit(cluster: Cluster, kind: SubjectKind, unit: Equipment) -> PolledSource:
    source: Source
    try:
        if kind is SubjectKind.CDU:
            source = CoolingSource(unit.name, Redfish(unit.address, access_of(unit.login)))
        else:
            source = PowerSource(unit.name, Nut(unit.address))
    except InputError as error:
        raise error.at(cluster.path, unit.line) from None
    return PolledSource(str(Subject(kind, unit.name)), source, unit.every_s, _FACILITY_ROUND_S)


def access_of(login: Login) -> HttpAccess:
    if not (login.secret_file or login.secret_variable):
        return HttpAccess(ca_file=login.ca_file)
    secret = Secret(login.secret_file, login.secret_variable)
    secret.reveal()
    return HttpAccess(login.user, secret, login.ca_file)


class _OfPresentNodes:
    """Fetches for the nodes that the engine has, as they come and go."""

    def __init__(self, metrics: Metrics, nodes: Callable[[], tuple[str, ...]]) -> None:
        self._metrics, self._access, self._nodes = metrics, access_of(metrics.login), nodes
        self._asked: tuple[str, ...] = ()
        self._fetcher = self._for(())

    def scrapes(self, metrics: Collection[str]) -> Iterator[Scrape]:
        if (nodes := self._nodes()) != self._asked:
            self._fetcher, self._asked = self._for(nodes), nodes
        return self._fetcher.scrapes(metrics)

    def _for(self, nodes: tuple[str, ...]) -> Prometheus | Exporters:
        metrics = self._metrics
        if metrics.prometheus:
            return Prometheus(metrics.prometheus, nodes, metrics.node_label, self._access)
        return Exporters(
            {it: [url.replace(NODE, it) for url in metrics.exporters] for it in nodes}, self._access
        )
