"""Whatever a provider or a service answers, the gate says what was wrong with the answer."""

import json
import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.bedrock import NOVA, Bedrock
from support.mutations import broken_json, changed, encoded, fuzz
from support.provider import Raw, Vectors

import evalgate as eg

pytestmark = pytest.mark.slow

# What a message holds when evalgate tripped over a reply, in place of refusing it.
TRIPPED = re.compile(
    r"\b(Type|Key|Index|Attribute|Value|Recursion|Overflow|ZeroDivision|Assertion|Unicode\w+)Error"
)
ARGS = '{"order": 7}'
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": ARGS}}
CHAT_USAGE = {
    "prompt_tokens": 5,
    "completion_tokens": 2,
    "prompt_tokens_details": {"cached_tokens": 1},
}
# Each thinks, speaks and calls a tool, so that all of it is sent back in the next request.
REPLIES = {
    "openai:gpt-5.4-mini": {
        "model": "gpt-5.4-mini",
        "service_tier": "flex",
        "choices": [
            {
                "message": {"content": "So.", "reasoning_content": "Hm.", "tool_calls": [CALL]},
                "finish_reason": "tool_calls",
            }
        ],
        "usage": CHAT_USAGE | {"cost": 0.1},
    },
    "responses:gpt-5.4-mini": {
        "status": "completed",
        "incomplete_details": None,
        "output": [
            {"type": "reasoning", "id": "r1", "encrypted_content": "e30=", "summary": []},
            {"type": "web_search_call", "id": "w1", "action": {"type": "search"}},
            {"type": "message", "phase": None, "content": [{"type": "output_text", "text": "So."}]},
            {"type": "function_call", "call_id": "c1", "name": "find", "arguments": ARGS},
        ],
        "usage": {"input_tokens": 5, "output_tokens": 2, "input_tokens_details": {}},
    },
    "anthropic:claude-haiku-4-5": {
        "model": "claude-haiku-4-5",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "e30="},
            {"type": "text", "text": "So."},
            {"type": "tool_use", "id": "c1", "name": "find", "input": {"order": 7}},
        ],
        "stop_reason": "tool_use",
        "usage": {
            "input_tokens": 5,
            "output_tokens": 2,
            "cache_creation_input_tokens": 1,
            "cache_creation": {"ephemeral_1h_input_tokens": 1},
            "server_tool_use": {"web_search_requests": 1},
        },
    },
    "google:gemini-2.5-flash": {
        "candidates": [
            {
                "content": {
                    "parts": [
                        {"text": "Hm.", "thought": True},
                        {"functionCall": {"name": "find", "args": {"order": 7}}},
                    ]
                },
                "groundingMetadata": {"webSearchQueries": ["a"]},
                "finishReason": "STOP",
            }
        ],
        "usageMetadata": {"promptTokenCount": 5, "thoughtsTokenCount": 1},
    },
    f"bedrock:{NOVA}": {
        "output": {
            "message": {
                "content": [
                    {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "e30="}}},
                    {"text": "So."},
                    {"toolUse": {"toolUseId": "c1", "name": "find", "input": {"order": 7}}},
                ]
            }
        },
        "stopReason": "tool_use",
        "usage": {"inputTokens": 5, "outputTokens": 2, "cacheReadInputTokens": 1},
    },
}
ERROR = {"error": {"type": "invalid", "code": 400, "message": "No.", "details": [{"reason": "x"}]}}
ROWS = [[1, 0.5], [0.5, 1]]
EMBEDDINGS = {
    "openai:text-embedding-3-small": {
        "data": [{"index": at, "embedding": row} for at, row in enumerate(ROWS)],
        "usage": {"prompt_tokens": 5},
    },
    "google:gemini-embedding-001": {"embeddings": [{"values": row} for row in ROWS]},
    "bedrock:cohere.embed-english-v3": {"embeddings": {"float": ROWS}},
}
MODEL = "openai:gpt-5.4-mini"


@pytest.fixture
def provider(project, monkeypatch):
    """Every vendor's API on loopback, and a service at /app that gives `provider.app_reply`."""

    class Anywhere(Bedrock):
        def answer(self, path, headers, payload):
            if path == "/app":
                return None, self.app_reply
            return super().answer(path, headers, payload)

    scripted = Anywhere()
    responses = {"kind": "openai-responses", "base_url": f"{scripted.url}/v1"}
    variables = {
        **super(Bedrock, scripted).env(),
        **scripted.env({"AWS_BEARER_TOKEN_BEDROCK": "made-up-Vn3Kd8Wp5"}),
        "EVALGATE_PROVIDERS": json.dumps({"responses": responses}),
        "EVALGATE_MAX_RETRIES": "0",
    }
    for name in [*os.environ]:
        if name not in project.env or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.root)
    yield scripted
    scripted.close()


