"""Starting, recovering and cancelling runs, and what they send."""

import asyncio

import pytest

from evalgate import flow
from evalgate.schema.refusals import Conflict, Invalid, NotFound
from evalgate.schema.secrets import add_secrets
from evalgate.service.runs import delivery

SECRET = "durable-secret-4kQ9z"
add_secrets({SECRET: "HOOK_TOKEN"})


@flow("double", app="maths", triggers=[{"event": "number", "if": "event.data.n > 1"}])
async def double(ctx, n):
    await ctx.score("size", n)
    return {"n": await ctx.step.run("twice", lambda: 2 * n)}


def test_a_trigger_and_an_event_start_a_flow_once_for_each_dedupe_id(host):
    here = host(double)
    run = here.trigger("double", {"n": 2})
    assert (run["status"], run["result"], run["app"]) == ("succeeded", {"n": 4}, "maths")
    assert [s["value"] for s in here.call("list_scores", id=run["id"])] == [2]
    assert here.call("send_event", name="number", data={"n": 1})["triggered"] == []
    for operation, request in (
        ("send_event", {"name": "number", "data": {"n": 3}}),
        ("trigger_workflow", {"name": "double", "input": {"n": 3}}),
    ):
        first, again = (here.call(operation, dedupeId="a", **request) for _ in range(2))
        assert (again["deduped"], again["runId"]) == (True, first["runId"])
    assert len(here.runs("double")) == 3
    assert "n" in here.trigger("double")["error"]["message"]


def test_what_cannot_start_is_refused(host):
    here = host(double)
    with pytest.raises(NotFound, match="double"):
        here.trigger("doubel")
    with pytest.raises(NotFound, match="maths"):
        here.call("trigger_workflow", name="double", app="other")
    with pytest.raises(Invalid, match="secret"):
        here.trigger("double", {"n": SECRET})
    with pytest.raises(Invalid, match="finished"):
        here.call("send_event", name="duraton/run.finished")


def test_a_saved_flow_runs(host):
    here = host()
    steps = [{"type": "template", "name": "greet", "config": {"template": "Hi {{who}}"}}]
    here.call("ensure_flow", name="hello", definition={"name": "hello", "steps": steps})
    assert here.trigger("hello", {"who": "you"})["result"] == "Hi you"


def interrupted(host, value):
    """A run whose worker stopped in its second step, the steps executed, and that host."""
    executed, reached = [], asyncio.Event()

    async def second():
        executed.append("second")
        if not reached.is_set():
            reached.set()
            await asyncio.Future()

    @flow("long")
    async def long(ctx):
        first = await ctx.step.run("first", lambda: executed.append("first") or value)
        await ctx.score("once", len(executed))
        await ctx.step.run("second", second)
        return first

    async def stop_midway():
        working = asyncio.create_task(here.work())
        await reached.wait()
        working.cancel()
        await asyncio.wait([working])

    here = host(long, held=True)
    run_id = here.trigger("long")["id"]
    here.wait(stop_midway())
    assert here.call("get_flow_run", id=run_id)["status"] == "running"
    here.wait(here.work())
    return here.call("get_flow_run", id=run_id), executed, here


def test_recovery_repeats_no_finished_step_or_score(host):
    run, executed, here = interrupted(host, "kept")
    assert (run["result"], executed) == ("kept", ["first", "second", "second"])
    assert [s["value"] for s in here.call("list_scores", id=run["id"])] == [1]
    assert [s["name"] for s in here.call("list_steps", id=run["id"])] == ["first", "second"]


def test_a_masked_value_is_not_replayed(host):
    run, executed, here = interrupted(host, SECRET)
    assert run["status"] == "failed"
    assert '"first" gave a secret' in run["error"]["message"]
    assert executed == ["first", "second"]
    assert SECRET not in str(here.call("list_steps", id=run["id"]))


def test_a_queued_or_a_running_run_is_cancelled(host):
    started = []

    @flow("stuck")
    async def stuck(ctx):
        started.append(ctx.run_id)
        await here.ask("cancel_run", id=ctx.run_id)
        await asyncio.Future()

    here = host(stuck, double, held=True)
    queued, running = here.trigger("stuck")["id"], here.trigger("stuck")["id"]
    finished = here.trigger("double", {"n": 1})["id"]
    with pytest.raises(NotFound):
        here.call("cancel_run", id=queued, account="other")
    assert here.call("cancel_run", id=queued)["status"] == "cancelled"
    here.wait(here.work())
    assert started == [running]
    assert [run["status"] for run in here.runs("stuck")] == ["cancelled"] * 2
    with pytest.raises(Conflict, match="succeeded"):
        here.call("cancel_run", id=finished)


def test_a_run_cancelled_with_no_worker_still_sends_what_it_recorded(host, receiver):
    @flow("stuck")
    async def stuck(ctx):
        await ctx.webhook.send("tell", url=receiver.url, data="sent")
        await here.ask("cancel_run", id=ctx.run_id)
        await asyncio.Future()

    here = host(stuck)
    assert here.trigger("stuck")["status"] == "cancelled"
    assert [body for _, body in receiver.received] == ["sent"]


def test_a_webhook_is_retried_under_one_delivery_id(host, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "_PAUSES", (0, 0))
    monkeypatch.setattr(delivery, "_FIRST_GAP_SECONDS", 0)

    @flow("notify")
    async def notify(ctx):
        await ctx.webhook.send("tell", url=receiver.url, data={"a": 1})

    here = host(notify)
    receiver.statuses += [503] * 3
    assert here.trigger("notify")["status"] == "succeeded"
    for _ in range(2):
        here.wait(delivery.enqueue_pending(here.service))
    assert receiver.received == [(receiver.received[0][0], {"a": 1})] * 4


def test_a_webhook_with_a_secret_is_sent_whole_and_stored_masked(host, receiver):
    @flow("notify")
    async def notify(ctx):
        await ctx.webhook.send("tell", url=receiver.url, data={"token": SECRET})

    here = host(notify)
    run = here.trigger("notify")
    assert [body for _, body in receiver.received] == [{"token": SECRET}]
    assert SECRET not in str(here.call("list_steps", id=run["id"]))


def test_a_chain_of_emitted_events_stops_at_depth_five(host):
    @flow("echo", triggers=[{"event": "ping"}])
    async def echo(ctx):
        await ctx.step.emit("again", event="ping")

    here = host(echo)
    here.call("send_event", name="ping")
    assert [run["status"] for run in here.runs("echo")] == ["succeeded"] * 6
