from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from switchpoint.schemas import jsontext
from switchpoint.schemas.config import load_config
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.task import Task

CHEAP = '[cheap]\nbase_url = "http://localhost:1/v1"\nmodel = "m"\n'


def load(tmp_path, text):
    path = tmp_path / "switchpoint.toml"
    path.write_bytes(text.encode())
    return load_config(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_step = 3", "max_step is not a known key; did you mean max_steps"),
        ("max_steps = 0", "max_steps: Input should be greater"),
        ("max_steps = ", "line 1"),
        ('checkpoint = "before"', "checkpoint: .*after_action"),
        ('[cheap]\nmodel = "m"', "cheap.base_url is missing"),
        (CHEAP + "price = { inputs = 1 }", "cheap.price.inputs .* did you mean input"),
        (CHEAP + "price = 0.02", "cheap.price must be a table, such as { call"),
        (CHEAP + "price = { call = nan }", "cheap.price.call"),
        (CHEAP + "max_steps = 3", r"move max_steps above the first \[table\]"),
        (CHEAP.replace("http://", ""), "cheap.base_url: must be an address"),
        ("agent = { comand = [] }", "agent.command is missing"),
    ],
)
def test_an_error_names_the_file_and_the_key(tmp_path, text, message):
    with pytest.raises(UserError, match=f"switchpoint.toml: .*{message}"):
        load(tmp_path, text + "\n")


@pytest.mark.parametrize(
    "text",
    [
        CHEAP + 'api_key = "sk-secret"',
        CHEAP + 'api_key_env = "sk-secret"',
        CHEAP.replace("http://", "http://me:sk-secret@"),
    ],
)
def test_a_key_in_the_config_is_refused_and_not_echoed(tmp_path, text):
    with pytest.raises(UserError) as caught:
        load(tmp_path, text)
    assert "sk-secret" not in str(caught.value)


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    assert load(tmp_path, "\ufeff" + CHEAP.replace("\n", "\r\n")) == load(tmp_path, CHEAP)


def test_splits_follow_the_group_and_are_about_half_a_quarter_and_a_quarter():
    parts = Counter(Task(id=str(i), prompt="").part for i in range(4000))
    assert [parts[s] for s in ("train", "dev", "test")] == pytest.approx(
        [2000, 1000, 1000], abs=100
    )
    assert len({Task(id=str(i), prompt="", group="g").part for i in range(50)}) == 1


@given(st.text(st.characters() | st.sampled_from("\ud83d\ude00")), st.floats(), st.integers())
def test_any_text_and_number_can_be_stored(text, real, whole):
    stored = jsontext.dumps([text, real, whole])
    assert jsontext.dumps(jsontext.loads(stored)[:2]) == jsontext.dumps([text, real])
    assert "\ud83d" not in stored.decode()
