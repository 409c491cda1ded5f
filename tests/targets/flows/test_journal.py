"""A flow executed again on its journal, as after a crash or in a fork."""

import asyncio
import json
from dataclasses import asdict, dataclass, field

import pydantic
import pytest
from support.provider import MODELS, Fail, Raw, Say

from evalgate import Run, define_agent, define_flow, flow, record_usage, tool
from evalgate.definitions.catalog import Catalog
from evalgate.llm.gateway import Models
from evalgate.runner.execute import execute
from evalgate.schema.run import Step, ToolCall
from evalgate.targets.base import ModelOptions, Runtime
from evalgate.targets.journal import Effect, Fork, Journal

MODEL = MODELS["openai"]


@dataclass
class Kept(Journal):
    """Keeps steps as JSON text, as a store does."""

    steps: dict = field(default_factory=dict)
    effects: list = field(default_factory=list)
    usage: dict = field(default_factory=dict)

    def recall(self, step_id):
        return Step(**json.loads(self.steps[step_id])[0]) if step_id in self.steps else None

    def recall_calls(self, step_id):
        return [ToolCall(**call) for call in json.loads(self.steps[step_id])[1]]

    async def record(self, step, usage, calls, effect):
        assert step.id not in self.steps
        self.steps[step.id] = json.dumps([asdict(step), [asdict(call) for call in calls]])
        self.usage[step.id] = [spent.model for spent in usage]
        self.effects += [effect] if effect else []


def kept(data=None, **fields):
    return Kept("run_1", "started", data, **fields)


def run_on(target, journal):
    async def main():
        run = Run()
        runtime = Runtime(Models(), Catalog(), None, 20, ModelOptions())
        await execute(target, run, runtime, journal=journal)
        return run

    return asyncio.run(main())


def shape(run):
    steps = [(step.id, step.output, step.error) for step in run.steps]
    return run.output, run.error, steps, [(c.name, c.output) for c in run.tool_calls], run.scores


@pytest.fixture
def model(provider, monkeypatch):
    for name, value in provider.env("openai").items():
        monkeypatch.setenv(name, value)
    return provider


def test_nested_steps_are_recalled_with_their_calls_scores_and_counts():
    ran = []

    @tool
    def tally(n):
        ran.append(n)
        return n

    @flow("nested")
    async def nested(ctx):
        async def outer():
            await ctx.score("inside", 1)
            return [await ctx.step.run("n", tally, n) for n in (1, 2)]

        values = await ctx.step.run("outer", outer)
        await ctx.score("inside", 0)
        return [*values, await ctx.step.run("n", tally, 3)]

    journal = kept()
    first = run_on(nested, journal)
    del journal.steps["n:2"]
    assert shape(run_on(nested, journal)) == shape(first)
    assert (first.output, ran) == ([1, 2, 3], [1, 2, 3, 3])
    assert [(score.value, score.step) for score in first.scores] == [(1, "outer")]


class Declined(ValueError):
    def __init__(self, code, *, card):
        super().__init__(f"declined: {code}")
        self.code, self.card = code, card


class Opaque(Exception):
    thing = None

    def __str__(self):
        return self.thing.__name__


def opaque():
    error = Opaque()
    error.thing = json
    return error


