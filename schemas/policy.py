"""`policy.json`: a frozen handoff rule, and what production needs to follow it."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError, model_validator
from pydantic_core import to_json

from switchpoint.schemas import jsontext
from switchpoint.schemas.cascade import Cascade
from switchpoint.schemas.config import Mode
from switchpoint.schemas.deployment import Style
from switchpoint.schemas.endpoint import Endpoint, Section
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.model import INTERCEPT, Column

POLICY_NAME = "policy.json"
POLICY_FORMAT = 1
MAX_POLICY_BYTES = 4 << 20
FADE = 0.6


class Mix(Section):
    """Send a share of the tasks to Strong from the start, by a hash of the task's id.

    A share of 0 is Cheap alone, and a share of 1 is Strong alone.
    """

    kind: Literal["mix"] = "mix"
    share: float = Field(ge=0, le=1)


class Tacit(Section):
    """Hand off at the first checkpoint t with q(t) ≥ α."""

    kind: Literal["tacit"] = "tacit"
    w: dict[str, float]
    gamma: dict[str, float]
    beta: dict[str, float]
    s: float = Field(gt=0)
    alpha: float = Field(gt=0)


class Score(Section):
    """A linear score that applies at checkpoints `first` to `last`."""

    first: int = Field(ge=0)
    last: int | None = None  # no end
    intercept: float = 0.0
    slope: float = 0.0  # on the checkpoint's number
    task: dict[str, float] = Field(default_factory=dict)  # on the encoded task features
    total: dict[str, float] = Field(default_factory=dict)  # on U(t), by diagnostic
    recent: dict[str, float] = Field(default_factory=dict)  # on u(t) + FADE · u(t − 1) + …
    latest: dict[str, float] = Field(default_factory=dict)  # on u(t)


class Scored(Section):
    """Hand off at the first checkpoint whose score reaches the threshold.

    Every rule but TACIT and the mix is one of these, from "at step k" to the stopping rule.
    """

    kind: Literal["scored"] = "scored"
    scores: tuple[Score, ...] = Field(min_length=1)
    threshold: float = 0.0
    permanent: bool = True  # false for step deferral, where Strong takes one step at a time

    @model_validator(mode="after")
    def _in_order(self) -> "Scored":
        for before, after in zip(self.scores, self.scores[1:], strict=False):
            if before.last is None or before.last >= after.first:
                raise ValueError("scores must cover separate checkpoints, in order")
        return self


Rule = Annotated[Mix | Tacit | Scored, Field(discriminator="kind")]
CHEAP_ALONE, STRONG_ALONE = Mix(share=0.0), Mix(share=1.0)


class Candidate(Section):
    """Everything that decides who answers a call."""

    name: str
    family: str
    rule: Rule
    style: Style = "raw"
    columns: tuple[Column, ...] = ()  # how the task's features become the rule's x
    cascade: Cascade | None = None

    @model_validator(mode="after")
    def _reads_known_columns(self) -> "Candidate":
        rule, known = self.rule, {column.name for column in self.columns}
        if isinstance(rule, Tacit) and not {*rule.gamma} == {*rule.beta} == known | {INTERCEPT}:
            raise ValueError("gamma and beta must hold the intercept and each of the columns")
        if isinstance(rule, Scored) and any(score.task.keys() - known for score in rule.scores):
            raise ValueError("a score reads a task feature that is not among the columns")
        return self

    @property
    def id(self) -> str:
        """The identity of the decisions; the name is no part of it."""
        deciding = {"rule", "style", "columns", "cascade"}
        return jsontext.digest(self.model_dump(mode="json", include=deciding))

    @property
    def permanent(self) -> bool:
        return not isinstance(self.rule, Scored) or self.rule.permanent

    @property
    def signals(self) -> list[str]:
        """The diagnostics that the rule gives a weight."""
        maps = [self.rule.w] if isinstance(self.rule, Tacit) else []
        if isinstance(self.rule, Scored):
            maps = [part for s in self.rule.scores for part in (s.total, s.recent, s.latest)]
        return sorted({name for weights in maps for name, weight in weights.items() if weight})

    @property
    def features(self) -> list[str]:
        """The task features that the rule reads."""
        return sorted({column.feature for column in self.columns})


class Policy(Candidate):
    """The selected candidate, with the conditions under which it was measured."""

    format: Literal[1] = 1
    checkpoint: Mode = "after_action"
    max_steps: int | None = Field(None, ge=1)  # unknown for imported logs
    logprob_scope: str | None = None  # the tokens that `uncertainty` was read from
    primer: int = Field(0, ge=0)  # assistant turns that the agent's first request already holds
    cheap_model: str | None = None
    strong_model: str | None = None
    endpoints: dict[str, Endpoint] = Field(default_factory=dict)  # by role; never a key
    version: str | None = None  # of the agent and both models

    def dumps(self) -> bytes:
        """The file. Endpoints list only what the config said, so later defaults apply."""
        body = self.model_dump(mode="json", exclude={"endpoints"})
        endpoints = {
            role: endpoint.model_dump(mode="json", exclude_defaults=True)
            for role, endpoint in self.endpoints.items()
        }
        derived = {"id": self.id, "signals": self.signals}
        whole = {"format": self.format} | derived | body | {"endpoints": endpoints}
        return to_json(whole, indent=2) + b"\n"


def parse_policy(data: bytes, source: object = POLICY_NAME) -> Policy:
    """The policy in a file's bytes. `source` names the file in errors."""
    if len(data) > MAX_POLICY_BYTES:
        raise UserError(f"{source}: a policy may hold at most {MAX_POLICY_BYTES:,} bytes")
    try:
        fields = jsontext.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{source}: not JSON in UTF-8: {error}") from None
    if not isinstance(fields, dict) or "rule" not in fields:
        raise UserError(f"{source}: not a policy; `switchpoint evaluate` writes one")
    if fields.get("format") != POLICY_FORMAT:
        raise UserError(
            f"{source}: has format {fields.get('format')!r}, "
            f"and this version of Switchpoint reads format {POLICY_FORMAT}"
        )
    try:
        return Policy(**{key: fields[key] for key in fields.keys() - {"id", "signals"}})
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "rule"
        raise UserError(f"{source}: {place}: {first['msg']}") from None


def load_policy(path: str | Path) -> Policy:
    try:
        with Path(path).open("rb") as file:
            return parse_policy(file.read(MAX_POLICY_BYTES + 1), path)
    except FileNotFoundError:
        raise UserError(f"{path}: no such file; `switchpoint evaluate` writes one") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
