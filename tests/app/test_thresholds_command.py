import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.delegation import PUBLISHED_SAVING, published_rows

from switchpoint.cli import main

HEADER = "task_id,point,confidence,correct,llm_correct\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run `thresholds` on a file, in a folder with no config."""
    monkeypatch.chdir(tmp_path)

    def command(name, *options, error_cost=1, saving=PUBLISHED_SAVING):
        amounts = [f"--saving={saving}", f"--error-cost={error_cost}"]
        status = main(["thresholds", "--decisions", name, *amounts, *options])
        return status, *capsys.readouterr()

    return command


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file, delimiter=";")
            writer.writerows([["Shadow run"], [name.upper() for name in rows[0]], []])
            writer.writerows([str(v).replace(".", ",") for v in row.values()] for row in rows)


@pytest.mark.parametrize("name", ["d.jsonl", "d.csv", "d.parquet"])
@pytest.mark.parametrize("error_cost", [1, 0.1])
def test_the_published_case_needs_no_config(tmp_path, run, name, error_cost):
    poor = [row | {"point": "stop", "correct": False} for row in published_rows()]
    write(tmp_path / name, published_rows() + poor)
    status, out, _ = run(name, "--rule", "paper", "--json", error_cost=error_cost)
    assert (status, json.loads(out)) == (0, {"tool": 1.0, "stop": None})
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_the_default_says_why_not_and_how_much_more_data_might_do(tmp_path, run):
    write(tmp_path / "d.jsonl", published_rows())
    assert json.loads(run("d.jsonl", "--json")[1]) == {"tool": None}
    [point] = json.loads(run("d.jsonl", "--json", "--details")[1])["points"]
    assert f"about {point['more_tasks']:,} more" in run("d.jsonl")[1]


def test_rows_with_no_confidence_are_left_out_and_never_read_as_certain(tmp_path, run):
    (tmp_path / "d.csv").write_text(HEADER + "t,p,,true,true\n" * 50)
    assert json.loads(run("d.csv", "--rule", "paper", "--json")[1]) == {"p": None}


def test_arms_are_not_pooled(tmp_path, run):
    rows = [row | {"arm": "strong"} for row in published_rows()]
    write(tmp_path / "d.jsonl", rows + [row | {"arm": "cheap", "correct": False} for row in rows])
    assert "--arm" in run("d.jsonl")[2]
    assert json.loads(run("d.jsonl", "--arm=strong", "--rule=paper", "--json")[1]) == {"tool": 1.0}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "t,p,0.5,1,1\nt,p,93,1,1\n", "line 3: confidence: 93 is not between 0 and 1"),
        (HEADER + "t,p,nan,1,1\n", "line 2: confidence"),
        (HEADER + "t,p,0.5,maybe,1\n", "line 2: correct"),
        ("point,confidence,correct\np,0.5,1\n", "no 'llm_correct'"),
        (HEADER + ",p,0.5,1,1\n", "task_id"),
        (HEADER, "no decisions"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(tmp_path, run, text, cause):
    (tmp_path / "d.csv").write_text(text)
    status, out, error = run("d.csv", "--json")
    assert (status, out) == (2, "")
    assert "d.csv" in error and cause in error


@pytest.mark.parametrize("amounts", [{"saving": -1}, {"saving": "nan"}, {"error_cost": 0}])
def test_impossible_amounts_are_refused(tmp_path, run, amounts):
    write(tmp_path / "d.jsonl", published_rows())
    assert run("d.jsonl", **amounts)[0] == 2
