"""The joint fit of θ = (w, γ, β, s): records in, estimates with their errors out."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import approx_fprime

from switchpoint.fitting.derivatives import S_FLOOR, Incidence, Timing
from switchpoint.fitting.likelihood import Floats, Parameters, Records, log_likelihood
from switchpoint.fitting.optimise import CONVERGED, Optimum, maximise
from switchpoint.schemas.model import Convergence

GUARD = 0.01
"""The share of the penalty that falls on intercepts, w and s: just enough to keep them finite."""
LEAST_RIDGE = 1e-8
EDGE = 0.005
"""A diagnostic with less than this share of the risk lies at the boundary of the simplex."""
FEW_INTERVALS = 10
MANY_INTERVALS = 1000
"""With fewer, where a fit starts may decide which optimum it finds."""


@dataclass(frozen=True)
class Fit:
    parameters: Parameters
    errors: Parameters
    """Standard errors; NaN at a boundary and where the records do not determine an estimate."""
    clustered: bool
    log_likelihood: float
    convergence: Convergence
    warnings: list[str]
    point: Floats
    """(w, β, s) on the optimiser's scale."""


def fit_tacit(
    records: Records, *, penalty: float = 1.0, starts: int = 3, near: Fit | None = None
) -> Fit:
    """Maximise the weighted log-likelihood less penalty · ½‖standardised slopes‖².

    Any non-empty set of records gives a finite model; `warnings` says what is thin about it.
    `near` is a fit of similar records. A large fit starts from it, which saves most of its steps.
    """
    if not len(records):
        raise ValueError("there are no records to fit")
    problem = _Problem(records, penalty)
    incidence, optima = problem.fit_incidence(), problem.fit_timing(starts, near)
    timing = optima[0]
    theta = problem.parameters(np.r_[incidence.point, timing.point])
    separated = problem.is_separated(timing)
    gradient = max(incidence.gradient, timing.gradient)
    convergence = Convergence(
        converged=gradient <= CONVERGED,
        iterations=incidence.iterations + timing.iterations,
        gradient=gradient,
        starts=len(optima),
        starts_agreeing=sum(optimum.loss - timing.loss < 0.01 for optimum in optima),
    )
    errors = problem.errors(incidence, timing, separated)
    return Fit(
        parameters=theta,
        errors=errors,
        clustered=problem.clustered,
        log_likelihood=float(records.weight @ log_likelihood(theta, records)),
        convergence=convergence,
        warnings=_warnings(records, theta, errors, convergence, separated),
        point=timing.point,
    )


def is_undetermined(w: Floats, errors: Floats) -> bool:
    """Whether several diagnostics have weight, and most of it has no standard error."""
    return bool(w.max() < 0.99 and w[np.isnan(errors)].sum() > 0.5)


