"""All that one process needs to make paid calls: clients, purse, journal and agent."""

import asyncio
import gc
import os
import resource
import shutil
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from switchpoint.agents.loading import open_agent
from switchpoint.endpoints.brake import Brake
from switchpoint.endpoints.budget import Purse
from switchpoint.endpoints.client import Client
from switchpoint.endpoints.transport import SHORTEST_SECRET
from switchpoint.rollouts.runner import Runner
from switchpoint.rollouts.worker import Worker
from switchpoint.schemas.clock import now
from switchpoint.schemas.config import Config
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.errors import Halt
from switchpoint.schemas.tables.core import HOLDS
from switchpoint.storage.journal import Journal, disk_halt, seal
from switchpoint.storage.lake import Lake

LEAST_FREE_BYTES = 16 << 20
GRACE_SECONDS = 20.0  # for calls in flight to land, when told to stop
_OPEN_FILES = 32_768
_TICK = 0.1
_LAST_WORDS = 1.0  # seconds for an agent that has had its last reply to return


class Clients(dict[str, Client]):
    """Clients by role, each made at its first use, so that a stage needs only its own keys."""

    def __init__(self, config: Config, brake: Brake, purse: Purse) -> None:
        self._config, self._brake, self._purse = config, brake, purse

    def __missing__(self, role: str) -> Client:
        self[role] = self.make(role, self._config.endpoint(role))
        return self[role]

    def make(self, role: str, endpoint: Endpoint) -> Client:
        check_spending(self._config, role, endpoint)
        return Client(role, endpoint, self._brake, self._purse)


def check_spending(config: Config, role: str, endpoint: Endpoint) -> None:
    """A paid endpoint runs only under a cap, and a cap is blind without a price."""
    table = f"[{role.replace(':', '.')}]"
    if endpoint.price is None and not endpoint.local:
        raise config.error(
            f"{table} has no price; give one, or price = {{ call = 0 }} if it is free"
        )
    if endpoint.price and not endpoint.price.free and config.budget.per_day is None:
        raise config.error(f"{table} is paid, so set a cap: per_day = ... under [budget]")


class Buyer:
    """`charges` are what already counts against `cap`; `folder` is where the journal goes."""

    def __init__(
        self,
        config: Config,
        lake: Lake,
        run_id: str,
        cap: float | None,
        charges: Iterable[tuple[float, float]] = (),
        folder: Path | None = None,
    ) -> None:
        self.config = config
        self.run_id = run_id
        self.journal = Journal(lake, _secrets(config), folder)
        self.brake = Brake()
        self.purse = Purse(cap, charges, self.journal.hold, self._lost)
        self.clients = Clients(config, self.brake, self.purse)
        self.on_done: Callable[[], None] = lambda: None  # told of each finished bundle
        self._grace = GRACE_SECONDS
        self._worker: Worker | None = None
        self._sealing = asyncio.Lock()
        self._loading = asyncio.Lock()
        self._exits = AsyncExitStack()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["Buyer"]:
        _allow_many_connections()
        thresholds = gc.get_threshold()
        gc.set_threshold(20_000, 3, 3)  # the defaults rescan every open history all the time
        chores = [asyncio.create_task(job()) for job in (self._keep_house, self._heed_brake)]
        try:
            async with self._exits:
                yield self
        finally:
            gc.set_threshold(*thresholds)
            async with self._sealing:
                for chore in chores:
                    chore.cancel()
            for client in self.clients.values():
                await client.close()
            try:
                self.journal.close()
            except OSError as error:
                raise disk_halt(self.journal.lake, error) from None

    async def worker(self) -> Worker:
        async with self._loading:
            if self._worker is None:
                for role in ("cheap", "strong", *(f"side:{name}" for name in self.config.side)):
                    self.clients[role]  # a missing key or cap shows before anything is paid for
                agent = await self._exits.enter_async_context(open_agent(self.config))
                runner = Runner(agent, self.config, self.clients, self.journal.write, self.run_id)
                self._worker = Worker(runner, self.brake, self.purse, lambda: self.on_done())
            return self._worker

    def stop(self, halt: Halt) -> None:
        """Buy no more, and let the calls in flight land. Told twice, do not wait for them."""
        if self.brake.halt and self.brake.halt.kind == "signal":
            self._grace = 0.0
        if halt.kind == "signal":
            self.brake.halt = halt  # outranks a stop that later stages would go on from
        self.brake.pull(halt)

    async def flush(self) -> None:
        """Make everything journaled so far visible in the lake."""
        async with self._sealing:
            try:
                await asyncio.to_thread(seal, self.journal.lake, self.journal.rotate())
            except OSError as error:
                raise self.brake.pull(disk_halt(self.journal.lake, error)) from None

    def _lost(self, role: str, amount: float) -> None:
        row = {"role": role, "held_at": now(), "amount": amount, "run_id": self.run_id}
        self.journal.write(HOLDS, row)

    async def _keep_house(self) -> None:
        while True:
            if shutil.disk_usage(self.journal.folder).free < LEAST_FREE_BYTES:
                self.brake.pull(disk_halt(self.journal.folder, "the disk is almost full"))
            if self.journal.due:
                try:
                    await self.flush()
                except Halt:
                    return
            await asyncio.sleep(_TICK)

    async def _heed_brake(self) -> None:
        """After a halt, cancel the episodes that are busy with something other than a call."""
        while True:
            await self.brake.pulled.wait()
            pulled = landed = time.monotonic()
            while halt := self.brake.halt:
                await asyncio.sleep(_TICK)
                moment = time.monotonic()
                landed = moment if self.brake.in_flight else landed
                hurried = halt.kind in ("signal", "until") and moment - pulled > self._grace
                if self._worker and self.brake.halt and (hurried or moment - landed > _LAST_WORDS):
                    self._worker.abandon()


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 open files is below what high concurrency needs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError):  # macOS has a lower ceiling than it reports
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _secrets(config: Config) -> set[str]:
    names = (endpoint.api_key_env for endpoint in config.endpoints.values())
    keys = (os.environ.get(name, "").strip() for name in names if name)
    return {key for key in keys if len(key) >= SHORTEST_SECRET}
