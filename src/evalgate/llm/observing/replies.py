"""Reads an observed call: its reply, the tool results that it sends, and its turns."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from evalgate.llm.observing import bedrock, cohere, ollama
from evalgate.llm.observing.recognising import Dialect, ModelRequest
from evalgate.llm.providers.anthropic import Anthropic
from evalgate.llm.providers.base import MALFORMED, Adapter, Tokens, count
from evalgate.llm.providers.converse import Converse
from evalgate.llm.providers.google import Google
from evalgate.llm.providers.openai import OpenAI
from evalgate.schema.conversation import (
    ToolResult,
    answer,
    content_text,
    spoken_text,
    tool_calls_in,
    tool_events,
    turns_in,
)
from evalgate.schema.jsonvalue import Json, JsonObject, canonical, objects_in
from evalgate.schema.run import ToolCall, known_total
from evalgate.tracing.transcript import Completion

_ITEM_BOOKKEEPING = ("type", "id", "call_id", "status", "output", "outputs", "result", "results")
# Dialects with no adapter. Each module can `read` a reply, and list a request's `messages`.
_READERS = {"ollama": ollama, "cohere": cohere}
_USAGE_KEYS = ("usage", "meta", "usageMetadata")
_INPUT_COUNTS = (
    "prompt_tokens",
    "input_tokens",
    "prompt_eval_count",
    "promptTokenCount",
    "total_tokens",
)
_OUTPUT_COUNTS = ("completion_tokens", "output_tokens", "eval_count")
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
# From the surest to the loosest. Ids may be reused, missing or made up by a framework.
_IDENTITIES: tuple[Callable[[ToolCall], Hashable], ...] = (
    lambda call: (call.id, call.name, canonical(call.args)),
    lambda call: (call.name, canonical(call.args)),
    lambda call: (call.id, call.name) if call.id else id(call),
)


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
        calls, tokens, text = _responses(body) if dialect == "responses" else _parse(dialect, body)
        name = body.get("model") or body.get("modelVersion")
    except MALFORMED:
        return None
    tokens = tokens._replace(reply=body)
    return Reading(calls, tokens, text, body.get("id"), name if isinstance(name, str) else None)


def read_usage(body: bytes) -> Reading | None:
    """Read only the token counts, as of embeddings."""
    with suppress(*MALFORMED):
        reply = json.loads(body)
        usage = next(filter(None, map(reply.get, _USAGE_KEYS)), reply)
        usage = usage.get("billed_units") or usage
        read, written = (
            next((n for key in keys if (n := count(usage, key)) is not None), None)
            for keys in (_INPUT_COUNTS, _OUTPUT_COUNTS)
        )
        if read is None and (predictions := reply.get("predictions")):  # Vertex counts each text.
            read = known_total(
                count(each, "embeddings", "statistics", "token_count") for each in predictions
            )
        tokens = Tokens(read, None if read is None else written or 0, reply=reply)
        return Reading([], tokens, "", None, reply.get("model") and str(reply["model"]))
    return None


_ADAPTERS: dict[str, Adapter] = {
    "chat": OpenAI(),
    "anthropic": Anthropic(),
    "google": Google(),
    "converse": Converse(),
}


def _parse(dialect: Dialect, body: Json) -> tuple[list[ToolCall], Tokens, str]:
    if dialect == "completion":
        if (written := bedrock.completion_text(body)) is None:
            raise ValueError("there is no text in it")
        return [], Tokens(None, None), written
    if dialect in _READERS:
        found: tuple[list[ToolCall], Tokens, str] = _READERS[dialect].read(body)
        return found
    parsed = _ADAPTERS[dialect].parse(body)
    calls, text = parsed.message.calls, parsed.message.text
    if dialect == "chat":
        # Unlike the adapter, this knows the older `function_call`.
        message = body["choices"][0]["message"]
        calls, text = tool_calls_in([message]), text or spoken_text(message)
    elif dialect == "anthropic":
        # Tools that the provider runs itself come with their results.
        calls = tool_calls_in([{"content": body["content"]}])
    elif dialect == "converse":
        calls = tool_calls_in([body["output"]["message"]])
    return calls, parsed.tokens, text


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


def take_results(request: ModelRequest, asked: list[ToolCall]) -> list[ToolCall]:
    """Fills in the calls of `asked` that the request answers, and returns those."""
    if all(map(_is_answered, asked)):
        return []
    messages = _history(request)
    history = tool_calls_in(messages)
    ours, theirs = list(asked), list(filter(_is_answered, history))
    answered = []
    for identity in _IDENTITIES:
        alike: defaultdict[Hashable, list[ToolCall]] = defaultdict(list)
        for call in theirs:
            alike[identity(call)].append(call)
        paired = set()
        # From the end, since a history may begin before the run did.
        for call in reversed(ours):
            if twins := alike.get(identity(call)):
                twin = twins.pop()
                paired |= {id(call), id(twin)}
                if not _is_answered(call):
                    call.output, call.error = twin.output, twin.error
                    answered.append(call)
        ours = [call for call in ours if id(call) not in paired]
        theirs = [call for call in theirs if id(call) not in paired]
    # With previous_response_id, the calls stay with the provider and only results are sent.
    shown = {call.id for call in history}
    waiting = {call.id: call for call in ours if not _is_answered(call)}
    for event in (event for message in messages for event in tool_events(message)):
        if isinstance(event, ToolResult) and event.call_id in waiting.keys() - shown:
            answered.append(waiting.pop(event.call_id))
            answer(answered[-1], event)
    return answered


def _is_answered(call: ToolCall) -> bool:
    return call.output is not None or call.error is not None


def _history(request: ModelRequest) -> list[JsonObject]:
    if request.dialect == "google":
        return _from_google(objects_in(request.body.get("contents")))
    if request.dialect == "responses":
        return as_function_items(objects_in(request.body.get("input")))
    if request.dialect in _READERS:
        return _messages(request)
    return objects_in(request.body.get("messages"))


def _from_google(contents: list[JsonObject]) -> list[JsonObject]:
    # A streamed turn comes back as one entry for each chunk.
    turns = [
        [part for content in turn for part in objects_in(content.get("parts"))]
        for _, turn in groupby(contents, lambda content: content.get("role"))
    ]
    calls = [_parts(turn, "functionCall", "function_call") for turn in turns]
    results = [_parts(turn, "functionResponse", "function_response") for turn in turns]
    # Without ids, a result belongs to the first unanswered call of its name.
    key = "id" if all(part.get("id") for turn in calls + results for part in turn) else "name"
    return [
        {
            "toolCalls": [
                {
                    "toolCallId": call.get(key),
                    "toolName": call.get("name"),
                    "args": call.get("args"),
                }
                for call in asked
            ],
            "toolResults": [
                {"toolCallId": result.get(key), **_unwrap(result.get("response"))}
                for result in given
            ],
        }
        for asked, given in zip(calls, results, strict=True)
    ]


def _parts(parts: list[JsonObject], key: str, other_spelling: str) -> list[JsonObject]:
    return objects_in([part.get(key) or part.get(other_spelling) for part in parts])


def _unwrap(response: Json) -> JsonObject:
    """Unwrap a tool's value or error, which SDKs put under one key for Gemini."""
    if isinstance(response, dict) and len(response) == 1:
        ((key, value),) = response.items()
        if key in ("result", "output", "return_value", "error"):
            return {"result": value, "isError": key == "error"}
    return {"result": response}


