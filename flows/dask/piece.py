"""A worker's part of a shard, and how the worker runs it.

Coordinator and worker talk through the scheduler's metadata. The coordinator renews its `Orders`,
and the worker its `Report`; either takes the other's silence for its death.
"""

import asyncio
import logging
import math
import pickle
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import distributed
from prefect import task
from prefect.cache_policies import NO_CACHE

from switchpoint.rollouts.job import Shard, Tally
from switchpoint.schemas.config import Config
from switchpoint.schemas.errors import Halt, HaltKind, UserError
from switchpoint.stages.buyer import Buyer
from switchpoint.stages.project import Project
from switchpoint.stages.versions import edits, wanted_setup
from switchpoint.storage import journal

BEAT_SECONDS = 0.2
ORPHAN_SECONDS = 15.0  # with no word from its coordinator for this long, a worker stops buying
_ORPHANED = Halt("the coordinator is gone")


class Orders(NamedTuple):
    run_id: str
    beat: float
    halt: str | None = None
    kind: HaltKind = "signal"
    hurry: bool = False  # drop the calls in flight


class Report(NamedTuple):
    began: float  # Unix time, by the worker's clock
    beat: float = 0.0
    done: int = 0  # bundles
    spent: float = 0.0
    held: float = 0.0  # reserved for calls in flight
    worker: str = ""


@dataclass(frozen=True)
class Piece:
    """All that a worker needs. Keys are no part of it: a worker reads its own environment."""

    ticket: str  # good for one execution
    topic: str  # the lake's key in the scheduler's metadata
    run_id: str
    config: Config  # with this piece's share of each endpoint's concurrency
    allowance: float
    shard: Shard


@dataclass
class Returned:
    tally: Tally = field(default_factory=Tally)
    report: Report | None = None
    warnings: list[str] = field(default_factory=list)
    error: Exception | None = None


@task(name="piece", task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False)
def run_piece(name: str, packed: bytes) -> Returned | None:
    """None if the ticket is used: Dask reruns a dead worker's task, which would pay twice."""
    piece: Piece = pickle.loads(packed)
    client: Any = distributed.get_client()
    if client.get_metadata([piece.topic, piece.ticket], None):
        return None
    shift = _Shift(piece, client)
    with shift.in_touch():
        try:
            asyncio.run(shift.work())
        except (UserError, Halt) as error:
            shift.returned.error = error
        except Exception:
            said = shift.buyer.journal.redact(traceback.format_exc()) if shift.buyer else ""
            shift.returned.error = RuntimeError(f"on a worker: {said or traceback.format_exc()}")
    shift.returned.report = shift.report()
    return shift.returned


def recover(config: Config, ticket: str = "*") -> bool:
    """Store what pieces journaled on this machine and left behind; say whether there was any."""
    lake = Project(config).lake
    found = any(path.is_dir() for path in (lake.work / "journal").glob(ticket))
    journal.recover_shards(lake, ticket)
    return found


class _Shift(logging.Handler):
    """One execution of a piece. As a handler, it gathers warnings for the coordinator."""

    def __init__(self, piece: Piece, client: Any) -> None:
        super().__init__(logging.WARNING)
        self.returned = Returned()
        self.buyer: Buyer | None = None
        self._piece, self._client = piece, client
        self._began = self._heard = time.time()
        self._done = 0
        self._worker = distributed.get_worker().address
        self._orders = Orders(piece.run_id, 0.0)

    def emit(self, record: logging.LogRecord) -> None:
        self.returned.warnings.append(record.getMessage())

    def report(self) -> Report:
        spent = self.buyer.purse.spent if self.buyer else 0.0
        held = sum(self.buyer.journal.held.values()) if self.buyer else 0.0
        return Report(self._began, time.time(), self._done, spent, held, self._worker)

    @contextmanager
    def in_touch(self) -> Iterator[None]:
        """Exchange reports for orders, in a thread that a busy agent does not hold up."""
        over, log = threading.Event(), logging.getLogger("switchpoint")

        def keep_up() -> None:
            while not over.wait(BEAT_SECONDS):
                with suppress(OSError, RuntimeError):  # the silence is what counts
                    self._exchange()

        self._exchange()  # uses the ticket
        threading.Thread(target=keep_up, daemon=True).start()
        log.addHandler(self)
        log.propagate = False
        try:
            yield
        finally:
            over.set()
            log.removeHandler(self)

    def _exchange(self) -> None:
        topic = self._piece.topic
        self._client.set_metadata([topic, self._piece.ticket], tuple(self.report()))
        orders = Orders(*self._client.get_metadata([topic, "orders"], ("", 0.0)))
        if orders != self._orders:
            self._orders, self._heard = orders, time.time()

    async def work(self) -> None:
        piece, config = self._piece, self._piece.config
        if changes := edits(piece.shard.setup, wanted_setup(config, piece.shard.setup)):
            raise config.error(f"a worker has another copy of the project: {changes[0]}")
        lake, cap = Project(config).lake, config.budget.per_day
        # All of the cap but this piece's allowance counts as spent.
        charges = [] if cap is None or math.isinf(cap) else [(time.time(), cap - piece.allowance)]
        with journal.shard_folder(lake, piece.ticket) as folder:
            self.buyer = Buyer(config, lake, piece.run_id, cap, charges, folder)
            self.buyer.on_done = self._advance
            async with self.buyer.opened() as buyer:
                obeying = asyncio.create_task(self._obey(buyer))
                try:
                    await asyncio.sleep(0)  # orders to stop come before the first call
                    self.returned.tally = await (await buyer.worker()).run(piece.shard)
                finally:
                    obeying.cancel()

    def _advance(self) -> None:
        self._done += 1

    async def _obey(self, buyer: Buyer) -> None:
        told = False
        while True:
            orders, silent = self._orders, time.time() - self._heard > ORPHAN_SECONDS
            halt = Halt(orders.halt, orders.kind) if orders.halt else None
            if silent or orders.run_id != self._piece.run_id:
                halt = _ORPHANED
            if halt and (not told or orders.hurry):
                buyer.stop(halt)
                told = True
            await asyncio.sleep(BEAT_SECONDS / 4)
