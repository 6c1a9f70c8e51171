"""Time and peak memory of `import` on a synthetic JSONL log, beside merely parsing it.

    python benchmarks/import_log.py --gigabytes 1 --steps 20

Cheap's log has the given size. Strong's has one short run of each of its tasks.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import orjson


def write_logs(folder: Path, size: float, steps: int, characters: int) -> int:
    """Write both logs, and return how many tasks they have."""
    chance, tasks = random.Random(0), 0

    def run(length: int, width: int) -> bytes:
        messages = [{"role": "user", "content": f"Task {tasks}: find the file."}]
        for _ in range(length):
            messages += [
                {"role": "assistant", "content": f"open {chance.getrandbits(32):x}"},
                {"role": "user", "content": chance.randbytes(width // 2).hex()},
            ]
        row = {"task_id": tasks, "messages": messages, "success": chance.random() < 0.6}
        return orjson.dumps(row) + b"\n"

    with (
        (folder / "cheap.jsonl").open("wb") as cheap,
        (folder / "strong.jsonl").open("wb") as strong,
    ):
        while cheap.tell() < size:
            cheap.write(run(steps, characters))
            strong.write(run(1, 20))
            tasks += 1
    return tasks


def parsing_seconds(path: Path) -> float:
    began = time.process_time()
    with path.open("rb") as file:
        for line in file:
            json.loads(line)
    return time.process_time() - began


def measure_import(folder: Path) -> str:
    program = "import sys; from switchpoint.cli import main; sys.exit(main())"
    words = ["import", "--cheap", "cheap.jsonl", "--strong", "strong.jsonl", "--json"]
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen([sys.executable, "-c", program, *words], cwd=folder, stdout=output)
        _, status, used = os.wait4(child.pid, 0)
        if status:
            raise SystemExit("the import failed")
        output.seek(0)
        result = json.load(output)
    return (
        f"{result['cheap']['added'] + result['strong']['added']:,} runs added, "
        f"{result['pairs']:,} pairs, {used.ru_utime + used.ru_stime:.0f} s of CPU, "
        f"peak {used.ru_maxrss / 1024:.0f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1.0)
    parser.add_argument("--steps", type=int, default=20, help="in each of Cheap's runs")
    parser.add_argument("--characters", type=int, default=2000, help="in each observation")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tasks = write_logs(folder, args.gigabytes * 1e9, args.steps, args.characters)
        parsing = parsing_seconds(folder / "cheap.jsonl")
        print(f"{tasks:,} tasks; parsing alone: {parsing:.1f} s of CPU", flush=True)
        print("first import:", measure_import(folder), flush=True)
        print("second import:", measure_import(folder))


if __name__ == "__main__":
    main()
