import pytest

from switchpoint.labeling.answer import read_answer


@pytest.mark.parametrize(
    ("reply", "window"),
    [
        ('{"start": 2, "end": 3, "reason": "loops"}', (2, 3)),
        ('Sure!\n```json\n{"start": 1, "end": 1}\n```', (1, 1)),
        ('Maybe {"start": 1, "end": 1}. No: {"Start": "2", "End": 4.0}', (2, 4)),
        ('{"window": {"start": 2, "end": 2, "reason": "a {brace}\nand a line"}}', (2, 2)),
        ('{"start": 4, "end": 5, "reason": "an end of T is clipped"}', (4, 4)),
    ],
)
def test_usable_replies(reply, window):
    answer = read_answer(reply, 1, 4)
    assert (answer.status, answer.first_step, answer.last_step) == ("ok", *window)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "steps 2 to 3",
        '{"start": 2}',
        '{"start": 2, "end": null}',
        '{"start": 3, "end": 2}',
        '{"start": 5, "end": 5}',
        '{"start": 0, "end": 2}',
        '{"start": 2, "end": 6}',
        '{"start": true, "end": 2}',
        '{"start": 1.5, "end": 2}',
        '{"start": NaN, "end": 2}',
        '{"start": 2, "end": 3, "reason": "cut o',
        '{"a":' * 100_000,
    ],
    ids=lambda reply: reply[:30],
)
def test_invalid_replies_have_no_window(reply):
    answer = read_answer(reply, 1, 4)
    assert (answer.status, answer.first_step, answer.last_step) == ("invalid", None, None)


def test_nulls_abstain_and_the_reason_can_be_stored():
    answer = read_answer('{"start": null, "end": null, "reason": "unsure \\ud83d"}', 1, 4)
    assert (answer.status, answer.reason) == ("abstained", "unsure \ufffd")
