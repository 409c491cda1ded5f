"""--record, --replay and --prune, with our own agents and judges."""

import json

import pytest
from support.provider import KEYS, Fail, Raw, Say, verdict

SUITE = """
import json
import os

@tool
def lookup(order: str):
    return "shipped"

def option(name, default):
    return json.loads(os.environ.get(name, "null")) or default

agent = define_agent(
    name="desk",
    model=option("MODEL", "openai:gpt-4o-mini"),
    system_prompt="Help.",
    temperature=option("TEMPERATURE", 0.5),
    tools=[] if option("NO_TOOLS", False) else [lookup],
)
suite = define_eval(
    target=agent,
    graders=[judge(option("CRITERIA", "It helps."))],
    cases=[
        Case(name, variables={"message": f"Where is {name}?"}) for name in option("CASES", ["a"])
    ],
)
"""
FLOW = """
import asyncio

@flow("ask")
async def ask(ctx, prompts, together=False):
    async def one(number, prompt):
        try:
            reply = await ctx.step.ai.generate(f"q{{number}}", model="gpt-4o-mini", prompt=prompt)
        except Exception:
            return "caught"
        return reply.text

    asked = [one(*pair) for pair in enumerate(prompts)]
    return " ".join(await asyncio.gather(*asked) if together else [await each for each in asked])

suite = define_eval(target=ask, graders=[{graders}], cases=[
    Case(name, variables=variables) for name, variables in {cases!r}.items()
])
"""
RECORD, REPLAY = ("--record", "tapes"), ("--replay", "tapes")


def helpful(call):
    if call.is_judge:
        return verdict("pass")
    return "Shipped." if call.tool_results else Say(calls=[("lookup", {"order": "1"})])


def desk(project):
    project.suite(SUITE)


def asking(project, graders="no_error()", **cases):
    project.suite(FLOW.format(graders=graders, cases=cases))


def keyless(provider):
    return {name: value for name, value in provider.env("openai").items() if "URL" in name}


def tapes(project):
    return {p.name: p.read_text("utf-8") for p in (project.root / "tapes").rglob("*.json")}


@pytest.mark.slow
def test_a_replay_needs_no_key_and_no_network_and_says_so(project, provider):
    desk(project)
    provider.script(helpful)
    cases = {"CASES": json.dumps(["Refund", "refund", "../CON", "注文"])}
    recorded = project.gate(*RECORD, env=provider.env("openai") | cases)
    before = tapes(project)
    assert (recorded.code, recorded.report["replayed"]) == (0, False), recorded.output
    assert len({name.lower() for name in before}) == 4
    assert KEYS["openai"] not in "".join(before.values())
    usage = recorded.report["tokens"], recorded.report["costUsd"], recorded.report["judgeTokens"]

    # With every provider set up, another default judge would be the first choice.
    assert project.gate(*RECORD, env=provider.env() | cases).code == 0
    done = project.gate(*REPLAY, "--markdown", "summary.md", env=keyless(provider) | cases)
    assert done.code == 0, done.output
    assert (len(provider.calls), tapes(project)) == (12, before)
    assert (done.report["tokens"], done.report["costUsd"], done.report["judgeTokens"]) == usage
    assert done.report["replayed"]
    assert done.junit.find(".//property[@name='replayed']") is not None
    assert "replayed: 12 model calls" in done.stdout
    assert "replayed: 12 model calls" in (project.root / "summary.md").read_text("utf-8")


@pytest.mark.slow
def test_whatever_could_change_the_answer_is_a_miss(project, provider):
    desk(project)
    provider.script(helpful)
    assert project.gate(*RECORD, env=provider.env("openai")).code == 0
    for change, shown in [
        ({"MODEL": '"openai:gpt-4o"'}, "body.model"),
        ({"OPENAI_BASE_URL": f"{provider.url}/other/v1"}, "/other/v1"),
        ({"TEMPERATURE": "0.9"}, "body.temperature"),
        ({"NO_TOOLS": "true"}, "body.tools"),
        ({"CRITERIA": '"It rhymes."'}, "It rhymes."),
        ({"CASES": '["new"]'}, "No call of this case was recorded"),
    ]:
        done = project.gate(*REPLAY, env=keyless(provider) | change)
        assert (done.code, shown in done.stdout) == (2, True), done.output
    assert len(provider.calls) == 3


@pytest.mark.slow
def test_repeats_and_identical_requests_each_have_their_own_reply(project, provider):
    asking(project, a={"prompts": ["same", "same"]})
    provider.script(lambda call: str(call.number))
    flags = ("--repeats", 4, "--concurrency", 1)
    project.gate(*RECORD, *flags, env=provider.env("openai"))
    attempts = project.gate(*REPLAY, *flags, env=keyless(provider)).cases["a"]["attempts"]
    assert [attempt["outputExcerpt"] for attempt in attempts] == ["0 1", "2 3", "4 5", "6 7"]
    assert len(provider.calls) == 8


