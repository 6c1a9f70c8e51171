"""The SQL script that lays the views over a lake's files."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path

from switchpoint.schemas.errors import OUTAGES
from switchpoint.schemas.tables import Table, all_tables

_VIEW = re.compile(r"^(CREATE OR REPLACE VIEW \w+) AS", re.MULTILINE)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def read_parquet(paths: Sequence[str]) -> str:
    """A DuckDB scan of exactly these files, whatever characters their folder's name holds."""
    exact = (literal(re.sub(r"[\[*?]", r"[\g<0>]", path)) for path in paths)
    return f"read_parquet([{', '.join(exact)}], hive_partitioning = false)"


def script(
    sources: Mapping[str, str], as_of: datetime | None = None, portable: bool = False
) -> str:
    """`sources` gives a scan for each table that has files, and for `records` if it exists.

    Views are bound at first use, which makes connecting three times as fast, unless the script
    is to be `portable` to clients older than our DuckDB.
    """
    views = _views() if portable else _VIEW.sub(r"\1 WITH (DEFER_BINDING) AS", _views())
    stored = (_stored(table, sources.get(name), as_of) for name, table in all_tables().items())
    no_records = "(SELECT NULL::VARCHAR AS task_id, NULL::VARCHAR AS kind WHERE false)"
    records = f"CREATE OR REPLACE VIEW records AS FROM {sources.get('records', no_records)};"
    outage = f"CREATE OR REPLACE MACRO is_outage(reason) AS reason IN {sorted(OUTAGES)};"
    return "\n".join([*stored, records, outage, views])


def _stored(table: Table, source: str | None, as_of: datetime | None) -> str:
    if source is None:
        columns = (f'NULL::{kind} AS "{name}"' for name, kind in table.stored_columns.items())
        query = f"SELECT {', '.join(columns)} WHERE false"
    else:
        query = f"FROM {source}" + (f" WHERE stored_at <= TIMESTAMP '{as_of}'" if as_of else "")
    return f"CREATE OR REPLACE VIEW stored_{table.name} AS {query};"


@cache
def _views() -> str:
    files = sorted((Path(__file__).parent / "views").glob("*.sql"))
    return "\n".join(file.read_text(encoding="utf-8") for file in files)
