"""Records messages, context and usage that evalgate cannot observe. Outside a run, does nothing."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from evalgate.llm.observing.blame import begin_call
from evalgate.llm.observing.replies import as_function_items
from evalgate.schema.conversation import tool_calls_in, tool_events, turns_in
from evalgate.schema.jsonvalue import Json, JsonObject, as_text, lenient_json, objects_in
from evalgate.schema.passages import passage_id
from evalgate.schema.run import ToolCall, Usage
from evalgate.schema.text import quote
from evalgate.tracing.trace import Trace, current_trace, snapshot

if TYPE_CHECKING:
    from evalgate.tracing.turns import Turns

_MESSAGE_KEYS = {"role", "type"}
_LANGCHAIN_ROLES = {
    "tool": "tool",
    "ai": "assistant",
    "human": "user",
    "AIMessageChunk": "assistant",
}
# Where LangChain puts a serialized message's fields.
_WRAPPERS = ("data", "kwargs")
_CALL_WORD = re.compile(r"tool.?(call|use|invocation)|function.?call", re.IGNORECASE)


def record_messages(messages: Iterable[object]) -> None:
    """Adds a conversation's turns and tool calls to the run. An empty one says: no calls."""
    trace = current_trace()
    if trace is None:
        return
    if isinstance(messages, str | Mapping):
        raise TypeError(
            f"record_messages takes a list of messages, not a {type(messages).__name__}"
        )
    conversation = [_message(message) for message in messages]
    # With nothing after it, the case's conversation is a log that is itself being graded.
    conversation = after_seed(conversation, trace.run.messages) or conversation
    if trace.turns:
        conversation = _this_turn(trace, trace.turns, conversation)
    calls = _calls_in(conversation)
    earlier = trace.conversation
    if earlier and conversation[: len(earlier)] == earlier:
        # The same conversation, grown: its earlier calls are recorded, but may now have results.
        known = len(_calls_in(earlier))
        for recorded, call in zip(reversed(trace.reported), reversed(calls[:known]), strict=False):
            recorded.output, recorded.error = call.output, call.error
        calls = calls[known:]
        trace.dialogue.recorded.pop()
    trace.dialogue.recorded.append(turns_in(map(_unwrapped, conversation)))
    trace.conversation = conversation
    trace.seen = True
    for call in calls:
        trace.add(call, reported=True)


def _this_turn(trace: Trace, turns: "Turns", conversation: list[JsonObject]) -> list[JsonObject]:
    """Cut a history at the turn in progress. Of what comes before, only new calls are added."""
    read = (turns_in([_unwrapped(message)]) for message in conversation)
    said = {at: one[0].text for at, one in enumerate(read) if one and one[0].role == "user"}
    now, last_said = len(turns.records), max(said, default=0)
    starts: dict[int, int] = {}
    for number in range(now, 0, -1):
        message = turns.records[number - 1].message.strip()
        start = next((at for at in reversed(said) if said[at] == message), None)
        if start is None:  # The app may have put it in a template.
            start = next((at for at in reversed(said) if message in said[at]), None)
        if start is not None:
            starts[number] = start
            while said and next(reversed(said)) >= start:
                said.popitem()
    # A turn that resumes an earlier one may have no message of its own in the history.
    own = end = starts.pop(now, len(conversation) if starts else last_said)
    parts = []
    for number, start in [*starts.items(), (now, 0)]:
        is_resumed = end == len(conversation)
        parts.append(
            [(now if is_resumed else number, c) for c in _calls_in(conversation[start:end])]
        )
        end = start
    turns.report_late(trace, [call for part in reversed(parts) for call in part])
    turns.recorded.update(starts, [now])
    return conversation[own:]


def after_seed(conversation: list[Json], seeded: list[JsonObject]) -> list[Json]:
    """Drop the case's own messages, which a target may hand back, from a conversation."""
    first = conversation[0] if conversation else None
    is_prompted = isinstance(first, dict) and first.get("role") in ("system", "developer")
    for start in (0, 1) if is_prompted else (0,):
        if conversation[start : start + len(seeded)] == seeded:
            return conversation[start + len(seeded) :]
    return conversation


def _message(message: object) -> JsonObject:
    converted = lenient_json(message, "a recorded message")
    # A shape that is not understood must not read as "no tool was called".
    if (
        not isinstance(converted, dict)
        or not converted.keys() & _MESSAGE_KEYS
        or "parts" in converted
        or any(map(_hides_a_call, _plain(converted)))
    ):
        raise TypeError(
            'record_messages takes OpenAI- or Anthropic-style messages, such as {"role": '
            f'"assistant", "content": ...}}, and cannot read this {type(message).__name__}: '
            f"{quote(converted)}"
        )
    if role := _LANGCHAIN_ROLES.get(str(converted.get("type"))):
        converted.setdefault("role", role)
    return converted


def _unwrapped(message: JsonObject) -> JsonObject:
    for inner in objects_in([message.get(key) for key in _WRAPPERS]):
        message = message | inner
    return {"role": _LANGCHAIN_ROLES.get(str(message.get("type"))), **message}


def _calls_in(conversation: list[JsonObject]) -> list[ToolCall]:
    return tool_calls_in([plain for message in conversation for plain in _plain(message)])


def _plain(message: JsonObject) -> list[JsonObject]:
    """Rewrite built-in tools' calls, and invalid ones, as they are when observed."""
    if str(message.get("type")).endswith(("_call", "_call_output")):
        return as_function_items([message])
    if invalid := objects_in(message.get("invalid_tool_calls")):
        return [message | {"tool_calls": objects_in(message.get("tool_calls")) + invalid}]
    return [message]


def _hides_a_call(message: JsonObject) -> bool:
    if events := list(tool_events(message)):
        # This is how a call reads when its name is not where it was looked for.
        return any(isinstance(event, ToolCall) and event.name == "None" for event in events)
    inner = objects_in(message.get("content")) + objects_in([message.get(k) for k in _WRAPPERS])
    return any(
        _CALL_WORD.search(str(value) if key == "type" else key)
        for holder in (message, *inner)
        for key, value in holder.items()
        if value
    )


def record_context(passages: str | Iterable[object]) -> None:
    """Adds retrieved passages to the run, best first. The `id`s among them are its ranking."""
    if trace := current_trace():
        listed = [passages] if isinstance(passages, str | Mapping) else passages
        run, copies = trace.run, [snapshot(passage) for passage in listed]
        run.context += map(as_text, copies)
        ids = [found for each in objects_in(copies) if (found := passage_id(each.get("id")))]
        # An empty list says that nothing was retrieved.
        if ids or not copies:
            run.context_ids = [*(run.context_ids or ()), *ids]


def record_usage(model: str, input_tokens: int, output_tokens: int) -> None:
    """Adds one model call's token counts to the run."""
    if trace := current_trace():
        for count in (input_tokens, output_tokens):
            if isinstance(count, bool) or not isinstance(count, int) or count < 0:
                raise TypeError(f"record_usage takes token counts of 0 or more, not {count!r}")
        trace.run.usage.append(Usage(str(model), input_tokens, output_tokens))
        if output_tokens:
            # A fallback through a client that is not observed has answered.
            trace.model_calls.end(begin_call(trace, str(model)))
