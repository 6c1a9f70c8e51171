"""A policy's cascade, as the delegate of an episode."""

import logging
import time
from dataclasses import dataclass

from switchpoint.policy.cascade import delegated_reply
from switchpoint.policy.confidence import Ask, NoConfidence
from switchpoint.rollouts.control import Delegate
from switchpoint.rollouts.request import NOTE
from switchpoint.schemas import jsontext
from switchpoint.schemas.cascade import Cascade
from switchpoint.schemas.errors import CallFault, Halt
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message
from switchpoint.schemas.reply import Reply

log = logging.getLogger("switchpoint")

REST_SECONDS = 60.0
# Faults that belong to one question, and would recur: unlike an outage, they are a result.
_UNANSWERABLE = ("overflow", "prompt_too_long", "content_filter", "bad_request")


def delegate_for(cascade: Cascade | None, *, production: bool = False) -> Delegate | None:
    """The hook that an episode asks before each LLM call.

    In `production` the LLM steps in for a decision model that is down. In a run the episode has
    no outcome instead, so that an outage is never measured as the cascade's result.
    """
    return None if cascade is None else _CascadeDelegate(cascade, production)


def tolerant(ask: Ask) -> Ask:
    """`ask`, with no confidence for a question that the decision model cannot take."""

    async def asking(question: Json) -> Reply:
        try:
            return await ask(question)
        except CallFault as fault:
            if fault.reason in _UNANSWERABLE:
                raise NoConfidence(f"it refuses the question ({fault})") from None
            raise

    return asking


@dataclass
class _CascadeDelegate:
    cascade: Cascade
    production: bool
    resting_until: float = 0.0

    @property
    def id(self) -> str:
        return jsontext.digest(self.cascade.model_dump(mode="json"))

    async def answer(self, request: Json, llm: str, ask: Ask) -> Message | None:
        thresholds = self.cascade.thresholds.get("strong" if llm == "strong" else "cheap")
        if not thresholds or time.monotonic() < self.resting_until:
            return None
        # As it will be stored: the agent may have used the openai package's own objects.
        request = jsontext.loads(jsontext.dumps(request))
        try:
            return await delegated_reply(
                request, request.get(NOTE), thresholds, self.cascade.asking, tolerant(ask)
            )
        except (CallFault, Halt) as fault:
            if not self.production:
                raise
            self.resting_until = time.monotonic() + REST_SECONDS
            log.warning("the LLM takes every choice for %.0f s: %s", REST_SECONDS, fault)
            return None
