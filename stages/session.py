"""A spending run: it holds the lake's lock, keeps the cap, and buys what the stages ask for."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta

from switchpoint.endpoints.budget import DAY
from switchpoint.endpoints.client import Client
from switchpoint.rollouts.calls import Calls
from switchpoint.rollouts.control import Ask
from switchpoint.rollouts.job import Job, Shard, Tally
from switchpoint.rollouts.request import Request
from switchpoint.rollouts.tape import Tape
from switchpoint.schemas.clock import new_id, now
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.errors import Halt
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.reply import Reply
from switchpoint.schemas.tables.core import RUNS
from switchpoint.stages.buyer import Buyer
from switchpoint.stages.prefixes import is_trimmed_fork
from switchpoint.stages.project import Project, ProjectLike
from switchpoint.stages.shards import Jobs, shards
from switchpoint.stages.tapes import Tapes
from switchpoint.stages.versions import require_collected
from switchpoint.storage import journal
from switchpoint.storage.compaction import compact
from switchpoint.storage.database import Connection
from switchpoint.storage.lock import exclusive

SHARD_BUNDLES = 250


@dataclass
class Progress:
    """What a progress bar shows. A stage that does not use `play` moves it by itself."""

    stage: str = ""
    total: int | None = None
    done: int = 0

    def begin(self, stage: str, total: int | None) -> None:
        self.stage, self.total, self.done = stage, total, 0

    def advance(self) -> None:
        self.done += 1


class Session:
    """Made by `open_session`.

    `dispatch` runs one shard; flows replace it to make each shard a Prefect task. To run shards
    in other processes, also set `shards_at_once`.
    """

    def __init__(self, project: Project, buyer: Buyer) -> None:
        self.project = project
        self.config = project.config
        self.lake = project.lake
        self.buyer = buyer
        self.run_id = buyer.run_id
        self.journal = buyer.journal
        self.purse = buyer.purse
        self.brake = buyer.brake
        self.stop = buyer.stop
        self.flush = buyer.flush
        self.progress = Progress()
        self.halt: Halt | None = None  # the gravest stop so far, kept when later stages go on
        self.dispatch: Callable[[Shard], Awaitable[Tally]] = self.run_shard
        self.shard_size = SHARD_BUNDLES
        self.shards_at_once: int | None = None
        self._tapes = Tapes(project, buyer)
        self._dispatched = 0  # bundles handed to this process's worker
        buyer.on_done = self.progress.advance

    def require(self, *roles: str) -> None:
        """Raise now if one of these endpoints, its key or the cap is missing."""
        for role in roles:
            self.client(role)

    def client(self, role: str, endpoint: Endpoint | None = None) -> Client:
        """The role's client, or one for another `endpoint` that is billed to that role."""
        clients = self.buyer.clients
        if endpoint is None or endpoint == self.config.endpoints.get(role):
            return clients[role]
        name = f"{role} {endpoint.version} {endpoint.base_url}"
        if name not in clients:
            clients[name] = clients.make(role, endpoint)
            self.project.store_prices({role: endpoint})
        return clients[name]

    def note(self, halt: Halt | None) -> None:
        if halt and (self.halt is None or self.halt.planned):
            self.halt = halt

    def go_on(self) -> None:
        """Let the next stage try its own endpoints after one was down or the cap was met."""
        self.note(self.brake.halt)
        if self.brake.halt and self.brake.halt.kind in ("endpoint", "cap"):
            self.brake.release()

    async def run_shard(self, shard: Shard) -> Tally:
        return await (await self.buyer.worker()).run(shard)

    async def play(
        self, jobs: Jobs, *, usual_cost: float | None = None, vetted: bool = False
    ) -> Tally:
        """Run the jobs that have no outcome yet, resuming by replay. A halt is in the tally.

        When this returns, a new connection sees the episodes.
        """
        # Trimmed forks go last: one that trims nothing then replays its raw twin for free.
        trimmed: list[Job] = []

        def others() -> Jobs:
            for job in jobs:
                if isinstance(job, Job) and is_trimmed_fork(job):
                    trimmed.append(job)
                else:
                    yield job

        tally = await self._play(others(), usual_cost, vetted)
        if trimmed and not tally.halt:
            tally.add(await self._play(trimmed, usual_cost, vetted))
        return tally

    async def _play(self, jobs: Jobs, usual_cost: float | None, vetted: bool) -> Tally:
        await self.flush()
        con = self.project.connect()
        setup = require_collected(self.config, self.project.setup(con))
        tally = Tally()
        running: set[asyncio.Future[Tally]] = set()
        try:
            ready: Callable[[], bool] | None = None
            strong = self.config.endpoint("strong")
            for shard in shards(con, setup, strong, jobs, self.shard_size, usual_cost, vetted):
                while running and not (ready and ready()):
                    await self._gather(running, tally, timeout=0.01)
                if self.brake.halt:
                    tally.add(Tally(halt=self.brake.halt))
                    break
                ready = await self._readiness(running, shard)
                running.add(asyncio.ensure_future(self.dispatch(shard)))
            while running:
                await self._gather(running, tally, timeout=None)
        except BaseException as error:
            self.brake.pull(Halt(str(error) or "interrupted"))  # and let the calls in flight land
            await asyncio.gather(*running, return_exceptions=True)
            raise
        await self.flush()
        self.note(tally.halt)
        return tally

    async def _readiness(
        self, running: set[asyncio.Future[Tally]], shard: Shard
    ) -> Callable[[], bool]:
        """When the shard after this one may go out: soon enough that no slot stands empty."""
        if at_once := self.shards_at_once:
            return lambda: len(running) < at_once
        worker = await self.buyer.worker()
        self._dispatched = (self._dispatched if running else worker.admitted) + len(shard.bundles)
        return lambda: self._dispatched - worker.admitted < max(worker.width, self.shard_size)

    @staticmethod
    async def _gather(
        running: set[asyncio.Future[Tally]], tally: Tally, timeout: float | None
    ) -> None:
        done, _ = await asyncio.wait(running, timeout=timeout, return_when="FIRST_COMPLETED")
        for shard in done:
            running.discard(shard)
            tally.add(shard.result())

    def asker(
        self, role: str, key: str, task_id: str | None = None, endpoint: Endpoint | None = None
    ) -> Ask:
        """Calls outside any episode, journaled under `key`: a request is never paid for twice.

        The function takes a request body. It raises `CallFault`, with a reason such as
        `bad_request`, `overflow`, `content_filter` or one of `OUTAGES`; or `Halt`.
        """
        client = self.client(role, endpoint)
        loading: asyncio.Future[Tape] | None = None

        async def ask(body: Json) -> Reply:
            nonlocal loading
            loading = loading or asyncio.ensure_future(self._tapes.open(role, key, task_id))
            tape, request = await loading, Request(body)
            down = None if tape.peek(request) else client.down()
            if down and client.strikes[-1].reason != "bad_request":
                raise self.brake.pull(down)
            return await Calls({role: client}, tape, strict=False).call(role, request, 0, False)

        return ask


