"""A stored episode, rebuilt for reading."""

from dataclasses import dataclass

from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message


@dataclass(slots=True)
class Call:
    """One model call of a step."""

    number: int  # the `call` column of the `steps` view
    messages: list[Message]
    params: Json  # the rest of the agent's request, such as `tools`
    reply: Message
    note: Json | None  # what the handle attached, such as a typed choice


@dataclass(slots=True)
class Step:
    """One step: a single call, or several that were in flight together."""

    number: int
    role: str
    action: str  # the reply's text and tool calls, without reasoning
    reasoning: str | None
    observation: str | None  # what the next request showed; None after the last step
    calls: list[Call]


@dataclass(slots=True)
class Trajectory:
    """An episode's paid steps. A fork's start after the `kept` steps that it replayed."""

    key: str
    opening: list[Message]  # the messages of the first request
    steps: list[Step]
