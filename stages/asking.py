"""Putting many pairs to a teacher: for labels, and for second opinions."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from pydantic import BaseModel

from switchpoint.labeling.prompt import Question, build_prompt
from switchpoint.labeling.teacher import Label, Labeler, room_of
from switchpoint.schemas.errors import CallFault, Halt
from switchpoint.schemas.jsontext import Json, digest
from switchpoint.schemas.reply import Usage
from switchpoint.schemas.tables import Table
from switchpoint.schemas.teacher import PROMPT_VERSION, Format, Marker
from switchpoint.stages.session import Session
from switchpoint.storage.database import Connection, scalar
from switchpoint.storage.trajectories import read_trajectories

log = logging.getLogger("switchpoint")

# What a query over `rescued_pairs` and `tasks` selects for each pair that is to be asked about.
PAIR_COLUMNS = "task_id, cheap_key, strong_key, checkpoints, shift, prompt"

PATIENCE = 3  # pairs that may fail before the teacher has answered any
_PAIRS_READ_AT_ONCE = 200
_PAIRS_PRICED = 30
_USUAL_REPLY = 100  # tokens


class Estimate(BaseModel):
    """From the sizes of some of the prompts. Repairs and hidden reasoning come on top."""

    pairs: int
    input_tokens: int
    cost: float | None


def estimate(con: Connection, teacher: Marker, pairs: Sequence[Json]) -> Estimate:
    sizes = [
        build_prompt(question, room_of(teacher), teacher.instructions).size
        for _, question in questions(con, pairs[:_PAIRS_PRICED])
    ]
    usual = Usage(sum(sizes) // max(len(sizes), 1) // 3, _USUAL_REPLY)
    cost = len(pairs) * teacher.price.of(usual) if teacher.price else None
    return Estimate(pairs=len(pairs), input_tokens=len(pairs) * usual.input, cost=cost)


def questions(con: Connection, pairs: Sequence[Json]) -> Iterator[tuple[Json, Question]]:
    for start in range(0, len(pairs), _PAIRS_READ_AT_ONCE):
        batch = pairs[start : start + _PAIRS_READ_AT_ONCE]
        keys = (pair[key] for pair in batch for key in ("cheap_key", "strong_key"))
        stored = read_trajectories(con, keys, (pair["task_id"] for pair in batch))
        for pair in batch:
            both = stored[pair["cheap_key"]], stored[pair["strong_key"]]
            steps = 1 - pair["shift"], pair["checkpoints"] - pair["shift"]
            yield pair, Question(pair["prompt"], *both, *steps)


class Asking:
    """One teacher's answers go to `table` as they come. A pair that meets a fault gets no row."""

    def __init__(self, session: Session, teacher: Marker, table: Table) -> None:
        self.session, self.teacher, self.table = session, teacher, table
        self.answered: Counter[str] = Counter()  # by status
        self.faults: Counter[str] = Counter()  # by reason
        self.last_fault: CallFault | None = None
        self.halt: Halt | None = None

    async def ask_about(self, con: Connection, pairs: Sequence[Json]) -> None:
        """One pair at a time until the server has answered, so that a bad set-up costs little."""
        if not pairs:
            return
        labeler = Labeler(self.teacher, self._accepted_format(con))
        waiting = questions(con, pairs)

        async def work(alone: bool = False) -> None:
            while not (self.halt or (alone and self.answered)) and (item := next(waiting, None)):
                await self._ask(labeler, *item)
                if alone and not self.answered and self.faults.total() >= PATIENCE:
                    return

        await work(alone=True)
        if self.answered:
            workers = (work() for _ in range(self.teacher.concurrency))
            # Every call lands before an error passes: it is paid for.
            for error in filter(None, await asyncio.gather(*workers, return_exceptions=True)):
                raise error
        elif self.last_fault and not self.halt:
            self.halt = Halt(f"the teacher answered no call: {self.last_fault.detail}", "endpoint")
        if self.last_fault and not self.halt:
            log.warning(
                f"Pairs that got no answer and stay pending: {self.faults.total():,} "
                f"({self.last_fault})"
            )
        self.session.note(self.halt)
        await self.session.flush()

    def _accepted_format(self, con: Connection) -> Format | None:
        query = f"""SELECT arg_max(response_format, stored_at) FROM stored_{self.table.name}
            WHERE teacher_version = ?"""
        accepted: Format | None = scalar(con, query, [self.teacher.version])
        return accepted

    async def _ask(self, labeler: Labeler, pair: Json, question: Question) -> None:
        key = digest(self.table.name, pair["cheap_key"], pair["strong_key"], self.teacher.version)
        try:
            self.session.brake.check()
            ask = self.session.asker("teacher", key, pair["task_id"], self.teacher)
            label = await labeler.label(question, ask)
            self.session.journal.write(self.table, self._row(key, pair, label))
            self.answered[label.answer.status] += 1
        except CallFault as fault:
            self.faults[fault.reason] += 1
            self.last_fault = fault
        except Halt as halt:
            self.halt = self.halt or halt
            return
        self.session.progress.advance()

    def _row(self, key: str, pair: Json, label: Label) -> Json:
        fields = asdict(label)
        return {
            "key": key,
            **{name: pair[name] for name in ("task_id", "cheap_key", "strong_key")},
            "teacher_version": self.teacher.version,
            "prompt_version": PROMPT_VERSION,
            "model": self.teacher.model,
            **fields.pop("answer"),
            **fields,
        }
