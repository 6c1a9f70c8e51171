"""Plotly figures as plain data. The page's script adds the theme."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.text import safe

CHEAP, STRONG, WINDOW, GREY, FAINT = "#12a594", "#6366f1", "#f59e0b", "#8b93a1", "#8b93a133"
PALETTE = (STRONG, CHEAP, WINDOW, "#e5598c", "#3b9edb", "#a06cd5", "#7cab2e", "#c2703d", GREY)

Values = Iterable[Any]


def label(text: str) -> str:
    """Someone's text as a chart label. Plotly would otherwise read tags and links in it."""
    return html.escape(safe(text), quote=False)


def figure(traces: Sequence[Json], x: Json, y: Json, **layout: Any) -> Json:
    named = sum(bool(trace.get("name")) for trace in traces)
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y, "showlegend": named > 1} | layout}


def axis(title: str, **options: Any) -> Json:
    return {"title": {"text": title}} | options


def share_axis(title: str, **options: Any) -> Json:
    return axis(title, tickformat=".1~%", hoverformat=".1%", **options)


def line(x: Values, y: Values, colour: str, name: str = "", **style: Any) -> Json:
    return _trace(x, y, name) | {"mode": "lines", "line": {"color": colour, "width": 2} | style}


def guide(x: Values, y: Values, name: str = "") -> Json:
    """A dashed line to compare with."""
    return line(x, y, GREY, name, dash="dot", width=1.5) | {"hoverinfo": "skip"}


def dots(x: Values, y: Values, colour: str, name: str = "", /, **style: Any) -> Json:
    return _trace(x, y, name) | {
        "mode": "markers",
        "marker": {"color": colour, "size": 9} | style,
        "cliponaxis": False,
    }


def bars(x: Values, y: Values, colour: str, name: str = "") -> Json:
    return _trace(x, y, name) | {"type": "bar", "marker": {"color": colour}}


def whiskers(values: Values, lows: Values, highs: Values, colour: str) -> Json:
    """The `error_x` or `error_y` of a trace."""
    spans = list(zip(values, lows, highs, strict=True))
    return {
        "array": [high - value for value, _, high in spans],
        "arrayminus": [value - low for value, low, _ in spans],
        "color": colour,
        "thickness": 1.5,
        "width": 0,
    }


def upright(x: float, text: str) -> Json:
    """Layout options for a labelled vertical line."""
    place = {"xref": "x", "yref": "paper"}
    style = {"color": WINDOW, "width": 2, "dash": "dash"}
    return {
        "shapes": [{"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "line": style} | place],
        "annotations": [
            {"x": x, "y": 0.02, "text": text, "showarrow": False, "xanchor": "right"} | place
        ],
    }


def _trace(x: Values, y: Values, name: str) -> Json:
    return {"x": list(x), "y": list(y), "name": name, "showlegend": bool(name)}
