"""The report's closing sections: delegation, and the frontier with the verdict."""

from collections import Counter
from itertools import cycle

from switchpoint.schemas.evaluation import Comparison, Evaluated, Interval, Scoreline
from switchpoint.schemas.jsontext import Json
from switchpoint.schemas.thresholds import Point, Thresholds
from switchpoint.stages.report import charts
from switchpoint.stages.report.parts import Panel, Section, Table, Tile, counted, money, percent

MOST_POINTS = 24
_ALONE = ("cheap", "strong")


def delegation_section(thresholds: Thresholds) -> Section:
    busy: Counter[str] = Counter()
    for point in thresholds.points:
        busy[point.point] += point.decisions
    points = sorted(thresholds.points, key=lambda p: (-busy[p.point], p.point, p.llm or ""))
    delegated = {point.point for point in points if point.threshold is not None}
    finding = (
        f"The decision model may answer at {len(delegated)} of "
        f"{counted(len(busy), 'decision point')}, in front of at least one LLM, where its "
        "confidence reaches the threshold."
    )
    notes = [f"The {MOST_POINTS} busiest are shown; `switchpoint thresholds` lists them all."]
    panels = [_decision_point(point) for point in points[:MOST_POINTS]]
    return Section(
        "delegation", "Delegation", finding, panels, notes=notes[: len(points) > MOST_POINTS]
    )


def _decision_point(point: Point) -> Panel:
    title = point.point + (f", in front of {point.llm.title()}" if point.llm else "")
    caption = f"It stays with the LLM: {point.reason.rstrip('.')}."
    if point.threshold is not None:
        caption = (
            f"Threshold {point.threshold:.5g}, which {percent(point.coverage)} of "
            f"{counted(point.decisions, 'decision')} reach."
        )
        if point.saving_per_task is not None:
            caption += (
                f" Estimated saving from the shadow run: {money(point.saving_per_task)} a task."
            )
    return Panel(title, caption, _bins(point) if point.bins else None)


def _bins(point: Point) -> Json:
    """Bins are evenly spaced, as on a scale of confidence most would pile up at 1."""
    bins, llm = point.bins, charts.CHEAP if point.llm == "cheap" else charts.STRONG
    notes = [f"{counted(band.decisions, 'decision')} from {band.lowest:.6g} up" for band in bins]
    series = [
        charts.joined(charts.dots(range(len(bins)), values, colour, name, notes=notes, radius=3))
        | {"clip": 6}
        for values, colour, name in (
            ([band.accuracy for band in bins], charts.DECIDER, "decision model"),
            ([band.llm_accuracy for band in bins], llm, (point.llm or "").title() or "LLM"),
        )
    ]
    marks = []
    if point.threshold is not None:
        below = sum(band.lowest < point.threshold for band in bins)
        marks = [charts.upright(below - 0.5, f"τ = {point.threshold:.5g}")]
    names = {at: f"{bins[at].lowest:.5g}" for at in range(len(bins) - 1, -1, -3)}
    x = charts.named_axis("lowest confidence in the bin", names, min=-0.7, max=len(bins) - 0.5)
    return charts.figure(series, x, charts.share_axis("accuracy", max=1), 250, marks)


def headline(found: Evaluated | None) -> tuple[str, str]:
    """The page's title and the sentence under it."""
    if found is None or found.verdict is None:
        return "When should Cheap hand over to Strong?", "No policy has been evaluated yet."
    title, test = found.verdict.headline, found.test
    if found.verdict.kind == "route" and test and test.strong_cost and test.saving.value > 0:
        title += f", and spend {test.saving.value / test.strong_cost:.0%} less than Strong alone"
    return title, found.verdict.reason


def verdict_section(found: Evaluated | None) -> Section:
    if found is None or found.verdict is None:
        finding = "No policy has been evaluated yet. `switchpoint evaluate` measures handoffs."
        return Section("verdict", "Verdict", finding, notes=found.notes if found else [])
    dev = [row for row in found.results if row.split == "dev"]
    panels = [_frontier(dev, found)] if dev else []
    if found.test:
        panels.append(_test_table(found.test, found))
    finding = f"{found.verdict.headline}. {found.verdict.reason}"
    return Section("verdict", "Verdict", finding, panels, _tiles(found), found.notes)


