"""Queued runs outlive the processes that work on them."""

import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from sqlalchemy import func, select
from support.server import Daemon, wait_until

from evalgate.store.database import Store
from evalgate.store.tables.runs import runs

pytestmark = pytest.mark.slow

# Cases from 250 on wait for a file, so a batch is certainly under way when it is stopped.
APP = """
import asyncio
from pathlib import Path
from evalgate import flow

@flow("count")
async def count(ctx, n):
    while n >= 250 and not Path("go").exists():
        Path("waiting").touch()
        await asyncio.sleep(0.05)
    return "done"
"""


def queue_batch(server, size):
    expect = [{"kind": "contains", "value": "done"}]
    cases = [
        {"name": f"c{n}", "input": {"variables": {"n": n}}, "expect": expect} for n in range(size)
    ]
    definition = {"name": "count", "target": {"flow": "count"}, "cases": cases}
    with server.http() as http:
        ensured = http.post("/v1/eval/ensure", json={"name": "count", "definition": definition})
        reply = http.post(f"/v1/eval/suites/{ensured.json()['suiteId']}/run")
    assert reply.status_code == 202, reply.text
    return reply.json()["runId"]


def assert_finishes(server, run_id, size):
    with server.http() as http:
        path = f"/v1/eval/runs/{run_id}"
        wait_until(lambda: http.get(path, params={"summary": True}).json()["finishedAt"])
        run = http.get(path).json()
    assert (run["status"], run["passedCases"]) == ("passed", size)
    with closing(Store(server.root, server.db)) as store, store.read() as connection:
        per_case = connection.scalars(select(func.count(runs.c.id)).group_by(runs.c.case_key))
        assert Counter(per_case) == {1: size}


@pytest.mark.parametrize("stop", ["SIGKILL", "SIGTERM"])
def test_a_batch_stopped_halfway_finishes_after_a_restart(database_url, serve, project, stop):
    project.write("app.py", APP)
    server = serve(database_url, ["app"])
    run_id = queue_batch(server, 500)
    wait_until((project.root / "waiting").exists)
    if stop == "SIGTERM":
        assert server.stop() == 0
        assert "Traceback" not in server.output
    server.kill()
    project.write("go", "")
    server.restart()
    assert_finishes(server, run_id, 500)


def test_a_live_worker_takes_over_from_a_dead_one(database_url, serve, project):
    project.write("app.py", APP)
    server = serve(database_url, ["app"], args=["--no-worker"])
    run_id = queue_batch(server, 300)
    first, second = Daemon(project.root, {}), Daemon(project.root, {})
    command = ["worker", "--db", database_url, "--app", "app"]
    try:
        first.launch(command, "Working")
        wait_until((project.root / "waiting").exists)
        second.launch(command, "Working")
        first.kill()
        project.write("go", "")
        assert_finishes(server, run_id, 300)
    finally:
        first.kill()
        second.kill()


def test_a_batch_waits_out_a_database_that_cannot_be_written(serve, project):
    project.write("app.py", APP)
    server = serve(apps=["app"])
    run_id = queue_batch(server, 300)
    wait_until((project.root / "waiting").exists)
    with closing(sqlite3.connect(server.db.removeprefix("sqlite:///"), timeout=60)) as db:
        db.execute("ALTER TABLE outcomes RENAME TO elsewhere")
        project.write("go", "")
        wait_until(lambda: "will be tried again" in server.output)
        db.execute("ALTER TABLE elsewhere RENAME TO outcomes")
    assert_finishes(server, run_id, 300)


def test_a_broken_database_is_503_and_is_named_only_in_the_log(serve):
    server = serve()
    file = server.db.removeprefix("sqlite:///")
    with closing(sqlite3.connect(file)) as db, server.http() as http:
        db.execute("ALTER TABLE api_keys RENAME TO elsewhere")
        reply = http.get("/v1/eval/suites")
    assert reply.status_code == 503
    assert file not in reply.text
    assert file in server.output


def test_an_app_that_does_not_load_is_exit_2(project):
    project.write("app.py", "raise SystemExit(0)")
    done = project.cli("serve", "--port", 0, "--app", "app")
    assert done.code == 2
    assert "app" in done.stderr
    assert "Serving" not in done.stdout
