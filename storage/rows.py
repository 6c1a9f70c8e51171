"""The one reader of users' row files: JSONL, a JSON array, CSV and Parquet."""

import csv
import json
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import orjson

from switchpoint.schemas import jsontext
from switchpoint.schemas.errors import UserError

Row = dict[str, Any]
Rows = Iterator[tuple[int, Row]]

MAX_LINE = 16_000_000  # characters in a line or a cell
MAX_PREAMBLE = 20  # lines of title and notes above a CSV header
SEPARATORS = ",;\t|"

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[0-9]{1,3}([,.\s])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.ASCII)
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_TOO_DEEP = "JSON nested too deeply, or with a number too long"
_BETWEEN_ITEMS = re.compile(r"[\s,]*")


def read_rows(path: Path, required: Collection[str] = (), optional: Collection[str] = ()) -> Rows:
    """Stream `(line, row)` from a file; `line` counts rows in Parquet. Empty rows are skipped.

    Columns named in `required` or `optional` are found whatever their case and spacing, and
    arrive under the spelling given here. Every row has a value for each required column. CSV
    cells are text, or None when empty: convert them with `as_number`, `as_flag` and `as_text`.
    """
    known = {_fold(name): name for name in (*required, *optional)}
    rename = cache(lambda name: known.get(_fold(name), name.strip()))
    for line, found in _read(path, required):
        row = {rename(name): value for name, value in found.items()}
        if len(row) < len(found):
            raise row_error(path, line, f"{_repeated(map(rename, found))!r} is given twice")
        for name in required:
            if row.get(name) in (None, ""):
                present = ", ".join(repr(key) for key in row if row[key] not in (None, ""))
                raise row_error(path, line, f"no {name!r} (it has {present[:200] or 'nothing'})")
        yield line, row


def row_error(path: Path, line: int, cause: str) -> UserError:
    """An error that names the file and the place."""
    unit = "row" if path.suffix.lower() == ".parquet" else "line"
    return UserError(f"{path}, {unit} {line}: {cause}")


def is_table(path: Path) -> bool:
    """Whether the file's cells are untyped text."""
    return path.suffix.lower() in (".csv", ".tsv")


