"""Speaks Amazon Bedrock's Converse protocol, and InvokeModel for its embedding models."""

import json
import re
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import ClassVar
from urllib.parse import quote

from evalgate.llm.aws import tokens_of
from evalgate.llm.exchange import Message, Request, ToolSpec
from evalgate.llm.providers import base, claude
from evalgate.schema.conversation import content_text, parse_arguments
from evalgate.schema.jsonvalue import Json, JsonObject, readable
from evalgate.schema.run import ToolCall

_INFERENCE = {
    "max_tokens": "maxTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "stop": "stopSequences",
}
_MODEL_FIELDS = "additionalModelRequestFields"
# Converse's own fields. Any other parameter is the model's.
_FIELDS = frozenset(
    {"inferenceConfig", "toolConfig", "outputConfig", "guardrailConfig", "performanceConfig"}
    | {"serviceTier", "requestMetadata", "promptVariables", "projectIdentifier"}
    | {_MODEL_FIELDS, "additionalModelResponseFieldPaths"}
)
_TAKES_STATUS = re.compile(r"anthropic\.claude|amazon\.nova")
# Bedrock refuses blank text.
_NOTHING = "(empty)"


class Converse:
    version = ""
    headers: ClassVar[dict[str, str]] = {}

    def path(self, name: str) -> str:
        return f"/model/{quote(name, safe='')}/converse"

    def build(self, name: str, request: Request, refused: Set[str]) -> JsonObject:
        body = _parameters(name, request, refused)
        schema = None
        if request.schema is not None and "schema" not in refused:
            schema = base.closed(request.schema, all_required=False)
        if schema:
            structure = {"jsonSchema": {"name": "reply", "schema": json.dumps(schema)}}
            form = {"type": "json_schema", "structure": structure}
            base.nest(body, "outputConfig", textFormat=form)
        if request.tools:
            base.nest(body, "toolConfig", tools=[_tool(tool) for tool in request.tools])
        spoken = (message for message in request.messages if message.role != "system")
        turns = [_turn(m, name) if request.tools else _turn_in_words(m) for m in spoken]
        system = base.system_text(request, with_schema=not schema)
        if system and "system" in refused:
            turns.insert(0, ("user", [{"text": system}]))
        elif system:
            body["system"] = [{"text": system}]
        if "greeting" in refused and turns and turns[0][0] == "assistant":
            turns.insert(0, ("user", [{"text": _NOTHING}]))
        return {**body, "messages": base.alternating(turns, "content")}

    def parse(self, body: Json) -> base.Parsed:
        blocks = body["output"]["message"]["content"]
        calls = [
            ToolCall(str(use["name"]), parse_arguments(use.get("input")), use.get("toolUseId"))
            for block in blocks
            if (use := block.get("toolUse")) and use.get("type") != "server_tool_use"
        ]
        message = Message("assistant", "".join(map(_text, blocks)), calls, ("bedrock", blocks))
        return base.parsed(message, _tokens(body.get("usage")), body.get("stopReason"))


class BedrockEmbeddings:
    """Cohere's models, which take a list of texts, and Titan's, which take one."""

    def __init__(self, model: str) -> None:
        """`model` is the one behind an ARN whose name does not say."""
        self._is_cohere = "cohere." in model
        self.most_texts = 96 if self._is_cohere else 1

    def path(self, name: str) -> str:
        return f"/model/{quote(name, safe='')}/invoke"

    def build(self, name: str, texts: Sequence[str]) -> JsonObject:
        if self._is_cohere:
            # By default it would embed only the beginning of a long text.
            return {"texts": list(texts), "input_type": "search_document", "truncate": "NONE"}
        [text] = texts
        return {"inputText": text}

    def parse(self, body: Json) -> base.Embedded:
        vectors = [body["embedding"]] if "embedding" in body else body["embeddings"]
        vectors = vectors["float"] if isinstance(vectors, dict) else vectors
        return base.Embedded([*vectors], base.input_only(base.count(body, "inputTextTokenCount")))


