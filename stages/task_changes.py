"""How the task file differs from the tasks in the lake."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import pyarrow as pa

from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.setup import TASK_FILE
from switchpoint.schemas.tables.core import TASKS
from switchpoint.storage.arrow import schema_of
from switchpoint.storage.database import Connection
from switchpoint.storage.task_file import read_tasks

if TYPE_CHECKING:
    from switchpoint.stages.project import Project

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


def task_changes(project: "Project", con: Connection, collecting: bool) -> pa.Table:
    """Rows to append to `tasks`. Only a collection takes up new tasks and new content."""
    config = project.config
    if config.tasks is None:
        raise config.error('tasks is missing; add a line such as tasks = "tasks.jsonl"')
    rows = (task.row(TASK_FILE) for task in read_tasks(config.root / config.tasks))
    con.register("filed", pa.Table.from_batches(_batches(rows), schema_of(TASKS)))
    changes = con.sql(
        _CHANGES, params={"source": TASK_FILE, "collecting": collecting}
    ).to_arrow_table()
    con.unregister("filed")
    return changes


def _batches(rows: Iterator[Json]) -> Iterator[pa.RecordBatch]:
    while batch := list(islice(rows, _BATCH)):
        yield pa.RecordBatch.from_pylist(batch, schema_of(TASKS))
