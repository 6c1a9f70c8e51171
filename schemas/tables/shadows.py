"""What the decision model would have chosen in stored episodes."""

from switchpoint.schemas.tables import ListOf, Struct, Table
from switchpoint.schemas.tables.core import EPISODES

_DECISION = Struct(  # the fields of `policy.shadow.Decision`, and where it was made
    {
        "step": "INTEGER",
        "call": "INTEGER",
        "point": "VARCHAR",
        "options": "INTEGER",
        "llm_choice": "VARCHAR",
        "gold": "VARCHAR",
        "choice": "VARCHAR",
        "confidence": "DOUBLE",
        "covered": "DOUBLE",
        "problem": "VARCHAR",
        "needs": "VARCHAR[]",
    }
)

SHADOWS = Table(  # a row an episode, so that it is shadowed whole or not at all
    "shadows",
    {
        "key": "VARCHAR",
        "task_id": "VARCHAR",
        "version": "VARCHAR",  # of the decision model and of how it is asked
        # What its questions would use if deployed, including those that were answered before.
        "decider_usage": EPISODES.columns["decider_usage"],
        "decisions": ListOf(_DECISION),
    },
)

SHADOW_SETUPS = Table(  # the last row is the current version
    "shadow_setups", {"version": "VARCHAR", "model": "VARCHAR"}
)

TABLES = (SHADOWS, SHADOW_SETUPS)
