"""Says what the failed model calls of a trace mean for its run: an outage, an error or nothing."""

import re
from collections.abc import Iterator

from evalgate.llm.failures import classify
from evalgate.otel.calls import CLOCK_SLACK_NS, own
from evalgate.otel.conventions import Operation
from evalgate.otel.messages import word
from evalgate.schema.run import Run
from evalgate.schema.text import shorten

_STATUS_KEYS = ("http.response.status_code", "http.status_code", "error.type")
_STATUS = re.compile(r"(?:^|error code:? |status(?: code)?:? |Error: )([45]\d\d)\b", re.IGNORECASE)
_STATUS_BY_NAME = {
    "BadRequest": 400,
    "Authentication": 401,
    "PermissionDenied": 403,
    "NotFound": 404,
    "UnprocessableEntity": 422,
    "ContextWindow": 400,
}
_REMEDIES = {
    "key": "The service's key was refused",
    "quota": "The quota or credit behind the service's key is spent",
    "model": "Check the model's name, and the service's base URL",
    "address": "Check the service's base URL",
}


def note_failures(run: Run, operations: list[Operation]) -> None:
    """Set `undecided` or `error` for a failed model call whose place no later call took."""
    calls = own(operations, "prompt", "embedding")
    last = {call.kind: call for call in calls}
    statuses: dict[Operation | None, int] = {}
    for each in operations:
        if found := _status(each):
            # An HTTP client's span may be inside the call's, and a wrapper's around it.
            statuses[each.parent], statuses[each.same_as or each] = found, found
    for call in calls:
        if not call.error:
            continue
        later = (last[kind] for kind in last if kind in ("prompt", call.kind))
        ended = max(call.span.end_ns - CLOCK_SLACK_NS, call.span.start_ns + 1)
        if any(other.span.start_ns >= ended for other in later):
            continue
        reason = f"{shorten(call.name or call.span.name)}: {shorten(call.error, 400)}"
        # With no status, there was no answer.
        kind = classify(statuses[call], {}, call.error).kind if call in statuses else "outage"
        if kind in _REMEDIES:
            run.undecided = f"unavailable: {reason.rstrip('.')}. {_REMEDIES[kind]}."
        elif kind == "outage":
            run.undecided = run.undecided or f"unavailable: {reason}"
        elif kind != "filtered":
            run.error = run.error or f"a request was refused, and no later call succeeded: {reason}"
    if run.undecided:
        run.error = None


def _status(operation: Operation) -> int | None:
    for clue in _clues(operation):
        if found := _STATUS.search(clue[:500]):
            return int(found[1])
        if status := next((s for name, s in _STATUS_BY_NAME.items() if name in clue[:60]), None):
            return status
    return None


def _clues(operation: Operation) -> Iterator[str]:
    span = operation.span
    if span.error:
        yield from (word(span.attributes, key) for key in _STATUS_KEYS)
        yield span.error
        yield from (word(event.attributes, "exception.type") for event in span.events)
