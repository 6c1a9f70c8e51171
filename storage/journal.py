"""The write-ahead journal: rows reach the disk at once, and become Parquet a segment at a time.

A segment is one JSON-lines file a table. Its Parquet files take its name, so sealing it twice
adds nothing, and recovery after a crash is no more than sealing what is left.

On S3 a journal may be out of reach on a lost machine, and turn up after its work was done again.
So each has a claim in the lake, which whoever takes over its work removes. Of a journal without
a claim, only the spend is kept.
"""

import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.json
from filelock import FileLock, Timeout

from switchpoint.schemas import jsontext
from switchpoint.schemas.clock import new_id
from switchpoint.schemas.errors import Halt, UserError
from switchpoint.schemas.tables import Table, all_tables
from switchpoint.schemas.tables.core import CALLS, HOLDS
from switchpoint.storage.arrow import schema_of
from switchpoint.storage.lake import Lake

SEGMENT_BYTES = 8 << 20
SEGMENT_SECONDS = 60.0
REMOTE_SEGMENT_SECONDS = 10.0  # what a lost machine can take with it
CLAIMS = "_journals"
_WINDING_DOWN = 60.0  # seconds for a shard that has lost its coordinator to stop


class Journal:
    """The journal of the lock's holder or, in a `shard_folder`, of a shard in another process.

    `secrets` are blanked in whatever it writes.
    """

    def __init__(self, lake: Lake, secrets: Iterable[str] = (), folder: Path | None = None) -> None:
        self.lake = lake
        self.folder = folder or lake.work / "journal"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._secrets = [secret.encode() for secret in secrets]
        self._holds = self.folder / f"{new_id()}.holds"
        self._holds_file: int | None = None
        self._holds_width = 0
        self.held: dict[str, float] = {}
        self._in_charge = not lake.remote or folder is not None
        self._seconds = REMOTE_SEGMENT_SECONDS if lake.remote else SEGMENT_SECONDS
        self._begin()

    def take_charge(self) -> None:
        """Disown the journals that recovery could not reach, whose work will be redone."""
        if not self._in_charge:
            for name in set(self.lake.names(CLAIMS)) - {self.lake.machine}:
                self.lake.delete(f"{CLAIMS}/{name}")
            claim(self.lake, self.lake.machine)
            self._in_charge = True

    def _begin(self) -> None:
        self._segment = new_id()
        self._files: dict[str, int] = {}
        self._bytes = 0
        self._begun = time.monotonic()

    def _file(self, table: str) -> Path:
        return self.folder / f"{self._segment}.{table}.jsonl"

    def write(self, table: Table, row: jsontext.Json) -> None:
        """When this returns, the row survives the death of the process."""
        line = jsontext.dumps(row) + b"\n"
        for secret in self._secrets:
            line = line.replace(secret, b"[key]")
        try:
            self.take_charge()
            if (file := self._files.get(table.name)) is None:
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                file = self._files[table.name] = os.open(self._file(table.name), flags, 0o666)
            if (written := os.write(file, line)) < len(line):
                os.ftruncate(file, os.fstat(file).st_size - written)
                raise OSError("no space left on device")
        except OSError as error:
            raise disk_halt(self.folder, error) from None
        self._bytes += len(line)

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret.decode(), "[key]")
        return text

    def hold(self, amounts: dict[str, float]) -> None:
        """Note the money reserved for calls in flight, which a crash would leave unknown."""
        if time.time() > self.lake.safe_until and sum(amounts.values()) > sum(self.held.values()):
            raise Halt(f"lost touch with {self.lake}, which another run may now hold", "disk")
        self.held = dict(amounts)
        data = jsontext.dumps(amounts).ljust(self._holds_width)
        self._holds_width = len(data)
        try:
            self.take_charge()
            if self._holds_file is None:
                self._holds_file = os.open(self._holds, os.O_WRONLY | os.O_CREAT, 0o666)
            os.pwrite(self._holds_file, data, 0)
        except OSError as error:
            raise disk_halt(self.folder, error) from None

    @property
    def due(self) -> bool:
        aged = time.monotonic() - self._begun > self._seconds
        return self._bytes >= SEGMENT_BYTES or (aged and self._bytes > 0)

    def rotate(self) -> list[Path]:
        """Close the segment and return its files, for `seal`."""
        paths = [self._file(table) for table in self._files]
        for file in self._files.values():
            os.close(file)
        self._begin()
        return paths

    def close(self) -> None:
        paths = self.rotate()
        if self._holds_file is not None:
            os.close(self._holds_file)
            self._holds_file = None
            paths.append(self._holds)
        seal(self.lake, paths)


