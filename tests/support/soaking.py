"""Nights against a faulty server, killed at random, then audited against the server's bill.

Each night is a process of its own that runs the stages directly: Prefect keeps no state of
theirs, and starting it would take most of the time.
"""

import asyncio
import logging
import multiprocessing
import random
import time
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta

from support.faulty_world import CALL_TIMEOUT, KINDS, QUICK_KINDS, FaultyWorld
from support.world import simulated_project

from switchpoint.schemas.reply import Usage
from switchpoint.stages.collect import collect
from switchpoint.stages.label import label
from switchpoint.stages.project import Project
from switchpoint.stages.session import open_session
from switchpoint.stages.status import status
from switchpoint.storage.compaction import compact

PHASES = ("recover", "compact", "label", "collect", "close")
ROLES = ("cheap", "strong", "teacher")
TOKEN_PRICES = {
    "cheap": {"input": 0.2, "output": 0.8},
    "strong": {"input": 3.0, "output": 15.0},
    "teacher": {"input": 3.0, "output": 15.0},
}
CALL_PRICES = {"cheap": {"call": 0.001}, "strong": {"call": 0.008}, "teacher": {"call": 0.02}}
CALLS_A_PAIR = 14
SHARE = 0.2  # of calls that meet a fault

_LOADED_ONCE = (
    "stages.collect",
    "stages.label",
    "stages.status",
    "agents.simulated.server",
    "agents.simulated.world",
)
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([f"switchpoint.{name}" for name in _LOADED_ONCE])


def night(config, phase):
    async def stages():
        async with open_session(config, "run") as session:
            phase.value = PHASES.index("compact")
            compact(session.lake, fewest=2, grace=timedelta(0))
            for stage in (label, collect, label):
                phase.value = PHASES.index(stage.__name__)
                await stage(session)
                session.go_on()
            phase.value = PHASES.index("close")

    logging.disable(logging.WARNING)
    asyncio.run(stages())


class Nights:
    def __init__(self, config, server, seed):
        self.project, self.server, self.world = Project.open(config), server, server.respond
        self.killed = {}  # by run: the phase in which it died
        self._chance = random.Random(seed)

    def run(self, doom=None):
        """One night. `doom(phase)` returns when it is time for SIGKILL."""
        self.world.run += 1
        phase = _processes.RawValue("i", 0)
        self._process = _processes.Process(target=night, args=(self.project.config.path, phase))
        self._process.start()
        if doom:
            doom(phase)
            self._process.kill()
        self._process.join()
        if self._process.exitcode == -9:
            self.killed[self.world.run] = PHASES[phase.value]
            time.sleep(0.05)  # requests that it had sent still arrive
        elif self._process.exitcode:
            raise RuntimeError(f"night {self.world.run} crashed")
        self.server.ledger.clear()

    def kill(self, kills, calls):
        """Kill `kills` nights, in turn: amid about `calls` calls, in compaction, in recovery."""
        budget = 2 * calls / max(kills * 0.6, 1)

        def amid_calls(phase):
            goal = self.world.requests + self._chance.uniform(1, budget)
            self._wait(lambda: self.world.requests >= goal)
            time.sleep(self._chance.uniform(0, 0.01))

        def in_compaction(phase):
            self._wait(lambda: phase.value >= PHASES.index("compact"))
            time.sleep(self._chance.uniform(0, 0.06))

        def in_recovery(phase):
            time.sleep(self._chance.uniform(0, 0.5))

        turns = (amid_calls, in_recovery, amid_calls, amid_calls, in_compaction)
        for turn in range(3 * kills):
            if len(self.killed) < kills:
                self.run(turns[turn % len(turns)])

    def finish(self):
        for _ in range(50):
            self.run()
            found = status(self.project)
            if found.last_run.status == "cap" or not (found.pending or found.unlabelled):
                return
        raise RuntimeError("fifty nights did not finish the work")

    def _wait(self, condition):
        while self._process.is_alive() and not condition():
            time.sleep(0.001)

    def price(self, bill):
        (price,) = (
            e.price for e in self.project.config.endpoints.values() if e.model == bill.model
        )
        return price.of(Usage(bill.input, bill.output))


@contextmanager
def nights(folder, world, pairs, prices, seed, concurrency, cap=1000.0):
    options = {"concurrency": concurrency, "timeout": CALL_TIMEOUT}
    tables = {role: options | {"price": prices[role]} for role in ROLES}
    budget = {"per_day": cap}
    with simulated_project(folder, world, tasks=pairs, budget=budget, **tables) as made:
        yield Nights(*made, seed)


