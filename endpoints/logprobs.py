"""From a reply's token log-probabilities to the surprise of its action."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import Any

from switchpoint.schemas.messages import Message, calls_of, written_action
from switchpoint.schemas.reply import Scope, Surprise

FLOOR = -20.0  # -9999 and null mark a token as too unlikely to report, and would swamp a mean
_ROUNDING = 1e-3


def surprise_of(message: Message, entries: list[dict[str, Any]]) -> Surprise | None:
    """None where the values cannot be log-probabilities, or only feign certainty."""
    try:
        values = [entry["logprob"] for entry in entries]
        if None in values:
            values = [FLOOR if value is None else value for value in values]
        if max(values) > _ROUNDING or feigns_certainty(values):  # positive values are logits
            return None
        span = _action_span(message, [entry.get("token") or "" for entry in entries])
    except (KeyError, TypeError, ValueError):
        return None
    scope: Scope = "action" if span else "output"
    values = values[span] if span else values
    floored = 0
    if min(values) <= FLOOR:
        floored = sum(value <= FLOOR for value in values)
        values = [max(value, FLOOR) for value in values]
    return Surprise(max(0.0, -sum(values) / len(values)), scope, len(values), floored)


def feigns_certainty(values: list[float]) -> bool:
    """With speculative decoding, llama.cpp reports exactly 0 for all tokens but the first."""
    return len(values) >= 8 and not any(values[1:])


def _action_span(message: Message, tokens: list[str]) -> slice | None:
    """The tokens that spell the action. Servers differ in whether they list them at all."""
    text = "".join(tokens)
    answer = text.rfind("</think>") + 1
    if calls := calls_of(message):
        name, arguments = calls[0]
        start, end = text.rfind(name, answer), len(text)
        if len(calls) > 1 or name in arguments:
            start = text.find(name, answer)
        if "{" not in text[start:] and "<" not in text[start:]:  # only a mention in the prose
            return None
    else:
        action = written_action(message)
        start = text.rfind(action, answer)
        end = start + len(action)
    if start < 0 or start >= end:
        return None
    if start == 0 and end == len(text):
        return slice(None)
    ends = list(accumulate(map(len, tokens)))
    return slice(bisect_right(ends, start), bisect_left(ends, end) + 1)
