"""Each vendor's wire format, as the scripted provider reads and writes it."""

import json
import re
from urllib.parse import unquote


def _entry(table, status):
    return table.get(status) or table[500 if status >= 500 else 400]


def _text(content):
    """The text of a string or of a list of content blocks."""
    if isinstance(content, list):
        return "".join(block.get("text", "") for block in content)
    return content or ""


def _pieces(text):
    """Up to three pieces, cut with no regard for words or JSON syntax."""
    size = max(1, -(-len(text) // 3))
    return [text[start : start + size] for start in range(0, len(text), size)]


def _data(value):
    return f"data: {json.dumps(value, ensure_ascii=False)}\n\n"


def _named(events):
    return [f"event: {event['type']}\n{_data(event)}" for event in events]


def _arguments(args):
    return args if isinstance(args, str) else json.dumps(args)


class OpenAI:
    name = "openai"
    variables = "OPENAI"
    base_path = "/v1"
    route = re.compile(r"/v1/chat/completions")

    def model(self, path, body):
        return body.get("model")

    def texts(self, body):
        return [_text(message.get("content")) for message in body.get("messages", [])]

    def tool_results(self, body):
        return [_text(m["content"]) for m in body.get("messages", []) if m["role"] == "tool"]

    def reply(self, say, call):
        message = {"role": "assistant", "content": say.text or (None if say.calls else say.text)}
        if say.calls:
            message["tool_calls"] = [
                {
                    "id": f"call_{call.number}_{index}",
                    "type": "function",
                    "function": {"name": name, "arguments": _arguments(args)},
                }
                for index, (name, args) in enumerate(say.calls)
            ]
        stop = say.stop or ("tool_calls" if say.calls else "stop")
        reason = {"refusal": "content_filter"}.get(stop, stop)
        return {
            "id": f"chatcmpl-{call.number}",
            "object": "chat.completion",
            "created": 1700000000,
            "model": call.model,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": say.input_tokens,
                "completion_tokens": say.output_tokens,
                "total_tokens": say.input_tokens + say.output_tokens,
            },
        }

    def stream(self, say, call):
        whole = self.reply(say, call)
        [choice], usage = whole.pop("choices"), whole.pop("usage")
        deltas = [{"role": "assistant", "content": choice["message"]["content"] and ""}]
        deltas += [{"content": piece} for piece in _pieces(say.text or "")]
        for index, asked in enumerate(choice["message"].get("tool_calls", [])):
            function = asked["function"]
            parts = [asked | {"function": function | {"arguments": ""}}]
            parts += [{"function": {"arguments": p}} for p in _pieces(function["arguments"])]
            deltas += [{"tool_calls": [{"index": index} | part]} for part in parts]
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
        chunks = [{"choices": [choice]} for choice in choices]
        if (call.body.get("stream_options") or {}).get("include_usage"):
            chunks = [chunk | {"usage": None} for chunk in chunks]
            chunks.append({"choices": [], "usage": usage})
        whole["object"] = "chat.completion.chunk"
        return [*(_data(whole | chunk) for chunk in chunks), "data: [DONE]\n\n"]

    def error(self, fail):
        kinds = {400: "invalid_request_error", 429: "requests", 500: "server_error"}
        codes = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}
        spent = fail.code == "insufficient_quota"
        return {
            "error": {
                "message": fail.message,
                "type": fail.code if spent else _entry(kinds, fail.status),
                "param": None,
                "code": fail.code or codes.get(fail.status),
            }
        }


