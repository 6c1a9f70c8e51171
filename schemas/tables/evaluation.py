"""What each evaluation found, and each time that the test split was scored."""

from switchpoint.schemas.tables import Table

RESULTS = Table(  # the fields of `Scoreline`
    "results",
    {
        "version": "VARCHAR",  # of the agent and both models, as for forks
        "policy": "VARCHAR",
        "policy_id": "VARCHAR",
        "family": "VARCHAR",
        "style": "VARCHAR",
        "split": "VARCHAR",
        "tasks": "INTEGER",
        "success": "DOUBLE",
        "cost": "DOUBLE",
        "handoffs": "DOUBLE",
        "measured": "BOOLEAN",
        "deployable": "BOOLEAN",
        "frontier": "BOOLEAN",
        "selected": "BOOLEAN",
    },
)

LOOKS = Table(
    "looks",
    {"version": "VARCHAR", "policy": "VARCHAR", "policy_id": "VARCHAR", "task_ids": "VARCHAR[]"},
)

TABLES = (RESULTS, LOOKS)
