"""A model that costs almost nothing, so that a client's own time shows.

`GET /times` gives, and forgets, the moments at which it answered.
"""

import asyncio
import json
import sys
import time

TOKENS = ["word"] * 19 + [" end"]


def completion(logprobs: bool) -> str:
    def entry(token: str) -> dict:
        return {"token": token, "logprob": -0.31415926, "bytes": list(token.encode())}

    listed = [entry(t) | {"top_logprobs": [entry(f"{t}{n}") for n in range(5)]} for t in TOKENS]
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": "".join(TOKENS)},
        "finish_reason": "stop",
        "logprobs": {"content": listed} if logprobs else None,
    }
    usage = {"prompt_tokens": "%d", "completion_tokens": 20, "total_tokens": "%d"}
    body = {"id": "c", "object": "chat.completion", "created": 0, "model": "mock"}
    return json.dumps(body | {"choices": [choice], "usage": usage}).replace('"%d"', "%d")


BODIES = {asked: completion(asked).encode() for asked in (False, True)}
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


class Model(asyncio.Protocol):
    def __init__(self, latency: float, times: list[float]) -> None:
        self.latency, self.times, self.buffer = latency, times, bytearray()

    def connection_made(self, transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        if (end := self.buffer.find(b"\r\n\r\n")) < 0:
            return
        head = self.buffer[:end].lower()
        length = int(head.partition(b"content-length:")[2].split(b"\r")[0] or 0)
        if len(self.buffer) < end + 4 + length:
            return
        request, self.buffer = self.buffer, bytearray()
        if head.startswith(b"get"):
            self.send(json.dumps(self.times).encode())
            self.times.clear()
            return
        body = BODIES[b'"top_logprobs"' in request] % (length // 4 + 1, length // 4 + 21)
        if self.latency:
            asyncio.get_running_loop().call_later(self.latency, self.answer, body)
        else:
            self.answer(body)

    def answer(self, body: bytes) -> None:
        self.times.append(time.monotonic())
        self.send(body)

    def send(self, body: bytes) -> None:
        self.transport.write(HEAD % len(body) + body)


async def serve(latency: float) -> None:
    times: list[float] = []
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Model(latency, times), "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await loop.run_in_executor(None, sys.stdin.read)  # until whoever started it goes


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1])))
