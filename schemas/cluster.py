"""The [cluster] table of the config."""

from typing import Self

from pydantic import Field, model_validator

from switchpoint.schemas.endpoint import Section


class Cluster(Section):
    """Where episodes run: in `workers` processes on this machine, or on the Dask at `address`."""

    workers: int | None = Field(None, ge=1, le=1024)  # with `address`: unset, all that it has
    address: str | None = Field(None, pattern=r"^(tcp|tls)://[^/@\s]+:\d+$")

    @model_validator(mode="after")
    def _says_where(self) -> Self:
        if self.workers is None and self.address is None:
            raise ValueError('give workers = 4 or address = "tcp://scheduler:8786"')
        return self
