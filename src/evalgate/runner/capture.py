"""Gives each case its own standard output and error."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from evalgate.schema.descriptors import masked_descriptors
from evalgate.schema.secrets import mask
from evalgate.tracing.threads import carry

_KEPT_BYTES = 64 * 1024
_SHOWN_CHARACTERS = 2000

_sink: ContextVar[bytearray | None] = ContextVar("evalgate_printed", default=None)
carry(_sink)


def start_capture() -> bytearray:
    """Capture what this task, and whatever it starts, prints from now on."""
    printed = bytearray()
    _sink.set(printed)
    return printed


def printed_tail(printed: bytearray) -> str:
    text = mask(printed.decode(errors="replace")).strip("\n")
    return text if len(text) <= _SHOWN_CHARACTERS else f"…{text[-_SHOWN_CHARACTERS:]}"


class _Router(io.RawIOBase):
    def __init__(self, stray: Callable[[str], None]) -> None:
        self._stray = stray
        self._line = bytearray()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        """For subprocesses that are handed `sys.stdout`."""
        return 2

    def write(self, data: Any) -> int:
        sink = _sink.get()
        if sink is not None:
            sink += data
            if len(sink) > 2 * _KEPT_BYTES:
                del sink[:-_KEPT_BYTES]
        else:
            # Whole lines only, so that a secret written in pieces is still masked.
            self._line += data
            if b"\n" in bytes(data):
                self.release(self._line.rindex(b"\n") + 1)
        return len(data)

    def release(self, count: int | None = None) -> None:
        text = self._line[:count].decode(errors="replace")
        del self._line[:count]
        if text:
            self._stray(text.removesuffix("\n"))

    def close(self) -> None:
        """Stays open: log handlers keep this stream, and a case may close `sys.stdout`."""


@contextmanager
def routed_output(stray: Callable[[str], None]) -> Iterator[None]:
    """Replaces the standard streams. What is printed outside any case goes to `stray`."""
    router = _Router(stray)
    before = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(router, "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]
        for _ in before
    )
    try:
        with masked_descriptors():
            yield
    finally:
        router.release()
        sys.stdout, sys.stderr = before
