"""Requests and replies, checked against the types of each vendor's own SDK."""

from collections.abc import Iterator

import pytest
from anthropic.types import Message as AnthropicMessage
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from google.genai import types as google
from openai.types.chat import ChatCompletion
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from pydantic import BaseModel, Field, TypeAdapter
from support.provider import KEYS, MODELS, PROTOCOLS, Raw, Say

from evalgate.llm.exchange import Message, ToolSpec
from evalgate.llm.seeding import messages_from_wire
from evalgate.schema.run import ToolCall

LOOKUP = ToolSpec("lookup", "Finds an order.", {"properties": {"id": {"type": "integer"}}})


class Line(BaseModel):
    count: int = Field(ge=1)


class Order(BaseModel):
    lines: list[Line]
    note: str | None


def unrolled(value):
    """pydantic checks an Iterable's items only as they are read."""
    if isinstance(value, dict):
        return {key: unrolled(item) for key, item in value.items()}
    return [unrolled(item) for item in value] if isinstance(value, list | Iterator) else value


def assert_fits_the_sdk(call):
    body = dict(call.body)
    if call.protocol == "google":
        google.GenerationConfig.model_validate(body.pop("generationConfig", {}))
        for content in [*body.pop("contents"), body.pop("systemInstruction", {})]:
            google.Content.model_validate(content)
        for tool in body.pop("tools", ()):
            google.Tool.model_validate(tool)
        assert body == {}
        return
    is_openai = call.protocol == "openai"
    shape = TypeAdapter(
        CompletionCreateParamsNonStreaming if is_openai else MessageCreateParamsNonStreaming
    )
    # Keys that the SDK does not know are dropped by validation.
    assert unrolled(shape.validate_python(body)) == body


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_parallel_calls_and_their_results_fit_the_sdk(ask, provider, protocol):
    provider.script([Say("Looking.", calls=[("lookup", {"id": 1}), ("lookup", {"id": 2})]), "Done"])
    seeded = messages_from_wire(
        [
            {"role": "system", "content": "Be kind."},
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "toolCalls": [{"toolCallId": "a", "toolName": "lookup"}]},
            {"role": "tool", "toolResults": [{"toolCallId": "a", "result": "none"}]},
        ]
    )
    parts = {
        "system": "Be brief.",
        "tools": [LOOKUP],
        "schema": Order.model_json_schema(),
        "params": {"max_tokens": 50, "stop": "END", "seed": 1},
    }
    first = ask(MODELS[protocol], seeded, **parts)
    assert (first.stop, first.message.text) == ("tool_calls", "Looking.")
    one, two = first.message.calls
    assert (one.args, two.args) == ({"id": 1}, {"id": 2})
    results = [
        ToolCall("lookup", id=one.id, output="sent"),
        ToolCall("lookup", id=two.id, error="no"),
    ]
    last = ask(MODELS[protocol], [*seeded, first.message, Message("tool", calls=results)], **parts)

    assert (last.stop, last.message.text) == ("end", "Done")
    assert (last.usage.model, last.usage.tokens) == (MODELS[protocol], 15)
    assert last.usage.cost_usd > 0
    for call in provider.calls:
        assert_fits_the_sdk(call)
        assert "Be brief." in call.text
        assert "Be kind." in call.text
        assert KEYS[protocol] in str(call.headers)
        assert KEYS[protocol] not in call.path
    assert len(provider.calls[-1].tool_results) == 3


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_stop_reasons(ask, provider, protocol, stop):
    provider.script(Say("Well", stop=stop))
    assert ask(MODELS[protocol]).stop == stop


