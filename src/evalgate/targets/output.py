"""Turns what a target returned into the run's output and its text."""

import codecs
import inspect
from collections.abc import AsyncIterator, Iterator

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import (
    Json,
    TooLarge,
    as_text,
    gradable_json,
    lenient_json,
    strings_in,
    utf8_size,
)
from evalgate.schema.limits import MAX_OUTPUT_BYTES, MIB
from evalgate.targets.journal import current_journal
from evalgate.tracing.trace import Trace
from evalgate.tracing.workers import in_thread

_TOO_LARGE = f"the output is past the limit of {MAX_OUTPUT_BYTES // MIB} MiB"


def output_text(output: object) -> str:
    """Render an output as graders read it. Except in a live run, an unreadable one is refused.

    None has no text: a forgotten `return` must not pass as the JSON value null.
    """
    if output is None:
        return ""
    if type(output) is not str:
        output = (gradable_json if _is_graded() else lenient_json)(output, "the output")
    if (journal := current_journal(None)) and journal.stand_ins:
        _refuse_stand_ins(output, journal.stand_ins)
    text = as_text(output)
    if utf8_size(text) > MAX_OUTPUT_BYTES:
        raise TooLarge(_TOO_LARGE)
    return text


def reply_of(trace: Trace, output: object) -> tuple[object, str]:
    """Stop the run's clock, since other cases may run next, and give the output with its text."""
    trace.stop_clock()
    return output, output_text(output)


def _is_graded() -> bool:
    journal = current_journal(None)
    return journal is None or journal.is_eval


def _refuse_stand_ins(output: Json, stand_ins: dict[str, str]) -> None:
    for text in strings_in(output):
        for stand_in, kind in stand_ins.items():
            if stand_in in text if stand_in.startswith("<") else stand_in == text:
                raise DefinitionError(
                    f"the output holds only the repr of a step's {kind}, which has no JSON form. "
                    "Have the step return its text or its data, such as response.text."
                )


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


def drain(trace: Trace, stream: Iterator[object]) -> str | None:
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
        self._decoder = codecs.getincrementaldecoder("utf-8")(
            errors="strict" if _is_graded() else "replace"
        )
        self._has_text = False
        self._other_kind = ""
        self._is_silent = True

    def add(self, chunk: object) -> None:
        self._is_silent &= chunk is None
        if isinstance(chunk, bytes | bytearray):
            chunk = self._decode(chunk)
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

    def joined(self) -> str | None:
        """Join the chunks. An empty stream gives None, as a function with no `return` does."""
        # As JSON, a stream's events hold the answer in scraps, where no grader would find it.
        if len(self._texts) > 1 and not self._has_text:
            self._trace.stop(
                f"the target streams {self._other_kind} objects and no text. Yield the text of "
                "each, or return them as a list."
            )
        text = "".join(self._texts) + self._decode(b"", final=True)
        return None if self._is_silent else text

    def _decode(self, data: bytes | bytearray, final: bool = False) -> str:
        try:
            return self._decoder.decode(data, final)
        except UnicodeDecodeError:
            self._trace.stop("the target streams bytes that are not UTF-8 text. Decode them first.")