def _parameters(name: str, request: Request, refused: Set[str]) -> JsonObject:
    given = base.settings(request, refused | {"seed"})
    if claude.version(name):
        extra = given.get(_MODEL_FIELDS)
        if isinstance(extra, dict) and "thinking" in extra:
            request = replace(request, params={**given, "thinking": extra["thinking"]})
        given = claude.settings(name, request, refused)
    body = {key: value for key, value in given.items() if key in _FIELDS}
    for key, value in given.items():
        if key in _INFERENCE:
            base.nest(body, "inferenceConfig", **{_INFERENCE[key]: value})
        elif key not in _FIELDS:
            body[_MODEL_FIELDS] = _with(body.get(_MODEL_FIELDS), key, value)
    return body


def _with(given: Json, key: str, value: Json) -> Json:
    """Add a key to the user's object. Anything else is left for Bedrock to refuse."""
    return {key: value} | (given or {}) if isinstance(given, dict | None) else given


def _tool(tool: ToolSpec) -> JsonObject:
    spec = base.declaration(tool, "inputSchema")
    spec["inputSchema"] = {"json": spec["inputSchema"]}
    return {"toolSpec": {key: value for key, value in spec.items() if value}}


def _turn(message: Message, model: str) -> tuple[str, list[Json]]:
    if message.role == "tool":
        return "user", [_result(call, model) for call in message.calls]
    calls = [
        {"toolUse": {"toolUseId": call.id, "name": call.name, "input": base.arguments(call)}}
        for call in message.calls
    ]
    # Signed reasoning must keep its place among the calls. Models refuse what is not signed.
    blocks: list[Json] = []
    for block in base.native(message, "bedrock") or [{"text": message.text}]:
        if (use := block.get("toolUse")) and use.get("type") != "server_tool_use":
            blocks += calls[:1]
            del calls[:1]
        elif reasoning := block.get("reasoningContent"):
            if _is_signed(reasoning):
                blocks.append(block)
        elif (text := _text(block)).strip():
            blocks.append({"text": text})
    return message.role, blocks + calls


def _is_signed(reasoning: Json) -> bool:
    match reasoning:
        case {"redactedContent": _}:
            return True
        case {"reasoningText": {"signature": signature}}:
            return bool(signature)
    return False


def _turn_in_words(message: Message) -> tuple[str, list[Json]]:
    """Write a turn with no tool blocks, which Bedrock refuses in a request that offers no tools."""
    if message.role == "tool":
        texts = [f"Result of {call.name}: {_outcome(call)}" for call in message.calls]
        return "user", [{"text": text} for text in texts]
    asked = (f"Called {call.name} with {readable(base.arguments(call))}" for call in message.calls)
    return message.role, [{"text": text} for text in (message.text, *asked) if text.strip()]


def _outcome(call: ToolCall) -> str:
    text = base.result_text(call)
    return f"Error: {text}" if call.error is not None else text if text.strip() else _NOTHING


def _result(call: ToolCall, model: str) -> JsonObject:
    result = {"toolUseId": call.id, "content": [{"text": _outcome(call)}]}
    has_status = call.error is not None and _TAKES_STATUS.search(model)
    return {"toolResult": {**result, "status": "error"} if has_status else result}


def _text(block: JsonObject) -> str:
    return content_text((block.get("citationsContent") or {}).get("content") or [block])


def _tokens(usage: Json) -> base.Tokens:
    # Through InvokeModel, Nova has its own names for the cached ones.
    read, put = (
        base.count(usage, f"{name}Tokens") or base.count(usage, f"{name}TokenCount")
        for name in ("cacheReadInput", "cacheWriteInput")
    )
    return tokens_of(base.count(usage, "inputTokens"), base.count(usage, "outputTokens"), read, put)
