"""A simulated tool-calling world: support tickets, two LLMs and an overconfident decision model.

Each reply is a pure function of the request and the seed. The rates are made up: they exercise
the method and say nothing of real models.
"""

import math
import random
import re
from dataclasses import dataclass
from functools import lru_cache
from importlib import resources
from typing import Any

from switchpoint.agents.simulated.desk.agent import TOOLS, gold
from switchpoint.agents.simulated.project import settings
from switchpoint.agents.simulated.replies import Json, Reply

DECIDER, USELESS_DECIDER = "simulated-decider", "simulated-useless-decider"
MAX_STEPS = 20

_AUDITED = 0.1  # the share of tickets on which a wrong tag matters
_ODD = 0.2  # the share on which both Cheap and the decision model do worse throughout
_WRONG_ARGUMENT = {
    "strong": {"look_up": 0.02, "tag": 0.03, "refund": 0.005},
    "cheap": {"look_up": 0.06, "tag": 0.05, "refund": 0.007},
}
_CHEAP_GETS_STUCK = {False: 0.03, True: 0.15}  # at each part of a plain or an odd ticket
_CHEAP_RECOVERS, _CHEAP_GIVES_UP = 0.1, 0.3  # at each wasted step; it gives up after the third

# By point: the mean log-odds that the decision model knows the answer, and by how much its
# confidence overstates them. Where it does not know, it guesses.
_SKILL = {
    "stop": (9.0, 1.0),
    "tool": (7.0, 2.0),
    "look_up.source": (4.0, 1.0),
    "tag.label": (3.0, 0.5),
    "refund.method": (4.0, 4.0),
    "refund.in_full": (6.0, 3.0),
}
_SKILL_SPREAD, _ODD_PENALTY, _CONFIDENCE_NOISE = 3.0, 2.0, 0.5

_VALUES: dict[str, dict[str, list[Any]]] = {
    tool["function"]["name"]: {
        name: field.get("enum", [True, False])
        for name, field in tool["function"]["parameters"]["properties"].items()
        if field.get("type") != "string"
    }
    for tool in TOOLS
}
_TICKET = re.compile(r"ticket-\d+")
_DONE = re.compile(r"Part (\d+) is done")
_OPTION = re.compile(r"^([A-Z])\. ([^:\n]+)", re.MULTILINE)
_ARGUMENT = re.compile(r"The tool (\w+) .* argument (\w+)")
_STEP = re.compile(r"^Step (\d+):(.*?)(?=^Step|^# |\Z)", re.DOTALL | re.MULTILINE)


@lru_cache(maxsize=1 << 14)
def ticket(name: str) -> Json:
    """The task of this name: the calls that settle it, in order."""
    chance = random.Random(name)
    tools = ["open_ticket", *["look_up"] * chance.randint(2, 4), "tag"]
    tools += [
        tool for tool, share in (("refund", 0.7), ("write_note", 0.5)) if chance.random() < share
    ]
    plan = [
        {"tool": tool, "arguments": {k: chance.choice(v) for k, v in _VALUES[tool].items()}}
        for tool in tools
    ]
    return {
        "id": name,
        "prompt": f"Please settle {name}.",
        "features": {"parts": len(plan), "odd": chance.random() < _ODD},
        "plan": plan,
        "audited": chance.random() < _AUDITED,
    }


def make_tickets(**counts: int) -> list[Json]:
    """Tasks by split, as in `make_tickets(train=200, dev=100, test=100)`."""
    splits = [split for split, count in counts.items() for _ in range(count)]
    return [{**ticket(f"ticket-{i:05}"), "split": split} for i, split in enumerate(splits)]


def desk_settings(url: str, decider: str = DECIDER) -> Json:
    """The config of a support-desk project. A decision costs a twentieth of a Cheap call."""
    config = settings(url)
    small = {**config["cheap"], "model": decider, "price": {"call": 0.00005}}
    return {**config, "max_steps": MAX_STEPS, "decider": small}


def desk_agent_source() -> str:
    return resources.files(__package__).joinpath("agent.py").read_text(encoding="utf-8")


