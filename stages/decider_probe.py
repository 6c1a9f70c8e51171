"""One question that shows whether a decision model can be delegated to."""

from switchpoint.policy.choices import typed_question
from switchpoint.policy.confidence import Ask, Decider, NoConfidence
from switchpoint.rollouts.cascade import tolerant
from switchpoint.schemas.cascade import Asking


async def probe_decider(ask: Ask, asking: Asking) -> tuple[bool, str]:
    """Whether it gives a confidence, and a line that says so. It makes one call of one token."""
    question = typed_question("probe", ["green", "blue"], "What colour is the door?")
    one_order = asking.model_copy(update={"orders": 1})
    try:
        belief = await Decider(tolerant(ask), one_order, "user: The door is blue.").believe(
            question
        )
    except NoConfidence as problem:
        return (
            False,
            f"nothing will be delegated, as the decision model gives no confidence: {problem}",
        )
    return (
        True,
        f"logprobs give confidences; {belief.covered:.0%} of the mass was on option letters",
    )
