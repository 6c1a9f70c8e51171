"""What the model reads and how its replies are read. All of it is short, for tiny models."""

import re
from typing import Any

from switchpoint.agents.sql.tables import Example, Result, Tables
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.messages import Message

INSTRUCTIONS = (
    "Answer questions with DuckDB SQL. Write one query. "
    "When you see its result, write Answer: and the value."
)
REMINDER = "Error: write one SELECT query, or Answer: and the value."
MAX_RESULT_CHARS = 4000

_ANSWER = re.compile(r"\banswer[ *]*:(?:[\s*]|```\w*)*", re.IGNORECASE)
_QUERY = re.compile(
    r"(?:^[ \t]*(?i:select|with\s+\w+\s+as)|\bWITH|\bSELECT|^FROM)\b"
    r".*?(?=```|^[ \t*]*(?i:result|answer)\b[ *]*:|;[ \t]*$|\Z)",
    re.DOTALL | re.MULTILINE,
)


async def opening(tables: Tables, example: Example | None) -> list[Message]:
    """The instructions, the tables and one worked example, whose result is computed here."""
    example = example or _default_example(tables.columns)
    result = await tables.query(example.query)
    if result.error:
        raise UserError(f"agent_options.example.query: {result.error}")
    described = [
        f"Table {table}: {', '.join(map(_describe, columns))}"
        for table, columns in tables.columns.items()
    ]
    return [
        {"role": "system", "content": "\n".join([INSTRUCTIONS, *described])},
        {"role": "user", "content": example.question},
        {"role": "assistant", "content": example.query},
        {"role": "user", "content": observation(result)},
        {"role": "assistant", "content": f"Answer: {_values(result)}"},
    ]


def read_reply(text: str) -> tuple[str | None, str | None]:
    """(query, answer), at most one of them set. An answer after a query is a guess: ignored.

    The answer is the rest of its line, or all the lines below a bare `Answer:`.
    """
    query, answer = _QUERY.search(text), _ANSWER.search(text)
    if query and not (answer and answer.end() < query.start()):
        return query[0].strip(), None
    if answer is None:
        return None, None
    rest = text[answer.end() :].strip()
    return None, rest if answer[0].endswith("\n") else rest.partition("\n")[0]


def observation(result: Result) -> str:
    if result.error:
        return f"Error: {result.error}\nWrite a corrected query."
    return f"Result: {_values(result)[:MAX_RESULT_CHARS]}" + (" (and more)" if result.more else "")


def _values(result: Result) -> str:
    return "; ".join(", ".join(map(_cell, row)) for row in result.rows) or "no rows"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 0.1 else str(round(value, 2)).removesuffix(".0")
    return "NULL" if value is None else str(value)


def _describe(column: dict[str, Any]) -> str:
    """A number goes by its name alone; other columns show their few values, or their type."""
    name = column["name"]
    if column["values"]:
        return f"{name} ({', '.join(map(_literal, column['values']))})"
    numeric = re.search("INT|DOUBLE|FLOAT|DECIMAL", column["type"])
    return name if numeric else f"{name} ({column['type'].lower()})"


def _default_example(columns: dict[str, list[dict[str, Any]]]) -> Example:
    table, first = next(iter(columns.items()))
    count = f"SELECT COUNT(*) FROM {table}"
    column = next((column for column in first if column["values"]), None)
    if column is None:
        return Example(question=f"How many rows does {table} have?", query=count)
    name, value = column["name"], column["values"][0]
    return Example(
        question=f"How many rows of {table} have the {name} {value}?",
        query=f"{count} WHERE {name} = {_literal(value)}",
    )


def _literal(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"
