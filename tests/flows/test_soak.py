"""Short versions of benchmarks/soak.py."""

from support.faulty_world import QUICK_KINDS
from support.soaking import CALL_PRICES, TOKEN_PRICES, capped, complaints, soak


def test_faults_and_kills_change_no_result_and_nothing_is_paid_twice(tmp_path):
    figures = soak(tmp_path, pairs=40, kills=5, concurrency=8, kinds=QUICK_KINDS)
    assert complaints(figures, concurrency=8) == []
    assert sum(figures["kills"].values()) == 5 and len(figures["faults"]) >= 9
    assert figures["rows"]["pairs"] >= 35 and figures["rows"]["windows"]


def test_call_prices_never_pass_the_cap_across_kills_and_restarts(tmp_path):
    figures = capped(tmp_path, CALL_PRICES, cap=1.0, pairs=60, kills=1, concurrency=8)
    assert 0.7 < figures["billed"] <= 1.0 + 1e-9 and figures["pending"]


def test_token_prices_pass_the_cap_by_no_more_than_the_calls_in_flight(tmp_path):
    figures = capped(tmp_path, TOKEN_PRICES, cap=0.2, pairs=100, kills=1, concurrency=2)
    assert 0.05 < figures["billed"] <= 0.2 + figures["in_flight_at_most"] and figures["pending"]
