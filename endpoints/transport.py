"""HTTP to one endpoint, with that endpoint's key and no other.

It speaks aiohttp directly. The openai package costs several times as much CPU a call, fills in
keys and headers from the environment, and reports a refused connection as a timeout.
"""

import asyncio
import os
import urllib.request
from collections.abc import Awaitable, Callable

import aiohttp
from yarl import URL

from switchpoint.endpoints.faults import Refusal, refusal
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.errors import UserError

Sink = Callable[[bytes], Awaitable[None]]

MAX_RESPONSE_BYTES = 64 << 20
SHORTEST_SECRET = 12  # shorter keys are placeholders, such as "none", that are also plain words
_CONNECT_SECONDS = 30


def key_of(role: str, endpoint: Endpoint) -> str | None:
    if endpoint.api_key_env is None:
        return None
    key = os.environ.get(endpoint.api_key_env, "").strip()
    if not key or not key.isascii() or not key.isprintable():
        # A key pasted where the variable's name belongs must not be echoed.
        name = endpoint.api_key_env if endpoint.api_key_env.isupper() else "that it names"
        problem = "holds a character that no key has" if key else "is not set"
        raise UserError(f"{role}.api_key_env: the environment variable {name} {problem}")
    return key


class Transport:
    def __init__(self, role: str, endpoint: Endpoint) -> None:
        self._key = key_of(role, endpoint)
        self._url = URL(f"{endpoint.base_url}/chat/completions")
        self._seconds = endpoint.timeout
        self._session: aiohttp.ClientSession | None = None
        direct = endpoint.local or urllib.request.proxy_bypass(self._url.host or "")
        self._proxy = None if direct else urllib.request.getproxies().get(self._url.scheme)

    def _open(self) -> aiohttp.ClientSession:
        headers = {"Content-Type": "application/json", "User-Agent": "switchpoint"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        self._session = aiohttp.ClientSession(
            # Many servers close an idle connection after five seconds.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        )
        return self._session

    async def post(self, body: bytes, sink: Sink | None = None) -> bytes:
        """The body of a 200 response, which also goes to `sink` as it comes. Raises `Refusal`."""
        session = self._session or self._open()
        try:
            # One deadline for the whole call: a server can drip blank lines for ever.
            async with (
                asyncio.timeout(self._seconds),
                session.post(
                    self._url, data=body, proxy=self._proxy, allow_redirects=False
                ) as response,
            ):
                raw = await _read(response, sink if response.status == 200 else None)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Refusal("unreachable", str(error)) from None
        except TimeoutError:
            raise Refusal("call_timeout", f"no answer within {self._seconds:g} s") from None
        except aiohttp.ClientError as error:
            # Its text can quote the request's headers, key and all.
            raise Refusal("network", f"the connection broke ({type(error).__name__})") from None
        if response.status != 200:
            raise refusal(response.status, self.redact(raw), response.headers)
        return raw

    def redact(self, data: bytes) -> bytes:
        secret = self._key and len(self._key) >= SHORTEST_SECRET // 2
        return data.replace(self._key.encode(), b"[key]") if self._key and secret else data

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None


async def _read(response: aiohttp.ClientResponse, sink: Sink | None) -> bytes:
    chunks, size = [], 0
    while chunk := await response.content.readany():
        size += len(chunk)
        if size > MAX_RESPONSE_BYTES:
            raise Refusal("server", f"the response is over {MAX_RESPONSE_BYTES >> 20} MB")
        chunks.append(chunk)
        if sink:
            await sink(chunk)
    return b"".join(chunks)
