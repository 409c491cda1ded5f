"""Stores a durable run's steps as they end, and recalls them when the run is recovered."""

import asyncio
import itertools
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from sqlalchemy import Connection

from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.schema.events import RUN_FINISHED
from evalgate.schema.jsonvalue import JsonObject, copy_json
from evalgate.schema.run import EXPECTED_KEYS, Expected, Run, Step, ToolCall, Usage
from evalgate.schema.scores import Score
from evalgate.schema.secrets import MARKER
from evalgate.schema.text import quote
from evalgate.service.context import Service
from evalgate.service.runs import delivery
from evalgate.service.runs.base_calls import BaseCalls, read_base_calls
from evalgate.store import events, lifecycle
from evalgate.store.lifecycle import StoredRun
from evalgate.store.runs import Entry, append_journal, own_run_ids
from evalgate.store.scores import add_scores, new_score
from evalgate.targets.journal import Effect, Fork, Journal
from evalgate.tracing.trace import MockServer, RunStopped, Trace, current_trace


class StoredJournal(Journal):
    def __init__(
        self, service: Service, run: StoredRun, attempt: int, entries: list[Entry]
    ) -> None:
        change = run.origin.get("fork") or {}
        super().__init__(
            run.id,
            run.origin.get("eventName") or run.target_name,
            run.detail.input.variables,
            Run(expectation=stored_expectation(run)).expected,
            is_eval=run.trigger_kind == "eval",
            shadow=run.shadow,
            fork=stored_fork(change) if change else None,
        )
        self.attempt = attempt
        # Set when the store failed, which is no fault of the run: it is recovered later.
        self.outage: Unavailable | None = None
        self._service = service
        self._run = run
        self._steps = {step.id: step for step in steps_in(entries)}
        self._calls = calls_by_step(entries)
        self._usage = {entry.step_id: entry.usage for entry in entries if entry.usage}
        self._reused = {entry.step_id for entry in entries if entry.reused}
        self._positions = itertools.count(entries[-1].position + 1 if entries else 0)
        # This execution's clock goes on from the steps that it recalls.
        self.resumed_ms = max(map(ended_ms, self._steps.values()), default=0.0)
        self.base_calls: BaseCalls | None = None
        if change:
            with service.store.read() as connection:
                calls = read_base_calls(connection, run.replay_of)
            self.base_calls = BaseCalls(calls, real_tools=change.get("realTools", False))

    def claim(self, trace: Trace, call: ToolCall) -> MockServer | None:
        return self.base_calls.claim(trace, call) if self.base_calls else None

    def recall(self, step_id: str) -> Step | None:
        step = self._steps.get(step_id)
        if step is None:
            return None
        if is_masked(step, self._calls[step_id]):
            _stop(
                f"the run cannot be recovered: the step {quote(step_id)} gave a secret, which was "
                "stored masked. Read secrets inside the step that uses them."
            )
        if self.base_calls:
            # A step that is reused or recovered has had its share of the base's results.
            for call in self._calls[step_id]:
                self.base_calls.take(call)
        return replace(step, position=0, started_ms=0.0, output=copy_json(step.output))

    def recall_calls(self, step_id: str) -> list[ToolCall]:
        return [replace(call, position=0, started_ms=0.0) for call in self._calls[step_id]]

    def recall_usage(self, step_id: str) -> list[Usage]:
        return list(self._usage.get(step_id, ()))

    async def record(
        self, step: Step, usage: list[Usage], calls: list[ToolCall], effect: Effect | None
    ) -> None:
        own = (replace(call, step=step.id) for call in calls)
        entries = [Entry(next(self._positions), self._retimed(step), usage)]
        entries += [Entry(next(self._positions), self._retimed(call)) for call in own]
        pending = delivery.new_delivery(self._run, effect) if effect else None

        def write(connection: Connection) -> None:
            append_journal(connection, self.run_id, entries)
            if pending:
                events.insert_delivery(connection, pending)

        await self._write(write)
        if effect and pending and pending.due_at is None:
            await delivery.send_from_memory(self._service, pending, effect)
        # The inline queue delivers once the run has ended, so as not to hold it up.
        elif pending and not self._service.queue.inline:
            try:
                await delivery.enqueue_delivery(self._service, pending.id)
            except Unavailable as error:
                self.outage = error

    async def score(self, score: Score) -> None:
        account, scored = self._run.account, score.run_id or self.run_id
        scorer = None if scored == self.run_id else self._run.target_name

        def write(connection: Connection) -> None:
            if scorer and not own_run_ids(connection, account, {scored}):
                raise ConfigError(f"score {quote(score.name)}: no run has the id {quote(scored)}")
            add_scores(connection, account, [new_score(scored, score, scorer)], once=True)

        await self._write(write)

    def final_entries(self, run: Run, stored: list[Entry]) -> list[Entry]:
        """Build a finished run's journal, in starting order and on one clock for all executions.

        A `stored` step stays, even if a recovery never reached it.
        """
        earlier_calls = {step_id: iter(calls) for step_id, calls in self._calls.items()}
        entries = [self._final(step, self._steps.get(step.id)) for step in run.steps]
        for call in run.tool_calls:
            entries.append(self._final(call, next(earlier_calls.get(call.step, iter(())), None)))
        entries.sort(key=lambda entry: entry.position)
        reached = {step.id for step in run.steps}
        entries += [entry for entry in stored if entry.step_id not in reached]
        return [entry._replace(position=position) for position, entry in enumerate(entries)]

    def _final(self, span: Step | ToolCall, earlier: Step | ToolCall | None) -> Entry:
        if earlier is None:
            return Entry(span.position, self._retimed(span))
        entry = Entry(span.position, replace(span, started_ms=earlier.started_ms))
        return entry._replace(reused=entry.step_id in self._reused)

    def _retimed(self, span: Step | ToolCall) -> Step | ToolCall:
        return replace(span, started_ms=span.started_ms + self.resumed_ms)

    async def _write(self, write: Callable[[Connection], None]) -> None:
        def transact() -> bool:
            with self._service.store.write_in_turn(self.run_id) as connection:
                if is_current := lifecycle.is_current(connection, self.run_id, self.attempt):
                    write(connection)
            return is_current

        try:
            if self.outage is None and await asyncio.to_thread(transact):
                return
        except Unavailable as error:
            self.outage = error
        _stop("the run was cancelled, or is to be recovered")


