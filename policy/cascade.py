"""The cascade: the decision model takes a step when it is sure of every choice in it.

One unsure choice needs the LLM's call anyway, so the LLM then decides the whole step.
"""

from collections.abc import Mapping

from switchpoint.policy.choices import NO, Question, question_in, without_question
from switchpoint.policy.confidence import Ask, Decider, NoConfidence, only_text, transcript
from switchpoint.policy.toolcalls import STOP, TOOL, Menu, menu_of
from switchpoint.schemas.cascade import Asking
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message


def decision_points(request: Json, note: Json | None) -> Question | Menu | None:
    """What a request asks that the decision model could answer."""
    if not only_text(request["messages"]):
        return None
    return question_in(note) or menu_of(request)


def decider_for(request: Json, points: Question | Menu, asking: Asking, ask: Ask) -> Decider:
    messages = request["messages"]
    if isinstance(points, Question):
        messages = without_question(messages, points)
    return Decider(ask, asking, transcript(messages, asking.context_chars))


async def delegated_reply(
    request: Json, note: Json | None, thresholds: Mapping[str, float], asking: Asking, ask: Ask
) -> Message | None:
    """The decision model's reply in the LLM's place, or None if the step stays with the LLM."""
    points = decision_points(request, note) if thresholds else None
    if points is None:
        return None
    decider = decider_for(request, points, asking, ask)
    if isinstance(points, Menu):
        return await _tool_call(request, points, thresholds, decider)
    option = await _sure_option(points, thresholds, decider)
    return None if option is None else {"role": "assistant", "content": option}


async def _tool_call(
    request: Json, menu: Menu, thresholds: Mapping[str, float], decider: Decider
) -> Message | None:
    delegable = {
        name: questions
        for name, tool in menu.tools.items()
        if tool.listed
        and (questions := menu.questions(tool))
        and all(question.point in thresholds for question in questions)
    }
    if not delegable:
        return None
    name = await _sure_option(menu.which, thresholds, decider)
    if name is None or name not in delegable:
        return None
    chosen = {TOOL: name}
    for question in delegable[name]:
        if question is not menu.which:
            if (option := await _sure_option(question, thresholds, decider)) is None:
                return None
            chosen[question.point] = option
    # After a stop comes a reply in free text, which only the LLM can write.
    return menu.tools[name].call(chosen, request) if chosen.get(STOP, NO) == NO else None


async def _sure_option(
    question: Question, thresholds: Mapping[str, float], decider: Decider
) -> str | None:
    if len(question.options) == 1:
        return question.options[0]
    if question.point not in thresholds:
        return None
    try:
        belief = await decider.believe(question)
    except NoConfidence:
        return None
    return belief.option if belief.confidence >= thresholds[question.point] else None
