"""The model handle: all that an agent sees of Switchpoint."""

import asyncio
import re
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from switchpoint.policy import choices
from switchpoint.rollouts.control import Inspector
from switchpoint.rollouts.episode import Episode
from switchpoint.rollouts.request import NOTE
from switchpoint.schemas import jsontext
from switchpoint.schemas.errors import UserError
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

    async def chat(
        self, messages: Sequence[Message], *, gold: Mapping[str, Any] | None = None, **params: Any
    ) -> Message:
        """OpenAI messages in, the assistant's message out. `params` are such as `tools`.

        `gold` gives the right option by decision point, as in `{"tool": "refund"}`. Gold labels
        are stored for fitting thresholds, and no model sees them.
        """
        if gold is not None and not isinstance(gold, Mapping):
            raise UserError(
                'chat(gold=...): give options by decision point, as in {"tool": "look"}'
            )
        note = {NOTE: {"gold": dict(gold)}} if gold else {}
        return (await self.complete({"messages": messages, **params, **note})).message

    async def choose(
        self,
        point: str,
        messages: Sequence[Message],
        options: Iterable[str],
        gold: str | None = None,
        *,
        question: str | None = None,
        **params: Any,
    ) -> str:
        """One of `options`, chosen in one step. `point` names this kind of choice.

        A reply that names no option counts as `invalid`, and gives the one spelled most like it.
        A lone option is returned with no step.
        """
        asked = choices.typed_question(point, options, question)
        if len(asked.options) == 1:
            await asyncio.sleep(0)  # a loop of forced moves must still meet its deadline
            return asked.options[0]
        note = {"choice": choices.note_of(asked), "gold": {} if gold is None else {point: gold}}
        request = {"messages": choices.with_question(_plain(messages), asked), **params, NOTE: note}
        reply = (await self.complete(request)).message
        if (option := choices.option_in(reply, asked.options)) is not None:
            return option
        if self._side is None:
            self.observe(invalid=1.0)
        return choices.nearest_option(reply, asked.options)

    async def confirm(
        self,
        point: str,
        messages: Sequence[Message],
        question: str,
        gold: bool | None = None,
        **params: Any,
    ) -> bool:
        """The answer to a yes/no question."""
        label = None if gold is None else choices.YES if gold else choices.NO
        options = (choices.NO, choices.YES)  # a reply like neither gives the first
        chosen = await self.choose(point, messages, options, label, question=question, **params)
        return chosen == choices.YES

    async def span(
        self,
        point: str,
        messages: Sequence[Message],
        pattern: str | re.Pattern[str],
        gold: str | None = None,
        **params: Any,
    ) -> str | None:
        """One of the conversation's matches of `pattern`, copied exactly; None if it has none."""
        spans = choices.spans_in(_plain(messages), pattern)
        return await self.choose(point, messages, spans, gold, **params) if spans else None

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

    def choose(
        self,
        point: str,
        messages: Sequence[Message],
        options: Iterable[str],
        gold: str | None = None,
        **params: Any,
    ) -> str:
        return self._wait(self._model.choose(point, messages, options, gold, **params))

    def confirm(
        self,
        point: str,
        messages: Sequence[Message],
        question: str,
        gold: bool | None = None,
        **params: Any,
    ) -> bool:
        return self._wait(self._model.confirm(point, messages, question, gold, **params))

    def span(
        self,
        point: str,
        messages: Sequence[Message],
        pattern: str | re.Pattern[str],
        gold: str | None = None,
        **params: Any,
    ) -> str | None:
        return self._wait(self._model.span(point, messages, pattern, gold, **params))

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


def _plain(messages: Sequence[Message]) -> list[Message]:
    """The messages as dicts: an agent's history may hold the openai package's own objects."""
    return [m if isinstance(m, dict) else jsontext.loads(jsontext.dumps(m)) for m in messages]
