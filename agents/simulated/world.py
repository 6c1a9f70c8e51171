"""Simulated Cheap and Strong. Each reply is a pure function of the request and the seed.

Cheap loses its way at some depots and then flounders; it also has harmless slips, so one bad
step proves nothing. Strong seldom errs, but every wasted step in the history that it inherits
may mislead it. The rates are made up: they exercise the method and say nothing of real models.
"""

import random
import re
from dataclasses import dataclass

from switchpoint.agents.simulated.replies import Json, Raw, Reply
from switchpoint.agents.simulated.tasks import Parcel, read_parcel
from switchpoint.agents.simulated.teacher import mark_window

CHEAP, STRONG, TEACHER = "simulated-cheap", "simulated-strong", "simulated-teacher"

# Chances at each depot, by service. A smudged label multiplies the first two.
_CHEAP_GETS_STUCK = {"local": 0.04, "national": 0.09, "overseas": 0.15}
_STRONG_ERRS = {"local": 0.005, "national": 0.015, "overseas": 0.04}
_SMUDGE_FACTOR = 1.8
_CHEAP_SLIPS = 0.08
# Chances at each wasted step.
_CHEAP_RECOVERS = 0.04
_CHEAP_GIVES_UP = 0.12
_STRONG_IS_MISLED = 0.05

_LEAD = re.compile(r"parcel (was sent on to|is held at) (\w+-\d+)")


@dataclass(frozen=True)
class _Search:
    """How far a history has come."""

    parcel: Parcel
    trail: list[str]  # the depots known so far; the last is the next to ask
    found: bool
    wasted: int  # steps that brought nothing new
    stalled: int  # those of them since the last news
    seed: str

    def chance(self, *topic: object) -> random.Random:
        return random.Random(f"{self.seed}/{self.parcel.name}/{len(self.trail)}/{topic}")

    def happens(self, probability: float, *topic: object) -> bool:
        return self.chance(*topic).random() < probability

    def rate(self, by_service: dict[str, float]) -> float:
        return by_service[self.parcel.service] * (_SMUDGE_FACTOR if self.parcel.smudged else 1)


@dataclass(frozen=True)
class World:
    """A `respond` function. A model plays the role that its name contains."""

    seed: int = 0

    def __call__(self, request: Json) -> Reply | Raw:
        model = request["model"]
        if "teacher" in model:
            return mark_window(request)
        if "cheap" not in model and "strong" not in model:
            error = {"message": f"The model {model} does not exist.", "code": "model_not_found"}
            return Raw(404, {"error": error})
        search = _read(request["messages"], f"{self.seed}/{model}/{request.get('seed')}")
        if search is None:
            return Reply("I am a simulated model, and only know how to find parcels.")
        return _cheap(search) if "cheap" in model else _strong(search)


def _read(messages: list[Json], seed: str) -> _Search | None:
    texts = [str(message.get("content")) for message in messages]
    parcel = read_parcel("\n".join(texts))
    if parcel is None:
        return None
    trail, found, wasted, stalled = [parcel.origin], False, 0, 0
    for message, text in zip(messages, texts, strict=True):
        if message["role"] == "assistant":
            stalled += 1
        for verb, depot in _LEAD.findall(text):
            arrived = verb == "is held at"
            if depot not in trail or (arrived and not found):
                trail += [] if arrived else [depot]
                found, wasted, stalled = arrived, wasted + max(stalled - 1, 0), 0
    return _Search(parcel, trail, found, wasted + stalled, stalled, seed)


def _cheap(search: _Search) -> Reply:
    if search.found:
        return _onward(search)
    if search.happens(search.rate(_CHEAP_GETS_STUCK), "stuck"):
        if search.stalled and search.happens(_CHEAP_RECOVERS, "recovers", search.stalled):
            return _onward(search)
        if search.stalled > 2 and search.happens(_CHEAP_GIVES_UP, "gives up", search.stalled):
            return _act("report", search.trail[0], -1.2)
        return _blunder(search)
    if not search.stalled and search.happens(_CHEAP_SLIPS, "slips"):
        return _blunder(search)
    return _onward(search)


def _strong(search: _Search) -> Reply:
    misled = search.stalled and search.happens(1 - (1 - _STRONG_IS_MISLED) ** search.wasted)
    if not search.found and (misled or search.happens(search.rate(_STRONG_ERRS), "errs")):
        return _act("report", search.trail[0], -0.3)
    return _onward(search)


def _onward(search: _Search) -> Reply:
    logprob = -search.chance("calm", search.stalled).expovariate(1 / 0.12)
    return _act("report" if search.found else "ask", search.trail[-1], logprob)


def _blunder(search: _Search) -> Reply:
    chance = search.chance("blunder", search.stalled)
    logprob = -chance.uniform(0.15, 1.1)
    kind = chance.choices(["go back", "misspell", "break the JSON"], weights=[5, 3, 2])[0]
    if kind == "go back" and len(search.trail) > 1:
        return _act("ask", search.trail[-2], logprob)
    if kind == "break the JSON":
        return Reply(calls=[("ask", f'{{"depot": {search.trail[-1]}')], logprob=logprob)
    return _act("ask", search.trail[-1][:-1], logprob)


def _act(tool: str, depot: str, logprob: float) -> Reply:
    return Reply(calls=[(tool, {"depot": depot})], logprob=round(logprob, 4))
