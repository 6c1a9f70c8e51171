"""Running a user's SQL and showing its rows."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from switchpoint.schemas.errors import UserError
from switchpoint.stages.project import Project
from switchpoint.storage.database import Connection
from switchpoint.storage.export import WRITERS, as_text, export, plain

HELP = """End a query with a semicolon. DESCRIBE lists a view's columns.
.views    list the views
.refresh  see what has been stored since the shell began
.quit     leave (or Ctrl-D)"""
VIEWS = r"""SELECT view_name AS view FROM duckdb_views()
    WHERE NOT internal AND view_name NOT LIKE 'stored\_%' ESCAPE '\' ORDER BY 1"""

_BATCH_ROWS = 8192
_CELL_CHARACTERS = 300


@dataclass(frozen=True)
class Output:
    form: str | None
    path: Path | None
    max_rows: int


def run(con: Connection, query: str, output: Output) -> None:
    """Run the statements in turn, and show the rows of the last."""
    try:
        query.encode()
        if not con.extract_statements(query):
            raise UserError('no query; try: switchpoint sql "FROM windows"')
        result = con.sql(query)
        rows = pa.table({}).to_reader() if result is None else result.to_arrow_reader(_BATCH_ROWS)
        if result is not None or output.form == "json":
            _show(rows, output)
    except BrokenPipeError:
        raise
    except UnicodeEncodeError:
        raise UserError("the query is not UTF-8") from None
    except (duckdb.Error, pa.ArrowException, OSError) as error:  # Arrow relays DuckDB's as OSError
        raise UserError(str(error)) from None


def _show(rows: pa.RecordBatchReader, output: Output) -> None:
    if output.path:
        count = export(rows, output.path, output.form)
        print(f"Wrote {count:,} rows to {output.path}.", file=sys.stderr)
    elif output.form in WRITERS:
        sys.stdout.flush()
        WRITERS[output.form](rows, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    else:
        _print_table(rows, output.max_rows)


def _print_table(rows: pa.RecordBatchReader, limit: int) -> None:
    from switchpoint.terminal import say, table, warn  # Rich is slow to import

    shown: list[tuple[object, ...]] = []
    for batch in rows:
        columns = batch.slice(0, limit + 1 - len(shown)).columns
        shown += zip(*(map(_cell, column.to_pylist()) for column in columns), strict=True)
        if len(shown) > limit:
            break
    names = rows.schema.names
    if len(names) > 10 and shown:  # too wide to read across
        for number, row in enumerate(shown[:limit], 1):
            table(("column", "value"), zip(names, map(_text, row), strict=True), f"Row {number}")
    else:
        table(names, shown[:limit])
    if not shown:
        say("(no rows)")
    if len(shown) > limit:
        warn(f"only the first {limit:,} rows are shown; use --max-rows, --csv or --json", "note")


def _cell(value: object) -> object:
    if isinstance(value, float):
        return value
    value = plain(value)
    if value is None or isinstance(value, int | float):
        return value
    text = as_text(value)
    return text if len(text) <= _CELL_CHARACTERS else text[: _CELL_CHARACTERS - 1] + "…"


def _text(value: object) -> str:
    from switchpoint.terminal import cell

    return cell(value)


def shell(project: Project, output: Output) -> None:
    from switchpoint.terminal import say, warn

    with suppress(ImportError):
        import readline  # noqa: F401  (gives `input` its editing and history)

    con = project.connect()
    say(f"DuckDB {duckdb.__version__} over {project.lake}\n{HELP}")
    while True:
        try:
            entry = _read_entry()
            if entry in (".quit", ".exit", "quit", "exit"):
                return
            if entry == ".refresh":
                con = project.connect()
            elif entry.startswith(".") and entry != ".views":
                say(HELP)
            elif entry:
                run(con, VIEWS if entry == ".views" else entry, output)
        except EOFError:
            return
        except KeyboardInterrupt:
            say()
        except (UserError, RuntimeError) as error:  # Ctrl-C in a query is a RuntimeError
            warn(error, "error")


def _read_entry() -> str:
    """A dot command, or lines up to a semicolon that is outside quotes and comments."""
    text = input("sql> ").strip()
    if not text or text.startswith(".") or text in ("quit", "exit"):
        return text.rstrip(";")
    while not _is_finished(text):
        text += "\n" + input("...> ")
    return text


def _is_finished(text: str) -> bool:
    tokens = duckdb.tokenize(text)
    return bool(tokens) and text.encode()[tokens[-1][0] :].startswith(b";")
