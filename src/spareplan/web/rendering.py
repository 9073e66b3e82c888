"""Filling the dashboard's templates. As in the report, every value is escaped, so a name stays text."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

import spareplan
from spareplan.control.supervisor.finding import ids_of
from spareplan.control.supervisor.roster_edits import name_ranks
from spareplan.health.drain_reasons import without_marks
from spareplan.report import runs, weeks
from spareplan.report.journal import describe_event
from spareplan.system import words
from spareplan.system.units import DAY, HOUR, MINUTE
from spareplan.system.words import some
from spareplan.web import history_charts, links
from spareplan.web.labels import TROUBLE, event_label, label

_LONGEST_TEXT = 1000
_CODE_OR_LINK = re.compile(r"""`(?P<code>[^`]+)`|(?<![\w:/])(?P<link>https?://[^\s<>"'`]*[\w/=#-])""", re.I)
_LINK = Markup('<a href="{0}" target="_blank" rel="noopener noreferrer">{0}</a>')


def render(template: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(values)


def _as_text(value: object) -> str:
    if isinstance(value, Markup):
        return value
    text = str(value)
    return words.printable(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…")


def _prose(value: object) -> Markup:
    """Text for a person: without a drain reason's mark, with commands as code and web addresses as links."""
    text, pieces, done = _as_text(without_marks(str(value))), [], 0
    for found in _CODE_OR_LINK.finditer(text):
        pieces.append(escape(text[done : found.start()]))
        shape = Markup("<code>{}</code>") if found["code"] else _LINK
        pieces.append(shape.format(found["code"] or found["link"]))
        done = found.end()
    return Markup("").join([*pieces, escape(text[done:])])


def _age(seconds: float) -> str:
    """Format an age in whole units, to be read from across a room."""
    for unit, size in (("d", DAY), ("h", HOUR), ("min", MINUTE)):
        if seconds >= 2 * size:
            return f"{seconds // size:,.0f} {unit}"
    return f"{max(0.0, seconds):.0f} s"


def _lines(text: str) -> Markup:
    """A text of many lines, whole, as for a `pre` element."""
    return Markup("\n").join(map(words.printable, text.split("\n")))


def _time(at: datetime | float, shape: str) -> str:
    return (at if isinstance(at, datetime) else datetime.fromtimestamp(at, UTC)).strftime(shape)


def _kind_choices(kinds: Iterable[str], chosen: str) -> list[tuple[str, str]]:
    return sorted((event_label(kind), kind) for kind in {*kinds, chosen} if kind)


def key(name: str) -> str:
    """An element's id that follows a user's name from one refresh to the next, and holds none of it."""
    return hashlib.blake2b(name.encode(errors="backslashreplace"), digest_size=8).hexdigest()


_ENVIRONMENT = Environment(
    loader=ChoiceLoader([PackageLoader("spareplan.web"), PackageLoader("spareplan.report")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=_as_text,
    auto_reload=False,
)
_ENVIRONMENT.globals.update(
    root="",
    version=spareplan.__version__,
    words=words,
    some=some,
    cells=weeks,
    ids_of=ids_of,
    kind_choices=_kind_choices,
    most_generations=history_charts.MOST_GENERATIONS,
    name_ranks=name_ranks,
    node_address=links.node_address,
    nodes_of=links.nodes_of,
    run_address=links.run_address,
    run_of=links.run_of,
    time_caveat=runs.time_caveat,
    time_rows=runs.time_rows,
    time_uses=runs.TIME_USES,
    trouble=TROUBLE,
    with_query=links.with_query,
)
_ENVIRONMENT.filters.update(
    age=_age,
    clock=partial(_time, shape="%b %d %H:%M:%S"),
    day=partial(_time, shape="%A, %b %d, %Y"),
    described=describe_event,
    event_label=event_label,
    grouped="{:,}".format,
    key=key,
    label=label,
    lines=_lines,
    prose=_prose,
    time_of_day=partial(_time, shape="%H:%M:%S"),
)
