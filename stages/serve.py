"""`serve`: check that a policy can be followed over HTTP, then follow it."""

import ipaddress
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from switchpoint.endpoints.client import Client
from switchpoint.policy.diagnostics import BUILT_IN
from switchpoint.rollouts.cascade import delegate_for
from switchpoint.rollouts.gateway.episodes import Episodes
from switchpoint.rollouts.gateway.listener import listening
from switchpoint.rollouts.gateway.serving import EPISODE_HEADER, FEATURES_HEADER, Service
from switchpoint.rollouts.gateway.switches import Switches
from switchpoint.rollouts.gateway.wire import MAX_REQUEST_BYTES
from switchpoint.rollouts.router import endpoints_of
from switchpoint.schemas.config import Config
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.policy import POLICY_NAME, Policy, load_policy

log = logging.getLogger("switchpoint")

TOKEN_VARIABLE = "SWITCHPOINT_TOKEN"
STATE_NAME = "serve-state.sqlite"
_SHORTEST_TOKEN = 16
_DRAIN_SECONDS = 30.0
# In proposal mode these are read from the reply that a handoff discards, so no history holds them.
_OF_THE_PROPOSAL = {"repeat", "cycle", "uncertainty", "invalid"}


@dataclass(frozen=True)
class Options:
    policy: Path | None = None  # default: the lake's
    state: Path | None = None  # default: beside the policy
    host: str = "127.0.0.1"
    port: int = 8787
    require_id: bool = False
    max_request_bytes: int = MAX_REQUEST_BYTES


class Serving(BaseModel):
    base_url: str
    policy: str
    policy_id: str
    models: dict[str, str]  # by role
    needs_token: bool
    needs_episode_id: bool
    state: Path


@asynccontextmanager
async def serving(config: Config | None, options: Options) -> AsyncIterator[Serving]:
    """Serve while the block runs. A config's endpoints replace those in the policy."""
    path = options.policy or _lakes_policy(config)
    policy = load_policy(path)
    endpoints = _endpoints(policy, config, path)
    _refuse_unservable(policy, endpoints, path)
    token = _token(options.host)
    require_id = options.require_id or _needs_id(policy)
    _warn_of_gaps(policy, require_id)
    state = options.state or path.with_name(STATE_NAME)
    clients = {role: Client(role, endpoint) for role, endpoint in endpoints.items()}
    async with AsyncExitStack() as stack:
        for client in clients.values():
            stack.push_async_callback(client.close)
        switches = Switches(state)
        stack.callback(switches.close)
        delegate = delegate_for(policy.cascade, production=True)
        episodes = Episodes(policy, clients, delegate, switches)
        service = Service(policy, clients, episodes, token, require_id, options.max_request_bytes)
        server = listening(service.handle, options.host, options.port, grace=_DRAIN_SECONDS)
        try:
            address = await stack.enter_async_context(server)
        except (OSError, OverflowError) as error:
            raise UserError(f"cannot listen on {options.host}:{options.port}: {error}") from None
        yield Serving(
            base_url=f"{address}/v1",
            policy=policy.name,
            policy_id=policy.id,
            models={role: endpoint.model for role, endpoint in endpoints.items()},
            needs_token=token is not None,
            needs_episode_id=require_id,
            state=state,
        )


def _lakes_policy(config: Config | None) -> Path:
    if config is None:
        raise UserError("there is no switchpoint.toml here; name a policy with --policy")
    if "://" in config.lake:
        raise config.error(
            f"the lake is remote; download its {POLICY_NAME} (`switchpoint evaluate --out FILE` "
            "writes a copy) and give --policy"
        )
    return config.root / Path(config.lake).expanduser() / POLICY_NAME


def _endpoints(policy: Policy, config: Config | None, path: Path) -> dict[str, Endpoint]:
    own = config.endpoints if config else {}
    changes = {role: dict(endpoint) for role, endpoint in own.items() if role != "teacher"}
    for role in ("cheap", "strong", *(["decider"] if policy.cascade else [])):
        if role not in policy.endpoints | changes:
            raise UserError(f"{path}: names no {role} endpoint; add a [{role}] table to the config")
    return endpoints_of(policy, changes)


def _refuse_unservable(policy: Policy, endpoints: dict[str, Endpoint], path: Path) -> None:
    def refuse(problem: str, setting: str) -> UserError:
        fix = f"use the Router, or {setting} and run `switchpoint evaluate` again"
        return UserError(f"{path}: {problem}; {fix}")

    if policy.style == "restart":
        problem = "its style is restart, and a gateway cannot run the agent a second time"
        raise refuse(problem, "take restart out of [deployment] styles")
    if own := [name for name in policy.signals if name not in BUILT_IN]:
        problem = f"it reads the agent's own signals ({', '.join(own)}), which no request carries"
        raise refuse(problem, f"set [deployment] signals to some of {', '.join(BUILT_IN)}")
    if "uncertainty" in policy.signals and endpoints["cheap"].logprobs is False:
        raise UserError(f"{path}: it reads uncertainty, but [cheap] has logprobs = false")


def _needs_id(policy: Policy) -> bool:
    """Whether a history cannot show that the rule fired."""
    if policy.checkpoint == "proposal" and _OF_THE_PROPOSAL.intersection(policy.signals):
        return True
    return policy.signals == ["uncertainty"]


def _warn_of_gaps(policy: Policy, require_id: bool) -> None:
    if "uncertainty" in policy.signals and not require_id:
        log.warning(
            "the policy reads uncertainty, which a history does not hold: without %s it counts "
            "as 0, and handoffs come later than measured (--require-id refuses such requests)",
            EPISODE_HEADER,
        )
    if policy.features:
        log.warning(
            "the policy reads task features (%s); those not sent in %s take their training mean",
            ", ".join(policy.features),
            FEATURES_HEADER,
        )


def _token(host: str) -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not _is_loopback(host) and len(token) < _SHORTEST_TOKEN:
        raise UserError(
            f"whoever reaches {host or 'this machine'} could spend your keys: set {TOKEN_VARIABLE} "
            f"to a token of at least {_SHORTEST_TOKEN} characters, which agents send as their key"
        )
    return token or None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
