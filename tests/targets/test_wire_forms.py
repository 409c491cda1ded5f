"""Agents, flows and suites as data: canonical forms, hashes and refusals."""

from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate import (
    Case,
    DefinitionError,
    contains,
    current_model,
    define_agent,
    define_eval,
    define_flow,
    no_error,
    tool,
)
from evalgate.definitions.agent import agent_from_wire
from evalgate.definitions.flow import flow_from_wire
from evalgate.definitions.wire import suite_from_wire


@tool(name="find")
def look_up(order: int, schema: Literal["a", "b"] = "a", note: str | None = None) -> str:
    """Finds an order."""
    return str(order)


def test_an_agent_describes_its_tools_and_round_trips():
    agent = define_agent(name="desk", model="openai:a", tools=[look_up, "ship"], max_turns=3)
    (described,) = agent.definition["config"]["tools"]["runtimeTools"]
    assert (described["name"], described["description"]) == ("find", "Finds an order.")
    schema = described["parametersSchema"]
    assert (schema["required"], schema["properties"]["order"]) == (["order"], {"type": "integer"})
    assert agent_from_wire(agent.definition).definition == agent.definition


def agent_with(schema, **config):
    tools = {"runtimeTools": [{"name": "t", "parametersSchema": schema}]}
    return agent_from_wire({"name": "désk", "config": {"model": "m", "tools": tools, **config}})


values = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text("019aé\uffff😀", max_size=3), inner, max_size=4)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(values, st.floats(0, 2))
def test_an_agent_round_trips_whatever_its_schema_holds(value, temperature):
    agent = agent_with({"default": value}, temperature=temperature)
    assert agent_from_wire(agent.definition).content_hash == agent.content_hash


def test_an_agents_hash_is_the_one_that_runtype_sdk_computes():
    agent = agent_with(
        {"10": 1e-05, "9": [1.0, 1e-07, None], "\uffff": 1, "😀": 2, "default": None}
    )
    assert agent.content_hash == "56419e1ea07d901aeb3ce3e2d7d0c545ab662c97aa0dc91dee76d166ff3c7df5"


def test_spellings_of_a_flow_hash_alike():
    config = {"model": "m", "userPrompt": "Hi", "text": "Hi", "responseFormat": "text"}
    ask = {"type": "prompt", "name": "ask", "order": 1, "enabled": True, "config": config}
    call = {"type": "tool-call", "name": "call", "order": 2, "config": {"toolName": "tool:find"}}
    wire = flow_from_wire({"name": "f", "steps": [call, ask]})
    inline = define_eval(target={"flow": "f"}, name="own", cases=[Case("c", expect=[no_error()])])
    python = define_flow(
        name="f",
        steps=[
            {"type": "prompt", "name": "ask", "model": "m", "prompt": "Hi"},
            {"type": "tool-call", "name": "call", "tool": look_up, "args": {}},
        ],
        evals=[inline, {"cases": inline.cases, "minScore": 0.5}],
    )
    assert wire.content_hash == python.content_hash
    assert flow_from_wire(python.definition).definition == python.definition
    assert [(s.name, s.target) for s in python.evals] == [("own", python), ("flow:f", python)]


@pytest.mark.parametrize(
    ("step", "path", "cause"),
    [
        ({"type": "crawl"}, "type", "'crawl' is not supported"),
        ({"type": "template", "template": "a", "when": "x"}, "when", "'when' is not supported"),
        ({"type": "template", "template": "{{a..b}}"}, "config.template", "invalid path"),
        ({"type": "prompt", "prompt": "a"}, "config.model", "model is missing"),
        ({"type": "prompt", "model": "m", "prompt": "a", "topK": 1}, "config.topK", "'topK'"),
        ({"type": "tool-call", "tool": "t", "args": []}, "config.args", "must be an object"),
    ],
)
def test_a_refusal_names_its_field(step, path, cause):
    with pytest.raises(DefinitionError, match=cause) as caught:
        flow_from_wire({"name": "f", "steps": [step]})
    assert caught.value.path == f"steps[0].{path}"


def test_a_suite_round_trips():
    mocks = [{"tool_name": look_up, "output": 1, "is_error": False}]
    suite = define_eval(
        target={"agent": "desk"},
        graders=[no_error()],
        recorded_tool_mode="continue",
        recorded_tool_unmatched_policy="stub",
        min_score=0.5,
        cases=[Case("a", tool_mocks=mocks, expect=[contains("x")]), Case("b", tool_mocks=[])],
    )
    inputs = [case["input"] for case in suite.definition["cases"]]
    assert inputs == [{"toolMocks": [{"toolName": "find", "output": 1}]}, {"toolMocks": []}]
    assert suite_from_wire(suite.definition).content_hash == suite.content_hash


def test_current_model_outside_a_run():
    assert (current_model(), current_model("openai:a")) == (None, "openai:a")
