"""Read a file or folder of logs, whatever their formats."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

from switchpoint.rollouts.importers import atif, chat, inspect_log, intercode, mini_swe, mint, tau2
from switchpoint.rollouts.importers.files import DAMAGE, documents, log_files
from switchpoint.rollouts.importers.run import Reading, Run, Runs, Source
from switchpoint.schemas.errors import UserError


class Format(Protocol):
    """A module that reads one format."""

    def matches(self, document: Any, source: Source) -> bool: ...

    def runs(self, document: Any, source: Source) -> Runs: ...


# Tried in order: the formats that declare themselves come before plain messages.
FORMATS: Mapping[str, Format] = {
    "atif": atif,
    "mini-swe-agent": mini_swe,
    "inspect": inspect_log,
    "tau2": tau2,
    "mint": mint,
    "intercode": intercode,
    "messages": chat,
}
# What a document of the wrong shape makes a reader raise.
_MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)


@dataclass(frozen=True, slots=True)
class Found:
    """A run and where it was read."""

    place: str
    format: str
    run: Run


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A row or file that should have been a run."""

    place: str
    cause: str


def read_logs(path: Path, reading: Reading) -> Iterator[Found | Unreadable]:
    """Stream every run under `path`. Memory holds one document at a time."""
    if unknown := set(reading.fields) - set(chat.FIELDS):
        raise UserError(f"--field {min(unknown)}: expected one of {', '.join(chat.FIELDS)}")
    files = log_files(path)
    reports = cache(partial(mini_swe.read_reports, files))
    for file in files:
        try:
            yield from _read_file(Source(file, reading, reports), in_folder=file != path)
        except (*DAMAGE, *_MISSHAPEN) as error:
            yield Unreadable(str(file), _cause(error))


def _read_file(source: Source, in_folder: bool) -> Iterator[Found | Unreadable]:
    for line, parse in documents(source.path):
        place = _join(str(source.path), line)
        try:
            document = parse()
            name = _recognise(document, source)
            # Reports and settings lie among a folder's logs; they are not damaged runs.
            if name is None and in_folder and not line:
                continue
            yield from _read_document(document, name or "messages", place, source)
        except (*DAMAGE, *_MISSHAPEN) as error:
            yield Unreadable(place, _cause(error))


def _recognise(document: Any, source: Source) -> str | None:
    names = ["messages"] if "messages" in source.reading.fields else FORMATS
    return next((name for name in names if FORMATS[name].matches(document, source)), None)


def _read_document(
    document: Any, name: str, place: str, source: Source
) -> Iterator[Found | Unreadable]:
    for label, build in FORMATS[name].runs(document, source):
        try:
            run = _checked(build())
        except _MISSHAPEN as error:
            yield Unreadable(_join(place, label), _cause(error))
        else:
            yield Found(_join(place, label), name, run)


def _checked(run: Run) -> Run:
    if not isinstance(run.model, str | None) or not isinstance(run.task_id, str | None):
        raise ValueError("its model or task is not named by text")
    if not run.task_id and not run.prompt.strip():
        raise ValueError("it has neither a task id nor a prompt")
    return run


def _join(place: str, within: str) -> str:
    return f"{place}, {within}" if within else place


def _cause(error: BaseException) -> str:
    if isinstance(error, KeyError):
        return f"the field {error} is missing"
    if isinstance(error, TypeError | AttributeError):
        return f"a field has an unexpected type ({error})"
    return str(error)