@pytest.mark.slow
def test_a_miss_that_the_target_catches_is_exit_2_and_shows_the_difference(project, provider):
    asking(project, a={"prompts": ["Name a fruit"]})
    provider.script("Fig")
    project.gate(*RECORD, env=provider.env("openai"))
    asking(project, a={"prompts": ["Name a tree"]})
    done = project.gate(*REPLAY, env=keyless(provider))
    assert done.code == 2
    assert 'recorded: "Name a fruit"' in done.stdout
    assert 'now:      "Name a tree"' in done.stdout


@pytest.mark.slow
def test_latency_is_kept_and_calls_that_overlapped_count_once(project, provider):
    prompts = ["a", "b", "c"]
    together = {"prompts": prompts, "together": True}
    asking(project, "latency(100)", together=together)
    provider.script(lambda call: Say("ok", delay=0.5 - 0.1 * prompts.index(call.text)))
    assert project.gate(*RECORD, env=provider.env("openai")).code == 1
    (calls,) = (json.loads(text)["calls"] for text in tapes(project).values())
    assert [call["request"]["body"]["messages"][0]["content"] for call in calls] == prompts
    done = project.gate(*REPLAY, env=keyless(provider))
    assert done.code == 1
    latencies = [call["latencyMs"] for call in calls]
    assert max(latencies) - 5 <= done.cases["together"]["durationMs"] < sum(latencies)


@pytest.mark.slow
def test_refusals_that_were_adapted_to_replay_and_outages_are_not_kept(project, provider):
    desk(project)
    outages = [Fail(503, headers={"retry-after": "0"}), Raw({"error": {"message": "busy"}})]

    def picky(call):
        if call.number < len(outages):
            return outages[call.number]
        if "temperature" in call.body:
            return Fail(400, "Unsupported parameter: temperature")
        if "response_format" in call.body:
            return Fail(400, "response_format is not supported")
        return helpful(call)

    provider.script(picky)
    cases = {"CASES": '["first", "second"]'}
    recorded = project.gate(*RECORD, "--concurrency", 1, env=provider.env("openai") | cases)
    assert (recorded.code, recorded.report["suites"][0]["warnings"]) == (0, [])
    calls = [call for text in tapes(project).values() for call in json.loads(text)["calls"]]
    assert {call["response"]["status"] for call in calls} == {200, 400}
    assert "busy" not in json.dumps(calls)
    done = project.gate(*REPLAY, "-k", "second", env=keyless(provider) | cases)
    assert done.code == 0, done.output


@pytest.mark.slow
def test_secrets_are_masked_and_a_masked_reply_is_not_replayed(project, provider):
    secret = "hunter2-hunter2"
    asking(project, sent={"prompts": [f"Use {secret}"]}, echoed={"prompts": ["Echo"]})
    provider.script(lambda call: secret if call.text == "Echo" else "ok")
    recorded = project.gate(*RECORD, env=provider.env("openai") | {"SHOP_TOKEN": secret})
    assert "1 run cannot be replayed" in recorded.stdout
    assert secret not in "".join(tapes(project).values())

    asking(project, sent={"prompts": ["Use another-secret"]}, echoed={"prompts": ["Echo"]})
    env = keyless(provider) | {"SHOP_TOKEN": "another-secret"}
    done = project.gate(*REPLAY, "--concurrency", 1, env=env)
    assert (done.code, done.statuses["sent"]) == (2, "passed")
    assert "cannot be replayed as it was" in done.stdout


@pytest.mark.slow
def test_a_password_that_is_an_ordinary_word_spoils_no_recording(project, provider):
    asking(project, default={"prompts": ["My password?"]}, own={"prompts": ["The weather?"]})
    provider.script(lambda call: "Reset the password" if "My" in call.text else "Some sunshine")
    words = {"DB_PASSWORD": "password", "SHOP_PASSWORD": "sunshine"}
    recorded = project.gate(*RECORD, env=provider.env("openai") | words)
    assert "cannot be replayed" not in recorded.stdout
    assert "sunshine" not in recorded.output + json.dumps(recorded.report)
    assert project.gate(*REPLAY, env=keyless(provider)).code == 0

    (tape,) = (project.root / "tapes").glob("*/default-*.json")
    tape.write_text(tape.read_text().replace("My password", "My [masked:DB_PASSWORD]"))
    assert project.gate(*REPLAY, env=keyless(provider) | words).code == 0


@pytest.mark.slow
def test_an_ordinary_word_that_the_model_was_told_is_not_recorded(project, provider):
    asking(project, told={"prompts": ["Log in with sunshine"]})
    provider.script("I used sunshine")
    project.gate(*RECORD, env=provider.env("openai") | {"SHOP_PASSWORD": "sunshine"})
    (tape,) = tapes(project).values()
    assert "sunshine" not in tape


