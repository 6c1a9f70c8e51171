"""What steers an episode from outside, and how an episode is cut short."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from switchpoint.policy.handover import Style
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message
from switchpoint.schemas.reply import Reply
from switchpoint.schemas.task import Task

Ask = Callable[[Json], Awaitable[Reply]]
Decide = Callable[[int, Mapping[str, float | None]], bool]
Inspector = Callable[[Message], Mapping[str, float | None]]
Ending = Literal["success", "failure", "no_outcome"]


class Route(Protocol):
    """A handoff rule."""

    @property
    def id(self) -> str: ...

    @property
    def style(self) -> Style: ...

    @property
    def permanent(self) -> bool:
        """False for step deferral, where Strong answers one step and Cheap goes on."""

    def start(self, task: Task) -> Decide:
        """One episode's decisions: asked at checkpoint 0, with no signals, then at 1, 2, ..."""


class Delegate(Protocol):
    """Something that may answer a step in the LLM's place."""

    @property
    def id(self) -> str: ...

    async def answer(self, request: Json, llm: str, ask: Ask) -> Message | None:
        """The step's reply, or None to leave it to `llm`. `ask` calls the decision model."""


@dataclass(frozen=True)
class SwitchAt:
    """The route of a fork: hand off at one checkpoint, whatever the signals."""

    checkpoint: int
    style: Style
    permanent: bool = True

    @property
    def id(self) -> str:
        return f"switch-at-{self.checkpoint}-{self.style}"

    def start(self, task: Task) -> Decide:
        return lambda checkpoint, signals: checkpoint >= self.checkpoint


class EpisodeOver(BaseException):
    """Unwinds the agent. It is no `Exception`, so an agent's own error handling lets it pass."""

    def __init__(self, ending: Ending, reason: str, detail: str | None = None) -> None:
        super().__init__(ending, reason, detail)
        self.ending: Ending = ending
        self.reason = reason
        self.detail = detail


RESTART = "restart"  # the reason with which an agent is unwound to be called again on Strong
HALTED = "halted"  # the run stopped: the episode is neither stored nor counted
MISMATCH = "replay_mismatch"
