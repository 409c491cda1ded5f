"""A fork is served its base's tool results, and reaches a real tool only when it is allowed to."""

import asyncio
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest
from mcp import Client, StdioServerParameters
from support.project import SCRIPTS
from support.provider import Say

from evalgate import define_agent, define_flow, flow, tool
from evalgate.llm.observing import observing_models
from evalgate.schema.refusals import Invalid
from evalgate.schema.secrets import learn_secrets

SECRET = "hush-hush-hush-42"


@pytest.fixture(autouse=True)
def model(provider, monkeypatch):
    provider.script(lambda call: call.model)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.env("openai")["OPENAI_BASE_URL"])
    return provider


@dataclass
class Ticket:
    number: int


class Desk:
    """A flow that files a ticket before, between and after those that its model's name lists."""

    def __init__(self):
        self.filed, self.pause = [], None

        @tool
        def file_ticket(title) -> Ticket:
            self.filed.append(title)
            return Ticket(len(self.filed))

        def number(title):
            return file_ticket(title).number

        @flow("desk")
        async def desk(ctx):
            numbers = [number("outside"), await ctx.step.run("open", number, "a")]
            reply = await ctx.step.ai.generate("write", model="openai:a", prompt="Hi")
            for title in reply.text.split("-"):
                numbers.append(await ctx.step.run("file", number, title))
                if self.pause:
                    await self.pause()
            return [*numbers, await asyncio.to_thread(number, "last")]

        self.flow = desk


def fork(here, base, model, **more):
    return here.call("fork_run", id=base["id"], step="write", model=f"openai:{model}", **more)


def test_a_repeated_call_is_served_and_a_new_one_runs_only_when_allowed(host):
    desk = Desk()
    here = host(desk.flow)
    base = here.trigger("desk")
    assert fork(here, base, "a")["result"] == base["result"] == [1, 2, 3, 4]
    for model, named in (("b", '"b"}: its base has no result'), ("a-a", "only 2 times")):
        message = fork(here, base, model)["error"]["message"]
        assert all(part in message for part in ("file_ticket", named, "--real-tools", "realTools"))
    with pytest.raises(Invalid, match="realTools"):
        fork(here, base, "b", realTools="no")
    assert len(desk.filed) == 4
    allowed = fork(here, base, "b-a", realTools=True)
    assert (allowed["result"], allowed["fork"]["realTools"]) == ([1, 2, 5, 3, 4], True)
    assert desk.filed[4:] == ["b"]


def test_a_fork_of_a_fork_inherits_results_and_no_permission(host):
    desk = Desk()
    here = host(desk.flow)
    refused = fork(here, here.trigger("desk"), "b")
    assert "held back" in fork(here, refused, "b")["error"]["message"]
    allowed = fork(here, refused, "b", realTools=True)
    assert allowed["result"] == fork(here, allowed, "b")["result"] == [1, 2, 5, 4]
    assert "held back" in fork(here, allowed, "c")["error"]["message"]
    assert desk.filed[4:] == ["b"]


@pytest.mark.parametrize("allowed", [False, True])
def test_a_recovered_fork_goes_on_counting(host, allowed):
    desk = Desk()
    base = host(desk.flow).trigger("desk")
    worker = host(desk.flow, held=True)
    started = fork(worker, base, "a-a", realTools=allowed)

    async def die_after_the_first_ticket():
        paused = asyncio.Event()

        async def pause():
            paused.set()
            await asyncio.Event().wait()

        desk.pause = pause
        working = asyncio.create_task(worker.work())
        await paused.wait()
        working.cancel()
        await asyncio.wait([working])
        desk.pause = None

    worker.wait(die_after_the_first_ticket())
    worker.wait(worker.work())
    ended = worker.call("get_flow_run", id=started["id"])
    assert ended["attempt"] == started["attempt"] + 1
    if allowed:
        assert (ended["result"], desk.filed[4:]) == ([1, 2, 3, 5, 4], ["a"])
    else:
        assert "only 2 times" in ended["error"]["message"]
        assert len(desk.filed) == 4


def test_a_failure_is_raised_again_and_a_refusal_cannot_be_swallowed(host):
    asked = []

    @tool
    async def find(name):
        asked.append(name)
        raise KeyError(name)

    @flow("search")
    async def search(ctx):
        reply = await ctx.step.ai.generate("write", model="openai:a", prompt="Hi")
        try:
            await find(reply.text)
        except KeyError as error:
            return f"no {error}"
        except Exception:
            return "hidden"

    here = host(search)
    base = here.trigger("search")
    assert fork(here, base, "a")["result"] == base["result"] == "no 'a'"
    assert "held back find" in fork(here, base, "b")["error"]["message"]
    assert asked == ["a"]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (object, "an object"),
        (lambda: iter("ab"), "a stream"),
        (lambda: SECRET, "masked"),
    ],
)
def test_a_result_that_was_not_stored_whole_is_not_served(host, monkeypatch, make, cause):
    monkeypatch.setenv("DESK_TOKEN", SECRET)
    learn_secrets()

    @tool
    def fetch():
        return make()

    @flow("use")
    async def use(ctx):
        await ctx.step.ai.generate("write", model="openai:a", prompt="Hi")
        fetch()

    here = host(use)
    base = here.trigger("use")
    assert cause in fork(here, base, "b")["error"]["message"]
    assert fork(here, base, "b", realTools=True)["status"] == "succeeded"


