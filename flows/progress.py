"""Done, spend and time left: a bar on a terminal, and a line a minute in a log."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from switchpoint.stages.session import Session

BAR_SECONDS = 0.25
LINE_SECONDS = 60.0


class Meter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._stage = ""
        self._began = time.monotonic()

    def read(self) -> str | None:
        """The figures of the stage under way, or None if there is none."""
        progress = self._session.progress
        if progress.stage != self._stage:
            self._stage, self._began = progress.stage, time.monotonic()
        if not progress.stage:
            return None
        done, total = progress.done, progress.total
        parts = [f"{done:,}/{total:,}" if total else f"{done:,}"]
        parts.append(f"spent {self._session.purse.spent:,.4f}".rstrip("0").rstrip("."))
        if total and 0 < done < total:
            left = (time.monotonic() - self._began) * (total - done) / done
            parts.append(f"about {timedelta(seconds=round(left))} left")
        return ", ".join(parts)


async def show_progress(session: Session, report: Callable[[str], None]) -> None:
    """Run until cancelled. `report` gets the line, whether or not there is a bar."""
    meter, reported = Meter(session), time.monotonic()
    console = Console(stderr=True)
    live = Live(console=console, auto_refresh=False, transient=True)
    visible = console.is_terminal

    def make_room(record: logging.LogRecord) -> bool:
        live.update("", refresh=True)
        console.file.write("\r")
        return True

    if visible:
        live.start()
        logging.getLogger("switchpoint").addFilter(make_room)
    try:
        while True:
            figures = meter.read()
            if visible:
                live.update(_bar(session, figures) if figures else "", refresh=True)
            if figures and time.monotonic() - reported >= LINE_SECONDS:
                reported, line = time.monotonic(), f"{session.progress.stage}: {figures}"
                report(line)
                if not visible:
                    print(line, file=sys.stderr, flush=True)
            await asyncio.sleep(BAR_SECONDS)
    finally:
        logging.getLogger("switchpoint").removeFilter(make_room)
        live.stop()


def _bar(session: Session, figures: str) -> Table:
    progress = session.progress
    row = Table.grid(padding=(0, 1))
    bar = ProgressBar(progress.total or None, progress.done, width=24)
    row.add_row(Text(progress.stage, style="bold"), bar, Text(figures, no_wrap=True))
    return row
