"""The one client: every model call of every role goes through `Client`."""

import logging
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from orjson import Fragment
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception

from switchpoint.endpoints.brake import Brake
from switchpoint.endpoints.budget import Purse
from switchpoint.endpoints.faults import FIXES, Refusal
from switchpoint.endpoints.limiter import Limiter
from switchpoint.endpoints.response import read_reply
from switchpoint.endpoints.transport import Sink, Transport
from switchpoint.schemas import jsontext
from switchpoint.schemas.endpoint import Endpoint, Price
from switchpoint.schemas.errors import OUTAGES, CallFault, Halt
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.reply import Reply, Usage

log = logging.getLogger("switchpoint")
T = TypeVar("T")

FIRST_WAIT = 0.25  # seconds before the first retry; it doubles each time
LONGEST_WAIT = 30.0
LONGEST_PAUSE = 1800.0  # a server that asks for more stops the run
STRIKES = 3
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
_USUAL_OUTPUT = 1024


class Client:
    """Calls to one endpoint. In a run it is given the run's `brake` and `purse`."""

    def __init__(
        self, role: str, endpoint: Endpoint, brake: Brake | None = None, purse: Purse | None = None
    ) -> None:
        self.role = role
        self.endpoint = endpoint
        self.price = endpoint.price or Price()
        self.answers = 0
        self.failures = 0  # attempts that failed since the last answer
        self.strikes: list[CallFault] = []  # calls given up since the last answer
        self.tokens_grow = False  # whether its prompt tokens were seen to follow the prompt
        self._in_run = brake is not None
        self._brake = brake or Brake()
        self._purse = None if self.price.free else purse
        self._limiter = Limiter(endpoint.concurrency, cautious=self._in_run)
        self._transport = Transport(role, endpoint)
        self._logprobs = role == "cheap" if endpoint.logprobs is None else endpoint.logprobs
        self._longest_output = _USUAL_OUTPUT

    def __str__(self) -> str:
        return f"[{self.role}] {self.endpoint.model} at {self.endpoint.base_url}"

    async def complete(
        self, messages: bytes, params: Json, on_paid: Callable[[Reply], None] = lambda reply: None
    ) -> Reply:
        """A usable reply to these JSON-encoded messages. Raises `CallFault` or `Halt`.

        `on_paid` sees each reply that was paid for, usable or not, before anything else does.
        It may set the reply's `fault`.
        """
        return await self._retrying(lambda: self._buy(messages, params, on_paid))

    async def stream(self, messages: bytes, params: Json, sink: Sink) -> None:
        """Pass the server's event stream to `sink` as it comes. It is never journaled."""
        begun = False

        async def relay(chunk: bytes) -> None:
            nonlocal begun
            begun = True
            await sink(chunk)

        async def attempt() -> None:
            body = self.settings(params) | {"stream": True, "messages": Fragment(messages)}
            try:
                await self._transport.post(jsontext.dumps(body), relay)
            except Refusal as fault:
                raise (CallFault(fault.reason, fault.detail) if begun else fault) from None

        await self._retrying(attempt)

    def settings(self, params: Json) -> Json:
        """The request without its messages: the config's parameters win over the agent's."""
        own = self.endpoint.params
        if params and any(name in own for name in _TOKEN_LIMITS):
            params = {name: value for name, value in params.items() if name not in _TOKEN_LIMITS}
        logprobs = {"logprobs": True} if self._logprobs else {}
        return {"model": self.endpoint.model, **params, **logprobs, **own}

    def reread(self, raw: bytes, messages: bytes, params: Json) -> Reply:
        """A stored response, read as it was when it came."""
        settings = self.settings(params)
        size = len(messages) + len(jsontext.dumps(params))
        return read_reply(raw, self.role, size, _token_limit(settings))

    def down(self, strikes: int = STRIKES) -> Halt | None:
        """Why there is no point in starting more work that needs this endpoint, if so."""
        if not self.strikes:
            return None
        last = self.strikes[-1]
        if len(self.strikes) < strikes and last.reason != "unreachable":
            return None
        state = "refuses every request" if last.reason == "bad_request" else "is down"
        return Halt(f"{self} {state}: {last.detail}", "endpoint")

    async def close(self) -> None:
        await self._transport.close()

    async def _buy(self, messages: bytes, params: Json, on_paid: Callable[[Reply], None]) -> Reply:
        settings = self.settings(params)
        body = jsontext.dumps(settings | {"messages": Fragment(messages)})
        reserved = 0.0
        if self._purse:
            output = _token_limit(settings) or self._longest_output
            reserved = self.price.of(Usage(len(body) // 3, output))
            await self._purse.reserve(self.role, reserved)
        cost: float | None = 0.0
        self._brake.in_flight += 1
        try:
            self._brake.check()
            cost, sent_at = None, time.monotonic()
            raw = await self._transport.post(body)
            if b'"error"' in raw:
                raw = self._transport.redact(raw)
            reply = self.reread(raw, messages, params)
            reply.seconds = time.monotonic() - sent_at
            self._longest_output = max(self._longest_output, reply.usage.output)
            on_paid(reply)
            cost = self.price.of(reply.usage)
        except Refusal as fault:
            if fault.reason not in ("network", "call_timeout"):
                cost = 0.0
            if "logprobs" in settings and self._drops_logprobs(fault):
                raise Refusal("server", fault.detail) from None
            raise
        finally:
            self._brake.in_flight -= 1
            if self._purse:
                self._purse.settle(self.role, reserved, cost)
        if reply.fault:
            raise Refusal(
                reply.fault, f"the reply ended with {reply.finish_reason!r}: {reply.fault}"
            )
        return reply

    def _drops_logprobs(self, fault: Refusal) -> bool:
        """Stop asking for logprobs if they are refused and the user did not ask for them."""
        refused = fault.reason in ("bad_request", "auth") and "logprob" in fault.detail.lower()
        if not refused or self.endpoint.logprobs is not None or self.role != "cheap":
            return False
        if not self._logprobs and self.answers:  # the agent's own parameter, then
            return False
        if self._logprobs:
            self._logprobs = False
            log.warning("%s refuses logprobs, so the uncertainty signal will be missing", self)
        return True

    async def _attempt(self, call: Callable[[], Awaitable[T]]) -> T:
        await self._limiter.acquire()
        try:
            while (pause := self._limiter.resume_at - (sent_at := time.monotonic())) > 0:
                await self._brake.sleep(pause)
            result = await call()
        except Refusal as fault:
            self._note(fault, sent_at)
            raise
        else:
            self.answers += 1
            self.failures = 0
            self.strikes.clear()
            self._limiter.answered()
            return result
        finally:
            self._limiter.release()

    def _note(self, fault: Refusal, sent_at: float) -> None:
        fault.detail = fault.detail[:500]
        if fault.reason in FIXES:
            raise Halt(f"{self}: {fault.detail}; {FIXES[fault.reason]}", "endpoint") from None
        if fault.reason not in OUTAGES:
            return
        if (fault.wait or 0) > LONGEST_PAUSE:
            raise Halt(f"{self} asks for a pause of {fault.wait:.0f} s", "endpoint") from None
        self.failures += 1
        if fault.reason in ("rate_limit", "overloaded", "call_timeout"):
            self._limiter.overloaded(sent_at)
        if fault.wait is not None or fault.reason == "rate_limit":
            self._limiter.pause(FIRST_WAIT if fault.wait is None else fault.wait)

    async def _retrying(self, call: Callable[[], Awaitable[T]]) -> T:
        try:
            try:
                return await self._attempt(call)  # most calls end here, without tenacity's cost
            except Refusal as first:
                return await self._retry(call, first)
        except Refusal as fault:
            if fault.reason in OUTAGES or (fault.reason == "bad_request" and not self.answers):
                self.strikes.append(fault)
            raise CallFault(fault.reason, f"{self}: {fault.detail}") from None
        except Halt as halt:
            raise (self._brake.pull(halt) if self._in_run else halt) from None

    async def _retry(self, call: Callable[[], Awaitable[T]], first: Refusal) -> T:
        last, answers, counted = first, self.answers, 0

        def give_up(state: RetryCallState) -> bool:
            nonlocal answers, counted
            # Being rate-limited while others get through is queueing, not failing.
            counted += last.reason != "rate_limit" or self.answers == answers
            answers = self.answers
            absent = last.reason == "unreachable" and not self.answers
            return counted > min(self.endpoint.retries, 2 if absent else 100)

        def wait(state: RetryCallState) -> float:
            if last.wait is not None:  # the whole endpoint is paused for that long
                return 0.0
            slower = 4 if last.reason == "rate_limit" and counted > 2 else 1  # outlast a minute
            return random.uniform(0.5, 1) * min(
                slower * FIRST_WAIT * 2.0**counted / 2, LONGEST_WAIT
            )

        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda e: isinstance(e, Refusal) and e.reason in OUTAGES),
            stop=give_up,
            wait=wait,
            sleep=self._brake.sleep,
            reraise=True,
        )
        async for attempt in retrying:
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first
                try:
                    return await self._attempt(call)
                except Refusal as fault:
                    last = fault
                    raise
        raise last


def _token_limit(settings: Json) -> int | None:
    limit = settings.get("max_tokens") or settings.get("max_completion_tokens")
    return limit if isinstance(limit, int) and limit > 0 else None
