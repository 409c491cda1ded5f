"""What follows a finished run: its deferred scorers, and its forks."""

import asyncio
import json

import pytest

from evalgate import RUN_FINISHED, Case, define_agent, define_eval, flow, no_error, tool
from evalgate.schema.refusals import Conflict, Invalid
from evalgate.service.runs import events


@flow("draft")
async def draft(ctx, fail=False):
    assert not fail, "as asked"
    return {"text": "hello"}


@flow("grade", triggers=[{"event": RUN_FINISHED, "if": "event.data.workflow == 'draft'"}])
async def grade(ctx):
    await ctx.score("ok", ctx.event.data["status"] == "succeeded", run_id=ctx.event.data["runId"])


def test_a_scorer_is_told_how_a_run_ended_and_is_stamped_on_its_score(host):
    here = host(draft, grade)
    good, bad = here.trigger("draft"), here.trigger("draft", {"fail": True})
    for run, value in ((good, 1), (bad, 0)):
        (score,) = here.call("list_scores", id=run["id"])
        assert (score["value"], score["scorer"]) == (value, "grade")
    of_bad, of_good = (run["input"] for run in here.runs("grade"))
    assert "as asked" in of_bad["error"]["message"]
    assert of_good == {
        "runId": good["id"],
        "workflow": "draft",
        "app": "default",
        "status": "succeeded",
        "output": {"text": "hello"},
    }


def test_a_run_of_another_account_cannot_be_scored(host):
    here = host(draft, grade)
    theirs = here.trigger("draft", account="other")["id"]
    run = here.trigger("grade", {"runId": theirs, "status": "failed"})
    assert "no run has the id" in run["error"]["message"]


def test_a_scorer_that_feeds_itself_stops_at_depth_five(host):
    @flow("loop", triggers=[{"event": RUN_FINISHED, "if": "event.data.app == 'default'"}])
    async def loop(ctx):
        return "again"

    here = host(draft, loop)
    here.trigger("draft")
    assert len(here.runs("loop")) == 5


@pytest.mark.slow
def test_a_new_scorer_grades_only_what_ends_after_it_and_once(host):
    without, first, second = host(draft), host(grade), host(grade)
    without.trigger("draft")
    events.register_scorers(first.service)
    new = without.trigger("draft")["id"]

    async def race():
        await asyncio.gather(*(events.announce_pending(each.service) for each in (first, second)))

    first.wait(race())
    assert [run["input"]["runId"] for run in first.runs("grade")] == [new]


@pytest.fixture
def model(provider, monkeypatch):
    provider.script(lambda call: call.model)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.env("openai")["OPENAI_BASE_URL"])
    return provider


def test_a_fork_reuses_earlier_steps_and_sends_nothing(host, model, receiver):
    executed = []

    @flow("draft")
    async def write(ctx):
        await ctx.step.run("fetch", executed.append, "fetch")
        reply = await ctx.step.ai.generate("write", model="openai:big", prompt="Hi")
        await ctx.step.run("tidy", executed.append, "tidy")
        await ctx.webhook.send("tell", url=receiver.url, data=reply.text)
        return reply.text

    here = host(write, grade)
    base = here.trigger("draft")["id"]
    fork = here.call("fork_run", id=base, step="write", model="openai:small")
    assert (fork["result"], fork["replayOf"], fork["shadow"]) == ("small", base, True)
    assert fork["fork"] == {"step": "write", "model": "openai:small"}
    assert here.call("fork_run", id=fork["id"], step="write", prompt="Bye")["status"] == "succeeded"
    assert executed == ["fetch", "tidy", "tidy", "tidy"]
    assert [body for _, body in receiver.received] == ["big"]
    assert [run["shadow"] for run in here.runs("grade")] == [True, True, False]
    for step, message in (("wirte", 'no step "wirte"'), ("fetch", '"fetch" .* not an AI step')):
        with pytest.raises(Invalid, match=message):
            here.call("fork_run", id=base, step=step, prompt="Bye")
    with pytest.raises(Invalid, match="needs a change"):
        here.call("fork_run", id=base, step="write")
    queued = host(write, held=True).trigger("draft")["id"]
    with pytest.raises(Conflict, match=f"{queued} is still queued"):
        here.call("fork_run", id=queued, step="write", prompt="Bye")


