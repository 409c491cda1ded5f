"""Puts a streamed reply together, as the body that the same call would have had unstreamed."""

import json
from collections import defaultdict
from typing import Any

from evalgate.llm.observing import bedrock, cohere
from evalgate.llm.observing.recognising import Dialect
from evalgate.llm.providers.base import MALFORMED, Tokens
from evalgate.llm.providers.openai import BROKE_OFF
from evalgate.schema.conversation import content_text
from evalgate.schema.jsonvalue import Json, JsonObject

_CHAT_FACTS = ("model", "usage", "service_tier")


class Assembly:
    """Assembles a reply from server-sent events, in chunks cut anywhere.

    A subclass reads one dialect. This class reads none, so it finds every event garbled.
    """

    # Whether an event may also be a bare line of JSON.
    reads_lines = False

    def __init__(self) -> None:
        self.events = 0
        # The model has stopped, though usage may follow.
        self.finished = False
        # Nothing more will come.
        self.ended = False
        self.garbled = False
        self.error: JsonObject | None = None
        # What Bedrock counted, which many of its models do not say themselves.
        self.tokens: Tokens | None = None
        self._text: list[str] = []
        # The body's top-level fields so far.
        self._facts: JsonObject = {}
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> bool:
        """Take a chunk. True if an event may have begun a tool call or completed the reply."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        notable = False
        for piece in chunk.splitlines(keepends=True):
            self._line += piece
            if piece.endswith((b"\n", b"\r")):
                line = bytes(self._line).rstrip(b"\r\n")
                self._line.clear()
                if line.startswith(b"data:"):
                    self._data.append(line[5:])
                elif self.reads_lines and line.startswith(b"{"):
                    self._data.append(line)
                    notable |= self._dispatch()
                elif not line and self._data:
                    notable |= self._dispatch()
        return notable

    def _dispatch(self) -> bool:
        data = b"\n".join(self._data).strip()
        self._data.clear()
        if data == b"[DONE]":
            self.finished = self.ended = True
        elif data:
            try:
                event = json.loads(data)
                if event.get("error") or event.get("type") == "error":
                    self.error, self.ended = event, True
                else:
                    if counted := bedrock.stream_tokens(event):
                        self.tokens, self.finished = counted, True
                    self.take(event)
                    self.events += 1
            except MALFORMED:
                self.garbled = True
        return self.finished or b'"name"' in data

    def take(self, event: Json) -> None:
        self.garbled = True

    def body(self) -> Json:
        return None


class _Chat(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[object, dict[str, Any]] = {}

    def take(self, event: Json) -> None:
        if "choices" not in event and "usage" not in event:
            raise ValueError("not a chunk")
        self._facts |= {key: event[key] for key in _CHAT_FACTS if event.get(key)}
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            # Mistral's models on Bedrock call it a message.
            delta = choice.get("delta", choice.get("message")) or {}
            aloud = (delta.get("audio") or {}).get("transcript")
            self._text.append(content_text(delta.get("content") or delta.get("refusal") or aloud))
            for entry in delta.get("tool_calls") or ():
                self._extend(entry)
            if delta.get("function_call"):
                self._extend({"function": delta["function_call"]})
            if choice.get("finish_reason") in BROKE_OFF:
                self.error = {"error": choice.get("error") or "the reply broke off"}
            self.finished |= bool(choice.get("finish_reason"))

    def _extend(self, entry: JsonObject) -> None:
        piece = entry.get("function") or entry.get("custom") or {}
        call_id, name = entry.get("id"), piece.get("name")
        call = self._by_index.get(entry.get("index"))
        # Some servers number every call 0, or not at all.
        if call is None or (name and call["name"] and call_id and call_id != call["id"]):
            call = self._by_index[entry.get("index")] = {"id": None, "name": "", "pieces": []}
            self._calls.append(call)
        call["id"] = call["id"] or call_id
        if name and name != call["name"]:
            call["name"] += name
        arguments = piece.get("arguments") or piece.get("input") or ""
        call["pieces"].append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    def body(self) -> Json:
        calls = [
            {"id": c["id"], "function": {"name": c["name"], "arguments": "".join(c["pieces"])}}
            for c in self._calls
        ]
        message = {"content": "".join(self._text), "tool_calls": calls}
        return {**self._facts, "choices": [{"message": message}]}


class _Responses(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._items: dict[int, JsonObject] = {}

    def take(self, event: Json) -> None:
        kind = event["type"]
        if kind in ("response.output_item.added", "response.output_item.done"):
            self._items[event["output_index"]] = event["item"]
        elif kind in ("response.output_text.delta", "response.refusal.delta"):
            self._text.append(str(event["delta"]))
        elif kind == "response.created":
            self._facts = {"id": event["response"].get("id")}
        elif kind == "response.function_call_arguments.done":
            self._items[event["output_index"]]["arguments"] = event["arguments"]
        elif kind == "response.failed":
            self.error, self.ended = {"error": event["response"].get("error") or kind}, True
        elif kind in ("response.completed", "response.incomplete"):
            self._facts = dict(event["response"])
            self.finished = self.ended = True

    def body(self) -> Json:
        output = self._facts.get("output") or list(self._items.values())
        if not any(item.get("type") == "message" and item.get("content") for item in output):
            output = [*output, {"type": "message", "content": "".join(self._text)}]
        return {**self._facts, "output": output}


class _Anthropic(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._model: Json = None
        self._usage: JsonObject = {}
        self._blocks: dict[int, JsonObject] = {}
        self._inputs: defaultdict[int, list[str]] = defaultdict(list)

    def take(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._model = event["message"].get("model")
                self._usage |= event["message"].get("usage") or {}
            case "content_block_start":
                self._blocks[event["index"]] = {"text": "", **event["content_block"]}
            case "content_block_delta" if event["delta"].get("partial_json"):
                self._inputs[event["index"]].append(str(event["delta"]["partial_json"]))
            case "content_block_delta" if event["delta"].get("type") == "text_delta":
                self._text.append(str(event["delta"]["text"]))
            case "message_delta":
                usage = event.get("usage") or {}
                self._usage |= {key: value for key, value in usage.items() if value is not None}
                self.finished = True
            case "message_stop":
                self.finished = self.ended = True

    def body(self) -> Json:
        content = [
            {**block, "input": "".join(self._inputs[index])} if index in self._inputs else block
            for index, block in self._blocks.items()
        ]
        content.append({"type": "text", "text": "".join(self._text)})
        return {"model": self._model, "content": content, "usage": self._usage}


class _Google(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._parts: list[JsonObject] = []
        self._grounding: Json = None

    def take(self, event: Json) -> None:
        facts = ("modelVersion", "usageMetadata", "promptFeedback")
        self._facts |= {key: event[key] for key in facts if event.get(key)}
        self.finished |= bool((event.get("promptFeedback") or {}).get("blockReason"))
        for candidate in event.get("candidates") or ():
            if not candidate.get("index"):
                parts = (candidate.get("content") or {}).get("parts") or ()
                self._text += (str(p.get("text") or "") for p in parts if not p.get("thought"))
                self._parts += (p for p in parts if (p.get("functionCall") or {}).get("name"))
                self.finished |= bool(candidate.get("finishReason"))
                self._grounding = candidate.get("groundingMetadata") or self._grounding

    def body(self) -> Json:
        calls = [{"functionCall": part["functionCall"]} for part in self._parts]
        parts = [{"text": "".join(self._text)}, *calls]
        candidate = {"content": {"parts": parts}, "groundingMetadata": self._grounding}
        return {**self._facts, "candidates": [candidate]}


class _Ollama(Assembly):
    reads_lines = True

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[Json] = []

    def take(self, event: Json) -> None:
        is_last = bool(event["done"])
        message = event.get("message") or {"content": event.get("response")}
        self._text.append(content_text(message.get("content")))
        self._calls += message.get("tool_calls") or ()
        self._facts, self.finished, self.ended = event, is_last, is_last

    def body(self) -> Json:
        message = {"content": "".join(self._text), "tool_calls": self._calls}
        return {**self._facts, "message": message}


class _Cohere(Assembly):
    reads_lines = True

    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[object, JsonObject] = {}
        # Version 1 ends with the whole reply.
        self._whole: Json = None

    def take(self, event: Json) -> None:
        delta = event.get("delta") or {}
        piece = delta.get("message") or {}
        match event.get("type") or event["event_type"]:
            case "content-start" | "content-delta":
                self._text.append(content_text((piece.get("content") or {}).get("text")))
            case "tool-call-start":
                call = piece["tool_calls"]
                self._calls[event.get("index")] = {"id": call.get("id"), **call["function"]}
            case "tool-call-delta":
                call, more = self._calls[event.get("index")], piece["tool_calls"]["function"]
                call["arguments"] = (call.get("arguments") or "") + (more.get("arguments") or "")
            case "message-end":
                self._facts = {"usage": delta.get("usage")}
                self._end(delta.get("finish_reason"), delta.get("error"))
            case "text-generation":
                self._text.append(content_text(event.get("text")))
            case "tool-calls-generation":
                self._whole = {"text": "".join(self._text), "tool_calls": event["tool_calls"]}
            case "stream-end" | "stream-error":
                self._whole = event.get("response")
                self._end(event.get("finish_reason"), event.get("err"))

    def _end(self, reason: Json, error: Json) -> None:
        self.finished = self.ended = True
        if reason in cohere.BROKE_OFF:
            self.error = {"error": error or "the reply broke off"}

    def body(self) -> Json:
        message = {"content": "".join(self._text), "tool_calls": list(self._calls.values())}
        return self._whole or {**self._facts, "message": message}


class _Completion(Assembly):
    def take(self, event: Json) -> None:
        self.finished |= bedrock.has_stopped(event)
        self._text.append(bedrock.completion_text(event) or "")

    def body(self) -> Json:
        return {"text": "".join(self._text)}


class _Converse(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._starts: dict[int, JsonObject] = {}
        self._pieces: defaultdict[int, list[Json]] = defaultdict(list)

    def take(self, event: Json) -> None:
        if start := event.get("contentBlockStart"):
            self._starts[start["contentBlockIndex"]] = dict(start["start"])
        elif piece := event.get("contentBlockDelta"):
            delta = piece["delta"]
            self._text.append(str(delta.get("text") or ""))
            if "toolUse" in delta:
                self._pieces[piece["contentBlockIndex"]].append(str(delta["toolUse"]["input"]))
            elif "toolResult" in delta:
                self._pieces[piece["contentBlockIndex"]] += delta["toolResult"]
        elif "messageStop" in event:
            self.finished = True
        elif "metadata" in event:
            self._facts = dict(event["metadata"])

    def body(self) -> Json:
        blocks: list[JsonObject] = [{"text": "".join(self._text)}]
        for index, start in self._starts.items():
            pieces = self._pieces[index]
            if "toolUse" in start:
                blocks.append({"toolUse": {**start["toolUse"], "input": "".join(pieces)}})
            elif "toolResult" in start:
                blocks.append({"toolResult": {**start["toolResult"], "content": pieces}})
        return {**self._facts, "output": {"message": {"content": blocks}}}


def assembly_for(dialect: Dialect) -> Assembly:
    kinds: dict[Dialect, type[Assembly]] = {
        "chat": _Chat,
        "responses": _Responses,
        "anthropic": _Anthropic,
        "google": _Google,
        "ollama": _Ollama,
        "cohere": _Cohere,
        "converse": _Converse,
        "completion": _Completion,
        "other": Assembly,
    }
    return kinds[dialect]()
