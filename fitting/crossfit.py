"""Judging each window by models that never saw it."""

from collections.abc import Sequence

import numpy as np

from switchpoint.fitting.habits import opening_chances
from switchpoint.fitting.likelihood import Floats, Records, log_mass
from switchpoint.fitting.sample import Flags, Ints
from switchpoint.fitting.tacit import Fit, fit_tacit
from switchpoint.fitting.threads import one_blas_thread

FOLDS = 10
LEAST_WINDOWS = 10
_DOUBTED = 0.02  # a window with less chance than this does not help to judge the others


@one_blas_thread()
def window_chances(
    records: Records, rows: Ints, sums: Sequence[Floats], a: Ints, b: Ints, penalty: float = 1.0
) -> Floats:
    """The chance of each window [a, b], as the mean of the handoff model's and the habit model's.

    `rows` are the windows' interval records, and `sums` their episodes' U(1) … U(C). The result is
    NaN when there are too few windows to learn from.
    """
    clusters = np.unique(records.cluster, return_inverse=True)[1]
    with_windows = np.unique(clusters[rows])
    if len(rows) < LEAST_WINDOWS or len(with_windows) < 2:
        return np.full(len(rows), np.nan)
    fold_of = np.arange(clusters.max() + 1) % FOLDS
    fold_of[with_windows] = np.arange(len(with_windows)) % FOLDS
    folds = fold_of[clusters]
    whole = np.ones_like(records.upper)
    whole[rows] = [total[-1] for total in sums]
    marked = np.isin(np.arange(len(records)), rows)
    by_threshold = _threshold_chances(records, whole, marked, folds, penalty)[rows]
    return (by_threshold + opening_chances(sums, a, b, folds[rows])) / 2


def _threshold_chances(
    records: Records, whole: Floats, marked: Flags, folds: Ints, penalty: float
) -> Floats:
    """The chance that each marked interval holds the threshold, given that U(C), `whole`, does."""
    chances = np.full(len(records), np.nan)
    first = second = None
    for fold in np.unique(folds[marked]):
        seen, held = records.timed & (folds != fold), marked & (folds == fold)
        # Wrong windows widen the fitted spread, which would hide their like. So fit, then refit.
        first = _fit(records.take(seen), penalty, first)
        doubted = marked & (_chances(records, whole, first) < _DOUBTED)
        second = _fit(records.take(seen & ~doubted), penalty, second or first)
        chances[held] = _chances(records, whole, second)[held]
    return chances


def _fit(seen: Records, penalty: float, near: Fit | None) -> Fit | None:
    return fit_tacit(seen, penalty=penalty, starts=1, near=near) if len(seen) else None


def _chances(records: Records, whole: Floats, fit: Fit | None) -> Floats:
    if fit is None:
        return np.full(len(records), np.nan)
    theta = fit.parameters
    low, high, end = (
        theta.z(records.x, u @ theta.w) for u in (records.lower, records.upper, whole)
    )
    with np.errstate(invalid="ignore"):
        return np.asarray(np.exp(log_mass(low, high) - log_mass(np.full_like(end, -np.inf), end)))
