"""`Client` does the same on the local store and over HTTP."""

import asyncio
import json

import pytest
from support.provider import verdict

from evalgate import (
    Case,
    Client,
    EvalgateError,
    Invalid,
    NotFound,
    check,
    contains,
    current_model,
    define_agent,
    define_eval,
    define_flow,
    flow,
    judge,
    no_error,
)


def greeter(word="Hello", **more):
    step = {"type": "template", "name": "greet", "config": {"template": word + " {{who}}"}}
    return define_flow(name="greeter", steps=[step], **more)


def case(name, *expect):
    return Case(name, variables={"who": name}, expect=expect)


def named_suite(*cases):
    return define_eval(target={"flow": "greeter"}, graders=[no_error()], cases=cases)


def test_a_flow_converges_with_its_inline_evals(client):
    inline = [{"cases": [case("a", contains("Hello a"))]}]
    assert client.flows.ensure(greeter(evals=inline), dry_run=True).changes == "create"
    first = client.flows.ensure(greeter(evals=inline))
    assert (first.result, first.evals[0].result) == ("created", "created")
    assert client.flows.ensure(greeter()).result == "unchanged"
    assert client.evals.run_suite(suite_id=first.evals[0].suite_id).passed

    assert client.flows.ensure(greeter("Bye").definition).result == "updated"
    assert client.flows.pull("greeter").definition == greeter("Bye").definition
    assert not client.evals.run_suite(first.evals[0].suite_id).passed


def test_a_flow_brings_its_agents_and_a_code_flow_is_external(client):
    helper = define_agent(name="helper", model="openai:gpt-4o", system_prompt="Help.")
    step = {"type": "execute-agent", "name": "ask", "config": {"agentId": helper}}
    client.flows.ensure(define_flow(name="asks", steps=[step]))
    assert client.agents.ensure(helper).result == "unchanged"
    assert client.agents.pull("helper").content_hash == helper.content_hash

    @flow("coded")
    async def coded(ctx):
        return "hi"

    assert [client.flows.ensure(coded).result for _ in "12"] == ["created", "unchanged"]
    with pytest.raises(EvalgateError, match="define_flow"):
        client.flows.ensure(helper)


def test_a_run_is_stored_with_its_strictness(client):
    client.flows.ensure(greeter())
    suite = named_suite(case("a", contains("absent").soft()))
    saved = client.evals.ensure(suite)
    assert (saved.result, saved["contentHash"]) == ("created", suite.content_hash)
    assert client.evals.ensure(suite.definition).result == "unchanged"
    assert client.evals.pull(suite.name).definition == suite.definition

    assert client.evals.run_suite(suite).passed
    run = client.evals.run_suite(suite, strict=True)
    scores = client.evals.get_run_scores(run.run_id)
    assert (run.passed, scores.strict, scores.passed_cases) == (False, True, 0)
    assert json.loads(json.dumps(scores)) == scores
    with pytest.raises(Invalid):
        client.evals.review_score(scores.cases[0].outcomes[0].score_id, "agree")
    assert client.evals.run_suite(suite, virtual=True).run_id is None
    assert client.evals.run_suite(definition=suite.definition).run_id is None


def test_a_run_says_whether_its_target_read_the_model(client):
    for target, used in ((lambda: "hi", False), (lambda: current_model(), True)):
        suite = define_eval(name="s", target=target, cases=[Case("a", expect=[no_error()])])
        run = client.evals.run_suite(suite, virtual=True, model_override="openai:other")
        assert run.model_override_used is used


def test_an_object_target_finds_what_it_names_in_the_apps(project, clean_folder):
    (project.root / "tone_checks.py").write_text(
        "def is_calm(run):\n    return '!' not in run.text\n"
    )
    cases = [case(name, check(None, name="is_calm")) for name in ("hello", "hello!")]
    with Client(apps=["tone_checks"]) as client:
        run = client.evals.run_suite(define_eval(name="tone", target=lambda who: who, cases=cases))
    assert [each.passed for each in run.cases] == [True, False]


def test_an_object_target_runs_here_even_inside_a_running_loop(client):
    greeted = []

    def greet(who):
        greeted.append(who)
        return who

    async def main():
        return client.evals.run_suite(define_eval(target=greet, cases=[case("a", contains("a"))]))

    run = asyncio.run(main())
    assert (run.passed, greeted) == (True, ["a"])
    assert client.evals.get_run_scores(run.run_id).passed_cases == 1


