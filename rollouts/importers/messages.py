"""Logged messages, in the spellings that harnesses use, as OpenAI chat messages and calls."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from switchpoint.rollouts.importers.run import Call, amount, dig, usage_of
from switchpoint.schemas import messages as chat_messages
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.reply import Usage

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("ai", "agent", "bot", "gpt", "model"), "assistant"),
    **dict.fromkeys(("human", "environment", "observation"), "user"),
    "function": "tool",
}
_OF_THE_CALL = frozenset({"usage", "cost", "choices", "logprobs", "finish_reason"})
_THOUGHTS = ("thinking", "reasoning", "redacted_thinking")


@dataclass(slots=True)
class Transcript:
    """A run's messages and calls, as a reader gathers them."""

    messages: list[Json] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    start: int = 0  # moves when the agent drops its history

    def context(self, logged: Json) -> None:
        """Add a message that this run's model did not write."""
        self.messages.extend(_chat_messages(logged))

    def reply(self, logged: Json, response: Any = None) -> Call:
        """Add one of the model's replies, with what its `response` tells of the call."""
        self.messages.append(_chat_messages({**logged, "role": "assistant"})[-1])
        call = Call(len(self.messages) - 1, self.start)
        if isinstance(response, dict) and not _OF_THE_CALL.isdisjoint(response):
            _read_response(call, response)
        self.calls.append(call)
        return call

    def observe(self, name: str) -> None:
        """Raise a diagnostic for the latest step."""
        if self.calls:
            self.calls[-1].signals[name] = 1.0

    def opening(self) -> str:
        """What the user asked before the first call; after worked examples, what follows them."""
        asked: list[str] = []
        for message in self.messages[: self.calls[0].reply if self.calls else None]:
            if message["role"] == "assistant":
                asked.clear()
            elif message["role"] == "user":
                asked.append(text_of(message["content"]))
        return "\n\n".join(asked) or (text_of(self.messages[0]["content"]) if self.messages else "")


def role_of(logged: Any) -> str:
    """A logged message's role under OpenAI's name."""
    if not isinstance(logged, dict):
        raise ValueError(f"a message is {logged!r:.40}, not an object")
    role = _ROLES.get(str(logged.get("role")).strip().lower())
    if role is None:
        raise ValueError(f"a message has the unknown role {logged.get('role')!r:.40}")
    return role


def text_of(content: Any) -> str:
    """Logged content as text, without reasoning. Images and other media leave a marker."""
    if isinstance(content, list) and all(isinstance(p, str) or _kind(p) for p in content):
        content = [part for part in content if _kind(part) not in _THOUGHTS]
    elif isinstance(content, list):  # a tool's result, such as rows
        return json.dumps(content, ensure_ascii=False)
    return chat_messages.text_of({"content": content})


def tool_call(identifier: Any, name: Any, arguments: Any) -> Json:
    """A tool call in OpenAI's shape, whose arguments are JSON text."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    function = {"name": str(name or ""), "arguments": text}
    return {"id": str(identifier or ""), "type": "function", "function": function}


def _chat_messages(logged: Json) -> list[Json]:
    """Usually one message; Anthropic's user turns hold tool results, which get their own."""
    role, content = role_of(logged), logged.get("content")
    if isinstance(content, str) and len(logged) == 2 and role != "tool":  # by far the most usual
        return [{"role": role, "content": content}]
    results, uses = _blocks(content, "tool_result"), _blocks(content, "tool_use")
    if results or uses:
        content = [part for part in content or () if _kind(part) not in ("tool_result", "tool_use")]
    message: Json = {"role": role, "content": text_of(content)}
    if role == "tool":
        message["tool_call_id"] = str(logged.get("tool_call_id") or "")
    if role == "assistant" and (calls := list(_tool_calls(logged, uses))):
        message |= {"content": message["content"] or None, "tool_calls": calls}
    if role == "assistant" and (reasoning := _reasoning(logged)):
        message["reasoning_content"] = reasoning
    answers = [
        {"role": "tool", "content": text_of(r.get("content")), "tool_call_id": r["tool_use_id"]}
        for r in results
    ]
    return answers if answers and not content else [*answers, message]


def _tool_calls(logged: Json, uses: list[Json]) -> Iterable[Json]:
    for call in logged.get("tool_calls") or ():
        function = call.get("function")
        inner = function if isinstance(function, dict) else call
        name = function if isinstance(function, str) else inner.get("name")
        yield tool_call(call.get("id"), name, inner.get("arguments", inner.get("args", {})))
    if legacy := logged.get("function_call"):
        yield tool_call(None, legacy["name"], legacy.get("arguments", {}))
    for use in uses:
        yield tool_call(use.get("id"), use["name"], use.get("input", {}))


def _reasoning(logged: Json) -> str | None:
    parts = (part.get(kind) for kind in _THOUGHTS for part in _blocks(logged.get("content"), kind))
    inline = "\n".join(part for part in parts if isinstance(part, str))
    return inline or chat_messages.reasoning_of({**logged, "content": None})


def _read_response(call: Call, response: Json) -> None:
    usage = response.get("usage")
    call.usage = usage_of(
        dig(usage, "prompt_tokens"),
        dig(usage, "completion_tokens"),
        dig(usage, "prompt_tokens_details.cached_tokens"),
    ) or split_usage(usage, "cache_read_input_tokens", "cache_creation_input_tokens")
    call.cost = amount(response.get("cost", dig(usage, "cost")))
    choice = dig(response, "choices.0") or response
    if isinstance(logprobs := dig(choice, "logprobs"), dict):
        call.logprobs = logprobs
    if isinstance(reason := dig(choice, "finish_reason"), str):
        call.finish_reason = reason


def split_usage(usage: Any, read: str, written: str) -> Usage | None:
    """Usage from a log whose `input_tokens` leave out those read from and written to the cache."""
    fresh, cached = amount(dig(usage, "input_tokens")), amount(dig(usage, read))
    if fresh is None:
        return None
    prompt = fresh + (cached or 0) + (amount(dig(usage, written)) or 0)
    return usage_of(prompt, dig(usage, "output_tokens"), cached, dig(usage, written))


def _blocks(content: Any, kind: str) -> list[Json]:
    return [part for part in content if _kind(part) == kind] if isinstance(content, list) else []


def _kind(part: Any) -> Any:
    return part.get("type") if isinstance(part, dict) else None
