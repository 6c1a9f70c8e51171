"""The report's sections on what was collected: pairs, spend and windows."""

import numpy as np
import polars as pl

from switchpoint.labeling.signals import ELAPSED
from switchpoint.schemas.training import Counts
from switchpoint.stages.report import charts
from switchpoint.stages.report.parts import (
    Bar,
    Panel,
    Section,
    Table,
    Tile,
    counted,
    money,
    percent,
)
from switchpoint.storage.database import Connection, fetch

_KINDS = {
    "interval": ("only Strong succeeded", "window"),
    "right": ("both succeeded", "cheap"),
    "cure": ("Strong failed", "grey"),
    "incidence_only": ("Strong succeeded; no risk to time", "strong"),
}
_ARMS = """
    WITH paired AS (SELECT unnest([cheap_key, strong_key]) AS key FROM pairs)
    SELECT
        arm, avg(success::INTEGER) AS success, avg(steps) AS steps,
        if(count(cost) = count(*), avg(cost), NULL) AS cost, bool_or(cost_estimated) AS estimated
    FROM episodes SEMI JOIN paired USING (key) GROUP BY arm ORDER BY arm
"""
_NO_OUTCOME = """
    SELECT arm, coalesce(reason, 'unknown') AS reason, count(*) AS episodes FROM episodes
    WHERE ending = 'no_outcome' AND arm IN ('cheap', 'strong') GROUP BY ALL ORDER BY ALL
"""
_SPEND = """
    SELECT role, sum(calls)::BIGINT AS calls, sum(input_tokens)::BIGINT AS input,
        sum(output_tokens)::BIGINT AS output, sum(cost) AS cost, sum(estimated) AS estimated,
        sum(unconfirmed) AS unconfirmed
    FROM spend GROUP BY role ORDER BY role
"""
_NO_GRID = {"display": False}


def headline_tiles(con: Connection, pairs: pl.DataFrame) -> list[Tile]:
    """Each model alone, over all pairs."""
    if pairs.is_empty():
        return []
    tiles = []
    for arm in fetch(con, _ARMS):
        cost = f"costs {'about ' * bool(arm['estimated'])}{money(arm['cost'])} a task"
        note = f"of {counted(len(pairs), 'pair')}; {arm['steps']:.1f} steps"
        note += f", {cost}" if arm["cost"] is not None else ""
        tiles.append(
            Tile(f"{arm['arm'].title()} solves", percent(arm["success"]), note, arm["arm"])
        )
    rescued = int((pairs["ab"] == "01").sum())
    note = f"{rescued:,} of {counted(len(pairs), 'pair')}"
    return [*tiles, Tile("Only Strong solves", percent(rescued / len(pairs)), note, "window")]


def pairs_section(con: Connection, pairs: pl.DataFrame, counts: Counts) -> Section:
    ab = dict.fromkeys(("00", "01", "10", "11"), 0) | dict(pairs["ab"].value_counts().rows())
    finding = (
        f"Cheap fails {ab['00'] + ab['01']:,} of {counted(len(pairs), 'pair')}, and Strong solves "
        f"{ab['01']:,} of those. Those are the tasks that a handoff might rescue."
        if len(pairs)
        else "No task has an outcome on both models yet. `switchpoint collect` runs them."
    )
    panels = [
        Panel("Outcomes of the pairs", "Each task ran on both models, from the same start.", ab=ab),
        Panel("From tasks to records", "Only the training split is fitted.", bars=_funnel(counts)),
    ]
    lost = [
        f"{row['episodes']:,} {row['arm']} ({row['reason']})" for row in fetch(con, _NO_OUTCOME)
    ]
    notes = [f"Episodes with no outcome, which count as neither result: {', '.join(lost)}."]
    return Section("pairs", "Pairs", finding, panels, notes=notes if lost else [])


def _funnel(counts: Counts) -> list[Bar]:
    dropped = {"incomplete": counts.incomplete_pairs, "filtered": counts.filtered_pairs}
    less = " and ".join(f"{n:,} {why}" for why, n in dropped.items() if n)
    rows = [
        ("Tasks", counts.tasks, "", "plain"),
        ("Training tasks", counts.training_tasks, "", "plain"),
        ("Pairs wanted", counts.wanted_pairs, "", "plain"),
        ("Records", counts.records, less and f"less {less}", "plain"),
        *((kind.replace("_", " "), counts.kinds[kind], *rest) for kind, rest in _KINDS.items()),
    ]
    most = max(counts.tasks, counts.wanted_pairs, 1)
    return [Bar(name, count, count / most, note, tone) for name, count, note, tone in rows]


def spend_section(con: Connection) -> Section:
    roles = fetch(con, _SPEND)
    if not roles:
        return Section("spend", "Spend", "This lake holds no call that Switchpoint paid for.")
    calls, priced = sum(r["calls"] for r in roles), [r for r in roles if r["cost"] is not None]
    total = money(sum(r["cost"] for r in priced))
    finding = f"{counted(calls, 'model call')} so far" + (
        f", costing {total} in the unit of the configured prices."
        if priced
        else ", with no prices."
    )
    rows = [
        [
            r["role"],
            *("-" if r[n] is None else f"{r[n]:,}" for n in ("calls", "input", "output")),
            money(r["cost"]),
        ]
        for r in roles
    ]
    table = Table(["Role", "Calls", "Tokens in", "Tokens out", "Cost"], rows)
    caption = "Forks, earlier versions and abandoned attempts included."
    notes = [
        text.format(money(amount))
        for column, text in (
            ("estimated", "Of the cost, {} is estimated, as the server reported no usage."),
            ("unconfirmed", "A further {} was reserved for calls that were never answered."),
        )
        if (amount := sum(r[column] for r in roles))
    ]
    panels = [Panel("By role", caption, table=table), _daily(con, "cost" if priced else "calls")]
    return Section("spend", "Spend", finding, panels, notes=notes)


