"""Runs against a real server: driven by the vendor's own client, and killed halfway."""

import json
from collections import Counter

import pytest
from runtype import RuntypeClient
from support.provider import verdict
from support.server import wait_until

APP = """
import asyncio
from pathlib import Path

from evalgate import flow, tool

@tool
def lookup(text: str):
    return text

@flow("echo")
async def echo(ctx, text):
    with open("started.txt", "a") as log:
        print(text, file=log)
    while text == "hi 250" and not Path("go").exists():
        await asyncio.sleep(0.05)
    return await ctx.step.run("say", lookup, text)
"""
HI = {"kind": "contains", "value": "hi"}


def definition(count, expect):
    cases = [
        {"name": f"hi {n}", "input": {"variables": {"text": f"hi {n}"}}, "expect": expect}
        for n in range(count)
    ]
    return {"name": "echoes", "target": {"flow": "echo"}, "cases": cases}


@pytest.mark.slow
def test_the_vendors_client_drives_every_run_route(serve, provider, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    split = json.dumps({"subChecks": [{"criteria": "It greets."}, {"criteria": "It is short."}]})
    cited = verdict("pass", evidence=[("tool_call", 0)])
    provider.script(lambda call: cited if call.is_judge else split)
    env = provider.env("openai") | {"EVALGATE_JUDGE_MODEL": "openai:gpt-4o-mini"}
    server = serve(apps=["app"], env=env)
    evals = RuntypeClient(api_key=server.key, base_url=server.url).api.evals
    wanted = definition(2, [HI, {"kind": "ai", "criteria": "It greets."}])
    suite_id = evals.ensure_eval_suite_config_as_code_converge(
        name="echoes", definition=wanted
    ).suite_id

    inline = evals.run_eval_suite_synchronously(definition=wanted, strict=True)
    assert (inline.run_id, inline.passed) == (None, True)
    ran = evals.run_eval_suite_synchronously(suite_id=suite_id)
    assert (ran.passed_cases, ran.cases[0].outcomes[1].verdict) == (2, "pass")

    scores = evals.get_persisted_grader_scores_for_an_eval_run(ran.run_id)
    assert scores.cases[0].case_id == evals.get_eval_suite(suite_id).cases[0].id
    score_id = scores.cases[0].outcomes[1].score_id
    for said in (None, "agree"):
        assert evals.review_an_ai_grader_verdict(score_id, verdict=said).human_verdict == said
    saved = evals.get_eval_suite(suite_id)
    assert (saved.judge_agreement.agree, saved.latest_run.run_id) == (1, ran.run_id)

    queued = evals.with_raw_response.run_eval_suite(suite_id, mode="batch")
    run_id = queued.data.run_id
    assert (queued.status_code, queued.data.cases) == (202, [])
    wait_until(lambda: evals.get_persisted_grader_scores_for_an_eval_run(run_id).score == 1)
    results = evals.get_eval_results(run_id)
    assert (results.status, results.processed_records) == ("completed", 2)
    step, whole = results.results_by_record["hi 1"]
    assert (step.step_name, whole.output) == ("say", "hi 1")
    assert whole.tool_calls[0].input_parameters == {"text": "hi 1"}

    page = evals.list_eval_batches(limit="1", eval_suite_id=suite_id, origin="suite")
    assert ([batch["id"] for batch in page.batches], page.has_more) == ([run_id], True)
    assert len(evals.decompose_grader_criteria(criteria="It greets, briefly.").sub_checks) == 2


@pytest.mark.slow
def test_a_killed_server_finishes_its_batch_after_a_restart(serve, database_url, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    server = serve(db=database_url, apps=["app"])
    with server.http() as http:
        ensure = {"name": "echoes", "definition": definition(500, [HI])}
        suite_id = http.post("/v1/eval/ensure", json=ensure).json()["suiteId"]
        queued = http.post(f"/v1/eval/suites/{suite_id}/run", json={})
        assert queued.status_code == 202
        path = f"/v1/eval/runs/{queued.json()['runId']}"
        # All of some chunk but the case that waits.
        wait_until(
            lambda: http.get(path, params={"summary": 1}).json()["finishedCases"] % 100 == 99
        )
        stored = [case["name"] for case in http.get(path).json()["cases"] if case["attempts"]]
    server.kill()
    (tmp_path / "go").touch()
    server.restart()
    with server.http() as http:
        wait_until(lambda: http.get(path, params={"summary": 1}).json()["finishedAt"])
        run = http.get(path).json()
    assert (run["status"], run["passedCases"]) == ("passed", 500)
    assert [len(case["attempts"]) for case in run["cases"]] == [1] * 500
    starts = Counter((tmp_path / "started.txt").read_text().splitlines())
    assert len(stored) < 500
    assert {starts[name] for name in stored} == {1}
