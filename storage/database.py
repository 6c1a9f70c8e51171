"""In-memory DuckDB over a lake. A reader takes no lock, so it never blocks a run."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import duckdb

from switchpoint.schemas import jsontext
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.tables.core import PRICES
from switchpoint.storage import catalog
from switchpoint.storage.lake import Lake

Connection = duckdb.DuckDBPyConnection

END_OF_TIME = "TIMESTAMP '9999-01-01'"
"""As `stored_at`, it marks a row that only one connection sees, and that outranks the lake's."""


def connect(lake: Lake, as_of: datetime | None = None, prices: Sequence[Json] = ()) -> Connection:
    """The views over what the lake holds now, or held at `as_of`. `prices` override its own."""
    con = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,  # it would download them
            "temp_directory": str(lake.work / "spill"),
            "dynamic_or_filter_threshold": 2048,  # a `listed` set this long still skips row groups
        }
    )
    con.execute("SET enable_progress_bar = false; SET parquet_metadata_cache = true")
    scans = {table: catalog.read_parquet(paths) for table, paths in lake.sources().items()}
    if prices:
        rows = [_price_row(row) for row in prices]
        stored = [f"FROM {scans['prices']}"] if "prices" in scans else []
        scans["prices"] = "(" + " UNION ALL BY NAME ".join(stored + rows) + ")"
    try:
        con.execute(catalog.script(scans, as_of))
    except (duckdb.IOException, duckdb.InvalidInputException) as error:
        raise UserError(f"{lake}: a file of the lake cannot be read: {error}") from None
    return con


def _price_row(row: Json) -> str:
    values = ("NULL" if row[n] is None else catalog.literal(str(row[n])) for n in PRICES.columns)
    cells = (f'{v}::{k} AS "{n}"' for v, (n, k) in zip(values, PRICES.columns.items(), strict=True))
    return f"SELECT {', '.join(cells)}, {END_OF_TIME} AS stored_at"


def listed(texts: Iterable[str]) -> str:
    """SQL for the right side of IN. One JSON string binds far faster than a Python list."""
    array = catalog.literal(jsontext.dumps(list(set(texts))).decode())
    return f"""(SELECT unnest(from_json({array}, '["VARCHAR"]')))"""


def fetch(con: Connection, query: str, parameters: Any = None) -> list[Json]:
    """A query's rows as dicts."""
    result = con.execute(query, parameters)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def scalar(con: Connection, query: str, parameters: Any = None) -> Any:
    """The first value of a query's first row, or None."""
    rows = con.execute(query, parameters).fetchall()
    return rows[0][0] if rows else None
