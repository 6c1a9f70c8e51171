"""From each episode's diagnostics u(t) to the sums U(t), and which diagnostics carry a signal."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from switchpoint.storage.database import Connection, listed, scalar

ELAPSED, UNCERTAINTY = "elapsed", "uncertainty"
MOSTLY = 0.5
NOT_CHOSEN = "not chosen"


def main_scope(episodes: pl.DataFrame) -> str | None:
    """The logprob scope of most episodes; the first by name in a tie."""
    scopes = episodes["logprob_scope"].drop_nulls()
    return min(scopes.mode().to_list(), default=None)


def read(con: Connection, keys: pl.Series) -> pl.DataFrame:
    """A row (row, logprob_scope, signals) for each of Cheap's episodes, in no particular order.

    `row` is its place in `keys`. Signals are most of an episode, so no join or sort carries them.
    """
    proposal = scalar(con, "SELECT checkpoint FROM setup") == "proposal"
    column = "proposal_signals" if proposal else "after_action_signals"
    query = f"SELECT key, logprob_scope, {column} FROM all_episodes WHERE key IN {listed(keys)}"
    found = pl.DataFrame(con.sql(query).to_arrow_table()).rename({column: "signals"})
    places = keys.to_frame("key").with_row_index("row")
    rows = found.select("key").join(places, "key", "left", maintain_order="left")["row"]
    return found.drop("key").with_columns(rows)


def by_diagnostic(episodes: pl.DataFrame, scope: str | None) -> pl.DataFrame:
    """A row (row, name, values) for each diagnostic of the episodes that `read` gave.

    Scopes are never pooled: uncertainty measured on other tokens than `scope` is missing.
    """
    long = episodes.lazy().explode("signals").unnest("signals").drop_nulls("name")
    foreign = (pl.col("name") == UNCERTAINTY) & (
        pl.col("logprob_scope") != pl.lit(scope, pl.String)
    )
    values = pl.when(foreign).then(None).otherwise("values").alias("values")
    return long.select("row", "name", values).collect()


def review(
    signals: pl.DataFrame, checkpoints: pl.Series, chosen: Collection[str] | None
) -> tuple[list[str], dict[str, str]]:
    """The diagnostics to fit, and why each other one is left out. `elapsed` always stays."""
    values = pl.col("values")
    length = pl.lit(checkpoints).gather(pl.col("row"))
    summary = (
        signals.with_columns(
            missing=length - values.list.drop_nulls().list.len().fill_null(0).cast(pl.Int32),
            peak=values.list.max(),
        )
        .group_by("name")
        .agg(pl.col("missing").sum(), pl.col("peak").max())
    )
    total = max(checkpoints.sum(), 1)
    kept, left_out = [ELAPSED], {}
    for name, missing, peak in summary.filter(pl.col("name") != ELAPSED).sort("name").rows():
        if chosen is not None and name not in chosen:
            left_out[name] = NOT_CHOSEN
        elif missing / total > MOSTLY:
            left_out[name] = f"missing at {missing / total:.0%} of checkpoints"
        elif not peak:
            left_out[name] = "always zero"
        else:
            kept.append(name)
    return sorted(kept), left_out


def accumulate(signals: pl.DataFrame, episodes: int, names: Sequence[str]) -> pl.DataFrame:
    """A row an episode and a column a diagnostic, holding U(1) … U(C). A missing value adds 0."""
    rows = pl.select(row=pl.int_range(episodes, dtype=pl.get_index_type()))
    sums = pl.col("values").list.eval(pl.element().fill_null(0.0).cum_sum())
    columns = []
    for name in names:
        own = signals.filter(pl.col("name") == name).select("row", sums)
        columns.append(rows.join(own, "row", "left", maintain_order="left")["values"].alias(name))
    return pl.DataFrame(columns)


def stacked(sums: pl.DataFrame, checkpoints: pl.Series) -> list[NDArray[np.float64]]:
    """What `accumulate` gave, as an array (checkpoints, diagnostics) an episode."""
    lengths = checkpoints.to_numpy().astype(np.intp)
    starts, table = np.cumsum(lengths) - lengths, np.zeros((lengths.sum(), sums.width))
    for place, column in enumerate(sums):
        sizes = column.list.len().fill_null(0).to_numpy().astype(np.intp)
        rows = np.repeat(np.arange(len(sizes)), sizes)
        at = np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[rows]
        values, inside = column.filter(sizes > 0).explode().to_numpy(), at < lengths[rows]
        table[(starts[rows] + at)[inside], place] = values[inside]
    return np.split(table, starts[1:])


def risk_at(sums: pl.Expr, checkpoint: pl.Expr) -> pl.Expr:
    """U(checkpoint): null for a null checkpoint, and 0 at checkpoint 0 or with no values at all."""
    stored = sums.list.get((checkpoint - 1).fill_null(0), null_on_oob=True).fill_null(0.0)
    return pl.when(checkpoint > 0).then(stored).when(checkpoint == 0).then(0.0)
