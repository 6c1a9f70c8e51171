import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.stats import norm

from switchpoint.fitting.derivatives import S_FLOOR, Incidence, Timing
from switchpoint.fitting.likelihood import Parameters, Records, log_likelihood, log_mass
from switchpoint.fitting.synthetic import draw, example_parameters
from switchpoint.fitting.tacit import fit_tacit
from switchpoint.schemas.model import KINDS


def flat(theta):
    return np.r_[theta.w, theta.gamma, theta.beta, theta.s]


def drawn(n, seed=0, features=2, diagnostics=3):
    theta = example_parameters(features, diagnostics)
    return draw(theta, n, np.random.default_rng(seed)).records


def read(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def assert_matches_r(records, beta, scale, loglik, errors):
    fit = fit_tacit(records, penalty=0)
    assert fit.convergence.converged
    assert fit.parameters.beta == pytest.approx(beta, abs=1e-6)
    assert fit.parameters.s == pytest.approx(scale, abs=1e-6)
    assert fit.log_likelihood == pytest.approx(loglik, abs=1e-5)
    assert [*fit.errors.beta, fit.errors.s / scale] == pytest.approx(errors, abs=1e-5)


def test_mice_match_survreg(shared_data):
    rows = read(shared_data / "survival" / "mice.csv")
    records = Records.of(
        ["right" if float(row["u"]) == np.inf else "interval" for row in rows],
        [[row["grp"] == "ge"] for row in rows],
        [[float(row["l"])] for row in rows],
        [[float(row["u"])] for row in rows],
    )
    errors = [0.1553504556, 0.3138630298, 0.3770097485]
    assert_matches_r(records, [6.7618597684, -0.4673293333], 0.6358007344, -80.33374827, errors)


def test_rossi_matches_survreg(shared_data):
    rows = read(shared_data / "survival" / "rossi.csv")
    records = Records.of(
        ["interval" if int(row["arrest"]) else "right" for row in rows],
        [[float(row[name]) for name in ("fin", "age", "prio")] for row in rows],
        [[int(row["week"]) - int(row["arrest"])] for row in rows],
        [[int(row["week"])] for row in rows],
    )
    beta = [3.98191301383, 0.33998614846, 0.03951991359, -0.07824276071]
    errors = [0.4115328036, 0.17453305, 0.01609840044, 0.02778767558, 0.07745454342]
    assert_matches_r(records, beta, 1.385801762, -689.3110183, errors)


def test_each_kind_has_the_likelihood_of_the_method():
    theta = Parameters(np.array([0.25, 0.75]), np.array([0.3, 1.0]), np.array([0.2, -0.5]), 0.7)
    records = Records.of(KINDS, [[1.0]] * 4, [[1, 1]] * 4, [[5, 1]] * 4)
    pi = 1 / (1 + np.exp(-1.3))
    low, high = norm.cdf((np.log([1, 2]) + 0.3) / 0.7)
    expected = [1 - pi, pi * (high - low), pi * (1 - low), pi]
    assert np.exp(log_likelihood(theta, records)) == pytest.approx(expected)


def test_far_tails_keep_their_precision():
    mass = log_mass(np.array([40.0, -41.0, -np.inf]), np.array([41.0, -40.0, np.inf]))
    assert mass == pytest.approx([norm.logsf(40), norm.logsf(40), 0])


def test_derivatives_match_finite_differences():
    rng = np.random.default_rng(1)
    records = drawn(200)
    records = records.take(records.timed)
    design = np.vstack([np.ones(len(records)), records.x.T])
    weight = rng.uniform(0.2, 1, len(records))
    timing = Timing(design, records.lower.T, records.upper.T, weight)
    incidence = Incidence(design, rng.integers(2, size=len(records)), weight)
    for likelihood, size in ((timing, 6), (incidence, 3)):
        point = rng.normal(scale=0.4, size=size)
        exact = likelihood(point)
        gradient = approx_fprime(point, lambda at, f=likelihood: f(at).value)
        hessian = approx_fprime(point, lambda at, f=likelihood: f(at).scores.sum(axis=1))
        assert exact.scores.sum(axis=1) == pytest.approx(gradient, abs=1e-3)
        assert exact.hessian == pytest.approx(hessian, abs=1e-3)


def test_the_error_of_q_halves_as_n_quadruples():
    truth, rng = example_parameters(), np.random.default_rng(2)
    held_out = draw(truth, 2000, rng)
    errors = []
    for n in (500, 2000, 8000):
        fits = [fit_tacit(draw(truth, n, rng).records) for _ in range(6)]
        assert all(fit.convergence.converged and not fit.warnings for fit in fits)
        errors.append(np.mean([held_out.error_of_q(fit.parameters, truth) for fit in fits]))
    assert np.array(errors[1:]) / errors[:-1] == pytest.approx(0.5, abs=0.12)


def test_standard_errors_match_the_spread_of_estimates():
    fits = [fit_tacit(drawn(1000, seed), starts=1) for seed in range(100)]
    spread = np.std([flat(fit.parameters) for fit in fits], axis=0)
    assert np.mean([flat(fit.errors) for fit in fits], axis=0) == pytest.approx(spread, rel=0.25)


def test_repeats_that_share_a_weight_add_no_certainty():
    once = drawn(1500)
    thrice = once.take(np.repeat(np.arange(len(once)), 3))
    single, repeated = fit_tacit(once), fit_tacit(replace(thrice, weight=thrice.weight / 3))
    assert repeated.clustered and not single.clustered
    assert flat(repeated.parameters) == pytest.approx(flat(single.parameters), abs=1e-6)
    assert flat(repeated.errors) == pytest.approx(flat(single.errors), rel=0.15)


def test_units_of_features_and_diagnostics_do_not_change_q():
    records, units = drawn(400), np.array([1e4, 1, 1e-3])
    scaled = Records.of(
        records.kind, records.x * 1e6 + 5e6, records.lower * units, records.upper * units
    )
    plain, other = fit_tacit(records).parameters, fit_tacit(scaled).parameters
    expected = plain.q(records.x, records.lower @ plain.w)
    assert other.q(scaled.x, scaled.lower @ other.w) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("penalty", [0, 1])
def test_separation_gives_a_finite_model_and_a_warning(penalty):
    kinds = ["interval"] * 20 + ["right"] * 20 + ["cure"] * 5
    records = Records.of(kinds, np.zeros((45, 0)), [[3]] * 20 + [[2]] * 25, [[4]] * 45)
    fit = fit_tacit(records, penalty=penalty)
    assert np.isfinite(flat(fit.parameters)).all() and fit.parameters.s >= S_FLOOR
    assert 3 < np.exp(fit.parameters.beta[0]) < 4
    assert np.isnan(fit.errors.s) and np.isfinite(fit.errors.gamma).all()
    assert any("separate perfectly" in warning for warning in fit.warnings)


def test_weights_that_the_records_cannot_tell_apart_get_a_warning():
    single = drawn(500, diagnostics=1)
    twins = replace(single, lower=np.tile(single.lower, 2), upper=np.tile(single.upper, 2))
    assert not fit_tacit(single).warnings
    assert "do not determine w" in fit_tacit(twins).warnings[0]


def test_a_diagnostic_that_never_fires_gets_no_weight_and_no_error():
    records = drawn(500)
    lower, upper = (np.pad(bound, ((0, 0), (0, 1))) for bound in (records.lower, records.upper))
    fit = fit_tacit(replace(records, lower=lower, upper=upper))
    assert fit.parameters.w == pytest.approx([*fit_tacit(records).parameters.w, 0])
    assert np.isnan(fit.errors.w).tolist() == [False, False, False, True]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 25), st.sampled_from([0.0, 1.0]))
