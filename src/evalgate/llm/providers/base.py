"""Defines `Adapter`, a provider's protocol, and fits JSON schemas to what providers accept."""

from collections.abc import Iterable, Sequence, Set
from typing import ClassVar, NamedTuple, Protocol

from evalgate.llm.exchange import Message, Request, Stop, ToolSpec
from evalgate.schema.jsonvalue import Json, JsonObject, as_text, readable
from evalgate.schema.run import ToolCall

MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
SAMPLING = frozenset({"temperature", "top_p"})
# What each `reasoning_effort` means to a model that takes a number of tokens.
THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384}
THINKING_BUDGETS |= {"xhigh": 24_576, "max": 24_576}

# Compatible servers pass on the words of the model behind them, so each is known in every protocol.
_FINISHED = frozenset(
    {"", "null", "none", "finish_reason_unspecified", "stop", "stop_sequence", "stop_word"}
    | {"end", "end_turn", "eos", "eos_token", "endoftext", "normal", "finished"}
    | {"complete", "completed", "tool_call", "tool_calls", "tool_use", "function_call"}
)
_CUT_OFF = frozenset({"length", "model_length", "max_tokens", "max_output_tokens", "continuation"})
_KEPT = {"type", "enum", "const", "required", "title", "description", "$ref"}
# The decoder that wants every key required, OpenAI's, also enforces these.
_BOUNDS = {"maxItems", "maxLength"}
_IGNORED = {"$schema", "$id", "$comment", "additionalProperties", "discriminator"}
_SHAPING = {"allOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas"}


class Tokens(NamedTuple):
    """A call's token counts. `input` includes the cached ones, and `output` reasoning."""

    input: int | None
    output: int | None
    cached: int = 0
    cache_written: int = 0
    # The reply that they were read from, for what else it is charged for. No adapter sets it.
    reply: Json = None


class Parsed(NamedTuple):
    message: Message
    stop: Stop
    tokens: Tokens
    reason: str = ""


class Adapter(Protocol):
    """A wire protocol, as pure functions from a request to JSON and from JSON to a reply."""

    # The version that starts each path, and that a base URL may already end with.
    version: str
    headers: ClassVar[dict[str, str]]

    def path(self, name: str) -> str: ...

    def build(self, name: str, request: Request, refused: Set[str]) -> JsonObject:
        """Build the request body, without the features in `refused`."""

    def parse(self, body: Json) -> Parsed:
        """Parse a response body. Raises one of MALFORMED if it is not a reply."""


class Embedded(NamedTuple):
    # As the provider sent them, in the order of the texts.
    vectors: list[Json]
    tokens: Tokens


class EmbeddingAdapter(Protocol):
    """The wire protocol of a provider's embedding models."""

    def path(self, name: str) -> str: ...

    def build(self, name: str, texts: Sequence[str]) -> JsonObject: ...

    def parse(self, body: Json) -> Embedded:
        """Parse a response body. Raises one of MALFORMED if it is not a reply."""


def parsed(message: Message, tokens: Tokens, reason: Json, detail: Json = None) -> Parsed:
    """Classify how a reply stopped. It is whole only if its reason is known to say so."""
    if any(isinstance(call.id, list | dict) for call in message.calls):
        raise ValueError("a tool call's id is no id")
    word = str(reason or "")
    stop: Stop = "length" if word.lower() in _CUT_OFF else "refusal"
    if word.lower() in _FINISHED:
        stop = "tool_calls" if message.calls else "end"
    return Parsed(message, stop, tokens, f"{word}: {as_text(detail)}" if detail else word)


def count(usage: Json, *path: str) -> int | None:
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if type(usage) in (int, float) and 0 <= usage < 1e15 else None


def input_only(read: int | None) -> Tokens:
    return Tokens(read, None if read is None else 0)