class OpenAIResponses(OpenAI):
    route = re.compile(r"/v1/responses")

    def _items(self, body):
        given = body.get("input", [])
        return [{"content": given}] if isinstance(given, str) else given

    def texts(self, body):
        said = [_text(item.get("content")) for item in self._items(body)]
        return [body.get("instructions"), *said, *self.tool_results(body)]

    def tool_results(self, body):
        items = self._items(body)
        return [_text(i["output"]) for i in items if i.get("type") == "function_call_output"]

    def reply(self, say, call):
        output = [
            {
                "type": "function_call",
                "id": f"fc_{call.number}_{index}",
                "call_id": f"call_{call.number}_{index}",
                "name": name,
                "arguments": _arguments(args),
            }
            for index, (name, args) in enumerate(say.calls)
        ]
        if say.text:
            part = {"type": "output_text", "text": say.text, "annotations": [], "logprobs": []}
            message = {"type": "message", "id": f"msg_{call.number}", "role": "assistant"}
            output.insert(0, message | {"content": [part]})
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(say.stop)
        return {
            "id": f"resp_{call.number}",
            "object": "response",
            "created_at": 1700000000,
            "model": call.model,
            "status": "incomplete" if reason else "completed",
            "error": None,
            "incomplete_details": reason and {"reason": reason},
            "output": [item | {"status": "completed"} for item in output],
            "parallel_tool_calls": True,
            "previous_response_id": call.body.get("previous_response_id"),
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": say.input_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": say.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": say.input_tokens + say.output_tokens,
            },
        }

    def stream(self, say, call):
        whole = self.reply(say, call)
        begun = whole | {"status": "in_progress", "incomplete_details": None}
        begun |= {"output": [], "usage": None}
        events = [("created", {"response": begun}), ("in_progress", {"response": begun})]
        for index, item in enumerate(whole["output"]):
            events += [(kind, {"output_index": index} | e) for kind, e in self._item_events(item)]
        events.append((whole["status"], {"response": whole}))
        return _named(
            {"type": f"response.{kind}", "sequence_number": number} | event
            for number, (kind, event) in enumerate(events)
        )

    def _item_events(self, item):
        at, begun = {"item_id": item["id"]}, item | {"status": "in_progress"}
        if item["type"] == "message":
            [part] = item["content"]
            at["content_index"] = 0
            yield "output_item.added", {"item": begun | {"content": []}}
            yield "content_part.added", at | {"part": part | {"text": ""}}
            for piece in _pieces(part["text"]):
                yield "output_text.delta", at | {"delta": piece, "logprobs": []}
            yield "output_text.done", at | {"text": part["text"], "logprobs": []}
            yield "content_part.done", at | {"part": part}
        else:
            yield "output_item.added", {"item": begun | {"arguments": ""}}
            for piece in _pieces(item["arguments"]):
                yield "function_call_arguments.delta", at | {"delta": piece}
            yield "function_call_arguments.done", at | {k: item[k] for k in ("name", "arguments")}
        yield "output_item.done", {"item": item}


class Anthropic:
    name = "anthropic"
    variables = "ANTHROPIC"
    base_path = ""
    route = re.compile(r"/v1/messages")

    def model(self, path, body):
        return body.get("model")

    def texts(self, body):
        said = [_text(message["content"]) for message in body.get("messages", [])]
        return [_text(body.get("system")), *said, *self.tool_results(body)]

    def tool_results(self, body):
        return [
            _text(block.get("content"))
            for message in body.get("messages", [])
            if isinstance(message["content"], list)
            for block in message["content"]
            if block["type"] == "tool_result"
        ]

    def reply(self, say, call):
        content = [{"type": "text", "text": say.text}] if say.text else []
        content += [
            {"type": "tool_use", "id": f"toolu_{call.number}_{index}", "name": name, "input": args}
            for index, (name, args) in enumerate(say.calls)
        ]
        stop = say.stop or ("tool_use" if say.calls else "end_turn")
        return {
            "id": f"msg_{call.number}",
            "type": "message",
            "role": "assistant",
            "model": call.model,
            "content": content,
            "stop_reason": {"length": "max_tokens"}.get(stop, stop),
            "stop_sequence": None,
            "usage": {"input_tokens": say.input_tokens, "output_tokens": say.output_tokens},
        }

    def stream(self, say, call):
        whole = self.reply(say, call)
        # Both counts of output tokens are running totals: adding them up is a mistake.
        usage = whole["usage"] | {"output_tokens": 1}
        begun = whole | {"content": [], "stop_reason": None, "usage": usage}
        events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty = block | {"text": ""}
                deltas = [{"type": "text_delta", "text": p} for p in _pieces(block["text"])]
            else:
                empty = block | {"input": {}}
                pieces = ["", *_pieces(json.dumps(block["input"]) if block["input"] else "")]
                deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces]
            events.append({"type": "content_block_start", "index": index, "content_block": empty})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        ending = {
            "type": "message_delta",
            "delta": {"stop_reason": whole["stop_reason"], "stop_sequence": None},
            "usage": {"output_tokens": say.output_tokens},
        }
        return _named([*events, ending, {"type": "message_stop"}])

    def error(self, fail):
        kinds = {
            400: "invalid_request_error",
            401: "authentication_error",
            402: "billing_error",
            403: "permission_error",
            404: "not_found_error",
            429: "rate_limit_error",
            500: "api_error",
            504: "timeout_error",
            529: "overloaded_error",
        }
        kind = fail.code or _entry(kinds, fail.status)
        return {"type": "error", "error": {"type": kind, "message": fail.message}}


