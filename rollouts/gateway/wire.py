"""The gateway's side of the OpenAI protocol: requests in; replies, streams and errors out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from aiohttp import web

from switchpoint.rollouts.events import as_events
from switchpoint.rollouts.request import NOTE
from switchpoint.schemas import jsontext
from switchpoint.schemas.jsontext import Json

MAX_REQUEST_BYTES = 32 << 20
STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}


class Rejection(Exception):
    """A request that is answered with an error."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code

    def body(self) -> bytes:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return jsontext.dumps({"error": {"message": str(self), "type": kind, "code": self.code}})

    def response(self) -> web.Response:
        return web.Response(status=self.status, body=self.body(), content_type="application/json")


@dataclass(slots=True)
class Chat:
    """A client's request, and how it wants the reply."""

    request: Json
    stream: bool
    stream_usage: bool
    body: bytes


def parse_chat(data: bytes) -> Chat:
    try:
        request = jsontext.loads(data)
    except (ValueError, RecursionError) as error:
        raise Rejection(400, "invalid_json", f"the body is not JSON: {error}") from None
    try:
        jsontext.dumps([[[[request]]]])  # the encoder's limit is lower; leave room for wrapping
    except TypeError:
        raise Rejection(400, "invalid_json", "the body is nested over 250 levels deep") from None
    if problem := _problem(request):
        raise Rejection(400, "invalid_request", problem)
    options = request.get("stream_options") or {}
    return Chat(request, bool(request.get("stream")), bool(options.get("include_usage")), data)


def answered_by(role: str, model: str | None) -> dict[str, str]:
    """The headers that say who answered."""
    named = {"X-Switchpoint-Role": role, "X-Switchpoint-Model": model or role}
    return {header: quote(text, safe="/:@+") for header, text in named.items()}


def reply_response(chat: Chat, body: bytes, headers: Mapping[str, str]) -> web.Response:
    """A finished completion, as one document or as a stream, whichever the client asked for."""
    if not chat.stream:
        return web.Response(body=body, headers=headers, content_type="application/json")
    events = as_events(body, chat.stream_usage)
    return web.Response(body=events, headers={**headers, **STREAM_HEADERS})


def _problem(request: Any) -> str | None:
    """What is wrong with the parts that we read. The rest is for the endpoint to judge."""
    if not isinstance(request, dict):
        return "the body must be a JSON object"
    messages = request.get("messages")
    if not messages or not _objects(messages):
        return "messages must be a list of objects, and not empty"
    for index, message in enumerate(messages):
        if not isinstance(message.get("role"), str):
            return f"messages[{index}] has no role"
        if not isinstance(message.get("tool_call_id") or "", str):
            return f"messages[{index}].tool_call_id must be text"
        calls = message.get("tool_calls")
        if calls and not (_objects(calls) and all(map(_call, calls))):
            return f"messages[{index}].tool_calls must be a list of calls with named functions"
    tools = request.get("tools") or []
    if not (_objects(tools) and all(map(_tool, tools))):
        return "tools must be a list of objects, with JSON schemas for parameters"
    if request.get("n") not in (None, 1):
        return "n must be 1: a step has one reply"
    for key in ("stream_options", NOTE):
        if not isinstance(request.get(key) or {}, dict):
            return f"{key} must be an object"
    return None


def _objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _call(call: Json) -> bool:
    body = call.get("function") or call.get("custom")
    named = isinstance(body, dict) and isinstance(body.get("name"), str)
    return named and isinstance(call.get("id") or "", str)


def _tool(tool: Json) -> bool:
    definition = tool.get("function") or tool.get("custom") or {}
    schema = (definition.get("parameters") or {}) if isinstance(definition, dict) else None
    required = (schema.get("required") or []) if isinstance(schema, dict) else None
    return isinstance(required, list) and all(isinstance(name, str) for name in required)
