"""The gateway in production: a frozen policy behind an OpenAI-compatible address."""

import hmac
import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web
from pydantic import ConfigDict, TypeAdapter, ValidationError

from switchpoint.endpoints.client import Client
from switchpoint.rollouts.episode import Episode
from switchpoint.rollouts.gateway import wire
from switchpoint.rollouts.gateway.episodes import Episodes
from switchpoint.rollouts.gateway.listener import other_operation, read_body, split_path
from switchpoint.rollouts.gateway.retries import Retries
from switchpoint.rollouts.gateway.wire import Chat, Rejection
from switchpoint.schemas.errors import CallFault, Halt, UserError
from switchpoint.schemas.policy import Policy
from switchpoint.schemas.reply import Reply
from switchpoint.schemas.task import Feature

log = logging.getLogger("switchpoint")

EPISODE_HEADER = "X-Switchpoint-Episode"
FEATURES_HEADER = "X-Switchpoint-Features"
MOST_OPEN_REQUESTS = 4096

_FEATURES = TypeAdapter(dict[str, Feature | None], config=ConfigDict(allow_inf_nan=False))
_FAULTS = {
    "overflow": (400, "context_length_exceeded"),
    "bad_request": (400, "invalid_request"),
    "content_filter": (400, "content_filter"),
    "rate_limit": (429, "rate_limit_exceeded"),
    "call_timeout": (504, "timeout"),
}


@dataclass
class Service:
    policy: Policy
    clients: Mapping[str, Client]
    episodes: Episodes
    token: str | None = None
    require_id: bool = False
    max_request_bytes: int = wire.MAX_REQUEST_BYTES
    answers: Counter[str] = field(default_factory=Counter)  # by role
    _open: int = 0
    _retries: Retries = field(default_factory=Retries)
    _warned: set[str] = field(default_factory=set)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._admit(request)
        base, operation = split_path(request)
        if operation == ["health"]:
            state = {"policy": self.policy.id, "episodes": len(self.episodes)}
            return web.json_response(state | {"answers": self.answers})
        if (response := other_operation(request, operation)) is not None:
            return response
        place = _place(base)
        self._open += 1
        try:
            chat = wire.parse_chat(await read_body(request, self.max_request_bytes))
            if "side" in place:
                return await self._side(place["side"], chat)
            return await self._step(request, place, chat)
        except (CallFault, Halt) as fault:
            raise _rejection(fault) from None
        except UserError as error:  # a malformed typed choice
            raise Rejection(400, "invalid_request", str(error)) from None
        finally:
            self._open -= 1

    def _admit(self, request: web.BaseRequest) -> None:
        if self.token:
            given = request.headers.get("Authorization", "").partition(" ")[2].strip()
            if not hmac.compare_digest(given.encode(errors="replace"), self.token.encode()):
                raise Rejection(401, "invalid_api_key", "send the gateway's token as the API key")
        elif "Origin" in request.headers:  # else any web page could spend through loopback
            raise Rejection(403, "browser_request", "requests from a web page need a token")
        if self._open >= MOST_OPEN_REQUESTS:
            raise Rejection(429, "rate_limit_exceeded", "the gateway has too many open requests")

    async def _side(self, name: str, chat: Chat) -> web.Response:
        if f"side:{name}" not in self.clients:
            raise Rejection(404, "no_side", f"the config has no [side.{name}] table")
        return self._respond(chat, await self.episodes.start("side", {}).side(name, chat.request))

    async def _step(
        self, request: web.BaseRequest, place: dict[str, str], chat: Chat
    ) -> web.StreamResponse:
        name = place.get("episodes") or request.headers.get(EPISODE_HEADER) or None
        if name is None and self.require_id:
            how = f"send {EPISODE_HEADER}, or use the base URL /episodes/ID/v1"
            raise Rejection(400, "episode_id_required", f"this policy needs an episode id: {how}")
        features = _features(place.get("features") or request.headers.get(FEATURES_HEADER))
        episode = self.episodes.find(name, features, chat.request)
        relay = _Relay(request, self.clients["strong"])
        sink = relay.write if chat.stream else None
        try:
            if name is None:
                reply = await episode.complete(chat.request, sink)
            else:
                key = hash((name, chat.body))
                reply = await self._retries.once(
                    key, request, lambda: episode.complete(chat.request, sink)
                )
        except (CallFault, Halt, ConnectionError) as fault:
            if relay.response is None:
                raise
            return await relay.break_off(fault)
        if reply is None:
            self.answers["strong"] += 1
            return relay.finished()
        self._check_signals(name, episode, reply)
        return self._respond(chat, reply)

    def _respond(self, chat: Chat, reply: Reply) -> web.Response:
        self.answers[reply.role] += 1
        client = self.clients.get(reply.role) or self.clients["decider"]
        headers = wire.answered_by(client.role, client.endpoint.model)
        return wire.reply_response(chat, reply.raw, headers)

    def _check_signals(self, name: str | None, episode: Episode, reply: Reply) -> None:
        """A signal that is missing makes handoffs later than they were measured."""
        scope = reply.surprise.scope if reply.surprise else None
        if reply.role != "cheap" or (name and scope and scope == episode.evidence.scope):
            return
        cause = "Cheap's logprobs are missing, or cover other tokens than in training"
        cause = cause if name else "a request has no episode id"
        if cause not in self._warned:
            self._warned.add(cause)
            if "uncertainty" in self.policy.signals:
                log.warning("%s, so uncertainty counts as 0 and handoffs come late", cause)


class _Relay:
    """Strong's stream on its way to the client. Until its first bytes, an error can be a status."""

    def __init__(self, request: web.BaseRequest, strong: Client) -> None:
        self.response: web.StreamResponse | None = None
        self._request = request
        self._strong = strong

    async def write(self, data: bytes) -> None:
        if self.response is None:
            headers = wire.answered_by("strong", self._strong.endpoint.model)
            self.response = web.StreamResponse(headers=headers | wire.STREAM_HEADERS)
            await self.response.prepare(self._request)
        await self.response.write(data)

    def finished(self) -> web.StreamResponse:
        if self.response is None:
            raise Rejection(502, "upstream_error", f"{self._strong} sent an empty stream")
        return self.response

    async def break_off(self, fault: Exception) -> web.StreamResponse:
        """End with an error event, so that half a reply is not taken for a whole one."""
        with suppress(ConnectionError):
            await self.write(b"\n\ndata: " + _rejection(fault).body() + b"\n\n")
        return self.finished()


def _place(base: list[str]) -> dict[str, str]:
    """The pairs in a base URL such as /episodes/ID/features/JSON/v1."""
    place = dict(zip(base[::2], base[1::2], strict=False))
    if len(base) % 2 or place.keys() - {"episodes", "features", "side"}:
        raise Rejection(404, "not_served", "the base URL is /v1, /episodes/ID/v1 or /side/NAME/v1")
    return place


def _features(text: str | None) -> dict[str, Feature]:
    try:
        given = _FEATURES.validate_json(text) if text else {}
    except ValidationError:
        problem = "features must be a JSON object of numbers, flags and categories"
        raise Rejection(400, "invalid_features", problem) from None
    return {name: value for name, value in given.items() if value is not None}


def _rejection(fault: Exception) -> Rejection:
    reason = fault.reason if isinstance(fault, CallFault) else ""
    return Rejection(*_FAULTS.get(reason, (502, "upstream_error")), str(fault))