def ensure(here, target, case):
    suite = define_eval(
        target=target, graders=[no_error()], cases=[case], recorded_tool_mode="continue"
    )
    return here.call("ensure_suite", name=suite.name, definition=suite.definition)["suiteId"]


def test_a_mocked_run_is_not_forked_even_once_its_case_is_gone(host, model):
    refunded = []

    @tool
    def pay_back():
        refunded.append(True)

    @flow("clerk")
    async def clerk(ctx):
        await ctx.step.ai.generate("write", model="openai:big", prompt="Hi")
        pay_back()

    here, mocks = host(clerk, pay_back), [{"toolName": "pay_back", "output": None}]
    suite_id = ensure(here, {"flow": "clerk"}, Case("a", tool_mocks=mocks))
    base = here.call("run_suite", id=suite_id)["cases"][0]["executionId"]
    here.call("add_cases", id=suite_id, cases=[{"name": "added"}])
    added = here.call("run_suite", id=suite_id)["cases"][1]["executionId"]
    with pytest.raises(Invalid, match='"added", whose tools are mocked'):
        here.call("fork_run", id=added, step="write", prompt="Bye", realTools=True)
    for name in ("a", "renamed"):
        ensure(here, {"flow": "clerk"}, Case(name, tool_mocks=mocks))
        with pytest.raises(Invalid, match="would call the real ones"):
            here.call("fork_run", id=base, step="write", prompt="Bye")
    assert not refunded


def test_an_agents_run_is_not_forked_as_the_flow_of_its_name(host, model):
    here = host(draft, define_agent(name="draft", model="openai:big", system_prompt="Help."))
    suite_id = ensure(here, {"agent": "draft"}, Case("a", variables={"message": "Hi"}))
    base = here.call("run_suite", id=suite_id)["cases"][0]["executionId"]
    (step,) = here.call("list_steps", id=base)
    with pytest.raises(Invalid, match=r"of the agent .* --model"):
        here.call("fork_run", id=base, step=step["name"], model="openai:small")


GATED = """
from evalgate import *

@flow("draft")
async def draft(ctx, who):
    await ctx.step.run("fetch", lambda: open("fetched", "a").write("x"))
    await ctx.score("inline", 1)
    return (await ctx.step.ai.generate("write", model="openai:big", prompt=who)).text

@flow("grade", triggers=[{"event": RUN_FINISHED, "if": "event.data.workflow == 'draft'"}])
async def grade(ctx):
    await ctx.score("late", 1, run_id=ctx.event.data["runId"])
    raise ValueError("the scorer broke")
"""
SUITE = """
import os
from evalgate import *
from app import draft, grade

cases = [Case(name, variables={"who": os.environ[name]}) for name in ("PLAIN", "A_TOKEN")]
suite = define_eval(target=draft, graders=[contains("big")], cases=cases)
"""


@pytest.mark.slow
def test_the_gate_runs_its_scorers_and_its_runs_can_be_forked(project, model):
    project.write("app.py", GATED)
    project.suite(SUITE)
    env = model.env("openai") | {"PLAIN": "you", "A_TOKEN": "hush-hush-hush"}
    done = project.gate(stored=True, env=env)
    assert done.code == 0, done.output
    assert "the scorer 'grade' failed on 2 runs" in done.output
    listed = project.cli("runs", "list", "--workflow", "draft", "--json")
    page = json.loads(listed.stdout)
    runs = {run["case"]: run for run in (page["runs"] if isinstance(page, dict) else page)}
    assert [(run["shadow"], run["scoreCount"]) for run in runs.values()] == [(True, 2)] * 2
    change = ("--step", "write", "--model", "openai:small", "--app", "app", "--json")
    forked = project.cli("runs", "fork", runs["PLAIN"]["id"], *change, env=env)
    assert json.loads(forked.stdout)["result"] == "small"
    assert (project.root / "fetched").read_text() == "xx"
    assert "masked" in project.cli("runs", "fork", runs["A_TOKEN"]["id"], *change, env=env).output
