"""The two halves of the log-likelihood, with analytic gradients and Hessians.

B is observed, so γ is a logistic regression on all records, and (w, β, s) a censored regression
on those with B=1. Arrays here hold one record a column, which keeps every operation contiguous.
"""

import numpy as np
from scipy.linalg import helmert
from scipy.special import expit, log_expit

from switchpoint.fitting.likelihood import Floats, log_mass
from switchpoint.fitting.optimise import Derivatives

S_FLOOR = 0.05
"""Cleanly separated windows would otherwise drive s to 0."""
_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


class Incidence:
    """The log-likelihood of Strong's outcomes, as a function of γ."""

    def __init__(self, design: Floats, solved: Floats, weight: Floats) -> None:
        self.design, self.solved, self.weight = design, solved, weight

    def __call__(self, gamma: Floats) -> Derivatives:
        logit = gamma @ self.design
        pi = expit(logit)
        return Derivatives(
            float(self.weight @ log_expit((2 * self.solved - 1) * logit)),
            self.design * (self.weight * (self.solved - pi)),
            -(self.design * (self.weight * pi * (1 - pi))) @ self.design.T,
        )


class Timing:
    """The log-likelihood of the windows, as a function of the unconstrained point (a, β, τ).

    The diagnostics' weights are exp(contrasts·a), so they stay positive, and β's intercept absorbs
    their sum. The scale is s = S_FLOOR + exp(τ).
    """

    def __init__(self, design: Floats, lower: Floats, upper: Floats, weight: Floats) -> None:
        self.design, self.bounds, self.weight = design, (lower, upper), weight
        self.unbounded = (~lower.any(axis=0), ~upper.any(axis=0))
        self.contrasts: Floats = helmert(len(lower)).T
        self.free = len(lower) - 1

    def unpack(self, point: Floats) -> tuple[Floats, Floats, float]:
        """The unnormalised weights, β and s at a point."""
        weights = np.exp(self.contrasts @ point[: self.free])
        return weights, point[self.free : -1], float(S_FLOOR + np.exp(point[-1]))

    def __call__(self, point: Floats) -> Derivatives:
        weights, beta, s = self.unpack(point)
        # An open end gets a risk of 1 to keep the arithmetic finite; its density is exactly 0.
        risks = [weights @ u + out for u, out in zip(self.bounds, self.unbounded, strict=True)]
        location = beta @ self.design
        z = [(np.log(risk) - location) / s for risk in risks]
        low = np.where(self.unbounded[0], -np.inf, z[0])
        high = np.where(self.unbounded[1], np.inf, z[1])
        mass = log_mass(low, high)
        pulls = [  # ∂ log-likelihood / ∂z at each end
            sign * np.exp(-0.5 * end**2 - _LOG_ROOT_TWO_PI - mass)
            for sign, end in ((-1, low), (1, high))
        ]
        shares = [weights[:, None] * u / risk for u, risk in zip(self.bounds, risks, strict=True)]
        scores, hessian = self._chain(z, pulls, shares, s)
        return Derivatives(float(self.weight @ mass), scores, hessian)

    def _chain(
        self, z: list[Floats], pulls: list[Floats], shares: list[Floats], s: float
    ) -> tuple[Floats, Floats]:
        """The chain rule: to each record's (log weights, location, log s), then to the point."""
        k, n = shares[0].shape
        gradient, bend = np.zeros((k + 2, n)), np.zeros((k + 2, k + 2))
        by_location = np.zeros((k + 2, n))  # the location's row of each record's Hessian
        for end, pull, share in zip(z, pulls, shares, strict=True):
            slope = np.vstack([share / s, np.full(n, -1 / s), -end])  # ∂z
            gradient += slope * pull
            curved = slope * (-end * pull)
            by_location -= curved / s
            bend += (curved * self.weight) @ slope.T
            bend[:k, :k] -= (share * (pull * self.weight / s)) @ share.T
        scores = gradient * self.weight
        total = scores.sum(axis=1)
        bend -= scores @ gradient.T
        bend[:k, :k] += np.diag(total[:k])
        bend[-1, :] -= total
        bend[:-1, -1] -= total[:-1]
        by_location -= gradient * gradient[k]
        by_location[-1] -= gradient[k]
        return self._to_point(scores, bend, by_location * self.weight, s)

    def _to_point(
        self, scores: Floats, bend: Floats, by_location: Floats, s: float
    ) -> tuple[Floats, Floats]:
        k, stretch = self.free + 1, 1 - S_FLOOR / s  # stretch = ∂ log s / ∂τ
        basis = np.zeros((k + 2, k))  # from (a, τ) to (log weights, location, log s)
        basis[:k, :-1], basis[-1, -1] = self.contrasts, stretch
        size = k + len(self.design)
        shape, beta = np.r_[: self.free, size - 1], np.arange(self.free, size - 1)
        hessian = np.empty((size, size))
        hessian[np.ix_(shape, shape)] = basis.T @ bend @ basis
        hessian[np.ix_(shape, beta)] = basis.T @ (by_location @ self.design.T)
        hessian[np.ix_(beta, shape)] = hessian[np.ix_(shape, beta)].T
        hessian[np.ix_(beta, beta)] = (self.design * by_location[k]) @ self.design.T
        hessian[-1, -1] += scores[-1].sum() * stretch * (1 - stretch)
        rows = [self.contrasts.T @ scores[:k], self.design * scores[k], scores[-1] * stretch]
        return np.vstack(rows), hessian
