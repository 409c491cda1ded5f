"""A result that was accepted never breaks a later read, a scorer or a fork."""

import json
from decimal import Decimal

import pytest
from support.stored import definition

from evalgate import RUN_FINISHED, flow, tool
from evalgate.schema.refusals import Invalid
from evalgate.service.runs import events

AI_STEP = {"name": "write", "id": "write", "type": "prompt", "startedMs": 5, "durationMs": 1}


@flow("bot")
async def bot(ctx):
    return Decimal("Infinity")


@flow("grade", triggers=[{"event": RUN_FINISHED, "if": "event.data.workflow == 'bot'"}])
async def grade(ctx):
    return ctx.event.data["output"]


def send(here, **result):
    """The id of the run that is stored for it."""
    ensured = here.call("ensure_suite", name="flow:bot", definition=definition("a"))
    run_id = here.call("start_run", suiteId=ensured["suiteId"])["runId"]
    outcomes = [{"graderIndex": 0, "kind": "no_error", "passed": True}]
    here.call("add_results", runId=run_id, results=[{"case": "a", "outcomes": outcomes, **result}])
    return here.runs("bot")[0]["id"]


def listed(here, workflow):
    """As a reply over HTTP would carry them."""
    return json.loads(json.dumps(here.runs(workflow), allow_nan=False))


def test_a_flow_that_returns_no_finite_number_leaves_the_list_readable(host):
    here = host(bot, grade)
    here.trigger("bot")
    assert [run["input"]["output"] for run in listed(here, "grade")] == ["Infinity"]


@pytest.mark.parametrize(
    "output", ["[NaN]", "1e999", "[" * 900 + "]" * 900], ids=["nan", "overflow", "deep"]
)
def test_an_output_that_no_reply_could_hold_as_json_stays_text(host, output):
    here = host(bot, grade)
    events.register_scorers(here.service)
    send(here, output=output, outputIsJson=True)
    here.wait(events.announce_pending(here.service))
    assert [run["result"] for run in listed(here, "bot")] == [output]
    assert [run["result"] for run in listed(here, "grade")] == [output]


def test_a_fork_takes_any_expected_object_for_json(host):
    here = host(bot)
    base = send(here, expected={"answer": 4}, steps=[AI_STEP])
    fork = here.call("fork_run", id=base, step="write", prompt="Hi")
    assert here.call("get_journal", id=fork["id"])["expected"] == {"json": {"answer": 4}}


def test_a_step_whose_id_is_not_text_is_refused(host):
    here = host(bot)
    steps = [{"name": "fetch", "id": ["a"], "durationMs": 1}, AI_STEP]
    with pytest.raises(Invalid, match=r"steps\[0\].id"):
        here.call("fork_run", id=send(here, steps=steps), step="write", prompt="Hi")


@pytest.mark.parametrize("given", ["Where is it?", 0, ["message"]])
def test_a_run_whose_input_is_no_object_is_captured_as_it_was_bound(host, given):
    @tool
    def look_up(question):
        return "here"

    @flow("bot")
    async def asks(ctx, input):
        return look_up(input)

    here = host(asks)
    suite_id = here.call("ensure_suite", name="flow:bot", definition=definition("a"))["suiteId"]
    run_id = here.trigger("bot", given)["id"]
    saved = here.call("capture_case", id=suite_id, executionId=run_id, expected="here")
    assert saved["case"]["input"]["variables"] == {"input": given}
