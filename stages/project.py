"""A config together with its lake: what every stage starts from."""

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TypeAlias

from switchpoint.schemas.config import CONFIG_NAME, Config, load_config
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.setup import TASK_FILE, Setup
from switchpoint.schemas.tables.core import PRICES, SETUPS, TASKS
from switchpoint.storage import database
from switchpoint.storage.database import END_OF_TIME, Connection, fetch
from switchpoint.storage.lake import Lake

ProjectLike: TypeAlias = "Project | str | os.PathLike[str] | None"


class Project:
    def __init__(self, config: Config) -> None:
        self.config = config
        remote = "://" in config.lake
        self.lake = Lake(config.lake if remote else config.root / Path(config.lake).expanduser())

    @classmethod
    def open(cls, config: ProjectLike = None, *, optional: bool = False) -> "Project":
        """From a config file or its folder; by default the current folder.

        A folder needs no config if it has a lake, as after an import, or if `optional`.
        """
        if isinstance(config, Project):
            return config
        path = Path(config or ".").absolute()
        if path.is_dir():
            path /= CONFIG_NAME
            if not path.exists() and (optional or (path.parent / "lake/format.json").exists()):
                return cls(Config().at(path))
        return cls(load_config(path))

    def connect(self, as_of: datetime | None = None) -> Connection:
        """DuckDB with the views, at the config's prices. It writes nothing."""
        prices = [price_row(role, e) for role, e in self.config.endpoints.items() if e.price]
        return database.connect(self.lake, as_of, prices)

    def setup(self, con: Connection | None = None) -> Setup:
        rows = fetch(con or self.connect(), "SELECT * EXCLUDE (stored_at) FROM setup")
        return Setup(**rows[0]) if rows else Setup()

    def update_setup(self, con: Connection | None = None, /, **changes: object) -> Setup:
        """Make these versions the current ones."""
        before = self.setup(con)
        after = Setup.model_validate(before.model_dump() | changes)
        if after != before:
            self.lake.append(SETUPS, [after.model_dump()])
        return after

    def store_prices(
        self, endpoints: dict[str, Endpoint] | None = None, con: Connection | None = None
    ) -> None:
        """Keep prices in the lake, for other DuckDB clients and for when a model is replaced."""
        stored = fetch(
            con or self.connect(),
            f"SELECT * EXCLUDE (stored_at) FROM stored_prices WHERE stored_at < {END_OF_TIME} "
            "QUALIFY row_number() OVER (PARTITION BY role, model ORDER BY stored_at DESC) = 1",
        )
        priced = (endpoints or self.config.endpoints).items()
        rows = [price_row(role, endpoint) for role, endpoint in priced if endpoint.price]
        self.lake.append(PRICES, [row for row in rows if row not in stored])

    def recover(self) -> None:
        """Store what a killed run had journaled, unless a run is at work now."""
        from switchpoint.storage import journal, lock

        if journal.leftovers(self.lake.work / "journal"):
            with suppress(lock.LakeBusy), lock.exclusive(self.lake, wait=0):
                journal.recover(self.lake)

    def sync(self) -> Setup:
        """Bring into the lake those edits that make no paid work stale. Free stages start so.

        They are prices, the checkpoint mode, `on_agent_error`, and tasks' splits and features.
        """
        from switchpoint.stages.task_changes import TaskFile

        if not self.lake.exists():
            return Setup()
        self.recover()
        con = self.connect()
        self.store_prices(con=con)
        setup = self.update_setup(con, **self.free_settings())
        filed = self.config.tasks and (self.config.root / self.config.tasks).exists()
        if filed and setup.source == TASK_FILE and setup.cheap_version:
            self.lake.append(TASKS, TaskFile(self.config, self.lake).changes(con, collecting=False))
        return setup

    def free_settings(self) -> Json:
        return {"checkpoint": self.config.checkpoint, "on_agent_error": self.config.on_agent_error}


def price_row(role: str, endpoint: Endpoint) -> Json:
    assert endpoint.price
    return {"role": role, "model": endpoint.model, **endpoint.price.model_dump()}


def connect(config: ProjectLike = None, *, as_of: datetime | None = None) -> Connection:
    """An in-memory DuckDB connection with Switchpoint's views over the project's lake."""
    return Project.open(config).connect(as_of)
