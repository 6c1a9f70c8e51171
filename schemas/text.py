"""Other people's text, and numbers, made fit to show."""

import math
import re
from decimal import Decimal

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def safe(text: object) -> str:
    """The text with its control characters spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def figure(value: float, digits: int = 4) -> str:
    """That many significant digits. Only what is far too small to be money gets an exponent."""
    rounded = f"{value:.{digits}g}"
    return f"{Decimal(rounded):,f}" if 1e-9 <= abs(value) < math.inf else rounded