def stored_fork(change: JsonObject) -> Fork:
    kept = tuple(map(stored_fork, change.get("kept", ())))
    return Fork(
        change["step"], change.get("model"), change.get("prompt"), change.get("params"), kept
    )


def stored_expectation(run: StoredRun) -> Expected | None:
    expected = run.detail.expected
    if not expected:
        return None
    # A result that was sent in may give the expected JSON itself.
    is_wire = expected.keys() <= EXPECTED_KEYS
    return Expected.from_wire(expected) if is_wire else Expected(json=expected)


def steps_in(entries: list[Entry]) -> list[Step]:
    return [entry.span for entry in entries if isinstance(entry.span, Step)]


def calls_by_step(entries: list[Entry]) -> dict[str | None, list[ToolCall]]:
    calls = defaultdict(list)
    for entry in entries:
        if isinstance(entry.span, ToolCall):
            calls[entry.span.step].append(entry.span)
    return calls


def ended_ms(step: Step) -> float:
    return step.started_ms + (step.duration_ms or 0.0)


def has_masked_input(run: StoredRun) -> bool:
    # A scorer is told what was stored, masks and all.
    if run.origin.get("eventName") == RUN_FINISHED:
        return False
    given = run.detail.input
    return MARKER in json.dumps([given.variables, given.messages, run.detail.expected])


def is_masked(step: Step, calls: list[ToolCall]) -> bool:
    """Check whether masking changed anything that a replay of the step would return."""
    replayed = calls if "callIds" in (step.memo or {}) else []
    values = [[call.name, call.id, call.args, call.output, call.error] for call in replayed]
    return MARKER in json.dumps([step.output, step.memo, values])


def _stop(reason: str) -> None:
    if trace := current_trace():
        trace.stop(reason)
    raise RunStopped(reason)
