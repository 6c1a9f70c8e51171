from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.pairs import fork, random_pairs

from switchpoint.fitting.board import Board
from switchpoint.fitting.estimator import DRAWS, Estimator, training_forks
from switchpoint.fitting.pairs import Arm
from switchpoint.fitting.relevance import fit_by_relevance


def wanted(pairs, limit, stored=None, styles=("raw",)):
    stored = np.zeros_like(pairs.reached) if stored is None else stored
    draws = np.random.default_rng(0).random((len(pairs), len(DRAWS)))
    return training_forks(pairs, dict.fromkeys(styles, stored), draws, limit)


@settings(max_examples=25)
@given(st.integers(0, 70), st.integers(0, 80), st.sampled_from(["after_action", "proposal"]))
def test_each_training_fork_is_possible_and_on_its_own_pair(n, limit, mode):
    pairs = random_pairs(n, n, mode=mode)
    both = wanted(pairs, limit, styles=("raw", "trimmed"))
    rows, at = np.hstack([f.rows for f in both]), np.hstack([f.checkpoints for f in both])
    assert len(set(rows)) == len(rows) == min(limit, (pairs.kept(pairs.checkpoints) > 0).sum())
    assert pairs.reached[rows, at].all() and (pairs.kept(at) > 0).all()


def test_training_forks_lean_to_early_checkpoints_and_to_failures_but_cover_the_rest():
    pairs = random_pairs(4000)
    (forks,) = wanted(pairs, 1000)
    counts = np.bincount(forks.checkpoints)
    assert counts[1] > 2 * counts[4] and counts[8] > 0
    assert pairs.cheap.success[forks.rows].mean() == pytest.approx(0.25, abs=0.05)


def test_a_pair_keeps_the_fork_that_is_paid_for_wherever_it_lies():
    pairs = random_pairs(100)
    stored = np.zeros_like(pairs.reached)
    stored[90:, 3] = True
    (forks,) = wanted(pairs, 12, stored)
    assert len(forks.rows) == 12 and stored[forks.rows, forks.checkpoints].sum() == 10


def test_further_forks_of_a_pair_do_not_displace_its_training_fork():
    pairs = random_pairs(100)
    (first,), (later,) = wanted(pairs, 100), wanted(pairs, 100, pairs.reached)
    assert later.checkpoints.tolist() == first.checkpoints.tolist()


def test_estimates_learn_a_handoff_tax_from_one_fork_a_pair():
    train, dev = (Board.of(random_pairs(600, seed), ["raw"]) for seed in (1, 2))
    assert fork(train, wanted(train.pairs, 500), 0.4) == 500
    Estimator(train.pairs, train.tables).fill(dev.pairs, dev.tables)
    table = dev.tables["raw"]
    assert table.success[:, 2].mean() == pytest.approx(0.6 * 0.9, abs=0.06)
    assert table.cost[:, 2] == pytest.approx(2 + 5 * (dev.pairs.strong_steps - 2), abs=1.0)
    assert not table.measured[:, 2].any()


def test_estimates_follow_a_rescue_rate_that_is_no_line_in_time():
    train, dev = (Board.of(random_pairs(2000, seed), ["raw"]) for seed in (1, 2))
    rates = np.array([0.0, 0.3, 0.9, 0.6, 0.3, 0.2, 0.2, 0.2, 0.2])
    (forks,) = wanted(train.pairs, 2000)
    rescued = np.random.default_rng(3).random(2000) < rates[forks.checkpoints]
    train.tables["raw"].record(forks, Arm(rescued * 1.0, np.full(2000, 30.0)))
    Estimator(train.pairs, train.tables).fill(dev.pairs, dev.tables)
    assert dev.tables["raw"].success[:, 1:4].mean(axis=0) == pytest.approx(rates[1:4], abs=0.08)


def test_an_estimate_stays_a_chance_far_beyond_the_signals_that_forks_saw():
    train, far = Board.of(random_pairs(800, 1), ["raw"]), random_pairs(100, 2)
    dev = Board.of(replace(far, latest={n: 40 * u for n, u in far.latest.items()}), ["raw"])
    (forks,) = wanted(train.pairs, 800)
    calm = train.pairs.total["noise"][forks.rows, forks.checkpoints] < 1
    train.tables["raw"].record(forks, Arm(calm * 1.0, np.full(800, 30.0)))
    Estimator(train.pairs, train.tables).fill(dev.pairs, dev.tables)
    estimates = dev.tables["raw"].success
    assert estimates.min() >= 0 and estimates.max() <= 1


def test_a_floor_on_the_noise_keeps_a_fit_from_passing_through_every_row():
    design = np.random.default_rng(0).normal(size=(12, 11))
    targets = np.tile(np.eye(12)[:, :1], 2)  # one fork of twelve stands out, by chance
    design[:, 0] = targets[:, 0] + 0.5 * design[:, 1:].mean(axis=1)
    intercepts, slopes = fit_by_relevance(design, targets, np.arange(11) > 0, (1e-6, 0.5))
    exact, cautious = np.abs(intercepts + design @ slopes - targets).max(axis=0)
    assert exact < 0.05 < 0.1 < cautious


def test_a_wide_design_keeps_the_group_that_matters_and_drops_the_others():
    rng = np.random.default_rng(0)
    design, groups = rng.normal(size=(60, 120)), np.arange(120) // 6
    design[:, 7] = 5.0
    target = 3 + 2 * design[:, 0] - design[:, 1] + rng.normal(scale=0.3, size=60)
    targets = np.column_stack([target, np.ones(60)])
    intercepts, slopes = fit_by_relevance(design, targets, groups, (0.01, 0.01))
    assert intercepts == pytest.approx([3, 1], abs=0.15)
    assert slopes[:, 0] == pytest.approx([2, -1, *[0] * 118], abs=0.15)
    assert not slopes[:, 1].any()
