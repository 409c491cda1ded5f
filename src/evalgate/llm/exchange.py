"""Defines a request to a model and its reply, the same for every provider."""

from collections.abc import Sequence
from dataclasses import field
from typing import Literal, TypeAlias

from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import ToolCall, Usage

# "refusal" is any end that the provider forced, other than the token limit.
Stop: TypeAlias = Literal["end", "tool_calls", "length", "refusal"]


@dataclass(slots=True)
class Message:
    """One turn of a conversation.

    An assistant's `calls` are what it asked for; a tool message's hold their results.
    """

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    # The provider's name and its own form of this turn, for what must be sent back unchanged.
    native: tuple[str, Json] | None = None


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: JsonObject


@dataclass(slots=True)
class Request:
    model: str
    messages: Sequence[Message]
    system: str | None = None
    tools: Sequence[ToolSpec] = ()
    # A JSON schema that the reply's text should fit.
    schema: JsonObject | None = None
    # temperature, max_tokens, top_p, stop and seed are translated; others are sent as they are.
    params: JsonObject = field(default_factory=dict)


@dataclass(slots=True)
class Reply:
    message: Message
    stop: Stop
    usage: Usage
    # Why it stopped, in the provider's own words.
    reason: str = ""
