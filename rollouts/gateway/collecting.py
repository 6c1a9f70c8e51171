"""The gateway in collection: each attempt's model handle behind a private loopback URL."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from urllib.parse import quote

from aiohttp import web

from switchpoint.rollouts.control import EpisodeOver
from switchpoint.rollouts.gateway.listener import listening, other_operation, read_body, split_path
from switchpoint.rollouts.gateway.retries import Retries
from switchpoint.rollouts.gateway.wire import Rejection, answered_by, parse_chat, reply_response
from switchpoint.rollouts.handle import Model

# What the model and the lake see for that name, so that a path in a message defeats no replay.
_ANY_FOLDER = b"switchpoint-attempt0"


@dataclass
class Line:
    """One attempt's connection to its handle."""

    model: Model
    address: str
    folder: bytes  # the random name of the attempt's own folder
    takes_steps: bool = True
    steps: int = 0  # requests that reached the handle, side calls apart
    rejection: Rejection | None = None  # the last
    ending: BaseException | None = None  # what the handle raised; an agent cannot swallow it
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    retries: Retries = field(default_factory=Retries)

    @property
    def base_url(self) -> str:
        return f"{self.address}/v1"

    def side_url(self, name: str) -> str:
        return f"{self.address}/side/{quote(name, safe='')}/v1"

    async def answer(self, request: web.BaseRequest, side: str | None) -> web.Response:
        if side is None and not self.takes_steps:
            raise Rejection(403, "not_a_step", "the agent has ended; a grader uses a side URL")
        chat = parse_chat((await read_body(request)).replace(self.folder, _ANY_FOLDER))
        model = self.model if side is None else self.model.side(side)
        self.steps += side is None
        try:
            key = hash((side, chat.body))
            reply = await self.retries.once(key, request, lambda: model.complete(chat.request))
        except (EpisodeOver, Exception) as error:
            self.ending = self.ending or error
            self.ended.set()
            raise Rejection(400, "episode_over", "the episode is over") from None
        assert reply
        body = reply.raw.replace(_ANY_FOLDER, self.folder)
        return reply_response(chat, body, answered_by(reply.role, reply.served_model))


class Gateway:
    def __init__(self) -> None:
        self.address = ""
        self._lines: dict[str, Line] = {}

    @contextmanager
    def connect(self, model: Model, folder: str) -> Iterator[Line]:
        """A line whose URL holds a secret, so that no other local program can spend through it."""
        secret = secrets.token_hex(16)
        line = self._lines[secret] = Line(model, f"{self.address}/{secret}", folder.encode())
        try:
            yield line
        finally:
            del self._lines[secret]

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        line = self._lines.get(request.path.split("/")[1])
        if line is None:
            raise Rejection(404, "no_episode", "no episode is running at this URL")
        base, operation = split_path(request)
        side = base[2] if len(base) == 3 and base[1] == "side" else None
        try:
            if (response := other_operation(request, operation)) is not None:
                return response
            return await line.answer(request, side)
        except Rejection as rejection:
            line.rejection = rejection
            raise


@asynccontextmanager
async def open_gateway() -> AsyncIterator[Gateway]:
    gateway = Gateway()
    async with listening(gateway.handle) as gateway.address:
        yield gateway
