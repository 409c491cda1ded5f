"""Reads a whole reply: its text, the tool calls that it asks for, and its usage."""

from typing import NamedTuple

from evalgate.llm.observing.recognising import Dialect
from evalgate.llm.providers import PROVIDERS
from evalgate.llm.providers.base import MALFORMED, Tokens, count
from evalgate.schema.conversation import spoken_text, tool_calls_in
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import ToolCall

_ITEM_BOOKKEEPING = ("type", "id", "call_id", "status", "output", "outputs", "result", "results")


class Reading(NamedTuple):
    calls: list[ToolCall]
    tokens: Tokens
    text: str
    id: str | None
    # The model that answered, which behind an alias or a deployment is not the one asked for.
    name: str | None


def read_reply(dialect: Dialect, body: Json) -> Reading | None:
    """Parse a reply, or return None if its form is unknown."""
    if dialect == "other":
        return None
    try:
        calls, tokens, text = _READERS[dialect](body)
        name = body.get("model") or body.get("modelVersion")
    except MALFORMED:
        return None
    return Reading(calls, tokens, text, body.get("id"), name if isinstance(name, str) else None)


def _chat(body: Json) -> tuple[list[ToolCall], Tokens, str]:
    parsed = PROVIDERS["openai"].protocol.parse(body)
    # Unlike the adapter, this knows the older `function_call`.
    message = body["choices"][0]["message"]
    return tool_calls_in([message]), parsed.tokens, parsed.message.text or spoken_text(message)


def _anthropic(body: Json) -> tuple[list[ToolCall], Tokens, str]:
    parsed = PROVIDERS["anthropic"].protocol.parse(body)
    # Tools that the provider runs itself come with their results.
    return tool_calls_in([{"content": body["content"]}]), parsed.tokens, parsed.message.text


def _google(body: Json) -> tuple[list[ToolCall], Tokens, str]:
    parsed = PROVIDERS["google"].protocol.parse(body)
    return parsed.message.calls, parsed.tokens, parsed.message.text


def _responses(body: Json) -> tuple[list[ToolCall], Tokens, str]:
    if body.get("status") in ("queued", "in_progress", "failed"):
        raise ValueError("there is no answer in it")
    usage = body.get("usage")
    tokens = Tokens(
        count(usage, "input_tokens"),
        count(usage, "output_tokens"),
        count(usage, "input_tokens_details", "cached_tokens") or 0,
        count(usage, "input_tokens_details", "cache_write_tokens") or 0,
    )
    said = (spoken_text(item) for item in body["output"] if item.get("type") == "message")
    return tool_calls_in(as_function_items(body["output"])), tokens, "\n".join(said)


def as_function_items(items: list[JsonObject]) -> list[JsonObject]:
    """Rewrite the Responses API's built-in tool items (search, shell, MCP) as functions."""
    plain = []
    for item in items:
        kind = str(item.get("type"))
        call_id = item.get("call_id") or item.get("id")
        if kind.endswith("_call"):
            details = {key: value for key, value in item.items() if key not in _ITEM_BOOKKEEPING}
            name = item.get("name") or kind.removesuffix("_call")
            arguments = item.get("arguments", item.get("input", details))
            plain.append(
                {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
            )
        output = item.get("output", item.get("outputs", item.get("results")))
        if kind.endswith(("_call", "_call_output")) and output is not None:
            plain.append({"type": "function_call_output", "call_id": call_id, "output": output})
    return plain


_READERS = {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "google": _google}
