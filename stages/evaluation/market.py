"""Forks and live runs: taken from the lake where it has them, else bought."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from switchpoint.fitting.board import Board
from switchpoint.fitting.handoffs import Forks
from switchpoint.fitting.pairs import Arm
from switchpoint.fitting.sample import Flags, Ints
from switchpoint.policy.rules import PolicyRoute
from switchpoint.rollouts.cascade import delegate_for
from switchpoint.rollouts.control import MISMATCH
from switchpoint.rollouts.job import Job
from switchpoint.schemas.deployment import Style
from switchpoint.schemas.errors import Halt
from switchpoint.schemas.task import Task
from switchpoint.stages.evaluation.prices import priced_connection
from switchpoint.stages.evaluation.splits import SOLVED, Split
from switchpoint.stages.project import Project
from switchpoint.stages.session import Session
from switchpoint.stages.shards import tasks_by_id
from switchpoint.storage.database import Connection

PROBE = 8
"""Forks to try first, to learn whether the agent repeats its requests."""
MOST_LOST = 0.1
"""The share of runs that may have no outcome before a comparison is off."""

_STORED = f"""
SELECT
    e.task_id, e.repeat, if(e.arm = 'fork', kept, NULL), if(e.arm = 'fork', style, policy),
    {SOLVED.replace("reason", "e.reason")}, cost, e.reason, finished OR given_up,
    key IN (SELECT key FROM stored_calls WHERE role = 'strong') OR e.arm = 'live'
