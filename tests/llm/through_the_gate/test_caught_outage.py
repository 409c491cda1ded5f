import socket

import pytest
from support.provider import Fail


@pytest.mark.slow
def test_a_caught_outage_is_undecided_however_the_suite_is_run(project, provider):
    provider.script(lambda call: Fail(503))
    project.suite("""
        @flow("careful")
        async def careful(ctx):
            try:
                return (await ctx.step.ai.generate("s", model="openai:m", prompt="hi")).text
            except Exception:
                return "sorry"

        cases = [Case(word, expect=[contains(word)]) for word in ("hello", "sorry")]
        suite = define_eval(target=careful, cases=cases)
    """)
    env = provider.env("openai") | {"EVALGATE_MAX_RETRIES": "0"}
    done = project.gate(env=env)
    assert (done.code, done.statuses) == (3, {"hello": "undecided", "sorry": "undecided"})
    assert "503" in done.cases["sorry"]["error"]
    assert project.cli("audit", env=env).code == 3
    tested = project.cli("--evalgate", "-k", "sorry", program="pytest", env=env)
    assert tested.code != 0
    assert "503" in tested.output


@pytest.mark.slow
@pytest.mark.parametrize("grader", ["contains", "not_contains"])
def test_a_caught_refusal_of_the_key_is_misconfigured(project, provider, grader):
    provider.script(lambda call: Fail(401))
    project.suite(f"""
        import openai

        def careful():
            try:
                messages = [dict(role="user", content="hi")]
                return openai.OpenAI().chat.completions.create(model="m", messages=messages)
            except openai.OpenAIError:
                return "sorry"

        suite = define_eval(target=careful, cases=[Case("a", expect=[{grader}("hello")])])
    """)
    for command in ("run", "audit"):
        done = project.cli(command, env=provider.env("openai"))
        assert done.code == 2
        assert "The key was refused" in done.output


@pytest.mark.slow
def test_an_sdk_call_that_is_not_observed_can_still_be_an_outage(project):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        port = closed.getsockname()[1]
    project.suite(f"""
        import openai

        client = openai.OpenAI(api_key="k", base_url="http://127.0.0.1:{port}/v1", max_retries=0)

        def retrieve():
            return client.embeddings.create(model="m", input="hi")

        suite = define_eval(target=retrieve, cases=[Case("a", expect=[no_error()])])
    """)
    assert project.gate().code == 3


@pytest.mark.slow
def test_an_outage_that_a_judge_flow_catches_is_no_verdict(project, provider):
    provider.script(lambda call: Fail(503))
    project.suite("""
        @flow("careful")
        async def careful(ctx, caseName, **rest):
            try:
                return (await ctx.step.ai.generate("s", model="openai:m", prompt="hi")).text
            except Exception:
                if caseName == "raises":
                    raise ValueError("no reply") from None
                return "sorry" if caseName == "prose" else {"reasoning": "", "verdict": caseName}

        graders = [judge("Greets.", judge_flow_id="careful")]
        cases = [Case(name, expect=graders) for name in ("raises", "prose", "pass", "fail")]
        suite = define_eval(name="s", target=lambda: "Hello", cases=cases)
    """)
    done = project.gate(env=provider.env("openai") | {"EVALGATE_MAX_RETRIES": "0"})
    assert (done.code, set(done.statuses.values())) == (3, {"undecided"})
    assert "503" in done.output


@pytest.mark.slow
def test_only_a_call_that_began_after_an_outage_is_a_recovery(project, provider):
    released = project.root / "released"

    def reply(call):
        if call.text == "beside":
            provider.wait_for(released.exists)
        return Fail(503) if call.text == "down" else "fine"

    provider.script(reply)
    project.suite("""
        import asyncio, contextlib, pathlib

        @flow("careful")
        async def careful(ctx, other):
            def ask(name):
                return ctx.step.ai.generate(name, model="openai:m", prompt=name)

            second = asyncio.create_task(ask(other)) if other == "beside" else None
            with contextlib.suppress(Unavailable):
                await ask("down")
            if second:
                pathlib.Path("released").touch()
            return (await (second or ask(other))).text

        cases = [Case(other, variables={"other": other}) for other in ("beside", "after")]
        suite = define_eval(target=careful, graders=[contains("both")], cases=cases)
    """)
    done = project.gate(env=provider.env("openai") | {"EVALGATE_MAX_RETRIES": "0"})
    assert done.statuses == {"beside": "undecided", "after": "failed"}
