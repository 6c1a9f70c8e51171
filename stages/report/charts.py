"""Chart.js figures as plain data. The page's script adds the theme, marks and tick names."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.text import safe

CHEAP, STRONG, WINDOW, GREY, FAINT = "#12a594", "#6366f1", "#f59e0b", "#8b93a1", "#8b93a133"
DECIDER = "#e5598c"
PALETTE = (STRONG, CHEAP, WINDOW, DECIDER, "#3b9edb", "#a06cd5", "#7cab2e", "#c2703d", "#d63c3c")

Values = Iterable[Any]


def figure(
    series: Sequence[Json], x: Json, y: Json, height: int = 290, marks: Sequence[Json] = ()
) -> Json:
    """Earlier series lie on top of later ones, and the named ones make the legend."""
    return {"datasets": series, "scales": {"x": x, "y": y}, "height": height, "marks": marks}


def axis(title: str, **options: Any) -> Json:
    return {"title": {"text": title, "display": bool(title)}} | options


def share_axis(title: str, **options: Any) -> Json:
    return axis(
        title, ticks={"format": {"style": "percent", "minimumFractionDigits": 0}}, **options
    )


def named_axis(title: str, names: Mapping[int, str], **options: Any) -> Json:
    """An axis with a tick at each of these places, and no other."""
    return axis(title, names={str(at): safe(name) for at, name in names.items()}, **options)


def dots(
    x: Values,
    y: Values,
    colour: str,
    name: str = "",
    *,
    notes: Iterable[str] = (),
    filled: Iterable[bool] = (),
    radius: float = 4.5,
) -> Json:
    """`notes` head the dots' tooltips. All dots are filled unless `filled` says otherwise."""
    series: Json = _series(x, y, colour, name)
    series |= {"pointRadius": radius, "borderWidth": 1.5}
    for point, note in zip(series["data"], notes, strict=False):
        point["note"] = safe(note)
    if fills := [colour if solid else "transparent" for solid in filled]:
        series["pointBackgroundColor"] = fills
    return series


def joined(series: Json) -> Json:
    """Dots with a line through them."""
    return series | {"showLine": True, "borderWidth": 2}


def line(x: Values, y: Values, colour: str, name: str = "", **style: Any) -> Json:
    return joined(_series(x, y, colour, name)) | {"pointRadius": 0, "pointStyle": "line"} | style


def guide(x: Values, y: Values, name: str = "") -> Json:
    """A dotted line to compare with."""
    return line(x, y, GREY, name, borderDash=[3, 3], borderWidth=1.5)


def whiskers(places: Values, lows: Values, highs: Values, *, across: bool = False) -> Json:
    """An interval at each place, as one line with gaps."""
    along = [at for place in places for at in (place, place, place)]
    ends = [end for low, high in zip(lows, highs, strict=True) for end in (low, high, None)]
    x, y = (ends, along) if across else (along, ends)
    return line(x, y, STRONG, borderWidth=1.5)


def bars(x: Values, y: Values, colour: str, name: str = "", **style: Any) -> Json:
    shape = {"type": "bar", "borderRadius": 2, "maxBarThickness": 44, "pointStyle": "rect"}
    return _series(x, y, colour, name) | shape | style


def upright(x: float, text: str) -> Json:
    """A mark: a labelled vertical line."""
    return {"axis": "x", "at": x, "text": text, "colour": WINDOW}


def caption(x: float, y: float, text: str) -> Json:
    """A mark: words above a point."""
    return {"x": x, "y": y, "text": text}


def _series(x: Values, y: Values, colour: str, name: str) -> Json:
    data = [{"x": across, "y": up} for across, up in zip(x, y, strict=True)]
    return {"label": safe(name), "data": data, "backgroundColor": colour, "borderColor": colour}
