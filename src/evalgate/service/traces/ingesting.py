"""Receives the spans of production traces, and keeps each once."""

import asyncio
import json
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, NotRequired

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.otel.otlp import Decoded, spans_in_json
from evalgate.otel.spans import BadSpans, Span, in_tree_order
from evalgate.otel.writing import masked, write_masked
from evalgate.schema.fields import LOCAL
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_STEPS, MIB
from evalgate.schema.refusals import Invalid, LimitReached
from evalgate.schema.secrets import mask
from evalgate.service.context import Caller, Service
from evalgate.service.runs.events import announce
from evalgate.service.traces.assembling import in_groups, make_runs, settle
from evalgate.store import lifecycle, traces
from evalgate.store.rows import read_in_thread
from evalgate.store.traces import TraceRow

MAX_TRACE_BYTES = 32 * MIB
# Of one account's spans that are in no run yet.
MAX_WAITING_BYTES = 256 * MIB
# Exporters send every five seconds. A trace with no root may also be waiting for a slow step.
QUIET_SECONDS, ROOTLESS_SECONDS = 10, 30


@dataclass
class TraceExport:
    resource_spans: list[JsonObject] = field(default_factory=list)
    # The spans, where the caller has read them already.
    decoded: Annotated[Decoded | None, LOCAL] = None


class PartialSuccess(TypedDict):
    # OTLP writes an integer of 64 bits as text.
    rejectedSpans: str
    errorMessage: str


class TracesExported(TypedDict):
    partialSuccess: NotRequired[PartialSuccess]


class ImportedTrace(TypedDict):
    traceId: str
    runId: str
    # False if all of its spans were stored already.
    isNew: bool
    complete: bool


class TracesImported(TracesExported):
    traces: list[ImportedTrace]
    # By scorer, where they have ended before the reply.
    scorerErrors: dict[str, list[str]]


class _Arrival(NamedTuple):
    """One trace's share of a request, masked."""

    trace_id: str
    spans: list[Span]
    written: str
    problem: str | None


@dataclass
class _Receipt:
    rejected: int
    why: str
    traces: list[ImportedTrace] = field(default_factory=list)
    to_score: list[str] = field(default_factory=list)

    def reject(self, count: int, why: str) -> None:
        self.rejected, self.why = self.rejected + count, self.why or why

    @property
    def reply(self) -> TracesExported:
        partial = PartialSuccess(rejectedSpans=str(self.rejected), errorMessage=mask(self.why))
        return {"partialSuccess": partial} if self.rejected else {}


def export_traces(service: Service, caller: Caller, request: TraceExport) -> TracesExported:
    """Take spans as an exporter sends them. More of their traces may follow."""
    return _ingest(service, caller.account, request, final=False).reply


async def import_traces(service: Service, caller: Caller, request: TraceExport) -> TracesImported:
    """Take traces of which no more spans are expected, and start their scorers at once."""
    receipt = await asyncio.to_thread(_ingest, service, caller.account, request, final=True)
    started = await announce(service, receipt.to_score)
    errors = await read_in_thread(service.store, lifecycle.errors_of_runs, started)
    return {**receipt.reply, "traces": receipt.traces, "scorerErrors": errors}


def _ingest(service: Service, account: str, request: TraceExport, *, final: bool) -> _Receipt:
    try:
        decoded = request.decoded or spans_in_json({"resourceSpans": request.resource_spans})
    except BadSpans as error:
        raise Invalid(mask(str(error))) from None
    receipt = _Receipt(decoded.rejected, decoded.why)
    by_trace: defaultdict[str, list[Span]] = defaultdict(list)
    by_trace.update({trace_id: [] for trace_id in decoded.rejected_traces})
    for span in decoded.spans:
        by_trace[span.trace_id].append(span)
    arrivals = (
        _arrival(trace_id, spans, decoded.rejected_traces.get(trace_id), receipt)
        for trace_id, spans in by_trace.items()
    )
    for group in in_groups(arrivals, lambda arrival: len(arrival.written)):
        with service.store.write(traces.lock(account)) as connection:
            _store(service, connection, account, group, receipt, final=final)
    return receipt


