"""`evalgate runs` and `evalgate datasets`."""

import json
import re

import pytest
from support.provider import Fail

pytestmark = pytest.mark.slow


def said(project, *args, code=0):
    done = project.cli(*args)
    assert done.code == code, done.output
    return done.output if code == 2 else done.stdout


def data(project, *args, code=0):
    return json.loads(said(project, *args, "--json", code=code))


def test_runs(place):
    run = data(place, "runs", "trigger", "answer", "--input", '{"q": "sum"}')["id"]
    assert "KeyError" in said(place, "runs", "send", "asked", "--data", '{"q": "x"}', code=1)
    assert "mood = -0.5" in said(place, "runs", "score", run, "mood", "-0.5")
    assert re.search(r"(?s)draft.*mood +-0.5 +human", said(place, "runs", "show", run))
    assert len(data(place, "runs", "scores", run)) == 2
    fork = data(place, "runs", "fork", run, "--step", "draft", "--prompt", "Another")["id"]
    compared = said(place, "runs", "compare", run, fork)
    assert re.search(r"(?s)draft +changed.*length +1 +4 +\+3", compared)
    listed = said(place, "runs", "list", "--score", "mood", "--max-score", "0")
    assert run in listed
    assert fork not in listed


def test_datasets(place):
    place.write("cases.csv", "q,expected\nsum,4\ncity,Paris\n")
    said(place, "datasets", "create", "qa")
    assert "added 2 items" in said(place, "datasets", "import", "qa", "cases.csv")
    assert re.search(r"match +0.5 +2", said(place, "datasets", "run", "qa", "--flow", "answer"))
    said(place, "datasets", "add", "qa", "--input", '{"q": "unknown"}')
    assert "--status failed" in said(place, "datasets", "run", "qa", "--flow", "answer", code=1)
    assert re.search(r"match +0.5 +0.5 +\+0", said(place, "datasets", "compare", "qa"))
    assert "1 failed" in said(place, "datasets", "sets", "qa")
    assert "Paris" in said(place, "datasets", "show", "qa")
    assert re.search(r"qa +3", said(place, "datasets", "list"))


@pytest.mark.parametrize(("status", "code"), [(503, 3), (401, 2)])
def test_a_providers_trouble_is_not_the_flows_failure(place, provider, status, code):
    provider.script(lambda call: Fail(status, headers={"retry-after": "100"}))
    run = place.cli("runs", "trigger", "answer", "--input", '{"q": "sum"}', "--json")
    assert run.code == code, run.output
    said(place, "runs", "wait", json.loads(run.stdout)["id"], code=code)
    said(place, "datasets", "create", "qa")
    said(place, "datasets", "add", "qa", "--input", '{"q": "sum"}')
    assert str(status) in said(place, "datasets", "run", "qa", "--flow", "answer", code=code)
    said(place, "datasets", "add", "qa", "--input", '{"q": "unknown"}')
    mixed = said(place, "datasets", "run", "qa", "--flow", "answer", code=2 if code == 2 else 1)
    assert "KeyError" in mixed


def test_a_run_that_no_worker_takes(project, serve):
    project.write("idle.py", "from evalgate import flow\n@flow('idle')\nasync def idle(ctx): ...")
    server = serve(apps=["idle"], args=["--no-worker"])
    project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    run = data(project, "runs", "trigger", "idle", "--no-wait")["id"]
    waited = project.cli("runs", "wait", run, "--timeout", "0")
    assert waited.code == 3
    assert "still queued" in waited.stderr
    assert "cancelled" in said(project, "runs", "cancel", run)
    assert "cancelled" in said(project, "runs", "wait", run, code=3)
    assert "evalgate serve" in said(project, "runs", "trigger", "idle", "--app", "idle", code=2)
