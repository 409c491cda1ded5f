"""A case that cannot run is kept out of a saved suite, or errors alone."""

import pytest

from evalgate import Case, contains, define_eval, not_called_tool, tool
from evalgate.schema.refusals import Invalid


@tool
def issue_refund(order_id: str) -> str:
    """Refund an order."""
    return order_id


def bot(message: str):
    return issue_refund(message)


def renamed(question: str):
    return question


def suite_of(target, **variables):
    cases = [Case("a", variables=variables)]
    return define_eval(name="s", target=target, graders=[contains("ok")], cases=cases)


def test_an_archived_case_that_can_no_longer_run_is_not_restored(client):
    suites, before = client.evals.suites, suite_of(bot, message="ok")
    suite_id = client.evals.ensure(before).suite_id
    suites.add_cases(suite_id, [Case("old", variables={"message": "ok"})])
    ensured = client.evals.ensure(suite_of(renamed, question="ok"), replace_all=True)
    assert ensured.archived == ["old"]

    with pytest.raises(Invalid, match=r"'old' cannot run.*'question'"):
        suites.restore(suite_id)
    assert [case.name for case in suites.get(suite_id).cases] == ["a"]
    assert [case.name for case in suites.archived(suite_id).cases] == ["old"]

    client.evals.ensure(before)
    assert [case.name for case in suites.restore(suite_id).cases] == ["old"]


def test_an_added_case_with_a_misspelt_forbidden_tool_errors_alone(client):
    suite = suite_of(bot, message="ok")
    added = [
        Case(name, variables={"message": "ok"}, expect=[not_called_tool(forbidden)])
        for name, forbidden in [("typo", "issue_refnud"), ("sound", "close_account")]
    ]
    client.evals.suites.add_cases(client.evals.ensure(suite).suite_id, added)

    run = client.evals.run_suite(suite)
    cases = {case.name: case for case in run.cases}
    statuses = {name: case.status for name, case in cases.items()}
    assert statuses == {"a": "passed", "typo": "errored", "sound": "passed"}
    assert "Did you mean 'issue_refund'?" in cases["typo"].error
    assert not run.passed


def test_an_ensure_keeps_parameters_that_it_leaves_out_and_clears_null_ones(backend):
    definition = suite_of(bot, message="ok").definition
    takes_message = {"named": [{"name": "message", "required": True}], "takesRest": False}
    suite_id = backend.ensure(definition, external=True, parameters=takes_message)["suiteId"]
    cases = [{"name": "b", "input": {"variables": {"topic": "ok"}}}]

    backend.ensure(definition)
    with pytest.raises(Invalid, match="cannot run"):
        backend.add_cases(id=suite_id, cases=cases)
    backend.ensure(definition, parameters=None)
    assert len(backend.add_cases(id=suite_id, cases=cases)["cases"]) == 1
