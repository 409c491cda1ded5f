"""Turns what a target returned into the run's output and its text."""

import codecs
import inspect
from collections.abc import AsyncIterator, Iterator

from evalgate.schema.jsonvalue import TooLarge, as_text, lenient_json, utf8_size
from evalgate.schema.limits import MAX_OUTPUT_BYTES, MIB
from evalgate.schema.trace import Trace
from evalgate.targets.workers import in_thread

_TOO_LARGE = f"the output is past the limit of {MAX_OUTPUT_BYTES // MIB} MiB"


def output_text(output: object) -> str:
    """None has no text: a forgotten `return` must not pass as the JSON value null."""
    if type(output) is not str:
        output = "" if output is None else as_text(lenient_json(output, "the output"))
    if utf8_size(output) > MAX_OUTPUT_BYTES:
        raise TooLarge(_TOO_LARGE)
    return output


def is_pending(value: object) -> bool:
    return type(value) is not str and (
        inspect.isawaitable(value) or isinstance(value, Iterator | AsyncIterator)
    )


async def resolve(trace: Trace, value: object) -> object:
    """Awaits what can be awaited, and joins what is streamed."""
    while inspect.isawaitable(value):
        value = await value
    if isinstance(value, AsyncIterator):
        chunks = _Chunks(trace)
        async for chunk in value:
            chunks.add(chunk)
        return chunks.joined()
    return await in_thread(drain, trace, value) if isinstance(value, Iterator) else value


def drain(trace: Trace, stream: Iterator[object]) -> str:
    chunks = _Chunks(trace)
    for chunk in stream:
        chunks.add(chunk)
    return chunks.joined()


class _Chunks:
    def __init__(self, trace: Trace) -> None:
        self._texts: list[str] = []
        self._trace = trace
        self._size = 0
        # A chunk of bytes may end inside a character.
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._has_text = False
        self._other_kind = ""

    def add(self, chunk: object) -> None:
        if isinstance(chunk, bytes | bytearray):
            chunk = self._decoder.decode(chunk)
        if text := output_text(chunk):
            if isinstance(chunk, str):
                self._has_text = True
            else:
                self._other_kind = type(chunk).__name__
            self._texts.append(text)
            self._size += utf8_size(text)
        if self._size > MAX_OUTPUT_BYTES:
            self._trace.stop(_TOO_LARGE)
        if self._trace.closed:
            self._trace.stop("the run has ended")

    def joined(self) -> str:
        # As JSON, a stream's events hold the answer in scraps, where no grader would find it.
        if len(self._texts) > 1 and not self._has_text:
            self._trace.stop(
                f"the target streams {self._other_kind} objects and no text. Yield the text of "
                "each, or return them as a list."
            )
        return "".join(self._texts) + self._decoder.decode(b"", final=True)
