"""Where a teacher usually opens its windows, given the diagnostics before, at and after.

The handoff model may look only backwards. The teacher has hindsight, so to tell whether a window
is like its others this model has hindsight too. It is a conditional logit over checkpoints.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from switchpoint.fitting.likelihood import Floats

Ints = NDArray[np.int64]

STRAY = 0.1  # the share of windows taken to open anywhere, so that wrong ones teach little
_RIDGE = 3.0


@dataclass(frozen=True)
class _Episodes:
    """All their checkpoints, end to end."""

    x: Floats
    lengths: Ints

    @property
    def firsts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    def take(self, kept: NDArray[np.bool_]) -> "_Episodes":
        return _Episodes(self.x[np.repeat(kept, self.lengths)], self.lengths[kept])

    def openings(self, theta: Floats) -> Floats:
        """The chance that its episode's window opens at each checkpoint."""
        score, firsts = self.x @ theta, self.firsts
        odds = np.exp(score - np.repeat(np.maximum.reduceat(score, firsts), self.lengths))
        return np.asarray(odds / np.repeat(np.add.reduceat(odds, firsts), self.lengths))


def opening_chances(sums: Sequence[Floats], a: Ints, b: Ints, folds: Ints) -> Floats:
    """The chance that the teacher would open each window within [a, b], by the other folds.

    `sums` has U(1) … U(C) of each window's episode, as (checkpoints, diagnostics).
    """
    x = np.vstack([_surroundings(total) for total in sums])
    spread = x.std(axis=0)
    everyone = _Episodes(x[:, spread > 0] / spread[spread > 0], np.array([len(u) for u in sums]))
    chances = np.empty(len(a))
    for fold in np.unique(folds):
        out = folds == fold
        held = everyone.take(out)
        so_far = np.r_[0, np.cumsum(held.openings(_fit(everyone.take(~out), a[~out])))]
        chances[out] = so_far[held.firsts + b[out]] - so_far[held.firsts + a[out] - 1]
    return chances


def _surroundings(total: Floats) -> Floats:
    """For each checkpoint: u at it and beside it, the sums on either side, and the ends."""
    u = np.diff(total, axis=0, prepend=0)
    padded, place = np.pad(u, ((1, 1), (0, 0))), np.arange(len(u))[:, None]
    sides = np.log1p(np.maximum(np.hstack([total - u, total[-1] - total]), 0))
    return np.hstack([padded[:-2], u, padded[2:], sides, place == 0, place == len(u) - 1])


def _fit(seen: _Episodes, a: Ints) -> Floats:
    chosen = seen.firsts + a - 1

    def loss(theta: Floats) -> tuple[float, Floats]:
        openings = seen.openings(theta)
        meant = (1 - STRAY) * openings[chosen]
        likelihood = meant + STRAY / seen.lengths
        pull = np.repeat(meant / likelihood, seen.lengths) * openings
        pull[chosen] -= meant / likelihood
        return _RIDGE * theta @ theta / 2 - np.log(likelihood).sum(), _RIDGE * theta + pull @ seen.x

    start = np.zeros(seen.x.shape[1])
    if not len(start):  # no episode has a second checkpoint
        return start
    return np.asarray(minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-6).x)
