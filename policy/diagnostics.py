"""The diagnostics u(t): one implementation for collection, imports and production."""

import math
import re
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from switchpoint.schemas.config import Mode
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import (
    Message,
    action_key,
    calls_of,
    parse_arguments,
    results_in,
    text_of,
)
from switchpoint.schemas.reply import Reply

Signals = dict[str, float | None]

BUILT_IN = (
    "repeat",
    "cycle",
    "uncertainty",
    "invalid",
    "tool_error",
    "unchanged",
    "pressure",
    "elapsed",
)
LONGEST_CYCLE = 4
MAX_SIGNALS = 64

_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")
_ERROR = re.compile(
    r"""\W*(?:(?:observation|result|output|tool|sql)\W+)?
    (?: (?:\w+\ ){0,2}?\w*(?:error|exception)\b(?!"\s*:\s*(?:null|false|0|""|\[\]))\s*["(:]
      | (?:error|failed|failure|invalid|traceback)\b(?!")
      | (?:return|exit)[\ _]?code\W+[1-9] )""",
    re.IGNORECASE | re.VERBOSE,
)
_TRACEBACK = "Traceback (most recent call last)"
_NO_RESULT: Signals = {"tool_error": 0.0, "unchanged": 0.0}


class Evidence:
    """What an episode has shown so far. Each method takes constant time in its length.

    For each step call `saw_request`, then `saw_reply`. A step's reply is known at its own
    checkpoint in both modes; its result is known there in `after_action` mode, and one
    checkpoint later in `proposal` mode.
    """

    def __init__(self, max_steps: int | None, scope: str | None = None) -> None:
        self.max_steps = max_steps
        self.scope = scope  # of the logprobs; fixed by the first that come, as scopes never pool
        self.primer = 0  # assistant turns in the first request
        self._replies: list[Signals] = []
        self._results: list[Signals] = [{}]  # [t] is what came between reply t and call t + 1
        self._actions: deque[str] = deque(maxlen=LONGEST_CYCLE)
        self._observation: list[str] | None = None
        self._own: set[str] = set()

    def saw_request(self, messages: Sequence[Message]) -> None:
        """Begin a step, reading the result of the previous one from its request."""
        if not self._replies:
            self.primer = sum(message.get("role") == "assistant" for message in messages)
            return
        results = results_in(messages)
        observation = [text_of(message) for message in results]
        failed = any(map(looks_failed, observation)) or any(m.get("is_error") for m in results)
        unchanged = bool(observation) and observation == self._observation
        _raise(self._results[-1], {"tool_error": float(failed), "unchanged": float(unchanged)})
        self._observation = observation

    def saw_reply(
        self,
        reply: Reply,
        tools: Sequence[Json] | None = None,
        own: Mapping[str, Any] | None = None,
    ) -> None:
        """`own` are signals that the agent read off the reply itself."""
        action = action_key(reply.message)
        repeat = bool(self._actions) and action == self._actions[-1]
        surprise = reply.surprise
        if surprise and self.scope is None:
            self.scope = surprise.scope
        share = (len(self._replies) + 1) / self.max_steps if self.max_steps else 0.0
        self._replies.append(
            {
                "repeat": float(repeat),
                "cycle": float(not repeat and action in self._actions),
                "uncertainty": (
                    -math.expm1(-surprise.nll)
                    if surprise and surprise.scope == self.scope
                    else None
                ),
                "invalid": float(not action or reply.cut_short or _bad_call(reply.message, tools)),
                "pressure": min(max(2 * share - 1, 0.0), 1.0),
                "elapsed": 1.0,
            }
        )
        self._results.append({})
        self._actions.append(action)
        if own:
            _raise(self._replies[-1], self._accept(own))

    def observe(self, signals: Mapping[str, Any]) -> None:
        """Add the agent's own signals. Within a step, the largest value of each counts."""
        _raise(self._results[-1], self._accept(signals))

    def _accept(self, signals: Mapping[str, Any]) -> Signals:
        for name in signals.keys() - self._own:
            if not _NAME.fullmatch(name) or name == "elapsed" or len(self._own) >= MAX_SIGNALS:
                raise ValueError(
                    f"observe({name}=...): use at most {MAX_SIGNALS} signals, named in lower-case "
                    "letters, digits and underscores; elapsed is not yours to set"
                )
            self._own.add(name)
        return {name: _checked(name, value) for name, value in signals.items()}

    def at(self, mode: Mode, checkpoint: int) -> Signals:
        """u(checkpoint). None is a missing value; an agent's own signal is absent when zero."""
        signals = _NO_RESULT | self._replies[checkpoint - 1]
        if mode == "proposal":
            return _raise(signals, self._results[checkpoint - 1])
        if checkpoint == 1:
            _raise(signals, self._results[0])
        return _raise(signals, self._results[checkpoint])

    def columns(self, steps: int) -> Json:
        """The `episodes` columns of an episode that made `steps` calls."""
        names = (*BUILT_IN, *sorted(self._own.difference(BUILT_IN)))
        replied = len(self._replies)

        def series(mode: Mode, count: int) -> list[Json]:
            rows = [self.at(mode, t) for t in range(1, count + 1)]
            return [{"name": n, "values": [row.get(n, 0.0) for row in rows]} for n in names]

        return {
            "primer": self.primer,
            "logprob_scope": self.scope,
            "after_action_signals": series("after_action", min(steps - 1, replied)),
            "proposal_signals": series("proposal", replied),
        }


def looks_failed(result: str) -> bool:
    """Whether a tool's result begins as an error message does, or holds a traceback."""
    return bool(_ERROR.match(result, 0, 200)) or _TRACEBACK in result[-4000:]


def _bad_call(message: Message, tools: Sequence[Json] | None) -> bool:
    """A call of an unknown tool, or with arguments that are broken or missing."""
    for name, text in calls_of(message):
        offered = next((t for t in tools or () if _definition(t).get("name") == name), None)
        if tools and offered is None:
            return True
        if offered and "custom" in offered:  # takes free text
            continue
        required = (_definition(offered or {}).get("parameters") or {}).get("required") or ()
        arguments = parse_arguments(text)
        if arguments is None or any(key not in arguments for key in required):
            return True
    return False


def _definition(tool: Json) -> Json:
    return tool.get("function") or tool.get("custom") or {}


def _checked(name: str, value: Any) -> float | None:
    if value is not None and not 0 <= (value := float(value)) < math.inf:
        raise ValueError(f"observe({name}={value}): a signal must be finite and not negative")
    return None if value is None else float(value)


def _raise(signals: Signals, others: Signals) -> Signals:
    """Raise each of `signals` to its value in `others`."""
    for name, value in others.items():
        held = signals.get(name)
        if held is None or (value is not None and value > held):
            signals[name] = value
    return signals
