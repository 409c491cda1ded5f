"""The store can add checks to the gate, and never take one away."""

import pytest

from evalgate import (
    Case,
    Client,
    check,
    contains,
    define_agent,
    define_eval,
    define_flow,
    matches_expected,
    tool,
)
from evalgate.schema.refusals import Invalid

pytestmark = pytest.mark.slow


def bot(message: str, times: int = 1):
    return message * times


def said(name, message="ok"):
    return Case(name, variables={"message": message})


def suite_of(*cases, target=bot, graders=(), **settings):
    graders = graders or [contains("ok")]
    return define_eval(name="s", target=target, graders=graders, cases=cases, **settings)


def echo(template="{{message}}"):
    return define_flow(name="echo", steps=[{"type": "template", "template": template}])


def statuses(run):
    return {case.name: case.status for case in run.cases}


def ids(client, suite_id):
    return {case.name: case.id for case in client.evals.suites.get(suite_id).cases}


@pytest.fixture(params=["object", "name"])
def target(request, client):
    if request.param == "object":
        return bot
    client.flows.ensure(echo())
    return {"flow": "echo"}


def test_the_checkouts_cases_run_as_written(client, target):
    suites, bad = client.evals.suites, ("off", "edited", "gone")
    suite = suite_of(said("fine"), *(said(name, "no") for name in bad), target=target)
    suite_id = client.evals.ensure(suite).suite_id
    saved = ids(client, suite_id)
    suites.update_case(suite_id, saved["off"], enabled=False)
    suites.update_case(suite_id, saved["edited"], graders=[contains("no")])
    suites.delete_case(suite_id, saved["gone"])
    suites.add_cases(suite_id, [said("added"), {"name": "parked", "enabled": False}])

    run = client.evals.run_suite(suite)
    assert statuses(run) == {"fine": "passed", "added": "passed"} | dict.fromkeys(bad, "failed")
    assert {each.change for each in run.drift} == {"disabled", "edited", "deleted", "added"}
    if target is not bot:
        assert client.evals.run_suite(suite_id=suite_id).passed
    suites.update(suite_id, graders=[contains("o")])
    assert statuses(client.evals.run_suite(suite)) == statuses(run)


def test_added_passes_do_not_lift_the_checkout_over_min_score(client, target):
    suite = suite_of(said("a"), said("b", "no"), target=target, min_score=0.75)
    suite_id = client.evals.ensure(suite).suite_id
    client.evals.suites.add_cases(suite_id, [said(f"easy {n}") for n in range(6)])
    run = client.evals.run_suite(suite)
    assert (run.passed_cases, run.passed) == (7, False)
    assert not client.evals.get_run_scores(run.run_id).passed


@pytest.mark.parametrize("branchs_message", ["no", "ok"], ids=["copied", "rewritten"])
def test_an_added_case_outlives_branches_that_are_never_merged(client, branchs_message):
    suites, main = client.evals.suites, suite_of(said("a"))
    suite_id = client.evals.ensure(main).suite_id
    suites.add_cases(suite_id, [said("incident", "no")])
    other = suite_of(said("b"), said("c"))
    assert client.evals.ensure(other, dry_run=True).changes.removed == ["a"]
    assert list(statuses(client.evals.run_suite(other))) == ["b", "c", "incident"]

    taking = suite_of(said("a"), said("incident", branchs_message))
    for _ in range(2):
        run = client.evals.run_suite(taking)
        assert (run.total_cases, run.drift) == (2, [])
        assert len(suites.archived(suite_id).cases) == (branchs_message == "ok")
        assert statuses(client.evals.run_suite(main)) == {"a": "passed", "incident": "failed"}
        assert suites.archived(suite_id).cases == []

    client.evals.ensure(taking)
    suites.delete_case(suite_id, ids(client, suite_id)["incident"])
    assert client.evals.run_suite(main).passed


def test_replace_all_archives_added_cases_and_ends_a_takeover(client):
    suites, main = client.evals.suites, suite_of(said("a"))
    suite_id = client.evals.ensure(main).suite_id
    suites.add_cases(suite_id, [said("taken"), said("loose")])
    taking = suite_of(said("a"), said("taken"))
    client.evals.ensure(taking)
    assert client.evals.ensure(taking, replace_all=True).archived == ["loose"]
    assert client.evals.ensure(taking, replace_all=True).result == "unchanged"
    assert list(statuses(client.evals.run_suite(main))) == ["a"]
    assert [case.name for case in suites.archived(suite_id).cases] == ["loose"]


