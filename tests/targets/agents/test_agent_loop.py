"""The built-in loop, declared flows and `ai.generate`, against a scripted provider."""

import json

import pytest
from support.provider import Say

TOOLS = """
import asyncio, sys

@tool
def look_up(order: int) -> dict:
    "Finds an order."
    return {"next": order + 1}

def broken() -> str:
    raise KeyError("recording_folder")

def down() -> str:
    raise Unavailable("the index is down")

def leave() -> str:
    sys.exit(3)

meeting = asyncio.Barrier(2)

async def meet(who: str) -> str:
    await meeting.wait()
    return who
"""


def asked(call):
    return next(m["content"] for m in call.body["messages"] if m["role"] == "user")


@pytest.mark.slow
def test_the_loop(project, provider):
    turns = {
        "parallel": [("meet", {"who": "a"}), ("meet", {"who": "b"}), ("look_up", {"order": "7"})],
        "faults": [("broken", {}), ("lookup", {}), ("look_up", "{oops"), ("look_up", {})],
        "outage": [("down", {})],
        "exit": [("leave", {})],
    }

    def reply(call):
        if asked(call) == "endless":
            return Say(calls=[("look_up", {"order": 1})])
        if asked(call) == "long":
            return Say("Once upon", stop="length")
        return " | ".join(call.tool_results) or Say(calls=turns[asked(call)])

    provider.script(reply)
    project.suite(
        TOOLS
        + """
def in_order(run):
    assert [c.name for c in run.tool_calls] == ["meet", "meet", "look_up"]
    assert [c.output for c in run.tool_calls] == ["a", "b", {"next": 8}]
    assert len({c.id for c in run.tool_calls}) == 3
    assert [(s.type, s.position) for s in run.steps] == [("prompt", 0), ("prompt", 4)]
    return "messages" not in run.steps[0].input

told = ["KeyError", "Did you mean 'look_up'", "not a valid JSON object", "needs the argument"]
expect = {
    "parallel": [check(in_order)],
    "faults": [*map(contains, told), called_tool("look_up", times=2)],
}
agent = define_agent(
    name="desk", model="openai:gpt-4o-mini", max_turns=2, tools=[look_up, broken, down, leave, meet]
)
suite = define_eval(target=agent, timeout=30, graders=[no_error()], cases=[
    Case(name, variables={"question": name}, expect=expect.get(name, []))
    for name in ["parallel", "faults", "outage", "exit", "endless", "long"]
])
"""
    )
    done = project.gate(env=provider.env("openai"))
    assert done.statuses == {
        "parallel": "passed",
        "faults": "passed",
        "outage": "undecided",
        "exit": "errored",
        "endless": "errored",
        "long": "errored",
    }, done.output
    assert "Raise max_turns" in done.cases["endless"]["error"]
    assert "raise max_tokens" in done.cases["long"]["error"]


@pytest.mark.slow
def test_a_declared_flow_fills_each_placeholder_once(project, provider):
    provider.script(lambda call: json.dumps({"heard": call.text}))
    project.suite(
        TOOLS
        + """
agent = define_agent(name="desk", model="openai:a", system_prompt="Serve {{user.names[0]}}.")
triage = define_flow(name="triage", evals=[{"cases": [Case("x", expect=[no_error()])]}], steps=[
    {"type": "set-variable", "variable_name": "id", "value": "{{order}}"},
    {"type": "tool-call", "tool": "look_up", "args": {"order": "{{id}}"}, "outputVariable": "o"},
    {"type": "prompt", "model": "openai:a", "prompt": "{{o.next}} {{text}}",
     "response_format": "json", "output_variable": "first"},
    {"type": "template", "template": "never", "enabled": False},
    {"type": "execute-agent", "agent": "desk", "message": "{{first.heard}}"},
])
suite = define_eval(target=triage, cases=[Case(
    "once",
    variables={"order": 1, "text": "{{order}} {x} %s", "user": {"names": ["Acme"]}},
    messages=[{"role": "user", "content": "Earlier"}, {"role": "assistant", "content": "Yes"}],
    expect=[
        contains("2 {{order}} {x} %s"), contains("Serve Acme."), contains("Earlier"),
        called_tool("look_up", args={"order": 1}, times=1),
        step_order(["set-variable", "tool-call", "prompt", "execute-agent"]),
    ],
)])
"""
    )
    done = project.gate("--model", "openai:other", env=provider.env("openai"))
    assert done.statuses == {"once": "passed"}, done.output
    assert "never runs" not in done.output
    assert [call.model for call in provider.calls] == ["other", "other"]


@pytest.mark.slow
def test_what_cannot_run_is_found_before_any_call(project, provider):
    for name, step in {
        "variable": '{"type": "template", "template": "{{mesage}}"}',
        "tool": '{"type": "tool-call", "toolId": "missing"}',
        "agent": '{"type": "execute-agent", "agentId": "nobody"}',
    }.items():
        project.suite(
            f"""
            ask = {{"type": "prompt", "model": "openai:a", "prompt": "Hi"}}
            suite = define_eval(
                target=define_flow(name="{name}", steps=[ask, {step}]),
                cases=[Case("c", variables={{"message": "Hi"}}, expect=[no_error()])],
            )
            """,
            f"{name}_eval.py",
        )
    done = project.gate(env=provider.env("openai"))
    assert (done.code, provider.calls) == (2, [])
    said = " ".join(error["message"] for error in done.report["errors"])
    for cause in ("would run without 'mesage'", "'missing' has no function", "named 'nobody'"):
        assert cause in said


@pytest.mark.slow
def test_generate(project, provider):
    provider.script(lambda call: '{"n": "many"}' if "misfit" in call.text else '{"n": 2}')
    project.suite("""
        from pydantic import BaseModel

        class Count(BaseModel):
            n: int

        @flow("count")
        async def count(ctx, how: str):
            shape = Count if "model" in how else Count.model_json_schema()
            pending = ctx.step.ai.generate("ask", model="openai:a", prompt=how, output=shape)
            if how == "forgotten":
                return "2"
            reply = await pending
            return reply.output.n if "model" in how else reply.output["n"]

        def stored(run):
            return run.steps[0].input["messages"] == [{"role": "user", "content": run.case_name}]

        suite = define_eval(target=count, graders=[numeric(2), check(stored)], cases=[
            Case(how, variables={"how": how})
            for how in ["model", "schema", "model misfit", "schema misfit", "forgotten"]
        ])
    """)
    done = project.gate(env=provider.env("openai") | {"EVALGATE_STORE_PROMPTS": "true"})
    assert list(done.statuses.values()) == ["passed"] * 2 + ["errored"] * 3, done.output
    assert "does not fit `output`: at n" in done.cases["schema misfit"]["error"]
    assert "put `await` before it" in done.cases["forgotten"]["error"]