def completion_of(began: int, request: ModelRequest, reading: Reading | None) -> Completion:
    """Read a call's history and reply.

    A reply that could not be read still shows in the history of the call that follows it.
    """
    body, messages = request.body, _messages(request)
    reply = reading.text if reading else ""
    if messages and messages[-1].get("role") == "assistant":
        # The app has begun the reply for the model.
        reply = content_text(messages[-1].get("content")) + reply
        messages = messages[:-1]
    system = [_words(body.get(key)) for key in _SYSTEM_KEYS]
    system += (spoken_text(m) for m in messages if m.get("role") in ("system", "developer"))
    stored = body.get("conversation")
    stored = stored.get("id") if isinstance(stored, dict) else stored
    ids = [id_ for id_ in (reading and reading.id, stored) if isinstance(id_, str)]
    continues = body.get("previous_response_id") or stored
    history = turns_in(messages)
    return Completion(
        began, history, reply.strip(), "".join(system), ids, str(continues or ""), request.model
    )


def _messages(request: ModelRequest) -> list[JsonObject]:
    body = request.body
    if request.dialect in _READERS:
        return list(_READERS[request.dialect].messages(body))
    if request.dialect == "google":
        merged: list[JsonObject] = []
        for content in objects_in(body.get("contents")):
            role = "assistant" if content.get("role") == "model" else "user"
            # A streamed turn comes back as one entry for each chunk.
            if role == "assistant" and merged and merged[-1]["role"] == role:
                merged[-1]["content"] += _words(content)
            else:
                merged.append({"role": role, "content": _words(content)})
        return merged
    given = body.get("messages") or body.get("input") or body.get("prompt")
    given = given or body.get("inputText")
    return [{"role": "user", "content": given}] if isinstance(given, str) else objects_in(given)


def _words(value: Json) -> str:
    if isinstance(value, dict):
        value = [part for part in objects_in(value.get("parts")) if not part.get("thought")]
    return content_text(value)
