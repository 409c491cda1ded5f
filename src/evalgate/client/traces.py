"""Reads files of OpenTelemetry traces, and has a backend store them as runs."""

import gzip
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalgate.client.backend import Backend
from evalgate.otel.otlp import spans_in_json
from evalgate.otel.spans import BadSpans, Span, in_tree_order
from evalgate.otel.writing import resource_spans
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.limits import MAX_DEPTH, MIB
from evalgate.service.traces.assembling import in_groups
from evalgate.service.traces.ingesting import MAX_TRACE_BYTES

MAX_FILE_BYTES = 256 * MIB

_SPACE = re.compile(r"\s*")
_FORMS = "Give OTLP as JSON or JSON Lines, or a Tempo export."


@dataclass
class TraceFiles:
    """The spans of some files by trace, and why any were left out."""

    spans: defaultdict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    refusals: list[str] = field(default_factory=list)


def read_traces(files: Sequence[Path]) -> TraceFiles:
    """Read every file before anything is stored. A trace with a bad span is left out whole."""
    found, spoilt = TraceFiles(), set[str]()
    for file in files:
        count = 0
        for line, value in _documents(file):
            try:
                decoded = spans_in_json(value)
            except BadSpans as error:
                raise ConfigError(f"{file}:{line}: {error}. {_FORMS}") from None
            for span in decoded.spans:
                found.spans[span.trace_id].append(span)
            if decoded.rejected:
                found.refusals.append(f"{file}:{line}: {decoded.why}")
            spoilt.update(decoded.rejected_traces)
            count += len(decoded.spans) + decoded.rejected
        if not count:
            raise ConfigError(f"{file}: it holds no span. {_FORMS}")
    for trace_id in spoilt:
        found.spans.pop(trace_id, None)
    return found


def _documents(file: Path) -> Iterator[tuple[int, Json]]:
    """Yield each JSON value of a file, with the line on which it starts."""
    text, decoder = _text_of(file), json.JSONDecoder()
    line, start, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line, start = line + text.count("\n", start, space.end()), space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise ConfigError(
                f"{file}:{error.lineno}: it is not valid JSON: {error.msg} (column {error.colno}). "
                + _FORMS
            ) from None
        except (ValueError, RecursionError):
            raise ConfigError(
                f"{file}:{line}: it has too long a number, or is nested past {MAX_DEPTH} levels."
            ) from None
        yield line, value


def _text_of(file: Path) -> str:
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"{file}: it cannot be read: {cause}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{file}: it is past the limit of {MAX_FILE_BYTES // MIB} MiB. Split it.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ConfigError(f"{file}: it is not UTF-8 text. {_FORMS}") from None


async def import_traces(backend: Backend, found: TraceFiles) -> JsonObject:
    """Send whole traces, some at a time, and add up the replies."""
    stored: list[JsonObject] = []
    errors: defaultdict[str, list[str]] = defaultdict(list)
    for group in in_groups(_written(found), lambda trace: trace[1]):
        request = {"resourceSpans": [each for written, _ in group for each in written]}
        reply = await backend.call("import_traces", request)
        stored += reply["traces"]
        if partial := reply.get("partialSuccess"):
            found.refusals.append(partial["errorMessage"])
        for scorer, messages in reply["scorerErrors"].items():
            errors[scorer] += messages
    return {"traces": stored, "refusals": found.refusals, "scorerErrors": dict(errors)}


def _written(found: TraceFiles) -> Iterator[tuple[list[JsonObject], int]]:
    for trace_id, spans in found.spans.items():
        try:
            written = resource_spans(in_tree_order(spans))
        except BadSpans as error:
            found.refusals.append(str(error))
            continue
        if (size := len(json.dumps(written, separators=(",", ":")))) > MAX_TRACE_BYTES:
            limit = MAX_TRACE_BYTES // MIB
            found.refusals.append(f"trace {trace_id} is past the limit of {limit} MiB")
        else:
            yield written, size
