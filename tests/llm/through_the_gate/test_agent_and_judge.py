import pytest
from support.provider import KEYS, MODELS, Say, verdict

LOOK_UP = [("lookup_order", {"order_id": "0"})]
JUDGED = 'called_tool("lookup_order", args={"order_id": "0"}), judge("It gives the status.")'


@pytest.mark.slow
def test_an_agent_uses_its_tool_and_is_judged(project, provider, agent_suite, protocol, model):
    agent_suite(model, JUDGED)
    judged = verdict("pass", reasoning="It says so.", evidence=[("tool_call", 999)])
    provider.script([Say(calls=LOOK_UP), "It is on its way.", judged])

    done = project.gate(env=provider.env(protocol))

    assert done.code == 0, done.output
    first, second, judging = provider.calls
    assert "Track orders." in first.text
    assert "Where is order 0?" in first.text
    assert "Finds an order by its number." in str(first.body["tools"])
    assert "Order 0 has shipped." in second.tool_results[0]
    for seen in ("It gives the status.", "Where is order 0?", "has shipped", "It is on its way."):
        assert seen in judging.text
    for call in provider.calls:
        assert call.protocol == protocol
        assert KEYS[protocol] in str(call.headers)
        assert KEYS[protocol] not in call.path
    case = done.cases["order-0"]
    assert case["outputExcerpt"] == "It is on its way."
    outcome = case["outcomes"][1]
    assert (outcome["kind"], outcome["verdict"]) == ("ai", "pass")
    assert outcome["reasoning"] == "It says so."
    assert outcome["model"].endswith(judging.model)
    assert not outcome["evidence"]


@pytest.mark.slow
def test_a_failing_verdict_turns_the_gate_red(project, provider, judged_suite, protocol, model):
    judged_suite(model)
    provider.script(verdict("fail", reasoning="It never greets the customer."))
    done = project.gate(env=provider.env(protocol))
    assert (done.code, done.statuses) == (1, {"order-0": "failed"})
    assert "It never greets the customer." in done.output


@pytest.mark.slow
def test_tokens_and_cost_are_reported_with_the_judges_apart(
    project, provider, agent_suite, protocol
):
    project.write(
        "pyproject.toml",
        f"""
        [tool.evalgate.prices]
        "{protocol}:house-agent" = {{ input = 2, output = 10 }}
        "house-judge" = {{ input = 1, output = 4.5 }}
        """,
    )
    graders = f'cost(0.0061), cost(0.0059).soft(), judge("Polite.", model="{protocol}:house-judge")'
    agent_suite(f"{protocol}:house-agent", graders, cases=2)

    def reply(call):
        if call.is_judge:
            return Say(verdict(), input_tokens=7000, output_tokens=200)
        calls = [] if call.tool_results else LOOK_UP
        return Say("Shipped.", calls, input_tokens=1000, output_tokens=100)

    provider.script(reply)
    done = project.gate(env=provider.env(protocol))

    assert done.code == 0, done.output
    for case in done.cases.values():
        assert [outcome["passed"] for outcome in case["outcomes"]] == [True, False, True]
        assert (case["tokens"], case["costUsd"]) == (2200, pytest.approx(0.006))
        assert (case["judgeTokens"], case["judgeCostUsd"]) == (7200, pytest.approx(0.0079))
    [suite] = done.report["suites"]
    assert (suite["tokens"], suite["costUsd"]) == (4400, pytest.approx(0.012))
    assert (suite["judgeTokens"], suite["judgeCostUsd"]) == (14400, pytest.approx(0.0158))


@pytest.mark.slow
def test_a_well_known_model_has_a_price(project, provider, agent_suite, protocol, model):
    agent_suite(model, "cost(0.01)")
    provider.script("Shipped.")
    done = project.gate(env=provider.env(protocol))
    assert done.code == 0, done.output
    assert 0 < done.cases["order-0"]["costUsd"] < 0.001


@pytest.mark.slow
def test_an_unknown_price_never_passes(project, provider, agent_suite):
    agent_suite("openai:house-agent", "cost(1000)")
    provider.script("Shipped.")
    done = project.gate(env=provider.env("openai"))
    assert done.code == 1, done.output
    assert (done.cases["order-0"]["tokens"], done.cases["order-0"]["costUsd"]) == (15, None)
    assert "house-agent" in done.output
    assert "prices" in done.output


@pytest.mark.slow
def test_the_model_flag_replaces_the_targets_model_only(project, provider, agent_suite):
    agent_suite(MODELS["openai"], f'judge("Polite.", model="{MODELS["anthropic"]}")')
    provider.script(["Shipped.", verdict()])

    done = project.gate("--model", "google:other", env=provider.env("google", "anthropic"))

    assert done.code == 0, done.output
    asked = [f"{call.protocol}:{call.model}" for call in provider.calls]
    assert asked == ["google:other", MODELS["anthropic"]]
    assert done.cases["order-0"]["model"].endswith("other")
