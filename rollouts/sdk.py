"""Real openai clients whose chat completions go to a model handle instead of the network."""

from collections.abc import Awaitable, Callable
from typing import Any

import httpx2
from openai import AsyncOpenAI, OpenAI
from openai.types.chat import ChatCompletion
from pydantic import ValidationError

from switchpoint.rollouts.events import as_events
from switchpoint.schemas import jsontext
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.reply import Reply

_URL = "http://switchpoint.invalid/v1"  # never resolved: the transport answers in this process
_ONLY_CHAT = {"error": {"message": "model.openai() serves chat.completions only"}}


def async_client(complete: Callable[[Json], Awaitable[Reply]]) -> AsyncOpenAI:
    async def answer(request: httpx2.Request) -> httpx2.Response:
        body = _body(request)
        return _response(body, await complete(body)) if body else _refusal()

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer), trust_env=False)
    client = AsyncOpenAI(api_key="none", base_url=_URL, max_retries=0, http_client=http)
    through_http = client.post

    async def post(path: str, **call: Any) -> Any:
        if _is_plain(path, call):
            return _completion(await complete(call["body"]))
        return await through_http(path, **call)

    client.post = post  # type: ignore[method-assign]
    return client


def plain_client(complete: Callable[[Json], Reply]) -> OpenAI:
    def answer(request: httpx2.Request) -> httpx2.Response:
        body = _body(request)
        return _response(body, complete(body)) if body else _refusal()

    http = httpx2.Client(transport=httpx2.MockTransport(answer), trust_env=False)
    client = OpenAI(api_key="none", base_url=_URL, max_retries=0, http_client=http)
    through_http = client.post

    def post(path: str, **call: Any) -> Any:
        if _is_plain(path, call):
            return _completion(complete(call["body"]))
        return through_http(path, **call)

    client.post = post  # type: ignore[method-assign]
    return client


def _is_plain(path: str, call: Json) -> bool:
    """A call that needs nothing of the package's HTTP layer, which is slow and keeps bodies."""
    usual = call.get("options", {}).keys() <= {"security", "timeout"} and not call.get("stream")
    return usual and path == "/chat/completions" and call["cast_to"] is ChatCompletion


def _completion(reply: Reply) -> ChatCompletion:
    try:
        return ChatCompletion.model_validate_json(reply.raw)
    except ValidationError:  # the package itself takes a response as it comes
        return ChatCompletion.model_construct(**jsontext.loads(reply.raw))


def _body(request: httpx2.Request) -> Json | None:
    is_chat = request.method == "POST" and request.url.path.endswith("/chat/completions")
    return jsontext.loads(request.content) if is_chat else None


def _response(body: Json, reply: Reply) -> httpx2.Response:
    streamed = body.get("stream")
    kind = "text/event-stream" if streamed else "application/json"
    usage = bool((body.get("stream_options") or {}).get("include_usage"))
    content = as_events(reply.raw, usage) if streamed else reply.raw
    return httpx2.Response(200, content=content, headers={"content-type": kind})


def _refusal() -> httpx2.Response:
    return httpx2.Response(404, json=_ONLY_CHAT)
