"""Reads what the user and the assistant said in an observed call."""

from evalgate.llm.observing.recognising import ModelRequest
from evalgate.llm.observing.replies import Reading
from evalgate.schema.conversation import content_text, spoken_text, turns_in
from evalgate.schema.jsonvalue import Json, JsonObject, objects_in
from evalgate.tracing.transcript import Completion

_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")


def completion_of(began: int, request: ModelRequest, reading: Reading | None) -> Completion:
    """Read a call's history and reply.

    A reply that could not be read still shows in the history of the call that follows it.
    """
    body, messages = request.body, _messages(request)
    reply = reading.text if reading else ""
    if messages and messages[-1].get("role") == "assistant":
        # The app has begun the reply for the model.
        reply = content_text(messages[-1].get("content")) + reply
        messages = messages[:-1]
    system = [_words(body.get(key)) for key in _SYSTEM_KEYS]
    system += (spoken_text(m) for m in messages if m.get("role") in ("system", "developer"))
    stored = body.get("conversation")
    stored = stored.get("id") if isinstance(stored, dict) else stored
    ids = [id_ for id_ in (reading and reading.id, stored) if isinstance(id_, str)]
    continues = body.get("previous_response_id") or stored
    history = turns_in(messages)
    return Completion(began, history, reply.strip(), "".join(system), ids, str(continues or ""))


def _messages(request: ModelRequest) -> list[JsonObject]:
    body = request.body
    if request.dialect == "google":
        merged: list[JsonObject] = []
        for content in objects_in(body.get("contents")):
            role = "assistant" if content.get("role") == "model" else "user"
            # A streamed turn comes back as one entry for each chunk.
            if role == "assistant" and merged and merged[-1]["role"] == role:
                merged[-1]["content"] += _words(content)
            else:
                merged.append({"role": role, "content": _words(content)})
        return merged
    given = body.get("messages") or body.get("input") or body.get("prompt")
    return [{"role": "user", "content": given}] if isinstance(given, str) else objects_in(given)


def _words(value: Json) -> str:
    if isinstance(value, dict):
        value = [part for part in objects_in(value.get("parts")) if not part.get("thought")]
    return content_text(value)
