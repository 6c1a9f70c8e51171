"""Time Switchpoint, and its peers on the same work: python benchmarks/speed [PART ...]

The models are mocks on loopback. The peers are installed, each in its own environment, under
the work folder.
"""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))  # for lakes.py

from collecting import Bench
from commands import time_commands

PARTS = ("cpu", "throughput", "growth", "commands")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default all")
parser.add_argument("--folder", type=Path, default=Path(".cache/speed"))
parser.add_argument("--steps", type=int, nargs="+", default=[10_000, 1_000_000, 10_000_000])
parser.add_argument("--skip", nargs="+", default=[], metavar="NAME", help="commands or clients")
args = parser.parse_args()
if unknown := set(args.parts) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")
bench = Bench(args.folder.absolute(), args.skip)
for part in args.parts or PARTS:
    if part == "commands":
        time_commands(bench.folder, args.steps, args.skip)
    else:
        getattr(bench, part)()
