"""Reading a chat completion. The same code reads a fresh response and a stored one."""

from typing import Any

from switchpoint.endpoints.faults import Refusal, refusal
from switchpoint.endpoints.logprobs import surprise_of
from switchpoint.schemas import jsontext
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message, calls_of
from switchpoint.schemas.reply import Reply, Usage

# Any other reason, null included, may mean that the server gave up partway.
_FINISHED = frozenset(
    {
        "stop",
        "length",
        "tool_calls",
        "function_call",
        "eos",
        "eos_token",
        "end_turn",
        "stop_sequence",
    }
)
_CAUTIOUS_BYTES_A_TOKEN = 2  # real text has three or four


def read_reply(raw: bytes, role: str, sent_bytes: int = 0, limit: int | None = None) -> Reply:
    """The reply in a 200 response. Raises `Refusal` if it holds none and nothing was billed."""
    try:
        data = jsontext.loads(raw)
    except (ValueError, RecursionError):
        raise Refusal("server", f"the response is not JSON: {raw[:200]!r}") from None
    if not isinstance(data, dict):
        raise Refusal("server", f"the response is not a chat completion: {raw[:200]!r}")
    choice, message = _first_choice(data)
    usage = _usage(data.get("usage"))
    error = data.get("error") or choice.get("error")
    if message is None and usage is None:
        raise refusal(200, jsontext.dumps({"error": error}) if error else raw, {})
    if usage is None:
        guess = (
            n // _CAUTIOUS_BYTES_A_TOKEN + 1 for n in (sent_bytes, len(jsontext.dumps(message)))
        )
        usage = Usage(next(guess), next(guess), estimated=True)
    finish = _text(choice.get("finish_reason"))
    reply = Reply(raw, message or {}, usage, role, finish)
    reply.served_model = _text(data.get("model"))
    reply.fingerprint = _text(data.get("system_fingerprint"))
    if error:
        reply.fault = refusal(200, jsontext.dumps({"error": error}), {}).reason
    elif finish == "content_filter":
        reply.fault = "content_filter"
    elif message is None or (finish or "").lower() not in _FINISHED:
        reply.fault = "aborted"
    else:
        # vLLM says `tool_calls` whenever its parser found a call, even one cut off by the limit.
        at_limit = limit is not None and not usage.estimated and usage.output >= limit
        reply.cut_short = finish == "length" or (at_limit and finish == "tool_calls")
        logprobs = choice.get("logprobs")
        if isinstance(logprobs, dict) and (entries := logprobs.get("content")):
            reply.logprobs = entries
            reply.surprise = surprise_of(message, entries)
    return reply


def synthetic_reply(message: Message, role: str, model: str | None = None) -> Reply:
    """A reply that no endpoint sent: a delegated choice, or a step of an imported log."""
    finish = "tool_calls" if message.get("tool_calls") else "stop"
    choice = {"index": 0, "message": message, "finish_reason": finish}
    body = {"id": role, "object": "chat.completion", "created": 0, "model": model or role}
    [raw] = jsontext.dumps_each([body | {"choices": [choice]}])
    return Reply(raw, message, role=role, finish_reason=finish, served_model=model)


def _first_choice(data: Json) -> tuple[Json, Message | None]:
    """The first choice and its message, if that has the shape that the rest relies on."""
    choices = data.get("choices")
    if not isinstance(choices, list) or not choices or not isinstance(choices[0], dict):
        return {}, None
    message = choices[0].get("message")
    if not isinstance(message, dict):
        return choices[0], None
    try:
        if not all(isinstance(name, str) for name, _ in calls_of(message)):
            return choices[0], None
    except (AttributeError, TypeError):
        return choices[0], None
    message.setdefault("role", "assistant")
    message.setdefault("content", None)
    return choices[0], message


def _usage(usage: Any) -> Usage | None:
    prompt, completion = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    if not prompt or completion is None:
        return None
    details = usage.get("prompt_tokens_details")
    cached = _count(details, "cached_tokens")
    return Usage(
        prompt,
        # Gemini counts its thinking in the total, and bills it, but not among the completion's.
        max(completion, (_count(usage, "total_tokens") or 0) - prompt),
        _count(usage, "prompt_cache_hit_tokens") if cached is None else cached,
        _count(details, "cache_write_tokens"),
        _count(usage.get("completion_tokens_details"), "reasoning_tokens"),
    )


def _count(table: Any, name: str) -> int | None:
    value = table.get(name) if isinstance(table, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e12 else None


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None