@asynccontextmanager
async def open_session(config: ProjectLike = None, command: str = "") -> AsyncIterator[Session]:
    """Raises `LakeBusy` if another run holds the lake."""
    project = Project.open(config)
    lake = project.lake
    with exclusive(lake):
        journal.recover(lake)
        charges = _take_stock(project)
        run = {"run_id": new_id(), "command": command, "started_at": now()}
        lake.append(RUNS, [run | {"status": "started"}])
        cap = project.config.budget.per_day
        buyer = Buyer(project.config, lake, str(run["run_id"]), cap, charges)
        session = Session(project, buyer)
        ending: Json = {"status": "failed", "message": "interrupted"}
        try:
            async with buyer.opened():
                yield session
            session.note(buyer.brake.halt)
            halt = session.halt
            ending = {"status": halt.kind if halt else "done", "message": halt and halt.message}
        except Exception as error:
            kind = error.kind if isinstance(error, Halt) else "failed"
            ending = {"status": kind, "message": buyer.journal.redact(str(error))}
            raise
        finally:
            if ending["status"] != "disk":
                lake.append(RUNS, [run | ending])
        if ending["status"] not in ("disk", "signal"):
            compact(lake)


def _take_stock(project: Project) -> list[tuple[float, float]]:
    con = project.connect()
    project.store_prices(con=con)
    return recent_charges(project, con)


def recent_charges(project: Project, con: Connection | None = None) -> list[tuple[float, float]]:
    """What counts against the cap now, as (Unix time, amount), oldest first."""
    query = "SELECT epoch(minute), amount FROM charges WHERE minute >= ? ORDER BY minute"
    return (con or project.connect()).execute(query, [now() - timedelta(seconds=DAY)]).fetchall()
