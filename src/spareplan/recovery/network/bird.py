"""BIRD 2. The prefix is a static route in an included file, so that a change outlasts a restart."""

from __future__ import annotations

from pathlib import PurePosixPath

from spareplan.recovery.runbooks.facts import literal
from spareplan.recovery.runbooks.steps import Check, Command, Step
from spareplan.spec.network_keys import BgpKeys, Side

_INCLUDED = "spareplan-service.conf"


def steps(keys: BgpKeys, side: Side, *, announce: bool) -> tuple[Step, ...]:
    router = keys.router(side)
    included = str(PurePosixPath(router.config).with_name(_INCLUDED))
    birdc = ("birdc", "-s", router.socket) if router.socket else ("birdc",)
    name = "bgp-announce" if announce else "bgp-withdraw"

    def there(*arguments: str, stdin: str = "") -> Command:
        return Command((*map(literal, router.via), *arguments), stdin)

    # birdc can end with status 0 after an error, so only what it prints counts.
    if announce:
        seen = Check(there(*birdc, "show", "route", "export", "upstream"), contains=keys.prefix)
    else:
        seen = Check(there(*birdc, "show", "route", "protocol", "service", "count"), contains="\n0 of ")
    commands = {
        "write": there("tee", f"{included}.new", stdin=_service(keys, announce=announce)),
        "parse": there("bird", "-p", "-c", f"{included}.new"),
        "install": there("cp", f"{included}.new", included),
        "parse-all": there("bird", "-p", "-c", router.config),
        "load": there(*birdc, "configure"),
    }
    return (
        *(Step(f"{name}-{part}", command, 30, repeatable=True) for part, command in commands.items()),
        Step(f"{name}-check", seen, 60),
    )


def configs(keys: BgpKeys, side: Side) -> dict[str, str]:
    router = keys.router(side)
    longer = f"            bgp_path.prepend({router.local_as});\n" * 3 if side == "primary" else ""
    why = "            # A longer path, so that a primary that returns takes no traffic from the standby.\n"
    main = f"""\
# The {side} site's router. The runbooks rely on the include, and on the name upstream.
router id {router.router_id};

protocol device {{}}

include "{PurePosixPath(router.config).with_name(_INCLUDED)}";

protocol bgp upstream {{
    local as {router.local_as};
    neighbor {router.neighbor} as {router.neighbor_as};
    # How long the upstream goes on sending traffic to a site that has gone silent.
    hold time 9;
    graceful restart off;
    {keys.family} {{
        import none;
        export filter {{
            if proto != "service" then reject;
{longer and why}{longer}            accept;
        }};
    }};
}}
"""
    return {PurePosixPath(router.config).name: main, _INCLUDED: _service(keys, announce=side == "primary")}


def _service(keys: BgpKeys, *, announce: bool) -> str:
    route = f"    route {keys.prefix} blackhole;\n" if announce else ""
    return f"protocol static service {{\n    {keys.family};\n{route}}}\n"
