"""How many calls an endpoint gets at once, adapted to what it will take."""

import asyncio
import time
from collections import deque


class Limiter:
    """A semaphore whose size falls on overload and climbs back with each answer.

    If `cautious`, it lets one call through until the first answer, so that a wrong key or model
    costs one call rather than a burst.
    """

    def __init__(self, ceiling: int, cautious: bool) -> None:
        self.ceiling = ceiling
        self.size = 1.0 if cautious else float(ceiling)
        self.resume_at = 0.0  # monotonic time until which the endpoint is left alone
        self._cautious = cautious
        self._taken = 0
        self._shrunk_at = 0.0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def acquire(self) -> None:
        if self._taken + 1 <= self.size and not self._waiting:
            self._taken += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self._taken -= 1
        self._admit()

    def answered(self) -> None:
        self.size = self.ceiling if self._cautious else min(self.size + 0.25, self.ceiling)
        self._cautious = False

    def overloaded(self, sent_at: float) -> None:
        """Shrink, once for all the calls that were out together."""
        if sent_at > self._shrunk_at:
            self._shrunk_at = time.monotonic()
            self.size = max(min(self.size, self._taken) * 0.6, 1.0)

    def pause(self, seconds: float) -> None:
        self.resume_at = max(self.resume_at, time.monotonic() + seconds)

    def _admit(self) -> None:
        while self._waiting and self._taken + 1 <= self.size:
            if not (turn := self._waiting.popleft()).done():
                self._taken += 1
                turn.set_result(None)
