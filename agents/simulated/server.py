"""An OpenAI-compatible server on loopback whose answers come from a Python function."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import orjson
from aiohttp import web

from switchpoint.agents.simulated.replies import Drop, Json, Raw, Reply, chunks, completion

Answer = str | Reply | Raw | Drop
Respond = Callable[[Json], Answer | Awaitable[Answer]]

_MAX_REQUEST_BYTES = 256 * 2**20


@dataclass
class Call:
    """One line of the ledger. It is entered on arrival and billed when the answer is ready."""

    model: str
    request: Json
    authorization: str | None
    status: int | None = None
    input_tokens: int = 0


@dataclass
class Server:
    """A running server. `respond` may be replaced at any time; it runs on the server's thread."""

    respond: Respond
    url: str = ""
    ledger: list[Call] = field(default_factory=list)
    in_flight: int = 0
    most_in_flight: int = 0

    def calls(self, model: str) -> list[Call]:
        """The ledger's lines for one model."""
        return [call for call in self.ledger if call.model == model]

    async def handle(self, request: web.Request) -> web.StreamResponse:
        body = orjson.loads(await request.read())
        call = Call(body.get("model"), body, request.headers.get("Authorization"))
        self.ledger.append(call)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            return await _send(await self._answer(body), call, request)
        finally:
            self.in_flight -= 1

    async def _answer(self, body: Json) -> Reply | Raw | Drop:
        answer = self.respond(body)
        if inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, str):
            return Reply(answer)
        if answer.delay:
            await asyncio.sleep(answer.delay)
        return answer


@contextmanager
def simulated_server(respond: Respond, *, port: int = 0) -> Iterator[Server]:
    """Serve `respond` from a thread of its own, so that sync and async callers can both use it."""
    server = Server(respond)
    app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
    app.router.add_post("/v1/chat/completions", server.handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="simulated-server", daemon=True)

    async def start() -> None:
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()

    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(start(), loop).result()
        server.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        yield server
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _send(answer: Reply | Raw | Drop, call: Call, request: web.Request) -> web.StreamResponse:
    if isinstance(answer, Drop):
        if request.transport is not None:
            request.transport.abort()
        return web.Response()
    if isinstance(answer, Raw):
        return _respond(answer, call)
    body = completion(answer, call.request)
    if not call.request.get("stream"):
        return _respond(Raw(200, body), call)
    _bill(call, 200, body)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    options = call.request.get("stream_options") or {}
    for chunk in chunks(body, usage=bool(options.get("include_usage"))):
        await response.write(b"data: " + orjson.dumps(chunk) + b"\n\n")
    await response.write(b"data: [DONE]\n\n")
    return response


def _respond(raw: Raw, call: Call) -> web.Response:
    _bill(call, raw.status, raw.body if isinstance(raw.body, dict) else {})
    body = orjson.dumps(raw.body) if isinstance(raw.body, dict) else raw.body
    headers = {"Content-Type": "application/json", **raw.headers}
    return web.Response(status=raw.status, body=body, headers=headers)


def _bill(call: Call, status: int, body: Json) -> None:
    usage = body.get("usage") or {}
    call.status = status
    call.input_tokens = usage.get("prompt_tokens", 0)
