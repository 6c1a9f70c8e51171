"""The built-in `alfworld` agent: household tasks in ALFWorld's text games."""

from switchpoint.agents.alfworld.loop import agent

REVISION = "1"

__all__ = ["REVISION", "agent"]
