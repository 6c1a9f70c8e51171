"""Running shards: which bundles may start, and when."""

import asyncio
import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable

from switchpoint.endpoints.brake import Brake
from switchpoint.endpoints.budget import Purse
from switchpoint.endpoints.client import STRIKES
from switchpoint.rollouts.control import HALTED
from switchpoint.rollouts.job import Bundle, Shard, Tally, Work
from switchpoint.rollouts.runner import AGENT_ERROR, End, Runner
from switchpoint.schemas.command import CommandAgent
from switchpoint.schemas.errors import Halt
from switchpoint.schemas.reply import Usage

FRUITLESS = 20  # new episodes in a row with no outcome, after which an arm is not bought
_SHAKY = 8  # failed attempts in a row, after which an endpoint gets no new episodes
_HEADROOM = 1.25
_GUESSED_CALL = Usage(input=4000, output=500)


class Worker:
    """Shards may overlap: they share the episode slots and are admitted in turn."""

    def __init__(
        self, runner: Runner, brake: Brake, purse: Purse, on_done: Callable[[], None]
    ) -> None:
        self.admitted = 0  # bundles started or passed over
        self._runner = runner
        self._brake = brake
        self._purse = purse
        self._on_done = on_done
        config = runner.config
        sizes = {role: config.endpoint(role).concurrency for role in ("cheap", "strong")}
        self.width = sum(sizes.values())
        self._places = asyncio.Semaphore(self.width)
        self._slots = {role: asyncio.Semaphore(size) for role, size in sizes.items()}
        processes = isinstance(config.agent, CommandAgent)
        most = config.max_episodes or (4 * (os.cpu_count() or 1) if processes else self.width)
        self._any_slot = asyncio.Semaphore(most)
        self._door = asyncio.Lock()
        self._running: set[asyncio.Task[None]] = set()
        self._fruitless: dict[str, list[End]] = {}
        self._costs: defaultdict[str, float] = defaultdict(
            float
        )  # by kind of bundle: what new ones cost in all
        self._counts: Counter[str] = Counter()
        self._error: Exception | None = None

    async def run(self, shard: Shard) -> Tally:
        tally = Tally()
        mine: set[asyncio.Task[None]] = set()
        try:
            async with self._door:
                for bundle in shard.bundles:
                    if await self._admit(bundle, shard, tally):
                        task = asyncio.create_task(self._run_bundle(bundle, shard, tally))
                        task.add_done_callback(lambda _: self._places.release())
                        for tasks in (mine, self._running):
                            tasks.add(task)
                            task.add_done_callback(tasks.discard)
                    self.admitted += 1
            if mine:
                await asyncio.wait(mine)
        finally:
            for task in mine:
                task.cancel()
            if mine:
                await asyncio.wait(mine)
        if self._error:
            raise self._error
        if tally.episodes < sum(len(bundle.works) for bundle in shard.bundles):
            tally.halt = self._brake.halt or tally.halt
        return tally

    def abandon(self) -> None:
        """Cancel the episodes under way. Their journaled replies are replayed next time."""
        for task in self._running:
            if not task.cancelling():
                task.cancel()

    async def _admit(self, bundle: Bundle, shard: Shard, tally: Tally) -> bool:
        """Wait until the bundle may start. While in doubt, only one runs at a time."""
        await self._places.acquire()
        roles = {role for work in bundle.works for role in work.job.roles}
        while self._running and not self._brake.halt:
            if self._steady(roles) and self._affordable(bundle, shard):
                break
            await asyncio.sleep(0.005)
        usual = self._usual_cost(bundle, shard) or 0.0
        if not bundle.begun and self._purse.left < min(usual, self._purse.cap):
            tally.halt = self._purse.reached()
        elif not self._halted(bundle):
            return True
        self._places.release()
        return False

    def _steady(self, roles: set[str]) -> bool:
        clients = (self._runner.clients[role] for role in roles)
        return all(client.answers and client.failures < _SHAKY for client in clients)

    def _affordable(self, bundle: Bundle, shard: Shard) -> bool:
        """Whether the cap leaves enough to finish this bundle and all that are running."""
        if math.isinf(self._purse.cap):
            return True
        usual = self._usual_cost(bundle, shard)
        if usual is None:
            roles = (role for work in bundle.works for role in work.job.roles or ("strong",))
            calls = (self._runner.clients[role].price.of(_GUESSED_CALL) for role in roles)
            usual = sum(calls) * self._runner.config.max_steps
        return self._purse.left >= (len(self._running) + 1) * usual * _HEADROOM

    def _usual_cost(self, bundle: Bundle, shard: Shard) -> float | None:
        kind = _kind(bundle)
        if shard.usual_cost is not None or not self._counts[kind]:
            return shard.usual_cost
        return self._costs[kind] / self._counts[kind]

    def _halted(self, bundle: Bundle) -> bool:
        """Stop the run if one of the bundle's arms cannot finish: the other would be wasted."""
        # An episode that met an outage before may be what provokes it, so it proves less.
        strikes = FRUITLESS if any(work.ended for work in bundle.works) else STRIKES
        for work in bundle.works:
            for role in work.job.roles or ("cheap", "strong"):
                if down := self._runner.clients[role].down(strikes):
                    self._brake.pull(down)
            if len(ends := self._fruitless.get(work.job.arm, [])) >= FRUITLESS:
                last = f"{ends[-1].reason}: {ends[-1].detail}"
                message = f"{len(ends)} {work.job.arm} episodes in a row had no outcome ({last})"
                self._brake.pull(Halt(message, "endpoint"))
        return self._brake.halt is not None

    async def _run_bundle(self, bundle: Bundle, shard: Shard, tally: Tally) -> None:
        async with asyncio.TaskGroup() as group:
            runs = [
                group.create_task(self._run_work(w, bundle, shard, tally)) for w in bundle.works
            ]
        ends = [end for run in runs if (end := run.result())]
        if len(ends) == len(runs):
            self._on_done()
            if not bundle.begun and all(end.ending != "no_outcome" for end in ends):
                self._costs[_kind(bundle)] += sum(end.paid for end in ends)
                self._counts[_kind(bundle)] += 1

    async def _run_work(self, work: Work, bundle: Bundle, shard: Shard, tally: Tally) -> End | None:
        arm = work.job.arm
        try:
            async with (
                self._slots["cheap" if arm in ("cheap", "live") else "strong"],
                self._any_slot,
            ):
                if self._halted(bundle):
                    return None
                end = await self._runner.run(work, shard.setup)
        except Halt as halt:
            self._brake.pull(halt)
            return None
        except Exception as error:  # raised once the calls in flight have landed
            self._error = self._error or error
            self._brake.pull(Halt(str(error)))
            return None
        if end.reason == HALTED:
            return None
        tally.endings[arm, end.ending, end.reason] += 1
        if end.ending == "no_outcome" and end.reason:
            tally.examples.setdefault((arm, end.reason), f"task {work.job.task.id}: {end.detail}")
        self._note(work, end)
        return end

    def _note(self, work: Work, end: End) -> None:
        labelled = end.reason == AGENT_ERROR and self._runner.config.on_agent_error == "failure"
        if end.ending != "no_outcome" or labelled:
            self._fruitless.pop(work.job.arm, None)
        elif not work.ended and (end.paid or work.job.arm != "fork"):
            self._fruitless.setdefault(work.job.arm, []).append(end)


def _kind(bundle: Bundle) -> str:
    return " ".join(work.job.arm for work in bundle.works)
