"""The [teacher] table of the config."""

from typing import Literal

from pydantic import Field

from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.jsontext import digest

# Raise this when the prompt's wording changes: every user's windows are then asked for again.
PROMPT_VERSION = 1

Format = Literal["json_schema", "json_object", "none"]


class Marker(Endpoint):
    """A model that marks handoff windows."""

    instructions: str = Field("", max_length=20_000)  # the user's own guidance, added to ours
    context_tokens: int = Field(16_000, ge=1024)  # the prompt is shortened to fit
    response_format: Format | Literal["auto"] = "auto"

    @property
    def version(self) -> str:
        """The identity of the model, its sampling and its prompt."""
        return digest(super().version, PROMPT_VERSION, self.instructions.strip())[:12]


class Teacher(Marker):
    second: Marker | None = None  # whom `audit --second-opinion` asks in the teacher's place