def test_any_small_set_of_records_gives_a_finite_model(seed, n, penalty):
    rng = np.random.default_rng(seed)
    lower = rng.integers(3, size=(n, rng.integers(1, 5)))
    records = Records.of(
        rng.choice(KINDS[: rng.integers(1, 5)], n),
        rng.integers(2, size=(n, rng.integers(4))),
        lower,
        lower + rng.integers(2, size=lower.shape),
    )
    fit = fit_tacit(records, penalty=penalty)
    assert np.isfinite([*flat(fit.parameters), fit.log_likelihood]).all()
    assert fit.parameters.w.sum() == pytest.approx(1) and (fit.parameters.w >= 0).all()
    assert fit.convergence.converged or penalty == 0


def test_only_a_large_fit_starts_from_a_near_one_and_it_ends_at_the_same_optimum():
    near = fit_tacit(drawn(8000, seed=1), starts=1)
    large, small = drawn(8000), drawn(200)
    cold, warm = fit_tacit(large, starts=1), fit_tacit(large, starts=1, near=near)
    assert warm.convergence.iterations < cold.convergence.iterations
    assert flat(warm.parameters) == pytest.approx(flat(cold.parameters), abs=1e-6)
    assert (fit_tacit(small, near=near).point == fit_tacit(small).point).all()
