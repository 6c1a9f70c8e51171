import enum
import json

import pydantic
import pytest
from support.delegation import Scripted

from switchpoint.agents.simulated.desk.agent import TOOLS, tool
from switchpoint.policy import choices
from switchpoint.policy.cascade import delegated_reply
from switchpoint.policy.shadow import shadow_call
from switchpoint.policy.toolcalls import LEFT_OUT, adopt, menu_of
from switchpoint.schemas.cascade import Asking
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.messages import calls_of

MESSAGES = [{"role": "user", "content": "Settle it."}]
REQUEST = {"messages": MESSAGES, "tools": TOOLS}
REFUND_POINTS = ["refund.in_full", "refund.method", "stop", "tool"]
ALL = dict.fromkeys([*REFUND_POINTS, "look_up.source", "tag.label"], 0.9)
REFUNDS = {"no": 99, "refund": 999, "voucher": 99, "false": 99}


async def answer(weights, thresholds=ALL, note=None, **request):
    ask = Scripted(weights)
    return await delegated_reply(REQUEST | request, note, thresholds, Asking(), ask), ask.requests


def calling(name, arguments):
    call = {"id": "1", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


async def shadow(reply, weights=REFUNDS, gold=None):
    found = await shadow_call(REQUEST, {"gold": gold}, reply, Asking(), Scripted(weights))
    return {decision.point: decision for decision in found}


async def test_a_call_whose_every_choice_is_sure_is_made_with_typed_values():
    reply, asked = await answer(REFUNDS)
    [(name, arguments)] = calls_of(reply)
    assert (name, json.loads(arguments)) == ("refund", {"method": "voucher", "in_full": False})
    assert len(asked) == 4
    assert (await answer(REFUNDS))[0] == reply


@pytest.mark.parametrize("point", REFUND_POINTS)
async def test_one_unsure_or_undelegated_choice_leaves_the_step_to_the_llm(point):
    assert (await answer(REFUNDS, ALL | {point: 0.9999}))[0] is None
    assert (await answer(REFUNDS, {p: t for p, t in ALL.items() if p != point}))[0] is None


async def test_a_confidence_equal_to_the_threshold_clears_it():
    assert (await answer(REFUNDS, ALL | {"stop": 0.99}))[0] is not None


async def test_free_text_stays_with_the_llm():
    reply, asked = await answer(REFUNDS | {"write_note": 1e6})
    assert (reply, len(asked)) == (None, 1)
    assert (await answer(REFUNDS | {"yes": 1e6}))[0] is None


@pytest.mark.parametrize(
    "change",
    [
        {"tools": None},
        {"tools": TOOLS[-1:]},
        {"tools": [*TOOLS, {"type": "custom", "custom": {"name": "shell"}}]},
        {"tool_choice": "none"},
        {"tool_choice": {"type": "allowed_tools"}},
        {"n": 2},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
    ],
)
async def test_nothing_is_asked_where_no_call_can_be_saved(change):
    assert await answer(REFUNDS, **change) == (None, [])


async def test_tool_choice_removes_the_decisions_that_it_settles():
    assert len((await answer(REFUNDS, tool_choice="required"))[1]) == 3
    forced = {"type": "function", "function": {"name": "tag"}}
    reply, asked = await answer({"late": 99}, {"tag.label": 0.9}, tool_choice=forced)
    assert (calls_of(reply), len(asked)) == ([("tag", '{"label":"late"}')], 1)


async def test_pydantic_schemas_and_optional_arguments_are_listed():
    class Seat(enum.IntEnum):
        AISLE, WINDOW = 1, 2

    class Booking(pydantic.BaseModel):
        seat: Seat
        meal: bool | None = None

    function = {"name": "book", "parameters": Booking.model_json_schema()}
    tools = [{"type": "function", "function": function}]
    [book] = menu_of({"tools": tools}).tools.values()
    options = [argument.question.options for argument in book.arguments]
    assert options == [("1", "2"), ("true", "false", "null", LEFT_OUT)]
    thresholds = dict.fromkeys(["stop", "book.seat", "book.meal"], 0.9)
    reply, _ = await answer({"no": 99, "2": 99, LEFT_OUT: 99}, thresholds, tools=tools)
    assert calls_of(reply) == [("book", '{"seat":2}')]


@pytest.mark.parametrize(
    "field",
    [
        {"type": "integer"},
        {"type": "array", "items": {"enum": ["a"]}},
        {"anyOf": [{"enum": ["a"]}, {"type": "string"}]},
        {"type": ["boolean", "string"]},
        {"$ref": "#/properties/x"},
        {"enum": []},
        True,
    ],
)
def test_an_argument_that_cannot_be_listed_is_free_text(field):
    assert not menu_of({"tools": [tool("f", "", x=field)]}).tools["f"].listed


async def test_a_shadow_compares_each_choice_with_the_llm_and_keeps_gold():
    reply = calling("refund", '{"method": "card", "in_full": false}')
    found = await shadow(reply, gold={"refund.method": "voucher", "refund.in_full": False})
    assert {p: (d.choice, d.llm_choice, d.gold) for p, d in found.items()} == {
        "tool": ("refund", "refund", None),
        "stop": ("no", "no", None),
        "refund.method": ("voucher", "card", "voucher"),
        "refund.in_full": ("false", "false", "false"),
    }
    assert all(decision.needs == REFUND_POINTS for decision in found.values())


async def test_going_on_where_the_llm_stopped_counts_against_the_stop_point():
    [stop] = (await shadow({"role": "assistant", "content": "Done."})).values()
    assert (stop.choice, stop.llm_choice, stop.needs) == ("no", "yes", REFUND_POINTS)


async def test_picking_a_free_text_tool_saves_no_call():
    found = await shadow(calling("write_note", '{"text": "hi"}'), {"write_note": 99, "no": 9})
    assert [decision.needs for decision in found.values()] == [[], []]


async def test_broken_arguments_are_no_reference():
    found = await shadow(calling("refund", '{"method": '))
    assert found["refund.method"].llm_choice is None


async def test_a_typed_choice_is_shown_to_the_decision_model_once():
    question = choices.typed_question("door", ["left", "right"])
    messages = choices.with_question(MESSAGES, question)
    note = {"choice": choices.note_of(question)}
    reply, [asked] = await answer({"right": 99}, {"door": 0.9}, note, messages=messages)
    assert reply == {"role": "assistant", "content": "right"}
    assert asked["messages"][0]["content"].count("left") == 1


@pytest.mark.parametrize("history", [[], MESSAGES, [*MESSAGES, {"role": "assistant"}]])
def test_the_question_can_be_taken_off_again(history):
    question = choices.typed_question("door", ["left", "right"])
    assert choices.without_question(choices.with_question(history, question), question) == history


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        ("go to desk 1", "go to desk 1"),
        ("- **Go to  desk 10**.", "go to desk 10"),
        ("<think>look or go to desk 1?</think>look", "look"),
        ("I could look around.\nAction: go to desk 1", "go to desk 1"),
        ("I would go to desk 1 now", "go to desk 1"),
        ("Let me look at lamp first", "look at lamp"),
        ("-1", "-1"),
        ("go to desk 12", None),
        ("look, or go to desk 1", None),
        ("", None),
    ],
)
def test_reading_the_option_that_an_llm_names(said, meant):
    options = ["go to desk 1", "go to desk 10", "look", "look at lamp", "-1", "7"]
    assert choices.option_in({"content": said}, options) == meant


@pytest.mark.parametrize("options", [[], "abc", ["a", 1], [str(i) for i in range(2001)]])
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(UserError, match="door"):
        choices.typed_question("door", options)


async def test_a_delegated_call_gets_the_fields_that_the_llms_server_demands():
    fields = {"foreign_turn": {"reasoning_content": "-"}, "foreign_tool_call": {"signature": "-"}}
    llm = Endpoint(base_url="http://localhost/v1", model="m", **fields)
    delegated, own = (await answer(REFUNDS))[0], calling("tag", "{}")
    adopted, untouched = adopt([delegated, own], llm)
    assert (adopted["reasoning_content"], adopted["tool_calls"][0]["signature"]) == ("-", "-")
    assert (calls_of(adopted), untouched) == (calls_of(delegated), own)
