import numpy as np
import pytest
from scipy import stats
from support.pairs import MODEL, fork, random_pairs

from switchpoint.fitting.board import Board, Prior, is_plain
from switchpoint.fitting.candidates import CHEAP, STRONG, build_candidates
from switchpoint.fitting.race import Race
from switchpoint.fitting.sample import Sample
from switchpoint.fitting.selection import Goal, over_mix, prior_from, qualified, select
from switchpoint.fitting.verdict import (
    compare,
    doubt_about,
    findings,
    groups_needed,
    payback,
    verdict,
)
from switchpoint.schemas.evaluation import Interval
from switchpoint.schemas.policy import Candidate, Mix, Score, Scored


def stall(threshold):
    rule = Scored(scores=[Score(first=1, total={"repeat": 1})], threshold=threshold)
    return Candidate(name=f"stall {threshold}", family="stall", rule=rule, style="restart")


def judge(n, goal, seed=0, **world):
    """The selected candidate and the verdict, with restarts only so that nothing needs a fork."""
    boards = [Board.of(random_pairs(n, 3 * seed + part, **world), []) for part in range(3)]
    train, dev, test = boards
    candidates = build_candidates(train, dev, MODEL, goal)
    results = dev.results(dev.add(candidates))
    chosen = select(results, candidates, goal)
    (scored,) = compare(test.results(test.add([candidates[chosen]])), ["chosen"])
    doubt = doubt_about(results, candidates, chosen, goal)
    found = findings([board.pairs for board in boards], goal, candidates[chosen], doubt, scored)
    return candidates[chosen], verdict(found), scored


@pytest.mark.parametrize("goal", [Goal(), Goal(budget=18.0)])
def test_telling_signals_get_the_verdict_route(goal):
    selected, said, scored = judge(800, goal)
    assert said.kind == "route" and not is_plain(selected)
    assert scored.cost.low <= (goal.budget or 0.8 * scored.strong_cost)


@pytest.mark.parametrize("goal", [Goal(), Goal(budget=18.0)])
def test_useless_signals_never_get_the_verdict_route(goal):
    assert {judge(2500, goal, seed, telling=0)[1].kind for seed in range(3)} == {"use_strong"}


@pytest.mark.parametrize("goal", [Goal(), Goal(budget=100.0)])
def test_a_worse_strong_model_gets_the_verdict_use_cheap(goal):
    selected, said, _ = judge(60, goal, cheap=0.6, strong=0.15, telling=0)
    assert (selected.name, said.kind) == ("cheap", "use_cheap")


@pytest.mark.parametrize("n", [1, 2, 6])
@pytest.mark.parametrize("goal", [Goal(), Goal(budget=18.0)])
def test_a_tiny_sample_asks_for_more_even_if_it_looks_perfect(n, goal):
    _, said, _ = judge(n, goal, cheap=1.0, strong=1.0)
    assert said.kind == "collect" and said.more_tasks >= 20


def test_an_empty_split_asks_for_what_the_power_figures_need_however_large_the_others():
    found = findings([random_pairs(3000)], Goal(), stall(1), None, None)
    assert verdict(found).more_tasks == pytest.approx(4 * 870, rel=0.02)


def test_under_a_budget_a_clear_gain_on_a_small_test_split_needs_few_more_tasks():
    train, test = random_pairs(48), Board.of(random_pairs(12, 1), [])
    (scored,) = compare(test.results(test.add([stall(1)])), ["stall"])
    clear = Interval(value=0.31, low=0.06, high=0.56)
    scored = scored.model_copy(update={"versus_mix": clear})
    said = verdict(findings([train, test.pairs], Goal(budget=20.0), stall(1), None, scored))
    assert (said.kind, said.more_tasks) == ("collect", 32)  # what brings the test split to 20


def test_a_budget_below_cheap_selects_cheap():
    selected, said, _ = judge(200, Goal(budget=0.1))
    assert (selected.name, said.kind) == ("cheap", "use_cheap")


def test_the_current_policy_stays_until_it_is_beaten_beyond_chance_or_misses_the_goal():
    board, candidates = Board.of(random_pairs(400), []), [CHEAP, STRONG, *map(stall, (1, 2, 7))]
    results = board.results(board.add(candidates))
    roomy, tight = Goal(budget=30.0), Goal(budget=15.0)
    assert select(results, candidates, roomy) == 3
    assert select(results, candidates, roomy, current=2) == 2
    assert select(results, candidates, roomy, current=4) == 3
    assert select(results, candidates, tight, current=2) != 2


def test_a_better_showing_on_the_training_split_does_not_unseat_the_current_policy():
    board, candidates = Board.of(random_pairs(400), []), [CHEAP, STRONG, stall(2), stall(1.5)]
    prior = Prior(np.array([0.0, 0.0, 0.1, 0.3]), trust=np.full(4, 0.5), credit=np.zeros(4))
    results, goal = board.results(board.add(candidates, prior)), Goal(budget=30.0)
    assert (results.success[2] == results.success[3]).all()
    assert select(results, candidates, goal) == 3
    assert select(results, candidates, goal, current=2) == 2