def _tiles(found: Evaluated) -> list[Tile]:
    """The selected policy on the test split, unless that is one of the models alone."""
    selected = [row for row in found.results if row.selected]
    if (test := found.test) is None or any(row.family in _ALONE for row in selected):
        return []
    estimated = any(row.split == "test" and not row.measured for row in selected)
    shown = [
        Tile(
            "The policy solves" + " (an estimate)" * estimated,
            percent(test.success.value),
            f"of {counted(test.tasks, 'test task')}, at {money(test.cost.value)} a task; "
            f"Strong solves {percent(test.success.value - test.versus_strong.value)} of those",
            "policy",
        ),
        Tile(
            "Against Strong",
            f"{test.versus_strong.value * 100:+.1f} points",
            _span(test.versus_strong),
            "strong",
        ),
    ]
    if test.strong_cost:
        low, high = (end / test.strong_cost for end in (test.saving.low, test.saving.high))
        saving = percent(test.saving.value / test.strong_cost)
        shown.append(
            Tile("Saving on Strong's cost", saving, f"95%: {low:.1%} to {high:.1%}", "cheap")
        )
    if found.payback_tasks is not None:
        spent = f"an estimate, for {money(found.spent)} spent"
        shown.append(Tile("Pays for itself after", counted(found.payback_tasks, "task"), spent))
    return shown


def _span(difference: Interval) -> str:
    return f"95%: {difference.low * 100:+.1f} to {difference.high * 100:+.1f}"


def _frontier(rows: list[Scoreline], found: Evaluated) -> Panel:
    ends = [row for row in rows if row.family in _ALONE]
    best = sorted((row for row in rows if row.frontier), key=lambda row: row.cost)
    selected = [row for row in rows if row.selected]
    ring = charts.dots(*_places(selected), charts.WINDOW, "selected", filled=[False], radius=10)
    families = sorted({row.family for row in rows} - {"mix", *_ALONE})
    series = [
        ring | {"borderWidth": 3},
        *(
            _candidates([row for row in rows if row.family == family], colour, family)
            for family, colour in zip(families, cycle(charts.PALETTE), strict=False)
        ),
        _candidates(ends, charts.GREY, "") | {"pointRadius": 6},
        charts.line(*_places(best), charts.GREY, "frontier", stepped="before"),
        charts.guide(*_places(ends), "random mix"),
    ]
    marks = [charts.caption(row.cost, row.success, row.family.title()) for row in ends]
    chart = charts.figure(
        series,
        charts.axis(
            "mean cost a task", min=0, suggestedMax=found.budget, ticks={"maxTicksLimit": 12}
        ),
        charts.share_axis("tasks solved"),
        460,
        marks + ([charts.upright(found.budget, "budget")] if found.budget else []),
    )
    caption = f"{counted(len(rows), 'candidate')} on {counted(rows[0].tasks, 'development task')}."
    if not all(row.measured for row in rows):
        caption += " Filled dots are measured, and open dots are estimates."
    return Panel("Success against cost", caption, chart, wide=True)


def _places(rows: list[Scoreline]) -> tuple[list[float], list[float]]:
    return [row.cost for row in rows], [row.success for row in rows]


def _candidates(rows: list[Scoreline], colour: str, family: str) -> Json:
    rows = sorted(rows, key=lambda row: not row.measured)  # the legend shows the first dot
    names = [row.policy + " (estimate)" * (not row.measured) for row in rows]
    measured = [row.measured for row in rows]
    name = family.replace("_", " ")
    return charts.dots(*_places(rows), colour, name, notes=names, filled=measured, radius=3.5)


def _test_row(row: Comparison, line: Scoreline | None, selected: bool) -> list[str]:
    marks = {
        "selected": selected,
        "estimate": line and not line.measured,
        "not deployable": line and not line.deployable,
    }
    gap = f"{row.versus_strong.value * 100:+.1f} ({_span(row.versus_strong)})"
    return [
        row.policy + "".join(f" ({mark})" for mark, holds in marks.items() if holds),
        percent(row.success.value),
        money(row.cost.value),
        "-" if line and line.family == "strong" else gap,
    ]


def _test_table(test: Comparison, found: Evaluated) -> Panel:
    lines = {line.policy: line for line in found.results if line.split == "test"}
    others = [other for other in found.baselines if other.policy != test.policy]
    rows = [
        _test_row(row, lines.get(row.policy), selected=row is test)
        for row in (test, *sorted(others, key=lambda other: -other.success.value))
    ]
    caption = (
        "The policy was chosen on the development split and frozen first. The test split has "
        f"been scored {counted(found.looks, 'time')}."
    )
    table = Table(["Policy", "Solves", "Cost a task", "Points against Strong"], rows)
    return Panel("On the test split", caption, table=table, wide=True)
