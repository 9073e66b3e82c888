"""Announcing the service's prefix from one site, and withdrawing it at the other."""

from __future__ import annotations

from dataclasses import replace

from spareplan.recovery.network import bird, frr
from spareplan.recovery.runbooks.steps import Step
from spareplan.spec.network_keys import BgpKeys, Side

_LOST_SITE_S = 10.0


def bgp_steps(keys: BgpKeys, to: Side) -> tuple[Step, ...]:
    """The new site announces first, so that the prefix is never without a route."""
    steps = bird.steps if keys.daemon == "bird" else frr.steps
    first, *announce = steps(keys, to, announce=True)
    withdraw = list(steps(keys, "standby" if to == "primary" else "primary", announce=False))
    why = "Withdraw it at the standby."
    if to == "standby":
        why = "Withdraw it at the primary, if that can be reached. If not, the standby's shorter path wins."
        before = ["", *(step.name for step in withdraw)]
        withdraw = [
            replace(step, optional=True, needs=name) for step, name in zip(withdraw, before, strict=False)
        ]
        withdraw[0] = replace(withdraw[0], timeout_s=_LOST_SITE_S)
    comment = f"Announce {keys.prefix} from the {to}. The change is checked before it is loaded."
    return (replace(first, comment=comment), *announce, replace(withdraw[0], comment=why), *withdraw[1:])


def bgp_configs(keys: BgpKeys) -> dict[str, str]:
    """Each router's worked configuration, by file name, as it stands while the primary serves."""
    configs = bird.configs if keys.daemon == "bird" else frr.configs
    sides: tuple[Side, ...] = ("primary", "standby")
    return {f"bgp/{side}/{name}": text for side in sides for name, text in configs(keys, side).items()}
