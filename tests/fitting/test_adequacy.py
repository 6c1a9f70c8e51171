import numpy as np
import pytest
from scipy.stats import CensoredData, ecdf, norm

from switchpoint.fitting.adequacy import calibration, learning_curve, turnbull
from switchpoint.fitting.synthetic import draw, example_parameters


def test_turnbull_equals_kaplan_meier_under_right_censoring():
    rng = np.random.default_rng(0)
    event, watched = rng.integers(1, 12, 300), rng.integers(1, 15, 300)
    censored, time = watched < event, np.minimum(event, watched)
    low, high = np.where(censored, time, time - 1.0), np.where(censored, np.inf, time)
    _, ends, cdf = turnbull(low, high, np.ones(300))
    expected = ecdf(CensoredData.right_censored(time, censored)).cdf.evaluate(ends[:11])
    assert cdf[:11] == pytest.approx(expected, abs=1e-3)


def test_turnbull_recovers_a_distribution_from_overlapping_intervals():
    rng = np.random.default_rng(1)
    value, shift = rng.normal(size=3000), rng.integers(4, size=3000) / 4
    low = np.floor(value - shift) + shift
    _, ends, cdf = turnbull(low, low + 1, np.ones(3000))
    assert cdf == pytest.approx(norm.cdf(ends), abs=0.04)


def test_calibration_tells_an_honest_prediction_from_a_bold_one():
    rng = np.random.default_rng(2)
    chance = rng.uniform(0.3, 0.7, 4000)
    outcome = (rng.random(4000) < chance).astype(float)

    def covered(predicted):
        return sum(b.low <= b.predicted <= b.high for b in calibration(predicted, outcome))

    assert covered(chance) >= 9
    assert covered(2 * chance - 0.5) <= 4
    assert [band.tasks for band in calibration(np.full(4000, 0.5), outcome)] == [4000]


@pytest.mark.parametrize(("n", "trend"), [(150, "rising"), (4000, "flat")])
def test_the_learning_curve_says_whether_more_data_would_help(n, trend):
    records = draw(example_parameters(), n, np.random.default_rng(3)).records
    assert learning_curve(records).trend == trend


def test_a_handful_of_records_gives_no_learning_curve():
    assert learning_curve(draw(example_parameters(), 8, np.random.default_rng(4)).records) is None
