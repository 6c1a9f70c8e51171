"""Reading OpenAI chat messages: their text, reasoning, action and observation."""

import re
from collections.abc import Sequence
from typing import Any

import orjson

from switchpoint.schemas import jsontext

Message = dict[str, Any]

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
_DEEPEST = 200
_ACTION_MARK = re.compile(r"^[ \t*]*Action\b[ \d*]*:", re.IGNORECASE | re.MULTILINE)


def text_of(message: Message) -> str:
    """The content as text, whether it is a string, a list of parts or null."""
    content = message.get("content")
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(_part_text(part) for part in content)
    return "" if content is None else jsontext.dumps(content).decode()


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return str(part)
    text = part.get("text")
    return text if isinstance(text, str) else f"[{part.get('type')}]"


def split_thinking(text: str) -> tuple[str, str]:
    """(reasoning, answer) of content with think tags. The opening tag may be in the prompt."""
    thought, closed, answer = text.partition("</think>")
    if closed:
        return thought.replace("<think>", "", 1).strip(), answer.lstrip()
    if "<think>" in text[:20] and text.lstrip().startswith("<think>"):
        return text.replace("<think>", "", 1).strip(), ""
    return "", text


def answer_of(message: Message) -> str:
    """The content without its reasoning."""
    return split_thinking(text_of(message))[1]


def reasoning_of(message: Message) -> str | None:
    """The reasoning, from whichever field this server puts it in."""
    for name in REASONING_FIELDS:
        value = message.get(name)
        if isinstance(value, list):
            parts = (p.get("text") or p.get("summary") for p in value if isinstance(p, dict))
            value = "\n".join(part for part in parts if isinstance(part, str))
        if value and isinstance(value, str):
            return value
    return split_thinking(text_of(message))[0] or None


def calls_of(message: Message) -> list[tuple[str, str]]:
    """(name, arguments as written) of each tool call."""
    found = []
    for call in message.get("tool_calls") or ():
        function = call.get("function") or call.get("custom") or {}
        arguments = function.get("arguments", function.get("input")) or "{}"
        if not isinstance(arguments, str):
            arguments = jsontext.dumps(arguments).decode()
        found.append((function.get("name") or "", arguments))
    return found


def parse_arguments(arguments: str) -> dict[str, Any] | None:
    """A tool call's arguments, or None unless they are a JSON object."""
    try:
        value = jsontext.loads(arguments)
        if arguments.count("[") + arguments.count("{") > _DEEPEST:
            orjson.dumps([[[[value]]]])  # orjson reads deeper nesting than it writes
    except (ValueError, TypeError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def written_action(message: Message) -> str:
    """What a reply with no tool call does: its last code block or `Action:`, else all of it."""
    answer = answer_of(message)
    blocks = answer.split("```")
    if len(blocks) > 2:
        return blocks[-2 if len(blocks) % 2 else -3].strip()
    if ":" in answer and (marks := list(_ACTION_MARK.finditer(answer))):
        return answer[marks[-1].end() :].strip()
    return answer.strip()


def action_key(message: Message) -> str:
    """Equal for two replies that do the same, whatever their thoughts, ids and spacing."""
    if calls := calls_of(message):
        return jsontext.digest([(name, parse_arguments(text) or text) for name, text in calls])
    return " ".join(written_action(message).split())


def describe(message: Message) -> str:
    """A reply as people read it: its answer, then its tool calls."""
    lines = [f"{name}({arguments})" for name, arguments in calls_of(message)]
    answer = answer_of(message)
    return "\n".join([answer, *lines] if answer else lines)


def results_in(messages: Sequence[Message]) -> Sequence[Message]:
    """What follows the last assistant turn; the last message, for an agent that keeps none."""
    for index in range(len(messages) - 1, -1, -1):
        if messages[index].get("role") == "assistant":
            return messages[index + 1 :]
    return messages[-1:]


def observation_in(messages: Sequence[Message]) -> str:
    """What a request says came of the previous step."""
    return "\n".join([text_of(message) for message in results_in(messages)])


def reply_places(messages: Sequence[Message]) -> list[int]:
    """The indexes of the assistant's messages."""
    return [index for index, message in enumerate(messages) if message.get("role") == "assistant"]
