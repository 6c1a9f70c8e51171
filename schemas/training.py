"""The [fit] table of the config, and the manifest of a training set."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from switchpoint.schemas.endpoint import Section


class Training(Section):
    """How records are built and fitted."""

    diagnostics: tuple[str, ...] | None = None  # unset: all that carry a signal
    features: tuple[str, ...] | None = None  # unset: all
    where: str | None = None  # an SQL condition on the training pairs
    penalty: float = Field(1.0, ge=0)  # times ½‖standardised slopes‖²


class Recipe(BaseModel):
    """The options that, with the lake at one moment, determine a training set."""

    model_config = ConfigDict(frozen=True)

    diagnostics: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    where: str | None = None
    teacher_version: str | None = None  # unset: the current one

    @field_validator("diagnostics", "features")
    @classmethod
    def _as_set(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return None if names is None else tuple(sorted(set(names)))


class Counts(BaseModel):
    """From tasks down to records; each line is the one above, less what is named beside it."""

    tasks: int
    training_tasks: int
    wanted_pairs: int  # training tasks × repeats
    incomplete_pairs: int  # an arm has not run, or has no outcome
    filtered_pairs: int  # removed by `where`
    records: int
    ab: dict[str, int]
    kinds: dict[str, int]
    reasons: dict[str, int]  # of the records that are edge cases


class Manifest(BaseModel):
    """What a snapshot holds, and all that is needed to build it again."""

    format: Literal[1] = 1
    id: str
    hash: str
    """SHA-256 of the records' names and values, whatever file they are kept in."""
    as_of: datetime
    """The lake's rows up to this time (UTC) are its inputs."""
    inputs: dict[str, int]
    """How many rows of each table it read."""
    versions: dict[str, str | int | None]
    options: Recipe
    counts: Counts
    features: list[str]
    diagnostics: list[str]
    left_out: dict[str, str]
    """The other diagnostics, each with the reason."""
    logprob_scope: str | None
    warnings: list[str]
