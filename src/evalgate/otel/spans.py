"""Defines a span, and arranges the spans of one trace as a tree."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MAX_STEPS

# By their numbers in OTLP.
KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")


class BadSpans(EvalgateError):
    """Spans cannot be read. `status` is the HTTP status that refuses them."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Event(NamedTuple):
    name: str
    attributes: JsonObject


@dataclass(frozen=True, slots=True)
class Span:
    """One span. Its ids are lower-case hex, and its attributes are plain JSON values."""

    trace_id: str
    span_id: str
    parent_id: str | None = None
    name: str = ""
    kind: str = "internal"
    start_ns: int = 0
    end_ns: int = 0
    attributes: JsonObject = field(default_factory=dict)
    events: Sequence[Event] = ()
    # The message of a span whose status is an error.
    error: str | None = None
    resource: JsonObject = field(default_factory=dict)
    # The name of the instrumentation that made it.
    scope: str = ""
    # How many attributes and events its SDK dropped, at a limit of its own.
    dropped: int = 0
    # Whether its flags say that its parent is in another process.
    has_remote_parent: bool = False

    @property
    def is_entry(self) -> bool:
        """Whether it was called from another process."""
        return self.has_remote_parent or self.kind in ("server", "consumer")


def missing_parents(spans: Sequence[Span], root_parent_id: str | None = None) -> set[str]:
    """Find the spans that others name as their parent, and that have not arrived.

    `root_parent_id` is the caller's span, which is never sent. If it is not known, a trace with
    no root may begin at one span that was called from another process.
    """
    known = {None, root_parent_id, *(span.span_id for span in spans)}
    orphans = [span for span in spans if span.parent_id not in known]
    missing = {str(span.parent_id) for span in orphans}
    if root_parent_id is None and len(missing) == 1 and all(span.parent_id for span in spans):
        return set() if all(span.is_entry for span in orphans) else missing
    return missing


def in_tree_order(spans: Sequence[Span]) -> list[Span]:
    """List a trace's spans once each, a parent before its children and siblings by their start.

    Raises BadSpans for a cycle, for spans of several traces, and past the limit.
    """
    unique: dict[str, Span] = {}
    for span in spans:
        if span.trace_id != spans[0].trace_id:
            raise BadSpans("the spans are of several traces, and a run is made of one")
        if span.end_ns >= unique.get(span.span_id, span).end_ns:
            unique[span.span_id] = span
        if len(unique) > MAX_STEPS:
            raise BadSpans(f"trace {span.trace_id} is past the limit of {MAX_STEPS:,} spans", 413)
    children: defaultdict[str | None, list[Span]] = defaultdict(list)
    for span in sorted(unique.values(), key=lambda s: (s.start_ns, s.end_ns, s.span_id))[::-1]:
        children[span.parent_id if span.parent_id in unique else None].append(span)
    ordered, waiting = [], children.pop(None, [])
    while waiting:
        ordered.append(span := waiting.pop())
        waiting += children.pop(span.span_id, ())
    if children:
        raise BadSpans(
            f"the parents of span {next(iter(children))} in trace {spans[0].trace_id} form a "
            "cycle. Check how the service makes its span ids."
        )
    return ordered
