"""Reads a model's messages in the shapes that spans hold them. What was not exported is None."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

from evalgate.schema.conversation import ToolResult
from evalgate.schema.jsonvalue import Json, JsonObject, as_text, objects_in, parse_json
from evalgate.schema.limits import MAX_DEPTH
from evalgate.schema.run import ToolCall

# What OpenInference puts in place of hidden content.
REDACTED = "__REDACTED__"
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system"}
_TEXT = ("text", "input_text", "output_text", "refusal")
_RESULT = re.compile(r"(tool|function).?(call.?)?(response|result|output)$")
_CALL = re.compile(r"tool.?(call|use|invocation)|_call$")
_ID_KEYS = ("toolCallId", "tool_call_id", "tool_use_id", "call_id", "id")
_ARGUMENT_KEYS = ("arguments", "args", "input", "server_tool_call")
_RESULT_KEYS = ("response", "result", "output", "content", "server_tool_call_response")
# A record holds a value a few levels down.
_LEVELS = MAX_DEPTH - 10


@dataclass(slots=True)
class Message:
    role: str
    text: str | None = None
    # A call's name is empty, and its arguments are None, if they were not exported.
    calls: list[ToolCall] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)
    finish: str = ""
    # Whether it shows what it is made of, even if not the content.
    has_parts: bool = False


def first(holder: JsonObject, *keys: str) -> Json:
    """Give the first of these values that was exported."""
    for key in keys:
        if (value := holder.get(key)) is not None and value != REDACTED:
            return value
    return None


def word(holder: JsonObject, *keys: str) -> str:
    """Give a name or an id as text, which is empty if there is none."""
    value = first(holder, *keys)
    return str(value) if isinstance(value, str | int) else ""


def parsed(value: Json) -> Json:
    """Parse text that is a JSON object or array. Any other value stays as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError):
            return parse_json(value, _LEVELS)
    return value


def numbered(attributes: JsonObject, prefix: str, strip: str = "") -> list[JsonObject]:
    """Gather a flattened list, such as `prefix.0.role`, into objects, in order."""
    items: dict[int, JsonObject] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            number, _, rest = key[len(prefix) :].partition(".")
            if number.isdecimal() and len(number) < 10:
                items.setdefault(int(number), {})[rest.removeprefix(strip)] = value
    return [items[number] for number in sorted(items)]


def flattened(attributes: JsonObject, prefix: str) -> list[Message] | None:
    """Read the flattened messages of OpenInference, or of the older GenAI conventions."""
    messages = []
    for flat in numbered(attributes, prefix, "message."):
        calls = numbered(flat, "tool_calls.", "tool_call.")
        if name := first(flat, "function_call_name", "function_call.name"):
            arguments = first(flat, "function_call_arguments_json", "function_call.arguments")
            calls.append({"name": name, "arguments": arguments})
        parts = numbered(flat, "contents.", "message_content.")
        content = parsed(flat.get("content"))
        if not parts and any(
            block.get("type") in (*_TEXT, *_BLOCKS) for block in objects_in(content)
        ):
            parts = content
        messages.append(message(flat | {"tool_calls": calls} | ({"parts": parts} if parts else {})))
    return messages or None


# Anthropic's blocks, which some instrumentations flatten as one JSON text.
_BLOCKS = ("tool_use", "tool_result")


def listed(value: Json) -> list[Message] | None:
    """Read a list of messages, or its JSON text. None if it is absent, or was cut short."""
    items = parsed(value)
    if not isinstance(items, list):
        return None
    return [message(item) for item in objects_in([parsed(item) for item in items])] or None


def message(given: JsonObject) -> Message:
    role = word(given, "role", "type").lower()
    made = Message(_ROLES.get(role, role), finish=word(given, "finish_reason"))
    content = given.get("parts", given.get("content"))
    made.calls = [tool_call(call) for call in objects_in(parsed(given.get("tool_calls")))]
    made.has_parts = content is not None or bool(made.calls)
    if isinstance(content, list):
        _read_parts(made, content)
    elif content is not None and content != REDACTED:
        made.text = as_text(content)
    elif content is None and (refusal := word(given, "refusal")):
        made.text, made.has_parts = refusal, True
    elif content is None and made.calls:
        made.text = ""
    if made.role in ("tool", "function") and not made.results and made.text is not None:
        made.results = [ToolResult(word(given, *_ID_KEYS) or None, made.text)]
    return made


def _read_parts(made: Message, parts: list[Json]) -> None:
    texts: list[Json] = []
    for part in parts:
        if not isinstance(part, dict):
            texts.append(part)
            continue
        kind = word(part, "type")
        # Gemini's parts have no type.
        for key in () if kind else ("function_call", "function_response"):
            if isinstance(part.get(key), dict):
                kind, part = key, part[key]
        if _RESULT.search(kind[-50:]):
            made.results += _result(part)
        elif _CALL.search(kind[-50:]):
            made.calls.append(tool_call(part))
        elif kind in _TEXT or (not kind and "text" in part and not part.get("thought")):
            texts.append(first(part, "content", "text", "refusal"))
    made.text = None if None in texts else "".join(map(as_text, texts))


def tool_call(given: JsonObject) -> ToolCall:
    inner = given.get("function")
    named = inner if isinstance(inner, dict) else given
    return ToolCall(
        word(named, "toolName", "function.name", "name"),
        arguments_of(first(named, "function.arguments", *_ARGUMENT_KEYS)),
        word(given, *_ID_KEYS) or None,
    )


def arguments_of(given: Json) -> Json:
    """Give an object, or else the text, or None if the arguments were not exported."""
    value = {} if given == "" else parsed(given)
    if isinstance(value, str) and value.startswith('"'):  # JSON text that was encoded again.
        with suppress(ValueError):
            value = parsed(parse_json(value))
    return value if isinstance(value, dict | None) else as_text(given)


def _result(part: JsonObject) -> list[ToolResult]:
    if not any(key in part and part[key] != REDACTED for key in _RESULT_KEYS):
        return []
    output, failed = first(part, *_RESULT_KEYS), bool(first(part, "is_error", "isError"))
    # The AI SDK wraps an output with its type.
    if isinstance(output, dict) and output.keys() == {"type", "value"}:
        output, failed = output["value"], str(output["type"]).startswith("error")
    return [ToolResult(word(part, *_ID_KEYS) or None, output, failed)]
