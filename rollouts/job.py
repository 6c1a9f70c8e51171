"""An episode that is wanted, and what is already stored of it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from switchpoint.policy.handover import Style
from switchpoint.rollouts.control import Delegate, Route, SwitchAt
from switchpoint.rollouts.tape import Recorded
from switchpoint.schemas.config import Mode
from switchpoint.schemas.errors import Halt
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.setup import Setup, episode_key
from switchpoint.schemas.task import Task

Arm = Literal["cheap", "strong", "fork", "live"]


@dataclass(frozen=True, slots=True)
class Job:
    """A fork takes `kept` and `style`. A live run takes a `route`, a `delegate`, or both."""

    task: Task
    arm: Arm
    repeat: int = 0
    kept: int | None = None
    style: Style | None = None
    route: Route | None = None
    delegate: Delegate | None = None

    @property
    def policy(self) -> str | None:
        """The `policy` column of a live episode."""
        return "+".join(part.id for part in (self.route, self.delegate) if part) or None

    @property
    def roles(self) -> tuple[str, ...]:
        """The endpoints that this job is sure to call, barring replay."""
        return {"fork": ("strong",), "live": ()}.get(self.arm, (self.arm,))

    def key(self, setup: Setup) -> str:
        variant = {"fork": (self.kept, self.style), "live": (self.policy,)}.get(self.arm, ())
        version = setup.version_of(self.arm)
        return episode_key(self.task.digest, self.arm, version, self.repeat, *variant)

    def route_in(self, mode: Mode) -> Route | None:
        if self.arm != "fork":
            return self.route
        assert self.kept is not None and self.style
        return SwitchAt(self.kept + (mode == "proposal"), self.style)


@dataclass(slots=True)
class Work:
    """A job with its history: all that a worker on another machine needs to run it."""

    job: Job
    key: str
    ended: int = 0  # times that it has ended with no outcome
    last_reason: str | None = None
    stored: list[Json] = field(default_factory=list)  # its own calls, to resume from
    borrowed: list[Recorded] = field(default_factory=list)  # a fork's prefix


@dataclass(slots=True)
class Bundle:
    """Work that is admitted together, such as the two arms of a pair."""

    works: list[Work]
    begun: bool  # money has been spent on it


@dataclass(slots=True)
class Shard:
    number: int
    setup: Setup
    bundles: list[Bundle]
    usual_cost: float | None = None  # of one bundle, where the lake can tell


@dataclass(slots=True)
class Tally:
    """What came of some jobs."""

    endings: Counter[tuple[str, str, str | None]] = field(default_factory=Counter)
    examples: dict[tuple[str, str], str] = field(default_factory=dict)  # by arm and reason
    halt: Halt | None = None  # why the rest were not run

    @property
    def episodes(self) -> int:
        """How many ended; `endings` counts them by arm, ending and reason."""
        return self.endings.total()

    def add(self, other: "Tally") -> None:
        self.endings += other.endings
        self.examples = other.examples | self.examples
        if self.halt is None or (other.halt and self.halt.planned):
            self.halt = other.halt
