"""Typed choices: a question with listed options, how an LLM is asked it, and what it answered."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from switchpoint.schemas.errors import UserError
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.messages import Message, answer_of, text_of, written_action

YES, NO = "yes", "no"
MAX_OPTIONS = 2000
_QUOTES = " `'\"*"
_COMPARED_CHARS = 200


@dataclass(frozen=True)
class Question:
    """One choice at a decision point. `hints` describe options to the decision model."""

    point: str
    text: str
    options: tuple[str, ...]
    hints: Mapping[str, str] = field(default_factory=dict)


def typed_question(point: str, options: Iterable[str], text: str | None = None) -> Question:
    """The question of `model.choose`, checked. An option that is listed twice counts once."""
    if not isinstance(point, str) or not point.strip():
        raise UserError(f"a decision point needs a name, not {point!r:.60}")
    if isinstance(options, str):
        raise UserError(f"choose({point!r}): options must be a list of strings, not one string")
    listed = list(options)
    if not all(isinstance(option, str) for option in listed):
        raise UserError(f"choose({point!r}): every option must be a string")
    if isinstance(options, set | frozenset):
        listed.sort()  # a set's order changes between processes, which would defeat replay
    if not 1 <= len(listed) <= MAX_OPTIONS:
        raise UserError(f"choose({point!r}): give 1 to {MAX_OPTIONS} options, not {len(listed)}")
    return Question(point, text or f"Choose the {point}.", tuple(dict.fromkeys(listed)))


def spans_in(messages: Sequence[Message], pattern: str | re.Pattern[str]) -> list[str]:
    """The distinct matches of `pattern` in the conversation, or of its group if it has one."""
    compiled = re.compile(pattern)
    group = min(compiled.groups, 1)
    found = (match[group] for m in messages for match in compiled.finditer(text_of(m)))
    return list(dict.fromkeys(span for span in found if span))


def note_of(question: Question) -> Json:
    """The question as it is stored with its step."""
    return {"point": question.point, "text": question.text, "options": list(question.options)}


def question_in(note: object) -> Question | None:
    """The typed choice in a request's note. A note may come over HTTP, so it can be anything."""
    choice = note.get("choice") if isinstance(note, dict) else None
    if choice is None:
        return None
    if not isinstance(choice, dict) or not isinstance(choice.get("options"), list):
        raise UserError("a typed choice needs a point and a list of options")
    return typed_question(choice.get("point", ""), choice["options"], str(choice.get("text") or ""))


def gold_in(note: object) -> Json:
    gold = note.get("gold") if isinstance(note, dict) else None
    return gold if isinstance(gold, dict) else {}


def with_question(messages: Sequence[Message], question: Question) -> list[Message]:
    """The LLM's request. It joins a last user turn, as some templates refuse two in a row."""
    prompt = _prompt(question)
    if messages and messages[-1].get("role") == "user":
        *earlier, last = messages
        if isinstance(last.get("content"), str):
            return [*earlier, {**last, "content": f"{last['content']}\n\n{prompt}"}]
    return [*messages, {"role": "user", "content": prompt}]


def without_question(messages: Sequence[Message], question: Question) -> list[Message]:
    """The conversation that `with_question` was given."""
    prompt = _prompt(question)
    if not messages or not text_of(messages[-1]).endswith(prompt):
        return list(messages)
    rest = text_of(messages[-1]).removesuffix(prompt).removesuffix("\n\n")
    return [*messages[:-1], {**messages[-1], "content": rest}] if rest else list(messages[:-1])


def _prompt(question: Question) -> str:
    listed = "\n".join(f"- {option}" for option in question.options)
    return f"{question.text} The options are:\n{listed}\nReply with one option, exactly as written."


def option_in(reply: Message, options: Sequence[str]) -> str | None:
    """The option that a reply names, or None if it names none or several."""
    answer = answer_of(reply)
    for verbatim in (answer, answer.strip()):
        if verbatim in options:
            return verbatim
    by_spelling = {_fold(option): option for option in reversed(options) if _fold(option)}
    lines = answer.strip().splitlines() or [""]
    for text in (answer, written_action(reply)):
        if _fold(text) in by_spelling:
            return by_spelling[_fold(text)]
    alone = {by_spelling[_fold(line)] for line in lines if _fold(line) in by_spelling}
    named = alone or {by_spelling[name] for name in _mentioned(_fold(answer), by_spelling)}
    return named.pop() if len(named) == 1 else None


def nearest_option(reply: Message, options: Sequence[str]) -> str:
    """The fallback for a reply that names no option: the one that is spelled most like it."""
    matcher = difflib.SequenceMatcher(b=_fold(written_action(reply))[:_COMPARED_CHARS])

    def likeness(option: str) -> float:
        matcher.set_seq1(_fold(option)[:_COMPARED_CHARS])
        return matcher.ratio()

    return max(options, key=likeness)


def _mentioned(text: str, names: Iterable[str]) -> list[str]:
    """The names that stand in the text as whole words, and not only inside a longer name."""
    found = []
    for name in sorted((name for name in names if name in text), key=len, reverse=True):
        text, count = re.subn(rf"(?<!\w){re.escape(name)}(?!\w)", "\0", text)
        if count:
            found.append(name)
    return found


def _fold(text: str) -> str:
    folded = " ".join(text.split()).casefold().removeprefix("- ")
    return folded.lstrip(_QUOTES).rstrip(_QUOTES + ".")
