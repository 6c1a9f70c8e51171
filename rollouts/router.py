"""A frozen policy in production: the same handle, episode and decisions as in evaluation."""

import asyncio
import logging
import os
import threading
import uuid
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from switchpoint.endpoints.client import Client
from switchpoint.policy.rules import PolicyRoute
from switchpoint.rollouts.cascade import delegate_for
from switchpoint.rollouts.control import EpisodeOver
from switchpoint.rollouts.drive import drive
from switchpoint.rollouts.episode import Episode
from switchpoint.rollouts.handle import Model, PlainModel
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.errors import CallFault, UserError
from switchpoint.schemas.policy import Policy, load_policy
from switchpoint.schemas.task import Agent, Task

log = logging.getLogger("switchpoint")
T = TypeVar("T")

TaskLike = Task | str | None
Clients = dict[str, Client]


@dataclass(frozen=True)
class Routed:
    """How an episode went."""

    task_id: str
    result: Any
    """What the agent returned; None if it was stopped."""
    kept: int | None
    """Cheap's steps before the handoff, or None for no handoff. When watching: what would be."""
    steps: int
    cost: float
    stopped: str | None = None
    """`step_limit`, if the agent asked for more than `max_steps`."""

    @property
    def switched(self) -> bool:
        return self.kept is not None