def soak(folder, pairs, kills, seed=0, concurrency=32, kinds=KINDS):
    """The figures of a faulted, killed collection beside those of a clean one."""
    with nights(folder / "clean", FaultyWorld(), pairs, TOKEN_PRICES, seed, concurrency) as clean:
        clean.finish()
    world = FaultyWorld(SHARE, seed, kinds)
    with nights(folder / "soak", world, pairs, TOKEN_PRICES, seed, concurrency) as soaked:
        soaked.kill(kills, pairs * CALLS_A_PAIR)
        soaked.finish()
    expected, found = _results(clean.project), _results(soaked.project)
    return {
        "requests": world.requests,
        "faults": dict(world.faults.most_common()),
        "kills": dict(Counter(soaked.killed.values())),
        "nights": world.run,
        "rows": {view: len(rows) for view, rows in found.items()},
        "equal": {view: rows == expected[view] for view, rows in found.items()},
        **_audit(soaked),
    }


def capped(folder, prices, cap, pairs, kills, seed=0, concurrency=16):
    """What the server billed under a cap, over killed nights and then two more."""
    world = FaultyWorld(SHARE, seed, QUICK_KINDS)
    with nights(folder, world, pairs, prices, seed, concurrency, cap) as limited:
        limited.kill(kills, 100 * kills)
        limited.finish()
        limited.run()
    costs = [limited.price(bill) for bill in world.bills]
    found = status(limited.project)
    return {
        "cap": cap,
        "billed": sum(costs),
        "in_flight_at_most": 2 * concurrency * max(costs),
        "kills": len(limited.killed),
        "pairs": found.done,
        "pending": found.pending,
    }


def _results(project):
    from switchpoint.stages.records import records

    records(project)
    con = project.connect()
    queries = {
        "pairs": "FROM pairs",
        "episodes": "SELECT key, ending, reason, steps, signals FROM episodes",
        "windows": "SELECT task_id, a, b, status FROM windows",
        "records": "FROM records",
    }
    return {
        view: con.execute(f"{query} ORDER BY ALL").fetchall() for view, query in queries.items()
    }


def _audit(soaked):
    """Match each stored call with the server's bill for it."""
    world, con = soaked.world, soaked.project.connect()
    stored = con.execute(
        """SELECT substr(json_extract_string(raw, 'id'), 6)::INTEGER, fault IS NULL, cost
        FROM calls"""
    ).fetchall()
    bills = [(world.bills[number], usable, cost) for number, usable, cost in stored]
    known = {bill.number for bill, _, _ in bills}
    lost = [bill for bill in world.bills if bill.number not in known]
    at_kills = Counter(bill.run for bill in lost if bill.run in soaked.killed)
    reported = [(soaked.price(bill), cost) for bill, _, cost in bills if bill.usage_sent]
    guessed = [(soaked.price(bill), cost) for bill, _, cost in bills if not bill.usage_sent]
    return {
        "billed_calls": len(world.bills),
        "stored_twice": len(stored) - len(known),
        "asked_again": sum(
            usable and world.last_asked[bill.request] > bill.number for bill, usable, _ in bills
        ),
        "lost_at_kills": at_kills.total(),
        "most_lost_at_one_kill": max(at_kills.values(), default=0),
        "lost_otherwise": len(lost) - at_kills.total(),
        "billed": {
            "with_usage": sum(true for true, _ in reported),
            "without_usage": sum(true for true, _ in guessed),
            "lost": sum(map(soaked.price, lost)),
        },
        "lake": {
            "with_usage": sum(cost for _, cost in reported),
            "without_usage": sum(cost for _, cost in guessed),
            "unconfirmed": con.execute("SELECT sum(unconfirmed) FROM spend").fetchall()[0][0],
        },
    }


def complaints(figures, concurrency):
    """The promises that a soak's figures break."""
    billed, lake = figures["billed"], figures["lake"]
    kept = {
        "results equal a clean run's": all(figures["equal"].values()),
        "no call is stored twice": not figures["stored_twice"],
        "no journaled call is requested again": not figures["asked_again"],
        "only kills lose calls": not figures["lost_otherwise"],
        "a kill loses only calls in flight": figures["most_lost_at_one_kill"] <= 2 * concurrency,
        "reported usage is priced exactly": abs(billed["with_usage"] - lake["with_usage"]) < 1e-9,
        "missing usage is not underestimated": lake["without_usage"] >= billed["without_usage"],
        "lost calls count against the cap": (lake["unconfirmed"] or 0) >= billed["lost"],
    }
    return [promise for promise, held in kept.items() if not held]
