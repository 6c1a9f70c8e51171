import asyncio

from support.collecting import scripted

from switchpoint.stages.session import open_session


def question(text):
    return {"messages": [{"role": "user", "content": text}]}


async def test_questions_asked_again_side_by_side_and_in_another_order_are_free(tmp_path):
    with scripted(tmp_path) as (config, server):
        async with open_session(config) as session:

            async def ask_under(key, texts):
                ask = session.asker("cheap", key, "t0")
                for text in texts:
                    await ask(question(text))

            for texts in ("ab", "cba"):
                await asyncio.gather(*(ask_under(key, texts) for key in ("one", "two")))
    assert len(server.ledger) == 2 * 3
