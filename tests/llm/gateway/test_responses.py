"""The Responses protocol, against what the openai SDK sends to and reads from the same server."""

import openai
import pytest
from openai.types.responses import Response
from support.provider import KEYS, Fail, Raw, Say

from evalgate.llm.exchange import Message, Request, ToolSpec
from evalgate.llm.failures import ModelError
from evalgate.llm.fitting import needs_responses
from evalgate.llm.gateway import Models
from evalgate.llm.providers import Provider
from evalgate.schema.errors import Aborted, Unavailable
from evalgate.schema.run import ToolCall

MODEL = "corp:gpt-5.6-terra"
ARGUMENTS = {"type": "object", "properties": {"id": {"type": "integer"}}}
LOOKUP = ToolSpec("lookup", "Finds an order.", ARGUMENTS)
SCHEMA = ARGUMENTS | {"required": ["id"], "additionalProperties": False}
HI = {"role": "user", "content": "Hi"}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAAB"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "lookup"}
CALL |= {"arguments": '{"id": 1}', "status": "completed"}
USE_RESPONSES = (
    "Function tools with reasoning_effort are not supported for house in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)


def said(text, **more):
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    return message | {"content": [part]} | more


def response(*output, status="completed", **more):
    usage = {"input_tokens": 100, "output_tokens": 40, "total_tokens": 140}
    usage["input_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 30}
    body = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5.6-terra"}
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "usage": usage}
    body |= {"status": status, "output": list(output), **more}
    Response.model_validate(body)
    return Raw(body)


@pytest.fixture
def corp(ask, provider):
    table = Provider("corp", "openai-responses", f"{provider.url}/v1", "OPENAI_API_KEY")
    ask.models = Models(providers={"corp": table}, max_retries=0)
    return ask


@pytest.fixture
def sdk(provider):
    with openai.OpenAI(api_key=KEYS["openai"], base_url=f"{provider.url}/v1", max_retries=0) as own:
        yield own.responses


def answered(reply):
    results = [ToolCall(call.name, id=call.id, output="sent") for call in reply.message.calls]
    return [Message("user", "Hi"), reply.message, Message("tool", calls=results)]


def test_a_tool_loop_is_sent_and_read_as_the_sdk_does(corp, sdk, provider):
    first = response(THOUGHT, said("Looking.", phase="commentary"), CALL)
    provider.script([first, response(said('{"id": 1}', phase="final_answer"))] * 2)
    params = {"max_tokens": 500, "reasoning_effort": "low", "verbosity": "low", "seed": 1}
    params |= {
        "temperature": 0,
        "tool_choice": {"type": "function", "function": {"name": "lookup"}},
    }
    parts = {"system": "Be brief.", "tools": [LOOKUP], "schema": SCHEMA, "params": params}
    ours = [corp(MODEL, **parts)]
    ours.append(corp(MODEL, answered(ours[0]), **parts))

    tool = {"type": "function", "name": "lookup", "description": "Finds an order."}
    form = {"type": "json_schema", "name": "reply", "schema": SCHEMA, "strict": True}
    same = {
        "model": "gpt-5.6-terra",
        "instructions": "Be brief.",
        "tools": [tool | {"parameters": ARGUMENTS, "strict": False}],
        "tool_choice": {"type": "function", "name": "lookup"},
        "text": {"format": form, "verbosity": "low"},
        "reasoning": {"effort": "low"},
        "max_output_tokens": 500,
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    theirs = [sdk.create(input=[HI], **same)]
    result = {"type": "function_call_output", "call_id": "c1", "output": "sent"}
    theirs.append(sdk.create(input=[HI, *theirs[0].output, result], **same))

    sent = [(call.path, call.headers["authorization"], call.body) for call in provider.calls]
    assert sent[:2] == sent[2:]
    for reply, read in zip(ours, theirs, strict=True):
        assert reply.message.text == read.output_text
        assert reply.usage.input_tokens == read.usage.input_tokens
        assert reply.usage.output_tokens == read.usage.output_tokens
        assert reply.usage.cost_usd > 0
    assert [reply.stop for reply in ours] == ["tool_calls", "end"]
    assert ours[0].message.calls == [ToolCall("lookup", {"id": 1}, "c1")]


def test_reasoning_that_is_only_an_id_is_not_sent_back(corp, provider):
    bare = THOUGHT | {"encrypted_content": None}
    provider.script([response(bare, said("Looking.", phase="commentary"), CALL), "Done"])
    corp(MODEL, answered(corp(MODEL, tools=[LOOKUP])), tools=[LOOKUP])
    items = provider.calls[1].body["input"]
    assert items[1] == {"role": "assistant", "content": "Looking.", "phase": "commentary"}
    assert [item.get("call_id") for item in items] == [None, None, "c1", "c1"]
    assert not any("id" in item for item in items)


def test_commentary_is_no_part_of_the_answer(corp, provider):
    provider.script(
        response(said("Checking.", phase="commentary"), said("4", phase="final_answer"))
    )
    assert corp(MODEL).message.text == "4"


def incomplete(reason):
    return response(THOUGHT, CALL, status="incomplete", incomplete_details={"reason": reason})


@pytest.mark.parametrize(
    ("reply", "stop", "reason"),
    [
        (incomplete("max_output_tokens"), "length", "max_output_tokens"),
        (incomplete("content_filter"), "refusal", "content_filter"),
        (incomplete("max_messages"), "refusal", "max_messages"),
        (incomplete(None), "refusal", "incomplete"),
        (
            response(said("", content=[{"type": "refusal", "refusal": "I cannot."}])),
            "refusal",
            "refusal: I cannot.",
        ),
    ],
)
def test_a_reply_that_is_not_whole_says_why(corp, provider, reply, stop, reason):
    provider.script(reply)
    read = corp(MODEL)
    assert (read.stop, read.reason, read.usage.tokens) == (stop, reason, 140)


@pytest.mark.parametrize(
    ("status", "theirs", "ours"),
    [
        (400, openai.BadRequestError, ModelError),
        (401, openai.AuthenticationError, Aborted),
        (404, openai.NotFoundError, Aborted),
        (429, openai.RateLimitError, Unavailable),
        (500, openai.InternalServerError, Unavailable),
    ],
)
def test_errors_are_read_as_the_sdk_reads_them(corp, sdk, provider, status, theirs, ours):
    provider.script(Fail(status, "As scripted"))
    with pytest.raises(theirs) as raised:
        sdk.create(model="gpt-5.6-terra", input="Hi")
    with pytest.raises(ours, match=raised.value.body["message"]):
        corp(MODEL)


@pytest.mark.parametrize(
    ("status", "code", "error"),
    [
        ("failed", "server_error", Unavailable),
        ("failed", "rate_limit_exceeded", Unavailable),
        ("failed", "invalid_prompt", ModelError),
        ("failed", "bio_policy", ModelError),
        ("cancelled", None, Unavailable),
        ("in_progress", None, Unavailable),
    ],
)
def test_a_response_that_failed_is_no_answer(corp, provider, status, code, error):
    cause = code and {"code": code, "message": "As scripted"}
    provider.script(response(said("Half"), status=status, error=cause))
    with pytest.raises(error, match="As scripted" if code else "no usable reply"):
        corp(MODEL)


def test_a_model_that_does_not_reason_is_not_asked_for_its_reasoning(corp, provider):
    provider.script([Fail(400, "Encrypted content is not supported with this model."), "A", "B"])
    assert [corp("corp:house").message.text for _ in "AB"] == ["A", "B"]
    assert ["include" in call.body for call in provider.calls] == [True, False, False]


@pytest.mark.parametrize(
    ("name", "effort", "needed"),
    [
        ("gpt-5.6", None, True),
        ("gpt-5.6-terra", "none", False),
        ("gpt-5.10", None, True),
        ("gpt-6-luna", "low", True),
        ("gpt-5.4-mini", None, False),
        ("gpt-5.4-mini", "low", True),
        ("gpt-35-turbo", None, False),
        ("gpt-oss-120b", "low", False),
    ],
)
def test_the_models_that_take_tools_only_over_responses(name, effort, needed):
    params = {"reasoning_effort": effort}
    assert needs_responses(name, Request(name, [], tools=[LOOKUP], params=params)) is needed
    assert not needs_responses(name, Request(name, [], params=params))


def test_a_refusal_of_tools_is_learned_for_requests_like_it(ask, provider):
    provider.script([Fail(400, USE_RESPONSES), Say(calls=[("lookup", {})]), "A", "B", "C"])
    ask("openai:house", answered(ask("openai:house", tools=[LOOKUP])), tools=[LOOKUP])
    ask("openai:house", tools=[LOOKUP])
    ask("openai:house")
    paths = [call.path.rpartition("/")[2] for call in provider.calls]
    assert paths == ["completions", "responses", "responses", "responses", "completions"]


def test_a_gateway_that_takes_the_tools_is_left_on_chat_completions(ask, provider):
    provider.script("Hello")
    ask("gpt-5.6-terra", tools=[LOOKUP])
    assert [call.path for call in provider.calls] == ["/v1/chat/completions"]


def test_stop_sequences_are_applied_to_the_reply(corp, provider):
    provider.script("One.\nEND two")
    assert corp(MODEL, params={"stop": "END"}).message.text == "One.\n"
    assert "stop" not in provider.calls[0].body


def test_azure_is_asked_over_responses_at_once_as_the_sdk_asks(ask, provider, monkeypatch):
    served = provider.answer
    paths = []

    def under_azures_paths(path, headers, payload):
        paths.append((path, headers.get("api-key")))
        return served("/v1/responses", headers, payload)

    monkeypatch.setattr(provider, "answer", under_azures_paths)
    provider.script("Hello")
    version = "2025-04-01-preview"
    about = {"models": {"desk": "gpt-5.6-terra"}, "options": {"api_version": version}}
    table = Provider("corp", "azure", provider.url, "OPENAI_API_KEY", **about)
    ask.models = Models(providers={"corp": table})
    assert ask("corp:desk", tools=[LOOKUP]).message.text == "Hello"
    with openai.AzureOpenAI(
        azure_endpoint=provider.url, api_key=KEYS["openai"], api_version=version, max_retries=0
    ) as sdk:
        sdk.responses.create(model="desk", input="Hi")
    ours, theirs = paths
    assert ours == theirs
    assert [call.model for call in provider.calls] == ["desk", "desk"]
