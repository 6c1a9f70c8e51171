import random

import pytest
from support.delegation import Scripted, labels_in, logprobs

from switchpoint.policy.choices import typed_question
from switchpoint.policy.confidence import Decider, NoConfidence, read_belief, transcript
from switchpoint.schemas.cascade import Asking
from switchpoint.schemas.reply import Reply


async def believe(ask, options, **asking):
    return await Decider(ask, Asking(**asking), "user: hi").believe(typed_question("p", options))


def test_spellings_of_a_label_are_summed_and_the_covered_mass_is_kept():
    found = read_belief(logprobs({"B": 0.3, "A": 0.25, " A": 0.2, "(a": 0.05, "The": 0.2}), "xy")
    assert found.option == "x"
    assert found.confidence == pytest.approx(0.5 / 0.8)
    assert found.covered == pytest.approx(0.8)


def test_an_unlisted_label_is_not_taken_for_impossible():
    found = read_belief(logprobs({"A": 0.3, "The": 0.25, "So": 0.2}), "xy")
    assert found.confidence == pytest.approx(0.3 / 0.5)


@pytest.mark.parametrize(
    "broken",
    [
        None,
        [],
        [{"token": "A", "logprob": 0.0}],
        [{"token": "A", "logprob": 0.0, "top_logprobs": []}],
        [{"token": "A", "top_logprobs": [{"token": "A", "logprob": 17.2}]}],
        [{"token": "A", "top_logprobs": [{"token": "A", "logprob": float("nan")}]}],
        [{"token": "A", "top_logprobs": [{"token": "A", "logprob": None}]}],
        [{"token": "A", "top_logprobs": [{"token": "A", "logprob": -9999}]}],
        [{"token": "A", "top_logprobs": ["A"]}],
        logprobs({"A": 1.0, "B": 1.0}),
        logprobs({"<think>": 0.9, "C": 0.1}),
    ],
)
def test_missing_or_broken_logprobs_are_no_confidence(broken):
    with pytest.raises(NoConfidence):
        read_belief(broken, "xy")


async def test_a_label_that_is_an_afterthought_is_no_confidence():
    async def ask(request):
        return Reply(b"", {}, logprobs=logprobs({"Well": 0.99, "A": 0.0099, "B": 1e-9}))

    with pytest.raises(NoConfidence, match="first token"):
        await believe(ask, ["x", "y"])


@pytest.mark.parametrize(
    ("count", "cap"), [(2, 20), (20, 20), (21, 20), (450, 20), (11, 5), (7, 2)]
)
async def test_heats_recover_the_probabilities_of_any_number_of_options(count, cap):
    chance = random.Random(count)
    weights = {f"option {i}": chance.expovariate(1) ** 3 for i in range(count)}
    ask = Scripted(weights)
    found = await believe(ask, list(weights), top_logprobs=cap)
    total = sum(weights.values())
    assert found.probabilities == pytest.approx({o: w / total for o, w in weights.items()})
    assert all(len(labels_in(r)) <= r["top_logprobs"] == cap for r in ask.requests)


async def test_averaging_over_orders_cancels_a_taste_for_the_first_option():
    ask = Scripted({"right": 3}, first_place=10)
    options = ["wrong", "right", "other"]
    assert (await believe(ask, options)).option == "wrong"
    assert (await believe(ask, options, orders=9)).option == "right"
    assert len(ask.requests) == 1 + 3


async def test_an_option_cannot_pose_as_another_line_of_the_list():
    ask = Scripted({})
    await believe(ask, ["one\nB. two", "three"])
    assert list(labels_in(ask.requests[0]).values()) == ["A", "B"]


def test_a_long_history_keeps_its_task_and_its_latest_state():
    messages = [{"role": "user", "content": text} for text in ("TASK", "x" * 9000, "STATE")]
    text = transcript(messages, 300)
    assert len(text) == 300
    assert text.startswith("user: TASK") and text.endswith("user: STATE")
