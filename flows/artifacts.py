"""What a run shows in Prefect's UI."""

import logging
from collections.abc import Sequence

from prefect.artifacts import acreate_table_artifact

from switchpoint.schemas.jsontext import Json
from switchpoint.stages.collect import ab_counts
from switchpoint.stages.status import AB_MEANINGS, spend_by_role
from switchpoint.storage.database import Connection

log = logging.getLogger("switchpoint")


async def publish_summary(con: Connection, run_id: str) -> None:
    counts = ab_counts(con).items()
    pairs = [{"AB": ab, "solved by": AB_MEANINGS[ab], "pairs": n} for ab, n in counts]
    await publish_table("ab-table", "Pairs in the lake", pairs)
    spend = [role.model_dump(exclude={"last_day"}) for role in spend_by_role(con, run_id)]
    await publish_table("spend", "Spend of this run", spend or [{"calls": 0, "cost": 0}])


async def publish_table(key: str, description: str, rows: Sequence[Json]) -> None:
    try:
        await acreate_table_artifact(list(rows), f"switchpoint-{key}", description)
    except Exception as error:  # the work is stored, and Prefect only shows it
        log.warning("Prefect did not take the %s artifact (%s)", key, type(error).__name__)
