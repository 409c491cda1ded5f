"""The journal of a durable run, in the store."""

import asyncio
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection, Row

from evalgate.schema.codec import (
    call_record,
    score_record,
    step_record,
    usage_from_record,
    usage_record,
)
from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.schema.events import RUN_FINISHED
from evalgate.schema.jsonvalue import JsonObject, copy_json
from evalgate.schema.run import Expected, Run, Step, ToolCall, Usage
from evalgate.schema.scores import Score
from evalgate.schema.secrets import MARKER
from evalgate.schema.text import quote
from evalgate.service.context import Service
from evalgate.service.jobs import InlineQueue
from evalgate.service.runs import delivery
from evalgate.store import events as outbox
from evalgate.store import lifecycle
from evalgate.store.runs import own_run_ids
from evalgate.store.scores import insert_scores, score_row
from evalgate.targets.journal import Effect, Fork, Journal
from evalgate.tracing.trace import RunStopped, current_trace


class StoredJournal(Journal):
    def __init__(
        self, service: Service, run: Row[Any], attempt: int, rows: Sequence[Row[Any]]
    ) -> None:
        super().__init__(
            run.id,
            run.origin.get("eventName") or run.target_name,
            run.detail["input"]["variables"],
            Run(expectation=stored_expectation(run)).expected,
            is_eval=run.trigger_kind == "eval",
            shadow=run.shadow,
            fork=Fork(**run.origin["fork"]) if run.origin.get("fork") else None,
        )
        self.attempt = attempt
        # Set when the store failed, which is no fault of the run: it is recovered later.
        self.outage: Unavailable | None = None
        self._service = service
        self._run = run
        self._steps = {row.detail["id"]: row.detail for row in rows if not row.is_tool_call}
        self._calls: dict[str, list[JsonObject]] = defaultdict(list)
        for row in rows:
            if row.is_tool_call:
                self._calls[row.detail.get("step")].append(row.detail)
        self._positions = itertools.count(rows[-1].position + 1 if rows else 0)
        # This execution's clock goes on from the steps that it recalls.
        self.resumed_ms: float = max(map(ended_ms, self._steps.values()), default=0.0)

    def recall(self, step_id: str) -> Step | None:
        stored = self._steps.get(step_id)
        if stored is None:
            return None
        if is_masked(stored, self._calls[step_id]):
            _stop(
                f"the run cannot be recovered: the step {quote(step_id)} gave a secret, which was "
                "stored masked. Read secrets inside the step that uses them."
            )
        return Step(
            stored["name"],
            stored["type"],
            step_id,
            input=stored["input"],
            output=copy_json(stored["output"]),
            error=stored["error"],
            duration_ms=stored["durationMs"],
            memo=stored.get("memo"),
        )

    def recall_calls(self, step_id: str) -> list[ToolCall]:
        return [
            ToolCall(
                call["name"],
                call["args"],
                call["id"],
                output=call["output"],
                error=call["error"],
                duration_ms=call["durationMs"],
                step=step_id,
            )
            for call in self._calls[step_id]
        ]

    def recall_usage(self, step_id: str) -> list[Usage]:
        return [usage_from_record(usage) for usage in self._steps[step_id].get("usage", ())]

    async def record(
        self, step: Step, usage: list[Usage], calls: list[ToolCall], effect: Effect | None
    ) -> None:
        own: JsonObject = step_record(step) | {"usage": [*map(usage_record, usage)]}
        entries = [(own, False)]
        entries += [(call_record(call) | {"step": own["id"]}, True) for call in calls]
        rows = [
            {
                "run_id": self.run_id,
                "position": next(self._positions),
                "is_tool_call": is_tool_call,
                "name": entry["name"],
                "detail": entry | {"startedMs": entry["startedMs"] + self.resumed_ms},
            }
            for entry, is_tool_call in entries
        ]
        owed = delivery.delivery_row(self._run, effect) if effect else None

        def write(connection: Connection) -> None:
            lifecycle.append_journal(connection, rows)
            if owed:
                outbox.insert_delivery(connection, owed)

        await self._write(write)
        if effect and owed and owed["due_at"] is None:
            await delivery.send_from_memory(self._service, owed, effect)
        # The inline queue delivers once the run has ended, so as not to hold it up.
        elif owed and not isinstance(self._service.queue, InlineQueue):
            try:
                await delivery.enqueue_delivery(self._service, owed["id"])
            except Unavailable as error:
                self.outage = error

    async def score(self, score: Score) -> None:
        account, scored = self._run.account, score.run_id or self.run_id
        scorer = None if scored == self.run_id else self._run.target_name

        def write(connection: Connection) -> None:
            if scorer and not own_run_ids(connection, account, {scored}):
                raise ConfigError(f"score {quote(score.name)}: no run has the id {quote(scored)}")
            row = score_row(account, scored, score_record(score), scorer=scorer, once=True)
            insert_scores(connection, [row])

        await self._write(write)

    def retime(self, record: JsonObject) -> None:
        """Puts a finished run's steps and calls on one clock, over all of its executions."""
        earlier_calls = {step_id: iter(calls) for step_id, calls in self._calls.items()}
        pairs = [(step, self._steps.get(step["id"])) for step in record["steps"]]
        for call in record["toolCalls"]:
            pairs.append((call, next(earlier_calls.get(call["step"], iter(())), None)))
        for entry, earlier in pairs:
            now = entry["startedMs"] + self.resumed_ms
            entry["startedMs"] = earlier["startedMs"] if earlier else now
            if earlier and earlier.get("reused"):
                entry["reused"] = True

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


def stored_expectation(run: Row[Any]) -> Expected | None:
    expected = run.detail["expected"]
    if not expected:
        return None
    # A result that was sent in may give the expected JSON itself.
    is_wire = expected.keys() <= {"text", "json", "facts"}
    return Expected(**expected) if is_wire else Expected(json=expected)


def ended_ms(step: JsonObject) -> float:
    return float(step["startedMs"] + (step["durationMs"] or 0))


def has_masked_input(run: Row[Any]) -> bool:
    # A scorer is told what was stored, masks and all.
    if run.origin.get("eventName") == RUN_FINISHED:
        return False
    return MARKER in json.dumps([run.detail["input"], run.detail["expected"]])


def is_masked(step: JsonObject, calls: list[JsonObject]) -> bool:
    """Whether what a replay of the step would hand on differs from the original."""
    memo = step.get("memo") or {}
    return MARKER in json.dumps([step["output"], memo, calls if "callIds" in memo else None])


def _stop(reason: str) -> None:
    if trace := current_trace():
        trace.stop(reason)
    raise RunStopped(reason)
