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
                    "function": {
                        "name": name,
                        "arguments": args if isinstance(args, str) else json.dumps(args),
                    },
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
    route = re.compile(r"/v1(?:beta)?/models/(.+):generateContent")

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


VENDORS = {vendor.name: vendor for vendor in (OpenAI(), Anthropic(), Google())}
