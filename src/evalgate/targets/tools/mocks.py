"""Answers a replay's tool calls from mocks, and refuses those that no mock can reach."""

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Literal, TypeAlias

from evalgate.schema.alternatives import includes, matches
from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import Json, JsonObject, as_text, copy_json, readable
from evalgate.schema.run import Run, ToolCall
from evalgate.schema.secrets import MARKER
from evalgate.schema.text import plural, quote, shorten
from evalgate.targets.tools.declared import is_tool_name, may_be_from_original, seems_not_run
from evalgate.tracing.background.children import (
    Ticket,
    may_be_a_replays,
    raise_if_work_stopped,
    report_refusal,
)
from evalgate.tracing.background.replays import replays
from evalgate.tracing.background.watch import may_serve_a_replay, refuse_untied
from evalgate.tracing.background.work import current_work
from evalgate.tracing.mocking import SelectiveMocks, is_held_back
from evalgate.tracing.threads import carry
from evalgate.tracing.trace import RunStopped, Trace, current_trace

UnmatchedPolicy: TypeAlias = Literal["fail", "stub", "call"]

STUB = "tool unavailable"
UNMATCHED = "unmatched replay call:"
_replay: ContextVar[Trace | None] = ContextVar("evalgate_replay", default=None)
carry(_replay)


class MockedError(EvalgateError):
    """What a tool raises when its mock has `isError`."""


def blank_mocks(mocks: Iterable[JsonObject], names: Iterable[str]) -> list[JsonObject]:
    """Make a blank for each named tool that has no mock. It answers no call, but is a mock."""
    lacking = set(names).difference(mock["toolName"] for mock in mocks)
    return [{"toolName": name, "output": None, "truncated": True} for name in sorted(lacking)]


def is_blank(mock: JsonObject, policy: UnmatchedPolicy) -> bool:
    return policy == "call" and mock == blank_mocks((), [mock["toolName"]])[0]


class Mocks(SelectiveMocks):
    """One run's mocks. Each is served once."""

    def __init__(self, mocks: Sequence[JsonObject], policy: UnmatchedPolicy) -> None:
        if policy == "call":
            self.held_back = frozenset(mock["toolName"] for mock in mocks)
        self._all = mocks = [mock for mock in mocks if not is_blank(mock, policy)]
        self._policy = policy
        self._lock = threading.Lock()
        self._left: dict[str, deque[JsonObject]] = {}
        self._matched_by_input = {mock["toolName"] for mock in mocks if "input" in mock}
        for mock in mocks:
            self._left.setdefault(mock["toolName"], deque()).append(mock)

    def serve(self, trace: Trace, call: ToolCall) -> Json:
        mock = self._take(call)
        if mock is None:
            return STUB if self._policy == "stub" else trace.stop(self._unmatched(call))
        return self._answer(trace, mock)

    def doubt_result(self, tool_name: str, result: object) -> str | None:
        if not may_be_from_original(tool_name, as_text(result)):
            return None
        return (
            f"the model was sent a result of {shorten(tool_name)} that no mock gave, so the real "
            "tool may have run. mockable() leaves the originals as they are: build the agent from "
            "the tools that it returns."
        )

    def _answer(self, trace: Trace, mock: JsonObject) -> Json:
        if "sourceToolExecutionId" in mock:
            refuse_partial(trace, mock)
        output = mock["output"]
        if mock.get("isError"):
            text = "" if output is None else as_text(output)
            raise MockedError(text or "the tool failed")
        return copy_json(output)

    def _take(self, call: ToolCall) -> JsonObject | None:
        with self._lock:
            left = self._left.get(call.name)
            if not left:
                return None
            index = _best_match(left, call.args) if call.name in self._matched_by_input else 0
            mock = left[index]
            del left[index]
            return mock

    def _unmatched(self, call: ToolCall) -> str:
        count = sum(mock["toolName"] == call.name for mock in self._all)
        cause = f"it has used up its {plural(count, 'mock')}" if count else "it has no mock"
        remedy = 'Add one to tool_mocks, or set recorded_tool_unmatched_policy="stub".'
        if self._policy == "call":
            remedy = "Add one to tool_mocks"
            if self.held_back is not None:
                where = "this case" if count else "this case or its suite"
                remedy += f": a tool that {where} mocks never runs for real"
            remedy += "."
        elif not count:
            remedy = f'{remedy[:-1]}, or "call" to run the real tool.'
        return (
            f"{UNMATCHED} {shorten(call.name)} was called with {quote(call.args)}, but "
            f"{cause}. {remedy}"
        )


