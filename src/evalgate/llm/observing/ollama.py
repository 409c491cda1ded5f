"""Reads the requests and replies of Ollama's own API, `/api/chat` and `/api/generate`."""

from evalgate.llm.providers.base import Tokens, count
from evalgate.schema.conversation import content_text, tool_calls_in
from evalgate.schema.jsonvalue import Json, JsonObject, objects_in
from evalgate.schema.run import ToolCall


def read(body: Json) -> tuple[list[ToolCall], Tokens, str]:
    message = body.get("message") or {"content": body["response"]}
    prompt, written = count(body, "prompt_eval_count"), count(body, "eval_count")
    # A count of zero is left out, as for a prompt that was all cached.
    is_counted = prompt is not None or written is not None
    tokens = Tokens(prompt or 0, written or 0) if is_counted else Tokens(None, None)
    return tool_calls_in([message]), tokens, content_text(message.get("content"))


def messages(body: JsonObject) -> list[JsonObject]:
    """Rewrite a request's conversation in OpenAI's style."""
    if "messages" not in body:
        return [{"role": "user", "content": body.get("prompt")}]
    given = objects_in(body["messages"])
    results = [message for message in given if message.get("role") == "tool"]
    if all(result.get("tool_call_id") for result in results):
        return given
    # Without ids, a result belongs to the first unanswered call of its name, or of any name.
    is_named = all(map(_tool_of, results))
    return [
        message
        | {
            "tool_call_id": _tool_of(message) if is_named else None,
            "tool_calls": [
                call | {"id": call["function"].get("name") if is_named else None}
                for call in objects_in(message.get("tool_calls"))
            ],
        }
        for message in given
    ]


def _tool_of(result: JsonObject) -> Json:
    return result.get("tool_name") or result.get("name")
