"""Traces a target that runs in another process: awaits its spans, and adds them to the run."""

import asyncio
import os
import time
from collections import Counter
from contextlib import ExitStack, nullcontext
from dataclasses import astuple

from evalgate.llm.meter import current_meter
from evalgate.otel.completeness import gap_in, outside
from evalgate.otel.otlp import MissingExtra
from evalgate.otel.reading import fill_run, mark_incomplete
from evalgate.otel.receiver import receiver_on, receiving
from evalgate.otel.spans import BadSpans, Span
from evalgate.schema.errors import Aborted, Unavailable
from evalgate.schema.jsonvalue import Json
from evalgate.schema.run import Run, Step, ToolCall, Usage
from evalgate.targets.base import Runtime, current_runtime
from evalgate.tracing.scope import current_scope
from evalgate.tracing.slots import current_slot
from evalgate.tracing.time_limits import clocks_stopped
from evalgate.tracing.trace import Trace

# An SDK's default batching holds a span for up to 5 s.
_BATCH_SECONDS = 6.0
# How long no span must come for a trace to be taken as whole. At most a quarter of the wait.
_QUIET_SECONDS = 2.0
# The same, once the program that sent them has exited.
_EXITED_SECONDS = 0.1
# A span that comes this long after the reply shows that the service batches.
_PROMPT_SECONDS = 1.0
_POLL_SECONDS = 0.1
_LATE = (
    "spans came after the run had been graded. Have the service finish its work, and flush its "
    "spans, before it replies"
)


def begin_request(trace: Trace) -> "TracedRequest":
    """Start a request or a turn in the run's trace. Raises BudgetSpent if none may be sent."""
    if meter := current_meter():
        meter.admit_remote()
    if not isinstance(trace.remote, RemoteTrace):
        trace.remote = RemoteTrace(trace, current_runtime())
    return TracedRequest(trace, trace.remote)


class RemoteTrace:
    """One run's spans, over all of its requests."""

    def __init__(self, trace: Trace, runtime: Runtime) -> None:
        receiver = receiver_on(runtime.otlp.port)
        if receiver is None or not trace.run.case_name:  # No suite keeps it up for this run.
            held = ExitStack()
            receiver = held.enter_context(receiving(runtime.otlp.port))
            trace.unfinished[self] = held.close
        self.receiver, self.runtime, self._meter = receiver, runtime, current_meter()
        self.inbox = receiver.inboxes.open()
        # The spans that are in the run, and the ids under which no more are expected.
        self.taken: list[Span] = []
        self.closed_ids: set[str] = set()
        self.batch_due = self.ends = 0.0

    def conclude(self, run: Run) -> bool:
        """Stop listening. Marks the run, and returns True, if late spans change what it did."""
        spans, refusal = list(self.inbox.spans), self.inbox.refusal
        self.receiver.inboxes.close(self.inbox)
        if not self.ends or (len(spans) == len(self.taken) and not refusal):
            return False
        try:
            before, after = self.read(self.taken, run), self.read(spans, run)
        except BadSpans as error:
            refusal = error
        else:
            if not refusal and _deeds(before) == _deeds(after):
                return False
            if self._meter:
                added = Counter(map(astuple, after.usage)) - Counter(map(astuple, before.usage))
                self._meter.charge_remote([Usage(*fields) for fields in added.elements()])
        why = f"spans were refused: {refusal}" if refusal else _LATE
        calls = len(run.usage)
        mark_incomplete(run, why)
        if run.target_calls is not None:
            run.target_calls += len(run.usage) - calls
        return True

    def read(self, spans: list[Span], like: Run, trace: Trace | None = None) -> Run:
        run = Run(like.case_name, like.variables, like.messages)
        if spans:
            dialogue = trace.dialogue if trace else None
            fill_run(run, spans, self.runtime.models.prices, dialogue)
        return run


def _deeds(run: Run) -> object:
    return [(call.name, call.args) for call in run.tool_calls], run.usage, run.context