MODERATED = """
import os, httpx

def answer():
    url = os.environ["OPENAI_BASE_URL"] + "/moderations"
    return httpx.post(url, json={"input": os.environ["SAID"]}).json()["results"]

suite = define_eval(target=answer, cases=[Case("a", expect=[contains("flagged")])])
"""


@pytest.mark.slow
def test_moderation_is_recorded_and_free_and_never_live_in_a_replay(project, provider, monkeypatch):
    sent, reply = [], Raw({"id": "modr-1", "results": [{"flagged": False}]})
    monkeypatch.setattr(provider, "answer", lambda path, *_: (sent.append(path), reply))
    project.suite(MODERATED)
    project.env |= provider.env("openai") | {"SAID": "Hi"}
    done = project.gate(*RECORD, "--max-cost", 1)
    assert (done.code, done.report["tokens"]) == (0, None), done.output
    assert project.gate(*REPLAY).code == 0
    done = project.gate(*REPLAY, env={"SAID": "Bye"})
    assert (done.code, sent) == (2, ["/v1/moderations"])
    assert "replay miss" in done.output


@pytest.mark.slow
def test_prune_removes_only_what_is_ours_and_known_to_be_unused(project, provider):
    provider.script("ok")
    project.suite(
        FLOW.format(graders="no_error()", cases={"x": {"prompts": ["x"]}}).replace(
            '"ask"', '"old"'
        ),
        "old_eval.py",
    )
    asking(project, kept={"prompts": ["one", "two"]}, gone={"prompts": ["three"]})
    project.gate(*RECORD, env=provider.env("openai"))
    (project.root / "old_eval.py").unlink()
    folder = next((project.root / "tapes").glob("flow-ask-*"))
    foreign = {"notes.json": "{}", "mine-0123456789ab.json": "[]"}
    for name, text in foreign.items():
        (folder / name).write_text(text)
    asking(project, kept={"prompts": ["one"]}, other={"prompts": []})
    before = tapes(project)

    reported = project.gate(*REPLAY, env=keyless(provider))
    assert len(reported.report["suites"][0]["warnings"]) == 3, reported.output
    assert project.gate(*REPLAY, "--prune", "-k", "other", env=keyless(provider)).code == 0
    assert tapes(project) == before

    assert project.gate(*REPLAY, "--prune", env=keyless(provider)).code == 0
    (kept,) = (text for name, text in tapes(project).items() if name not in foreign)
    assert len(json.loads(kept)["calls"]) == 1
    assert foreign.items() < tapes(project).items()


@pytest.mark.slow
def test_a_file_that_cannot_be_used_is_named(project, provider):
    asking(project, a={"prompts": ["one"]})
    provider.script("ok")
    project.gate(*RECORD, env=provider.env("openai"))
    (path,) = (project.root / "tapes").rglob("*.json")
    for text, flags, shown in [
        ("<<<<<<< HEAD", RECORD, "cannot be read"),
        ('{"evalgateRecording": 1, "calls": [7]}', REPLAY, "cannot be read"),
        ('{"evalgateRecording": 2}', REPLAY, "Upgrade evalgate"),
    ]:
        path.write_text(text)
        done = project.gate(*flags, env=provider.env("openai"))
        assert (done.code, path.read_text()) == (2, text)
        assert path.name in done.stdout
        assert shown in done.stdout


@pytest.mark.slow
def test_flags_that_cannot_take_effect_are_refused(project, provider):
    project.suite(f"""
        service = http_target("service", {provider.url!r})
        suite = define_eval(target=service, graders=[no_error()], cases=[Case("a")])
    """)
    project.suite(
        'suite = define_eval(target={"flow": "far"}, graders=[no_error()], cases=[Case("a")])',
        "far_eval.py",
    )
    for flags, shown in [
        ((*RECORD, *REPLAY), "cannot be used together"),
        (("--prune",), "--prune has no effect"),
        (("--replay", "nowhere"), "is not a folder"),
        (("--max-cost", "nan"), "US dollars above 0"),
        (("smoke", *RECORD), "not seen from here"),
        (("far", "--url", provider.url, "--deployed", "--max-cost", 1), "that the server runs"),
    ]:
        done = project.gate(*flags, env={"EVALGATE_API_KEY": "not-a-real-key"})
        assert (done.code, shown in done.output) == (2, True), done.output


@pytest.mark.slow
def test_record_overrides_the_projects_replay_which_pytest_follows(project, provider):
    asking(project, a={"prompts": ["one"]})
    project.write("pyproject.toml", '[tool.evalgate]\nreplay = "tapes"\n')
    provider.script("ok")
    assert project.gate(*RECORD, env=provider.env("openai")).code == 0
    done = project.cli("--evalgate", program="pytest", env=keyless(provider))
    assert (done.code, len(provider.calls)) == (0, 1), done.output
