"""Means, errors and bootstrap intervals over pairs that cluster by task or group."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from switchpoint.fitting.likelihood import Floats
from switchpoint.schemas.evaluation import Interval

Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]

RESAMPLES = 2000
MAX_BLOCKS = 1000
"""More groups than this are resampled in blocks, which are independent too."""


@dataclass(frozen=True)
class Sample:
    """Rows sorted by group. Values have a row's results along their last axis."""

    group: Ints
    weight: Floats
    """A task's repeats share a weight of 1."""

    @cached_property
    def starts(self) -> Ints:
        """The first row of each group."""
        return np.flatnonzero(np.diff(self.group, prepend=-1))

    @cached_property
    def share(self) -> Floats:
        return np.asarray(self.weight / self.weight.sum())

    @property
    def groups(self) -> int:
        return len(self.starts)

    def take(self, rows: Any) -> "Sample":
        return Sample(self.group[rows], self.weight[rows])

    def rows_in(self, groups: int) -> int:
        """The number of rows in the first so many groups."""
        return int(self.starts[groups]) if groups < self.groups else len(self.group)

    def mean(self, values: NDArray[Any]) -> Floats:
        return np.asarray(values @ self.share)

    def influence(self, values: Floats) -> Floats:
        """Each group's part in the error of the mean: their squares sum to its variance."""
        parts = (values - self.mean(values)[..., None]) * self.share
        if self.groups < len(self.group):
            parts = np.add.reduceat(parts, self.starts, axis=-1)
        return np.asarray(parts * math.sqrt(self.groups / max(self.groups - 1, 1)))

    def error(self, values: Floats, surprise: Floats | float = 0.0) -> Floats:
        """The mean's standard error, allowing for one group that differs by `surprise`.

        Without that allowance, a small sample in which two policies always agree looks certain.
        """
        parts = self.influence(values)
        variance = np.einsum("...g,...g->...", parts, parts)
        return np.asarray(np.sqrt(variance + (surprise / self.groups) ** 2))

    def intervals(self, values: Floats) -> list[Interval]:
        """95% percentile intervals for (measures, rows), all from the same resampled groups."""
        blocks = min(self.groups, MAX_BLOCKS)
        starts = self.starts[np.arange(blocks) * self.groups // blocks]
        sums = np.add.reduceat(np.vstack([values * self.weight, self.weight]), starts, axis=1)
        drawn = np.random.default_rng(0).integers(blocks, size=(RESAMPLES, blocks))
        drawn += np.arange(RESAMPLES)[:, None] * blocks
        totals = sums @ np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).T
        lows, highs = np.quantile(totals[:-1] / totals[-1], [0.025, 0.975], axis=1)
        return [
            Interval(value=value, low=min(low, value), high=max(high, value))
            for value, low, high in zip(self.mean(values), lows, highs, strict=True)
        ]

    def widened(self, rate: Interval, lowest: float = -1.0) -> Interval:
        """An interval of a success rate or a difference, no narrower than the rule of three.

        The bootstrap cannot show an outcome that the sample never had.
        """
        unseen = 3 / self.groups
        low, high = min(rate.low, rate.value - unseen), max(rate.high, rate.value + unseen)
        return Interval(value=rate.value, low=max(low, lowest), high=min(high, 1.0))


def wilson(hits: int, n: int, z: float = 1.959963984540054) -> tuple[float, float]:
    """A rate's 95% Wilson interval. Written out, as scipy.stats takes a second to import."""
    centre, half = hits + z**2 / 2, z * math.sqrt(hits * (n - hits) / n + z**2 / 4)
    return max((centre - half) / (n + z**2), 0.0), min((centre + half) / (n + z**2), 1.0)
