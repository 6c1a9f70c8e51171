"""Every command and Python entry point that works on a lake, on lakes of growing size."""

import shutil
import sys
from pathlib import Path

from lakes import make_lake, respond
from measure import Measured, measure

from switchpoint.agents.simulated.server import simulated_server
from switchpoint.terminal import table

STEPS = 25
TASK = "item-0000001"
# In the order of a project's life. Only the first `evaluate` has anything to buy.
COMMANDS = [
    ["--help"],
    ["collect"],
    ["collect", "--dry-run"],
    ["label"],
    ["records"],
    ["fit"],
    ["status"],
    ["sql", "SELECT ab, count(*) FROM pairs GROUP BY ab"],
    ["show", TASK],
    ["audit"],
    ["evaluate", "--dry-run"],
    ["evaluate"],
    ["report"],
    ["run"],
    ["check", "--dry-run"],
]
CALLS = [
    "connect().sql('FROM spend').fetchall()",
    "status()",
    f"show('{TASK}')",
    "records()",
    "fit()",
    "audit()",
    "report()",
    "collect()",
    "label()",
    "evaluate()",
    "run()",
]


def time_commands(folder: Path, sizes: list[int], skip: list[str]) -> None:
    """`sizes` are in steps. Work whose name begins with one of `skip` is left out."""
    work = {" ".join(words)[:20]: ["-m", "switchpoint", *words] for words in COMMANDS}
    work |= {call[:20]: ["-c", f"import switchpoint; switchpoint.{call}"] for call in CALLS}
    work = {name: words for name, words in work.items() if not name.startswith(tuple(skip))}
    measured: dict[str, list[Measured]] = {name: [] for name in work}
    for size in sizes:
        project = folder / "commands"
        shutil.rmtree(project / "lake", ignore_errors=True)
        with simulated_server(respond) as server:
            make_lake(project, size // (2 * STEPS), STEPS, server.url)
            measure([sys.executable, "-m", "switchpoint", "collect"], project)  # as real use has
            for name, words in work.items():
                measured[name].append(measure([sys.executable, *words], project))
                print(f"{size:,} steps, {name}: {measured[name][-1]}", file=sys.stderr)
                server.ledger.clear()
    columns = [f"{size:,}: {unit}" for size in sizes for unit in ("s", "MB")]
    rows = [
        [name, *(x for run in runs for x in (round(run.seconds, 2), round(run.peak_mb)))]
        for name, runs in measured.items()
    ]
    table(["steps in the lake", *columns], rows, "Wall-clock time and peak memory")
