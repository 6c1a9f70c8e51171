"""Whether a fit can be trusted: a nonparametric curve, calibration, and a learning curve."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from switchpoint.fitting.likelihood import Floats, Records, log_likelihood
from switchpoint.fitting.sample import wilson
from switchpoint.fitting.tacit import fit_tacit
from switchpoint.fitting.threads import one_blas_thread

FOLDS = 5
SHARES = (1 / 8, 1 / 4, 1 / 2, 1.0)
FEWEST_RECORDS = 5
WORST_SCORE = -10.0
"""A floor on one record's held-out log-likelihood, so that no single record decides the curve."""
SMALL_GAIN = 0.01
"""A gain in log-likelihood a record that is not worth doubling the data for."""


def turnbull(low: Floats, high: Floats, weight: Floats) -> tuple[Floats, Floats, Floats]:
    """Turnbull's estimate of a distribution from values known to lie in (low, high].

    It returns the starts and ends of the intervals that can hold mass, and the distribution
    function at each end. Inside such an interval the data do not determine it.
    """
    edges = np.r_[high, low]
    order = np.argsort(edges, kind="stable")  # at a tie, an interval closes before the next opens
    opens = order >= len(high)
    innermost = np.flatnonzero(opens[:-1] & ~opens[1:])
    starts, ends = edges[order[innermost]], edges[order[innermost + 1]]
    first, stop = np.searchsorted(starts, low), np.searchsorted(ends, high, side="right")
    size = len(ends) + 1
    mass = np.full(len(ends), 1 / len(ends))
    for _ in range(5000):
        below = np.r_[0, np.cumsum(mass)]
        pull = weight / weight.sum() / (below[stop] - below[first])
        gain = np.cumsum(np.bincount(first, pull, size) - np.bincount(stop, pull, size))[:-1]
        mass *= gain
        if gain.max() < 1 + 1e-5:  # the log-likelihood a record is within this of its maximum
            break
    return starts, ends, np.cumsum(mass)


@dataclass(frozen=True)
class Band:
    """Tasks with similar predictions, and the 95% Wilson interval of what happened to them."""

    predicted: float
    observed: float
    low: float
    high: float
    tasks: int


def calibration(predicted: Floats, observed: Floats) -> list[Band]:
    """Bands of 15 or so tasks and up, ten at most, with no tie split.

    `observed` lies in [0, 1].
    """
    bands = min(max(len(predicted) // 15, 1), 10)
    cuts = np.quantile(predicted, np.arange(1, bands) / bands, method="lower")
    band = np.searchsorted(cuts, predicted)
    return [_band(predicted[band == b], observed[band == b]) for b in np.unique(band)]


def _band(predicted: Floats, observed: Floats) -> Band:
    tasks, rate = len(observed), float(observed.mean())
    low, high = wilson(round(rate * tasks), tasks)
    return Band(float(predicted.mean()), rate, min(low, rate), max(high, rate), tasks)


@dataclass(frozen=True)
class LearningCurve:
    sizes: list[int]
    scores: list[float]
    """The mean held-out log-likelihood a record, at each size."""
    errors: list[float]
    """The standard error of each score's difference from the last."""

    @property
    def gain(self) -> float:
        """What the last doubling gave. On a curve of 1/n, all further data gives as much again."""
        return self.scores[-1] - self.scores[-2]

    @property
    def trend(self) -> Literal["rising", "flat", "unclear"]:
        margin = 1.96 * self.errors[-2]
        if self.gain > max(margin, SMALL_GAIN):
            return "rising"
        return "flat" if abs(self.gain) + margin < 2 * SMALL_GAIN else "unclear"


@one_blas_thread()
def learning_curve(records: Records, penalty: float = 1.0) -> LearningCurve | None:
    """Cross-validated by cluster, doubling the training data. None with too few records."""
    cluster = np.unique(records.cluster, return_inverse=True)[1]
    clusters = int(cluster.max(initial=0)) + 1
    shares = [s for s in SHARES if s * clusters * (1 - 1 / FOLDS) >= FEWEST_RECORDS]
    if len(shares) < 2:
        return None
    rng = np.random.default_rng(0)
    rounds = [
        _held_out(records, cluster, shares, penalty, rng) for _ in range(1 + (clusters < 500))
    ]
    scores = np.mean(rounds, axis=0)
    weight = records.weight / records.weight.sum()
    gaps = scores - scores[-1]
    pulls = (gaps - (gaps @ weight)[:, None]) * weight
    return LearningCurve(
        sizes=[round(share * len(records) * (1 - 1 / FOLDS)) for share in shares],
        scores=(scores @ weight).tolist(),
        errors=[float(np.linalg.norm(np.bincount(cluster, pull))) for pull in pulls],
    )


def _held_out(
    records: Records,
    cluster: np.ndarray,
    shares: list[float],
    penalty: float,
    rng: np.random.Generator,
) -> Floats:
    """(shares, records): each record's log-likelihood under fits that never saw its cluster."""
    fold = rng.permutation(cluster.max() + 1) % FOLDS
    scores = np.empty((len(shares), len(records)))
    fit = None
    for held in range(FOLDS):
        pool, tested = rng.permutation(np.flatnonzero(fold != held)), fold[cluster] == held
        for row, share in enumerate(shares):
            training = records.take(np.isin(cluster, pool[: round(share * len(pool))]))
            fit = fit_tacit(training, penalty=penalty, starts=1, near=fit)
            scores[row, tested] = log_likelihood(fit.parameters, records.take(tested))
    return np.asarray(np.maximum(scores, WORST_SCORE))
