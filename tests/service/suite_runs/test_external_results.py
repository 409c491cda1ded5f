"""An external run's results are held to its cases' graders, and its client to a sign of life."""

import asyncio
import subprocess
import time
from contextlib import closing

import pytest
from support.project import SCRIPTS
from support.server import wait_until
from support.stored import Blocking, result

from evalgate.client.http import HttpBackend
from evalgate.pipeline import recorder
from evalgate.schema.refusals import Invalid
from evalgate.store import suite_runs
from evalgate.store.database import Store

EXPECT = [
    {"kind": "contains", "value": "hi"},
    {"kind": "latency", "maxMs": 5, "severity": "soft"},
    {"kind": "ai", "criteria": "Is kind."},
]
SOUND = [{"graderIndex": n, "kind": each["kind"], "passed": True} for n, each in enumerate(EXPECT)]
ASSERTION = {"graderIndex": 3, "kind": "assert", "passed": False}


@pytest.fixture
def backend(tmp_path, database_url):
    with Blocking(tmp_path, database_url) as opened:
        yield opened


def start(backend, settings=(), **request):
    cases = [{"name": name, "input": {}, "expect": EXPECT} for name in ("first", "second")]
    suite = {"name": "bot", "target": {"flow": "bot"}, "cases": cases, **dict(settings)}
    return backend.start_run(suiteId=backend.ensure(suite)["suiteId"], **request)["runId"]


def changed(index, **fields):
    return [each | fields if each["graderIndex"] == index else each for each in SOUND]


@pytest.mark.parametrize("request_fields", [{}, {"cases": [{"name": "first"}, {"name": "second"}]}])
def test_outcomes_that_are_not_those_of_the_case_are_refused(backend, request_fields):
    run_id = start(backend, **request_fields)
    for outcomes, path in [
        ([], ""),
        (SOUND[:2], ""),
        ([*SOUND[1:], ASSERTION], ""),
        (changed(0, kind="regex"), "[0].kind"),
        (changed(0, kind="assert"), "[0].kind"),
        ([*SOUND, SOUND[0] | {"graderIndex": 3}], "[3].graderIndex"),
        (changed(0, passed=False, severity="soft"), "[0].severity"),
        ([*SOUND, ASSERTION | {"severity": "soft"}], "[3].severity"),
        (changed(0, passed=False, verdict="insufficient_evidence"), "[0].verdict"),
        (changed(2, verdict="fail"), "[2].passed"),
    ]:
        results = [{"case": "first", "outcomes": SOUND}, {"case": "second", "outcomes": outcomes}]
        with pytest.raises(Invalid) as refused:
            backend.add_results(runId=run_id, results=results)
        assert refused.value.details[0]["path"] == f"results[1].outcomes{path}"
    assert backend.get_run(runId=run_id)["finishedCases"] == 0


def test_sound_results_are_decided_by_the_severities_of_the_case(backend):
    for second, status in [
        ({"outcomes": SOUND}, "passed"),
        ({"outcomes": changed(1, passed=False)}, "passed"),
        ({"outcomes": changed(0, passed=False)}, "failed"),
        ({"outcomes": [*SOUND, ASSERTION]}, "failed"),
        ({"error": "it raised"}, "failed"),
        ({"undecided": "the provider is down"}, "undecided"),
    ]:
        run_id = start(backend)
        results = [{"case": "first", "outcomes": SOUND}, {"case": "second", **second}]
        backend.add_results(runId=run_id, results=results)
        assert backend.finish_run(runId=run_id)["status"] == status, second


def test_a_case_that_is_not_saved_must_give_its_graders(backend):
    with pytest.raises(Invalid, match=r"no case .frist.*first"):
        start(backend, cases=[{"name": "frist"}])
    run_id = start(backend, cases=[{"name": "new", "graders": [{"kind": "ai", "threshold": 1}]}])
    outcome = {"graderIndex": 0, "kind": "ai", "passed": True, "verdict": "fail"}
    backend.add_results(runId=run_id, results=[{"case": "new", "outcomes": [outcome]}])
    assert backend.finish_run(runId=run_id)["passed"]


def test_a_further_repeat_is_no_further_chance(backend):
    run_id = start(backend, {"repeats": 2, "minPasses": 1})
    with pytest.raises(Invalid, match="has 2 repeats"):
        backend.add_results(runId=run_id, results=[{"case": "first", "repeat": 2, "error": "no"}])


