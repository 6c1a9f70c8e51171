"""`records` and `report` on a large synthetic lake, each as a command in a new process.

python benchmarks/lakes.py big --pairs 20000 --steps 25 && switchpoint collect --config big
python benchmarks/training_set.py big records    time and memory
python benchmarks/training_set.py big report     size, and the time to open in Chromium
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

COMMAND = [sys.executable, "-c", "from switchpoint.cli import main; raise SystemExit(main())"]


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak, on Linux
    result: dict[str, object]


def measured(folder: Path, *words: str) -> Run:
    start = time.perf_counter()
    child = subprocess.Popen([*COMMAND, *words, "--json"], cwd=folder, stdout=subprocess.PIPE)
    assert child.stdout
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"switchpoint {' '.join(words)} failed")
    seconds, cpu_seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return Run(seconds, cpu_seconds, usage.ru_maxrss / 1024, json.loads(output))


def describe(run: Run) -> str:
    return f"{run.seconds:.2f} s ({run.cpu_seconds:.2f} s of CPU), {run.megabytes:.0f} MB"


def records(folder: Path, rounds: int) -> None:
    for _ in range(rounds):
        run = measured(folder, "records")
        print(describe(run))
    print(run.result["counts"])


def report(folder: Path, rounds: int, reuse: bool) -> None:
    from playwright.sync_api import sync_playwright

    if not reuse:
        run = measured(folder, "report")
        print(f"written in {describe(run)}: {run.result}")
    path, times = folder.absolute() / "lake" / "report.html", []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(rounds):
            page = browser.new_page()
            session = page.context.new_cdp_session(page)
            session.send("Performance.enable", {"timeDomain": "threadTicks"})
            start = time.perf_counter()
            page.goto(path.as_uri())
            loaded = time.perf_counter() - start, busy(session)
            page.wait_for_selector("body[data-ready]", timeout=120_000)
            times.append((*loaded, time.perf_counter() - start, busy(session)))
            page.close()
    medians = map(statistics.median, zip(*times, strict=True))
    print(f"{path.stat().st_size / 1e6:.1f} MB")
    print("loaded in {:.2f} s ({:.2f} s of CPU), all drawn in {:.2f} s ({:.2f} s)".format(*medians))


def busy(session: Any) -> float:
    """The CPU seconds of the page's main thread so far."""
    metrics = session.send("Performance.getMetrics")["metrics"]
    return float(next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("which", choices=["records", "report"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--reuse", action="store_true", help="open the report that is there")
    args = parser.parse_args()
    if args.which == "records":
        records(args.folder, args.rounds)
    else:
        report(args.folder, args.rounds, args.reuse)
