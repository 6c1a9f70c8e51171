"""`switchpoint collect` beside its peers: client CPU a step, throughput, memory and bytes."""

import json
import shutil
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from measure import Measured, measure
from ordering import simulate, varied

from switchpoint.agents.simulated.project import write_files
from switchpoint.terminal import table

HERE = Path(__file__).parent
PACKAGES = {
    "plain": ["openai"],
    "post": ["openai[aiohttp]", "orjson"],
    "inspect": ["inspect-ai", "openai"],
    "curator": ["bespokelabs-curator"],
}
AGENT = """
{kind}def run(task, model):
    messages = [{{"role": "user", "content": task.prompt}}]
    {prepare}
    for turn in range(task.data["length"]):
        said = {call}
        messages += [said, {{"role": "user", "content": f"{{task.id}} {{turn}} " + "x" * {size}}}]
    return True
"""
SDK_CALL = "(await chat.create(model='m', messages=messages)).choices[0].message.content"
AGENTS = {
    "switchpoint": {"kind": "async ", "prepare": "", "call": "await model.chat(messages)"},
    "switchpoint, plain function": {"kind": "", "prepare": "", "call": "model.chat(messages)"},
    "switchpoint, model.openai()": {
        "kind": "async ",
        "prepare": "chat = model.openai().chat.completions",
        "call": f"{{'role': 'assistant', 'content': {SDK_CALL}}}",
    },
}


@dataclass(frozen=True)
class Work:
    lengths: list[int]  # of the episodes; Switchpoint runs each two as a pair
    concurrency: int = 256
    result_size: int = 320
    logprobs: bool = False
    latency: float = 0.0


@dataclass(frozen=True)
class Run:
    used: Measured
    times: list[float]  # of the mock's answers
    stored: int  # bytes


