"""Tasks of the simulated world: find a parcel that has passed through several depots."""

import random
import re
from dataclasses import dataclass

from switchpoint.agents.simulated.replies import Json

MAX_STEPS = 16
SERVICES = ("local", "national", "overseas")

_TOWNS = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Oak", "Rowan", "Yew")
_DEPOTS = [f"{town}-{number}" for town in _TOWNS for number in range(10, 100)]
_PROMPT = re.compile(
    r"Find parcel (\S+), sent by (\w+) service from (\w+-\d+)\. Its label is (smudged|clear)\."
)


@dataclass(frozen=True)
class Parcel:
    """What a model can learn from a task's prompt."""

    name: str
    service: str
    origin: str
    smudged: bool

    @property
    def prompt(self) -> str:
        label = "smudged" if self.smudged else "clear"
        return (
            f"Find parcel {self.name}, sent by {self.service} service from {self.origin}. "
            f"Its label is {label}."
        )


def read_parcel(text: str) -> Parcel | None:
    """The parcel whose prompt stands somewhere in `text`."""
    found = _PROMPT.search(text)
    return Parcel(found[1], found[2], found[3], found[4] == "smudged") if found else None


def make_tasks(count: int, seed: int = 0) -> list[Json]:
    """Rows of a task file. A larger `count` adds tasks and changes none."""
    return [_task(number, random.Random(f"{seed}/{number}")) for number in range(count)]


def _task(number: int, chance: random.Random) -> Json:
    route = chance.sample(_DEPOTS, chance.randint(3, 8))
    parcel = Parcel(f"P{number:04}", chance.choice(SERVICES), route[0], chance.random() < 0.35)
    return {
        "id": f"parcel-{number:04}",
        "prompt": parcel.prompt,
        "features": {"depots": len(route), "service": parcel.service, "smudged": parcel.smudged},
        "route": route,
    }
