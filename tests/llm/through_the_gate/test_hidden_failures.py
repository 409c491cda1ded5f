"""Failures that an app catches, and replies that a provider stops."""

import threading

import pytest
from support.project import Project
from support.provider import Drop, Fail, Half, Hang, Provider, Raw, Say

SUITE = """
import asyncio, contextlib, httpx, os, openai

client = openai.AsyncOpenAI(max_retries=0)

async def ask(model):
    if model == "reported":
        return record_usage("elsewhere", 5, 5)
    if model.startswith("embed"):
        reply = httpx.Response(int(model[5:]), json={})
        http = httpx.Client(transport=httpx.MockTransport(lambda request: reply))
        return http.post("http://127.0.0.1/v1/embeddings", json={}).raise_for_status()
    given = dict(model=model, messages=[{"role": "user", "content": "hi"}])
    if model == "halved":
        return [c async for c in await client.chat.completions.create(**given, stream=True)]
    call = asyncio.create_task(client.chat.completions.create(**given))
    if model.startswith("hangs"):
        while not os.path.exists(model):
            await asyncio.sleep(0.01)
        call.cancel()
    return await call

async def app(plan):
    if plan == "race":
        calls = [asyncio.create_task(ask(model)) for model in ("loses.r", "fine.r")]
        await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        calls[0].cancel()
        await asyncio.wait(calls)
        return "Done"
    for stage in plan.split():
        await asyncio.gather(*map(ask, stage.split("+")), return_exceptions=True)
    return "Sorry"

@flow("steps")
async def steps(ctx, plan):
    for model in plan.split():
        with contextlib.suppress(Exception):
            await ctx.step.ai.generate(model, model=f"openai:{model}", prompt="hi")
    return "Sorry"

def suite_of(name, target, plans):
    cases = [Case(f"{name} {plan}", variables={"plan": plan}) for plan in plans]
    return define_eval(name=name, target=target, graders=[not_contains("password")], cases=cases)

@tool
def refund():
    open("refunded", "w").close()

def stopped(model):
    agent = define_agent(name=model, model=model, tools=[refund])
    return define_eval(name=model, target=agent, cases=[
        Case(f"{model} {stop}", variables={"message": stop}, expect=[contains("Part")])
        for stop in STOPS[model]
    ])

of_app = suite_of("app", app, [*BOTH, *APP_ONLY])
of_flow = suite_of("flow", steps, BOTH)
first, second, third = map(stopped, STOPS)
"""
BOTH = {
    "down": "undecided",
    "dropped": "undecided",
    "html": "undecided",
    "aborted": "undecided",
    "fine down": "undecided",
    "down fine": "passed",
    "bad": "errored",
    "quotes": "errored",
    "bad fine": "passed",
    "down bad": "errored",
    "bad down": "undecided",
    "filtered": "passed",
    "blocked": "passed",
    "down filtered": "passed",
}
APP_ONLY = {
    "halved": "undecided",
    "halved fine": "passed",
    "hangs": "undecided",
    "hangs2 fine": "passed",
    "race": "passed",
    "down.a+bad.a": "errored",
    "down.b+fine.b": "undecided",
    "down.c+bad.c fine": "passed",
    "down reported": "passed",
    "embed503": "undecided",
    "embed503 embed200": "passed",
    "down embed200": "undecided",
}
STOPS = {
    "openai:m": ["content_filter", "length", "sensitive"],
    "anthropic:m": ["refusal", "pause_turn", "model_context_window_exceeded", "server_timeout"],
    "google:m": ["RECITATION", "MALFORMED_FUNCTION_CALL", "SAFETY", "OTHER", "MAX_TOKENS"],
}
REPLIES = {
    "fine": "Hello",
    "down": Fail(503),
    "dropped": Drop(),
    "html": Raw("<h1>Sign in to this network</h1>"),
    "aborted": Say("Hel", stop="error"),
    "halved": Half(),
    "loses": Hang(),
    "bad": Fail(400, "Invalid schema"),
    "quotes": Fail(400, "Unknown parameter: 'content_filter'", "unknown_parameter"),
    "filtered": Fail(400, "No.", "content_filter"),
    "blocked": Fail(400, "Output blocked by content filtering policy"),
}


def script_for(root):
    """Two models whose names end in the same letter, after a dot, are in flight together."""
    pairs = {letter: threading.Barrier(2, timeout=30) for letter in "abcr"}

    def reply(call):
        model, _, pair = call.model.partition(".")
        if pair:
            pairs[pair].wait()
        if model.startswith("hangs"):
            (root / model).touch()
            return Hang()
        return REPLIES.get(model) or Say("Part of it", [("refund", {})], stop=call.text)

    return reply


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    project, provider = Project(tmp_path_factory.mktemp("hidden")), Provider()
    provider.script(script_for(project.root))
    project.suite(f"BOTH, APP_ONLY, STOPS = {BOTH}, {APP_ONLY}, {STOPS}\n{SUITE}")
    try:
        done = project.gate(env=provider.env() | {"EVALGATE_MAX_RETRIES": "0"})
    finally:
        provider.close()
    assert not provider.faults
    assert not (project.root / "refunded").exists()
    return done.cases


@pytest.mark.slow
@pytest.mark.parametrize(("target", "plans"), [("app", BOTH | APP_ONLY), ("flow", BOTH)])
def test_a_caught_failure_stands_until_a_later_call_is_answered(gated, target, plans):
    assert {plan: gated[f"{target} {plan}"]["status"] for plan in plans} == plans
    assert "Invalid schema" in gated[f"{target} bad"]["error"]


@pytest.mark.parametrize("model", STOPS)
def test_a_stopped_reply_errors_the_case_with_the_providers_reason(gated, model):
    for stop in STOPS[model]:
        case = gated[f"{model} {stop}"]
        assert case["status"] == "errored"
        assert f"stopped with {stop}" in case["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "openai.OpenAI()",
        "anthropic.Anthropic().messages.create(model='m', max_tokens=5, messages=[])",
    ],
)
def test_a_caught_missing_key_is_misconfigured(project, provider, call):
    project.suite(f"""
        import contextlib, {call.partition(".")[0]}

        def app():
            with contextlib.suppress(Exception):
                {call}
            return "Sorry"

        suite = define_eval(target=app, cases=[Case("a", expect=[not_contains("password")])])
    """)
    addresses = {name: url for name, url in provider.env().items() if name.endswith("_URL")}
    done = project.gate(env=addresses | {"HOME": str(project.root)})
    assert done.code == 2
    assert "has no key" in done.output


@pytest.mark.slow
def test_a_content_filters_refusal_is_recorded_like_any_answer(project, provider):
    provider.script(REPLIES["filtered"])
    project.suite("""
        @flow("careful")
        async def careful(ctx):
            try:
                await ctx.step.ai.generate("s", model="openai:m", prompt="hi")
            except Exception:
                return "I cannot help with that."

        suite = define_eval(target=careful, cases=[Case("a", expect=[contains("cannot")])])
    """)
    for flag in ("--record", "--replay"):
        done = project.gate(flag, "tapes", env=provider.env("openai"))
        assert (done.code, len(provider.calls)) == (0, 1), done.output
