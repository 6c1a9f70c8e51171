"""The tapes of calls made outside any episode, such as the teacher's."""

import asyncio

from switchpoint.rollouts.tape import RESUME_COLUMNS, Tape
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.tables.core import CALLS
from switchpoint.stages.buyer import Buyer
from switchpoint.stages.project import Project
from switchpoint.storage.database import Connection, fetch
from switchpoint.storage.trajectories import read_calls


class Tapes:
    def __init__(self, project: Project, buyer: Buyer) -> None:
        self._project, self._buyer = project, buyer
        self._asked: dict[str, set[str]] = {}  # by role: keys with calls in the lake or journal
        self._fresh: set[str] = set()  # those of them that `_con` cannot see yet
        self._con: Connection | None = None
        self._connecting = asyncio.Lock()

    async def open(self, role: str, key: str, task_id: str | None) -> Tape:
        """The key's tape, with all that this run and earlier ones bought under it."""
        con = await self._seeing(key)
        if role not in self._asked:
            rows = fetch(con, "SELECT DISTINCT key FROM stored_calls WHERE role = ?", [role])
            self._asked[role] = {row["key"] for row in rows}
        known = {key} & self._asked[role]
        stored = read_calls(con, known, RESUME_COLUMNS, None if task_id is None else [task_id])

        def write(row: Json) -> None:
            self._buyer.journal.write(CALLS, row)
            self._asked[role].add(key)
            self._fresh.add(key)

        return Tape(write, key, task_id, self._buyer.run_id, stored.get(key, []))

    async def _seeing(self, key: str) -> Connection:
        async with self._connecting:  # or another key would be read from the old connection
            if self._con is None or key in self._fresh:
                self._con = None
                self._fresh.clear()
                await self._buyer.flush()
                self._con = self._project.connect()
            return self._con
