"""How often anything is delegated to a decision model that only guesses, however sure it sounds.

    python -m benchmarks.delegation.useless FOLDER

One pool of tickets is collected and shadowed. Each repeat makes a sample of it the training split
and fits every point in front of both LLMs. Live tests, which would come next, are left out.
"""

import argparse
import asyncio
import random
from pathlib import Path

from switchpoint import terminal
from switchpoint.agents.simulated.desk import world
from switchpoint.agents.simulated.project import write_files
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.schemas.delegation import Delegation
from switchpoint.stages.collect import collect
from switchpoint.stages.project import connect
from switchpoint.stages.session import open_session
from switchpoint.stages.shadow import shadow
from switchpoint.stages.thresholds import fit_points, stored_decisions, thresholds

POOL, REPEATS, SIZES = 600, 200, (10, 30, 100)


async def shadow_pool(config: Path) -> None:
    async with open_session(config, "benchmark") as session:
        await collect(session)
        await shadow(session)


def main(folder: Path) -> None:
    tickets = world.make_tickets(train=POOL)
    with simulated_server(world.Desk()) as server:
        settings = world.desk_settings(server.url, world.USELESS_DECIDER)
        config = write_files(folder, settings, tickets, world.desk_agent_source())
        asyncio.run(shadow_pool(config))
    decisions, worth = stored_decisions(connect(config)), thresholds(config).task_worth
    chance, rows = random.Random(0), []
    for size in SIZES:
        samples = [{t["id"] for t in chance.sample(tickets, size)} for _ in range(REPEATS)]
        for fitting in (Delegation(), Delegation(rule="paper")):
            no_threshold = no_call = 0
            for sample in samples:
                own = [row for row in decisions if row["cluster"] in sample]
                points = fit_points(own, fitting, worth)
                no_threshold += all(point.threshold is None for point in points)
                no_call += not any(point.calls for point in points)
            rows.append(
                (size, fitting.rule, f"{no_threshold / REPEATS:.1%}", f"{no_call / REPEATS:.1%}")
            )
    terminal.table(["tasks", "rule", "no point has a threshold", "no step is delegated"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
