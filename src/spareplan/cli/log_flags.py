"""The flags that say how to read a fault log, for every command that takes one."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from spareplan.formats.log_options import LogOptions
from spareplan.system.errors import InputError, quoted
from spareplan.system.limits import MAX_NODES

LOG_FORMATS = "CSV, TSV, xlsx, `sacctmgr show event` output, JSON events, or a journal."
Log = Annotated[Path, typer.Argument(metavar="LOG", help=LOG_FORMATS)]
FleetNodes = Annotated[
    int | None,
    typer.Option(
        "--nodes",
        min=1,
        max=MAX_NODES,
        metavar="N",
        help="Nodes in the fleet, with those that never failed. By default, the count of --only-nodes.",
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=HEADER",
        help="The header that holds node, start, end, duration, cause, status, time or event. Repeatable.",
    ),
]
DateOrder = Annotated[
    str | None,
    typer.Option("--date-order", metavar="ORDER", help="dmy, mdy or ymd, for dates like 01/02/26."),
]
Timezone = Annotated[
    str | None,
    typer.Option("--timezone", metavar="ZONE", help="For times that name no zone, such as Europe/Berlin."),
]
TimeUnit = Annotated[
    str | None,
    typer.Option("--time-unit", metavar="UNIT", help="For times that are bare numbers, such as h."),
]
Since = Annotated[str | None, typer.Option("--since", metavar="TIME", help="When the observed window opens.")]
Until = Annotated[str | None, typer.Option("--until", metavar="TIME", help="When it closes.")]
Exclude = Annotated[
    list[str] | None,
    typer.Option("--exclude", metavar="CAUSE", help="A cause to leave out, such as maintenance. Repeatable."),
]
CountPlanned = Annotated[
    bool, typer.Option("--count-planned", help="Count planned work on four or more nodes at once too.")
]
OnlyNodes = Annotated[
    list[str] | None,
    typer.Option(
        "--only-nodes",
        metavar="HOSTS",
        help="Keep these nodes' rows, as in 'a[001-024]' or 'h*'. Repeatable.",
    ),
]
Where = Annotated[
    list[str] | None,
    typer.Option(
        "--where",
        metavar="HEADER=VALUE",
        help="Keep the rows with this value, or with != those without. Repeatable.",
    ),
]
Decimal = Annotated[
    str | None, typer.Option("--decimal", metavar="MARK", help='The decimal mark: "." or ",".')
]
Sheet = Annotated[str | None, typer.Option("--sheet", metavar="NAME", help="The sheet of a workbook.")]


def _log_options(
    columns: Columns = None,
    date_order: DateOrder = None,
    timezone: Timezone = None,
    time_unit: TimeUnit = None,
    since: Since = None,
    until: Until = None,
    exclude: Exclude = None,
    count_planned: CountPlanned = False,
    only_nodes: OnlyNodes = None,
    where: Where = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
) -> LogOptions:
    return LogOptions(
        columns=_headers_by_role(columns or ()),
        date_order=date_order,
        timezone=timezone,
        time_unit=time_unit,
        since=since,
        until=until,
        exclude=tuple(exclude or ()),
        count_planned=count_planned,
        decimal=decimal,
        sheet=sheet,
        only_nodes=tuple(only_nodes or ()),
        where=tuple(where or ()),
    )


def as_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags of `_log_options`, in place of its keyword-only parameter `options`."""
    flags = inspect.signature(_log_options, eval_str=True).parameters

    @functools.wraps(command)
    def with_flags(**given: Any) -> None:
        options = _log_options(**{name: given.pop(name) for name in flags})
        command(**given, options=options)

    own = inspect.signature(command, eval_str=True).parameters
    shown = [flag for name in own for flag in (flags.values() if name == "options" else [own[name]])]
    keywords = [flag.replace(kind=flag.KEYWORD_ONLY) for flag in shown]
    with_flags.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    return with_flags


def fleet_size(nodes: int | None, options: LogOptions) -> int:
    """--nodes, or else the count of the nodes that --only-nodes lists."""
    from spareplan.history.node_sets import NodeSet

    if size := nodes or NodeSet(options.only_nodes).size:
        return size
    hint = "Count those that never failed too, since the log cannot show them."
    raise InputError("--nodes is missing, so the size of the fleet is unknown", hint=hint)


def _headers_by_role(columns: Sequence[str]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for column in columns:
        role, _, header = (piece.strip() for piece in column.partition("="))
        if not role or not header:
            hint = "Write it like --column 'start=Failed at'."
            raise InputError(f"{quoted(column)} is not ROLE=HEADER", path="--column", hint=hint)
        if headers.setdefault(role.lower(), header) != header:
            raise InputError(f"{quoted(role)} is given two headers", path="--column", hint="Keep one.")
    return headers
