"""The diagnostics' weights in each fitted model, so that plain SQL can compute risk."""

from switchpoint.schemas.tables import Table

WEIGHTS = Table(
    "weights",
    {"snapshot": "VARCHAR", "diagnostic": "VARCHAR", "w": "DOUBLE", "standard_error": "DOUBLE"},
)

TABLES = (WEIGHTS,)
