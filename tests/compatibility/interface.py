"""Everything that a user's program can lean on, as sets of names by place.

`python -m tests.compatibility.interface` adds what is new to promised.txt, and never takes a name away.
"""

import ast
import dataclasses
import functools
import inspect
import pkgutil
import re
import tempfile
import typing
from collections.abc import Mapping
from enum import Enum
from pathlib import Path

import typer

import spareplan
import spareplan.training
from spareplan.cli.main import app
from spareplan.spec.schema import cluster_schema
from tests.web.scenes import cluster_file, controller, served

PROMISED = Path(__file__).with_name("promised.txt")
_HEADING = "# What every later release keeps. Add to it with: python -m tests.compatibility.interface\n"
_INTERNAL = re.compile(
    r"python spareplan\.(Cluster\.(?!name$|path$)"
    r"|Scan\.checkpoints\.(?!(name|folder|step|layout|line|status|reason|proven|beside)\b))"
)

RESULTS = {
    "audit": ["recovery.audit.evaluation:Audit"],
    "backtest": ["planning.forecast.backtest:Backtest"],
    "check": ["spec.summary:ClusterSummary"],
    "ckpt list": ["checkpoints.catalog.listing:Listing"],
    "ckpt probe": ["checkpoints.stores.capabilities:StoreCapabilities"],
    "ckpt restore": ["checkpoints.restoring.restore:Restored"],
    "ckpt scan": ["report.ckpt.scan:ScanSummary"],
    "ckpt set-aside": ["checkpoints.fencing.folders:SetAside"],
    "ckpt sync": ["checkpoints.syncing.results:Synced"],
    "ckpt take-over": ["checkpoints.fencing.takeover:TakenOver"],
    "ckpt test-restore": ["checkpoints.catalog.restore_tests:RestoreTest"],
    "ckpt verify": ["checkpoints.restoring.verification:Verified"],
    "defrag": ["placement.defrag:DefragPlan"],
    "demo": ["demo.results:GameDay"],
    "doctor": ["control.doctor.checkup:Checkup"],
    "drill": ["recovery.drills.schedule:DrillListing"],
    "drill clean-up": ["cli.drill:DrillCleanup"],
    "drill history": ["history.drill_records:DrillHistory"],
    "drill list": ["recovery.drills.schedule:DrillListing"],
    "drill run": ["recovery.drills.runner:DrillResult"],
    "drill show": ["history.drill_records:DrillRecord"],
    "drill write": ["cli.drill:WrittenFile"],
    "failback": ["recovery.failover.operations:FailoverResult"],
    "failover": ["recovery.failover.operations:FailoverResult", "recovery.failover.status:FailoverStatus"],
    "fit": ["history.fitting:Fit"],
    "forecast": ["planning.forecast.spares:Forecast"],
    "haproxy": ["cli.haproxy:WrittenHaproxyConfig"],
    "health check": ["report.health:CheckSummary"],
    "health probe": ["health.probe.results:NodeProbe"],
    "health rules": ["report.health:RuleList"],
    "incidents": ["control.manual.incidents:OpenIncidents"],
    **{
        f"incidents {change}": ["control.manual.results:ChangeResult"]
        for change in ("acknowledge", "close", "silence")
    },
    "incidents reset-breaker": ["control.manual.switches:BreakerReset"],
    "journal merge": ["cli.journal:JournalMerge"],
    "journal show": ["cli.journal:JournalListing"],
    "journal weeks": ["control.weeks:FleetWeeks"],
    "kit": ["control.inventory.report:InventoryReport"],
    "kit cancel": ["control.inventory.orders:RecordedOrder"],
    "kit order": ["control.inventory.orders:RecordedOrder"],
    **{
        f"kit {change}": ["control.inventory.stocktaking:RecordedStock"]
        for change in ("count", "receive", "use")
    },
    "local cancel": ["cli.local:CancelledRun"],
    **{f"local {change}": ["cli.local:ChangedNodes"] for change in ("drain", "fail", "repair")},
    "local racks": ["fleet.racks:Topology"],
    "nodes": ["control.nodes.ranking:NodeRanking"],
    **{f"nodes {change}": ["control.manual.results:ChangeResult"] for change in ("drain", "return")},
    "nodes record": ["control.nodes.repairs:RecordedRepair"],
    "nodes rma": ["report.nodes:WrittenBundle"],
    "nodes show": ["control.nodes.history:NodeHistory"],
    "plan": ["planning.optimise.optimum:OptimisedPlan"],
    "run": [
        "control.supervisor.loop:RunResult",
        "control.supervisor.lifecycle:RunPreview",
        "control.supervisor.lifecycle:SubmissionResult",
        "control.supervisor.lifecycle:SubmissionPreview",
    ],
    "runs cancel": ["control.supervisor.overview:RequestResult"],
    "runs evict": ["control.supervisor.overview:RequestResult"],
    "runs list": ["control.supervisor.overview:RunListing"],
    "runs logs": ["cli.runs:LogListing"],
    "runs show": ["control.supervisor.overview:RunReview"],
    "runbook check": ["recovery.failover.runbook_files:RunbookCheckResult"],
    "runbook generate": ["recovery.failover.runbook_files:GeneratedFiles"],
    "submit": ["control.supervisor.lifecycle:SubmissionResult", "control.supervisor.loop:RunResult"],
    "simulate": ["planning.simulation.results:Simulation", "planning.queue.study:QueueSimulation"],
    "size interval": ["planning.sizing:SizedInterval"],
    "size kit": ["planning.kit:Kit"],
    "size slices": ["planning.sizing:SizedSlices"],
    "size spares": ["planning.sizing:SizedSpares"],
    "status": ["control.status:ClusterStatus"],
    "topology": ["fleet.racks:Topology"],
    "weights follow": ["recovery.serving.follower:FollowResult"],
    "weights gate": ["recovery.serving.gate:GateResult"],
    "weights publish": ["recovery.serving.publication:PublishResult"],
    "weights rollback": ["recovery.serving.publication:PublishResult"],
    "weights status": ["recovery.serving.status:WeightsStatus"],
    "weights traffic": ["cli.weights:TrafficMoved"],
}
"""What each command prints with `--json`."""


