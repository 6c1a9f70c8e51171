import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from switchpoint.agents.simulated.replies import Drop, Raw, Reply
from switchpoint.agents.simulated.server import simulated_server
from switchpoint.endpoints.brake import Brake
from switchpoint.endpoints.budget import DAY, Purse
from switchpoint.endpoints.client import Client
from switchpoint.schemas.endpoint import Endpoint
from switchpoint.schemas.errors import CallFault, Halt, UserError

pytestmark = pytest.mark.usefixtures("quick_retries")

HELLO = b'[{"role": "user", "content": "hello"}]'


@asynccontextmanager
async def client_of(respond, purse=None, **settings):
    with simulated_server(respond) as server:
        endpoint = Endpoint(base_url=server.url, model="m", **settings)
        client = Client("cheap", endpoint, Brake(), purse)
        try:
            yield client, server
        finally:
            await client.close()


def in_turn(*answers):
    queue = list(answers)
    return lambda request: queue.pop(0) if queue else "ok"


async def many(client, count):
    calls = (client.complete(HELLO, {}) for _ in range(count))
    return await asyncio.gather(*calls, return_exceptions=True)


async def test_passing_faults_are_retried_and_paid_ones_reported():
    faults = [Raw(500, "x"), Drop(), Raw(200, "\n\n"), Raw(200, {"error": {"code": 502}})]
    paid = []
    async with client_of(in_turn(*faults, Reply("half", finish_reason="abort"))) as (client, _):
        reply = await client.complete(HELLO, {}, paid.append)
    assert reply.message["content"] == "ok"
    assert [reply.fault for reply in paid] == ["aborted", None]


async def test_there_is_one_retry_layer():
    async with client_of(lambda request: Raw(500, "x"), retries=2) as (client, server):
        with pytest.raises(CallFault, match=r"server: \[cheap\] m at http"):
            await client.complete(HELLO, {})
    assert len(server.ledger) == 3


@pytest.mark.parametrize("code", ["context_length_exceeded", "content_filter", "bad_parameter"])
async def test_what_would_recur_is_not_retried(code):
    async with client_of(lambda request: Raw(400, {"error": {"code": code}})) as (client, server):
        with pytest.raises(CallFault):
            await client.complete(HELLO, {})
    assert len(server.ledger) == 1


@pytest.mark.parametrize("status", [401, 402, 404])
async def test_a_wrong_key_model_or_account_costs_one_call(status):
    async with client_of(lambda request: Raw(status, "no"), concurrency=50) as (client, server):
        results = await many(client, 50)
    assert all(isinstance(result, Halt) and "[cheap] m at" in str(result) for result in results)
    assert len(server.ledger) == 1


async def test_retry_after_pauses_the_whole_endpoint():
    arrivals = []
    answers = in_turn(Raw(429, "slow", {"retry-after-ms": "300"}))

    def respond(request):
        arrivals.append(time.monotonic())
        return answers(request)

    async with client_of(respond) as (client, _):
        await many(client, 5)
    assert len(arrivals) == 6
    assert min(arrivals[1:]) >= arrivals[0] + 0.3


async def test_concurrency_settles_at_what_the_server_takes():
    async with client_of(None, concurrency=64) as (client, server):
        server.respond = lambda r: (
            Raw(429, "x") if server.in_flight > 4 else Reply("ok", delay=0.01)
        )
        results = await many(client, 150)
    assert [result.message["content"] for result in results] == ["ok"] * 150
    assert len(server.ledger) < 150 * 2


async def test_concurrency_is_used_and_never_passed():
    async with client_of(lambda request: Reply("ok", delay=0.1), concurrency=7) as (client, server):
        await many(client, 22)
    assert server.most_in_flight == 7


async def test_a_dripping_server_meets_the_deadline():
    async def drip(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(500):
            await response.write(b"\n")
            await asyncio.sleep(0.02)
        return response

    app = web.Application()
    app.router.add_post("/chat/completions", drip)
    runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    client = Client("cheap", Endpoint(base_url=url, model="m", timeout=0.2, retries=0))
    with pytest.raises(CallFault, match="call_timeout"):
        await client.complete(HELLO, {})
    await client.close()
    await runner.cleanup()


async def test_only_the_configured_key_is_sent_and_an_echo_is_blanked(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-this-endpoint")
    monkeypatch.setenv("OWN_KEY", "sk-own-key-123456")
    async with client_of(in_turn()) as (client, server):
        await client.complete(HELLO, {})
    assert server.ledger[0].authorization is None
    echo = in_turn(Raw(401, {"error": {"message": "bad key sk-own-key-123456"}}))
    async with client_of(echo, api_key_env="OWN_KEY") as (client, server):
        with pytest.raises(Halt, match=r"bad key \[key\]"):
            await client.complete(HELLO, {})
    assert server.ledger[0].authorization == "Bearer sk-own-key-123456"


async def test_a_redirect_is_not_followed():
    with simulated_server(in_turn()) as other:
        moved = Raw(307, "", {"Location": f"{other.url}/chat/completions"})
        async with client_of(in_turn(moved)) as (client, _):
            with pytest.raises(Halt, match="check base_url"):
                await client.complete(HELLO, {})
    assert not other.ledger


def test_an_unset_key_names_its_variable():
    endpoint = Endpoint(base_url="http://127.0.0.1:1", model="m", api_key_env="NO_SUCH_KEY")
    with pytest.raises(UserError, match=r"strong\.api_key_env.*NO_SUCH_KEY is not set"):
        Client("strong", endpoint)


async def test_only_what_is_configured_is_sent_and_the_config_wins():
    async with client_of(in_turn(), params={"max_completion_tokens": 9}) as (client, server):
        await client.complete(HELLO, {"max_tokens": 500, "stop": ["x"]})
    sent = server.ledger[0].request
    assert sent.keys() == {"model", "messages", "logprobs", "max_completion_tokens", "stop"}


async def test_refused_logprobs_are_dropped_aloud_unless_the_user_asked_for_them(caplog):
    def respond(request):
        return Raw(400, {"error": "logprobs is not supported"}) if "logprobs" in request else "ok"

    async with client_of(respond) as (client, _):
        assert (await client.complete(HELLO, {})).surprise is None
    assert "refuses logprobs" in caplog.text
    async with client_of(respond, logprobs=True) as (client, _):
        with pytest.raises(CallFault, match="logprobs is not supported"):
            await client.complete(HELLO, {})


async def test_the_cap_holds_with_many_calls_at_once():
    purse = Purse(1.0, [(time.time() - DAY - 1, 5.0), (time.time() - 60, 0.3)])
    slow = lambda request: Reply("ok", delay=0.02)  # noqa: E731
    async with client_of(slow, purse, price={"call": 0.1}, concurrency=30) as (client, server):
        results = await many(client, 30)
    assert len(server.ledger) == 7
    assert {result.kind for result in results if isinstance(result, Halt)} == {"cap"}


async def test_an_unanswered_call_counts_against_the_cap_and_a_refused_one_does_not():
    lost = []
    purse = Purse(10.0, on_lost=lambda *hold: lost.append(hold))
    async with client_of(in_turn(Drop(), Raw(500, "x")), purse, price={"call": 1}) as (client, _):
        await client.complete(HELLO, {})
    assert lost == [("cheap", 1.0)]
    assert purse.left == pytest.approx(8)
