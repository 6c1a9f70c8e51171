"""The episodes that `serve` follows, and how one that it has not followed is picked up."""

from collections.abc import Mapping, Sequence
from functools import partial

from switchpoint.endpoints.client import Client
from switchpoint.policy.rules import PolicyRoute
from switchpoint.rollouts.control import Delegate
from switchpoint.rollouts.episode import Episode
from switchpoint.rollouts.gateway.switches import Switches
from switchpoint.schemas import jsontext
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message, observation_in, reply_places
from switchpoint.schemas.policy import Policy
from switchpoint.schemas.task import Feature, Task

MEMORY_BYTES = 256 << 20
_EPISODE_BYTES, _STEP_BYTES = 16 << 10, 1 << 10  # generous, and the features' header included


class Episodes:
    """The most recently used episodes, up to about `memory` bytes. The rest are rebuilt."""

    def __init__(
        self,
        policy: Policy,
        clients: Mapping[str, Client],
        delegate: Delegate | None,
        switches: Switches,
        memory: int = MEMORY_BYTES,
    ) -> None:
        self._policy = policy
        self._route = PolicyRoute(policy)
        self._clients = clients
        self._delegate = delegate
        self._switches = switches
        self._room = memory
        self._followed: dict[str, tuple[Episode, int]] = {}

    def __len__(self) -> int:
        return len(self._followed)

    def find(self, name: str | None, features: dict[str, Feature], request: Json) -> Episode:
        """The episode of this request. One with no name is built from its history, and not kept."""
        messages = request["messages"]
        if name is None:
            episode = self.start(jsontext.digest(_opening(messages, self._policy.primer)), features)
            episode.catch_up(request, self._policy.primer, None)
            return episode
        key = jsontext.digest(name)
        if key in self._followed:
            episode, size = self._followed.pop(key)
            self._room += size
        else:
            episode = self._join(name, features, request)
        self._follow(key, episode, messages)
        return episode

    def start(self, name: str, features: dict[str, Feature]) -> Episode:
        policy = self._policy
        episode = Episode(
            Task(id=name, prompt="", features=features),
            self._clients,
            mode=policy.checkpoint,
            max_steps=policy.max_steps,
            route=self._route,
            delegate=self._delegate,
            scope=policy.logprob_scope,
        )
        episode.max_steps = None  # it scales `pressure`; in production the agent sets the limit
        return episode

    def _join(self, name: str, features: dict[str, Feature], request: Json) -> Episode:
        key = jsontext.digest(name)
        episode = self.start(name, features)
        if self._policy.permanent:
            episode.on_switch = partial(self._switches.add, key)
            if episode.kept is not None:
                episode.on_switch(episode.kept)
        episode.catch_up(request, self._policy.primer, self._switches.kept(key))
        return episode

    def _follow(self, key: str, episode: Episode, messages: Sequence[Message]) -> None:
        size = _EPISODE_BYTES + _STEP_BYTES * episode.steps + len(observation_in(messages))
        self._followed[key] = episode, size
        self._room -= size
        while self._room < 0 and self._followed:
            self._room += self._followed.pop(next(iter(self._followed)))[1]


def _opening(messages: Sequence[Message], primer: int) -> Sequence[Message]:
    """The messages of the episode's first request."""
    replies = reply_places(messages)
    return messages[: replies[primer]] if len(replies) > primer else messages