def settings(request: Request, left_out: Set[str]) -> JsonObject:
    given = {k: v for k, v in request.params.items() if v is not None and k not in left_out}
    if isinstance(given.get("stop"), str):
        given["stop"] = [given["stop"]]
    if "top_p_with_temperature" in left_out and "temperature" in given:
        given.pop("top_p", None)
    return given


def nest(body: JsonObject, key: str, **fields: Json) -> None:
    """Add fields to the object under `key`. Those that it already has are kept."""
    given = body.get(key) or {}
    body[key] = fields | given if isinstance(given, dict) else given


def system_text(request: Request, *, with_schema: bool, inline: bool = True) -> str:
    """Build the system prompt.

    `with_schema` asks for the schema in words; `inline` adds the system messages.
    """
    parts = [request.system]
    if inline:
        parts += [message.text for message in request.messages if message.role == "system"]
    if with_schema and request.schema is not None:
        parts.append(f"Reply with only JSON that fits this schema: {readable(request.schema)}")
    return "\n\n".join(filter(None, parts))


def native(message: Message, provider: str) -> Json:
    return message.native[1] if message.native and message.native[0] == provider else None


def arguments(call: ToolCall) -> JsonObject:
    """Give a call's arguments as an object: servers refuse others, even their own model's."""
    if isinstance(call.args, dict):
        return call.args
    return {} if call.args is None else {"invalid_json": call.args}


def result_text(call: ToolCall) -> str:
    return as_text(call.output) if call.error is None else call.error


def alternating(turns: Iterable[tuple[str, list[Json]]], key: str) -> list[JsonObject]:
    """Joins neighbours of one role, so that parallel calls' results share a turn."""
    joined: list[JsonObject] = []
    for role, parts in turns:
        if joined and joined[-1]["role"] == role:
            joined[-1][key].extend(parts)
        elif parts:
            joined.append({"role": role, key: list(parts)})
    return joined


class _Inexpressible(Exception):
    """Constrained decoding would forbid replies that the schema allows."""


def plain(schema: JsonObject) -> JsonObject:
    return {key: value for key, value in schema.items() if key not in ("$schema", "$id")}


def declaration(tool: ToolSpec, schema_key: str) -> JsonObject:
    schema = {"type": "object", "properties": {}, **plain(tool.parameters)}
    return {"name": tool.name, "description": tool.description, schema_key: schema}


def closed(schema: JsonObject, *, all_required: bool) -> JsonObject | None:
    """Rewrite a schema for constrained decoding, or return None if it has no such form.

    Objects take no further keys, and the bounds it cannot enforce move into the description.
    """
    try:
        return _close(schema, all_required)
    except _Inexpressible:
        return None


def _close(schema: Json, all_required: bool) -> JsonObject:
    if not isinstance(schema, dict) or _SHAPING & schema.keys():
        raise _Inexpressible
    result: JsonObject = {}
    notes: JsonObject = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            result[key] = {name: _close(part, all_required) for name, part in value.items()}
        elif key in ("anyOf", "oneOf") and isinstance(value, list):
            result["anyOf"] = [_close(part, all_required) for part in value]
        elif key == "items":
            result[key] = _close(value, all_required)
        elif key in _KEPT or (all_required and key in _BOUNDS):
            result[key] = value
        elif key not in _IGNORED:
            notes[key] = value
    if "$ref" in result:
        return {key: result[key] for key in ("$ref", "$defs", "definitions") if key in result}
    kinds = result["type"] if isinstance(result.get("type"), list) else [result.get("type")]
    if (kinds == [None] and "anyOf" not in result) or ("array" in kinds and "items" not in result):
        raise _Inexpressible
    if "object" in kinds:
        names, required = set(result.get("properties", ())), set(result.get("required", ()))
        is_open = schema.get("additionalProperties", not names) is not False
        if is_open or required - names or (all_required and names - required):
            raise _Inexpressible
        result["additionalProperties"] = False
    if notes:
        result["description"] = f"{result.get('description', '')} {readable(notes)}".lstrip()
    return result
