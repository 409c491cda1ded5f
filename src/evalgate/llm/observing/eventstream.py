"""Turns Bedrock's binary event streams into server-sent events, and back.

As text, a stream is assembled, masked and recorded like any other. An event of ConverseStream is
`{type: payload}`, a chunk of InvokeModel is the model's own event, and an exception is `{"error"}`.
"""

import json
import re
import struct
from base64 import b64decode, b64encode
from binascii import crc32
from collections.abc import Iterator

from evalgate.llm.providers.base import MALFORMED
from evalgate.schema.jsonvalue import Json

# A frame's length, the length of its headers, and the checksum of those two.
_PRELUDE = struct.Struct(">III")
_STRING = 7
# By type, the size of a header's value. Bytes and strings start with their length.
_SIZES = (0, 0, 1, 2, 4, 8, None, None, 8, 16)


class Decoder:
    """Decodes frames from chunks that are cut anywhere."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._is_broken = False

    def feed(self, chunk: bytes) -> bytes:
        """Take a chunk, and return the events that it completes. A bad frame is a last error."""
        events: list[Json] = []
        if not self._is_broken:
            self._pending += chunk
            try:
                for headers, payload in self._frames():
                    events.append(_event(headers, payload))
            except MALFORMED:
                self._is_broken = True
                events.append({"error": {"message": "the event stream is corrupt"}})
        lines = (json.dumps(event, ensure_ascii=False) for event in events)
        return "".join(f"data: {line}\n\n" for line in lines).encode(errors="backslashreplace")

    def _frames(self) -> Iterator[tuple[dict[str, str], bytes]]:
        while len(self._pending) >= _PRELUDE.size:
            length, headers_length, checksum = _PRELUDE.unpack_from(self._pending)
            if checksum != crc32(self._pending[:8]) or length < headers_length + 16:
                raise ValueError("not a frame")
            if len(self._pending) < length:
                return
            frame = bytes(self._pending[:length])
            del self._pending[:length]
            if frame != _checked(frame[:-4]):
                raise ValueError("a damaged frame")
            end = _PRELUDE.size + headers_length
            yield _headers(frame[_PRELUDE.size : end]), frame[end:-4]


def _headers(data: bytes) -> dict[str, str]:
    headers = {}
    while data:
        name, kind, data = data[1 : 1 + data[0]], data[1 + data[0]], data[2 + data[0] :]
        if (size := _SIZES[kind]) is None:
            size, data = int.from_bytes(data[:2]), data[2:]
        if kind == _STRING:
            headers[name.decode()] = data[:size].decode()
        data = data[size:]
    return headers


def _event(headers: dict[str, str], payload: bytes) -> Json:
    body = json.loads(payload or b"{}")
    if kind := headers.get(":exception-type") or headers.get(":error-code"):
        message = body.get("message") or body.get("Message") or headers.get(":error-message")
        return {"error": {"type": kind, "message": message}}
    if headers[":event-type"] == "chunk":
        return json.loads(b64decode(body["bytes"]))
    # `p` is padding, of a random length.
    return {headers[":event-type"]: {key: value for key, value in body.items() if key != "p"}}


def encode(events: bytes, *, as_chunks: bool) -> bytes:
    """Rebuild the frames of a stream that had no error. `as_chunks` is for InvokeModel."""
    frames: list[bytes] = []
    for data in re.findall(rb"^data: (.*)$", events, re.MULTILINE):
        event = {"chunk": {"bytes": b64encode(data).decode()}} if as_chunks else json.loads(data)
        frames += (_frame(kind, json.dumps(payload).encode()) for kind, payload in event.items())
    return b"".join(frames)


def _frame(kind: str, payload: bytes) -> bytes:
    headers = b""
    for name, value in (
        (b":event-type", kind.encode()),
        (b":content-type", b"application/json"),
        (b":message-type", b"event"),
    ):
        headers += bytes([len(name), *name, _STRING]) + len(value).to_bytes(2) + value
    prelude = _checked(struct.pack(">II", len(headers) + len(payload) + 16, len(headers)))
    return _checked(prelude + headers + payload)


def _checked(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(4)
