"""Speaks OpenAI's Chat Completions and Embeddings protocols, as compatible servers do too."""

import re
from collections.abc import Iterator, Sequence, Set
from typing import ClassVar

from evalgate.llm.exchange import Message, Request
from evalgate.llm.providers import base
from evalgate.schema.conversation import content_text, parse_arguments
from evalgate.schema.jsonvalue import Json, JsonObject, readable
from evalgate.schema.run import ToolCall

_REASONING_MODEL = re.compile(r"(ft:)?(o\d(-|$)|gpt-([5-9]|[12]\d)(\D|$))")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
# The finish reasons by which compatible servers report their own failure.
BROKE_OFF = ("error", "network_error", "insufficient_system_resource", "abort")


class OpenAI:
    version = ""
    headers: ClassVar[dict[str, str]] = {}

    def path(self, name: str) -> str:
        return "/chat/completions"

    def build(self, name: str, request: Request, refused: Set[str]) -> JsonObject:
        reasons = _REASONING_MODEL.match(name) is not None
        refused = refused | refused_by(name, request)
        body = base.settings(request, refused - {"max_tokens"})
        # Many compatible servers ignore the newer name, so only models that need it get it.
        newer = (reasons or "max_tokens" in refused) and "max_completion_tokens" not in refused
        if newer and "max_tokens" in body:
            body.setdefault("max_completion_tokens", body.pop("max_tokens"))
        form = None if "schema" in refused else response_format(request.schema)
        if form:
            body["response_format"] = form
        system = base.system_text(request, with_schema=not form, inline=False)
        messages = [{"role": "system", "content": system}] if system else []
        messages += (turn for message in request.messages for turn in _turns(message))
        if request.tools:
            functions = (base.declaration(tool, "parameters") for tool in request.tools)
            body["tools"] = [{"type": "function", "function": function} for function in functions]
        return {**body, "model": name, "messages": messages}

    def parse(self, body: Json) -> base.Parsed:
        choice = body["choices"][0]
        turn = choice["message"]
        if choice.get("finish_reason") in BROKE_OFF:
            raise ValueError("the reply broke off")
        calls = [_call(entry) for entry in turn.get("tool_calls") or ()]
        text = content_text(turn.get("content") or turn.get("refusal") or "")
        message = Message("assistant", text, calls, ("openai", turn))
        reason = "refusal" if turn.get("refusal") else choice.get("finish_reason")
        return base.parsed(message, _tokens(body), reason, turn.get("refusal"))


class OpenAIEmbeddings:
    def path(self, name: str) -> str:
        return "/embeddings"

    def build(self, name: str, texts: Sequence[str]) -> JsonObject:
        return {"model": name, "input": list(texts)}

    def parse(self, body: Json) -> base.Embedded:
        # Some compatible servers leave out an index of 0, or every index.
        items = sorted(body["data"], key=lambda item: item.get("index") or 0)
        read = base.count(body, "usage", "prompt_tokens")
        read = read or base.count(body, "usage", "total_tokens") or read
        return base.Embedded([item["embedding"] for item in items], base.input_only(read))


def refused_by(name: str, request: Request) -> Set[str]:
    """Name the parameters that a model is known to refuse while it reasons."""
    reasons = _REASONING_MODEL.match(name) and request.params.get("reasoning_effort") != "none"
    return base.SAMPLING if reasons else frozenset()


def response_format(schema: JsonObject | None) -> JsonObject | None:
    if schema is None or schema.get("type") != "object":
        return None
    strict = base.closed(schema, all_required=True)
    form = {"name": "reply", "schema": strict or base.plain(schema), "strict": bool(strict)}
    return {"type": "json_schema", "json_schema": form}


def _turns(message: Message) -> Iterator[JsonObject]:
    if message.role == "tool":
        for call in message.calls:
            text = base.result_text(call)
            content = text if call.error is None else f"Error: {text}"
            yield {"role": "tool", "tool_call_id": call.id, "content": content}
        return
    original = base.native(message, "openai") or {}
    turn: JsonObject = {"role": message.role, "content": message.text}
    turn |= {key: original[key] for key in _REASONING_FIELDS if original.get(key) is not None}
    if message.calls:
        # Gemini behind this protocol signs its calls here.
        entries = original.get("tool_calls") or ()
        extras = {str(entry.get("id")): entry.get("extra_content") for entry in entries}
        turn["content"] = message.text or None
        turn["tool_calls"] = [_entry(call, extras.get(str(call.id))) for call in message.calls]
    yield turn


def _entry(call: ToolCall, extra: Json) -> JsonObject:
    function = {"name": call.name, "arguments": readable(base.arguments(call))}
    entry = {"id": call.id, "type": "function", "function": function}
    return {**entry, "extra_content": extra} if extra else entry


def _call(entry: JsonObject) -> ToolCall:
    function = entry.get("function") or entry["custom"]
    raw = function.get("arguments", function.get("input"))
    return ToolCall(str(function["name"]), parse_arguments(raw), str(entry.get("id") or "") or None)


def _tokens(body: JsonObject) -> base.Tokens:
    usage = body.get("usage")
    read, written = base.count(usage, "prompt_tokens"), base.count(usage, "completion_tokens")
    if read is not None and written is not None:
        # Some servers count reasoning in the total alone.
        written = max(written, (base.count(usage, "total_tokens") or 0) - read)
    return base.Tokens(
        read,
        written,
        base.count(usage, "prompt_tokens_details", "cached_tokens") or 0,
        base.count(usage, "prompt_tokens_details", "cache_write_tokens") or 0,
    )
