from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support.delegation import PUBLISHED_SAVING, published_rows

from switchpoint.fitting.thresholds import Decisions, fit_paper, fit_safe, success_gap


def decisions(confidence, correct, llm_correct=True, cluster=None):
    n = len(correct)
    return Decisions(
        np.broadcast_to(np.asarray(confidence, float), n),
        np.asarray(correct, bool),
        np.broadcast_to(np.asarray(llm_correct, bool), n),
        np.arange(n) if cluster is None else np.asarray(cluster),
    )


def bands(*spec):
    """Decisions from (confidence, count, correct) triples."""
    confidence = np.repeat([c for c, _, _ in spec], [n for _, n, _ in spec])
    return decisions(confidence, [i < right for _, n, right in spec for i in range(n)])


def published():
    rows = published_rows()
    return decisions([r["confidence"] for r in rows], [r["correct"] for r in rows])


@pytest.mark.parametrize("error_cost", [1.0, 0.1])
def test_the_paper_rule_gives_the_published_threshold_and_bins(error_cost):
    fitted = fit_paper(published(), PUBLISHED_SAVING, error_cost)
    assert fitted.threshold == 1.0
    assert [b.decisions for b in fitted.bins] == [111, 114, 92, 98, 125, 95, 154, 336]


def test_336_of_336_is_not_enough_for_the_safe_rule_unless_errors_are_cheap():
    dear = fit_safe(published(), PUBLISHED_SAVING, 1.0)
    assert dear.threshold is None
    assert "336 of 336" in dear.reason
    assert dear.more_tasks > 0
    assert fit_safe(published(), PUBLISHED_SAVING, 0.1).threshold == 1.0


def test_the_paper_rule_stops_at_the_first_losing_bin_and_accepts_a_tie():
    assert fit_paper(bands((0.7, 100, 100), (0.8, 100, 80), (0.9, 100, 90)), 1, 10).threshold == 0.9
    assert fit_paper(bands((0.7, 100, 100), (0.9, 100, 89)), 1, 10).threshold is None


def test_the_paper_rule_compares_with_the_llm_in_each_bin():
    confidence = np.repeat([0.6, 0.9], 50)
    correct = np.r_[np.arange(50) < 30, np.ones(50)]
    llm = np.r_[np.arange(50) < 25, np.ones(50)]
    assert fit_paper(decisions(confidence, correct, llm), 0, 1).threshold == 0.6
    assert fit_paper(decisions(confidence, correct), 0, 1).threshold == 0.9


@pytest.mark.parametrize("seed", range(25))
def test_bins_hold_every_decision_never_split_ties_and_ignore_row_order(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, 600))
    confidence = rng.beta(5, 1, n).round(int(rng.integers(1, 4)))
    correct, order = rng.random(n) < confidence, rng.permutation(n)
    for fit in (fit_paper, fit_safe):
        fitted = fit(decisions(confidence, correct), 0.2, 1)
        edges = [b.lowest for b in fitted.bins] + [2]
        assert [b.decisions for b in fitted.bins] == list(np.histogram(confidence, edges)[0])
        assert sum(b.decisions for b in fitted.bins) == n
        assert all(b.decisions >= min(20, n) for b in fitted.bins)
        assert (
            fit(decisions(confidence[order], correct[order]), 0.2, 1).threshold == fitted.threshold
        )


@pytest.mark.parametrize(("n", "wrong"), [(30, 0), (100, 3), (400, 40), (1000, 1)])
def test_on_independent_decisions_the_safe_rule_is_the_exact_binomial_test(n, wrong):
    bound = stats.binomtest(wrong, n, alternative="less").proportion_ci(0.95).high
    sample = bands((0.9, n, n - wrong))
    assert fit_safe(sample, bound * 1.001, 1).threshold == 0.9
    assert fit_safe(sample, bound * 0.999, 1).threshold is None


def test_many_decisions_from_few_tasks_are_little_evidence():
    right = np.ones(1000)
    assert fit_safe(decisions(0.99, right), 0.01, 1).threshold == 0.99
    assert fit_safe(decisions(0.99, right, cluster=np.arange(1000) % 10), 0.01, 1).threshold is None


