"""Making one model's history acceptable to another's server. All of it is pure."""

from collections.abc import Sequence
from typing import Literal

from switchpoint.schemas import jsontext
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.messages import (
    Message,
    action_key,
    answer_of,
    calls_of,
    parse_arguments,
    reasoning_of,
    text_of,
)

Style = Literal["raw", "trimmed", "restart"]
Turn = list[Message]  # an assistant message and all that follows it, up to the next


def hand_over(
    messages: Sequence[Message], kept: int, style: Style, to: Endpoint, primer: int = 0
) -> list[Message]:
    """The request for `to`, given that Cheap wrote the `kept` turns after `primer` examples.

    Both styles drop fields that only Cheap's server knows and give tool calls short ids.
    `trimmed` also drops Cheap's reasoning, and exact repeats of an action with its observation.
    """
    opening, *turns = _turns(messages)
    foreign, own = turns[: primer + kept], turns[primer + kept :]
    if style == "trimmed":
        foreign = foreign[:primer] + _without_repeats(foreign[primer:])
    adapted = [_adapt(turn, n, style == "trimmed", to) for n, turn in enumerate(foreign)]
    return [message for turn in (opening, *adapted, *own) for message in turn]


def mend(messages: Sequence[Message]) -> list[Message]:
    """The history with broken tool arguments made valid, as servers refuse it otherwise."""
    opening, *turns = _turns(messages)
    return [message for turn in (opening, *map(_mended, turns)) for message in turn]


def is_broken(message: Message) -> bool:
    """Whether a function call of this message has arguments that are no JSON object."""
    calls = zip(message.get("tool_calls") or (), calls_of(message), strict=True)
    return any("function" in call and parse_arguments(text) is None for call, (_, text) in calls)


def _turns(messages: Sequence[Message]) -> list[Turn]:
    turns: list[Turn] = [[]]
    for message in messages:
        if message.get("role") == "assistant":
            turns.append([])
        turns[-1].append(message)
    return turns


def _without_repeats(turns: list[Turn]) -> list[Turn]:
    """Keep the last of each set of equal turns, so that the history ends in the present state."""
    keys = [(action_key(turn[0]), *map(text_of, turn[1:])) for turn in turns]
    last = {key: index for index, key in enumerate(keys)}
    return [turn for index, turn in enumerate(turns) if last[keys[index]] == index]


def _adapt(turn: Turn, number: int, trim: bool, to: Endpoint) -> Turn:
    said, *results = _mended(turn)
    thinking = trim and reasoning_of(said) is not None
    content = answer_of(said) if thinking else said.get("content")
    message: Message = {"role": "assistant", "content": content, **to.foreign_turn}
    if not trim:  # reasoning goes along only in a field that this server is known to take
        for field in ("reasoning_content", "reasoning"):
            if field in message and (reasoning := reasoning_of(said)):
                message[field] = reasoning
    ids: dict[object, list[str]] = {}
    calls = []
    for index, call in enumerate(said.get("tool_calls") or ()):
        short = f"h{number:05d}{index:03d}"  # nine letters and digits suit the strictest servers
        ids.setdefault(call.get("id"), []).append(short)
        kind = "custom" if "custom" in call else "function"
        body = {k: v for k, v in call[kind].items() if k in ("name", "arguments", "input")}
        calls.append({"id": short, "type": kind, kind: body, **to.foreign_tool_call})
    if calls:
        message["tool_calls"] = calls
    elif not content:
        message["content"] = "(no reply)"  # an empty assistant turn is refused by some servers
    return [message, *(_renamed(result, ids) for result in results)]


def _renamed(result: Message, ids: dict[object, list[str]]) -> Message:
    waiting = ids.get(result.get("tool_call_id")) if result.get("role") == "tool" else None
    return result | {"tool_call_id": waiting.pop(0)} if waiting else result


def _mended(turn: Turn) -> Turn:
    said, *results = turn
    if not is_broken(said):
        return turn
    answered = {result.get("tool_call_id") for result in results}
    calls, errors = [], []
    for call, (name, text) in zip(said["tool_calls"], calls_of(said), strict=True):
        if "function" in call and parse_arguments(text) is None:
            arguments = jsontext.dumps({"invalid_json": text}).decode()
            call = call | {"function": {"name": name, "arguments": arguments}}
            if call.get("id") not in answered:
                error = "Error: the arguments were not a JSON object."
                errors.append({"role": "tool", "tool_call_id": call.get("id"), "content": error})
        calls.append(call)
    return [said | {"tool_calls": calls}, *errors, *results]
