"""What a simulated model can answer, and how that looks in the OpenAI wire format."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

Json = dict[str, Any]

_CHARACTERS_A_TOKEN = 4
_TOKEN = re.compile(rf".{{1,{_CHARACTERS_A_TOKEN}}}", re.DOTALL)


@dataclass(frozen=True)
class Reply:
    """A well-formed completion. The server adds usage, and logprobs if they were asked for."""

    content: str | None = None
    # (name, arguments) pairs. Arguments given as text are sent as they are, valid JSON or not.
    calls: Sequence[tuple[str, Json | str]] = ()
    # Of every token. None plays a server that has no logprobs.
    logprob: float | None = -0.05
    # Probabilities of the first token's alternatives, for `top_logprobs`.
    alternatives: Mapping[str, float] = field(default_factory=dict)
    finish_reason: str | None = None
    # More fields of the assistant message, such as `reasoning_content`.
    extra: Json = field(default_factory=dict)
    delay: float = 0.0


@dataclass(frozen=True)
class Raw:
    """Any HTTP response. Its `usage`, if it has one, is billed."""

    status: int
    body: Json | str | bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0.0


@dataclass(frozen=True)
class Drop:
    """Close the connection without an answer."""

    delay: float = 0.0


def completion(reply: Reply, request: Json) -> Json:
    """The body that answers `request` with `reply`; the same for the same two."""
    reply = _within_limit(reply, request.get("max_tokens") or request.get("max_completion_tokens"))
    prompt = orjson.dumps([request.get("messages"), request.get("tools")])
    stamp = hashlib.sha256(prompt + str(request.get("model")).encode()).hexdigest()[:12]
    calls = [_tool_call(f"call_{stamp}{i}", *call) for i, call in enumerate(reply.calls)]
    message: Json = {"role": "assistant", "content": reply.content, **reply.extra}
    if calls:
        message["tool_calls"] = calls
    written = [call["function"][part] for call in calls for part in ("name", "arguments")]
    tokens = _TOKEN.findall((reply.content or "") + "".join(written))
    read = math.ceil(len(prompt) / _CHARACTERS_A_TOKEN)
    choice = {
        "index": 0,
        "message": message,
        "finish_reason": reply.finish_reason or ("tool_calls" if calls else "stop"),
        "logprobs": _logprobs(reply, tokens, request),
    }
    return {
        "id": f"chatcmpl-{stamp}",
        "object": "chat.completion",
        "created": 0,
        "model": request.get("model"),
        "choices": [choice],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": len(tokens),
            "total_tokens": read + len(tokens),
        },
    }


def chunks(body: Json, *, usage: bool) -> Iterator[Json]:
    """A completion as a stream, cut into single tokens as a real server would send it."""
    head = {**body, "object": "chat.completion.chunk", "usage": None}
    choice = body["choices"][0]
    for delta in _deltas(choice["message"]):
        yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    last = {key: value for key, value in choice.items() if key != "message"}
    yield {**head, "choices": [{**last, "delta": {}}]}
    if usage:
        yield {**head, "choices": [], "usage": body["usage"]}


def _within_limit(reply: Reply, tokens: int | None) -> Reply:
    if not tokens or not reply.content or len(reply.content) <= tokens * _CHARACTERS_A_TOKEN:
        return reply
    content = reply.content[: tokens * _CHARACTERS_A_TOKEN]
    return replace(reply, content=content, calls=(), finish_reason="length")


def _deltas(message: Json) -> Iterator[Json]:
    yield {key: value for key, value in message.items() if key not in ("content", "tool_calls")}
    for token in _TOKEN.findall(message["content"] or ""):
        yield {"content": token}
    for index, call in enumerate(message.get("tool_calls", ())):
        opening = {**call, "index": index, "function": {**call["function"], "arguments": ""}}
        yield {"tool_calls": [opening]}
        for token in _TOKEN.findall(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": token}}]}


def _tool_call(identifier: str, name: str, arguments: Json | str) -> Json:
    text = arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": text}}


def _logprobs(reply: Reply, tokens: list[str], request: Json) -> Json | None:
    if not request.get("logprobs") or reply.logprob is None:
        return None
    content: list[Json] = [
        {"token": token, "logprob": reply.logprob, "top_logprobs": []} for token in tokens
    ]
    if content and reply.alternatives:
        ranked = sorted(reply.alternatives.items(), key=lambda item: -item[1])
        top = [{"token": token, "logprob": math.log(p)} for token, p in ranked if p > 0]
        content[0]["top_logprobs"] = top[: request.get("top_logprobs") or 0]
        if chosen := reply.alternatives.get(tokens[0]):
            content[0]["logprob"] = math.log(chosen)
    return {"content": content}
