"""Where a teacher usually opens its windows, given the diagnostics before, at and after.

The handoff model may look only backwards. The teacher has hindsight, so to tell whether a window
is like its others this model has hindsight too. It is a conditional logit over checkpoints.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.sample import Ints

STRAY = 0.1  # the share of windows taken to open anywhere, so that wrong ones teach little
_RIDGE = 3.0
_BLOCK = 4096  # checkpoints, few enough to stay in the processor's cache for the gradient


@dataclass(frozen=True)
class _Block:
    """Episodes of one fold, with all their checkpoints end to end."""

    fold: int
    rows: Ints
    x: Floats
    lengths: Ints
    a: Ints

    @cached_property
    def firsts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def curvature(self) -> Floats:
        """The sum over episodes of x's covariance: about the loss's Hessian at 0."""
        means = np.add.reduceat(self.x, self.firsts) / self.lengths[:, None]
        weighted = self.x / np.repeat(self.lengths, self.lengths)[:, None]
        return np.asarray(weighted.T @ self.x - means.T @ means)

    def openings(self, theta: Floats) -> Floats:
        """The chance that its episode's window opens at each checkpoint."""
        score, firsts = self.x @ theta, self.firsts
        odds = np.exp(score - np.repeat(np.maximum.reduceat(score, firsts), self.lengths))
        return np.asarray(odds / np.repeat(np.add.reduceat(odds, firsts), self.lengths))

    def loss(self, theta: Floats) -> tuple[float, Floats]:
        """The negative log-likelihood of the windows' openings, and its gradient."""
        openings, chosen = self.openings(theta), self.firsts + self.a - 1
        meant = (1 - STRAY) * openings[chosen]
        likelihood = meant + STRAY / self.lengths
        pull = np.repeat(meant / likelihood, self.lengths) * openings
        pull[chosen] -= meant / likelihood
        return -np.log(likelihood).sum(), pull @ self.x


def opening_chances(sums: Sequence[Floats], a: Ints, b: Ints, folds: Ints) -> Floats:
    """The chance that the teacher would open each window within [a, b], by the other folds.

    `sums` has U(1) … U(C) of each window's episode, as (checkpoints, diagnostics).
    """
    blocks, chances = _blocks(sums, a, folds), np.empty(len(a))
    for fold in np.unique(folds):
        theta = _fit([block for block in blocks if block.fold != fold])
        for held in (block for block in blocks if block.fold == fold):
            so_far = np.r_[0, np.cumsum(held.openings(theta))]
            opens, closes = held.firsts + held.a - 1, held.firsts + b[held.rows]
            chances[held.rows] = so_far[closes] - so_far[opens]
    return chances


def _blocks(sums: Sequence[Floats], a: Ints, folds: Ints) -> list[_Block]:
    """With the columns that vary, on one scale."""
    lengths = np.array([len(total) for total in sums])
    blocks = []
    for fold in np.unique(folds):
        own = np.flatnonzero(folds == fold)
        for rows in np.array_split(own, min(lengths[own].sum() // _BLOCK + 1, len(own))):
            x = _surroundings(np.vstack([sums[row] for row in rows]), lengths[rows])
            blocks.append(_Block(fold, rows, x, lengths[rows], a[rows]))
    mean = sum(block.x.sum(axis=0) for block in blocks) / lengths.sum()
    spread = np.sqrt(sum(((block.x - mean) ** 2).sum(axis=0) for block in blocks) / lengths.sum())
    for place, block in enumerate(blocks):
        blocks[place] = replace(block, x=block.x[:, spread > 0] / spread[spread > 0])
    return blocks


def _surroundings(total: Floats, lengths: Ints) -> Floats:
    """For each checkpoint: u at it and beside it, the sums on either side, and the ends."""
    ends = np.repeat(np.cumsum(lengths) - 1, lengths)
    last = (np.arange(len(total)) == ends)[:, None]
    first = np.roll(last, 1)
    u = total - np.roll(total, 1, axis=0) * ~first
    sides = np.log1p(np.maximum(np.hstack([total - u, total[ends] - total]), 0))
    before, after = np.roll(u, 1, axis=0) * ~first, np.roll(u, -1, axis=0) * ~last
    return np.hstack([before, u, after, sides, first, last])


def _fit(seen: Sequence[_Block]) -> Floats:
    """The columns overlap, so the search runs on a scale on which the loss starts out round."""
    size = seen[0].x.shape[1]
    if not size:  # no episode has a second checkpoint
        return np.zeros(0)
    curvature = _RIDGE * np.eye(size) + sum(block.curvature for block in seen)
    scale = np.linalg.inv(np.linalg.cholesky(curvature))

    def loss(point: Floats) -> tuple[float, Floats]:
        theta = point @ scale
        values, gradients = zip(*(block.loss(theta) for block in seen), strict=True)
        value = _RIDGE * theta @ theta / 2 + sum(values)
        return float(value), scale @ (_RIDGE * theta + sum(gradients))

    found = minimize(loss, np.zeros(size), jac=True, method="L-BFGS-B", tol=1e-6)
    return np.asarray(found.x @ scale)
