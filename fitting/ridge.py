"""Least squares that shrinks as far as the data ask, for the scores of rules."""

import numpy as np

from switchpoint.fitting.likelihood import Floats

_PENALTIES = np.geomspace(1e-4, 1e2, 13)  # for each row, on standardised columns
_LOCAL_ROWS = 1000  # with fewer, refitting near zero adds more noise than it removes bias
_LOCAL_PENALTY = 200.0


class Ridge:
    """One design, for any number of targets. Generalised cross-validation sets each penalty."""

    def __init__(self, design: Floats, independent: int) -> None:
        """`independent` is the number of independent rows, where rows share an episode."""
        self._centre = design.mean(axis=0)
        varies = np.ptp(design, axis=0) > 1e-9
        self._scale = np.where(varies, design.std(axis=0), np.inf)
        self._design = (design - self._centre) / self._scale
        values, self._axes = np.linalg.eigh(self._design.T @ self._design / len(design))
        self._values = np.maximum(values, 0)
        self._independent = independent

    def fit(self, targets: Floats, *, near_zero: bool) -> tuple[Floats, Floats]:
        """The intercepts (targets,) and slopes (columns, targets) for (rows, targets).

        `near_zero` is for a fit whose sign alone matters: it is refined where it crosses zero.
        """
        means = targets.mean(axis=0)
        moments = self._axes.T @ (self._design.T @ targets) / len(targets)
        inverse = 1 / (self._values + _PENALTIES[:, None])
        explained = (2 * inverse - self._values * inverse**2) @ moments**2
        freedom = 1 + inverse @ self._values
        spare = np.maximum(1 - freedom / self._independent, 1e-6)
        best = ((targets.var(axis=0) - explained) / spare[:, None] ** 2).argmin(axis=0)
        fitted = np.vstack([means, self._axes @ (inverse[best].T * moments)])
        if near_zero and self._independent >= _LOCAL_ROWS:
            self._refine(fitted, targets)
        slopes = fitted[1:] / self._scale[:, None]
        return fitted[0] - self._centre @ slopes, slopes

    def _refine(self, fitted: Floats, targets: Floats) -> None:
        design = np.vstack([np.ones(len(targets)), self._design.T])
        penalty = _LOCAL_PENALTY * np.eye(len(design)) * len(targets) / self._independent
        for coefficients, target in zip(fitted.T, targets.T, strict=True):
            line = coefficients @ design
            weighted = design * np.exp(-0.5 * (line / (line.std() + 1e-9)) ** 2)
            coefficients += np.linalg.solve(
                weighted @ design.T + penalty, weighted @ (target - line)
            )
