"""The lake's tables. Each module here declares its own in `TABLES`."""

import importlib
import pkgutil
from dataclasses import dataclass
from functools import cache

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Struct:
    fields: dict[str, "Kind"]

    def __str__(self) -> str:
        return "STRUCT(" + ", ".join(f'"{name}" {k}' for name, k in self.fields.items()) + ")"


@dataclass(frozen=True)
class ListOf:
    item: "Kind"

    def __str__(self) -> str:
        return f"{self.item}[]"


# VARCHAR, BOOLEAN, INTEGER, BIGINT, DOUBLE or TIMESTAMP (always UTC), or one of those with "[]".
Kind = str | Struct | ListOf


@dataclass(frozen=True, eq=False)
class Table:
    """A declared schema. The lake adds `stored_at`, the time at which a row was published."""

    name: str
    columns: dict[str, Kind]

    @property
    def stored_columns(self) -> dict[str, Kind]:
        return self.columns | {"stored_at": "TIMESTAMP"}


@cache
def all_tables() -> dict[str, Table]:
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    return {table.name: table for module in modules for table in module.TABLES}
