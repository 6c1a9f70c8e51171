"""Whether a written answer gives the expected values."""

import math
import re
from collections.abc import Sequence

TWO_DECIMALS = 0.005 + 1e-9
SMALL_NUMBER_SHARE = 0.05  # two decimals say too little about 0.003
_GROUPED = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")


def is_right(answer: str, expected: Sequence[object]) -> bool:
    """Several values may come in any order, separated by commas, semicolons or lines."""
    if len(expected) == 1:
        return _same(answer, expected[0])
    given = _parts(answer)
    wanted = [part for value in expected for part in _parts(str(value))]
    for value in wanted:
        match = next((part for part in given if _same(part, value)), None)
        if match is None:
            return False
        given.remove(match)
    return not given


def _parts(text: str) -> list[str]:
    return [part for part in re.split(r"[,;\n]", text) if part.strip()]


def _same(text: str, value: object) -> bool:
    given, wanted = _plain(text), _plain(str(value))
    if given == wanted:
        return True
    gap = abs(_number(given) - (number := _number(wanted)))
    return math.isfinite(gap) and gap <= min(TWO_DECIMALS, SMALL_NUMBER_SHARE * abs(number))


def _plain(text: str) -> str:
    plain = " ".join(text.split()).removesuffix(".").strip("'\"`* ").casefold()
    return "null" if plain == "none" else plain


def _number(text: str) -> float:
    """NaN, which equals nothing, unless the text is a number."""
    try:
        return float(text.replace(",", "") if _GROUPED.fullmatch(text) else text)
    except ValueError:
        return math.nan