@pytest.mark.parametrize(
    "error",
    [
        KeyError("a"),
        Declined(51, card=object()),
        FileNotFoundError(2, "gone", "a.txt"),
        ExceptionGroup("two", [KeyError("a"), ValueError("b")]),
        opaque(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_caught_failure_replays_as_itself(error):
    ran = []

    def fail():
        ran.append(1)
        raise error

    @flow("catching")
    async def catching(ctx):
        try:
            await ctx.step.run("charge", fail)
        except type(error) as caught:
            return [str(caught), getattr(caught, "code", None), getattr(caught, "errno", None)]

    journal = kept()
    first = run_on(catching, journal)
    assert shape(run_on(catching, journal)) == shape(first)
    assert (first.output[0], ran) == (str(error), [1])


def test_gathered_steps_keep_their_own_usage_and_a_cancelled_one_is_not_kept():
    @flow("gathered")
    async def gathered(ctx):
        async def spend(name):
            await asyncio.sleep(0)
            record_usage(name, 1, 1)

        slow = asyncio.create_task(ctx.step.run("slow", asyncio.sleep, 60))
        await asyncio.gather(*(ctx.step.run(name, spend, name) for name in "ab"))
        slow.cancel()
        await asyncio.wait([slow])

    journal = kept()
    assert run_on(gathered, journal).tokens == 4
    assert journal.usage == {"a": ["a"], "b": ["b"]}


@pytest.mark.parametrize("shadow", [True, False])
def test_side_effects_leave_once_and_never_from_a_shadow_run(shadow):
    url = "http://user:pw@127.0.0.1/hook?token=t"

    @flow("loud")
    async def loud(ctx, input):
        await ctx.step.emit("tell", event="done", data=input)
        await ctx.webhook.send("post", url=url, data=ctx.event.data)

    journal = kept([7], shadow=shadow)
    run_on(loud, journal)
    run = run_on(loud, journal)
    sent = [Effect("event", "done", [7]), Effect("webhook", url, [7])]
    assert journal.effects == ([] if shadow else sent)
    assert run.steps[1].input == {"url": "http://127.0.0.1/hook", "data": [7]}


def test_a_fork_changes_one_step_and_reuses_parsed_output(model):
    class Plan(pydantic.BaseModel):
        n: int

    @flow("drafting")
    async def drafting(ctx):
        plan = await ctx.step.ai.generate("ask", model=MODEL, prompt="plan", output=Plan)
        for _ in range(2):
            await ctx.step.ai.generate("ask", model=MODEL, prompt=f"draft {plan.output.n}", seed=1)

    model.script('{"n": 4}')
    base = kept()
    run_on(drafting, base)
    change = Fork("ask:1", "openai:gpt-4o", "shorter", {"temperature": 0.5})
    run = run_on(drafting, kept(fork=change, steps={"ask": base.steps["ask"]}))
    assert run.error is None
    sent = [(c.model, c.text, c.body.get("temperature"), c.body["seed"]) for c in model.calls[3:]]
    assert sent == [("gpt-4o", "shorter", 0.5, 1), ("gpt-4o-mini", "draft 4", None, 1)]
    assert "shorter" not in repr(run.steps)


def test_a_declared_flow_resumes_in_the_middle_of_an_agent(model):
    ran = []

    def find(order: int) -> str:
        ran.append(order)
        return "shipped"

    agent = define_agent(name="clerk", model=MODEL, system_prompt="Help.", tools=[find])
    asking = {"model": MODEL, "userPrompt": "Sum up {{said}}"}
    declared = define_flow(
        name="desk",
        steps=[
            {
                "type": "execute-agent",
                "name": "help",
                "config": {"agentId": agent, "outputVariable": "said"},
            },
            {"type": "prompt", "name": "Sum up", "id": "s2", "config": asking},
        ],
    )
    asks = Say(calls=[("find", {"order": 1})])
    model.script([asks, "It shipped", "Done", "It shipped", "Done", "Short"])
    journal = kept({"message": "Where is 1?"})
    first = run_on(declared, journal)
    journal.steps = {"clerk": journal.steps["clerk"]}
    assert shape(run_on(declared, journal)) == shape(first)
    assert (ran, model.calls[3].body) == ([1], model.calls[1].body)

    del journal.steps["s2"]
    journal.fork = Fork("Sum up", prompt="Be brief")
    assert run_on(declared, journal).output == "Short"
    assert model.calls[-1].text == "Be brief"


def test_a_fork_of_the_prompt_keeps_only_the_thinking_that_followed_it(model, monkeypatch):
    for name, value in model.env("anthropic").items():
        monkeypatch.setenv(name, value)

    def find() -> str:
        return "shipped"

    def thinks(signature):
        thought = {"type": "thinking", "thinking": "", "signature": signature}
        call = {"type": "tool_use", "id": signature, "name": "find", "input": {}}
        return Raw({"content": [thought, call], "stop_reason": "tool_use"})

    agent = define_agent(name="clerk", model="claude-opus-5-5", tools=[find])
    model.script([thinks("old"), "Shipped", thinks("new"), "Sent"])
    journal = kept({"message": "Where is 1?"})
    run_on(agent, journal)
    journal.steps = {"clerk": journal.steps["clerk"]}
    journal.fork = Fork("clerk:1", prompt="Where is 2?")
    assert run_on(agent, journal).output == "Sent"
    blocks = [block for turn in model.calls[-1].body["messages"] for block in turn["content"]]
    assert [block["signature"] for block in blocks if "signature" in block] == ["new"]
    assert (blocks[0]["text"], model.calls[-1].tool_results) == ("Where is 2?", ["shipped"] * 2)


@pytest.mark.parametrize("status", [503, 400])
def test_a_model_failure_that_the_flow_caught_still_stands_when_it_is_recalled(model, status):
    @flow("careful")
    async def careful(ctx):
        try:
            await ctx.step.ai.generate("ask", model=MODEL, prompt="hi")
        except Exception:
            return "sorry"

    model.script([Fail(status, headers={"retry-after": "999"})])
    journal = kept()
    first, again = run_on(careful, journal), run_on(careful, kept(steps=journal.steps))
    assert (again.error, again.undecided) == (first.error, first.undecided)
    assert str(status) in (again.undecided if status == 503 else again.error)
