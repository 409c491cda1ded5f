"""Parameters, as each protocol spells them and as models refuse them."""

import pytest
from anthropic.types import OutputConfigParam, ThinkingConfigParam
from google.genai import types as google
from pydantic import TypeAdapter
from support.provider import Fail, Raw, Say

from evalgate import define_agent, define_flow
from evalgate.definitions.agent import agent_from_wire
from evalgate.llm.exchange import Message
from evalgate.llm.failures import ModelError
from evalgate.schema.errors import DefinitionError

ADAPTIVE = {"thinking": {"type": "adaptive"}, "max_tokens": 21_333}


@pytest.mark.parametrize(
    ("model", "params", "sent"),
    [
        ("claude-sonnet-5-5", {}, ADAPTIVE | {"output_config": {"effort": "low"}}),
        ("claude-opus-4-6", {"temperature": 0}, ADAPTIVE | {"output_config": {"effort": "low"}}),
        (
            "claude-haiku-4-5-20251001",
            {},
            {"thinking": {"type": "enabled", "budget_tokens": 2048}, "max_tokens": 6144},
        ),
        (
            "claude-haiku-4-5",
            {"reasoning_effort": "high", "max_tokens": 4000},
            {"thinking": {"type": "enabled", "budget_tokens": 2000}, "max_tokens": 4000},
        ),
        (
            "claude-sonnet-5",
            {"reasoning_effort": "none"},
            {"thinking": {"type": "disabled"}, "max_tokens": 4096},
        ),
        (
            "gemini-3.5-flash",
            {},
            {"generationConfig": {"thinkingConfig": {"thinkingLevel": "LOW"}}},
        ),
        ("gemini-2.5-pro", {}, {"generationConfig": {"thinkingConfig": {"thinkingBudget": 2048}}}),
        ("gpt-5.4-mini", {}, {"reasoning_effort": "low"}),
    ],
)
def test_reasoning_effort_is_translated(ask, provider, model, params, sent):
    provider.script("Hello")
    ask(model, params={"reasoning_effort": "low"} | params)
    body = provider.calls[0].body
    assert {k: body[k] for k in body.keys() - {"model", "messages", "contents"}} == sent
    google.GenerationConfig.model_validate(sent.get("generationConfig", {}))
    for key, shape in (("thinking", ThinkingConfigParam), ("output_config", OutputConfigParam)):
        if key in sent:
            assert TypeAdapter(shape).validate_python(sent[key]) == sent[key]


@pytest.mark.parametrize(
    ("model", "refusal"),
    [
        ("gpt-5.4-mini", "Unsupported parameter: 'stop' is not supported with this model."),
        ("openai:grok-4", "Argument not supported on this model: stop"),
        ("openai:grok-4.5", "Model grok-4.5 does not support parameter stop."),
        ("anthropic:house", "stop_sequences: Extra inputs are not permitted"),
        ("google:house", "This model doesn't support the stopSequences field."),
    ],
)
def test_a_refused_stop_is_left_out_and_applied_to_the_reply(ask, provider, model, refusal):
    runs_on = Say("One. END two STOP", calls=[("lookup", {})], stop="length")
    provider.script([Fail(400, refusal), runs_on, "<think>END?</think>Yes STOP", "Whole"])
    replies = [ask(model, params={"stop": ["STOP", "END"]}) for _ in range(3)]
    assert [(reply.message.text, reply.message.calls, reply.stop) for reply in replies] == [
        ("One. ", [], "end"),
        ("<think>END?</think>Yes ", [], "end"),
        ("Whole", [], "end"),
    ]
    assert ["STOP" in str(call.body) for call in provider.calls] == [True, False, False, False]


def test_top_p_gives_way_only_to_a_temperature(ask, provider):
    both = "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
    provider.script([Fail(400, both), "A", "B", "C"])
    for params in ({"temperature": 0}, {"temperature": 0}, {}):
        ask("claude-haiku-4-5", params=params | {"top_p": 0.5})
    sent = [(call.body.get("temperature"), call.body.get("top_p")) for call in provider.calls]
    assert sent == [(0, 0.5), (0, None), (0, None), (None, 0.5)]


def test_a_refused_effort_is_an_error_and_not_another_effort(ask, provider):
    provider.script(Fail(400, "Unsupported value: 'reasoning_effort' does not support 'minimal'"))
    with pytest.raises(ModelError, match="minimal"):
        ask("gpt-5.6-luna", params={"reasoning_effort": "minimal"})


def test_stale_signed_thinking_is_left_out_of_that_request_alone(ask, provider):
    blocks = [{"type": "thinking", "thinking": "", "signature": "s"}, {"type": "text", "text": "A"}]
    stale = "messages.1.content.0: Invalid `signature` in `thinking` block."
    provider.script([Raw({"content": blocks}), Fail(400, stale), "B", "C"])
    history = [Message("user", "Hi"), ask("anthropic:house").message, Message("user", "More")]
    assert [ask("anthropic:house", history).message.text for _ in "BC"] == ["B", "C"]
    sent = [call.body["messages"][1]["content"] for call in provider.calls[1:]]
    assert sent == [blocks, blocks[1:], blocks]


def agent(**more):
    return define_agent(name="desk", model="gpt-5.4-mini", **more)


def test_params_are_in_a_definition_only_when_set():
    assert agent(params={"user": None}).definition["config"] == {"model": "gpt-5.4-mini"}
    assert agent(params={"max_tokens": 9}).definition == agent(max_tokens=9).definition
    low = agent(params={"reasoning_effort": "low"}).definition
    assert low["config"]["params"] == {"reasoning_effort": "low"}
    assert agent_from_wire(low).definition == low
    step = {"type": "prompt", "model": "gpt-5.4-mini", "prompt": "Hi", "params": {"top_k": 3}}
    [read] = define_flow(name="f", steps=[step]).definition["steps"]
    assert read["config"]["params"] == {"top_k": 3}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"params": "low"}, "params must be an object"),
        ({"params": {"stream": True}}, "params cannot set stream"),
        ({"params": {"top_p": 3}}, "a number from 0 to 1"),
        ({"params": {"temperature": 1}, "temperature": 0}, "both in params and beside it"),
        ({"params": {"user": object()}}, "params"),
    ],
)
def test_unusable_params_are_refused(given, message):
    with pytest.raises(DefinitionError, match=message):
        agent(**given)
