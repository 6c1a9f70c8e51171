"""Merging small files. A kill at any moment neither loses nor doubles a row.

The list of what a merged file replaces is written first and counts only once that file exists.
Replaced files stay for a day, so that a notebook left open overnight can still read them.
"""

from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from switchpoint.schemas import jsontext
from switchpoint.schemas.clock import new_id, now
from switchpoint.schemas.tables import Table, all_tables
from switchpoint.storage.lake import MERGED, PARTIAL, REPLACES, Lake

SMALL_BYTES = 4 << 20
MERGED_BYTES = 64 << 20
FEWEST_FILES = 16
GRACE = timedelta(days=1)
_GROUP_BYTES = 16 << 20


def compact(lake: Lake, fewest: int = FEWEST_FILES, grace: timedelta = GRACE) -> None:
    """Merge each table's small files, if it has `fewest`. The caller holds the lake's lock."""
    for table in all_tables().values():
        groups = [group for group in _groups(lake, table) if len(group) >= max(fewest, 2)]
        for group in groups:
            _merge(lake, table, group)
        if groups:
            lake.publish_views()
        _sweep(lake, table.name, f"{now() - grace:%Y%m%dT%H%M%S%f}")


def _groups(lake: Lake, table: Table) -> list[list[str]]:
    infos, live = lake.listing(table.name), set(lake.files(table.name))
    groups: list[list[str]] = [[]]
    size = 0
    for info in (info for info in infos if info.base_name in live and info.size < SMALL_BYTES):
        if size >= MERGED_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(info.base_name)
        size += info.size
    return groups


def _merge(lake: Lake, table: Table, names: list[str]) -> None:
    merged = new_id() + MERGED
    lake.write(f"{table.name}/{merged}{REPLACES}", jsontext.dumps(names))
    with lake.writing(table, merged) as writer:
        pending: list[pa.Table] = []
        size = 0
        for path in lake.local([f"{table.name}/{name}" for name in names]):
            with pq.ParquetFile(path) as file:
                for index in range(file.num_row_groups):
                    pending.append(file.read_row_group(index).cast(writer.schema))
                    size += pending[-1].nbytes
                    if size >= _GROUP_BYTES:
                        writer.write_table(pa.concat_tables(pending))
                        pending, size = [], 0
        if pending:
            writer.write_table(pa.concat_tables(pending))


def _sweep(lake: Lake, table: str, before: str) -> None:
    """Delete what was replaced, or left half written, before the time in the id `before`."""
    names = lake.names(table)
    for name in names:  # oldest first, so a merged file goes only after those it replaced
        if name.lstrip(".") >= before or not name.endswith((REPLACES, PARTIAL)):
            continue
        if (merged := name.removesuffix(REPLACES)) in names:
            for old in lake.replaced_by(table, merged):
                lake.delete(f"{table}/{old}")
        lake.delete(f"{table}/{name}")
