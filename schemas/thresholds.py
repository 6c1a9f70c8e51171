"""Fitted delegation thresholds, as `thresholds` prints and stores them."""

from pydantic import BaseModel

from switchpoint.schemas.cascade import Asking, Llm
from switchpoint.schemas.delegation import ThresholdRule

THRESHOLDS = "thresholds.json"


class Bin(BaseModel):
    """The decisions in one band of confidence."""

    lowest: float
    confidence: float  # the mean
    decisions: int
    accuracy: float
    llm_accuracy: float
    advantage: float  # accuracy - llm_accuracy + ΔC/V


class Threshold(BaseModel):
    """What a rule makes of one point. With no threshold the point stays with the LLM."""

    threshold: float | None = None
    reason: str
    more_tasks: int | None = None  # that might qualify it, if they look like the present ones
    coverage: float = 0.0  # the share of the decisions that clear the threshold
    accuracy: float | None = None  # of those decisions
    bins: list[Bin] = []


class Point(Threshold):
    """A decision point in front of one LLM."""

    point: str
    llm: Llm | None = None  # unknown for a file of decisions
    decisions: int  # those with a confidence that the cascade could act on
    saving: float  # ΔC
    error_cost: float | None  # V; unknown without prices
    # An estimate from the shadow run, net of the decision model's own calls.
    saving_per_task: float | None = None
    # The sets of points, this one among them, that together take one LLM call.
    calls: list[list[str]] = []


class Thresholds(BaseModel):
    rule: ThresholdRule
    decider: str | None = None
    version: str | None = None  # of the shadow run
    asking: Asking = Asking()
    task_worth: float | None = None
    points: list[Point]
