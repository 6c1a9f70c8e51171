"""Time every command and Python entry point; those that read a lake, on lakes of growing size."""

import inspect
import re
import shutil
import sys
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from lakes import make_lake, prompt_of, respond
from measure import Failed, Measured, measure
from work import Work, beside_a_policy, on_a_lake, with_no_lake

import switchpoint
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.cli import COMMANDS
from switchpoint.terminal import say, table

STEPS = 25

Size = int | None  # the steps in the lake; None for work that is timed once


class Timings:
    """Work whose name begins with one of `skip` is left out."""

    def __init__(self, skip: list[str]) -> None:
        self.skip = tuple(skip)
        self.measured: dict[Size, dict[str, Measured | None]] = {}  # None where it failed

    def take(self, size: Size, folder: Path, works: Iterable[Work]) -> None:
        rows = self.measured.setdefault(size, {})
        for work in (work for work in works if not work.name.startswith(self.skip)):
            try:
                run = rows[work.name] = measure(work.command, folder, work.until)
                told = f"{run.seconds:.2f} s, {run.cpu:.2f} s of CPU, {run.peak_mb:,.0f} MB"
            except Failed as failure:
                rows[work.name], told = None, str(failure)
            _note(size, f"{work.name}: {told}")

    def show(self) -> None:
        lakes = {size: rows for size, rows in self.measured.items() if size}
        once = self.measured.get(None, {})
        table(["", "s", "MB"], [[name, *_cells(once, name)] for name in once], "Timed once")
        columns = [f"{size:,}: {unit}" for size in lakes for unit in ("s", "MB")]
        runs = list(lakes.values())
        rows = [
            [name, *(x for lake in runs for x in _cells(lake, name)), _ratio(runs[-2:], name)]
            for name in next(iter(runs), ())
        ]
        title = "Wall-clock time and peak memory. The ratio is of the last two lakes' times"
        table(["steps in the lake", *columns, "ratio"], rows, title)
        if missing := self._missing():
            say(f"Not timed: {', '.join(missing)}")

    def failures(self) -> int:
        return sum(run is None for rows in self.measured.values() for run in rows.values())

    def _missing(self) -> list[str]:
        """Of the package's own lists of its commands and public functions."""
        functions = [n for n in switchpoint.__all__ if inspect.isfunction(getattr(switchpoint, n))]
        timed = {re.split("[ ,]", name)[0] for rows in self.measured.values() for name in rows}
        return [name for name in (*COMMANDS, *(f"{n}()" for n in functions)) if name not in timed]


def time_commands(folder: Path, sizes: list[int], skip: list[str]) -> None:
    """`sizes` are in steps. The tables are printed even if the run is cut short."""
    timings, project = Timings(skip), folder / "commands"
    try:
        with with_no_lake(_emptied(folder / "no-lake")) as works:
            timings.take(None, folder / "no-lake", works)
        with simulated_server(respond) as server:
            server.ledger = deque(maxlen=0)  # it would keep a million requests
            for size in sizes:
                began = time.perf_counter()
                make_lake(_emptied(project), size // (2 * STEPS), STEPS, server.url)
                _note(size, f"the lake was made in {time.perf_counter() - began:.0f} s")
                timings.take(size, project, on_a_lake(project))
                if size == sizes[0]:
                    timings.take(None, project, beside_a_policy(prompt_of(0, STEPS)))
    finally:
        timings.show()
    if timings.failures():
        raise SystemExit(f"Failed: {timings.failures()}. Their errors are above.")


def _emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def _note(size: Size, text: str) -> None:
    print(f"{size:,} steps, {text}" if size else text, file=sys.stderr, flush=True)


def _cells(rows: dict[str, Measured | None], name: str) -> list[object]:
    if run := rows.get(name):
        return [round(run.seconds, 2), round(run.peak_mb)]
    return ["failed" if name in rows else None, None]


def _ratio(lakes: list[dict[str, Measured | None]], name: str) -> float | None:
    runs = [lake.get(name) for lake in lakes]
    return round(runs[1].seconds / runs[0].seconds, 1) if len(runs) == 2 and all(runs) else None
