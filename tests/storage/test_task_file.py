import csv
import datetime
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from switchpoint.schemas.errors import UserError
from switchpoint.storage import rows
from switchpoint.storage.task_file import read_tasks

CLEAN = (
    "id,prompt,split,answer,features.rows,features.hard,features.kind\n"
    '007,"Add 1, 2\nand 3",train,six,1.5,true,sum\n'
    "8,Name the café,dev,Zoë,20,false,lookup\n"
)
EXPECTED = [
    {
        "id": "007",
        "prompt": "Add 1, 2\nand 3",
        "split": "train",
        "answer": "six",
        "features": {"rows": 1.5, "hard": True, "kind": "sum"},
    },
    {
        "id": "8",
        "prompt": "Name the café",
        "split": "dev",
        "answer": "Zoë",
        "features": {"rows": 20, "hard": False, "kind": "lookup"},
    },
]
JSONL = "".join(json.dumps(row) + "\n" for row in EXPECTED)
SEMICOLONS = (
    "id;prompt;split;answer;features.rows;features.hard;features.kind\n"
    '007;"Add 1, 2\nand 3";train;six;1,5;TRUE;sum\n'
    "8;Name the café;dev;Zoë;20;FALSE;lookup\n"
)


def read(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_tasks(path))


def as_written(tasks):
    return [
        {"id": t.id, "prompt": t.prompt, "split": t.split, "features": t.features, **t.data}
        for t in tasks
    ]


SAVED = {
    "clean.csv": CLEAN,
    "UPPER.CSV": CLEAN,
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": SEMICOLONS,
    "sep-line.csv": "sep=;\n" + SEMICOLONS,
    "tabs.tsv": SEMICOLONS.replace(";", "\t"),
    "title.csv": "Tasks, March\n\n" + CLEAN + ",,,,,,\n  \n",
    "header.csv": CLEAN.replace("id,prompt,split", " ID , Prompt,SPLIT").replace("dev", "Dev "),
    "index.csv": "," + CLEAN.replace("007,", "0,007,").replace("\n8,", "\n1,8,"),
    "trailing.csv": SEMICOLONS.replace("kind\n", "kind;\n").replace("sum\n", "sum;\n"),
    "clean.jsonl": JSONL,
    "windows.jsonl": "\ufeff\r\n" + JSONL.replace("\n", "\r\n\r\n"),
    "keys.jsonl": JSONL.replace('"id": "8"', '"ID": 8.0').replace('"dev"', '"validation"'),
    "array.json": json.dumps(EXPECTED, indent=2),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_task_is_the_same_however_its_file_was_saved(tmp_path, name):
    tasks = read(tmp_path, name, SAVED[name])
    assert as_written(tasks) == EXPECTED
    assert [t.digest for t in tasks] == [t.digest for t in read(tmp_path, "a.jsonl", JSONL)]


def test_parquet_reads_as_jsonl_does(tmp_path):
    pq.write_table(pa.Table.from_pylist(EXPECTED), tmp_path / "t.parquet")
    assert list(read_tasks(tmp_path / "t.parquet")) == read(tmp_path, "t.jsonl", JSONL)


def test_parquet_dates_and_nan_become_plain_values(tmp_path):
    row = {"id": 1, "prompt": "p", "due": datetime.date(2026, 3, 1), "features.n": float("nan")}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "t.parquet")
    (task,) = read_tasks(tmp_path / "t.parquet")
    assert (task.id, task.data, task.features) == ("1", {"due": "2026-03-01"}, {})


def test_missing_features_are_left_out_and_codes_stay_categories(tmp_path):
    text = 'id,prompt,features.n,features.zone,features\na,p,N/A,007,"{""k"": ""2""}"\nb,p,,,\n'
    assert [t.features for t in read(tmp_path, "t.csv", text)] == [{"zone": "007", "k": "2"}, {}]


