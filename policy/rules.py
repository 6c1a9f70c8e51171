"""When to hand off. Plain Python, and constant work a step however long the episode.

A diagnostic that is missing at a checkpoint counts as 0, and a missing task feature takes its
training mean, both as in fitting.
"""

import hashlib
import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from typing import Any

from switchpoint.policy.features import encode, linear
from switchpoint.schemas.policy import FADE, Candidate, Mix, Score, Scored, Tacit
from switchpoint.schemas.task import Task

Signals = Mapping[str, float | None]
Decide = Callable[[int, Signals], bool]


class PolicyRoute:
    """A candidate or a policy as the route of an episode."""

    def __init__(self, candidate: Candidate) -> None:
        self.candidate = candidate
        self.id = candidate.id
        self.style = candidate.style
        self.permanent = candidate.permanent
        self._signals = candidate.signals

    def start(self, task: Task) -> Decide:
        """The decision for one episode. Ask it once at each checkpoint, in order, from 0."""
        rule = self.candidate.rule
        if isinstance(rule, Mix):
            to_strong = draw(task.id) < rule.share
            return lambda checkpoint, signals: to_strong
        if isinstance(rule, Tacit):
            return self._tacit(rule, task)
        return self._scored(rule, task)

    def _tacit(self, rule: Tacit, task: Task) -> Decide:
        columns = self.candidate.columns
        incidence = 0.5 + 0.5 * math.tanh(linear(rule.gamma, columns, task.features) / 2)
        location = linear(rule.beta, columns, task.features)
        risk = 0.0

        def decide(checkpoint: int, signals: Signals) -> bool:
            nonlocal risk
            risk += sum(weight * (signals.get(name) or 0.0) for name, weight in rule.w.items())
            if risk <= 0:
                return False
            z = (math.log(risk) - location) / rule.s
            return incidence * math.erfc(-z / math.sqrt(2)) / 2 >= rule.alpha

        return decide

    def _scored(self, rule: Scored, task: Task) -> Decide:
        columns = self.candidate.columns
        x = dict(zip([c.name for c in columns], encode(columns, task.features), strict=True))
        firsts = [score.first for score in rule.scores]
        total, recent = dict.fromkeys(self._signals, 0.0), dict.fromkeys(self._signals, 0.0)

        def decide(checkpoint: int, signals: Signals) -> bool:
            latest = {name: signals.get(name) or 0.0 for name in total}
            for name, value in latest.items():
                total[name] += value
                recent[name] = FADE * recent[name] + value
            score = rule.scores[max(bisect_right(firsts, checkpoint) - 1, 0)]
            if checkpoint < score.first or (score.last is not None and checkpoint > score.last):
                return False
            return bool(score_at(score, checkpoint, x, total, recent, latest) >= rule.threshold)

        return decide


def score_at(
    score: Score,
    checkpoint: Any,
    x: Mapping[str, Any],
    total: Mapping[str, Any],
    recent: Mapping[str, Any],
    latest: Mapping[str, Any],
) -> Any:
    """The score, on numbers in production and on whole arrays in evaluation, to the same bits."""
    value = score.intercept + score.slope * checkpoint
    terms = (score.task, x), (score.total, total), (score.recent, recent), (score.latest, latest)
    for weights, values in terms:
        for name in sorted(weights):
            if weights[name]:
                value = value + weights[name] * values[name]
    return value


def draw(text: str, purpose: str = "mix") -> float:
    """A stable number in [0, 1) for a task's id, unrelated to its split or to other purposes."""
    digest = hashlib.sha256(f"{purpose}:{text}".encode(errors="replace")).digest()
    return int.from_bytes(digest[:6]) / 2**48
