import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.pairs import MODEL, random_pairs

from switchpoint.fitting.board import Board
from switchpoint.fitting.candidates import build_candidates, deferrals, tacit_dial
from switchpoint.fitting.curves import threshold_curve
from switchpoint.fitting.handoffs import Handoffs
from switchpoint.fitting.pairs import first_reaching, peaks, with_threshold
from switchpoint.fitting.selection import Goal
from switchpoint.fitting.stopping import bands_of, fit_scores
from switchpoint.policy.rules import PolicyRoute
from switchpoint.schemas.policy import Candidate, Mix, Policy, parse_policy
from switchpoint.schemas.task import Task

MODES = st.sampled_from(["after_action", "proposal"])


def deployed_switches(candidate, pairs):
    route = PolicyRoute(parse_policy(Policy(**dict(candidate)).dumps()))
    for row, features in enumerate(pairs.features):
        decide = route.start(Task(id=str(row), prompt="", features=features))
        fired = (
            t
            for t in range(pairs.checkpoints[row] + 1)
            if decide(
                t, {n: v[row, t] for n, v in pairs.latest.items()} | {"elapsed": float(t > 0)}
            )
        )
        yield next(fired, pairs.width)


@settings(max_examples=10)
@given(st.integers(1, 70), st.integers(0, 99), MODES, st.sampled_from([None, 0.0, 12.0]))
def test_a_saved_rule_switches_where_the_arrays_say(n, seed, mode, budget):
    train, dev = (Board.of(random_pairs(k, seed + k, mode=mode), ["raw"]) for k in (n, 20))
    candidates = build_candidates(train, dev, MODEL, Goal(budget))
    candidates += deferrals(train.pairs, MODEL, Goal(budget), "raw")
    assert len({candidate.name for candidate in candidates}) == len(candidates)
    for index, candidate in zip(dev.add(candidates), candidates, strict=True):
        if not isinstance(candidate.rule, Mix):
            assert list(deployed_switches(candidate, dev.pairs)) == dev.switches(index).tolist()


def test_every_family_is_there():
    train, dev = (Board.of(random_pairs(200, seed), ["raw", "trimmed"]) for seed in (1, 2))
    candidates = build_candidates(train, dev, MODEL, Goal())
    kinds = {(candidate.family, candidate.style) for candidate in candidates}
    for family in ("tacit", "stall", "step", "stopping"):
        assert {(family, "raw"), (family, "trimmed"), (family, "restart")} <= kinds
    others = {"cheap", "strong", "mix", "task_router", "prefix", "prefix_restart"}
    assert others <= {family for family, _ in kinds}
    assert len(candidates) >= 60


@settings(max_examples=15)
@given(st.integers(2, 40), st.integers(0, 99))
def test_a_curve_equals_each_of_its_settings_tried_alone(n, seed):
    board, dial = Board.of(random_pairs(n, seed), []), tacit_dial(MODEL)
    curve = threshold_curve(dial.peaks(board.pairs), board.pairs, board.tables["restart"])
    rules = [with_threshold(dial.rule, alpha) for alpha in curve.setting]
    tried = board.add(
        [
            Candidate(name="", family="", rule=r, style="restart", columns=dial.columns)
            for r in rules
        ]
    )
    results = board.results(tried)
    assert results.success.mean(axis=1) == pytest.approx(curve.success)
    assert results.cost.mean(axis=1) == pytest.approx(curve.cost)
    assert [board.handoff_share(index) for index in tried] == pytest.approx(curve.share)


def test_pairs_measure_restarts_and_a_discarded_first_proposal_but_nothing_else():
    pairs = random_pairs(60, mode="proposal")
    raw, restart = (Handoffs.from_pairs(pairs, style) for style in ("raw", "restart"))
    assert restart.measured.all()
    assert raw.measured.all(axis=0).tolist() == [True, True] + [False] * 7 + [True]
    assert raw.cost[:, 1] == pytest.approx(1 + pairs.strong.cost)
    assert restart.cost[:, 3] == pytest.approx(3 + pairs.strong.cost)


@pytest.mark.parametrize(("price", "lost", "fine"), [(0.01, 1, 0), (1.0, 0, 0)])
def test_the_stopping_rule_hands_off_lost_episodes_only_while_that_pays(price, lost, fine):
    train, fresh = Board.of(random_pairs(1500, 1), []), random_pairs(500, 2)
    table, bands = train.tables["restart"], bands_of(train.pairs)
    (rule,) = fit_scores(train.pairs, table, np.array([price]), bands, endless=True)
    switched = first_reaching(peaks(rule, fresh.columns, fresh), 0.0) < fresh.width
    assert switched[fresh.cheap.success == 0].mean() == pytest.approx(lost, abs=0.1)
    assert switched[fresh.cheap.success == 1].mean() == pytest.approx(fine, abs=0.15)
