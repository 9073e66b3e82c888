"""The keys of the cluster file's `health` section."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from spareplan.spec import values as v
from spareplan.spec.section import Section

_MOST_RECEIVERS = 20


class AccessKeys(Section):
    user: v.Name = ""
    """With a user the secret is a password, and without one a bearer token."""
    secret_file: v.FilePath | None = None
    """The file that holds the password or token."""
    secret_variable: v.Name = ""
    """The environment variable that holds it, in place of a file."""
    ca_file: v.FilePath | None = None
    """The authority to trust, or the device's own certificate."""


class MetricsKeys(Section):
    every: v.PositiveDuration = 30.0
    """Time between polls."""
    access: AccessKeys = Field(default_factory=AccessKeys)
    """How to log in."""


class PrometheusKeys(MetricsKeys):
    address: v.FilePath
    """Such as http://prometheus:9090."""
    node_label: v.Name = ""
    """The label that names the node, if it is no usual one."""


class ExporterKeys(MetricsKeys):
    addresses: v.Names
    """Each with {node} in place of the node's name, such as "http://{node}:9400/metrics"."""


class CommandKeys(Section):
    reset: v.Arguments = ()
    """Resets the GPUs of {node}."""
    reboot: v.Arguments = ()
    """Has {node} reboot, and exits with 0."""
    test: v.Arguments = ()
    """Exits with 0 if {node} is fit for work."""


class GuardKeys(Section):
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
    alertmanager: v.FilePath = ""
    """Such as http://alertmanager:9093."""
    webhook: v.FilePath = ""
    """An address to which each notification is posted as JSON."""
    access: AccessKeys = Field(default_factory=AccessKeys)
    """How to log in."""


class HealthKeys(Section):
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
