"""Spans of each convention give the same run, and what they do not show is never a pass."""

import asyncio
import json
import random
from dataclasses import replace

import pytest
from support.project import shared_file

import evalgate as eg
from evalgate.llm.prices import Prices
from evalgate.otel.otlp import spans_in_json
from evalgate.otel.reading import fill_run, mark_incomplete, missing_parents, run_of
from evalgate.otel.spans import BadSpans, Event, Span
from evalgate.runner.grading import grade, withhold
from evalgate.schema.codec import encode, restore
from evalgate.schema.results import RunDetail, RunResult
from evalgate.schema.run import Expected, Run

QUESTION, ANSWER, ARGS = "Where is 7?", "It <b>shipped</b>.", {"order": "7"}
TEXT = json.dumps(ARGS)


def span(number, parent, attributes=None, *, lasts=1, **fields):
    """Make a span that starts at its number, in seconds."""
    ids = "a" * 32, f"{number:016x}", None if parent is None else f"{parent:016x}"
    times = {"start_ns": number * 10**9, "end_ns": (number + lasts) * 10**9}
    return Span(*ids, attributes=attributes or {}, **{"name": f"s{number}"} | times | fields)


def chat(finish="stop", **more):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.response.finish_reasons": [finish],
    } | more


def tool(name="track", **more):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name} | {
        f"gen_ai.tool.call.{key}": value for key, value in more.items()
    }


def under_a_root(*children):
    made = [span(2 * at, 1, each) for at, each in enumerate(children, 1)]
    return [span(1, None, lasts=99), *made]


def said(role, *parts):
    return {"role": role, "parts": list(parts)}


USER = said("user", {"type": "text", "content": QUESTION})
ASKS = said("assistant", {"type": "tool_call", "id": "c", "name": "track", "arguments": ARGS})
RESULT = said("tool", {"type": "tool_call_response", "id": "c", "response": "sent"})
REPLY = said("assistant", {"type": "text", "content": ANSWER})
CALL = {"id": "c", "function": {"name": "track", "arguments": TEXT}}


def genai(encoded=json.dumps):
    def call(finish, prompt, reply):
        keys = {"gen_ai.input.messages": encoded(prompt), "gen_ai.output.messages": encoded(reply)}
        return chat(finish, **keys)

    return call("tool_calls", [USER], [ASKS]), call("stop", [USER, ASKS, RESULT], [REPLY])


