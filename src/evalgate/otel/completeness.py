"""Finds what shows that some of a request's spans have not arrived."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from evalgate.otel.reading import missing_parents
from evalgate.otel.spans import Span
from evalgate.schema.jsonvalue import Json, parse_json
from evalgate.schema.run import Run
from evalgate.schema.text import plural, shorten

_FLUSH = "Have the service end and flush its spans sooner, or raise otlp_wait"
_FLUSH_AT_EXIT = "Have the program end and flush its spans before it exits"


def gap_in(
    spans: Sequence[Span], parent_id: str, read: Run, output: Json, has_exited: bool = False
) -> str | None:
    """Say what is lacking, and the remedy. `read` is the run that the spans make."""
    flush = _FLUSH_AT_EXIT if has_exited else _FLUSH
    if lacking := missing_parents(spans, parent_id):
        if not any(span.parent_id == parent_id for span in spans):
            return f"the span of the request itself has not arrived, only ones inside it. {flush}"
        child = next(span for span in spans if span.parent_id in lacking)
        return (
            f"{plural(len(lacking), 'span')} that others name as their parent had not arrived, "
            f"such as that of {shorten(child.name)!r}. {flush}, and filter none out"
        )
    if not any(span.parent_id == parent_id for span in spans):
        return "no span is a child of the traceparent that was sent. Make it the request's parent"
    for call in read.tool_calls:
        is_open = call.duration_ms is None and call.output is None and call.error is None
        if is_open and not _is_the_answer(call.args, output):
            return (
                f"a model asked for {shorten(call.name)}, and no span shows what came of it. "
                f"{flush}. If the tool has no span, give it one"
            )
    return None


def _is_the_answer(args: Json, output: Json) -> bool:
    """Whether a call only carried a structured output, so that no tool was meant to run."""
    if isinstance(output, str):
        with suppress(ValueError):
            output = parse_json(output)
    return bool(args) and bool(args == output)


def outside(spans: Sequence[Span], ancestors: Iterable[str]) -> list[Span]:
    """Leave out the spans that descend from any of these ids."""
    children: defaultdict[str | None, list[str]] = defaultdict(list)
    for span in spans:
        children[span.parent_id].append(span.span_id)
    inside: set[str] = set()
    waiting = [each for each in ancestors if each in children]
    while waiting:
        found = children.pop(waiting.pop(), [])
        inside.update(found)
        waiting += found
    return [span for span in spans if span.span_id not in inside]