def test_an_agent_in_a_declared_flow_is_held_back_too(host, model):
    filed = []

    @tool
    def file_ticket(title: str):
        filed.append(title)
        return len(filed)

    def reply(call):
        asks = Say(calls=[("file_ticket", {"title": call.model[0]})])
        return "Filed" if call.tool_results else asks

    model.script(reply)
    agent = define_agent(name="write", model="openai:a", system_prompt="Help.", tools=[file_ticket])
    step = {"type": "execute-agent", "name": "help", "config": {"agentId": agent}}
    here = host(define_flow(name="desk", steps=[step]), agent)
    base = here.trigger("desk", {"message": "Hi"})
    assert fork(here, base, "another")["result"] == "Filed"
    assert "held back file_ticket" in fork(here, base, "b")["error"]["message"]
    assert fork(here, base, "c", realTools=True)["result"] == "Filed"
    assert filed == ["a", "c"]


@pytest.mark.slow
def test_a_call_that_the_apps_own_model_asks_for(host, model):
    filed = []

    @tool
    def file_ticket(number):
        filed.append(number)

    @flow("desk")
    async def desk(ctx):
        from openai import AsyncOpenAI

        name = (await ctx.step.ai.generate("write", model="openai:a", prompt="Hi")).text
        async with AsyncOpenAI(api_key="made-up") as client:
            messages = [{"role": "user", "content": name}]
            reply = await client.chat.completions.create(model="own", messages=messages)
        asked = reply.choices[0].message.tool_calls[0].function
        known = {"file_ticket": file_ticket, "plain": filed.append}
        known[asked.name](int(json.loads(asked.arguments)["number"]))

    def reply(call):
        name = "plain" if call.text == "b" else "file_ticket"
        return Say(calls=[(name, {"number": "7"})]) if call.model == "own" else call.model

    model.script(reply)
    here = host(desk)
    with observing_models():
        base = here.trigger("desk")
        assert fork(here, base, "a")["status"] == "succeeded"
        assert "--real-tools" in fork(here, base, "b")["error"]["message"]
        assert filed == [7]
        assert fork(here, base, "b", realTools=True)["status"] == "succeeded"


APP = """
from evalgate import flow, tool

@tool
def file_ticket(title):
    with open("tickets", "a") as tickets:
        tickets.write(title)

@flow("desk")
async def desk(ctx):
    file_ticket((await ctx.step.ai.generate("write", model="openai:a", prompt="Hi")).text)
"""
SCRIPT = """
import sys
from evalgate import Client

with Client(apps=["app"]) as client:
    assert client.runs.fork(sys.argv[1], "write", model="openai:x").status == "failed"
    client.runs.fork(sys.argv[1], "write", model="openai:c", real_tools=True)
"""


@pytest.mark.slow
def test_the_command_the_client_and_mcp_take_the_permission(project, model):
    project.write("app.py", APP)
    env = model.env("openai")
    started = project.cli("runs", "trigger", "desk", "--app", "app", "--json", env=env)
    base = json.loads(started.stdout)["id"]
    command = ("runs", "fork", base, "--step", "write", "--app", "app", "--model")
    refused = project.cli(*command, "openai:x", env=env)
    assert refused.code == 1
    assert "--real-tools" in refused.output
    assert project.cli(*command, "openai:b", "--real-tools", env=env).code == 0
    script = [sys.executable, "-c", SCRIPT, base]
    subprocess.run(script, cwd=project.root, env=os.environ | env, check=True)

    async def ask():
        server = StdioServerParameters(
            command=str(SCRIPTS / "evalgate"),
            args=["mcp", "--app", "app"],
            cwd=project.root,
            env=env,
        )
        async with Client(server) as client:
            for more in ({"model": "openai:x"}, {"model": "openai:d", "realTools": True}):
                await client.call_tool("fork_compare", {"runId": base, "step": "write"} | more)

    asyncio.run(ask())
    assert (project.root / "tickets").read_text() == "abcd"


WORKERS = """
import multiprocessing, threading
from evalgate import flow, tool

@tool
def file_ticket():
    open("ticket", "w").close()

@flow("desk")
async def desk(ctx):
    kind = (await ctx.step.ai.generate("write", model="openai:none", prompt="Hi")).text
    kinds = {"thread": threading.Thread, "process": multiprocessing.get_context("spawn").Process}
    if kind in kinds:
        worker = kinds[kind](target=file_ticket)
        worker.start()
        worker.join()
"""


@pytest.mark.slow
def test_a_forks_threads_and_processes_are_held_back(project, model):
    project.write("app.py", WORKERS)
    env = model.env("openai")
    started = project.cli("runs", "trigger", "desk", "--app", "app", "--json", env=env)
    command = ("runs", "fork", json.loads(started.stdout)["id"], "--step", "write", "--app", "app")
    for kind in ("thread", "process"):
        refused = project.cli(*command, "--model", f"openai:{kind}", "--json", env=env)
        message = json.loads(refused.stdout)["error"]["message"]
        assert "file_ticket" in message
        assert "--real-tools" in message
    assert not (project.root / "ticket").exists()
