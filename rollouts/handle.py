"""The model handle: all that an agent sees of Switchpoint."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from switchpoint.rollouts.control import Inspector
from switchpoint.rollouts.episode import Episode
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message
from switchpoint.schemas.reply import Reply

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

T = TypeVar("T")


class Model:
    """The handle of an async agent."""

    def __init__(self, episode: Episode, side: str | None = None) -> None:
        self.episode = episode
        self._side = side

    async def chat(self, messages: Sequence[Message], **params: Any) -> Message:
        """OpenAI messages in, the assistant's message out. `params` are such as `tools`."""
        return (await self.complete({"messages": messages, **params})).message

    async def complete(self, request: Json) -> Reply:
        """A whole request body in; out, the reply with its `raw` response and who gave it."""
        if self._side is not None:
            return await self.episode.side(self._side, request)
        reply = await self.episode.complete(request)
        assert reply
        return reply

    def observe(self, **signals: float | None) -> None:
        """Report the environment's own non-negative signals for the current step."""
        self.episode.observe(signals)

    def inspect(self, read: Inspector) -> None:
        """Have `read(message)` give signals for each reply, before a proposal is accepted."""
        self.episode.inspector = read

    def side(self, name: str) -> "Model":
        """The handle of the config's [side.NAME], for calls that are not the agent's steps."""
        return Model(self.episode, name)

    def openai(self) -> "AsyncOpenAI":
        """A real openai client whose chat completions go through this handle."""
        from switchpoint.rollouts.sdk import async_client

        return async_client(self.complete)


class PlainModel:
    """The handle of a plain function, which runs in a thread of its own."""

    def __init__(self, model: Model, loop: asyncio.AbstractEventLoop) -> None:
        self.episode = model.episode
        self._model = model
        self._loop = loop

    def chat(self, messages: Sequence[Message], **params: Any) -> Message:
        return self._wait(self._model.chat(messages, **params))

    def complete(self, request: Json) -> Reply:
        return self._wait(self._model.complete(request))

    def observe(self, **signals: float | None) -> None:
        self._model.observe(**signals)

    def inspect(self, read: Inspector) -> None:
        self._model.inspect(read)

    def side(self, name: str) -> "PlainModel":
        return PlainModel(self._model.side(name), self._loop)

    def openai(self) -> "OpenAI":
        from switchpoint.rollouts.sdk import plain_client

        return plain_client(self.complete)

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()
