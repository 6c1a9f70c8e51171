"""The switch that stops a run from buying, while letting the calls in flight land."""

import asyncio
from contextlib import suppress

from switchpoint.schemas.errors import Halt


class Brake:
    def __init__(self) -> None:
        self.halt: Halt | None = None
        self.pulled = asyncio.Event()
        self.in_flight = 0  # requests on the wire, over all endpoints

    def pull(self, halt: Halt) -> Halt:
        """Stop. The first cause is the one that counts, and is returned."""
        self.halt = self.halt or halt
        self.pulled.set()
        return Halt(self.halt.message, self.halt.kind)

    def release(self) -> None:
        self.halt = None
        self.pulled.clear()

    def check(self) -> None:
        if self.halt:
            raise self.pull(self.halt)

    async def sleep(self, seconds: float) -> None:
        """Wait, but raise `Halt` as soon as the run stops."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.pulled.wait(), seconds)
        self.check()
