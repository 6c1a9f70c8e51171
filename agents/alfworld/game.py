"""The worker process that plays one game at a time. TextWorld is not thread-safe, and leaks."""

import functools
from typing import Any

import fast_downward
import textworld
from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
from textworld.envs.pddl import textgen
from textworld.logic import Rule

from switchpoint.agents.child import serve


class Player:
    def __init__(self) -> None:
        self._game: Any = None

    def __call__(self, request: dict[str, Any]) -> dict[str, Any]:
        if "game" in request:
            wanted = textworld.EnvInfos(won=True, admissible_commands=True)
            self._game = textworld.start(request["game"], wanted, wrappers=[AlfredDemangler()])
            state = self._game.reset()
        else:
            state, _, _ = self._game.step(request["command"])
        return {"text": state.feedback, "commands": state.admissible_commands, "won": state.won}


def skip_repeated_work() -> None:
    """Remember the results of three pure functions on which TextWorld spends most of its time.

    It translates a game's PDDL four times before the first step: to load and to reset, each once
    for play and once, optimised, for a planner that this agent never calls. At every step it
    parses the same few command templates and queries again.
    """
    translate = functools.lru_cache(maxsize=1)(fast_downward.pddl2sas)
    fast_downward.pddl2sas = lambda domain, problem, **_: translate(domain, problem)
    textgen._PARSER.parse = functools.cache(textgen._PARSER.parse)
    Rule.parse_conjunctive_query = functools.cache(Rule.parse_conjunctive_query)


if __name__ == "__main__":
    skip_repeated_work()
    serve(Player())
