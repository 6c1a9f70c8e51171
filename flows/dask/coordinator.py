"""The coordinator: it deals shards out in pieces, each with its share of money and concurrency."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from switchpoint.flows.dask.link import Link
from switchpoint.flows.dask.piece import BEAT_SECONDS, Piece, Report, Returned
from switchpoint.rollouts.job import Shard, Tally
from switchpoint.schemas.clock import new_id
from switchpoint.schemas.errors import Halt
from switchpoint.stages import shares
from switchpoint.stages.session import Session, recent_charges
from switchpoint.storage import journal

log = logging.getLogger("switchpoint")

LOST_SECONDS = 60.0  # a silent worker has stopped buying by then, and its calls have landed
RETURN_SECONDS = 15.0  # for a lost worker's machine to come back with its journal
MOST_LOSSES = 3  # of one piece
_WAVES = 8  # a piece is at least this many times what runs at once, as its tail leaves slots idle


class Coordinator:
    def __init__(self, session: Session, link: Link, workers: int) -> None:
        self._session, self._link = session, link
        self._configs = shares.split_concurrency(session.config, workers)
        self._idle: asyncio.Queue[int] = asyncio.Queue()
        for slot in range(len(self._configs)):
            self._idle.put_nowait(slot)
        self._door = asyncio.Lock()
        self._lent: dict[str, float] = {}  # by ticket: what a piece that is out may still spend
        self._short = (
            0  # pieces that ran out of their share, and have yet to try with all that's left
        )
        self._warned: set[str] = set()
        self._stop = session.stop

    @classmethod
    async def take_over(cls, session: Session, link: Link) -> None:
        """Make the session run its shards through the link."""
        assert session.config.cluster
        workers = session.config.cluster.workers
        if link.remote:
            found = await asyncio.to_thread(link.count_workers)
            workers = workers or found
            if await asyncio.to_thread(link.recover):
                charged = sum(amount for _, amount in recent_charges(session.project))
                shares.catch_up(session.purse, charged)
        session.journal.take_charge()
        self = cls(session, link, workers or 1)
        width = sum(endpoint.concurrency for endpoint in shares.rolled(session.config).values())
        session.shard_size = max(session.shard_size * len(self._configs), _WAVES * width)
        session.shards_at_once = 2
        session.run_shard = self.run_shard  # type: ignore[method-assign]
        session.stop = self.stop

    def stop(self, halt: Halt) -> None:
        stopped = self._session.brake.halt
        self._link.hurry |= halt.kind == "signal" and bool(stopped and stopped.kind == "signal")
        self._stop(halt)

    async def run_shard(self, shard: Shard) -> Tally:
        count = min(len(self._configs), len(shard.bundles))
        parts = (replace(shard, bundles=shard.bundles[start::count]) for start in range(count))
        tally = Tally()
        for done in await asyncio.gather(*map(self._guarded, parts), return_exceptions=True):
            if isinstance(done, BaseException):
                raise done
            tally.add(done)
        return tally

    async def _guarded(self, part: Shard) -> Tally:
        try:
            return await self._complete(part)
        except Exception as error:  # the other pieces stop, and their calls land
            self._session.brake.pull(Halt(str(error)))
            raise

    async def _complete(self, part: Shard) -> Tally:
        """Run a part to its end, again after a lost worker or too small a share of the budget."""
        brake, tally, losses, alone = self._session.brake, Tally(), 0, False
        while True:
            returned = await self._attempt(part, alone, tally)
            halt = returned.tally.halt if returned else None
            self._short -= alone
            if returned is None and (losses := losses + 1) == MOST_LOSSES:
                halt = Halt(f"Dask lost shard {part.number} {losses} times", "endpoint")
            capped = halt is not None and halt.kind == "cap"
            if halt and not (capped and (self._short or not alone)):
                brake.pull(halt)
            if returned and not halt:
                return tally
            if brake.halt or (capped and alone):
                tally.halt = brake.halt or halt
                return tally
            rest = await asyncio.to_thread(shares.remainder, self._session.project, part)
            if rest is None:
                return tally
            part, alone = rest, capped
            self._short += alone

    @asynccontextmanager
    async def _share(self, ticket: str, alone: bool) -> AsyncIterator[int]:
        """A slot, and an even share of the money not lent out; if `alone`, all of the money."""
        async with self._door:
            slots = [await self._idle.get() for _ in self._configs[: None if alone else 1]]
        left = self._session.purse.left
        free = left if math.isinf(left) else max(left - sum(self._lent.values()), 0.0)
        self._lent[ticket] = free / (self._idle.qsize() + 1)
        try:
            yield slots[0]
        finally:
            del self._lent[ticket]
            for slot in slots:
                self._idle.put_nowait(slot)

    async def _attempt(self, part: Shard, alone: bool, tally: Tally) -> Returned | None:
        """One execution, with its spend charged and its endings added to `tally`."""
        session, link, ticket = self._session, self._link, new_id()
        async with self._share(ticket, alone) as slot:
            if halt := session.brake.halt:
                return Returned(Tally(halt=halt))
            config = session.config if alone else self._configs[slot]
            piece = Piece(ticket, link.topic, session.run_id, config, self._lent[ticket], part)
            await asyncio.to_thread(journal.claim, session.lake, piece.ticket)
            name = f"{session.progress.stage} shard {part.number}.{slot + 1}".strip()
            returned, report = await self._watch(name, piece)
            if returned is None:
                tally.add(await self._salvage(piece, report))
                return None
        for warning in returned.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        if returned.error:  # its journal may be unsealed, so it keeps its claim
            raise returned.error
        if not (returned.tally.halt and returned.tally.halt.kind == "disk"):
            await asyncio.to_thread(journal.disown, session.lake, piece.ticket)
        tally.add(replace(returned.tally, halt=None))
        return returned

    async def _watch(self, name: str, piece: Piece) -> tuple[Returned | None, Report | None]:
        """Send a piece out and follow it. What it returned, unless it was lost; its last report."""
        link, report, returned = self._link, None, None
        future = await asyncio.to_thread(link.submit, name, piece)
        heard = time.monotonic()
        while not future.done() and time.monotonic() - heard < LOST_SECONDS:
            await asyncio.sleep(BEAT_SECONDS / 2)
            latest = await asyncio.to_thread(link.report, piece.ticket)
            if latest and latest != report:
                report, heard = self._progress(piece, report, latest), time.monotonic()
            elif report is not None and await asyncio.to_thread(link.is_gone, report.worker):
                break
        if future.done():
            returned = await asyncio.to_thread(link.result, future)
        if returned:
            latest = returned.report
        else:
            latest = await asyncio.to_thread(link.report, piece.ticket)
            await asyncio.to_thread(link.withdraw, piece.ticket, future)
        return returned, self._progress(piece, report, latest) if latest else report

    def _progress(self, piece: Piece, before: Report | None, latest: Report) -> Report:
        before = before or Report(latest.began)
        self._session.progress.done += latest.done - before.done
        self._session.purse.charge(latest.spent - before.spent)
        self._lent[piece.ticket] -= latest.spent - before.spent
        return latest

    async def _salvage(self, piece: Piece, report: Report | None) -> Tally:
        """Store what a lost worker had journaled, or else put its spend on the books."""
        session = self._session
        patience = time.monotonic() + (RETURN_SECONDS if report and self._link.remote else 0)
        while not (found := await asyncio.to_thread(self._link.recover, piece.ticket)):
            if time.monotonic() > patience:
                break
            await asyncio.sleep(1.0)
        await asyncio.to_thread(journal.disown, session.lake, piece.ticket)
        if report is None:
            log.warning("no Dask worker took shard %d; it is sent again", piece.shard.number)
            return Tally()
        tally, stored = await asyncio.to_thread(
            shares.stored_of, session.project, piece.shard, session.run_id, report.began
        )
        unstored = max(report.spent - stored, 0.0) + report.held
        if not found:  # it went on buying after its last report
            unstored += piece.shard.usual_cost or 0.0
        session.purse.charge(stored + unstored - report.spent)
        if not found and unstored > 0:
            shares.book_unconfirmed(session, unstored)
        kept = "its journal was recovered" if found else "its journal is out of reach"
        log.warning("a worker was lost, and %s; shard %d goes on", kept, piece.shard.number)
        return tally