def status_of(suite):
    """Each run has its own client, so that one refusal is not remembered by the next."""
    try:
        with eg.Client() as client:
            [case] = client.evals.run_suite(suite, virtual=True)["cases"]
    except eg.EvalgateError as error:
        case = {"status": "refused", "error": str(error), "outcomes": []}
    said = " ".join([case["error"] or "", *(each["reasoning"] for each in case["outcomes"])])
    assert not TRIPPED.search(said), said
    return case["status"]


def suite_of(target, *graders, **case):
    return eg.define_eval(name="s", target=target, graders=graders, cases=[eg.Case("a", **case)])


def nearly(sample):
    return changed(sample).map(encoded) | broken_json(sample)


def find(order: int) -> str:
    return "shipped"


def answer():
    eg.record_context(["It is on its way."])
    return "It has shipped."


@pytest.mark.parametrize("model", REPLIES)
def test_replies_to_an_agent(provider, model):
    agent = eg.define_agent(name="desk", model=model, tools=[find], max_turns=2)
    suite = suite_of(agent, eg.called_tool("find"), eg.cost(1).soft(), variables={"message": "7?"})

    def status_after(first):
        replies = iter([first])
        provider.script(lambda call: next(replies, "Done."))
        return status_of(suite)

    assert status_after(Raw(REPLIES[model])) == "passed"

    @settings(fuzz, max_examples=100)
    @given(nearly(REPLIES[model]))
    def answered(body):
        status_after(Raw(body))

    @settings(fuzz, max_examples=15)
    @given(nearly(ERROR), st.sampled_from([400, 403, 404, 500]))
    def refused(body, status):
        assert status_after(Raw(body, status)) != "failed"

    answered()
    refused()


@pytest.mark.parametrize("model", EMBEDDINGS)
def test_embeddings(provider, model):
    suite = suite_of(answer, eg.similarity(model=model).at_least(0.5), expected="Sent.")
    provider.script(Raw(EMBEDDINGS[model]))
    assert status_of(suite) == "passed"

    @settings(fuzz, max_examples=40)
    @given(nearly(EMBEDDINGS[model]))
    def embedded(body):
        provider.script(Raw(body))
        assert status_of(suite) != "errored", "the target was blamed"

    embedded()


def asking_suites():
    """Suites that ask a model for JSON, each with an answer that makes it pass."""
    relevance = eg.judges.answer_relevance(
        "Where?", embedding_model="openai:text-embedding-3-small", model=MODEL
    )
    user = eg.simulated_user("Find order 7.", model=MODEL, max_turns=2)
    claims = [{"claim": "It has shipped.", "reasoning": "So it says.", "verdict": "supported"}]
    faithfulness = eg.judges.faithfulness(model=MODEL)
    return {
        "claims": (suite_of(answer, faithfulness.at_least(1)), {"claims": claims}),
        "questions": (suite_of(answer, relevance.at_least(0.5)), {"questions": ["Is it sent?"]}),
        "user": (
            suite_of(lambda message: "Sent.", eg.contains("sent"), user=user),
            {"message": "Where is it?", "done": True},
        ),
    }


@pytest.mark.parametrize("asked", ["claims", "questions", "user"])
def test_what_a_metric_or_a_simulated_user_is_told(provider, asked):
    suite, sample = asking_suites()[asked]

    def status_after(text):
        provider.script(
            lambda call: Vectors([[1, 0]] * len(call.inputs)) if "embed" in call.model else text
        )
        return status_of(suite)

    assert status_after(json.dumps(sample)) == "passed"

    @settings(fuzz, max_examples=40)
    @given(nearly(sample))
    def told(body):
        status_after(body.decode(errors="replace"))

    told()


def test_replies_of_a_service(provider):
    sample = {
        "answer": "Sent.",
        "model": "gpt-5.4-mini",
        "usage": [CHAT_USAGE],
        "sources": [{"id": "d1", "text": "Sent on Monday."}],
        "messages": [
            {"role": "user", "content": "Where is 7?"},
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": "shipped"},
            {"role": "assistant", "content": [{"type": "text", "text": "Sent."}]},
        ],
    }
    paths = {"output": "answer", "messages": "messages", "context": "sources", "usage": "usage"}
    graders = [eg.called_tool("find"), eg.cost(1), eg.mrr().at_least(1), eg.contains("sent")]
    target = eg.http_target("app", f"{provider.url}/app", **paths)
    suite = suite_of(target, *graders, turns=["Where is 7?", "Thanks."], expected=["d1"])
    provider.app_reply = Raw(sample)
    assert status_of(suite) == "passed"

    @settings(fuzz, max_examples=120)
    @given(nearly(sample))
    def served(body):
        provider.app_reply = Raw(body)
        status_of(suite)

    served()
