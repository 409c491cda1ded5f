"""Speaks Anthropic's Messages protocol."""

from collections.abc import Set
from typing import ClassVar

from evalgate.llm.exchange import Message, Request
from evalgate.llm.providers import base, claude
from evalgate.schema.conversation import parse_arguments
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import ToolCall


class Anthropic:
    version = "/v1"
    headers: ClassVar[dict[str, str]] = {"anthropic-version": "2023-06-01"}

    def path(self, name: str) -> str:
        return "/messages"

    def build(self, name: str, request: Request, refused: Set[str]) -> JsonObject:
        body = claude.settings(name, request, refused)
        if "stop" in body:
            body["stop_sequences"] = body.pop("stop")
        schema = None
        if request.schema is not None and "schema" not in refused:
            schema = base.closed(request.schema, all_required=False)
        if schema:
            form = {"type": "json_schema", "schema": schema}
            body["output_config"] = {**body.get("output_config", {}), "format": form}
        if system := base.system_text(request, with_schema=not schema):
            body["system"] = system
        if request.tools:
            body["tools"] = [base.declaration(tool, "input_schema") for tool in request.tools]
        turns = (_turn(message) for message in request.messages if message.role != "system")
        return {**body, "model": name, "messages": base.alternating(turns, "content")}

    def parse(self, body: Json) -> base.Parsed:
        blocks = body["content"]
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = [
            ToolCall(str(block["name"]), parse_arguments(block.get("input")), block.get("id"))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        message = Message("assistant", text, calls, ("anthropic", blocks))
        details = body.get("stop_details") or {}
        why, category = details.get("explanation"), details.get("category")
        detail = f"{why} ({category})" if why and category else why or category
        return base.parsed(message, _tokens(body.get("usage")), body.get("stop_reason"), detail)


def _turn(message: Message) -> tuple[str, list[Json]]:
    if message.role == "tool":
        return "user", [_result(call) for call in message.calls]
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": base.arguments(call)}
        for call in message.calls
    ]
    original = base.native(message, "anthropic") or [{"type": "text", "text": message.text}]
    # Signed thinking must keep its place among the calls; a blank text block is refused.
    blocks = []
    for block in original:
        if block["type"] == "tool_use":
            blocks += calls[:1]
            del calls[:1]
        elif block["type"] != "text" or block["text"].strip():
            blocks.append(block)
    return message.role, blocks + calls


def _result(call: ToolCall) -> JsonObject:
    block = {"type": "tool_result", "tool_use_id": call.id, "content": base.result_text(call)}
    return block if call.error is None else {**block, "is_error": True}


def _tokens(usage: Json) -> base.Tokens:
    fresh = base.count(usage, "input_tokens")
    cached = base.count(usage, "cache_read_input_tokens") or 0
    cache_written = base.count(usage, "cache_creation_input_tokens") or 0
    read = None if fresh is None else fresh + cached + cache_written
    return base.Tokens(read, base.count(usage, "output_tokens"), cached, cache_written)
