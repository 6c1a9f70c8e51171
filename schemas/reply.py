"""A model's reply, as read from the raw response."""

from dataclasses import dataclass, field
from typing import Any, Literal

from switchpoint.schemas.messages import Message

Scope = Literal["action", "output"]


@dataclass(slots=True)
class Usage:
    """Tokens of one call. `cached` and `cache_write` lie within `input`, `reasoning` in `output`.

    When `estimated`, the server reported none, and `input` and `output` are cautious guesses.
    """

    input: int = 0
    output: int = 0
    cached: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    estimated: bool = False


@dataclass(slots=True)
class Surprise:
    """The mean negative log-probability of `tokens` tokens: the action's, or the whole output's."""

    nll: float
    scope: Scope
    tokens: int
    floored: int = 0  # tokens whose log-probability was a marker such as -9999


@dataclass(slots=True)
class Reply:
    """One response. With `fault` set it was paid for but must not reach the agent."""

    raw: bytes  # the response body as it came
    message: Message
    usage: Usage = field(default_factory=Usage)
    role: str = ""  # cheap, strong, teacher, decider or side:NAME
    finish_reason: str | None = None
    cut_short: bool = False  # the token limit ended it, whatever `finish_reason` says
    logprobs: list[dict[str, Any]] | None = None  # choices[0].logprobs.content
    surprise: Surprise | None = None
    served_model: str | None = None
    fingerprint: str | None = None
    seconds: float | None = None
    fault: str | None = None
