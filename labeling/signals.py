"""From each episode's diagnostics u(t) to the sums U(t), and which diagnostics carry a signal."""

from collections.abc import Collection, Sequence

import polars as pl

ELAPSED, UNCERTAINTY = "elapsed", "uncertainty"
MOSTLY = 0.5
NOT_CHOSEN = "not chosen"


def main_scope(episodes: pl.DataFrame) -> str | None:
    """The logprob scope of most episodes; the first by name in a tie."""
    scopes = episodes["logprob_scope"].drop_nulls()
    return min(scopes.mode().to_list(), default=None)


def by_diagnostic(episodes: pl.DataFrame, scope: str | None) -> pl.DataFrame:
    """A row (row, name, values) for each episode and diagnostic, from `signals`.

    Scopes are never pooled: uncertainty measured on other tokens than `scope` is missing.
    """
    long = (
        episodes.lazy()
        .select("logprob_scope", "signals")
        .with_row_index("row")
        .explode("signals")
        .unnest("signals")
        .drop_nulls("name")
    )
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


def risk_at(sums: pl.Expr, checkpoint: pl.Expr) -> pl.Expr:
    """U(checkpoint): null for a null checkpoint, and 0 at checkpoint 0 or with no values at all."""
    stored = sums.list.get((checkpoint - 1).fill_null(0), null_on_oob=True).fill_null(0.0)
    return pl.when(checkpoint > 0).then(stored).when(checkpoint == 0).then(0.0)
