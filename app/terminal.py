"""Terminal output. Whatever is printed through here stays text: no markup, no escape codes."""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from switchpoint.schemas.text import figure, safe

Result = TypeVar("Result")

_PIPED_WIDTH = 160


def console(stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: object = "", style: str = "") -> None:
    console().print(Text(safe(text), style=style), soft_wrap=True)


def warn(text: object, label: str = "warning") -> None:
    line = Text.assemble((f"{label}: ", "bold red" if label == "error" else "yellow"), safe(text))
    console(stderr=True).print(line, soft_wrap=True)


def cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 100 else figure(value)
    return f"{value:,}" if type(value) is int else safe(value)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    rows = list(rows)
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(columns):
        numeric = any(type(row[index]) in (int, float) for row in rows)
        grid.add_column(Text(safe(name)), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(cell(value)) for value in row))
    if title:
        say(f"\n{title}", "bold")
    console().print(grid)


def print_json(value: Any) -> None:
    text = to_json(value, indent=2, inf_nan_mode="null", fallback=str, ensure_ascii=True)
    print(text.decode())


def emit(args: argparse.Namespace, result: Result, render: Callable[[Result], None]) -> None:
    """Print a command's result: as JSON under --json, else through `render`."""
    if args.json:
        print_json(result)
    else:
        render(result)
