"""Real workers, killed with SIGKILL."""

import time
from collections import Counter

import pytest
from sqlalchemy import create_engine, text
from support.databases import fresh_database
from support.server import Daemon, wait_until

pytestmark = pytest.mark.slow

ITEMS = 1000
DATASET_APP = """
import asyncio, os
from evalgate import RUN_FINISHED, flow

def note(file, line):
    with open(file, "a") as log:
        log.write(f"{line} {os.getpid()}\\n")

@flow("answer")
async def answer(ctx, n):
    await ctx.step.run("first", note, "first", n)
    await ctx.score("inline", n)
    note("second", n)
    await ctx.step.run("second", asyncio.sleep, 600 if os.environ.get("DOOMED") else 0.05)
    await ctx.webhook.send("tell", url=os.environ["HOOK"], data=n)
    return n

@flow("grade", triggers=[{"event": RUN_FINISHED, "if": "event.data.workflow == 'answer'"}])
async def grade(ctx, runId, output):
    await ctx.score("deferred", output, run_id=runId)
    await ctx.webhook.send("tell", url=os.environ["HOOK"], data=output)
"""


def notes(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def test_three_workers_finish_a_dataset_though_one_is_killed(project, serve, receiver, tmp_path):
    project.write("app.py", DATASET_APP)
    env = {"HOOK": receiver.url}
    workers = [Daemon(project.root, env | extra) for extra in ({"DOOMED": "1"}, {}, {})]
    doomed = workers[0]
    with fresh_database("postgresql", tmp_path) as url:
        engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))

        def rows(query):
            with engine.connect() as connection:
                return [tuple(row) for row in connection.execute(text(query))]

        def noted_by_doomed():
            return {n for n, pid in notes(tmp_path / "second") if pid == doomed.process.pid}

        server = serve(url, ["app"], env, ["--no-worker"])
        try:
            for worker in workers:
                worker.launch(["worker", "--db", url, "--app", "app"], "Working")
            with server.http() as http:
                dataset = http.post("/v1/datasets", json={"name": "numbers"}).json()["id"]
                items = [{"input": {"n": n}} for n in range(ITEMS)]
                http.post(f"/v1/datasets/{dataset}/items/bulk", json={"items": items})
                started = http.post(f"/v1/datasets/{dataset}/eval", json={"workflow": "answer"})
                assert len(started.json()["runIds"]) == ITEMS
            wait_until(noted_by_doomed)
            doomed.kill()
            killed = time.monotonic()
            wait_until(lambda: rows("SELECT id FROM runs WHERE attempt > 1"))
            assert time.monotonic() - killed < 15
            succeeded = "SELECT count(*) FROM runs WHERE status = 'succeeded'"
            wait_until(lambda: rows(succeeded) == [(2 * ITEMS,)], 240)
            assert rows("SELECT count(*) FROM runs") == [(2 * ITEMS,)]
            assert sorted(rows("SELECT name, value FROM scores")) == [
                (name, n) for name in ("deferred", "inline") for n in range(ITEMS)
            ]
            assert (rows("SELECT id FROM outbox"), receiver.received) == ([], [])
            firsts = notes(tmp_path / "first")
            executions = Counter(n for n, _ in firsts)
            assert {executions[n] for n in noted_by_doomed()} == {1}
            assert len({pid for _, pid in firsts}) == 3
        finally:
            for daemon in (*workers, server):
                daemon.kill()
            engine.dispose()


BRANCHES_APP = """
import asyncio, os
from evalgate import flow

async def work(name):
    with open("executed", "a") as log:
        log.write(name + "\\n")
    while name == "slow-2" and not os.path.exists("go"):
        await asyncio.sleep(0.05)
    return name

@flow("branches")
async def branches(ctx):
    async def branch(side, pause):
        await asyncio.sleep(pause)
        return [await ctx.step.run(f"{side}-{n}", work, f"{side}-{n}") for n in (1, 2, 3)]

    # The branches take their turns in the other order once recovered.
    late = 0.3 if os.path.exists("go") else 0
    return await asyncio.gather(branch("slow", 0.3 - late), branch("fast", late))
"""


def test_gathered_branches_recover_with_each_result_in_its_place(project, serve, database_url):
    project.write("app.py", BRANCHES_APP)
    server, executed = serve(database_url, ["app"]), project.root / "executed"
    with server.http() as http:
        run = "/v1/runs/" + http.post("/v1/workflows/default/branches/trigger").json()["runId"]
        wait_until(lambda: len(http.get(f"{run}/steps").json()) == 4)
        wait_until(lambda: "slow-2" in executed.read_text())
    server.kill()
    project.write("go", "")
    server.start()
    with server.http() as http:
        wait_until(lambda: http.get(run).json()["status"] != "running")
        expected = [[f"{side}-{n}" for n in (1, 2, 3)] for side in ("slow", "fast")]
        assert http.get(run).json()["result"] == expected
    assert sorted(executed.read_text().split()) == sorted([*expected[0], *expected[1], "slow-2"])
