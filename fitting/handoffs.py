"""What a handoff at each checkpoint gives: measured where known, estimated elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.pairs import Arm, Pairs
from switchpoint.fitting.ridge import Ridge
from switchpoint.fitting.sample import Flags, Ints
from switchpoint.schemas.deployment import Style

MIN_FORKS = 10
"""With fewer training forks, estimates rest on the pairs alone."""


class Forks(NamedTuple):
    """Forks of one style, each named by its pair's row and its checkpoint."""

    style: Style
    rows: Ints
    checkpoints: Ints


@dataclass(frozen=True)
class Handoffs:
    """Tables of one style, (n, width + 1). The first column is Strong alone, the last Cheap."""

    success: Floats
    cost: Floats
    measured: Flags

    @classmethod
    def from_pairs(cls, pairs: Pairs, style: Style) -> "Handoffs":
        """A restart is Strong's own rollout after Cheap's prefix, so the pairs measure it.

        So is a handoff that keeps nothing. Any other starts as a guess: Strong ends as it did
        alone, and is spared the kept steps only where Cheap was on its way to a success.
        """
        kept = pairs.kept(np.arange(pairs.width)) * (style != "restart")
        steps = np.maximum(pairs.strong_steps, 1)[:, None]
        left = np.maximum(steps - kept * pairs.cheap.success[:, None], 1) / steps
        cost = pairs.paid + pairs.strong.cost[:, None] * left
        success = np.broadcast_to(pairs.strong.success[:, None], cost.shape)
        return cls(
            np.column_stack([success, pairs.cheap.success]),
            np.column_stack([cost, pairs.cheap.cost]),
            np.tile(np.r_[kept == 0, True], (len(pairs), 1)),
        )

    def record(self, forks: Forks, results: Arm) -> None:
        """Enter measured forks. NaN stands for a fork with no outcome."""
        known = ~np.isnan(results.success)
        cells = forks.rows[known], forks.checkpoints[known]
        self.success[cells], self.cost[cells] = results.success[known], results.cost[known]
        self.measured[cells] = True


def evidence(pairs: Pairs, rows: Ints, checkpoints: Ints) -> Floats:
    """What a rule sees at these cells: t, then x, U(t) and the recent signals."""
    tables = [*pairs.total.values(), *pairs.recent.values()]
    return np.column_stack([checkpoints, pairs.x[rows], *(t[rows, checkpoints] for t in tables)])


def training_forks(
    pairs: Pairs, styles: Sequence[Style], draws: Floats, limit: int, stored: Flags
) -> list[Forks]:
    """One fork for each of at most `limit` pairs, those with a `stored` one first.

    `draws` holds two stable numbers in [0, 1) a pair, which pick its checkpoint and its style.
    """
    first = 1 + (pairs.mode == "proposal")
    rows = np.flatnonzero(pairs.checkpoints >= first)
    rows = rows[np.argsort(~stored[rows], kind="stable")][:limit]
    at = first + (draws[rows, 0] * (pairs.checkpoints[rows] - first + 1)).astype(np.intp)
    which = (draws[rows, 1] * len(styles)).astype(np.intp)
    return [Forks(style, rows[which == i], at[which == i]) for i, style in enumerate(styles)]


class Estimator:
    """How measured training forks differ from the guess, given the evidence and both outcomes.

    It may use hindsight, as it only fills in tables: no rule reads it. Styles share one fit, in
    which each has terms of its own.
    """

    def __init__(self, pairs: Pairs, measured: dict[Style, Handoffs]) -> None:
        self._styles = [style for style in measured if style != "restart"]
        designs, targets = [], []
        for style in self._styles:
            table, guess = measured[style], Handoffs.from_pairs(pairs, style)
            rows, at = np.nonzero(table.measured & ~guess.measured)
            seen, factors = self._terms(pairs, style, rows, at)
            designs.append(np.hstack([seen * factor[:, None] for factor in factors.T]))
            targets.append(np.stack([table.success - guess.success, table.cost - guess.cost], 2))
            targets[-1] = targets[-1][rows, at]
        self._fit = None
        if sum(map(len, designs)) >= MIN_FORKS:
            self._fit = Ridge(np.vstack(designs)).fit(np.vstack(targets))

    def fill(self, pairs: Pairs, tables: dict[Style, Handoffs]) -> None:
        """Improve the guesses in these tables."""
        for style in self._styles:
            self._fill(pairs, style, tables[style])

    def _fill(self, pairs: Pairs, style: Style, table: Handoffs) -> None:
        if self._fit is None:
            return
        intercepts, slopes = self._fit
        rows, at = np.nonzero(pairs.reached & ~table.measured[:, :-1])
        seen, factors = self._terms(pairs, style, rows, at)
        for target, values in enumerate((table.success, table.cost)):
            by_factor = seen @ slopes[:, target].reshape(factors.shape[1], -1).T
            values[rows, at] += intercepts[target] + np.einsum("ij,ij->i", by_factor, factors)
        table.cost[rows, at] = np.maximum(table.cost[rows, at], pairs.paid[rows, at])

    def _terms(self, pairs: Pairs, style: Style, rows: Ints, at: Ints) -> tuple[Floats, Floats]:
        """The design is each product of a column of the first with a column of the second."""
        ones = np.ones(len(rows))
        seen = [ones, pairs.strong.cost[rows], pairs.cheap.cost[rows], evidence(pairs, rows, at)]
        factors = [ones, pairs.cheap.success[rows] - 0.5, pairs.strong.success[rows] - 0.5]
        factors += [ones * ((style == other) - 0.5) for other in self._styles[1:]]
        return np.column_stack(seen), np.column_stack(factors)
