"""Turns what a target returned into the run's output and its text."""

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
        return "".join(chunks.texts)
    return await in_thread(drain, trace, value) if isinstance(value, Iterator) else value


def drain(trace: Trace, stream: Iterator[object]) -> str:
    chunks = _Chunks(trace)
    for chunk in stream:
        chunks.add(chunk)
    return "".join(chunks.texts)


class _Chunks:
    def __init__(self, trace: Trace) -> None:
        self.texts: list[str] = []
        self._trace = trace
        self._size = 0

    def add(self, chunk: object) -> None:
        if text := output_text(chunk):
            self.texts.append(text)
            self._size += utf8_size(text)
        if self._size > MAX_OUTPUT_BYTES:
            self._trace.stop(_TOO_LARGE)
        if self._trace.closed:
            self._trace.stop("the run has ended")
