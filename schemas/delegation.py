"""The [delegation] section of switchpoint.toml."""

from typing import Annotated, Literal

from pydantic import Field

from switchpoint.schemas.cascade import Asking

ThresholdRule = Literal["safe", "paper"]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Delegation(Asking):
    """How the decision model is asked, and how its thresholds are fitted."""

    rule: ThresholdRule = "safe"
    risk: float = Field(
        0.05, gt=0, lt=0.5, description="The accepted chance of delegating a point at a loss."
    )
    task_worth: Amount | None = Field(
        None, description="W, in the prices' unit. By default, ten of Strong's episodes."
    )
    error_cost: dict[str, Amount] = Field({}, description="V by point, in place of its estimate.")

    @property
    def asking(self) -> Asking:
        return Asking(**self.model_dump(include=set(Asking.model_fields)))
