"""How the task file differs from the tasks in the lake."""

import hashlib
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from switchpoint.schemas.config import Config
from switchpoint.schemas.jsontext import Json, digest
from switchpoint.schemas.setup import TASK_FILE
from switchpoint.schemas.tables.core import TASKS
from switchpoint.storage.arrow import schema_of
from switchpoint.storage.database import Connection
from switchpoint.storage.lake import Lake
from switchpoint.storage.task_file import read_tasks

_MEMO = "tasks-collected"
_BATCH = 2000
_CHANGES = """
WITH known AS (
    FROM (
        SELECT * EXCLUDE (stored_at) FROM stored_tasks WHERE source = $source
        QUALIFY row_number() OVER (PARTITION BY task_id ORDER BY stored_at DESC) = 1
    )
)
SELECT f.* FROM filed f LEFT JOIN known k USING (task_id)
WHERE ($collecting OR f.digest = k.digest)
  AND (f.digest, f.split, f."group", f.features, f.data, f.removed)
      IS DISTINCT FROM (k.digest, k.split, k."group", k.features, k.data, k.removed)
UNION ALL
SELECT * REPLACE (true AS removed) FROM known ANTI JOIN filed USING (task_id) WHERE NOT removed
"""


class TaskFile:
    """The project's task file. It is parsed only if it or the lake changed since a collection."""

    def __init__(self, config: Config, lake: Lake) -> None:
        if config.tasks is None:
            raise config.error('tasks is missing; add a line such as tasks = "tasks.jsonl"')
        self.path = config.root / config.tasks
        self._lake = lake
        self._hash = None
        if self.path.is_file():
            with self.path.open("rb") as file:
                self._hash = hashlib.file_digest(file, "sha256").hexdigest()

    def changes(self, con: Connection, collecting: bool) -> pa.Table:
        """Rows to append to `tasks`. Only a collection takes up new tasks and new content."""
        memo = self._lake.work / _MEMO
        if memo.exists() and memo.read_text() == self._stamp():
            return pa.Table.from_batches([], schema_of(TASKS))  # empty_table() imports pandas
        rows = (task.row(TASK_FILE) for task in read_tasks(self.path))
        con.register("filed", pa.Table.from_batches(_batches(rows), schema_of(TASKS)))
        parameters = {"source": TASK_FILE, "collecting": collecting}
        changes = con.sql(_CHANGES, params=parameters).to_arrow_table()
        con.unregister("filed")
        return changes

    def collected(self, changes: pa.Table) -> None:
        """Store a collection's changes, after which the lake matches the file."""
        self._lake.append(TASKS, changes)
        (self._lake.work / _MEMO).write_text(self._stamp())

    def _stamp(self) -> str:
        return digest(self._hash, self.path.suffix, self._lake.files(TASKS.name))


def _batches(rows: Iterator[Json]) -> Iterator[pa.RecordBatch]:
    while batch := list(islice(rows, _BATCH)):
        yield pa.RecordBatch.from_pylist(batch, schema_of(TASKS))
