"""One episode behind the model handle: who answers each call, and when that changes."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from switchpoint.endpoints.client import Client
from switchpoint.endpoints.transport import Sink
from switchpoint.policy.diagnostics import Evidence
from switchpoint.policy.handover import hand_over, is_broken, mend
from switchpoint.policy.toolcalls import adopt
from switchpoint.rollouts.calls import Calls
from switchpoint.rollouts.control import HALTED, RESTART, Delegate, EpisodeOver, Inspector, Route
from switchpoint.rollouts.request import Request
from switchpoint.rollouts.tape import Tape
from switchpoint.schemas import jsontext
from switchpoint.schemas.config import Mode
from switchpoint.schemas.errors import CallFault, Halt, UserError
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message, reply_places
from switchpoint.schemas.reply import Reply
from switchpoint.schemas.task import Task


class Episode:
    """Serves collection, forks, live evaluation and production alike.

    With a `tape` it belongs to a run: a fault ends it for good, even if the agent swallows the
    exception. Without one, faults reach the caller as `CallFault` or `Halt`, and a call that is
    tried again stays the same step.
    """

    def __init__(
        self,
        task: Task,
        clients: Mapping[str, Client],
        *,
        mode: Mode = "after_action",
        max_steps: int | None = None,
        first: str = "cheap",
        route: Route | None = None,
        delegate: Delegate | None = None,
        tape: Tape | None = None,
        watch_only: bool = False,
        scope: str | None = None,
    ) -> None:
        self.task = task
        self.mode = mode
        self.max_steps = max_steps
        self.answerer = first
        self.steps = 0
        self.kept: int | None = None  # set at the handoff; when only watching, where it would be
        self.over: EpisodeOver | None = None
        self.misconfigured: UserError | None = None
        self.in_flight = 0
        self.inspector: Inspector | None = None  # the agent's own reading of each reply
        self.on_switch: Callable[[int], None] | None = None  # told `kept` before a handoff
        self.evidence = Evidence(max_steps, scope)
        self.calls = Calls(clients, tape)
        self._route = route
        self._delegate = delegate
        self._watch_only = watch_only
        self._recorded: Request | None = None
        self._foreign = 0  # turns of the history that the answerer did not write
        self._broken = False  # whether a reply had tool arguments that no server takes back
        self._open = 0  # calls of the current step that are in flight
        self.answered = True
        self._judged: asyncio.Event | None = None
        self._decide = route.start(task) if route else None
        if self._decide and self._decide(0, {}):
            self.switch(0)

    async def complete(self, body: Json, sink: Sink | None = None) -> Reply | None:
        """Answer a chat request. Only a reply streamed to `sink`, as Strong's can be, is None."""
        self._check()
        request = Request(body, self._recorded)
        if self.calls.tape:  # `serve` follows too many episodes to keep their histories
            self._recorded = request
        leads = not self._open
        if self._begins_step(request):
            self._begin_step(request)
            leads = True
        self._open += 1
        self.in_flight += 1
        try:
            reply = await self._answer(body, request, leads and not self.answered, sink)
        except (CallFault, Halt, UserError, EpisodeOver) as error:
            self._fail(error, is_step=True)
        finally:
            self._open -= 1
            self.in_flight -= 1
        self.answered = True
        return reply

    async def side(self, name: str, body: Json) -> Reply:
        """A call that is recorded and capped, but never routed, diagnosed or counted."""
        self._check()
        self.in_flight += 1
        try:
            return await self.calls.call(f"side:{name}", Request(body), self.steps, False)
        except (CallFault, Halt, UserError, EpisodeOver) as error:
            self._fail(error, is_step=False)
        finally:
            self.in_flight -= 1

    def observe(self, signals: Mapping[str, Any]) -> None:
        self.evidence.observe(signals)

    def switch(self, kept: int) -> None:
        """Hand off to Strong, with `kept` of Cheap's steps in the history."""
        if self.on_switch:
            self.on_switch(kept)
        self._switch(kept)

    def catch_up(self, request: Json, primer: int, kept: int | None) -> None:
        """Join an episode partway. Unless `kept` is known, the rule is asked at each checkpoint."""
        messages = request["messages"]
        replies = reply_places(messages)
        if kept is not None:
            self._switch(kept)
        elif self._decide:
            self._review(messages, replies[primer:], request.get("tools"))
        self.evidence.primer = min(primer, len(replies))
        self.steps = len(replies[primer:])
        self._broken = any(is_broken(messages[i]) for i in replies[primer + self._foreign :])

    def _review(
        self, messages: Sequence[Message], replies: list[int], tools: list[Json] | None
    ) -> None:
        assert self._route
        proposal = self.mode == "proposal"
        for before, (start, index) in enumerate(zip([0, *replies], replies, strict=False)):
            self.evidence.saw_request(messages[start:index])
            self.evidence.saw_reply(Reply(b"", messages[index]), tools)
            checkpoint = before + proposal
            if checkpoint and self._fires(checkpoint):
                if self._route.permanent:
                    self.switch(before)
                    return
                self._foreign = before + 1

    def _switch(self, kept: int) -> None:
        assert self._route
        self.kept = kept if self.kept is None else self.kept
        if self._route.permanent or self._watch_only:
            self._decide = None
        if self._watch_only:
            return
        self.answerer = "strong"
        self.calls.cold = kept > 0
        if self._route.style != "restart":
            self._foreign = kept
        elif self.steps:
            self.end(EpisodeOver("no_outcome", RESTART))

    def restart(self) -> None:
        """Give the agent fresh steps, after a `restart` handoff has unwound it."""
        self.over, self.steps, self.answered = None, 0, True
        self.calls.cold = False

    def end(self, over: EpisodeOver) -> NoReturn:
        """End the episode. The first cause stays, and every later call raises it again."""
        self.over = self.over or over.with_traceback(None)  # which would lead back here
        raise EpisodeOver(self.over.ending, self.over.reason, self.over.detail) from None

    def _check(self) -> None:
        if self.over:
            self.end(self.over)

    def _begins_step(self, request: Request) -> bool:
        """Calls in flight together are one step. Replay has no latency, so there the tape says."""
        tape = self.calls.tape
        if tape and tape.unused and (recorded := tape.peek(request)):
            return recorded.step > self.steps
        return not self._open and self.answered

    def _begin_step(self, request: Request) -> None:
        if self.max_steps is not None and self.steps >= self.max_steps:
            self.end(EpisodeOver("failure", "step_limit"))
        if self._decide and self.steps and self.answerer == "strong":  # a deferred step is over
            self.answerer, self._foreign = "cheap", self.steps
        if self.answerer == "cheap":
            self.evidence.saw_request(request.messages)
        if self.steps and self.mode == "after_action" and self._fires(self.steps):
            self.switch(self.steps)
        self.steps += 1
        self.answered = False

    def _fires(self, checkpoint: int) -> bool:
        decide = self._decide
        return decide is not None and decide(checkpoint, self.evidence.at(self.mode, checkpoint))

    async def _answer(
        self, body: Json, request: Request, leads: bool, sink: Sink | None
    ) -> Reply | None:
        """`leads` marks the one call of a step whose reply is the step's evidence."""
        role, step = self.answerer, self.steps
        proposing = self._decide is not None and self.mode == "proposal" and role == "cheap"
        if proposing and leads:
            self._judged = asyncio.Event()
        judged = self._judged
        try:
            reply = await self._delegated(body, request) if self._delegate else None
            reply = reply or await self._ask(role, request, sink)
            if leads and reply and (role == "cheap" or self._decide):
                own = self.inspector(reply.message) if self.inspector else None
                self.evidence.saw_reply(reply, request.params.get("tools"), own)
            if proposing and leads and self._fires(step):
                self.switch(step - 1)
        finally:
            if leads and judged:
                judged.set()
        if proposing and judged:
            await judged.wait()
            self._check()
            if self.answerer != role:  # the proposal is paid for, and discarded
                reply = await self._ask(self.answerer, request, sink)
        return reply

    async def _delegated(self, body: Json, request: Request) -> Reply | None:
        assert self._delegate
        step = self.steps

        async def ask(question: Json) -> Reply:
            try:
                return await self.calls.call("decider", Request(question), step, False)
            except CallFault as fault:  # the decision model's limits are no failure of the LLM
                raise CallFault(_not_a_failure(fault.reason), fault.detail) from None

        message = await self._delegate.answer(body, self.answerer, ask)
        return None if message is None else self.calls.delegated(request, message, step)

    async def _ask(self, role: str, request: Request, sink: Sink | None) -> Reply | None:
        client = self.calls.client(role)
        sent = None
        fillers = self._delegate and (
            client.endpoint.foreign_turn or client.endpoint.foreign_tool_call
        )
        if self._foreign or self._broken or fillers:
            messages = jsontext.loads(request.encoded)
            if fillers:  # a delegated turn is foreign to the LLM too
                messages = adopt(messages, client.endpoint)
            if self._foreign and self._route:
                style, primer = self._route.style, self.evidence.primer
                messages = hand_over(messages, self._foreign, style, client.endpoint, primer)
            sent = jsontext.dumps(mend(messages) if self._broken else messages)
        if sink and role == "strong" and not self._decide and not self.calls.tape:
            await client.stream(sent or request.encoded, request.params | request.streaming, sink)
            return None
        reply = await self.calls.call(role, request, self.steps, True, sent)
        self._broken = self._broken or is_broken(reply.message)
        return reply

    def _fail(self, error: BaseException, is_step: bool) -> NoReturn:
        if isinstance(error, EpisodeOver):
            self.end(error)
        if self.calls.tape is None:
            raise error
        if not isinstance(error, CallFault):
            self.misconfigured = error if isinstance(error, UserError) else None
            self.end(EpisodeOver("no_outcome", HALTED, str(error)))
        if error.reason == "overflow" and is_step and self.steps > 1:
            self.end(EpisodeOver("failure", "context_overflow", error.detail))
        self.end(EpisodeOver("no_outcome", _not_a_failure(error.reason), error.detail))


def _not_a_failure(reason: str) -> str:
    """A prompt that never fitted is a fault of the set-up."""
    return "prompt_too_long" if reason == "overflow" else reason
