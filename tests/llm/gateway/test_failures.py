import json
import time
from email.utils import formatdate

import pytest
from anthropic.types import ErrorResponse
from google.genai.errors import APIError
from openai.types import ErrorObject
from support.provider import KEYS, MODELS, PROTOCOLS, Drop, Fail, Half, Raw

from evalgate.llm.failures import ModelError, classify
from evalgate.llm.gateway import Models
from evalgate.schema.errors import Aborted, ConfigError, Unavailable

AT_ONCE = {"retry-after-ms": "1"}
OVER_QUOTA = "You exceeded your current quota, please check your plan and billing details."
TOO_LONG = json.dumps({"error": {"message": "prompt is too long"}})
GROQ_FAILED_CALL = {
    "error": {
        "message": "Failed to call a function. See 'failed_generation' for more details.",
        "type": "invalid_request_error",
        "code": "tool_use_failed",
        "failed_generation": "Your credit balance: <function=get_credit_balance>{}</function>",
    }
}


def from_openai(status, code, message):
    error = ErrorObject(code=code, message=message, type="invalid_request_error")
    return status, {"error": error.model_dump()}


def from_anthropic(status, kind, message):
    body = {"type": "error", "error": {"type": kind, "message": message}}
    return status, ErrorResponse.model_validate(body).model_dump()


def from_google(status, message, *details):
    body = {"error": {"code": status, "message": message, "details": list(details)}}
    assert APIError(status, body).message == message
    return status, body


def google_quota(quota_id):
    return from_google(
        429, OVER_QUOTA, {"violations": [{"quotaId": quota_id}]}, {"retryDelay": "7s"}
    )


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (from_openai(429, "insufficient_quota", OVER_QUOTA), "quota"),
        (from_openai(429, "rate_limit_exceeded", "Rate limit reached on tokens per min"), "outage"),
        (from_openai(429, "rate_limit_exceeded", "Request too large for gpt-4o"), "too_long"),
        (from_openai(400, "context_length_exceeded", "Too many tokens"), "too_long"),
        (from_openai(403, "model_not_found", "No access"), "model"),
        (from_openai(400, "invalid_value", "temperature must be at most 2"), "request"),
        (from_anthropic(400, "invalid_request_error", "Your credit balance is too low"), "quota"),
        (from_anthropic(400, "invalid_request_error", "prompt is too long: 9 > 8"), "too_long"),
        (from_anthropic(404, "not_found_error", "model: claude-x"), "model"),
        (from_anthropic(529, "overloaded_error", "Overloaded"), "outage"),
        (from_google(400, "API key not valid.", {"reason": "API_KEY_INVALID"}), "key"),
        (from_google(400, "The count exceeds the maximum number of tokens allowed"), "too_long"),
        (google_quota("GenerateRequestsPerMinutePerProjectPerModel"), "outage"),
        (google_quota("GenerateRequestsPerDayPerProjectPerModel"), "quota"),
        ((200, {"error": {"code": 402, "message": "Add funds"}}), "quota"),
        ((408, []), "outage"),
        ((409, {"error": {"message": "Lock timeout"}}), "outage"),
        ((503, {"error": "server busy, please try again.  maximum pending requests"}), "outage"),
        ((400, GROQ_FAILED_CALL), "request"),
        ((400, {"error": {"message": f"Groq - {json.dumps(GROQ_FAILED_CALL)}"}}), "request"),
        (from_openai(400, "tool_use_failed", "attempted to call insufficient_balance"), "request"),
        (from_openai(400, None, "Invalid schema for function 'spending_limit'"), "request"),
        ((400, {"error": {"message": "Bad input", "input": "my credit balance"}}), "request"),
        ((422, {"detail": [{"msg": "Field required", "input": "invalid api key"}]}), "request"),
        ((400, {"error": {"message": "Bad input", "request": "context length"}}), "request"),
        ((400, {"error": {"message": "Error", "metadata": {"raw": TOO_LONG}}}), "too_long"),
    ],
)
def test_what_an_error_means(reply, kind):
    status, body = reply
    assert classify(status, {}, json.dumps(body)).kind == kind


def test_every_spelling_of_retry_after():
    def wait(headers, body=""):
        return classify(429, headers, body).retry_after

    assert wait({"retry-after": "1.5"}) == 1.5
    assert wait({"retry-after": "9", "retry-after-ms": "250"}) == 0.25
    assert 20 < wait({"retry-after": formatdate(time.time() + 40, usegmt=True)}) <= 40
    assert wait({}, '{"retryDelay": "7s"}') == 7
    assert wait({"x-ms-retry-after-ms": "250"}) == wait({"x-amz-retry-after": "250"}) == 0.25
    assert wait({"ratelimit-reset": "3"}) == 3
    assert 20 < wait({"x-ratelimit-reset": str((time.time() + 40) * 1000)}) <= 40
    assert wait({"x-ratelimit-reset": "86400"}) is None
    for words, seconds in {"in 250ms.": 0.25, "in 1m2.5s.": 62.5, "after 6 seconds.": 6}.items():
        assert wait({}, json.dumps({"error": {"message": f"Please try again {words}"}})) == seconds
    assert {wait({"retry-after": text}) for text in ("soon", "-1", "nan", "")} == {None}


