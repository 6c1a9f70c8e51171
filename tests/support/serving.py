"""Policies, histories and a running `serve` for the gateway's tests."""

import json
import subprocess
import sys
from contextlib import contextmanager

from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.policy import Policy, Score, Scored


def after(threshold, **weights):
    """The rule that fires once the weighted diagnostics add up to `threshold`."""
    return Scored(scores=[Score(first=1, total=weights)], threshold=threshold)


def write_policy(folder, url, rule, *, roles=("cheap", "strong"), endpoint=None, **fields):
    """A policy whose models are named after their roles and served at `url`."""
    settings = {"base_url": url, "retries": 0} | (endpoint or {})
    endpoints = {role: Endpoint(model=role, **settings) for role in roles}
    policy = Policy(name="a policy", family="test", rule=rule, endpoints=endpoints, **fields)
    (folder / "policy.json").write_bytes(policy.dumps())
    return folder / "policy.json"


def history(*actions):
    """The messages of an agent that has taken these actions, each with a new result."""
    messages = [{"role": "user", "content": "the task"}]
    for number, action in enumerate(actions):
        messages.append({"role": "assistant", "content": action})
        messages.append({"role": "user", "content": f"result {number}"})
    return messages


@contextmanager
def serve_process(folder, *options):
    """Yield (process, base URL) of the real command, started in `folder`."""
    command = [sys.executable, "-m", "switchpoint", "serve", "--port", "0", "--json", *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = []
            while (line := process.stdout.readline()) not in ("}\n", ""):
                lines.append(line)
            yield process, json.loads("".join(lines) + "}")["base_url"]
        finally:
            process.terminate()
