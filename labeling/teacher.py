"""Asking the teacher for one pair's window."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import get_args

from switchpoint.labeling.answer import Answer, answer_schema, read_answer
from switchpoint.labeling.prompt import Prompt, Question, build_prompt, shorten
from switchpoint.schemas.errors import CallFault, Halt
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message, answer_of
from switchpoint.schemas.reply import Reply
from switchpoint.schemas.teacher import Format, Marker

Ask = Callable[[Json], Awaitable[Reply]]
"""Sends one request. It raises `CallFault` where no usable reply came."""

FORMATS: tuple[Format, ...] = get_args(Format)
REPAIR = "That reply cannot be used: {problem}. Reply again, with the JSON object only."

_BYTES_A_TOKEN = 3
_REPLY_TOKENS = 600  # left free for the reply and one repair
_ECHO = 600  # characters of a bad reply that the repair quotes
_LEAST_ROOM = 1200

log = logging.getLogger("switchpoint")


@dataclass(frozen=True)
class Label:
    answer: Answer
    reply: str | None
    response_format: Format | None
    repaired: bool
    shortened: bool


def room_of(teacher: Marker) -> int:
    """The bytes that a prompt may take."""
    return (teacher.context_tokens - _REPLY_TOKENS) * _BYTES_A_TOKEN


class Labeler:
    """Labels pairs for one teacher, and learns which response format its server takes."""

    def __init__(self, teacher: Marker, accepted: Format | None = None) -> None:
        self.teacher = teacher
        chosen = teacher.response_format
        known = FORMATS[FORMATS.index(accepted or FORMATS[0]) :]
        self.formats = known if chosen == "auto" else (chosen,)
        self.overflowed = False

    async def label(self, question: Question, ask: Ask) -> Label:
        """The teacher's word on a pair. An outage raises `CallFault`, and is never a label."""
        room = room_of(self.teacher)
        while True:
            prompt = build_prompt(question, room, self.teacher.instructions)
            try:
                return await self._converse(question, prompt, ask)
            except CallFault as fault:
                if fault.reason == "content_filter":
                    return Label(Answer("refused", str(fault)), None, None, False, prompt.shortened)
                # Each pair shrinks on its own, so that a resumed run repeats the same requests.
                room = min(room, prompt.size) * 2 // 3
                if fault.reason != "overflow" or room < _LEAST_ROOM:
                    raise
                self._note_overflow()

    async def _converse(self, question: Question, prompt: Prompt, ask: Ask) -> Label:
        reply, form = await self._first_reply(question, prompt.messages, ask)
        self._check_read_whole(prompt, reply)
        text = answer_of(reply.message)
        answer = _read(reply, question)
        if answer.status != "invalid":
            return Label(answer, text, form, False, prompt.shortened)
        repair = [
            {"role": "assistant", "content": shorten(text, _ECHO).strip() or "(nothing)"},
            {"role": "user", "content": REPAIR.format(problem=answer.reason)},
        ]
        try:
            reply = await ask(_request(question, [*prompt.messages, *repair], form))
        except CallFault as fault:
            if fault.reason not in ("overflow", "content_filter"):
                raise
            return Label(answer, text, form, False, prompt.shortened)
        return Label(_read(reply, question), answer_of(reply.message), form, True, prompt.shortened)

    async def _first_reply(
        self, question: Question, messages: list[Message], ask: Ask
    ) -> tuple[Reply, Format]:
        """Servers word their refusals differently, so the test is whether a plainer form works."""
        formats, refusal = self.formats, ""
        while True:
            try:
                reply = await ask(_request(question, messages, formats[0]))
            except CallFault as fault:
                if fault.reason != "bad_request" or len(formats) == 1:
                    raise
                formats, refusal = formats[1:], refusal or fault.detail
                continue
            if len(formats) < len(self.formats):
                log.warning(
                    f"The teacher refused response_format {self.formats[0]} ({refusal:.200}). "
                    f"Using {formats[0]} from now on; replies are still validated."
                )
                self.formats = formats
            return reply, formats[0]

    def _check_read_whole(self, prompt: Prompt, reply: Reply) -> None:
        """Ollama cuts a long prompt to its context, a power of two, and answers all the same."""
        read = reply.usage.input
        context = 1 << max(read - 1, 2047).bit_length()
        filled = not reply.usage.estimated and read > 0.98 * context
        if filled and prompt.size > 5 * read and context < self.teacher.context_tokens:
            raise Halt(
                f"the teacher read only {read:,} tokens of a prompt of {prompt.size:,} bytes; "
                f"raise its server's context, or set teacher.context_tokens = {context}",
                "endpoint",
            )

    def _note_overflow(self) -> None:
        if not self.overflowed:
            log.warning(
                "A prompt overflowed the teacher's context and was shortened. "
                f"Set teacher.context_tokens (now {self.teacher.context_tokens:,}) to its size."
            )
        self.overflowed = True


def _read(reply: Reply, question: Question) -> Answer:
    answer = read_answer(answer_of(reply.message), question.lowest, question.highest)
    if answer.status == "invalid" and reply.cut_short:
        return Answer("invalid", "the reply was cut off at the token limit")
    return answer


def _request(question: Question, messages: list[Message], form: Format) -> Json:
    if form == "none":
        return {"messages": messages}
    response_format: Json = {"type": form}
    if form == "json_schema":
        schema = answer_schema(question.lowest, question.highest)
        response_format["json_schema"] = {"name": "window", "strict": True, "schema": schema}
    return {"messages": messages, "response_format": response_format}
