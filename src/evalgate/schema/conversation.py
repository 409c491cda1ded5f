"""Reads the turns and tool calls of a conversation in a provider's style or the wire's."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from evalgate.schema.jsonvalue import Json, JsonObject, as_text, objects_in, readable, strict_json
from evalgate.schema.run import ToolCall

_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")
_SILENT_ROLES = ("system", "developer", "tool", "function")
# Any other role is the assistant's, so that no reply goes unseen for its label.
_USER_ROLES = ("user", "human", "customer")


class Turn(NamedTuple):
    """`role` is "user" or "assistant". An assistant that only called tools has no text."""

    role: str
    text: str


class ToolResult(NamedTuple):
    call_id: str | None
    output: Json
    is_error: bool = False


def parse_arguments(raw: Json) -> Json:
    """An object, or the text as it was when it is not a valid JSON object."""
    if isinstance(raw, dict):
        return raw
    if raw is None or raw == "":
        return {}
    if not isinstance(raw, str):
        return readable(raw)
    try:
        parsed = strict_json(json.loads(raw), "the arguments")
    except (ValueError, RecursionError):
        return raw
    return parsed if isinstance(parsed, dict) else raw


def content_text(content: Json) -> str:
    """The text of a message's content, which may be a list of blocks."""
    if isinstance(content, list):
        blocks = (block.get("text") if isinstance(block, dict) else block for block in content)
        return "".join(text for text in blocks if isinstance(text, str))
    return "" if content is None else as_text(content)


def turns_in(messages: Iterable[JsonObject]) -> list[Turn]:
    turns = []
    for message in messages:
        given = str(message.get("role") or "system").lower()
        if given not in _SILENT_ROLES:
            role = "user" if given in _USER_ROLES else "assistant"
            text = spoken_text(message)
            if text or role == "assistant":
                turns.append(Turn(role, text))
        elif str(message.get("type")).endswith("_call"):
            turns.append(Turn("assistant", ""))
    return turns


def spoken_text(message: JsonObject) -> str:
    """What a message says, in words, in a refusal or aloud."""
    content = message.get("content")
    if type(content) is str and message.keys() <= {"role", "content"}:
        return content_text(content).strip()
    holders = (message, *objects_in(content), *objects_in([message.get("audio")]))
    others = (holder.get(key) for holder in holders for key in ("refusal", "transcript"))
    return (content_text(content) + "".join(t for t in others if isinstance(t, str))).strip()


def tool_events(message: JsonObject) -> Iterator[ToolCall | ToolResult]:
    kind = message.get("type")
    wire_results = objects_in(message.get("toolResults"))
    if message.get("role") in ("tool", "function") and not wire_results:
        call_id = _id(message, "tool_call_id") or _id(message, "toolCallId")
        yield ToolResult(call_id, _result(message.get("content")))
    elif kind in ("function_call", "custom_tool_call"):
        yield _call(message, _id(message, "call_id"))
    elif kind in ("function_call_output", "custom_tool_call_output"):
        yield ToolResult(_id(message, "call_id"), _result(message.get("output")))
    for block in objects_in(message.get("content")):
        if block.get("type") in _CALL_BLOCKS:
            yield _call(block, _id(block, "id"))
        elif str(block.get("type")).endswith("tool_result"):
            output = _result(block.get("content"))
            yield ToolResult(_id(block, "tool_use_id"), output, bool(block.get("is_error")))
        elif isinstance(use := block.get("toolUse"), dict):
            yield _call(use, _id(use, "toolUseId"))
        elif isinstance(given := block.get("toolResult"), dict):
            output = _converse_result(given.get("content"))
            yield ToolResult(_id(given, "toolUseId"), output, given.get("status") == "error")
    for entry in objects_in(message.get("tool_calls")):
        inner = entry.get("function") or entry.get("custom")
        yield _call(inner if isinstance(inner, dict) else entry, _id(entry, "id"))
    if isinstance(message.get("function_call"), dict):
        yield _call(message["function_call"], None)
    for entry in objects_in(message.get("toolCalls")):
        arguments = parse_arguments(entry.get("args"))
        yield ToolCall(str(entry.get("toolName")), arguments, _id(entry, "toolCallId"))
    for entry in wire_results:
        yield ToolResult(_id(entry, "toolCallId"), entry.get("result"), bool(entry.get("isError")))


def tool_calls_in(messages: list[JsonObject]) -> list[ToolCall]:
    """Every call, each with its own result, even where ids are reused."""
    calls: list[ToolCall] = []
    waiting: defaultdict[str | None, deque[ToolCall]] = defaultdict(deque)
    for message in messages:
        asked_here: set[str | None] = set()
        for event in tool_events(message):
            if isinstance(event, ToolCall):
                if event.id not in asked_here:
                    # An earlier turn's call of this id was never answered.
                    waiting[event.id].clear()
                    asked_here.add(event.id)
                calls.append(event)
                waiting[event.id].append(event)
            elif waiting[event.call_id]:
                answer(waiting[event.call_id].popleft(), event)
    return calls


def answer(call: ToolCall, result: ToolResult) -> None:
    if result.is_error:
        call.error = content_text(result.output) or "the tool failed"
    else:
        call.output = result.output


def _call(source: JsonObject, call_id: str | None) -> ToolCall:
    raw = next((source[key] for key in ("arguments", "input", "args") if key in source), None)
    return ToolCall(str(source.get("name")), parse_arguments(raw), call_id)


def _id(source: JsonObject, key: str) -> str | None:
    return None if source.get(key) is None else str(source[key])


def _converse_result(content: Json) -> Json:
    blocks = objects_in(content)
    if len(blocks) == 1 and "json" in blocks[0]:
        return blocks[0]["json"]
    return content_text(content) if all("text" in block for block in blocks) else content


def _result(content: Json) -> Json:
    blocks = objects_in(content)
    only_text = blocks and all(block.get("type") in ("text", "input_text") for block in blocks)
    return content_text(content) if only_text else content
