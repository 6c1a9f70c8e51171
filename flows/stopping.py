"""What stops a run from outside: a signal, the time given by --until, or a cancel in Prefect."""

import asyncio
import logging
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta, tzinfo
from types import FrameType

from switchpoint.schemas.errors import Halt, UserError

log = logging.getLogger("switchpoint")

LEAD_SECONDS = 30.0  # buying stops this long before --until, so that calls in flight land in time
_ECHO_SECONDS = 1.0  # wrappers such as `timeout` deliver one signal twice
_TICK = 0.05
_CLOCK = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?")


def deadline(until: str | datetime, start: datetime, zone: tzinfo | None = None) -> datetime:
    """`until` as a moment. A clock time is its first occurrence after `start`, by default local."""
    if isinstance(until, str) and (clock := _CLOCK.fullmatch(until.strip())):
        hour, minute, second = (int(part or 0) for part in clock.groups())
        wall = start.astimezone(zone).replace(tzinfo=None)
        moment = wall.replace(hour=hour, minute=minute, second=second, microsecond=0)
        until = moment if moment > wall else moment + timedelta(days=1)
    elif isinstance(until, str):
        try:
            if ":" not in until:
                raise ValueError(until)
            until = datetime.fromisoformat(until)
        except ValueError:
            raise UserError(
                f"--until {until!r} is not a time such as 07:00 or 2027-01-31T07:00"
            ) from None
    return until.replace(tzinfo=zone) if zone and not until.tzinfo else until.astimezone(zone)


class Stopper:
    """Collects requests to stop, from any thread, and passes them on to the session.

    With `parent`, the death of that parent process is a request too.
    """

    def __init__(self, until: datetime | None = None, parent: int | None = None) -> None:
        self._parent = parent
        self._until = until
        self._stop_at = None
        if until:
            left = until.timestamp() - time.time()
            self._stop_at = until.timestamp() - min(LEAD_SECONDS, max(left, 0) / 4)
        self._requested: Halt | None = None
        self._interrupts: list[float] = []

    @property
    def halt(self) -> Halt | None:
        """Why nothing more may be bought, if so."""
        if not self._requested and self._stop_at is not None and time.time() >= self._stop_at:
            message = f"stopped for --until {self._until:%H:%M}; a later run goes on from here"
            return Halt(message, "until")
        return self._requested

    def request(self, cause: str) -> None:
        self._requested = self._requested or Halt(f"{cause}; a later run goes on from here")

    def interrupt(self, name: str) -> None:
        """The first lets calls in flight land, the second drops them, and the third exits."""
        if self._interrupts and time.monotonic() - self._interrupts[-1] < _ECHO_SECONDS:
            return
        self._interrupts.append(time.monotonic())
        self.request(f"stopped by {name}")
        if len(self._interrupts) > 2:
            os._exit(130)  # as safe as kill -9: the journal has every paid reply

    async def relay(self, stop: Callable[[Halt], None]) -> None:
        """Call `stop` once for each request, until cancelled."""
        told = 0
        while True:
            if self._parent is not None and os.getppid() != self._parent:
                self.request("the process that started this run is gone")
            if (halt := self.halt) and halt.kind == "until":
                stop(halt)  # again and again: a later stage may have released the brake
            elif halt and told < max(len(self._interrupts), 1):
                if not told and self._interrupts:
                    log.warning("stopping once the calls in flight land; repeat to drop them")
                told += 1
                stop(halt)
            await asyncio.sleep(_TICK)

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Take over the signals, from Prefect too: its handler would drop calls in flight."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def handle(number: int, frame: FrameType | None) -> None:
            self.interrupt("Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name)

        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # not under nohup
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
