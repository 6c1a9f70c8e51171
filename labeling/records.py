"""From pairs and their windows to censored records."""

from collections.abc import Sequence

import polars as pl

from switchpoint.labeling.signals import risk_at

AB, A, B, C = pl.col("ab"), pl.col("a"), pl.col("b"), pl.col("c")
FIRED, FIRED_INSIDE = pl.col("fired"), pl.col("fired_inside")
HAS_WINDOW = (A >= 1) & (A <= B) & (B <= C)
NO_WINDOW = pl.col("status").fill_null("unlabelled").replace("ok", "invalid")

# The first row that fits a pair decides. C is Cheap's last checkpoint. `lower` and `upper` are the
# checkpoints at which U is read, with U(0) = 0.
# fmt: off
RULES = (
    # the pair                     kind              lower   upper   reason
    (AB.is_in(["00", "10"]),       "cure",           None,   None,   None),
    (C == 0,                       "incidence_only", None,   None,   "no_checkpoint"),
    (~FIRED,                       "incidence_only", None,   None,   "no_risk"),
    (AB == "11",                   "right",          C,      None,   None),
    (HAS_WINDOW & FIRED_INSIDE,    "interval",       A - 1,  B,      None),
    (HAS_WINDOW,                   "interval",       0,      C,      "no_signal_in_window"),
    (AB == "01",                   "interval",       0,      C,      NO_WINDOW),
)
# fmt: on


def to_records(pairs: pl.DataFrame, cumulative: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """A record for each pair, in the same order.

    `pairs` has task_id, repeat, cluster, ab, c, a, b, status, source and any x_ columns.
    `cumulative` has, row for row, each named diagnostic's list U(1) … U(C).
    """
    facts = pairs.with_columns(cumulative.select(pl.col(n).alias(f"U_{n}") for n in names))
    sums = {name: pl.col(f"U_{name}") for name in names}
    decided = facts.with_columns(
        fired=pl.any_horizontal(risk_at(u, C) > 0 for u in sums.values()),
        fired_inside=pl.any_horizontal(risk_at(u, B) > risk_at(u, A - 1) for u in sums.values()),
    ).with_columns(kind=_column(1), lower=_column(2), upper=_column(3), reason=_column(4))
    interval = pl.col("kind") == "interval"
    return decided.select(
        "task_id",
        "repeat",
        "kind",
        "ab",
        pl.col("reason").cast(pl.String),
        pl.when(interval).then(pl.col("lower") + 1).cast(pl.Int32).alias("a"),
        pl.col("upper").cast(pl.Int32).alias("b"),
        C.cast(pl.Int32),
        pl.when(interval & pl.col("reason").is_null()).then("source").alias("source"),
        (1 / pl.len().over("task_id")).alias("weight"),
        "cluster",
        pl.selectors.starts_with("x_"),
        *(
            risk_at(u, pl.col(end)).alias(f"{end}_{name}")
            for end in ("lower", "upper")
            for name, u in sums.items()
        ),
    )


def _column(index: int) -> pl.Expr:
    """One column of the rules, read from the first row that fits."""
    chosen = pl.lit(None)
    for rule in reversed(RULES):
        value = rule[index]
        value = value if isinstance(value, pl.Expr) else pl.lit(value)
        chosen = pl.when(rule[0]).then(value).otherwise(chosen)
    return chosen
