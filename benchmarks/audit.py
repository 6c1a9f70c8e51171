"""Does `audit` find wrong windows? A tenth are planted wrong in the simulated world.

python benchmarks/audit.py [--tasks 2000] [--plantings 10]
"""

import argparse
import asyncio
import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.collecting import collected
from support.labelling import labelled
from support.planting import planted_in_top
from support.world import simulated_project

from switchpoint.stages.project import Project


async def main(folder: Path, tasks: int, plantings: int) -> None:
    with simulated_project(folder, tasks=tasks, budget={"per_day": 1e6}) as (config, _):
        await collected(config)
        version = (await labelled(config)).teacher_version
    project = Project.open(config)
    trials = [planted_in_top(project, version, random.Random(seed)) for seed in range(plantings)]
    shares = [found / planted for found, planted, _ in trials]
    print(
        f"{trials[0][2]} windows, {trials[0][1]} planted wrong, {plantings} plantings: "
        f"{sum(shares) / plantings:.0%} of them in the top 20% "
        f"(from {min(shares):.0%} to {max(shares):.0%}; 20% by chance)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=2000)
    parser.add_argument("--plantings", type=int, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), args.tasks, args.plantings))
