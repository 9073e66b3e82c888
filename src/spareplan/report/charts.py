"""Charts as inline SVG. No user's text goes into one: names stand in the page's captions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from markupsafe import Markup

from spareplan.system.units import DAY, HOUR, MINUTE, WEEK

# Okabe and Ito's colours, each with its own dashes, so that lines differ in grey print too.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
_DASHES = [[1, 0], [7, 3], [2, 2], [9, 3, 2, 3], [4, 4], [12, 4]]
_INK = "#3d4652"
_CONFIG = {
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "axis": {
        "titlePadding": 10,
        "gridColor": "#eceef1",
        "labelColor": _INK,
        "labelFontSize": 11,
        "titleColor": _INK,
        "titleFontSize": 12,
    },
    "legend": {"labelColor": _INK, "labelFontSize": 12},
}
_LEGEND = {
    "title": None,
    "orient": "top",
    "symbolType": "stroke",
    "symbolSize": 500,
    "labelLimit": 320,
    "columnPadding": 30,
}
_TEXT = {"type": "text", "color": _INK, "fontSize": 11}
_WIDTH, _NARROW_WIDTH = 660, 230
MOST_LINES = len(_COLOURS)
TIME_TICKS = (
    (10, "10 s"),
    (30, "30 s"),
    (MINUTE, "1 min"),
    (2 * MINUTE, "2 min"),
    (5 * MINUTE, "5 min"),
    (15 * MINUTE, "15 min"),
    (30 * MINUTE, "30 min"),
    (HOUR, "1 h"),
    (3 * HOUR, "3 h"),
    (8 * HOUR, "8 h"),
    (DAY, "1 d"),
    (3 * DAY, "3 d"),
    (WEEK, "1 week"),
    (30 * DAY, "30 d"),
)

_Spec = dict[str, Any]
"""A piece of Vega-Lite."""


@dataclass(frozen=True)
class Line:
    """One named series of a line chart."""

    name: str
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Bar:
    """One bar of a bar chart, and the text at its end."""

    name: str
    value: float
    text: str


@dataclass(frozen=True)
class Axis:
    """A chart's axis: its title, scale and ticks."""

    title: str
    format: str = ",~r"
    log: bool = False
    whole: bool = False
    zero: bool = False
    ticks: Sequence[tuple[float, str]] = ()
    tick_count: int = 8


@dataclass(frozen=True)
class ChartMark:
    """A labelled rule across the chart when it has one coordinate, and a labelled dot when it has both."""

    label: str
    x: float | None = None
    y: float | None = None


def line_chart(
    lines: Sequence[Line],
    x: Axis,
    y: Axis,
    marks: Sequence[ChartMark] = (),
    *,
    shape: Literal["linear", "step-after"] = "linear",
    narrow: bool = False,
) -> Markup:
    """A `narrow` one fits a phone at the full size of its text, and has fewer ticks."""
    if narrow:
        x = replace(x, tick_count=4, ticks=x.ticks[:: math.ceil(len(x.ticks) / 4) or 1])
    names = [line.name for line in lines]
    rows = [{"line": line.name, "x": a, "y": b} for line in lines for a, b in line.points]
    legend = _LEGEND | (
        {"columns": 2 if max(map(len, names), default=0) < 15 else 1, "columnPadding": 10} if narrow else {}
    )
    by_line = {"field": "line", "type": "nominal", "legend": legend if len(lines) > 1 else None}
    across, up = _position("x", x, _scale(x, nice=False)), _position("y", y, _scale(y, nice=True))
    curves = _layer(
        rows,
        {"type": "line", "interpolate": shape, "strokeWidth": 1.8, "aria": False},
        x=across,
        y=up,
        color={**by_line, "scale": {"domain": names, "range": _COLOURS}},
        strokeDash={**by_line, "scale": {"domain": names, "range": _DASHES}},
    )
    xs = [math.log(row[0]) if x.log else row[0] for line in lines for row in line.points] or [0.0]
    margin = min(xs) + (max(xs) - min(xs)) / 10
    left_edge = math.exp(margin) if x.log else margin
    layers = [layer for mark in marks for layer in _marked(mark, across, up, left_edge, narrow)]
    return _svg([curves, *layers], height=230, width=_NARROW_WIDTH if narrow else _WIDTH)


