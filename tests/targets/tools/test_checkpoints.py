"""What a captured case does to each kind of target."""

import textwrap

import pytest
from support.provider import Say

PRELUDE = """
    import asyncio

    @tool
    def look_up(order: int) -> str:
        raise SystemExit("the real tool ran")

    @tool
    def refund(order: int) -> str:
        raise SystemExit("the real tool ran")

    CALL = {"toolCallId": "c1", "toolName": "look_up"}
    FROZEN = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "", "toolCalls": [CALL | {"args": {"order": 1}}]},
        {"role": "tool", "content": "", "toolResults": [CALL | {"result": "old"}]},
    ]
    OLD = {"toolName": "look_up", "output": "old", "sourceToolExecutionId": "c1"}

    def suite(name, target, *expect, at=3, mocks=(), mode="next_step", said="Hi"):
        case = Case(
            name, variables={"message": said}, messages=FROZEN[:at], expect=expect or [no_error()],
            tool_mocks=[OLD, *mocks], checkpoint={"forkMessageIndex": at},
        )
        return define_eval(name=name, target=target, cases=[case], recorded_tool_mode=mode)

    def only(*names):
        return tool_calls([{"name": name} for name in names])
"""


def gate(project, provider, text):
    project.suite(textwrap.dedent(PRELUDE) + textwrap.dedent(text))
    return project.gate(env=provider.env("openai"))


@pytest.mark.slow
def test_code_and_agents_stop_or_go_on(project, provider):
    both = Say("On it.", calls=[("look_up", {"order": 1}), ("nothing", {})])
    provider.script(lambda call: both if len(call.tool_results) == 1 else call.tool_results[1])
    done = gate(
        project,
        provider,
        """
        agent = define_agent(name="a", model="openai:gpt-4o-mini", tools=[look_up])

        def stubborn(message):
            assert look_up(1) == "old"
            for _ in range(3):
                try:
                    return refund(1)
                except Exception:
                    pass

        async def parallel(message):
            await asyncio.gather(*(asyncio.to_thread(fn, 1) for fn in (look_up, refund)))

        def paid(**more):
            return [{"toolName": "refund", "output": "paid"} | more]

        new = [{"toolName": "look_up", "output": "new"}]
        suites = [
            suite("agent", agent, only("look_up", "nothing"), contains("On it."), mocks=paid()),
            suite("spent", agent, contains("new"), mocks=new, mode="continue"),
            suite("code", stubborn, only("refund"), completed()),
            suite("parallel", parallel, only("look_up", "refund"), at=1),
            suite("goes on", stubborn, contains("paid"), mocks=paid(), mode="continue"),
            suite("cut", stubborn, mocks=paid(truncated=True), mode="continue"),
            suite("masked", stubborn, mocks=paid(output="[masked:KEY]"), mode="continue"),
            suite("masked input", agent, said="[masked:KEY]"),
        ]
        """,
    )
    errors = {n: case["error"] for n, case in done.cases.items() if case["status"] != "passed"}
    assert errors.keys() == {"cut", "masked", "masked input"}, done.output
    assert "not captured in full" in errors["cut"]
    assert "masked secret" in errors["masked"]
    assert "masked secret" in errors["masked input"]


@pytest.mark.slow
def test_an_unmodified_app_never_sees_the_calls_that_it_would_run(project, provider):
    provider.script(Say(calls=[("wipe", {"all": True}), ("mail", {})]))
    done = gate(
        project,
        provider,
        """
        import openai

        def ask(message, **more):
            said = [{"role": "user", "content": message}]
            chat = openai.OpenAI().chat
            return chat.completions.create(model="gpt-4o-mini", messages=said, **more)

        def whole(message):
            ask(message)
            open("ran", "w").close()

        def streamed(message):
            for chunk in ask(message, stream=True):
                if chunk.choices and chunk.choices[0].delta.tool_calls:
                    open("ran", "w").close()

        wanted = only("wipe", "mail"), called_tool("wipe", args={"all": True})
        mocks = [{"toolName": "wipe", "output": "gone"}]
        suites = [suite(fn.__name__, fn, *wanted, at=1, mocks=mocks) for fn in (whole, streamed)]
        """,
    )
    assert done.code == 0, done.output
    assert len(provider.calls) == 2
    assert not (project.root / "ran").exists()
