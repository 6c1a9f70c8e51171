"""Declared tables as Arrow schemas."""

from functools import cache

import pyarrow as pa

from switchpoint.schemas.tables import FORMAT_VERSION, Kind, ListOf, Struct, Table

_SCALARS = {
    "VARCHAR": pa.string(),
    "BOOLEAN": pa.bool_(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "TIMESTAMP": pa.timestamp("us"),
}


def _type_of(kind: Kind) -> pa.DataType:
    if isinstance(kind, Struct):
        return pa.struct({name: _type_of(field) for name, field in kind.fields.items()})
    if isinstance(kind, ListOf):
        return pa.list_(_type_of(kind.item))
    return pa.list_(_type_of(kind[:-2])) if kind.endswith("[]") else _SCALARS[kind]


@cache
def schema_of(table: Table, stored: bool = False) -> pa.Schema:
    """The schema of a table's rows as given to the lake or, if `stored`, as in its files."""
    columns = table.stored_columns if stored else table.columns
    return pa.schema(
        {name: _type_of(kind) for name, kind in columns.items()},
        metadata={"switchpoint.table": table.name, "switchpoint.format": str(FORMAT_VERSION)},
    )
