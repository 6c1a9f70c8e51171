"""The fitted handoff model, as saved in model.json."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

INTERCEPT = "intercept"
KINDS = ("cure", "interval", "right", "incidence_only")


class Column(BaseModel):
    """One number that the model reads from a task's features."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    """Its key in `gamma` and `beta`."""
    feature: str
    kind: Literal["number", "level", "missing"]
    """The feature's value (a flag is 0 or 1); whether it equals `level`; whether it is absent."""
    level: str | None = None
    fill: float = 0.0
    """What stands in for a missing value: the column's mean over the training tasks."""


class StandardErrors(BaseModel):
    """Null where an estimate lies at a boundary or the records do not determine it."""

    w: dict[str, float | None] = {}
    gamma: dict[str, float | None] = {}
    beta: dict[str, float | None] = {}
    s: float | None = None
    clustered: bool = False
    """True for sandwich errors by task or group, false for the inverse information."""


class Convergence(BaseModel):
    """How the optimiser fared."""

    converged: bool
    iterations: int
    gradient: float
    """The largest component of the gradient at the end, for each unit of record weight."""
    starts: int
    starts_agreeing: int
    """Starts that reached the best optimum found."""


class Model(BaseModel):
    """q = logistic(gamma·[1, x]) · Φ((log(w·U) − beta·[1, x]) / s), on the features' own scale."""

    model_config = ConfigDict(allow_inf_nan=False)

    format: Literal[1] = 1
    w: dict[str, float]
    gamma: dict[str, float]
    beta: dict[str, float]
    s: float = Field(gt=0)
    columns: list[Column] = []
    """How a task's features become x: see `policy.features.encode`."""
    standard_errors: StandardErrors = StandardErrors()
    convergence: Convergence | None = None
    log_likelihood: float | None = None
    """Summed over the weighted records, without the penalty."""
    penalty: float = 1.0
    records: dict[str, int] = {}
    """The number of records of each kind."""
    snapshot: str | None = None
    """The training set; null for a fit on a file."""
    logprob_scope: str | None = None
    """The tokens that `uncertainty` was measured on; a value from any other scope is missing."""
    warnings: list[str] = []