def statuses(backend, run_id):
    run = backend.get_run(runId=run_id)
    listed = {
        phase: backend.list_batches(status=phase)["batches"]
        for phase in ("queued", "processing", "unfinished", "completed")
    }
    (phase,) = (phase for phase, batches in listed.items() if batches)
    progress = {
        listed[phase][0]["status"],
        backend.get_results(id=run_id)["status"],
        backend.get_trend(id=run["suiteId"])["runs"][0]["status"],
        backend.get_suite(id=run["suiteId"])["latestRun"]["status"],
    }
    assert progress == {phase}
    shown = {
        backend.history()["runs"][0]["status"],
        backend.get_scores(runId=run_id)["status"],
        backend.list_run_cases(runId=run_id)["status"],
    }
    assert shown == {run["status"]}
    return run["status"], phase


def test_a_silent_run_is_unfinished_everywhere_until_its_client_returns(
    backend, project, database_url
):
    run_id = backend.start("a", "b")
    backend.add_results(runId=run_id, results=[result("a")])
    assert statuses(backend, run_id) == ("running", "processing")

    with closing(Store(project.root, database_url)) as store, store.write(run_id) as connection:
        suite_runs.update_suite_run(connection, run_id, alive_at=time.time() - 55)
    assert statuses(backend, run_id) == ("unfinished", "unfinished")

    backend.add_results(runId=run_id, results=[])
    assert statuses(backend, run_id) == ("running", "processing")
    backend.add_results(runId=run_id, results=[result("b")])
    backend.finish_run(runId=run_id)
    assert statuses(backend, run_id) == ("passed", "completed")


BLOCKING_SUITE = """
import time
from evalgate import contains, define_eval

async def bot():
    time.sleep(600)

suite = define_eval(target=bot, cases=[{"name": "blocks", "expect": [contains("hi")]}])
"""


@pytest.mark.slow
@pytest.mark.parametrize("remote", [False, True], ids=["store", "server"])
def test_a_gate_is_heard_while_its_loop_is_blocked_and_not_once_killed(
    project, serve, monkeypatch, remote
):
    project.write("bot_eval.py", BLOCKING_SUITE)
    server = serve(args=["--no-worker"]) if remote else None
    env = {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key} if server else {}
    command = [SCRIPTS / "evalgate", "run"]
    with (
        Blocking(project.root, server and server.db) as backend,
        subprocess.Popen(command, cwd=project.root, env=project.env | env) as gate,
    ):

        def status():
            return backend.history()["runs"][0]["status"]

        try:
            wait_until(lambda: backend.history()["runs"])
            monkeypatch.setattr(suite_runs, "SILENCE_SECONDS", 1)
            wait_until(lambda: status() == "unfinished")
            # Only a heartbeat can bring it back.
            wait_until(lambda: status() == "running")
        finally:
            gate.kill()
        wait_until(lambda: status() == "unfinished")


@pytest.mark.slow
def test_a_request_that_timed_out_while_its_sender_stood_still_is_sent_again(
    project, serve, monkeypatch
):
    import httpx

    server = serve(args=["--no-worker"])
    with Blocking(project.root, server.db) as stored:
        run_id = stored.start("a")
        stored.add_results(runId=run_id, results=[result("a")])
    monkeypatch.setattr(recorder, "_STALL_SECONDS", 0.5)
    monkeypatch.setattr("evalgate.client.http._TIMEOUT", httpx.Timeout(60, connect=1))

    async def finish_while_blocked():
        async with HttpBackend(server.url, server.key).twin() as backend:
            finishing = asyncio.create_task(recorder.Recorder(backend, run_id).finish(None))
            while not finishing.done() and not connecting.is_set():
                await asyncio.sleep(0)
            time.sleep(1.5)
            await finishing
            return await backend.call("get_run", {"runId": run_id})

    connecting = asyncio.Event()
    create_connection = asyncio.BaseEventLoop.create_connection

    async def connect(*args, **kwargs):
        connecting.set()
        return await create_connection(*args, **kwargs)

    monkeypatch.setattr(asyncio.BaseEventLoop, "create_connection", connect)
    assert asyncio.run(finish_while_blocked())["status"] == "passed"
