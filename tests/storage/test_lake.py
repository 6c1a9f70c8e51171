from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from switchpoint.schemas.clock import now
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.tables import FORMAT_VERSION, all_tables
from switchpoint.schemas.tables.core import CALLS, HOLDS
from switchpoint.storage import journal
from switchpoint.storage.arrow import schema_of
from switchpoint.storage.compaction import compact
from switchpoint.storage.database import connect
from switchpoint.storage.lake import Lake


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "it's a [lake]=*")


def amounts(con):
    return [x for (x,) in con.execute("SELECT amount FROM stored_holds ORDER BY 1").fetchall()]


def test_every_view_opens_on_no_lake_and_nothing_is_written(lake):
    con = connect(lake)
    views = [name for (name,) in con.execute("SHOW TABLES").fetchall()]
    assert {"episodes", "steps", "tasks", "spend", "pairs", "windows", "records"} <= set(views)
    assert not any(con.execute(f"FROM {view}").fetchall() for view in views)
    assert not Path(lake.root).exists()


@pytest.mark.parametrize("table", all_tables().values(), ids=all_tables())
def test_a_row_of_nulls_keeps_the_declared_types(lake, table):
    describe = f"SELECT column_name, column_type FROM (DESCRIBE stored_{table.name})"
    declared = connect(lake).execute(describe).fetchall()
    lake.append(table, [{}])
    stored = pq.read_schema(lake.sources()[table.name][0])
    assert stored.equals(schema_of(table, stored=True))
    assert stored.metadata[b"switchpoint.format"] == str(FORMAT_VERSION).encode()
    assert connect(lake).execute(describe).fetchall() == declared


def test_a_newer_format_is_refused(lake):
    lake.write("format.json", b'{"format": 999}')
    with pytest.raises(UserError, match="upgrade"):
        Lake(lake.root)


def test_a_stock_client_and_an_earlier_time(lake):
    lake.append(HOLDS, [{"amount": 1}])
    then = now()
    lake.append(HOLDS, [{"amount": 0.4}])
    assert amounts(duckdb.connect().execute(lake.read("views.sql").decode())) == [0.4, 1]
    assert amounts(connect(lake, as_of=then)) == [1]


def test_recovery_keeps_whole_lines_once_and_the_money_in_flight(lake):
    dead = journal.Journal(lake)
    dead.write(CALLS, {"key": "k", "call": 0})
    dead.hold({"cheap": 12345.678, "strong": 1.0})
    dead.hold({"cheap": 0.0, "strong": 2.0})
    [segment] = dead.rotate()
    torn = segment.read_bytes() + b'{"key": "k", "ca'
    for _ in range(2):  # the second time, as if killed between publishing and deleting
        segment.write_bytes(torn)
        journal.recover(lake)
    assert connect(lake).execute("SELECT key FROM stored_calls").fetchall() == [("k",)]
    assert amounts(connect(lake)) == [2]
    assert not journal.leftovers(dead.folder)


class Killed(BaseException):
    pass


def test_compaction_killed_at_each_write_neither_loses_nor_doubles_a_row(lake, monkeypatch):
    expected = []
    for survives in range(12):
        for _ in range(3):
            expected.append(len(expected))
            lake.append(HOLDS, [{"amount": expected[-1]}])
        budget = iter(range(survives))

        def dying(act, budget=budget):
            def acts(*arguments):
                if next(budget, None) is None:
                    raise Killed
                return act(*arguments)

            return acts

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(Path, "replace", dying(Path.replace))
            patch.setattr(lake, "delete", dying(lake.delete))
            compact(lake, fewest=2, grace=timedelta(0))
        assert amounts(connect(lake)) == expected
    compact(lake, fewest=2, grace=timedelta(0))
    assert amounts(connect(lake)) == expected
    assert len(lake.names("holds")) == 1


def test_a_reader_left_open_survives_compaction(lake):
    for amount in range(20):
        lake.append(HOLDS, [{"amount": amount}])
    reader = connect(lake)
    compact(lake)
    assert len(lake.files("holds")) == 1
    assert amounts(reader) == amounts(connect(lake)) == list(range(20))
