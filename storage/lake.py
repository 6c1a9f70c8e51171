"""The lake: append-only Parquet tables, and a few small documents beside them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from switchpoint.schemas import jsontext
from switchpoint.schemas.clock import new_id, now
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.tables import FORMAT_VERSION, Table, all_tables
from switchpoint.storage import catalog
from switchpoint.storage.arrow import schema_of

MERGED = "-merged.parquet"
REPLACES = ".replaces.json"  # beside a merged file: the names of the files that it stands for
PARTIAL = ".partial"
_ROW_GROUP = 8192


class Lake:
    """Opening a lake writes nothing; its folder appears with its first file."""

    def __init__(self, location: str | Path) -> None:
        self.fs = pyarrow.fs.LocalFileSystem()
        self.root = Path(location).absolute().as_posix()
        self.work = Path(self.root) / "_work"  # the lock and the journal
        marker = self.read("format.json")
        self._marked = marker is not None
        if marker and (found := jsontext.loads(marker)["format"]) > FORMAT_VERSION:
            raise UserError(
                f"{self.root}: this lake has format {found}, and this Switchpoint reads up to "
                f"{FORMAT_VERSION}; upgrade Switchpoint"
            )

    def __str__(self) -> str:
        return self.root

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def exists(self, name: str = "format.json") -> bool:
        return bool(self.fs.get_file_info(self.path(name)).is_file)

    def names(self, folder: str) -> list[str]:
        """The names in one of the lake's folders, sorted."""
        selector = pyarrow.fs.FileSelector(self.path(folder), allow_not_found=True)
        return sorted(info.base_name for info in self.fs.get_file_info(selector))

    def read(self, name: str) -> bytes | None:
        try:
            with self.fs.open_input_stream(self.path(name), compression=None) as stream:
                return bytes(stream.read())
        except FileNotFoundError:
            return None

    def write(self, name: str, data: bytes) -> None:
        with self.publishing(name) as stream:
            stream.write(data)

    def delete(self, name: str) -> None:
        if self.exists(name):
            self.fs.delete_file(self.path(name))

    @contextmanager
    def publishing(self, name: str) -> Iterator[Any]:
        """A stream whose content appears under `name` whole, or not at all."""
        if not self._marked:
            self._marked = True
            self.write("format.json", jsontext.dumps({"format": FORMAT_VERSION}))
        target = Path(self.path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{new_id()}{PARTIAL}")
        try:
            with partial.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def writing(self, table: Table, name: str) -> Iterator[pq.ParquetWriter]:
        """A writer of one new file of a table."""
        schema = schema_of(table, stored=True)
        with (
            self.publishing(f"{table.name}/{name}") as stream,
            pq.ParquetWriter(stream, schema, compression="zstd") as writer,
        ):
            yield writer

    def append(
        self, table: Table, rows: Sequence[jsontext.Json] | pa.Table, name: str | None = None
    ) -> None:
        """Publish rows as one file. Columns left out of a dict are NULL."""
        if not len(rows):
            return
        if not isinstance(rows, pa.Table):
            if unknown := rows[0].keys() - table.columns.keys():
                raise ValueError(f"{table.name} has no column {', '.join(sorted(unknown))}")
            rows = pa.Table.from_pylist(rows, schema_of(table))
        stamp = pa.repeat(pa.scalar(now(), pa.timestamp("us")), len(rows))
        rows = rows.select(list(table.columns)).append_column("stored_at", stamp)
        with self.writing(table, f"{name or new_id()}.parquet") as writer:
            writer.write_table(rows.cast(writer.schema), _ROW_GROUP)
        self.publish_views()

    def files(self, table: str) -> list[str]:
        """The names of a table's live files: those that no merged file stands for."""
        names = [name for name in self.names(table) if name.endswith(".parquet")]
        replaced = {old for name in names for old in self.replaced_by(table, name)}
        return [name for name in names if name not in replaced]

    def replaced_by(self, table: str, name: str) -> list[str]:
        listed = self.read(f"{table}/{name}{REPLACES}") if name.endswith(MERGED) else None
        return list(jsontext.loads(listed)) if listed else []

    def sources(self) -> dict[str, list[str]]:
        """The paths that the views read, by table."""
        found = {t: [self.path(f"{t}/{name}") for name in self.files(t)] for t in all_tables()}
        if snapshot := self.read("snapshots/CURRENT"):
            found["records"] = [self.path(f"snapshots/{snapshot.decode().strip()}/records.parquet")]
        return {table: paths for table, paths in found.items() if paths}

    def publish_views(self) -> None:
        """Rewrite `views.sql`, with which any DuckDB client opens the lake."""
        scans = {table: catalog.read_parquet(paths) for table, paths in self.sources().items()}
        self.write("views.sql", catalog.script(scans).encode())
