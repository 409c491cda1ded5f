"""A reply is priced as genai-prices prices it, whoever made the call."""

import json

import genai_prices
import httpx
import pytest
from support.provider import Raw

from evalgate.llm.billing import billed_to
from evalgate.llm.observing import observing_models
from evalgate.llm.prices import Prices


def claude(model="claude-haiku-4-5", **usage):
    usage = {"input_tokens": 1000, "output_tokens": 500, **usage}
    content = [{"type": "text", "text": "Hi"}]
    return {"model": model, "content": content, "stop_reason": "end_turn", "usage": usage}


def chat(tier="default", **usage):
    usage = {"prompt_tokens": 1000, "completion_tokens": 500, **usage}
    choices = [{"message": {"content": "Hi"}, "finish_reason": "stop"}]
    return {"model": "gpt-5.4", "service_tier": tier, "choices": choices, "usage": usage}


def gemini(model="gemini-2.5-flash", grounding=None, **usage):
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 500, **usage}
    candidate = {"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}
    candidates = [candidate | {"groundingMetadata": grounding}]
    return {"modelVersion": model, "candidates": candidates, "usageMetadata": usage}


HOUR = {"cache_creation_input_tokens": 9000, "cache_creation": {"ephemeral_1h_input_tokens": 9000}}
LISTED = {
    "searches": ("anthropic", claude(server_tool_use={"web_search_requests": 3}), None),
    "one-hour cache": ("anthropic", claude(**HOUR), None),
    "fast Claude": ("anthropic", claude("claude-opus-5", speed="fast"), {"speed": "fast"}),
    **{t: ("openai", chat(t), {"service_tier": t}) for t in ("fast", "priority", "flex")},
}


def events(protocol, reply):
    if protocol == "anthropic":
        start = {"model": reply["model"], "usage": {"input_tokens": 1000}}
        values = [
            {"type": "message_start", "message": start},
            {"type": "message_delta", "usage": reply["usage"]},
        ]
    elif protocol == "openai":
        values = [reply | {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}]
    else:
        values = [reply]
    return "".join(f"data: {json.dumps(value)}\n\n" for value in values)


@pytest.fixture
def costs(ask, provider):
    """Prices a reply to our own call, to an app's, and to an app's as a stream."""

    def of(protocol, reply):
        model, bill = reply.get("model") or reply["modelVersion"], []
        provider.script([Raw(reply), Raw(reply), Raw(events(protocol, reply))])
        own = ask(f"{protocol}:{model}").usage.cost_usd
        with observing_models(), billed_to(bill), httpx.Client(base_url=provider.url) as client:
            for stream in (False, True):
                method = "streamGenerateContent" if stream else "generateContent"
                path = {
                    "openai": "/v1/chat/completions",
                    "anthropic": "/v1/messages",
                    "google": f"/v1beta/models/{model}:{method}",
                }[protocol]
                body = {"model": model, "messages": [], "contents": [], "stream": stream}
                client.post(path, json=body)
        return [own, *(usage.cost_usd for usage in bill)]

    return of


@pytest.mark.parametrize("name", LISTED)
def test_a_reply_is_priced_as_genai_prices_does(costs, name):
    protocol, reply, context = LISTED[name]
    flavor = "chat" if protocol == "openai" else "default"
    usage = genai_prices.extract_usage(reply, provider_id=protocol, api_flavor=flavor)
    expected = float(usage.calc_price(price_context=context).total_price)
    assert costs(protocol, reply) == pytest.approx([expected] * 3)
    assert expected != pytest.approx(Prices().cost(reply["model"], 1000, 500))


def test_geminis_searches_are_priced(costs):
    reply = gemini("gemini-3.5-flash", {"webSearchQueries": ["a", "b", "a", ""]})
    usage = genai_prices.Usage(input_tokens=1000, output_tokens=500, web_searches=2)
    expected = genai_prices.calc_price(usage, "gemini-3.5-flash", provider_id="google").total_price
    assert costs("google", reply) == pytest.approx([float(expected)] * 3)


def test_openais_searches_are_priced():
    output = [{"type": "web_search_call", "action": {"type": t}} for t in ("search", "open_page")]
    reply = {"output": output, "usage": {"input_tokens": 1000, "output_tokens": 500}}
    cost = Prices().cost
    assert cost("gpt-5.4", 1000, 500, reply=reply) == pytest.approx(
        cost("gpt-5.4", 1000, 500) + 0.01
    )


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": {"total_cost": 0.25}}, 0.25),
        ({"cost_in_usd_ticks": 2_500_000_000}, 0.25),
        ({"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, 1.05),
        *(({"cost": bad}, 0.01) for bad in (-1, "soon", True, [], 10**400)),
    ],
)
def test_a_cost_that_the_provider_reports_wins(costs, usage, cost):
    assert costs("openai", chat(**usage)) == pytest.approx([cost] * 3)


def test_details_that_contradict_each_other_leave_the_plain_price(costs):
    reply = claude(cache_creation={"ephemeral_1h_input_tokens": 9000})
    assert costs("anthropic", reply) == pytest.approx([0.0035] * 3)


def test_a_local_ollama_is_free_and_its_cloud_has_no_listed_price():
    cost = Prices().cost
    assert cost("ollama:gpt-oss:20b", 10, 10, url="http://127.0.0.1:11434/api/chat") == 0
    assert cost("ollama:gpt-oss:20b", 10, 10, url="https://ollama.com/api/chat") is None
    assert cost("ollama:gpt-oss:120b-cloud", 10, 10) is None


@pytest.mark.parametrize("audio", [0, 400])
def test_a_chats_details_are_priced_whether_or_not_they_count_anything(audio):
    details = {"cached_tokens": 0, "audio_tokens": audio}
    reply = chat(total_tokens=1500, prompt_tokens_details=details) | {"model": "gpt-audio"}
    listed = genai_prices.extract_usage(reply, provider_id="openai", api_flavor="chat").calc_price()
    cost = Prices().cost("openai:gpt-audio", 1000, 500, reply=reply)
    assert cost == pytest.approx(float(listed.total_price))
    assert (cost > Prices().cost("openai:gpt-audio", 1000, 500)) == bool(audio)
