"""Whatever a span's attributes hold, its trace is refused, or is graded and can be stored."""

import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from support.mutations import broken_json, changed, damaged, encoded, fuzz
from support.production import refund_trace, request, span

import evalgate as eg
from evalgate.client.traces import read_traces
from evalgate.otel.otlp import spans_in_json
from evalgate.otel.reading import run_of
from evalgate.otel.spans import BadSpans
from evalgate.otel.writing import resource_spans
from evalgate.runner.grading import grade
from evalgate.schema.codec import decode, encode
from evalgate.schema.errors import ConfigError
from evalgate.schema.results import RunDetail, RunResult

pytestmark = pytest.mark.slow

ARGS = {"order": 7}
ASKED = {"type": "tool_call", "id": "c", "name": "find", "arguments": ARGS}
CALLED = {"type": "tool-call", "toolCallId": "c", "toolName": "find", "input": ARGS}
OUT = "llm.output_messages.0.message"
# Each span's attributes. Objects and lists are sent as JSON text, as exporters do.
CONVENTIONS = {
    "GenAI": [
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "gpt-5.4-mini",
            "gen_ai.usage.input_tokens": 5,
            "gen_ai.usage.output_tokens": 2,
            "gen_ai.usage.cache_read.input_tokens": 1,
            "gen_ai.input.messages": [
                {"role": "user", "parts": [{"type": "text", "content": "Hi"}]},
                {"role": "tool", "parts": [{"type": "tool_call_response", "id": "b"}]},
            ],
            "gen_ai.output.messages": [
                {"role": "assistant", "parts": [ASKED], "finish_reason": "tool_call"}
            ],
        },
        {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "find",
            "gen_ai.tool.call.id": "c",
            "gen_ai.tool.call.arguments": ARGS,
            "gen_ai.tool.call.result": "sent",
        },
        {
            "gen_ai.operation.name": "retrieval",
            "gen_ai.retrieval.documents": [{"id": "d1", "content": "Sent.", "score": 1}],
        },
    ],
    "flattened": [
        {
            "gen_ai.system": "openai",
            "llm.request.type": "chat",
            "gen_ai.usage.prompt_tokens": 5,
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": [{"type": "text", "text": "Hi"}],
            "gen_ai.completion.0.role": "assistant",
            "gen_ai.completion.0.tool_calls.0.id": "c",
            "gen_ai.completion.0.tool_calls.0.name": "find",
            "gen_ai.completion.0.tool_calls.0.arguments": ARGS,
        },
        {
            "traceloop.span.kind": "tool",
            "traceloop.entity.name": "find",
            "traceloop.entity.input": {"args": [], "kwargs": ARGS},
            "traceloop.entity.output": "sent",
        },
    ],
    "OpenInference": [
        {
            "openinference.span.kind": "LLM",
            "llm.model_name": "gpt-5.4-mini",
            "llm.invocation_parameters": {"model": "gpt-5.4-mini"},
            "llm.token_count.prompt": 5,
            "llm.cost.total": 1,
            "input.value": {"messages": [{"role": "user", "content": "Hi"}]},
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.content": "Hi",
            f"{OUT}.role": "assistant",
            f"{OUT}.tool_calls.0.tool_call.id": "c",
            f"{OUT}.tool_calls.0.tool_call.function.name": "find",
            f"{OUT}.tool_calls.0.tool_call.function.arguments": ARGS,
        },
        {"openinference.span.kind": "TOOL", "tool.name": "find", "input.value": ARGS},
        {
            "openinference.span.kind": "RETRIEVER",
            "retrieval.documents.0.document.id": "d1",
            "retrieval.documents.0.document.content": "Sent.",
        },
    ],
    "Vercel": [
        {
            "ai.operationId": "ai.generateText.doGenerate",
            "ai.model.id": "gpt-5.4-mini",
            "ai.usage.inputTokens": 5,
            "ai.prompt.messages": [
                {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
                {"role": "assistant", "content": [CALLED | {"toolCallId": "b"}]},
                {"role": "tool", "content": [{"type": "tool-result", "output": {"value": 1}}]},
            ],
            "ai.response.toolCalls": [CALLED],
            "ai.response.finishReason": "tool-calls",
        },
        {
            "ai.operationId": "ai.toolCall",
            "ai.toolCall.name": "find",
            "ai.toolCall.id": "c",
            "ai.toolCall.args": ARGS,
            "ai.toolCall.result": "sent",
        },
    ],
}
GRADERS = [eg.called_tool("find", args=ARGS), eg.cost(1), eg.max_tokens(9), eg.contains("sent")]


def read(attributes):
    def sent(value):
        return value if type(value) in (str, int) else json.dumps(value)

    children = (
        span(1, number, 1, "work", {key: sent(value) for key, value in each.items()})
        for number, each in enumerate(attributes, 2)
        if isinstance(each, dict)
    )
    return spans_in_json(request(span(1, 1, None, "POST /chat"), *children)).spans


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_attributes(convention):
    sample = CONVENTIONS[convention]
    assert run_of(read(sample)).tool_calls[-1].name == "find"

    @settings(fuzz, max_examples=400)
    @given(changed(sample))
    def graded(attributes):
        with suppress(BadSpans):
            spans = read(attributes)
            assert spans_in_json({"resourceSpans": resource_spans(spans)}).spans == spans
            run = run_of(spans)
            result = RunResult.of(run, runner.run(grade(run, GRADERS, 60)))
            for outcome in result.outcomes:
                assert "Error" not in outcome.reasoning, outcome.reasoning
            result.detail = RunDetail.of(run)
            record = json.dumps(encode(result), allow_nan=False)
            assert decode(RunResult, json.loads(record), request=False).detail.steps

    with asyncio.Runner() as runner:
        graded()


def test_files(tmp_path):
    sample, path = request(*refund_trace(1)), tmp_path / "traces.json"
    lines = b"\n".join(json.dumps(request(each)).encode() for each in refund_trace(1))
    for content in (encoded(sample), lines):
        path.write_bytes(content)
        assert [len(spans) for spans in read_traces([path]).spans.values()] == [3]

    @settings(fuzz, max_examples=400)
    @given(broken_json(sample) | damaged(lines))
    def imported(content):
        path.write_bytes(content)
        try:
            found = read_traces([path])
        except ConfigError as error:
            refusals = [str(error)]
        else:
            assert found.spans or found.refusals
            refusals = found.refusals
        assert all(path.name in refusal for refusal in refusals)

    imported()
