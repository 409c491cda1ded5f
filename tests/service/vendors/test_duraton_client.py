"""Duraton's own client, unmodified, against a real server."""

import asyncio
from datetime import UTC, datetime

import pytest
from duraton.client import (
    AsyncDuratonClient,
    DatasetItemInput,
    DuratonAPIError,
    ForkInput,
    ListRunsOptions,
    RunEvalInput,
    ScoreRequest,
    SendEventInput,
    TriggerWorkflowInput,
    WaitRunOptions,
)

from evalgate import Client

APP = """
import asyncio
from evalgate import RUN_FINISHED, flow

@flow("draft", app="support", triggers=[{"event": "ticket.opened"}])
async def draft(ctx, q):
    await ctx.step.run("look-up", str.upper, q)
    reply = await ctx.step.ai.generate("write", model="openai:gpt-4o-mini", prompt=q)
    await ctx.score("tone", string_value="friendly")
    if ctx.eval:
        await ctx.asserts.equals(reply.text)
    return {"reply": reply.text}

@flow("grade", triggers=[{"event": RUN_FINISHED, "if": "event.data.workflow == 'draft'"}])
async def grade(ctx):
    await ctx.score("helpfulness", 0.75, source="llm-judge", run_id=ctx.event.data["runId"])

@flow("stuck")
async def stuck(ctx):
    await ctx.step.run("sleep", asyncio.sleep, 600)
"""
PATIENT = WaitRunOptions(timeout_s=90)
TICKET = TriggerWorkflowInput(input={"q": "refund"})


async def status_of(call):
    with pytest.raises(DuratonAPIError) as refused:
        await call
    return refused.value.status


async def drive_runs(client):
    began = datetime.now(UTC)
    run_id = (await client.workflows.trigger("support", "draft", TICKET)).run_id
    run = await client.runs.wait(run_id, PATIENT)
    assert (run.status, run.input, run.result) == ("succeeded", {"q": "refund"}, {"reply": "4"})
    assert (run.workflow_name, run.app, run.trigger_kind) == ("draft", "support", "manual")
    assert (run.step_count, type(run.duration_ms)) == (2, int)
    look_up, write = await client.runs.steps(run_id)
    assert (look_up.name, look_up.status, look_up.output) == ("look-up", "succeeded", "REFUND")
    assert (write.index, write.ai["model"]) == (1, "openai:gpt-4o-mini")

    review = await client.runs.score(run_id, ScoreRequest("review", 1, comment="looks right"))
    assert (review.source, review.run_id, review.value) == ("human", run_id, 1)
    async with asyncio.timeout(90):
        while (await client.runs.get(run_id)).score_count < 3:
            await asyncio.sleep(0.1)
    scores = {score.name: score for score in await client.runs.scores(run_id)}
    assert (scores["helpfulness"].scorer, scores["tone"].string_value) == ("grade", "friendly")
    good = ListRunsOptions(score_name="helpfulness", min_score=0.5, max_score=1, since=began)
    assert [run.id for run in (await client.runs.list(good)).runs] == [run_id]

    fork = await client.runs.fork(run_id, ForkInput("write", prompt="Be brief."))
    fork = await client.runs.wait(fork.id, PATIENT)
    assert (fork.replay_of, fork.fork.step, fork.result) == (run_id, "write", {"reply": "brief"})
    assert (await client.runs.find(ListRunsOptions(replay_of=run_id))).id == fork.id
    assert await status_of(client.runs.fork(run_id, ForkInput("look-up", model="gpt-4o"))) == 400

    sent = await client.events.send(SendEventInput("ticket.opened", data={"q": "hello"}))
    woken = await client.runs.wait(sent.triggered[0].run_id, PATIENT)
    assert (woken.status, woken.event_name) == ("succeeded", "ticket.opened")
    caused = await client.runs.list(ListRunsOptions(event_id=sent.event_id, run_type="event"))
    assert [run.id for run in caused.runs] == [woken.id]

    one_by_one = client.runs.list_all(ListRunsOptions(workflow="draft", dir="asc", limit=1))
    assert [run.id async for run in one_by_one] == [run_id, fork.id, woken.id]

    stuck = (await client.workflows.trigger("default", "stuck")).run_id
    assert (await client.runs.cancel(stuck)).status == "cancelled"
    assert (await client.runs.wait(stuck, PATIENT)).status == "cancelled"
    return run_id


