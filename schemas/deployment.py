"""The [deployment] and [evaluate] tables of the config."""

from typing import Literal

from pydantic import Field

from switchpoint.schemas.endpoint import Section

Style = Literal["raw", "trimmed", "restart"]


class Deployment(Section):
    """What production can do. No policy that needs more is selected."""

    # Listing `restart` declares that running the agent twice on one task is safe in production.
    styles: tuple[Style, ...] = ("raw", "trimmed")
    signals: tuple[str, ...] | None = None  # the diagnostics that production has; unset: all
    features: bool = True  # whether production knows each task's features


class Evaluation(Section):
    """How candidates are compared."""

    margin: float = Field(0.03, gt=0, lt=1)  # the loss of success that is accepted
    min_saving: float = Field(0.05, ge=0, lt=1)  # a smaller share of Strong's cost is not worth it
    training_forks: int = Field(2000, ge=0)  # for the stopping rule; at most one a training pair
    step_deferral: bool = False  # also run the paper's step deferral, which must run live
