"""The user's tables, behind worker processes that hold a confined DuckDB each."""

import asyncio
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from switchpoint.agents.sql.cleaning import write_clean
from switchpoint.agents.workers import Pool, Worker, WorkerTimeout
from switchpoint.schemas.endpoint import Section
from switchpoint.schemas.errors import UserError
from switchpoint.storage.rows import is_table

LOAD_SECONDS = 600


class Example(Section):
    question: str
    query: str


class Options(Section):
    tables: list[str] = Field(min_length=1)  # each is named after its file
    example: Example | None = None
    rows: int = Field(10, ge=1, le=1000)  # of a result, shown to the model
    seconds: float = Field(10.0, gt=0)
    megabytes: int = Field(1024, ge=64)
    workers: int = Field(2, ge=1, le=256)


@dataclass(frozen=True)
class Result:
    rows: list[list[Any]] = field(default_factory=list)
    more: bool = False
    error: str | None = None


class Tables:
    """Runs queries, after `load`. `columns` then holds each table's columns."""

    def __init__(self, options: Options, root: Path) -> None:
        self._options = options
        self._paths = _paths_by_name(options.tables, root)
        self._pool = Pool(self._start, options.workers)
        self._scratch = tempfile.TemporaryDirectory(prefix="switchpoint-")
        self.columns: dict[str, list[dict[str, Any]]] = {}

    async def load(self) -> None:
        for name, path in self._paths.items():
            if is_table(path):
                self._paths[name] = Path(self._scratch.name, f"{name}.csv")
                await asyncio.to_thread(write_clean, path, self._paths[name])
        async with self._pool.lease():
            pass

    async def query(self, query: str, rows: int | None = None) -> Result:
        request = {"query": query, "rows": rows or self._options.rows}
        async with self._pool.lease() as worker:
            try:
                return Result(**await worker.ask(request, self._options.seconds))
            except WorkerTimeout:
                return Result(error=f"the query ran for more than {self._options.seconds:g} s")

    async def aclose(self) -> None:
        await self._pool.aclose()
        self._scratch.cleanup()

    async def _start(self) -> Worker:
        worker = await Worker.of_module("switchpoint.agents.sql.database")
        paths = {name: str(path) for name, path in self._paths.items()}
        request = {"tables": paths, "megabytes": self._options.megabytes}
        reply = await worker.ask(request, LOAD_SECONDS)
        if "error" in reply:
            await worker.close()
            raise UserError(f"agent_options.tables: {reply['error']}")
        self.columns = reply["tables"]
        return worker


def _paths_by_name(files: list[str], root: Path) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for file in files:
        path = root / Path(file).expanduser()
        if not path.is_file():
            raise UserError(f"agent_options.tables: {path}: no such file")
        if not is_table(path) and path.suffix.lower() != ".parquet":
            raise UserError(f"agent_options.tables: {path}: expected .csv, .tsv or .parquet")
        name = re.sub(r"\W+|^(?=\d)", "_", path.stem).lower()
        if name in paths:
            raise UserError(f"agent_options.tables: {path} and {paths[name]} are both {name!r}")
        paths[name] = path
    return paths