def test_the_estimate_of_more_data_is_about_what_it_takes():
    more = fit_safe(bands((0.99, 100, 100)), 0.01, 1).more_tasks
    enough, too_few = 100 + more, 100 + int(more * 0.85)
    assert fit_safe(bands((0.99, enough, enough)), 0.01, 1).threshold == 0.99
    assert fit_safe(bands((0.99, too_few, too_few)), 0.01, 1).threshold is None


def test_a_losing_point_is_not_promised_anything_by_more_data():
    fitted = fit_safe(bands((0.99, 200, 150)), 0.01, 1)
    assert (fitted.threshold, fitted.more_tasks) == (None, None)
    assert "75.00%" in fitted.reason and "99.00%" in fitted.reason
    assert fit_safe(bands((0.6, 10, 2), (0.99, 15, 15)), 0.01, 1).more_tasks == 175


def test_the_safe_rule_crosses_an_unlucky_bin_but_not_one_that_is_shown_to_lose():
    assert (
        fit_safe(bands((0.7, 900, 900), (0.8, 200, 189), (0.9, 300, 300)), 1, 20).threshold == 0.7
    )
    assert (
        fit_safe(bands((0.7, 900, 900), (0.8, 200, 170), (0.9, 300, 300)), 1, 20).threshold == 0.9
    )


@pytest.mark.parametrize("tasks", [8, 30, 120])
def test_a_slightly_losing_point_with_clustered_errors_seldom_qualifies(tasks):
    """Whole tasks go wrong 6% of the time, and 5% is the break-even."""
    rng = np.random.default_rng(tasks)
    safe = paper = 0
    for _ in range(150):
        cluster = np.repeat(np.arange(tasks), rng.integers(1, 25, tasks))
        right = (rng.random(tasks) > 0.06)[cluster]
        sample = decisions(rng.beta(8, 1, len(cluster)), right, cluster=cluster)
        safe += fit_safe(sample, 0.05, 1).threshold is not None
        paper += fit_paper(sample, 0.05, 1).threshold is not None
    assert safe <= 0.05 * 150 < paper


def test_the_success_gap_is_one_where_undefined_or_not_positive():
    good, poor, none = np.arange(100) < 90, np.arange(10) < 7, np.array([], bool)
    assert success_gap(good, poor) == pytest.approx(0.2)
    assert success_gap(poor, good) == success_gap(good, none) == success_gap(none, poor) == 1


def test_a_gap_from_few_episodes_is_not_trusted_to_be_small():
    good = np.arange(1000) < 900
    few, many = np.arange(10) < 8, np.arange(1000) < 800
    assert success_gap(good, few, 0.05) > 0.4 > 0.16 > success_gap(good, many, 0.05) > 0.1


def test_an_episode_can_be_lost_or_rescued_only_once():
    cluster, stakes = np.arange(1000) // 10, np.ones(100)
    flawless = decisions(0.99, np.ones(1000), cluster=cluster)
    assert fit_safe(flawless, 0.01, 1).threshold is None
    assert fit_safe(replace(flawless, stakes=stakes), 0.01, 1).threshold == 0.99
    # The LLM flounders throughout 20 episodes; the decision model errs once in 40 others.
    slips = (cluster >= 60) & (np.arange(1000) % 10 == 0)
    mixed = decisions(0.99, ~slips, cluster >= 20, cluster)
    assert fit_safe(mixed, 0.01, 1).threshold == 0.99
    assert fit_safe(replace(mixed, stakes=stakes), 0.01, 1).threshold is None


def test_a_decision_model_that_only_guesses_never_qualifies():
    rng = np.random.default_rng(0)
    for n in rng.integers(1, 400, 100):
        guesses = decisions(rng.beta(9, 1, n), rng.random(n) < 0.5, rng.random(n) < 0.95)
        assert fit_safe(guesses, 0.05, 1).threshold is None
