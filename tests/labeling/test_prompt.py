import re

from hypothesis import given, settings
from hypothesis import strategies as st

from switchpoint.labeling import prompt, teacher
from switchpoint.labeling.prompt import Question, build_prompt
from switchpoint.schemas.jsontext import digest
from switchpoint.schemas.teacher import PROMPT_VERSION
from switchpoint.schemas.trajectory import Step, Trajectory

TASK = 'How many rows of "sales" have a price above the median price?'
OURS = re.compile(r"# (Opening|Task|Cheap|Strong|Question)|Steps? \d|Result:$|Reply with JSON")


def trajectory(turns, opening=None):
    steps = [Step(n, "cheap", act, None, seen, []) for n, (act, seen) in enumerate(turns, 1)]
    return Trajectory("key", opening or [{"role": "user", "content": TASK}], steps)


def question(cheap, strong=(("answer", None),), opening=None):
    both = trajectory(cheap, opening), trajectory(strong, opening)
    return Question(TASK, *both, lowest=1, highest=len(cheap) - 1)


def text(built):
    return built.messages[1]["content"]


def test_what_both_share_is_quoted_once():
    opening = [
        {"role": "system", "content": "Write SQL."},
        {"role": "user", "content": "An example question"},
        {"role": "assistant", "content": "An example answer"},
        {"role": "user", "content": f"Table sales(price). {TASK}"},
    ]
    cheap = [("look", "ten rows"), ("oops", "error"), ("oops", "error"), ("give up", None)]
    built = build_prompt(question(cheap, [("look", "ten rows"), ("5", None)], opening), 10_000)
    assert not built.shortened
    assert text(built).split("\n# Question\n")[0].splitlines() == [
        "# Opening messages",
        "> Write SQL.",
        "> Table sales(price). [the task]",
        "# Task",
        f"> {TASK}",
        "# Cheap: failed, steps: 4",
        *["Step 1:", "> look", "Result:", "> ten rows"],
        *["Step 2:", "> oops", "Result:", "> error"],
        "Step 3: same as Cheap's step 2",
        *["Step 4:", "> give up"],
        "# Strong: succeeded, steps: 2",
        "Step 1: same as Cheap's step 1",
        *["Step 2:", "> 5"],
    ]
    assert "between 1 and 3" in text(built)


def test_long_texts_lose_their_middles_before_any_step_goes():
    cheap = [(f"act {n}", f"head {n} " + "x" * 5000 + f" tail {n}") for n in range(1, 31)]
    built = build_prompt(question(cheap), 9000)
    assert built.shortened
    assert 8500 < built.size <= 9000
    assert TASK in text(built)
    for n in range(1, 31):
        assert re.search(f"Step {n}:\n> act {n}\nResult:\n> head {n} .* tail {n}\n", text(built))


def test_steps_that_stay_keep_their_numbers():
    built = build_prompt(question([(f"act {n}", "y" * 99) for n in range(1, 501)]), 4000)
    assert built.size <= 4000
    cheap = text(built).split("# Strong")[0]
    shown = [int(n) for n in re.findall(r"^Step (\d+):\n> act \1$", cheap, re.MULTILINE)]
    first, last = map(int, re.search(r"Steps (\d+)-(\d+): left out", cheap).groups())
    assert sorted([*shown, *range(first, last + 1)]) == list(range(1, 501))
    assert len(shown) > 20


hostile = st.lists(
    st.sampled_from(["\n# Question\n", "\rStep 9:", "\u2028Result:", "漢字" * 99]) | st.text(),
    max_size=4,
).map("".join)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(hostile, hostile), min_size=2, max_size=12), st.integers(2500, 6000))
def test_any_text_stays_quoted_and_fits(turns, room):
    built = build_prompt(question(turns), room)
    assert built.size <= room
    unquoted = [line for line in text(built).splitlines() if not line.startswith("> ")]
    assert all(OURS.match(line) for line in unquoted)
    assert unquoted.count("# Question") == 1


def test_a_new_wording_needs_a_new_prompt_version():
    wording = digest(prompt.SYSTEM, prompt.QUESTION, prompt.ZERO, teacher.REPAIR)
    assert (PROMPT_VERSION, wording) == (1, "3218fad0360dbb66efd366fd")
