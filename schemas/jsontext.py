"""JSON as bytes, and the hashes that give content its identity."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import orjson

Json = dict[str, Any]

HASH_DIGITS = 24


def dumps(value: Any) -> bytes:
    """Encode compactly. Lone surrogates become U+FFFD and non-finite numbers become null."""
    try:
        return orjson.dumps(value, _plain)
    except orjson.JSONEncodeError:
        return orjson.dumps(_lenient(json.dumps(value, default=_plain, ensure_ascii=False)))


def dumps_each(values: Iterable[Any]) -> list[bytes]:
    """Encodings to keep. They are copies, as orjson leaves each in a buffer of 4 kB or more."""
    return [memoryview(dumps(value)).tobytes() for value in values]


def dumps_array(values: Sequence[Any]) -> bytes:
    """An array of just the bytes that `dumps` gives for each value."""
    try:
        return orjson.dumps(values, _plain)
    except orjson.JSONEncodeError:
        return b"[%b]" % b",".join(map(dumps, values))


def loads(data: bytes | str) -> Any:
    """Decode, accepting the NaN, -Infinity and lone surrogates that some servers send."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return _lenient(json.dumps(json.loads(data), ensure_ascii=False))


def fingerprint(*parts: bytes) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return hashed.hexdigest()[:HASH_DIGITS]


def digest(*parts: Any) -> str:
    """A hash of JSON values that does not depend on the order of their keys."""
    try:
        return fingerprint(orjson.dumps(parts, _plain, orjson.OPT_SORT_KEYS))
    except orjson.JSONEncodeError:
        return digest(*loads(dumps(parts)))


def _lenient(text: str) -> Any:
    valid = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return json.loads(valid, parse_constant=lambda _: None, parse_int=_integer)


def _integer(digits: str) -> int | float:
    """orjson writes no integer past 64 bits."""
    return int(digits) if len(digits) < 19 else float(digits)


def _plain(value: Any) -> Any:
    """Agents put the openai package's own message objects, and NumPy numbers, in their data."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_unset=True)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
