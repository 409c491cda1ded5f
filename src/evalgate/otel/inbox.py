"""Holds the spans of the traces that the gate started, within limits."""

import base64
import os
import re
import threading
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakValueDictionary

from evalgate.otel.spans import Span
from evalgate.schema.limits import MAX_REQUEST_BYTES, MAX_STEPS, MIB

MAX_TRACE_BYTES = 64 * MIB
MAX_HELD_BYTES = 1024 * MIB
# Of a trace id's 16 bytes. Samplers read the last 8, which stay random.
_PREFIX_BYTES = 6
_GZIP = b"\x1f\x8b"


class Inbox:
    """One trace's spans, in order of arrival. The receiver's thread only ever appends."""

    def __init__(self, trace_id: str) -> None:
        self.trace_id = trace_id
        self.spans: list[Span] = []
        self.ids: set[str] = set()
        self.size = 0
        # When the latest span came, on the monotonic clock.
        self.heard_at = 0.0
        # Why some of its spans were refused.
        self.refusal: Exception | None = None


class Inboxes:
    """The open traces. One is dropped when it is closed, or when no run refers to it."""

    def __init__(self) -> None:
        # It lets our ids be found in a request that cannot be decoded.
        self._prefix = os.urandom(_PREFIX_BYTES)
        self._open: WeakValueDictionary[str, Inbox] = WeakValueDictionary()
        self._lock = threading.Lock()

    def open(self) -> Inbox:
        inbox = Inbox((self._prefix + os.urandom(16 - _PREFIX_BYTES)).hex())
        with self._lock:
            self._open[inbox.trace_id] = inbox
        return inbox

    def close(self, inbox: Inbox) -> None:
        with self._lock:
            self._open.pop(inbox.trace_id, None)
            inbox.spans, inbox.ids = [], set()

    def deliver(self, spans: Iterable[Span]) -> tuple[int, str]:
        """Keep the new spans of open traces. Returns how many were past a limit, and which."""
        rejected, why = 0, ""
        with self._lock:
            held = sum(inbox.size for inbox in self._open.values())
            for span in spans:
                inbox = self._open.get(span.trace_id)
                if inbox is None or span.span_id in inbox.ids:
                    continue
                size = len(repr(span))
                if limit := _limit_passed(inbox, size, held):
                    rejected, why = rejected + 1, limit
                    inbox.refusal = inbox.refusal or ValueError(limit)
                    continue
                held, inbox.size, inbox.heard_at = held + size, inbox.size + size, time.monotonic()
                inbox.ids.add(span.span_id)
                inbox.spans.append(span)
        return rejected, why

    def refuse(self, trace_id: str, refusal: Exception) -> None:
        with self._lock:
            if inbox := self._open.get(trace_id):
                inbox.refusal = inbox.refusal or refusal

    def refuse_those_in(self, body: bytes, refusal: Exception) -> None:
        """Tell the traces that a refused request names that they have lost spans."""
        is_whole = len(body) <= MAX_REQUEST_BYTES
        if body.startswith(_GZIP):
            with suppress(zlib.error):
                body = zlib.decompressobj(wbits=31).decompress(body, MAX_REQUEST_BYTES + 1)
                is_whole = is_whole and len(body) <= MAX_REQUEST_BYTES
        named = self._ids_in(body)
        if named and not is_whole:  # A service of ours sent it, and the rest is unread.
            with self._lock:
                named = set(self._open)
        for trace_id in named:
            self.refuse(trace_id, refusal)

    def _ids_in(self, body: bytes) -> set[str]:
        raw, in_hex, in_base64 = self._prefix, self._prefix.hex(), base64.b64encode(self._prefix)
        found = {each.hex() for each in re.findall(re.escape(raw) + b"(?s:.{10})", body)}
        for prefix in {in_hex, in_hex.upper()}:
            written = re.findall(prefix.encode() + b"[0-9a-fA-F]{20}", body)
            found.update(each.decode().lower() for each in written)
        written = re.findall(re.escape(in_base64) + b"[A-Za-z0-9+/]{14}==", body)
        return found | {base64.b64decode(each).hex() for each in written}


def _limit_passed(inbox: Inbox, size: int, held: int) -> str:
    if len(inbox.spans) >= MAX_STEPS:
        return f"the trace is past the limit of {MAX_STEPS:,} spans"
    if inbox.size + size > MAX_TRACE_BYTES:
        return f"the trace is past the limit of {MAX_TRACE_BYTES // MIB} MiB"
    if held + size > MAX_HELD_BYTES:
        return f"the open traces together are past the limit of {MAX_HELD_BYTES // MIB:,} MiB"
    return ""
