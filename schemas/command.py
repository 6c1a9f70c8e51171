"""A program as the agent."""

from pydantic import Field

from switchpoint.schemas.endpoint import Section


class CommandAgent(Section):
    command: list[str] = Field(min_length=1)
