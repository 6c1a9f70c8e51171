"""The decision points of a tool-calling request: whether to stop, which tool, listed arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from switchpoint.policy.choices import MAX_OPTIONS, NO, YES, Question
from switchpoint.schemas import jsontext
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message

STOP, TOOL = "stop", "tool"
LEFT_OUT = "(leave it out)"

_STOP = Question(STOP, "Is it time to stop calling tools and reply in text?", (YES, NO))
_MARK = "dlg"  # begins the id of a delegated call
_MAX_NESTING = 8
_SMALL_TYPES: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
# A schema with one of these allows arguments, or forbids combinations, that `properties` hides.
_OPEN_ENDED = ("$ref", "anyOf", "oneOf", "allOf", "if", "patternProperties", "dependentRequired")


@dataclass(frozen=True)
class Argument:
    """An argument whose values can be listed. `values` maps each option to its JSON value."""

    name: str
    question: Question
    values: dict[str, Any]

    def option_in(self, arguments: Json) -> str:
        """The option that a call took, which may be none of the listed ones."""
        if self.name not in arguments:
            return LEFT_OUT
        written = jsontext.dumps(arguments[self.name])
        same = (option for option, v in self.values.items() if jsontext.dumps(v) == written)
        return next(same, f"(unlisted) {written.decode()}")


@dataclass(frozen=True)
class Tool:
    name: str
    arguments: list[Argument]
    listed: bool  # it has no free-text argument, so a call to it can be made without the LLM

    def call(self, chosen: Mapping[str, str], request: Json) -> Message:
        """The assistant message that calls this tool, given an option for each point."""
        options = {
            a.name: (a, chosen.get(a.question.point, a.question.options[0])) for a in self.arguments
        }
        arguments = {name: a.values[o] for name, (a, o) in options.items() if o in a.values}
        function = {"name": self.name, "arguments": jsontext.dumps(arguments).decode()}
        # The same on replay, and nine alphanumerics, which the strictest servers ask for.
        identifier = _MARK + jsontext.digest(request["messages"], function)[:6]
        call = {"id": identifier, "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}


@dataclass(frozen=True)
class Menu:
    """What a request lets the model do. `stop` is None where it must call a tool."""

    stop: Question | None
    which: Question
    tools: dict[str, Tool]

    def questions(self, tool: Tool) -> list[Question]:
        """The decisions that make up one call to `tool`. A lone option is no decision."""
        asked = [self.which, *(argument.question for argument in tool.arguments), self.stop]
        return [question for question in asked if question and len(question.options) > 1]


def menu_of(request: Json) -> Menu | None:
    """The request's decision points; None unless it offers plain function tools for one reply."""
    offered, choice = request.get("tools"), request.get("tool_choice") or "auto"
    if not offered or not isinstance(offered, list) or request.get("n") not in (None, 1):
        return None
    functions = [_table(_table(tool).get("function")) for tool in offered]
    if not all(isinstance(function.get("name"), str) for function in functions):
        return None
    if choice not in ("auto", "required"):
        forced = _table(_table(choice).get("function")).get("name")
        functions = [function for function in functions if function["name"] == forced]
    if not 1 <= len(functions) <= MAX_OPTIONS:
        return None
    hints = {function["name"]: str(function.get("description") or "") for function in functions}
    which = Question(TOOL, "Which tool should be called next?", tuple(hints), hints)
    tools = {function["name"]: _tool(function) for function in functions}
    return Menu(_STOP if choice == "auto" else None, which, tools)


def adopt(messages: Sequence[Message], llm: Endpoint) -> list[Message]:
    """The history, with the fields that `llm` demands of foreign turns on its delegated calls."""

    def adopted(message: Message) -> Message:
        calls = message.get("tool_calls")
        if not calls or not str(calls[0].get("id")).startswith(_MARK):
            return message
        return llm.foreign_turn | message | {"tool_calls": [llm.foreign_tool_call | calls[0]]}

    return list(map(adopted, messages))


def option_for(value: object) -> str:
    """How a value of an argument is spelled as an option."""
    return value if isinstance(value, str) else jsontext.dumps(value).decode()


def _tool(function: Json) -> Tool:
    schema = _table(function.get("parameters"))
    properties, required = _table(schema.get("properties")), schema.get("required")
    required = required if isinstance(required, list) else []
    arguments = [
        _argument(function["name"], name, _table(field), values, name in required)
        for name, field in properties.items()
        if (values := _values(field, schema)) and len(values) < MAX_OPTIONS
    ]
    closed = not schema.get("additionalProperties") and not any(k in schema for k in _OPEN_ENDED)
    declared = all(isinstance(name, str) and name in properties for name in required)
    listed = closed and declared and len(arguments) == len(properties)
    return Tool(function["name"], arguments, listed)


def _argument(tool: str, name: str, field: Json, values: list[Any], required: bool) -> Argument:
    by_option = {option_for(value): value for value in values}
    text = f"The tool {tool} is called next. What should its argument {name} be?"
    if description := field.get("description"):
        text += f" ({description})"
    options = tuple(by_option) if required else (*by_option, LEFT_OUT)
    return Argument(name, Question(f"{tool}.{name}", text, options), by_option)


def _values(field: Any, root: Json, depth: int = 0) -> list[Any] | None:
    """Every value that a JSON schema allows, or None if they cannot be listed."""
    if not isinstance(field, dict) or depth > _MAX_NESTING:
        return None
    if "const" in field:
        return [field["const"]]
    if isinstance(field.get("enum"), list):
        return list(field["enum"])
    if isinstance(field.get("$ref"), str):  # pydantic writes an Enum this way
        target = root
        for part in field["$ref"].removeprefix("#/").split("/"):
            target = _table(target.get(part))
        # Without the root, a reference cannot lead back to itself.
        return _values(target, {}, depth + 1)
    values: list[Any] = []
    for branch in _branches(field):
        if (allowed := _values(branch, root, depth + 1)) is None:
            return None
        values += allowed
    return values or _SMALL_TYPES.get(str(field.get("type")))


def _branches(field: Json) -> list[Any]:
    if isinstance(field.get("type"), list):
        return [{"type": kind} for kind in field["type"]]
    branches = field.get("anyOf") or field.get("oneOf")
    if isinstance(branches, list):
        return branches
    wrapped = field.get("allOf")
    return wrapped if isinstance(wrapped, list) and len(wrapped) == 1 else []


def _table(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
