"""The part of policy.json that says which choices the decision model may take."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Llm = Literal["cheap", "strong"]
Confidence = Annotated[float, Field(ge=0, le=1)]


class Asking(BaseModel):
    """How a question is put to the decision model. Thresholds hold only for one way of asking."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    orders: int = Field(1, ge=1, le=20, description="Option orders to average over; a call each.")
    top_logprobs: int = Field(
        20, ge=2, le=20, description="Alternatives, and options, in one call."
    )
    context_chars: int = Field(12_000, ge=200, description="Longer histories lose their middle.")
    min_coverage: float = Field(
        0.1, gt=0, le=1, description="With less probability on the labels there is no confidence."
    )


class Cascade(BaseModel):
    """A threshold for each delegated decision point, by the LLM that would otherwise decide.

    The two LLMs differ in price and accuracy, so each has its own thresholds. A point that is
    not listed stays with the LLM.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    decider: str = Field(description="The model whose confidence the thresholds were fitted on.")
    version: str | None = Field(None, description="Of that model, its sampling and the prompt.")
    asking: Asking = Asking()
    thresholds: dict[Llm, dict[str, Confidence]]

    @property
    def points(self) -> list[str]:
        return sorted({point for by_point in self.thresholds.values() for point in by_point})
