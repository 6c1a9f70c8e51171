"""The built-in `dabench` agent: data analysis with Python that runs in a sandbox."""

from switchpoint.agents.dabench.loop import agent

REVISION = "1"

__all__ = ["REVISION", "agent"]
