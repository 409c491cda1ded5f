"""The protocols, against a real server. The model is tiny, so its verdicts mean nothing."""

import pytest

pytestmark = pytest.mark.slow

# A model this small makes a well-formed call reliably only when the call is dictated.
CALL = '{"name": "get_weather", "arguments": {"city": "Paris"}}'
PROMPT = f"Repeat exactly:\n<tool_call>\n{CALL}\n</tool_call>"


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_an_agent_with_a_tool_is_judged(project, local_model, protocol):
    model = local_model.name(protocol)
    project.suite(f"""
        @tool
        def get_weather(city: str) -> str:
            "Get the current weather in a city."
            return "sunny, 21 degrees"

        agent = define_agent(
            name="weather",
            model={model!r},
            system_prompt="Use the tool.",
            tools=[get_weather],
            max_turns=3,
            temperature=0,
            max_tokens=80,
        )
        question = {{"role": "user", "content": {PROMPT!r}}}
        graders = [
            called_tool("get_weather", args={{"city": "Paris"}}),
            judge("The answer gives the weather in Paris.", model={model!r}).soft(),
        ]
        suite = define_eval(
            target=agent, cases=[Case("paris", messages=[question], expect=graders)], timeout=500
        )
    """)

    done = project.finish(
        project.start("run", "--json", "report.json", env=local_model.env(protocol)), timeout=600
    )

    assert done.code == 0, done.output
    case = done.cases["paris"]
    called, judged = case["outcomes"]
    assert called["passed"]
    assert case["outputExcerpt"]
    assert case["tokens"] > 0
    assert case["judgeTokens"] > 0
    # Over Anthropic's protocol the server does not enforce the schema, and the model may stray.
    if protocol == "anthropic" and judged["crashed"]:
        assert "was asked twice, and its reply" in judged["reasoning"]
        assert not judged["passed"]
    else:
        assert judged["verdict"] in ("pass", "fail", "insufficient_evidence"), done.output
        assert judged["model"].endswith("smol")