def _arrival(trace_id: str, spans: list[Span], problem: str | None, receipt: _Receipt) -> _Arrival:
    try:
        ordered = [*map(masked, in_tree_order(spans))]
    except BadSpans as error:
        receipt.reject(len(spans), str(error))
        ordered, problem = [], str(error)
    return _Arrival(trace_id, ordered, _written(ordered), problem and mask(problem))


def _written(spans: list[Span]) -> str:
    return json.dumps(write_masked(spans), separators=(",", ":"))


def _store(
    service: Service,
    connection: Connection,
    account: str,
    arrivals: list[_Arrival],
    receipt: _Receipt,
    *,
    final: bool,
) -> None:
    keys = [traces.trace_key(account, arrival.trace_id) for arrival in arrivals]
    known = traces.traces_by_key(connection, keys)
    rows, batches, rooted, at_hand = [], [], [], {}
    for key, arrival in zip(keys, arrivals, strict=True):
        rows.append(row := known.get(key) or TraceRow(key, account, arrival.trace_id))
        position, had_root = len(row.span_ids), row.has_root
        if written := _add(row, arrival, receipt):
            batches.append((key, position, written))
            # Masking may take a larger one past a limit, which reading it back then shows.
            if position == 0 and len(written) < MAX_CASE_BYTES:
                at_hand[key] = arrival.spans
        if row.has_root and not had_root:
            rooted.append(row)
    traces.save_traces(connection, [row for row in rows if row.key not in known], [])
    traces.add_spans(connection, batches)
    if final:
        receipt.to_score += settle(service, connection, [row for row in rows if row.due_at])
        grown = {key for key, _, _ in batches}
        receipt.traces += [
            ImportedTrace(
                traceId=row.trace_id,
                runId=row.run_id,
                isNew=row.key in grown,
                complete=row.digest is not None,
            )
            for row in rows
            if row.run_id
        ]
        traces.clear_spans(connection, account)
    else:
        # Its run can be read at once. Scorers wait until the trace has gone quiet.
        make_runs(service, connection, rooted, only_whole=True, at_hand=at_hand)
    traces.save_traces(connection, [], rows)
    adds_waiting = any(row.waiting_size for row in rows)
    if adds_waiting and traces.waiting_size(connection, account) > MAX_WAITING_BYTES:
        raise LimitReached(
            f"this account has over {MAX_WAITING_BYTES // MIB} MiB of spans that wait for the rest "
            f"of their traces. Each is stored as it is once it has been quiet for "
            f"{ROOTLESS_SECONDS} seconds: send these again then.",
            "TOO_MANY_SPANS",
        )


def _add(row: TraceRow, arrival: _Arrival, receipt: _Receipt) -> str | None:
    """Count a trace's new spans in its row. Returns them as JSON, unless none is to be kept."""
    seen = set(row.span_ids)
    new = [span for span in arrival.spans if span.span_id not in seen]
    if row.is_closed:
        if new:
            why = f"trace {row.trace_id} was stored too long ago for more spans to join it"
            receipt.reject(len(new), why)
        return None
    written = arrival.written if len(new) == len(arrival.spans) else _written(new)
    problem = arrival.problem
    if new and (len(seen) + len(new) > MAX_STEPS or row.size + len(written) > MAX_TRACE_BYTES):
        problem = (
            f"trace {row.trace_id} is past the limit of {MAX_STEPS:,} spans or "
            f"{MAX_TRACE_BYTES // MIB} MiB"
        )
        receipt.reject(len(new), problem)
        new = []
    if problem and not row.problem:
        row.problem, row.spans_read = problem, 0
    elif not new:
        return None
    row.has_root = row.has_root or any(span.parent_id is None for span in new)
    row.due_at = time.time() + (QUIET_SECONDS if row.has_root else ROOTLESS_SECONDS)
    row.expires_at = None
    if not new:
        return None
    row.span_ids += [span.span_id for span in new]
    row.size += len(written)
    row.waiting_size = 0 if row.run_id else row.size
    return written
