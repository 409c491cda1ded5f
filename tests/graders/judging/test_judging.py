"""What a judge sees, what its verdict does to the gate, and what it all costs."""

import pytest
from support.provider import KEYS, MODELS, Fail, verdict

from evalgate import Case, define_eval, judge, judges
from evalgate.graders.judging.transcript import Transcript
from evalgate.graders.parse import grader_from_wire
from evalgate.schema.run import Run, ToolCall


@pytest.mark.slow
def test_the_judge_sees_the_whole_run_and_its_evidence_is_shown(project, provider):
    project.suite("""
        import os

        @tool
        def lookup(order):
            return {"state": "shipped", "key": os.environ["OPENAI_API_KEY"]}

        @flow("bot")
        async def bot(ctx, messages):
            await ctx.step.run("plan", lambda: "look it up")
            lookup("1002")
            record_context(["Returns take 30 days."])
            return "It has shipped."

        suite = define_eval(target=bot, cases=[Case(
            "status", messages=[{"role": "user", "content": "Where is it?"}], expected="On its way",
            expect=[judge("Is accurate."), contains("shipped"), latency(0.0001).soft()])])
    """)
    cited = [("tool_call", 0), ("tool_call", 1), ("message", -1), ("message", 0), ("step", 0)]
    provider.script(verdict("fail", evidence=cited))
    done = project.gate(env=provider.env("openai"), stored=True)
    assert done.code == 1, done.output
    prompt = provider.calls[0].text
    parts = ["Is accurate.", "On its way", "Where is it?", "look it up", '{"order": "1002"}']
    parts += ["Returns take 30 days.", 'PASS: contains("shipped")', "It has shipped."]
    places = [prompt.index(part) for part in parts]
    assert places == sorted(places)
    assert KEYS["openai"] not in prompt

    outcomes = done.cases["status"]["outcomes"]
    assert [outcome["kind"] for outcome in outcomes] == ["ai", "contains", "latency"]
    assert [(e["kind"], e["index"]) for e in outcomes[0]["evidence"]] == [cited[0], cited[3]]
    run_id = done.report["suites"][0]["runId"]
    for shown in (done, project.cli("show", run_id), project.cli("show", run_id, "-k", "status")):
        assert '[tool_call 0] lookup({"order": "1002"})' in shown.stdout
        assert "[message 0] step plan" in shown.stdout

    project.gate(env=provider.env("openai"))
    assert provider.calls[1].body == provider.calls[0].body


@pytest.mark.slow
def test_abstaining_warns_unless_verdicts_are_required(project, provider):
    project.suite("""
        def bot():
            return "Hello"
        suite = define_eval(target=bot, cases=[
            Case("gate", expect=[judge("Is true.")]),
            Case("soft", expect=[contains("Hello"), judge("Is true.").soft()])])
    """)
    provider.script(verdict("insufficient_evidence"))
    lenient = project.gate("--strict", env=provider.env("anthropic"))
    assert lenient.code == 0, lenient.output
    assert "2 cases passed with a gating judge abstaining" in lenient.stdout
    required = project.gate("--require-verdicts", env=provider.env("anthropic"), stored=True)
    assert (required.code, required.statuses) == (3, {"gate": "undecided", "soft": "passed"})
    assert "UNDECIDED 1 passed" in project.cli("show", required.report["suites"][0]["runId"]).stdout
    assert "undecided" in project.cli("history").stdout


@pytest.mark.slow
def test_cutoffs_and_the_runs_that_need_no_model(project, provider):
    project.suite("""
        def bot(crash=False):
            assert not crash
            return "Hello"
        suite = define_eval(target=bot, cases=[
            Case("one", expect=[judge("Is rude.").at_least(1)]),
            Case("two", expect=[judge("Is rude.").at_least(2)]),
            Case("ungrounded", expect=[judges.grounded().wire]),
            Case("crash", variables={"crash": True}, expect=[judge("Is rude.")])])
    """)
    provider.script(verdict("fail"))
    done = project.gate(env=provider.env("openai"))
    assert list(done.statuses.values()) == ["passed", "failed", "failed", "errored"]
    assert done.cases["one"]["outcomes"][0]["score"] == 1
    assert len(provider.calls) == 2


