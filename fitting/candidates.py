"""The policies to compare.

Rules are fitted on the training split. The development split only sets thresholds to a budget,
from its costs, so its successes are still fresh when the candidates are compared.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from switchpoint.fitting.board import Board
from switchpoint.fitting.curves import Curve, mix_curve, threshold_curve
from switchpoint.fitting.handoffs import Handoffs
from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.pairs import Pairs, first_reaching, peaks, with_threshold
from switchpoint.fitting.selection import Goal
from switchpoint.fitting.stopping import bands_of, fit_scores
from switchpoint.schemas.deployment import Style
from switchpoint.schemas.model import Column, Model
from switchpoint.schemas.policy import (
    CHEAP_ALONE,
    STRONG_ALONE,
    Candidate,
    Mix,
    Score,
    Scored,
    Tacit,
)

CHEAP = Candidate(name="cheap", family="cheap", rule=CHEAP_ALONE)
STRONG = Candidate(name="strong", family="strong", rule=STRONG_ALONE)

STALL_SIGNALS = ("repeat", "cycle", "unchanged")
SHARES = (0.15, 0.3, 0.5, 0.7, 0.85)
"""Of tasks handed off: these settings draw each family's part of the frontier."""
PRICES = np.geomspace(0.05, 3.2, 10)
"""For the stopping rule, in successes for the cost of one Strong episode."""
MAX_PREFIXES = 6
UNDER_BUDGET = (0.0, 0.8, 1.1, 1.5, 2.5)
"""Standard errors of a mean cost: selection asks for one, and a fork's cost is only estimated."""

Aim = Callable[[Curve], tuple[float, int]]
"""Picks a setting on a curve, and says how good it is so that curves can be compared."""


class Dial(NamedTuple):
    """A rule whose threshold is still free."""

    label: str
    rule: Tacit | Scored
    columns: tuple[Column, ...] = ()


def build_candidates(train: Board, dev: Board, model: Model | None, goal: Goal) -> list[Candidate]:
    """Cheap and Strong first, then every family in every style that the boards have."""
    pairs = train.pairs
    if not len(pairs):
        return [CHEAP, STRONG]
    tuner = _Tuner(train, dev, goal)
    found = [Candidate(name=f"mix {s:.1%}", family="mix", rule=Mix(share=s)) for s in tuner.mixes()]
    if pairs.columns:
        router = fit_scores(pairs, train.tables["restart"], _going_rate(pairs), [range(1)])[0]
        found += tuner.settings("task_router", [Dial("task router", router, pairs.columns)], None)
    for style, table in train.tables.items():
        for family, dials in _families(pairs, table, model):
            name = "prefix_restart" if (family, style) == ("prefix", "restart") else family
            found += tuner.settings(name, dials, style)
        for k in _prefixes(pairs):
            rule = Scored(scores=(Score(first=k),))
            found.append(
                Candidate(name=f"step {k}, {style}", family="step", rule=rule, style=style)
            )
    return named_apart([CHEAP, STRONG, *found])


def deferrals(train: Pairs, model: Model | None, shares: Sequence[float]) -> list[Candidate]:
    """Step deferral: Strong takes the next step whenever the last one's risk was high.

    Each threshold is passed by one of these shares of Cheap's own checkpoints.
    """
    weights = model.w if model else dict.fromkeys(train.latest, 1.0)
    weights = {name: w for name, w in weights.items() if name in train.latest and name != "elapsed"}
    risk = sum((w * train.latest[name] for name, w in weights.items()), np.zeros(train.paid.shape))
    risks = risk[:, 1:][train.reached[:, 1:]]
    if not risks.any():
        return []
    lowest = risks[risks > 0].min()
    found = []
    for threshold in np.unique(np.maximum(np.quantile(risks, 1 - np.array(shares)), lowest)):
        rule = Scored(
            scores=(Score(first=1, latest=weights),), threshold=threshold, permanent=False
        )
        found.append(Candidate(name=f"deferral ≥ {threshold:.3g}", family="deferral", rule=rule))
    return named_apart(found)


def tacit_dial(model: Model) -> Dial:
    rule = Tacit(w=model.w, gamma=model.gamma, beta=model.beta, s=model.s, alpha=1.0)
    return Dial("tacit α", rule, tuple(model.columns))


def _families(
    train: Pairs, table: Handoffs, model: Model | None
) -> Iterator[tuple[str, list[Dial]]]:
    if not train.checkpoints.any():
        return
    if model:
        yield "tacit", [tacit_dial(model)]
    if stalls := {name: 1.0 for name in STALL_SIGNALS if name in train.latest}:
        yield "stall", [Dial("stall", Scored(scores=(Score(first=1, total=stalls),)))]
    rate = _going_rate(train)
    fixed = {k: fit_scores(train, table, rate, [range(k, k + 1)])[0] for k in _prefixes(train)}
    yield "prefix", [Dial(f"prefix {k}", rule, train.columns) for k, rule in fixed.items()]
    prices = PRICES / max(float(train.sample.mean(train.strong.cost)), 1e-12)
    rules = fit_scores(train, table, prices, bands_of(train), endless=True)
    labels = [f"stopping λ={price:.2g}" for price in PRICES]
    yield "stopping", [Dial(*dial, train.columns) for dial in zip(labels, rules, strict=True)]


