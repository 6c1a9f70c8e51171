"""The `sql` agent's database, its prompt and its answer rule."""

from contextlib import aclosing, asynccontextmanager

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.workers import orphans_after_kill

from switchpoint.agents.sql import agent, prompt
from switchpoint.agents.sql.cleaning import write_clean
from switchpoint.agents.sql.grading import is_right
from switchpoint.agents.sql.tables import Options, Result, Tables
from switchpoint.schemas.errors import UserError

ENDLESS = "SELECT sum(hash(range)) FROM range(1000000000000)"


@asynccontextmanager
async def pets(folder, **options):
    (folder / "pets.csv").write_text("kind,legs\ncat,4\nhen,2\n")
    async with aclosing(Tables(Options(tables=["pets.csv"], **options), folder)) as tables:
        await tables.load()
        yield tables


async def test_queries_reach_no_file_extension_or_setting(tmp_path):
    secret, out = tmp_path / "secret.csv", tmp_path / "out.csv"
    secret.write_text("word\nswordfish\n")
    refused = [
        f"SELECT * FROM '{secret}'",
        f"SELECT * FROM read_text('{secret}')",
        f"SELECT * FROM glob('{tmp_path}/*')",
        f"SELECT * FROM query('FROM read_csv(''{secret}'')')",
        f"COPY pets TO '{out}'",
        f"ATTACH '{out}'",
        "LOAD httpfs",
        "SET enable_external_access = true",
        "DELETE FROM pets",
        "SELECT 1; DROP TABLE pets",
    ]
    async with pets(tmp_path) as tables:
        for query in refused:
            assert (await tables.query(query)).error, query
        assert (await tables.query("SELECT sum(legs) FROM pets")).rows == [[6]]
        locks = "SELECT current_setting('enable_external_access'), current_setting('{}')"
        assert (await tables.query(locks.format("lock_configuration"))).rows == [[False, True]]
    assert not out.exists()


async def test_time_memory_and_rows_are_limited(tmp_path):
    async with pets(tmp_path, seconds=2, megabytes=64, rows=3) as tables:
        assert "more than 2 s" in (await tables.query(ENDLESS)).error
        assert await tables.query("FROM range(1000000000)") == Result([[0], [1], [2]], more=True)
        assert "Memory" in (await tables.query("SELECT length(repeat('x', 2000000000))")).error
        assert (await tables.query("SELECT count(*) FROM pets")).rows == [[2]]


def test_a_busy_worker_dies_with_its_parent(tmp_path):
    (tmp_path / "t.csv").write_text("a\n1\n")
    program = f"""
from pathlib import Path
from switchpoint.agents.sql.tables import Options, Tables
async def main():
    tables = Tables(Options(tables=["t.csv"], seconds=600), Path({str(tmp_path)!r}))
    await tables.load()
    await busy(tables.query({ENDLESS!r}))
"""
    assert orphans_after_kill(program) == []


async def test_the_prompt_spells_awkward_names_as_a_query_must(tmp_path):
    (tmp_path / "Order.CSV").write_text("\ufeffgroup;unit price;day\nit's;1.5;2024-01-02\n")
    duckdb.sql("SELECT 1 AS n").write_parquet(str(tmp_path / "2024 q1.parquet"))
    async with aclosing(Tables(Options(tables=["Order.CSV", "2024 q1.parquet"]), tmp_path)) as t:
        await t.load()
        system, _, query, result, answer = (m["content"] for m in await prompt.opening(t, None))
    assert system.splitlines()[1:] == [
        """Table "order": "group" ('it''s'), "unit price", day (date)""",
        "Table _2024_q1: n",
    ]
    assert query == """SELECT COUNT(*) FROM "order" WHERE "group" = 'it''s'"""
    assert (result, answer) == ("Result: 1", "Answer: 1")


def test_a_saved_spreadsheet_is_cleaned_or_refused(tmp_path):
    source, clean = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("Prices\n\nkind; price; sizes\ncat; 1,5; 1,2\n;;\nhen; 2; any\n")
    write_clean(source, clean)
    assert clean.read_text() == 'kind,price,sizes\ncat,1.5,"1,2"\nhen,2,any\n'
    source.write_text("kind;price\ncat;1,500\n")
    with pytest.raises(UserError, match="line 2: price: '1,500' is ambiguous"):
        write_clean(source, clean)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "agent_options.tables is missing"),
        ({"tables": ["t.csv"], "second": 1}, "agent_options.second is not a known key"),
        ({"tables": ["gone.csv"]}, "gone.csv: no such file"),
        ({"tables": ["t.csv", "t.parquet"]}, "are both 't'"),
        ({"tables": ["t.parquet"]}, "table t: "),
        ({"tables": ["t.xlsx"]}, "expected .csv"),
        ({"tables": ["t.csv"], "example": {"question": "?", "query": "FROM u"}}, "example.query"),
    ],
)
async def test_bad_options_are_named(tmp_path, options, message):
    for name in ("t.csv", "t.parquet", "t.xlsx"):
        (tmp_path / name).write_text("a\n1\n")
    with pytest.raises(UserError, match=message):
        async with agent(options, tmp_path):
            pass


@pytest.mark.parametrize(
    ("text", "query", "answer"),
    [
        ("SELECT 1;", "SELECT 1", None),
        ("Try this:\n```sql\nselect a\nfrom t\n```\nDone.", "select a\nfrom t", None),
        ("WITH u AS (SELECT 1) SELECT * FROM u", "WITH u AS (SELECT 1) SELECT * FROM u", None),
        ("SELECT 1\nResult: 5\nAnswer: 5", "SELECT 1", None),
        ("Answer: SELECT 1", "SELECT 1", None),
        ("**Answer:** 12.5", None, "12.5"),
        ("Answer: 3\nI used SELECT COUNT(*) FROM t.", None, "3"),
        ("Answer:\ncat\nhen", None, "cat\nhen"),
        ("With pleasure.", None, None),
    ],
)
def test_replies_are_read(text, query, answer):
    assert prompt.read_reply(text) == (query, answer)


@pytest.mark.parametrize(
    ("answer", "expected", "right"),
    [
        ("30.66", [30.6634], True),
        ("30.7", [30.6634], False),
        ("1,338.", [1338], True),
        ("1337", [1338], False),
        ("0.001", [0.003], False),
        ("'Leeds'", ["leeds"], True),
        ("hen, cat", ["cat", "hen"], True),
        ("cat", ["cat", "hen"], False),
        ("cat, hen, dog", ["cat", "hen"], False),
        ("5", [float("inf")], False),
        ("NULL", [None], True),
    ],
)
def test_answer_rule(answer, expected, right):
    assert is_right(answer, expected) is right


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e9, 1e9) | st.integers(-999, 999) | st.booleans(), min_size=1))
def test_copying_the_right_result_is_a_right_answer(values):
    shown = prompt.observation(Result([[value] for value in values]))
    assert is_right(shown.removeprefix("Result: "), values)
