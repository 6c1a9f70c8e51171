"""The soak: a long collection on simulated models with faults and kills, and the cap under both.

python benchmarks/soak.py [--pairs 2100] [--kills 50] [--seed 0]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.soaking import CALL_PRICES, TOKEN_PRICES, capped, complaints, soak

CONCURRENCY = 32


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=2100)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        figures = soak(folder, args.pairs, args.kills, args.seed, concurrency=CONCURRENCY)
        by_call = capped(folder / "call", CALL_PRICES, 10.0, 400, 5, args.seed)
        by_token = capped(folder / "token", TOKEN_PRICES, 4.0, 1200, 5, args.seed)
    broken = complaints(figures, CONCURRENCY)
    if by_call["billed"] > by_call["cap"] + 1e-9:
        broken.append("call prices never pass the cap")
    if by_token["billed"] > by_token["cap"] + by_token["in_flight_at_most"]:
        broken.append("token prices pass the cap by no more than the calls in flight")
    caps = {"call_prices": by_call, "token_prices": by_token}
    print(json.dumps(figures | {"caps": caps, "broken": broken}, indent=2))
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main())
