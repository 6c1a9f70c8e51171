"""Penalised maximum likelihood by Newton steps in a trust region, with its covariance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from switchpoint.fitting.likelihood import Floats

CONVERGED = 1e-6
"""The largest gradient, for each unit of record weight, that counts as an optimum."""


class Derivatives(NamedTuple):
    """A weighted log-likelihood at one point."""

    value: float
    scores: Floats
    """(parameters, records): each record's weighted gradient."""
    hessian: Floats


Likelihood = Callable[[Floats], Derivatives]


@dataclass(frozen=True)
class Optimum:
    point: Floats
    loss: float
    gradient: float
    iterations: int
    scores: Floats
    information: Floats
    """The Hessian of the penalised loss."""

    def influence(self, cluster: NDArray[np.intp], clusters: int) -> Floats:
        """(parameters, clusters): how far each cluster of records pulls the estimate."""
        totals = np.array([np.bincount(cluster, row, clusters) for row in self.scores])
        return np.asarray(self.inverse_information() @ totals)

    def inverse_information(self) -> Floats:
        values, vectors = np.linalg.eigh(self.information)
        return np.asarray((vectors / np.maximum(values, 1e-12)) @ vectors.T)


def maximise(
    likelihood: Likelihood,
    ridge: Floats,
    start: Floats,
    weight: float,
    known: Optimum | None = None,
) -> Optimum:
    """Maximise likelihood − ½ Σ ridge·θ².

    A further start ends early on coming within a standard error of the `known` optimum.
    """

    @lru_cache(maxsize=2)
    def evaluate(key: bytes) -> tuple[float, Floats, Floats, Floats]:
        point = np.frombuffer(key)
        with np.errstate(all="ignore"):
            value, scores, hessian = likelihood(point)
        if not (np.isfinite(value) and np.isfinite(hessian).all()):
            return np.inf, np.ones_like(point), np.eye(len(point)), scores  # the step is refused
        loss = float(0.5 * ridge @ point**2) - value
        return loss, ridge * point - scores.sum(axis=1), np.diag(ridge) - hessian, scores

    def has_met_known(point: Floats) -> bool:
        if known is None or known.gradient > CONVERGED:
            return False
        gap = point - known.point
        return bool(gap @ known.information @ gap < 1 and evaluate(point.tobytes())[0] > known.loss)

    def stop_at_known(intermediate_result: Any) -> None:
        if has_met_known(intermediate_result.x):
            raise StopIteration

    result = minimize(
        lambda point: evaluate(point.tobytes())[0],
        start,
        jac=lambda point: evaluate(point.tobytes())[1],
        hess=lambda point: evaluate(point.tobytes())[2],
        method="trust-exact",
        callback=stop_at_known,
        options={"gtol": 1e-9 * weight, "maxiter": 300, "max_trust_radius": 10.0},
    )
    if known is not None and has_met_known(result.x):
        return known
    loss, gradient, information, scores = evaluate(result.x.tobytes())
    steepest = float(np.abs(gradient).max() / weight)
    return Optimum(result.x, loss, steepest, int(result.nit), scores, information)
