import re

import pytest
from sqlalchemy import text
from support.stored import Blocking, record, result

from evalgate.schema.results import Outcome, RunResult
from evalgate.schema.run import Run, ToolCall
from evalgate.store.database import Store

pytestmark = pytest.mark.slow


def finished(backend, sent, name="flow:bot", **request):
    run_id = backend.start("a", name=name, **request)
    backend.add_results(runId=run_id, results=[sent])
    backend.finish_run(runId=run_id)
    return run_id


def test_old_runs_go_and_those_in_use_stay(project, database_url):
    project.env["EVALGATE_DB"] = database_url
    with Blocking(project.root, database_url) as backend:
        kept = {"going": backend.start("a"), "pinned": finished(backend, result("a"))}
        suite_id = backend.get_run(runId=kept["going"])["suiteId"]
        kept["scored"] = finished(backend, result("a"))
        backend.score_run(id="last", name="good", value=1)
        verdict = Outcome(0, "ai", "judge()", "gate", True, verdict="pass")
        judged = record(Run(case_name="a"), RunResult([verdict]))
        kept["reviewed"] = finished(
            backend, judged, cases=[{"name": "a", "graders": [{"kind": "ai"}]}]
        )
        backend.review_score(scoreId=f"score_{judged['id'][4:]}_0", verdict="agree")
        called = result("a", tool_calls=[ToolCall("pay", {}, duration_ms=1)], started_at=2e9)
        kept["captured"] = finished(backend, called)
        backend.capture_case(id=suite_id, executionId="last", graders=[{"kind": "no_error"}])
        kept["only"] = finished(backend, result("a"), "flow:other")
        bulk = "".join(f"{hash(str(n)):x}" for n in range(60_000))
        old = [finished(backend, result("a", text=bulk)) for _ in range(3)]
        kept["regraded"] = finished(backend, result("a"))
        kept["newest"] = finished(backend, result("a"), regradeOf=kept["regraded"])
        backend.update_suite(id=suite_id, baselineBatchExecutionId=kept["pinned"])

        def stored():
            return {run["runId"] for run in backend.history()["runs"]}

        every = stored()
        assert project.cli("prune").code == 2
        assert "Would delete 3 suite runs" in project.cli("prune", "--keep", 1, "--dry-run").stdout
        assert "Deleted nothing" in project.cli("prune", "--keep", 1, "--older-than", 1).stdout
        assert stored() == every

        store = Store(project.root, database_url)
        with store.write("age") as connection:
            aged = "UPDATE suite_runs SET started_at = started_at - 2 * 86400 WHERE id = :id"
            connection.execute(text(aged), {"id": old[0]})
        store.close()
        assert project.cli("prune", "--older-than", 1).code == 0
        assert stored() == every - {old[0]}

        done = project.cli("prune", "--keep", 1)
        assert (done.code, stored()) == (0, {*kept.values()}), done.output
        before, after = map(float, re.search(r"from (\S+) to (\S+) MiB", done.stdout).groups())
        assert before - after > 1
        assert len(backend.list_runs()["runs"]) == len(kept) - 1


APP = """
from evalgate import flow

@flow("echo")
async def echo(ctx, n):
    return n
"""


def test_live_runs_eval_sets_and_jobs_go_while_a_server_runs(project, serve, database_url):
    project.write("shop.py", APP)
    server = serve(db=database_url, apps=["shop"])
    remote = {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    program = """
import evalgate
with evalgate.Client() as client:
    found = client.datasets.list()
    dataset = found[0] if found else client.datasets.create("numbers")
    if not found:
        client.datasets.add_item(dataset.id, {"n": 1})
    for n in range(2):
        client.runs.wait(client.workflows.trigger("default", "echo", {"n": n}).run_id)
        client.datasets.run_eval(dataset.id, "echo", wait=True)
    print(len(client.datasets.eval_runs(dataset.id)))
"""
    assert project.cli("-c", program, program="python", env=remote).stdout == "2\n"
    assert project.cli("prune", "--keep", 1, env=remote).code == 2
    done = project.cli("prune", "--keep", 1, "--db", database_url)
    assert re.search(r"Deleted 1 eval set, 1 other run, \d finished jobs", done.stdout), done.output
    again = project.cli("-c", program, program="python", env=remote)
    assert again.stdout == "3\n", again.output


def test_with_no_store_none_is_made(project):
    assert "Deleted nothing" in project.cli("prune", "--keep", 0).stdout
    assert list(project.root.iterdir()) == []