def commands(command=None, words=()):
    command = command or typer.main.get_command(app)
    yield " ".join(words), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*words, name))


def _flags():
    for name, command in commands():
        arguments = [it for it in command.params if it.param_type_name == "argument"]
        options = [it for it in command.params if it.param_type_name == "option"]
        flags = [flag for option in options for flag in (*option.opts, *option.secondary_opts)]
        yield f"flags spareplan {name}".strip(), [*flags, *(f"${n + 1}" for n in range(len(arguments)))]


@functools.cache
def _imported_late(kind):
    """The names that the modules of a class and its bases import only for their annotations."""
    return {
        alias.name: pkgutil.resolve_name(f"{it.module}:{alias.name}")
        for module in map(inspect.getmodule, filter(dataclasses.is_dataclass, kind.__mro__))
        for it in ast.walk(ast.parse(inspect.getsource(module)))
        if isinstance(it, ast.ImportFrom)
        for alias in it.names
        if alias.name[0].isupper() and not hasattr(module, alias.name)
    }


def _fields(kind, place, within=(), given=None):
    """A result's fields at every depth, and the words that its enumerations take."""
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if isinstance(kind, typing.TypeVar):
        yield from _fields(given, place, within)
    elif isinstance(origin, type) and issubclass(origin, Enum):
        yield place, [f"={member.value}" for member in origin]
    elif dataclasses.is_dataclass(origin):
        if origin not in within:
            hints = typing.get_type_hints(origin, localns=_imported_late(origin))
            names = [field.name for field in dataclasses.fields(origin) if not field.name.startswith("_")]
            yield place, names
            for name in names:
                yield from _fields(hints[name], f"{place}.{name}", (*within, origin), *arguments[:1])
    else:
        mapping = isinstance(origin, type) and issubclass(origin, Mapping)
        for argument in arguments[1:] if mapping else arguments:
            yield from _fields(argument, f"{place}.*" if mapping else place, within, given)


def _json_keys():
    for command, results in RESULTS.items():
        for result in results:
            yield from _fields(pkgutil.resolve_name(f"spareplan.{result}"), f"json {command} ")


def _parameters(call):
    for number, parameter in enumerate(inspect.signature(call).parameters.values(), 1):
        if parameter.kind is parameter.VAR_KEYWORD:
            (keywords,) = typing.get_args(typing.get_type_hints(call)[parameter.name])
            yield from keywords.__annotations__
        else:
            by_place = "" if parameter.kind is parameter.KEYWORD_ONLY else f"${number}="
            yield by_place + parameter.name


def _python():
    for package in (spareplan, spareplan.training):
        yield f"python {package.__name__}", package.__all__
        for name in package.__all__:
            public, place = getattr(package, name), f"python {package.__name__}.{name}"
            if inspect.isfunction(public):
                yield place, _parameters(public)
            elif issubclass(public, Exception):
                yield place, [base.__name__ for base in public.__mro__[1:] if hasattr(package, base.__name__)]
            elif not dataclasses.is_dataclass(public):
                for method, call in inspect.getmembers(public, inspect.isfunction):
                    if method == "__init__" or not method.startswith("_"):
                        yield f"{place}.{method}", _parameters(call)
            else:
                yield from _fields(public, place)
                yield place, [it for it in ("exit_status", "good", "latest_good") if hasattr(public, it)]


def _properties(schema, document, place, within=()):
    """The keys and the fixed words of a JSON Schema, at every depth."""
    if (reference := schema.get("$ref")) and reference not in within:
        target = document
        for step in reference.split("/")[1:]:
            target = target[step]
        yield from _properties(target, document, place, (*within, reference))
    yield place, [*schema.get("properties", ()), *(f"={word}" for word in schema.get("enum", ()))]
    for name, inner in schema.get("properties", {}).items():
        yield from _properties(inner, document, f"{place}.{name}", within)
    for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("items")):
        if inner:
            yield from _properties(inner, document, place, within)


def _routes():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with controller(folder, cluster_file(folder)) as live, served(live) as server:
            described = server.client.get("/openapi.json").json()
    for path, operations in described["paths"].items():
        for method, operation in operations.items():
            place = f"route {method.upper()} {path} "
            yield place, ["answers", *(f"?{it['name']}" for it in operation.get("parameters", ()))]
            for status, response in operation["responses"].items():
                if status.startswith("2") and (body := response.get("content", {}).get("application/json")):
                    yield from _properties(body["schema"], described, place)


def current():
    schema = cluster_schema()
    places = (*_flags(), *_json_keys(), *_python(), *_properties(schema, schema, "key "), *_routes())
    return {
        (place.strip(), name)
        for place, names in places
        for name in names
        if not _INTERNAL.match(f"{place}.{name}")
    }


def promised():
    lines = (line.partition(": ") for line in PROMISED.read_text().splitlines()[1:])
    return {(place, name) for place, _, names in lines for name in names.split(", ")}


def record():
    by_place = {}
    for place, name in sorted(current() | promised()):
        by_place.setdefault(place, []).append(name)
    PROMISED.write_text(_HEADING + "".join(f"{at}: {', '.join(names)}\n" for at, names in by_place.items()))


if __name__ == "__main__":
    record()