async def drive_datasets(client):
    dataset = await client.datasets.create("qa-cases", "Sums and capitals")
    assert await status_of(client.datasets.run_eval(dataset.id, RunEvalInput("draft"))) == 400
    items = [
        await client.datasets.add_item(dataset.id, DatasetItemInput({"q": q}, expected, {"by": 1}))
        for q, expected in (("2+2", "4"), ("capital of france", "Paris"))
    ]
    assert await client.datasets.items(dataset.id) == items
    assert await client.datasets.items(dataset.id, archived=True) == items
    (listed,) = await client.datasets.list()
    assert (listed, listed.item_count) == (await client.datasets.get(dataset.id), 2)

    started = await client.datasets.run_eval(dataset.id, RunEvalInput("draft", "support", "base"))
    runs = [await client.runs.wait(run_id, PATIENT) for run_id in started.run_ids]
    assert [run.eval.item_id for run in runs] == [item.id for item in items]
    (eval_set,) = await client.datasets.eval_runs(dataset.id)
    assert (eval_set.id, eval_set.label, eval_set.run_count) == (started.eval_set.id, "base", 2)
    scores = (await client.datasets.eval_set(eval_set.id)).scores
    assert [(s.avg, s.count) for s in scores if s.name == "match"] == [(0.5, 2)]
    return dataset.id


async def check_stranger(client, run_id, dataset_id):
    assert (await client.runs.list()).runs == await client.datasets.list() == []
    for call in (
        client.runs.get(run_id),
        client.runs.steps(run_id),
        client.runs.score(run_id, ScoreRequest("review", 0)),
        client.runs.fork(run_id, ForkInput("write", prompt="Be brief.")),
        client.runs.cancel(run_id),
        client.datasets.items(dataset_id),
    ):
        assert await status_of(call) == 404


async def check_reader(client, run_id, dataset_id):
    assert (await client.runs.get(run_id)).id == run_id
    for call in (
        client.workflows.trigger("support", "draft", TICKET),
        client.events.send(SendEventInput("ticket.opened")),
        client.runs.score(run_id, ScoreRequest("review", 0)),
        client.runs.fork(run_id, ForkInput("write", prompt="Be brief.")),
        client.runs.cancel(run_id),
        client.datasets.create("more"),
        client.datasets.add_item(dataset_id, DatasetItemInput("x")),
        client.datasets.run_eval(dataset_id, RunEvalInput("draft")),
    ):
        assert await status_of(call) == 403


@pytest.mark.slow
def test_every_call_of_the_contract_works_within_its_account_and_scopes(serve, tmp_path, provider):
    (tmp_path / "tickets.py").write_text(APP)
    provider.script(lambda call: "brief" if "Be brief." in str(call.body) else "4")
    server = serve(apps=["tickets"], env=provider.env("openai"))

    def connect(key):
        return AsyncDuratonClient(url=f"{server.url}/v1", api_key=key)

    async def drive():
        async with connect(server.key) as client:
            ids = await drive_runs(client), await drive_datasets(client)
        async with connect(server.make_key(account="other")) as client:
            await check_stranger(client, *ids)
        async with connect(server.make_key(scopes=["EVALS:READ"])) as client:
            await check_reader(client, *ids)
        async with connect("not-a-key") as client:
            assert await status_of(client.runs.list()) == 401
        return ids[0]

    run_id = asyncio.run(drive())

    # Our own client reads the same arrays, and the cursor from its header.
    with Client(server.url, server.key) as ours:
        page = ours.runs.list(workflow="draft", limit=1)
        assert (len(page["runs"]), bool(page["nextCursor"])) == (1, True)
        assert [step["name"] for step in ours.runs.steps(run_id)] == ["look-up", "write"]