@contextmanager
def mock(latency: float) -> Iterator[str]:
    command = [sys.executable, HERE / "mock.py", str(latency)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield server.stdout.readline().decode().strip()


class Bench:
    def __init__(self, folder: Path, skip: list[str]) -> None:
        self.folder = folder
        self.clients = [who for who in (*AGENTS, *PACKAGES) if who not in skip]
        self._starts: dict[str, Run] = {}

    def python_of(self, peer: str) -> Path:
        venv = self.folder / "peers" / peer
        if not (venv / "ready").exists():
            subprocess.run([sys.executable, "-m", "venv", venv], check=True)
            subprocess.run([venv / "bin/pip", "install", "-q", *PACKAGES[peer]], check=True)
            (venv / "ready").touch()
        return venv / "bin/python"

    def run(self, who: str, work: Work) -> Run:
        folder = self.folder / "collecting"
        for name in ("lake", "logs", "curated"):
            shutil.rmtree(folder / name, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        with mock(work.latency) as url:
            if who in AGENTS:
                _write_project(folder, who, work, url)
                command = [sys.executable, "-m", "switchpoint", "collect"]
            else:
                (folder / "work.json").write_text(json.dumps(asdict(work) | {"url": url}))
                command = [self.python_of(who), HERE / "peers.py", who, "work.json"]
            used = measure(command, folder)
            times = json.load(urllib.request.urlopen(f"{url}/times"))
        assert 0 <= len(times) - sum(work.lengths) < 50, f"{who} made {len(times)} calls"
        return Run(used, times, sum(f.stat().st_size for f in folder.glob("lake/*/*.parquet")))

    def start_of(self, who: str) -> Run:
        """A run of two one-step episodes, after one that warms the caches."""
        if who not in self._starts:
            self.run(who, Work([1, 1]))
            self._starts[who] = self.run(who, Work([1, 1]))
        return self._starts[who]

    def step_ms(self, who: str, work: Work) -> float:
        start = self.start_of(who).used.cpu
        return (self.run(who, work).used.cpu - start) / sum(work.lengths) * 1e3

    def cpu(self) -> None:
        """The quicker a client, the more episodes it gets, so that start-up noise stays small."""
        episodes = {"plain": 512, "post": 1024, "inspect": 256, "curator": 256}
        costs = {}
        for who in self.clients:
            work = Work([20] * episodes.get(who, 2048))
            long = Work([200] * (len(work.lengths) // 32), result_size=4000)
            cases = [work, replace(work, logprobs=True), *([long] if who != "curator" else [])]
            costs[who] = [*(self.step_ms(who, case) for case in cases), None][:3]
        ours = costs["switchpoint"]
        rows = [
            [
                who,
                self.start_of(who).used.cpu,
                *ms,
                *(m and m / o for m, o in zip(ms, ours, strict=True)),
            ]
            for who, ms in costs.items()
        ]
        cases = ["20 steps", "with logprobs", "200 steps of 4 kB"]
        columns = ["client", "start, s", *cases, *(f"{case}, ratio" for case in cases)]
        table(columns, rows, "Client CPU a step beyond start-up, ms")

    def throughput(self) -> None:
        """`ideal` is the whole run of a client with no overhead that is blind to the lengths."""
        uneven = [n for n in varied(20_480) for _ in range(2)]
        cases = [  # with the episodes that the plain loop gets
            ("1,024 at once", Work([10] * 6144, 1024, latency=0.2), 2048),
            ("256 at once", Work([10] * 2048, latency=0.2), 2048),
            ("256 at once, 1 to 100 steps", Work(uneven[:4096], latency=0.2), 4096),
            ("the same, ten times the tasks", Work(uneven, latency=0.2), 0),
        ]
        rows = []
        for name, work, plain in cases:
            rows.append([name, "switchpoint", *self.rates("switchpoint", work)])
            if plain and "plain" in self.clients:
                fewer = replace(work, lengths=work.lengths[:plain])
                rows.append([name, "plain", *self.rates("plain", fewer)])
        columns = ["work", "client", "steady", "of allowed", "whole run", "of allowed", "ideal"]
        table(columns, rows, "Steps a second at 200 ms of latency")

    def rates(self, who: str, work: Work) -> list[float]:
        times = self.run(who, work).times
        whole = len(times) / (times[-1] - times[0] + work.latency)
        steady = times[len(times) // 10 : len(times) * 7 // 10]
        rate, allowed = len(steady) / (steady[-1] - steady[0]), work.concurrency / work.latency
        ideal, _ = simulate(work.lengths[::2], work.lengths[1::2], work.concurrency // 2)
        return [rate, rate / allowed, whole, whole / allowed, ideal]

    def growth(self) -> None:
        works = [Work([10] * n) for n in (4000, 40_000)] + [Work([n] * 256) for n in (20, 200)]
        runs = [self.run("switchpoint", work) for work in works]
        rows = [
            [
                len(w.lengths),
                w.lengths[0],
                r.used.seconds,
                r.used.peak_mb,
                r.stored / sum(w.lengths),
            ]
            for w, r in zip(works, runs, strict=True)
        ]
        table(["episodes", "steps each", "seconds", "peak MB", "bytes a step"], rows, "Growth")


def _write_project(folder: Path, who: str, work: Work, url: str) -> None:
    endpoint = {
        "base_url": url,
        "concurrency": work.concurrency // 2,
        "price": {"input": 0.1, "output": 0.4},
        "logprobs": work.logprobs,
        "params": {"top_logprobs": 5} if work.logprobs else {},
    }
    config = {"agent": "agent.py:run", "tasks": "tasks.jsonl", "max_steps": 200}
    config |= {arm: endpoint | {"model": arm} for arm in ("cheap", "strong")}
    tasks = [
        {"id": f"{i:06}", "prompt": f"task {i}", "length": n}
        for i, n in enumerate(work.lengths[::2])
    ]
    agent = AGENT.format(**AGENTS[who], size=work.result_size)
    write_files(folder, config | {"budget": {"per_day": 10_000}}, tasks, agent)
