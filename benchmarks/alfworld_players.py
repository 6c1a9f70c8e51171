"""Scripted ALFWorld players, to stand behind a loopback endpoint. None of them is a model.

Each finds its game by a number in the prompt, and works from the game's stored expert plan.
"""

import json
import random
import re
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from alfworld.agents.utils.misc import Demangler

from switchpoint.agents.simulated.replies import Reply

WEAK_SLIP = 0.13  # the chance, at each step of the plan, of getting lost for good
STRONG_SLIP = 0.02
_NUMBER = re.compile(r"\(game (\d+)\)")


def expert_plan(game: Path) -> list[str] | None:
    """The game's walkthrough, in the names that a player sees. Some games have none."""
    stored = json.loads(game.read_bytes())
    if not stored.get("walkthrough"):
        return None
    ids = set(re.findall(r"\w+_bar_\w+", stored["pddl_problem"].lower()))
    names = Demangler(game_infos={name: SimpleNamespace(id=name) for name in ids})
    return [
        " ".join(names.demangle_alfred_name(w) if w in ids else w for w in command.split())
        for command in stored["walkthrough"]
    ]


@dataclass
class Players:
    """A respond function. The request's model name picks the player."""

    plans: list[list[str]]

    def __call__(self, request: dict[str, Any]) -> Reply:
        messages, player = request["messages"], request["model"].removeprefix("scripted-")
        game = int(_NUMBER.findall(" ".join(message["content"] for message in messages))[0])
        if player == "teacher":
            return self._window(game)
        played = [message["content"] for message in messages if message["role"] == "assistant"]
        if player == "expert":
            return Reply(self.plans[game][len(played)])
        options = re.findall(r"^- (.+)$", messages[-1]["content"], re.MULTILINE)
        done = _progress(self.plans[game], played)
        noise = random.Random(f"{player} {game} {len(played)}").expovariate(1.0)
        if (len(played) if player == "weak" else done) >= self._slip(player, game):
            return Reply(_lost(game, len(played), options), logprob=-0.3 * noise)
        return Reply(_next_command(self.plans[game], done, options), logprob=-0.15 * noise)

    def _slip(self, player: str, game: int) -> float:
        """How many commands of the plan the player gets through."""
        rng = random.Random(f"{player} {game}")
        chance = WEAK_SLIP if player == "weak" else STRONG_SLIP
        slips = (step for step in range(len(self.plans[game])) if rng.random() < chance)
        return next(slips, float("inf"))

    def _window(self, game: int) -> Reply:
        slip = self._slip("weak", game)
        start, end = (None, None) if slip == float("inf") else (slip + 1, slip + 3)
        return Reply(json.dumps({"start": start, "end": end, "reason": "It got lost here."}))


def _progress(plan: list[str], played: list[str]) -> int:
    """How much of the plan is done, counted to its last command that was not a walk."""
    done = 0
    for command in played:
        if (index := _next_deed(plan, done)) < len(plan) and command == plan[index]:
            done = index + 1
    return done


def _next_deed(plan: list[str], done: int) -> int:
    deeds = (index for index in range(done, len(plan)) if not plan[index].startswith("go to"))
    return next(deeds, len(plan))


def _next_command(plan: list[str], done: int, options: list[str]) -> str:
    """The plan's next deed, or else the walk to where it is done."""
    index = _next_deed(plan, done)
    if index < len(plan) and plan[index] in options:
        return plan[index]
    return next((step for step in reversed(plan[:index]) if step.startswith("go to")), "look")


def _lost(game: int, step: int, options: list[str]) -> str:
    """By game: it stares, paces between two places, wanders, or names no command."""
    walks = [option for option in options if option.startswith("go to")] or ["look"]
    wander = random.Random(f"{game} {step}").choice(walks)
    return ["look", walks[0], wander, "Let me look again at my inventory."][game % 4]
