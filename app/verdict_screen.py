"""An evaluation in the terminal: the frontier, the test split and the verdict."""

from collections.abc import Callable, Sequence

from rich.text import Text

from switchpoint import terminal
from switchpoint.fitting.verdict import points
from switchpoint.schemas.evaluation import Evaluated, Interval, Scoreline
from switchpoint.schemas.text import figure

WIDTH, HEIGHT = 60, 13
LEGEND = "* selected   C Cheap   S Strong   o measured   . estimate   - random mix"


def show(result: Evaluated) -> None:
    if result.status == "no_pairs":
        terminal.say("No pair has both outcomes yet. `switchpoint collect` or `import` makes them.")
        return
    if dev := [line for line in result.results if line.split == "dev"]:
        title = (
            f"Success against cost: {len(dev):,} candidates on {dev[0].tasks:,} development tasks"
        )
        terminal.say(f"\n{title}", "bold")
        for row in chart(dev):
            terminal.console().print(row, no_wrap=True, crop=True)
        _best_of_each(dev, result)
    if result.test:
        _test(result)
    terminal.say()
    _accounts(result)
    for note in result.notes:
        terminal.say(f"Note: {note}", "dim")
    if result.verdict:
        terminal.say(f"\nVerdict: {result.verdict.headline}.", "bold")
        terminal.say(result.verdict.reason)
    else:
        terminal.say(f"Unfinished: {result.halt}. Run it again to go on.", "bold")


def chart(lines: Sequence[Scoreline]) -> list[Text]:
    """A scatter plot in text. It leaves out candidates far dearer than both models."""
    cheap, strong = (next(x for x in lines if x.family == name) for name in ("cheap", "strong"))
    lines = [x for x in lines if x.selected or x.cost <= 1.3 * max(cheap.cost, strong.cost)]
    left, right = min(x.cost for x in lines), max(x.cost for x in lines)
    low, high = min(x.success for x in lines), max(x.success for x in lines)
    grid = [[Text(" ") for _ in range(WIDTH)] for _ in range(HEIGHT)]

    def put(cost: float, success: float, mark: str, style: str) -> None:
        column = round((cost - left) / (right - left or 1) * (WIDTH - 1))
        row = round((high - success) / (high - low or 1) * (HEIGHT - 1))
        grid[row][column] = Text(mark, style)

    for step in range(0, WIDTH, 2):
        cost = cheap.cost + (strong.cost - cheap.cost) * step / WIDTH
        put(cost, cheap.success + (strong.success - cheap.success) * step / WIDTH, "-", "dim")
    for line in sorted(lines, key=lambda x: (x.selected, x in (cheap, strong), x.measured)):
        if line.family != "mix" or line.selected:
            put(line.cost, line.success, *_mark(line))
    labels = {0: high, HEIGHT // 2: (low + high) / 2, HEIGHT - 1: low}
    rows = [
        Text.assemble(f"{labels[index]:6.1%} |" if index in labels else "       |", *cells)
        for index, cells in enumerate(grid)
    ]
    ends = [terminal.cell(cost) for cost in (left, right)]
    axis = ends[0] + "cost a task".center(WIDTH - len("".join(ends))) + ends[1]
    return [
        *rows,
        Text("       +" + "-" * WIDTH),
        Text(" " * 8 + axis),
        Text(" " * 2 + LEGEND, "dim"),
    ]


def _mark(line: Scoreline) -> tuple[str, str]:
    if line.selected:
        return "*", "bold green"
    if line.family in ("cheap", "strong"):
        return line.family[0].upper(), "bold"
    return ("o", "cyan" if line.frontier else "") if line.measured else (".", "dim")


def _best_of_each(lines: Sequence[Scoreline], result: Evaluated) -> None:
    """Each family's candidate that comes closest to the goal, by its means alone."""
    least = next(line.success for line in lines if line.family == "strong") - result.margin

    def merit(line: Scoreline) -> tuple[float, ...]:
        if result.budget is None:
            return line.selected, min(line.success - least, 0), line.deployable, -line.cost
        return line.selected, min(result.budget - line.cost, 0), line.deployable, line.success

    best = {line.family: line for line in sorted(lines, key=merit)}
    rows = [
        [
            line.policy,
            f"{line.success:.1%}",
            line.cost,
            None if line.handoffs is None else f"{line.handoffs:.0%}",
            _status(line),
        ]
        for line in sorted(best.values(), key=lambda line: line.cost)
    ]
    terminal.table(["policy", "success", "cost", "to Strong", ""], rows, "The best of each family")


def _status(line: Scoreline) -> str:
    flags = {
        "selected": line.selected,
        "estimate": not line.measured,
        "not deployable": not line.deployable,
    }
    return ", ".join(name for name, holds in flags.items() if holds)


def _test(result: Evaluated) -> None:
    assert result.test
    models = [other for other in result.baselines if other.policy in ("cheap", "strong")]
    rows = [
        [
            scored.policy,
            _interval(scored.success, "{:.1%}".format),
            _interval(scored.cost, lambda cost: figure(cost, 3)),
            "" if scored.policy == "strong" else points(scored.versus_strong),
        ]
        for scored in (result.test, *models)
    ]
    title = (
        f"Test split: {result.test.tasks:,} tasks, with 95% intervals; looks so far: {result.looks}"
    )
    terminal.table(["policy", "success", "cost", "against Strong"], rows, title)


def _interval(interval: Interval, form: Callable[[float], str]) -> str:
    value, low, high = map(form, (interval.value, interval.low, interval.high))
    return f"{value} ({low} to {high})"


def _accounts(result: Evaluated) -> None:
    if result.status == "unfinished":
        terminal.say(f"Forks and live runs bought now: {result.bought:,}.")
    elif result.forks or result.live_runs:
        live = f" and {result.live_runs:,} live runs" if result.live_runs else ""
        line = f"Measured with {result.forks:,} forks{live} ({result.bought:,} run now)"
        line += f" that cost {terminal.cell(result.measuring_cost)}"
        if result.all_live_cost:
            about = figure(result.all_live_cost, 3)
            line += f"; running every candidate live would cost about {about}"
        terminal.say(f"{line}.")
    if result.payback_tasks:
        terminal.say(
            f"Savings against Strong would cover the {terminal.cell(result.spent)} spent so far "
            f"after about {result.payback_tasks:,} tasks."
        )
    if result.policy_file:
        state = "new" if result.replaced else "unchanged"
        terminal.say(f"Policy ({state}): {result.selected}, in {result.policy_file}")
