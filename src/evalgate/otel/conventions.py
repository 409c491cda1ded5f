"""Says what one span describes, in the GenAI conventions, OpenInference or the AI SDK's own."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from evalgate.otel.messages import (
    Message,
    arguments_of,
    first,
    flattened,
    listed,
    message,
    numbered,
    parsed,
    tool_call,
    word,
)
from evalgate.otel.spans import Span
from evalgate.schema.jsonvalue import Json, JsonObject, as_text, objects_in
from evalgate.schema.passages import passage_id

# A "prompt" is a call of a model that writes, and a "span" follows no convention.
Kind: TypeAlias = Literal[
    "prompt", "embedding", "tool", "retrieval", "rerank", "agent", "chain", "span"
]

_OPENINFERENCE: dict[str, Kind] = {
    "LLM": "prompt",
    "EMBEDDING": "embedding",
    "TOOL": "tool",
    "RETRIEVER": "retrieval",
    "RERANKER": "rerank",
    "AGENT": "agent",
}
_OPERATIONS: dict[str, Kind] = {
    "chat": "prompt",
    "generate_content": "prompt",
    "text_completion": "prompt",
    "completion": "prompt",
    "embeddings": "embedding",
    "embedding": "embedding",
    "execute_tool": "tool",
    "retrieval": "retrieval",
    "rerank": "rerank",
    "invoke_agent": "agent",
    "invoke_workflow": "chain",
    "agent_step": "chain",
    "create_agent": "span",
}
# By the last part of an operation's id, such as ai.streamText.doStream.
_AI_SDK: dict[str, Kind] = {
    "doGenerate": "prompt",
    "doStream": "prompt",
    "doEmbed": "embedding",
    "toolCall": "tool",
    "generateText": "agent",
    "streamText": "agent",
    "generateObject": "agent",
    "streamObject": "agent",
    "embed": "chain",
    "embedMany": "chain",
    "rerank": "rerank",
    "doRerank": "rerank",
}
_TRACELOOP: dict[str, Kind] = {"tool": "tool", "agent": "agent"}
_REQUESTED = ("gen_ai.request.model", "ai.model.id", "llm.request.model_name")
_SERVED = ("gen_ai.response.model", "ai.response.model", "llm.model_name", "embedding.model_name")
_PROVIDER = ("gen_ai.provider.name", "gen_ai.system", "ai.model.provider", "llm.provider")
_INPUT_TOKENS = (
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
    "ai.usage.inputTokens",
    "ai.usage.promptTokens",
    "ai.usage.tokens",
)
_OUTPUT_TOKENS = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
    "ai.usage.outputTokens",
    "ai.usage.completionTokens",
)
_CACHE_READ = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "llm.token_count.prompt_details.cache_read",
    "ai.usage.inputTokenDetails.cacheReadTokens",
    "ai.usage.cachedInputTokens",
)
_CACHE_WRITE = (
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "llm.token_count.prompt_details.cache_write",
    "ai.usage.inputTokenDetails.cacheWriteTokens",
)
_FINISH = ("ai.response.finishReason", "llm.finish_reason", "gen_ai.response.finish_reasons")
_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "ai.toolCall.args",
    "ai.toolCall.input",
    "tool_arguments",
)
_RESULT = ("gen_ai.tool.call.result", "ai.toolCall.result", "ai.toolCall.output", "tool_response")
_INPUT = ("input.value", "traceloop.entity.input")
_OUTPUT = ("output.value", "traceloop.entity.output", "final_result")
_ADK = "gcp.vertex.agent."
_MOST_TOKENS = 10**9


class Tokens(NamedTuple):
    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


class Document(NamedTuple):
    id: str | None
    text: str | None


@dataclass(slots=True, eq=False)
class Operation:
    """What a span describes. None, or empty text, stands for what was not exported."""

    span: Span
    kind: Kind
    parent: "Operation | None" = None
    # The operation that stands for this one, when several spans describe one call.
    same_as: "Operation | None" = None
    # A tool's name, or the model that was asked for.
    name: str = ""
    call_id: str | None = None
    input: Json = None
    output: Json = None
    error: str | None = None
    served_model: str = ""
    provider: str = ""
    tokens: Tokens | None = None
    cost_usd: float | None = None
    finish: str = ""
    prompt: list[Message] | None = None
    reply: list[Message] | None = None
    documents: list[Document] | None = None

    @property
    def text(self) -> str | None:
        """The text of its reply."""
        texts = [each.text for each in self.reply or () if each.role != "tool"]
        return None if not texts or None in texts else "\n".join(filter(None, texts))


def describe(span: Span) -> Operation:
    attributes = span.attributes
    for event in span.events:
        if event.name == "gen_ai.client.inference.operation.details":
            attributes = event.attributes | attributes
            break
    made = Operation(span, _kind(span, attributes), error=span.error)
    if made.kind == "tool":
        _read_tool(made, attributes)
    elif made.kind in ("prompt", "embedding"):
        _read_model(made, attributes)
    elif made.kind != "span":
        made.input = parsed(first(attributes, *_INPUT, "gen_ai.retrieval.query.text"))
        made.output = parsed(first(attributes, *_OUTPUT))
        if made.kind in ("retrieval", "rerank"):
            made.documents = _documents(attributes)
        else:
            _read_model(made, attributes)
    return made


def _kind(span: Span, attributes: JsonObject) -> Kind:
    if kind := word(attributes, "openinference.span.kind"):
        return _OPENINFERENCE.get(kind.upper(), "chain")
    ours = word(attributes, "ai.operationId") or span.name
    if ours.startswith("ai.") and (found := _AI_SDK.get(ours.rpartition(".")[2])):
        return found
    # Google's ADK adds a span that sums up the calls made in parallel.
    if attributes.get("gen_ai.tool.name") == "(merged tools)":
        return "span"
    operation = word(attributes, "gen_ai.operation.name", "llm.request.type")
    if operation in _OPERATIONS:
        return _OPERATIONS[operation]
    if "gen_ai.tool.name" in attributes:
        return "tool"
    if kind := word(attributes, "traceloop.span.kind"):
        return _TRACELOOP.get(kind, "chain")
    if first(attributes, *_REQUESTED, *_SERVED, *_INPUT_TOKENS) is not None:
        return "prompt"
    # An SDK at its limit on attributes may have dropped the one that gives the kind.
    flat = ("llm.input_messages.", "llm.output_messages.", "gen_ai.prompt.0", "gen_ai.completion.")
    return "prompt" if any(key.startswith(flat) for key in attributes) else "span"


def _read_tool(made: Operation, attributes: JsonObject) -> None:
    made.name = word(
        attributes, "gen_ai.tool.name", "ai.toolCall.name", "tool.name", "traceloop.entity.name"
    )
    if not made.name and (
        "openinference.span.kind" in attributes or made.span.name.startswith("execute_tool ")
    ):
        made.name = made.span.name.removeprefix("execute_tool ").strip()
    ids = ("gen_ai.tool.call.id", "ai.toolCall.id", "tool_call.id", "tool.id")
    made.call_id = word(attributes, *ids) or None
    given, result = first(attributes, *_ARGUMENTS, *_INPUT), first(attributes, *_RESULT, *_OUTPUT)
    # With content off, the ADK writes {} for both.
    if attributes.get(f"{_ADK}tool_response") not in (None, "{}"):
        given = attributes.get(f"{_ADK}tool_call_args") if given is None else given
        result = attributes[f"{_ADK}tool_response"] if result is None else result
    made.input, made.output = arguments_of(given), parsed(result)
    if isinstance(made.input, dict) and "traceloop.entity.input" in attributes:
        named = None if made.input.get("args") else first(made.input, "inputs", "kwargs")
        made.input = named if isinstance(named, dict) else as_text(given)


def _read_model(made: Operation, attributes: JsonObject) -> None:
    settings = parsed(attributes.get("llm.invocation_parameters"))
    made.name = word(attributes, *_REQUESTED)
    if not made.name and isinstance(settings, dict):
        made.name = word(settings, "model")
    made.served_model, made.provider = word(attributes, *_SERVED), word(attributes, *_PROVIDER)
    made.provider = made.provider or word(attributes, "llm.system")
    read, written = _count(attributes, _INPUT_TOKENS), _count(attributes, _OUTPUT_TOKENS)
    written = 0 if made.kind == "embedding" else written
    # Some instrumentations write 0 for a stream that reported no usage.
    if read and written is not None:
        cached = (_count(attributes, keys) or 0 for keys in (_CACHE_READ, _CACHE_WRITE))
        made.tokens = Tokens(read, written, *cached)
    cost = attributes.get("llm.cost.total")
    if isinstance(cost, int | float) and 0 < cost < _MOST_TOKENS:
        made.cost_usd = float(cost)
    if made.kind == "embedding":
        return
    made.prompt, made.reply = _prompt(made.span, attributes), _reply(made.span, attributes)
    finishes = (first(attributes, *_FINISH), *(each.finish for each in made.reply or ()))
    made.finish = " ".join(as_text(finish) for finish in finishes if finish).lower()
    if made.kind == "prompt" and attributes.get("ai.response.finishReason") == "error":
        made.error = made.error or "its stream ended in an error"


def _count(attributes: JsonObject, keys: tuple[str, ...]) -> int | None:
    for value in map(attributes.get, keys):
        if isinstance(value, str) and value.isdecimal() and len(value) < 10:
            return int(value)
        if type(value) in (int, float) and 0 <= (value or 0) < _MOST_TOKENS:
            return int(value or 0)
    return None


def _prompt(span: Span, attributes: JsonObject) -> list[Message] | None:
    whole = parsed(attributes.get("ai.prompt"))
    if isinstance(whole, dict):
        whole = first(whole, "messages", "prompt")
        whole = [{"role": "user", "content": whole}] if isinstance(whole, str) else whole
    request = parsed(attributes.get(f"{_ADK}llm_request"))
    return (
        listed(first(attributes, "gen_ai.input.messages", "ai.prompt.messages", "gen_ai.prompt"))
        or flattened(attributes, "llm.input_messages.")
        or flattened(attributes, "gen_ai.prompt.")
        or listed(whole)
        or listed(request.get("contents") if isinstance(request, dict) else None)
        or _in_events(span, is_reply=False)
    )


def _reply(span: Span, attributes: JsonObject) -> list[Message] | None:
    text = first(attributes, "ai.response.text", "ai.response.object", "ai.result.text")
    calls = parsed(first(attributes, "ai.response.toolCalls", "ai.result.toolCalls"))
    if text is not None or isinstance(calls, list):
        asked = [tool_call(call) for call in objects_in(calls)]
        return [Message("assistant", as_text(text or ""), asked, has_parts=True)]
    response = parsed(attributes.get(f"{_ADK}llm_response"))
    return (
        listed(first(attributes, "gen_ai.output.messages", "gen_ai.completion"))
        or flattened(attributes, "llm.output_messages.")
        or flattened(attributes, "gen_ai.completion.")
        or listed([response.get("content")] if isinstance(response, dict) else None)
        or _in_events(span, is_reply=True)
    )


def _in_events(span: Span, *, is_reply: bool) -> list[Message] | None:
    messages: list[Message] = []
    whole = "completion" if is_reply else "prompt"
    for name, attributes in span.events:
        body = parsed(first(attributes, "gen_ai.event.content", "body"))
        body = body if isinstance(body, dict) else attributes
        if name == f"gen_ai.content.{whole}":
            messages += listed(attributes.get(f"gen_ai.{whole}")) or ()
        elif is_reply and name == "gen_ai.choice":
            said = parsed(body.get("message"))
            if not isinstance(said, dict):
                said = {"content": said} if said is not None else {}
            messages.append(message({"role": "assistant"} | body | said))
        elif not is_reply and name.startswith("gen_ai.") and name.endswith(".message"):
            messages.append(message({"role": name.split(".")[1]} | body))
    return messages or None


def _documents(attributes: JsonObject) -> list[Document] | None:
    flat = numbered(attributes, "retrieval.documents.", "document.") or numbered(
        attributes, "reranker.output_documents.", "document."
    )
    whole = parsed(attributes.get("gen_ai.retrieval.documents"))
    if not flat and not isinstance(whole, list):
        # An empty list has no flattened form.
        return [] if parsed(attributes.get("output.value")) in ([], {"documents": []}) else None
    documents = []
    for given in flat or [each if isinstance(each, dict) else {"text": each} for each in whole]:
        text = first(given, "content", "text")
        documents.append(
            Document(passage_id(first(given, "id")), None if text is None else as_text(text))
        )
    return documents