class _Problem:
    """The records on the optimiser's scale: standardised features, diagnostics of equal size."""

    def __init__(self, records: Records, penalty: float) -> None:
        self.records, self.timed = records, records.timed
        weight, share = records.weight, records.weight / records.weight.sum()
        self.centre = share @ records.x
        centred = (records.x - self.centre) * (np.ptp(records.x, axis=0) > 0)
        self.spread = np.sqrt(share @ centred**2)
        self.spread[self.spread == 0] = 1.0
        design = np.vstack([np.ones(len(records)), (centred / self.spread).T]).copy(order="C")

        reach = np.maximum(records.lower, records.upper)
        self.size = weight @ reach / max(weight[self.timed].sum(), 1e-12)
        self.fired = self.size > 0 if self.size.any() else np.ones(len(self.size), dtype=bool)
        self.size = np.where(self.size > 0, self.size, 1.0)[self.fired] * self.fired.sum()
        lower, upper = (
            (bound[self.timed][:, self.fired] / self.size).T.copy()
            for bound in (records.lower, records.upper)
        )
        self.incidence = Incidence(design, (records.kind != "cure").astype(float), weight)
        self.timing = Timing(design[:, self.timed].copy(), lower, upper, weight[self.timed])
        self.guard = max(penalty * GUARD, LEAST_RIDGE)
        self.ridge = np.r_[self.guard, np.full(len(self.centre), max(penalty, LEAST_RIDGE))]
        self.cluster = np.unique(records.cluster, return_inverse=True)[1]
        self.clustered = bool(self.cluster.max() + 1 < len(records) or (weight != 1).any())

    def fit_incidence(self) -> Optimum:
        start = np.zeros(len(self.ridge))
        return maximise(self.incidence, self.ridge, start, self.records.weight.sum())

    def fit_timing(self, starts: int, near: Fit | None) -> list[Optimum]:
        """An optimum for each start, best first.

        Given w there is one optimum, so only w differs between starts: equal, then seeded draws.
        """
        free, weight = self.timing.free, self.records.weight.sum()
        ridge = np.r_[np.full(free, self.guard), self.ridge, self.guard]
        large = (self.records.kind == "interval").sum() >= MANY_INTERVALS
        warm = near.point if near and large and len(near.point) == len(ridge) else None
        first = maximise(self.timing, ridge, np.zeros(len(ridge)) if warm is None else warm, weight)
        others = [
            maximise(self.timing, ridge, np.r_[tilt, first.point[free:]], weight, first)
            for tilt in np.random.default_rng(0).normal(size=(starts - 1 if free else 0, free))
        ]
        return sorted([first, *others], key=lambda optimum: optimum.loss)

    def parameters(self, point: Floats) -> Parameters:
        """θ on the features' own scale, from the two halves' points end to end."""
        weights, beta, s = self.timing.unpack(point[len(self.ridge) :])
        w = np.zeros(len(self.fired))
        w[self.fired] = weights / self.size
        beta = self._unscaled(beta)
        beta[0] -= np.log(w.sum())
        return Parameters(w / w.sum(), self._unscaled(point[: len(self.ridge)]), beta, s)

    def _unscaled(self, coefficients: Floats) -> Floats:
        slopes = coefficients[1:] / self.spread
        return np.asarray(np.r_[coefficients[0] - slopes @ self.centre, slopes])

    def is_separated(self, timing: Optimum) -> bool:
        """Whether some threshold explains every window, so that only the guards hold s."""
        if not (self.records.kind == "interval").any():
            return False
        misfit = -self.timing(timing.point).value / self.timing.weight.sum()
        return misfit < 0.01 or self.timing.unpack(timing.point)[2] < 1.1 * S_FLOOR

    def errors(self, incidence: Optimum, timing: Optimum, separated: bool) -> Parameters:
        """Standard errors by the delta method, withheld where they would mean nothing."""
        point = np.r_[incidence.point, timing.point]
        jacobian = approx_fprime(
            point, lambda at: np.hstack(list(vars(self.parameters(at)).values()))
        )
        inverse = block_diag(incidence.inverse_information(), timing.inverse_information())
        covariance = self._sandwich(incidence, timing) if self.clustered else inverse
        errors = np.sqrt(np.maximum((jacobian @ covariance * jacobian).sum(axis=1), 0))
        w, gamma, beta, s = np.split(errors, np.cumsum([len(self.fired), *[len(self.ridge)] * 2]))

        # On the optimiser's scale, a variance near that of the guard means the records are silent.
        silent = np.diag(inverse) > 50
        gamma[silent[: len(gamma)]] = beta[silent[-1 - len(beta) : -1]] = s[silent[-1:]] = np.nan
        weights = self.timing.unpack(timing.point)[0]
        shares = np.zeros(len(w))
        shares[self.fired] = weights / weights.sum()
        w[(shares < EDGE) | (shares > 1 - EDGE) | (w > 0.5)] = np.nan  # no weight can vary more
        if len(set(self.incidence.solved)) < 2:
            gamma[:] = np.nan
        if separated or not (self.records.kind == "interval").any():
            w[:] = beta[:] = s[:] = np.nan
        return Parameters(w, gamma, beta, float(s[0]))

    def _sandwich(self, incidence: Optimum, timing: Optimum) -> Floats:
        clusters = int(self.cluster.max()) + 1
        influence = np.vstack(
            [
                incidence.influence(self.cluster, clusters),
                timing.influence(self.cluster[self.timed], clusters),
            ]
        )
        correction = clusters / (clusters - 1) if clusters > 1 else np.nan
        return np.asarray(influence @ influence.T * correction)


def _warnings(
    records: Records,
    theta: Parameters,
    errors: Parameters,
    convergence: Convergence,
    separated: bool,
) -> list[str]:
    cures, intervals = (int((records.kind == kind).sum()) for kind in ("cure", "interval"))
    findings = [
        (
            cures == len(records),
            "Strong solved no training task, so the model never hands off. "
            "Check Strong's episodes, or choose a stronger model.",
        ),
        (
            cures == 0,
            "Strong solved every training task, so π is close to 1 whatever the features. "
            "Add harder tasks if production has them.",
        ),
        (
            0 < cures < len(records) and np.isnan(errors.gamma).any(),
            "Task features separate Strong's successes from its failures, or repeat each other, "
            "so γ is not determined. Raise the penalty, drop features or add tasks.",
        ),
        (
            intervals == 0 and cures < len(records),
            "There is no interval record, so nothing says when to hand off. "
            "Collect tasks that Cheap fails after a few steps and Strong solves (AB=01).",
        ),
        (
            0 < intervals < FEW_INTERVALS,
            f"Few interval records ({intervals}): w, β and s are rough. "
            "Collect more tasks that Cheap fails and Strong solves (AB=01).",
        ),
        (
            separated,
            "The records separate perfectly: one threshold explains them all, so only the penalty "
            f"and a floor of {S_FLOOR} keep s from 0, and w, β and s have no standard errors. "
            "Add more varied tasks, or use fewer features.",
        ),
        (
            intervals > 0 and not separated and is_undetermined(theta.w, errors.w),
            "The records do not determine w: other weights would fit them as well. "
            "Collect more tasks, narrow the windows, or keep fewer diagnostics.",
        ),
        (
            not convergence.converged,
            "The fit did not converge. Raise the penalty, or drop features or diagnostics.",
        ),
    ]
    return [message for found, message in findings if found]
