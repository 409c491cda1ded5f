"""Makes runs of stored traces, and hands them to deferred scorers once no more spans come."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from sqlalchemy import Connection

from evalgate.otel.otlp import Decoded, spans_in_json
from evalgate.otel.reading import mark_incomplete, run_of
from evalgate.otel.spans import BadSpans, Span
from evalgate.schema.limits import MIB
from evalgate.schema.results import RunResult
from evalgate.schema.run import Run
from evalgate.schema.secrets import mask
from evalgate.schema.text import shorten
from evalgate.service.context import Service
from evalgate.store import traces
from evalgate.store.lifecycle import Origin
from evalgate.store.traces import TraceRow
from evalgate.store.values import name_key

T = TypeVar("T")

# For how long late spans can still join a run: one that looks whole, and one that does not.
_KEPT_SECONDS, _KEPT_INCOMPLETE_SECONDS = 3600, 86_400
# So that other writers never wait long.
_TRACES_A_TRANSACTION, _BYTES_A_TRANSACTION = 200, 4 * MIB
_DUE_A_SWEEP = 10_000
_NAME_CHARACTERS = 200

_log = logging.getLogger(__name__)


def in_groups(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Group traces for a transaction or a request each. A large one goes by itself."""
    group: list[T] = []
    total = 0
    for item in items:
        size = size_of(item)
        if group and (len(group) == _TRACES_A_TRANSACTION or total + size > _BYTES_A_TRANSACTION):
            yield group
            group, total = [], 0
        group.append(item)
        total += size
    if group:
        yield group


def settle_due(service: Service) -> None:
    """Settle the traces that have gone quiet, and delete the spans that are no longer kept."""
    with service.store.read() as connection:
        due = traces.due_traces(connection, _DUE_A_SWEEP)
        expired = traces.accounts_to_clear(connection)
    sizes: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for account, key, size in due:
        sizes[account][key] = size
    for account, of_account in sizes.items():
        for keys in in_groups(of_account, of_account.__getitem__):
            with service.store.write(traces.lock(account)) as connection:
                # Spans may have come meanwhile, or another process may have settled it.
                found = traces.traces_by_key(connection, keys).values()
                rows = [row for row in found if row.due_at and row.due_at <= time.time()]
                settle(service, connection, rows)
                traces.save_traces(connection, [], rows)
    for account in expired:
        with service.store.write(traces.lock(account)) as connection:
            traces.clear_spans(connection, account)


def settle(service: Service, connection: Connection, rows: Sequence[TraceRow]) -> list[str]:
    """Bring the traces' runs up to date, whole or not.

    Returns the runs that scorers are to hear of. The caller saves the rows.
    """
    make_runs(service, connection, [row for row in rows if row.spans_read < len(row.span_ids)])
    ids = []
    for row in rows:
        kept = _KEPT_INCOMPLETE_SECONDS if row.digest is None else _KEPT_SECONDS
        row.due_at, row.expires_at = None, time.time() + kept
        if row.run_id and row.digest and row.digest != row.scored_digest:
            row.scored_digest = row.digest
            ids.append(row.run_id)
    traces.mark_for_scorers(connection, ids)
    return ids


def make_runs(
    service: Service,
    connection: Connection,
    rows: Sequence[TraceRow],
    *,
    only_whole: bool = False,
    at_hand: Mapping[str, list[Span]] = {},
) -> None:
    """Store a run of each trace's spans. The caller saves the rows.

    `at_hand` has, by key, all the masked spans of traces that need not be read back.
    """
    stored = traces.spans_of(connection, [row.key for row in rows if row.key not in at_hand])
    made = []
    for row in rows:
        if row.key in at_hand:
            decoded = Decoded(at_hand[row.key], 0, "", {})
        else:
            decoded = spans_in_json({"resourceSpans": stored.pop(row.key)})
        run, fault = _read(service, row, decoded.spans), row.problem or decoded.why
        if why := f"the trace is incomplete: {fault}" if fault else run.unknown.get("ending"):
            if only_whole:
                continue
            mark_incomplete(run, why)
            run.error, run.undecided, run.unknown["ending"] = None, why, why
        run.id = row.run_id or run.id
        row.spans_read, row.waiting_size, row.digest = len(row.span_ids), 0, _digest(run)
        origin = Origin(traceId=row.trace_id)
        if run.session_id:
            origin["session"] = mask(run.session_id)
        made.append((row, _name(decoded.spans), origin, RunResult.of(run, []).with_detail(run)))
    traces.save_runs(connection, made)


def _read(service: Service, row: TraceRow, spans: Sequence[Span]) -> Run:
    try:
        return run_of(spans, service.session.models.prices)
    except BadSpans as error:
        reason = str(error)
    except Exception:
        # It would otherwise fail every sweep, and hold up all other traces.
        _log.exception("The trace %s could not be read; please report this.", row.trace_id)
        reason = "evalgate failed while reading its spans; the log says why"
    started_at = min((span.start_ns / 1e9 for span in spans), default=time.time())
    return Run(started_at=started_at, unknown={"ending": reason})


def _digest(run: Run) -> str | None:
    """Hash what a scorer could grade: empty if there is nothing, and None if not all is known."""
    if "ending" in run.unknown:
        return None
    calls = [replace(call, position=0, started_ms=0.0) for call in run.tool_calls]
    graded = (run.variables, run.messages, run.text, run.context, run.usage, calls)
    if not any(graded) and not any(step.type == "prompt" for step in run.steps):
        return ""
    return name_key(ascii((graded, run.error, run.undecided)))


def _name(spans: Sequence[Span]) -> str:
    """Name a run after the service in which its trace began, or else after its first span."""
    ids = {span.span_id for span in spans}
    first = min(spans, key=lambda span: (span.parent_id in ids, span.start_ns), default=None)
    if first is None:
        return "trace"
    service = first.resource.get("service.name")
    is_named = isinstance(service, str) and service and not service.startswith("unknown_service")
    return shorten(str(service) if is_named else first.name or "trace", _NAME_CHARACTERS)