def test_anthropic_thinking_goes_back_and_cached_tokens_count(ask, provider):
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "abc"},
        {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {"id": 1}},
    ]
    usage = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 1000}
    body = {"id": "m", "type": "message", "role": "assistant", "model": "x", "usage": usage}
    body |= {"content": blocks, "stop_reason": "tool_use"}
    AnthropicMessage.model_validate(body)
    provider.script(Raw(body))
    params = {"temperature": 0, "thinking": {"type": "enabled", "budget_tokens": 9000}}
    reply = ask("claude-haiku-4-5", params=params)
    ask("claude-haiku-4-5", [Message("user", "Hi"), reply.message], params=params)

    assert (reply.message.text, reply.usage.input_tokens) == ("", 1100)
    assert reply.usage.cost_usd == pytest.approx((100 * 1 + 1000 * 0.1 + 10 * 5) / 1e6)
    assert provider.calls[1].body["messages"][1]["content"] == blocks
    assert provider.calls[1].body["max_tokens"] > 9000
    assert_fits_the_sdk(provider.calls[1])


def test_google_signatures_go_back_and_thoughts_count_as_output(ask, provider):
    parts = [
        {"text": "Hm.", "thought": True},
        {"functionCall": {"name": "lookup", "args": {}}, "thoughtSignature": "YWJj"},
    ]
    usage = {"promptTokenCount": 7, "candidatesTokenCount": 2, "thoughtsTokenCount": 30}
    body = {"candidates": [{"content": {"parts": parts}}], "usageMetadata": usage}
    google.GenerateContentResponse.model_validate(body)
    provider.script([Raw(body), Raw({"promptFeedback": {"blockReason": "SAFETY"}})])
    reply = ask("gemini-2.5-flash")
    history = [Message("user", "Hi"), reply.message, Message("tool", calls=reply.message.calls)]

    assert (reply.message.text, reply.usage.output_tokens) == ("", 32)
    assert ask("gemini-2.5-flash", history).stop == "refusal"
    _, asked, answered = provider.calls[1].body["contents"]
    assert asked["parts"] == parts
    assert "id" not in answered["parts"][0]["functionResponse"]


def test_openai_reasoning_goes_back_and_broken_arguments_stay_text(ask, provider):
    call = {"id": "c", "type": "function", "function": {"name": "lookup", "arguments": '{"id": '}}
    turn = {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [call]}
    body = {"id": "r", "object": "chat.completion", "created": 1, "model": "x"}
    body["choices"] = [{"index": 0, "finish_reason": "stop", "message": turn}]
    ChatCompletion.model_validate(body)
    provider.script(Raw(body))
    reply = ask("gpt-4o-mini")
    ask("gpt-4o-mini", [reply.message])

    assert (reply.stop, reply.message.calls[0].args) == ("tool_calls", '{"id": ')
    assert (reply.usage.tokens, reply.usage.cost_usd) == (None, None)
    assert provider.calls[1].body["messages"][0]["reasoning_content"] == "Hm."


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        ("gpt-4o-mini", {"temperature", "max_tokens"}),
        ("openai:gpt-oss:20b", {"temperature", "max_tokens"}),
        ("gpt-5-mini", {"max_completion_tokens"}),
        ("o3", {"max_completion_tokens"}),
        ("claude-haiku-4-5", {"temperature", "max_tokens"}),
        ("claude-opus-4-7", {"max_tokens"}),
    ],
)
def test_reasoning_models_get_only_what_they_take(ask, provider, model, sent):
    provider.script("Hello")
    ask(model, params={"temperature": 0, "max_tokens": 9})
    assert provider.calls[0].body.keys() - {"model", "messages"} == sent


def test_a_schema_is_enforced_only_where_that_keeps_its_meaning(ask, provider):
    provider.script("{}")
    tally = {"type": "object", "additionalProperties": {"type": "integer"}}
    for model in ("gpt-4o-mini", "claude-haiku-4-5"):
        ask(model, schema=Order.model_json_schema())
        ask(model, schema=tally)
    strict, loose, enforced, in_words = (call.body for call in provider.calls)

    assert strict["response_format"]["json_schema"]["strict"] is True
    assert loose["response_format"]["json_schema"] == {
        "name": "reply",
        "schema": tally,
        "strict": False,
    }
    line = enforced["output_config"]["format"]["schema"]["$defs"]["Line"]
    assert line["additionalProperties"] is False
    assert "minimum" not in line["properties"]["count"]
    assert "output_config" not in in_words
    assert "additionalProperties" in in_words["system"]
