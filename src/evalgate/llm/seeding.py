"""Turns a case's seeded conversation into messages that any provider takes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from evalgate.llm.exchange import Message
from evalgate.schema.conversation import ToolResult, answer, content_text, tool_events
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import ToolCall
from evalgate.schema.text import quote

_ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
    # Items of OpenAI's Responses have a type in place of a role.
    "function_call": "assistant",
    "function_call_output": "tool",
    "reasoning": "assistant",
}
_TEXT_BLOCKS = ("text", "input_text", "output_text")
# Thinking is signed for the model that wrote it, and providers ignore it in earlier turns.
_THINKING_BLOCKS = ("thinking", "redacted_thinking", "reasoning_text")
_MEDIA_BLOCKS = ("image", "image_url", "input_image", "input_audio", "file", "document")
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def messages_from_wire(conversation: Sequence[JsonObject]) -> list[Message]:
    seeded = _Seeded()
    for index, entry in enumerate(conversation):
        try:
            seeded.add(entry)
        except DefinitionError as error:
            raise error.within(f"messages[{index}]", f"messages[{index}]") from None
    seeded.refuse_unanswered()
    return seeded.messages


class _Seeded:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        # The calls that await a result, each with its id as written.
        self._waiting: list[tuple[str | None, ToolCall]] = []
        self._ids: set[str] = set()

    def add(self, entry: Json) -> None:
        given = entry.get("role", entry.get("type")) if isinstance(entry, dict) else None
        if (role := _ROLES.get(str(given))) is None:
            raise DefinitionError(
                f"the role is {quote(given)}; use system, user, assistant or tool"
            )
        content = entry.get("content")
        # A tool's result may be a list of its own records, which are not content blocks.
        if role != "tool" or _holds_media(content):
            _refuse_media(content)
        text = "" if role == "tool" else content_text(content or entry.get("refusal"))
        events = list(tool_events(entry))
        calls = [event for event in events if isinstance(event, ToolCall)]
        results = [event for event in events if isinstance(event, ToolResult)]
        if calls and role != "assistant":
            raise DefinitionError(f"a {role} message holds tool calls; only an assistant's can")
        if calls:
            self._ask(text, calls)
        for result in results:
            self._answer(result)
        if text and not calls and role != "tool":
            self.refuse_unanswered()
            self.messages.append(Message(role, text))

    def refuse_unanswered(self) -> None:
        if self._waiting:
            raise DefinitionError(
                f"the seeded call to {quote(self._waiting[0][1].name)} has no result, which "
                "providers refuse. Put its result right after it."
            )

    def _ask(self, text: str, calls: list[ToolCall]) -> None:
        if not (self._waiting and self.messages[-1].role == "assistant" and not text):
            self.refuse_unanswered()
            self.messages.append(Message("assistant", text))
        for call in calls:
            self._waiting.append((call.id, call))
            number = len(self._ids)
            while not call.id or call.id in self._ids or not _PORTABLE_ID.fullmatch(call.id):
                call.id, number = f"seeded_{number}", number + 1
            self._ids.add(call.id)
            self.messages[-1].calls.append(call)

    def _answer(self, result: ToolResult) -> None:
        matches = (i for i, (id_, _) in enumerate(self._waiting) if result.call_id in (id_, None))
        if (index := next(matches, None)) is None:
            raise DefinitionError(
                f"the tool result {quote(result.call_id)} answers no call. "
                "Put the assistant's call before it."
            )
        answered = replace(self._waiting.pop(index)[1])
        answer(answered, result)
        if self.messages[-1].role != "tool":
            self.messages.append(Message("tool"))
        self.messages[-1].calls.append(answered)


def _holds_media(content: Json) -> bool:
    blocks = content if isinstance(content, list) else ()
    return any(isinstance(block, dict) and block.get("type") in _MEDIA_BLOCKS for block in blocks)


def _refuse_media(content: Json) -> None:
    for block in content if isinstance(content, list) else ():
        kind = block.get("type") if isinstance(block, dict) else "text"
        if kind == "tool_result":
            _refuse_media(block.get("content"))
        elif kind not in (*_TEXT_BLOCKS, *_THINKING_BLOCKS, "tool_use"):
            raise DefinitionError(
                f"content of type {quote(kind)} cannot be sent: a seeded conversation holds text, "
                "tool calls and their results. To send it, call the model from a function target."
            )