class Google:
    name = "google"
    variables = "GEMINI"
    base_path = ""
    route = re.compile(r"/v1(?:beta)?/models/(.+):(?:generate|streamGenerate)Content")

    def model(self, path, body):
        return unquote(self.route.fullmatch(path)[1])

    def _parts(self, body):
        contents = [body.get("systemInstruction", {}), *body.get("contents", [])]
        return [part for content in contents for part in content.get("parts", [])]

    def texts(self, body):
        return [part.get("text", "") for part in self._parts(body)] + self.tool_results(body)

    def tool_results(self, body):
        return [
            json.dumps(part["functionResponse"]["response"], ensure_ascii=False)
            for part in self._parts(body)
            if "functionResponse" in part
        ]

    def reply(self, say, call):
        parts = [{"text": say.text}] if say.text else []
        parts += [{"functionCall": {"name": name, "args": args}} for name, args in say.calls]
        stop = say.stop or "STOP"
        reason = {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(stop, stop)
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}],
            "usageMetadata": {
                "promptTokenCount": say.input_tokens,
                "candidatesTokenCount": say.output_tokens,
                "totalTokenCount": say.input_tokens + say.output_tokens,
            },
            "modelVersion": call.model,
        }

    def stream(self, say, call):
        whole = self.reply(say, call)
        [candidate] = whole["candidates"]
        # Text comes in pieces and each function call whole; every chunk repeats the prompt's count.
        parts = [{"text": piece} for piece in _pieces(say.text or "")]
        parts += [part for part in candidate["content"]["parts"] if "functionCall" in part]
        so_far = {"promptTokenCount": say.input_tokens, "totalTokenCount": say.input_tokens}
        *early, last = [{"content": {"role": "model", "parts": [p]}} for p in parts] or [candidate]
        chunks = [whole | {"candidates": [one], "usageMetadata": so_far} for one in early]
        chunks.append(whole | {"candidates": [candidate | last]})
        return [_data(chunk).replace("\n", "\r\n") for chunk in chunks]

    def error(self, fail):
        kinds = {
            400: "INVALID_ARGUMENT",
            401: "UNAUTHENTICATED",
            403: "PERMISSION_DENIED",
            404: "NOT_FOUND",
            429: "RESOURCE_EXHAUSTED",
            500: "INTERNAL",
            503: "UNAVAILABLE",
            504: "DEADLINE_EXCEEDED",
        }
        error = {"code": fail.status, "message": fail.message, "status": _entry(kinds, fail.status)}
        if fail.code:
            info = "type.googleapis.com/google.rpc.ErrorInfo"
            error["details"] = [{"@type": info, "reason": fail.code}]
        return {"error": error}


class OpenAIEmbeddings(OpenAI):
    route = re.compile(r"/v1/embeddings")

    def texts(self, body):
        return [body["input"]] if isinstance(body["input"], str) else body["input"]

    def reply(self, vectors, call):
        rows = enumerate(vectors.rows)
        data = [{"object": "embedding", "index": index, "embedding": row} for index, row in rows]
        usage = {"prompt_tokens": vectors.input_tokens, "total_tokens": vectors.input_tokens}
        return {"object": "list", "data": data, "model": call.model, "usage": usage}


class GoogleEmbeddings(Google):
    route = re.compile(r"/v1(?:beta)?/models/(.+):batchEmbedContents")

    def texts(self, body):
        return [_text(request["content"]["parts"]) for request in body["requests"]]

    def reply(self, vectors, call):
        usage = {"promptTokenCount": vectors.input_tokens}
        return {"embeddings": [{"values": row} for row in vectors.rows], "usageMetadata": usage}


VENDORS = {vendor.name: vendor for vendor in (OpenAI(), Anthropic(), Google())}
APIS = (*VENDORS.values(), OpenAIResponses(), OpenAIEmbeddings(), GoogleEmbeddings())
