"""The decision model's silent answers to a step that the LLM has taken, and who was right."""

from dataclasses import dataclass, field

from switchpoint.policy.cascade import decider_for, decision_points
from switchpoint.policy.choices import NO, YES, Question, gold_in, option_in
from switchpoint.policy.confidence import Ask, Decider, NoConfidence
from switchpoint.policy.toolcalls import STOP, TOOL, Menu, Tool, option_for
from switchpoint.schemas.cascade import Asking
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message, calls_of, parse_arguments


@dataclass
class Decision:
    """One choice, as both models made it."""

    point: str
    options: int
    llm_choice: str | None = None  # None if the LLM named no option
    gold: str | None = None
    choice: str | None = None
    confidence: float | None = None
    covered: float | None = None
    problem: str | None = None  # why there is no confidence
    # The points that must all be delegated for this choice to save the call; empty if none can.
    needs: list[str] = field(default_factory=list)


async def shadow_call(
    request: Json, note: Json | None, reply: Message, asking: Asking, ask: Ask
) -> list[Decision]:
    """The decisions in one stored call."""
    points = decision_points(request, note)
    if points is None:
        return []
    decider = decider_for(request, points, asking, ask)
    gold = {point: option_for(value) for point, value in gold_in(note).items()}
    if isinstance(points, Menu):
        return await _tool_decisions(points, reply, gold, decider)
    if len(points.options) == 1:
        return []
    decision = await _decide(points, option_in(reply, points.options), gold, decider)
    decision.needs = [points.point]
    return [decision]


async def _tool_decisions(
    menu: Menu, reply: Message, gold: dict[str, str], decider: Decider
) -> list[Decision]:
    name, arguments = next(iter(calls_of(reply)), (None, "{}"))
    decisions, picked = [], menu.which.options[0]
    needs = _needs(menu, menu.tools[picked])
    if len(menu.tools) > 1:
        # Asked even where the LLM stopped: it tells whether the cascade would have gone on.
        which = await _decide(menu.which, name, gold, decider)
        needs = _needs(menu, menu.tools[which.choice]) if which.choice else []
        which.needs = needs
        if name is not None and gold.get(STOP) != YES:
            decisions.append(which)
    if menu.stop:
        stop = await _decide(menu.stop, YES if name is None else NO, gold, decider)
        stop.needs = needs if stop.choice == NO else []
        decisions.append(stop)
    # Both models' arguments can be compared only for a tool that was right to call.
    if name in menu.tools and gold.get(TOOL, name) == name and gold.get(STOP) != YES:
        decisions += await _argument_decisions(menu, menu.tools[name], arguments, gold, decider)
    return decisions


async def _argument_decisions(
    menu: Menu, tool: Tool, written: str, gold: dict[str, str], decider: Decider
) -> list[Decision]:
    arguments, decisions = parse_arguments(written), []
    for argument in tool.arguments:
        if len(argument.question.options) > 1:
            taken = None if arguments is None else argument.option_in(arguments)
            decision = await _decide(argument.question, taken, gold, decider)
            decision.needs = _needs(menu, tool)
            decisions.append(decision)
    return decisions


def _needs(menu: Menu, tool: Tool) -> list[str]:
    return sorted(question.point for question in menu.questions(tool)) if tool.listed else []


async def _decide(
    question: Question, llm_choice: str | None, gold: dict[str, str], decider: Decider
) -> Decision:
    decision = Decision(question.point, len(question.options), llm_choice, gold.get(question.point))
    try:
        belief = await decider.believe(question)
    except NoConfidence as problem:
        decision.problem = str(problem)
    else:
        decision.choice, decision.confidence = belief.option, belief.confidence
        decision.covered = belief.covered
    return decision
