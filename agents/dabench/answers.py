"""DABench's answer rule."""

import re
from collections.abc import Mapping

from switchpoint.schemas.task import Outcome

TOLERANCE = 1e-6
_VALUE = re.compile(r"@(\w+)\[([^\]\n]{0,2000})\]")


def values_in(text: str) -> dict[str, str]:
    """Each `@name[value]`. A repeated name keeps its last value."""
    return dict(_VALUE.findall(text))


def grade(answer: str, labels: Mapping[str, str]) -> Outcome:
    """A question is right if all its values are; the score is the share that are."""
    given = values_in(answer)
    right = [name in given and _equal(given[name], label) for name, label in labels.items()]
    return Outcome(all(right), score=sum(right) / len(right), details={"answers": given})


def _equal(value: str, label: str) -> bool:
    try:
        return value == label or abs(float(value) - float(label)) < TOLERANCE
    except ValueError:
        return False
