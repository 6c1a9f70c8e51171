"""`sql`, `show`, and the documented views and queries."""

import asyncio
import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from support.collecting import collected
from support.labelling import labelled
from support.world import simulated_project
from support.written_lake import WrittenLake

import switchpoint
from switchpoint.cli import main
from switchpoint.stages.auditing.measuring import audit_teacher
from switchpoint.stages.project import Project
from switchpoint.stages.session import open_session
from switchpoint.stages.show import show
from switchpoint.storage.lock import exclusive

PAGE = (Path(__file__).parents[2] / "docs" / "queries.md").read_text(encoding="utf-8")
QUERIES = re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)
VIEWS = re.findall(r"^\| `(\w+(?:\('TASK'\))?)` \| .*? \| (`.*) \|$", PAGE, re.MULTILINE)
HOSTILE = "=HYPERLINK(1) [bold red]x[/] \x1b[2J\x1b]0;title\x07 \x9b31m"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    async def fill(path):
        await collected(path)
        await labelled(path)
        async with open_session(path) as session:
            await audit_teacher(session, verify=2)

    with simulated_project(tmp_path_factory.mktemp("lake"), tasks=40) as (path, _):
        asyncio.run(fill(path))
    switchpoint.fit(path)
    return path


@pytest.fixture
def run(config, capfd):
    def command(*words, status=0, at=config):
        capfd.readouterr()
        assert main([*words, "--config", str(at)]) == status
        return capfd.readouterr()

    return command


def test_the_page_has_ten_queries_and_each_finds_rows(run):
    assert len(QUERIES) == 10
    for query in QUERIES:
        assert json.loads(run("sql", "--json", query).out), query


def test_the_page_lists_each_views_columns(config):
    con = switchpoint.connect(config)
    assert len(VIEWS) > 20
    for view, listed in VIEWS:
        columns = con.sql(f"FROM {view}").columns
        fixed = [name for name in columns if not name.startswith(("x_", "lower_", "upper_"))]
        assert re.findall(r"`(\w+)`", listed) == fixed, view


def test_plain_duckdb_opens_the_views_while_a_run_holds_the_lake(config):
    lake = Project.open(config).lake
    with exclusive(lake):
        con = duckdb.connect().execute(lake.read("views.sql").decode())
        for query in QUERIES:
            assert len(con.sql(query).fetchall()) > 0, query


@pytest.mark.skipif(not shutil.which("duckdb"), reason="the DuckDB client is not installed")
def test_the_stock_client_opens_the_views(config, run):
    query = "SELECT task_id, a, b FROM window_audit ORDER BY 1"
    client = ["duckdb", "-init", config.parent / "lake" / "views.sql", "-json", "-c", query]
    shown = subprocess.run(client, capture_output=True, check=True).stdout
    assert json.loads(shown) == json.loads(run("sql", "--json", query).out)


def test_sql_and_python_agree_on_observations_and_risk(config):
    con = switchpoint.connect(config)
    windows = "SELECT task_id, b, risk_before + risk_inside FROM window_audit WHERE status = 'ok'"
    for task, b, risk in con.sql(windows).fetchall()[:3]:
        (pair,) = show(task, config).pairs
        steps = [(s.step, s.action, s.observation) for s in (*pair.cheap.steps, *pair.strong.steps)]
        told = con.execute("SELECT step, action, observation FROM transcript(?)", [task])
        assert told.fetchall() == steps
        assert pair.cheap.steps[b - 1].risk == pytest.approx(risk)
        recorded = con.sql("FROM records WHERE task_id = ?", params=[task]).pl()
        weights = con.sql("SELECT diagnostic, w FROM weights").fetchall()
        assert sum(w * recorded[f"upper_{name}"][0] for name, w in weights) == pytest.approx(risk)


def test_each_format(run, tmp_path, monkeypatch):
    query = "SET VARIABLE n = 3; SELECT range AS n, '01' AS ab FROM range(getvariable('n'))"
    rows = [{"n": n, "ab": "01"} for n in range(3)]
    assert json.loads(run("sql", query, "--json").out) == rows
    assert run("sql", query, "--csv").out.splitlines()[:2] == ['"n","ab"', '0,"01"']
    run("sql", query, "--out", str(tmp_path / "rows.parquet"))
    assert pq.read_table(tmp_path / "rows.parquet").to_pylist() == rows
    cut = run("sql", query, "--max-rows", "2")
    assert (cut.out.count("01"), "first 2 rows" in cut.err) == (2, True)
    monkeypatch.setattr("sys.stdin", io.StringIO("SELECT 1 AS n WHERE false"))
    assert json.loads(run("sql", "--json").out) == []


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("FROM windoes", "windows"),
        ("SELEC 1", "syntax"),
        ("-- nothing", "no query"),
        ("SELECT if(range < 400000, 'a', error('late')) FROM range(500000)", "late"),
    ],
)
def test_a_bad_query_is_an_error_without_a_traceback(run, tmp_path, query, cause):
    assert cause in run("sql", query, "--out", str(tmp_path / "a.parquet"), status=2).err
    assert not list(tmp_path.iterdir())


def test_the_shell_outlives_an_error(run, monkeypatch):
    typed = io.StringIO("FROM nowhere;\n.views\nSELECT 'a;\nb' AS text, -- no end;\n6 * 7;\n")
    typed.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", typed)
    shown = run("sql")
    assert shown.err.count("error:") == 1
    assert "window_audit" in shown.out and "42" in shown.out


def test_sql_imports_nothing_heavy(config):
    check = (
        "import sys; from switchpoint.cli import main; main(['sql', 'FROM windows']);"
        "assert not {'prefect', 'polars', 'scipy', 'openai', 'pandas'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", check], cwd=config.parent, check=True)


def test_show_marks_the_window_and_hostile_text_stays_text(run, tmp_path):
    lake = WrittenLake(tmp_path).pair("\x1b[1mt", "01", window=(2, 3), text=HOSTILE).store()
    shown = run("show", "\x1b[1mt", at=lake.path).out
    assert re.findall(r"^>> +(\d) ", shown, re.MULTILINE) == ["2", "3"]
    assert "[bold red]x[/] \\x1b[2J" in shown
    query = "SELECT task_id, reason FROM windows"
    table, text = (run("sql", query, *more, at=lake.path).out for more in ([], ["--csv"]))
    assert list(csv.reader(io.StringIO(text)))[1][1].startswith("'=HYPERLINK")
    for output in (shown, table, text, run("audit", at=lake.path).out):
        assert "1mt" in output
        assert not re.search("[\x1b\x07\x9b]", output)
    assert "no task 'u'" in run("show", "u", status=2, at=lake.path).err
