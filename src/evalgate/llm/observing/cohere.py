"""Reads the requests and replies of Cohere's chat API, in versions 1 and 2."""

from evalgate.llm.providers.base import Tokens, count
from evalgate.schema.conversation import content_text, tool_calls_in
from evalgate.schema.jsonvalue import Json, JsonObject, objects_in
from evalgate.schema.run import ToolCall

# The ends of a reply that are the provider's failure.
BROKE_OFF = ("ERROR", "TIMEOUT")

_ROLES = {"CHATBOT": "assistant"}


def read(body: Json) -> tuple[list[ToolCall], Tokens, str]:
    if "text" in body:
        message = {"content": body["text"], "tool_calls": _calls(body.get("tool_calls"))}
    elif "generations" in body:
        message = {"content": body["generations"][0]["text"]}
    else:
        message = body["message"]
    usage = body.get("usage") or body.get("meta") or {}
    # `tokens` also counts a preamble that is free.
    billed = usage.get("billed_units") or usage.get("tokens")
    prompt = count(billed, "input_tokens")
    tokens = Tokens(prompt, None if prompt is None else count(billed, "output_tokens") or 0)
    return tool_calls_in([message]), tokens, content_text(message.get("content"))


def messages(body: JsonObject) -> list[JsonObject]:
    """Rewrite a request's conversation in OpenAI's style."""
    if "messages" in body:
        return objects_in(body["messages"])
    turns = [
        {"role": "SYSTEM", "message": body.get("preamble")},
        *objects_in(body.get("chat_history")),
        {"role": "TOOL", "tool_results": body.get("tool_results")},
        {"role": "USER", "message": body.get("message") or body.get("prompt")},
    ]
    rewritten: list[JsonObject] = []
    for turn in turns:
        role = str(turn.get("role")).upper()
        if turn.get("message") or role in _ROLES:
            rewritten.append(
                {"role": _ROLES.get(role, role.lower()), "content": turn.get("message")}
            )
        # A result repeats its call, so the history's own list of calls is not needed.
        for result in objects_in(turn.get("tool_results")):
            outputs = result.get("outputs")
            output = outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs
            calls = _calls([result.get("call")])
            rewritten.append({"tool_calls": calls, "toolResults": [{"result": output}]})
    return rewritten


def _calls(given: Json) -> list[JsonObject]:
    return [{"name": c.get("name"), "arguments": c.get("parameters")} for c in objects_in(given)]
