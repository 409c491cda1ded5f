"""Fits a request to what its model takes, and makes up in the reply for what was left out."""

import re
from collections.abc import Set
from dataclasses import replace

from evalgate.llm.exchange import Message, Request
from evalgate.llm.providers.base import Parsed
from evalgate.schema.thinking import answer_in

# Whether these are refused depends on the request, so they say nothing about the next one.
PASSING_REFUSALS = frozenset({"schema", "signed_thinking", "chat"})
_GPT = re.compile(r"(?:ft:)?gpt-([5-9]|[12]\d)(?:\.(\d+))?(?!\d)")


def needs_responses(name: str, request: Request) -> bool:
    """Whether OpenAI is known to refuse the request on Chat Completions: tools with reasoning."""
    found = _GPT.match(name)
    if not (found and request.tools):
        return False
    version = int(found[1]), int(found[2] or 0)
    default = "medium" if version >= (5, 6) else "none"
    return version >= (5, 4) and (request.params.get("reasoning_effort") or default) != "none"


def continues_responses(request: Request) -> bool:
    return any(m.native and m.native[0] == "openai-responses" for m in request.messages)


def unsigned(message: Message) -> Message:
    """Drop a turn's signed thinking, which holds only after the turns that it followed."""
    return replace(message, native=None)


def without_refused(request: Request, refused: Set[str]) -> Request:
    if "signed_thinking" not in refused:
        return request
    return replace(request, messages=[unsigned(message) for message in request.messages])


def cut_at_stop(reply: Parsed, request: Request) -> Parsed:
    """End a reply's answer at its first stop sequence, for a model that was not sent them."""
    given, text = request.params.get("stop"), reply.message.text
    stops = [s for s in (given if isinstance(given, list) else [given]) if isinstance(s, str) and s]
    answer = answer_in(text) or ""
    # The model would have stopped at the first one that it finished writing.
    found = [(at + len(stop), at) for stop in stops if (at := answer.find(stop)) >= 0]
    if not found or reply.stop == "refusal":
        return reply
    end = len(text) - len(answer) + min(found)[1]
    return reply._replace(message=Message("assistant", text[:end]), stop="end", reason="stop")
