import csv
import json

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from switchpoint.schemas.errors import UserError
from switchpoint.storage.export import export

TEXTS = ["=SUM(A1)", " @cmd", "+a", "-a", "\tx", "-1.5", "a\x1b[2J\x9b", 'two\n"lines", é', None]


def test_csv_holds_no_formula_and_no_escape_code(tmp_path):
    export(pa.table({"=name": TEXTS, "n": [-1.5] * 9}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        texts, numbers = zip(*csv.reader(file), strict=True)
    assert texts[:6] == ("'=name", "'=SUM(A1)", "' @cmd", "'+a", "'-a", "'\tx")
    assert texts[6:] == ("-1.5", "a\\x1b[2J\\x9b", 'two\n"lines", é', "")
    assert set(numbers[1:]) == {"-1.5"}


def test_json_and_parquet_keep_text_exactly(tmp_path):
    table = pa.table({"text": TEXTS})
    assert export(table, tmp_path / "out.json") == export(table, tmp_path / "out.PARQUET") == 9
    assert json.loads((tmp_path / "out.json").read_text("ascii")) == table.to_pylist()
    assert pq.read_table(tmp_path / "out.PARQUET") == table


def test_every_type_and_repeated_names_reach_json_and_csv(tmp_path):
    table = duckdb.sql(
        "SELECT sum(1) AS a, 1.25 AS a, 'nan'::DOUBLE AS n, DATE '2026-01-02' AS d, "
        "[{'k': 1.5}] AS l, INTERVAL 2 DAY AS i"
    ).to_arrow_table()
    export(table, tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == [
        {"a": 1, "a_1": 1.25, "n": None, "d": "2026-01-02", "l": [{"k": 1.5}], "i": "P0M2DT0S"}
    ]
    export(table, tmp_path / "out.csv")
    assert '"2026-01-02","[{""k"": 1.5}]"' in (tmp_path / "out.csv").read_text()


def test_a_failed_export_leaves_the_old_file(tmp_path):
    def batches():
        yield pa.record_batch({"n": [1]})
        raise ValueError("the query broke")

    (tmp_path / "out.csv").write_text("old")
    reader = pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches())
    with pytest.raises(ValueError, match="broke"):
        export(reader, tmp_path / "out.csv")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "cause"), [("a.xlsx", "format"), ("no/a.csv", "cannot write")])
def test_a_bad_path_is_named(tmp_path, name, cause):
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        export(pa.table({"n": [1]}), tmp_path / name)
