"""Which training forks to buy, and what they say of the handoffs that nobody measured."""

from collections.abc import Mapping

import numpy as np

from switchpoint.fitting.handoffs import Forks, Handoffs, evidence
from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.pairs import Pairs
from switchpoint.fitting.relevance import fit_by_relevance
from switchpoint.fitting.sample import Flags, Ints
from switchpoint.fitting.threads import one_blas_thread
from switchpoint.schemas.deployment import Style

DRAWS = ("checkpoint", "style", "turn")
MIN_FORKS = 10
"""With fewer training forks, estimates rest on the pairs alone."""
FAILURES_FIRST = 3.0
"""The odds of forking an episode that Cheap failed, against one that it solved, if not all are."""
LEAST_NOISE = (0.5, 0.1)
"""Shares of the variance of success and of cost that always count as chance.

Where nearly every fork succeeds, rare signals would otherwise explain the few failures exactly.
"""
WAVES = 4
"""Cosines over log t, through which each effect may change in the course of an episode."""


def training_forks(
    pairs: Pairs, stored: Mapping[Style, Flags], draws: Floats, limit: int
) -> list[Forks]:
    """One fork for each of at most `limit` pairs, at checkpoints that thin out as 1/t.

    Early handoffs decide most of a rule's worth, and that worth changes fastest there. `draws` has
    a stable number in [0, 1) for each pair and each of `DRAWS`. `stored` marks, by style, the
    forks that are paid for: they go first, and stand in for the drawn checkpoint.
    """
    first = 1 + (pairs.mode == "proposal")
    rows = np.flatnonzero(pairs.checkpoints >= first)
    when, how, turn = draws[rows].T
    at = first - 1 + ((pairs.checkpoints[rows] - first + 2) ** when).astype(np.intp)
    which = (how * len(stored)).astype(np.intp)
    paid = (np.stack(list(stored.values())) & pairs.reached)[which, rows]
    nearest = np.where(paid, np.abs(np.arange(pairs.width) - at[:, None]), np.inf).argmin(axis=1)
    forked = paid.any(axis=1)
    at = np.where(forked, nearest, at)
    turn = turn * np.where(pairs.cheap.success[rows] == 1, FAILURES_FIRST, 1)
    chosen = np.sort(np.lexsort([turn, ~forked])[:limit])
    rows, at, which = rows[chosen], at[chosen], which[chosen]
    return [Forks(style, rows[which == i], at[which == i]) for i, style in enumerate(stored)]


class Estimator:
    """How measured training forks differ from the guess, given the evidence and both outcomes.

    It may use hindsight, as it only fills in tables: no rule reads it. Styles share one fit, in
    which each has terms of its own.
    """

    def __init__(self, pairs: Pairs, measured: dict[Style, Handoffs]) -> None:
        self._styles: list[Style] = [style for style in measured if style != "restart"]
        self._fit = None
        forks, targets = [], []
        for style in self._styles:
            table, guess = measured[style], Handoffs.from_pairs(pairs, style)
            rows, at = np.nonzero(table.measured & ~guess.measured)
            forks.append(Forks(style, rows, at))
            missed = np.stack([table.success - guess.success, table.cost - guess.cost], axis=2)
            targets.append(missed[rows, at])
        if sum(map(len, targets)) < MIN_FORKS:
            return
        rows, at = np.hstack([f.rows for f in forks]), np.hstack([f.checkpoints for f in forks])
        self._centre = _seen(pairs, rows, at).mean(axis=0)
        self._centre[0] = 0
        self._usual = [arm.success[rows].mean() for arm in (pairs.cheap, pairs.strong)]
        self._latest = max(int(at.max()), 2)
        seen, factors = map(np.vstack, zip(*(self._terms(pairs, f) for f in forks), strict=True))
        groups = self._groups(pairs, seen.shape[1])
        self._used = np.nonzero(groups >= 0)
        design = seen[:, self._used[0]] * factors[:, self._used[1]]
        with one_blas_thread():
            self._fit = fit_by_relevance(
                design, np.vstack(targets), groups[self._used], LEAST_NOISE
            )

    def fill(self, pairs: Pairs, tables: dict[Style, Handoffs]) -> None:
        """Improve the guesses in these tables, a checkpoint at a time to spare memory."""
        if self._fit is None:
            return
        intercepts, slopes = self._fit
        for style in self._styles:
            table = tables[style]
            for at in range(1, pairs.width):
                rows = np.flatnonzero(pairs.reached[:, at] & ~table.measured[:, at])
                seen, factors = self._terms(pairs, Forks(style, rows, np.full(len(rows), at)))
                weights = np.zeros((seen.shape[1], factors.shape[1]))
                for target, values in enumerate((table.success, table.cost)):
                    weights[self._used] = slopes[:, target]
                    values[rows, at] += intercepts[target] + (seen @ weights * factors).sum(axis=1)
                table.success[rows, at] = table.success[rows, at].clip(0, 1)
                table.cost[rows, at] = np.maximum(table.cost[rows, at], pairs.paid[rows, at])

    def _terms(self, pairs: Pairs, forks: Forks) -> tuple[Floats, Floats]:
        """The design is products of a column of the first with a column of the second."""
        style, rows, at = forks
        ones = np.ones(len(rows))
        outcomes = [
            arm.success[rows] - usual
            for arm, usual in zip((pairs.cheap, pairs.strong), self._usual, strict=True)
        ]
        known = [ones, *outcomes, *(ones * ((style == other) - 0.5) for other in self._styles[1:])]
        time = np.minimum(np.log(at) / np.log(self._latest), 1)
        factors = [np.cos(wave * np.pi * time) * fact for wave in range(WAVES) for fact in known]
        return _seen(pairs, rows, at) - self._centre, np.column_stack(factors)

    def _groups(self, pairs: Pairs, seen: int) -> Ints:
        """Which products share a penalty, by (column, factor); −1 for those left out.

        Task features can be many, so their effects are taken not to change with time.
        """
        features = pairs.x.shape[1]
        kind = np.repeat(np.arange(5), [1, 1, 1, features, seen - 3 - features])[:, None]
        known = np.array([0, 1, 1, *[2] * len(self._styles[1:])])
        changes = np.repeat(np.arange(WAVES) > 0, len(known))
        groups = kind * 6 + np.tile(known, WAVES) * 2 + changes
        return np.where((kind == 3) & changes, -1, groups)


def _seen(pairs: Pairs, rows: Ints, at: Ints) -> Floats:
    """1, each arm's cost, then the task's features and the signals."""
    costs = pairs.strong.cost[rows], pairs.cheap.cost[rows]
    return np.column_stack([np.ones(len(rows)), *costs, evidence(pairs, rows, at)[:, 1:]])