class Router:
    """Make one for the process; any number of episodes, threads and event loops may share it.

    With `watch_only`, Cheap answers every call, and each episode reports where it would have
    switched. `on_episode` is called as each one ends. `endpoints` replace the policy's settings,
    by role and key: `{"strong": {"base_url": ...}}`.
    """

    def __init__(
        self,
        policy: Policy,
        *,
        watch_only: bool = False,
        on_episode: Callable[[Routed], None] | None = None,
        endpoints: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self.policy, self.watch_only = policy, watch_only
        self._on_episode = on_episode
        self._route = PolicyRoute(policy)
        self._delegate = None if watch_only else delegate_for(policy.cascade, production=True)
        self._endpoints = endpoints_of(policy, endpoints or {}, watch_only)
        self._pools: dict[
            asyncio.AbstractEventLoop, tuple[Clients, AsyncGenerator[Clients, None]]
        ] = {}
        self._thread: _LoopThread | None = None
        self._lock = threading.Lock()
        self._unwarned = set(policy.features)

    @classmethod
    def load(cls, path: str | Path, **options: Any) -> Self:
        """From a `policy.json`. The options are those of `Router`."""
        return cls(load_policy(path), **options)

    async def run(self, agent: Agent, task: TaskLike = None) -> Routed:
        """Call `agent(task, model)`, async or plain. A `restart` policy may call it twice."""
        episode = await self._begin(task)
        try:
            result = await drive(agent, episode)
        except (EpisodeOver, BaseExceptionGroup):
            if episode.over is None:
                raise
            result = None
        return self._end(episode, result)

    def run_sync(self, agent: Agent, task: TaskLike = None) -> Routed:
        """`run`, for code that has no event loop."""
        return self._background().wait(self.run(agent, task))

    def episode(self, task: TaskLike = None) -> "_OpenEpisode":
        """The handle itself, for `async with` or `with`. The step limit raises `CallFault`."""
        if self.policy.style == "restart" and not self.watch_only:
            raise UserError("this policy restarts the agent, so give the agent to `Router.run`")
        return _OpenEpisode(self, task)

    async def aclose(self) -> None:
        """Close this event loop's connections. `asyncio.run` does so by itself as it ends."""
        if pool := self._pools.get(asyncio.get_running_loop()):
            await pool[1].aclose()

    def close(self) -> None:
        """End the thread that serves plain code. It also ends with the router or the process."""
        with self._lock:
            thread, self._thread = self._thread, None
        if thread:
            thread.close()

    async def _begin(self, task: TaskLike) -> Episode:
        if not isinstance(task, Task | str | None):
            kind = type(task).__name__
            raise UserError(f"the task is a {kind}; give a prompt, or Task(id=..., prompt=...)")
        if not isinstance(task, Task):
            task = Task(id=uuid.uuid4().hex, prompt=task or "")
        if self._unwarned and self._unwarned.isdisjoint(task.features):
            names, self._unwarned = ", ".join(sorted(self._unwarned)), set()
            log.warning("the policy reads task features (%s); training means stand in", names)
        return Episode(
            task,
            await self._clients(),
            mode=self.policy.checkpoint,
            max_steps=self.policy.max_steps,
            route=self._route,
            delegate=self._delegate,
            watch_only=self.watch_only,
            scope=self.policy.logprob_scope,
        )

    def _end(self, episode: Episode, result: Any) -> Routed:
        stopped = episode.over.reason if episode.over else None
        routed = Routed(
            episode.task.id, result, episode.kept, episode.steps, episode.calls.paid, stopped
        )
        if routed.switched:
            verb = "would hand" if self.watch_only else "handed"
            log.info("task %r: %s off with %d steps kept", routed.task_id, verb, routed.kept)
        if self._on_episode:
            self._on_episode(routed)
        return routed

    async def _clients(self) -> Clients:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            keeper = _keep_clients(self._endpoints, self._pools)
            self._pools[loop] = await anext(keeper), keeper
        return self._pools[loop][0]

    def _background(self) -> "_LoopThread":
        with self._lock:
            if self._thread is None or self._thread.pid != os.getpid():  # a forked worker has none
                self._thread = _LoopThread()
                weakref.finalize(self, self._thread.close)
            return self._thread


class _OpenEpisode:
    def __init__(self, router: Router, task: TaskLike) -> None:
        self._router, self._task = router, task

    async def __aenter__(self) -> Model:
        self._episode = await self._router._begin(self._task)
        return Model(self._episode)

    async def __aexit__(self, *raised: Any) -> None:
        self.__exit__(*raised)

    def __enter__(self) -> PlainModel:
        thread = self._router._background()
        return PlainModel(thread.wait(self.__aenter__()), thread.loop)

    def __exit__(self, *raised: Any) -> None:
        stopped = self._router._end(self._episode, None).stopped
        if stopped and isinstance(raised[1], EpisodeOver | BaseExceptionGroup):
            raise CallFault(stopped, f"max_steps is {self._router.policy.max_steps}") from None


class _LoopThread:
    """An event loop for callers that have none."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.loop = self._runner.get_loop()
        self._thread = threading.Thread(target=self._serve, name="switchpoint", daemon=True)
        self._thread.start()

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self.loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def close(self) -> None:
        if self.pid == os.getpid() and not self.loop.is_closed():
            self.loop.call_soon_threadsafe(self.loop.stop)
            if threading.current_thread() is not self._thread:
                self._thread.join()

    def _serve(self) -> None:
        with self._runner:
            self.loop.run_forever()


async def _keep_clients(
    endpoints: Mapping[str, Endpoint], pools: dict[asyncio.AbstractEventLoop, Any]
) -> AsyncGenerator[Clients, None]:
    """Connections belong to one event loop. A loop that ends closes its generators, and so them."""
    clients = {role: Client(role, endpoint) for role, endpoint in endpoints.items()}
    try:
        yield clients
    finally:
        pools.pop(asyncio.get_running_loop(), None)
        for client in clients.values():
            await client.close()


def endpoints_of(
    policy: Policy, changes: Mapping[str, Mapping[str, Any]], watch_only: bool = False
) -> dict[str, Endpoint]:
    """The endpoints that a policy calls. Their keys are read only when clients are made."""
    needed = ["cheap"] if watch_only else ["cheap", "strong", *["decider"] * bool(policy.cascade)]
    sides = [role for role in {*policy.endpoints, *changes} if role.startswith("side:")]
    if unknown := changes.keys() - {"cheap", "strong", "decider", *sides}:
        raise UserError(f"endpoints: {min(unknown)!r} is not cheap, strong, decider or side:NAME")
    found = {}
    for role in (*needed, *sides):
        stored = dict(policy.endpoints.get(role, ()))
        try:
            found[role] = Endpoint(**stored | dict(changes.get(role, ())))
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            raise UserError(f"endpoints[{role!r}]: {problem}") from None
    for role, model in (("cheap", policy.cheap_model), ("strong", policy.strong_model)):
        if model and role in found and found[role].model != model:
            log.warning(
                "the policy was measured with %s as %s, not %s", model, role, found[role].model
            )
    return found
