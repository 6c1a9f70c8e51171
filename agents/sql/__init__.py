"""The built-in `sql` agent: answers questions about CSV or Parquet tables with DuckDB."""

from switchpoint.agents.sql.loop import agent

REVISION = "1"

__all__ = ["REVISION", "agent"]
