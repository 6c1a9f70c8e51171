"""`switchpoint.toml`: its keys, and errors that name them."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, PrivateAttr, Tag, ValidationError
from pydantic_core import ErrorDetails

from switchpoint.schemas.cluster import Cluster
from switchpoint.schemas.command import CommandAgent
from switchpoint.schemas.delegation import Delegation
from switchpoint.schemas.deployment import Deployment, Evaluation
from switchpoint.schemas.endpoint import Endpoint, Price, Section
from switchpoint.schemas.errors import UserError
from switchpoint.schemas.teacher import Teacher
from switchpoint.schemas.training import Training

CONFIG_NAME = "switchpoint.toml"
MAX_CONFIG_BYTES = 1 << 20

Mode = Literal["after_action", "proposal"]
AgentSpec = Annotated[
    Annotated[str, Tag("")] | Annotated[CommandAgent, Tag(" ")],
    Discriminator(lambda value: "" if isinstance(value, str) else " "),
]


class Budget(Section):
    per_day: float | None = Field(None, ge=0)  # cap on all roles in any 24 hours
    per_task: float | None = Field(None, ge=0)  # the deployed policy's mean cost


class Config(Section):
    """Every key is optional here, as an import needs none; each stage asks for what it uses."""

    agent: AgentSpec | None = None
    agent_options: dict[str, Any] = Field(default_factory=dict)
    agent_revision: str | None = Field(None, coerce_numbers_to_str=True)
    tasks: str | None = None
    lake: str = Field("lake", min_length=1)
    max_steps: int = Field(30, ge=1, le=10_000)
    checkpoint: Mode = "after_action"
    repeats: int = Field(1, ge=1, le=1000)
    drift_sample: int = Field(0, ge=0)  # finished tasks run again each day, outside the pairs
    on_agent_error: Literal["exclude", "failure"] = "exclude"
    episode_timeout: float = Field(3600.0, gt=0)
    max_episodes: int | None = Field(None, ge=1)  # at once, over both arms

    cheap: Endpoint | None = None
    strong: Endpoint | None = None
    teacher: Teacher | None = None
    decider: Endpoint | None = None
    side: dict[str, Endpoint] = Field(default_factory=dict)

    budget: Budget = Budget()
    fit: Training = Training()
    deployment: Deployment = Deployment()
    evaluate: Evaluation = Evaluation()
    delegation: Delegation = Delegation()
    cluster: Cluster | None = None

    _path: Path = PrivateAttr(default_factory=lambda: Path.cwd() / CONFIG_NAME)

    def at(self, path: Path) -> "Config":
        """This config, as if it had been read from `path`."""
        self._path = path
        return self

    @property
    def path(self) -> Path:
        return self._path

    @property
    def root(self) -> Path:
        """The folder that the config's paths are relative to."""
        return self._path.parent

    @property
    def endpoints(self) -> dict[str, Endpoint]:
        """The configured endpoints by role."""
        named = {role: getattr(self, role) for role in ("cheap", "strong", "teacher", "decider")}
        sides = {f"side:{name}": endpoint for name, endpoint in self.side.items()}
        return {role: endpoint for role, endpoint in named.items() if endpoint} | sides

    def endpoint(self, role: str) -> Endpoint:
        if (endpoint := self.endpoints.get(role)) is None:
            raise self.error(f"add a [{role.replace(':', '.')}] table with base_url and model")
        return endpoint

    def error(self, problem: str) -> UserError:
        return UserError(f"{self._path}: {problem}")


def load_config(path: Path) -> Config:
    path = path.expanduser().absolute()
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise UserError(f"{path}: a config may hold at most {MAX_CONFIG_BYTES:,} bytes")
        config = Config.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except FileNotFoundError:
        raise UserError(f"{path}: no such file; `switchpoint init` writes one") from None
    except ValidationError as error:
        raise UserError("\n".join(f"{path}: {_explain(e)}" for e in error.errors())) from None
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: byte {error.start} is not UTF-8; save it as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path}: {error}") from None
    return config.at(path)


def _explain(error: ErrorDetails) -> str:
    parts = [str(part) for part in error["loc"] if str(part).strip()]
    key = ".".join(parts)
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] == "model_type":
        example = (
            "{ call = 0.01 } or { input = 3.0, output = 15.0 }"
            if parts[-1] == "price"
            else f"[{key}]"
        )
        return f"{key} must be a table, such as {example}"
    if error["type"] != "extra_forbidden":
        return f"{key}: {error['msg'].removeprefix('Value error, ')}"
    name = parts[-1]
    if name == "api_key":
        return f"{key}: keys stay out of files; name an environment variable with api_key_env"
    if len(parts) > 1 and name in Config.model_fields:
        return f"{key} is not a known key; move {name} above the first [table]"
    sections = (Config, Teacher, Price, Budget, Training, Deployment, Evaluation, Delegation)
    known = [field for section in sections for field in section.model_fields if field != name]
    close = difflib.get_close_matches(name.lower(), known, n=1)
    return f"{key} is not a known key" + (f"; did you mean {close[0]}?" if close else "")
