"""Speaks OpenAI's Responses protocol, with nothing stored at the provider."""

import re
from collections.abc import Iterator, Set
from typing import ClassVar

from evalgate.llm.exchange import Message, Request
from evalgate.llm.providers import base
from evalgate.llm.providers.openai import refused_by, response_format
from evalgate.schema.conversation import parse_arguments
from evalgate.schema.jsonvalue import Json, JsonObject, readable
from evalgate.schema.run import ToolCall

_ENCRYPTED = "reasoning.encrypted_content"
_NEVER_REASONS = re.compile(r"(ft:)?(chat)?gpt-[34]")
_NESTED = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}


class Responses:
    version = ""
    headers: ClassVar[dict[str, str]] = {}

    def path(self, name: str) -> str:
        return "/responses"

    def build(self, name: str, request: Request, refused: Set[str]) -> JsonObject:
        left_out = (refused | refused_by(name, request) | {"stop", "seed"}) - {"max_tokens"}
        body = {"store": False, **_translated(base.settings(request, left_out))}
        if "encrypted_reasoning" not in refused and not _NEVER_REASONS.match(name):
            included = body.get("include") or []
            body["include"] = included if _ENCRYPTED in included else [*included, _ENCRYPTED]
        form = None if "schema" in refused else response_format(request.schema)
        if form:
            base.nest(body, "text", format=_flat(form))
        if system := base.system_text(request, with_schema=not form, inline=False):
            body["instructions"] = system
        if request.tools:
            # Left to its default, this API is strict, and makes every optional argument required.
            body["tools"] = [
                {"type": "function", **base.declaration(tool, "parameters"), "strict": False}
                for tool in request.tools
            ]
        items = [item for message in request.messages for item in _items(message)]
        return {**body, "model": name, "input": items}

    def parse(self, body: Json) -> base.Parsed:
        status, items = body.get("status") or "completed", body["output"]
        if body.get("error") or status not in ("completed", "incomplete"):
            raise ValueError("there is no answer in it")
        said = [item for item in items if item["type"] == "message"]
        answers = [item for item in said if item.get("phase") != "commentary"]
        refusal = _joined(said, "refusal", "refusal")
        text = _joined(answers or said, "output_text", "text") or refusal
        calls = [
            ToolCall(str(item["name"]), parse_arguments(item.get("arguments")), item.get("call_id"))
            for item in items
            if item["type"] == "function_call"
        ]
        message = Message("assistant", text, calls, ("openai-responses", items))
        reason = (body.get("incomplete_details") or {}).get("reason") or status
        return base.parsed(message, _tokens(body), "refusal" if refusal else reason, refusal)


def _translated(params: JsonObject) -> JsonObject:
    """Rewrite Chat Completions' parameters as this protocol's."""
    for key in ("max_completion_tokens", "max_tokens"):
        if key in params:
            params.setdefault("max_output_tokens", params.pop(key))
    for key, (group, field) in _NESTED.items():
        if key in params:
            base.nest(params, group, **{field: params.pop(key)})
    if "response_format" in params:
        base.nest(params, "text", format=_flat(params.pop("response_format")))
    if "tool_choice" in params:
        params["tool_choice"] = _flat(params["tool_choice"])
    return params


def _flat(value: Json) -> Json:
    """Rewrite `{"type": T, T: {...}}`, which this protocol writes as one object."""
    inner = value.get(str(value.get("type"))) if isinstance(value, dict) else None
    return {"type": value["type"], **inner} if isinstance(inner, dict) else value


def _joined(messages: list[JsonObject], kind: str, key: str) -> str:
    parts = (part for message in messages for part in message.get("content") or ())
    return "".join(part.get(key) or "" for part in parts if part["type"] == kind)


def _items(message: Message) -> Iterator[JsonObject]:
    if message.role == "tool":
        for call in message.calls:
            text = base.result_text(call)
            output = text if call.error is None else f"Error: {text}"
            yield {"type": "function_call_output", "call_id": call.id, "output": output}
        return
    calls = [
        {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": readable(base.arguments(call)),
        }
        for call in message.calls
    ]
    original = base.native(message, "openai-responses") or []
    # Reasoning that is only an id cannot be looked up, nor can the items that it led to.
    is_whole = all(
        item.get("encrypted_content") or item.get("content")
        for item in original
        if item["type"] == "reasoning"
    )
    if not original and (message.text or not calls):
        yield {"role": message.role, "content": message.text}
    for item in original:
        kept = {k: v for k, v in item.items() if v is not None and (is_whole or k != "id")}
        if item["type"] == "function_call":
            yield from (kept | call for call in calls[:1])
            del calls[:1]
        elif is_whole:
            yield kept
        elif item["type"] == "message":
            phase = {"phase": kept["phase"]} if "phase" in kept else {}
            yield {"role": "assistant", "content": _joined([item], "output_text", "text"), **phase}
    yield from calls


def _tokens(body: JsonObject) -> base.Tokens:
    usage = body.get("usage")
    return base.Tokens(
        base.count(usage, "input_tokens"),
        base.count(usage, "output_tokens"),
        base.count(usage, "input_tokens_details", "cached_tokens") or 0,
        base.count(usage, "input_tokens_details", "cache_write_tokens") or 0,
    )