@pytest.mark.parametrize("fault", [Drop(), Half(), Raw("<html>"), Raw({}), Fail(503), Fail(409)])
def test_a_passing_fault_is_retried(ask, provider, fault):
    provider.script([fault, "Hello"])
    assert ask(MODELS["openai"]).message.text == "Hello"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_outage_names_the_status_and_host(ask, provider, protocol):
    provider.script(Fail(503, headers=AT_ONCE))
    with pytest.raises(Unavailable, match=r"127\.0\.0\.1:\d+ answered 503"):
        ask(MODELS[protocol])
    assert len(provider.calls) == 5


def test_a_wait_too_long_is_not_cut_short(ask, provider):
    provider.script([Fail(429, headers={"retry-after": "3600"})])
    with pytest.raises(Unavailable, match="3,600 s"):
        ask(MODELS["openai"])


@pytest.mark.slow
def test_a_provider_that_stays_down_is_tried_once_until_it_answers(ask, provider):
    ask.models = Models(max_retries=1)
    down = Fail(500, headers=AT_ONCE)
    provider.script(down)
    for _ in range(20):
        with pytest.raises(Unavailable):
            ask(MODELS["openai"])
    assert len(provider.calls) == 16 * 2 + 4
    provider.script(["Back", down, "Again"])
    assert [ask(MODELS["openai"]).message.text for _ in range(2)] == ["Back", "Again"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_refused_key_is_sent_once_and_never_shown(ask, provider, protocol):
    provider.script([Fail(401, f"{'x' * 380} {KEYS[protocol]}")])
    for _ in range(2):
        with pytest.raises(Aborted, match="_API_KEY") as caught:
            ask(MODELS[protocol])
        assert "scripted-" not in str(caught.value)


def test_a_quoted_tool_call_spoils_only_its_own_request(ask, provider):
    provider.script([Raw(GROQ_FAILED_CALL, 400), "Hello"])
    with pytest.raises(ModelError, match="Failed to call a function"):
        ask(MODELS["openai"])
    assert ask(MODELS["openai"]).message.text == "Hello"


def test_a_redirect_is_not_followed(ask, provider):
    provider.script([Raw("", 307, {"location": f"{provider.url}/v1/messages"})])
    with pytest.raises(Aborted, match="OPENAI_BASE_URL"):
        ask(MODELS["openai"])


def test_an_overflow_spoils_only_its_own_request(ask, provider):
    provider.script([Fail(400, "the request exceeds the available context size"), "Hello"])
    with pytest.raises(ModelError) as caught:
        ask(MODELS["openai"])
    assert caught.value.too_long
    assert ask(MODELS["openai"]).message.text == "Hello"


def test_what_a_model_refuses_is_left_out_from_then_on(ask, provider):
    provider.script(
        [
            Fail(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
            Fail(400, "Unsupported value: 'temperature' does not support 0 with this model."),
            Fail(400, "This response_format type is unavailable now"),
            "{}",
            "Hello",
        ]
    )
    params = {"temperature": 0, "max_tokens": 9}
    ask("openai:ours", params=params, schema={"type": "object"})
    ask("openai:ours", params=params)
    assert "fits this schema" in provider.calls[3].text
    assert provider.calls[4].body.keys() == {"model", "messages", "max_completion_tokens"}


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("ANTHROPIC_API_KEY", " "),
        ("ANTHROPIC_API_KEY", "k7Qx2vR\nZp9wL4t"),
        ("ANTHROPIC_BASE_URL", "localhost:8080"),
        ("ANTHROPIC_BASE_URL", "http://localhost:port"),
        ("ANTHROPIC_BASE_URL", "http://[::1"),
    ],
)
def test_a_bad_variable_is_named_before_any_call(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigError, match=variable):
        Models().check(MODELS["anthropic"])
    assert not Models().is_available(MODELS["anthropic"])


def test_harmless_slips_in_variables_are_forgiven(ask, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "")
    monkeypatch.setenv("ANTHROPIC_API_KEY", f" {KEYS['anthropic']}\n")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{provider.url}/v1/")
    provider.script("Hello")
    ask(MODELS["openai"])
    ask(MODELS["anthropic"])
    assert "authorization" not in provider.calls[0].headers
    assert provider.calls[1].headers["x-api-key"] == KEYS["anthropic"]


@pytest.mark.parametrize(("no_proxy", "proxied"), [("", True), ("127.0.0.1", False)])
def test_proxy_variables_are_honoured(ask, provider, monkeypatch, no_proxy, proxied):
    monkeypatch.setenv("HTTP_PROXY", provider.url)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    provider.script("Hello")
    ask(MODELS["openai"])
    assert provider.calls[0].path.startswith("http://") == proxied
