"""Speaks Google's generateContent and batchEmbedContents protocols."""

from collections.abc import Iterator, Sequence, Set
from typing import ClassVar
from urllib.parse import quote

from evalgate.llm.exchange import Message, Request
from evalgate.llm.providers import base
from evalgate.schema.conversation import parse_arguments
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import ToolCall

_RENAMED = {"max_tokens": "maxOutputTokens", "top_p": "topP", "stop": "stopSequences"}
_BESIDE_CONFIG = {"safetysettings", "toolconfig", "cachedcontent", "servicetier"}
# What Google prescribes for calls that its model did not make, as in a seeded conversation.
_UNSIGNED = "skip_thought_signature_validator"


class Google:
    version = "/v1beta"
    headers: ClassVar[dict[str, str]] = {}

    def path(self, name: str) -> str:
        kind = "tunedModels" if name.startswith("tunedModels/") else "models"
        name = quote(name.removeprefix(f"{kind}/"), safe="")
        return f"/{kind}/{name}:generateContent"

    def build(self, name: str, request: Request, refused: Set[str]) -> JsonObject:
        body: JsonObject = {"contents": base.alternating(_turns(request.messages), "parts")}
        config: JsonObject = {}
        for key, value in base.settings(request, refused).items():
            place = body if key.replace("_", "").lower() in _BESIDE_CONFIG else config
            place[_RENAMED.get(key, key)] = value
        if "reasoning_effort" in config:
            _set_effort(name, config, str(config.pop("reasoning_effort")))
        if request.schema is not None and "schema" not in refused:
            config["responseMimeType"] = "application/json"
            config["responseJsonSchema"] = base.plain(request.schema)
        if config:
            body["generationConfig"] = config
        if system := base.system_text(request, with_schema="schema" in refused):
            body["systemInstruction"] = {"parts": [{"text": system}]}
        if request.tools:
            declared = [base.declaration(tool, "parametersJsonSchema") for tool in request.tools]
            body["tools"] = [{"functionDeclarations": declared}]
        return body

    def parse(self, body: Json) -> base.Parsed:
        tokens = _tokens(body.get("usageMetadata"))
        if blocked := (body.get("promptFeedback") or {}).get("blockReason"):
            return base.parsed(Message("assistant"), tokens, blocked, "the prompt was blocked")
        candidate = body["candidates"][0]
        parts = (candidate.get("content") or {}).get("parts") or []
        text = "".join(part.get("text") or "" for part in parts if not part.get("thought"))
        calls = [
            ToolCall(str(call["name"]), parse_arguments(call.get("args")), call.get("id"))
            for part in parts
            if (call := part.get("functionCall"))
        ]
        message = Message("assistant", text, calls, ("google", parts))
        reason, detail = candidate.get("finishReason"), candidate.get("finishMessage")
        return base.parsed(message, tokens, reason, detail)


class GoogleEmbeddings:
    def path(self, name: str) -> str:
        return f"/models/{quote(name.removeprefix('models/'), safe='')}:batchEmbedContents"

    def build(self, name: str, texts: Sequence[str]) -> JsonObject:
        model = f"models/{name.removeprefix('models/')}"
        return {"requests": [{"model": model, "content": {"parts": [{"text": t}]}} for t in texts]}

    def parse(self, body: Json) -> base.Embedded:
        read = base.count(body, "usageMetadata", "promptTokenCount")
        return base.Embedded([item["values"] for item in body["embeddings"]], base.input_only(read))


def _set_effort(name: str, config: JsonObject, effort: str) -> None:
    key = "thinking_config" if "thinking_config" in config else "thinkingConfig"
    if effort == "none":
        base.nest(config, key, thinkingBudget=0)
    elif "gemini-2." in name and effort in base.THINKING_BUDGETS:
        base.nest(config, key, thinkingBudget=base.THINKING_BUDGETS[effort])
    else:
        level = "high" if effort in ("xhigh", "max") else effort
        base.nest(config, key, thinkingLevel=level.upper())


def _turns(messages: Sequence[Message]) -> Iterator[tuple[str, list[Json]]]:
    issued_ids: set[str] = set()
    for message in messages:
        if message.role == "tool":
            yield "user", [_response(call, issued_ids) for call in message.calls]
        elif parts := base.native(message, "google"):
            issued_ids.update(
                filter(None, ((p.get("functionCall") or {}).get("id") for p in parts))
            )
            yield "model", parts
        elif message.role != "system":
            parts = [{"text": message.text}] if message.text else []
            for call in message.calls:
                asked = {"name": call.name, "args": base.arguments(call)}
                parts.append({"functionCall": asked, "thoughtSignature": _UNSIGNED})
            yield "model" if message.role == "assistant" else "user", parts


def _response(call: ToolCall, issued_ids: Set[str]) -> JsonObject:
    result = {"output": call.output} if call.error is None else {"error": call.error}
    identity = {"id": call.id} if call.id in issued_ids else {}
    return {"functionResponse": {**identity, "name": call.name, "response": result}}


def _tokens(usage: Json) -> base.Tokens:
    def counted(key: str) -> int:
        return base.count(usage, key) or 0

    # Google leaves out counts of zero.
    if base.count(usage, "promptTokenCount") is None:
        return base.Tokens(None, None)
    return base.Tokens(
        counted("promptTokenCount") + counted("toolUsePromptTokenCount"),
        counted("candidatesTokenCount") + counted("thoughtsTokenCount"),
        counted("cachedContentTokenCount"),
    )
