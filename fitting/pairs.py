"""The pairs of one split as arrays, and the checkpoint at which each rule would hand off."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from switchpoint.fitting.likelihood import Floats, Parameters
from switchpoint.fitting.naming import design
from switchpoint.fitting.sample import Flags, Ints, Sample
from switchpoint.policy.features import Features
from switchpoint.policy.rules import score_at
from switchpoint.schemas.config import Mode
from switchpoint.schemas.model import INTERCEPT, Column
from switchpoint.schemas.policy import FADE, Scored, Tacit


class Arm(NamedTuple):
    """Success and cost, a pair along the last axis."""

    success: Floats
    cost: Floats


@dataclass(frozen=True)
class Pairs:
    """n pairs. Tables are (n, width): a column for each checkpoint, from 0 (before any call)."""

    mode: Mode
    sample: Sample
    cheap: Arm
    strong: Arm
    strong_steps: Floats
    checkpoints: Ints
    """The last checkpoint of each Cheap episode."""
    paid: Floats
    """What Cheap has cost by each checkpoint, a discarded proposal included."""
    latest: dict[str, Floats]
    """u(t) by diagnostic; 0 where missing. `elapsed` may be left out, being 1 a step."""
    columns: tuple[Column, ...]
    x: Floats
    """(n, columns)."""
    features: Sequence[Features] = ()
    """Needed only for a rule that has other columns, such as last night's policy."""

    def __len__(self) -> int:
        return len(self.checkpoints)

    @property
    def width(self) -> int:
        """The number of columns, which also stands for "never" among checkpoints."""
        return int(self.paid.shape[1])

    @cached_property
    def total(self) -> dict[str, Floats]:
        """U(t) by diagnostic."""
        return {name: values.cumsum(axis=1) for name, values in self.latest.items()}

    @cached_property
    def recent(self) -> dict[str, Floats]:
        """Sums of u that fade with age, by diagnostic."""
        faded = {name: values.copy() for name, values in self.latest.items()}
        for values in faded.values():
            for checkpoint in range(1, self.width):
                values[:, checkpoint] += FADE * values[:, checkpoint - 1]
        return faded

    @cached_property
    def reached(self) -> Flags:
        return np.asarray(np.arange(self.width) <= self.checkpoints[:, None])

    def kept(self, checkpoint: Any) -> Any:
        """The number of Cheap's steps that stay after a handoff at this checkpoint."""
        return np.maximum(checkpoint - (self.mode == "proposal"), 0)

    def encoded(self, columns: Sequence[Column]) -> Floats:
        if not columns or tuple(columns) == self.columns:
            return self.x[:, : len(columns)]
        return design(columns, self.features)


def peaks(rule: Tacit | Scored, columns: Sequence[Column], pairs: Pairs) -> Floats:
    """The highest score so far at each checkpoint; −∞ until the rule could first fire."""
    x, names = pairs.encoded(columns), [column.name for column in columns]
    scores = (
        _q(rule, x, names, pairs) if isinstance(rule, Tacit) else _linear(rule, x, names, pairs)
    )
    return np.maximum.accumulate(np.where(pairs.reached, scores, -np.inf), axis=1)


def first_reaching(peak: Floats, threshold: float) -> Ints:
    """The checkpoint of each pair's handoff, or `width` for none."""
    return np.asarray(np.count_nonzero(peak < threshold, axis=1))


def threshold_of(rule: Tacit | Scored) -> float:
    return rule.alpha if isinstance(rule, Tacit) else rule.threshold


def with_threshold(rule: Tacit | Scored, threshold: float) -> Tacit | Scored:
    return rule.model_copy(update={"alpha" if isinstance(rule, Tacit) else "threshold": threshold})


def _q(rule: Tacit, x: Floats, names: list[str], pairs: Pairs) -> Floats:
    gamma, beta = (np.array([m[n] for n in (INTERCEPT, *names)]) for m in (rule.gamma, rule.beta))
    risk = np.zeros(pairs.paid.shape)
    total = {"elapsed": np.arange(pairs.width, dtype=float)} | pairs.total
    for name in sorted(rule.w.keys() & total.keys()):
        risk += rule.w[name] * total[name]
    q = Parameters(np.array(list(rule.w.values())), gamma, beta, rule.s).q(x, risk)
    return np.where(q > 0, q, -np.inf)


def _linear(rule: Scored, x: Floats, names: list[str], pairs: Pairs) -> Floats:
    scores = np.full(pairs.paid.shape, -np.inf)
    task = {name: x[:, index, None] for index, name in enumerate(names)}
    for score in rule.scores:
        band = slice(score.first, None if score.last is None else score.last + 1)
        terms = (
            (pairs.total, score.total),
            (pairs.recent, score.recent),
            (pairs.latest, score.latest),
        )
        signals = [{name: table[name][:, band] for name in weights} for table, weights in terms]
        scores[:, band] = score_at(score, np.arange(pairs.width)[band], task, *signals)
    return scores
