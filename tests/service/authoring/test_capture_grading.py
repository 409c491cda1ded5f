"""What a captured case is graded by, and how far it is replayed."""

import pytest

from evalgate import (
    Case,
    Client,
    Turn,
    called_tool,
    contains,
    define_eval,
    judge,
    judges,
    matches_expected,
    max_tool_calls,
    not_called_tool,
    tool,
    tool_order,
    used_no_tools,
)
from evalgate.schema.refusals import Invalid

ran = []


@tool
def find_order(number):
    return "found"


@tool
def pay_back(number):
    return "paid"


@tool
def call_finance():
    ran.append("call_finance")


def desk(message):
    find_order(7)
    pay_back(7)
    if desk.escalates:
        call_finance()
    return {"reply": "Refunded"} if message == "as JSON" else "Refunded"


@pytest.fixture
def client(project, monkeypatch):
    desk.escalates = False
    monkeypatch.chdir(project.root)
    for name in ("EVALGATE_URL", "EVALGATE_DB"):
        monkeypatch.delenv(name, raising=False)
    with Client() as opened:
        yield opened


def run_of(client, case=None, **settings):
    case = case or Case("a", variables={"message": "Refund"}, expect=[contains("Refunded")])
    suite = define_eval(target=desk, cases=[case], **settings)
    done = client.evals.run_suite(suite)
    return suite, client.evals.ensure(suite)["suiteId"], done["cases"][0]["executionId"]


def test_the_point_and_the_mode_follow_from_the_graders(client):
    _, suite_id, run = run_of(client)
    for graders, fork, mode, passes in [
        ([not_called_tool("pay_back")], 3, "next_step", False),
        ([not_called_tool("find_order")], 1, "next_step", False),
        ([used_no_tools()], 1, "next_step", False),
        ([called_tool("call_finance"), contains("x").soft()], 3, "next_step", False),
        ([called_tool("find_order"), not_called_tool("pay_back")], 1, "continue", False),
        ([tool_order(["find_order", "pay_back"])], 1, "continue", True),
        ([max_tool_calls(1)], 1, "continue", False),
        ([max_tool_calls(2)], 3, "next_step", True),
        ([contains("window")], 3, "continue", False),
        ([judge("It is polite.")], 3, "continue", False),
    ]:
        reply = client.evals.suites.capture(suite_id, run, graders=graders)
        at = reply["case"]["input"]["checkpoint"]["forkMessageIndex"]
        assert (at, reply["mode"], "runPasses" in reply) == (fork, mode, passes), graders
    both = [called_tool("call_finance"), contains("finance")]
    assert client.evals.suites.capture(suite_id, run, graders=both)["unmockedTools"] == [
        "call_finance"
    ]


def test_an_expected_answer_gets_a_grader_and_an_unchecked_case_is_refused(client):
    _, suite_id, run = run_of(client)
    capture = client.evals.suites.capture
    with pytest.raises(Invalid, match="nothing would check"):
        capture(suite_id, run)
    for graders, added in [
        (None, matches_expected().wire),
        ([matches_expected(case_sensitive=True)], None),
        ([judge("It is polite.")], judges.matches_expected().wire),
    ]:
        assert capture(suite_id, run, expected="No", graders=graders).get("addedGrader") == added
    case = Case("b", variables={"message": "as JSON"}, expect=[contains("Refunded")])
    _, suite_id, run = run_of(client, case)
    assert capture(suite_id, run, expected="No")["addedGrader"] == contains("No").wire


def test_a_case_that_goes_further_than_its_suite_runs_no_real_tool(client):
    suite, suite_id, run = run_of(client, recorded_tool_unmatched_policy="call")
    client.evals.suites.capture(suite_id, run, name="kept", expected="Refunded")
    desk.escalates = True
    ran.clear()
    _, kept = client.evals.run_suite(suite)["cases"]
    assert "call_finance was called" in kept["error"]
    assert ran == ["call_finance"]  # By the suite's own case.


def test_a_conversation_keeps_the_graders_of_its_turns(client):
    turns = [Turn("Refund", expect=[matches_expected()], expected="No"), "Thanks"]
    _, suite_id, run = run_of(client, Case("talk", turns=turns))
    own = client.evals.suites.get(suite_id)["cases"][0]
    captured = client.evals.suites.capture(suite_id, run)["case"]
    assert captured["input"]["turns"] == own["input"]["turns"]


def test_turns_keep_their_graders_in_another_suite_of_the_target(client):
    _, _, run = run_of(client, Case("talk", turns=[Turn("Refund", expect=[contains("No")])]))
    _, other, _ = run_of(client, name="other")
    (turn,) = client.evals.suites.capture(other, run)["case"]["input"]["turns"]
    assert turn["expect"] == [{"kind": "contains", "value": "No"}]


def test_the_doubts_about_a_conversation_take_in_its_turns(client):
    turns = [
        Turn("Refund", expect=[called_tool("pay_back")]),
        Turn("Now", expect=[called_tool("call_finance")]),
    ]
    _, suite_id, run = run_of(client, Case("talk", turns=turns))
    whole = client.evals.suites.capture(suite_id, run)
    assert ("runPasses" in whole, whole["unmockedTools"]) == (False, ["call_finance"])
    first = client.evals.suites.capture(suite_id, run, fork_message_index=1)
    assert (first["runPasses"], "unmockedTools" in first) == (True, False)


def test_a_call_that_a_replay_refused_is_not_captured_as_the_tools_error(client):
    mocks = [{"toolName": "find_order", "output": "found"}]
    case = Case("a", variables={"message": "Refund"}, tool_mocks=mocks, expect=[contains("No")])
    _, suite_id, run = run_of(client, case, recorded_tool_mode="continue")
    reply = client.evals.suites.capture(suite_id, run, graders=[contains("No")])
    refused = reply["case"]["input"]["toolMocks"][-1]
    assert (refused["output"], refused["truncated"], reply["replayable"]) == (None, True, False)
