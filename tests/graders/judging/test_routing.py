"""Which model, or which flow, is the judge."""

import pytest
from support.provider import Fail, Hang, verdict

SUITE = """
    def bot(model=None):
        if model:
            record_usage(model, 1, 1)
        return "Hello"
    polite = judge("Is polite.")
    suite = define_eval(target=bot, cases=[{}])
"""
ONE = SUITE.format('Case("one", expect=[polite])')


def judged_by(done):
    return {name: case["outcomes"][0]["model"] for name, case in done.cases.items()}


@pytest.mark.slow
def test_the_default_leaves_the_tested_family_and_a_pinned_model_does_not(project, provider):
    project.suite(
        SUITE.format("""
        Case("no model", expect=[polite]),
        Case("gpt", variables={"model": "gpt-4o"}, expect=[polite]),
        Case("hosted claude", variables={"model": "openai:anthropic/claude-3"}, expect=[polite]),
        Case("pinned", variables={"model": "gpt-4o"}, expect=[judge("Is kind.", model="gpt-4o")]),
        """)
    )
    provider.script(verdict())
    env = provider.env() | {"EVALGATE_JUDGE_MODELS": "gpt-4o-mini,gemini-2.5-flash"}
    assert judged_by(project.gate("--judge-model", "claude-haiku-4-5", env=env)) == {
        "no model": "claude-haiku-4-5",
        "gpt": "claude-haiku-4-5",
        "hosted claude": "gpt-4o-mini",
        "pinned": "gpt-4o",
    }
    alone = project.gate("-k", "gpt", env=provider.env("openai"))
    assert judged_by(alone)["gpt"].startswith("openai:gpt-")


@pytest.mark.slow
def test_the_default_falls_back_past_an_outage_and_a_hang_unless_pinned(project, provider):
    project.suite(
        SUITE.format("""
        Case("default", expect=[polite]),
        Case("pinned", expect=[judge("Is kind.", model="claude-haiku-4-5")]),
        Case("soft", expect=[judge("Is kind.", model="claude-haiku-4-5").soft()]),
        """)
    )
    replies = {"anthropic": Fail(529), "openai": Hang(), "google": verdict()}
    provider.script(lambda call: replies[call.protocol])
    done = project.gate("--timeout", 3, env=provider.env() | {"EVALGATE_MAX_RETRIES": "0"})
    assert done.statuses == {"default": "passed", "pinned": "undecided", "soft": "passed"}
    assert judged_by(done)["default"].startswith("google:")


def test_a_missing_key_is_found_before_any_case_runs(project):
    project.suite(ONE.replace('return "Hello"', 'open("ran", "w").close()'))
    done = project.gate()
    assert done.code == 2
    assert "ANTHROPIC_API_KEY" in done.output
    assert not (project.root / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (Fail(401), "OPENAI_API_KEY"),
        (Fail(404, "The model does not exist", "model_not_found"), "--judge-model"),
    ],
)
def test_what_no_retry_can_cure_is_exit_2(project, provider, reply, remedy):
    project.suite(ONE)
    provider.script(reply)
    done = project.gate(env={"OPENAI_BASE_URL": provider.env("openai")["OPENAI_BASE_URL"]})
    assert done.code == 2
    assert remedy in done.output


@pytest.mark.slow
def test_a_flow_judges_and_a_miswired_one_warns(project):
    project.suite("""
        @tool
        def rubric():
            record_usage("gpt-4o-mini", 7, 3)

        def bot():
            record_messages([])
            return "Hello"

        def fair(criteria, caseName, expected, transcript):
            rubric()
            seen = [criteria, caseName, expected, "PASS: used_no_tools()" in transcript]
            cited = [{"kind": "message", "index": 0}]
            return {"reasoning": repr(seen), "verdict": "fail", "evidence": cited}

        def raising(**given):
            raise KeyError("rubric")

        def chatty(**given):
            return "Looks fine."

        def down(**given):
            raise Unavailable("the index is down")

        suite = define_eval(target=bot, cases=[
            Case(name, expected="Hi", expect=[
                judge("Greets.", judge_flow_id=name, model="ignored"), used_no_tools()])
            for name in ("fair", "raising", "chatty", "down")])
    """)
    done = project.gate("--strict")
    miswired = {"raising": "KeyError", "chatty": "verdict JSON"}
    expected = {"fair": "failed", "down": "undecided"} | dict.fromkeys(miswired, "undecided")
    assert done.statuses == expected, done.output
    fair = done.cases["fair"]
    assert fair["outcomes"][0]["reasoning"] == "['Greets.', 'fair', 'Hi', True]"
    assert (fair["tokens"], fair["judgeTokens"]) == (None, 10)
    for name, problem in miswired.items():
        outcome = done.cases[name]["outcomes"][0]
        assert (outcome["verdict"], outcome["crashed"]) == ("insufficient_evidence", True)
        assert problem in outcome["reasoning"]


@pytest.mark.slow
def test_decompose_prints_judges_and_stores_nothing(project, provider):
    checks = '{"subChecks": [{"criteria": "Says \\"hi\\"."}, {"criteria": "Is brief."}]}'
    provider.script(['{"subChecks": []}', checks, "No.", "No."])
    done = project.cli("decompose", "Says hi, briefly.", env=provider.env("google"))
    assert done.code == 0, done.output
    assert done.stdout.splitlines()[1:] == ['judge("Says \\"hi\\"."),', 'judge("Is brief."),']
    assert not list(project.root.iterdir())
    assert project.cli("decompose", "Says hi.", env=provider.env("google")).code == 3


@pytest.mark.slow
def test_a_judge_flow_that_times_out_gives_no_verdict(project):
    project.suite("""
        import asyncio

        async def bot():
            return "Hello"

        async def slow(**page):
            await asyncio.Event().wait()

        cases = [Case("a", expect=[judge("Greets.", judge_flow_id="slow")])]
        suite = define_eval(target=bot, timeout=0.5, cases=cases)
    """)
    done = project.gate()
    assert done.code == 3
    assert "timed out" in done.output
