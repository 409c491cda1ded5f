"""Ties what a conversation's one trace holds to the turn in which it happened."""

import bisect
import itertools
import time
from collections import Counter
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from evalgate.schema.jsonvalue import Json, canonical
from evalgate.schema.run import Run, Step, ToolCall, TurnRecord
from evalgate.schema.text import shorten
from evalgate.tracing.threads import carry
from evalgate.tracing.tool_calls import drop_deferred, merge_asked, merge_tool_calls

if TYPE_CHECKING:
    from evalgate.tracing.trace import Trace

_Entry = TypeVar("_Entry", Step, ToolCall)
_LISTS = ("usage", "context", "scores", "assertions")
_UNTIED = (
    "{tool} was called during turn {now} by work that turn {began} had left going, so it belongs "
    "to no one turn. Have the target wait for its work, or grade it on the case."
)

# The turn that started the running code.
current_turn: ContextVar[int] = ContextVar("evalgate_turn", default=0)
carry(current_turn)


class Turns:
    """Marks where each turn begins. A turn lasts until the next one does."""

    def __init__(self, trace: "Trace") -> None:
        self.records: list[TurnRecord] = trace.run.turns
        # The turns that `record_messages` has been given, at the time or in a later history.
        self.recorded: set[int] = set()
        # For each turn: its first position, when it began, and how long each of `_LISTS` was.
        self._positions: list[int] = []
        self._moments: list[float] = []
        self._lengths: list[list[int]] = []
        self._untied: dict[int, ToolCall] = {}

    def begin(self, trace: "Trace", record: TurnRecord) -> None:
        run = trace.run
        if self.records:
            self.records[-1].context_ids, run.context_ids = run.context_ids, None
        # The position that is skipped is the turn before's, for calls that are reported late.
        self._positions.append(trace.begin_turn() + 1)
        self._moments.append(time.monotonic())
        self._lengths.append([len(getattr(run, name)) for name in _LISTS])
        self.records.append(record)

    def note(self, call: ToolCall, since: float | None = None) -> None:
        """Take a call out of every turn if an earlier one began the work, at `since` if given."""
        now = len(self.records)
        began = current_turn.get() if since is None else bisect.bisect(self._moments, since)
        if 0 < began < now:
            self._untied[id(call)] = call
            why = _UNTIED.format(tool=shorten(call.name), now=now, began=began)
            for record in self.records[began - 1 :]:
                record.missed_calls.setdefault(call.name, why)

    def report_late(self, trace: "Trace", calls: Sequence[tuple[int, ToolCall]]) -> None:
        """Add the calls of a recorded history, each with its turn, unless they are known."""
        known = Counter(map(_identity, trace.reported)) if calls else Counter()
        for number, call in calls:
            known[key := _identity(call)] -= 1
            if known[key] < 0:
                trace.add(call, reported=True)
                if number < len(self.records) and number not in self.recorded:
                    call.position = self._positions[number] - 1

    def so_far(self, trace: "Trace") -> Run:
        """Make the run that the latest turn's graders see, while the trace is still open."""
        run, start = trace.run, self._positions[-1]
        # Copies, since merging changes its arguments.
        steps = [replace(step) for step in list(trace.steps) if step.position >= start]
        executed, observed, reported = (
            [replace(c) for c in list(calls) if c.position >= start and id(c) not in self._untied]
            for calls in (trace.executed, trace.observed, trace.reported)
        )
        calls = merge_tool_calls(executed, merge_asked(observed, reported), steps)
        record = replace(self.records[-1], context_ids=run.context_ids)
        record.steps, record.tool_calls = [*range(len(steps))], [*range(len(calls))]
        for name, first in zip(_LISTS, self._lengths[-1], strict=True):
            setattr(record, name, [*range(first, len(getattr(run, name)))])
        whole = replace(run, steps=steps, tool_calls=calls, turns=[record], has_trace=trace.seen)
        return whole.for_turn(1)

    def close(self, trace: "Trace") -> None:
        """Give the run its steps and tool calls, and each turn its share of the run."""
        run = trace.run
        steps, executed = self._by_turn(trace.steps), self._by_turn(trace.executed)
        observed, reported = self._by_turn(trace.observed), self._by_turn(trace.reported)
        asked = drop_deferred(executed, [*map(merge_asked, observed, reported)])
        positions = itertools.count()
        ends = [*self._lengths[1:], [len(getattr(run, name)) for name in _LISTS]]
        is_followed = bool(trace.executed or trace.steps or trace.dialogue.completions or run.app)
        for at, record in enumerate(self.records):
            record.untraced = bool(self.recorded) and not (is_followed or at + 1 in self.recorded)
            calls = merge_tool_calls(executed[at], asked[at], steps[at])
            entries: list[Step | ToolCall] = [*steps[at], *calls]
            for entry in sorted(entries, key=lambda entry: entry.position):
                entry.position = next(positions)
            numbered = enumerate(calls, len(run.tool_calls))
            record.tool_calls = [index for index, call in numbered if id(call) not in self._untied]
            record.steps = [*range(len(run.steps), len(run.steps) + len(steps[at]))]
            run.tool_calls += calls
            run.steps += steps[at]
            for name, start, end in zip(_LISTS, self._lengths[at], ends[at], strict=True):
                setattr(record, name, [*range(start, end)])
        if self.records:
            self.records[-1].context_ids = run.context_ids
        rankings = [r.context_ids for r in self.records if r.context_ids is not None]
        run.context_ids = [*itertools.chain(*rankings)] if rankings else None

    def _by_turn(self, entries: list[_Entry]) -> list[list[_Entry]]:
        grouped: list[list[_Entry]] = [[] for _ in self.records]
        for entry in list(entries):
            grouped[bisect.bisect(self._positions, entry.position) - 1].append(entry)
        return grouped


def _identity(call: ToolCall) -> Json:
    return call.id, call.name, canonical(call.args)
