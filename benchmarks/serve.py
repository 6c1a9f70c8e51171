"""What `serve` adds to a call, beside a bare aiohttp proxy that only forwards bytes.

    python benchmarks/serve.py

The endpoint is an instant mock on loopback. It, the proxy and `serve` each have a process of
their own. Every request of a 20-step tool-calling episode goes down each path in turn.
"""

import argparse
import asyncio
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

from switchpoint.agents.simulated.agent import TOOLS
from switchpoint.agents.simulated.replies import Json, Reply, completion
from switchpoint.rollouts.gateway.listener import listening
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.policy import Policy, Tacit
from switchpoint.terminal import say, table

REPLY = Reply("The trail goes on, so I ask the next depot.", calls=[("ask", {"depot": "Elm-17"})])
WEIGHTS = {"repeat": 0.3, "cycle": 0.2, "uncertainty": 0.2, "tool_error": 0.2, "elapsed": 0.1}


async def helper(upstream: str | None) -> None:
    """Be the mock, or with `upstream` the bare proxy."""
    canned = json.dumps(completion(REPLY, {"model": "m", "logprobs": True})).encode()

    async def answer(request: web.BaseRequest) -> web.Response:
        body, reply = await request.read(), canned
        if upstream:
            async with session.post(f"{upstream}/chat/completions", data=body) as response:
                reply = await response.read()
        return web.Response(body=reply, content_type="application/json")

    async with aiohttp.ClientSession() as session, listening(answer) as address:
        print(f"{address}/v1", flush=True)
        await asyncio.Event().wait()


@contextmanager
def started(*arguments: str, folder: str | None = None) -> Iterator[str]:
    """Run Python, and yield the URL that ends the first line of its output."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *arguments], text=True, cwd=folder, **pipes) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def policy_for(url: str) -> Policy:
    """A TACIT rule that is asked at every checkpoint and never fires: the most work for it."""
    rule = Tacit(w=WEIGHTS, gamma={"intercept": 1}, beta={"intercept": 9}, s=1, alpha=0.5)
    endpoints = {role: Endpoint(base_url=url, model=role) for role in ("cheap", "strong")}
    return Policy(name="TACIT", family="tacit", rule=rule, endpoints=endpoints, max_steps=30)


def requests(steps: int) -> Iterator[bytes]:
    messages: list[Json] = [{"role": "user", "content": "Find the parcel. " * 60}]
    for step in range(steps):
        yield json.dumps({"model": "m", "messages": messages, "tools": TOOLS}).encode()
        said = completion(REPLY, {"messages": messages})["choices"][0]["message"]
        result = {"role": "tool", "content": f"{step} " + "The parcel was sent on. " * 17}
        messages += [said, result | {"tool_call_id": said["tool_calls"][0]["id"]}]


def measure(urls: dict[str, str], episodes: int, steps: int) -> dict[str, list[float]]:
    links = {name: http.client.HTTPConnection(urlsplit(url).netloc) for name, url in urls.items()}
    times: dict[str, list[float]] = {name: [] for name in urls}
    bodies = list(requests(steps))
    for episode in range(episodes):
        for body in bodies:
            for name, link in links.items():
                headers = {"X-Switchpoint-Episode": str(episode)} if "with" in name else {}
                start = time.perf_counter()
                link.request("POST", "/v1/chat/completions", body, headers)
                response = link.getresponse()
                response.read()
                times[name].append(1000 * (time.perf_counter() - start))
                assert response.status == 200
    return times


def main(episodes: int, steps: int) -> None:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        mock = stack.enter_context(started(__file__, "--helper"))
        proxy = stack.enter_context(started(__file__, "--helper", "--upstream", mock))
        Path(folder, "policy.json").write_bytes(policy_for(mock).dumps())
        command = ("-m", "switchpoint", "serve", "--policy", "policy.json", "--port", "0")
        served = stack.enter_context(started(*command, folder=folder))
        urls = {"direct": mock, "bare proxy": proxy, "serve, with an id": served}
        times = measure(urls | {"serve, no id": served}, episodes, steps)
    median = {name: statistics.median(values) for name, values in times.items()}
    added = {name: value - median["direct"] for name, value in median.items()}
    ratio = {name: value / added["bare proxy"] for name, value in added.items()}
    p95 = {name: statistics.quantiles(values, n=20)[-1] for name, values in times.items()}
    rows = [(name, median[name], p95[name], added[name], ratio[name]) for name in times]
    table(["path", "median ms", "95th percentile", "added ms", "against the proxy"], rows)
    say(f"{episodes * steps:,} calls down each path")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--helper", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--upstream", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.helper:
        asyncio.run(helper(args.upstream))
    else:
        main(args.episodes, args.steps)