def spells_number(text: str) -> bool:
    """Whether text is written as a number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(_ungrouped(text)) is not None


def _ungrouped(text: str) -> str:
    """Without the marks between thousands, where nothing else could be meant (1,234.5)."""
    text = text.replace("−", "-")
    grouped = None if _NUMBER.fullmatch(text) else _GROUPED.fullmatch(text)
    return text.replace(grouped[1], "") if grouped else text


def as_number(value: object) -> float:
    """A cell as a finite number; raises ValueError with the cause."""
    if isinstance(value, str) and spells_number(text := value.strip()):
        if _THOUSANDS.fullmatch(text):
            raise ValueError(
                f"{text!r} is ambiguous: write {text.replace(',', '')} or {text.replace(',', '.')}"
            )
        value = float(_ungrouped(text).replace(",", "."))
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"{value!r:.60} is not a finite number")
    return float(value)


def as_flag(value: object) -> bool:
    """A cell as true or false (also yes/no and 1/0); raises ValueError with the cause."""
    flag = _FLAGS.get(str(value).strip().lower().removesuffix(".0"))
    if flag is None:
        raise ValueError(f"{value!r:.60} is neither true nor false")
    return flag


def as_text(value: object) -> str:
    """A cell as a name or id: 7, 7.0 and "7" are one, and "007" is another."""
    if isinstance(value, float) and value.is_integer():
        if abs(value) > 2**53:
            raise ValueError(f"{value!r} has lost digits as a number; write it as text")
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"{value!r:.60} is neither text nor a number")
    return unicodedata.normalize("NFC", str(value).strip())


def _read(path: Path, required: Collection[str]) -> Rows:
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            yield from _parquet_rows(path)
        elif is_table(path):
            yield from _csv_rows(path, required)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            yield from _json_rows(path)
        else:
            raise UserError(f"{path}: expected a .jsonl, .json, .csv, .tsv or .parquet file")
    except UnicodeDecodeError:
        raise row_error(path, _undecodable_line(path), "not UTF-8; save it as UTF-8") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}") from None


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        for line, text in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
            if len(text) > MAX_LINE:
                raise row_error(path, line, f"longer than {MAX_LINE:,} characters")
            yield text


def _undecodable_line(path: Path) -> int:
    with path.open(encoding="utf-8", errors="replace") as file:
        return next((line for line, text in enumerate(file, 1) if "\ufffd" in text), 1)


def _json_rows(path: Path) -> Rows:
    for line, value in _json_values(path):
        if not isinstance(value, dict):
            raise row_error(path, line, f"expected a JSON object, found {value!r:.40}")
        yield line, value


def _json_values(path: Path) -> Iterator[tuple[int, Any]]:
    lines = _lines(path)
    first = True
    for line, text in enumerate(lines, 1):
        if text.isspace():
            continue
        if first and text.lstrip().startswith("["):
            yield from _array_items(path, "\n" * (line - 1) + text + "".join(lines))
            return
        first = False
        try:
            value = jsontext.loads(text)
        except json.JSONDecodeError as error:
            cause = f"not JSON at column {error.pos + 1} ({error.msg}); write one object a line"
            raise row_error(path, line, cause) from None
        except (RecursionError, ValueError):
            raise row_error(path, line, _TOO_DEEP) from None
        yield line, value


def _array_items(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    try:
        items = jsontext.loads(text)
    except json.JSONDecodeError as error:
        raise row_error(path, error.lineno, f"not JSON ({error.msg})") from None
    except (RecursionError, ValueError):
        raise row_error(path, 1, _TOO_DEEP) from None
    # orjson gives no positions, so the standard decoder walks the array for line numbers.
    walk = json.JSONDecoder().raw_decode
    line, counted, end = 1, 0, text.index("[") + 1
    for item in items:
        gap = _BETWEEN_ITEMS.match(text, end)
        start = gap.end() if gap else end
        line, counted = line + text.count("\n", counted, start), start
        try:
            end = walk(text, start)[1]
        except RecursionError:
            raise row_error(path, line, _TOO_DEEP) from None
        yield line, item


def _csv_rows(path: Path, required: Collection[str]) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    lines = _lines(path)
    top = list(islice(lines, MAX_PREAMBLE + 1))
    if not "".join(top).strip():
        return
    above, separator, header = _find_header(path, top, required)
    if (twice := _repeated(filter(None, header))) is not None:
        raise row_error(path, above, f"the column {twice!r} is there twice")
    body = chain(top[above:], lines)
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            row = _named_cells(header, cells, partial(row_error, path, line))
            if any(row.values()):
                yield line, row
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise row_error(path, line, f"broken quoting ({error})") from None


def _find_header(
    path: Path, top: list[str], required: Collection[str]
) -> tuple[int, str, list[str]]:
    """The line and separator that yield most required names, then most columns, then the first."""
    wanted = {_fold(name) for name in required}
    readings = [
        (line, separator, [name.strip() for name in cells])
        for line, text in enumerate(top, 1)
        for separator in SEPARATORS
        for cells in csv.reader([text], delimiter=separator, skipinitialspace=True)
        if not any(spells_number(name.strip()) for name in cells if not wanted)
    ]

    def merit(reading: tuple[int, str, list[str]]) -> tuple[int, int]:
        found = len(wanted.intersection(map(_fold, reading[2])))
        return found, 0 if wanted and not found else sum(map(bool, reading[2]))

    line, separator, header = max(readings, key=merit, default=(1, ",", []))
    if missing := [name for name in required if _fold(name) not in map(_fold, header)]:
        names = " or ".join(map(repr, missing))
        raise row_error(
            path, line, f"no column {names} in the header {top[line - 1].strip()!r:.200}"
        )
    return line, separator, header


def _named_cells(header: list[str], cells: list[str], error: Callable[[str], UserError]) -> Row:
    # Indentation matters in a cell of several lines; around any other, spaces are noise.
    values = [(cell if "\n" in cell else cell.strip()) or None for cell in cells]
    if any(values[len(header) :]):
        raise error(
            f"{len(values)} cells under {len(header)} columns; quote cells that hold separators"
        )
    values += [None] * (len(header) - len(values))
    if not header[-1] and values[len(header) - 1]:
        raise error("a cell under a column with no name; quote cells that hold separators")
    # A leading column with no name is a data frame's index.
    return {name: value for name, value in zip(header, values, strict=False) if name}


def _parquet_rows(path: Path) -> Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            batches = pq.ParquetFile(file).iter_batches(batch_size=4096)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
            for line, row in enumerate(rows, 1):
                # Through JSON, so that dates and NaN read as they would from any other format.
                yield line, orjson.loads(orjson.dumps(row, _plain, orjson.OPT_NON_STR_KEYS))
    except (pa.ArrowException, orjson.JSONEncodeError) as error:
        raise UserError(f"{path}: cannot be read as Parquet ({error})") from None


def _plain(value: Any) -> object:
    return float(value) if hasattr(value, "as_integer_ratio") else str(value)


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).lower()


def _repeated(names: Iterable[str]) -> str | None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None
