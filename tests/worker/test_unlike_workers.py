"""Real workers that differ in their apps, and apps that use DBOS themselves."""

import json
import sqlite3
from contextlib import closing

import pytest
from support.server import Daemon, wait_until

pytestmark = pytest.mark.slow

SHOP = """
from evalgate import flow

@flow("answer")
async def answer(ctx, n=0):
    return n

@flow("follow", triggers=[{"event": "answered"}])
async def follow(ctx):
    return "heard"
"""
GRADING = """
from evalgate import RUN_FINISHED, flow

@flow("grade", triggers=[{"event": RUN_FINISHED, "if": "event.data.workflow == 'answer'"}])
async def grade(ctx, runId):
    await ctx.score("seen", 1, run_id=runId)

@flow("tell")
async def tell(ctx):
    await ctx.step.emit("tell", event="answered")
"""


@pytest.fixture
def work(project):
    started = []

    def start(server, *apps):
        started.append(Daemon(project.root, None))
        flags = [f"--app={app}" for app in apps]
        started[-1].launch(["worker", "--db", server.db, *flags], "Working")
        return started[-1]

    yield start
    for worker in started:
        worker.kill()


def ended(http, workflow, count):
    def look():
        runs = http.get("/v1/runs", params={"workflow": workflow, "limit": 1000}).json()
        done = all(run["status"] in ("succeeded", "failed") for run in runs)
        return len(runs) >= count and done and runs

    return wait_until(look)


def trigger(http, name):
    return http.post(f"/v1/workflows/default/{name}/trigger", json={}).raise_for_status().json()


def test_each_job_goes_to_a_worker_that_has_its_code(project, serve, work, database_url):
    project.write("shop.py", SHOP)
    project.write("grading.py", GRADING)
    server = serve(database_url, ["shop", "grading"], args=["--no-worker"])
    work(server)
    work(server, "grading")
    with server.http() as http:
        # These wait for a worker that has the flow to start.
        for _ in range(10):
            trigger(http, "answer")
        shop = work(server, "shop")
        for _ in range(10):
            trigger(http, "answer")
            trigger(http, "tell")
        http.post("/v1/datasets", json={"name": "numbers"})
        items = [{"input": {"n": n}} for n in range(40)]
        http.post("/v1/datasets/numbers/items/bulk", json={"items": items})
        http.post("/v1/datasets/numbers/eval", json={"workflow": "answer"})
        cases = [{"name": "a", "input": {}, "expect": [{"kind": "no_error"}]}]
        suite = {"name": "answers", "target": {"flow": "answer"}, "cases": cases}
        ensured = http.post("/v1/eval/ensure", json={"name": "answers", "definition": suite}).json()

        def batch():
            request = {"suiteId": ensured["suiteId"], "mode": "batch"}
            return "/v1/eval/runs/" + http.post("/v1/eval/run", json=request).json()["runId"]

        def outcome(path):
            return wait_until(lambda: (run := http.get(path).json())["finishedAt"] and run)

        assert [outcome(path)["status"] for path in [batch() for _ in range(4)]] == ["passed"] * 4
        for workflow, count in (("answer", 64), ("grade", 64), ("follow", 10)):
            assert [run["status"] for run in ended(http, workflow, count)] == ["succeeded"] * count

        shop.kill()
        orphan, orphan_batch = trigger(http, "answer")["runId"], batch()
        assert "no flow is named" in outcome(orphan_batch)["problem"]["message"]
        ended(http, "answer", 65)
        assert "--app" in http.get(f"/v1/runs/{orphan}").json()["error"]["message"]


OWN_DBOS = """
from dbos import DBOS
from evalgate import flow

def connect():
    DBOS(config={"name": "shop", "system_database_url": "sqlite:///theirs.db"})
    DBOS.launch()

@flow("plain")
async def plain(ctx):
    return "done"

@flow("lazy")
async def lazy(ctx):
    connect()

@flow("afresh")
async def afresh(ctx):
    DBOS.destroy()
    connect()
"""


def test_an_app_with_its_own_dbos_is_refused_by_a_worker_and_runs_without_one(project):
    project.write("shop.py", OWN_DBOS + "connect()\n")
    for command in (["worker"], ["serve", "--port", "0", "--no-worker"]):
        refused = project.cli(*command, "--app", "shop")
        assert (refused.code, "DBOSClient" in refused.output) == (2, True), refused.output
    done = project.cli("runs", "trigger", "plain", "--app", "shop", "--json")
    assert json.loads(done.stdout)["result"] == "done"
    with closing(sqlite3.connect(project.root / "theirs.db")) as theirs:
        assert theirs.execute("SELECT name FROM workflow_status").fetchall() == []


def test_a_flow_cannot_take_the_queue_to_its_own_database(project, serve):
    project.write("shop.py", OWN_DBOS)
    server = serve(apps=["shop"])
    with server.http() as http:
        for name in ("lazy", "afresh"):
            trigger(http, name)
            assert "DBOSClient" in ended(http, name, 1)[0]["error"]["message"]
        trigger(http, "plain")
        assert ended(http, "plain", 1)[0]["status"] == "succeeded"
    assert server.stop() == 0
    assert not (project.root / "theirs.db").exists()
