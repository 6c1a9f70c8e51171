"""Setting thresholds: a few along the frontier, and a fine comb around the goal.

The development split lends only its costs, to meet a budget, so its successes are still fresh
when the candidates are compared.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from switchpoint.fitting.board import Board
from switchpoint.fitting.curves import Curve, mix_curve, threshold_curve
from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.pairs import Pairs, first_reaching, peaks, with_threshold
from switchpoint.fitting.selection import Goal
from switchpoint.schemas.deployment import Style
from switchpoint.schemas.model import Column
from switchpoint.schemas.policy import Candidate, Scored, Tacit

SHARES = (0.15, 0.3, 0.5, 0.7, 0.85)
"""Of tasks handed off: these settings draw each family's part of the frontier."""
UNDER_BUDGET = np.array([0.0, 0.8, 1.1, 1.5, 2.5])
"""Standard errors of a mean cost, of which selection asks for one."""
FAR_UNDER_BUDGET = np.union1d(UNDER_BUDGET, [2.0, 3.2, 4.0, 5.0])
"""For forks, whose cost is only estimated: if it is higher, some setting must still fit."""
ABOVE_MARGIN = (0, 1, 2, 3, 4, 6)
"""Errors of a difference in success between the training and development splits."""

Aim = Callable[[Curve], tuple[float, int]]
"""Picks a setting on a curve, and says how good it is so that curves can be compared."""


class Dial(NamedTuple):
    """A rule whose threshold is still free."""

    label: str
    rule: Tacit | Scored
    columns: tuple[Column, ...] = ()
    floor: float = -math.inf
    """Scores up to this are no evidence at all."""

    def peaks(self, pairs: Pairs) -> Floats:
        peak = peaks(self.rule, self.columns, pairs)
        return np.where(peak > self.floor, peak, -np.inf)


class Tuner:
    """A style of None is for a rule that decides before any call."""

    def __init__(self, train: Board, dev: Board, goal: Goal) -> None:
        self._train, self._dev, self._budget = train, dev, goal.budget
        self._curves: dict[tuple[str, Style | None], Curve] = {}
        pairs = train.pairs
        if goal.budget is None:
            step = 0.3 * math.sqrt(1 / pairs.sample.groups + 1 / max(dev.pairs.sample.groups, 1))
            least = float(pairs.sample.mean(pairs.strong.success)) - goal.margin
            comb = [_cheapest_above(least + max(step, goal.margin / 6) * n) for n in ABOVE_MARGIN]
        else:
            comb = [_best_within(goal.budget)]
        self._goal = comb[len(comb) // 2]
        self._aims = [_near_share(share, float(going_rate(pairs)[0])) for share in SHARES] + comb

    def mixes(self) -> list[float]:
        curve, dev = mix_curve(self._train.pairs), self._dev.pairs
        shares = {float(curve.setting[aim(curve)[1]]) for aim in self._aims}
        if self._budget is not None and len(dev):
            own = mix_curve(dev)
            share = _setting_within(own, self._budget)
            error = dev.sample.error((1 - share) * dev.cheap.cost + share * dev.strong.cost)
            shares |= {_setting_within(own, limit) for limit in self._budget - UNDER_BUDGET * error}
        return sorted(shares)

    def best(self, dials: list[Dial], style: Style | None) -> int:
        """The position of the dial that suits the goal best."""
        return (self._pick(self._goal, dials, style) or (0, 0.0))[0]

    def settings(self, family: str, dials: list[Dial], style: Style | None) -> list[Candidate]:
        """For each aim, the family's best dial at its best threshold."""
        picks = {pick for aim in self._aims if (pick := self._pick(aim, dials, style))}
        if picks and self._budget is not None:
            picks |= self._to_budget(dials, style, self._budget)
        return [_candidate(family, dials[i], threshold, style) for i, threshold in sorted(picks)]

    def _pick(self, aim: Aim, dials: list[Dial], style: Style | None) -> tuple[int, float] | None:
        curves = [self._curve(dial, style) for dial in dials]
        aimed = [(aim(curve), index) for index, curve in enumerate(curves) if len(curve.setting)]
        if not aimed:
            return None
        (_, setting), index = max(aimed)
        return index, float(curves[index].setting[setting])

    def _curve(self, dial: Dial, style: Style | None) -> Curve:
        if (dial.label, style) not in self._curves:
            pairs, table = self._train.pairs, self._train.tables[style or "restart"]
            self._curves[dial.label, style] = threshold_curve(dial.peaks(pairs), pairs, table)
        return self._curves[dial.label, style]

    def _to_budget(
        self, dials: list[Dial], style: Style | None, budget: float
    ) -> set[tuple[int, float]]:
        """Thresholds that meet the budget on the development split, by one error or so."""
        pairs, table = self._dev.pairs, self._dev.tables[style or "restart"]
        near = [self._pick(_best_within(budget * part), dials, style) for part in (0.94, 1, 1.04)]
        comb = UNDER_BUDGET if table.measured.all() else FAR_UNDER_BUDGET
        offers = []
        for index in {pick[0] for pick in near if pick}:
            peak = dials[index].peaks(pairs)
            if not np.isfinite(peak).any():
                continue
            curve, trained = threshold_curve(peak, pairs, table), self._curve(dials[index], style)
            switches = first_reaching(peak, _setting_within(curve, budget))
            error = pairs.sample.error(table.cost[np.arange(len(pairs)), switches])
            settings = [_setting_within(curve, limit) for limit in budget - comb * error]
            successes = np.interp(settings, trained.setting[::-1], trained.success[::-1])
            offers.append([(s, index, at) for s, at in zip(successes, settings, strict=True)])
        return {max(rivals)[1:] for rivals in zip(*offers, strict=True)}


def _candidate(family: str, dial: Dial, threshold: float, style: Style | None) -> Candidate:
    sign = "=" if isinstance(dial.rule, Tacit) else " ≥ "
    return Candidate(
        name=f"{dial.label}{sign}{threshold:.3g}" + (f", {style}" if style else ""),
        family=family,
        rule=with_threshold(dial.rule, float(f"{threshold:.12g}")),
        style=style or "raw",
        columns=dial.columns,
    )


def _setting_within(curve: Curve, cost: float) -> float:
    return float(curve.setting[np.flatnonzero(curve.cost <= cost).max(initial=0)])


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


def going_rate(train: Pairs) -> Floats:
    """The successes that a unit of cost buys when it is spent on a random mix."""
    gain, extra = (
        float(train.sample.mean(strong - cheap))
        for cheap, strong in zip(train.cheap, train.strong, strict=True)
    )
    least = max(float(train.sample.mean(train.strong.cost)) / 4, 1e-12)
    return np.array([max(gain, 0.02) / max(extra, least)])
