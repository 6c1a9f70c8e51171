"""What a section of the report is made of. All text here is plain; the template escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.text import figure


@dataclass
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    """The first cell of a row names it, and the others are figures."""


@dataclass
class Bar:
    label: str
    count: int
    share: float
    note: str = ""
    tone: str = "plain"


@dataclass
class Panel:
    title: str
    caption: str = ""
    chart: Json | None = None
    table: Table | None = None
    bars: Sequence[Bar] = ()
    ab: dict[str, int] | None = None
    wide: bool = False


@dataclass
class Tile:
    label: str
    value: str
    note: str = ""
    tone: str = "plain"


@dataclass
class Section:
    id: str
    title: str
    finding: str
    """What the section shows, in a sentence."""
    panels: Sequence[Panel] = ()
    tiles: Sequence[Tile] = ()
    notes: list[str] = field(default_factory=list)


def percent(share: float) -> str:
    return f"{share:.1%}"


def money(amount: float | None) -> str:
    """An amount in the unit of the configured prices."""
    if amount is None:
        return "no price"
    return f"{amount:,.2f}" if abs(amount) >= 1 else figure(amount, 3)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
