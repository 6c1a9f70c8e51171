"""The worker process that holds the tables and runs model-written queries on them."""

import decimal
from typing import Any

import duckdb

from switchpoint.agents.child import limit_memory, serve

INTERPRETER_MEGABYTES = 512  # on top of the database's own limit, which misses some allocations
MAX_CELL = 200
MAX_LISTED_VALUES = 6
CLEAN_CSV: dict[str, Any] = {
    "header": True,
    "sep": ",",
    "quotechar": '"',
    "escapechar": '"',
    "sample_size": -1,  # types are taken from every row
}
SETTINGS: dict[str, Any] = {
    "threads": 1,  # rows come in the same order every time, so episodes replay
    "temp_directory": "",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
}


class Database:
    """The first request loads the tables and locks the database; every later one is a query."""

    def __init__(self) -> None:
        self._connection = duckdb.connect(config=SETTINGS)
        self._locked = False
        keywords = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category IN ?"
        found = self._connection.execute(keywords, [["reserved", "type_function"]]).fetchall()
        self._reserved = {word for (word,) in found}

    def __call__(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._query(**request) if self._locked else self._load(**request)
        except (duckdb.Error, MemoryError, ImportError, OverflowError, UnicodeError) as error:
            return {"error": _first_line(error)}

    def _load(self, tables: dict[str, str], megabytes: int) -> dict[str, Any]:
        limit_memory(megabytes + INTERPRETER_MEGABYTES)
        self._connection.execute(f"SET memory_limit = '{megabytes:d}MiB'")
        for name, path in tables.items():
            try:
                self._read(path).create(_quoted(name))
            except duckdb.Error as error:
                return {"error": f"table {name}: {_first_line(error)}"}
        self._connection.execute("SET enable_external_access = false")
        self._connection.execute("SET lock_configuration = true")
        self._locked = True
        return {"tables": {self._identifier(name): self._columns(name) for name in tables}}

    def _read(self, path: str) -> duckdb.DuckDBPyRelation:
        if path.lower().endswith(".parquet"):
            return self._connection.read_parquet(path)
        return self._connection.read_csv(path, **CLEAN_CSV)

    def _columns(self, table: str) -> list[dict[str, Any]]:
        described = self._connection.execute(f"DESCRIBE {_quoted(table)}").fetchall()
        return [
            {
                "name": self._identifier(name),
                "type": kind,
                "values": self._few_values(table, name) if kind == "VARCHAR" else [],
            }
            for name, kind, *_ in described
        ]

    def _few_values(self, table: str, column: str) -> list[str]:
        """The values of a text column that has only a few, else nothing."""
        found = self._connection.execute(
            f"SELECT DISTINCT {_quoted(column)} FROM {_quoted(table)} "
            f"WHERE {_quoted(column)} IS NOT NULL LIMIT {MAX_LISTED_VALUES + 1}"
        ).fetchall()
        return sorted(row[0][:MAX_CELL] for row in found) if len(found) <= MAX_LISTED_VALUES else []

    def _identifier(self, name: str) -> str:
        """The name as a query must spell it."""
        plain = name.isascii() and name.isidentifier() and name.lower() not in self._reserved
        return name if plain else _quoted(name)

    def _query(self, query: str, rows: int) -> dict[str, Any]:
        with self._connection.cursor() as cursor:
            statements = cursor.extract_statements(query)
            if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
                return {"error": "write exactly one SELECT query"}
            found = cursor.execute(statements[0]).fetchmany(rows + 1)
        return {"rows": [list(map(_cell, row)) for row in found[:rows]], "more": len(found) > rows}


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    return float(value) if isinstance(value, decimal.Decimal) else str(value)[:MAX_CELL]


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:MAX_CELL]


if __name__ == "__main__":
    serve(Database())
