"""An OpenAI-compatible endpoint and its price, as the config states them."""

import ipaddress
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator

from switchpoint.schemas.jsontext import digest
from switchpoint.schemas.reply import Usage


class Section(BaseModel):
    """A table of the config. Unknown keys are refused, and errors never echo a value."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )


class Price(Section):
    """`call` is a price a call; the others are prices a million tokens."""

    call: float = Field(0.0, ge=0)
    input: float = Field(0.0, ge=0)
    output: float = Field(0.0, ge=0)
    cached_input: float | None = Field(None, ge=0)  # as `input` when not given
    cache_write: float | None = Field(None, ge=0)  # likewise

    @property
    def free(self) -> bool:
        return not any(self.model_dump().values())

    def of(self, usage: Usage) -> float:
        """The cost of one call. The `cost_of` macro of the views is its twin in SQL."""
        cached, written = usage.cached or 0, usage.cache_write or 0
        tokens = (
            max(usage.input - cached - written, 0) * self.input
            + cached * (self.input if self.cached_input is None else self.cached_input)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + usage.output * self.output
        )
        return self.call + tokens / 1e6


class Endpoint(Section):
    base_url: str
    model: str = Field(min_length=1)
    api_key_env: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    price: Price | None = None
    params: dict[str, Any] = Field(default_factory=dict)  # sent with each call, over the agent's
    revision: str | None = None  # the user's label for what is served under `model`
    concurrency: int = Field(8, ge=1, le=10_000)
    timeout: float = Field(600.0, gt=0)  # wall-clock seconds for one attempt
    retries: int = Field(6, ge=0, le=100)
    logprobs: bool | None = None  # unset: asked of Cheap alone, until it refuses
    # Fields added to assistant turns that another model wrote, for servers that demand them.
    foreign_turn: dict[str, Any] = Field(default_factory=dict)
    foreign_tool_call: dict[str, Any] = Field(default_factory=dict)

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must be an address such as http://localhost:8000/v1")
        if parts.username or parts.password or parts.query:
            raise ValueError("must hold no password or query; name a key with api_key_env")
        return parts.geturl().rstrip("/").removesuffix("/chat/completions")

    @field_validator("params")
    @classmethod
    def _own_params(cls, params: dict[str, Any]) -> dict[str, Any]:
        if taken := {"model", "messages", "stream", "api_key"} & params.keys():
            raise ValueError(f"may not set {', '.join(sorted(taken))}")
        return params

    @property
    def version(self) -> str:
        """The identity of the model and its sampling; no price, key or address is part of it."""
        sampling = {k: float(v) if type(v) is int else v for k, v in self.params.items()}
        return digest(self.model, self.revision, sampling)

    @property
    def local(self) -> bool:
        host = urlsplit(self.base_url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"
