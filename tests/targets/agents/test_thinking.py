"""A model's thinking stays in its step, and is not its answer."""

import pytest
from support.provider import Raw, Say, verdict

from evalgate.schema.thinking import answer_in

THOUGHT = "<think>Could be Paris.</think>\n\n"


@pytest.mark.parametrize(
    "thought",
    [
        THOUGHT,
        "\n <thinking>\nParis\n</thinking>",
        "<THINK>Paris</THINK> ",
        "<thought>Paris</thought>",
        "<seed:think>Paris</seed:think>",
        "[THINK]Paris[/THINK]",
        "◁think▷Paris◁/think▷",
        "<think></think>\n<think>Paris</think>",
        "<think>I end with `</think>`, or Paris.</think>",
        '<think>Not "Paris"</think>',
        "Paris</think>",
        "Could be Paris.\n</think>\n\n",
        "Could be Paris. </think> ",
        "maybe Paris </thinking>\n\n",
    ],
)
@pytest.mark.parametrize("answer", ["Lyon", '"Lyon"', "Lyon. End it with </think> there.\n"])
def test_the_answer_follows_the_thought(thought, answer):
    assert answer_in(thought + answer) == answer


@pytest.mark.parametrize(
    "reply",
    [
        " Lyon\n",
        "",
        "Models write <think>a thought</think> first.",
        "It opens with <think> and never closes.",
        "Close it with </think> and go on.",
        "The tag is `</think>`.",
        'Split on "</think>" first.',
        "Use `x</think>y` here.",
        "```\n</think>\n```",
        '{"raw": "a</think>b"}',
        "<thinker>Rodin</thinker>",
    ],
)
def test_a_mention_is_no_thought(reply):
    assert answer_in(reply) == reply


@pytest.mark.parametrize(
    "reply", ["<think>Paris", "<think>a</think><think>b", "<think>a</thought>"]
)
def test_a_thought_that_never_ends_is_no_answer(reply):
    assert answer_in(reply) is None


@pytest.mark.slow
def test_every_kind_of_step_answers_without_its_thought(project, provider):
    apart = {"role": "assistant", "content": "Lyon", "reasoning_content": "Could be Paris."}
    replies = {
        "json": THOUGHT + '```json\n{"city": "Lyon"}\n```',
        "cut": Say("<think>Could be Lyon", stop="length"),
        "open": "<think>Could be Lyon",
        "apart": Raw({"choices": [{"finish_reason": "stop", "message": apart}]}),
        "tool": Say(THOUGHT, calls=[("atlas", {})]),
    }

    def reply(call):
        if call.is_judge:
            return THOUGHT + verdict("fail" if "Paris" in call.text else "pass")
        return THOUGHT + "Lyon" if call.tool_results else replies.get(call.model, THOUGHT + "Lyon")

    provider.script(reply)
    project.suite("""
        def atlas() -> str:
            return "France"

        def agent(model):
            return define_agent(name=model, model=f"openai:{model}", tools=[atlas])

        def prompt(name, model, **more):
            step = {"type": "prompt", "model": f"openai:{model}", "prompt": "{{message}}", **more}
            return define_flow(name=name, steps=[step])

        def generating(name, model, **more):
            @flow(name)
            async def ask(ctx, message: str):
                generate = ctx.step.ai.generate
                said = await generate("a", model=f"openai:{model}", prompt=message, **more)
                return said.output["city"] if "output" in more else said.text
            return ask

        @flow("chat")
        async def chat(ctx, message: str):
            turns = []
            for asked in (message, "Sure?"):
                turns.append({"role": "user", "content": asked})
                said = await ctx.step.ai.generate("a", model="openai:plain", messages=turns)
                turns.append({"role": "assistant", "content": said.text})
            return said.text

        def kept(run):
            return "Could be Paris." in run.steps[-1].output

        lyon = [matches_expected(), check(kept), judge("Names one city", model="openai:judge")]
        in_json = json_field("city", equals="Lyon")
        nested = {"type": "execute-agent", "agent": agent("inner"), "message": "{{message}}"}
        rows = {
            "agent": (agent("plain"), lyon),
            "loop": (agent("tool"), lyon),
            "nested": (define_flow(name="nested", steps=[nested]), lyon),
            "prompt": (prompt("prompt", "plain"), lyon),
            "generate": (generating("generate", "plain"), lyon),
            "chat": (chat, lyon),
            "shaped": (generating("shaped", "json", output={"type": "object"}), lyon),
            "json": (prompt("json", "json", response_format="json"), [in_json]),
            "apart": (agent("apart"), [matches_expected()]),
            "function": (lambda message: "<think>Paris</think>Lyon", [contains("<think>Paris")]),
            "cut": (agent("cut"), [contains("Lyon")]),
            "cut short": (generating("short", "cut", max_tokens=5), [contains("Lyon")]),
            "open": (agent("open"), [contains("Lyon")]),
        }
        suites = [
            define_eval(name=name, target=target, cases=[
                Case(name, variables={"message": "Which city?"}, expected="Lyon", expect=graders)
            ])
            for name, (target, graders) in rows.items()
        ]
    """)

    done = project.gate(env=provider.env("openai"))

    unanswered = {"cut": "token limit", "cut short": "token limit", "open": "inside its thinking"}
    wanted = {name: "errored" if name in unanswered else "passed" for name in done.statuses}
    assert (len(wanted), done.statuses) == (13, wanted), done.output
    for name, cause in unanswered.items():
        assert cause in done.cases[name]["error"]
    # Recordings are matched by request, so the turn goes back as it came.
    second = next(call for call in provider.calls if call.tool_results)
    assert second.body["messages"][-2]["content"] == THOUGHT
