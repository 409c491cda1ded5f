"""Reads what a reply is charged for: a cost that it reports, its units of usage and its tier."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING

from evalgate.llm.providers.base import MALFORMED, count
from evalgate.schema.jsonvalue import Json, JsonObject, objects_in

if TYPE_CHECKING:
    from genai_prices.types import Provider

_TICKS_PER_USD = 1e10
_PLAIN_KEYS = ("prompt_tokens", "completion_tokens", "total_tokens")
_VERTEX_TIERS = {"on_demand_flex": "flex", "on_demand_priority": "priority"}


def reported_cost(reply: JsonObject) -> float | None:
    """Read the cost in USD that OpenRouter, Perplexity, xAI and some gateways put in a reply."""
    usage = _usage(reply)
    if (ticks := _amount(usage.get("cost_in_usd_ticks"))) is not None:
        return ticks / _TICKS_PER_USD
    cost = usage.get("cost")
    cost = _amount(cost.get("total_cost") if isinstance(cost, dict) else cost)
    # With the user's own key behind OpenRouter, `cost` is only its fee.
    if cost is not None and usage.get("is_byok") is True:
        upstream = _amount(_object(usage.get("cost_details")).get("upstream_inference_cost"))
        return None if upstream is None else cost + upstream
    return cost


def tier(reply: JsonObject) -> dict[str, str]:
    """Read the tier that served a reply, as genai-prices' price context."""
    usage = _usage(reply)
    found = {
        "speed": usage.get("speed"),
        "service_tier": reply.get("service_tier")
        or usage.get("service_tier")
        or usage.get("serviceTier")
        or _VERTEX_TIERS.get(str(usage.get("trafficType")).lower())
        or _object(reply.get("serviceTier")).get("type"),
    }
    return {key: value.lower() for key, value in found.items() if isinstance(value, str)}


def units(reply: JsonObject, seller: "Provider", model: str) -> dict[str, float]:
    """Extract a reply's usage as genai-prices does, and add the searches that it cannot see."""
    found = _plain_counts(reply) or _extracted(reply, seller.id)
    if searches := _openai_searches(reply) or _google_searches(reply, model):
        found.setdefault("web_searches", searches)
    return found


def _plain_counts(reply: JsonObject) -> dict[str, float]:
    """Read a chat's usage if it counts only input and output. Extracting that is slow."""
    usage = _usage(reply)
    read, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if "usageMetadata" in reply or type(read) is not int or type(written) is not int:
        return {}
    for key, value in usage.items():
        if key not in _PLAIN_KEYS and (any(value.values()) if isinstance(value, dict) else value):
            return {}
    return {"input_tokens": read, "output_tokens": written} if min(read, written) >= 0 else {}


def _extracted(reply: JsonObject, seller: str) -> dict[str, float]:
    from genai_prices.data_snapshot import get_snapshot

    for owner, flavor in _extractors(reply, seller):
        with suppress(*MALFORMED):
            provider = get_snapshot().find_provider(None, owner, None)
            return dict(vars(provider.extract_usage(reply, api_flavor=flavor)[1]))
    return {}


def _extractors(reply: JsonObject, seller: str) -> list[tuple[str, str]]:
    """List the extractors for a reply's protocol: the seller's own, and then its maker's."""
    usage = _usage(reply)
    if "usageMetadata" in reply:
        return [("google", "default")]
    if "inputTokens" in usage:
        return [("aws", "default")]
    if "prompt_tokens" in usage:
        return [(seller, "chat"), (seller, "default"), ("openai", "chat")]
    if "output" in reply:
        return [(seller, "responses"), ("openai", "responses")]
    return [("anthropic", "default")]


def _openai_searches(reply: JsonObject) -> int:
    if (counted := count(reply, "tool_usage", "web_search", "num_requests")) is not None:
        return counted
    if "output" not in reply:
        return 0
    calls = (i for i in objects_in(reply.get("output")) if i.get("type") == "web_search_call")
    # Opening a page, or finding something in it, is free.
    return sum(_object(call.get("action")).get("type") == "search" for call in calls)


def _google_searches(reply: JsonObject, model: str) -> int:
    if "candidates" not in reply:
        return 0
    groundings = [_object(c.get("groundingMetadata")) for c in objects_in(reply.get("candidates"))]
    asked = (grounding.get("webSearchQueries") for grounding in groundings)
    queries = {str(query) for each in asked if isinstance(each, list) for query in each if query}
    if queries and model.startswith(("gemini-1", "gemini-2")):
        # These are charged once for a prompt, and only if a source was found.
        chunks = (chunk for each in groundings for chunk in objects_in(each.get("groundingChunks")))
        return int(any("web" in chunk for chunk in chunks))
    return len(queries)


def _usage(reply: JsonObject) -> JsonObject:
    return _object(reply.get("usage") or reply.get("usageMetadata"))


def _object(value: Json) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _amount(value: Json) -> float | None:
    if value is None or isinstance(value, bool):
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= float(value) < math.inf:
            return float(value)
    return None
