"""The lake: append-only Parquet tables, and a few small documents beside them."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from switchpoint.schemas import jsontext
from switchpoint.schemas.clock import new_id, now
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.tables import FORMAT_VERSION, Table, all_tables
from switchpoint.storage import catalog
from switchpoint.storage.arrow import schema_of
from switchpoint.storage.s3 import KEYS_HINT, open_bucket

MERGED = "-merged.parquet"
REPLACES = ".replaces.json"  # beside a merged file: the names of the files that it stands for
PARTIAL = ".partial"
_ROW_GROUP = 8192
_DOWNLOADS = 8  # at once


class Lake:
    """A folder, or `s3://bucket/prefix`. Opening a lake writes nothing to it."""

    def __init__(self, location: str | Path) -> None:
        self.remote = isinstance(location, str) and "://" in location
        if self.remote:
            self.fs, self._base, self.work = open_bucket(str(location))
            self.root = f"s3://{self._base}"
            self.work.mkdir(parents=True, exist_ok=True, mode=0o700)
        else:
            self.fs = pyarrow.fs.LocalFileSystem()
            self.root = self._base = Path(location).absolute().as_posix()
            self.work = Path(self.root) / "_work"  # the lock and the journal
        self.safe_until = math.inf  # the Unix time after which another machine may hold the lake
        self._replaced: dict[str, list[str]] = {}
        self._marked = self._check_format()

    def __str__(self) -> str:
        return self.root

    def _check_format(self) -> bool:
        """Whether the lake exists."""
        try:
            marker = self.read("format.json")
            bucket = self._base.partition("/")[0]
            if self.remote and not marker and not self._is_folder(bucket):
                raise UserError(f"{self}: there is no bucket {bucket}; create it first")
            found = jsontext.loads(marker)["format"] if marker else FORMAT_VERSION
        except (OSError, pa.ArrowInvalid) as error:
            fix = f" {KEYS_HINT}" if self.remote and "ACCESS_DENIED" in str(error) else ""
            raise UserError(f"{self}: the lake cannot be opened: {error}{fix}") from None
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self.path('format.json')}: this is not a lake's marker") from None
        if found > FORMAT_VERSION:
            raise UserError(
                f"{self}: this lake has format {found}, and this Switchpoint reads up to "
                f"{FORMAT_VERSION}; upgrade Switchpoint"
            )
        return marker is not None

    def _is_folder(self, key: str) -> bool:
        return bool(self.fs.get_file_info(key).type == pyarrow.fs.FileType.Directory)

    def _key(self, name: str) -> str:
        return f"{self._base}/{name}"

    def path(self, name: str) -> str:
        """Where a file is, as the user would write it."""
        return f"{self.root}/{name}"

    @cached_property
    def machine(self) -> str:
        """A name for `work`, which other machines do not share."""
        with suppress(FileExistsError):  # a link is made whole, and only once
            (self.work / "machine").symlink_to(new_id())
        return (self.work / "machine").readlink().name

    def exists(self, name: str = "format.json") -> bool:
        return bool(self.fs.get_file_info(self._key(name)).is_file)

    def listing(self, folder: str) -> list[Any]:
        """pyarrow's `FileInfo` of all that is in one of the lake's folders, sorted by name."""
        selector = pyarrow.fs.FileSelector(self._key(folder), allow_not_found=True)
        return sorted(self.fs.get_file_info(selector), key=lambda info: info.base_name)

    def names(self, folder: str) -> list[str]:
        return [info.base_name for info in self.listing(folder)]

    def read(self, name: str) -> bytes | None:
        try:
            with self.fs.open_input_file(self._key(name)) as file:
                return bytes(file.read())
        except FileNotFoundError:
            return None

    def write(self, name: str, data: bytes) -> None:
        with self.publishing(name) as stream:
            stream.write(data)

    def touch(self, name: str, data: bytes = b"") -> None:
        """Write a marker on S3 in one request. What it holds may be lost; that it exists is not."""
        with self.fs.open_output_stream(self._key(name), compression=None) as stream:
            stream.write(data)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.delete_file(self._key(name))

    @contextmanager
    def publishing(self, name: str) -> Iterator[IO[bytes]]:
        """A stream whose content appears under `name` whole, or not at all."""
        if not self._marked:
            self._marked = True
            self.write("format.json", jsontext.dumps({"format": FORMAT_VERSION}))
        target = self.work / "outgoing" / "file" if self.remote else Path(self._key(name))
        with _draft_beside(target) as draft:
            with draft.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if self.remote:
                self._upload(draft, name)
            else:
                draft.replace(target)

    def _upload(self, draft: Path, name: str) -> None:
        # An interrupted stream still commits what it has, so it never has the final name.
        staged = self._key(name).rpartition("/")[0] + f"/{draft.name}"
        with draft.open("rb") as source, self.fs.open_output_stream(staged) as stream:
            stream.upload(source, 1 << 20)
        self.fs.move(staged, self._key(name))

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
        self,
        table: Table,
        rows: Sequence[jsontext.Json] | pa.Table,
        name: str | None = None,
        *,
        views: bool = True,
    ) -> None:
        """Publish rows as one file, and then `views.sql`. Columns left out of a dict are NULL."""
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
        if views:
            self.publish_views()

    def files(self, table: str) -> list[str]:
        """The names of a table's live files: those that no merged file stands for."""
        return self._live(table, self.names(table))

    def _live(self, table: str, names: list[str]) -> list[str]:
        names = [name for name in names if name.endswith(".parquet")]
        replaced = {old for name in names for old in self.replaced_by(table, name)}
        return [name for name in names if name not in replaced]

    def replaced_by(self, table: str, name: str) -> list[str]:
        if name.endswith(MERGED) and name not in self._replaced:
            listed = self.read(f"{table}/{name}{REPLACES}")
            self._replaced[name] = list(jsontext.loads(listed)) if listed else []
        return self._replaced.get(name, [])

    def _tables(self) -> dict[str, list[str]]:
        """The names in each table's folder. S3 is asked once for all of them."""
        if not self.remote:
            return {table: self.names(table) for table in all_tables()}
        found = defaultdict(list)
        everything = pyarrow.fs.FileSelector(self._base, allow_not_found=True, recursive=True)
        for info in self.fs.get_file_info(everything):
            folder, _, name = info.path.removeprefix(self._key("")).rpartition("/")
            found[folder].append(name)
        return {table: sorted(found[table]) for table in all_tables()}

    def _viewed(self, tables: dict[str, list[str]]) -> dict[str, list[str]]:
        """The files that the views read, by table."""
        found = {t: [f"{t}/{name}" for name in self._live(t, names)] for t, names in tables.items()}
        if snapshot := self.read("snapshots/CURRENT"):
            found["records"] = [f"snapshots/{snapshot.decode().strip()}/records.parquet"]
        return {table: names for table, names in found.items() if names}

    def sources(self) -> dict[str, list[str]]:
        """The paths on this machine that the views read, by table."""
        tables = self._tables()
        if self.remote:
            for table, names in tables.items():  # drop copies of what compaction has deleted
                listed = set(names)
                newest = max(listed, default="")
                for copy in (self.work / "copies" / table).glob("*.parquet"):
                    if copy.name not in listed and copy.name < newest:
                        copy.unlink(missing_ok=True)
        return {table: self.local(names) for table, names in self._viewed(tables).items()}

    def local(self, names: Sequence[str]) -> list[str]:
        """Paths on this machine for files that never change. From S3, each is fetched once."""
        if not self.remote:
            return [self._key(name) for name in names]
        copies = {name: self.work / "copies" / name for name in names}
        if missing := {name: copy for name, copy in copies.items() if not copy.exists()}:
            with ThreadPoolExecutor(_DOWNLOADS) as pool:
                list(pool.map(self._download, missing, missing.values()))
        return [copy.as_posix() for copy in copies.values()]

    def _download(self, name: str, copy: Path) -> None:
        if not copy.resolve().is_relative_to(self.work.resolve() / "copies"):
            raise UserError(f"{self}: {name!r} is not a name within the lake")
        with _draft_beside(copy) as draft:
            with self.fs.open_input_file(self._key(name)) as source, draft.open("wb") as stream:
                while piece := source.read(16 << 20):
                    stream.write(piece)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(copy)

    def publish_views(self) -> None:
        """Rewrite `views.sql`, with which any DuckDB client opens the lake."""
        scans = {
            table: catalog.read_parquet([self.path(name) for name in names])
            for table, names in self._viewed(self._tables()).items()
        }
        self.write("views.sql", catalog.script(scans, portable=True).encode())


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    """A name that no reader looks at, gone by the end of the block."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{new_id()}{PARTIAL}")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)
