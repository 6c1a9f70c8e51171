"""The recorded calls of one attempt: new ones are journaled, stored ones are replayed."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from switchpoint.rollouts.request import Request
from switchpoint.schemas import jsontext
from switchpoint.schemas.clock import now
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import describe, reasoning_of
from switchpoint.schemas.reply import Reply

# The columns of `calls` that a tape is built from.
REPLAY_COLUMNS = "step, is_step, role, fault, request_hash, raw"
RESUME_COLUMNS = f"{REPLAY_COLUMNS}, new_messages"
SIBLING_SECONDS = 1.0


class Recorded(NamedTuple):
    request_hash: str
    role: str
    step: int
    raw: bytes


def recordings(rows: Iterable[Json]) -> list[Recorded]:
    """The usable replies among stored calls."""
    return [
        Recorded(row["request_hash"], row["role"], row["step"], row["raw"].encode())
        for row in rows
        if row["fault"] is None
    ]


class Tape:
    """`write` takes rows of `calls`. `stored` are this key's own, `borrowed` a fork's prefix."""

    def __init__(
        self,
        write: Callable[[Json], None],
        key: str,
        task_id: str | None,
        run_id: str | None = None,
        stored: Sequence[Json] = (),
        borrowed: Sequence[Recorded] = (),
    ) -> None:
        self._write = write
        self._columns = {"key": key, "task_id": task_id, "run_id": run_id}
        self._borrowed = borrowed
        self._load(stored[0]["attempt"] if stored else 0, stored)

    def _load(self, attempt: int, stored: Sequence[Json]) -> None:
        self.attempt = attempt
        self._calls = len(stored)
        self._own = recordings(stored)
        known = jsontext.dumps_each(
            message for row in stored for message in jsontext.loads(row["new_messages"])
        )
        self._numbers = {part: number for number, part in enumerate(known)}
        self._known = len(known)
        self._numbered: tuple[list[bytes], list[int]] = [], []  # the last request, and its runs
        self._params: bytes | None = None
        self.rewind()

    def rewind(self) -> None:
        """Offer every recorded reply again."""
        self._unused: dict[str, deque[Recorded]] = {}
        for recorded in (*self._borrowed, *self._own):
            self._unused.setdefault(recorded.request_hash, deque()).append(recorded)
        self.unused = len(self._borrowed) + len(self._own)

    def start_afresh(self) -> None:
        """Abandon this attempt. Its calls stay in the lake, and so does their spend."""
        self._load(self.attempt + bool(self._calls), ())

    def peek(self, request: Request) -> Recorded | None:
        queue = self._unused.get(request.hash)
        return queue[0] if queue else None

    def take(self, role: str, request: Request) -> bytes | None:
        """The recorded response to this occurrence of the request, if there is one."""
        queue = self._unused.get(request.hash) or deque()
        for recorded in queue:
            if recorded.role == role:
                queue.remove(recorded)
                self.unused -= 1
                return recorded.raw
        return None

    async def is_played_out(self) -> bool:
        """Whether a request with no recording is new work, rather than a departure from the tape.

        It may be the unanswered one of several calls that were out together, so the others get
        a moment to claim their recordings.
        """
        unused, since = self.unused, time.monotonic()
        while self.unused and time.monotonic() - since < SIBLING_SECONDS:
            await asyncio.sleep(0.02)
            if self.unused < unused:
                unused, since = self.unused, time.monotonic()
        return not self.unused

    def record(
        self, request: Request, reply: Reply, model: str | None, step: int, is_step: bool = True
    ) -> None:
        """Journal a reply. One that took no time came from no endpoint, and is not spend."""
        new, runs = self._number(request.parts)
        usage, surprise = reply.usage, reply.surprise
        row = {
            **self._columns,
            "attempt": self.attempt,
            "call": self._calls,
            "step": step,
            "is_step": is_step,
            "role": reply.role,
            "model": model,
            "called_at": None if reply.seconds is None else now(),
            "seconds": reply.seconds,
            "request_hash": request.hash,
            "new_messages": (b"[%b]" % b",".join(new)).decode(),
            "message_runs": runs,
            "raw": reply.raw.decode(errors="replace"),
            "fault": reply.fault,
            "action": describe(reply.message),
            "reasoning": reasoning_of(reply.message),
            "finish_reason": reply.finish_reason,
            "cut_short": reply.cut_short,
            "served_model": reply.served_model,
            "fingerprint": reply.fingerprint,
            "cached_tokens": usage.cached,
            "cache_write_tokens": usage.cache_write,
            "reasoning_tokens": usage.reasoning,
        }
        if usage.estimated:
            row["estimated_input_tokens"], row["estimated_output_tokens"] = (
                usage.input,
                usage.output,
            )
        elif usage.input:
            row["input_tokens"], row["output_tokens"] = usage.input, usage.output
        if surprise:
            row["nll"], row["logprob_scope"] = surprise.nll, surprise.scope
            row["logprob_tokens"], row["floored_tokens"] = surprise.tokens, surprise.floored
        if request.encoded_params != self._params:
            row["params"] = request.encoded_params.decode()
        if request.note is not None:
            row["note"] = jsontext.dumps(request.note).decode()
        self._write(row)
        self._params = request.encoded_params
        self._calls += 1
        if reply.fault is None:
            self._own.append(Recorded(request.hash, reply.role, step, reply.raw))

    def _number(self, parts: list[bytes]) -> tuple[list[bytes], list[int]]:
        """The messages not stored before, and all of them as runs of their numbers."""
        new: list[bytes] = []
        before, runs = self._numbered
        if parts[: len(before)] != before:
            before, runs = [], []
        runs = runs.copy()
        for part in parts[len(before) :]:
            number = self._numbers.setdefault(part, self._known)
            if number == self._known:
                self._known += 1
                new.append(part)
            if runs and runs[-1] == number:
                runs[-1] += 1
            else:
                runs += (number, number + 1)
        self._numbered = parts, runs
        return new, runs
