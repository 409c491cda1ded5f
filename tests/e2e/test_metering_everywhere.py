"""Whatever can call a model keeps to `replay` and `max_cost`, or refuses."""

import asyncio
import json

import mcp
import pytest
from support.dashboard import token_of, visitor
from support.project import SCRIPTS
from support.provider import MODELS
from support.server import Daemon, wait_until

from evalgate import Client
from evalgate.schema.errors import ConfigError
from evalgate.service import operations
from evalgate.service.operation import EXECUTE

pytestmark = pytest.mark.slow

APP = f"""
import os, httpx
from evalgate import *

@flow("asks", triggers=[{{"event": "asked"}}])
async def asks(ctx):
    return (await ctx.step.ai.generate("draft", model={MODELS["openai"]!r}, prompt="Hi")).text

@flow("hides")
async def hides(ctx):
    asked = {{"model": "gpt-4o-mini", "messages": [{{"role": "user", "content": "Hi"}}]}}
    try:
        httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=asked)
    except Exception:
        pass
    return "fine"

@flow("plain")
async def plain(ctx):
    return "fine"

@flow("posts")
async def posts(ctx):
    await ctx.webhook.send("hook", url="http://127.0.0.2:9/hook")

helper = define_agent(name="helper", model={MODELS["openai"]!r}, system_prompt="Be brief.")
asked = [Case(f"c{{n}}", variables={{"message": f"city {{n}}"}}) for n in range(3)]
graders = [contains("Paris")]
suite = define_eval(name="s", target={{"agent": "helper"}}, graders=graders, cases=asked)
"""
ONE_CALL = {"EVALGATE_MAX_COST": "0.0000001", "EVALGATE_CONCURRENCY": "1"}
# Each of these asks a model, and has no recording.
UNRECORDED = [
    ("runs", "trigger", "asks"),
    ("runs", "trigger", "hides"),
    ("runs", "send", "asked"),
    ("datasets", "run", "d", "--flow", "asks"),
    ("suites", "generate", "s"),
    ("suites", "coverage", "s"),
    ("decompose", "Is polite and brief"),
]


@pytest.fixture
def saved(project, provider, monkeypatch):
    """A project with a saved suite, its recordings, and a dataset of three items."""
    provider.script("Paris")
    project.write("desk_eval.py", APP)
    project.env |= provider.env("openai")
    assert project.cli("agents", "ensure").code == 0
    assert project.gate("--record", "tapes", stored=True).code == 0
    monkeypatch.chdir(project.root)
    with Client() as client:
        dataset = client.datasets.create("d")
        for _ in range(3):
            client.datasets.add_item(dataset.id, {})
    provider.calls.clear()
    return project


def test_a_replay_serves_a_saved_suite_and_refuses_all_else(saved, provider):
    base = json.loads(saved.cli("runs", "trigger", "asks", "--json").stdout)["id"]
    provider.calls.clear()
    saved.write("pyproject.toml", '[tool.evalgate]\nreplay = "tapes"\n')
    del saved.env["OPENAI_API_KEY"]
    for mode in ("sync", "batch"):
        done = saved.cli("suites", "run", "s", "--mode", mode)
        assert done.code == 0, done.output
        assert "replayed" in done.output, done.output
    assert saved.cli("runs", "trigger", "plain").code == 0
    for command in (*UNRECORDED, ("runs", "fork", base, "--step", "draft", "--prompt", "Bye")):
        done = saved.cli(*command)
        assert done.code == 2, (command, done.output)
        assert "EVALGATE_REPLAY=off" in done.output, (command, done.output)
    assert not provider.calls
    done = saved.cli("runs", "trigger", "posts")
    assert done.code == 2, done.output
    assert "allow_hosts" in done.output, done.output

    live = provider.env("openai") | {"EVALGATE_REPLAY": "off"}
    assert saved.cli("runs", "trigger", "asks", env=live).code == 0
    assert len(provider.calls) == 1


def test_a_budget_stops_suites_and_datasets(saved, provider):
    for command in (
        ("suites", "run", "s"),
        ("suites", "run", "s", "--mode", "batch"),
        ("datasets", "run", "d", "--flow", "asks"),
        ("datasets", "run", "d", "--flow", "hides"),
    ):
        provider.calls.clear()
        done = saved.cli(*command, env=ONE_CALL)
        assert (done.code, len(provider.calls)) == (3, 1), (command, done.output)
        assert "is spent" in done.output


PROGRAM = """
import desk_eval, evalgate
from evalgate.schema.errors import EvalgateError

with evalgate.Client(apps=["desk_eval"]) as client:
    suite_id = client.evals.ensure(desk_eval.suite).suite_id
    print(client.workflows.trigger("default", "asks").run_id)
    assert not client.evals.run_suite(desk_eval.suite).passed_cases
    assert not client.evals.run_suite(suite_id=suite_id).passed_cases
    try:
        client.evals.decompose_criteria("Is polite and brief")
    except EvalgateError as error:
        print(error)
"""


def test_one_budget_spans_a_clients_calls(saved, provider):
    done = saved.cli("-c", PROGRAM, program="python", env=ONE_CALL)
    assert done.code == 0, done.output
    assert "is spent" in done.stdout, done.output
    assert len(provider.calls) == 1