def disk_halt(place: object, error: object) -> Halt:
    remote = isinstance(place, Lake) and place.remote
    fix = "the journal keeps what was paid for, so" if remote else "free some space and"
    return Halt(f"cannot write to {place}: {error}; {fix} run again", "disk")


def seal(lake: Lake, paths: Iterable[Path]) -> None:
    """Turn journal files into Parquet. Calls go first, so no row ever points at a missing one."""
    paths = sorted(paths, key=lambda path: (f".{CALLS.name}." not in path.name, path.name))
    if not paths:
        return
    main = paths[0].parent == lake.work / "journal"
    disowned = lake.remote and not lake.exists(
        f"{CLAIMS}/{lake.machine if main else paths[0].parent.name}"
    )
    for path in paths:
        segment, kind = path.name.split(".")[:2]
        table = all_tables()[kind]
        if not lake.exists(f"{table.name}/{segment}.parquet"):
            rows = _held(path) if path.suffix == ".holds" else _rows(table, path)
            lake.append(table, _spend_in(table, rows) if disowned else rows, segment, views=False)
        path.unlink()
    if main:  # a shard leaves that to its coordinator
        lake.publish_views()


def _spend_in(table: Table, rows: pa.Table) -> pa.Table:
    """The rows that count money, under keys that no episode or question has."""
    if table is not CALLS:
        return rows if table is HOLDS else []
    keys = pa.array([f"late:{key}" for key in rows["key"].to_pylist()], pa.string())
    return rows.set_column(rows.schema.get_field_index("key"), "key", keys)


def _rows(table: Table, path: Path) -> pa.Table:
    data = path.read_bytes()
    whole = data.rfind(b"\n") + 1  # a crash may have torn the last line
    if not whole:
        return schema_of(table).empty_table()
    rows = pyarrow.json.read_json(
        pa.BufferReader(memoryview(data)[:whole]),
        pyarrow.json.ReadOptions(use_threads=False, block_size=whole),
        pyarrow.json.ParseOptions(schema_of(table), unexpected_field_behavior="error"),
    )
    # An episode's calls compress best side by side, and a reader can then skip row groups.
    return (
        rows.sort_by([("task_id", "ascending"), ("key", "ascending")]) if table is CALLS else rows
    )


def _held(path: Path) -> list[jsontext.Json]:
    at = datetime.fromtimestamp(path.stat().st_mtime, UTC).replace(tzinfo=None)
    amounts = jsontext.loads(path.read_bytes().strip(b"\0") or b"{}")
    return [{"role": role, "held_at": at, "amount": x} for role, x in amounts.items() if x > 1e-12]


def claim(lake: Lake, name: str) -> None:
    if lake.remote:
        lake.touch(f"{CLAIMS}/{name}")


def disown(lake: Lake, name: str) -> None:
    if lake.remote:
        lake.delete(f"{CLAIMS}/{name}")


@contextmanager
def shard_folder(lake: Lake, name: str) -> Iterator[Path]:
    """The folder of a shard's journal, held against every other process until the block ends."""
    folder = lake.work / "journal" / name
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / "lock", timeout=_WINDING_DOWN):
            yield folder
    except Timeout:
        raise UserError(f"a worker of an earlier run is still writing to {folder}") from None
    if not leftovers(folder):
        shutil.rmtree(folder, ignore_errors=True)


def leftovers(folder: Path) -> list[Path]:
    """The files of journals that were never closed."""
    names = ((Path(parent), name) for parent, _, names in os.walk(folder) for name in names)
    return [parent / name for parent, name in names if name.endswith((".jsonl", ".holds"))]


def recover_shards(lake: Lake, only: str = "*") -> None:
    """Seal what shards left on this machine, waiting for any that is still stopping."""
    for name in [path.name for path in (lake.work / "journal").glob(only) if path.is_dir()]:
        with shard_folder(lake, name) as folder:
            seal(lake, leftovers(folder))


def recover(lake: Lake) -> None:
    """Seal what dead processes left. The caller holds the lake's lock."""
    if leftovers(lake.work / "journal"):
        recover_shards(lake)
        seal(lake, leftovers(lake.work / "journal"))
        lake.publish_views()