def test_a_case_that_cannot_run_is_refused_by_every_write(client, target):
    suites, typo = client.evals.suites, {"variables": {"mesage": "ok"}}
    suite_id = client.evals.ensure(suite_of(said("a"), target=target)).suite_id
    (parked,) = suites.add_cases(suite_id, [{"name": "p", "input": typo, "enabled": False}]).cases
    before = suites.get(suite_id)
    writes = [
        lambda: suites.add_cases(suite_id, [said("fine"), {"name": "x", "input": typo}]),
        lambda: suites.update_case(suite_id, ids(client, suite_id)["a"], input=typo),
        lambda: suites.update_case(suite_id, parked.id, enabled=True),
    ]
    if target is not bot:
        cases = [{"name": "x", "input": typo}]
        writes.append(lambda: suites.create("new", flow_id=before.flow_id, cases=cases))
    for write in writes:
        with pytest.raises(Invalid, match=r"cannot run.*'message'"):
            write()
    mocked = Case("m", variables={"message": "ok"}, tool_mocks=[{"toolName": "t", "output": 1}])
    with pytest.raises(Invalid, match="not served"):
        suites.add_cases(suite_id, [mocked])
    assert suites.get(suite_id) == before


def test_the_store_knows_the_inputs_of_a_function_and_an_agent(client):
    def lenient(message="hi"):
        return message

    agent = define_agent(name="a", model="openai:gpt-4o", system_prompt="Serve {{shop}}.")
    for target, good, bad, cause in [
        (bot, {"message": "a", "times": "2"}, {"message": "a", "times": "many"}, "takes int"),
        (lenient, {"topic": "a"}, {"mesage": "a"}, "Did you mean 'message'"),
        (agent, {"shop": "a", "message": "b"}, {"message": "b"}, "shop"),
    ]:
        suite = define_eval(
            target=target, graders=[contains("a")], cases=[Case("a", variables=good)]
        )
        suite_id = client.evals.ensure(suite).suite_id
        client.evals.suites.add_cases(suite_id, [Case("good", variables=good)])
        with pytest.raises(Invalid, match=cause):
            client.evals.suites.add_cases(suite_id, [Case("bad", variables=bad)])


def test_a_capture_of_another_target_is_refused(client):
    @tool
    def look_up_stock(message):
        return "ok"

    def clerk(message):
        return look_up_stock(message)

    suite = define_eval(target=clerk, graders=[contains("ok")], cases=[said("a")])
    run = client.evals.run_suite(suite)
    execution = client.evals.get_run_scores(run.run_id).cases[0].execution_id
    other = client.evals.ensure(suite_of(said("a"))).suite_id
    with pytest.raises(Invalid, match='is a run of "clerk"'):
        client.evals.suites.capture(other, execution)
    assert client.evals.suites.capture(run.suite_id, execution).case.enabled


def test_a_stored_case_that_cannot_run_is_errored_by_itself(client, target):
    suites = client.evals.suites
    loose = suite_of(said("a"), target=lambda **anything: "ok")
    suite_id = client.evals.ensure(loose).suite_id
    hi = Case("a", variables={"message": "ok"}, expected="ok")
    graders = [contains("ok").wire]
    broken = [
        {"name": "typo", "input": {"variables": {"mesage": "ok"}}, "graders": graders},
        {"name": "secret", "input": {"variables": {"message": "[masked:KEY]"}}, "graders": graders},
        {"name": "check", "input": {"variables": {"message": "ok"}}},
        {"name": "unexpected", "input": {"variables": {"message": "ok"}}},
    ]
    broken[2]["graders"] = [check(None, name="nowhere")]
    suites.add_cases(suite_id, [*broken, Case("sound", variables=hi.variables, expected="ok")])

    runs = [client.evals.run_suite(suite_of(hi, target=target, graders=[matches_expected()]))]
    if target is not bot:
        runs += [suites.run(suite_id, mode=mode, wait=True) for mode in ("sync", "batch")]
    for run in runs:
        errors = {case.name: case.error for case in run.cases if not case.passed}
        assert (list(errors), run.passed_cases) == ([case["name"] for case in broken], 2)
        assert all("comes from the store" in error for error in errors.values())
        assert "masked secret" in errors["secret"]
    for name in ("typo", "unexpected"):
        suites.update_case(suite_id, ids(client, suite_id)[name], enabled=False)


def test_an_added_case_is_graded_by_the_checkouts_checks(client, target):
    graders = [check(lambda run: "a" in run.text), check(lambda run: "b" in run.text)]
    suite = suite_of(said("own", "ab"), target=target, graders=graders)
    suite_id = client.evals.ensure(suite).suite_id
    client.evals.suites.add_cases(suite_id, [said("both", "ba"), said("one", "a")])
    run = client.evals.run_suite(suite)
    assert statuses(run) == {"own": "passed", "both": "passed", "one": "failed"}


def test_a_client_grades_the_version_that_it_ensured(clean_folder):
    suite = suite_of(said("a"), target={"flow": "echo"})
    with Client() as broken, Client() as sound:
        broken.flows.ensure(echo("no"))
        live = sound.flows.ensure(echo()).content_hash
        assert not broken.evals.run_suite(suite).passed
        assert sound.evals.run_suite(suite).passed
        assert broken.flows.pull("echo").content_hash == live
