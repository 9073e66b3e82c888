"""FRR. A prefix list permits or denies the prefix: unlike `no network`, that can be said twice."""

from __future__ import annotations

from spareplan.recovery.runbooks.facts import literal
from spareplan.recovery.runbooks.steps import Check, Command, Step
from spareplan.spec.network_keys import BgpKeys, Side


def steps(keys: BgpKeys, side: Side, *, announce: bool) -> tuple[Step, ...]:
    router = keys.router(side)
    name = "bgp-announce" if announce else "bgp-withdraw"
    socket = ("--vty_socket", router.socket) if router.socket else ()

    def vtysh(*options: str, line: str) -> Command:
        """On standard input, since ssh would split an argument that holds spaces."""
        return Command((*map(literal, router.via), "vtysh", *socket, *options), f"{line}\n")

    change = _filter(keys, announce=announce)
    show = vtysh(line=f"show bgp {keys.family} unicast neighbors {router.neighbor} advertised-routes json")
    route = f'"{keys.prefix}"'
    # The answer about a neighbor that is unknown lacks the route too.
    gone = Check(show, contains='"totalPrefixCounter"', lacks=route)
    return (
        Step(f"{name}-parse", vtysh("--dryrun", "-f", "/dev/stdin", line=change), 30, repeatable=True),
        Step(f"{name}-load", vtysh("-f", "/dev/stdin", line=change), 30, repeatable=True),
        Step(f"{name}-save", vtysh(line="write memory"), 30, repeatable=True),
        Step(f"{name}-check", Check(show, contains=route) if announce else gone, 60),
    )


def configs(keys: BgpKeys, side: Side) -> dict[str, str]:
    router = keys.router(side)
    longer = (
        " ! A longer path, so that a primary that returns takes no traffic from the standby.\n"
        f" set as-path prepend{f' {router.local_as}' * 3}\n"
    )
    return {
        "frr.conf": f"""\
! The {side} site's router. The runbooks rely on the prefix list SERVICE.
{_filter(keys, announce=side == "primary")}
!
route-map SERVICE permit 10
 match {_ip(keys)} address prefix-list SERVICE
{longer if side == "primary" else ""}exit
!
route-map NOTHING deny 10
exit
!
bgp route-map delay-timer 1
!
router bgp {router.local_as}
 bgp router-id {router.router_id}
 no bgp default ipv4-unicast
 no bgp network import-check
 bgp graceful-restart-disable
 neighbor {router.neighbor} remote-as {router.neighbor_as}
 ! The second figure is how long the upstream goes on sending traffic to a site that has gone silent.
 neighbor {router.neighbor} timers 3 9
 address-family {keys.family} unicast
  network {keys.prefix}
  neighbor {router.neighbor} activate
  neighbor {router.neighbor} route-map NOTHING in
  neighbor {router.neighbor} route-map SERVICE out
 exit-address-family
exit
"""
    }


def _filter(keys: BgpKeys, *, announce: bool) -> str:
    return f"{_ip(keys)} prefix-list SERVICE seq 5 {'permit' if announce else 'deny'} {keys.prefix}"


def _ip(keys: BgpKeys) -> str:
    return keys.family.removesuffix("v4")