def bar_chart(bars: Sequence[Bar], x: Axis) -> Markup:
    """Bars that lie across the page, in this order, each with its text at its end."""
    rows = [{"name": bar.name, "x": bar.value, "text": bar.text} for bar in bars]
    most = max((bar.value for bar in bars), default=0.0) or 1.0
    across = _position("x", x, {"domain": [0, 1.2 * most]})
    labels = {"labelLimit": 220, "labelPadding": 8, "ticks": False}
    down = {"field": "name", "type": "nominal", "title": None, "sort": None, "axis": labels}
    drawn = _layer(rows, {"type": "bar", "color": _COLOURS[0], "size": 16, "aria": False}, x=across, y=down)
    beside = {**_TEXT, "align": "left", "dx": 5, "aria": False}
    texts = _layer(rows, beside, x=across, y=down, text={"field": "text", "type": "nominal"})
    return _svg([drawn, texts], height=28 * len(bars), width=560)


def _layer(rows: Sequence[object], mark: _Spec, **encoding: _Spec) -> _Spec:
    return {"data": {"values": rows}, "mark": mark, "encoding": encoding}


def _svg(layers: list[_Spec], *, height: int, width: int) -> Markup:
    import vl_convert

    padding = {"left": 16, "top": 5, "right": 12, "bottom": 5}
    chart = {"layer": layers, "width": width, "height": height, "padding": padding, "config": _CONFIG}
    return Markup(vl_convert.vegalite_to_svg(chart, allowed_base_urls=[]))


def _position(field: str, axis: Axis, scale: _Spec) -> _Spec:
    return {"field": field, "type": "quantitative", "title": axis.title, "scale": scale, "axis": _ticks(axis)}


def _scale(axis: Axis, *, nice: bool) -> _Spec:
    return {"type": "log", "nice": False} if axis.log else {"zero": axis.zero, "nice": nice}


def _ticks(axis: Axis) -> _Spec:
    if axis.ticks:
        labels = "".join(f"datum.value == {value!r} ? '{label}' : " for value, label in axis.ticks)
        return {"values": [value for value, _ in axis.ticks], "labelExpr": labels + "''"}
    return {"format": axis.format, "tickCount": axis.tick_count} | ({"tickMinStep": 1} if axis.whole else {})


def _marked(mark: ChartMark, across: _Spec, up: _Spec, left_edge: float, narrow: bool) -> list[_Spec]:
    at = [{"x": mark.x, "y": mark.y}]
    rule = {"type": "rule", "color": _INK, "strokeDash": [3, 3]}

    def label(dx: int, dy: int, align: str, x: _Spec, y: _Spec) -> _Spec:
        return _layer(at, {**_TEXT, "align": align, "dx": dx, "dy": dy, "text": mark.label}, x=x, y=y)

    if mark.y is None:
        return [_layer(at, rule, x=across), label(5, 0, "left", across, {"value": 6})]
    if mark.x is None:
        # In a narrow chart, the label of a dot on the rule would run into one at its left end.
        dx, dy, align, x = (-4, 10, "right", _NARROW_WIDTH) if narrow else (4, -7, "left", 0)
        return [_layer(at, rule, y=up), label(dx, dy, align, {"value": x}, up)]
    dot = {"type": "point", "color": _INK, "filled": True, "size": 55, "opacity": 1}
    offset = (9, 3, "left") if mark.x < left_edge else (0, -12, "center")
    return [_layer(at, dot, x=across, y=up), label(*offset, across, up)]
