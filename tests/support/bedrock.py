"""Amazon Bedrock on loopback, scripted like `support.provider`, with made-up credentials."""

import json
import os
import re
import struct
import zlib
from base64 import b64encode
from dataclasses import dataclass
from urllib.parse import unquote

from support.provider import Call, Fail, Provider, Raw, Say, _Stream
from support.vendors import VENDORS, _pieces

HAIKU = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
NOVA = "amazon.nova-lite-v1:0"
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "AKIAMADEUP7Q2LM9ZR4X",
    "AWS_SECRET_ACCESS_KEY": "made/up+Secret7Qx2Lm9Zr4Tb8",
    "AWS_SESSION_TOKEN": "made-up-session-Vn3Kd8Wp5",
}
_ROUTE = re.compile(r"/model/(.+)/(converse(-stream)?|invoke(-with-response-stream)?)")


@dataclass
class Events:
    """A stream of (type, payload) pairs. A type that ends in "Exception" is sent as one."""

    events: list
    hold: object = None


def frame(kind, payload):
    role = "exception" if kind.endswith("Exception") else "event"
    named = {f":{role}-type": kind, ":content-type": "application/json", ":message-type": role}
    head = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in named.items()
    )
    body = json.dumps(payload | {"p": "abcdefgh"}, ensure_ascii=False).encode()
    data = struct.pack(">II", len(head) + len(body) + 16, len(head))
    data += struct.pack(">I", zlib.crc32(data)) + head + body
    return data + struct.pack(">I", zlib.crc32(data))


def chunks(*events):
    """The stream in which InvokeModel passes on a model's own events."""
    return Events(
        [("chunk", {"bytes": b64encode(json.dumps(e).encode()).decode()}) for e in events]
    )


def counted(body, read, written=None):
    """A reply of InvokeModel, with its token counts in the headers."""
    counts = {"Input": read} if written is None else {"Input": read, "Output": written}
    return Raw(body, headers={f"X-Amzn-Bedrock-{k}-Token-Count": n for k, n in counts.items()})


class Converse:
    def texts(self, body):
        blocks = body.get("system", []) + [b for m in body["messages"] for b in m["content"]]
        return [block.get("text") for block in blocks] + self.tool_results(body)

    def tool_results(self, body):
        blocks = (block for message in body["messages"] for block in message["content"])
        parts = (part for b in blocks for part in b.get("toolResult", {}).get("content", ()))
        return [part.get("text") or json.dumps(part["json"]) for part in parts]

    def reply(self, say, call):
        uses = [
            {"toolUse": {"toolUseId": f"tooluse_{call.number}_{n}", "name": name, "input": args}}
            for n, (name, args) in enumerate(say.calls)
        ]
        content = ([{"text": say.text}] if say.text else []) + uses
        read, written = say.input_tokens, say.output_tokens
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": say.stop or ("tool_use" if uses else "end_turn"),
            "usage": {"inputTokens": read, "outputTokens": written, "totalTokens": read + written},
            "metrics": {"latencyMs": 1},
        }

    def events(self, say, call):
        whole = self.reply(say, call)
        yield "messageStart", {"role": "assistant"}
        for index, block in enumerate(whole["output"]["message"]["content"]):
            at = {"contentBlockIndex": index}
            deltas = [{"text": piece} for piece in _pieces(block.get("text", ""))]
            if use := block.get("toolUse"):
                deltas = [{"toolUse": {"input": p}} for p in _pieces(json.dumps(use.pop("input")))]
                yield "contentBlockStart", at | {"start": block}
            yield from (("contentBlockDelta", at | {"delta": delta}) for delta in deltas)
            yield "contentBlockStop", at
        yield "messageStop", {"stopReason": whole["stopReason"]}
        yield "metadata", {"usage": whole["usage"], "metrics": whole["metrics"]}


class Bedrock(Provider):
    """Also takes `Events` as a reply. The `code` of a `Fail` is the AWS error's type."""

    def env(self, credentials=CREDENTIALS):
        """Variables that leave botocore nothing to discover."""
        return credentials | {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
        }

    def answer(self, path, headers, payload):
        if not (route := _ROUTE.fullmatch(path)):
            return super().answer(path, headers, payload)
        body = json.loads(payload)
        api = VENDORS["anthropic"] if "anthropic_version" in body else Converse()
        with self._lock:
            call = Call("bedrock", unquote(route[1]), path, headers, body, len(self.calls), api)
            call.payload = payload
            self.calls.append(call)
        return call, self._script(call)

    def render(self, reply, call):
        if call is None or call.protocol != "bedrock":
            return super().render(reply, call)
        match reply:
            case Fail():
                kind = {"x-amzn-ErrorType": f"{reply.code}:http://internal.example/bedrock/"}
                reply = Raw({"message": reply.message}, reply.status, kind | (reply.headers or {}))
            case Say() if call.path.endswith("/converse-stream"):
                reply = Events(list(call.api.events(reply, call)), reply.hold)
            case Say() if call.path.endswith("-stream"):
                texts = call.api.stream(reply, call)
                reply = chunks(*(json.loads(text.partition("data: ")[2]) for text in texts))
        if isinstance(reply, Events):
            frames = [frame(*event) for event in reply.events]
            return _Stream(frames, reply.hold, "application/vnd.amazon.eventstream")
        return super().render(reply, call)
