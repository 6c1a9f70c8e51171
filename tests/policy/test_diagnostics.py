import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from switchpoint.policy.diagnostics import Evidence, looks_failed
from switchpoint.schemas.reply import Reply, Surprise

TOOLS = [{"type": "function", "function": {"name": "go", "parameters": {"required": ["to"]}}}]


def call(arguments, name="go", id="1"):
    function = {"name": name, "arguments": arguments}
    return {"role": "assistant", "tool_calls": [{"id": id, "function": function}]}


def said(text):
    return {"role": "assistant", "content": text}


def play(turns, max_steps=None, each=lambda evidence, step: None):
    evidence, messages = Evidence(max_steps), [{"role": "user", "content": "task"}]
    for step, (message, observation) in enumerate(turns, 1):
        evidence.saw_request(messages)
        each(evidence, step)
        evidence.saw_reply(Reply(b"", message), TOOLS)
        messages += [message, {"role": "user", "content": observation}]
    return evidence


def series(evidence, name, steps, mode="proposal"):
    return next(
        s["values"] for s in evidence.columns(steps)[f"{mode}_signals"] if s["name"] == name
    )


def test_repeats_ignore_ids_spacing_and_thoughts():
    calls = [call('{"to": 1, "b": 2}'), call('{"b":2,"to":1}', id="2")]
    texts = [said("Thought: a\nAction: look"), said("Thought: b\nAction:  look")]
    assert series(play([(m, "") for m in calls + texts]), "repeat", 4) == [0, 1, 0, 1]


def test_a_short_cycle_is_no_repeat():
    evidence = play([(said(action), "") for action in "abaacdefa"])
    assert series(evidence, "cycle", 9) == [0, 0, 1, 0, 0, 0, 0, 0, 0]


def test_invalid_output():
    replies = [call('{"to": 1}'), call('{"to'), call("{}"), call('{"to": 1}', "fly"), said(None)]
    replies += [said("<think>never finished")]
    assert series(play([(m, "") for m in replies]), "invalid", 6) == [0, 1, 1, 1, 1, 1]


def test_a_steps_result_counts_one_checkpoint_later_for_proposals():
    def each(evidence, step):
        if step == 3:  # between reply 2 and call 3
            evidence.observe({"stuck": 2})

    results = ["fine", "Error: no", "Error: no", "fine"]
    evidence = play([(said(str(i)), result) for i, result in enumerate(results)], each=each)
    assert series(evidence, "tool_error", 4, "after_action") == [0, 1, 1]
    assert series(evidence, "tool_error", 4) == [0, 0, 1, 1]
    assert series(evidence, "unchanged", 4, "after_action") == [0, 0, 1]
    assert series(evidence, "stuck", 4, "after_action") == [0, 2, 0]
    assert series(evidence, "stuck", 4) == [0, 0, 2, 0]


def test_pressure_rises_over_the_second_half_of_the_budget():
    assert series(play([(said("a"), "")] * 4, max_steps=4), "pressure", 4) == [0, 0, 0.5, 1]


def test_scopes_are_never_pooled():
    evidence = Evidence(None)
    for scope in ("action", "output"):
        evidence.saw_reply(Reply(b"", said("a"), surprise=Surprise(math.log(2), scope, 1)))
    assert series(evidence, "uncertainty", 2) == [pytest.approx(0.5), None]


@pytest.mark.parametrize("signal", [{"x": -1}, {"x": math.nan}, {"elapsed": 1}, {"Bad Name": 1}])
def test_bad_signals_are_refused(signal):
    with pytest.raises(ValueError, match="observe"):
        Evidence(None).observe(signal)


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ("Error: no such file", True),
        ('{"error": "unknown order"}', True),
        ("Observation: KeyError: 'a'", True),
        ("Binder Error: no column x", True),
        ("<returncode>1</returncode>", True),
        ("some output\nTraceback (most recent call last):\n ...", True),
        ('{"error": null, "rows": 3}', False),
        ("<returncode>0</returncode>", False),
        ("The mean squared error is small", False),
        ("", False),
    ],
)
def test_failed_results(result, failed):
    assert looks_failed(result) is failed


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["x", "Error: y"])), min_size=1))
def test_a_checkpoint_never_depends_on_what_comes_after_it(turns):
    turns = [(said(action), result) for action, result in turns]
    whole = play(turns, 50)
    for steps in range(1, len(turns) + 1):
        so_far = play(turns[:steps], 50)
        assert so_far.at("proposal", steps) == whole.at("proposal", steps)
        if steps > 1:
            assert so_far.at("after_action", steps - 1) == whole.at("after_action", steps - 1)
