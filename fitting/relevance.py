"""Least squares in which each group of columns is shrunk by as much as the data ask.

The penalties maximise the marginal likelihood (MacKay's updates), so a group that explains nothing
drops out, and a wide design costs few rows little.
"""

from collections.abc import Sequence

import numpy as np

from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.sample import Ints

ROUNDS = 25
_MOST_PENALTY = 1e9
_SCEPTICISM = 1.0
"""Degrees of freedom charged to each group; without them, a few dozen rows are fitted by noise."""


def fit_by_relevance(
    design: Floats, targets: Floats, groups: Ints, least_noise: Sequence[float]
) -> tuple[Floats, Floats]:
    """The intercepts (targets,) and slopes (columns, targets).

    `groups` has a number for each column, and `least_noise` a share of each target's variance.
    """
    slopes = np.zeros((design.shape[1], targets.shape[1]))
    centre, varies = design.mean(axis=0), np.ptp(design, axis=0) > 1e-9
    scale = design[:, varies].std(axis=0)
    scaled = (design[:, varies] - centre[varies]) / scale
    gram, groups = scaled.T @ scaled, np.unique(groups[varies], return_inverse=True)[1]
    for index, target in enumerate(targets.T):
        if varies.any() and (spread := target.std()) > 0:
            moments = scaled.T @ (target - target.mean()) / spread
            found = _slopes(gram, moments, groups, len(design), least_noise[index])
            slopes[varies, index] = found * spread / scale
    return targets.mean(axis=0) - centre @ slopes, slopes


def _slopes(gram: Floats, moments: Floats, groups: Ints, rows: int, least_noise: float) -> Floats:
    """For columns and a target that all have a mean of 0 and a variance of 1."""
    penalties, noise = np.full(len(gram), float(len(gram))), 0.5
    for _ in range(ROUNDS):
        doubt = np.linalg.inv(gram / noise + np.diag(penalties))
        slopes = doubt @ moments / noise
        determined = 1 - penalties * doubt.diagonal()
        sizes = np.bincount(groups, slopes**2) + 1e-30
        wanted = (np.bincount(groups, determined) + _SCEPTICISM) / sizes
        penalties = wanted.clip(1e-3, _MOST_PENALTY)[groups]
        unexplained = rows - 2 * slopes @ moments + slopes @ gram @ slopes
        noise = max(float(unexplained) / max(rows - 1 - float(determined.sum()), 1), least_noise)
    return slopes