@pytest.mark.parametrize(
    ("errors", "credit", "accepted"),
    [(2.1, 0.0, True), (1.5, 0.0, False), (1.5, 1.0, True), (0.9, 1.0, False), (2.1, -1.0, True)],
)
def test_the_training_split_supplies_at_most_half_the_proof_of_a_gain(errors, credit, accepted):
    mix = Candidate(name="mix", family="mix", rule=Mix(share=0.1))
    board, candidates = Board.of(random_pairs(400), []), [CHEAP, STRONG, mix, stall(2)]
    results = board.results(board.add(candidates, Prior(*np.zeros((2, 4)), np.full(4, credit))))
    gains = over_mix(results)[3]
    results.success[3] += errors * results.sample.error(gains, 1.0) - gains.mean()
    assert select(results, candidates, Goal(budget=25.0)) == (3 if accepted else 2)


def test_estimated_handoffs_earn_a_rule_no_place_in_the_ranking():
    train, restart = Board.of(random_pairs(3000), ["raw"]), stall(2)
    prior = prior_from(train, [restart, restart.model_copy(update={"style": "raw"})], 1000)
    assert prior.trust == pytest.approx([0.5, 0.0]) and prior.credit.min() > 0


@pytest.mark.parametrize("seed", range(6))
def test_on_small_splits_no_qualified_candidate_is_as_good_and_cheaper(seed):
    train, dev = (Board.of(random_pairs(n, seed + n), []) for n in (240, 60))
    goal = Goal(budget=26.0)
    candidates = build_candidates(train, dev, MODEL, goal)
    results = dev.results(dev.add(candidates, prior_from(train, candidates, 60)))
    chosen = select(results, candidates, goal)
    success, cost = results.success.mean(axis=1), results.cost.mean(axis=1)
    better = (success >= success[chosen]) & (cost < cost[chosen] - 1e-9)
    assert not (better & qualified(results, candidates, goal)).any()


@pytest.mark.parametrize("tax", [0.0, 0.5])
@pytest.mark.parametrize("goal", [Goal(), Goal(budget=16.0)])
def test_the_race_chooses_as_well_as_measuring_everything_for_far_fewer_forks(goal, tax):
    train, pairs = Board.of(random_pairs(300, 1), ["raw"]), random_pairs(1000, 2)
    raced, full = Board.of(pairs, ["raw"]), Board.of(pairs, ["raw"])
    candidates = [c for c in build_candidates(train, raced, MODEL, goal) if c.style == "raw"]
    race = Race(raced, raced.add(candidates), goal)
    bought = sum(fork(raced, wanted, tax) for wanted in race.rounds())
    assert bought < 0.5 * fork(full, full.forks_for(full.add(candidates)), tax)
    finalists = raced.results(race.running)
    assert finalists.measured.all()
    chosen = race.running[select(finalists, [candidates[i] for i in race.running], goal)]
    everything = full.results(range(len(candidates)))
    best = select(everything, candidates, goal)
    if goal.budget:
        assert everything.success[chosen].mean() >= everything.success[best].mean() - 0.005
    else:
        assert everything.cost[chosen].mean() <= everything.cost[best].mean() * 1.01


def test_a_mix_gains_nothing_over_a_mix():
    board = Board.of(random_pairs(80), [])
    mixes = [Candidate(name="", family="mix", rule=Mix(share=share)) for share in (0, 0.3, 1)]
    assert over_mix(board.results(board.add(mixes))) == pytest.approx(np.zeros((3, 80)))


def test_intervals_agree_with_scipy_and_repeats_of_a_task_add_no_certainty():
    values = np.random.default_rng(0).exponential(size=300)
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    alone = Sample(np.arange(300), np.ones(300))
    repeated = Sample(np.arange(1500) // 5, np.full(1500, 0.2))
    for sample, data in ((alone, values), (repeated, values.repeat(5))):
        (interval,) = sample.intervals(data[None])
        assert (interval.low, interval.high) == pytest.approx(tuple(expected), abs=0.015)
        assert sample.error(data) == pytest.approx(stats.sem(values))


def test_tasks_needed_match_the_usual_power_figures():
    assert [groups_needed(share, 0.03) for share in (0.1, 0.2)] == pytest.approx([870, 1740], abs=5)


def test_payback_is_what_was_spent_over_the_saving_a_task():
    board = Board.of(random_pairs(60), [])
    cheap, strong = compare(board.results(board.add([CHEAP, STRONG])), ["cheap", "strong"])
    assert payback(99.5 * cheap.saving.value, cheap) == 100
    assert payback(10.0, strong) is None
