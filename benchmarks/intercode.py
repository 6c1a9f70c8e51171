"""What restart policies achieve on InterCode-SQL's real pairs of gpt-3.5 and gpt-4.

    python benchmarks/intercode.py FOLDER_WITH_THE_TWO_RESULT_FILES

The fixed rules are fitted to nothing, so all 1,034 pairs measure them. The learned policy is the
one that `evaluate` selects, scored on the test split alone.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap

from switchpoint.schemas.endpoint import Price
from switchpoint.stages.import_logs import import_logs
from switchpoint.stages.project import connect

STRONG_CALL = 20.0  # in Cheap calls: an assumption, as the logs have neither tokens nor costs

_PAIRS = """
SELECT c.success AS a, s.success AS b, c.steps AS cheap_steps, s.steps AS strong_steps,
    list_filter(c.signals, lambda x: x.name = 'tool_error')[1]['values'] AS errors
FROM pairs p JOIN episodes c ON c.key = p.cheap_key JOIN episodes s ON s.key = p.strong_key
ORDER BY p.task_id
"""


def interval(values: np.ndarray, scale: float = 1.0) -> str:
    found = bootstrap((values,), np.mean, method="percentile", rng=0) if np.ptp(values) else None
    low, high = found.confidence_interval if found else (values[0], values[0])
    return f"{scale * values.mean():.1f} ({scale * low:.1f} to {scale * high:.1f})"


def fixed_rules(folder: Path) -> None:
    *columns, errors = zip(*connect(folder).execute(_PAIRS).fetchall(), strict=True)
    a, b, cheap_steps, strong_steps = (np.array(column, float) for column in columns)

    def after_errors(count: int) -> np.ndarray:
        """The first checkpoint with this many failed queries so far; past the end if none."""
        return np.array([np.searchsorted(np.cumsum(each), count) + 1 for each in errors])

    rules = {"Cheap alone": cheap_steps, "Strong alone": 0 * a}
    rules |= {f"restart after step {k}": 0 * a + k for k in (1, 3, 5, 7, 9)}
    rules |= {f"restart after {k} failed queries": after_errors(k) for k in (2, 3, 5)}
    print("| Policy | To Strong, % | Success, % | Cost a task | Points against Strong |")
    print("|---|---|---|---|---|")
    for name, kept in rules.items():
        restarts = kept < cheap_steps
        success = np.where(restarts, b, a)
        cost = np.where(restarts, kept + STRONG_CALL * strong_steps, cheap_steps)
        cells = [interval(success, 100), interval(cost), interval(success - b, 100)]
        print(f"| {name} | {100 * restarts.mean():.0f} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    logs = parser.parse_args().logs
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "switchpoint.toml").write_text('[deployment]\nstyles = ["restart"]\n')
        import_logs(
            folder,
            cheap=logs / "ic_sql_multiturn_gpt-3.5_10_turns.json",
            strong=logs / "ic_sql_multiturn_gpt-4_10_turns.json",
            cheap_price=Price(call=1),
            strong_price=Price(call=STRONG_CALL),
        )
        fixed_rules(folder)
        program = "import sys; from switchpoint.cli import main; sys.exit(main())"
        for command in ("fit", "evaluate"):
            subprocess.run([sys.executable, "-c", program, command], cwd=folder, check=True)


if __name__ == "__main__":
    main()