def _daily(con: Connection, measure: str) -> Panel:
    query = f"""
        SELECT day::VARCHAR AS day, role, {measure} AS amount FROM spend ORDER BY ALL
    """
    rows = fetch(con, query)
    days = list(dict.fromkeys(row["day"] for row in rows))
    amounts = {(row["role"], row["day"]): row["amount"] or 0 for row in rows}
    series = [
        charts.bars(days, [amounts.get((role, day), 0) for day in days], _colour(role), role)
        for role in sorted({row["role"] for row in rows})
    ]
    x = charts.axis("", type="category", labels=days, stacked=True, offset=True, grid=_NO_GRID)
    return Panel(
        "By day (UTC)", chart=charts.figure(series, x, charts.axis(measure, stacked=True), 200)
    )


def _colour(role: str) -> str:
    return {"cheap": charts.CHEAP, "strong": charts.STRONG, "teacher": charts.WINDOW}.get(
        role, charts.GREY
    )


def windows_section(pairs: pl.DataFrame, records: pl.DataFrame) -> Section:
    rescued = pairs.filter(ab="01", split="train")
    marked = rescued.filter(status="ok")
    if rescued.is_empty():
        return Section("windows", "Windows", "There is no training pair with AB=01 to mark.")
    caption = (
        "A pair with no window counts over its whole episode. "
        "`switchpoint audit` ranks the windows that deserve a second look."
    )
    title = f"The {counted(len(rescued), 'training pair')} with AB=01"
    panels = [
        Panel(title, caption, bars=[*_statuses(rescued), *_signals_inside(records, len(rescued))])
    ]
    if marked.is_empty():
        return Section("windows", "Windows", "No pair has a usable window yet.", panels)
    a, b, c = (np.median(marked[name].to_numpy()) for name in "abc")
    finding = (
        f"The median window opens at checkpoint {a:g} and closes at {b:g}; "
        f"the median episode has {c:g}."
    )
    return Section("windows", "Windows", finding, [_coverage(marked), *panels])


def _coverage(marked: pl.DataFrame) -> Panel:
    a, b, c = (np.sort(marked[name].to_numpy()) for name in "abc")
    checkpoints = np.arange(1, c[-1] + 1)
    running = len(c) - np.searchsorted(c, checkpoints)
    inside = np.searchsorted(a, checkpoints, "right") - np.searchsorted(b, checkpoints)
    names = [str(checkpoint) for checkpoint in checkpoints]
    series = [
        charts.bars(names, inside, charts.WINDOW, "inside the window", grouped=False),
        charts.bars(names, running, charts.FAINT, "Cheap is still running", grouped=False),
    ]
    x = charts.axis("checkpoint", type="category", labels=names, offset=True, grid=_NO_GRID)
    chart = charts.figure(series, x, charts.axis("pairs", ticks={"precision": 0}))
    caption = "A window marks where a handoff looks useful and recovery still feasible."
    return Panel("Where windows fall", caption, chart)


def _signals_inside(records: pl.DataFrame, pairs: int) -> list[Bar]:
    """How many windows each of the commonest diagnostics fires in."""
    marked = records.filter(pl.col("source").is_not_null())
    names = [name.removeprefix("upper_") for name in records.columns if name.startswith("upper_")]
    fired = {
        n: int((marked[f"upper_{n}"] > marked[f"lower_{n}"]).sum()) for n in names if n != ELAPSED
    }
    commonest = sorted(fired, key=lambda name: -fired[name])[:7]
    return [
        Bar(f"{n} fires inside", fired[n], fired[n] / pairs, tone="strong")
        for n in commonest
        if fired[n]
    ]


def _statuses(rescued: pl.DataFrame) -> list[Bar]:
    usable = (
        pl.when(source="manual").then(pl.lit("Set by a user")).otherwise(pl.lit("Model-labelled"))
    )
    status = (
        pl.when(status="ok")
        .then(usable)
        .when(c=0)
        .then(pl.lit("No checkpoint"))
        .otherwise(pl.col("status").fill_null("unlabelled").str.to_titlecase())
    )
    tally = rescued.group_by(status.alias("name"), ok=pl.col("status").eq_missing("ok")).len()
    rows = [
        (name, n, "window" if ok else "grey")
        for name, ok, n in tally.sort("ok", "len", "name", descending=True).rows()
    ]
    if len(marked := rescued.filter(status="ok")):
        first, whole = marked["a"] == 1, marked["b"] == marked["c"]
        rows += [
            ("Opens at checkpoint 1", first.sum(), "plain"),
            ("Covers the whole episode", (first & whole).sum(), "plain"),
        ]
    return [Bar(name, n, n / len(rescued), tone=tone) for name, n, tone in rows]
