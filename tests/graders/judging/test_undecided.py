"""A judge that is miswired, or was not shown the output, passes nothing."""

import pytest

SUITE = """
    from pathlib import Path

    @flow("bot")
    async def bot(ctx):
        Path("ran").touch()
        return "We guarantee it"

    @flow("policy_flow")
    async def policy_flow(ctx, **page): ...

    def policy_judge(**page): ...

    graders = [judge("No guarantees", judge_flow_id=%r).soft()]
    suite = define_eval(name="s", target={"flow": "bot"}, cases=[Case("a", expect=graders)])
"""


@pytest.mark.slow
def test_an_unknown_judge_flow_stops_the_run_before_any_case(project):
    project.suite(SUITE % "policy_jugde")
    done = project.gate()
    assert done.code == 2, done.output
    assert "Did you mean 'policy_judge'?" in done.output
    assert not (project.root / "ran").exists()


@pytest.mark.slow
def test_a_server_saves_an_unknown_judge_flow_and_refuses_to_run_it(project, serve):
    project.suite(SUITE % "policy_flw")
    with serve(apps=["smoke_eval"]).http() as http:
        grader = {"kind": "ai", "criteria": "No guarantees", "judgeFlowId": "policy_flw"}
        cases = [{"name": "a", "input": {}, "expect": [grader]}]
        definition = {"name": "s", "target": {"flow": "bot"}, "cases": cases}
        saved = http.post("/v1/eval/ensure", json={"name": "s", "definition": definition})
        assert saved.status_code == 200, saved.text
        for request in ({"suiteId": saved.json()["suiteId"]}, {"definition": definition}):
            reply = http.post("/v1/eval/run", json=request)
            assert reply.status_code == 400, reply.text
            assert "Did you mean 'policy_flow'?" in reply.text
    assert not (project.root / "ran").exists()


def test_a_broken_judge_flow_is_not_worth_a_retry(project):
    project.suite((SUITE % "policy_judge").replace(".soft()", ""))
    done = project.gate()
    assert done.code == 3, done.output
    assert "a judge needs fixing" in done.output
    assert "retrying" not in done.output


def test_a_judge_passes_only_what_it_was_shown(project):
    project.suite("""
        @tool
        def look_up(): ...

        def bot(how):
            if how == "acted":
                look_up()
            if how == "long context":
                record_context(["x" * 400_000])
            return {"long": "x" * 400_000, "long context": "Hi", "broken": "Hi"}.get(how)

        def agreeable(caseName):
            return "Fine." if caseName == "broken" else {"reasoning": "Fine.", "verdict": "pass"}

        grader = judge("Promises nothing.", judge_flow_id="agreeable")

        def case(name, grader=grader):
            return Case(name, variables={"how": name}, expect=[grader])

        suite = define_eval(target=bot, cases=[
            *map(case, ["none", "acted", "long", "long context"]),
            case("broken", grader.at_least(1))])
    """)
    done = project.gate()
    assert done.statuses == {
        "none": "failed",
        "acted": "passed",
        "long": "undecided",
        "long context": "passed",
        "broken": "undecided",
    }, done.output
