"""The HTTP server under both uses of the gateway: collection and `serve`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from switchpoint.rollouts.gateway.wire import MAX_REQUEST_BYTES, Rejection

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

COMPLETIONS = ["chat", "completions"]
MODEL_NAME = "switchpoint"


@asynccontextmanager
async def listening(
    handle: Handler, host: str = "127.0.0.1", port: int = 0, *, grace: float = 0.1
) -> AsyncIterator[str]:
    """Serve `handle` and yield the address. On leaving, open requests get `grace` seconds."""

    async def answer(request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await handle(request)
        except Rejection as rejection:
            return rejection.response()

    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=grace)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=4096).start()
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def split_path(request: web.BaseRequest) -> tuple[list[str], list[str]]:
    """The path's segments before the base URL's closing /v1, and those after it."""
    parts = [part for part in request.url.parts[1:] if part]
    length = len(COMPLETIONS) if parts[-2:] == COMPLETIONS else 1
    base, operation = parts[:-length], parts[-length:]
    return (base[:-1] if base[-1:] == ["v1"] else base), operation


def other_operation(request: web.BaseRequest, operation: list[str]) -> web.Response | None:
    """The answer to anything but a chat completion. Some clients list the models first."""
    if operation == COMPLETIONS and request.method == "POST":
        return None
    if operation == ["models"] and request.method == "GET":
        model = {"id": MODEL_NAME, "object": "model", "created": 0, "owned_by": MODEL_NAME}
        return web.json_response({"object": "list", "data": [model]})
    raise Rejection(
        404, "not_served", "only POST /v1/chat/completions is served; set the agent to use it"
    )


async def read_body(request: web.BaseRequest, limit: int = MAX_REQUEST_BYTES) -> bytes:
    too_large = Rejection(413, "request_too_large", f"a request may hold at most {limit:,} bytes")
    if (request.content_length or 0) > limit:
        raise too_large
    if request.headers.get("Expect", "").lower() == "100-continue":  # curl, on large bodies
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    data = bytearray()
    try:
        async for piece in request.content.iter_any():
            data += piece
            if len(data) > limit:
                raise too_large
    except (web.RequestPayloadError, ConnectionError):
        raise Rejection(400, "invalid_body", "the body broke off or is badly encoded") from None
    return bytes(data)
