"""A case that is added with no mocks to a suite of replays reaches no real tool."""

import pytest

from evalgate import Case, contains, define_eval, define_flow, flow, load_cases, tool
from evalgate.definitions.wire import added_to, stored_case

real_calls = []


@tool
def charge(message: str) -> str:
    real_calls.append(message)
    return "ok"


def till(message: str):
    return charge(message)


def suite_of(*mocks):
    cases = [
        Case(f"own {index}", variables={"message": "own"}, tool_mocks=each)
        for index, each in enumerate(mocks)
    ]
    return define_eval(
        name="s", target=till, graders=[contains("ok")], cases=cases, recorded_tool_mode="continue"
    )


MOCKS = [{"toolName": "charge", "output": "ok"}]


@pytest.mark.parametrize(
    ("mocks", "status", "real"),
    [((MOCKS, MOCKS), "errored", []), ((MOCKS, None), "passed", ["added", "own"])],
)
def test_an_added_case_is_a_replay_if_all_the_others_are(client, mocks, status, real):
    real_calls.clear()
    suite = suite_of(*mocks)
    suite_id = client.evals.ensure(suite).suite_id
    client.evals.suites.add_cases(suite_id, [Case("added", variables={"message": "added"})])
    run = client.evals.run_suite(suite)
    assert {case.name: case.status for case in run.cases}["added"] == status
    assert sorted(real_calls) == real


def test_its_fingerprint_is_that_of_the_case_as_written():
    entry = stored_case({"name": "added", "input": {}, "expect": [{"kind": "no_error"}]})
    [replay] = added_to(suite_of(MOCKS), [entry])
    assert (replay.case.tool_mocks, entry.case.tool_mocks) == ([], None)
    assert (replay.wire, replay.fingerprint) == (entry.wire, entry.fingerprint)


@tool
def count(message: str) -> str:
    return "ok"


@flow("counter")
async def counter(ctx, message: str):
    return count(message) if message == "count" else charge(message)


def test_the_policy_call_runs_no_tool_for_an_added_case_that_the_suite_mocks(client, tmp_path):
    real_calls.clear()
    options = {"recorded_tool_mode": "continue", "recorded_tool_unmatched_policy": "call"}
    options |= {"target": counter, "graders": [contains("ok")]}
    own = Case("own", variables={"message": "own"}, tool_mocks=MOCKS)
    suite = define_eval(name="s", cases=[own], **options)
    suite_id = client.evals.ensure(suite).suite_id
    other = [{"toolName": "count", "output": "ok"}]
    added = [
        Case("bare", variables={"message": "bare"}),
        Case("other mocks", variables={"message": "other"}, tool_mocks=other),
        Case("unmocked tool", variables={"message": "count"}),
    ]
    client.evals.suites.add_cases(suite_id, added)

    run = client.evals.run_suite(suite)

    assert [case.status for case in run.cases] == ["passed", "errored", "errored", "passed"]
    client.evals.suites.export(suite_id, tmp_path / "added.jsonl")
    exported = define_eval(name="t", cases=load_cases(tmp_path / "added.jsonl"), **options)
    run = client.evals.run_suite(exported, virtual=True)
    assert [case.status for case in run.cases] == ["errored", "errored", "passed"]
    assert real_calls == []


def test_nor_does_a_run_of_the_saved_suite(client):
    step = {"type": "tool-call", "name": "pay", "toolName": "charge", "args": {"message": "x"}}
    client.flows.ensure(define_flow(name="payer", steps=[step]))
    suite = define_eval(
        target={"flow": "payer"},
        graders=[contains("ok")],
        cases=[Case("own", tool_mocks=MOCKS)],
        recorded_tool_mode="continue",
        recorded_tool_unmatched_policy="call",
    )
    suite_id = client.evals.ensure(suite).suite_id
    client.evals.suites.add_cases(suite_id, [Case("added")])
    own, added = client.evals.suites.run(suite_id).cases
    assert (own.status, added.status) == ("passed", "errored")
    assert "its suite mocks never runs for real" in added.error
