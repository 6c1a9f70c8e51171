"""Which versions in the lake are the current ones."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from switchpoint.schemas.config import Mode
from switchpoint.schemas.jsontext import digest

TASK_FILE = "file"


class Setup(BaseModel):
    """The last row of the `setups` table. The views show what matches it.

    The source and the arms change only at a collection or an import, and the teacher only at
    labeling, so an edit to the config never hides paid work by itself.
    """

    model_config = ConfigDict(frozen=True)

    source: str = TASK_FILE  # where the current tasks come from: the task file, or an import
    agent_revision: str | None = None
    max_steps: int | None = None
    cheap_model: str | None = None
    cheap_version: str | None = None  # agent, step limit, model and sampling
    strong_model: str | None = None
    strong_version: str | None = None
    teacher_version: str | None = None
    checkpoint: Mode = "after_action"
    repeats: int = 1
    on_agent_error: Literal["exclude", "failure"] = "exclude"

    def version_of(self, arm: str) -> str:
        """The version that an episode of this arm must have to be current."""
        own = {"cheap": self.cheap_version, "strong": self.strong_version}
        return own.get(arm) or f"{self.cheap_version}/{self.strong_version}/{self.checkpoint}"


def episode_key(task_digest: str, arm: str, version: str, repeat: int, *variant: object) -> str:
    """The identity of an episode. `variant` tells forks and live policies apart."""
    return digest(task_digest, arm, version, repeat, *variant)
