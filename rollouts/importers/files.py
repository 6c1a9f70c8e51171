"""Log files as streams of JSON documents: whole files, JSON lines and Inspect's archives."""

import gzip
import json
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedIOBase
from itertools import count
from pathlib import Path
from typing import IO, Any

from switchpoint.schemas.errors import UserError

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

MAX_DOCUMENT = 512 * 2**20  # bytes of one JSON file, line or archived sample
DAMAGE = (OSError, EOFError, zlib.error, ZstdError, zipfile.BadZipFile, NotImplementedError)
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".eval")

# The place of each document in its file and a function that parses it, so that one fails alone.
Documents = Iterator[tuple[str, Callable[[], Any]]]


def log_files(path: Path) -> list[Path]:
    """The file itself, or the log files anywhere under the folder, in a fixed order."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise UserError(f"{path}: no such file or folder")
    found = sorted(
        file
        for file in path.rglob("*")
        if _suffix(file) in _SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.is_file()
    )
    if not found:
        raise UserError(f"{path}: no {', '.join(_SUFFIXES)} file in this folder")
    return found


def documents(path: Path) -> Documents:
    """Stream a file's documents. A file that cannot be read to its end raises one of `DAMAGE`."""
    if _suffix(path) == ".eval":
        yield from _samples(path)
    elif _has_lines(path):
        yield from _lines(path)
    else:
        yield "", partial(read_json, path)


def read_json(path: Path) -> Any:
    """A whole file's document; raises ValueError with the cause."""
    try:
        with _open(path) as file:
            return _parse(_read(file))
    except DAMAGE as error:
        raise ValueError(f"{path.name} cannot be read ({error})") from None


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _open(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _read(file: BufferedIOBase | IO[bytes]) -> bytearray:
    data = bytearray()
    while len(data) <= MAX_DOCUMENT and (piece := file.read(2**20)):
        data += piece
    return data


def _parse(data: bytes | bytearray) -> Any:
    if len(data) > MAX_DOCUMENT:
        raise ValueError(f"over {MAX_DOCUMENT >> 20} MiB in one document; write one run a line")
    try:
        # Not orjson: Python's harnesses write NaN and lone surrogates, which it refuses.
        return json.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"not UTF-8 at byte {error.start}; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if error.lineno > 1 else ""
        raise ValueError(f"not JSON ({error.msg} at {line}column {error.colno})") from None
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _has_lines(path: Path) -> bool:
    """Whether each line is a document. Both layouts turn up under both suffixes."""
    with _open(path) as file:
        lines = filter(None, (line.strip() for line in _raw_lines(file)))
        first, second = next(lines, b"").removeprefix(b"\xef\xbb\xbf"), next(lines, b"")
    if _suffix(path) in (".jsonl", ".ndjson"):
        return first != b"{" and not (first.startswith(b"[") and not first.endswith(b"]"))
    return first.startswith(b"{") and first.endswith(b"}") and second.startswith(b"{")


def _raw_lines(file: BufferedIOBase) -> Iterator[bytes]:
    while line := file.readline(MAX_DOCUMENT + 1):
        if len(line) > MAX_DOCUMENT:
            raise OSError(f"a line is over {MAX_DOCUMENT >> 20} MiB; write one run a line")
        yield line


def _lines(path: Path) -> Documents:
    with _open(path) as file:
        for number, line in zip(count(1), _raw_lines(file)):
            if not line.isspace():
                yield f"line {number}", partial(_parse, line.rstrip())


def _samples(path: Path) -> Documents:
    with zipfile.ZipFile(path) as archive:

        def member(name: str) -> Any:
            with archive.open(name) as file:
                return _parse(_read(file))

        def with_header(name: str) -> Any:
            return {"eval": header["eval"], "samples": [member(name)]}

        # A sample that was written again keeps its name, and the archive opens the later one.
        names = dict.fromkeys(archive.namelist())
        # An evaluation that never finished has only the journal's copy of the header.
        start = next((name for name in ("header.json", "_journal/start.json") if name in names), "")
        if not start:
            raise OSError("the archive has no Inspect header")
        header = member(start)
        for name in names:
            if name.startswith("samples/") and name.endswith(".json"):
                yield name, partial(with_header, name)