ONE = '{"id": "a", "prompt": "p"}\n'
REFUSED = [
    ("t.jsonl", ONE + "\n" + ONE, "line 3: duplicate id 'a', first used on line 1"),
    ("t.json", f"[{ONE},\n{ONE}]", "line 3: duplicate id 'a', first used on line 1"),
    ("t.csv", 'id,prompt\na,"x\ny"\na,z\n', "line 4: duplicate id 'a', first used on line 2"),
    ("t.jsonl", ONE + '{"id": "b", "prompt": \n', "line 2: not JSON"),
    ("t.jsonl", ONE + '"text"\n', "line 2: expected a JSON object"),
    ("t.jsonl", '{"id": "a", "question": "q"}', "line 1: no 'prompt' .*'question'"),
    ("t.jsonl", '{"id": "a", "prompt": ["q"]}', "line 1: prompt: "),
    ("t.jsonl", '{"id": "a", "ID": "b", "prompt": "q"}', "line 1: 'id' is given twice"),
    ("t.jsonl", '{"id": 1e30, "prompt": "q"}', "line 1: id: .*lost digits"),
    ("t.jsonl", '{"id": 1, "prompt": "q", "split": "hold"}', "line 1: split: 'hold'"),
    ("t.jsonl", '{"id": 1, "prompt": "q", "features": {"a": [1]}}', "line 1: feature 'a'"),
    ("t.jsonl", '{"id": ' + "[" * 100_000, "line 1: JSON nested too deeply"),
    ("t.csv", "name,prompt\na,p\n", "line 1: no column 'id'"),
    ("t.csv", "id,prompt,Prompt\na,p,q\n", "line 2: 'prompt' is given twice"),
    ("t.csv", "id,prompt\na,one, two\n", "line 2: 3 cells under 2 columns"),
    ("t.csv", 'id,prompt\na,p\nb,"open\nc,q\n', "line 3: broken quoting"),
    ("t.csv", "id,prompt,features.n\na,p,1\nb,p,2 kg\n", "line 3: feature 'n' is a category"),
    ("t.csv", 'id,prompt,features.n\na,p,"1,234"\n', "line 2: feature 'n': '1,234' is ambiguous"),
    ("t.csv", "id,prompt\na,p\nb,café\n".encode("latin-1"), "line 3: not UTF-8"),
    ("t.csv", "id,prompt\n".encode("utf-16"), "line 1: not UTF-8"),
    ("t.parquet", "id,prompt\n", "cannot be read as Parquet"),
    ("t.xlsx", "", "expected a .jsonl"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_a_bad_file_is_refused_with_its_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(tmp_path, name, content)


def test_a_missing_file_and_an_overlong_line_are_refused(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="No such file"):
        list(read_tasks(tmp_path / "absent.csv"))
    monkeypatch.setattr(rows, "MAX_LINE", 100)
    with pytest.raises(UserError, match="line 2: longer than 100"):
        read(tmp_path, "t.jsonl", ONE + "x" * 1000)


def test_a_header_is_found_without_required_names(tmp_path):
    (tmp_path / "t.csv").write_text("Export\nkind;x\ncure;1,5\n")
    assert list(rows.read_rows(tmp_path / "t.csv")) == [(3, {"kind": "cure", "x": "1,5"})]


PROMPTS = st.text(st.sampled_from("ab é,;\t|\"'\n"), min_size=1).map(lambda text: f"<{text}>")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(prompts=st.lists(PROMPTS, min_size=1, max_size=5), separator=st.sampled_from(",;\t|"))
def test_any_prompt_survives_a_csv_writer(tmp_path_factory, prompts, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "prompt"), *enumerate(prompts)])
    assert [task.prompt for task in read_tasks(path)] == prompts


@pytest.mark.parametrize("text", ["-2000.25", "−2000,25", "-2,000.25", "-2.000,25", "-2\xa0000,25"])
def test_a_number_is_read_in_any_unambiguous_spelling(text):
    assert rows.as_number(text) == -2000.25
