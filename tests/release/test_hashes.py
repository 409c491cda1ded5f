"""Stores and baselines hold these. A change would make every suite and case look edited."""

import pytest

import evalgate as eg

AGENT = eg.define_agent(
    name="desk", model="openai:gpt-4o-mini", system_prompt="Svar på norsk.", temperature=0.5
)
FLOW = eg.define_flow(
    name="status",
    steps=[
        {"type": "set-variable", "variableName": "shop", "value": {"open": True}},
        {"type": "prompt", "model": "openai:gpt-4o-mini", "userPrompt": "Order {{id}}?"},
        {"type": "template", "template": "Order {{id}} ✓"},
    ],
)
GRADERS = [
    eg.called_tool("look_up", args={"id": 7}, times=1),
    eg.check(bool, name="truthy"),
    eg.completed(),
    eg.contains("blåbær"),
    eg.cost(0.25),
    eg.json_field("a.b[0]", equals=None),
    eg.json_schema({"type": "object"}),
    eg.judge("Is polite.").at_least(4),
    eg.judges.answers_question(),
    eg.latency(3000).soft(),
    eg.length(max_chars=80),
    eg.matches_expected(),
    eg.max_tokens(500),
    eg.max_tool_calls(2),
    eg.no_error(),
    eg.not_called_tool("refund"),
    eg.not_contains("sorry", case_sensitive=True),
    eg.numeric(1.5, tolerance=0.1),
    eg.ran_step("draft"),
    eg.regex(r"\d+", "i"),
    eg.scored("match"),
    eg.step_order(["a", "b"]),
    eg.tool_calls([{"name": "look_up"}], ordered=True),
    eg.tool_order(["a", "b"]),
    eg.used_no_tools(),
    eg.valid_json(),
]
SUITE = eg.define_eval(
    target={"agent": "desk"},
    graders=[eg.no_error()],
    recorded_tool_mode="continue",
    min_score=0.5,
    repeats=3,
    min_passes=2,
    cases=[
        eg.Case("plain", variables={"n": 1.0, "text": "猫 🐈", "none": None}),
        eg.Case(
            "full",
            messages=[{"role": "user", "content": "Where is order 7?"}],
            tool_mocks=[{"toolName": "look_up", "output": {"state": "shipped"}}],
            expected=eg.Expected(text="Shipped", facts=["It has shipped."]),
            expect=GRADERS,
            tags=["smoke"],
        ),
    ],
)


@pytest.mark.parametrize(
    ("defined", "known"),
    [
        pytest.param(
            SUITE, "48e01adf5435c56c278d3e57943425ce8b67c87d143982f168a69ddc3e3f4d5f", id="suite"
        ),
        pytest.param(
            FLOW, "502de1e2e38e4502930961bc65b80b79d1da57ccfc346b71efa3d0ad4a99dd03", id="flow"
        ),
        pytest.param(
            AGENT, "4923c9a28877174b1159591c495d2070de55307612490c905e95c0d0204b8629", id="agent"
        ),
    ],
)
def test_content_hash(defined, known):
    assert defined.content_hash == known


def test_fingerprints():
    assert [entry.fingerprint for entry in SUITE.entries] == [
        "aa94cf38e3e2144730fc90b341bed1d9aa03ea6fda6c1d2536b398a9241a7c00",
        "c58c2e55b57ecda44eead6b398e96a221694f8e360993fedeaf773e15bf63f07",
    ]