def refuse_partial(trace: Trace, mock: JsonObject) -> None:
    subject = f"the mock for {shorten(mock['toolName'])}"
    if mock.get("truncated"):
        trace.stop(
            f'{subject} was not captured in full. Write its output, and remove "truncated" from it.'
        )
    if MARKER in readable(mock["output"]):
        trace.stop(
            f"{subject} holds a masked secret, which is never replayed as if it were the original. "
            "Replace it in the mock's output."
        )


def _best_match(mocks: deque[JsonObject], args: Json) -> int:
    """Find the mock with these arguments, else one with some of them, else the first."""
    partial = None
    for index, mock in enumerate(mocks):
        wanted = mock.get("input")
        if matches(wanted, args):
            return index
        if partial is None and wanted and includes(wanted, args):
            partial = index
    return partial or 0


def was_another_policy(
    policy: UnmatchedPolicy, mocks: Sequence[JsonObject], calls: Sequence[ToolCall], error: str
) -> bool:
    """Whether a stored replay shows a call that this policy would have answered otherwise."""
    if policy != "stub" and any(call.output == STUB for call in calls):
        return True
    mocked = {mock["toolName"] for mock in mocks}
    unmocked = [call for call in calls if call.name not in mocked]
    if policy == "call":
        refusals = (UNMATCHED + " {} was", "the model asked for {}, which is not")
        starts = [each.format(shorten(call.name)) for each in refusals for call in unmocked]
        return error.startswith(tuple(starts))
    ran = (c for c in unmocked if is_tool_name(c.name) and c.output not in (None, STUB))
    if any(not seems_not_run(as_text(call.output)) for call in ran):
        return True
    return policy == "stub" and error.startswith(UNMATCHED)


def guard_replay(trace: Trace) -> None:
    """Mark this as a replay's code, so that late calls are refused. Call it before user code."""
    if trace.mocks is not None:
        _replay.set(trace)


def refuse_stray_call(tool_name: str, trace: Trace | None) -> None:
    """Refuse a call that has no mocks to answer it, if it may belong to a replay."""
    if trace is None and _replay.get() is not None:
        reason = (
            f"{tool_name} was called after its replay had ended. Have the target wait for its work."
        )
        if (work := current_work.get()) and work.watch:
            work.watch.refuse(reason)
        raise RunStopped(reason)
    if may_serve_a_replay(trace) and is_held_back(tool_name, replays.ever_held_back):
        reason = (
            f"{tool_name} was called during a replay from a thread that belongs to no case, so no "
            "mock can be chosen. Hand it work by a queue.Queue that it reads in a loop, or by an "
            "executor."
        )
        refuse_untied(reason)
        raise RunStopped(reason)


def trace_in_child(tool_name: str, ticket: Ticket) -> Trace:
    """Find the trace for a call in a child process. Raises if it may be a replay's, unmocked."""
    raise_if_work_stopped(ticket)
    trace, work = current_trace(), current_work.get()
    # A forked child has a copy of the trace of the case that forked it, mocks and all.
    forked_by = work.watch.replay if work and work.watch else 0
    # A bare `os.fork` gets no ticket of its own.
    if trace and trace.mocks and (not ticket.work or forked_by == ticket.replay):
        return trace
    if may_be_a_replays(ticket, tool_name):
        reason = (
            f"{tool_name} was called in another process, which a replay's mocks cannot reach, so "
            "it was not run. Call it in the target's own process, as from a thread, or put @tool "
            "on the function that hands the work over and mock that."
        )
        report_refusal(ticket, reason)
        raise RunStopped(reason)
    return trace if trace and not trace.mocks else Trace(Run())