class _Tuner:
    """Sets thresholds: a few along the frontier, and a fine comb around the goal."""

    def __init__(self, train: Board, dev: Board, goal: Goal) -> None:
        self._train, self._dev, self._budget = train, dev, goal.budget
        pairs = train.pairs
        self._aims = [_near_share(share, float(_going_rate(pairs)[0])) for share in SHARES]
        if goal.budget is not None:
            self._aims.append(_best_within(goal.budget))
            return
        # About the error of a paired difference between the two splits.
        step = 0.3 * math.sqrt(1 / pairs.sample.groups + 1 / max(dev.pairs.sample.groups, 1))
        least = float(pairs.sample.mean(pairs.strong.success)) - goal.margin
        step = max(step, goal.margin / 6)
        self._aims += [_cheapest_above(least + step * n) for n in (0, 1, 2, 3, 4, 6)]

    def mixes(self) -> list[float]:
        curve, dev = mix_curve(self._train.pairs), self._dev.pairs
        shares = {float(curve.setting[aim(curve)[1]]) for aim in self._aims}
        if self._budget is not None and len(dev):
            own = mix_curve(dev)
            share = own.setting[_last_within(own, self._budget)]
            shares |= self._under_budget(
                own, (1 - share) * dev.cheap.cost + share * dev.strong.cost
            )
        return sorted(shares)

    def settings(self, family: str, dials: list[Dial], style: Style | None) -> list[Candidate]:
        """For each aim, the family's best dial at its best threshold."""
        pairs, table = self._train.pairs, self._train.tables[style or "restart"]
        curves = [threshold_curve(peaks(d.rule, d.columns, pairs), pairs, table) for d in dials]
        usable = [index for index, curve in enumerate(curves) if len(curve.setting)]
        if not usable:
            return []
        picks = set()
        for aim in self._aims:
            (_, setting), index = max((aim(curves[index]), index) for index in usable)
            picks.add((index, float(curves[index].setting[setting])))
        if self._budget is not None:  # the last aim was the budget
            picks |= {(index, threshold) for threshold in self._to_budget(dials[index], style)}
        return [_candidate(family, dials[i], threshold, style) for i, threshold in sorted(picks)]

    def _to_budget(self, dial: Dial, style: Style | None) -> set[float]:
        pairs, table = self._dev.pairs, self._dev.tables[style or "restart"]
        peak = peaks(dial.rule, dial.columns, pairs)
        if self._budget is None or not np.isfinite(peak).any():
            return set()
        curve = threshold_curve(peak, pairs, table)
        switches = first_reaching(peak, curve.setting[_last_within(curve, self._budget)])
        return self._under_budget(curve, table.cost[np.arange(len(pairs)), switches])

    def _under_budget(self, curve: Curve, costs: Floats) -> set[float]:
        """`costs` are each pair's at about the budget."""
        assert self._budget is not None
        error = float(self._dev.pairs.sample.error(costs))
        limits = [self._budget - errors * error for errors in UNDER_BUDGET]
        return {float(curve.setting[_last_within(curve, limit)]) for limit in limits}


def _candidate(family: str, dial: Dial, threshold: float, style: Style | None) -> Candidate:
    sign = "=" if isinstance(dial.rule, Tacit) else " ≥ "
    return Candidate(
        name=f"{dial.label}{sign}{threshold:.3g}" + (f", {style}" if style else ""),
        family=family,
        rule=with_threshold(dial.rule, float(f"{threshold:.12g}")),
        style=style or "raw",
        columns=dial.columns,
    )


def _last_within(curve: Curve, cost: float) -> int:
    return int(np.flatnonzero(curve.cost <= cost).max(initial=0))


def _near_share(share: float, price: float) -> Aim:
    def aim(curve: Curve) -> tuple[float, int]:
        index = int(np.abs(curve.share - share).argmin())
        missed = max(abs(curve.share[index] - share) - 0.05, 0)
        return curve.success[index] - price * curve.cost[index] - missed, index

    return aim


def _best_within(budget: float) -> Aim:
    return lambda curve: _best(np.where(curve.cost <= budget, curve.success, -1 - curve.cost))


def _cheapest_above(success: float) -> Aim:
    return lambda curve: _best(
        np.where(curve.success >= success, 1 / (1 + curve.cost), curve.success - 2)
    )


def _best(merits: Floats) -> tuple[float, int]:
    return float(merits.max()), int(merits.argmax())


def _going_rate(train: Pairs) -> Floats:
    """The successes that a unit of cost buys when it is spent on a random mix."""
    gain, extra = (
        float(train.sample.mean(strong - cheap))
        for cheap, strong in zip(train.cheap, train.strong, strict=True)
    )
    least = max(float(train.sample.mean(train.strong.cost)) / 4, 1e-12)
    return np.array([max(gain, 0.02) / max(extra, least)])


def _prefixes(train: Pairs) -> list[int]:
    """Checkpoints for the rules that decide once: denser early, where most is saved."""
    longest = int(np.quantile(train.checkpoints, 0.75)) or int(train.checkpoints.any())
    if longest <= MAX_PREFIXES:
        return list(range(1, longest + 1))
    spaced = np.geomspace(1, max(longest * 0.75, MAX_PREFIXES), MAX_PREFIXES)
    return [max(round(k), index + 1) for index, k in enumerate(spaced.tolist())]


def named_apart(candidates: list[Candidate]) -> list[Candidate]:
    seen: Counter[str] = Counter()
    named = []
    for candidate in candidates:
        seen[candidate.name] += 1
        name = f"{candidate.name} ({seen[candidate.name]})"
        named.append(
            candidate.model_copy(update={"name": name}) if seen[candidate.name] > 1 else candidate
        )
    return named