@pytest.mark.slow
def test_suites_by_id(client):
    suites = client.evals.suites
    flow_id = client.flows.ensure(greeter()).flow_id
    made = suites.create(
        "smoke", flow_id=flow_id, description="x", graders=[contains("Hello")], cases=[case("a")]
    )
    own = {"name": "c", "input": {"variables": {"who": "\ud800"}}, "graders": [contains("no")]}
    b, c = suites.add_cases(made.id, [case("b", no_error()), own]).cases
    assert [grader.kind for grader in b.graders] == ["contains", "no_error"]
    assert c.input.variables.who == "\ud800"
    assert suites.run(made.id).passed_cases == 2

    assert suites.update_case(made.id, c.id, enabled=False, expected="x").expected == {"text": "x"}
    assert suites.delete_case(made.id, b.id).success
    assert suites.run(made.id, mode="batch").mode == "batch"
    waited = suites.run(made.id, mode="batch", wait=True)
    assert (waited.passed, waited.total_cases) == (True, 1)
    at_once = suites.run(made.id)
    assert (waited.keys(), waited.cases[0].keys()) == (at_once.keys(), at_once.cases[0].keys())

    assert suites.update(made.id, name="renamed").description == "x"
    assert suites.update(made.id, description=None).description is None
    assert [suite.name for suite in suites.list(flow_id=flow_id).suites] == ["renamed"]
    for unknown in ("nope", "..", f"{made.id}/cases/{c.id}", "a b?#%"):
        with pytest.raises(NotFound):
            suites.delete(unknown)
    with pytest.raises(Invalid) as refused:
        suites.add_cases(made.id, [{"name": "d", "enabled": "yes"}])
    assert refused.value.details[0]["path"] == "cases[0].enabled"
    assert suites.get(made.id).case_count == 2
    assert suites.delete(made.id).success


def test_a_case_with_no_graders_of_the_suite_has_only_its_expect(client):
    flow_id, alone = client.flows.ensure(greeter()).flow_id, {"name": "a", "graders": []}
    cases = [alone | {"expect": [no_error()]}]
    made = client.evals.suites.create("s", flow_id=flow_id, graders=[contains("x")], cases=cases)
    assert made.cases[0].graders == [no_error().wire]


def test_an_unknown_key_of_a_request_gets_the_nearest_one(client):
    with pytest.raises(Invalid, match=r"cases\[0\].grader: unknown key. Did you mean 'graders'"):
        client.evals.suites.add_cases("any", [{"name": "a", "grader": []}])


def test_a_flow_with_a_slash_in_its_name_is_triggered(client):
    client.flows.ensure(greeter().definition | {"name": "support/greeter"})
    started = client.workflows.trigger("default", "support/greeter", {"who": "a"})
    assert client.runs.wait(started.run_id).result == "Hello a"


def test_archived_cases_come_back(client):
    suites = client.evals.suites
    suite_id = client.evals.ensure(named_suite(case("a"))).suite_id
    suites.add_cases(suite_id, [case("mine")])
    assert "archived" not in client.evals.ensure(named_suite(case("b")))
    assert client.evals.ensure(named_suite(case("b")), replace_all=True).archived == ["mine"]
    assert [each.name for each in suites.archived(suite_id).cases] == ["mine"]
    suites.restore(suite_id, ["mine"])
    assert [each.name for each in suites.get(suite_id).cases] == ["b", "mine"]


def test_judges_are_reviewed_and_their_criteria_split(clean_folder, provider, monkeypatch):
    for name, value in provider.env().items():
        monkeypatch.setenv(name, value)
    provider.script(lambda call: verdict("pass"))
    with Client() as client:
        client.flows.ensure(greeter())
        run = client.evals.run_suite(named_suite(case("a", judge("It is polite"))))
        score_id = client.evals.get_run_scores(run.run_id).cases[0].outcomes[1].score_id
        assert client.evals.review_score(score_id, "agree").human_verdict == "agree"
        assert client.evals.suites.get(run.suite_id).judge_agreement == {"agree": 1, "total": 1}
        assert client.evals.review_score(score_id, None).human_verdict is None

        provider.script(lambda call: json.dumps({"subChecks": [{"criteria": "Is polite"}]}))
        assert client.evals.decompose_criteria("Polite").sub_checks[0].criteria == "Is polite"
    with pytest.raises(EvalgateError, match="closed"):
        client.evals.suites.list()


def test_the_strict_setting_holds_for_the_client(clean_folder, monkeypatch):
    suite = define_eval(
        name="s", target=lambda: "hi", cases=[Case("a", expect=[no_error(), contains("!").soft()])]
    )
    for setting, passed in (("0", True), ("1", False)):
        monkeypatch.setenv("EVALGATE_STRICT", setting)
        with Client() as client:
            assert client.evals.run_suite(suite).passed is passed
