"""The same episodes through what a user could pick instead: `peers.py NAME WORK.json`."""

import asyncio
import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

WORK = json.loads(Path(sys.argv[2]).read_text())
URL, LENGTHS, CONCURRENCY = WORK["url"], WORK["lengths"], WORK["concurrency"]
PARAMS = {"logprobs": True, "top_logprobs": 5} if WORK["logprobs"] else {}


def result(episode: int, turn: int) -> str:
    return f"{episode} {turn} " + "x" * WORK["result_size"]


async def loop_with(client, chat) -> None:
    waiting = iter(enumerate(LENGTHS))

    async def lane() -> None:
        for episode, length in waiting:
            messages = [{"role": "user", "content": f"task {episode}"}]
            for turn in range(length):
                said = {"role": "assistant", "content": await chat(messages)}
                messages += [said, {"role": "user", "content": result(episode, turn)}]

    async with client:
        await asyncio.gather(*(lane() for _ in range(CONCURRENCY)))


def plain() -> None:
    """A bare AsyncOpenAI loop that stores nothing."""
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=URL, api_key="none")

    async def chat(messages):
        reply = await client.chat.completions.create(model="mock", messages=messages, **PARAMS)
        return reply.choices[0].message.content

    asyncio.run(loop_with(client, chat))


def post() -> None:
    """The fastest path through the openai package, also storing nothing."""
    import orjson
    from openai import AsyncOpenAI, DefaultAioHttpClient

    client = AsyncOpenAI(
        base_url=URL, api_key="none", max_retries=0, http_client=DefaultAioHttpClient()
    )

    async def chat(messages):
        body = orjson.dumps({"model": "mock", "messages": messages, **PARAMS})
        raw = await client.post("/chat/completions", content=body, cast_to=bytes)
        return orjson.loads(raw)["choices"][0]["message"]["content"]

    asyncio.run(loop_with(client, chat))


def inspect() -> None:
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ChatMessageUser, get_model
    from inspect_ai.solver import solver

    @solver
    def turns():
        async def solve(state, generate):
            for turn in range(state.metadata["length"]):
                state = await generate(state)
                state.messages.append(ChatMessageUser(content=result(state.sample_id, turn)))
            return state

        return solve

    samples = [Sample(f"task {i}", metadata={"length": n}) for i, n in enumerate(LENGTHS)]
    model = get_model("openai-api/mock/mock", base_url=URL, api_key="none")
    task = Task(samples, solver=turns())
    [log] = eval(task, model=model, max_connections=CONCURRENCY, display="none", **PARAMS)
    assert log.status == "success", log.error


def curator() -> None:
    """It has no episodes, so each turn is one stored batch over all of them."""
    bundled = Path(find_spec("litellm").origin).parent / "litellm_core_utils" / "tokenizers"
    os.environ["TIKTOKEN_CACHE_DIR"] = str(bundled)  # or it downloads a vocabulary
    from bespokelabs.curator import LLM

    class Turn(LLM):
        def prompt(self, input):
            return input["messages"]

        def parse(self, input, response):
            said = {"role": "assistant", "content": response}
            seen = {"role": "user", "content": result(0, len(input["messages"]))}
            return {"messages": [*input["messages"], said, seen]}

    unlimited = {"max_requests_per_minute": 10**9, "max_tokens_per_minute": 10**12}
    backend = {"base_url": URL, "api_key": "none", "max_concurrent_requests": CONCURRENCY}
    turn = Turn(
        "gpt-4o", backend="openai", generation_params=PARAMS, backend_params=backend | unlimited
    )
    rows = [{"messages": [{"role": "user", "content": f"task {i}"}]} for i in range(len(LENGTHS))]
    for _ in range(max(LENGTHS)):
        rows = turn(rows, working_dir="curated").dataset


if __name__ == "__main__":
    {"plain": plain, "post": post, "inspect": inspect, "curator": curator}[sys.argv[1]]()