@pytest.mark.slow
def test_a_transcript_too_long_for_the_model_is_shortened_visibly(project, provider):
    project.suite("""
        def bot():
            record_context(["start " + "x" * 50_000 + " end"])
            return "The whole answer."
        suite = define_eval(target=bot, cases=[Case("long", expect=[judges.grounded()])])
    """)
    overflow = Fail(400, "This model's maximum context length is 4096", "context_length_exceeded")
    provider.script(lambda call: overflow if len(call.text) > 10_000 else verdict())
    done = project.gate(env=provider.env("openai"))
    assert done.code == 0, done.output
    for part in ("start x", "characters left out", "x end", "The whole answer."):
        assert part in provider.calls[-1].text
    assert "shortened" in done.cases["long"]["outcomes"][0]["reasoning"]


def test_thousands_of_calls_fit_and_the_gap_is_marked():
    calls = [ToolCall("get", {"n": n}, position=n, output="y" * 500) for n in range(5000)]
    page = Transcript("Is brief.", Run(text="Done.", tool_calls=calls), ()).page(20_000)
    assert len(page.transcript) < 21_000
    for part in ("[tool_call 0]", "entries left out", "[tool_call 4999]", "Done."):
        assert part in page.transcript


@pytest.mark.slow
def test_cost_needs_a_known_price_and_is_kept_apart_from_the_judges(project, provider):
    project.write("pyproject.toml", '[tool.evalgate.prices]\n"own" = {input = 1.0, output = 2.0}')
    project.suite("""
        def bot(model=None):
            if model:
                record_usage(model, 100_000, 100_000)
            return "Hello"
        own = {"model": "own"}
        known = define_eval(name="known", target=bot, cases=[
            Case("within", variables=own, expect=[cost(0.3), judge("Greets.")]),
            Case("over", variables=own, expect=[cost(0.29)])])
        unknown = define_eval(name="unknown", target=bot, cases=[
            Case("unpriced", variables={"model": "mystery"}, expect=[cost(100)]),
            Case("unseen", expect=[cost(100)])])
    """)
    provider.script(verdict())
    done = project.gate("--judge-model", MODELS["openai"], env=provider.env("openai"), stored=True)
    assert list(done.statuses.values()) == ["passed", "failed", "failed", "failed"]
    assert '"mystery" = {input = 1.0, output = 2.0}' in done.stdout
    known = done.report["suites"][0]
    assert (known["tokens"], known["costUsd"]) == (400_000, pytest.approx(0.6))
    assert known["judgeTokens"] == 15
    assert 0 < known["judgeCostUsd"] < 0.001
    assert (done.report["tokens"], done.report["costUsd"]) == (600_000, None)
    for shown in (done, project.cli("show", known["runId"])):
        assert "target 400,000 tokens, $0.6000; judges 15 tokens" in shown.stdout


@pytest.mark.parametrize(
    "source",
    [
        'judge("Is kind.", model="gpt-4o", judge_flow_id="mine").at_least(3).soft()',
        'judges.right_tone("warm")',
        'judges.safe_to_send(model="gpt-4o")',
        "judges.answers_question()",
        "judges.follows_instructions()",
        "judges.matches_expected()",
        "judges.grounded().at_least(1)",
    ],
)
def test_a_judge_reads_as_typed_after_a_round_trip(source):
    grader = eval(source, {"judge": judge, "judges": judges})
    again = grader_from_wire(grader.wire)
    assert (repr(again), again.wire, again.kind) == (source, grader.wire, "ai")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: judge(" "), "criteria must be"),
        (lambda: judge("Is kind.").at_least(6), "from 1 to 5"),
        (lambda: judges.grounded, r"write judges.grounded\(\)"),
        (lambda: {"kind": "ai", "preset": "grounde"}, "Did you mean 'grounded'"),
        (judges.matches_expected, "nothing to compare with"),
    ],
)
def test_a_judge_that_makes_no_sense_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        define_eval(target={"flow": "bot"}, cases=[Case("one", expect=[build()])])