def test_a_server_is_not_asked_to_spend_and_keeps_to_its_own_budget(
    saved, provider, serve, monkeypatch
):
    server = serve(apps=["desk_eval"], env=provider.env("openai") | ONE_CALL)
    assert "EVALGATE_MAX_COST=off" in server.output
    address = {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    for command in (("agents", "ensure"), ("ensure",)):
        assert saved.cli(*command, env=address | ONE_CALL).code == 0

    monkeypatch.setenv("EVALGATE_MAX_COST", "5")
    with Client(server.url, server.key) as client:
        suite_id = client.evals.suites.list().suites[0].id
        assert client.evals.suites.get_coverage(suite_id, cached=True).inventory_degraded
        for spend in (
            lambda: client.evals.suites.run(suite_id),
            lambda: client.evals.run_suite(suite_id=suite_id),
            lambda: client.evals.suites.generate_cases(suite_id),
            lambda: client.evals.suites.get_coverage(suite_id),
            lambda: client.evals.decompose_criteria("Is polite"),
            lambda: client.workflows.trigger("default", "asks"),
            lambda: client.events.send("asked"),
            lambda: client.runs.fork("run_1", "draft", prompt="Bye"),
            lambda: client.datasets.run_eval("d", "asks"),
        ):
            with pytest.raises(ConfigError, match="EVALGATE_MAX_COST=off"):
                spend()
    assert not provider.calls

    for calls, mode in enumerate(("sync", "batch"), 1):
        done = saved.cli("suites", "run", "s", "--mode", mode, env=address)
        assert (done.code, len(provider.calls)) == (3, calls), done.output


# The setting, what a stopped run says, and the calls that three runs of one job may make.
LIMITS = pytest.mark.parametrize(
    ("env", "said", "calls"),
    [(ONE_CALL, "is spent", 1), ({"EVALGATE_REPLAY": "tapes"}, "EVALGATE_REPLAY=off", 0)],
    ids=["budget", "replay"],
)
SCORER = """
from desk_eval import *

@flow("grades", triggers=[{"event": RUN_FINISHED, "if": "event.data.workflow == 'helper'"}])
async def grades(ctx):
    await ctx.step.ai.generate("grade", model="openai:gpt-4o-mini", prompt="Grade it")

del suite
"""


@LIMITS
def test_the_mcp_server_keeps_to_the_settings(saved, provider, env, said, calls):
    async def ask():
        command = mcp.StdioServerParameters(
            command=str(SCRIPTS / "evalgate"), args=["mcp"], cwd=saved.root, env=saved.env | env
        )
        async with mcp.Client(command, read_timeout_seconds=90) as client:
            for flow in ("asks", "hides"):
                await client.call_tool("run_eval", {"datasetId": "d", "workflow": flow})
            runs = (await client.call_tool("list_runs", {"workflow": "hides"})).structured_content
            return await client.call_tool("get_run", {"runId": runs["runs"][0]["id"]})

    assert said in asyncio.run(ask()).content[0].text
    assert len(provider.calls) == calls


@LIMITS
def test_a_worker_keeps_to_its_own_settings(saved, provider, serve, env, said, calls):
    db = f"sqlite:///{saved.root / 'queue.db'}"
    server = serve(db, ["desk_eval"], provider.env("openai"), ["--no-worker"])
    worker = Daemon(saved.root, saved.env | env)
    try:
        worker.launch(["worker", "--db", db, "--app", "desk_eval"], "Working on")
        with Client(server.url, server.key) as client:
            dataset = client.datasets.create("d")
            for _ in range(3):
                client.datasets.add_item(dataset.id, {})
        address = {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
        done = saved.cli("datasets", "run", "d", "--flow", "asks", env=address)
    finally:
        worker.kill()
    assert said in done.output
    assert len(provider.calls) == calls


def test_a_fork_from_the_dashboard_is_offline_in_a_replay(saved, provider):
    base = json.loads(saved.cli("runs", "trigger", "asks", "--json").stdout)["id"]
    provider.calls.clear()
    view = Daemon(saved.root, saved.env | {"EVALGATE_REPLAY": "tapes"})
    try:
        link = view.launch(["view", "--app", "desk_eval"], r"(http://[\d.:]+)(/\S+)\s")
        with visitor(link[1]) as browser:
            browser.get(link[2])
            form = {"token": token_of(browser), "step": "draft", "prompt": "Bye"}
            fork = browser.post(f"/runs/{base}/fork", data=form).headers["location"].split("=")[1]
            wait_until(lambda: "EVALGATE_REPLAY=off" in browser.get(f"/runs/{fork}").text, 30)
    finally:
        view.kill()
    assert not provider.calls


@LIMITS
def test_deferred_scorers_keep_to_the_gates_settings(saved, provider, env, said, calls):
    saved.write("scorer.py", SCORER)
    done = saved.cli("run", "--app", "scorer", "-k", "c0", env=env)
    assert (done.code, len(provider.calls)) == (0, calls), done.output
    assert said in done.output


def test_reading_needs_no_recordings(project):
    project.write("pyproject.toml", '[tool.evalgate]\nreplay = "absent"\nmax_cost = 1\n')
    for group in ("suites", "runs"):
        done = project.cli(group, "list")
        assert done.code == 0, done.output


def test_every_operation_that_starts_a_flow_is_listed():
    executing = {name for name, each in operations.OPERATIONS.items() if each.scopes == EXECUTE}
    assert executing - {"cancel_run"} == set(operations.START_FLOWS)
