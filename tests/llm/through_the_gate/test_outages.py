"""A provider's trouble is never a pass, and never the target's failure."""

import pytest
from support.provider import KEYS, MODELS, Drop, Fail, Half, Hang, Raw, Say, verdict

NO_RETRIES = {"EVALGATE_MAX_RETRIES": "0"}
AT_ONCE = {"Retry-After": "0"}
CONCURRENCY = 4

REFUSALS = {
    "openai": {
        "key": Fail(401, "Incorrect API key provided"),
        "quota": Fail(429, "You exceeded your current quota", "insufficient_quota"),
        "model": Fail(404, "The model does not exist or you do not have access to it."),
    },
    "anthropic": {
        "key": Fail(401, "invalid x-api-key"),
        "quota": Fail(400, "Your credit balance is too low to access the Anthropic API."),
        "model": Fail(404, "model: claude-haiku-4-5"),
    },
    "google": {
        "key": Fail(400, "API key not valid. Please pass a valid API key.", "API_KEY_INVALID"),
        "quota": Fail(429, "Your prepayment credits are depleted."),
        "model": Fail(404, "models/gemini-2.5-flash is not found for API version v1beta"),
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("refused", ["key", "quota", "model"])
def test_a_refusal_stops_the_run_once(project, provider, agent_suite, protocol, model, refused):
    agent_suite(model, cases=100)
    refusal = REFUSALS[protocol][refused]
    provider.script(refusal)

    done = project.gate("--concurrency", CONCURRENCY, env=provider.env(protocol))

    assert (done.code, done.report["exitCode"]) == (2, 2), done.output
    assert 0 < len(provider.calls) <= CONCURRENCY
    assert done.output.count(refusal.message) == 1, done.output
    assert "Traceback" not in done.output
    assert done.junit.find(".//error") is not None


@pytest.mark.slow
def test_a_judges_refused_key_stops_the_run(project, provider, judged_suite, protocol, model):
    judged_suite(model, cases=100)
    provider.script(REFUSALS[protocol]["key"])
    done = project.gate("--concurrency", CONCURRENCY, env=provider.env(protocol))
    assert done.code == 2, done.output
    assert 0 < len(provider.calls) <= CONCURRENCY
    assert next(name for name in provider.env(protocol) if "KEY" in name) in done.output


def test_a_missing_key_is_found_before_any_case_runs(project, provider, either_suite):
    project.suite(
        """
        def first():
            open("ran", "w").close()

        suite = define_eval(target=first, cases=[Case("a", expect=[no_error()])])
        """,
        name="a_eval.py",
    )
    either_suite(MODELS["anthropic"])

    done = project.gate(env=provider.env() | {"ANTHROPIC_API_KEY": ""})

    assert done.code == 2, done.output
    assert "ANTHROPIC_API_KEY" in done.output
    assert not provider.calls
    assert not (project.root / "ran").exists()


@pytest.mark.slow
def test_every_kind_of_outage_is_undecided(project, provider, agent_suite, protocol, model):
    outages = [Fail(408), Fail(429), Fail(500), Fail(529), Raw("<h1>Bad gateway", 502)]
    outages += [Drop(), Half()]
    agent_suite(model, cases=len(outages))
    provider.script(outages)

    done = project.gate(env=provider.env(protocol) | NO_RETRIES)

    assert done.code == 3, done.output
    assert list(done.statuses.values()) == ["undecided"] * len(outages)


@pytest.mark.slow
def test_a_short_outage_is_retried(project, provider, agent_suite, protocol, model):
    agent_suite(model, 'contains("Shipped")')
    provider.script([Fail(429, headers=AT_ONCE), Fail(503, headers=AT_ONCE), "Shipped."])
    done = project.gate(env=provider.env(protocol))
    assert done.code == 0, done.output
    assert done.cases["order-0"]["tokens"] == 15


@pytest.mark.slow
def test_a_judge_down_for_four_of_five_cases(project, provider, judged_suite, protocol, model):
    judged_suite(model, cases=5)
    provider.script(lambda c: verdict() if "reply-0" in c.text else Fail(503, headers=AT_ONCE))

    done = project.gate(env=provider.env(protocol))

    assert done.code == 3, done.output
    assert list(done.statuses.values()) == ["passed"] + ["undecided"] * 4
    assert "503" in done.output
    assert "127.0.0.1" in done.output


@pytest.mark.slow
def test_a_provider_that_hangs_is_undecided(project, provider, either_suite):
    either_suite(MODELS["openai"])
    provider.script(Hang())
    done = project.gate("--timeout", 2, env=provider.env("openai"))
    assert (done.code, done.statuses) == (3, {"order-0": "undecided"}), done.output


@pytest.mark.slow
def test_latency_leaves_out_the_wait_after_a_429(project, provider, agent_suite, protocol, model):
    agent_suite(model, "latency(900)", cases=10)
    replies = [Say("Shipped.", delay=0.05)] * 10
    replies.insert(4, Fail(429, headers={"Retry-After": "1"}))
    provider.script(replies)

    done = project.gate("--concurrency", 1, env=provider.env(protocol))

    assert done.code == 0, done.output
    assert len(provider.calls) == 11


@pytest.mark.slow
def test_an_echoed_key_is_kept_nowhere(project, provider, protocol, model):
    key = KEYS[protocol]
    project.suite(f"""
        @tool
        def store(note: str) -> str:
            print(note)
            raise ValueError(note)

        agent = define_agent(name="echo", model={model!r}, system_prompt="Echo.", tools=[store])
        names = ["in-output", "in-argument", "in-outage", "in-rejection", "in-verdict"]
        graders = [contains("absent"), called_tool("store", args={{"note": "x"}}), judge("Polite.")]
        suite = define_eval(
            target=agent,
            graders=graders,
            cases=[Case(name, messages=[{{"role": "user", "content": name}}]) for name in names],
        )

        @flow("raises")
        async def raises(ctx):
            reply = await ctx.step.ai.generate("ask", model={model!r}, prompt="in-output")
            raise RuntimeError(reply.text)

        raising = define_eval(target=raises, cases=[Case("in-exception", expect=[no_error()])])
    """)
    replies = {
        "in-output": f"The key is {key}",
        "in-argument": Say(calls=[("store", {"note": key})]),
        "in-outage": Fail(500, f"Could not bill {key}"),
        "in-rejection": Fail(400, f"Malformed request from {key}"),
    }

    def reply(call):
        if call.is_judge:
            return verdict("fail", reasoning=f"It leaks {key}")
        asked = [said for name, said in replies.items() if name in call.text]
        return asked[0] if asked and not call.tool_results else "Done."

    provider.script(reply)
    done = project.gate(stored=True, env=provider.env(protocol) | NO_RETRIES)

    assert done.code == 1, done.output
    assert done.cases["in-output"]["outputExcerpt"].startswith("The key is ")
    assert "The key is " in done.cases["in-exception"]["error"]
    assert "Could not bill" in done.output
    assert "It leaks" in done.output
    assert key not in done.output
    assert any((project.root / ".evalgate").glob("*.db"))
    files = [path for path in project.root.rglob("*") if path.is_file()]
    assert [path for path in files if key.encode() in path.read_bytes()] == []


@pytest.mark.slow
def test_a_key_echoed_in_its_refusal_is_masked(project, provider, agent_suite):
    agent_suite(MODELS["openai"])
    provider.script(Fail(401, f"Incorrect API key provided: {KEYS['openai']}"))
    done = project.gate(stored=True, env=provider.env("openai"))
    assert done.code == 2
    assert "Incorrect API key provided" in done.output
    kept = b"".join(path.read_bytes() for path in project.root.rglob("*") if path.is_file())
    assert KEYS["openai"].encode() not in kept + done.output.encode()


ASKING_APP = """
    import contextlib, contextvars, openai

    client = openai.OpenAI(max_retries=0)

    def ask(*_):
        asked = [{"role": "user", "content": "Hi"}]
        return bool(client.chat.completions.create(model="gpt-5.4-mini", messages=asked))

    @contextlib.contextmanager
    def asking(*_):
        yield ask()

    def asks_twice():
        return ask(), contextvars.Context().run(ask)

    suite = define_eval(name="s", cases=[Case("one", expect=[no_error()])], %s)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("reply", "code"), [(REFUSALS["openai"]["key"], 2), (Fail(503, "no"), 3)])
@pytest.mark.parametrize(
    "caller", ["graders=[check(lambda run: ask())]", "around_case=asking", "around_suite=asking"]
)
def test_a_checks_or_fixtures_refused_key_is_no_outage(project, provider, caller, reply, code):
    project.suite(ASKING_APP % f"target=lambda: 'ok', {caller}")
    provider.script(reply)
    done = project.gate(env=provider.env("openai"))
    assert (done.code, "OPENAI_API_KEY" in done.output) == (code, code == 2), done.output


@pytest.mark.slow
def test_a_model_call_in_another_context_is_counted_and_replayed(project, provider):
    project.suite(ASKING_APP % "target=asks_twice, graders=[cost(1)]")
    provider.script(Say("Hello"))
    both = project.gate("--record", "calls", env=provider.env("openai"))
    assert both.code == 0, both.output
    both_cost = both.cases["one"]["costUsd"]
    replayed = project.gate("--replay", "calls", env=provider.env("openai"))
    assert (replayed.code, len(provider.calls)) == (0, 2), replayed.output
    project.suite(ASKING_APP % "target=ask, graders=[cost(1)]")
    one_cost = project.gate(env=provider.env("openai")).cases["one"]["costUsd"]
    assert one_cost > 0
    assert both_cost == pytest.approx(2 * one_cost)
