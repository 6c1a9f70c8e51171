"""A client that times out and asks again gets the reply that is already paid for."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from aiohttp import web

from switchpoint.schemas.reply import Reply

_MOST_UNCLAIMED = 256


@dataclass(eq=False, slots=True)
class _Call:
    asker: web.BaseRequest
    done: asyncio.Event = field(default_factory=asyncio.Event)
    reply: Reply | None = None

    @property
    def abandoned(self) -> bool:
        return self.asker.transport is None or self.asker.transport.is_closing()


class Retries:
    """Equal requests from clients that are all still waiting stay separate calls."""

    def __init__(self) -> None:
        self._in_flight: dict[int, list[_Call]] = {}
        self._unclaimed: dict[int, Reply] = {}

    async def once(
        self, key: int, asker: web.BaseRequest, ask: Callable[[], Awaitable[Reply | None]]
    ) -> Reply | None:
        """The reply to the request whose hash is `key`: an abandoned one, else a new one."""
        if reply := self._unclaimed.pop(key, None):
            return reply
        if earlier := next((c for c in self._in_flight.get(key, ()) if c.abandoned), None):
            earlier.asker = asker
            await earlier.done.wait()
            if earlier.reply:
                return earlier.reply
        call = _Call(asker)
        self._in_flight.setdefault(key, []).append(call)
        try:
            call.reply = await ask()
            return call.reply
        finally:
            self._finish(key, call)

    def _finish(self, key: int, call: _Call) -> None:
        call.done.set()
        self._in_flight[key].remove(call)
        if not self._in_flight[key]:
            del self._in_flight[key]
        if call.reply and call.abandoned:
            self._unclaimed[key] = call.reply
            if len(self._unclaimed) > _MOST_UNCLAIMED:
                del self._unclaimed[next(iter(self._unclaimed))]
