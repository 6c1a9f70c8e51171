"""The model and its likelihood over censored records."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, log_expit, log_ndtr, ndtr

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Records:
    """n records over p feature columns and k diagnostics. Build them with `Records.of`."""

    kind: NDArray[np.str_]
    x: Floats
    """(n, p), without the intercept."""
    lower: Floats
    """(n, k): U(a − 1) for an interval, U(C) for a right-censored record, else 0."""
    upper: Floats
    """(n, k): U(b) for an interval, else 0."""
    weight: Floats
    cluster: NDArray[Any]
    """Records with the same value are not independent."""

    @classmethod
    def of(
        cls,
        kind: ArrayLike,
        x: ArrayLike,
        lower: ArrayLike,
        upper: ArrayLike,
        weight: ArrayLike | None = None,
        cluster: ArrayLike | None = None,
    ) -> Self:
        """Bounds that a kind does not use may be NaN.

        An interval in which no diagnostic fired would have probability 0, so it is widened to start
        at no risk. A record with no risk at all becomes `incidence_only`.
        """
        kinds = np.array(kind, dtype="U14")
        interval = kinds == "interval"
        high = np.where(interval[:, None], np.asarray(upper, dtype=float), 0.0)
        low = np.asarray(lower, dtype=float)
        bounded = (interval & (high > low).any(axis=1)) | (kinds == "right")
        low = np.where(bounded[:, None], low, 0.0)
        kinds[(kinds != "cure") & ~(low + high).any(axis=1)] = "incidence_only"
        return cls(
            kind=kinds,
            x=np.asarray(x, dtype=float),
            lower=low,
            upper=high,
            weight=np.ones(len(kinds)) if weight is None else np.asarray(weight, dtype=float),
            cluster=np.arange(len(kinds)) if cluster is None else np.asarray(cluster),
        )

    def __len__(self) -> int:
        return len(self.kind)

    def take(self, rows: NDArray[Any]) -> Self:
        """The records at these indices, or under this mask."""
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})

    @property
    def timed(self) -> NDArray[np.bool_]:
        """Which records say something about the handoff threshold."""
        return np.asarray((self.kind == "interval") | (self.kind == "right"))


@dataclass(frozen=True)
class Parameters:
    """θ on the features' own scale. `gamma` and `beta` start with the intercept."""

    w: Floats
    gamma: Floats
    beta: Floats
    s: float

    def logit(self, x: Floats) -> Floats:
        return np.asarray(self.gamma[0] + x @ self.gamma[1:])

    def pi(self, x: Floats) -> Floats:
        """π(x): the chance that Strong's own rollout succeeds."""
        return np.asarray(expit(self.logit(x)))

    def z(self, x: Floats, risk: Floats) -> Floats:
        """The standardised log risk, −∞ at no risk. `risk` is (n,) or (n, checkpoints)."""
        location = self.beta[0] + x @ self.beta[1:]
        with np.errstate(divide="ignore"):
            return np.asarray((np.log(risk).T - location).T / self.s)

    def cdf(self, x: Floats, risk: Floats) -> Floats:
        """F(risk | x): the chance, given B=1, that the handoff threshold is at most `risk`."""
        return np.asarray(ndtr(self.z(x, risk)))

    def q(self, x: Floats, risk: Floats) -> Floats:
        """π(x) · F(risk | x), where risk = U @ w is (n,) or (n, checkpoints)."""
        return np.asarray((self.pi(x) * self.cdf(x, risk).T).T)


def log_likelihood(theta: Parameters, records: Records) -> Floats:
    """Each record's unweighted log-likelihood."""
    sign = np.where(records.kind == "cure", -1.0, 1.0)
    incidence = log_expit(sign * theta.logit(records.x))
    return np.asarray(incidence + timing_log_likelihood(theta, records))


def timing_log_likelihood(theta: Parameters, records: Records) -> Floats:
    """log(F(R(b)) − F(R(a − 1))) for an interval, log(1 − F(R(C))) if right-censored, else 0."""
    low = theta.z(records.x, records.lower @ theta.w)
    high = theta.z(records.x, records.upper @ theta.w)
    return log_mass(low, np.where(records.kind == "interval", high, np.inf))


def log_mass(low: Floats, high: Floats) -> Floats:
    """log(Φ(high) − Φ(low)), by way of the upper tail when both bounds are high."""
    mirrored = low > 0
    larger = log_ndtr(np.where(mirrored, -low, high))
    smaller = log_ndtr(np.where(mirrored, -high, low))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(
            np.where(high > low, larger + np.log(-np.expm1(smaller - larger)), -np.inf)
        )
