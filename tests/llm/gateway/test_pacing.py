import asyncio
import threading
import time

import pytest
from support.provider import MODELS, Fail, Say, Vectors

from evalgate.llm.exchange import Message, Request
from evalgate.llm.gateway import Models
from evalgate.llm.providers import Provider
from evalgate.schema.errors import Unavailable
from evalgate.tracing.time_limits import timeout_without_waits

MODEL = MODELS["openai"]
AT_ONCE = {"retry-after-ms": "1"}


def limited(**limits):
    return Models(providers={"openai": Provider("openai", "openai", **limits)})


async def say(models, text):
    try:
        return (await models.generate(Request(MODEL, [Message("user", text)]))).message.text
    except Unavailable as error:
        return error


def together(models, texts):
    async def run():
        return await asyncio.gather(*(say(models, text) for text in texts))

    return asyncio.run(run())


def test_max_concurrency_holds_across_sessions_threads_and_embeddings(provider):
    running, peaks = [], []

    def reply(call):
        running.append(call.number)
        peaks.append(len(running))
        time.sleep(0.02)
        running.remove(call.number)
        return Vectors([[1, 0]]) if "embeddings" in call.path else "Hello"

    async def work():
        models = limited(max_concurrency=2)
        embedded = (models.embed("openai:text-embedding-3-small", ["a"]) for _ in range(3))
        await asyncio.gather(*embedded, *(say(models, "Hi") for _ in range(3)))

    provider.script(reply)
    threads = [threading.Thread(target=lambda: asyncio.run(work())) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(peaks) == 18
    assert max(peaks) <= 2


def test_rpm_holds_back_the_next_call_and_a_cancelled_one_leaves_the_queue(provider):
    async def run():
        models = limited(rpm=0.1)
        tasks = [asyncio.create_task(say(models, "Hi")) for _ in range(5)]
        done, waiting = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.sleep(0.1)
        return len(done), sum(task.cancel() for task in waiting)

    provider.script("Hello")
    assert asyncio.run(run()) == (1, 4)
    assert len(provider.calls) == 1


def test_one_429_holds_back_every_call_to_that_provider_and_no_other(provider):
    async def run():
        models = Models(max_retries=0)
        assert isinstance(await say(models, "first"), Unavailable)
        held = asyncio.create_task(say(models, "held"))
        await models.generate(Request(MODELS["anthropic"], [Message("user", "other")]))
        await asyncio.sleep(0.1)
        assert held.cancel()

    provider.script([Fail(429, headers={"retry-after": "50"}), "Hello"])
    asyncio.run(run())
    assert [call.text for call in provider.calls] == ["first", "other"]


def test_a_call_that_waits_its_turn_keeps_its_retries(provider):
    refusals = []

    async def run():
        models = Models(max_retries=1)
        assert await say(models, "other") == "Hello"
        slow = asyncio.create_task(say(models, "slow"))
        while len(provider.calls) < 2:
            await asyncio.sleep(0.01)
        assert await say(models, "unlucky") == "Hello"
        finish.set()
        await slow

    def reply(call):
        if call.text == "slow":
            finish.wait(30)
        elif call.text == "unlucky" and len(refusals) < 8:
            refusals.append(call)
            return Fail(429, headers=AT_ONCE)
        return "Hello"

    finish = threading.Event()
    provider.script(reply)
    asyncio.run(run())
    assert len(refusals) == 8


def test_a_model_that_just_answered_is_waited_for_without_retry_after(provider):
    provider.script(["One", *[Fail(429)] * 3, "Two"])
    models = Models(max_retries=1)
    assert together(models, ["a"]) + together(models, ["b"]) == ["One", "Two"]


def test_a_provider_that_always_refuses_is_given_up(provider):
    provider.script(Fail(429, headers=AT_ONCE))
    results = together(Models(), map(str, range(20)))
    assert all(isinstance(result, Unavailable) and "429" in str(result) for result in results)
    assert len(provider.calls) <= 20 * 5


def test_a_request_that_is_always_refused_starves_no_other(provider):
    provider.script(lambda call: Fail(429, headers=AT_ONCE) if call.text == "0" else "Hello")
    refused, *others = together(limited(max_concurrency=1), map(str, range(6)))
    assert isinstance(refused, Unavailable)
    assert others == ["Hello"] * 5


def test_a_time_limit_still_ends_a_slow_reply(provider):
    async def run():
        async with timeout_without_waits(0.5):
            await say(Models(), "Hi")

    provider.script(Say("Late", delay=30))
    with pytest.raises(TimeoutError):
        asyncio.run(run())