FROM episodes e JOIN episode_states USING (key) WHERE e.arm IN ('fork', 'live')
"""
_NO_TASK = Task(id="-", prompt="")


class Unfinished(Exception):
    """What was bought is stored, and the next run goes on from there."""

    def __init__(self, message: str, halt: Halt | None = None) -> None:
        super().__init__(message)
        self.halt = halt


class Key(NamedTuple):
    task_id: str
    repeat: int
    kept: int | None
    """None for a live run."""
    variant: str | None
    """A fork's style, or a live run's policy."""


class Stored(NamedTuple):
    success: float | None
    cost: float
    reason: str | None
    final: bool
    paid: bool
    """False for a fork that replayed its twin in the other style."""

    @property
    def settled(self) -> bool:
        return self.final or self.success is not None


class Order(NamedTuple):
    key: Key
    job: Job
    """With a stand-in for its task, which is read only if the job must run."""
    estimate: float
    replayed: float
    """The part of its deployed cost that is not paid again."""


class Market:
    """With no session it buys nothing, and lists in `wanted` what it would have."""

    def __init__(
        self, project: Project, con: Connection, session: Session | None, limit: int | None
    ) -> None:
        self.bought = 0
        self.pending = 0  # runs with no outcome that the next evaluation will try again
        self.used: dict[Key, float] = {}  # what each run that had an outcome cost to buy
        self.lost: dict[Key, str] = {}  # why each of the others had none
        self.wanted: dict[Key, float] = {}  # estimated costs
        self._project, self._session, self._limit = project, session, limit
        self._read(con)

    @property
    def replays(self) -> bool:
        """False once most forks have shown that the agent does not repeat its requests."""
        return self._forks[True] <= max(self._forks[False], PROBE // 2 - 1)

    def astray(self, split: Split) -> Flags:
        """The pairs on which forks cannot be trusted to replay, so that candidates run live."""
        tasks = {key.task_id for key, run in self._stored.items() if run.reason == MISMATCH}
        return np.array([task in tasks or not self.replays for task in split.task_ids], dtype=bool)

    def stored_forks(self, split: Split, style: Style) -> Flags:
        """(pairs, width): the checkpoints at which the lake has a fork of this style."""
        pairs = split.pairs
        rows = {
            pair: row for row, pair in enumerate(zip(split.task_ids, split.repeats, strict=True))
        }
        found = np.zeros((len(pairs), pairs.width), dtype=bool)
        for task, repeat, kept, variant in self._stored:
            if kept is not None and variant == style and (task, repeat) in rows:
                checkpoint = kept + (pairs.mode == "proposal")
                found[rows[task, repeat], checkpoint : checkpoint + 1] = True
        return found

    async def forks(self, split: Split, board: Board, wanted: Sequence[Forks]) -> None:
        """Enter these forks in the board."""
        orders = [_fork_orders(split, board, forks) for forks in wanted]
        every = [order for some in orders for order in some]
        if self._forks.total() < PROBE:
            await self._buy(every[:PROBE], f"{split.name} forks")
        if self.replays:
            await self._buy(every, f"{split.name} forks")
        for forks, some in zip(wanted, orders, strict=True):
            board.tables[forks.style].record(forks, self._results(some))

    async def live(self, split: Split, board: Board, index: int, rows: Ints) -> None:
        """Enter a candidate's live runs on these pairs in the board."""
        candidate, estimates = board.candidates[index], board.results([index]).cost[0]
        route, delegate = PolicyRoute(candidate), delegate_for(candidate.cascade)
        job = Job(_NO_TASK, "live", route=route, delegate=delegate)
        orders = [
            Order(Key(split.task_ids[row], split.repeats[row], None, job.policy), job, cost, 0.0)
            for row, cost in zip(rows.tolist(), estimates[rows].tolist(), strict=True)
        ]
        await self._buy(orders, f"{split.name}: {candidate.name}")
        board.record_live(index, rows, self._results(orders))

    def enter_stored(self, split: Split, board: Board) -> None:
        """Enter whatever else the lake has, such as forks bought for an earlier policy."""
        for style, rows, at in board.forks_for(range(len(board.candidates))):
            stored = self.stored_forks(split, style)[rows, at]
            forks = Forks(style, rows[stored], at[stored])
            runs = [self._stored.get(order.key) for order in _fork_orders(split, board, forks)]
            board.tables[forks.style].record(forks, _as_arm(runs))

    async def _buy(self, orders: Sequence[Order], label: str) -> None:
        if self._session is None:
            self.wanted |= {order.key: order.estimate for order in self._open(orders)}
            return
        for _ in range(2):  # outages often pass
            if missing := self._open(orders):
                await self._play(self._session, missing, label)
        if len(missing := self._open(orders)) > MOST_LOST * len(orders):
            last = self._stored.get(missing[0].key)
            message = (
                f"{len(missing):,} of {len(orders):,} runs had no outcome "
                f"({last.reason if last else 'not started'}); `switchpoint check` may say why"
            )
            self._session.note(halt := Halt(message, "endpoint"))
            raise Unfinished(message, halt)
        self.pending += len(missing)

    async def _play(self, session: Session, orders: list[Order], label: str) -> None:
        allowed = orders[: None if self._limit is None else max(self._limit - self.bought, 0)]
        if allowed:
            # In the lake's own order, so that each shard's prefixes lie side by side.
            allowed.sort(key=lambda order: order.key.task_id)
            tasks = tasks_by_id(self._con, (order.key.task_id for order in allowed))
            session.progress.begin(label, len(allowed))
            jobs = (replace(o.job, task=tasks[o.key.task_id], repeat=o.key.repeat) for o in allowed)
            tally = await session.play(jobs, vetted=True)
            self.bought += tally.episodes
            if tally.halt:
                raise Unfinished(tally.halt.message, tally.halt)
            self._read(priced_connection(self._project)[0])
        if len(allowed) < len(orders):
            raise Unfinished(f"stopped at the limit of {self._limit:,} runs")

    def _open(self, orders: Sequence[Order]) -> list[Order]:
        """The orders that the lake has not settled, each once."""
        distinct = {order.key: order for order in orders}.values()
        return [o for o in distinct if not ((run := self._stored.get(o.key)) and run.settled)]

    def _results(self, orders: Sequence[Order]) -> Arm:
        runs = [self._stored.get(order.key) for order in orders]
        for order, run in zip(orders, runs, strict=True):
            if run and run.success is not None:
                self.used[order.key] = run.cost - order.replayed if run.paid else 0.0
            elif run and run.reason != MISMATCH:
                self.lost[order.key] = run.reason or "excluded"
        return _as_arm(runs)

    def _read(self, con: Connection) -> None:
        self._con = con
        self._stored = {Key(*row[:4]): Stored(*row[4:]) for row in con.execute(_STORED).fetchall()}
        self._forks = Counter(  # by whether they failed to replay
            run.reason == MISMATCH
            for key, run in self._stored.items()
            if key.kept is not None and run.settled
        )


def _fork_orders(split: Split, board: Board, forks: Forks) -> list[Order]:
    style, rows, at = forks
    paid = split.pairs.paid[rows, at]
    columns = rows, split.pairs.kept(at), board.tables[style].cost[rows, at] - paid, paid
    jobs = {
        kept: Job(_NO_TASK, "fork", kept=kept, style=style) for kept in set(columns[1].tolist())
    }
    return [
        Order(Key(split.task_ids[row], split.repeats[row], kept, style), jobs[kept], rest, replayed)
        for row, kept, rest, replayed in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _as_arm(runs: Sequence[Stored | None]) -> Arm:
    known = [(run.success, run.cost) if run else (None, None) for run in runs]
    return Arm(*np.array(known, dtype=float).reshape(-1, 2).T)
