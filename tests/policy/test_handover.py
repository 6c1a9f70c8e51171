import copy
import json

from hypothesis import given
from hypothesis import strategies as st

from switchpoint.policy.handover import hand_over, mend
from switchpoint.schemas.endpoint import Endpoint

STRONG = Endpoint(base_url="http://localhost:1", model="m")
TASK = {"role": "user", "content": "task"}


def turn(arguments, result, id="call_" + "x" * 60, **fields):
    call = {"id": id, "type": "function", "function": {"name": "go", "arguments": arguments}}
    said = {"role": "assistant", "content": None, "tool_calls": [call | {"signature": "s"}]}
    return [said | fields, {"role": "tool", "tool_call_id": id, "content": result}]


def test_foreign_turns_lose_long_ids_and_unknown_fields_and_own_turns_do_not():
    own = turn("{}", "b", reasoning_content="mine")
    _, said, result, *rest = hand_over(
        [TASK, *turn("{}", "a", reasoning="r"), *own], 1, "raw", STRONG
    )
    call = said["tool_calls"][0]
    assert call["id"] == result["tool_call_id"] and call["id"].isalnum() and len(call["id"]) == 9
    assert "signature" not in call and "reasoning" not in said
    assert rest == own


def test_fillers_go_on_foreign_turns():
    fillers = {"foreign_turn": {"reasoning_content": "-"}, "foreign_tool_call": {"sig": "skip"}}
    said = hand_over([TASK, *turn("{}", "a")], 1, "trimmed", STRONG.model_copy(update=fillers))[1]
    assert (said["reasoning_content"], said["tool_calls"][0]["sig"]) == ("-", "skip")


def test_trimming_drops_reasoning_and_exact_repeats_but_not_examples():
    example = turn('{"a": 1}', "same")
    cheap = [*example, *turn('{"a":1}', "same", content="<think>hm</think>Go"), *turn("{}", "new")]
    trimmed = hand_over([TASK, *example, *cheap], 3, "trimmed", STRONG, primer=1)
    assert [message["content"] for message in trimmed[1:]] == [
        None,
        "same",
        "Go",
        "same",
        None,
        "new",
    ]


def test_broken_arguments_go_back_as_an_object_with_an_error_result():
    said, result = mend([TASK, turn('{"a": ', "")[0]])[1:]
    assert json.loads(said["tool_calls"][0]["function"]["arguments"]) == {"invalid_json": '{"a": '}
    assert result["role"] == "tool" and result["content"].startswith("Error")


TURNS = st.lists(st.tuples(st.sampled_from(["{}", '{"a":1}', "{"]), st.sampled_from("xy")))


@given(TURNS, TURNS, st.sampled_from(["raw", "trimmed"]))
def test_the_handed_prefix_is_valid_and_the_same_on_every_later_call(cheap, strong, style):
    prefix = [TASK, *(message for spec in cheap for message in turn(*spec))]
    later = [message for spec in strong for message in turn(*spec)]
    untouched = copy.deepcopy(prefix)
    handed = hand_over(prefix, len(cheap), style, STRONG)
    assert hand_over(prefix + later, len(cheap), style, STRONG) == handed + later
    assert prefix == untouched
    ids = [message["tool_calls"][0]["id"] for message in handed[1::2]]
    assert ids == [message["tool_call_id"] for message in handed[2::2]]
    assert len(set(ids)) == len(ids) == (len(cheap) if style == "raw" else len(set(cheap)))