class TracedRequest:
    """One request, whose spans descend from a parent of its own."""

    def __init__(self, trace: Trace, remote: RemoteTrace) -> None:
        self._trace, self._remote = trace, remote
        self._parent_id = os.urandom(8).hex()
        self._began_ms = trace.elapsed_ms() if trace.turns else 0.0
        self.traceparent = f"00-{remote.inbox.trace_id}-{self._parent_id}-01"
        self.endpoint = remote.receiver.endpoint
        # Why spans may be missing even if the ones that arrive look whole.
        self.lost: str | None = None

    def abandon(self) -> None:
        """Give up on a request that was cut short, so that what it spent is unknown."""
        if meter := current_meter():
            meter.charge_remote(None)

    async def collect(
        self, output: Json = None, *, has_exited: bool = False, usage: list[Usage] | None = None
    ) -> None:
        """Await the spans, outside the case's time, and add them to the run.

        `has_exited` says that their sender has ended, and `usage` stands in if they hold none.
        Raises Unavailable if they show an outage.
        """
        trace, remote, scope = self._trace, self._remote, current_scope.get()
        contention = scope.contention if scope else None
        slot = current_slot.get() if trace.run.case_name and not has_exited else None
        with clocks_stopped(), contention.left_out() if contention else nullcontext():
            if slot:
                slot.give_up()
            spans, gap = await self._wait(output, has_exited, bool(slot and slot.is_patient))
            if slot:
                await slot.take_back()
            try:
                read = remote.read(spans, trace.run, trace)
            except BadSpans:  # The gap says why.
                read = Run()
        remote.taken += spans
        remote.closed_ids.update([self._parent_id], (span.span_id for span in spans))
        if gap := self.lost or gap:
            mark_incomplete(read, gap)
        if not read.usage and usage is not None:
            read.usage = usage
            read.unknown.pop("usage", None)
        elif not read.usage and read.missed_calls:  # Nothing seen is not nothing spent.
            read.usage = [Usage("unknown", None, None)]
        self._add(read)
        if meter := current_meter():
            meter.charge_remote(read.usage)
        if read.undecided and not gap:
            raise Unavailable(read.undecided.removeprefix("unavailable: "))

    async def _wait(
        self, output: Json, has_exited: bool, is_patient: bool
    ) -> tuple[list[Span], str | None]:
        """Wait until the spans are whole or the time is up. Returns them, and what they lack."""
        remote, inbox, receiver = self._remote, self._remote.inbox, self._remote.receiver
        replied, wait = time.monotonic(), remote.runtime.otlp.wait
        quiet, batch = min(_QUIET_SECONDS, wait / 4), min(_BATCH_SECONDS, wait)
        if has_exited:
            wait, quiet, batch = min(wait, _QUIET_SECONDS), _EXITED_SECONDS, 0
        remote.batch_due, remote.ends = replied + batch, replied + wait
        count, spans, gap, is_bare = -1, list[Span](), None, True
        while True:
            now = time.monotonic()
            if isinstance(inbox.refusal, MissingExtra):
                self._trace.abort(Aborted(str(inbox.refusal)))
            if count != len(inbox.spans):
                arrived = list(inbox.spans)
                count = len(arrived)
                new = [span for span in arrived if span.span_id not in remote.closed_ids]
                spans = outside(new, remote.closed_ids)
                receiver.has_seen_batches |= inbox.heard_at > replied + _PROMPT_SECONDS
                try:
                    read = remote.read(spans, self._trace.run)
                except BadSpans as error:
                    return spans, f"the trace cannot be read: {error}"
                gap = gap_in(spans, self._parent_id, read, output, has_exited)
                is_bare = not read.usage or bool(read.missed_calls)
            if inbox.refusal:
                return spans, f"spans were refused: {inbox.refusal}"
            is_quiet = now >= max(inbox.heard_at, replied) + quiet
            awaits_batch = is_patient or is_bare or receiver.has_seen_batches
            if is_quiet and not gap and not (awaits_batch and now < remote.batch_due):
                return spans, None
            if now >= remote.ends:
                return spans, self._explain(spans, gap, wait, has_exited)
            await asyncio.sleep(_POLL_SECONDS)

    def _explain(self, spans: list[Span], gap: str | None, wait: float, has_exited: bool) -> str:
        if spans:
            gap = gap or "spans were still arriving. Raise otlp_wait"
            return f"the trace was incomplete {wait:g} s after the reply: {gap}"
        if has_exited:
            remedy = "Check that it continues TRACEPARENT, and flushes its spans before it exits"
        else:
            remedy = (
                "Check that the service continues the traceparent header, and exports OTLP over "
                f"HTTP to {self.endpoint}. If it is slow to, raise otlp_wait"
            )
        refusal = self._remote.receiver.last_refusal
        noticed = f" ({refusal})" if refusal else ""
        return f"no span arrived within {wait:g} s of the reply{noticed}. {remedy}"

    def _add(self, read: Run) -> None:
        trace, run = self._trace, self._trace.run
        entries: list[Step | ToolCall] = [*read.steps, *read.tool_calls]
        for entry in sorted(entries, key=lambda entry: entry.position):
            started_ms = entry.started_ms
            trace.add(entry)
            entry.started_ms = self._began_ms + started_ms
        trace.seen = trace.seen or read.has_trace
        run.usage += read.usage
        run.context += read.context
        if read.context_ids is not None:
            run.context_ids = [*(run.context_ids or ()), *read.context_ids]
        run.missed_calls.update(read.missed_calls | run.missed_calls)
        run.unknown.update(read.unknown | run.unknown)
