import math

import pytest

from switchpoint.schemas.text import figure


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (11_437.0, "11,400"),
        (0.0000123456, "0.0000123"),
        (-2.5, "-2.5"),
        (0.0, "0"),
        (1e-30, "1e-30"),
        (math.inf, "inf"),
        (math.nan, "nan"),
    ],
)
def test_money_is_written_without_an_exponent(value, shown):
    assert figure(value, 3) == shown
