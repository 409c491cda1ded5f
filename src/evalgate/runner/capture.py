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

_Show = Callable[[str], None]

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
    """Keeps what a case prints, and passes on the rest. With `live`, it passes on both."""

    def __init__(self, stray: _Show, live: _Show | None) -> None:
        self._stray, self._live = stray, live
        # Unfinished lines, by the id of their case's sink. None is outside any case.
        self._lines: dict[int | None, bytearray] = {}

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
        if sink is None or self._live:
            # Whole lines only, so that a secret written in pieces is still masked.
            key = None if sink is None else id(sink)
            self._lines.setdefault(key, bytearray()).extend(data)
            if b"\n" in bytes(data):
                self._release(key, whole=False)
        return len(data)

    def release(self, sink: bytearray | None = None) -> None:
        """Pass on the unfinished line of one case, or every one."""
        for key in list(self._lines) if sink is None else [id(sink)]:
            self._release(key, whole=True)

    def _release(self, key: int | None, *, whole: bool) -> None:
        line = self._lines.pop(key, None) if whole else self._lines.get(key)
        if not line:
            return
        count = len(line) if whole else line.rfind(b"\n") + 1
        text = line[:count].decode(errors="replace")
        del line[:count]
        if text:
            show = self._live if self._live and key is not None else self._stray
            show(text.removesuffix("\n"))

    def close(self) -> None:
        """Stays open: log handlers keep this stream, and a case may close `sys.stdout`."""


_live_routers: list[_Router] = []


def release_lines(printed: bytearray | None = None) -> None:
    """Where output is live, show the unfinished line of a case, or of all."""
    for router in _live_routers:
        router.release(printed)


@contextmanager
def routed_output(stray: _Show, live: _Show | None = None) -> Iterator[None]:
    """Replaces the standard streams. What is printed outside any case goes to `stray`.

    `live` gets each line that a case prints, as it does.
    """
    router = _Router(stray, live)
    before = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(router, "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]
        for _ in before
    )
    if live:
        _live_routers.append(router)
    try:
        with masked_descriptors():
            yield
    finally:
        if live:
            _live_routers.remove(router)
        router.release()
        sys.stdout, sys.stderr = before
