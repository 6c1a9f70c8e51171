"""A CSV file as people save it, rewritten in the one dialect that the database is told to read."""

import csv
from pathlib import Path

from switchpoint.schemas.errors import UserError
from switchpoint.storage.rows import SEPARATORS, as_number, read_rows, row_error, spells_number


def write_clean(source: Path, target: Path) -> None:
    """Titles, empty rows and stray spaces go, and a column of decimal commas becomes numbers."""
    numeric = _numeric_by_column(source)
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(numeric))
        writer.writeheader()
        for line, row in read_rows(source):
            for name, cell in row.items():
                if numeric[name] and cell and not _is_plain_number(cell):
                    try:
                        row[name] = as_number(cell)
                    except ValueError as error:
                        raise row_error(source, line, f"{name}: {error}") from None
            writer.writerow(row)


def _numeric_by_column(source: Path) -> dict[str, bool]:
    numeric: dict[str, bool] = {}
    for _, row in read_rows(source):
        for name, cell in row.items():
            numeric[name] = numeric.get(name, True) and (cell is None or spells_number(cell))
    if not numeric:
        raise UserError(f"{source}: the table has no rows")
    if len(numeric) == 1 and any(mark in name for name in numeric for mark in SEPARATORS):
        raise UserError(f"{source}: no header was found; a column's name may not be a number")
    return numeric


def _is_plain_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