@dataclass(frozen=True)
class _Progress:
    task: Json
    done: int
    stalled: int  # errors since the last part was done
    seed: str

    @property
    def due(self) -> Json | None:
        return self.task["plan"][self.done] if self.done < len(self.task["plan"]) else None

    def chance(self, *topic: object) -> random.Random:
        return random.Random(f"{self.seed}/{self.task['id']}/{self.done}/{topic}")


@dataclass(frozen=True)
class Desk:
    """A `respond` function. A model plays the role that its name contains."""

    seed: int = 0

    def __call__(self, request: Json) -> Reply:
        model = request["model"]
        text = "\n".join(str(message.get("content")) for message in request["messages"])
        if "teacher" in model:
            return _window(text)
        if (name := _TICKET.search(text)) is None:
            return Reply("I am a simulated model, and only know how to settle tickets.")
        parts = list(_DONE.finditer(text))
        done, since = (int(parts[-1][1]), parts[-1].end()) if parts else (0, 0)
        progress = _Progress(
            ticket(name[0]), done, text.count("Error:", since), f"{self.seed}/{model}"
        )
        if "decider" in model:
            return _decide(progress, text[text.rindex("Question:") :], "useless" in model)
        return _cheap(progress) if "cheap" in model else _act(progress, "strong")


def _cheap(progress: _Progress) -> Reply:
    stuck = progress.chance("stuck").random() < _CHEAP_GETS_STUCK[progress.task["features"]["odd"]]
    chance = progress.chance("flounder", progress.stalled)
    if (
        not stuck
        or progress.due is None
        or (progress.stalled and chance.random() < _CHEAP_RECOVERS)
    ):
        return _act(progress, "cheap")
    if progress.stalled > 2 and chance.random() < _CHEAP_GIVES_UP:
        return Reply("I could not settle this ticket.", logprob=-1.0)
    name = chance.choice([n for n in ("open_ticket", "look_up") if n != progress.due["tool"]])
    arguments = {key: chance.choice(values) for key, values in _VALUES[name].items()}
    return Reply(calls=[(name, arguments)], logprob=round(-chance.uniform(0.15, 1.1), 4))


def _act(progress: _Progress, llm: str) -> Reply:
    chance = progress.chance("act", progress.stalled)
    logprob = round(-chance.expovariate(1 / 0.12), 4)
    if progress.due is None:
        return Reply("Your ticket is settled.", logprob=logprob)
    name, arguments = progress.due["tool"], dict(progress.due["arguments"])
    for key, right in progress.due["arguments"].items():
        if chance.random() < _WRONG_ARGUMENT[llm][name]:
            arguments[key] = chance.choice([v for v in _VALUES[name][key] if v != right])
    if name == "write_note":
        arguments["text"] = f"Settled after {progress.done} parts."
    return Reply(calls=[(name, arguments)], logprob=logprob)


def _decide(progress: _Progress, question: str, useless: bool) -> Reply:
    labels = {option: label for label, option in _OPTION.findall(question)}
    argument = _ARGUMENT.search(question)
    point = ".".join(argument.groups()) if argument else "stop" if "yes" in labels else "tool"
    chance = progress.chance(point, progress.stalled)
    skill, overstatement = _SKILL[point]
    odds = chance.gauss(skill - _ODD_PENALTY * progress.task["features"]["odd"], _SKILL_SPREAD)
    right = str(gold(progress.due).get(point)).lower()
    knows = chance.random() < _logistic(odds) and right in labels and not useless
    guess = chance.choice(sorted(labels))
    claimed = _logistic(odds + overstatement + chance.gauss(0, _CONFIDENCE_NOISE))
    alternatives = dict.fromkeys(labels.values(), (1 - claimed) / len(labels))
    top = labels[right if knows else guess]
    alternatives[top] += claimed
    return Reply(top, alternatives=alternatives)


def _window(prompt: str) -> Reply:
    """The teacher marks the two steps after the last part that Cheap got done."""
    steps = _STEP.findall(prompt.partition("\n# Strong")[0])
    start = max((int(number) for number, text in steps if _DONE.search(text)), default=0) + 1
    if start >= len(steps):
        return Reply('{"start": null, "end": null, "reason": "Cheap never visibly stalled."}')
    return Reply(f'{{"start": {start}, "end": {start + 1}, "reason": "Cheap stalls from here."}}')


def _logistic(odds: float) -> float:
    return 1 / (1 + math.exp(-odds))
