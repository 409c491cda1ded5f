"""From a stored run to a case, and its replays."""

import json
import re

import pytest
from runtype import RuntypeClient
from support.provider import Say

from evalgate import Client, not_called_tool

TOOLS = """
    from evalgate import *

    def ran(name):
        with open("ran.log", "a") as log:
            log.write(name + " ")

    @tool
    def look_up(order: int) -> str:
        ran("look_up")
        return "delivered"

    @tool
    def refund(order: int) -> str:
        ran("refund")
        return "refunded"
"""
AGENT = """
    from pathlib import Path
    from shop import *

    agent = define_agent(
        name="clerk", model="openai:gpt-4o-mini", system_prompt={prompt!r}, tools=[look_up, refund]
    )
    first = [Case("first", variables={{"message": "Where is order 7?"}})]
    kept = Path("kept.json")
    cases = load_cases("kept.json") if kept.exists() else first
    suite = define_eval(target=agent, graders=[no_error()], cases=cases)
"""
LOOK_UP, REFUND = ("look_up", {"order": 7}), ("refund", {"order": 7})


def clerk(call):
    if not call.tool_results:
        return Say("Checking.", calls=[LOOK_UP])
    if len(call.tool_results) == 1 and "Never refund" not in call.text:
        return Say(calls=[REFUND])
    return f"It was {call.tool_results[-1]}."


@pytest.mark.slow
def test_a_misbehaving_run_becomes_a_gate(project, provider):
    provider.script(clerk)
    project.env |= provider.env("openai")
    project.write("shop.py", TOOLS)
    project.suite(AGENT.format(prompt="Help."))
    log = project.root / "ran.log"
    suite_run = project.gate(stored=True).report["suites"][0]["runId"]
    assert log.read_text() == "look_up refund "
    log.unlink()

    run = re.search(r"execution: (\S+)", project.cli("show", suite_run, "-k", "first").stdout)[1]
    assert re.search(r"3 +refund", project.cli("suites", "preview", run).stdout)
    grader = json.dumps(not_called_tool("refund").wire)
    saved = project.cli(
        "suites", "capture", "agent:clerk", run, "--name=no refund", "--grader", grader
    )
    assert "3 frozen messages and 2 mocks" in saved.stdout, saved.output
    assert project.cli("suites", "export", "agent:clerk", "kept.json").code == 0

    broken = project.gate(stored=True)
    assert (broken.code, broken.statuses) == (1, {"no refund": "failed"}), broken.output
    assert provider.calls[-1].text.count("Where is order 7?") == 1
    project.suite(AGENT.format(prompt="Never refund unasked."))
    fixed = project.gate(stored=True)
    assert (fixed.code, fixed.cases["no refund"]["outputExcerpt"]) == (0, "It was delivered.")
    assert not log.exists()


@pytest.mark.slow
def test_the_vendors_client_previews_captures_and_replays(project, provider, serve):
    provider.script(clerk)
    project.write("shop.py", TOOLS)
    server = serve(apps=["shop"], env=provider.env("openai"), args=["--no-worker"])
    api = RuntypeClient(api_key=server.key, base_url=server.url).api
    config = {"model": "openai:gpt-4o-mini", "tools": {"toolIds": ["look_up", "refund"]}}
    agent = api.agents.ensure_agent_config_as_code_converge(
        name="clerk", definition={"name": "clerk", "config": config}
    )
    evals, http = api.evals, server.http()
    first = {"name": "first", "input": {"variables": {"message": "Where is order 7?"}}}
    suite = evals.create_eval_suite(
        name="s", agent_id=agent.agent_id, graders=[{"kind": "no_error"}], cases=[first]
    )

    def run_suite(**request):
        return http.post(f"/v1/eval/suites/{suite.id}/run", json=request).json()

    run = run_suite()["cases"][0]["executionId"]
    (project.root / "ran.log").unlink()
    evals.delete_eval_case(suite.id, suite.cases[0].id)
    preview = evals.preview_trace_to_eval_capture_for_a_run(run)
    assert [(a.tool_name, a.fork_message_index) for a in preview.actions] == [
        ("look_up", 1),
        ("refund", 3),
    ]
    assert (preview.default_fork_message_index, preview.message_count) == (3, 5)
    saved = evals.capture_an_eval_case_from_a_run(suite.id, execution_id=run)
    case = saved.case
    assert (saved.replayable, case.origin, case.graders) == (True, "saved_from_run", None)
    assert [m["content"] for m in case.input["messages"]] == ["Where is order 7?", "Checking.", ""]

    scores = http.get(f"/v1/eval/runs/{run_suite()['runId']}/scores").json()
    assert scores["cases"][0]["nextStepToolCalls"] == [{"name": "refund", "input": {"order": 7}}]
    assert run_suite(mode="batch")["code"] == "REPLAY_MODE_CASES_UNSUPPORTED_ON_BATCH"
    unexecuted = scores["cases"][0]["executionId"]
    assert not evals.preview_trace_to_eval_capture_for_a_run(unexecuted).replayable

    with Client(server.url, server.key) as client:
        suites = client.evals.suites
        given = case.input
        given["toolMocks"][1]["output"] = "declined"
        suites.update_case(suite.id, case.id, input=given)
        suites.update(suite.id, recorded_tool_mode="continue")
        at = suites.preview_capture(run).actions[0].fork_message_index
        suites.capture(suite.id, run, fork_message_index=at, graders=[not_called_tool("refund")])
    assert [(c["outputExcerpt"], c["passed"]) for c in run_suite()["cases"]] == [
        ("It was declined.", True),
        ("It was refunded.", False),
    ]
    assert not (project.root / "ran.log").exists()

    path = f"/v1/eval/suites/{suite.id}/cases/from-execution"
    for index in (-1, 0, 2, 6):
        assert (
            http.post(path, json={"executionId": run, "forkMessageIndex": index}).status_code == 400
        )
    stranger = server.http(server.make_key("other"))
    assert stranger.get(f"/v1/eval/executions/{run}/capture-preview").status_code == 404
