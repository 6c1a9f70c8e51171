"""The ten queries of docs/queries.md on a large lake, each as a command in a new process.

python benchmarks/lakes.py big --pairs 20000 --steps 25
python benchmarks/queries.py big
"""

import argparse
import re
import statistics
import time
from pathlib import Path

from training_set import measured

import switchpoint

PAGE = Path(__file__).parent.parent / "docs" / "queries.md"


def connected(folder: Path, query: str) -> float:
    """Seconds to open a new connection and fetch the rows, as in a notebook."""
    start = time.perf_counter()
    switchpoint.connect(folder).sql(query).to_arrow_table()
    return time.perf_counter() - start


def main(folder: Path, rounds: int) -> None:
    switchpoint.fit(folder)  # so that the views have weights to apply
    steps = switchpoint.connect(folder).sql("SELECT count(*) FROM steps").fetchall()[0][0]
    print(f"{steps:,} steps; medians of {rounds}, in seconds")
    print("query     in Python  as a command  its CPU")
    queries = re.findall(r"```sql\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    for name, query in [("SELECT 1", "SELECT 1"), *enumerate(queries, 1)]:
        inside = statistics.median(connected(folder, query) for _ in range(rounds))
        runs = [measured(folder, "sql", query) for _ in range(rounds)]
        wall = statistics.median(run.seconds for run in runs)
        cpu = statistics.median(run.cpu_seconds for run in runs)
        print(f"{name!s:8} {inside:10.2f} {wall:13.2f} {cpu:8.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    main(args.folder, args.rounds)