def flattened():
    user = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": QUESTION}
    asks = {"id": "c", "name": "track", "arguments": TEXT}
    result = {"role": "tool", "content": "sent", "tool_call_id": "c"}
    return (
        chat("tool_calls", **user)
        | {f"gen_ai.completion.0.tool_calls.0.{key}": value for key, value in asks.items()},
        chat(**user)
        | {f"gen_ai.prompt.10.{key}": value for key, value in result.items()}
        | {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": ANSWER},
    )


def openinference():
    both = {
        "openinference.span.kind": "LLM",
        "llm.system": "openai",
        "llm.model_name": "gpt-4o-mini",
        "llm.token_count.prompt": 10,
        "llm.token_count.completion": 5,
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": QUESTION,
        "llm.output_messages.0.message.role": "assistant",
    }
    asks = {"id": "c", "function.name": "track", "function.arguments": TEXT}
    part = "llm.output_messages.0.message"
    return (
        both | {f"{part}.tool_calls.0.tool_call.{key}": value for key, value in asks.items()},
        {"openinference.span.kind": "TOOL", "tool.name": "track"}
        | {"input.value": "{'order': '7'}", "output.value": "sent"},
        both
        | {f"{part}.contents.0.message_content.type": "text"}
        | {f"{part}.contents.0.message_content.text": ANSWER},
    )


def ai_sdk():
    both = {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.model.provider": "openai.chat",
        "ai.model.id": "gpt-4o-mini",
        "ai.usage.promptTokens": 10,
        "ai.usage.completionTokens": 5,
        "ai.prompt.messages": json.dumps([{"role": "user", "content": QUESTION}]),
    }
    asks = json.dumps([{"toolCallId": "c", "toolName": "track", "input": TEXT}])
    ran = {"name": "track", "id": "c", "args": TEXT, "result": "sent"}
    _, *inner = under_a_root(
        both | {"ai.response.toolCalls": asks, "ai.response.finishReason": "tool-calls"},
        {"ai.operationId": "ai.toolCall"} | {f"ai.toolCall.{k}": v for k, v in ran.items()},
        both | {"ai.response.text": ANSWER, "ai.response.finishReason": "stop"},
    )
    return [span(1, None, both | {"ai.operationId": "ai.generateText"}, lasts=99), *inner]


def events():
    root, first, last = under_a_root(chat("tool_calls"), chat())
    user = Event("gen_ai.user.message", {"content": QUESTION})
    asks = Event("gen_ai.choice", {"message": json.dumps({"tool_calls": [CALL]})})
    result = Event("gen_ai.tool.message", {"gen_ai.event.content": '{"id":"c","content":"sent"}'})
    whole = json.dumps([{"role": "assistant", "content": ANSWER}])
    reply = Event("gen_ai.content.completion", {"gen_ai.completion": whole})
    return [root, replace(first, events=[user, asks]), replace(last, events=[user, result, reply])]


def nested():
    """Two spans for each model call and two for the tool, which is inside a model's."""
    first, last = genai()
    return [
        span(1, None, {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 20}),
        span(2, 1, chat(), lasts=6),
        span(3, 2, lasts=2),
        span(4, 3, first),
        span(5, 2, tool(id="c"), lasts=2),
        span(6, 5, tool(arguments=TEXT, result="sent")),
        span(8, 1, last, lasts=2),
        span(9, 8, chat()),
    ]


def side_by_side():
    root, *calls = under_a_root(*genai())
    return [root, *calls, *(replace(c, span_id="f" + c.span_id[1:], scope="other") for c in calls)]


AGENTS = {
    "GenAI": under_a_root(*genai()),
    "GenAI, structured": under_a_root(*genai(list)),
    "GenAI, with a tool span": under_a_root(genai()[0], tool(arguments=TEXT), genai()[1]),
    "flattened": under_a_root(*flattened()),
    "events": events(),
    "OpenInference": under_a_root(*openinference()),
    "AI SDK": ai_sdk(),
    "nested": nested(),
    "two instrumentations": side_by_side(),
}


@pytest.mark.parametrize("name", AGENTS)
def test_each_convention_gives_the_same_run_in_any_order_and_sent_twice(name):
    spans = AGENTS[name] * 2
    random.Random(name).shuffle(spans)

    run = run_of(spans)

    assert [(c.name, c.args, c.output) for c in run.tool_calls] == [("track", ARGS, "sent")]
    assert [(u.model, u.tokens) for u in run.usage] == [("openai:gpt-4o-mini", 15)] * 2
    assert run.cost_usd == pytest.approx(9e-6)
    assert (run.messages, run.text) == ([{"role": "user", "content": QUESTION}], ANSWER)
    assert run.transcript == [*run.messages, {"role": "assistant", "content": ANSWER}]
    first, last = (step for step in run.steps if step.type == "prompt")
    assert first.position < run.tool_calls[0].position < last.position
    assert {step.parent for step in run.steps} <= {None, *(step.id for step in run.steps)}
    assert (run.unknown, run.missed_calls, run.error, run.undecided) == ({}, {}, None, None)


def real(name):
    decoded = spans_in_json(json.loads(shared_file(f"data/{name}").read_text(encoding="utf-8")))
    assert not decoded.rejected
    return run_of(decoded.spans)


def test_a_real_agent_exported_by_tempo():
    run = real("otel-genai-tempo.json")

    assert [(u.input_tokens, u.output_tokens) for u in run.usage] == [(2256, 13), (2392, 116)]
    assert run.tokens == 4648 + 129
    assert [(call.name, call.args) for call in run.tool_calls] == [("helm_list_releases", {})]
    assert run.messages == [{"role": "user", "content": "list all helm releases"}]
    assert run.text.startswith("There are two Helm releases")
    assert not run.unknown
    assert not run.missed_calls


def test_a_real_retrieval_in_three_batches():
    run = real("otel-openinference-rag.json")

    assert [(u.input_tokens, u.output_tokens) for u in run.usage] == [(629, 19)]
    assert (len(run.context), run.tool_calls) == (3, [])
    assert run.messages == [{"role": "user", "content": "what was meta's revenue in Q4 2023"}]
    assert run.text == "Meta Platforms Inc.'s revenue in Q4 2023 was $40.1 billion."
    assert not run.unknown
    assert not run.missed_calls


def record_of(run):
    return encode(replace(RunResult.of(run, []), detail=RunDetail.of(run)))


def verdicts(run, *graders):
    """Grade the run as it comes back from the store: P passes, F fails, and ? cannot tell."""
    run = restore(RunResult, record_of(run)).to_run()
    outcomes = withhold(run, graders, asyncio.run(grade(run, graders, 60)))
    assert all("cannot tell" in each.reasoning for each in outcomes if each.crashed), outcomes
    return "".join("?" if each.crashed else "P" if each.passed else "F" for each in outcomes)


def answered(spans):
    run = Run(output=ANSWER, text=ANSWER)
    fill_run(run, spans)
    return run


def test_arguments_and_results_that_were_not_exported():
    run = answered(under_a_root(chat("tool_calls"), tool(), chat()))
    track, refund = {"name": "track", "args": ARGS}, {"name": "refund"}

    assert verdicts(run, eg.called_tool("track"), eg.not_called_tool("refund")) == "PP"
    assert verdicts(run, *(eg.called_tool("track", args=ARGS, times=n) for n in (0, 1, 2))) == "??F"
    assert verdicts(run, eg.called_tool("track", args=ARGS), eg.contains("shipped")) == "?P"
    assert verdicts(run, eg.tool_calls([track]), eg.tool_calls([track, refund])) == "?F"
    assert verdicts(run, eg.judge("Tracks it."), eg.judges.faithfulness()) == "??"
    reads_args = eg.check(lambda run: not run.tool_calls[0].args)
    assert verdicts(run, reads_args, eg.check(lambda run: "shipped" in run.text)) == "?P"


CUT = {"gen_ai.output.messages": json.dumps([ASKS])[:60]}
HIDDEN = {"openinference.span.kind": "LLM", "output.value": "__REDACTED__"}
UNSEEN_CALLS = {
    "no names": under_a_root(chat("tool_calls"), chat()),
    "a span for only one round": under_a_root(chat("tool_calls"), chat("tool_use"), tool()),
    "cut short": under_a_root(chat("tool_calls", **CUT)),
    "no reason": under_a_root(HIDDEN),
    "a reason that says nothing": under_a_root(chat(**{"gen_ai.provider.name": "gcp.gemini"})),
    "dropped attributes": [span(1, None, genai()[0], dropped=3)],
    "a nameless tool": under_a_root(chat(), tool("")),
    "no convention": under_a_root({"http.request.method": "POST"}),
    "a remote agent": [span(1, None, {"gen_ai.operation.name": "invoke_agent"}, kind="client")],
    "no spans": [],
}


@pytest.mark.parametrize("name", UNSEEN_CALLS)
def test_calls_that_may_be_unseen(name):
    run = answered(UNSEEN_CALLS[name])
    assert verdicts(run, eg.not_called_tool("refund"), eg.called_tool("refund")) == "??"


def test_a_model_that_only_answered_needs_no_content():
    run = answered(under_a_root(chat()))
    assert verdicts(run, eg.used_no_tools(), eg.called_tool("x"), eg.max_tokens(15)) == "PFP"


def test_an_output_that_was_not_exported():
    for spans in (under_a_root(chat()), under_a_root(genai()[0])):
        graders = eg.not_contains("x"), eg.contains("x"), eg.judge("Is polite."), eg.no_error()
        assert verdicts(run_of(spans), *graders) == "???P"


@pytest.mark.parametrize("count", [None, 0, -1, "many", 1e30, True])
def test_usage_that_was_not_exported(count):
    run = answered(under_a_root(chat(), chat(**{"gen_ai.usage.input_tokens": count})))
    assert verdicts(run, eg.max_tokens(99), eg.cost(1), eg.check(lambda r: not r.tokens)) == "???"


def test_cached_tokens_and_the_settings_price_a_call():
    spans = under_a_root(chat(**{"gen_ai.usage.cache_read.input_tokens": 10}))
    assert run_of(spans).cost_usd == pytest.approx(3.75e-6)
    prices = Prices({"gpt-4o-mini": {"input": 1e6, "output": 2e6}})
    assert run_of(spans, prices).cost_usd == 20


def test_a_span_that_never_arrived():
    spans = [*AGENTS["GenAI"], span(50, 49)]
    run = run_of(spans)

    assert missing_parents(spans) == {f"{49:016x}"}
    graders = eg.not_called_tool("refund"), eg.max_tokens(99), eg.ran_step("x"), eg.completed()
    assert verdicts(run, *graders, eg.called_tool("track"), eg.ran_step("s50")) == "????PP"
    assert run.tokens is None
    assert not missing_parents([span(2, 1, kind="server")])
    assert missing_parents([span(2, 1)])
    assert not missing_parents([span(2, 1)], f"{1:016x}")


def test_a_trace_that_turns_out_incomplete_after_grading():
    run, graders = answered(AGENTS["GenAI"]), [eg.max_tokens(99), eg.contains("shipped")]
    outcomes = asyncio.run(grade(run, graders, 60))
    mark_incomplete(run, "a span came late")
    assert [each.crashed for each in withhold(run, graders, outcomes)] == [True, False]


def test_calls_that_look_alike_are_counted_apart():
    asks, answers = genai()
    again = under_a_root(asks, tool(id="c"), asks, tool(id="c"), answers)
    assert (len(run_of(again).tool_calls), run_of(again).tokens) == (2, 45)
    sub_agent = [span(1, None, chat(), lasts=9), span(2, 1, tool(), lasts=5), span(3, 2, chat())]
    assert run_of(sub_agent).tokens == 30
    two_inside = [span(1, None, chat(), lasts=9), span(2, 1, chat()), span(4, 1, chat())]
    assert run_of(two_inside).tokens == 30


def documents(prefix, kind, *ids):
    flat = {"openinference.span.kind": kind}
    for at, each in enumerate(ids):
        flat |= {f"{prefix}.{at}.document.id": each, f"{prefix}.{at}.document.content": f"{each}!"}
    return flat


def test_context_is_what_the_last_stage_of_a_search_returned():
    found = documents("retrieval.documents", "RETRIEVER", "a", "b", "c")
    reranked = documents("reranker.output_documents", "RERANKER", "c", "a")
    assert answered([span(1, None, found), span(2, 1, found)]).context_ids == ["a", "b", "c"]
    assert answered(under_a_root(found, reranked)).context == ["c!", "a!"]

    only_ids = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": '[{"id": 7}]'}
    for search, expected in [(only_ids, "P?"), ({"gen_ai.operation.name": "retrieval"}, "??")]:
        run = answered(under_a_root(search, chat()))
        run.expectation = Expected(json=[7])
        assert verdicts(run, eg.recall_at_k(1).at_least(1), eg.judges.grounded()) == expected


@pytest.mark.parametrize(
    ("message", "attributes", "fate"),
    [
        ("Error code: 429 - {'error': {'message': 'Slow down'}}", {}, "undecided"),
        ("Overloaded", {"http.response.status_code": 529}, "undecided"),
        ("Connection error.", {"error.type": "APIConnectionError"}, "undecided"),
        ("Incorrect API key", {"error.type": "AuthenticationError"}, "undecided"),
        ("BadRequestError: Error code: 400 - maximum context length", {}, "error"),
        ("Invalid schema", {"error.type": "400"}, "error"),
    ],
)
def test_a_failed_model_call_counts_unless_a_later_one_answered(message, attributes, fate):
    failed = span(4, 1, {"gen_ai.operation.name": "chat"} | attributes, error=message)
    run = answered([*under_a_root(chat()), failed])
    assert message in getattr(run, fate)
    assert not (run.error and run.undecided)

    run = answered([span(1, None), failed, span(6, 1, chat())])
    assert (run.error, run.undecided, run.tokens) == (None, None, 15)


def test_cycles_and_too_many_spans_are_refused():
    with pytest.raises(BadSpans, match="cycle"):
        run_of([span(1, None), span(2, 3), span(3, 2)])
    with pytest.raises(BadSpans, match="10,000 spans"):
        run_of([span(n, None) for n in range(1, 10_002)])


def test_a_trace_may_be_as_deep_as_it_is_long():
    run = run_of([span(n, n - 1 or None, chat()) for n in range(1, 10_001)])
    assert (len(run.steps), run.tokens) == (10_000, 15)


JUNK = [None, True, -1, 0.5, "", "x", "[1", "[{}]", '"{}"', [], [None], [{"type": []}], {}]


def test_values_of_the_wrong_type_break_nothing():
    chance = random.Random(3)

    def damaged(value):
        if chance.random() < 0.1:
            return chance.choice(JUNK)
        if isinstance(value, str) and value.startswith("[{"):
            return json.dumps(damaged(json.loads(value)))
        if isinstance(value, dict):
            return {key: damaged(item) for key, item in value.items()}
        return [damaged(item) for item in value] if isinstance(value, list) else value

    for spans in list(AGENTS.values()) * 60:
        spans = [
            replace(each, attributes={k: damaged(v) for k, v in each.attributes.items()})
            for each in spans
        ]
        record = record_of(run_of(spans))
        assert json.loads(json.dumps(record, allow_nan=False))["hasTrace"]
