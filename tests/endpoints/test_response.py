import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from switchpoint.endpoints.faults import Refusal
from switchpoint.endpoints.logprobs import FLOOR
from switchpoint.endpoints.response import read_reply
from switchpoint.schemas.messages import describe, reasoning_of

USAGE = {"prompt_tokens": 100, "completion_tokens": 10}
CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": '{"a": 1}'}}


def read(message, tokens=None, finish="stop", usage=USAGE, limit=None):
    logprobs = tokens and {"content": [{"token": t, "logprob": p} for t, p in tokens]}
    choice = {"message": message, "finish_reason": finish, "logprobs": logprobs}
    return read_reply(
        json.dumps({"choices": [choice], "usage": usage}).encode(), "cheap", 900, limit
    )


def test_absent_logprobs_are_missing_not_zero():
    assert read({"content": "hi"}).surprise is None


def test_surprise_covers_the_action_and_not_the_thinking():
    tokens = [("<think>", -9), ("go", -9), ("</think>", -9), ("Hmm.\nAction:", -9), (" go", -1)]
    reply = read({"content": "Hmm.\nAction: go north"}, [*tokens, (" north", -3), ("<eos>", -9)])
    assert (reply.surprise.nll, reply.surprise.scope, reply.surprise.tokens) == (2, "action", 2)


def test_a_tool_calls_tokens_are_found_where_the_server_lists_them():
    message = {"content": "I will look.", "tool_calls": [CALL]}
    listed = read(message, [("I will look.", -9), ("look", -1), ('{"a": 1}', -2)]).surprise
    assert (listed.nll, listed.scope) == (1.5, "action")
    assert read(message, [("I will", -1), (" look.", -1)]).surprise.scope == "output"


@pytest.mark.parametrize("marker", [-9999.0, None, -math.inf, math.nan])
def test_markers_are_capped_and_counted(marker):
    surprise = read({"content": "ab"}, [("a", 0.0), ("b", marker)]).surprise
    assert (surprise.nll, surprise.floored) == (-FLOOR / 2, 1)


@pytest.mark.parametrize("values", [[-0.1, 7.5], [-0.3] + [0.0] * 9, ["high", "low"]])
def test_logits_feigned_certainty_and_nonsense_are_no_uncertainty(values):
    assert read({"content": "a" * len(values)}, [("a", v) for v in values]).surprise is None


@pytest.mark.parametrize(
    "message",
    [
        {"content": "act", "reasoning": "why"},
        {"content": "act", "reasoning_content": "why"},
        {"content": "act", "reasoning_details": [{"type": "reasoning.text", "text": "why"}]},
        {"content": "<think>why</think>act"},
        {"content": "why</think>\nact"},
    ],
)
def test_reasoning_is_read_from_every_field_and_is_no_action(message):
    assert (reasoning_of(message), describe(message)) == ("why", "act")


@pytest.mark.parametrize("finish", ["abort", "insufficient_system_resource", "error", None])
def test_an_aborted_reply_is_paid_for_but_unusable(finish):
    reply = read({"content": "half an act"}, finish=finish)
    assert (reply.fault, reply.usage.input) == ("aborted", 100)


def test_null_content_is_the_models_own_reply():
    reply = read({"content": None}, finish="length")
    assert (reply.fault, reply.cut_short) == (None, True)


def test_a_tool_call_at_the_token_limit_was_cut_short():
    message = {"tool_calls": [CALL]}
    assert read(message, finish="tool_calls", limit=10).cut_short
    assert not read(message, finish="tool_calls", limit=11).cut_short


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 0, "completion_tokens": 0}])
def test_missing_usage_is_estimated_high(usage):
    estimate = read({"content": "x" * 400}, usage=usage).usage
    assert estimate.estimated and estimate.input > 900 / 3 and estimate.output > 400 / 3


def test_cached_written_and_reasoning_tokens_are_kept_apart():
    nested = {
        "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "completion_tokens_details": {"reasoning_tokens": 4},
    }
    usage = read({"content": "x"}, usage=USAGE | nested).usage
    assert (usage.input, usage.cached, usage.cache_write, usage.reasoning) == (100, 60, 30, 4)
    assert read({"content": "x"}, usage=USAGE | {"prompt_cache_hit_tokens": 7}).usage.cached == 7
    assert read({"content": "x"}).usage.cached is None


def test_a_lone_surrogate_is_cleaned():
    assert read({"content": "a\ud83db"}).message["content"] == "a\ufffdb"


FIELDS = ["choices", "message", "content", "tool_calls", "function", "name", "arguments"]
FIELDS += ["usage", "prompt_tokens", "error", "logprobs", "logprob", "token", "finish_reason"]
ANY_JSON = st.recursive(
    st.none() | st.integers(-5, 5) | st.sampled_from(["", "stop", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner),
    max_leaves=8,
)


@given(ANY_JSON, ANY_JSON, ANY_JSON)
def test_any_body_is_a_reply_or_a_refusal(body, message, logprobs):
    choice = {"message": message, "finish_reason": "stop", "logprobs": {"content": logprobs}}
    for data in (body, {"choices": [choice], "usage": USAGE}):
        try:
            reply = read_reply(json.dumps(data).encode(), "cheap")
        except Refusal as fault:
            assert fault.reason == "server"
        else:
            assert isinstance(describe(reply.message), str)
