"""One call of an episode: replayed if it was recorded, else bought and recorded."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from switchpoint.endpoints.client import Client
from switchpoint.endpoints.response import synthetic_reply
from switchpoint.rollouts.control import MISMATCH, EpisodeOver
from switchpoint.rollouts.request import Request
from switchpoint.rollouts.tape import Tape
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message
from switchpoint.schemas.reply import Reply

DELEGATED = "delegated"
_GROWTH_BYTES = 200  # no tokenizer adds nothing for this much more text
_MOST_BYTES_A_TOKEN = 8
_SMALLEST_CONTEXT = 2000


@dataclass(slots=True)
class Used:
    """One role's calls and tokens in an episode."""

    calls: int = 0
    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    estimated: int = 0  # calls whose tokens are guesses

    def add(self, reply: Reply, cold: bool = False) -> None:
        usage = reply.usage
        self.calls += 1
        self.input += usage.input
        self.output += usage.output
        self.cached += 0 if cold else usage.cached or 0
        self.cache_write += usage.cache_write or 0
        self.estimated += usage.estimated


class Calls:
    """If `strict`, nothing is bought while the tape has replies that nobody has asked for."""

    def __init__(
        self, clients: Mapping[str, Client], tape: Tape | None, strict: bool = True
    ) -> None:
        self.tape = tape
        self.used: dict[str, Used] = {}
        self.replies = 0
        self.paid = 0.0
        self.cold = False  # the next Strong call follows a handoff, so deployed it finds no cache
        self._clients = clients
        self._strict = strict
        self._prompts: dict[str, tuple[Request, int]] = {}  # by role: the most tokens so far

    def client(self, role: str) -> Client:
        try:
            return self._clients[role]
        except KeyError:
            raise UserError(f"the config has no [{role.replace(':', '.')}] table") from None

    async def call(
        self, role: str, request: Request, step: int, is_step: bool, sent: bytes | None = None
    ) -> Reply:
        """`sent` replaces the request's messages on the wire; the request is what is recorded."""
        client, tape = self.client(role), self.tape
        sent = sent or request.encoded

        def on_paid(reply: Reply) -> None:
            self.paid += client.price.of(reply.usage)
            if tape:
                if reply.fault is None and is_step and self._truncated(client, request, reply):
                    reply.fault = "truncated"
                tape.record(request, reply, client.endpoint.model, step, is_step)

        if (raw := await self._replay(role, request) if tape and tape.unused else None) is None:
            reply = await client.complete(sent, request.params, on_paid)
        else:
            reply = client.reread(raw, sent, request.params)
            if is_step:
                self._truncated(client, request, reply)
        cold, self.cold = self.cold and role == "strong", self.cold and role != "strong"
        (self.used.get(role) or self.used.setdefault(role, Used())).add(reply, cold)
        self.replies += 1
        return reply

    def delegated(self, request: Request, message: Message, step: int) -> Reply:
        reply = synthetic_reply(message, DELEGATED)
        if self.tape and self.tape.take(DELEGATED, request) is None:
            self.tape.record(request, reply, None, step)
        return reply

    async def _replay(self, role: str, request: Request) -> bytes | None:
        assert self.tape
        raw = self.tape.take(role, request)
        # A question that the decision model refused left no recording, yet its episode went on.
        strict = self._strict and role != "decider"
        if raw is None and strict and not await self.tape.is_played_out():
            detail = "the agent did not repeat its requests, as with timestamps or temporary paths"
            raise EpisodeOver("no_outcome", MISMATCH, detail)
        await asyncio.sleep(0)  # calls that were in flight together must overlap again
        return raw

    def _truncated(self, client: Client, request: Request, reply: Reply) -> bool:
        """Whether the server silently cut the prompt: it grew, and its token count did not."""
        if reply.usage.estimated:
            return False
        tokens = reply.usage.input
        before, most = self._prompts.get(client.role, (None, 0))
        extends = (
            before is not None
            and request.encoded_params == before.encoded_params
            and request.extends(before)
        )
        if not extends or tokens > most:
            client.tokens_grow |= extends
            self._prompts[client.role] = request, tokens
            return False
        assert before
        # Chat templates drop earlier reasoning at each new user turn, which shrinks a prompt too.
        reasons = b'"reasoning' in request.encoded or b"</think>" in request.encoded
        if reasons and request.messages[-1].get("role") == "user":
            self._prompts[client.role] = request, tokens
            return False
        size = len(request.encoded)
        implausible = tokens >= _SMALLEST_CONTEXT and size > _MOST_BYTES_A_TOKEN * tokens
        return size - len(before.encoded) >= _GROWTH_BYTES and (client.tokens_grow or implausible)

    def columns(self) -> Json:
        """The usage columns of `episodes`."""
        roles = self.used.keys() & {"cheap", "strong", "decider"}
        columns: Json = {f"{role}_usage": self.used[role] for role in roles}
        if "decider" in roles:
            columns["decider_model"] = self.client("decider").endpoint.model
        return columns
