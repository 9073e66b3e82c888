"""The cluster file's `health` section: what `serve` reads, what it may do, and whom it notifies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field

from spareplan.spec import values as v
from spareplan.spec.endpoints import AccessKeys, Login, read_login, read_url
from spareplan.spec.section import Section
from spareplan.spec.source import ClusterSource, Keys

_MOST_RECEIVERS = 20
NODE = "{node}"
_GUARDS = {"boot_grace": "boot_grace_s", "calm": "calm_s", "repair_within": "repair_s"}
_GUARDS |= {"returns_within": "returns_within_s"}


class MetricsKeys(Section):
    """The keys that both sources of metrics share."""

    every: v.PositiveDuration = 30.0
    """Time between polls."""
    access: AccessKeys = Field(default_factory=AccessKeys)
    """How to log in."""


class PrometheusKeys(MetricsKeys):
    """The keys of `health.prometheus`."""

    address: v.FilePath
    """Such as http://prometheus:9090."""
    node_label: v.Name = ""
    """The label that names the node, if it is no usual one."""


class ExporterKeys(MetricsKeys):
    """The keys of `health.exporters`."""

    addresses: v.Names
    """Each with {node} in place of the node's name, such as "http://{node}:9400/metrics"."""


class CommandKeys(Section):
    """The keys of `health.commands`."""

    reset: v.Arguments = ()
    """Resets the GPUs of {node}."""
    reboot: v.Arguments = ()
    """Has {node} reboot, and exits with 0."""
    test: v.Arguments = ()
    """Exits with 0 if {node} is fit for work."""


class GuardKeys(Section):
    """The keys of `health.guards`."""

    most_drained: v.Share | None = None
    """The breaker: the share of the nodes that may be out at once for their own faults."""
    most_evacuated: v.Share | None = None
    """The same for cooling and power."""
    everywhere: v.Share | None = None
    """A fault on this share of the nodes has some common cause, and drains none."""
    boot_grace: v.Duration | None = None
    """How long after a boot a node's conditions and alerts wait."""
    calm: v.Duration | None = None
    """How long cooling or power must be seen to work before racks return."""
    repair_within: v.PositiveDuration | None = None
    """The longest that a reset, a reboot or a test may take."""
    repairs: Annotated[int, v.whole(1, 100)] | None = None
    """How many repairs a fault is given before it goes to inspection."""
    returns_within: v.PositiveDuration | None = None
    """The time over which those repairs count."""


class ReceiverKeys(Section):
    """The keys of one entry of `health.notify`."""

    alertmanager: v.FilePath = ""
    """Such as http://alertmanager:9093."""
    webhook: v.FilePath = ""
    """An address to which each notification is posted as JSON."""
    access: AccessKeys = Field(default_factory=AccessKeys)
    """How to log in."""


class HealthKeys(Section):
    """The keys of `health`."""

    mode: Annotated[str, v.one_of("advise", "act")] = "advise"
    """Whether `serve` says what it would do about a fault, or does it."""
    rules: v.FilePath | None = None
    """A file that changes the rules."""
    prometheus: PrometheusKeys | None = Field(default_factory=lambda: None)
    """The site's Prometheus, for the nodes' metrics."""
    exporters: ExporterKeys | None = Field(default_factory=lambda: None)
    """The nodes' own exporters, in place of Prometheus."""
    commands: CommandKeys = Field(default_factory=CommandKeys)
    """The site's ways to repair and test a node. Each is a list of arguments."""
    guards: GuardKeys = Field(default_factory=GuardKeys)
    """Limits on what is done."""
    notify: list[ReceiverKeys] = Field(default_factory=list, max_length=_MOST_RECEIVERS)
    """Where to tell whoever is on call."""
    dashboard: v.FilePath = ""
    """The address at which on-call reaches the dashboard, for notifications to link to."""


@dataclass(frozen=True)
class Metrics:
    """Where and how often the nodes' metrics are read: from `prometheus` or from `exporters`."""

    every_s: float
    login: Login
    prometheus: str = ""
    node_label: str = ""
    exporters: tuple[str, ...] = ()


@dataclass(frozen=True)
class Receiver:
    """An Alertmanager or a webhook that is sent notifications."""

    address: str
    is_alertmanager: bool
    login: Login = field(default_factory=Login)


@dataclass(frozen=True)
class HealthSpec:
    """The checked `health` section."""

    act: bool = False
    rules: Path | None = None
    metrics: Metrics | None = None
    commands: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Those of reset, reboot and test that the site gives."""
    guards: Mapping[str, float] = field(default_factory=dict)
    """Those that the file states, by their names in the policy that holds the defaults."""
    receivers: tuple[Receiver, ...] = ()
    dashboard: str = ""


def read_health(keys: HealthKeys, source: ClusterSource) -> HealthSpec:
    commands = {name: arguments for name, arguments in keys.commands if arguments}
    for name, arguments in commands.items():
        if not any(NODE in argument for argument in arguments):
            hint = f'Put "{NODE}" where its name belongs. Without it, the command could hit this machine.'
            raise source.error(("health", "commands", name), f"the {name} command names no node", hint)
    return HealthSpec(
        act=keys.mode == "act",
        rules=source.file(("health", "rules"), keys.rules) if keys.rules else None,
        metrics=_metrics(keys, source),
        commands=commands,
        guards={_GUARDS.get(name, name): value for name, value in keys.guards if value is not None},
        receivers=tuple(_receiver(it, ("health", "notify", at), source) for at, it in enumerate(keys.notify)),
        dashboard=keys.dashboard and read_url(keys.dashboard, ("health", "dashboard"), source),
    )


def _metrics(keys: HealthKeys, source: ClusterSource) -> Metrics | None:
    place: Keys = ("health", "exporters" if keys.exporters else "prometheus")
    if keys.prometheus and keys.exporters:
        raise source.error(place, "metrics would be read twice", "Keep one of prometheus and exporters.")
    if server := keys.prometheus:
        address = read_url(server.address, (*place, "address"), source)
        return Metrics(server.every, read_login(server.access, place, source), address, server.node_label)
    if not keys.exporters:
        return None
    addresses, listed = keys.exporters.addresses, (*place, "addresses")
    if not addresses or not all(NODE in address for address in addresses):
        hint = f'Write each like "http://{NODE}:9400/metrics".'
        raise source.error(listed, "an exporter's address names no node", hint)
    for address in addresses:
        read_url(address.replace(NODE, "node"), listed, source)
    return Metrics(
        keys.exporters.every, read_login(keys.exporters.access, place, source), exporters=addresses
    )


def _receiver(keys: ReceiverKeys, place: Keys, source: ClusterSource) -> Receiver:
    if bool(keys.alertmanager) == bool(keys.webhook):
        raise source.error(place, "a receiver needs one address", "Give either alertmanager or webhook.")
    address = read_url(keys.alertmanager or keys.webhook, place, source)
    return Receiver(address, bool(keys.alertmanager), read_login(keys.access, place, source))
