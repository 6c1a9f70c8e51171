"""The lake's pairs as arrays, a split at a time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from switchpoint.fitting.likelihood import Floats
from switchpoint.fitting.naming import design
from switchpoint.fitting.pairs import Arm, Pairs
from switchpoint.fitting.sample import Sample
from switchpoint.labeling import signals
from switchpoint.policy.features import learn_columns
from switchpoint.schemas import jsontext
from switchpoint.schemas.config import Mode
from switchpoint.schemas.model import Column
from switchpoint.schemas.training import Recipe
from switchpoint.storage.database import Connection

# An agent's exception that recurs is that model's failure here: production would meet it too.
SOLVED = "coalesce(success, CASE WHEN reason = 'agent_error' THEN false END)::DOUBLE"
MOST_TRAINING_PAIRS = 20_000
"""The rules stop improving long before this, while time and memory go on growing."""

# Groups come in a stable random order, so that the first rows of a split are a fair sample.
_PAIRS = f"""
WITH arms AS (
    SELECT *, {SOLVED} AS solved FROM episodes
    WHERE arm IN ('cheap', 'strong') AND solved IS NOT NULL
)
SELECT
    task_id, repeat, t.split, t.features, coalesce(t."group", task_id) AS cluster,
    1 / count(*) OVER (PARTITION BY task_id) AS weight,
    c.key, c.attempt, c.checkpoints, c.logprob_scope, c.primer,
    c.solved AS cheap_success, c.cost AS cheap_cost,
    s.solved AS strong_success, s.cost AS strong_cost, s.steps AS strong_steps,
    c.cost_estimated OR s.cost_estimated AS cost_estimated
FROM (FROM arms WHERE arm = 'cheap') c
JOIN (FROM arms WHERE arm = 'strong') s USING (task_id, repeat)
JOIN tasks t USING (task_id)
ORDER BY md5(cluster), task_id, repeat
"""
_STEP_COSTS = """
SELECT row, step, sum(cost) AS cost FROM calls JOIN wanted USING (key, attempt)
WHERE is_step AND fault IS NULL AND step <= checkpoints GROUP BY ALL
"""


@dataclass(frozen=True)
class Split:
    """`task_ids` and `repeats` name the rows of `pairs`."""

    name: str
    task_ids: list[str]
    repeats: list[int]
    pairs: Pairs


@dataclass(frozen=True)
class Splits:
    train: Split
    dev: Split
    test: Split
    counts: dict[str, int]
    logprob_scope: str | None
    diagnostics: set[str]
    """All that the training episodes have."""
    primer: int
    estimated_costs: int
    """Pairs in which a server reported no usage, so that tokens were guessed."""


def read_splits(con: Connection, mode: Mode, recipe: Recipe, also: Collection[str]) -> Splits:
    """With the diagnostics and features that `recipe` allows, and `also` these diagnostics."""
    frame = pl.DataFrame(con.sql(_PAIRS).to_arrow_table())
    parts = {name: frame.filter(pl.col("split") == name) for name in ("train", "dev", "test")}
    counts = {name: len(part) for name, part in parts.items()}
    train = parts["train"] = parts["train"].head(MOST_TRAINING_PAIRS)
    scope = signals.main_scope(train)
    series = {
        name: signals.by_diagnostic(signals.read(con, part["key"]), scope)
        for name, part in parts.items()
    }
    useful, _ = signals.review(series["train"], train["checkpoints"], recipe.diagnostics)
    names = sorted({*useful, *also})
    columns = tuple(
        column
        for column in learn_columns([jsontext.loads(text) for text in train["features"]])
        if recipe.features is None or column.feature in recipe.features
    )
    read = {n: _split(con, n, part, mode, series[n], names, columns) for n, part in parts.items()}
    primer = min(frame["primer"].drop_nulls().mode().to_list(), default=0)
    estimated = int(frame["cost_estimated"].sum())
    seen = set(series["train"]["name"].unique())
    return Splits(read["train"], read["dev"], read["test"], counts, scope, seen, primer, estimated)


def _split(
    con: Connection,
    name: str,
    frame: pl.DataFrame,
    mode: Mode,
    series: pl.DataFrame,
    diagnostics: Sequence[str],
    columns: tuple[Column, ...],
) -> Split:
    def numbers(column: str) -> Floats:
        return np.asarray(frame[column].fill_null(0).to_numpy(), dtype=float)

    checkpoints = numbers("checkpoints").astype(np.intp)
    shape = len(frame), int(checkpoints.max(initial=0)) + 1
    features = [jsontext.loads(text) for text in frame["features"]]
    pairs = Pairs(
        mode=mode,
        sample=Sample(frame["cluster"].rle_id().to_numpy().astype(np.intp), numbers("weight")),
        cheap=Arm(numbers("cheap_success"), numbers("cheap_cost")),
        strong=Arm(numbers("strong_success"), numbers("strong_cost")),
        strong_steps=numbers("strong_steps"),
        checkpoints=checkpoints,
        paid=_paid(con, frame, shape),
        latest=_latest(series, diagnostics, shape),
        columns=columns,
        x=design(columns, features),
        features=features,
    )
    return Split(name, frame["task_id"].to_list(), frame["repeat"].to_list(), pairs)


def _paid(con: Connection, frame: pl.DataFrame, shape: tuple[int, int]) -> Floats:
    con.register("wanted", frame.select("key", "attempt", "checkpoints").with_row_index("row"))
    steps = pl.DataFrame(con.sql(_STEP_COSTS).to_arrow_table())
    costs = np.zeros(shape)
    costs[steps["row"].to_numpy(), steps["step"].to_numpy()] = steps["cost"].fill_null(0).to_numpy()
    return np.asarray(costs.cumsum(axis=1))


def _latest(
    series: pl.DataFrame, names: Sequence[str], shape: tuple[int, int]
) -> dict[str, Floats]:
    tables = {}
    for name in names:
        cells = (
            series.filter(pl.col("name") == name)
            .with_columns(checkpoint=pl.int_ranges(1, pl.col("values").list.len() + 1))
            .explode("values", "checkpoint")
            .filter(pl.col("values").is_not_null() & (pl.col("checkpoint") < shape[1]))
        )
        tables[name] = np.zeros(shape)
        tables[name][cells["row"].to_numpy(), cells["checkpoint"].to_numpy()] = cells["values"]
    return tables
