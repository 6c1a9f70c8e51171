"""A probability for each option, read from the logprobs of the decision model's first token."""

import math
import string
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from switchpoint.policy.choices import Question
from switchpoint.schemas.cascade import Asking
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message, describe, text_of
from switchpoint.schemas.reply import Reply

Ask = Callable[[Json], Awaitable[Reply]]

_LABELS = string.ascii_uppercase
_AROUND_LABEL = string.whitespace + "().:*\"'`▁Ġ"  # the last two are tokenizers' spaces
_HINT_CHARS = 200
_CUT = "\n[...]\n"
_DIGITS = 9  # of a confidence; the rest is a server's arithmetic noise
_MASS_SLACK = 1.05  # some servers round their logprobs


class NoConfidence(Exception):
    """The reply gives no probabilities. The message says why."""


@dataclass(frozen=True)
class Belief:
    """The options' probabilities. `covered` is the least mass that a reply put on their labels."""

    probabilities: dict[str, float]
    covered: float

    @property
    def option(self) -> str:
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def confidence(self) -> float:
        return min(round(self.probabilities[self.option], _DIGITS), 1.0)


def transcript(messages: Sequence[Message], limit: int) -> str:
    """The conversation as plain text, so that any chat template can carry it."""
    turns = [
        f"{m.get('role')}: {describe(m) if m.get('role') == 'assistant' else text_of(m)}"
        for m in messages
    ]
    text = "\n".join(turns)
    if len(text) <= limit:
        return text
    head = limit // 3  # the task stands first, and the state last
    return text[:head] + _CUT + text[head + len(_CUT) - limit :]


def only_text(messages: Sequence[Message]) -> bool:
    """Whether a transcript shows all that the LLM would see: no image, sound or file."""
    parts = (p for m in messages if isinstance(m.get("content"), list) for p in m["content"])
    return all(not isinstance(part, dict) or "text" in part for part in parts)


@dataclass(frozen=True)
class Decider:
    """Puts questions about one conversation to the decision model."""

    ask: Ask
    asking: Asking
    context: str

    async def believe(self, question: Question) -> Belief:
        """The mean over evenly spaced rotations of the options. Raises `NoConfidence`."""
        options, orders = question.options, min(self.asking.orders, len(question.options))
        starts = [turn * len(options) // orders for turn in range(orders)]
        beliefs = [await self._rank(question, options[i:] + options[:i]) for i in starts]
        mean = {o: sum(b.probabilities[o] for b in beliefs) / orders for o in options}
        return Belief(mean, min(belief.covered for belief in beliefs))

    async def _rank(self, question: Question, options: tuple[str, ...]) -> Belief:
        """Too many options for one call go into heats, and the heats' winners into a final.

        The final sets the odds between winners, and a heat each option's odds to its winner.
        """
        count = math.ceil(len(options) / self.asking.top_logprobs)
        if count == 1:
            return await self._once(question, options)
        heats = [await self._once(question, options[i::count]) for i in range(count)]
        final = await self._rank(question, tuple(heat.option for heat in heats))
        weights = {
            option: final.probabilities[heat.option] * p / heat.probabilities[heat.option]
            for heat in heats
            for option, p in heat.probabilities.items()
        }
        return Belief(_normalised(weights), min(belief.covered for belief in (*heats, final)))

    async def _once(self, question: Question, options: tuple[str, ...]) -> Belief:
        if len(options) == 1:
            return Belief({options[0]: 1.0}, 1.0)
        reply = await self.ask(self._request(question, options))
        belief = read_belief(reply.logprobs, options)
        if belief.covered < self.asking.min_coverage:
            raise NoConfidence("its first token is not an option's letter")
        return belief

    def _request(self, question: Question, options: tuple[str, ...]) -> Json:
        lines = [self.context, "", f"Question: {question.text}"]
        for label, option in zip(_LABELS, options, strict=False):
            hint = question.hints.get(option, "")[:_HINT_CHARS]
            lines.append(" ".join(f"{label}. {option}{': ' if hint else ''}{hint}".split()))
        lines.append("Answer with the letter of the best option, and nothing else.")
        return {
            "messages": [{"role": "user", "content": "\n".join(lines)}],
            "max_tokens": 1,
            "logprobs": True,
            "top_logprobs": self.asking.top_logprobs,
        }


def read_belief(logprobs: list[Json] | None, options: Sequence[str]) -> Belief:
    """Sum each label's spellings. A label that is not listed gets the most it could have had."""
    listed = _first_token(logprobs)
    if sum(p for _, p in listed) > _MASS_SLACK:
        raise NoConfidence("its logprobs add up to more than 1")
    by_label = dict(zip(_LABELS, options, strict=False))
    mass: dict[str, float] = {}
    for token, probability in listed:
        if (option := by_label.get(token.strip(_AROUND_LABEL).upper())) is not None:
            mass[option] = mass.get(option, 0.0) + probability
    if not (covered := sum(mass.values())):
        raise NoConfidence("its first token is not an option's letter")
    unlisted = max(1 - sum(p for _, p in listed), 0.0) / max(len(options) - len(mass), 1)
    ceiling = min(unlisted, *(p for _, p in listed))
    # Listed options come first, so that they win a tie.
    weights = mass | {option: ceiling for option in options if option not in mass}
    return Belief(_normalised(weights), min(covered, 1.0))


def _first_token(logprobs: list[Json] | None) -> list[tuple[str, float]]:
    """The alternatives of the first token that is not blank, with their probabilities."""
    if not logprobs:
        raise NoConfidence("it returns no logprobs")
    first = next((entry for entry in logprobs if str(entry.get("token")).strip()), logprobs[0])
    alternatives = first.get("top_logprobs")
    if not alternatives or not isinstance(alternatives, list):
        # A sampled token alone cannot tell certainty from a server that reports 0 for everything.
        raise NoConfidence("it returns no top_logprobs")
    return [_alternative(entry) for entry in alternatives]


def _alternative(entry: Any) -> tuple[str, float]:
    if not isinstance(entry, dict):
        raise NoConfidence("its logprobs are malformed")
    logprob = entry.get("logprob")
    if logprob is None:  # how -inf arrives in JSON
        return str(entry.get("token")), 0.0
    if not isinstance(logprob, int | float) or not logprob <= 1e-6:
        raise NoConfidence("its logprobs are not logarithms of probabilities")
    return str(entry.get("token")), math.exp(logprob)


def _normalised(weights: dict[str, float]) -> dict[str, float]:
    total = sum(weights.values())
    return {option: weight / total for option, weight in weights.items()}
