"""A connection on which every episode has a cost, even where the config gives no price."""

from switchpoint.stages.project import Project
from switchpoint.storage.database import Connection, fetch

STRONG_CALL = 6.75
"""In Cheap calls: the paper's ratio of a 27B model to a 4B one."""

_PRICED = """
SELECT role, list_sum([price.call, price.input, price.output]) > 0 AS paid
FROM prices, setup
WHERE (role, model) IN (('cheap', cheap_model), ('strong', strong_model), ('decider', $decider))
"""
_ASSUME = """
INSERT INTO assumed_prices SELECT $role, $model,
    {'call': $call, 'input': 0, 'output': 0, 'cached_input': 0, 'cache_write': 0}
"""


def priced_connection(project: Project) -> tuple[Connection, str | None]:
    """The connection, and what it assumes about prices, if anything."""
    con = project.connect()
    setup, decider = project.setup(con), project.config.decider
    models = {"cheap": setup.cheap_model, "strong": setup.strong_model}
    models |= {"decider": decider.model} if decider else {}
    rows = fetch(con, _PRICED, {"decider": models.get("decider")})
    paid = {row["role"]: row["paid"] for row in rows}
    priced = paid.get("strong", False)
    if priced:
        assumed = {role: 0.0 for role in models if role not in paid}
        names = " and ".join(f"[{role}]" for role in assumed)
        note = f"With no price, calls to {names} are counted as free."
    else:
        assumed = {role: STRONG_CALL if role == "strong" else 1.0 for role in models}
        note = (
            f"Strong has no price, so costs are in calls: one to Strong is assumed to cost "
            f"{STRONG_CALL:g}, and any other 1. Set real prices in the config, or with `import`."
        )
    if not assumed:
        return con, None
    con.execute("CREATE TABLE assumed_prices AS FROM prices WHERE ?", [priced])
    for role, call in assumed.items():
        con.execute(_ASSUME, {"role": role, "model": models[role], "call": call})
    con.execute("CREATE OR REPLACE VIEW prices AS FROM assumed_prices")
    return con, note
