"""A provider's limits hold for every caller, and waiting for them fails no case."""

import math
import threading
import time

import pytest
from support.provider import MODELS, Fail, Vectors, user_says, verdict

APP = f"""
    import asyncio
    import openai

    MODEL = {MODELS["openai"]!r}
    client, async_client = openai.OpenAI(), openai.AsyncOpenAI()
    client.chat.completions, async_client.chat.completions
    agent = define_agent(name="agent", model=MODEL, system_prompt="Be brief.")

    def asking(message):
        return dict(model="gpt-4o-mini", messages=[dict(role="user", content=message)])

    def plain(message):
        return client.chat.completions.create(**asking(message)).choices[0].message.content

    async def awaited(message):
        reply = await async_client.chat.completions.create(**asking(message))
        return reply.choices[0].message.content

    def streamed(message):
        chunks = client.chat.completions.create(**asking(message), stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)

    def cases(count, **more):
        return [Case(f"c{{n}}", variables=dict(message=f"q{{n}}"), **more) for n in range(count)]
"""


def answer(call):
    if "embeddings" in call.path:
        return Vectors([[1, 0]] * len(call.inputs))
    if call.is_simulator:
        return user_says("Hello", done=True)
    return verdict() if call.is_judge else "Done"


def limit(project, line):
    project.write("pyproject.toml", f"[tool.evalgate.providers.openai]\n{line}\n")


@pytest.mark.slow
def test_max_concurrency_holds_for_every_kind_of_caller(project, provider):
    running, peaks = [], []

    def reply(call):
        running.append(call.number)
        peaks.append(len(running))
        time.sleep(0.02)
        running.remove(call.number)
        return answer(call)

    limit(project, "max_concurrency = 2")
    project.suite(f"""{APP}
    graders = [judge("Polite.", model=MODEL), similarity(model="openai:text-embedding-3-small")]
    a, b, c, d = (
        define_eval(name=str(n), target=target, graders=graders, cases=cases(6, expected="Yes"))
        for n, target in enumerate((agent, plain, awaited, streamed))
    )
    user = simulated_user("Say hello.", model=MODEL)
    e = define_eval(
        target=agent, graders=[no_error()], cases=[Case(f"u{{n}}", user=user) for n in range(6)]
    )
    """)
    provider.script(reply)
    done = project.gate(env=provider.env("openai"))
    assert done.code == 0, done.output
    assert len(peaks) >= 4 * 6 * 2 + 6 * 2
    assert max(peaks) <= 2


@pytest.mark.slow
def test_waiting_is_in_no_timeout_or_latency(project, provider):
    seen = set()

    def reply(call):
        if (kind := (call.path, call.is_judge, call.text == "q0")) in seen:
            return answer(call)
        seen.add(kind)
        return Fail(429, headers={"retry-after": "4"})

    project.suite(f"""{APP}
    graders = [judge("Polite.", model=MODEL), similarity(model="openai:text-embedding-3-small")]
    graders.append(latency(3000))
    a = define_eval(target=agent, graders=graders, cases=cases(1, expected="Yes"))
    b = define_eval(name="own", target=plain, graders=[latency(3000)], cases=cases(1))
    """)
    provider.script(reply)
    done = project.gate("--timeout", 3, env=provider.env("openai"))
    assert done.code == 0, done.output
    assert len(seen) == 4


@pytest.mark.slow
@pytest.mark.parametrize("target", ["agent", "plain", "awaited"])
def test_every_case_finishes_against_a_limit_that_is_not_set(project, provider, target):
    accepted, lock = [], threading.Lock()

    def reply(call):
        with lock:
            now = time.monotonic()
            if len(accepted) >= 5 and (wait := accepted[-5] + 1 - now) > 0:
                return Fail(429, headers={"retry-after": str(math.ceil(wait))})
            accepted.append(now)
        return "Done"

    project.suite(f"""{APP}
    suite = define_eval(name="s", target={target}, graders=[contains("Done")], cases=cases(30))
    """)
    provider.script(reply)
    done = project.gate(env=provider.env("openai"))
    assert done.code == 0, done.output
    assert len(accepted) == 30
    assert len(provider.calls) < 60


@pytest.mark.slow
def test_a_provider_that_always_refuses_leaves_all_undecided(project, provider, agent_suite):
    agent_suite(MODELS["openai"], cases=60)
    provider.script(Fail(429, headers={"retry-after-ms": "20"}))
    done = project.gate(env=provider.env("openai"))
    assert (done.code, set(done.statuses.values())) == (3, {"undecided"}), done.output
    assert "answered 429" in done.output


@pytest.mark.slow
def test_replayed_calls_never_wait(project, provider):
    project.suite(f"""{APP}
    a = define_eval(target=agent, graders=[judge("Polite.", model=MODEL)], cases=cases(3))
    b = define_eval(name="own", target=plain, graders=[contains("Done")], cases=cases(3))
    """)
    provider.script(answer)
    assert project.gate("--record", "tapes", env=provider.env("openai")).code == 0
    limit(project, "rpm = 1")
    done = project.gate("--replay", "tapes", env=provider.env("openai"))
    assert (done.code, len(provider.calls)) == (0, 9), done.output


@pytest.mark.slow
def test_an_apps_own_time_limit_over_our_wait_is_undecided(project, provider):
    limit(project, "rpm = 1")
    project.suite(f"""{APP}
    async def impatient(message):
        await awaited(message)
        return await asyncio.wait_for(awaited(message), 0.5)

    suite = define_eval(target=impatient, graders=[contains("Done")], cases=cases(1))
    """)
    provider.script(answer)
    done = project.gate(env=provider.env("openai"))
    assert (done.code, len(provider.calls)) == (3, 1), done.output
    assert "rate limit" in done.output


@pytest.mark.slow
def test_an_app_that_holds_the_only_slot_itself_is_not_stuck(project, provider):
    limit(project, "max_concurrency = 1")
    project.suite(f"""{APP}
    def nested(message):
        with client.chat.completions.create(**asking(message), stream=True):
            return plain(message)

    async def blocking(message):
        other = asyncio.create_task(awaited("slow"))
        await asyncio.sleep(0.5)
        return plain(message) + await other

    a = define_eval(target=nested, graders=[contains("Done")], cases=cases(1))
    b = define_eval(target=blocking, graders=[contains("DoneDone")], cases=cases(1))
    """)
    provider.script(lambda call: time.sleep(call.text == "slow") or "Done")
    done = project.gate(env=provider.env("openai"))
    assert done.code == 0, done.output
