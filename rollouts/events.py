"""A finished completion, told as the event stream that a streaming client expects."""

from collections.abc import Iterator

from switchpoint.schemas import jsontext
from switchpoint.schemas.jsontext import Json

END_OF_STREAM = b"data: [DONE]\n\n"


def as_events(completion: bytes, usage: bool) -> bytes:
    """`usage` is the request's `stream_options.include_usage`."""
    return b"".join(map(event, _chunks(jsontext.loads(completion), usage))) + END_OF_STREAM


def event(chunk: Json) -> bytes:
    return b"data: " + jsontext.dumps(chunk) + b"\n\n"


def _chunks(completion: Json, usage: bool) -> Iterator[Json]:
    head = completion | {"object": "chat.completion.chunk", "usage": None}
    choice = completion["choices"][0]
    delta = {"role": "assistant"} | choice["message"]
    if calls := delta.pop("tool_calls", None):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    ending = {key: choice.get(key) for key in ("finish_reason", "logprobs")}
    yield head | {"choices": [{"index": 0, "delta": {}, **ending}]}
    if usage:
        yield head | {"choices": [], "usage": completion.get("usage")}
